//! Deals a launch's grains out to threads, in increasing order.

use super::pool::Pool;
use crate::codegen::cpu::Program;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Instant;

/// About how long one of the instructions that a program counts takes.
const INSTRUCTION_NANOS: f64 = 0.12;
/// Less work than this is done sooner alone.
const SHARING_NANOS: f64 = 6_000.0;
/// The least work that is worth taking from the queue, and the most between two looks at whether to stop.
const CHUNK_NANOS: Range<f64> = 1_500.0..400_000.0;

/// What a launch does with its grains.
pub trait Work: Sync {
    /// Runs chunks until there are no more, or the launch has failed. It tells whether all went well.
    fn run(&self, chunks: impl Iterator<Item = Range<u64>>) -> bool;
}

pub struct Pace {
    /// By the program's own count.
    grain_nanos: f64,
    /// For a program with loops of unknown length, what a grain took in the last launch: the bits of an `f32`.
    measured: Option<AtomicU32>,
    /// A block that waits for the one before would wait for that one's whole chunk.
    one_at_a_time: bool,
}

impl Pace {
    pub fn new(program: &Program) -> Pace {
        let measured = (!program.is_predictable).then(|| AtomicU32::new(f32::MAX.to_bits()));
        Pace { grain_nanos: program.grain_cost * INSTRUCTION_NANOS, measured, one_at_a_time: program.may_wait }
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
            // The count is low for long loops and high for short ones, and too small a chunk does less harm.
            threads = self.share(
                pool,
                0..grains,
                if last < f32::MAX.into() { last.max(self.grain_nanos) } else { 16.0 * self.grain_nanos },
                work,
            );
        }
        measured.store(((elapsed() * threads.min(2) as f64 / grains as f64) as f32).to_bits(), Ordering::Relaxed);
    }

    /// It gives the number of threads that could take part.
    fn share(&self, pool: &Pool, grains: Range<u64>, grain_nanos: f64, work: &impl Work) -> usize {
        let threads = pool.threads();
        let [least, most] = [CHUNK_NANOS.start, CHUNK_NANOS.end]
            .map(|nanos| if self.one_at_a_time { 1 } else { ((nanos / grain_nanos) as u64).max(1) });
        let next = AtomicU64::new(grains.start);
        // Chunks shrink towards the end, so that threads finish together.
        let end_of = |first: u64| {
            first + ((grains.end - first) / (4 * threads as u64)).clamp(least, most).min(grains.end - first)
        };
        let take = || {
            let first = next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |first| {
                (first < grains.end).then(|| end_of(first))
            });
            first.ok().map(|first| first..end_of(first))
        };
        let drain = || _ = work.run(std::iter::from_fn(take));
        if threads == 1 {
            drain();
            return 1;
        }
        while !pool.share(&drain) && take().is_some_and(|chunk| work.run(std::iter::once(chunk))) {}
        threads
    }
}
