//! Device memory, and the cache of what has been freed.

use super::streams::Uses;
use super::{Array, Device, Layout, Runtime};
use crate::device::{ALLOCATION_ALIGN, StreamId};
use crate::diagnostic::{Diagnostic, Result};
use parking_lot::lock_api::RawRwLock as _;
use parking_lot::{Mutex, RawRwLock};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// How far the cache may take a device's memory above the most that was ever live. A host promises more memory than
/// it has, so running out there cannot be relied on to empty the cache.
const HOST_SLACK: usize = 512 << 20;
const GPU_SLACK: usize = 16 << 30;
const COARSEST_STEP: usize = 2 << 20;

/// What the pools of all devices share.
pub struct Budget {
    limit: usize,
    held: AtomicUsize,
    pub caches: AtomicBool,
}

impl Budget {
    pub fn new(limit: usize) -> Budget {
        Budget { limit, held: AtomicUsize::new(0), caches: AtomicBool::new(true) }
    }
}

#[derive(Default)]
pub struct Pool {
    /// Memory returns to the stream that allocated it, since reuse on another would make one wait for the other.
    bins: FxHashMap<(StreamId, usize), Bin>,
    pub live: usize,
    pub cached: usize,
    peak: usize,
    clock: u64,
}

#[derive(Default)]
struct Bin {
    blocks: Vec<(u64, Uses)>,
    last_used: u64,
}

/// An allocation, which returns to the pool when dropped.
pub struct Buffer {
    pub device: Arc<Device>,
    address: u64,
    bytes: usize,
    stream: StreamId,
    /// They outlast the buffer, so that the memory's next owner waits for them too.
    pub uses: Mutex<Uses>,
    /// See [`Holds`](super::Holds).
    pub turn: RawRwLock,
    pub owner: Owner,
}

/// Whose memory a buffer is.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Pool,
    /// It lasts as long as the buffer: see [`Loan`].
    Loan,
    /// It lasts for one call, during which no other thread writes it.
    Application,
}

/// Host memory that something else owns, and lends to arrays. It counts as live for as long as the loan lasts.
pub struct Loan {
    device: Arc<Device>,
    bytes: usize,
    buffer: Weak<Buffer>,
}

/// Rounds up by at most an eighth, so that arrays of nearly one size reuse each other's memory.
fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).clamp(ALLOCATION_ALIGN, COARSEST_STEP))
}

impl Buffer {
    /// Memory that something else owns.
    pub fn lent(device: Arc<Device>, address: u64, bytes: usize, owner: Owner) -> Buffer {
        let (stream, uses) = Default::default();
        Buffer { device, address, bytes, stream, uses, turn: RawRwLock::INIT, owner }
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    pub fn require(&self, range: Range<usize>) -> Result<()> {
        if range.end <= self.bytes { Ok(()) } else { Err(Diagnostic::fault("this view lies outside its array")) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.owner != Owner::Pool {
            return;
        }
        let mut pool = self.device.pool.lock();
        pool.live -= self.bytes;
        if self.device.budget.caches.load(Relaxed) {
            pool.cached += self.bytes;
            pool.clock += 1;
            let now = pool.clock;
            let bin = pool.bins.entry((self.stream, self.bytes)).or_default();
            bin.blocks.push((self.address, std::mem::take(self.uses.get_mut())));
            bin.last_used = now;
        } else {
            drop(pool);
            self.device.release(self.address, self.bytes);
        }
    }
}

impl Loan {
    /// `None` if that would pass the limit on memory.
    pub fn new(runtime: &Runtime, device: Arc<Device>, bytes: usize) -> Option<Loan> {
        let Budget { limit, held, .. } = &*device.budget;
        let take = || held.fetch_update(Relaxed, Relaxed, |held| held.checked_add(bytes).filter(|sum| sum <= limit));
        take().inspect_err(|_| runtime.empty_cache()).or_else(|_| take()).ok()?;
        device.pool.lock().live += bytes;
        Some(Loan { device, bytes, buffer: Weak::new() })
    }

    /// Whether any array lies in the memory.
    pub fn is_held(&self) -> bool {
        self.buffer.strong_count() > 0
    }

    /// An array in the memory. All that exist at one time share a buffer, so the runtime sees where they overlap.
    ///
    /// # Safety
    /// `address` is the same each time. It is aligned as an allocation, and that of initialised host memory of the
    /// loan's size, which stays valid while it [is held](Loan::is_held).
    pub unsafe fn array(&mut self, address: u64, layout: Layout) -> Result<Array> {
        let buffer = self
            .buffer
            .upgrade()
            .unwrap_or_else(|| Arc::new(Buffer::lent(self.device.clone(), address, self.bytes, Owner::Loan)));
        self.buffer = Arc::downgrade(&buffer);
        buffer.require(layout.range())?;
        Ok(Array::new(buffer, layout))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.device.pool.lock().live -= self.bytes;
        self.device.budget.held.fetch_sub(self.bytes, Relaxed);
    }
}

impl Device {
    /// `None` if memory has run out. Otherwise also says whether the memory is known to be zero.
    pub(super) fn allocate(self: &Arc<Self>, bytes: usize, stream: StreamId) -> Result<Option<(Buffer, bool)>> {
        let bytes = size_class(bytes);
        let mut pool = self.pool.lock();
        let reused = pool.bins.get_mut(&(stream, bytes)).and_then(|bin| bin.blocks.pop());
        let is_zero = reused.is_none() && self.is_host();
        let (address, uses) = if let Some(block) = reused {
            pool.cached -= bytes;
            block
        } else {
            let slack = if self.is_host() { HOST_SLACK } else { GPU_SLACK };
            let room = pool.peak.saturating_sub(pool.live + bytes) + slack;
            self.trim(&mut pool, room);
            let Some(address) = self.acquire(bytes)? else { return Ok(None) };
            (address, Uses::default())
        };
        pool.live += bytes;
        pool.peak = pool.peak.max(pool.live);
        Ok(Some((
            Buffer {
                device: self.clone(),
                address,
                bytes,
                stream,
                uses: Mutex::new(uses),
                turn: RawRwLock::INIT,
                owner: Owner::Pool,
            },
            is_zero,
        )))
    }

    pub(super) fn empty_cache(&self) {
        self.trim(&mut self.pool.lock(), 0);
    }

    /// Frees cached memory, the longest unused first, until at most `room` bytes are left.
    fn trim(&self, pool: &mut Pool, room: usize) {
        if pool.cached <= room {
            return;
        }
        let mut bins: Vec<_> = pool.bins.iter_mut().collect();
        bins.sort_unstable_by_key(|(_, bin)| bin.last_used);
        for (&(_, bytes), bin) in bins {
            while pool.cached > room
                && let Some((address, _)) = bin.blocks.pop()
            {
                pool.cached -= bytes;
                self.release(address, bytes);
            }
        }
        pool.bins.retain(|_, bin| !bin.blocks.is_empty());
    }

    fn acquire(&self, bytes: usize) -> Result<Option<u64>> {
        let fits = self.budget.held.fetch_add(bytes, Relaxed) + bytes <= self.budget.limit;
        let address = if fits { self.backend.allocate(bytes) } else { Ok(None) };
        if !matches!(address, Ok(Some(_))) {
            self.budget.held.fetch_sub(bytes, Relaxed);
        }
        address
    }

    fn release(&self, address: u64, bytes: usize) {
        self.budget.held.fetch_sub(bytes, Relaxed);
        // SAFETY: both callers have just taken this allocation from its only owner, a buffer or a bin.
        unsafe { self.backend.free(address, bytes) }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.empty_cache();
    }
}
