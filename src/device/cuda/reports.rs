//! The memory through which kernels report faults and prints, and the host's side of it.

use super::context::checked;
use crate::codegen::cuda::reports::{FAULT, FAULTED, LOG, LOG_AT_FAULT, LOG_SIZE, LOG_USED, NEWS};
use crate::device::Observer;
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::ir::{SiteId, Sites};
use cudarc::driver::{result, sys};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// Room for the largest message and its point.
const WORDS: usize = 8192;
/// 64 MiB: two million lines of two numbers.
const LOG_WORDS: usize = 8 << 20;
/// How many kinds of launch are remembered.
const MANY_TAGS: usize = 1024;

/// What the tag of a launch stands for.
#[derive(Default)]
pub struct Tags {
    numbers: FxHashMap<(usize, Span), u32>,
    meanings: FxHashMap<u32, (Arc<Sites>, Span)>,
    next: u32,
    log: Option<u64>,
}

impl Tags {
    pub fn tag(&mut self, sites: &Arc<Sites>, origin: Span) -> u32 {
        *self.numbers.entry((Arc::as_ptr(sites) as usize, origin)).or_insert_with(|| {
            self.next = self.next.wrapping_add(1) % u32::MAX;
            self.meanings.insert(self.next, (sites.clone(), origin));
            self.next
        })
    }

    /// The sites, call, site and scalars of the entry at the start of `words`.
    fn entry<'w>(&self, words: &'w [u64]) -> Option<(&Sites, Span, SiteId, &'w [u64])> {
        let ([head, count], rest) = words.split_first_chunk()?;
        let (sites, origin) = self.meanings.get(&((head >> 32) as u32))?;
        Some((sites, *origin, SiteId(*head as u32), rest.get(..*count as usize)?))
    }
}

/// It must be made, used and dropped with its context current.
pub struct Reports {
    pub address: u64,
    /// The host's address of the flag that kernels set.
    news: usize,
    /// Held while a kernel that reports is launched, so that none starts while the reports are read and cleared.
    tags: Mutex<Tags>,
}

impl Reports {
    pub fn new() -> Result<Reports> {
        const ACTION: &str = "make room for reports";
        // SAFETY: both allocations are new, and owned by the result. The writes lie inside them.
        unsafe {
            let news = checked(ACTION, result::malloc_host(size_of::<u32>(), sys::CU_MEMHOSTALLOC_DEVICEMAP))?;
            news.cast::<u32>().write(0);
            let mut reports = Reports { address: 0, news: news as usize, tags: Mutex::default() };
            reports.address = checked(ACTION, result::malloc_sync(WORDS * 8))?;
            let mut header = [0; FAULT];
            checked(ACTION, sys::cuMemHostGetDevicePointer_v2(&mut header[NEWS], news, 0).result())?;
            reports.set(0, &header).map(|()| reports)
        }
    }

    fn set(&self, first: usize, words: &[u64]) -> Result<()> {
        // SAFETY: callers write only the header, which lies in the allocation.
        let copied = unsafe { result::memcpy_htod_sync(self.address + 8 * first as u64, words) };
        // A copy from pageable memory may return before it lands, and other streams would not wait for it.
        checked("reset its reports", copied.and_then(|()| result::ctx::synchronize()))
    }

    /// Makes the log, which only kernels that print need.
    pub fn open_log(&self) -> Result<()> {
        let mut tags = self.lock();
        if tags.log.is_none() {
            // SAFETY: the allocation is new, and `drop` frees it.
            let log = checked("make room for printing", unsafe { result::malloc_sync(LOG_WORDS * 8) })?;
            tags.log = Some(log);
            self.set(LOG, &[log])?;
            self.set(LOG_SIZE, &[LOG_WORDS as u64])?;
        }
        Ok(())
    }

    pub fn lock(&self) -> MutexGuard<'_, Tags> {
        self.tags.lock()
    }

    fn news(&self) -> &AtomicU32 {
        // SAFETY: the flag is aligned, lives as long as `self`, and the GPU writes it whole.
        unsafe { AtomicU32::from_ptr(self.news as *mut u32) }
    }

    pub fn has_news(&self) -> bool {
        self.news().load(Ordering::Relaxed) != 0
    }

    /// Prints the lines from before the fault, if there is one, gives it, and clears the reports.
    pub fn deliver(&self, observer: Observer) -> Result<()> {
        if !self.has_news() {
            self.tidy();
            return Ok(());
        }
        let (lines, fault) = self.take()?;
        lines.iter().try_for_each(|line| (observer.print)(line))?;
        fault.map_or(Ok(()), Err)
    }

    fn take(&self) -> Result<(Vec<String>, Option<Diagnostic>)> {
        let read = |address: u64, len: usize| {
            let mut words = vec![0u64; len];
            // SAFETY: callers pass an allocation of this context, and no more than its length.
            checked("hand over its reports", unsafe { result::memcpy_dtoh_sync(&mut words, address) }).map(|()| words)
        };
        let tags = self.lock();
        checked("finish its work", result::ctx::synchronize())?;
        let words = read(self.address, WORDS)?;
        let used = words[if words[FAULTED] != 0 { LOG_AT_FAULT } else { LOG_USED }] as usize;
        let log = tags.log.filter(|_| used > 0).map_or(Ok(vec![]), |log| read(log, used.min(LOG_WORDS)))?;
        self.set(FAULTED, &[0])?;
        self.set(LOG_USED, &[0])?;
        self.news().store(0, Ordering::Relaxed);

        let (mut lines, mut rest) = (Vec::new(), &log[..]);
        while let Some((sites, _, site, args)) = tags.entry(rest) {
            lines.push(sites.text(site, args));
            rest = &rest[2 + args.len()..];
        }
        let fault = tags
            .entry(&words[FAULT..])
            .filter(|_| words[FAULTED] != 0)
            .map(|(sites, origin, site, args)| sites.fault(site, args).at(origin));
        let overflow = (used > LOG_WORDS).then(|| {
            Diagnostic::fault(format!(
                "kernels printed more than the GPU's log of {} MiB holds, and lines were lost",
                (LOG_WORDS * 8) >> 20
            ))
            .help("print less in each launch, and call `sync()` between launches")
        });
        Ok((lines, fault.or(overflow)))
    }

    /// Forgets the launches so far, once there are many and all have ended with nothing to deliver.
    fn tidy(&self) {
        let mut tags = self.lock();
        if tags.meanings.len() > MANY_TAGS && result::ctx::synchronize().is_ok() && !self.has_news() {
            tags.numbers.clear();
            tags.meanings.clear();
        }
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        // SAFETY: these are its own allocations, and no kernel that uses them is running.
        unsafe {
            for address in self.tags.get_mut().log.into_iter().chain([self.address]) {
                let _ = result::free_sync(address);
            }
            let _ = result::free_host(self.news as *mut _);
        }
    }
}
