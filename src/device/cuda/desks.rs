//! Each thread's kernels report to memory of their own, so a fault reaches the thread that launched it, and makes no
//! other thread's kernels give up.

use super::context::checked;
use super::reports::Reports;
use crate::device::Observer;
use crate::diagnostic::Result;
use cudarc::driver::result;
use parking_lot::RwLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

thread_local! {
    /// It lives as long as the thread.
    static PRESENCE: Arc<()> = Arc::new(());
}

struct Desk {
    /// Dangling for work done while a thread ends.
    owner: Weak<()>,
    reports: Arc<Reports>,
}

fn this_thread() -> Weak<()> {
    PRESENCE.try_with(Arc::downgrade).unwrap_or_default()
}

impl Desk {
    fn is_abandoned(&self) -> bool {
        self.owner.strong_count() == 0
    }
}

/// It must be used and dropped with its context current.
#[derive(Default)]
pub struct Desks {
    desks: RwLock<Vec<Desk>>,
    /// Until a kernel that can report is launched, a launch need not look for news.
    any: AtomicBool,
}

impl Desks {
    fn with_own<T>(&self, look: impl FnOnce(&Arc<Reports>) -> T) -> Option<T> {
        let own = PRESENCE.try_with(Arc::as_ptr).unwrap_or(Weak::new().as_ptr());
        self.desks.read().iter().find(|desk| desk.owner.as_ptr() == own).map(|desk| look(&desk.reports))
    }

    /// This thread's reports. The first time, they are new, or those that an ended thread left empty.
    pub fn own(&self) -> Result<Arc<Reports>> {
        if let Some(reports) = self.with_own(Arc::clone) {
            return Ok(reports);
        }
        self.any.store(true, Relaxed);
        let abandoned = self.abandoned();
        if !abandoned.is_empty() {
            checked("finish its work", result::ctx::synchronize())?;
        }
        let is_free = |desk: &&mut Desk| {
            desk.is_abandoned()
                && !desk.reports.has_news()
                && abandoned.iter().any(|idle| Arc::ptr_eq(idle, &desk.reports))
        };
        if let Some(desk) = self.desks.write().iter_mut().find(is_free) {
            desk.owner = this_thread();
            return Ok(desk.reports.clone());
        }
        let reports = Arc::new(Reports::new()?);
        self.desks.write().push(Desk { owner: this_thread(), reports: reports.clone() });
        Ok(reports)
    }

    fn abandoned(&self) -> Vec<Arc<Reports>> {
        self.desks.read().iter().filter(|desk| desk.is_abandoned()).map(|desk| desk.reports.clone()).collect()
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.any.load(Relaxed) && self.with_own(|reports| reports.has_news()) == Some(true)
    }

    /// Delivers this thread's reports, and then what ended threads never heard.
    pub fn deliver(&self, observer: Observer) -> Result<()> {
        self.with_own(Arc::clone).map_or(Ok(()), |reports| reports.deliver(observer))?;
        let unheard = |desk: &&Desk| desk.is_abandoned() && desk.reports.has_news();
        let left: Vec<_> = self.desks.read().iter().filter(unheard).map(|desk| desk.reports.clone()).collect();
        left.iter().try_for_each(|reports| reports.deliver(observer))
    }
}
