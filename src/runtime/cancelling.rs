//! How long a request to cancel lasts: until the work that it found has ended.

use super::Runtime;
use std::sync::atomic::Ordering::SeqCst;

/// One piece of running work. `None` if it began during a cancellation, which it then shares and does not prolong.
pub struct Running<'r>(Option<&'r Runtime>);

impl<'r> Running<'r> {
    #[inline]
    pub fn begin(runtime: &'r Runtime) -> Running<'r> {
        let cancel = &runtime.settings.cancel;
        if cancel.load(SeqCst) {
            if runtime.running.load(SeqCst) > 0 {
                return Running(None);
            }
            cancel.store(false, SeqCst);
        }
        runtime.running.fetch_add(1, SeqCst);
        Running(Some(runtime))
    }
}

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(runtime) = self.0 {
            runtime.running.fetch_sub(1, SeqCst);
        }
    }
}
