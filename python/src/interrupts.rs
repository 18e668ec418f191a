//! Ctrl-C during a call.
//!
//! Python's own handler of the signal only sets a flag, which the main thread looks at between bytecodes. So gk puts a
//! handler in front of it. That may take no lock, and so it wakes a thread, which cancels the call.

use gk::CancelHandle;
use pyo3::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);

#[pyfunction]
pub fn set_main_thread(ident: u64) {
    MAIN_THREAD.store(ident, SeqCst);
}

/// While it lives, Ctrl-C cancels its handle.
pub struct Watch(CancelHandle);

impl Watch {
    pub fn handle(&self) -> &CancelHandle {
        &self.0
    }
}

#[cfg(not(unix))]
impl Watch {
    pub fn begin() -> Option<Watch> {
        None
    }
}

#[cfg(not(unix))]
pub fn forget_watcher() {}

#[cfg(unix)]
pub use unix::forget_watcher;

#[cfg(unix)]
mod unix {
    use super::*;
    use std::ffi::c_int;
    use std::io::Read;
    use std::os::fd::IntoRawFd;
    use std::sync::atomic::{AtomicI32, AtomicUsize};
    use std::sync::{Arc, Mutex, PoisonError};

    /// The number of the main thread's call, or 0 between calls.
    static CALL: AtomicU64 = AtomicU64::new(0);
    /// Where the handler writes that number.
    static PIPE: AtomicI32 = AtomicI32::new(-1);
    /// The address of Python's handler.
    static PYTHONS: AtomicUsize = AtomicUsize::new(0);

    /// The number and the handle of the latest call.
    type Latest = Arc<Mutex<(u64, CancelHandle)>>;

    thread_local!(static LATEST: std::cell::RefCell<Option<Latest>> = const { std::cell::RefCell::new(None) });

    extern "C" fn on_interrupt(signal: c_int) {
        let call = CALL.load(SeqCst).to_ne_bytes();
        // SAFETY: `install` has stored a handler that takes the signal alone, and a handler may call `write`.
        unsafe {
            std::mem::transmute::<usize, extern "C" fn(c_int)>(PYTHONS.load(SeqCst))(signal);
            if call != [0; 8] {
                libc::write(PIPE.load(SeqCst), call.as_ptr().cast(), call.len());
            }
        }
    }

    /// `signal.signal` puts Python's handler back, as notebooks do for each cell, so every call looks.
    fn install() {
        // SAFETY: zeros are a valid action, and the new handler calls the one that it replaces.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
            let (current, own) = (action.sa_sigaction, on_interrupt as *const () as usize);
            let is_plain =
                ![libc::SIG_DFL, libc::SIG_IGN, own].contains(&current) && action.sa_flags & libc::SA_SIGINFO == 0;
            // Any later handler may be one that calls gk's.
            if is_plain
                && PYTHONS.compare_exchange(0, current, SeqCst, SeqCst).map_or_else(|known| known == current, |_| true)
            {
                action.sa_sigaction = own;
                libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut());
            }
        }
    }

    fn start_watcher() -> Option<Latest> {
        let ((mut reader, writer), latest) = (std::io::pipe().ok()?, Latest::default());
        let watched = latest.clone();
        let watch = move || {
            let mut call = [0; 8];
            while reader.read_exact(&mut call).is_ok() {
                let (number, handle) = &*watched.lock().unwrap_or_else(PoisonError::into_inner);
                if *number == u64::from_ne_bytes(call) {
                    handle.cancel();
                }
            }
        };
        std::thread::Builder::new().name("gk-interrupts".into()).spawn(watch).ok()?;
        PIPE.store(writer.into_raw_fd(), SeqCst);
        Some(latest)
    }

    /// A forked child has no such thread, and must not write to its parent's.
    pub fn forget_watcher() {
        PIPE.store(-1, SeqCst);
        CALL.store(0, SeqCst);
        std::mem::forget(LATEST.take());
    }

    impl Watch {
        /// `None` on other threads than the main one, which alone gets Python's signals.
        pub fn begin() -> Option<Watch> {
            // SAFETY: this only reads the thread's identity.
            if unsafe { libc::pthread_self() } as u64 != MAIN_THREAD.load(SeqCst) || CALL.load(SeqCst) != 0 {
                return None;
            }
            LATEST.with_borrow_mut(|latest| {
                if latest.is_none() {
                    *latest = start_watcher();
                }
                let (number, handle) = &mut *latest.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
                if handle.is_cancelled() {
                    *handle = CancelHandle::new();
                }
                *number += 1;
                CALL.store(*number, SeqCst);
                install();
                Some(Watch(handle.clone()))
            })
        }
    }

    impl Drop for Watch {
        fn drop(&mut self) {
            CALL.store(0, SeqCst);
        }
    }
}
