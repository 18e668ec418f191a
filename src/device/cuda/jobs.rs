//! Compiling on other threads, while the host runs ahead.

use crate::diagnostic::{Cancellation, Result, catch_bugs};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, LazyLock, Weak};
use std::thread::ThreadId;
use std::time::Duration;

const STACK_BYTES: usize = 8 << 20;

static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
static RUNNING: AtomicUsize = AtomicUsize::new(0);
static CONTROLS: Mutex<Vec<Weak<Control>>> = Mutex::new(Vec::new());

struct Control {
    cancel: AtomicBool,
    has_ended: AtomicBool,
    thread: ThreadId,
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

/// Stops the jobs that one thread has started, or all of them.
///
/// `exit` runs NVRTC's destructors, which would crash a compile. Before those it drops its own thread's variables, and
/// calls what has been registered later than they were. Windows ends the other threads first.
fn stop_jobs(of: Option<ThreadId>) {
    // In a forked child, a thread that is gone may hold the lock.
    let Some(all) = CONTROLS.try_lock_for(Duration::from_millis(100)).filter(|_| cfg!(unix)) else { return };
    let is_meant = |control: &Arc<Control>| of.is_none_or(|thread| control.thread == thread);
    let controls: Vec<_> = all.iter().filter_map(Weak::upgrade).filter(is_meant).collect();
    drop(all);
    controls.iter().for_each(|control| control.cancel.store(true, SeqCst));
    controls.iter().for_each(|control| control.stop());
}

extern "C" fn stop_all_jobs() {
    stop_jobs(None);
}

struct Starter(ThreadId);

impl Drop for Starter {
    fn drop(&mut self) {
        stop_jobs(Some(self.0));
    }
}

thread_local!(static STARTER: Starter = Starter(std::thread::current().id()));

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
        let (thread, process) = (STARTER.try_with(|starter| starter.0).ok()?, std::process::id());
        RUNNING.fetch_update(SeqCst, SeqCst, |running| (running < *CORES).then_some(running + 1)).ok()?;
        let control = Arc::new(Control { cancel: false.into(), has_ended: false.into(), thread, process });
        let (permit, (sender, outcome), mut controls) = (Permit(control.clone()), channel(), CONTROLS.lock());
        controls.retain(|known| known.strong_count() > 0);
        controls.push(Arc::downgrade(&control));
        drop(controls);
        // NVRTC registers destructors as it goes, so each job registers this anew.
        // SAFETY: the function takes nothing, and needs nothing that `exit` destroys.
        unsafe { libc::atexit(stop_all_jobs) };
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
