//! Each thread's memory for the kernels that it runs. It is on the heap, so no kernel's arrays can overflow a stack.

use crate::codegen::cpu::abi::SCRATCH_ALIGN;
use crate::device::MemoryError;
use crate::diagnostic::Result;
use std::cell::Cell;

/// A thread keeps no more than this between launches.
const KEPT_BYTES: usize = 16 << 20;

thread_local! {
    static KEPT: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// It is taken out of the thread's cache while in use, so a launch from a print callback gets its own.
pub struct Scratch(Vec<u8>);

impl Scratch {
    #[inline]
    pub fn take(bytes: usize) -> Result<Scratch> {
        let mut scratch = Scratch(KEPT.try_with(Cell::take).unwrap_or_default());
        let padded = bytes.saturating_add(SCRATCH_ALIGN);
        if scratch.0.len() < padded {
            scratch.0.clear();
            scratch.0.try_reserve_exact(padded).map_err(|_| MemoryError::HostExhausted { bytes })?;
            scratch.0.resize(padded, 0);
        }
        Ok(scratch)
    }

    /// A multiple of [`SCRATCH_ALIGN`].
    #[inline]
    pub fn start(&mut self) -> *mut u8 {
        let start = self.0.as_mut_ptr();
        start.wrapping_add(start.addr().wrapping_neg() % SCRATCH_ALIGN)
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        if self.0.len() <= KEPT_BYTES {
            // A thread that is ending has nowhere to keep it.
            _ = KEPT.try_with(|kept| kept.set(std::mem::take(&mut self.0)));
        }
    }
}
