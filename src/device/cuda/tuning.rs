//! Chooses among a kernel's tilings by timing its real launches. Every tiling gives the same bits.
//!
//! Each class of launch sizes has its own choice. It starts as a guess, or as what an earlier process found. A few
//! launches are timed, and once they show that the kernel is hot, other threads compile the candidates. These then take
//! turns, and the fastest stays.

use super::cache::{Cache, Name};
use super::code::Module;
use super::context::Context;
use super::function::Toolchain;
use super::jobs::Job;
use super::stopwatch::EventPair;
use crate::codegen::cuda::{CudaSource, MAX_Y, generate};
use crate::device::{Code, Launch, Stopwatch};
use crate::diagnostic::{ErrorKind, Result};
use crate::ir::{Kernel, POINTS_FOR_ROWS, POINTS_FOR_TILES, Prologue, Tiling};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// The fewest points in each class but the first. The last is not tuned, since some tilings would pass the grid's limits.
const SIZES: [u64; 5] = [POINTS_FOR_TILES, 1 << 20, POINTS_FOR_ROWS, 1 << 27, MAX_Y as u64];
/// One launch in so many is timed, after those whose numbers are powers of two.
const SAMPLE_EVERY: u64 = 32;
/// From this launch on, a sample waits for the one before, so that the host does not queue a whole loop untuned.
const FIRST_WAIT: u64 = 64;
/// A shorter time says more about the launch than about the kernel.
const SHORT: Duration = Duration::from_micros(12);
/// The time on the GPU after which a kernel is worth tuning.
const HOT: Duration = Duration::from_millis(20);
/// How many turns each candidate has, and how many if one launch alone is hot.
const ROUNDS: [usize; 2] = [5, 2];
/// A candidate must take less than this share of the guess's time to replace it.
const MARGIN: f64 = 0.97;

#[derive(Default)]
struct Class {
    guess: OnceLock<usize>,
    /// The candidate that stays, and whether it was chosen by timing.
    settled: OnceLock<(usize, bool)>,
    search: Mutex<Search>,
}

#[derive(Default)]
struct Search {
    launches: u64,
    sample: Option<EventPair>,
    generating: Option<Job<Vec<(usize, CudaSource)>>>,
    /// How many trials there are to be. It is 0 until the candidates are compiled.
    trial_count: usize,
    /// The candidate, the points and the time of each.
    trials: Vec<(usize, u64, EventPair)>,
}

pub struct Tuned {
    kernel: Arc<Kernel>,
    /// The count of each axis.
    counts: Prologue,
    tilings: Vec<Tiling>,
    modules: Vec<OnceLock<Module>>,
    /// For each size, launches with long rows and then those with short ones.
    classes: [Class; 2 * (SIZES.len() + 1)],
    latest_class: AtomicUsize,
    measures: bool,
    toolchain: Arc<Toolchain>,
    context: Arc<Context>,
}

/// The candidate with the least median of its times, unless `guess` is nearly as good.
fn fastest(times: Vec<Vec<f64>>, guess: usize) -> usize {
    let median = |mut times: Vec<f64>| {
        times.sort_by(f64::total_cmp);
        times[(times.len() - 1) / 2]
    };
    let medians: Vec<f64> = times.into_iter().map(median).collect();
    let better = (0..medians.len()).filter(|candidate| medians[*candidate] < MARGIN * medians[guess]);
    better.min_by(|a, b| medians[*a].total_cmp(&medians[*b])).unwrap_or(guess)
}

impl Tuned {
    /// The first tiling is the usual one. Unless it `measures`, it keeps to its guesses.
    pub fn new(
        context: &Arc<Context>,
        toolchain: &Arc<Toolchain>,
        kernel: &Kernel,
        tilings: Vec<Tiling>,
        measures: bool,
    ) -> Tuned {
        Tuned {
            kernel: Arc::new(kernel.clone()),
            counts: Prologue::of_counts(kernel),
            modules: tilings.iter().map(|_| OnceLock::new()).collect(),
            tilings,
            classes: Default::default(),
            latest_class: 0.into(),
            measures,
            toolchain: toolchain.clone(),
            context: context.clone(),
        }
    }

    /// The number of a launch's class, and its points.
    #[inline]
    fn classify(&self, inputs: &[u64]) -> (usize, u64) {
        let (mut points, mut row) = (self.kernel.space.threads.map_or(1, |(_, count)| count as u64), 0);
        self.counts.run(inputs, |count| (points, row) = (points.saturating_mul(count), count));
        let size = SIZES.iter().filter(|least| points >= **least).count();
        (2 * size + usize::from(row < self.tilings[0].shortest_row()), points)
    }

    fn cache_entry(&self, class: usize) -> Option<(&Cache, Name)> {
        let cache = self.toolchain.cache.as_ref()?;
        let setting =
            format!("{} on {}: {class} {:?}", self.toolchain.compiler.identity(), self.context.gpu.name, self.tilings);
        Some((cache, Name::of(&[setting.as_bytes(), self.kernel.to_string().as_bytes()])))
    }

    /// The candidate that a class's launches have, outside trials.
    #[inline]
    fn choice(&self, number: usize) -> usize {
        let class = &self.classes[number];
        let guess = *class.guess.get_or_init(|| {
            let (size, has_short_rows) = (number / 2, number % 2 == 1);
            let points = size.checked_sub(1).map_or(0, |size| SIZES[size]);
            let guess = Tiling::guess(&self.kernel, &self.tilings, points, has_short_rows && size < SIZES.len());
            if !self.measures || size == SIZES.len() {
                let _ = class.settled.set((guess, false));
            } else if let Some(&[known]) =
                self.cache_entry(number).and_then(|(cache, name)| cache.get(&name)).as_deref()
            {
                let _ = class.settled.set((usize::from(known).min(self.tilings.len() - 1), true));
            }
            guess
        });
        class.settled.get().map_or(guess, |(candidate, _)| *candidate)
    }

    fn adopt(&self, candidate: usize, program: CudaSource) -> &Module {
        let new = || Module::new(&self.context, &self.toolchain, program, self.kernel.sites.clone());
        self.modules[candidate].get_or_init(new)
    }

    #[inline]
    fn module(&self, candidate: usize, cancel: &AtomicBool) -> Result<&Module> {
        match self.modules[candidate].get() {
            Some(module) => Ok(module),
            None => {
                Ok(self
                    .adopt(candidate, generate(&self.kernel, self.tilings[candidate], &self.toolchain.target, cancel)?))
            }
        }
    }

    /// Moves the compiling of all candidates on, with no wait, and tells whether it is done.
    fn build_candidates(&self, search: &mut Search) -> Result<bool> {
        if let Some(outcome) = search.generating.as_ref().and_then(|job| job.outcome(Duration::ZERO)) {
            search.generating = None;
            outcome?.into_iter().for_each(|(candidate, program)| _ = self.adopt(candidate, program));
        }
        let is_missing = |(candidate, _): &(usize, Tiling)| self.modules[*candidate].get().is_none();
        let missing: Vec<_> = self.tilings.iter().copied().enumerate().filter(is_missing).collect();
        let mut is_done = missing.is_empty();
        if !is_done && search.generating.is_none() {
            let (kernel, toolchain) = (self.kernel.clone(), self.toolchain.clone());
            search.generating = Job::start(move |cancel| {
                let program =
                    |(candidate, tiling)| Ok((candidate, generate(&kernel, tiling, &toolchain.target, cancel)?));
                missing.into_iter().map(program).collect()
            });
        }
        for Module { function, .. } in self.modules.iter().filter_map(OnceLock::get) {
            function.compile_in_background()?;
            is_done &= function.is_compiled();
        }
        if is_done {
            let (current, never) = (self.context.enter()?, AtomicBool::new(false));
            self.modules
                .iter()
                .filter_map(OnceLock::get)
                .try_for_each(|it| it.function.finish(&current, &never).map(drop))?;
        }
        Ok(is_done)
    }

    /// Reads the latest sample if it can, and acts on it.
    fn weigh(&self, class: &Class, search: &mut Search, guess: usize) -> Result<()> {
        let waits = search.launches >= FIRST_WAIT;
        let Some(sample) = search.sample.take_if(|sample| waits || sample.is_over()) else { return Ok(()) };
        let time = sample.read()?;
        let is_hopeless = if time < SHORT {
            waits
        } else if time.as_secs_f64() * (search.launches as f64) < HOT.as_secs_f64() {
            false
        } else {
            match self.build_candidates(search) {
                Ok(is_done) => {
                    search.trial_count = usize::from(is_done) * self.tilings.len() * ROUNDS[usize::from(time >= HOT)];
                    false
                }
                Err(error) if error.kind == ErrorKind::Internal => return Err(error),
                // The guess works, so the program need not fail for want of a faster kernel.
                Err(error) => error.kind != ErrorKind::Cancelled,
            }
        };
        if is_hopeless {
            let _ = class.settled.set((guess, false));
            *search = Search::default();
        }
        Ok(())
    }

    fn conclude(&self, number: usize, search: &mut Search, guess: usize) -> Result<()> {
        let mut times = vec![Vec::new(); self.tilings.len()];
        for (candidate, points, stopwatch) in std::mem::take(search).trials {
            times[candidate].push(stopwatch.read()?.as_secs_f64() / points as f64);
        }
        let winner = fastest(times, guess);
        let _ = self.classes[number].settled.set((winner, true));
        self.cache_entry(number).inspect(|(cache, name)| cache.put(name, &[winner as u8]));
        Ok(())
    }

    /// # Safety
    /// As for [`Code::launch`].
    unsafe fn timed(&self, candidate: usize, launch: &Launch) -> Result<EventPair> {
        let module = self.module(candidate, launch.observer.cancel)?;
        module.prepare(launch.inputs, launch.observer.cancel)?;
        let stopwatch = EventPair::start(&self.context, launch.stream)?;
        // SAFETY: the caller makes the same promise.
        unsafe { module.launch(launch)? };
        stopwatch.stop().map(|()| stopwatch)
    }

    /// Takes the search a step further, and tells whether that has made the launch.
    ///
    /// # Safety
    /// As for [`Code::launch`].
    unsafe fn search(&self, (number, points): (usize, u64), search: &mut Search, launch: &Launch) -> Result<bool> {
        let (class, guess) = (&self.classes[number], self.choice(number));
        search.launches += 1;
        let is_due = search.launches.is_multiple_of(SAMPLE_EVERY);
        // Timing flushes the queue, which would hold the host up until the code that it awaits is there.
        if !(search.trial_count > 0 || is_due || search.launches > 1 && search.launches.is_power_of_two())
            || self.context.queue.awaits_code()
            || self.context.enter()?.is_captured(self.context.handle_of(launch.stream))?
        {
            return Ok(false);
        }
        let (done, candidates) = (search.trials.len(), self.tilings.len());
        if search.trial_count == 0 {
            self.weigh(class, search, guess)?;
            if class.settled.get().is_some() || search.sample.is_some() || search.trial_count > 0 {
                return Ok(false);
            }
            // SAFETY: the caller makes the same promise.
            search.sample = Some(unsafe { self.timed(guess, launch)? });
        } else if done < search.trial_count {
            // The order shifts in each round, so that no candidate always has the same step of a loop.
            let candidate = (done + done / candidates) % candidates;
            // SAFETY: as above.
            search.trials.push((candidate, points, unsafe { self.timed(candidate, launch)? }));
        } else {
            if is_due || search.trials.last().is_some_and(|(.., stopwatch)| stopwatch.is_over()) {
                self.conclude(number, search, guess)?;
            }
            return Ok(false);
        }
        Ok(true)
    }
}

impl Code for Tuned {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let (number, points) = self.classify(launch.inputs);
        let (class, choice) = (&self.classes[number], self.choice(number));
        self.latest_class.store(number, Relaxed);
        // SAFETY: every candidate is code for the kernel that the caller's promise is about.
        unsafe {
            if class.settled.get().is_none()
                && let Some(mut search) = class.search.try_lock()
                && self.search((number, points), &mut search, launch)?
            {
                return Ok(());
            }
            self.module(choice, launch.observer.cancel)?.launch(launch)
        }
    }

    fn prepare(&self, inputs: &[u64], cancel: &AtomicBool) -> Result<()> {
        self.module(self.choice(self.classify(inputs).0), cancel)?.prepare(inputs, cancel)
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        let number = self.latest_class.load(Relaxed);
        let mut findings = self.modules[self.choice(number)].get().map_or(vec![], Module::describe);
        let how =
            if matches!(self.classes[number].settled.get(), Some((_, true))) { "the fastest" } else { "a guess, out" };
        findings.push(("tuning", format!("{how} of {} tilings", self.tilings.len())));
        findings
    }
}
