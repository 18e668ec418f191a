//! Translates an optimised kernel to CUDA C, and says how to launch it.

mod atomics;
mod expr;
mod tiles;
mod wide;
mod writer;

use crate::diagnostic::Result;
use crate::ir::{self, Kernel, Memory, Prologue, SharedLayout, Stmt, Tiling, Value};
pub use crate::ir::{FLAT_BLOCK, MAX_Y};
use std::sync::atomic::AtomicBool;
use tiles::TilePlan;
pub use tiles::{TensorCores, TensorMap};

/// The words of the memory through which kernels report. `prelude.cu` has the same layout.
pub mod reports {
    /// This is not zero once a thread has faulted.
    pub const FAULTED: usize = 0;
    /// The address of a flag on the host, set with each report.
    pub const HOST_FLAG: usize = 1;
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
/// starts and the size of all, if `dynamic_shared`; the address of the reports and a tag, if `reports`; the address
/// of a counter that is zero, if `persistent_blocks`; and the `tensor_maps`.
pub struct CudaSource {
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
    /// The size of a thread's own arrays.
    pub local_bytes: usize,
    pub reports: bool,
    pub prints: bool,
    /// Whether the only parameter is the address of the others, one in each 64-bit word.
    pub parameters_in_memory: bool,
    pub tensor_maps: Vec<TensorMap>,
    /// How many registers a thread must start with, if the kernel hands them out itself.
    pub registers: Option<usize>,
    /// How many blocks to start on each multiprocessor, if they share out the space themselves.
    pub persistent_blocks: Option<usize>,
    pub findings: Vec<(&'static str, String)>,
}

/// What the GPU and its compiler allow.
pub struct Target {
    /// A kernel with more takes them in memory.
    pub max_parameters: usize,
    /// For each block.
    pub shared_bytes: usize,
    /// Whether a launch may start while the one before it is ending, and wait for that itself: a *programmatic dependent
    /// launch*. It saves 0.3 to 2 µs.
    pub starts_early: bool,
    pub tensor_cores: TensorCores,
}

pub fn generate(optimised: &Kernel, tiling: Tiling, target: &Target, cancel: &AtomicBool) -> Result<CudaSource> {
    let reshaped = ir::reshape_for_gpu(optimised, tiling, cancel)?;
    let kernel = ir::legalise(&reshaped, cancel)?;
    let plain_name = kernel.sites.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(64);
    let entry: String = "gk_".chars().chain(plain_name).chain("_kernel".chars()).collect();
    let tiles = TilePlan::new(&kernel, target);
    let pipeline = tiles.as_ref().and_then(|tiles| tiles.pipeline.as_ref().ok());
    let written = writer::write(&kernel, &entry, tiles.as_ref(), tiling.batches, target);
    let counts = kernel.space.axes.iter().rev().map(|axis| axis.count);
    let outputs: Vec<Value> = counts.chain(kernel.parameters.iter().copied()).collect();
    let geometry = match kernel.space.threads {
        Some((_, count)) => format!("blocks of {count} threads"),
        None => {
            format!("{} by {} points a thread, in blocks of up to {FLAT_BLOCK} threads", tiling.rows, tiling.points)
        }
    };
    let mut findings =
        vec![("geometry", geometry), ("vector width", format!("accesses of up to {} bytes", written.widest))];
    findings.extend(tiles.as_ref().map(|tiles| ("tensor cores", tiles.describe())));
    Ok(CudaSource {
        source: written.source,
        entry,
        buffers: kernel.memories.iter().filter_map(Memory::buffer).collect(),
        prologue: Prologue::new(&kernel.graph, &outputs),
        threads: kernel.space.threads.map(|(_, count)| pipeline.map_or(count, |pipeline| pipeline.threads())),
        tiling,
        shared: written.shared,
        dynamic_shared: written.dynamic_shared,
        local_bytes: kernel.memories.iter().map(Memory::local_bytes).sum(),
        reports: written.reports,
        parameters_in_memory: written.parameters_in_memory,
        prints: kernel
            .contains(|statement| matches!(statement, Stmt::Print(report) if !kernel.sites.is_fault(report.site))),
        tensor_maps: pipeline.map(|pipeline| pipeline.tensor_maps(&kernel)).unwrap_or_default(),
        registers: pipeline.map(|pipeline| pipeline.registers_at_launch()),
        persistent_blocks: pipeline.filter(|pipeline| pipeline.is_persistent).map(|pipeline| pipeline.blocks),
        findings,
    })
}
