//! Stopping work: all of an engine's, or that of one call.

use super::errors::ApplicationError;
use super::{Engine, Error};
use crate::runtime::{CancelFlag, CancelScope};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Instant;

/// Stops the work of [`Engine::with_cancel`], from any thread. A clone is another handle.
#[derive(Clone, Debug, Default)]
pub struct CancelHandle(Arc<CancelFlag>);

impl CancelHandle {
    /// A handle that is not cancelled yet.
    pub fn new() -> CancelHandle {
        CancelHandle::default()
    }

    /// Cancels the work that has this handle, and all that is given it later.
    pub fn cancel(&self) {
        self.0.set();
    }

    /// Whether [`CancelHandle::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_set.load(Relaxed)
    }
}

impl Engine {
    /// Stops the code that this engine is checking, compiling or running, on all threads, which ends with
    /// [`ErrorKind::Cancelled`](super::ErrorKind::Cancelled). A call that starts before that has ended may be stopped
    /// too. A kernel that has started on a GPU runs to its end.
    pub fn cancel(&self) {
        self.0.runtime.cancelling.shared.set();
    }

    /// Runs `work`. Once `handle` is cancelled, the calls that `work` makes of this engine on this thread stop as they
    /// would after [`Engine::cancel`], and other threads go on.
    ///
    /// ```
    /// let (engine, handle) = (gk::Engine::new()?, gk::CancelHandle::new());
    /// let outcome = std::thread::scope(|threads| {
    ///     threads.spawn(|| handle.cancel());
    ///     engine.with_cancel(&handle, || engine.eval::<()>("loop {}"))
    /// });
    /// assert_eq!(outcome.unwrap_err().kind(), gk::ErrorKind::Cancelled);
    /// # Ok::<(), gk::Error>(())
    /// ```
    pub fn with_cancel<R>(&self, handle: &CancelHandle, work: impl FnOnce() -> R) -> R {
        let scope = CancelScope::open(&self.0.runtime);
        handle.0.lead(&scope.flag);
        work()
    }

    /// Like [`Engine::with_cancel`], with a handle that is cancelled at `deadline`.
    pub fn with_deadline<R>(&self, deadline: Instant, work: impl FnOnce() -> Result<R, Error>) -> Result<R, Error> {
        let (handle, (_until_done, done)) = (CancelHandle::new(), mpsc::channel::<()>());
        let for_timer = handle.clone();
        let timer = move || {
            let _ = done.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            for_timer.cancel();
        };
        if deadline <= Instant::now() {
            timer();
        } else if let Err(cause) = std::thread::Builder::new().name("gk-deadline".into()).spawn(timer) {
            return Err(self.error(ApplicationError::NoTimer { cause }));
        }
        self.with_cancel(&handle, work)
    }
}
