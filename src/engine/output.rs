//! What Rust can take from a call or an expression.

use super::descriptor::require_alike;
use super::value::converted;
use super::{Array, Descriptor, Element, Engine, Error, Plain, Value, plain};
use crate::diagnostic::Diagnostic;
use crate::interp;
use crate::runtime::{self, Session};
use crate::types::Type;

/// What the result of gk code can be taken as.
///
/// | Result | Output |
/// |---|---|
/// | a plain value | a [`Plain`] type with the same fields, a number that holds it exactly, or [`Value`] |
/// | an array | [`Array`], or a `Vec` of its elements in row-major order |
/// | a tuple, struct or bundle | a tuple of outputs, one for each field |
/// | `str` | `String` |
/// | anything | `()`, which drops it |
///
/// It cannot be implemented outside gk.
pub trait Output: Sized {
    #[doc(hidden)]
    fn take(taken: Taken) -> Result<Self, Error>;
}

/// A result. The work that gave it has ended, and still has its turn at the arrays in it.
pub struct Taken<'a, 'r> {
    pub(super) engine: &'a Engine,
    pub(super) session: &'a mut Session<'r>,
    pub(super) value: interp::Value,
    pub(super) ty: &'a Type,
}

impl Taken<'_, '_> {
    fn refuse(&self, why: String) -> Error {
        self.engine.refusal(format!("cannot take the result as this Rust type: {why}"))
    }

    fn expected(&self, what: &str) -> Error {
        self.refuse(format!("expected {what}, found `{}`", self.ty))
    }

    fn fault(&self, error: Diagnostic) -> Error {
        self.engine.error(error)
    }

    fn array(&self) -> Result<runtime::Array, Error> {
        match &self.value {
            interp::Value::Array(array) => Ok(runtime::Array::clone(array)),
            _ => Err(self.expected("an array")),
        }
    }
}

impl Output for () {
    #[inline]
    fn take(_: Taken) -> Result<(), Error> {
        Ok(())
    }
}

impl<T: Plain> Output for T {
    fn take(taken: Taken) -> Result<T, Error> {
        let Descriptor(ty) = T::descriptor()?;
        let value = converted(&taken.value, taken.ty, &ty).map_err(|why| taken.refuse(why))?;
        // SAFETY: `ty` is the descriptor of `T`.
        Ok(unsafe { plain::from_value(&ty, &value) })
    }
}

impl Output for Value {
    fn take(taken: Taken) -> Result<Value, Error> {
        if !taken.ty.is_plain() {
            return Err(taken.expected("a plain value"));
        }
        Ok(taken.value.with_bytes(taken.ty, |bytes| Value::of_bytes(taken.ty, bytes)))
    }
}

impl Output for String {
    fn take(taken: Taken) -> Result<String, Error> {
        if let interp::Value::Str(text) = &taken.value { Ok(text.to_string()) } else { Err(taken.expected("`str`")) }
    }
}

impl<T: Element> Output for Array<T> {
    fn take(taken: Taken) -> Result<Array<T>, Error> {
        let mut array = taken.array()?;
        if array.is_lent() {
            let copy = taken.session.duplicate(&array).and_then(|copy| taken.session.synchronise().map(|()| copy));
            array = copy.map_err(|error| taken.fault(error))?;
        }
        Array::adopt(taken.engine, array, taken.ty.element())
    }
}

impl<T: Element> Output for Vec<T> {
    fn take(taken: Taken) -> Result<Vec<T>, Error> {
        let (array, element) = (taken.array()?, taken.ty.element());
        T::known_type()?.map_or(Ok(()), |own| require_alike(element, &own)).map_err(|why| taken.refuse(why))?;
        T::decode(&Array::adopt(taken.engine, array, element)?, taken.session).map_err(|error| taken.fault(error))
    }
}

macro_rules! tuple {
    ($($part:ident $at:tt)+) => {
        impl<$($part: Output),+> Output for ($($part,)+) {
            fn take(taken: Taken) -> Result<Self, Error> {
                let (count, fields) = ([$($at),+].len(), taken.ty.fields());
                if fields.len() != count {
                    return Err(taken.expected(&crate::diagnostic::counted(count, "field")));
                }
                let Taken { engine, session, value, ty } = taken;
                Ok(($($part::take(Taken { engine, session, value: value.part(ty, $at), ty: &fields[$at].ty })?,)+))
            }
        }
    };
}

for_tuples!(tuple);
