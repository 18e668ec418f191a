//! Products of tiles on a GPU: which instructions multiply them, and how they reach shared memory.
//!
//! In the plain form the whole block copies 64 of the inner extent, waits, and multiplies. That serves any strides on any
//! GPU. On Hopper, aligned tiles go through a [`Pipeline`] instead.

mod accumulators;
mod blocks;
mod loops;
mod pipeline;
mod producer;
mod products;
mod rotation;
mod wgmma;
mod write;

pub use pipeline::{Pipeline, TensorMap};
pub use write::TileState;

use super::Target;
use super::writer::polls_for_faults;
use crate::diagnostic::with_stack;
use crate::ir::{Graph, Legal, Product, Stmt, StmtId, Tile, Value, each_statement};
use rustc_hash::FxHashSet;

pub const PRELUDE: &str = include_str!("tiles.cu");
/// The halves in a row of a panel, and how much of the inner extent the plain form copies at once.
const PANEL: usize = 64;
/// How much of the inner extent one instruction takes.
const STEP: usize = 16;
const WARPGROUP: usize = 128;

/// What multiplies tiles, from the least capable on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TensorCores {
    /// Ordinary arithmetic, with an H100's rounding.
    Software,
    MmaSync,
    /// `wgmma`, in the plain form alone.
    Wgmma,
    Pipelined,
}

/// The order in which a kernel's blocks are handed out.
#[derive(Clone, Copy, PartialEq)]
pub enum BlockOrder {
    RowMajor,
    /// Down groups of rows, so that the blocks that run together share tiles of both factors in the cache.
    Grouped,
    /// Each row from its end, where the blocks take longest in causal attention.
    Reversed,
}

pub struct TilePlan<'k> {
    pub instructions: TensorCores,
    pub order: BlockOrder,
    /// Or why there is none.
    pub pipeline: Result<Pipeline<'k>, &'static str>,
    /// The shared memory that it needs, at the start of the block's.
    pub bytes: usize,
    /// The statements after which a product may still run.
    pub early: FxHashSet<StmtId>,
}

/// A tile as it lies in shared memory: its rows there are contiguous in its matrix, if any axis is.
#[derive(Clone, Copy)]
struct Stored<'k> {
    tile: &'k Tile,
    /// The tile's axes that are its rows and its columns there.
    axes: [usize; 2],
    /// The tile's axis that is the product's inner extent.
    inner_axis: usize,
}

impl<'k> Stored<'k> {
    /// The tiles of a product, the right one last.
    fn all(graph: &Graph, product: &'k Product) -> Vec<Stored<'k>> {
        let stored = |tile: &'k Tile| {
            let columns = tile.contiguous_axis(graph).unwrap_or(1);
            Stored { tile, axes: [1 - columns, columns], inner_axis: usize::from(!std::ptr::eq(tile, &product.right)) }
        };
        product.tiles().map(stored).collect()
    }

    fn is_k_major(self) -> bool {
        self.axes[1] == self.inner_axis
    }

    fn outer_extent(self) -> usize {
        self.tile.shape[1 - self.inner_axis]
    }

    fn bytes(self, depth: usize) -> usize {
        self.outer_extent() * depth * self.tile.element.size()
    }

    /// A pair of the tile's, in the order of its rows and columns in shared memory.
    fn ordered<T: Copy>(self, pair: [T; 2]) -> [T; 2] {
        self.axes.map(|axis| pair[axis])
    }
}

fn add_early(list: &[Stmt], early: &mut FxHashSet<StmtId>) {
    let Some(last) = list.iter().rposition(Stmt::multiplies_tiles) else { return };
    let whole = if list[last].is_loop() { &list[..=last] } else { &list[..last] };
    each_statement(whole, &mut |statement| _ = early.insert(StmtId::of(statement)));
    if early.insert(StmtId::of(&list[last])) {
        list[last].lists().for_each(|inner| with_stack(|| add_early(inner, early)));
    }
}

fn block_order(kernel: &Legal) -> BlockOrder {
    let (x, mut trips_vary, mut follows_x) = (kernel.space.axes[1].index, false, Vec::new());
    let depends_on_x = |values: &[Value]| kernel.graph.needed_for(values).contains(&x);
    each_statement(&kernel.body, &mut |statement| match (statement, statement.as_product()) {
        (Stmt::For(counted), _) => trips_vary |= statement.multiplies_tiles() && depends_on_x(&[counted.end]),
        (_, Some(product)) => {
            follows_x.extend(product.tiles().map(|tile| depends_on_x(&Vec::from_iter(tile.values()))))
        }
        _ => {}
    });
    match follows_x[..] {
        _ if trips_vary => BlockOrder::Reversed,
        [left, right] if left != right => BlockOrder::Grouped,
        _ => BlockOrder::RowMajor,
    }
}

impl<'k> TilePlan<'k> {
    /// `None` if the kernel multiplies no tiles.
    pub fn new(kernel: &'k Legal, target: &Target) -> Option<TilePlan<'k>> {
        let (mut early, mut plain_bytes, mut polling) = (FxHashSet::default(), None, Vec::new());
        let may_fault = kernel.may_fault();
        add_early(&kernel.body, &mut early);
        each_statement(&kernel.body, &mut |statement| {
            let stored = statement.as_product().map(|product| Stored::all(&kernel.graph, product));
            plain_bytes = plain_bytes.max(stored.map(|all| all.iter().map(|tile| tile.bytes(PANEL)).sum::<usize>()));
            let leaves_alone = || may_fault && polls_for_faults(kernel, statement) && !statement.multiplies_tiles();
            polling.extend(Some(StmtId::of(statement)).filter(|id| early.contains(id) && leaves_alone()));
        });
        let plain_bytes = plain_bytes?;
        let pipeline = match target.tensor_cores {
            TensorCores::Pipelined => Pipeline::new(kernel, &early, &polling, target),
            _ => Err("the GPU has no copy engine for tiles"),
        };
        let instructions = match target.tensor_cores {
            _ if pipeline.is_ok() => TensorCores::Pipelined,
            // A thread that has left would strand its warpgroup.
            TensorCores::Wgmma | TensorCores::Pipelined if !polling.is_empty() => TensorCores::MmaSync,
            TensorCores::Pipelined => TensorCores::Wgmma,
            other => other,
        };
        let bytes = pipeline.as_ref().map_or(plain_bytes, |pipeline| pipeline.bytes);
        Some(TilePlan { instructions, order: block_order(kernel), pipeline, bytes, early })
    }

    pub fn describe(&self) -> String {
        match (&self.pipeline, self.instructions) {
            (Ok(pipeline), _) => {
                let blocks = if pipeline.is_persistent { ", in persistent blocks" } else { "" };
                format!("wgmma, fed by the copy engine in {} stages{blocks}", pipeline.stages)
            }
            (Err(why), TensorCores::Software) => format!("in software, with no pipeline: {why}"),
            (Err(why), TensorCores::MmaSync) => format!("mma.sync, with no pipeline: {why}"),
            (Err(why), _) => format!("wgmma, with no pipeline: {why}"),
        }
    }
}
