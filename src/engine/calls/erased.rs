//! An argument of any kind, and what the checker is told of it.

use super::function::Function;
use crate::check::Given;
use crate::diagnostic::bug;
use crate::engine::data::plain;
use crate::engine::data::spread::Spread;
use crate::engine::{Descriptor, Error, Plain};
use crate::interp;
use crate::runtime;
use crate::types::{MAX_RANK, Scalar, Type};
use smallvec::SmallVec;
use std::sync::Arc;

pub(crate) type Shape = SmallVec<[usize; MAX_RANK]>;
/// What must be done once the work on borrowed data has ended.
pub(crate) type Finaliser<'h> = Box<dyn FnOnce() + 'h>;
pub type AnyArgs<'h> = SmallVec<[AnyArg<'h>; 8]>;

/// An argument of any kind.
pub struct AnyArg<'h>(pub(crate) Kind<'h>);

pub(crate) enum Kind<'h> {
    /// A whole value, which is plain unless it is an `Option` or a `Vec`.
    Plain(Type, interp::Value),
    /// An `i64` or an `f64` that is rounded to the type of its parameter.
    Literal(Scalar, u64),
    /// Valid values in Rust's memory, row-major, which stay borrowed for `'h`. With no axes, it is a borrow of one.
    Host(Elements, *mut u8, Option<Finaliser<'h>>),
    /// The flag is whether it may be written. With no axes, it is a borrow of one element.
    Device(Type, Arc<runtime::Array>, bool),
    #[cfg(feature = "cudarc")]
    Foreign(Elements, Box<super::interop::cudarc::Buffer<'h>>),
    Parts(Vec<AnyArg<'h>>),
    Fields(Vec<(Arc<str>, AnyArg<'h>)>),
    List(Vec<AnyArg<'h>>),
    Nothing,
    Shared(Shape),
    Text(String),
    Function(Function),
    /// Why it is refused, and what it is checked as before that.
    Refused(Arc<str>, Option<Box<AnyArg<'h>>>),
    /// One that is given by the name of its parameter.
    Named(Arc<str>, Box<AnyArg<'h>>),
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
        // SAFETY: that is its descriptor.
        let loaded = unsafe { plain::value_of(&ty, value) };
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
        let start = start.cast_mut().cast();
        let Some(spread) = Spread::of::<T>(&elements.ty) else {
            return Ok(AnyArg(Kind::Host(elements, start, finaliser)));
        };
        let bytes = shape.iter().product::<usize>() * elements.ty.size();
        // SAFETY: zero is a word. The words are aligned for any type, and hold so many bytes. The closure owns them,
        // and the caller's borrow lasts as long as it does.
        unsafe {
            let mut words = plain::zeroed::<u64>(bytes.div_ceil(8)).map_err(Error::refusal)?;
            let packed = words.as_mut_ptr().cast::<u8>();
            spread.pack(start, std::slice::from_raw_parts_mut(packed, bytes));
            let unpack = move || {
                if writable {
                    spread.unpack(std::slice::from_raw_parts(words.as_ptr().cast(), bytes), start);
                }
                finaliser.into_iter().for_each(|finalise| finalise());
            };
            Ok(AnyArg(Kind::Host(elements, packed, Some(Box::new(unpack)))))
        }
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

    /// The name of its parameter, if it is given by that.
    #[inline]
    pub(crate) fn name(&self) -> Option<&Arc<str>> {
        if let Kind::Named(name, _) = &self.0 { Some(name) } else { None }
    }

    pub(crate) fn function(&self) -> Option<&Function> {
        match &self.0 {
            Kind::Function(function) => Some(function),
            Kind::Named(_, arg) | Kind::Refused(_, Some(arg)) => arg.function(),
            _ => None,
        }
    }

    /// The first of the engine's arrays in it.
    pub(crate) fn first_array(&self) -> Option<&runtime::Array> {
        match &self.0 {
            Kind::Device(_, array, _) => Some(array),
            Kind::Parts(parts) | Kind::List(parts) => parts.iter().find_map(AnyArg::first_array),
            Kind::Fields(fields) => fields.iter().find_map(|(_, field)| field.first_array()),
            Kind::Named(_, arg) => arg.first_array(),
            _ => None,
        }
    }

    /// How many levels of tuples and lists it has.
    pub(crate) fn depth(&self) -> usize {
        match &self.0 {
            Kind::Parts(parts) | Kind::List(parts) => 1 + parts.iter().map(AnyArg::depth).max().unwrap_or(0),
            Kind::Fields(fields) => 1 + fields.iter().map(|(_, field)| field.depth()).max().unwrap_or(0),
            Kind::Named(_, arg) | Kind::Refused(_, Some(arg)) => 1 + arg.depth(),
            _ => 0,
        }
    }

    pub(crate) fn given(&self) -> Given {
        Given::Typed(match (&self.0, self.borrowed()) {
            (_, Some((ty, 0, writable))) => Type::Ref { target: Arc::new(ty.clone()), writable },
            (_, Some((ty, rank, writable))) => Type::View { element: Arc::new(ty.clone()), rank, writable },
            (Kind::Plain(ty, _), _) => ty.clone(),
            (Kind::Shared(shape), _) => Type::SharedSize(shape.len()),
            (Kind::Text(_), _) => Type::Str,
            (Kind::Literal(scalar, _), _) => return Given::Literal { is_float: scalar.is_float() },
            (Kind::Parts(parts), _) => return Given::Tuple(parts.iter().map(AnyArg::given).collect()),
            (Kind::Fields(fields), _) => {
                return Given::Fields(fields.iter().map(|(name, field)| (name.clone(), field.given())).collect());
            }
            (Kind::List(items), _) => {
                let mut kinds: Vec<Given> = Vec::new();
                for item in items {
                    if !kinds.iter().any(|kind| item.is(kind)) {
                        kinds.push(item.given());
                    }
                }
                return Given::List(kinds);
            }
            (Kind::Nothing, _) => return Given::Nothing,
            (Kind::Function(function), _) => return function.given(),
            (Kind::Refused(reason, None), _) => return Given::Refused(reason.clone()),
            (Kind::Named(_, arg) | Kind::Refused(_, Some(arg)), _) => return arg.given(),
            (_, None) => bug!("a borrowed argument has no elements"),
        })
    }

    /// Whether [`AnyArg::given`] would give `given`. For what most calls take, it allocates nothing.
    #[inline]
    pub(crate) fn is(&self, given: &Given) -> bool {
        match (&self.0, given) {
            (Kind::Plain(found, _), Given::Typed(ty)) => found == ty,
            (Kind::Literal(scalar, _), Given::Literal { is_float }) => scalar.is_float() == *is_float,
            (Kind::Named(_, arg) | Kind::Refused(_, Some(arg)), _) => arg.is(given),
            (_, Given::Typed(Type::View { element, rank, writable })) => {
                self.borrowed() == Some((element, *rank, *writable))
            }
            (_, Given::Typed(Type::Ref { target, writable })) => self.borrowed() == Some((target, 0, *writable)),
            (Kind::Parts(parts), Given::Tuple(known)) => {
                parts.len() == known.len() && parts.iter().zip(known).all(|(part, known)| part.is(known))
            }
            _ => self.given() == *given,
        }
    }
}
