//! The `cuda` device. The driver and NVRTC are loaded at run time, and the context is made on first use.

mod bindings;
mod cache;
mod code;
mod commands;
mod context;
mod driver;
mod errors;
mod function;
mod graphs;
mod jobs;
mod nvrtc;
mod offline;
mod queue;
mod reports;
mod search;
mod staging;
mod stopwatch;
mod switches;
mod thread_reports;
mod tuning;

#[cfg(feature = "cli")]
pub use context::RESTORES_CONTEXT;
pub use driver::{Gpu, fallback_warning, gpus, usable_gpus};
pub use offline::*;
pub use search::add_package_folders;

use super::{Budget, Capture, Code, Device, Event, Observer, Stopwatch, StreamId};
use crate::codegen::cuda::generate;
use crate::diagnostic::{Diagnostic, ErrorKind, Result};
use crate::ir::Kernel;
use bindings::*;
use commands::Command;
use context::{Context, CudaEvent, Current, RelaxedCapture};
use driver::DRIVER;
use errors::UnusableGpu;
use function::Toolchain;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use switches::Tuning;

/// A stream of the application that embeds gk, which keeps its context alive.
pub trait ApplicationStream: Send + Sync {
    fn handle(&self) -> Handle;
    fn context(&self) -> Handle;
    fn ordinal(&self) -> usize;
}

pub type ForeignStream = Arc<dyn ApplicationStream>;

pub struct Cuda {
    gpu: Gpu,
    toolchain: Arc<Toolchain>,
    tuning: Tuning,
    makes_graphs: bool,
    foreign: Option<ForeignStream>,
    context: OnceLock<Arc<Context>>,
}

impl Cuda {
    /// `cache` is the folder for compiled code. With `foreign`, the device uses that stream's context, and that stream
    /// as its default.
    pub fn new(
        ordinal: usize,
        cache: Option<PathBuf>,
        foreign: Option<ForeignStream>,
        budget: &Arc<Budget>,
    ) -> Result<Cuda> {
        let unusable = |error: Diagnostic| error.with(UnusableGpu::Opening { ordinal }).with_kind(ErrorKind::Fault);
        let gpus = gpus().map_err(unusable)?;
        let gpu = gpus.get(ordinal).ok_or_else(|| unusable(UnusableGpu::NoSuchGpu { count: gpus.len() }.into()))?;
        driver::reclaim_when_full(budget);
        let compiler = gpu.compiler().map_err(unusable)?;
        let (target, cache) = (compiler.target(gpu.shared_bytes)?, cache.map(cache::Cache::new));
        Ok(Cuda {
            gpu: gpu.clone(),
            toolchain: Arc::new(Toolchain { compiler, cache, target, functions: Default::default() }),
            tuning: switches::tuning()?,
            makes_graphs: switches::graphs()?,
            foreign,
            context: OnceLock::new(),
        })
    }

    /// The context is made on first use. A failure is not remembered, since the GPU may be full only for the moment.
    #[inline]
    fn context(&self) -> Result<&Arc<Context>> {
        if let Some(context) = self.context.get() {
            return Ok(context);
        }
        let context = Context::new(self.gpu.clone(), self.foreign.clone(), self.makes_graphs)?;
        Ok(self.context.get_or_init(|| Arc::new(context)))
    }

    #[inline]
    fn enter(&self) -> Result<Current<'_>> {
        Ok(self.context()?.enter()?)
    }

    /// # Safety
    /// As for [`Command::submit`].
    unsafe fn enqueue(&self, stream: StreamId, command: &Command) -> Result<()> {
        let current = self.enter()?;
        let stream = current.context.handle_of(stream);
        // SAFETY: the caller makes the same promise.
        unsafe {
            if current.context.queue.offer_after(&current, command, stream) {
                Ok(())
            } else {
                command.submit(&current, stream)
            }
        }
    }
}

/// Whether the driver copies `data` directly, and so after its call has returned.
fn is_pinned(_current: &Current, data: &[u8]) -> bool {
    let (mut attribute, mut kind) = (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0u32);
    // SAFETY: this attribute is an `unsigned int`. For an address that the driver does not know, it is 0 and no error.
    let asked =
        unsafe { DRIVER.cuPointerGetAttributes(1, &mut attribute, &mut (&raw mut kind).cast(), data.as_ptr() as u64) };
    asked.is_ok() && kind != 0
}

/// `None` if memory has run out.
fn allocated(address: Result<u64, Failure>) -> Result<Option<u64>> {
    match address {
        Err(Failure { code: CUDA_ERROR_OUT_OF_MEMORY, .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}

impl Device for Cuda {
    fn compile(&self, kernel: &Kernel, cancel: &AtomicBool) -> Result<Arc<dyn Code>> {
        let (context, toolchain) = (self.context()?, &self.toolchain);
        let tilings = self.tuning.tilings(kernel);
        if let [tiling] = tilings[..] {
            let program = generate(kernel, tiling, &toolchain.target, cancel)?;
            return Ok(Arc::new(code::Module::new(context, toolchain, program, kernel.sites.clone())));
        }
        Ok(Arc::new(tuning::Tuned::new(context, toolchain, kernel, tilings, self.tuning == Tuning::On)))
    }

    fn multiprocessors(&self) -> u64 {
        self.gpu.multiprocessors.max(1)
    }

    fn capacity(&self) -> Option<usize> {
        Some(self.gpu.memory)
    }

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        let current = self.enter()?;
        if current.context.queue.awaits_code() && !queue::has_room_for_code(&current, bytes) {
            current.context.queue.flush(&current);
        }
        // SAFETY: the context is current. The memory is only ever used through its address.
        allocated(unsafe { DRIVER.cuMemAlloc_v2(bytes) })
    }

    unsafe fn free(&self, address: u64, _bytes: usize) {
        if let Ok(current) = self.enter() {
            current.context.wait_until_idle();
            // SAFETY: the caller promises that this is an allocation that is not used again, and all work has ended.
            let _ = unsafe { DRIVER.cuMemFree_v2(address) };
        }
    }

    unsafe fn zero(&self, stream: StreamId, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller promises that the range is valid until the stream has done this.
        unsafe { self.enqueue(stream, &Command::Zero { address, bytes }) }
    }

    unsafe fn write(&self, stream: StreamId, address: u64, data: &[u8]) -> Result<()> {
        let current = self.enter()?;
        if current.context.queue.awaits_code() && data.len() <= queue::MAX_HELD_BYTES {
            // SAFETY: the caller promises the range.
            return unsafe { self.enqueue(stream, &Command::Write { address, data: data.into() }) };
        }
        // SAFETY: the caller promises the range. From pageable memory the data has been taken when the copy has
        // started; from pinned memory it has not, so then the stream is waited for.
        unsafe {
            self.start_write(stream, address, data)?;
            if is_pinned(&current, data) {
                DRIVER.cuStreamSynchronize(current.stream(stream))?;
            }
        }
        Ok(())
    }

    unsafe fn start_write(&self, stream: StreamId, address: u64, data: &[u8]) -> Result<()> {
        let current = self.enter()?;
        let stream = current.checked_stream(stream)?;
        // SAFETY: the caller promises the range and `data`.
        unsafe {
            staging::upload(&current, stream, address, data)
                .unwrap_or_else(|| Ok(DRIVER.cuMemcpyHtoDAsync_v2(address, data.as_ptr(), data.len(), stream)?))
        }
    }

    unsafe fn read(&self, stream: StreamId, address: u64, into: &mut [u8]) -> Result<()> {
        let current = self.enter()?;
        let stream = current.checked_stream(stream)?;
        // SAFETY: the caller promises the range, and `into` stays borrowed until the stream has finished the copy.
        unsafe {
            staging::download(&current, stream, address, into).unwrap_or_else(|| {
                DRIVER.cuMemcpyDtoHAsync_v2(into.as_mut_ptr(), address, into.len(), stream)?;
                Ok(DRIVER.cuStreamSynchronize(stream)?)
            })
        }
    }

    unsafe fn start_read(&self, stream: StreamId, address: u64, into: &mut [u8]) -> Result<bool> {
        let current = self.enter()?;
        let is_pinned = is_pinned(&current, into);
        if is_pinned {
            // SAFETY: the caller promises the range and `into`.
            unsafe { DRIVER.cuMemcpyDtoHAsync_v2(into.as_mut_ptr(), address, into.len(), current.stream(stream))? };
        }
        Ok(is_pinned)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Option<u64>> {
        let _current = self.enter()?;
        // SAFETY: the context is current, and the memory is initialised before anything else sees it.
        unsafe {
            let memory = DRIVER.cuMemHostAlloc(bytes, CU_MEMHOSTALLOC_PORTABLE);
            allocated(memory.inspect(|memory| (*memory as *mut u8).write_bytes(0, bytes)).map(|memory| memory as u64))
        }
    }

    unsafe fn free_pinned(&self, address: u64, _bytes: usize) {
        // SAFETY: the caller promises that this is a pinned allocation that is not used again.
        let _ = self.enter().map(|_current| unsafe { DRIVER.cuMemFreeHost(address as usize) });
    }

    #[cfg(feature = "cudarc")]
    fn cuda_context(&self) -> Result<Option<usize>> {
        Ok(Some(self.context()?.handle))
    }

    fn new_stream(&self) -> Result<StreamId> {
        self.enter()?.new_stream()
    }

    fn record(&self, stream: StreamId) -> Result<Option<Box<dyn Event>>> {
        Ok(Some(Box::new(CudaEvent::record(self.context()?, stream)?)))
    }

    fn capture(&self, stream: StreamId) -> Result<Option<Box<dyn Capture>>> {
        Ok(RelaxedCapture::of(&self.enter()?, stream)?.map(|capture| Box::new(capture) as _))
    }

    fn wait_until_idle(&self) {
        self.context.get().inspect(|context| context.wait_until_idle());
    }

    fn start_stopwatch(&self, stream: StreamId) -> Result<Option<Box<dyn Stopwatch>>> {
        Ok(Some(Box::new(stopwatch::EventPair::start(self.context()?, stream)?)))
    }

    fn synchronise(&self, observer: Observer) -> Result<()> {
        let Some(context) = self.context.get() else { return Ok(()) };
        let current = context.enter()?;
        let submitted = context.queue.finish(&current);
        current.synchronise()?;
        context.reports.deliver(current, observer).and(submitted)
    }

    fn submit(&self) -> Result<()> {
        self.context.get().map_or(Ok(()), |context| context.queue.finish(&*context.enter()?))
    }

    fn has_reports(&self) -> bool {
        self.context.get().is_some_and(|context| context.reports.is_pending() || context.queue.has_failures())
    }
}
