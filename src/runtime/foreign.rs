//! Arrays in memory that something else owns, and arrays that are lent out to it.
//!
//! On a GPU the owner has a stream of its own. gk never works on that stream, which may be destroyed at any time once a
//! call has ended. A session **joins** it instead: gk's stream waits for it first, and it waits for gk's afterwards.
//! If it is being captured into a CUDA graph, those two waits make gk's work a branch of that graph.

use super::errors::RuntimeError;
use super::pool::{Buffer, Provenance};
use super::{Array, Device, Layout, Runtime, Session};
use crate::device::{ALLOCATION_ALIGN, Capture, StreamId};
use crate::diagnostic::Result;
use std::any::Any;
use std::sync::Arc;

/// What keeps foreign memory alive.
pub struct Owner {
    pub _guard: Box<dyn Any + Send + Sync>,
    pub is_read_only: bool,
    /// The CUDA stream in whose order it uses and frees the memory. With none, it is released once the GPU is idle.
    pub stream: Option<usize>,
}

/// The foreign arrays that a session has joined the streams of, each with the stream that it works on.
#[derive(Default)]
pub(super) struct Joined {
    arrays: Vec<(Arc<Buffer>, usize, StreamId)>,
    pub capture: Option<Box<dyn Capture>>,
}

impl Joined {
    fn has(arrays: &[(Arc<Buffer>, usize, StreamId)], buffer: &Buffer, stream: usize) -> bool {
        arrays.iter().any(|(other, known, _)| *known == stream && Arc::ptr_eq(&other.device, &buffer.device))
    }

    #[cold]
    fn leave(&mut self) {
        for (index, (buffer, foreign, own)) in self.arrays.iter().enumerate() {
            // SAFETY: the owner, which the buffer holds, keeps its stream alive.
            if !Self::has(&self.arrays[..index], buffer, *foreign)
                && unsafe { buffer.device.order_with(*own, *foreign, true) }.is_err()
            {
                buffer.device.backend.wait_until_idle();
            }
        }
    }
}

impl Drop for Joined {
    #[inline]
    fn drop(&mut self) {
        if !self.arrays.is_empty() {
            self.leave();
        }
    }
}

impl Array {
    /// An array whose first element is at `address`. The offset of `layout` does not count.
    ///
    /// # Safety
    /// The elements are initialised memory of `device`, and are aligned. They stay valid as long as `provenance` says,
    /// and nothing else uses them while gk does, except that both may read.
    pub(super) unsafe fn in_memory(
        device: &Arc<Device>,
        address: u64,
        mut layout: Layout,
        provenance: Provenance,
    ) -> Array {
        // An empty array may have any address, and every buffer starts where an allocation could.
        let address = if layout.bytes() == 0 { ALLOCATION_ALIGN } else { address as usize };
        layout.offset = address;
        let start = layout.range().start / ALLOCATION_ALIGN * ALLOCATION_ALIGN;
        layout.offset -= start;
        let mut array =
            Array::new(Arc::new(Buffer::new(device.clone(), start as u64, layout.range().end, provenance)), layout);
        // Views of one array come one by one, so all that is foreign is tested exactly for overlap.
        array.root_shape = 0;
        array
    }

    /// An array in memory that lasts as long as `owner`. It is read-only if its elements may overlap.
    ///
    /// # Safety
    /// As for [`Array::in_memory`]. A stream is a live one of the device's context, for as long as the owner lives.
    pub unsafe fn foreign(device: &Arc<Device>, address: u64, layout: Layout, mut owner: Owner) -> Array {
        owner.is_read_only |= layout.may_overlap_itself();
        owner.stream = owner.stream.filter(|_| !device.is_host());
        // SAFETY: this is the caller's promise.
        unsafe { Array::in_memory(device, address, layout, Provenance::Foreign(owner)) }.read_only(false)
    }

    /// The address of its first element, for a borrower that works on the CUDA stream `stream`. With none, all work on
    /// the array is done on return.
    ///
    /// # Safety
    /// `stream` is a live stream of the device's context.
    pub unsafe fn lend_out(&self, session: &mut Session, stream: Option<usize>) -> Result<u64> {
        let device = self.device();
        match stream.filter(|_| !device.is_host()) {
            Some(stream) => {
                let own = session.begin_work(device);
                device.order(own, [(&*self.buffer, self.layout().range(), true)].into_iter())?;
                // SAFETY: this is the caller's promise.
                unsafe { device.order_with(own, stream, true)? }
            }
            None => session.synchronise()?,
        }
        Ok(self.address())
    }
}

impl Runtime {
    /// Ends a loan. The borrower's kernels may still be running, so on a GPU the array lasts until the next wait.
    pub fn take_back(&self, array: Array) {
        if !array.device().is_host() {
            self.returned.lock().push(array);
        }
    }
}

impl Session<'_> {
    /// Puts the coming work in order with the stream of the array's owner, if it has one.
    #[inline]
    pub fn join(&mut self, array: &Array) -> Result<()> {
        match array.buffer.provenance {
            Provenance::Foreign(Owner { stream: Some(stream), .. }) => self.join_stream(&array.buffer, stream),
            _ => Ok(()),
        }
    }

    fn join_stream(&mut self, buffer: &Arc<Buffer>, stream: usize) -> Result<()> {
        let own = self.begin_work(&buffer.device);
        if !Joined::has(&self.joined.arrays, buffer, stream) {
            // SAFETY: the owner, which the buffer holds, keeps its stream alive.
            unsafe { buffer.device.order_with(own, stream, false)? };
            if self.joined.capture.is_none() {
                self.joined.capture = buffer.device.backend.capture(own)?;
            }
        }
        self.joined.arrays.push((buffer.clone(), stream, own));
        Ok(())
    }

    /// Whether its work goes into a CUDA graph, and does not run now.
    #[inline]
    pub fn is_captured(&self) -> bool {
        self.joined.capture.is_some()
    }

    /// A graph can hold neither a wait nor a copy of host data, which would be gone when it runs.
    #[inline]
    pub(super) fn require_not_captured(&self) -> Result<()> {
        if self.is_captured() { Err(RuntimeError::Captured.into()) } else { Ok(()) }
    }
}

impl Device {
    /// Makes `own` wait for the work so far on the application's stream, or if `leads`, the other way round.
    ///
    /// # Safety
    /// `foreign` is the handle of a live stream of this device's context.
    pub(super) unsafe fn order_with(&self, own: StreamId, foreign: usize, leads: bool) -> Result<()> {
        // Here 0 would stand for the engine's own default stream.
        const LEGACY_STREAM: usize = 1;
        let other = StreamId(foreign.max(LEGACY_STREAM));
        let (follower, leader) = if leads { (other, own) } else { (own, other) };
        self.backend.record(leader)?.map_or(Ok(()), |event| event.delay(follower))
    }
}
