//! What the checker knows of an argument from the application.

use super::ModuleId;
use crate::types::{Scalar, Type};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum Given {
    /// Every kind of array is a view.
    Typed(Type),
    /// A number that takes the type of its parameter, as a literal in a script does.
    Literal {
        is_float: bool,
    },
    Tuple(Vec<Given>),
    /// The fields of a struct, in any order.
    Fields(Vec<(Arc<str>, Given)>),
    /// A list of any length, with each kind of item that it has.
    List(Vec<Given>),
    /// The `None` of any `Option`.
    Nothing,
    /// A function as this module would name it, perhaps with generic arguments.
    Function(ModuleId, Arc<str>),
    /// What the application could not convert, and why.
    Refused(Arc<str>),
}

/// An argument, and the name of its parameter if it is given by name.
pub type RustArg = (Option<Arc<str>>, Given);

impl Given {
    /// The type that it has where no parameter decides, if it has one.
    pub fn ty(&self) -> Option<Type> {
        match self {
            Given::Typed(ty) => Some(ty.clone()),
            Given::Literal { is_float } => Some(Type::Scalar(if *is_float { Scalar::F64 } else { Scalar::I64 })),
            Given::Tuple(parts) => Type::tuple(parts.iter().map(Given::ty).collect::<Option<_>>()?).ok(),
            Given::List(items) => {
                let float = items.iter().find(|item| matches!(item, Given::Literal { is_float: true }));
                Some(Type::List(Arc::new(float.or(items.first())?.ty()?.stored())))
            }
            Given::Fields(_) | Given::Nothing | Given::Function(..) | Given::Refused(_) => None,
        }
    }

    /// The same with each type replaced.
    pub(super) fn map(&self, replace: &mut impl FnMut(&Type) -> Type) -> Given {
        match self {
            Given::Typed(ty) => Given::Typed(replace(ty)),
            Given::Tuple(parts) => Given::Tuple(parts.iter().map(|part| part.map(replace)).collect()),
            Given::List(items) => Given::List(items.iter().map(|item| item.map(replace)).collect()),
            Given::Fields(fields) => {
                Given::Fields(fields.iter().map(|(name, field)| (name.clone(), field.map(replace))).collect())
            }
            Given::Literal { .. } | Given::Nothing | Given::Function(..) | Given::Refused(_) => self.clone(),
        }
    }
}

/// As an error names what it has found.
impl std::fmt::Display for Given {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Given::Literal { is_float } => out.write_str(if *is_float { "{float}" } else { "{integer}" }),
            _ if let Some(ty) = self.ty() => ty.fmt(out),
            Given::Fields(fields) => {
                write!(out, "{{ {} }}", Vec::from_iter(fields.iter().map(|(name, _)| &**name)).join(", "))
            }
            Given::List(_) => out.write_str("Vec<_>"),
            Given::Nothing => out.write_str("None"),
            Given::Function(_, name) => write!(out, "fn {name}"),
            Given::Typed(_) | Given::Tuple(_) | Given::Refused(_) => out.write_str("_"),
        }
    }
}
