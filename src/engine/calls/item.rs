//! Rust's `Option`s and `Vec`s as gk's.

use crate::diagnostic::Result;
use crate::engine::calls::erased::{AnyArg, Kind};
use crate::engine::data::plain;
use crate::engine::errors::DescriptorError;
use crate::engine::{Error, Plain};
use crate::interp::Value;
use crate::types::Type;
use std::sync::Arc;

/// What an `Option` or a `Vec` may hold when it is passed by value: a [`Plain`] type, a `String`, or another of those.
///
/// It cannot be implemented outside gk.
pub trait Item {
    #[doc(hidden)]
    fn item_type() -> Result<Type, Error>;

    /// # Safety
    /// `ty` is what [`Item::item_type`] gives.
    #[doc(hidden)]
    unsafe fn to_item(&self, ty: &Type) -> Result<Value>;
}

pub(crate) fn option_of(ty: Type) -> Result<Type, Error> {
    Type::option(ty).map_err(|_| Error::bare(DescriptorError::TooLarge))
}

impl<T: Plain> Item for T {
    fn item_type() -> Result<Type, Error> {
        Ok(T::descriptor()?.0)
    }

    unsafe fn to_item(&self, ty: &Type) -> Result<Value> {
        // SAFETY: `ty` is the descriptor of `T`.
        unsafe { plain::value_of(ty, self) }
    }
}

impl Item for String {
    fn item_type() -> Result<Type, Error> {
        Ok(Type::Str)
    }

    unsafe fn to_item(&self, _: &Type) -> Result<Value> {
        Ok(Value::of_text(self))
    }
}

impl<T: Item> Item for Option<T> {
    fn item_type() -> Result<Type, Error> {
        option_of(T::item_type()?)
    }

    unsafe fn to_item(&self, ty: &Type) -> Result<Value> {
        // SAFETY: the one field after the tag has the type of `T`.
        let held = self.as_ref().map(|held| unsafe { held.to_item(&ty.fields()[1].ty) });
        Ok(Value::option(ty, held.transpose()?))
    }
}

impl<T: Item> Item for Vec<T> {
    fn item_type() -> Result<Type, Error> {
        Ok(Type::List(Arc::new(T::item_type()?)))
    }

    unsafe fn to_item(&self, ty: &Type) -> Result<Value> {
        // SAFETY: the element is the type of `T`.
        self.iter().map(|item| unsafe { item.to_item(ty.element()) }).collect::<Result<_>>().map(Value::of_items)
    }
}

fn erased<'h, T: Item>(item: &T) -> Result<AnyArg<'h>, Error> {
    let ty = T::item_type()?;
    // SAFETY: this is the type that it gave.
    let value = unsafe { item.to_item(&ty) }.map_err(Error::refusal)?;
    Ok(AnyArg(Kind::Plain(ty, value)))
}

arguments! {
    [T: Item] Option<T> => |option| erased(&option);
    [T: Item] Vec<T> => |list| erased(&list);
    [] &Vec<String> => |list| erased(list);
    [] String => |text| Ok(AnyArg(Kind::Text(text)));
    [] &String => |text| Ok(AnyArg(Kind::Text(text.clone())));
}
