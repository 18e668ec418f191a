//! Transfers that something other than a device carries out, such as a network. A session finishes each before other
//! work touches its array, so a program behaves as if it had been done at once.

use super::pool::Buffer;
use super::{Array, Session};
use crate::diagnostic::Result;
use std::ops::Range;

/// Each use of an array looks through them all, so beyond this many they are finished.
const MAX_UNDER_WAY: usize = 256;

/// Dropping one that is not finished must also wait for it.
pub trait Transfer: Send + Sync {
    fn finish(self: Box<Self>, session: &mut Session) -> Result<()>;
}

pub struct UnderWay {
    /// It comes first, and so is dropped while the array is still held.
    transfer: Box<dyn Transfer>,
    array: Option<Array>,
    writes: bool,
}

impl UnderWay {
    fn conflicts(&self, buffer: &Buffer, range: &Range<usize>, writes: bool) -> bool {
        let Some(array) = self.array.as_ref().filter(|array| std::ptr::eq(&*array.buffer, buffer)) else {
            return false;
        };
        let own = array.layout().range();
        (self.writes || writes) && own.start < range.end && range.start < own.end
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
        self.under_way.push(UnderWay { transfer, array: array.cloned(), writes });
        if self.under_way.len() > MAX_UNDER_WAY { self.finish_transfers() } else { Ok(()) }
    }

    #[inline(never)]
    pub fn finish_transfers(&mut self) -> Result<()> {
        std::mem::take(&mut self.under_way).into_iter().try_for_each(|one| one.transfer.finish(self))
    }

    /// Finishes those that stand in the way of reading these bytes, or of writing them.
    #[inline]
    pub(super) fn clear_the_way(&mut self, buffer: &Buffer, range: &Range<usize>, writes: bool) -> Result<()> {
        while let Some(at) = self.under_way.iter().position(|one| one.conflicts(buffer, range, writes)) {
            self.under_way.remove(at).transfer.finish(self)?;
        }
        Ok(())
    }

    /// The same for the elements of an array.
    pub fn finish_transfers_of(&mut self, array: &Array, writes: bool) -> Result<()> {
        self.clear_the_way(&array.buffer, &array.layout().range(), writes)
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
