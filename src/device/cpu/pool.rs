//! The threads that help with a launch. Between launches they spin briefly, then sleep.

use parking_lot::Mutex;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicPtr, AtomicU8, Ordering};
use std::sync::{self, Arc, OnceLock, PoisonError, Weak};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

/// Waking a thread costs several microseconds, and a script's next launch often comes sooner than this.
const SPIN: Duration = Duration::from_micros(200);
/// A spinning thread offers its core to others after this many tests, which take a few microseconds.
const TESTS_BETWEEN_YIELDS: usize = 256;
const STACK_BYTES: usize = 8 << 20;

// The states of a mailbox. The launching thread posts a job, and takes it back unless the helper has started it.
const IDLE: u8 = 0;
const POSTED: u8 = 1;
const RUNNING: u8 = 2;
/// It is running, and the launching thread sleeps until it has ended.
const AWAITED: u8 = 3;
const ENDING: u8 = 4;

/// It takes the number of its thread, which is 0 for the launching one.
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

/// Each helper has its own cache lines: on one that all shared, 16 threads took turns for longer than a time step lasts.
///
/// A process may fork while its helpers fall asleep. So they use none of parking_lot's locks, which sleep in a table that
/// the child would inherit locked.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    /// Points to a [`Job`] from its posting until the state is idle again.
    job: AtomicPtr<()>,
    waiter: sync::Mutex<Option<Thread>>,
}

impl Mailbox {
    fn change(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    fn serve(&self, number: usize) {
        // A new thread inherits the mode of the one that started it.
        let _mode = super::DefaultFloatMode::enter();
        loop {
            if !spin_until(|| self.state.load(Ordering::Relaxed) != IDLE) {
                // Earlier jobs have left a token, which would end the sleep at once.
                thread::park_timeout(Duration::ZERO);
                if self.state.load(Ordering::Acquire) == IDLE {
                    thread::park();
                }
            } else if self.change(POSTED, RUNNING) {
                // SAFETY: the job is running, so `Pool::share` has not returned and the job is alive.
                unsafe { (*self.job.load(Ordering::Relaxed).cast::<Job>())(number) };
                if self.state.swap(IDLE, Ordering::AcqRel) == AWAITED {
                    self.waiter.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(Thread::unpark);
                }
            } else if self.state.load(Ordering::Relaxed) == ENDING {
                return;
            }
        }
    }

    /// Takes the job back, or else waits for its end.
    fn close(&self) {
        let is_idle = || self.state.load(Ordering::Acquire) == IDLE;
        if is_idle() || self.change(POSTED, IDLE) || spin_until(is_idle) {
            return;
        }
        *self.waiter.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread::current());
        if self.change(RUNNING, AWAITED) {
            while !is_idle() {
                thread::park();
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

struct Helper {
    mailbox: Arc<Mailbox>,
    thread: JoinHandle<()>,
}

struct Helpers {
    all: Vec<Helper>,
    process: u32,
}

impl Helpers {
    /// If the system refuses a thread, launches make do with fewer.
    fn start(threads: usize) -> Helpers {
        let start = |number: usize| {
            let (mailbox, builder) = (Arc::<Mailbox>::default(), thread::Builder::new().name(format!("gk-{number}")));
            let own = mailbox.clone();
            Some(Helper { thread: builder.stack_size(STACK_BYTES).spawn(move || own.serve(number)).ok()?, mailbox })
        };
        Helpers { all: (1..threads).map_while(start).collect(), process: std::process::id() }
    }

    /// A forked child has none of its parent's threads.
    fn are_inherited(&self) -> bool {
        self.process != std::process::id()
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        let all = std::mem::take(&mut self.all);
        if self.are_inherited() {
            return std::mem::forget(all);
        }
        post(&all, ENDING, std::ptr::null_mut());
        for helper in all {
            _ = helper.thread.join();
        }
    }
}

fn post(helpers: &[Helper], state: u8, job: *mut ()) {
    for Helper { mailbox, .. } in helpers {
        mailbox.job.store(job, Ordering::Relaxed);
        mailbox.state.store(state, Ordering::Release);
    }
    // This waits for the stores before it, so it comes after all of them.
    helpers.iter().for_each(|helper| helper.thread.thread().unpark());
}

/// Closes the job and waits for its helpers, even if the launching thread unwinds.
struct Posting<'h>(&'h [Helper]);

impl Drop for Posting<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|helper| helper.mailbox.close());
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
        let all = &helpers.get_or_insert_with(|| Helpers::start(self.threads())).all;
        let posting = Posting(&all[..all.len().min(threads - 1)]);
        post(posting.0, POSTED, std::ptr::from_ref(&job).cast_mut().cast());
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
    use std::sync::atomic::AtomicUsize;

    #[test]
    fn a_forked_child_gets_helpers_of_its_own() {
        let pool = Pool::new(Size::Exactly(NonZeroUsize::new(3).unwrap()));
        *pool.helpers.lock() = Some(Helpers { all: Vec::new(), process: 0 });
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
    fn processes_divide_the_cores_unless_they_are_bound_to_their_own() {
        let shares = [(16, 1), (16, 4), (4, 4), (2, 4), (16, 3), (16, 40)];
        assert_eq!(shares.map(|(usable, processes)| share_of_cores(usable, Some(16), processes)), [16, 4, 4, 2, 5, 1]);
        assert_eq!(share_of_cores(8, None, 2), 4);
    }
}
