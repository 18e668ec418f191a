//! What an application needs of the runtime: its own memory as arrays, copies that do not wait, events and pinned memory.

use super::pool::Provenance;
use super::{Array, Device, Layout, Runtime, Session, Stream};
use crate::device::{ALLOCATION_ALIGN, Event, MemoryError, Observer};
use crate::diagnostic::Result;
use std::sync::Arc;

impl Array {
    /// An array in memory that is not the pool's.
    ///
    /// # Safety
    /// `layout` starts at `address`, in initialised memory of `device` that is aligned for the elements. It stays valid
    /// while the array or a part of it is in use, and nothing else uses it then, except to read it if the array is made
    /// [read-only](Array::read_only).
    pub unsafe fn lent(device: &Arc<Device>, address: u64, layout: Layout) -> Array {
        // SAFETY: this is the caller's promise.
        unsafe { Array::in_memory(device, address, layout, Provenance::Application) }
    }

    /// Whether it lies in memory that the application has [lent](Array::lent).
    pub fn is_lent(&self) -> bool {
        matches!(self.buffer.provenance, Provenance::Application)
    }
}

impl Runtime {
    pub fn owns(&self, array: &Array) -> bool {
        Arc::ptr_eq(&array.device().budget, &self.budget)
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

    /// Makes `stream` the current one. A wait then also covers all that is still running on its device.
    #[inline]
    pub fn work_on(&mut self, stream: Arc<Stream>) {
        self.begin_work(&stream.device);
        self.stream = Some(stream);
    }

    /// Makes a wait also cover all that is still running on any device.
    pub fn follow_all_devices(&mut self) {
        let devices = Vec::from_iter(self.runtime.devices.lock().iter().map(|(_, device)| device.clone()));
        devices.iter().for_each(|device| _ = self.begin_work(device));
    }

    /// If a kernel of this thread has already faulted or printed, waits for all work and delivers that.
    pub fn poll_reports(&mut self) -> Result<()> {
        if self.device()?.backend.has_reports() { self.synchronise() } else { Ok(()) }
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

    /// Makes this wait for the work so far on the application's stream, or if `leads`, the other way round.
    ///
    /// # Safety
    /// `handle` is that of a live stream of [its context](Stream::cuda_context).
    pub unsafe fn order_with(&self, handle: usize, leads: bool) -> Result<()> {
        // SAFETY: this is the caller's promise.
        unsafe { self.device.order_with(self.id, handle, leads) }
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
        let address = device.backend.allocate_pinned(bytes)?.ok_or(MemoryError::CannotPin { bytes: wanted })?;
        Ok(PinnedMemory { device: device.clone(), address, bytes })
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
