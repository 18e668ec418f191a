//! What Rust can pass to a kernel or function.

use super::erased::{AnyArg, AnyArgs, Elements, Kind, Shape};
use crate::engine::data::array::require_rank;
use crate::engine::errors::ArgumentError;
use crate::engine::{Array, Error, Pinned, Plain, Value};
use crate::types::Type;
use std::sync::Arc;

/// One argument. Host data stays borrowed for `'h`, and `'s` is the brand of the [`Stream`](crate::Stream), if any.
///
/// - `x: T`, `const x: T` and `x: &T` take a [`Plain`] value or [`Value`], a borrow of one, a tuple of its fields, or a
///   number that `T` holds exactly.
/// - `x: &mut T` takes `&mut` of one, which is copied back, or of an [`Array`] of one element, which is not.
/// - `a: &[T; …]` and `a: Array<T>` take a borrow of an [`Array`], slice, `Vec`, Rust array or
///   [`Pinned`](crate::Pinned). [`Shaped`] gives it more axes, and so do elements that are Rust arrays.
/// - `a: &mut [T; …]` takes the same with `&mut`. Host data is copied back.
/// - A bundle takes a tuple of its fields, `s: &shared [T; …]` a [`SharedSize`], and `s: str` a `&str` or a `String`.
/// - `Option<T>` and `Vec<T>` take Rust's, of any [`Item`](crate::Item). A `Vec<T>` also takes a copy of what `&[T]` would.
/// - The last axes of an array may be the parts of each element: bytes of shape `[h, w, 3]` fit `&[[u8; 3]; h, w]`, and so
///   does a struct of three bytes. Such a struct and `[u8; 3]` stand for each other everywhere.
///
/// On `cpu` and `debug` a slice is used where it lies, unless its elements have padding, a `bool` or an enum.
///
/// An [`Argument`](crate::Argument) is any of these, chosen at run time.
///
/// The feature `glam` makes that crate's vectors and matrices [`Plain`]. The feature `ndarray` adds borrows of that crate's arrays, and its views. The feature `cudarc` adds borrows of
/// `CudaSlice`, `CudaView` and `CudaViewMut`.
///
/// It cannot be implemented outside gk, except through [`record!`](crate::record) and [`enumeration!`](crate::enumeration).
pub trait Arg<'h, 's> {
    #[doc(hidden)]
    fn erase(self) -> Result<AnyArg<'h>, Error>;
}

/// All the arguments of a call: `()`, a tuple of up to 16 [`Arg`]s, or a `Vec` of one kind of them.
///
/// It cannot be implemented outside gk.
pub trait Args<'h, 's> {
    #[doc(hidden)]
    fn erase_all(self, into: &mut AnyArgs<'h>) -> Result<(), Error>;
}

/// Gives a contiguous array or slice another shape, row-major: `Shaped(&mut pixels, [height, width])`.
#[derive(Clone, Copy, Debug)]
pub struct Shaped<A, S>(pub A, pub S);

/// The extents of a kernel's launch-sized shared memory: `SharedSize([len])`.
#[derive(Clone, Copy, Debug)]
pub struct SharedSize<S>(pub S);

arguments! {
    [T: Plain, const N: usize] [T; N] => |array| AnyArg::plain(&array);
    /// As a `u64`, and so as any number that holds it.
    [] usize => |number| AnyArg::plain(&(number as u64));
    [] &str => |text| Ok(AnyArg(Kind::Text(text.into())));
    [S: AsRef<[usize]>] SharedSize<S> => |size| Ok(AnyArg(Kind::Shared(size.0.as_ref().into())));

    // SAFETY: each of these four is borrowed for `'h`, and exclusively where it may be written.
    ['a: 'h, T: Plain] &'a T => |value| unsafe { AnyArg::host::<T>(value, &[], false, None) };
    ['a: 'h, T: Plain] &'a mut T => |value| unsafe { AnyArg::host::<T>(std::ptr::from_mut(value), &[], true, None) };
    ['a: 'h, T: Plain] &'a [T] => |slice| unsafe { AnyArg::host(slice.as_ptr(), &[slice.len()], false, None) };
    ['a: 'h, T: Plain] &'a mut [T] => |slice| {
        let len = slice.len();
        unsafe { AnyArg::host(slice.as_mut_ptr(), &[len], true, None) }
    };

    ['a: 'h, T: Plain] &'a Vec<T> => |owner| Arg::erase(&owner[..]);
    ['a: 'h, T: Plain] &'a mut Vec<T> => |owner| Arg::erase(&mut owner[..]);
    ['a: 'h, T: Plain] &'a Pinned<T> => |owner| Arg::erase(&owner[..]);
    ['a: 'h, T: Plain] &'a mut Pinned<T> => |owner| Arg::erase(&mut owner[..]);

    [] Value => |value| Arg::erase(&value);
    [] &Value => |value| Ok(AnyArg(Kind::Plain(value.ty.clone(), value.interpreted())));
    ['a: 'h] &'a mut Value => |value| {
        let elements = Elements { ty: value.ty.clone(), shape: Shape::new(), writable: true };
        Ok(AnyArg(Kind::Host(elements, value.bytes.as_mut_ptr(), None)))
    };

    [T] &Array<T> => |array| Ok(AnyArg(Kind::Device(array.element.clone(), array.read_only.clone(), false)));
    [T] &mut Array<T> => |array| Ok(AnyArg(Kind::Device(array.element.clone(), array.writable.clone(), !array.writable.is_read_only())));
}

impl<'h, 's, A: Arg<'h, 's>, S: AsRef<[usize]>> Arg<'h, 's> for Shaped<A, S> {
    fn erase(self) -> Result<AnyArg<'h>, Error> {
        let (mut erased, shape) = (self.0.erase()?, self.1.as_ref());
        require_rank(shape).map_err(Error::refusal)?;
        let elements = match &mut erased.0 {
            Kind::Host(elements, ..) => elements,
            #[cfg(feature = "cudarc")]
            Kind::Foreign(elements, _) => elements,
            Kind::Device(_, array, _) => {
                *array = Arc::new(array.reshaped(shape).map_err(Error::refusal)?);
                return Ok(erased);
            }
            _ => return Err(Error::bare(ArgumentError::NotShapeable)),
        };
        if let (Type::Fixed(element, len), []) = (elements.ty.clone(), &elements.shape[..]) {
            (elements.ty, elements.shape) = (Type::clone(&element), Shape::from_slice(&[len]));
        }
        let count = elements.shape.iter().product::<usize>();
        if shape.iter().try_fold(1usize, |count, extent| count.checked_mul(*extent)) != Some(count) {
            return Err(Error::bare(ArgumentError::ShapeCount { count, shape: shape.into() }));
        }
        elements.shape = shape.into();
        Ok(erased)
    }
}

impl<'h> Args<'h, '_> for () {
    fn erase_all(self, _: &mut AnyArgs<'h>) -> Result<(), Error> {
        Ok(())
    }
}

impl<'h, 's, A: Arg<'h, 's>> Args<'h, 's> for Vec<A> {
    fn erase_all(self, into: &mut AnyArgs<'h>) -> Result<(), Error> {
        self.into_iter().try_for_each(|arg| arg.erase().map(|erased| into.push(erased)))
    }
}

macro_rules! tuple {
    ($($part:ident $index:tt)+) => {
        impl<'h, 's, $($part: Arg<'h, 's>),+> Args<'h, 's> for ($($part,)+) {
            #[inline]
            fn erase_all(self, into: &mut AnyArgs<'h>) -> Result<(), Error> {
                $(into.push(self.$index.erase()?);)+
                Ok(())
            }
        }

        arguments! {
            [$($part: Arg<'h, 's>),+] ($($part,)+) => |parts| Ok(AnyArg(Kind::Parts(vec![$(parts.$index.erase()?),+])));
        }
    };
}

for_tuples!(tuple);
