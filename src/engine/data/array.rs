//! Arrays that stay on the device.

use super::plain;
use crate::diagnostic::Result;
use crate::engine::errors::{ApplicationError, ArrayError, ValueError};
use crate::engine::{Descriptor, Engine, Error, Plain, Value, callbacks};
use crate::runtime::{self, ArrayLocks, DeviceName, Layout, Session};
use crate::types::{MAX_RANK, Type};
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
    pub(crate) engine: Engine,
    /// If `T` is plain, this is alike to its descriptor.
    pub(crate) element: Type,
    /// What `&mut` lends.
    pub(crate) writable: Arc<runtime::Array>,
    /// What `&` lends.
    pub(crate) read_only: Arc<runtime::Array>,
    of: PhantomData<fn() -> T>,
}

/// What an [`Array`] holds: a [`Plain`] type, or [`Value`] for any.
///
/// It cannot be implemented outside gk.
pub trait Element: Sized + 'static {
    /// Refuses elements of type `element` as this type.
    #[doc(hidden)]
    fn accept(element: &Type) -> Result<()>;

    /// Gives `take` the type and the bytes of `elements`.
    #[doc(hidden)]
    fn encode<R>(elements: &[Self], take: impl FnOnce(&Type, &[u8]) -> Result<R>) -> Result<R>;

    #[doc(hidden)]
    fn decode(array: &Array<Self>, session: &mut Session) -> Result<Vec<Self>>;
}

impl<T: Plain> Element for T {
    fn accept(element: &Type) -> Result<()> {
        element.require_alike(&T::descriptor()?.0)
    }

    fn encode<R>(elements: &[T], take: impl FnOnce(&Type, &[u8]) -> Result<R>) -> Result<R> {
        let ty = T::descriptor()?.0;
        // SAFETY: that is its descriptor.
        unsafe { plain::bytes_of(&ty, elements, |bytes| take(&ty, bytes)) }
    }

    fn decode(array: &Array<T>, session: &mut Session) -> Result<Vec<T>> {
        plain::filled(array.len(), |bytes| session.download(&array.read_only, bytes))
    }
}

impl Element for Value {
    fn accept(_: &Type) -> Result<()> {
        Ok(())
    }

    fn encode<R>(elements: &[Value], take: impl FnOnce(&Type, &[u8]) -> Result<R>) -> Result<R> {
        let ty = &elements.first().ok_or(ArrayError::NoElementType)?.ty;
        let mut bytes = plain::zero_bytes(ty.size().saturating_mul(elements.len()))?;
        for (index, value) in elements.iter().enumerate() {
            value.ty.require_alike(ty).map_err(|error| error.with(ValueError::InElement { index }))?;
            bytes[index * ty.size()..][..ty.size()].copy_from_slice(&value.bytes);
        }
        take(ty, &bytes)
    }

    fn decode(array: &Array<Value>, session: &mut Session) -> Result<Vec<Value>> {
        let (ty, mut values) = (&array.element, Vec::new());
        values.try_reserve_exact(array.len()).map_err(|_| ApplicationError::OutOfMemory { count: array.len() })?;
        session.with_bytes(&array.read_only, |_, bytes| {
            values.extend((0..array.len()).map(|index| Value::of_bytes(ty, &bytes[index * ty.size()..])));
            Ok(values)
        })
    }
}

pub(crate) fn require_rank(shape: &[usize]) -> Result<()> {
    match shape.len() {
        1..=MAX_RANK => Ok(()),
        rank => Err(ArrayError::Rank { rank }.into()),
    }
}

impl Engine {
    /// A new array of one axis that holds a copy of `elements`.
    pub fn array<T: Element>(&self, elements: &[T]) -> Result<Array<T>, Error> {
        self.with_session(|session| {
            T::encode(elements, |ty, bytes| {
                let (device, layout) = (session.device()?.clone(), Layout::contiguous(&[elements.len()], ty.size())?);
                Array::adopt(self, session.upload(&device, layout, bytes)?, ty)
            })
        })
    }

    /// A new array of zeros.
    pub fn zeros<T: Plain>(&self, shape: &[usize]) -> Result<Array<T>, Error> {
        self.zeros_of(&T::descriptor()?, shape)?.cast()
    }

    /// A new array of zeros of a type that is known only at run time.
    pub fn zeros_of(&self, element: &Descriptor, shape: &[usize]) -> Result<Array<Value>, Error> {
        self.with_session(|session| {
            require_rank(shape)?;
            let device = session.device()?.clone();
            Array::adopt(self, session.allocate(&device, Layout::contiguous(shape, element.size())?, true)?, &element.0)
        })
    }
}

impl<T: Element> Array<T> {
    /// The handle to an array of `engine`, whose elements are of type `element`.
    pub(crate) fn adopt(engine: &Engine, array: runtime::Array, element: &Type) -> Result<Array<T>> {
        T::accept(element)?;
        let [writable, read_only] = [false, true].map(|flag| Arc::new(array.clone().read_only(flag)));
        Ok(Array { engine: engine.clone(), element: element.clone(), writable, read_only, of: PhantomData })
    }

    fn derived<U: Element>(
        &self,
        derive: impl FnOnce(&runtime::Array) -> Result<runtime::Array>,
    ) -> Result<Array<U>, Error> {
        self.engine.enter_refusing(|| Array::adopt(&self.engine, derive(&self.writable)?, &self.element))
    }

    /// Runs `work` with a lock on `array`, which is one of this handle's two.
    pub(crate) fn locked<R>(
        &self,
        array: &runtime::Array,
        work: impl FnOnce(&mut Session) -> Result<R>,
    ) -> Result<R, Error> {
        self.engine.enter(|| {
            let mut machine = self.engine.machine_with(Some(&runtime::Stream::default_of(array.device())))?;
            let (session, mut locks) = (machine.session()?, ArrayLocks::default());
            session.join(array)?;
            locks.add(array);
            locks.take(callbacks::may_wait())?;
            work(session)
        })
    }

    /// Its extent along each axis.
    pub fn shape(&self) -> &[usize] {
        self.writable.layout().extents()
    }

    /// The distance in bytes from one element to the next along each axis.
    pub fn strides(&self) -> &[isize] {
        self.writable.layout().strides()
    }

    /// The name of the device that it is on: `cpu`, `debug` or `cuda:N`.
    pub fn device(&self) -> &str {
        self.writable.device().name()
    }

    /// False for a broadcast, and for foreign memory that is read-only.
    pub fn is_writable(&self) -> bool {
        !self.writable.is_read_only()
    }

    /// A row-major copy on a device, which may be its own.
    pub fn to(&self, device: &str) -> Result<Array<T>, Error> {
        self.locked(&self.read_only, |session| {
            let device = session.runtime.device(DeviceName::parse(device)?)?;
            let copy = session.transfer(&self.read_only, &device)?;
            session.synchronise()?;
            Array::adopt(&self.engine, copy, &self.element)
        })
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
        self.locked(&self.read_only, |session| T::decode(self, session))
    }

    /// Overwrites all its elements, in row-major order.
    pub fn copy_from(&mut self, elements: &[T]) -> Result<(), Error> {
        if elements.len() != self.len() {
            return Err(self.engine.error(ArrayError::FillCount { len: self.len(), given: elements.len() }));
        } else if self.is_empty() {
            return Ok(());
        }
        self.locked(&self.writable, |session| {
            T::encode(elements, |ty, bytes| {
                ty.require_alike(&self.element)?;
                session.fill(&self.writable, bytes)
            })
        })
    }

    /// The part whose index along `axis` is in `range`. It shares the storage.
    pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Array<T>, Error> {
        let shape = self.shape();
        let Some(&extent) = shape.get(axis) else {
            return Err(self.engine.error(ArrayError::NoSuchAxis { shape: shape.into(), axis }));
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
            return Err(self.engine.error(ArrayError::SliceRange { start, end, len: extent }));
        }
        self.derived(|array| Ok(array.part(array.layout().narrowed(axis, start..end, 1))))
    }

    /// The same elements in another shape. It shares the storage, which must be contiguous.
    pub fn reshape(&self, shape: &[usize]) -> Result<Array<T>, Error> {
        self.derived(|array| require_rank(shape).and_then(|()| array.reshaped(shape)))
    }

    /// The same array as one of [`Value`]s, or of a Rust type with the same fields. No element is converted.
    pub fn cast<U: Element>(&self) -> Result<Array<U>, Error> {
        self.derived(|array| Ok(array.clone()))
    }
}

impl<T> Clone for Array<T> {
    fn clone(&self) -> Array<T> {
        let Array { engine, element, writable, read_only, of } = self;
        let (writable, read_only) = (writable.clone(), read_only.clone());
        Array { engine: engine.clone(), element: element.clone(), writable, read_only, of: *of }
    }
}

debug_as!(Array<T> where T, |Array { element, writable, .. }|
    "Array<{element}> of shape {:?} on {}", writable.layout().extents(), writable.device().name());
