//! A compiled kernel, and one launch of it.

use super::jit::Executable;
use super::pool::Pool;
use super::schedule::{Pace, Work};
use super::scratch::Scratch;
use crate::codegen::cpu::abi::{Frame, MARGIN, Outcome};
use crate::codegen::cpu::{self as codegen, Program, Target};
use crate::device::{Code, HOST_SHARED_BYTES, Launch};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Legal, Memory, Prologue, SharedLayout, SiteId, Sites, Value};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A stack frame of up to this many bytes is like any function's. A larger one makes sure of room, and some to spare.
const SMALL_FRAME: usize = 8 << 10;
const SPARE_STACK: usize = 256 << 10;

pub struct Compiled {
    executable: Executable,
    program: Program,
    /// Gives each axis's count, then each parameter.
    prologue: Prologue,
    axes: usize,
    shared: SharedLayout,
    sites: Arc<Sites>,
    pace: Pace,
    pool: Arc<Pool>,
    /// The code holds the addresses of the constant ones.
    _memories: Vec<Memory>,
}

impl Compiled {
    pub fn new(kernel: &Legal, target: &Target, pool: Arc<Pool>) -> Result<Compiled> {
        let (function, program) = codegen::generate(kernel, target);
        let counts = kernel.space.axes.iter().map(|axis| axis.count);
        let words: Vec<Value> = counts.chain(kernel.parameters.iter().copied()).collect();
        Ok(Compiled {
            executable: Executable::new(function, target)?,
            prologue: Prologue::new(&kernel.graph, &words),
            axes: kernel.space.axes.len(),
            shared: kernel.shared_layout(),
            sites: kernel.sites.clone(),
            pace: Pace::new(&program),
            program,
            pool,
            _memories: kernel.memories.clone(),
        })
    }
}

impl Code for Compiled {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let layout = &self.program.layout;
        let mut words = SmallVec::<[u64; 64]>::new();
        self.prologue.run(launch.inputs, |word| words.push(word));
        words.extend_from_slice(&launch.buffers[..layout.buffers]);
        let shared_bytes = self.shared.place(launch.inputs, HOST_SHARED_BYTES, |offset| words.push(offset as u64));
        let shared_bytes = shared_bytes.map_err(|error| error.at(launch.origin))?;
        words.push(shared_bytes as u64);
        let (width, outer_counts) =
            words[..self.axes].split_last().map_or((1, &[][..]), |(last, outer)| (*last, outer));
        let row_grains = (width + self.program.grain - 1) >> self.program.grain.trailing_zeros();
        let run = Run {
            frame: Frame { stop: AtomicBool::new(false), cancel: launch.observer.cancel, print, words: words.as_ptr() },
            code: self,
            launch,
            outer_counts,
            width,
            row_grains,
            scratch_bytes: layout.fixed_bytes.saturating_add(shared_bytes + MARGIN),
            failure: Mutex::new(None),
        };
        // A count that saturates is of more grains than any launch lives to reach.
        let grains = outer_counts.iter().fold(row_grains, |grains, count| grains.saturating_mul(*count));
        self.pace.run(&self.pool, grains, &run);
        run.failure.into_inner().map_or(Ok(()), Err)
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        let mut findings = self.program.findings.clone();
        findings.push(("prefetches", self.executable.prefetches.to_string()));
        findings.push(("code", format!("{} bytes", self.executable.bytes)));
        findings
    }
}

/// It starts with its frame, so that the code's call to [`print`] can find the rest.
#[repr(C)]
struct Run<'a> {
    frame: Frame<'a>,
    code: &'a Compiled,
    launch: &'a Launch<'a>,
    outer_counts: &'a [u64],
    /// The count of the last axis.
    width: u64,
    row_grains: u64,
    scratch_bytes: usize,
    failure: Mutex<Option<Diagnostic>>,
}

// SAFETY: the frame's pointer is to words that nothing changes while the launch lasts, and all else is `Sync`.
unsafe impl Sync for Run<'_> {}

impl Run<'_> {
    /// Stops the launch. Its first failure is the one reported.
    #[cold]
    fn fail(&self, error: Diagnostic) -> bool {
        self.failure.lock().get_or_insert(error);
        self.frame.stop.store(true, Ordering::Release);
        false
    }

    /// # Safety
    /// The code has just written a report to this scratch, and leaves it alone while the result is in use.
    unsafe fn report(&self, scratch: *const u8) -> &[u64] {
        // SAFETY: a report is an aligned count and then that many words, for which the layout has room.
        unsafe {
            let count = scratch.add(self.code.program.layout.report).cast::<u64>();
            std::slice::from_raw_parts(count.add(1), *count as usize)
        }
    }

    fn run_chunk(&self, scratch: &mut Scratch, grains: Range<u64>) -> bool {
        if self.frame.stop.load(Ordering::Relaxed) || self.frame.cancel.load(Ordering::Relaxed) {
            return self.fail(Diagnostic::cancelled());
        }
        let place = |grain: u64| {
            if grain < self.row_grains { (0, grain) } else { (grain / self.row_grains, grain % self.row_grains) }
        };
        let ((mut row, first), (last_row, last)) = (place(grains.start), place(grains.end - 1));
        let (grain, row_ends, scratch) = (self.code.program.grain, last_row - row, scratch.start());
        for (at, count) in self.outer_counts.iter().enumerate().rev() {
            // SAFETY: the scratch is aligned, and starts with a word for each axis.
            unsafe { scratch.cast::<u64>().add(at).write(row % count) };
            row /= count;
        }
        let (frame, end) = (std::ptr::from_ref(self).cast::<Frame>(), ((last + 1) * grain).min(self.width));
        // SAFETY: the frame and the scratch are as the program's layout says, the stretch lies in the space, and the
        // caller of `launch` vouches for the buffers.
        let outcome = unsafe { (self.code.executable.entry)(frame, scratch, first * grain, row_ends, end) };
        match Outcome::from_code(outcome) {
            Outcome::Done => true,
            // Any other reason to stop has been recorded already.
            Outcome::Stopped => self.fail(Diagnostic::cancelled()),
            // SAFETY: the code writes a report before it returns a fault.
            Outcome::Fault(site) => {
                self.fail(self.code.sites.fault(site, unsafe { self.report(scratch) }).at(self.launch.origin))
            }
        }
    }
}

impl Work for Run<'_> {
    #[inline]
    fn run(&self, mut chunks: impl Iterator<Item = Range<u64>>) -> bool {
        let mut run = || match Scratch::take(self.scratch_bytes) {
            Ok(mut scratch) => chunks.all(|chunk| self.run_chunk(&mut scratch, chunk)),
            Err(error) => self.fail(error.at(self.launch.origin)),
        };
        match self.code.executable.frame_bytes {
            ..=SMALL_FRAME => run(),
            bytes => stacker::maybe_grow(bytes + SPARE_STACK, bytes + 2 * SPARE_STACK, run),
        }
    }
}

/// # Safety
/// The frame is that of a [`Run`], and the scratch holds a report.
unsafe extern "C" fn print(frame: *const Frame, scratch: *const u8, site: u64) -> bool {
    // SAFETY: the code passes on the pointer that `run_chunk` made from the whole `Run`, and has written a report.
    let (run, args) = unsafe { (&*frame.cast::<Run>(), (*frame.cast::<Run>()).report(scratch)) };
    // A panic cannot unwind through generated code.
    let printed =
        catch_unwind(AssertUnwindSafe(|| (run.launch.observer.print)(&run.code.sites.text(SiteId(site as u32), args))));
    match printed.unwrap_or_else(|_| Err(Diagnostic::fault("the print callback panicked").at(run.launch.origin))) {
        Ok(()) => true,
        Err(error) => run.fail(error),
    }
}
