//! A GPU's primary context or the application's own, with its streams and events.

use super::ForeignStream;
use super::desks::Desks;
use super::staging::Lane;
use crate::device::{Event, StreamId};
use crate::diagnostic::{Diagnostic, Result};
use cudarc::driver::{result, sys};
use parking_lot::Mutex;
use std::sync::Arc;

/// Words a failure of the driver. `action` finishes "the GPU could not".
pub fn checked<T>(action: &str, outcome: Result<T, result::DriverError>) -> Result<T> {
    use sys::CUresult::*;
    outcome.map_err(|error| {
        let why = error.error_string().map_or("no reason given".into(), |text| text.to_string_lossy().into_owned());
        let fault = Diagnostic::fault(format!("the GPU could not {action}: {why} ({:?})", error.0));
        match error.0 {
            CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUDA_ERROR_MISALIGNED_ADDRESS
            | CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUDA_ERROR_INVALID_PC
            | CUDA_ERROR_LAUNCH_FAILED
            | CUDA_ERROR_LAUNCH_TIMEOUT
            | CUDA_ERROR_ECC_UNCORRECTABLE
            | CUDA_ERROR_CONTEXT_IS_DESTROYED => {
                fault.note("the CUDA context is lost, with the arrays in it; start the program again")
            }
            _ => fault,
        }
    })
}

pub struct Context {
    device: sys::CUdevice,
    /// The `CUcontext`, which the driver lets any thread use.
    pub handle: usize,
    /// It keeps its context alive.
    foreign: Option<ForeignStream>,
    /// The compute capability, as in `90`.
    pub architecture: i32,
    pub multiprocessors: u64,
    pub shared_limit: usize,
    pub desks: Desks,
    pub lanes: Mutex<Vec<Lane>>,
    streams: Mutex<Vec<StreamId>>,
    default_stream: StreamId,
}

impl Context {
    pub fn new(ordinal: usize, foreign: Option<ForeignStream>) -> Result<Context> {
        use sys::CUdevice_attribute::*;
        let device = checked("be opened", result::device::get(ordinal as i32))?;
        // SAFETY: the driver has just given this device.
        let attribute = |which: sys::CUdevice_attribute| {
            checked("describe itself", unsafe { result::device::get_attribute(device, which) })
        };
        let mut context = Context {
            architecture: 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u64,
            shared_limit: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
            handle: match &foreign {
                Some(stream) => stream.context().cu_ctx() as usize,
                // SAFETY: as above. `drop` releases it.
                None => checked("be opened", unsafe { result::primary_ctx::retain(device) })? as usize,
            },
            foreign,
            device,
            desks: Desks::default(),
            lanes: Mutex::default(),
            streams: Mutex::default(),
            default_stream: StreamId::default(),
        };
        // The driver's own default stream waits for, and holds up, the other users of the context.
        context.default_stream = match &context.foreign {
            Some(foreign) => StreamId(foreign.cu_stream() as usize),
            None => context.enter().and_then(|()| context.new_stream())?,
        };
        Ok(context)
    }

    /// Makes it current on this thread.
    #[inline]
    pub fn enter(&self) -> Result<()> {
        let own = self.handle as sys::CUcontext;
        if result::ctx::get_current() == Ok(Some(own)) {
            return Ok(());
        }
        // SAFETY: the context is retained for as long as `self` lives.
        checked("be reached", unsafe { result::ctx::set_current(own) })
    }

    /// A stream's number is its handle, except that 0 stands for the application's stream, or else one made for it.
    #[inline]
    pub fn stream(&self, stream: StreamId) -> sys::CUstream {
        (if stream == StreamId::default() { self.default_stream } else { stream }).0 as sys::CUstream
    }

    pub fn new_stream(&self) -> Result<StreamId> {
        let stream = StreamId(
            checked("make a stream", result::stream::create(result::stream::StreamKind::NonBlocking))? as usize,
        );
        self.streams.lock().push(stream);
        Ok(stream)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // Nothing can be done about a failure here: the context is lost, and what was in it too.
        let _ = self.enter().map(|()| result::ctx::synchronize());
        self.desks = Desks::default();
        self.lanes.get_mut().clear();
        // SAFETY: all work has ended, and no one else has these streams or this reference to the context.
        unsafe {
            for stream in self.streams.get_mut() {
                let _ = result::stream::destroy(stream.0 as sys::CUstream);
            }
            if self.foreign.is_none() {
                let _ = result::primary_ctx::release(self.device);
            }
        }
    }
}

pub struct Marker {
    context: Arc<Context>,
    /// The `CUevent`.
    event: usize,
}

impl Marker {
    /// The context is current.
    pub fn record(context: Arc<Context>, stream: StreamId) -> Result<Marker> {
        let event = checked("make an event", result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING))?;
        let marker = Marker { context, event: event as usize };
        // SAFETY: the event is new, and a stream lasts as long as its context.
        checked("record an event", unsafe { result::event::record(event, marker.context.stream(stream)) })
            .map(|()| marker)
    }

    fn enter(&self) -> Result<sys::CUevent> {
        self.context.enter().map(|()| self.event as sys::CUevent)
    }
}

impl Event for Marker {
    fn delay(&self, stream: StreamId) -> Result<()> {
        let (event, flags) = (self.enter()?, sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT);
        // SAFETY: the event lives as long as `self`, and the stream as long as the context.
        checked("order two streams", unsafe { result::stream::wait_event(self.context.stream(stream), event, flags) })
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        checked("finish its work", unsafe { result::event::synchronize(self.enter()?) })
    }

    fn is_reached(&self) -> bool {
        // SAFETY: the event lives as long as `self`.
        self.enter().is_ok_and(|event| unsafe { sys::cuEventQuery(event) } == sys::CUresult::CUDA_SUCCESS)
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // SAFETY: nothing else has the event, and the driver keeps it for streams that still wait.
        let _ = self.enter().map(|event| unsafe { result::event::destroy(event) });
    }
}
