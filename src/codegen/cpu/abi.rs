//! How the host calls a kernel's machine code.

use crate::ir::{Kernel, MemoryId, MemoryKind, SiteId, Stmt, each_statement};
use std::sync::atomic::AtomicBool;

/// Runs a stretch of the space. It starts at `first` on the last axis, in the row whose other indices head `scratch`;
/// crosses `row_ends` ends of rows; and stops before `end`. `first` is a multiple of the program's grain.
///
/// `scratch` is the worker's own: [`Layout::fixed_bytes`], then a block's shared memory, then [`MARGIN`].
pub type Entry =
    unsafe extern "C" fn(frame: *const Frame, scratch: *mut u8, first: u64, row_ends: u64, end: u64) -> u64;

/// Prints a site's line, whose arguments are in the scratch. It answers whether to go on.
pub type Printer = unsafe extern "C" fn(frame: *const Frame, scratch: *const u8, site: u64) -> bool;

/// What all the workers of a launch share.
#[repr(C)]
pub struct Frame<'a> {
    /// Set once a worker has failed.
    pub stop: AtomicBool,
    pub cancel: &'a AtomicBool,
    pub print: Printer,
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
pub const MARGIN: usize = 1024;

/// Where things lie in a frame's words and in a worker's scratch.
#[derive(Clone)]
pub struct Layout {
    /// How many buffers the words hold.
    pub buffers: usize,
    /// Where a report is: the number of its arguments, then a word for each.
    pub report: usize,
    pub fixed_bytes: usize,
    axes: usize,
    parameters: usize,
}

impl Layout {
    pub fn new(kernel: &Kernel) -> Layout {
        let buffer_end = |kind: &MemoryKind| if let MemoryKind::Global { buffer, .. } = kind { buffer + 1 } else { 0 };
        let buffers = kernel.memories.iter().map(|memory| buffer_end(&memory.kind)).max().unwrap_or(0);
        let mut most_args = 0;
        each_statement(&kernel.body, &mut |statement| {
            if let Stmt::Fault(report) | Stmt::Print(report) = statement {
                most_args = most_args.max(report.args.len());
            }
        });
        let (axes, parameters) = (kernel.space.axes.len(), kernel.parameters.len());
        let mut layout = Layout { buffers, report: 8 * axes, fixed_bytes: 0, axes, parameters };
        layout.reserve(8 * (axes + 1 + most_args) + MARGIN);
        layout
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

/// The memories that the body reads or writes, in order.
pub fn used_memories(kernel: &Kernel) -> Vec<MemoryId> {
    let mut used = Vec::new();
    each_statement(&kernel.body, &mut |statement| used.extend(statement.address().map(|at| at.memory)));
    used.sort_unstable();
    used.dedup();
    used
}
