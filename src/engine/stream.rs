//! Streams, which let copies and kernels overlap, and the values that are pending on them.

use super::argument::{Given, Givens};
use super::array::refusal;
use super::loans::{Debt, Loans, Term};
use super::module::call;
use super::{Arg, Args, Array, Descriptor, Engine, Error, Kernel, Plain, plain};
use crate::device;
use crate::diagnostic::Result;
use crate::runtime::{self, Layout, Session};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::fmt;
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
    debts: ManuallyDrop<RefCell<VecDeque<(u64, Debt<'s>)>>>,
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
        self.0.debts.take();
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
        let (own, fault) = (self.with_session(|session| runtime::Stream::new(session.device()?))?, RefCell::new(None));
        let queue =
            Queue { engine: self, stream: &own, count: Cell::new(0), debts: ManuallyDrop::default(), fault: &fault };
        let stream = Stream { queue, env: PhantomData };
        let _closing = Closing(&stream.queue);
        let outcome = work(&stream);
        stream.queue.pending(()).and_then(Pending::wait).and(outcome)
    }
}

impl<'s> Queue<'s> {
    fn in_session<R>(&self, work: impl FnOnce(&mut Session) -> Result<R>) -> Result<R, Error> {
        let mut machine = self.engine.machine_on(Some(self.stream))?;
        machine.session().and_then(work).map_err(|error| self.engine.error(error))
    }

    /// Remembers a fault or a cancellation.
    fn noting<R>(&self, outcome: Result<R, Error>) -> Result<R, Error> {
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

    /// Takes on the debts of the work that it has just been given.
    fn owe(&self, session: &mut Session, debts: Vec<Debt<'s>>) -> Result<()> {
        for debt in debts {
            // SAFETY: `Closing` waits for the stream before `'s` ends.
            if !unsafe { debt.start(session)? } {
                self.debts.borrow_mut().push_back((self.count.get(), debt));
            }
        }
        Ok(())
    }

    fn require_own(&self, engine: &Engine, what: &str) -> Result<(), Error> {
        let other = || self.engine.refusal(format!("this {what} belongs to another engine"));
        Arc::ptr_eq(&engine.0, &self.engine.0).then_some(()).ok_or_else(other)
    }
}

impl<'s> Stream<'s, '_> {
    /// Like [`Kernel::launch`], but it waits for nothing, unless the kernel takes a `&mut T` of the host.
    pub fn launch(&'s self, kernel: &Kernel, args: impl Args<'s, 's>) -> Result<Pending<'s, ()>, Error> {
        let (queue, mut givens) = (&self.queue, Givens::new());
        queue.require_own(&kernel.engine, "kernel")?;
        args.give_all(&mut givens)?;
        let signature = kernel.callee.signature(queue.engine, &givens)?;
        let owed = match kernel.launch_directly(&signature, &givens, Some(queue.stream)) {
            Some(outcome) => outcome,
            None => {
                let mut machine = queue.engine.machine_on(Some(queue.stream))?;
                let mut loans = Loans::new(Term::Stream);
                let called = call(&mut machine, &signature, &mut givens, &mut loans);
                loans.holds.release();
                called.and_then(|_| queue.owe(machine.session()?, loans.debts))
            }
        };
        queue.noting(owed.map_err(|error| queue.engine.error(error)))?;
        queue.pending(())
    }

    /// Starts to copy `elements` to a new array of one axis.
    pub fn upload<T: Plain>(&'s self, elements: &'s [T]) -> Result<Pending<'s, Array<T>>, Error> {
        let Descriptor(ty) = T::descriptor()?;
        let array = self.queue.in_session(|session| {
            let layout = Layout::contiguous(&[elements.len()], ty.size())?;
            // SAFETY: the values are valid and borrowed until the stream has been waited for. A packed copy of them is
            // not, but it is not pinned, and so is taken at once.
            unsafe {
                plain::with_bytes(&ty, elements.as_ptr().cast(), layout.bytes(), |it| session.start_upload(layout, it))
            }
        })?;
        self.queue.pending(Array::adopt(self.queue.engine, array, &ty)?)
    }

    /// Starts to copy the elements of an array, pending or not, to the host in row-major order.
    pub fn download<T: Plain>(&'s self, array: impl Arg<'s, 's>, into: &'s mut [T]) -> Result<Pending<'s, ()>, Error> {
        let (Descriptor(ty), Given(given), queue) = (T::descriptor()?, array.give()?, &self.queue);
        let super::argument::Kind::Device(element, array, _) = given else {
            return Err(queue.engine.refusal("only an `Array` can be downloaded".into()));
        };
        queue.in_session(|session| {
            super::descriptor::require_alike(&element, &ty).map_err(refusal)?;
            if !session.runtime.owns(&array) {
                return Err(refusal("this array belongs to another engine".into()));
            } else if array.layout().count() != into.len() {
                return Err(refusal(format!("cannot fill {} elements from {}", into.len(), array.layout().count())));
            }
            let debt = |array| Debt::Elements(array, ty.clone(), into.as_mut_ptr().cast());
            queue.start_download(session, array, debt)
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
        self.queue.require_own(&event.engine, "event")?;
        let followed = event.marker.as_ref().map_or(Ok(()), |marker| self.queue.stream.follow(&**marker));
        followed.map_err(|error| self.queue.engine.error(error))
    }
}

impl<'s> Queue<'s> {
    /// The elements are those that `array` has at this point of the stream, whatever later work does to it.
    fn start_download(
        &self,
        session: &mut Session,
        array: Arc<runtime::Array>,
        mut debt: impl FnMut(Arc<runtime::Array>) -> Debt<'s>,
    ) -> Result<()> {
        if array.device().is_host() {
            let mut holds = runtime::Holds::default();
            holds.add(&array);
            holds.take(super::callbacks::may_wait())?;
            return debt(array).pay(session);
        }
        // SAFETY: `Closing` waits for the stream before `'s` ends.
        if unsafe { debt(array.clone()).start(session)? } {
            return Ok(());
        }
        let snapshot = session.duplicate(&array)?;
        self.owe(session, vec![debt(Arc::new(snapshot))])
    }
}

impl<T> Pending<'_, T> {
    /// Waits until it is ready. It gives the fault, if there is one, of a kernel that this thread has launched.
    pub fn wait(self) -> Result<T, Error> {
        let Pending { queue, number, event, value } = self;
        queue.noting(event.wait())?;
        if let Some(fault) = &*queue.fault.borrow() {
            return Err(fault.clone());
        }
        // A new `Session` has no work of its own, so its copies wait for no other stream.
        let mut session = Session::new(&queue.engine.0.runtime);
        let next = || queue.debts.borrow_mut().pop_front_if(|(own, _)| *own <= number);
        let paid = std::iter::from_fn(next).try_for_each(|(_, debt)| debt.pay(&mut session));
        queue.noting(paid.map(|()| value).map_err(|error| queue.engine.error(error)))
    }
}

impl<'h, 's, T> Arg<'h, 's> for &Pending<'s, Array<T>> {
    fn give(self) -> Result<Given<'h>, Error> {
        Arg::give(&self.value)
    }
}

impl<'h, 's, T> Arg<'h, 's> for &mut Pending<'s, Array<T>> {
    fn give(self) -> Result<Given<'h>, Error> {
        Arg::give(&mut self.value)
    }
}

impl Event {
    /// Waits until the point is reached. It gives the fault, if any, of a kernel that this thread has launched.
    pub fn wait(&self) -> Result<(), Error> {
        let Some(marker) = &self.marker else { return Ok(()) };
        self.engine.with_session(|session| marker.wait().and_then(|()| session.hear_news()))
    }

    /// Whether the point has been reached.
    pub fn is_reached(&self) -> bool {
        self.marker.as_ref().is_none_or(|marker| marker.is_reached())
    }
}

impl fmt::Debug for Stream<'_, '_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Stream").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Pending<'_, T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Pending").field("event", &self.event).finish_non_exhaustive()
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Event").field("is_reached", &self.is_reached()).finish()
    }
}
