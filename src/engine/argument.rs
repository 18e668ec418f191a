//! What Rust can pass to a kernel or function.

use super::array::require_rank;
use super::{Array, Descriptor, Error, Plain, Value, plain};
use crate::interp;
use crate::runtime;
use crate::types::{MAX_RANK, MAX_VALUE_BYTES, Type};
use smallvec::SmallVec;
use std::sync::Arc;

/// One argument. Host data stays borrowed for `'h`, and `'s` is the brand of the [`Stream`](crate::Stream), if any.
///
/// - `x: T`, `const x: T` and `x: &T` take a [`Plain`] value or [`Value`], a borrow of one, a tuple of its fields, or a
///   number that `T` holds exactly.
/// - `x: &mut T` takes `&mut` of one, which is copied back, or of an [`Array`] of one element, which is not.
/// - `a: &[T; …]` and `a: Array<T>` take a borrow of an [`Array`], slice, `Vec`, Rust array or
///   [`Pinned`](crate::Pinned). [`Shaped`] gives it more axes, and so do elements that are Rust arrays.
/// - `a: &mut [T; …]` takes the same with `&mut`. Host data is copied back.
/// - A bundle takes a tuple of its fields, `s: &shared [T; …]` a [`SharedSize`], and `s: str` a `&str`.
///
/// On `cpu` and `debug` a slice is used where it lies, unless its elements have padding or a `bool`.
///
/// The feature `ndarray` adds borrows of that crate's arrays, and its views. The feature `cudarc` adds borrows of
/// `CudaSlice`, `CudaView` and `CudaViewMut`.
///
/// It cannot be implemented outside gk, except through [`record!`](crate::record).
pub trait Arg<'h, 's> {
    #[doc(hidden)]
    fn give(self) -> Result<Given<'h>, Error>;
}

/// All the arguments of a call: `()`, a tuple of up to 16 [`Arg`]s, or a `Vec` of one kind of them.
///
/// It cannot be implemented outside gk.
pub trait Args<'h, 's> {
    #[doc(hidden)]
    fn give_all(self, into: &mut Givens<'h>) -> Result<(), Error>;
}

/// Gives a contiguous array or slice another shape, row-major: `Shaped(&mut pixels, [height, width])`.
#[derive(Clone, Copy, Debug)]
pub struct Shaped<A, S>(pub A, pub S);

/// The extents of a kernel's launch-sized shared memory: `SharedSize([len])`.
#[derive(Clone, Copy, Debug)]
pub struct SharedSize<S>(pub S);

pub(super) type Shape = SmallVec<[usize; MAX_RANK]>;
pub(super) type Afterwards<'h> = Box<dyn FnOnce() + 'h>;
pub type Givens<'h> = SmallVec<[Given<'h>; 8]>;

/// An argument of any kind.
pub struct Given<'h>(pub(super) Kind<'h>);

pub(super) enum Kind<'h> {
    Plain(Type, interp::Value),
    /// Valid values in Rust's memory, row-major, which stay borrowed for `'h`. With no axes, it is a borrow of one.
    Host(Elements, *mut u8, Option<Afterwards<'h>>),
    /// The flag is whether it may be written.
    Device(Type, Arc<runtime::Array>, bool),
    #[cfg(feature = "cudarc")]
    Foreign(Elements, Box<super::interop::cudarc::Buffer<'h>>),
    Parts(Vec<Given<'h>>),
    Shared(Shape),
    Text(Arc<str>),
}

pub(super) struct Elements {
    pub ty: Type,
    pub shape: Shape,
    pub writable: bool,
}

impl<'h> Given<'h> {
    /// A value that is passed as it is.
    #[inline]
    pub fn plain<T: Plain>(value: &T) -> Result<Given<'h>, Error> {
        let Descriptor(ty) = T::descriptor()?;
        // SAFETY: this is a valid value of that type.
        let loaded = unsafe { plain::load(&ty, std::ptr::from_ref(value).cast()) };
        Ok(Given(Kind::Plain(ty, loaded.map_err(|error| Error::refusal(error, false))?)))
    }

    /// # Safety
    /// `start` points to as many valid values as `shape` says, which stay borrowed until `'h` ends or `afterwards` is
    /// called or dropped: exclusively if they are `writable`.
    pub(super) unsafe fn host<T: Plain>(
        start: *const T,
        shape: &[usize],
        writable: bool,
        afterwards: Option<Afterwards<'h>>,
    ) -> Result<Given<'h>, Error> {
        let elements = Elements { ty: T::descriptor()?.0, shape: shape.into(), writable };
        Ok(Given(Kind::Host(elements, start.cast_mut().cast(), afterwards)))
    }

    /// The element type and rank of what is borrowed, and whether it may be written. One value has rank 0.
    #[inline]
    pub(super) fn borrowed(&self) -> Option<(&Type, usize, bool)> {
        match &self.0 {
            Kind::Host(elements, ..) => Some((&elements.ty, elements.shape.len(), elements.writable)),
            #[cfg(feature = "cudarc")]
            Kind::Foreign(elements, _) => Some((&elements.ty, elements.shape.len(), elements.writable)),
            Kind::Device(ty, array, writable) => Some((ty, array.layout().extents().len(), *writable)),
            _ => None,
        }
    }

    /// Its type, in which every kind of array is a view.
    pub(super) fn ty(&self) -> Result<Type, Error> {
        Ok(match (&self.0, self.borrowed()) {
            (_, Some((ty, 0, writable))) => Type::Ref { target: Arc::new(ty.clone()), writable },
            (_, Some((ty, rank, writable))) => Type::View { element: Arc::new(ty.clone()), rank, writable },
            (Kind::Plain(ty, _), _) => ty.clone(),
            (Kind::Shared(shape), _) => Type::SharedSize(shape.len()),
            (Kind::Parts(parts), _) => {
                Type::tuple(parts.iter().map(Given::ty).collect::<Result<_, _>>()?).map_err(|_| {
                    Error::refused(format!("this tuple is over the {MAX_VALUE_BYTES} bytes that a value may have"))
                })?
            }
            _ => Type::Str,
        })
    }

    /// Whether [`Given::ty`] would give `ty`. It allocates nothing.
    #[inline]
    pub(super) fn has_type(&self, ty: &Type) -> bool {
        match (&self.0, ty) {
            (Kind::Plain(own, _), _) => own == ty,
            (_, Type::View { element, rank, writable }) => self.borrowed() == Some((element, *rank, *writable)),
            (_, Type::Ref { target, writable }) => self.borrowed() == Some((target, 0, *writable)),
            (Kind::Parts(parts), Type::Record(tuple)) => {
                tuple.name.is_none()
                    && parts.len() == tuple.fields.len()
                    && parts.iter().zip(&tuple.fields).all(|(part, field)| part.has_type(&field.ty))
            }
            (Kind::Shared(shape), Type::SharedSize(rank)) => shape.len() == *rank,
            (kind, ty) => matches!((kind, ty), (Kind::Text(_), Type::Str)),
        }
    }
}

impl<'h, T: Plain, const N: usize> Arg<'h, '_> for [T; N] {
    fn give(self) -> Result<Given<'h>, Error> {
        Given::plain(&self)
    }
}

/// As a `u64`, and so as any number that holds it.
impl<'h> Arg<'h, '_> for usize {
    fn give(self) -> Result<Given<'h>, Error> {
        Given::plain(&(self as u64))
    }
}

impl<'h> Arg<'h, '_> for &str {
    fn give(self) -> Result<Given<'h>, Error> {
        Ok(Given(Kind::Text(self.into())))
    }
}

impl<'a: 'h, 'h, T: Plain> Arg<'h, '_> for &'a T {
    fn give(self) -> Result<Given<'h>, Error> {
        // SAFETY: the value is borrowed for `'h`.
        unsafe { Given::host::<T>(self, &[], false, None) }
    }
}

impl<'a: 'h, 'h, T: Plain> Arg<'h, '_> for &'a mut T {
    fn give(self) -> Result<Given<'h>, Error> {
        // SAFETY: the value is borrowed exclusively for `'h`.
        unsafe { Given::host::<T>(std::ptr::from_mut(self), &[], true, None) }
    }
}

impl<'a: 'h, 'h, T: Plain> Arg<'h, '_> for &'a [T] {
    fn give(self) -> Result<Given<'h>, Error> {
        // SAFETY: the slice is borrowed for `'h`.
        unsafe { Given::host(self.as_ptr(), &[self.len()], false, None) }
    }
}

impl<'a: 'h, 'h, T: Plain> Arg<'h, '_> for &'a mut [T] {
    fn give(self) -> Result<Given<'h>, Error> {
        let len = self.len();
        // SAFETY: the slice is borrowed exclusively for `'h`.
        unsafe { Given::host(self.as_mut_ptr(), &[len], true, None) }
    }
}

macro_rules! owners_of_slices {
    ($($owner:ty),*) => {$(
        impl<'a: 'h, 'h, T: Plain> Arg<'h, '_> for &'a $owner {
            fn give(self) -> Result<Given<'h>, Error> {
                Arg::give(&self[..])
            }
        }

        impl<'a: 'h, 'h, T: Plain> Arg<'h, '_> for &'a mut $owner {
            fn give(self) -> Result<Given<'h>, Error> {
                Arg::give(&mut self[..])
            }
        }
    )*};
}

owners_of_slices!(Vec<T>, super::Pinned<T>);

impl<'h> Arg<'h, '_> for Value {
    fn give(self) -> Result<Given<'h>, Error> {
        Arg::give(&self)
    }
}

impl<'h> Arg<'h, '_> for &Value {
    fn give(self) -> Result<Given<'h>, Error> {
        Ok(Given(Kind::Plain(self.ty.clone(), self.interpreted())))
    }
}

impl<'a: 'h, 'h> Arg<'h, '_> for &'a mut Value {
    fn give(self) -> Result<Given<'h>, Error> {
        let elements = Elements { ty: self.ty.clone(), shape: Shape::new(), writable: true };
        Ok(Given(Kind::Host(elements, self.bytes.as_mut_ptr(), None)))
    }
}

impl<'h, T> Arg<'h, '_> for &Array<T> {
    #[inline]
    fn give(self) -> Result<Given<'h>, Error> {
        Ok(Given(Kind::Device(self.element.clone(), self.read_only.clone(), false)))
    }
}

impl<'h, T> Arg<'h, '_> for &mut Array<T> {
    #[inline]
    fn give(self) -> Result<Given<'h>, Error> {
        Ok(Given(Kind::Device(self.element.clone(), self.writable.clone(), true)))
    }
}

impl<'h, 's, A: Arg<'h, 's>, S: AsRef<[usize]>> Arg<'h, 's> for Shaped<A, S> {
    fn give(self) -> Result<Given<'h>, Error> {
        let (mut given, shape) = (self.0.give()?, self.1.as_ref());
        let refuse = |error| Error::refusal(error, false);
        require_rank(shape).map_err(refuse)?;
        let elements = match &mut given.0 {
            Kind::Host(elements, ..) => elements,
            #[cfg(feature = "cudarc")]
            Kind::Foreign(elements, _) => elements,
            Kind::Device(_, array, _) => {
                *array = Arc::new(array.reshaped(shape).map_err(refuse)?);
                return Ok(given);
            }
            _ => return Err(Error::refused("only a borrowed array or slice can be given a shape".into())),
        };
        if let (Type::Fixed(element, len), []) = (elements.ty.clone(), &elements.shape[..]) {
            (elements.ty, elements.shape) = (Type::clone(&element), Shape::from_slice(&[len]));
        }
        let count = elements.shape.iter().product::<usize>();
        if shape.iter().try_fold(1usize, |count, extent| count.checked_mul(*extent)) != Some(count) {
            return Err(Error::refused(format!("cannot give {count} elements the shape {shape:?}")));
        }
        elements.shape = shape.into();
        Ok(given)
    }
}

impl<'h, S: AsRef<[usize]>> Arg<'h, '_> for SharedSize<S> {
    fn give(self) -> Result<Given<'h>, Error> {
        Ok(Given(Kind::Shared(self.0.as_ref().into())))
    }
}

impl<'h> Args<'h, '_> for () {
    fn give_all(self, _: &mut Givens<'h>) -> Result<(), Error> {
        Ok(())
    }
}

impl<'h, 's, A: Arg<'h, 's>> Args<'h, 's> for Vec<A> {
    fn give_all(self, into: &mut Givens<'h>) -> Result<(), Error> {
        self.into_iter().try_for_each(|arg| arg.give().map(|given| into.push(given)))
    }
}

macro_rules! tuple {
    ($($part:ident $at:tt)+) => {
        impl<'h, 's, $($part: Arg<'h, 's>),+> Args<'h, 's> for ($($part,)+) {
            #[inline]
            fn give_all(self, into: &mut Givens<'h>) -> Result<(), Error> {
                $(into.push(self.$at.give()?);)+
                Ok(())
            }
        }

        impl<'h, 's, $($part: Arg<'h, 's>),+> Arg<'h, 's> for ($($part,)+) {
            fn give(self) -> Result<Given<'h>, Error> {
                Ok(Given(Kind::Parts(vec![$(self.$at.give()?),+])))
            }
        }
    };
}

for_tuples!(tuple);
