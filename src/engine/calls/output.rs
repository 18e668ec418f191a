//! What Rust can take from a call or an expression.

use crate::diagnostic::{Diagnostic, Result, counted};
use crate::engine::data::plain;
use crate::engine::data::value::converted;
use crate::engine::errors::ResultError;
use crate::engine::{Array, Descriptor, Element, Engine, Plain, Value};
use crate::interp;
use crate::runtime::{self, Layout, Session};
use crate::types::Type;

/// What the result of gk code can be taken as.
///
/// | Result | Output |
/// |---|---|
/// | a plain value | a [`Plain`] type with the same fields, a number that holds it exactly, or [`Value`] |
/// | an array | [`Array`], or a `Vec` of its elements in row-major order |
/// | a tuple, struct or bundle | a tuple of outputs, one for each field |
/// | `str` | `String` |
/// | an `Option` or a `Vec` | Rust's, of the output for what it holds |
/// | anything | [`Dynamic`](crate::Dynamic), or `()`, which drops it |
///
/// It cannot be implemented outside gk.
pub trait Output: Sized {
    #[doc(hidden)]
    fn take(result: Returned) -> Result<Self>;
}

/// A result. The work that gave it has ended, and still holds the locks of the arrays in it.
pub struct Returned<'a, 'r> {
    pub(crate) engine: &'a Engine,
    pub(crate) session: &'a mut Session<'r>,
    pub(crate) value: interp::Value,
    pub(crate) ty: &'a Type,
}

fn taking(error: Diagnostic) -> Diagnostic {
    error.with(ResultError::Taking)
}

impl Returned<'_, '_> {
    fn expected(&self, what: &str) -> Diagnostic {
        taking(ResultError::Expected { what: what.into(), found: self.ty.clone() }.into())
    }

    fn array(&self) -> Result<runtime::Array> {
        match &self.value {
            interp::Value::Array(array) => Ok(runtime::Array::clone(array)),
            _ => Err(self.expected("an array")),
        }
    }
}

impl Output for () {
    #[inline]
    fn take(_: Returned) -> Result<()> {
        Ok(())
    }
}

impl<T: Plain> Output for T {
    fn take(result: Returned) -> Result<T> {
        let Descriptor(ty) = T::descriptor()?;
        let value = converted(&result.value, result.ty, &ty).map_err(taking)?;
        // SAFETY: `ty` is the descriptor of `T`.
        unsafe { plain::from_value(&ty, &value) }.map_err(taking)
    }
}

impl Output for Value {
    fn take(result: Returned) -> Result<Value> {
        if !result.ty.is_plain() {
            return Err(result.expected("a plain value"));
        }
        Ok(result.value.with_bytes(result.ty, |bytes| Value::of_bytes(result.ty, bytes)))
    }
}

impl Output for String {
    fn take(result: Returned) -> Result<String> {
        if let interp::Value::Str(text) = &result.value { Ok(text.to_string()) } else { Err(result.expected("`str`")) }
    }
}

impl<T: Element> Output for Array<T> {
    fn take(result: Returned) -> Result<Array<T>> {
        let mut array = result.array()?;
        if array.is_lent() {
            array = result.session.duplicate(&array)?;
            result.session.synchronise()?;
        }
        Array::adopt(result.engine, array, result.ty.element())
    }
}

impl<T: Element> Output for Vec<T> {
    fn take(result: Returned) -> Result<Vec<T>> {
        let element = result.ty.element();
        let array = if matches!(result.ty, Type::List(_)) && element.is_plain() {
            let (device, len) = (result.session.device()?.clone(), result.value.list().lock().len());
            result.session.upload(
                &device,
                Layout::contiguous(&[len], element.size())?,
                result.value.packed(element).bytes(),
            )?
        } else {
            result.array()?
        };
        T::decode(&Array::adopt(result.engine, array, element).map_err(taking)?, result.session)
    }
}

impl<T: Output> Output for Option<T> {
    fn take(result: Returned) -> Result<Option<T>> {
        let ty = result.ty.optional().ok_or_else(|| result.expected("an `Option`"))?;
        result.value.as_option(result.ty)?.map(|value| T::take(Returned { value, ty, ..result })).transpose()
    }
}

fn take_items<T: Output>(result: Returned) -> Result<Vec<T>> {
    let Type::List(ty) = result.ty else { return Err(result.expected("a `Vec`")) };
    let Returned { engine, session, value, .. } = result;
    value.items().into_iter().map(|value| T::take(Returned { engine, session, value, ty })).collect()
}

/// Takes a `Vec` of each of these types item by item.
macro_rules! lists {
    ($([$($generics:tt)*] $item:ty;)*) => {$(
        impl<$($generics)*> Output for Vec<$item> where $item: Output {
            fn take(result: Returned) -> Result<Self> {
                take_items(result)
            }
        }
    )*};
}

lists!([] String; [T] Option<T>; [T] Vec<T>; [T] Array<T>;);

macro_rules! tuple {
    ($($part:ident $index:tt)+) => {
        impl<$($part: Output),+> Output for ($($part,)+) {
            fn take(result: Returned) -> Result<Self> {
                let (count, fields) = ([$($index),+].len(), result.ty.fields());
                if fields.len() != count || !result.ty.variants().is_empty() {
                    return Err(result.expected(&counted(count, "field")));
                }
                let Returned { engine, session, value, ty } = result;
                Ok(($($part::take(Returned { engine, session, value: value.part(ty, $index), ty: &fields[$index].ty })?,)+))
            }
        }

        lists!([$($part),+] ($($part,)+););
    };
}

for_tuples!(tuple);
