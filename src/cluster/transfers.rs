//! Puts, gets and remote atomics. Every PE number and range is checked here, since MPI checks neither.

use super::Region;
use super::job::Job;
use super::mpi::Target;
use crate::diagnostic::{Result, bug};
use crate::runtime::{Array, Layout, Session, Transfer, host_bytes};
use crate::types::Scalar;
use parking_lot::Mutex;
use std::ops::Range;

/// A checked range of one PE's part of a region.
pub struct RemoteRange<'r> {
    region: &'r Region,
    pe: usize,
    elements: Range<usize>,
    /// In bytes, from the start of the region's storage.
    bytes: Range<usize>,
}

/// A transfer that has started. Dropping it waits, so MPI never uses memory that has been freed.
struct Pending {
    /// `None` once it has been waited for.
    target: Option<Target>,
    _held: Region,
    /// The host's copy of elements that do not lie packed in host memory.
    staged: Vec<u8>,
    /// The array that the copy is meant for or, if there is no copy, that MPI uses in place.
    array: Option<Array>,
}

impl Pending {
    fn wait(&mut self) -> Result<()> {
        let flushed = self.target.take().map_or(Ok(()), |target| Job::lock()?.mpi.flush(target.window, target.pe));
        // The job has stopped, but the network may not have, so its memory can never be used for anything else.
        flushed.inspect_err(|_| std::mem::forget((std::mem::take(&mut self.staged), self.array.take())))
    }
}

impl Transfer for Pending {
    fn finish(mut self: Box<Self>, session: &mut Session) -> Result<()> {
        self.wait()?;
        let unfilled = self.array.as_ref().filter(|_| !self.staged.is_empty());
        unfilled.map_or(Ok(()), |array| session.fill(array, &self.staged))
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // A failure has stopped the job, and its next call says so.
        let _ = self.wait();
    }
}

impl Region {
    #[inline]
    pub fn remote_range(&self, pe: i128, index: i128, len: i128) -> Result<RemoteRange<'_>> {
        let (pe, elements, layout) =
            (self.team().checked_pe(pe)?, self.checked_range(index, len)?, self.local().layout());
        let byte = |index: usize| layout.offset + index * layout.element_size;
        Ok(RemoteRange { region: self, pe, bytes: byte(elements.start)..byte(elements.end), elements })
    }

    /// Writes `len` packed elements to every PE.
    pub fn put_all(&self, session: &mut Session, index: i128, len: i128, data: &[u8]) -> Result<()> {
        let (pe, size) = (self.team().pe(), self.team().size());
        let range = self.remote_range(pe as i128, index, len)?;
        session.wait_for_devices()?;
        if let Some(placement) = &self.placement {
            let (job, bytes) = (Job::lock()?, range.checked_len(data.len()));
            // Each PE starts with its neighbour, so that they do not all write to one at once.
            let mut targets = (1..size).map(|step| placement.target((pe + step) % size, range.bytes.start));
            // SAFETY: the range was checked, and the data is borrowed until the flushes.
            targets.clone().try_for_each(|target| unsafe { job.mpi.put(target, data.as_ptr(), bytes) })?;
            targets.try_for_each(|target| job.mpi.flush(target.window, target.pe))?;
        }
        range.put(session, data)
    }

    /// Writes an array, which may lie in this very region, to every PE.
    pub fn put_all_array(&self, session: &mut Session, index: i128, source: &Array) -> Result<()> {
        let len = source.layout().count() as i128;
        let local = self.remote_range(self.team().pe() as i128, index, len)?.local_part();
        session.with_bytes_apart(source, &local, |session, data| self.put_all(session, index, len, data))
    }

    /// Adds to an element, whose type is the integer `ty`, and gives its old value.
    pub fn fetch_add(&self, session: &mut Session, pe: i128, index: i128, ty: Scalar, addend: u64) -> Result<u64> {
        static TEAM_OF_ONE: Mutex<()> = Mutex::new(());
        let range = self.remote_range(pe, index, 1)?;
        session.wait_for(self.local())?;
        if let Some(placement) = &self.placement {
            // SAFETY: the element was checked to be in the region, where elements are aligned.
            let old =
                unsafe { Job::lock()?.mpi.fetch_add(placement.target(range.pe, range.bytes.start), ty.size(), addend) };
            return Ok(ty.wrap(old?));
        }
        let (_guard, mut bytes) = (TEAM_OF_ONE.lock(), [0; 8]);
        range.get(session, &mut bytes[..ty.size()])?;
        let old = ty.read(&bytes);
        range.put(session, &old.wrapping_add(addend).to_le_bytes()[..ty.size()]).map(|()| old)
    }
}

impl RemoteRange<'_> {
    /// `None` if the range is empty or on this PE, so that MPI is not needed.
    #[inline]
    fn remote(&self) -> Option<Target> {
        let placement =
            self.region.placement.as_ref().filter(|_| self.pe != self.region.team().pe() && !self.bytes.is_empty())?;
        Some(placement.target(self.pe, self.bytes.start))
    }

    fn local_part(&self) -> Array {
        let local = self.region.local();
        local.part(local.layout().narrowed(0, self.elements.clone(), 1))
    }

    /// Checks that a buffer has the length of this range, which MPI's safety rests on.
    #[inline]
    fn checked_len(&self, bytes: usize) -> usize {
        if bytes == self.bytes.len() { bytes } else { bug!("{bytes} bytes are transferred to {:?}", self.bytes) }
    }

    #[inline]
    pub fn put(&self, session: &mut Session, data: &[u8]) -> Result<()> {
        session.wait_for_devices()?;
        self.checked_len(data.len());
        let Some(target) = self.remote() else { return session.write(self.region.local(), self.bytes.start, data) };
        let job = Job::lock()?;
        // SAFETY: the range was checked, and the data is borrowed until the flush.
        unsafe { job.mpi.put(target, data.as_ptr(), data.len())? };
        job.mpi.flush(target.window, target.pe)
    }

    /// Writes an array, which may lie in this very range.
    pub fn put_array(&self, session: &mut Session, source: &Array) -> Result<()> {
        let put = |session: &mut Session, data: &[u8]| self.put(session, data);
        match self.remote() {
            Some(_) => session.with_bytes(source, put),
            None => session.with_bytes_apart(source, &self.local_part(), put),
        }
    }

    pub fn get(&self, session: &mut Session, into: &mut [u8]) -> Result<()> {
        let bytes = self.checked_len(into.len());
        let Some(target) = self.remote() else { return session.read(self.region.local(), self.bytes.start, into) };
        let job = Job::lock()?;
        // SAFETY: the range was checked, and the buffer is borrowed until the flush.
        unsafe { job.mpi.get(target, into.as_mut_ptr(), bytes)? };
        job.mpi.flush(target.window, target.pe)
    }

    fn pending(&self, target: Target, staged: Vec<u8>, array: Option<&Array>) -> Box<Pending> {
        Box::new(Pending { target: Some(target), _held: self.region.clone(), staged, array: array.cloned() })
    }

    /// Starts to send an array. The session finishes that before the array is written.
    pub fn start_put(&self, session: &mut Session, source: &Array) -> Result<()> {
        let bytes = self.checked_len(source.layout().bytes());
        let Some(target) = self.remote() else { return self.put_array(session, source) };
        let Some(data) = source.host_address() else {
            let mut packed = host_bytes(bytes)?;
            session.download(source, &mut packed)?;
            return self.start_put_copy(session, packed);
        };
        session.wait_for(source)?;
        // SAFETY: the range was checked, and the session keeps the array until the transfer is over.
        unsafe { Job::lock()?.mpi.put(target, data, bytes)? };
        session.add_transfer(self.pending(target, Vec::new(), Some(source)), Some(source), false)
    }

    pub fn start_put_copy(&self, session: &mut Session, packed: Vec<u8>) -> Result<()> {
        let Some(target) = self.remote() else { return self.put(session, &packed) };
        session.wait_for_devices()?;
        let pending = self.pending(target, packed, None);
        // SAFETY: the range was checked, and the copy is kept until the transfer is over.
        unsafe { Job::lock()?.mpi.put(target, pending.staged.as_ptr(), self.checked_len(pending.staged.len()))? };
        session.add_transfer(pending, None, false)
    }

    /// Starts to fill an array. The session finishes that before the array is used.
    pub fn start_get(&self, session: &mut Session, destination: &Array) -> Result<()> {
        let bytes = self.checked_len(destination.layout().bytes());
        let Some(target) = self.remote() else {
            return session
                .with_bytes_apart(&self.local_part(), destination, |session, data| session.fill(destination, data));
        };
        destination.require_writable()?;
        let in_place = destination.host_address();
        session.finish_transfers_of(destination, true)?;
        let staged = host_bytes(if in_place.is_some() { 0 } else { bytes })?;
        let mut pending = self.pending(target, staged, Some(destination));
        // SAFETY: the range was checked, and the session keeps the array and the copy until the transfer is over.
        unsafe { Job::lock()?.mpi.get(target, in_place.unwrap_or(pending.staged.as_mut_ptr()), bytes)? };
        session.add_transfer(pending, Some(destination), true)
    }

    pub fn get_array(&self, session: &mut Session, destination: &Array) -> Result<()> {
        self.start_get(session, destination)?;
        session.finish_transfers_of(destination, true)
    }

    /// A new array on the current device.
    pub fn get_new(&self, session: &mut Session) -> Result<Array> {
        let layout = Layout::contiguous(&[self.elements.len()], self.region.local().layout().element_size)?;
        let device = session.device()?.clone();
        let array = session.allocate(&device, layout, false)?;
        self.get_array(session, &array).map(|()| array)
    }
}
