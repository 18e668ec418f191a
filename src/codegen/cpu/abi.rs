//! How the host calls a kernel's machine code.

use crate::ir::{Kernel, Memory, SiteId, Stmt, TileOp, WARP, each_statement};
use std::sync::atomic::AtomicBool;

/// Runs a stretch of the space. It starts at `first` on the last axis, in the row whose other indices head `scratch`;
/// crosses `row_ends` ends of rows; and stops before `end`. `first` is a multiple of the grain.
///
/// `scratch` is the worker's own: [`Layout::fixed_bytes`], then a block's shared memory, then [`MARGIN`], then its copies
/// of tallies.
pub type Entry =
    unsafe extern "C" fn(context: *const LaunchContext, scratch: *mut u8, first: u64, row_ends: u64, end: u64) -> u64;

/// Prints a site's line, whose arguments are in the scratch. It returns whether the launch should continue.
pub type Printer = unsafe extern "C" fn(context: *const LaunchContext, scratch: *const u8, site: u64) -> bool;

/// Runs the [`TileCall`] of this number, whose words are in the scratch, where a report would be.
pub type TileRunner = unsafe extern "C" fn(context: *const LaunchContext, scratch: *const u8, number: u64);

/// An operation on tiles, for a whole block. Its words are the addresses of its tiles' memories, then those of the first
/// thread's fragments, and then its tiles' values.
#[derive(Clone)]
pub struct TileCall {
    pub op: TileOp,
    pub threads: usize,
    pub lanes: usize,
    /// The size of one thread's local memory.
    pub local_bytes: usize,
}

impl TileCall {
    pub fn words(op: &TileOp) -> usize {
        op.tiles().map(|tile| 1 + tile.values().count()).sum::<usize>() + op.fragments().count()
    }
}

/// What all the workers of a launch share.
#[repr(C)]
pub struct LaunchContext<'a> {
    /// Set once a worker has failed.
    pub stop: AtomicBool,
    pub cancel: &'a AtomicBool,
    pub print: Printer,
    pub tiles: TileRunner,
    /// Each axis's count, each parameter, each buffer, the offset of each shared memory that is sized at the launch,
    /// and the size of all shared memory.
    pub words: *const u64,
}

/// What an [`Entry`] returns.
#[derive(Clone, Copy)]
pub enum Outcome {
    Done,
    /// It saw `stop` or `cancel`, or could not print.
    Stopped,
    /// The arguments are in the scratch.
    Fault(SiteId),
}

impl Outcome {
    pub fn code(self) -> u64 {
        match self {
            Outcome::Done => 0,
            Outcome::Stopped => 1,
            Outcome::Fault(site) => 2 + u64::from(site.0),
        }
    }

    pub fn from_code(code: u64) -> Outcome {
        match code {
            0 => Outcome::Done,
            1 => Outcome::Stopped,
            _ => Outcome::Fault(SiteId((code - 2) as u32)),
        }
    }
}

pub const SCRATCH_ALIGN: usize = 64;
/// Local and shared memory have this much scratch on either side, so a masked access may span idle lanes there.
pub const MARGIN: usize = 4096;

/// Where things lie in a context's words and in a worker's scratch.
#[derive(Clone)]
pub struct Layout {
    /// How many buffers the words hold.
    pub buffers: usize,
    /// Where a report is: the number of its arguments, then a word for each.
    pub report: usize,
    /// Where a group's `f16`s are while they are converted.
    pub halves: usize,
    pub fixed_bytes: usize,
    pub tile_calls: Vec<TileCall>,
    copies: usize,
    axes: usize,
    parameters: usize,
}

impl Layout {
    pub fn new(kernel: &Kernel) -> Layout {
        let buffers = kernel.memories.iter().filter_map(Memory::buffer).max().map_or(0, |last| last + 1);
        let mut most_args = 0;
        each_statement(&kernel.body, &mut |statement| {
            if let Stmt::Fault(report) | Stmt::Print(report) = statement {
                most_args = most_args.max(report.args.len());
            } else if let Stmt::Tiles(op, _) = statement {
                most_args = most_args.max(TileCall::words(op));
            }
        });
        let (axes, parameters) = (kernel.space.axes.len(), kernel.parameters.len());
        let mut layout = Layout {
            buffers,
            report: 8 * axes,
            halves: 0,
            copies: 0,
            fixed_bytes: 0,
            tile_calls: Vec::new(),
            axes,
            parameters,
        };
        layout.reserve(8 * (axes + 1 + most_args));
        layout.halves = layout.reserve(2 * WARP + MARGIN);
        if kernel.memories.iter().any(|memory| memory.is_copied) {
            layout.copies = layout.reserve(8 * buffers);
        }
        layout
    }

    /// Where the scratch holds the address of the worker's copy of a buffer.
    pub fn copy_address(&self, buffer: usize) -> usize {
        self.copies + 8 * buffer
    }

    /// Sets aside more of the scratch, and gives its offset. A size that saturates is one that no launch can allocate.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        let offset = self.fixed_bytes;
        self.fixed_bytes = offset.saturating_add(bytes).saturating_add(SCRATCH_ALIGN - 1) & !(SCRATCH_ALIGN - 1);
        offset
    }

    pub fn parameter_word(&self, parameter: usize) -> usize {
        self.axes + parameter
    }

    pub fn buffer_word(&self, buffer: usize) -> usize {
        self.parameter_word(self.parameters) + buffer
    }

    /// The word for the shared memory of this number among those sized at the launch. After the last comes the size.
    pub fn shared_word(&self, sized: usize) -> usize {
        self.buffer_word(self.buffers) + sized
    }
}
