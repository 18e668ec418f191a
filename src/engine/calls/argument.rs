//! What Rust can pass to a kernel or function.

use crate::diagnostic::{Result, bug};
use crate::engine::data::array::require_rank;
use crate::engine::data::plain;
use crate::engine::errors::{ArgumentError, DescriptorError};
use crate::engine::{Array, Descriptor, Error, Pinned, Plain, Value};
use crate::interp;
use crate::runtime;
use crate::types::{MAX_RANK, Type};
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
/// - A bundle takes a tuple of its fields, `s: &shared [T; …]` a [`SharedSize`], and `s: str` a `&str` or a `String`.
/// - `Option<T>` and `Vec<T>` take Rust's, of any [`Item`](crate::Item). A `Vec<T>` also takes a copy of what `&[T]` would.
///
/// On `cpu` and `debug` a slice is used where it lies, unless its elements have padding, a `bool` or an enum.
///
/// The feature `ndarray` adds borrows of that crate's arrays, and its views. The feature `cudarc` adds borrows of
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

pub(crate) type Shape = SmallVec<[usize; MAX_RANK]>;
/// What must be done once the work on borrowed data has ended.
pub(crate) type Finaliser<'h> = Box<dyn FnOnce() + 'h>;
pub type AnyArgs<'h> = SmallVec<[AnyArg<'h>; 8]>;

/// An argument of any kind.
pub struct AnyArg<'h>(pub(crate) Kind<'h>);

pub(crate) enum Kind<'h> {
    /// A whole value, which is plain unless it is an `Option` or a `Vec`.
    Plain(Type, interp::Value),
    /// Valid values in Rust's memory, row-major, which stay borrowed for `'h`. With no axes, it is a borrow of one.
    Host(Elements, *mut u8, Option<Finaliser<'h>>),
    /// The flag is whether it may be written.
    Device(Type, Arc<runtime::Array>, bool),
    #[cfg(feature = "cudarc")]
    Foreign(Elements, Box<super::interop::cudarc::Buffer<'h>>),
    Parts(Vec<AnyArg<'h>>),
    Shared(Shape),
    Text(String),
}

pub(crate) struct Elements {
    pub ty: Type,
    pub shape: Shape,
    pub writable: bool,
}

impl<'h> AnyArg<'h> {
    /// A value that is passed as it is.
    #[inline]
    pub fn plain<T: Plain>(value: &T) -> Result<AnyArg<'h>, Error> {
        let Descriptor(ty) = T::descriptor()?;
        // SAFETY: this is a valid value of that type.
        let loaded = unsafe { plain::load(&ty, std::ptr::from_ref(value).cast()) };
        Ok(AnyArg(Kind::Plain(ty, loaded.map_err(Error::refusal)?)))
    }

    /// # Safety
    /// `start` points to as many valid values as `shape` says, which stay borrowed until `'h` ends or `finaliser` is
    /// called or dropped: exclusively if they are `writable`.
    pub(crate) unsafe fn host<T: Plain>(
        start: *const T,
        shape: &[usize],
        writable: bool,
        finaliser: Option<Finaliser<'h>>,
    ) -> Result<AnyArg<'h>, Error> {
        let elements = Elements { ty: T::descriptor()?.0, shape: shape.into(), writable };
        Ok(AnyArg(Kind::Host(elements, start.cast_mut().cast(), finaliser)))
    }

    /// The element type and rank of what is borrowed, and whether it may be written. One value has rank 0.
    #[inline]
    pub(crate) fn borrowed(&self) -> Option<(&Type, usize, bool)> {
        match &self.0 {
            Kind::Host(elements, ..) => Some((&elements.ty, elements.shape.len(), elements.writable)),
            #[cfg(feature = "cudarc")]
            Kind::Foreign(elements, _) => Some((&elements.ty, elements.shape.len(), elements.writable)),
            Kind::Device(ty, array, writable) => Some((ty, array.layout().extents().len(), *writable)),
            _ => None,
        }
    }

    /// Its type, in which every kind of array is a view.
    pub(crate) fn ty(&self) -> Result<Type> {
        Ok(match (&self.0, self.borrowed()) {
            (_, Some((ty, 0, writable))) => Type::Ref { target: Arc::new(ty.clone()), writable },
            (_, Some((ty, rank, writable))) => Type::View { element: Arc::new(ty.clone()), rank, writable },
            (Kind::Plain(ty, _), _) => ty.clone(),
            (Kind::Shared(shape), _) => Type::SharedSize(shape.len()),
            (Kind::Parts(parts), _) => Type::tuple(parts.iter().map(AnyArg::ty).collect::<Result<_>>()?)
                .map_err(|_| DescriptorError::TooLarge)?,
            (Kind::Text(_), _) => Type::Str,
            (_, None) => bug!("a borrowed argument has no elements"),
        })
    }

    /// Whether [`AnyArg::ty`] would give `ty`. It allocates nothing.
    #[inline]
    pub(crate) fn has_type(&self, ty: &Type) -> bool {
        match (&self.0, ty) {
            (Kind::Plain(found, _), _) => found == ty,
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
    [T] &mut Array<T> => |array| Ok(AnyArg(Kind::Device(array.element.clone(), array.writable.clone(), true)));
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
