//! Streams, which let copies and kernels overlap, and the values that are pending on them.

use super::erased::{AnyArg, AnyArgs, Kind};
use super::marshal::{Borrowing, Marshaller, WriteBack};
use super::module::call;
use crate::device;
use crate::diagnostic::Result;
use crate::engine::data::plain;
use crate::engine::data::spread::in_place;
use crate::engine::errors::{ArgumentError, ArrayError};
use crate::engine::{Arg, Args, Array, Descriptor, Engine, Error, Kernel, Plain, callbacks};
use crate::runtime::{self, Layout, Session};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

/// A queue of work that runs in order, and alongside other streams. See [`Engine::stream`].
///
/// `'s` is its brand, and the time for which it borrows host data. `'env` is that of what it may borrow.
pub struct Stream<'s, 'env: 's> {
    queue: Queue<'s>,
    env: PhantomData<&'env mut &'env ()>,
}

struct Queue<'s> {
    engine: &'s Engine,
    stream: &'s Arc<runtime::Stream>,
    /// How many pieces of work it has been given.
    count: Cell<u64>,
    /// Each with the number of its work. The queue borrows itself and so has no destructor: [`Closing`] empties it.
    write_backs: ManuallyDrop<RefCell<VecDeque<(u64, WriteBack<'s>)>>>,
    /// After a fault, later work may have been skipped, so every later wait gives it again.
    fault: &'s RefCell<Option<Error>>,
}

/// A result that is ready once its stream has come that far. A pending array is an argument on that stream alone.
///
/// ```compile_fail,E0521
/// # let engine = gk::Engine::new()?;
/// # let kernel = engine.compile("")?.kernel("k")?;
/// engine.stream(|first| {
///     let data = first.upload(&[1f32])?;
///     engine.stream(|second| second.launch(&kernel, (&data,))?.wait())
/// })?;
/// # Ok::<(), gk::Error>(())
/// ```
///
/// Nor can it be used outside any stream,
///
/// ```compile_fail,E0521
/// # let engine = gk::Engine::new()?;
/// # let kernel = engine.compile("")?.kernel("k")?;
/// engine.stream(|stream| kernel.launch((&stream.upload(&[1f32])?,)))?;
/// # Ok::<(), gk::Error>(())
/// ```
///
/// or outlive its own.
///
/// ```compile_fail,E0521
/// # let engine = gk::Engine::new()?;
/// let mut kept = None;
/// engine.stream(|stream| {
///     kept = Some(stream.upload(&[1f32])?);
///     Ok(())
/// })?;
/// # Ok::<(), gk::Error>(())
/// ```
pub struct Pending<'s, T> {
    queue: &'s Queue<'s>,
    number: u64,
    event: Event,
    value: T,
}

/// A point in the work of a stream. It may outlive the stream, and go to other threads.
#[derive(Clone)]
pub struct Event {
    engine: Engine,
    /// `None` if the work was done at once.
    marker: Option<Arc<dyn device::Event>>,
}

/// Ends the borrows of a queue, also when its scope panics.
struct Closing<'s>(&'s Queue<'s>);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        // If this fails the context is lost, and no copy is under way in it.
        let _ = self.0.stream.wait();
        self.0.write_backs.take();
    }
}

impl Engine {
    /// Runs `work` with a new stream, and then waits for all that it was given. Host data that the stream borrows is
    /// free again only then, whatever became of the [`Pending`] values.
    ///
    /// ```
    /// let engine = gk::Engine::new()?;
    /// let module = engine.compile("kernel double(a: &mut [f32; n]) for i in 0..n { a[i] *= 2.0; }")?;
    /// let double = module.kernel("double")?;
    /// let mut data = engine.pinned::<f32>(1000)?;
    /// data.fill(1.5);
    /// let (front, back) = data.split_at_mut(500);
    /// engine.stream(|first| {
    ///     first.launch(&double, (front,))?;
    ///     engine.stream(|second| second.launch(&double, (back,))?.wait())
    /// })?;
    /// assert_eq!(data[..], [3.0; 1000]);
    /// # Ok::<(), gk::Error>(())
    /// ```
    ///
    /// Forgetting a pending value does not end a borrow,
    ///
    /// ```compile_fail,E0499
    /// # let engine = gk::Engine::new()?;
    /// # let kernel = engine.compile("")?.kernel("k")?;
    /// let mut data = vec![0f32; 4];
    /// let lent = &mut data;
    /// engine.stream(move |stream| {
    ///     std::mem::forget(stream.launch(&kernel, (&mut *lent,))?);
    ///     lent.clear();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), gk::Error>(())
    /// ```
    ///
    /// and what is lent must outlive the stream.
    ///
    /// ```compile_fail,E0597
    /// # let engine = gk::Engine::new()?;
    /// # let kernel = engine.compile("")?.kernel("k")?;
    /// engine.stream(|stream| {
    ///     let mut data = vec![0f32; 4];
    ///     stream.launch(&kernel, (&mut data,))?;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), gk::Error>(())
    /// ```
    pub fn stream<'env, R>(
        &self,
        work: impl for<'s> FnOnce(&'s Stream<'s, 'env>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let (created, fault) =
            (self.with_session(|session| runtime::Stream::new(session.device()?))?, RefCell::new(None));
        let queue = Queue {
            engine: self,
            stream: &created,
            count: Cell::new(0),
            write_backs: ManuallyDrop::default(),
            fault: &fault,
        };
        let stream = Stream { queue, env: PhantomData };
        let _closing = Closing(&stream.queue);
        let outcome = work(&stream);
        stream.queue.pending(()).and_then(Pending::wait).and(outcome)
    }
}

impl<'s> Queue<'s> {
    fn in_session<R>(&self, work: impl FnOnce(&mut Session) -> Result<R>) -> Result<R, Error> {
        self.engine.enter(|| work(self.engine.machine_on(Some(self.stream))?.session()?))
    }

    /// Remembers a fault or a cancellation.
    fn remembering<R>(&self, outcome: Result<R, Error>) -> Result<R, Error> {
        outcome.inspect_err(|error| {
            if error.kind() != crate::ErrorKind::Refused {
                self.fault.borrow_mut().get_or_insert_with(|| error.clone());
            }
        })
    }

    fn record(&self) -> Result<Event, Error> {
        let marker = self.stream.record().map_err(|error| self.engine.error(error))?;
        Ok(Event { engine: self.engine.clone(), marker: marker.map(Arc::from) })
    }

    /// `value`, once all work so far is done.
    fn pending<T>(&'s self, value: T) -> Result<Pending<'s, T>, Error> {
        Ok(Pending { queue: self, number: self.count.replace(self.count.get() + 1), event: self.record()?, value })
    }

    /// Starts or queues the write-backs of the work that it has just been given.
    fn schedule(&self, session: &mut Session, write_backs: Vec<WriteBack<'s>>) -> Result<()> {
        for write_back in write_backs {
            // SAFETY: `Closing` waits for the stream before `'s` ends.
            if !unsafe { write_back.start(session)? } {
                self.write_backs.borrow_mut().push_back((self.count.get(), write_back));
            }
        }
        Ok(())
    }

    fn require_same_engine(&self, engine: &Engine, what: &'static str) -> Result<(), Error> {
        let other = || self.engine.error(ArgumentError::OtherEngine { what });
        Arc::ptr_eq(&engine.0, &self.engine.0).then_some(()).ok_or_else(other)
    }
}

impl<'s> Stream<'s, '_> {
    /// Like [`Kernel::launch`], but it waits for nothing, unless the kernel takes a `&mut T` of the host.
    pub fn launch(&'s self, kernel: &Kernel, args: impl Args<'s, 's>) -> Result<Pending<'s, ()>, Error> {
        let (queue, mut erased) = (&self.queue, AnyArgs::new());
        queue.require_same_engine(&kernel.0.module.engine, "kernel")?;
        args.erase_all(&mut erased)?;
        queue.remembering(queue.engine.enter(|| {
            let signature = kernel.0.signature(&erased)?;
            if let Some(outcome) = kernel.0.launch_directly(&signature, &erased, Some(queue.stream)) {
                return outcome;
            }
            let mut machine = queue.engine.machine_on(Some(queue.stream))?;
            let mut marshaller = Marshaller::new(Borrowing::ForStream);
            call(&mut machine, &signature, &mut erased, &mut marshaller)?;
            marshaller.locks.release();
            queue.schedule(machine.session()?, marshaller.write_backs)
        }))?;
        queue.pending(())
    }

    /// Starts to copy `elements` to a new array of one axis.
    pub fn upload<T: Plain>(&'s self, elements: &'s [T]) -> Result<Pending<'s, Array<T>>, Error> {
        let Descriptor(ty) = T::descriptor()?;
        let array = self.queue.in_session(|session| {
            let layout = Layout::contiguous(&[elements.len()], ty.size())?;
            // SAFETY: the values are valid and borrowed until the stream has been waited for. A packed copy of them is
            // not, but it is not pinned, and so is taken at once.
            let array = unsafe { plain::bytes_of(&ty, elements, |it| session.start_upload(layout, it)) };
            Array::adopt(self.queue.engine, array?, &ty)
        })?;
        self.queue.pending(array)
    }

    /// Starts to copy the elements of an array, pending or not, to the host in row-major order.
    pub fn download<T: Plain>(&'s self, array: impl Arg<'s, 's>, into: &'s mut [T]) -> Result<Pending<'s, ()>, Error> {
        let (ty, AnyArg(given), queue) = (in_place::<T>().map_err(Error::bare)?, array.erase()?, &self.queue);
        let Kind::Device(element, array, _) = given else {
            return Err(queue.engine.error(ArgumentError::NotDownloadable));
        };
        queue.in_session(|session| {
            element.require_alike(&ty)?;
            if !session.runtime.owns(&array) {
                return Err(ArgumentError::OtherEngine { what: "array" }.into());
            } else if array.layout().count() != into.len() {
                return Err(ArrayError::FillCount { len: into.len(), given: array.layout().count() }.into());
            }
            session.join(&array)?;
            // The elements are those that `array` has at this point of the stream, whatever later work does to it.
            let mut write_back = |array| WriteBack::Elements(array, ty.clone(), into.as_mut_ptr().cast());
            if array.device().is_host() {
                let mut locks = runtime::ArrayLocks::default();
                locks.add(&array);
                locks.take(callbacks::may_wait())?;
                return write_back(array).finish(session);
            }
            // SAFETY: `Closing` waits for the stream before `'s` ends.
            if unsafe { write_back(array.clone()).start(session)? } {
                return Ok(());
            }
            let snapshot = session.duplicate(&array)?;
            queue.schedule(session, vec![write_back(Arc::new(snapshot))])
        })?;
        queue.pending(())
    }

    /// Moves a value here from another stream. Later work on this one waits for it.
    ///
    /// ```
    /// # let engine = gk::Engine::new()?;
    /// let mut copy = [0; 3];
    /// let into = &mut copy;
    /// engine.stream(|first| {
    ///     let data = first.upload(&[1, 2, 3])?;
    ///     engine.stream(|second| second.download(&second.accept(data)?, into)?.wait())
    /// })?;
    /// assert_eq!(copy, [1, 2, 3]);
    /// # Ok::<(), gk::Error>(())
    /// ```
    pub fn accept<T>(&'s self, pending: Pending<'_, T>) -> Result<Pending<'s, T>, Error> {
        self.follow(&pending.queue.record()?)?;
        self.queue.pending(pending.value)
    }

    /// Marks the work so far.
    pub fn record(&self) -> Result<Event, Error> {
        self.queue.record()
    }

    /// Makes later work on this stream wait for `event`. The host does not.
    pub fn follow(&self, event: &Event) -> Result<(), Error> {
        self.queue.require_same_engine(&event.engine, "event")?;
        let followed = event.marker.as_ref().map_or(Ok(()), |marker| self.queue.stream.follow(&**marker));
        followed.map_err(|error| self.queue.engine.error(error))
    }
}

impl<T> Pending<'_, T> {
    /// Waits until it is ready. It gives the fault, if there is one, of a kernel that this thread has launched.
    pub fn wait(self) -> Result<T, Error> {
        let Pending { queue, number, event, value } = self;
        queue.remembering(event.wait())?;
        if let Some(fault) = &*queue.fault.borrow() {
            return Err(fault.clone());
        }
        // A new `Session` has no work of its own, so its copies wait for no other stream.
        let mut session = Session::new(&queue.engine.0.runtime);
        let next = || queue.write_backs.borrow_mut().pop_front_if(|(work, _)| *work <= number);
        let write_back = || std::iter::from_fn(next).try_for_each(|(_, write_back)| write_back.finish(&mut session));
        queue.remembering(queue.engine.enter(write_back)).map(|()| value)
    }
}

arguments! {
    [T] &Pending<'s, Array<T>> => |pending| Arg::erase(&pending.value);
    [T] &mut Pending<'s, Array<T>> => |pending| Arg::erase(&mut pending.value);
}

impl Event {
    /// Waits until the point is reached. It gives the fault, if any, of a kernel that this thread has launched.
    pub fn wait(&self) -> Result<(), Error> {
        let Some(marker) = &self.marker else { return Ok(()) };
        self.engine.with_session(|session| marker.wait().and_then(|()| session.poll_reports()))
    }

    /// Whether the point has been reached.
    pub fn is_reached(&self) -> bool {
        self.marker.as_ref().is_none_or(|marker| marker.is_reached())
    }
}

debug_as!(Stream<'_, '_>, |_| "Stream {{ .. }}");
debug_as!(Pending<'_, T> where T, |pending| "Pending {{ event: {:?}, .. }}", pending.event);
debug_as!(Event, |event| "Event {{ is_reached: {} }}", event.is_reached());
