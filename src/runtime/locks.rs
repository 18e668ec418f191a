//! Locks on arrays in host memory that several of the application's threads can reach.
//!
//! On the host a data race is undefined behaviour. On a GPU it only gives unspecified values, so no lock is taken.

use super::Array;
use super::errors::RuntimeError;
use super::pool::Buffer;
use crate::diagnostic::Result;
use parking_lot::lock_api::{GuardNoSend, RawRwLock};
use smallvec::SmallVec;
use std::sync::Arc;

/// The locks of all the arrays that one call can reach: shared for those that it reads, exclusive for the others.
#[derive(Default)]
pub struct ArrayLocks {
    /// Each buffer, and whether it may be written.
    buffers: SmallVec<[(Arc<Buffer>, bool); 8]>,
    guards: SmallVec<[GuardNoSend; 8]>,
}

impl ArrayLocks {
    /// Adds an array for the next [`ArrayLocks::take`] to lock, and releases the locks that are held.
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

    /// Takes the locks in the order of their addresses, so that two threads cannot deadlock.
    #[inline]
    pub fn take(&mut self, may_wait: bool) -> Result<()> {
        self.release();
        self.buffers.sort_unstable_by_key(|(buffer, _)| Arc::as_ptr(buffer));
        for (buffer, writes) in &self.buffers {
            let guard = match (may_wait, *writes) {
                (true, true) => Some(buffer.lock.lock_exclusive()),
                (true, false) => Some(buffer.lock.lock_shared()),
                (false, true) => buffer.lock.try_lock_exclusive(),
                (false, false) => buffer.lock.try_lock_shared(),
            };
            self.guards.push(guard.ok_or(RuntimeError::ArrayInUse)?);
        }
        Ok(())
    }

    #[inline]
    pub fn release(&mut self) {
        if self.guards.is_empty() {
            return;
        }
        for ((buffer, writes), guard) in self.buffers.iter().zip(self.guards.drain(..)) {
            // SAFETY: `take` locked it in this way, on this thread.
            unsafe { if *writes { buffer.lock.unlock_exclusive(guard) } else { buffer.lock.unlock_shared(guard) } }
        }
    }
}

impl Drop for ArrayLocks {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}
