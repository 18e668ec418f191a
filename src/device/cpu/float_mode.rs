//! The floating-point mode that gk's arithmetic assumes: rounding to nearest, subnormals kept, and no traps.
//!
//! The mode belongs to a thread, and a new thread inherits it. Any library that was built with `-Ofast` turns on
//! flush-to-zero when it is loaded, which would change a kernel's bits.

use std::marker::PhantomData;

/// While this lives, its thread has the default mode. Dropping it restores the mode that it found.
pub struct DefaultFloatMode {
    found: u64,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl DefaultFloatMode {
    #[inline]
    pub fn enter() -> DefaultFloatMode {
        DefaultFloatMode { found: replace(None), _stays_on_its_thread: PhantomData }
    }
}

impl Drop for DefaultFloatMode {
    #[inline]
    fn drop(&mut self) {
        replace(Some(self.found));
    }
}

/// Sets the mode, or the default for `None`, and returns the old one. Reading it is cheap and writing it is not.
#[cfg(target_arch = "x86_64")]
#[inline]
fn replace(mode: Option<u64>) -> u64 {
    // The low bits of MXCSR record past exceptions, and are no part of the mode.
    let (mut found, default, status) = (0u32, 0x1f80, 0x3f);
    // SAFETY: the instruction writes four bytes, to `found`.
    unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut found, options(nostack, preserves_flags)) };
    let wanted = mode.map_or(default, |mode| mode as u32) & !status | found & status;
    if wanted != found {
        // SAFETY: the mode is the default, which Rust assumes, or the one that the caller already ran in.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const wanted, options(nostack)) };
    }
    found.into()
}

/// The same for FPCR, which holds nothing but the mode, and whose default is zero.
#[cfg(target_arch = "aarch64")]
#[inline]
fn replace(mode: Option<u64>) -> u64 {
    let found: u64;
    // SAFETY: the instruction only reads a register that every thread may read.
    unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) found, options(nostack, preserves_flags)) };
    let wanted = mode.unwrap_or(0);
    if wanted != found {
        // SAFETY: the mode is the default, which Rust assumes, or the one that the caller already ran in.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) wanted, options(nostack)) };
    }
    found
}

/// On other processors gk leaves the mode alone.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn replace(_: Option<u64>) -> u64 {
    0
}
