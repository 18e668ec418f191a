//! The threads that help with a launch. Between launches they spin briefly, then sleep.

use parking_lot::Mutex;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::sync::{self, Arc, OnceLock, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Waking a thread costs several microseconds, and a script's next launch often comes sooner than this.
const SPIN: Duration = Duration::from_micros(200);
/// A spinning thread offers its core to others after this many tests, which take a few microseconds.
const TESTS_BETWEEN_YIELDS: usize = 256;
const STACK_BYTES: usize = 8 << 20;

// The state is the number of helpers inside the job, these two flags, and the job's number.
const OPEN: u64 = 1 << 16;
const ENDING: u64 = 1 << 17;
const JOB_SHIFT: u32 = 18;

/// It takes the number of its thread, which is 0 for the launching one.
type Job<'j> = &'j (dyn Fn(usize) + Sync);

/// Lets threads wait for a condition that others make true.
///
/// A process may fork while its helpers fall asleep. So these are not parking_lot's locks, which sleep in a table that
/// the child would inherit locked.
#[derive(Default)]
struct Signal {
    sleepers: sync::Mutex<usize>,
    changed: sync::Condvar,
}

impl Signal {
    fn wait_until(&self, holds: impl Fn() -> bool) {
        let mut start = None;
        while start.is_none_or(|start: Instant| start.elapsed() < SPIN) {
            for _ in 0..TESTS_BETWEEN_YIELDS {
                if holds() {
                    return;
                }
                std::hint::spin_loop();
            }
            start.get_or_insert_with(Instant::now);
            thread::yield_now();
        }
        let mut sleepers = self.sleepers.lock().unwrap_or_else(PoisonError::into_inner);
        *sleepers += 1;
        *self.changed.wait_while(sleepers, |_| !holds()).unwrap_or_else(PoisonError::into_inner) -= 1;
    }

    fn announce(&self) {
        // A waiter holds the lock from its test until it sleeps, so taking the lock here prevents a lost wake-up.
        let sleepers = *self.sleepers.lock().unwrap_or_else(PoisonError::into_inner);
        if sleepers > 0 {
            self.changed.notify_all();
        }
    }
}

#[derive(Default)]
struct Board {
    state: AtomicU64,
    /// Points to a [`Job`] while the state is open or counts a helper.
    job: AtomicPtr<()>,
    /// The threads with a lower number are asked to help with it.
    wanted: AtomicUsize,
    posted: Signal,
    left: Signal,
}

impl Board {
    fn serve(&self, number: usize) {
        // A new thread inherits the mode of the one that started it.
        let (mut last_job, _mode) = (0, super::DefaultFloatMode::enter());
        loop {
            let is_wanted = || number < self.wanted.load(Ordering::Relaxed);
            let is_new = move |state: u64| state & OPEN != 0 && state >> JOB_SHIFT != last_job && is_wanted();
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
                unsafe { (*self.job.load(Ordering::Relaxed).cast::<Job>())(number) };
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

/// How many threads a pool has. The launching thread counts as one.
#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Exactly(NonZeroUsize),
    /// A thread for each core of this process's share, where so many processes run on the machine.
    ShareOf(usize),
}

pub struct Pool {
    size: Size,
    threads: OnceLock<usize>,
    /// Locked by the launch that has the helpers.
    helpers: Mutex<Option<Helpers>>,
}

struct Helpers {
    board: Arc<Board>,
    threads: Vec<JoinHandle<()>>,
    process: u32,
}

impl Helpers {
    /// If the system refuses a thread, launches make do with fewer.
    fn start(threads: usize) -> Helpers {
        let board = Arc::<Board>::default();
        let start = |number: usize| {
            let (board, builder) = (board.clone(), thread::Builder::new().name(format!("gk-{number}")));
            builder.stack_size(STACK_BYTES).spawn(move || board.serve(number)).ok()
        };
        Helpers { threads: (1..threads).map_while(start).collect(), board, process: std::process::id() }
    }

    /// A forked child has none of its parent's threads, and one of them may have left the board locked.
    fn are_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        let threads = std::mem::take(&mut self.threads);
        if self.are_inherited() {
            return std::mem::forget(threads);
        }
        self.board.state.fetch_or(ENDING, Ordering::Relaxed);
        self.board.posted.announce();
        for thread in threads {
            _ = thread.join();
        }
    }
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
    pub fn new(size: Size) -> Pool {
        Pool { size, threads: OnceLock::new(), helpers: Mutex::new(None) }
    }

    /// The pool that this process's engines have in common, so that they do not oversubscribe the machine.
    pub fn of_process(size: Size) -> Arc<Pool> {
        static LATEST: Mutex<Weak<Pool>> = Mutex::new(Weak::new());
        // A forked child has none of its parent's threads, not even one that held this lock.
        let Some(mut latest) = LATEST.try_lock_for(Duration::from_millis(10)) else { return Arc::new(Pool::new(size)) };
        let pool = latest.upgrade().filter(|pool| pool.size == size);
        let pool = pool.unwrap_or_else(|| Arc::new(Pool::new(size)));
        *latest = Arc::downgrade(&pool);
        pool
    }

    pub fn threads(&self) -> usize {
        *self.threads.get_or_init(|| match self.size {
            Size::Exactly(count) => count.get(),
            Size::ShareOf(processes) => {
                let usable = thread::available_parallelism().map_or(1, NonZeroUsize::get);
                share_of_cores(usable, cores_of_machine(), processes)
            }
        })
    }

    /// Runs `job` on this thread, and on each other of the first `threads` that comes in time, unless another launch has
    /// the helpers. It tells whether it did.
    pub fn share(&self, threads: usize, job: Job) -> bool {
        let Some(mut helpers) = self.helpers.try_lock() else { return false };
        helpers.take_if(|helpers| helpers.are_inherited());
        let board = &*helpers.get_or_insert_with(|| Helpers::start(self.threads())).board;
        board.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Ordering::Relaxed);
        board.wanted.store(threads, Ordering::Relaxed);
        board.state.fetch_add(1 << JOB_SHIFT | OPEN, Ordering::Release);
        let _posting = Posting(board);
        board.posted.announce();
        job(0);
        true
    }
}

/// A launcher may have bound each process to its share already, and then fewer cores are usable than the machine has.
fn share_of_cores(usable: usize, of_machine: Option<usize>, processes: usize) -> usize {
    (of_machine.unwrap_or(0).max(usable) / processes.max(1)).clamp(1, usable)
}

fn cores_of_machine() -> Option<usize> {
    #[cfg(unix)]
    // SAFETY: it takes no pointer, and gives -1 for what it does not know.
    return usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).ok();
    #[cfg(not(unix))]
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forked_child_leaves_a_locked_board_and_gets_helpers_of_its_own() {
        let (pool, inherited) = (Pool::new(Size::Exactly(NonZeroUsize::new(3).unwrap())), Arc::<Board>::default());
        std::mem::forget(inherited.posted.sleepers.lock());
        *pool.helpers.lock() = Some(Helpers { board: inherited, threads: Vec::new(), process: 0 });
        let (all, came) = (sync::Barrier::new(3), AtomicUsize::new(0));
        assert!(pool.share(3, &|number| {
            came.fetch_or(1 << number, Ordering::Relaxed);
            all.wait();
        }));
        assert_eq!(came.into_inner(), 0b111);
    }

    #[test]
    fn processes_divide_the_cores_unless_they_are_bound_to_their_own() {
        let shares = [(16, 1), (16, 4), (4, 4), (2, 4), (16, 3), (16, 40)];
        assert_eq!(shares.map(|(usable, processes)| share_of_cores(usable, Some(16), processes)), [16, 4, 4, 2, 5, 1]);
        assert_eq!(share_of_cores(8, None, 2), 4);
    }
}
