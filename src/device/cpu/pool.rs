//! The threads that help with a launch. Between launches they spin briefly, then sleep.

use parking_lot::Mutex;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{self, Arc, OnceLock, PoisonError, Weak};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

/// Waking a thread costs several microseconds, and a script's next launch often comes sooner than this.
const SPIN: Duration = Duration::from_micros(200);
/// A spinning thread offers its core to others after this many tests, which take a few microseconds.
const TESTS_BETWEEN_YIELDS: usize = 256;
const STACK_BYTES: usize = 8 << 20;

// A posting is the number of its job, and below that how many threads it is for. A claim is that number and a stage.
const JOB_SHIFT: u32 = 20;
const BELOW_JOB: u64 = (1 << JOB_SHIFT) - 1;
const DONE: u64 = 0;
const RUNNING: u64 = 1;
/// It is running, and the launching thread sleeps until it is done.
const AWAITED: u64 = 2;
const ENDING: u64 = u64::MAX;

/// It takes the number of a part.
type Job<'j> = &'j (dyn Fn(usize) + Sync);

/// Tells whether a condition came to hold in a short while.
fn spin_until(holds: impl Fn() -> bool) -> bool {
    let mut start = None;
    while start.is_none_or(|start: Instant| start.elapsed() < SPIN) {
        for _ in 0..TESTS_BETWEEN_YIELDS {
            if holds() {
                return true;
            }
            std::hint::spin_loop();
        }
        start.get_or_insert_with(Instant::now);
        thread::yield_now();
    }
    false
}

/// The latest job in which a helper's part has been taken, by it or by the launching thread. It has its cache lines to
/// itself: on one that all wrote, 16 threads took turns for longer than a time step lasts.
#[derive(Default)]
#[repr(align(128))]
struct Claim(AtomicU64);

impl Claim {
    fn take(&self, job: u64, stage: u64) -> bool {
        self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, |old| (old < job).then_some(job | stage)).is_ok()
    }

    fn is_done(&self) -> bool {
        self.0.load(Ordering::Acquire) & BELOW_JOB == DONE
    }
}

/// A process may fork while its helpers fall asleep. So they use none of parking_lot's locks, which sleep in a table that
/// the child would inherit locked.
#[derive(Default)]
#[repr(align(128))]
struct Board {
    posting: AtomicU64,
    /// Points to a [`Job`] from its posting until all its claims are done.
    job: AtomicPtr<()>,
    /// By the number of the part, from 1.
    claims: Vec<Claim>,
    waiter: sync::Mutex<Option<Thread>>,
}

impl Board {
    fn serve(&self, number: usize) {
        // A new thread inherits the mode of the one that started it.
        let (claim, mut seen, _mode) = (&self.claims[number - 1], 0, super::DefaultFloatMode::enter());
        while seen != ENDING {
            let is_new = || self.posting.load(Ordering::Acquire) != seen;
            if !spin_until(is_new) {
                // Earlier jobs have left a token, which would end the sleep at once.
                thread::park_timeout(Duration::ZERO);
                while !is_new() {
                    thread::park();
                }
            }
            seen = self.posting.load(Ordering::Acquire);
            let job = seen & !BELOW_JOB;
            if seen != ENDING && (number as u64) < seen & BELOW_JOB && claim.take(job, RUNNING) {
                // SAFETY: the claim is not done, so `Pool::share` has not returned and its job is alive.
                unsafe { (*self.job.load(Ordering::Relaxed).cast::<Job>())(number) };
                if claim.0.swap(job | DONE, Ordering::AcqRel) == job | AWAITED {
                    self.waiter.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(Thread::unpark);
                }
            }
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
    /// The number of the latest job, as a posting has it.
    job: u64,
    process: u32,
}

impl Helpers {
    /// If the system refuses a thread, launches make do with fewer.
    fn start(threads: usize) -> Helpers {
        let threads = threads.min(BELOW_JOB as usize);
        let board = Arc::new(Board { claims: (1..threads).map(|_| Claim::default()).collect(), ..Board::default() });
        let start = |number: usize| {
            let (board, builder) = (board.clone(), thread::Builder::new().name(format!("gk-{number}")));
            builder.stack_size(STACK_BYTES).spawn(move || board.serve(number)).ok()
        };
        Helpers { threads: (1..threads).map_while(start).collect(), board, job: 0, process: std::process::id() }
    }

    /// It wakes the first `count` helpers.
    fn post(&self, posting: u64, count: usize) {
        self.board.posting.store(posting, Ordering::Release);
        self.threads[..count].iter().for_each(|helper| helper.thread().unpark());
    }

    /// A forked child has none of its parent's threads.
    fn are_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        if self.are_inherited() {
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        self.post(ENDING, self.threads.len());
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

/// Closes the job and waits for its helpers, even if the launching thread unwinds.
struct Posting<'b> {
    board: &'b Board,
    claims: &'b [Claim],
    job: u64,
}

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        self.claims.iter().for_each(|claim| _ = claim.take(self.job, DONE));
        // With no branch between the loads, their cache misses overlap.
        if spin_until(|| self.claims.iter().filter(|claim| !claim.is_done()).count() == 0) {
            return;
        }
        *self.board.waiter.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread::current());
        for claim in self.claims {
            let _ =
                claim.0.compare_exchange(self.job | RUNNING, self.job | AWAITED, Ordering::AcqRel, Ordering::Acquire);
            while !claim.is_done() {
                thread::park();
            }
        }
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

    /// Runs `job` once for each of so many parts, unless another launch has the helpers. It tells whether it did. Each
    /// helper runs the part of its number if it comes in time, and this thread runs all others.
    pub fn share(&self, parts: usize, job: Job) -> bool {
        let Some(mut helpers) = self.helpers.try_lock() else { return false };
        helpers.take_if(|helpers| helpers.are_inherited());
        let helpers = helpers.get_or_insert_with(|| Helpers::start(self.threads()));
        helpers.job += 1 << JOB_SHIFT;
        let (board, asked) = (&*helpers.board, helpers.threads.len().min(parts - 1));
        let posting = Posting { board, claims: &board.claims[..asked], job: helpers.job };
        board.job.store(std::ptr::from_ref(&job).cast_mut().cast(), Ordering::Relaxed);
        helpers.post(posting.job | (asked as u64 + 1), asked);
        job(0);
        // The last helpers are woken last.
        let is_left = |part: &usize| posting.claims.get(part - 1).is_none_or(|claim| claim.take(posting.job, DONE));
        (1..parts).rev().filter(is_left).for_each(job);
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
    use std::sync::atomic::AtomicUsize;

    #[test]
    fn a_forked_child_leaves_a_locked_board_and_gets_helpers_of_its_own() {
        let (pool, inherited) = (Pool::new(Size::Exactly(NonZeroUsize::new(3).unwrap())), Arc::<Board>::default());
        std::mem::forget(inherited.waiter.lock());
        *pool.helpers.lock() = Some(Helpers { board: inherited, threads: Vec::new(), job: 0, process: 0 });
        let (all, came) = (sync::Barrier::new(3), AtomicUsize::new(0));
        assert!(pool.share(3, &|number| {
            came.fetch_or(1 << number, Ordering::Relaxed);
            all.wait();
        }));
        assert_eq!(came.into_inner(), 0b111);
    }

    #[test]
    fn sleepers_wake_on_both_sides_and_only_those_asked_come() {
        let pool = Pool::new(Size::Exactly(NonZeroUsize::new(4).unwrap()));
        for threads in [4, 2, 3, 4] {
            let (all, ended) = (sync::Barrier::new(threads), AtomicUsize::new(0));
            assert!(pool.share(threads, &|number| {
                all.wait();
                thread::sleep(10 * SPIN * number as u32);
                ended.fetch_or(1 << number, Ordering::Relaxed);
            }));
            assert_eq!(ended.into_inner(), (1 << threads) - 1);
            thread::sleep(10 * SPIN);
        }
    }

    #[test]
    fn each_part_runs_once_whoever_comes() {
        let (pool, runs) = (Pool::new(Size::Exactly(NonZeroUsize::new(4).unwrap())), [0; 6].map(AtomicUsize::new));
        for round in 0..60_000 {
            assert!(pool.share(1 + round % 6, &|part| _ = runs[part].fetch_add(1, Ordering::Relaxed)));
        }
        assert_eq!(runs.map(AtomicUsize::into_inner), [60_000, 50_000, 40_000, 30_000, 20_000, 10_000]);
    }

    #[test]
    fn processes_divide_the_cores_unless_they_are_bound_to_their_own() {
        let shares = [(16, 1), (16, 4), (4, 4), (2, 4), (16, 3), (16, 40)];
        assert_eq!(shares.map(|(usable, processes)| share_of_cores(usable, Some(16), processes)), [16, 4, 4, 2, 5, 1]);
        assert_eq!(share_of_cores(8, None, 2), 4);
    }
}
