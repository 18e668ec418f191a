//! Where the time goes, for `gk run --profile` and `:profile`.

use super::{Device, Runtime};
use crate::device::{Stopwatch, StreamId};
use crate::diagnostic::{Result, Span};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The host may run so many pieces of work ahead of a GPU. Then it reads the oldest one's time.
const MAX_UNREAD: usize = 1024;

/// What a cost is put down to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Activity {
    /// A user's kernel, with its name and where that is written.
    Kernel(Arc<str>, Span),
    /// All that a user's call of the library, or expression of whole arrays, launches.
    Call(Span),
    Upload,
    Download,
    /// The host waits for a GPU.
    Wait,
}

/// The totals of one activity.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// How many launches, copies or waits there were.
    pub count: u64,
    /// Their time on the device.
    pub time: Duration,
    /// The size of the arrays that they were given.
    pub bytes: u64,
    /// The time spent on compiling their kernels.
    pub compiling: Duration,
}

#[derive(Default)]
pub struct Profiler {
    is_on: AtomicBool,
    /// Whether each launch waits for its code, so that compiling is timed apart from running.
    times_compiling: AtomicBool,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    costs: FxHashMap<Activity, Cost>,
    /// Work that a GPU may not have finished.
    unread: VecDeque<(Activity, Box<dyn Stopwatch>)>,
}

impl Ledger {
    fn read_all_but(&mut self, kept: usize) -> Result<()> {
        while self.unread.len() > kept
            && let Some((activity, stopwatch)) = self.unread.pop_front()
        {
            self.costs.entry(activity).or_default().time += stopwatch.read()?;
        }
        Ok(())
    }
}

impl Profiler {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    #[inline]
    pub(super) fn times_compiling(&self) -> bool {
        self.times_compiling.load(Relaxed)
    }

    pub(super) fn add_compiling(&self, activity: Activity, time: Duration) {
        self.ledger.lock().costs.entry(activity).or_default().compiling += time;
    }

    /// Does work that the host sees the end of, or else that is given to a stream of a GPU.
    #[cold]
    pub(super) fn measure(
        &self,
        activity: Activity,
        bytes: usize,
        stream: Option<(&Device, StreamId)>,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let stopwatch = stream.map(|(device, stream)| device.backend.start_stopwatch(stream)).transpose()?.flatten();
        let start = Instant::now();
        let (outcome, taken) = (work(), start.elapsed());
        let stopped = stopwatch.as_ref().map_or(Ok(()), |stopwatch| stopwatch.stop());
        let mut ledger = self.ledger.lock();
        let cost = ledger.costs.entry(activity.clone()).or_default();
        (cost.count, cost.bytes) = (cost.count + 1, cost.bytes.saturating_add(bytes as u64));
        match stopwatch {
            Some(stopwatch) => ledger.unread.extend(stopped.is_ok().then_some((activity, stopwatch))),
            None => cost.time += taken,
        }
        outcome.and(stopped).and_then(|()| ledger.read_all_but(MAX_UNREAD))
    }
}

impl Runtime {
    /// Makes [`Runtime::time_compiling`] cover all the compiling that `work` needs.
    #[cfg(feature = "cli")]
    pub fn with_timed_compiling<T>(&self, work: impl FnOnce() -> T) -> T {
        self.profiler.times_compiling.store(true, Relaxed);
        let outcome = work();
        self.profiler.times_compiling.store(false, Relaxed);
        outcome
    }

    /// Gives the costs of all that `work` does too, however that ends. They are an error if a GPU can no longer say them.
    #[cfg(feature = "cli")]
    pub fn profile<T>(&self, work: impl FnOnce() -> T) -> (T, Result<Vec<(Activity, Cost)>>) {
        *self.profiler.ledger.lock() = Ledger::default();
        self.profiler.is_on.store(true, Relaxed);
        let outcome = self.with_timed_compiling(work);
        self.profiler.is_on.store(false, Relaxed);
        let mut ledger = std::mem::take(&mut *self.profiler.ledger.lock());
        (outcome, ledger.read_all_but(0).map(|()| ledger.costs.into_iter().collect()))
    }
}
