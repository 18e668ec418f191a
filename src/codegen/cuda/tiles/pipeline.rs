//! Warp specialisation. One more warpgroup, the producer, has the copy engine fetch tiles ahead into rings of stages, while
//! the block's own threads, the consumers, multiply them.

use super::accumulators::{Accumulators, accumulators};
use super::rotation::{Rotation, rotation};
use super::{Stored, WARPGROUP, producer};
use crate::codegen::cuda::Target;
use crate::diagnostic::{bug, with_stack};
use crate::ir::{Legal, MemoryKind, Prologue, Stmt, StmtId, Tile, Value, ViewInputs, WIDEST, each_statement};
use rustc_hash::{FxHashMap, FxHashSet};

const REGISTERS: usize = 1 << 16;
/// What the producer keeps, and the most that a consumer takes.
pub const PRODUCER_REGISTERS: usize = 24;
const MAX_CONSUMER_REGISTERS: usize = 240;
/// What a thread needs besides its fragments.
const SPARE_REGISTERS: usize = 40;
/// What one `wgmma` needs besides its sums.
const INSTRUCTION_REGISTERS: usize = 32;
/// What the GPU keeps of shared memory for each block.
const RESERVED_BYTES: usize = 1024;
/// With fewer stages than the first, a second block on the multiprocessor is not worth it. More than the second gain nothing.
const STAGES: (usize, usize) = (3, 6);
pub const BARRIER_BYTES: usize = 16;
/// A stage of the queue through which a persistent producer names the next block.
pub const QUEUE_BYTES: usize = 16;
const TENSOR_MAP_WORDS: usize = 16;

/// The tiles that are fetched together each time that a statement is reached.
pub struct Ring<'k> {
    pub statement: StmtId,
    pub(super) tiles: Vec<Stored<'k>>,
    /// Outside a loop, it needs only one stage.
    pub repeats: bool,
}

pub struct Pipeline<'k> {
    pub rings: Vec<Ring<'k>>,
    pub stages: usize,
    consumers: usize,
    /// How many blocks share a multiprocessor.
    pub blocks: usize,
    pub is_persistent: bool,
    pub bytes: usize,
    pub producer: FxHashSet<StmtId>,
    /// By their loop.
    pub overlaps: FxHashMap<StmtId, Overlap<'k>>,
}

/// How a loop's products run while its threads go on.
pub enum Overlap<'k> {
    Accumulated(Accumulators),
    Rotated(Rotation<'k>),
}

/// What the copy engine is told of the matrix under a tile.
pub struct TensorMap {
    pub buffer: usize,
    pub box_rows: usize,
    view: ViewInputs,
    /// The matrix's rows, its columns, and the stride of its rows.
    matrix: Prologue,
}

impl TensorMap {
    /// The extents, innermost first, and the strides of the last two. The third axis slides the matrix over its view, and
    /// ends where the view does, so no coordinate can reach other memory.
    pub fn geometry(&self, inputs: &[u64]) -> ([u64; 3], [u64; 2]) {
        let (mut matrix, mut next) = ([0; 3], 0);
        self.matrix.run(inputs, |number| (matrix[next], next) = (number, next + 1));
        let ([rows, columns, stride], ViewInputs { first, rank }) = (matrix, self.view);
        let reach = |extent: u64, stride: u64| extent.saturating_sub(1) * stride;
        let span: u64 = (first..first + rank).map(|axis| reach(inputs[axis], inputs[axis + rank])).sum();
        let slack = span.saturating_sub(reach(rows, stride) + reach(columns, 2));
        ([columns.max(1), rows.max(1), slack / WIDEST as u64 + 1], [stride, WIDEST as u64])
    }
}

/// The registers that each thread starts with, and those that each consumer then takes.
pub fn registers(threads: usize, blocks: usize) -> (usize, usize) {
    let at_launch = REGISTERS / (blocks * (threads + WARPGROUP)) / 8 * 8;
    let shared_out = (at_launch * (threads + WARPGROUP) - PRODUCER_REGISTERS * WARPGROUP) / threads / 8 * 8;
    (at_launch, shared_out.min(MAX_CONSUMER_REGISTERS))
}

/// `outermost` is the loop around the list, with the values that are defined in it.
fn find_rings<'k>(
    kernel: &'k Legal,
    list: &'k [Stmt],
    outermost: Option<(StmtId, &FxHashSet<Value>)>,
    rings: &mut Vec<Ring<'k>>,
) {
    for statement in list {
        let (id, mut inside) = (StmtId::of(statement), FxHashSet::default());
        if let Some(product) = statement.as_product() {
            let is_fixed =
                |tile: &Tile| outermost.is_some_and(|(_, inside)| !tile.values().any(|it| inside.contains(&it)));
            let (hoisted, tiles): (Vec<_>, _) =
                Stored::all(&kernel.graph, product).into_iter().partition(|it| is_fixed(it.tile));
            rings.extend(outermost.map(|(statement, _)| Ring { statement, tiles: hoisted, repeats: false }));
            rings.push(Ring { statement: id, tiles, repeats: outermost.is_some() });
        } else if outermost.is_none() && statement.is_loop() {
            each_statement(std::slice::from_ref(statement), &mut |inner| inside.extend(inner.result()));
        }
        let outermost = outermost.or(statement.is_loop().then_some((id, &inside)));
        statement.lists().for_each(|inner| with_stack(|| find_rings(kernel, inner, outermost, rings)));
    }
}

impl Ring<'_> {
    pub fn tile_count(&self) -> usize {
        self.tiles.len()
    }

    pub fn stage_bytes(&self) -> usize {
        self.tiles.iter().map(|stored| stored.bytes(stored.tile.shape[stored.inner_axis])).sum()
    }
}

impl<'k> Pipeline<'k> {
    /// `polling` lists the early loops that a thread may leave on its own after a fault.
    pub fn new(
        kernel: &'k Legal,
        early: &FxHashSet<StmtId>,
        polling: &[StmtId],
        target: &Target,
    ) -> Result<Pipeline<'k>, &'static str> {
        let mut widest = 0;
        let (mut is_aligned, mut fragments, mut overlaps) = (true, FxHashSet::default(), FxHashMap::default());
        each_statement(&kernel.body, &mut |statement| match (statement, statement.as_product()) {
            (Stmt::Tiles(op, _), Some(product)) => {
                is_aligned &= kernel.graph.constant(product.is_aligned) == Some(1);
                fragments.extend(op.fragments());
                widest = widest.max(product.right.shape[1]);
            }
            (Stmt::For(counted), _) => {
                let overlap = accumulators(kernel, counted).map(Overlap::Accumulated);
                let overlap = overlap.or_else(|| rotation(kernel, counted).map(Overlap::Rotated));
                overlaps.extend(overlap.map(|it| (StmtId::of(statement), it)));
            }
            _ => {}
        });
        if !is_aligned {
            return Err("a matrix's shape differs between blocks, or its rows or a corner may be off 16 bytes");
        }
        // A loop in the slice ends by itself, since it waits for no one.
        let producer = producer::slice(kernel, early).filter(|slice| polling.iter().all(|id| slice.contains(id)));
        let producer = producer.ok_or("which tiles are loaded, or when, depends on what threads compute")?;
        let mut rings = Vec::new();
        find_rings(kernel, &kernel.body, None, &mut rings);
        rings.retain(|ring| !ring.tiles.is_empty());

        let (layout, (_, threads)) =
            (kernel.shared_layout(), kernel.space.threads.unwrap_or_else(|| bug!("a flat kernel has tiles")));
        let maps: usize = rings.iter().map(|ring| ring.tiles.len()).sum();
        if !layout.sized.is_empty()
            || kernel.memories.len() + kernel.parameters.len() + TENSOR_MAP_WORDS * (maps + 1) > target.max_parameters
        {
            return Err("the launch sizes its shared memory, or has too many arguments");
        }
        let bytes = |repeats: bool| -> usize {
            rings.iter().filter(|ring| ring.repeats == repeats).map(|ring| ring.stage_bytes() + BARRIER_BYTES).sum()
        };
        // In a persistent kernel what is fetched once for a block has a second stage, for the next block.
        let fixed_bytes = |is_persistent: bool| match is_persistent {
            true => 2 * (bytes(false) + QUEUE_BYTES + BARRIER_BYTES),
            false => bytes(false),
        };
        let stages = |blocks: usize, is_persistent: bool| {
            let left = ((target.shared_bytes + RESERVED_BYTES) / blocks)
                .checked_sub(RESERVED_BYTES + layout.fixed_bytes + fixed_bytes(is_persistent))?;
            Some(left.checked_div(bytes(true)).unwrap_or(STAGES.1).min(STAGES.1))
        };
        let needed = SPARE_REGISTERS + fragments.iter().map(|it| kernel.memory(*it).local_bytes() / 4).sum::<usize>();
        // The assembler checks each instruction against the registers that a thread starts with.
        let fits = |blocks: &usize| {
            let (at_launch, taken) = registers(threads, *blocks);
            at_launch >= widest / 2 + INSTRUCTION_REGISTERS
                && taken >= needed
                && stages(*blocks, false) >= Some(STAGES.0)
        };
        let blocks = [3, 2].into_iter().find(fits).unwrap_or(1);
        // No thread may leave while its block has more to do, and each block of the space finds its shared memory zeroed.
        let is_persistent = !kernel.may_fault()
            && layout.fixed.is_empty()
            && !kernel.contains(|statement| matches!(statement, Stmt::Barrier(..)))
            && stages(blocks, true) >= stages(blocks, false).min(Some(STAGES.0 + 1));
        let stages = stages(blocks, is_persistent)
            .filter(|stages| *stages >= 2)
            .ok_or("two stages of its tiles do not fit in shared memory")?;
        Ok(Pipeline {
            bytes: fixed_bytes(is_persistent) + stages * bytes(true),
            is_persistent,
            rings,
            stages,
            consumers: threads,
            blocks,
            producer,
            overlaps,
        })
    }

    pub fn threads(&self) -> usize {
        self.consumers + WARPGROUP
    }

    /// The consumers wait for ever for their registers, unless the assembler gives each thread so many.
    pub fn registers_at_launch(&self) -> usize {
        let taken = registers(self.consumers, self.blocks).1;
        (taken * self.consumers + PRODUCER_REGISTERS * WARPGROUP).div_ceil(self.threads())
    }

    pub fn stages_of(&self, ring: &Ring) -> usize {
        if ring.repeats { self.stages } else { 1 + usize::from(self.is_persistent) }
    }

    /// One for each tile of each ring.
    pub fn tensor_maps(&self, kernel: &Legal) -> Vec<TensorMap> {
        let map = |stored: &Stored| {
            let MemoryKind::Global { buffer, view: Some(view) } = kernel.memory(stored.tile.memory).kind else {
                bug!("a tile is loaded from what is no argument")
            };
            let ([rows, columns], [stride, _]) =
                (stored.ordered(stored.tile.extents), stored.ordered(stored.tile.strides));
            let matrix = Prologue::new(&kernel.graph, &[rows, columns, stride]);
            TensorMap { buffer, box_rows: stored.ordered(stored.tile.shape)[0], view, matrix }
        };
        self.rings.iter().flat_map(|ring| &ring.tiles).map(map).collect()
    }
}
