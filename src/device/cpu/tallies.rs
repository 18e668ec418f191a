//! A kernel whose large launches add to copies of its tallies, one for each thread, with no atomics.

use super::launch::Compiled;
use super::pool::Pool;
use crate::codegen::cpu::Target;
use crate::codegen::cpu::abi::SCRATCH_ALIGN;
use crate::device::{Code, Launch};
use crate::diagnostic::{Result, bug};
use crate::ir::{Kernel, Prologue, Stmt, Tally};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// The atomics of so many points take about as long as compiling the other code does.
const MANY_POINTS: u64 = 1 << 18;
/// A point with a loop counts as so many.
const LOOP_POINTS: u64 = 64;
/// A thread's copies stay in its cache.
const MAX_BYTES: u64 = 4 << 20;

pub struct Tallying {
    plain: Arc<dyn Code>,
    /// It has the tallies marked as copied.
    kernel: Kernel,
    tallies: Vec<Tally>,
    counts: Prologue,
    /// What a point of the space counts as.
    weight: u64,
    /// Whether every launch whose copies fit has them, for tests.
    is_eager: bool,
    /// The points of the launches that would have gained.
    points: AtomicU64,
    copying: OnceLock<Compiled>,
    target: Target,
    pool: Arc<Pool>,
}

impl Tallying {
    pub fn new(
        plain: Arc<dyn Code>,
        kernel: &Kernel,
        tallies: Vec<Tally>,
        cpu: &super::Cpu,
        is_eager: bool,
    ) -> Tallying {
        let mut kernel = kernel.clone();
        tallies.iter().for_each(|tally| kernel.memories[tally.memory.index()].is_copied = true);
        let counts = Prologue::of_counts(&kernel);
        let adds_in_loop =
            kernel.contains(|outer| outer.is_loop() && outer.contains(&|inner| matches!(inner, Stmt::Atomic { .. })));
        let weight =
            kernel.space.threads.map_or(1, |(_, count)| count as u64) * if adds_in_loop { LOOP_POINTS } else { 1 };
        let (target, pool, points, copying) = (cpu.target.clone(), cpu.pool.clone(), 0.into(), OnceLock::new());
        Tallying { plain, kernel, tallies, counts, weight, is_eager, points, copying, target, pool }
    }

    /// Copies pay if there are several points for each scalar that is zeroed and merged.
    fn gains(&self, inputs: &[u64]) -> bool {
        let (mut points, mut bytes, mut scalars) = (self.weight, 0u64, 0u64);
        self.counts.run(inputs, |count| points = points.saturating_mul(count));
        for tally in &self.tallies {
            let own = tally.bytes(inputs);
            bytes = bytes.saturating_add(own);
            scalars = scalars.saturating_add(own / tally.scalar.size() as u64);
        }
        let pays = || {
            points >= 4 * scalars * self.pool.threads() as u64
                && self.points.fetch_add(points.min(MANY_POINTS), Relaxed).saturating_add(points) >= MANY_POINTS
        };
        bytes <= MAX_BYTES && (self.is_eager || pays())
    }
}

impl Code for Tallying {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        if !self.gains(launch.inputs) {
            // SAFETY: the caller makes the same promise.
            return unsafe { self.plain.launch(launch) };
        }
        let code = match self.copying.get() {
            Some(code) => code,
            None => {
                let new = Compiled::new(&self.kernel, &self.target, self.pool.clone(), launch.observer.cancel)?;
                self.copying.get_or_init(|| new)
            }
        };
        // SAFETY: it is the same kernel, and these are the tallies that it has copies of.
        unsafe { code.launch_with(launch, &self.tallies) }
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        let names: Vec<&str> = self.tallies.iter().map(|tally| &*self.kernel.memory(tally.memory).name).collect();
        let finding = format!("in large launches, each thread adds to its own copy of {}", names.join(", "));
        [vec![("atomics", finding)], self.plain.describe()].concat()
    }
}

/// Each tally with where its copy starts in a scratch whose free part starts at `start`, and its size.
pub fn place(tallies: &[Tally], inputs: &[u64], start: usize) -> impl Iterator<Item = (Tally, usize, usize)> {
    tallies.iter().scan(start, move |end, tally| {
        let (start, bytes) = (end.next_multiple_of(SCRATCH_ALIGN), tally.bytes(inputs) as usize);
        *end = start + bytes;
        Some((*tally, start, bytes))
    })
}

/// Adds a copy to its tally. What is zero is skipped, since the gaps of a strided view may be another thread's.
///
/// # Safety
/// Both are aligned. The copy has so many bytes, and only merges use the scalars that the kernel has added to.
pub unsafe fn merge(tally: Tally, sums: *mut u8, copy: *const u8, bytes: usize) {
    macro_rules! add {
        ($word:ty, $atomic:ty) => {
            // SAFETY: the caller promises the copy, and a scalar that is not zero is one that the kernel has added to.
            unsafe {
                let copy = std::slice::from_raw_parts(copy.cast::<$word>(), bytes / size_of::<$word>());
                for (index, addend) in copy.iter().enumerate().filter(|(_, addend)| **addend != 0) {
                    <$atomic>::from_ptr(sums.cast::<$word>().add(index)).fetch_add(*addend, Relaxed);
                }
            }
        };
    }
    match tally.scalar.size() {
        1 => add!(u8, AtomicU8),
        2 => add!(u16, AtomicU16),
        4 => add!(u32, AtomicU32),
        8 => add!(u64, AtomicU64),
        size => bug!("an integer has {size} bytes"),
    }
}
