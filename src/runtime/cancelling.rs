//! Which flag cancels a piece of work.
//!
//! Work inside a [`CancelScope`] has that scope's flag. All other work shares the engine's, where a request to cancel lasts
//! until everything that was running at the time has ended.

use super::Runtime;
use crate::diagnostic::{Cancellation, Result};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

/// A flag, and the flags of the scopes that are cancelled along with it.
#[derive(Debug, Default)]
pub struct CancelFlag {
    pub is_set: Arc<AtomicBool>,
    followers: Mutex<Vec<Weak<CancelFlag>>>,
}

impl CancelFlag {
    pub fn set(&self) {
        self.is_set.store(true, SeqCst);
        self.followers.lock().iter().filter_map(Weak::upgrade).for_each(|follower| follower.set());
    }

    /// Makes `follower` be set when this is, or now if this is set already.
    pub fn lead(&self, follower: &Arc<CancelFlag>) {
        let mut followers = self.followers.lock();
        followers.retain(|known| known.strong_count() > 0);
        followers.push(Arc::downgrade(follower));
        if self.is_set.load(SeqCst) {
            follower.set();
        }
    }
}

#[derive(Default)]
pub struct Cancelling {
    pub shared: CancelFlag,
    /// How many pieces of work have the shared flag.
    running: AtomicUsize,
    /// How many scopes are open, on all threads. With none, work need not look for one.
    scopes: AtomicUsize,
}

thread_local! {
    /// The open scopes of this thread, innermost last, each with its engine's address.
    static SCOPES: RefCell<Vec<(usize, Arc<CancelFlag>)>> = const { RefCell::new(Vec::new()) };
}

/// While it lives, the work that its thread starts on one engine has a flag of its own.
pub struct CancelScope<'r> {
    pub flag: Arc<CancelFlag>,
    runtime: &'r Runtime,
}

impl<'r> CancelScope<'r> {
    /// The new flag follows the one that work here would have had.
    pub fn open(runtime: &'r Runtime) -> CancelScope<'r> {
        let flag = Arc::default();
        Running::begin(runtime).flag().lead(&flag);
        runtime.cancelling.scopes.fetch_add(1, SeqCst);
        SCOPES.with_borrow_mut(|scopes| scopes.push((std::ptr::from_ref(runtime).addr(), flag.clone())));
        CancelScope { flag, runtime }
    }

    pub fn check(&self) -> Result<()> {
        if self.flag.is_set.load(SeqCst) { Err(Cancellation::Interrupted.into()) } else { Ok(()) }
    }
}

impl Drop for CancelScope<'_> {
    fn drop(&mut self) {
        SCOPES.with_borrow_mut(|scopes| scopes.retain(|(_, flag)| !Arc::ptr_eq(flag, &self.flag)));
        self.runtime.cancelling.scopes.fetch_sub(1, SeqCst);
    }
}

/// Whether the innermost scope of this thread is cancelled. It serves constants, which are computed with no engine.
pub fn is_scope_cancelled() -> bool {
    SCOPES.with_borrow(|scopes| scopes.last().is_some_and(|(_, flag)| flag.is_set.load(SeqCst)))
}

/// One piece of running work.
pub enum Running<'r> {
    Scoped(Arc<CancelFlag>),
    /// Work that begins during a cancellation is cancelled too, and is not `counted`, so that it does not prolong it.
    Shared {
        state: &'r Cancelling,
        counted: bool,
    },
}

impl<'r> Running<'r> {
    #[inline]
    pub fn begin(runtime: &'r Runtime) -> Running<'r> {
        let state = &runtime.cancelling;
        if state.scopes.load(SeqCst) > 0
            && let Some(flag) = Self::innermost_scope(runtime)
        {
            return Running::Scoped(flag);
        } else if state.shared.is_set.load(SeqCst) {
            if state.running.load(SeqCst) > 0 {
                return Running::Shared { state, counted: false };
            }
            state.shared.is_set.store(false, SeqCst);
        }
        state.running.fetch_add(1, SeqCst);
        Running::Shared { state, counted: true }
    }

    fn innermost_scope(runtime: &Runtime) -> Option<Arc<CancelFlag>> {
        let is_its = |(owner, _): &&(usize, _)| *owner == std::ptr::from_ref(runtime).addr();
        SCOPES.try_with(|scopes| scopes.borrow().iter().rfind(is_its).map(|(_, flag)| flag.clone())).ok()?
    }

    #[inline]
    pub fn flag(&self) -> &CancelFlag {
        match self {
            Running::Scoped(flag) => flag,
            Running::Shared { state, .. } => &state.shared,
        }
    }
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Running::Shared { state, counted: true } = self {
            state.running.fetch_sub(1, SeqCst);
        }
    }
}
