//! An optimised kernel to CUDA C, and how to launch it.

mod atomics;
mod batch;
mod expr;
mod step;
mod tile;
mod tiling;
mod wide;
mod writer;
mod zeroing;

use crate::diagnostic::Result;
use crate::ir::{self, Axis, Kernel, LONG_AXIS, MemoryKind, Prologue, SharedLayout, Stmt, Value};
pub use tile::MAX_Y;
pub use tiling::Tiling;

/// The threads of a flat kernel's block, at most.
pub const FLAT_BLOCK: u32 = 256;

/// The words of the memory through which kernels report. `prelude.cu` has the same layout.
pub mod reports {
    /// Not zero once a thread has faulted.
    pub const FAULTED: usize = 0;
    /// The address of a flag on the host, set with each report.
    pub const NEWS: usize = 1;
    /// The address of the log of prints, its size and how much has been asked of it, both in words.
    pub const LOG: usize = 2;
    pub const LOG_SIZE: usize = 3;
    pub const LOG_USED: usize = 4;
    /// How much of the log was used at the fault.
    pub const LOG_AT_FAULT: usize = 5;
    /// An entry, as in the log: `tag << 32 | site`, the number of scalars, and the scalars.
    pub const FAULT: usize = 6;
}

/// The kernel's parameters are: each of `buffers`; each output of `prologue`; where each launch-sized shared memory
/// starts and the size of all, if `dynamic_shared`; and the address of the reports and a tag, if `reports`.
pub struct Program {
    pub source: String,
    pub entry: String,
    pub buffers: Vec<usize>,
    /// Its first two outputs count the threads of a flat kernel, or the blocks of a block kernel, along x and y.
    pub prologue: Prologue,
    /// `None` for a flat kernel.
    pub threads: Option<usize>,
    pub tiling: Tiling,
    pub shared: SharedLayout,
    pub dynamic_shared: bool,
    pub reports: bool,
    pub prints: bool,
    pub findings: Vec<(&'static str, String)>,
}

/// The kernel with its loops in batches and its points in tiles. It still means the same on any device.
pub fn reshape(optimised: &Kernel, has_points_to_spare: bool) -> (Kernel, Tiling) {
    let tiling = Tiling::choose(optimised, has_points_to_spare);
    let batched = optimised.contains(Stmt::is_loop).then(|| batch::batch_loops(optimised));
    (tile::tile(batched.as_ref().unwrap_or(optimised), tiling), tiling)
}

pub fn generate(optimised: &Kernel) -> Result<Program> {
    let is_long = |axis: &Axis| optimised.graph.range(axis.count).low >= LONG_AXIS;
    let has_points_to_spare = optimised.space.axes.last_chunk::<2>().is_some_and(|plane| plane.iter().all(is_long));
    let (reshaped, tiling) = reshape(optimised, has_points_to_spare);
    let kernel = ir::legalise(&reshaped)?;
    let plain_name = kernel.sites.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(64);
    let entry: String = "gk_".chars().chain(plain_name).chain("_kernel".chars()).collect();
    let written = writer::write(&kernel, &entry);
    let counts = kernel.space.axes.iter().rev().map(|axis| axis.count);
    let outputs: Vec<Value> = counts.chain(kernel.parameters.iter().copied()).collect();
    let buffers = kernel
        .memories
        .iter()
        .filter_map(|memory| if let MemoryKind::Global { buffer, .. } = memory.kind { Some(buffer) } else { None });
    let geometry = match kernel.space.threads {
        Some((_, count)) => format!("blocks of {count} threads"),
        None => {
            format!("{} by {} points a thread, in blocks of up to {FLAT_BLOCK} threads", tiling.rows, tiling.points)
        }
    };
    Ok(Program {
        source: written.source,
        entry,
        buffers: buffers.collect(),
        prologue: Prologue::new(&kernel.graph, &outputs),
        threads: kernel.space.threads.map(|(_, count)| count),
        tiling,
        shared: kernel.shared_layout(),
        dynamic_shared: written.dynamic_shared,
        reports: written.reports,
        prints: kernel.contains(|statement| matches!(statement, Stmt::Print(_))),
        findings: vec![("geometry", geometry), ("vector width", format!("accesses of up to {} bytes", written.widest))],
    })
}
