//! What an application needs of the runtime: its own memory as arrays, copies that do not wait, and turns at arrays
//! that several of its threads can reach.

use super::pool::{Buffer, Owner};
use super::{Array, Device, Layout, Runtime, Session, Stream};
use crate::device::{ALLOCATION_ALIGN, Event, Observer};
use crate::diagnostic::{Diagnostic, Result};
use parking_lot::lock_api::{GuardNoSend, RawRwLock};
use smallvec::SmallVec;
use std::sync::Arc;

impl Array {
    /// An array in memory that is not the pool's.
    ///
    /// # Safety
    /// `layout` starts at `address`, in initialised memory of `device` that is aligned for the elements. It stays valid
    /// while the array or a part of it is in use, and nothing else uses it then, except to read it if the array is made
    /// [read-only](Array::read_only).
    pub unsafe fn lent(device: &Arc<Device>, address: u64, layout: Layout) -> Array {
        Array::new(Arc::new(Buffer::lent(device.clone(), address, layout.range().end, Owner::Application)), layout)
    }

    /// Whether it lies in memory that the application has [lent](Array::lent).
    pub fn is_lent(&self) -> bool {
        self.buffer.owner == Owner::Application
    }
}

impl Runtime {
    pub fn owns(&self, array: &Array) -> bool {
        Arc::ptr_eq(&array.device().budget, &self.budget)
    }
}

/// The storage in host memory that one piece of work can reach. While it is taken, no other thread's work writes what
/// this reads, or reads what this writes. On a GPU such a race only gives unspecified values.
#[derive(Default)]
pub struct Holds {
    /// Each with whether it may be written.
    buffers: SmallVec<[(Arc<Buffer>, bool); 8]>,
    taken: SmallVec<[GuardNoSend; 8]>,
}

impl Holds {
    /// Adds to what the next [`Holds::take`] takes, and releases what the last one took.
    #[inline]
    pub fn add(&mut self, array: &Array) {
        if !array.device().is_host() || array.is_lent() {
            return;
        }
        self.release();
        match self.buffers.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &array.buffer)) {
            Some((_, writes)) => *writes |= !array.is_read_only,
            None => self.buffers.push((array.buffer.clone(), !array.is_read_only)),
        }
    }

    /// Takes them all until it is dropped, in the order of their addresses so that no two threads wait for each other.
    #[inline]
    pub fn take(&mut self, may_wait: bool) -> Result<()> {
        self.release();
        self.buffers.sort_unstable_by_key(|(buffer, _)| Arc::as_ptr(buffer));
        for (buffer, writes) in &self.buffers {
            let guard = match (may_wait, *writes) {
                (true, true) => Some(buffer.turn.lock_exclusive()),
                (true, false) => Some(buffer.turn.lock_shared()),
                (false, true) => buffer.turn.try_lock_exclusive(),
                (false, false) => buffer.turn.try_lock_shared(),
            };
            self.taken.push(
                guard.ok_or_else(|| Diagnostic::fault("this array is in use, and a host function may not wait"))?,
            );
        }
        Ok(())
    }

    /// Lets other threads at what has been taken.
    #[inline]
    pub fn release(&mut self) {
        if self.taken.is_empty() {
            return;
        }
        for ((buffer, writes), guard) in self.buffers.iter().zip(self.taken.drain(..)) {
            // SAFETY: `take` locked it in this way, on this thread.
            unsafe { if *writes { buffer.turn.unlock_exclusive(guard) } else { buffer.turn.unlock_shared(guard) } }
        }
    }
}

impl Drop for Holds {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}

impl Session<'_> {
    /// Like [`Session::upload`] to the current device, but from pinned memory the copy may go on after the return.
    ///
    /// # Safety
    /// `data` stays valid and unchanged until the current stream has done this.
    pub unsafe fn start_upload(&mut self, layout: Layout, data: &[u8]) -> Result<Array> {
        let device = self.device()?.clone();
        let array = self.allocate(&device, layout, false)?;
        if !data.is_empty() {
            let stream = self.begin_write(&array, 0..data.len())?;
            // SAFETY: `begin_write` checked the range, and the caller promises the rest.
            unsafe { device.backend.start_write(stream, array.address(), data)? };
        }
        Ok(array)
    }

    /// Starts to copy a packed array to `into` if that is pinned memory, and says whether it is.
    ///
    /// # Safety
    /// `into` stays valid, and unused by the host, until the current stream has done this.
    pub unsafe fn start_download(&mut self, array: &Array, into: &mut [u8]) -> Result<bool> {
        let (device, layout) = (array.device(), array.layout());
        if into.is_empty() || into.len() != layout.bytes() || !layout.is_contiguous() {
            return Ok(false);
        }
        let stream = self.begin_work(device);
        device.order(stream, [(&*array.buffer, layout.range(), false)].into_iter())?;
        // SAFETY: an array's layout lies inside its buffer, and the caller promises the rest.
        unsafe { device.backend.start_read(stream, array.address(), into) }
    }

    /// Makes `stream` the current one, and takes on whatever earlier sessions left running on its device.
    #[inline]
    pub fn work_on(&mut self, stream: Arc<Stream>) {
        self.begin_work(&stream.device);
        self.stream = Some(stream);
    }

    /// Gives the fault, if any, of this thread's kernels that have ended. Only then does it wait for the others.
    pub fn hear_news(&mut self) -> Result<()> {
        if self.device()?.backend.has_news() { self.synchronise() } else { Ok(()) }
    }
}

impl Stream {
    /// Marks the work so far. `None` if it is always done already.
    pub fn record(&self) -> Result<Option<Box<dyn Event>>> {
        self.device.backend.record(self.id)
    }

    /// Waits for the work so far.
    pub fn wait(&self) -> Result<()> {
        match self.record() {
            Ok(event) => event.map_or(Ok(()), |event| event.wait()),
            Err(_) => self.device.backend.synchronise(Observer { print: &|_| Ok(()), cancel: &false.into() }),
        }
    }

    /// Makes later work wait for `event`.
    pub fn follow(&self, event: &dyn Event) -> Result<()> {
        event.delay(self.id)
    }
}

#[cfg(feature = "cudarc")]
impl Stream {
    /// The handle of its CUDA context, if it has one.
    pub fn cuda_context(&self) -> Result<Option<usize>> {
        self.device.backend.cuda_context()
    }

    /// Makes this follow the work so far on the application's stream, or if not `follows`, the other way round.
    ///
    /// # Safety
    /// `handle` is that of a live stream of [its context](Stream::cuda_context).
    pub unsafe fn meet(&self, handle: usize, follows: bool) -> Result<()> {
        // Here 0 would stand for the engine's own default stream.
        const LEGACY_STREAM: usize = 1;
        let other = crate::device::StreamId(handle.max(LEGACY_STREAM));
        let (follower, leader) = if follows { (self.id, other) } else { (other, self.id) };
        self.device.backend.record(leader)?.map_or(Ok(()), |event| event.delay(follower))
    }
}

/// Zeroed host memory that a device can copy by itself.
pub struct PinnedMemory {
    device: Arc<Device>,
    address: u64,
    bytes: usize,
}

impl PinnedMemory {
    pub fn new(device: &Arc<Device>, wanted: usize) -> Result<PinnedMemory> {
        let bytes = wanted.max(1).next_multiple_of(ALLOCATION_ALIGN);
        let short = || Diagnostic::fault(format!("out of memory: cannot pin {wanted} bytes on the host"));
        Ok(PinnedMemory {
            device: device.clone(),
            address: device.backend.allocate_pinned(bytes)?.ok_or_else(short)?,
            bytes,
        })
    }

    pub fn start(&self) -> *mut u8 {
        self.address as *mut u8
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: this is its own allocation.
        unsafe { self.device.backend.free_pinned(self.address, self.bytes) }
    }
}
