//! A GPU's primary context or the application's own, with its streams and events.

use super::ForeignStream;
use super::bindings::*;
use super::driver::{DRIVER, Gpu};
use super::queue::Queue;
use super::staging::DoubleBuffer;
use super::thread_reports::ThreadReports;
use crate::device::{Capture, Event, StreamId};
use crate::diagnostic::Result;
use parking_lot::Mutex;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The `gk` command clears this, since it has no caller with a context. That saves a launch two calls of the driver.
pub static RESTORES_CONTEXT: AtomicBool = AtomicBool::new(true);

pub struct Context {
    pub gpu: Gpu,
    pub handle: Handle,
    /// It keeps its context alive.
    foreign: Option<ForeignStream>,
    pub queue: Arc<Queue>,
    pub reports: ThreadReports,
    pub staging: Mutex<Vec<DoubleBuffer>>,
    /// Pinned memory for short reads.
    pub landing: Mutex<Option<Owned<usize>>>,
    streams: Mutex<Vec<Owned<Handle>>>,
    default_stream: Handle,
}

/// Keeps a context current on this thread. Dropping it restores the one that was current before.
pub struct Binding {
    pub context_handle: Handle,
    /// `None` if nothing had to change.
    previous: Option<Handle>,
    not_send: PhantomData<*const ()>,
}

impl Binding {
    /// # Safety
    /// The context outlives the binding.
    #[inline]
    pub unsafe fn new(context: Handle) -> Result<Binding, Failure> {
        // SAFETY: the caller promises that the context is alive.
        unsafe {
            let previous = Some(DRIVER.cuCtxGetCurrent()?).filter(|previous| *previous != context);
            previous.map_or(Ok(()), |_| DRIVER.cuCtxSetCurrent(context))?;
            Ok(Binding { context_handle: context, previous, not_send: PhantomData })
        }
    }

    /// # Safety
    /// `free` is the function that frees `value`. When the result is dropped, the context is alive and no running work
    /// needs the value.
    pub unsafe fn adopt<T: Copy>(&self, value: T, free: Free<T>) -> Owned<T> {
        Owned { value, free, context: self.context_handle }
    }

    pub fn new_event(&self, flags: std::ffi::c_uint) -> Result<Owned<Handle>> {
        // SAFETY: its holders keep the context alive, and the driver keeps a destroyed event while streams wait for it.
        Ok(unsafe { self.adopt(DRIVER.cuEventCreate(flags)?, Driver::cuEventDestroy_v2) })
    }

    /// Whether work on a stream goes into the application's CUDA graph, and does not run now.
    pub fn is_captured(&self, stream: Handle) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the context is current, and the function writes one enum.
        unsafe { DRIVER.cuStreamIsCapturing(stream, &mut status)? };
        Ok(status != CU_STREAM_CAPTURE_STATUS_NONE)
    }
}

impl Drop for Binding {
    #[inline]
    fn drop(&mut self) {
        if let Some(previous) = self.previous.filter(|_| RESTORES_CONTEXT.load(Relaxed)) {
            // SAFETY: it was current on this thread, or it is null and stands for none.
            let _ = unsafe { DRIVER.cuCtxSetCurrent(previous) };
        }
    }
}

/// Proof that a context is current on this thread.
pub struct Current<'c> {
    pub context: &'c Context,
    binding: Binding,
}

impl std::ops::Deref for Current<'_> {
    type Target = Binding;

    fn deref(&self) -> &Binding {
        &self.binding
    }
}

type Free<T> = unsafe fn(&Driver, T) -> Result<(), Failure>;

/// A handle or an address in a context, which is freed when this is dropped.
pub struct Owned<T: Copy> {
    value: T,
    free: Free<T>,
    context: Handle,
}

impl<T: Copy> std::ops::Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `Binding::adopt` promised it. A failure means that the value was lost with its context.
        let _ = unsafe { Binding::new(self.context).and_then(|_binding| (self.free)(&DRIVER, self.value)) };
    }
}

impl Context {
    pub fn new(gpu: Gpu, foreign: Option<ForeignStream>, makes_graphs: bool) -> Result<Context> {
        let handle = match &foreign {
            Some(stream) => stream.context(),
            // SAFETY: the driver has given this device, and `drop` releases the context.
            None => unsafe { DRIVER.cuDevicePrimaryCtxRetain(gpu.device)? },
        };
        let (reports, staging, landing, streams) = Default::default();
        let queue = Arc::new(Queue::new(handle, makes_graphs));
        let mut context =
            Context { gpu, handle, foreign, queue, reports, staging, landing, streams, default_stream: 0 };
        // The driver's own default stream waits for, and holds up, the other users of the context.
        context.default_stream = match &context.foreign {
            Some(foreign) => foreign.handle(),
            None => context.enter()?.new_stream()?.0,
        };
        Ok(context)
    }

    /// Makes it current.
    #[inline]
    pub fn enter(&self) -> Result<Current<'_>, Failure> {
        // SAFETY: the result borrows the context.
        Ok(Current { context: self, binding: unsafe { Binding::new(self.handle)? } })
    }

    /// A stream's number is its handle, except that 0 stands for the application's stream, or else one made for it.
    #[inline]
    pub fn handle_of(&self, stream: StreamId) -> Handle {
        if stream == StreamId::default() { self.default_stream } else { stream.0 }
    }

    /// Whether the work before one of its events has ended. It does not wait.
    pub fn has_reached(&self, event: &Owned<Handle>) -> bool {
        // SAFETY: the event lives as long as it is borrowed.
        self.enter().and_then(|_current| unsafe { DRIVER.cuEventQuery(**event) }).is_ok()
    }

    /// Waits for all work, so that what it used can be freed. That fails only if the context is lost, or in a forked
    /// child, and then no work is running.
    pub fn wait_until_idle(&self) {
        if let Ok(current) = self.enter() {
            self.queue.flush(&current);
            let _ = current.synchronise();
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.wait_until_idle();
        let _ = self.enter().map(|_current| self.queue.forget_graphs(None));
        (self.reports, self.staging, self.landing, self.streams) = Default::default();
        if self.foreign.is_none() {
            // SAFETY: `new` retained it.
            let _ = unsafe { DRIVER.cuDevicePrimaryCtxRelease_v2(self.gpu.device) };
        }
    }
}

impl Current<'_> {
    /// A stream's handle, once the driver has all the work that came before.
    #[inline]
    pub fn stream(&self, stream: StreamId) -> Handle {
        self.context.queue.flush(self);
        self.context.handle_of(stream)
    }

    /// The same, for work that must not start if some of that has failed to.
    #[inline]
    pub fn checked_stream(&self, stream: StreamId) -> Result<Handle> {
        self.context.queue.finish(self).map(|()| self.context.handle_of(stream))
    }

    /// Waits for all that the driver has been given, on all streams.
    pub fn synchronise(&self) -> Result<()> {
        // SAFETY: the context is current.
        Ok(unsafe { DRIVER.cuCtxSynchronize() }?)
    }

    pub fn new_stream(&self) -> Result<StreamId> {
        // SAFETY: the context keeps the stream until it is idle for good.
        let stream = unsafe { self.adopt(DRIVER.cuStreamCreate(CU_STREAM_NON_BLOCKING)?, Driver::cuStreamDestroy_v2) };
        let id = StreamId(*stream);
        self.context.streams.lock().push(stream);
        Ok(id)
    }

    /// # Safety
    /// As for [`Binding::adopt`].
    pub unsafe fn device_memory(&self, bytes: usize) -> Result<Owned<u64>> {
        // SAFETY: the context is current, and the caller promises the rest.
        Ok(unsafe { self.adopt(DRIVER.cuMemAlloc_v2(bytes)?, Driver::cuMemFree_v2) })
    }

    /// # Safety
    /// As for [`Binding::adopt`].
    pub unsafe fn pinned_memory(&self, bytes: usize, flags: u32) -> Result<Owned<usize>> {
        // SAFETY: as in `device_memory`.
        Ok(unsafe { self.adopt(DRIVER.cuMemHostAlloc(bytes, flags)?, Driver::cuMemFreeHost) })
    }
}

/// Holds the mode of capture that this thread had before.
pub struct RelaxedCapture(std::ffi::c_int);

impl RelaxedCapture {
    /// `None` unless the stream is being captured.
    pub fn of(current: &Current, stream: StreamId) -> Result<Option<RelaxedCapture>> {
        if !current.is_captured(current.context.handle_of(stream))? {
            return Ok(None);
        }
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the function reads and writes one enum.
        unsafe { DRIVER.cuThreadExchangeStreamCaptureMode(&mut mode)? };
        Ok(Some(RelaxedCapture(mode)))
    }
}

impl Capture for RelaxedCapture {}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        // SAFETY: the driver has given this mode.
        let _ = unsafe { DRIVER.cuThreadExchangeStreamCaptureMode(&mut self.0) };
    }
}

pub struct CudaEvent {
    /// This field comes first, so that it is dropped while the context is alive.
    handle: Owned<Handle>,
    context: Arc<Context>,
}

impl CudaEvent {
    pub fn record(context: &Arc<Context>, stream: StreamId) -> Result<CudaEvent> {
        let current = context.enter()?;
        let handle = current.new_event(CU_EVENT_DISABLE_TIMING)?;
        // SAFETY: the event is new, and a stream lasts as long as its context.
        unsafe { DRIVER.cuEventRecord(*handle, current.stream(stream))? };
        Ok(CudaEvent { handle, context: context.clone() })
    }
}

impl Event for CudaEvent {
    fn delay(&self, stream: StreamId) -> Result<()> {
        let current = self.context.enter()?;
        // SAFETY: the event lives as long as `self`, and the stream as long as the context.
        Ok(unsafe { DRIVER.cuStreamWaitEvent(current.stream(stream), *self.handle, 0) }?)
    }

    fn wait(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the event lives as long as `self`.
        Ok(unsafe { DRIVER.cuEventSynchronize(*self.handle) }?)
    }

    fn is_reached(&self) -> bool {
        self.context.has_reached(&self.handle)
    }
}
