//! Deals a launch's grains out to threads.
//!
//! Each thread starts on the same part of the space at every launch, so that a time step finds its rows in the cache
//! where the last one left them. In a long launch, a thread that has finished its part steals from the others.

use super::pool::Pool;
use crate::codegen::cpu::LaunchInfo;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Instant;

/// About how long one of the instructions that the cost model counts takes.
const INSTRUCTION_NANOS: f64 = 0.12;
/// Less work than this is done sooner alone.
const SHARING_NANOS: f64 = 6_000.0;
/// A launch gets a thread for each so much work.
const THREAD_NANOS: f64 = SHARING_NANOS / 4.0;
/// With less work than this for each thread, a launch is *brief*. Nothing is stolen then, which would cost cache misses.
const BRIEF_NANOS: f64 = 20_000.0;
/// The least work that is worth taking from a part, and the most between two polls for a stop.
const CHUNK_NANOS: Range<f64> = 1_500.0..400_000.0;

/// What a launch does with its grains.
pub trait Work: Sync {
    /// Runs chunks until there are no more, or the launch has failed. It tells whether all went well.
    fn run(&self, chunks: impl Iterator<Item = Range<u64>>) -> bool;

    /// The same, for a thread that shares the launch with others, and whose part fits its cache.
    fn run_briefly(&self, chunks: impl Iterator<Item = Range<u64>>) -> bool {
        self.run(chunks)
    }
}

/// The grains on which one thread starts. It has its cache lines to itself.
#[repr(align(128))]
struct Part {
    next: AtomicU64,
    grains: Range<u64>,
}

impl Part {
    /// Splits `grains` into so many parts of about equal length.
    fn split(grains: Range<u64>, count: usize) -> SmallVec<[Part; 4]> {
        let part = |number| Part::of(&grains, count, number);
        (0..count).map(part).map(|grains| Part { next: grains.start.into(), grains }).collect()
    }

    /// The grains of the part of this number.
    fn of(grains: &Range<u64>, count: usize, number: usize) -> Range<u64> {
        let length = (grains.end - grains.start).div_ceil(count as u64);
        let start = |number: usize| grains.start.saturating_add((number as u64).saturating_mul(length)).min(grains.end);
        start(number)..start(number + 1)
    }

    /// Chunks shrink towards the end, so that threads finish together. A thief leaves the last to an owner that has
    /// started, who has it sooner than its memory would move.
    fn take(&self, [least, most]: [u64; 2], is_thief: bool) -> Option<Range<u64>> {
        let Range { start, end } = self.grains;
        let end_of = |first: u64| first + ((end - first) / 4).clamp(least, most).min(end - first);
        let is_open = |first: u64| first < end && !(is_thief && first > start && end_of(first) == end && least > 1);
        let first = self.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| is_open(it).then(|| end_of(it)));
        first.ok().map(|first| first..end_of(first))
    }
}

/// The chunks for the thread of this number: those of its own part, and then what it can steal.
fn chunks(parts: &[Part], thread: usize, sizes: [u64; 2]) -> impl Iterator<Item = Range<u64>> {
    let from =
        move |turn: usize| std::iter::from_fn(move || parts[(thread + turn) % parts.len()].take(sizes, turn > 0));
    (0..parts.len()).flat_map(from)
}

pub struct Pace {
    /// By the cost model.
    grain_nanos: f64,
    /// For a kernel with loops of unknown length, what a grain took in the last launch: the bits of an `f32`.
    measured: Option<AtomicU32>,
    /// A block may wait for the one before, so blocks start one at a time, and in order.
    one_at_a_time: bool,
}

impl Pace {
    pub fn new(info: &LaunchInfo) -> Pace {
        let measured = (!info.is_predictable).then(|| AtomicU32::new(f32::MAX.to_bits()));
        Pace { grain_nanos: info.grain_cost * INSTRUCTION_NANOS, measured, one_at_a_time: info.may_wait }
    }

    /// For work whose grains each take about so long.
    pub fn fixed(grain_nanos: f64) -> Pace {
        Pace { grain_nanos, measured: None, one_at_a_time: false }
    }

    #[inline]
    pub fn run(&self, pool: &Pool, grains: u64, work: &impl Work) {
        let is_small = |grain_nanos: f64| grains == 1 || grain_nanos * grains as f64 <= SHARING_NANOS;
        let Some(measured) = self.measured.as_ref().filter(|_| grains > 1) else {
            if is_small(self.grain_nanos) {
                work.run(std::iter::once(0..grains));
            } else {
                self.share(pool, 0..grains, self.grain_nanos, work);
            }
            return;
        };
        let (start, last) = (Instant::now(), f64::from(f32::from_bits(measured.load(Ordering::Relaxed))));
        let elapsed = || start.elapsed().as_nanos() as f64;
        let mut threads = 1;
        if is_small(last) {
            // This launch's loops may be far longer than the last one's, so try a part first.
            let tried = grains.div_ceil(16);
            if !work.run(std::iter::once(0..tried)) {
                return;
            }
            let sampled = elapsed() / tried as f64;
            if is_small(sampled / 2.0) {
                work.run(std::iter::once(tried..grains));
            } else {
                threads = self.share(pool, tried..grains, sampled, work);
            }
        } else {
            // Before any measurement, overestimate: chunks that are too small cost less than ones that are too large.
            let guess = if last < f32::MAX.into() { last.max(self.grain_nanos) } else { 16.0 * self.grain_nanos };
            threads = self.share(pool, 0..grains, guess, work);
        }
        measured.store(((elapsed() * threads.min(2) as f64 / grains as f64) as f32).to_bits(), Ordering::Relaxed);
    }

    /// It gives the number of threads that could take part.
    fn share(&self, pool: &Pool, grains: Range<u64>, grain_nanos: f64, work: &impl Work) -> usize {
        let nanos = (grains.end - grains.start) as f64 * grain_nanos;
        let useful = (nanos / THREAD_NANOS) as usize;
        let threads = if self.one_at_a_time { pool.threads() } else { useful.max(2).min(pool.threads()) };
        let is_even = self.measured.is_none() && !self.one_at_a_time;
        if is_even && threads > 1 && nanos < BRIEF_NANOS * threads as f64 {
            let all = grains.clone();
            let run = move |part| {
                _ = work.run_briefly(Some(Part::of(&all, threads, part)).into_iter().filter(|it| !it.is_empty()))
            };
            if !pool.share(threads, &run) {
                work.run(std::iter::once(grains));
            }
            return threads;
        }
        let sizes = [CHUNK_NANOS.start, CHUNK_NANOS.end]
            .map(|nanos| if self.one_at_a_time { 1 } else { ((nanos / grain_nanos) as u64).max(1) });
        let parts = Part::split(grains, if self.one_at_a_time { 1 } else { threads });
        let drain = |thread: usize| _ = work.run(chunks(&parts, thread, sizes));
        if threads == 1 {
            drain(0);
            return 1;
        }
        // While another launch has the helpers, this one goes on alone.
        let take = || parts.iter().find_map(|part| part.take(sizes, false));
        while !pool.share(threads, &drain) {
            if !take().is_some_and(|chunk| work.run(std::iter::once(chunk))) {
                return threads;
            }
        }
        threads
    }
}

#[cfg(test)]
mod tests {
    use super::{Part, chunks};

    #[test]
    fn a_thread_starts_on_its_own_part_and_then_steals() {
        let parts = Part::split(10..310, 3);
        let firsts = [2, 0, 1].map(|thread| chunks(&parts, thread, [5, 20]).next());
        assert_eq!(firsts, [Some(210..230), Some(10..30), Some(110..130)]);
        let taken: Vec<u64> = chunks(&parts, 1, [5, 20]).flatten().collect();
        assert!(taken.starts_with(&Vec::from_iter(130..210)) && taken.contains(&230) && taken.contains(&30));
        let left = [0, 2].map(|thread| parts[thread].take([5, 20], false).map(|chunk| chunk.end));
        assert_eq!(left, [Some(110), Some(310)]);
    }

    #[test]
    fn parts_cover_any_number_of_grains() {
        for (grains, count) in [(0..1, 4), (3..10, 16), (5..u64::MAX, 7)] {
            let parts = Part::split(grains.clone(), count);
            assert!(parts.windows(2).all(|pair| pair[0].grains.end == pair[1].grains.start));
            assert_eq!(parts[0].grains.start..parts[count - 1].grains.end, grains);
        }
    }
}
