//! The memory through which kernels report faults and prints, and the host's side of it.

use super::bindings::CU_MEMHOSTALLOC_DEVICEMAP;
use super::context::{Context, Current, Owned};
use super::driver::DRIVER;
use super::errors::CudaError;
use crate::codegen::cuda::reports::{FAULT, FAULTED, HOST_FLAG, LOG, LOG_AT_FAULT, LOG_SIZE, LOG_USED};
use crate::device::{Launch, Observer};
use crate::diagnostic::{CallStack, Diagnostic, OrBug, Result, Span};
use crate::ir::{SiteId, Sites};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// The header has room for the fault with the most numbers.
const WORDS: usize = 8192;
/// This is 64 MiB, which holds two million lines of two numbers.
const LOG_WORDS: usize = 8 << 20;
/// Past this many tags, they are all forgotten once the GPU is idle.
const MANY_TAGS: usize = 1024;

/// Each launch passes its kernel a tag, by which a report names the kernel and the call that launched it.
#[derive(Default)]
pub struct Tags {
    numbers: FxHashMap<(usize, Span, CallStack), u32>,
    launches: FxHashMap<u32, Tagged>,
    next: u32,
    log: Option<Owned<u64>>,
}

struct Tagged {
    sites: Arc<Sites>,
    origin: Span,
    calls: CallStack,
}

impl Tags {
    pub fn tag(&mut self, sites: &Arc<Sites>, launch: &Launch) -> u32 {
        let key = (Arc::as_ptr(sites) as usize, launch.origin, CallStack::of(launch.calls));
        *self.numbers.entry(key).or_insert_with_key(|(_, origin, calls)| {
            self.next = self.next.wrapping_add(1) % u32::MAX;
            self.launches.insert(self.next, Tagged { sites: sites.clone(), origin: *origin, calls: calls.clone() });
            self.next
        })
    }

    /// The launch, site and scalars of the entry at the start of `words`. `None` at the end of the log.
    fn entry<'w>(&self, words: &'w [u64]) -> Option<(&Tagged, SiteId, &'w [u64])> {
        let ([head, count], rest) = words.split_first_chunk()?;
        Some((self.launches.get(&((head >> 32) as u32))?, SiteId(*head as u32), rest.get(..*count as usize)?))
    }
}

/// No kernel may be running when it is dropped.
pub struct Reports {
    /// The words that `codegen::cuda::reports` lays out.
    pub header: Owned<u64>,
    /// A flag in host memory, which kernels set with each report.
    flag: Owned<usize>,
    /// This is held while a kernel that reports is launched, so that none starts while the reports are read and cleared.
    pub tags: Mutex<Tags>,
}

impl Reports {
    pub fn new(current: &Current) -> Result<Reports> {
        let mut header = [0; FAULT];
        // SAFETY: the result is dropped only when no kernel is running, and the flag is new memory of its size.
        let reports = unsafe {
            let flag = current.pinned_memory(size_of::<u32>(), CU_MEMHOSTALLOC_DEVICEMAP)?;
            (*flag as *mut u32).write(0);
            header[HOST_FLAG] = DRIVER.cuMemHostGetDevicePointer_v2(*flag, 0)?;
            Reports { header: current.device_memory(8 * WORDS)?, flag, tags: Mutex::default() }
        };
        reports.set(current, 0, &header).map(|()| reports)
    }

    fn set(&self, current: &Current, first: usize, words: &[u64]) -> Result<()> {
        // SAFETY: callers write only words of the header.
        unsafe { DRIVER.cuMemcpyHtoD_v2(*self.header + 8 * first as u64, words.as_ptr().cast(), size_of_val(words))? };
        // A copy from pageable memory may return before it lands, and other streams would not wait for it.
        current.synchronise()
    }

    /// Makes the log, which only kernels that print need.
    pub fn open_log(&self, current: &Current) -> Result<()> {
        let mut tags = self.tags.lock();
        if tags.log.is_none() {
            // SAFETY: it is dropped with `self`.
            let log = tags.log.insert(unsafe { current.device_memory(8 * LOG_WORDS)? });
            self.set(current, LOG, &[**log])?;
            self.set(current, LOG_SIZE, &[LOG_WORDS as u64])?;
        }
        Ok(())
    }

    fn flag(&self) -> &AtomicU32 {
        // SAFETY: the flag is aligned, lives as long as `self`, and the GPU writes it whole.
        unsafe { AtomicU32::from_ptr(*self.flag as *mut u32) }
    }

    pub fn is_pending(&self) -> bool {
        self.flag().load(Ordering::Relaxed) != 0
    }

    /// Prints the lines, up to the fault if there is one, and returns that fault. It clears the reports.
    pub fn deliver(&self, context: &Context, observer: Observer) -> Result<()> {
        let (lines, fault) = self.take(&context.enter()?)?;
        lines.iter().try_for_each(|line| (observer.print)(line))?;
        fault.map_or(Ok(()), Err)
    }

    fn take(&self, current: &Current) -> Result<(Vec<String>, Option<Diagnostic>)> {
        let read = |address: u64, len: usize| {
            let mut words = vec![0u64; len];
            // SAFETY: callers pass an allocation of this context, and no more than its length.
            unsafe { DRIVER.cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), address, 8 * len) }.map(|()| words)
        };
        let tags = self.tags.lock();
        current.synchronise()?;
        let words = read(*self.header, WORDS)?;
        let has_faulted = words[FAULTED] != 0;
        let used = words[if has_faulted { LOG_AT_FAULT } else { LOG_USED }] as usize;
        let log = tags.log.as_ref().filter(|_| used > 0).map_or(Ok(vec![]), |log| read(**log, used.min(LOG_WORDS)))?;
        self.set(current, FAULTED, &[0])?;
        self.set(current, LOG_USED, &[0])?;
        self.flag().store(0, Ordering::Relaxed);

        let (mut lines, mut rest) = (Vec::new(), &log[..]);
        while let Some((launch, site, args)) = tags.entry(rest) {
            match launch.sites.text(site, args) {
                Ok(line) => lines.push(line),
                Err(unprintable) => return Ok((lines, Some(unprintable.called_from(&launch.calls)))),
            }
            rest = &rest[2 + args.len()..];
        }
        let fault = has_faulted.then(|| {
            let (launch, site, args) = tags.entry(&words[FAULT..]).or_bug("a GPU's fault names no launch");
            launch.sites.fault(site, args).at(launch.origin).called_from(&launch.calls)
        });
        let overflow = (used > LOG_WORDS).then(|| CudaError::LogOverflow { bytes: 8 * LOG_WORDS }.into());
        Ok((lines, fault.or(overflow)))
    }

    /// Forgets the launches so far, once there are many and all have ended with nothing to deliver.
    pub fn forget_old_tags(&self, current: &Current) {
        let mut tags = self.tags.lock();
        if tags.launches.len() > MANY_TAGS && current.synchronise().is_ok() && !self.is_pending() {
            tags.numbers.clear();
            tags.launches.clear();
        }
    }
}
