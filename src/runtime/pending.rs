//! Transfers that something other than a device carries out, such as a network. A session finishes each before other
//! work touches its array, so a program behaves as if it had been done at once.

use super::pool::Buffer;
use super::{Array, Session};
use crate::diagnostic::Result;
use std::ops::Range;

/// Each use of an array searches the pending transfers, so past this many they are all finished.
const MAX_PENDING: usize = 256;

/// Dropping one that is not finished must also wait for it.
pub trait Transfer: Send + Sync {
    fn finish(self: Box<Self>, session: &mut Session) -> Result<()>;
}

pub struct PendingTransfer {
    /// This field comes first, so that it is dropped while the array is still alive.
    transfer: Box<dyn Transfer>,
    array: Option<Array>,
    writes: bool,
}

impl PendingTransfer {
    fn conflicts(&self, buffer: &Buffer, range: &Range<usize>, writes: bool) -> bool {
        let Some(array) = self.array.as_ref().filter(|array| std::ptr::eq(&*array.buffer, buffer)) else {
            return false;
        };
        let used = array.layout().range();
        (self.writes || writes) && used.start < range.end && range.start < used.end
    }
}

impl Array {
    /// Where its elements start, if they lie packed in host memory.
    pub fn host_address(&self) -> Option<*mut u8> {
        (self.device().is_host() && self.layout().is_contiguous()).then(|| self.address() as *mut u8)
    }
}

impl Session<'_> {
    /// Takes a transfer that reads or `writes` an array, and holds that array until it is finished.
    pub fn add_transfer(&mut self, transfer: Box<dyn Transfer>, array: Option<&Array>, writes: bool) -> Result<()> {
        self.pending.push(PendingTransfer { transfer, array: array.cloned(), writes });
        if self.pending.len() > MAX_PENDING { self.finish_transfers() } else { Ok(()) }
    }

    #[inline(never)]
    pub fn finish_transfers(&mut self) -> Result<()> {
        std::mem::take(&mut self.pending).into_iter().try_for_each(|pending| pending.transfer.finish(self))
    }

    /// Finishes the transfers that conflict with reading these bytes, or with writing them.
    #[inline]
    pub(super) fn finish_conflicting(&mut self, buffer: &Buffer, range: &Range<usize>, writes: bool) -> Result<()> {
        while let Some(index) = self.pending.iter().position(|pending| pending.conflicts(buffer, range, writes)) {
            self.pending.remove(index).transfer.finish(self)?;
        }
        Ok(())
    }

    /// Finishes the transfers that conflict with reading the elements of an array, or with writing them.
    pub fn finish_transfers_of(&mut self, array: &Array, writes: bool) -> Result<()> {
        self.finish_conflicting(&array.buffer, &array.layout().range(), writes)
    }

    /// Waits until `array` may be read and its data may leave this process, while other transfers go on.
    pub fn wait_for(&mut self, array: &Array) -> Result<()> {
        self.finish_transfers_of(array, false)?;
        self.wait_for_devices()
    }

    /// Writes the elements of `array` from packed bytes.
    pub fn fill(&mut self, array: &Array, packed: &[u8]) -> Result<()> {
        if array.layout().is_contiguous() {
            return self.write(array, array.layout().offset, packed);
        }
        let copy = self.upload(array.device(), *array.layout(), packed)?;
        self.copy(array, &copy)
    }
}
