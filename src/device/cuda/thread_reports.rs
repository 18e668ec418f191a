//! Each thread's kernels report to memory of their own, so a fault reaches the thread that launched it, and makes no
//! other thread's kernels give up.

use super::context::Current;
use super::reports::Reports;
use crate::device::Observer;
use crate::diagnostic::Result;
use parking_lot::RwLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

thread_local! {
    /// A weak pointer to this identifies the thread, and tells whether it has ended.
    static ALIVE: Arc<()> = Arc::new(());
}

struct Slot {
    /// This is dangling if the work was launched while its thread was ending.
    thread: Weak<()>,
    reports: Arc<Reports>,
}

impl Slot {
    fn is_orphaned(&self) -> bool {
        self.thread.strong_count() == 0
    }
}

#[derive(Default)]
pub struct ThreadReports {
    slots: RwLock<Vec<Slot>>,
    /// Until a kernel that can report is launched, a launch need not look for reports.
    is_used: AtomicBool,
}

impl ThreadReports {
    fn with_existing<T>(&self, read: impl FnOnce(&Arc<Reports>) -> T) -> Option<T> {
        let thread = ALIVE.try_with(Arc::as_ptr).unwrap_or(Weak::new().as_ptr());
        self.slots.read().iter().find(|slot| slot.thread.as_ptr() == thread).map(|slot| read(&slot.reports))
    }

    fn orphans(&self) -> Vec<Arc<Reports>> {
        self.slots.read().iter().filter(|slot| slot.is_orphaned()).map(|slot| slot.reports.clone()).collect()
    }

    /// A thread that has none yet takes over the empty reports of one that has ended, or else gets new ones.
    pub fn of_this_thread(&self, current: &Current) -> Result<Arc<Reports>> {
        if let Some(reports) = self.with_existing(Arc::clone) {
            return Ok(reports);
        }
        self.is_used.store(true, Relaxed);
        let (thread, idle) = (ALIVE.try_with(Arc::downgrade).unwrap_or_default(), self.orphans());
        if !idle.is_empty() {
            current.synchronise()?;
        }
        let is_free = |slot: &&mut Slot| {
            slot.is_orphaned() && !slot.reports.is_pending() && idle.iter().any(|idle| Arc::ptr_eq(idle, &slot.reports))
        };
        if let Some(slot) = self.slots.write().iter_mut().find(is_free) {
            slot.thread = thread;
            return Ok(slot.reports.clone());
        }
        let reports = Arc::new(Reports::new(current)?);
        self.slots.write().push(Slot { thread, reports: reports.clone() });
        Ok(reports)
    }

    /// Whether this thread has any to deliver.
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.is_used.load(Relaxed) && self.with_existing(|reports| reports.is_pending()) == Some(true)
    }

    /// Delivers this thread's reports, and then those that ended threads left.
    pub fn deliver(&self, current: Current, observer: Observer) -> Result<()> {
        let (context, this_thread) = (current.context, self.with_existing(Arc::clone));
        this_thread.iter().for_each(|reports| reports.forget_old_tags(&current));
        // The application's callback for prints must find its own context current.
        drop(current);
        let all = this_thread.into_iter().chain(self.orphans());
        all.filter(|reports| reports.is_pending()).try_for_each(|reports| reports.deliver(context, observer))
    }
}
