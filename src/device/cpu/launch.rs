//! A compiled kernel, and one launch of it.

use super::DefaultFloatMode;
use super::jit::Executable;
use super::pool::Pool;
use super::schedule::{Pace, Work};
use super::scratch::Scratch;
use super::tallies;
use crate::codegen::cpu::abi::{Entry, LaunchContext, MARGIN, Outcome, TileCall};
use crate::codegen::cpu::{self as codegen, LaunchInfo, Target};
use crate::device::{Code, HOST_SHARED_BYTES, Launch};
use crate::diagnostic::{Cancellation, Diagnostic, Result, catch_bugs};
use crate::ir::{self, Kernel, Memory, Prologue, SharedLayout, SiteId, Sites, Tally};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A stack frame of up to this many bytes is like any function's. A larger one makes sure of room, and some to spare.
const SMALL_FRAME: usize = 8 << 10;
const SPARE_STACK: usize = 256 << 10;

pub struct Compiled {
    executable: Executable,
    info: LaunchInfo,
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
    pub fn new(optimised: &Kernel, target: &Target, pool: Arc<Pool>, cancel: &AtomicBool) -> Result<Compiled> {
        let kernel = &ir::legalise(optimised, cancel)?;
        let (function, info) = codegen::generate(kernel, target, cancel)?;
        Ok(Compiled {
            executable: Executable::new(function, target, cancel)?,
            prologue: Prologue::new(&kernel.graph, &kernel.host_values()),
            axes: kernel.space.axes.len(),
            shared: kernel.shared_layout(),
            sites: kernel.sites.clone(),
            pace: Pace::new(&info),
            info,
            pool,
            _memories: kernel.memories.clone(),
        })
    }

    /// # Safety
    /// As for [`Code::launch`], and `tallies` are the memories that the kernel marks as copied.
    #[inline]
    pub unsafe fn launch_with(&self, launch: &Launch, tallies: &[Tally]) -> Result<()> {
        let (layout, _mode) = (&self.info.layout, DefaultFloatMode::enter());
        let mut words = SmallVec::<[u64; 64]>::new();
        self.prologue.run(launch.inputs, |word| words.push(word));
        words.extend_from_slice(&launch.buffers[..layout.buffers]);
        let shared_bytes = self.shared.place(launch.inputs, HOST_SHARED_BYTES, |offset| words.push(offset as u64));
        let shared_bytes = shared_bytes.map_err(|error| error.at(launch.origin))?;
        words.push(shared_bytes as u64);
        let (width, outer_counts) =
            words[..self.axes].split_last().map_or((1, &[][..]), |(last, outer)| (*last, outer));
        let row_grains = (width + self.info.grain - 1) >> self.info.grain.trailing_zeros();
        let run = Run {
            context: LaunchContext {
                stop: AtomicBool::new(false),
                cancel: launch.observer.cancel,
                print,
                tiles,
                words: words.as_ptr(),
            },
            code: self,
            launch,
            outer_counts,
            width,
            row_grains,
            scratch_bytes: layout.fixed_bytes.saturating_add(shared_bytes + MARGIN),
            tallies,
            failure: Mutex::new(None),
        };
        // A count that saturates is of more grains than any launch lives to reach.
        let grains = outer_counts.iter().fold(row_grains, |grains, count| grains.saturating_mul(*count));
        self.pace.run(&self.pool, grains, &run);
        run.failure.into_inner().map_or(Ok(()), Err)
    }
}

impl Code for Compiled {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        // SAFETY: the caller makes the same promise, and a kernel with copies is never launched as plain code.
        unsafe { self.launch_with(launch, &[]) }
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        let mut findings = self.info.findings.clone();
        findings.push(("prefetches", self.executable.prefetches.to_string()));
        findings.push(("code", format!("{} bytes", self.executable.bytes)));
        findings
    }
}

/// It starts with its context, so that the code's call to [`print`] can find the rest.
#[repr(C)]
struct Run<'a> {
    context: LaunchContext<'a>,
    code: &'a Compiled,
    launch: &'a Launch<'a>,
    outer_counts: &'a [u64],
    /// The count of the last axis.
    width: u64,
    row_grains: u64,
    /// The copies of the tallies come after these.
    scratch_bytes: usize,
    tallies: &'a [Tally],
    failure: Mutex<Option<Diagnostic>>,
}

// SAFETY: the context's pointer is to words that nothing changes while the launch lasts, and all else is `Sync`.
unsafe impl Sync for Run<'_> {}

impl Run<'_> {
    /// Stops the launch. Its first failure is the one reported.
    #[cold]
    fn fail(&self, error: Diagnostic) -> bool {
        self.failure.lock().get_or_insert(error);
        self.context.stop.store(true, Ordering::Release);
        false
    }

    /// # Safety
    /// The code has just written a report to this scratch, and leaves it alone while the result is in use.
    unsafe fn report(&self, scratch: *const u8) -> &[u64] {
        // SAFETY: a report is an aligned count and then that many words, for which the layout has room.
        unsafe {
            let count = scratch.add(self.code.info.layout.report).cast::<u64>();
            std::slice::from_raw_parts(count.add(1), *count as usize)
        }
    }

    /// Runs chunks on copies of the tallies, and then adds those up, even after a fault.
    fn run_on_copies(&self, entry: Entry, chunks: impl Iterator<Item = Range<u64>>) -> Result<bool> {
        let mut chunks = chunks.peekable();
        if chunks.peek().is_none() {
            return Ok(true);
        }
        // No scratch is as large as the limit here, and the copies' places cannot overflow beyond it.
        let copies = || tallies::place(self.tallies, self.launch.inputs, self.scratch_bytes.min(isize::MAX as usize));
        let mut scratch = Scratch::take(copies().fold(0, |_, (_, start, bytes)| start + bytes))?;
        for (tally, start, bytes) in copies() {
            // SAFETY: the scratch holds the copy, and has an aligned word for its address.
            unsafe {
                let copy = scratch.start().add(start);
                copy.write_bytes(0, bytes);
                scratch.start().add(self.code.info.layout.copy_address(tally.buffer)).cast::<*mut u8>().write(copy);
            }
        }
        let is_well = chunks.all(|chunk| self.run_chunk(entry, &mut scratch, chunk));
        for (tally, start, bytes) in copies() {
            // SAFETY: the scratch holds the copy, and the kernel touches only copies.
            unsafe {
                tallies::merge(tally, self.launch.buffers[tally.buffer] as *mut u8, scratch.start().add(start), bytes)
            }
        }
        Ok(is_well)
    }

    fn run_chunk(&self, entry: Entry, scratch: &mut Scratch, grains: Range<u64>) -> bool {
        if self.context.stop.load(Ordering::Relaxed) || self.context.cancel.load(Ordering::Relaxed) {
            return self.fail(Cancellation::Interrupted.into());
        }
        let place = |grain: u64| {
            if grain < self.row_grains { (0, grain) } else { (grain / self.row_grains, grain % self.row_grains) }
        };
        let ((mut row, first), (last_row, last)) = (place(grains.start), place(grains.end - 1));
        let (grain, row_ends, scratch) = (self.code.info.grain, last_row - row, scratch.start());
        for (axis, count) in self.outer_counts.iter().enumerate().rev() {
            // SAFETY: the scratch is aligned, and starts with a word for each axis.
            unsafe { scratch.cast::<u64>().add(axis).write(row % count) };
            row /= count;
        }
        let (context, end) = (std::ptr::from_ref(self).cast::<LaunchContext>(), ((last + 1) * grain).min(self.width));
        // SAFETY: the context and the scratch are as the layout says, the stretch lies in the space, and the
        // caller of `launch` vouches for the buffers.
        let outcome = unsafe { entry(context, scratch, first * grain, row_ends, end) };
        match Outcome::from_code(outcome) {
            Outcome::Done => true,
            // Any other reason to stop has been recorded already.
            Outcome::Stopped => self.fail(Cancellation::Interrupted.into()),
            // SAFETY: the code writes a report before it returns a fault.
            Outcome::Fault(site) => {
                self.fail(self.code.sites.fault(site, unsafe { self.report(scratch) }).at(self.launch.origin))
            }
        }
    }

    /// `entry` is one of the code's.
    #[inline]
    fn run_from(&self, entry: Entry, mut chunks: impl Iterator<Item = Range<u64>>) -> bool {
        let mut run = || {
            let outcome = if self.tallies.is_empty() {
                Scratch::take(self.scratch_bytes)
                    .map(|mut it| chunks.all(|chunk| self.run_chunk(entry, &mut it, chunk)))
            } else {
                self.run_on_copies(entry, &mut chunks)
            };
            outcome.unwrap_or_else(|error| self.fail(error.at(self.launch.origin)))
        };
        match self.code.executable.frame_bytes {
            ..=SMALL_FRAME => run(),
            bytes => stacker::maybe_grow(bytes + SPARE_STACK, bytes + 2 * SPARE_STACK, run),
        }
    }
}

impl Work for Run<'_> {
    #[inline]
    fn run(&self, chunks: impl Iterator<Item = Range<u64>>) -> bool {
        self.run_from(self.code.executable.entry, chunks)
    }

    fn run_briefly(&self, chunks: impl Iterator<Item = Range<u64>>) -> bool {
        self.run_from(self.code.executable.brief_entry, chunks)
    }
}

/// # Safety
/// The context is that of a [`Run`], and the scratch holds a report.
unsafe extern "C" fn print(context: *const LaunchContext, scratch: *const u8, site: u64) -> bool {
    // SAFETY: the code passes on the pointer that `run_chunk` made from the whole `Run`, and has written a report.
    let (run, args) = unsafe { (&*context.cast::<Run>(), (*context.cast::<Run>()).report(scratch)) };
    // A panic cannot unwind through generated code.
    let printed = catch_bugs(|| (run.launch.observer.print)(&run.code.sites.text(SiteId(site as u32), args)?));
    printed.flatten().map_or_else(|error| run.fail(error), |()| true)
}

/// # Safety
/// The context is that of a [`Run`], and the scratch holds the words of the call.
unsafe extern "C" fn tiles(context: *const LaunchContext, scratch: *const u8, number: u64) {
    // SAFETY: as in `print`, and the layout has room for the words.
    unsafe {
        let run = &*context.cast::<Run>();
        let (layout, number) = (&run.code.info.layout, number as usize);
        let (call, words) = (&layout.tile_calls[number], scratch.add(layout.report).cast());
        let words = std::slice::from_raw_parts(words, TileCall::words(&call.op));
        catch_bugs(|| super::tiles::run(call, words)).unwrap_or_else(|error| _ = run.fail(error));
    }
}
