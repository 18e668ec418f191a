//! Compiling on other threads, while the host runs ahead.

use crate::diagnostic::{Cancellation, Result, catch_bugs};
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

const STACK_BYTES: usize = 8 << 20;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
static RUNNING: AtomicUsize = AtomicUsize::new(0);

struct Control {
    cancel: AtomicBool,
    has_ended: AtomicBool,
    process: u32,
}

impl Control {
    fn stop(&self) {
        self.cancel.store(true, SeqCst);
        // A forked child has none of its parent's threads.
        while !self.has_ended.load(SeqCst) && self.process == std::process::id() {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

/// The jobs that a thread has started, which stop when it ends.
///
/// `exit` runs NVRTC's destructors, which would crash a compile. It first drops its own thread's variables, and so this.
/// Windows ends the other threads before either.
struct Started(RefCell<Vec<Weak<Control>>>);

impl Drop for Started {
    fn drop(&mut self) {
        let controls: Vec<_> = self.0.get_mut().iter().filter_map(Weak::upgrade).filter(|_| cfg!(unix)).collect();
        controls.iter().for_each(|control| control.cancel.store(true, SeqCst));
        controls.iter().for_each(|control| control.stop());
    }
}

thread_local!(static STARTED: Started = const { Started(RefCell::new(Vec::new())) });

/// A place among the running jobs.
struct Permit(Arc<Control>);

impl Drop for Permit {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
        self.0.has_ended.store(true, SeqCst);
    }
}

/// Work on a thread of its own. Dropping it stops the work.
pub struct Job<T> {
    control: Arc<Control>,
    outcome: Receiver<Result<T>>,
}

impl<T: Send + 'static> Job<T> {
    /// `work` takes its cancel flag. `None` if every core has a job already, or the system refuses a thread.
    pub fn start(work: impl FnOnce(&AtomicBool) -> Result<T> + Send + 'static) -> Option<Job<T>> {
        RUNNING.fetch_update(SeqCst, SeqCst, |running| (running < *CORES).then_some(running + 1)).ok()?;
        let control = Arc::new(Control { cancel: false.into(), has_ended: false.into(), process: std::process::id() });
        let (permit, (sender, outcome)) = (Permit(control.clone()), channel());
        let note = |started: &Started| {
            let mut controls = started.0.borrow_mut();
            controls.retain(|known| known.strong_count() > 0);
            controls.push(Arc::downgrade(&control));
        };
        STARTED.try_with(note).ok()?;
        let run = move || {
            let permit = permit;
            let _ = sender.send(catch_bugs(|| work(&permit.0.cancel)).flatten());
        };
        std::thread::Builder::new().name("gk-compiler".into()).stack_size(STACK_BYTES).spawn(run).ok()?;
        Some(Job { control, outcome })
    }

    /// Its outcome, if that comes in time. That is a cancellation if the thread that started it has ended.
    pub fn outcome(&self, patience: Duration) -> Option<Result<T>> {
        match self.outcome.recv_timeout(patience) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(Cancellation::Interrupted.into())),
        }
    }
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        self.control.stop();
    }
}
