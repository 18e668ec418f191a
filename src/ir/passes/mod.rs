//! The passes. Each takes a kernel, and gives one with the same meaning.

mod accumulators;
mod alignment;
mod batch;
mod blocking;
mod delinearise;
mod grid_stride;
mod halves;
mod interior;
mod jumps;
mod keep_going;
mod lockstep;
mod narrow;
mod nest;
mod preconditions;
mod promote;
mod short_rows;
mod simplify;
mod sink;
mod tallies;
mod tile;
mod tiling;
mod unchecked;
mod version;

pub use batch::Batches;
pub use keep_going::keep_going_after_faults;
pub use narrow::legalise;
pub use nest::{Nest, Order, batch_flat};
pub use preconditions::{FIRST_FLAG, find_preconditions};
pub use promote::promote_locals;
pub use short_rows::{SHORT_ROW, remove_short_rows};
pub use simplify::{InputRule, SHORT_LOOP, simplify};
pub use tallies::{Tally, find_tallies};
pub use tile::MAX_Y;
pub use tiling::{LONGEST_RUN, POINTS_FOR_ROWS, POINTS_FOR_TILES, Tiling};
pub use unchecked::remove_index_checks;
pub use version::version_loops;

use super::{Kernel, Stmt};
use crate::diagnostic::Result;
use std::sync::atomic::AtomicBool;

/// Runs an optimised kernel's loops in batches, its stores late and its points in tiles. The result means the same on any device.
pub fn reshape_for_gpu(kernel: &Kernel, tiling: Tiling, cancel: &AtomicBool) -> Result<Kernel> {
    let batches = tiling.batches != Batches::None && kernel.contains(Stmt::is_loop);
    let batched = batches.then(|| batch::batch_loops(kernel, tiling.batches, cancel)).transpose()?;
    let kernel = batched.as_ref().unwrap_or(kernel);
    tile::tile(sink::sink_stores(kernel).as_ref().unwrap_or(kernel), tiling, cancel)
}

/// Prepares an optimised kernel's loops for a CPU. `None` if they are as they should be.
pub fn reshape_for_cpu(kernel: &Kernel, cancel: &AtomicBool) -> Result<Option<Kernel>> {
    let promoted = accumulators::promote_accumulators(kernel, cancel)?;
    Ok(grid_stride::join_grid_strides(promoted.as_ref().unwrap_or(kernel), cancel)?.or(promoted))
}
