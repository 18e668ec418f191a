//! Arrays that stay on the device.

use super::descriptor::require_alike;
use super::{Descriptor, Engine, Error, Plain, Value, callbacks, plain};
use crate::diagnostic::{Diagnostic, Result};
use crate::runtime::{self, Holds, Layout, Session};
use crate::types::{MAX_RANK, Type};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

/// A handle to an array of 1 to 6 axes on a device. A clone or a slice shares the storage, as in a script.
///
/// `Array<Value>` is an array whose element type is known only at run time.
///
/// Threads may use one array at once. If one of them writes it, they take turns on `cpu` and `debug`, and on a GPU the
/// values that the others see are unspecified.
///
/// ```
/// let engine = gk::Engine::new()?;
/// let matrix = engine.array(&[1, 2, 3, 4, 5, 6])?.reshape(&[2, 3])?;
/// assert_eq!(matrix.slice(1, 1..)?.to_vec()?, [2, 3, 5, 6]);
/// # Ok::<(), gk::Error>(())
/// ```
pub struct Array<T> {
    pub(super) engine: Engine,
    /// If `T` is plain, this is alike to its descriptor.
    pub(super) element: Type,
    /// What `&mut` lends.
    pub(super) writable: Arc<runtime::Array>,
    /// What `&` lends.
    pub(super) read_only: Arc<runtime::Array>,
    of: PhantomData<fn() -> T>,
}

/// What an [`Array`] holds: a [`Plain`] type, or [`Value`] for any.
///
/// It cannot be implemented outside gk.
pub trait Element: Sized + 'static {
    /// `None` if it is known only at run time.
    #[doc(hidden)]
    fn known_type() -> Result<Option<Type>, Error>;

    /// Gives `take` the type and the bytes of `elements`.
    #[doc(hidden)]
    fn encode<R>(elements: &[Self], take: impl FnOnce(&Type, &[u8]) -> Result<R>) -> Result<R>;

    #[doc(hidden)]
    fn decode(array: &Array<Self>, session: &mut Session) -> Result<Vec<Self>>;
}

impl<T: Plain> Element for T {
    fn known_type() -> Result<Option<Type>, Error> {
        T::descriptor().map(|Descriptor(ty)| Some(ty))
    }

    fn encode<R>(elements: &[T], take: impl FnOnce(&Type, &[u8]) -> Result<R>) -> Result<R> {
        let ty = plain::type_of::<T>()?;
        // SAFETY: the slice holds valid values of that type.
        unsafe { plain::with_bytes(&ty, elements.as_ptr().cast(), size_of_val(elements), |bytes| take(&ty, bytes)) }
    }

    fn decode(array: &Array<T>, session: &mut Session) -> Result<Vec<T>> {
        // SAFETY: an array's element type is alike to `T`.
        unsafe { plain::download(session, &array.element, &array.read_only) }
    }
}

impl Element for Value {
    fn known_type() -> Result<Option<Type>, Error> {
        Ok(None)
    }

    fn encode<R>(elements: &[Value], take: impl FnOnce(&Type, &[u8]) -> Result<R>) -> Result<R> {
        let Some(Value { ty, .. }) = elements.first() else {
            return Err(refusal("no values have no type: use `zeros_of`".into()));
        };
        let mut bytes = plain::zero_bytes(ty.size().saturating_mul(elements.len()))?;
        for (at, value) in elements.iter().enumerate() {
            require_alike(&value.ty, ty).map_err(|why| refusal(format!("element {at}: {why}")))?;
            bytes[at * ty.size()..][..ty.size()].copy_from_slice(&value.bytes);
        }
        take(ty, &bytes)
    }

    fn decode(array: &Array<Value>, session: &mut Session) -> Result<Vec<Value>> {
        let (ty, mut values) = (&array.element, Vec::new());
        let short = |_| Diagnostic::fault("out of memory: these elements are too many for the host");
        values.try_reserve_exact(array.len()).map_err(short)?;
        session.with_bytes(&array.read_only, |_, bytes| {
            values.extend((0..array.len()).map(|at| Value::of_bytes(ty, &bytes[at * ty.size()..])));
            Ok(values)
        })
    }
}

pub(super) fn refusal(message: String) -> Diagnostic {
    Diagnostic::new(crate::ErrorKind::Refused, message)
}

pub(super) fn require_rank(shape: &[usize]) -> Result<()> {
    match shape.len() {
        1..=MAX_RANK => Ok(()),
        rank => Err(refusal(format!("an array has 1 to {MAX_RANK} axes, and this has {rank}"))),
    }
}

impl Engine {
    /// A new array of one axis that holds a copy of `elements`.
    pub fn array<T: Element>(&self, elements: &[T]) -> Result<Array<T>, Error> {
        T::known_type()?;
        let (array, ty) = self.with_session(|session| {
            T::encode(elements, |ty, bytes| {
                let (device, layout) = (session.device()?.clone(), Layout::contiguous(&[elements.len()], ty.size())?);
                Ok((session.upload(&device, layout, bytes)?, ty.clone()))
            })
        })?;
        Array::adopt(self, array, &ty)
    }

    /// A new array of zeros.
    pub fn zeros<T: Plain>(&self, shape: &[usize]) -> Result<Array<T>, Error> {
        self.zeros_of(&T::descriptor()?, shape)?.cast()
    }

    /// A new array of zeros of a type that is known only at run time.
    pub fn zeros_of(&self, element: &Descriptor, shape: &[usize]) -> Result<Array<Value>, Error> {
        let array = self.with_session(|session| {
            require_rank(shape)?;
            let device = session.device()?.clone();
            session.allocate(&device, Layout::contiguous(shape, element.size())?, true)
        })?;
        Array::adopt(self, array, &element.0)
    }
}

impl<T: Element> Array<T> {
    /// The handle to an array of `engine`, whose elements are of type `element`.
    pub(super) fn adopt(engine: &Engine, array: runtime::Array, element: &Type) -> Result<Array<T>, Error> {
        T::known_type()?.map_or(Ok(()), |own| require_alike(element, &own)).map_err(|why| engine.refusal(why))?;
        let [writable, read_only] = [false, true].map(|flag| Arc::new(array.clone().read_only(flag)));
        Ok(Array { engine: engine.clone(), element: element.clone(), writable, read_only, of: PhantomData })
    }

    fn derived(&self, array: Result<runtime::Array>) -> Result<Array<T>, Error> {
        let array = array.map_err(|error| Error::refusal(error, self.engine.0.color))?;
        Array::adopt(&self.engine, array, &self.element)
    }

    /// Runs `work` in its turn at `array`, one of this handle's two.
    pub(super) fn in_turn<R>(
        &self,
        array: &runtime::Array,
        work: impl FnOnce(&mut Session) -> Result<R>,
    ) -> Result<R, Error> {
        self.engine.with_session(|session| {
            let mut holds = Holds::default();
            holds.add(array);
            holds.take(callbacks::may_wait())?;
            work(session)
        })
    }

    /// Its extent along each axis.
    pub fn shape(&self) -> &[usize] {
        self.writable.layout().extents()
    }

    /// How many elements it has, over all axes.
    pub fn len(&self) -> usize {
        self.writable.layout().count()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type of its elements.
    pub fn descriptor(&self) -> Descriptor {
        Descriptor(self.element.clone())
    }

    /// Waits for the device, and copies the elements to the host in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>, Error> {
        self.in_turn(&self.read_only, |session| T::decode(self, session))
    }

    /// Overwrites all its elements, in row-major order.
    pub fn copy_from(&mut self, elements: &[T]) -> Result<(), Error> {
        if elements.len() != self.len() {
            return Err(self.engine.refusal(format!("cannot fill {} elements from {}", self.len(), elements.len())));
        } else if self.is_empty() {
            return Ok(());
        }
        self.in_turn(&self.writable, |session| {
            T::encode(elements, |ty, bytes| {
                require_alike(ty, &self.element).map_err(refusal)?;
                session.fill(&self.writable, bytes)
            })
        })
    }

    /// The part whose index along `axis` is in `range`. It shares the storage.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Array<T>, Error> {
        let shape = self.shape();
        let Some(&extent) = shape.get(axis) else {
            return Err(self.engine.refusal(format!("the shape {shape:?} has no axis {axis}")));
        };
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => extent,
        };
        if start > end || end > extent {
            return Err(self.engine.refusal(format!("the slice {start}..{end} is out of range for length {extent}")));
        }
        self.derived(self.writable.part(self.writable.layout().narrowed(axis, start..end, 1)))
    }

    /// The same elements in another shape. It shares the storage, which must be contiguous.
    pub fn reshape(&self, shape: &[usize]) -> Result<Array<T>, Error> {
        self.derived(require_rank(shape).and_then(|()| self.writable.reshaped(shape)))
    }

    /// The same array as one of [`Value`]s, or of a Rust type with the same fields. No element is converted.
    pub fn cast<U: Element>(&self) -> Result<Array<U>, Error> {
        Array::adopt(&self.engine, runtime::Array::clone(&self.writable), &self.element)
    }
}

impl<T> Clone for Array<T> {
    fn clone(&self) -> Array<T> {
        let Array { engine, element, writable, read_only, of } = self;
        let (writable, read_only) = (writable.clone(), read_only.clone());
        Array { engine: engine.clone(), element: element.clone(), writable, read_only, of: *of }
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shape, device) = (self.writable.layout().extents(), self.writable.device().name());
        write!(out, "Array<{}> of shape {shape:?} on {device}", self.element)
    }
}
