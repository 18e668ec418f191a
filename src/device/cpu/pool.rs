//! The threads that help with a launch. Between launches they spin briefly, then sleep.

use parking_lot::{Condvar, Mutex};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Waking a thread costs several microseconds, and a script's next launch often comes sooner than this.
const SPIN: Duration = Duration::from_micros(200);
const STACK_BYTES: usize = 8 << 20;

// The state is the number of helpers inside the job, these two flags, and the job's number.
const OPEN: u64 = 1 << 16;
const ENDING: u64 = 1 << 17;
const JOB_SHIFT: u32 = 18;

type Job<'j> = &'j (dyn Fn() + Sync);

/// Lets threads wait for a condition that others make true.
#[derive(Default)]
struct Signal {
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    fn wait_until(&self, holds: impl Fn() -> bool) {
        let mut start = None;
        while start.is_none_or(|start: Instant| start.elapsed() < SPIN) {
            for _ in 0..64 {
                if holds() {
                    return;
                }
                std::hint::spin_loop();
            }
            start.get_or_insert_with(Instant::now);
            thread::yield_now();
        }
        self.changed.wait_while(&mut self.lock.lock(), |()| !holds());
    }

    fn announce(&self) {
        // Whoever has found the condition false is asleep once the lock is free.
        drop(self.lock.lock());
        self.changed.notify_all();
    }
}

#[derive(Default)]
struct Board {
    state: AtomicU64,
    /// Points to a [`Job`] while the state is open or counts a helper.
    job: AtomicPtr<()>,
    posted: Signal,
    left: Signal,
}

impl Board {
    fn serve(&self) {
        let mut last_job = 0;
        loop {
            let is_new = move |state: u64| state & OPEN != 0 && state >> JOB_SHIFT != last_job;
            self.posted.wait_until(|| {
                let state = self.state.load(Ordering::Relaxed);
                state >> JOB_SHIFT != last_job || state & ENDING != 0
            });
            let entry = self
                .state
                .fetch_update(Ordering::Acquire, Ordering::Relaxed, |state| is_new(state).then_some(state + 1));
            let (Ok(state) | Err(state)) = entry;
            if entry.is_ok() {
                // SAFETY: this thread is counted in the state, so `Pool::share` has not returned and its job is alive.
                unsafe { (*self.job.load(Ordering::Relaxed).cast::<Job>())() };
                if self.state.fetch_sub(1, Ordering::Release) & (OPEN | (OPEN - 1)) == 1 {
                    self.left.announce();
                }
            } else if state & ENDING != 0 {
                return;
            }
            last_job = state >> JOB_SHIFT;
        }
    }
}

pub struct Pool {
    /// The launching thread counts as one.
    threads: OnceLock<usize>,
    board: Arc<Board>,
    /// Locked by the launch that has the helpers.
    helpers: Mutex<Option<Vec<JoinHandle<()>>>>,
}

/// Closes the job and waits for its helpers, even if the launching thread unwinds.
struct Posting<'b>(&'b Board);

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        self.0.state.fetch_and(!OPEN, Ordering::Relaxed);
        self.0.left.wait_until(|| self.0.state.load(Ordering::Acquire) & (OPEN - 1) == 0);
    }
}

impl Pool {
    /// `None` is a thread for each core.
    pub fn new(threads: Option<NonZeroUsize>) -> Pool {
        let threads = threads.map_or_else(OnceLock::new, |count| OnceLock::from(count.get()));
        Pool { threads, board: Arc::default(), helpers: Mutex::new(None) }
    }

    pub fn threads(&self) -> usize {
        *self.threads.get_or_init(|| thread::available_parallelism().map_or(1, NonZeroUsize::get))
    }

    /// Runs `job` on this thread and on every helper that comes in time, unless another launch has the helpers.
    /// It tells whether it did.
    pub fn share(&self, job: Job) -> bool {
        let Some(mut helpers) = self.helpers.try_lock() else { return false };
        let board = &*self.board;
        board.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Ordering::Relaxed);
        board.state.fetch_add(1 << JOB_SHIFT | OPEN, Ordering::Release);
        let _posting = Posting(board);
        board.posted.announce();
        helpers.get_or_insert_with(|| self.start_helpers());
        job();
        true
    }

    /// If the system refuses a thread, launches make do with fewer.
    fn start_helpers(&self) -> Vec<JoinHandle<()>> {
        let start = |number: usize| {
            let board = self.board.clone();
            thread::Builder::new()
                .name(format!("gk-{number}"))
                .stack_size(STACK_BYTES)
                .spawn(move || board.serve())
                .ok()
        };
        (1..self.threads()).map_while(start).collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.state.fetch_or(ENDING, Ordering::Relaxed);
        self.board.posted.announce();
        for helper in self.helpers.get_mut().take().into_iter().flatten() {
            _ = helper.join();
        }
    }
}
