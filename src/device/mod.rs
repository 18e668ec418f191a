//! Where kernels run: one trait, for `cuda`, `cpu` and `debug`.
//!
//! Memory is named by its address, which on `cpu` and `debug` is a host pointer. The callers keep the promises that
//! the `unsafe` methods ask for; `runtime` is the only one.

mod budget;
pub mod cpu;
pub mod cuda;
pub mod debug;
mod errors;
mod host_memory;
mod tiles;

pub use budget::{Budget, Reclaim, Reservation};
pub use errors::MemoryError;

use crate::diagnostic::{Result, Span};
use crate::ir::Kernel;
use crate::types::Scalar;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// Every allocation's address and size are multiples of this.
pub const ALLOCATION_ALIGN: usize = 256;
/// A read from a GPU of up to this many bytes costs only its latency.
pub const FEW_BYTES: usize = 256;
/// What a block may use on `cpu` and `debug`.
pub const HOST_SHARED_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceKind {
    Cuda,
    Cpu,
    Debug,
}

/// A queue of work on one device. `cpu` and `debug` finish all work before they return, so they need only the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StreamId(pub usize);

/// A point in a stream's work. It is released when dropped.
pub trait Event: Send + Sync {
    /// Makes later work on `stream`, of the same device, wait for this point.
    fn delay(&self, stream: StreamId) -> Result<()>;
    /// Blocks until this point is reached.
    fn wait(&self) -> Result<()>;
    fn is_reached(&self) -> bool;
}

/// Times the work that a stream is given from when this is made until it is stopped.
pub trait Stopwatch: Send + Sync {
    fn stop(&self) -> Result<()>;
    /// Waits for that work.
    fn read(&self) -> Result<Duration>;
}

/// While it lives, its thread may allocate and load code although a stream is being captured into a CUDA graph.
pub trait Capture: Send + Sync {}

/// What running kernels need of the program that launched them.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    /// Takes each line that a kernel prints, without its line end.
    pub print: &'a (dyn Fn(&str) -> Result<()> + Sync),
    /// Once set, work stops as soon as it can, with `Cancellation::Interrupted`.
    pub cancel: &'a AtomicBool,
}

pub struct Launch<'a> {
    pub stream: StreamId,
    /// Canonical scalars, in the order that lowering gives. No axis of the space is empty.
    pub inputs: &'a [u64],
    /// The address of each global memory.
    pub buffers: &'a [u64],
    /// The user's call, for faults inside the library.
    pub origin: Span,
    /// The user's calls that are open, outermost first, for a fault that is reported after they have ended.
    pub calls: &'a [Span],
    pub observer: Observer<'a>,
    /// The cancel flag of host code that lets a GPU hold the launch back, and so will call [`Device::submit`].
    pub holder: Option<&'a Arc<AtomicBool>>,
}

/// A compiled kernel. Dropping it frees the code, once no launch of it is running.
pub trait Code: Send + Sync {
    /// Starts it. A fault comes back from here, or on `cuda` from [`Device::synchronise`].
    ///
    /// # Safety
    /// The inputs and buffers are those of the kernel that was compiled, and meet the facts and preconditions that it
    /// was optimised for. Each buffer is memory of this device that holds its whole view until the launch has ended,
    /// and no writable one shares an element with another.
    unsafe fn launch(&self, launch: &Launch) -> Result<()>;

    /// Finishes the compiling that a launch with these inputs would otherwise do or wait for.
    fn prepare(&self, _inputs: &[u64], _cancel: &AtomicBool) -> Result<()> {
        Ok(())
    }

    /// What a person tuning it wants to know: each a topic and a finding.
    fn describe(&self) -> Vec<(&'static str, String)>;
}

pub trait Device: Send + Sync {
    /// `debug` takes a raw kernel, and the others an optimised one. It stops early once `cancel` is set.
    fn compile(&self, kernel: &Kernel, cancel: &AtomicBool) -> Result<Arc<dyn Code>>;

    /// Its own code for the library's `_multiply_floats`, given the types of the factors and of the result.
    fn matmul(&self, _types: [Scalar; 2], _budget: Arc<Budget>) -> Option<Arc<dyn Code>> {
        None
    }

    /// How many blocks it runs at once, if each takes all that a GPU's multiprocessor has.
    fn multiprocessors(&self) -> u64 {
        1
    }

    /// The size of its memory, unless that is the host's.
    fn capacity(&self) -> Option<usize> {
        None
    }

    /// `None` if memory has run out. `bytes` is a positive multiple of [`ALLOCATION_ALIGN`].
    /// The content is unspecified, but on `cpu` and `debug` it is zero, so that the host may borrow it.
    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        Ok(host_memory::allocate(bytes))
    }

    /// Waits for work that may use the memory, and frees it.
    ///
    /// # Safety
    /// The address and size are those of an allocation that is not used again.
    unsafe fn free(&self, address: u64, bytes: usize) {
        // SAFETY: the caller's promise is the one that this asks for.
        unsafe { host_memory::free(address, bytes) }
    }

    /// # Safety
    /// The range is memory of this device, valid until the stream has done this.
    unsafe fn zero(&self, _stream: StreamId, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller promises that the range is valid, and on this device it is host memory.
        unsafe { std::ptr::write_bytes(address as *mut u8, 0, bytes) };
        Ok(())
    }

    /// Copies from the host, in the stream's order. `data` is free for other uses on return.
    ///
    /// # Safety
    /// As for [`Device::zero`].
    unsafe fn write(&self, _stream: StreamId, address: u64, data: &[u8]) -> Result<()> {
        // SAFETY: as in `zero`.
        unsafe { std::ptr::copy(data.as_ptr(), address as *mut u8, data.len()) };
        Ok(())
    }

    /// Copies to the host, in the stream's order, and waits for the copy. It reports no kernel's fault.
    ///
    /// # Safety
    /// As for [`Device::zero`].
    unsafe fn read(&self, _stream: StreamId, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: as in `zero`.
        unsafe { std::ptr::copy(address as *const u8, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Like [`Device::write`], but from pinned memory the copy may go on after the return.
    ///
    /// # Safety
    /// As for [`Device::zero`], and `data` stays valid and unchanged as long.
    unsafe fn start_write(&self, stream: StreamId, address: u64, data: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise includes the one that this asks for.
        unsafe { self.write(stream, address, data) }
    }

    /// Starts a copy to the host if `into` is pinned memory, and says whether it is.
    ///
    /// # Safety
    /// As for [`Device::zero`], and `into` stays valid and unused as long.
    unsafe fn start_read(&self, _stream: StreamId, _address: u64, _into: &mut [u8]) -> Result<bool> {
        Ok(false)
    }

    /// Like [`Device::allocate`], but zeroed host memory that the device can copy by itself.
    fn allocate_pinned(&self, bytes: usize) -> Result<Option<u64>> {
        Ok(host_memory::allocate(bytes))
    }

    /// # Safety
    /// The address and size are those of a pinned allocation that is not used again.
    unsafe fn free_pinned(&self, address: u64, bytes: usize) {
        // SAFETY: the caller's promise is the one that this asks for.
        unsafe { host_memory::free(address, bytes) }
    }

    /// The handle of its CUDA context, if it has one.
    #[cfg(feature = "cudarc")]
    fn cuda_context(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// A stream lasts as long as the device; the runtime reuses those that scripts drop.
    fn new_stream(&self) -> Result<StreamId> {
        Ok(StreamId::default())
    }

    /// Marks the work given to a stream so far. `None` if it is always done already.
    fn record(&self, _stream: StreamId) -> Result<Option<Box<dyn Event>>> {
        Ok(None)
    }

    /// `None` unless the stream is being captured.
    fn capture(&self, _stream: StreamId) -> Result<Option<Box<dyn Capture>>> {
        Ok(None)
    }

    /// Waits for all streams, and reports nothing.
    fn wait_until_idle(&self) {}

    /// `None` if its work is done on return, so that the host's clock will do.
    fn start_stopwatch(&self, _stream: StreamId) -> Result<Option<Box<dyn Stopwatch>>> {
        Ok(None)
    }

    /// Waits for all streams, hands over what this thread's kernels have printed, and gives their first fault.
    fn synchronise(&self, _observer: Observer) -> Result<()> {
        Ok(())
    }

    /// Starts all the work that it has held back, and gives a failure to start any of this thread's.
    /// [`Device::synchronise`] does that too.
    fn submit(&self) -> Result<()> {
        Ok(())
    }

    /// Whether a kernel of this thread has already left a fault or a line for [`Device::synchronise`]. It is cheap.
    fn has_reports(&self) -> bool {
        false
    }
}
