//! The memory of the devices that run on the host.

use super::ALLOCATION_ALIGN;
use std::alloc::Layout;

/// From this size on, pages come straight from the system: zero without being touched, and huge where allowed.
#[cfg(unix)]
const MAPPED_BYTES: usize = 1 << 20;
/// Addresses that are a multiple of this apart share a set of the first cache, and a load waits for a store to the other. So
/// mapped arrays start at different places in such a span, which is their *colour*.
#[cfg(unix)]
const COLOUR_SPAN: usize = 4 << 10;

#[cfg(unix)]
fn next_colour() -> usize {
    static COUNT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    // Arrays that are made one after another are used together, so they lie far apart.
    COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed).wrapping_mul(7 * ALLOCATION_ALIGN) % COLOUR_SPAN
}

pub fn allocate(bytes: usize) -> Option<u64> {
    #[cfg(unix)]
    if bytes >= MAPPED_BYTES {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let mapped = bytes.checked_add(COLOUR_SPAN)?;
        // SAFETY: a new anonymous mapping, at an address that the system picks, touches no existing memory.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), mapped, access, flags, -1, 0) };
        if address == libc::MAP_FAILED {
            return None;
        }
        #[cfg(target_os = "linux")]
        // SAFETY: this is advice on the mapping just made, and changes none of its content.
        unsafe {
            libc::madvise(address, mapped, libc::MADV_HUGEPAGE);
        }
        return Some((address as usize + next_colour()) as u64);
    }
    let layout = Layout::from_size_align(bytes.max(1), ALLOCATION_ALIGN).ok()?;
    // SAFETY: the layout's size is not zero.
    let address = unsafe { std::alloc::alloc_zeroed(layout) };
    (!address.is_null()).then_some(address as u64)
}

/// # Safety
/// The address and size are those of an [`allocate`], and the memory is not used again.
pub unsafe fn free(address: u64, bytes: usize) {
    #[cfg(unix)]
    if bytes >= MAPPED_BYTES {
        // SAFETY: memory of this size was mapped by `allocate` from the start of this span, and nothing uses it.
        unsafe { libc::munmap((address as usize & !(COLOUR_SPAN - 1)) as *mut libc::c_void, bytes + COLOUR_SPAN) };
        return;
    }
    if let Ok(layout) = Layout::from_size_align(bytes.max(1), ALLOCATION_ALIGN) {
        // SAFETY: `allocate` used this same layout, and nothing uses the memory.
        unsafe { std::alloc::dealloc(address as *mut u8, layout) }
    }
}
