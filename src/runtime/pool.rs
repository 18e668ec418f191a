//! Device memory, and the pool in which freed memory is cached for reuse.

use super::streams::Uses;
use super::{Array, Device, Layout, Owner, Runtime};
use crate::device::{ALLOCATION_ALIGN, MemoryError, Reclaim, Reservation, StreamId};
use crate::diagnostic::{Result, bug};
use parking_lot::lock_api::RawRwLock as _;
use parking_lot::{Mutex, RawRwLock};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// Live and cached memory together may exceed the peak of live memory by this much. A host overcommits memory, so
/// its allocations may never fail and so empty the cache.
const HOST_SLACK: usize = 512 << 20;
const MAX_GPU_SLACK: usize = 16 << 30;
const COARSEST_STEP: usize = 2 << 20;

#[derive(Default)]
pub struct Pool {
    /// By stream and size. Memory returns to the stream that allocated it, since reuse on another would make one wait
    /// for the other.
    bins: FxHashMap<(StreamId, usize), Bin>,
    pub live: usize,
    pub cached: usize,
    peak: usize,
    clock: u64,
}

#[derive(Default)]
struct Bin {
    /// Each block's address, and the work that must end before the block is reused.
    blocks: Vec<(u64, Uses)>,
    last_used: u64,
}

/// An allocation. One that the pool made returns to it when dropped.
pub struct Buffer {
    pub device: Arc<Device>,
    address: u64,
    bytes: usize,
    /// How many of its bytes were asked for.
    pub len: usize,
    /// A later buffer has a greater one.
    pub serial: u64,
    stream: StreamId,
    pub uses: Mutex<Uses>,
    /// See [`ArrayLocks`](super::ArrayLocks).
    pub lock: RawRwLock,
    pub provenance: Provenance,
}

/// Where a buffer's memory came from.
pub enum Provenance {
    Pool,
    /// An [`ExternalMemory`], which lasts as long as the buffer.
    External,
    /// The application, for one call, during which no other thread writes it.
    Application,
    /// The application, until this is dropped.
    Foreign(Owner),
}

/// Host memory that something else allocates, such as MPI, and that arrays may lie in. It counts as live.
pub struct ExternalMemory {
    device: Arc<Device>,
    reservation: Reservation,
    buffer: Weak<Buffer>,
}

/// Rounds up by at most an eighth, so that arrays of nearly one size reuse each other's memory.
fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).clamp(ALLOCATION_ALIGN, COARSEST_STEP))
}

/// A number above the serial of every buffer so far, and below that of every later one.
pub fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Buffer {
    pub fn new(device: Arc<Device>, address: u64, bytes: usize, provenance: Provenance) -> Buffer {
        let (stream, uses) = Default::default();
        Buffer {
            device,
            address,
            bytes,
            len: bytes,
            serial: next_serial(),
            stream,
            uses,
            lock: RawRwLock::INIT,
            provenance,
        }
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Whether other buffers may lie in the same memory.
    #[inline]
    pub fn is_foreign(&self) -> bool {
        matches!(self.provenance, Provenance::Foreign(_))
    }

    /// Indices are checked before they get here, so this guards memory only against gk's own mistakes.
    #[inline]
    pub fn check_range(&self, range: &Range<usize>) {
        if range.end > self.bytes {
            bug!("the bytes {range:?} lie outside a buffer of {}", self.bytes);
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        match self.provenance {
            Provenance::Pool => {}
            Provenance::Foreign(Owner { stream: None, .. }) => return self.device.backend.wait_until_idle(),
            Provenance::Foreign(_) | Provenance::External | Provenance::Application => return,
        }
        let mut pool = self.device.pool.lock();
        pool.live -= self.bytes;
        if !self.device.budget.allows_caches.load(Relaxed) {
            drop(pool);
            return self.device.free(self.address, self.bytes);
        }
        pool.cached += self.bytes;
        pool.clock += 1;
        let now = pool.clock;
        let bin = pool.bins.entry((self.stream, self.bytes)).or_default();
        bin.blocks.push((self.address, std::mem::take(self.uses.get_mut())));
        bin.last_used = now;
    }
}

impl ExternalMemory {
    /// `None` if that would pass the limit on memory.
    pub fn new(runtime: &Runtime, device: Arc<Device>, bytes: usize) -> Option<ExternalMemory> {
        let reservation = runtime.budget.reserve(bytes).ok()?;
        device.pool.lock().live += bytes;
        Some(ExternalMemory { device, reservation, buffer: Weak::new() })
    }

    /// Whether any array lies in the memory.
    pub fn is_in_use(&self) -> bool {
        self.buffer.strong_count() > 0
    }

    /// An array in the memory. All that exist at one time share a buffer, so the runtime sees where they overlap.
    ///
    /// # Safety
    /// `address` is the same each time. It is aligned as an allocation, and that of initialised host memory of this
    /// size, which stays valid while it [is in use](ExternalMemory::is_in_use).
    pub unsafe fn array(&mut self, address: u64, layout: Layout) -> Array {
        let new = || Buffer::new(self.device.clone(), address, self.reservation.bytes(), Provenance::External);
        let buffer = self.buffer.upgrade().unwrap_or_else(|| Arc::new(new()));
        self.buffer = Arc::downgrade(&buffer);
        Array::new(buffer, layout)
    }
}

impl Drop for ExternalMemory {
    fn drop(&mut self) {
        self.device.pool.lock().live -= self.reservation.bytes();
    }
}

impl Device {
    /// A buffer, and whether it is known to be zero. If memory is short, every cache is emptied first.
    pub(super) fn allocate(self: &Arc<Self>, wanted: usize, stream: StreamId) -> Result<(Buffer, bool)> {
        let bytes = size_class(wanted);
        let mut pool = self.pool.lock();
        let reused = pool.bins.get_mut(&(stream, bytes)).and_then(|bin| bin.blocks.pop());
        let is_zero = reused.is_none() && self.is_host();
        let (address, uses) = if let Some(block) = reused {
            pool.cached -= bytes;
            block
        } else {
            let (live, peak) = (pool.live, pool.peak.max(pool.live + bytes));
            drop(pool);
            self.trim(peak - (live + bytes) + self.slack(peak));
            let exhausted = || MemoryError::Exhausted { bytes: wanted, device: self.name().into(), live };
            let address = self.allocate_uncached(bytes)?.ok_or_else(exhausted)?;
            pool = self.pool.lock();
            (address, Uses::default())
        };
        pool.live += bytes;
        pool.peak = pool.peak.max(pool.live);
        let mut buffer = Buffer::new(self.clone(), address, bytes, Provenance::Pool);
        (buffer.stream, buffer.uses) = (stream, Mutex::new(uses));
        Ok((buffer, is_zero))
    }

    /// On a GPU it is a quarter of the memory above the peak, which leaves the rest to the card's other users.
    fn slack(&self, peak: usize) -> usize {
        self.backend.capacity().map_or(HOST_SLACK, |capacity| (capacity.saturating_sub(peak) / 4).min(MAX_GPU_SLACK))
    }

    /// Frees cached memory, the least recently used first, until at most `most` bytes are left.
    fn trim(&self, most: usize) {
        let (mut guard, mut evicted) = (self.pool.lock(), Vec::new());
        let pool = &mut *guard;
        if pool.cached <= most {
            return;
        }
        let mut bins: Vec<_> = pool.bins.iter_mut().collect();
        bins.sort_unstable_by_key(|(_, bin)| bin.last_used);
        for (&(_, bytes), bin) in bins {
            while pool.cached > most
                && let Some((address, _)) = bin.blocks.pop()
            {
                pool.cached -= bytes;
                evicted.push((address, bytes));
            }
        }
        pool.bins.retain(|_, bin| !bin.blocks.is_empty());
        // Any call of a GPU's driver may come back here to empty the pool.
        drop(guard);
        evicted.into_iter().for_each(|(address, bytes)| self.free(address, bytes));
    }

    fn allocate_uncached(&self, bytes: usize) -> Result<Option<u64>> {
        let reservation = self.budget.reserve(bytes)?;
        let mut address = self.backend.allocate(bytes)?;
        // A GPU has already done this, as it does wherever its driver runs out of memory.
        if address.is_none() && self.is_host() {
            self.budget.reclaim();
            address = self.backend.allocate(bytes)?;
        }
        Ok(address.inspect(|_| reservation.keep()))
    }

    fn free(&self, address: u64, bytes: usize) {
        self.budget.release(bytes);
        // SAFETY: both callers have just taken this allocation from its only owner, a buffer or a bin.
        unsafe { self.backend.free(address, bytes) }
    }
}

impl Reclaim for Device {
    fn reclaim(&self) {
        self.trim(0);
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.reclaim();
    }
}
