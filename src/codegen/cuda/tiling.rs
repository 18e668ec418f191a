//! Chooses which points of a flat kernel each thread runs.

use super::wide::{LONGEST_RUN, WIDEST};
use crate::diagnostic::with_stack;
use crate::ir::{Address, Form, Kernel, MemoryKind, Op, Stmt, Value, each_statement};
use crate::types::arithmetic::{Binary, Unary};

/// The most statements that a thread's copies of the body may have between them.
const MAX_TILED_SIZE: usize = 6000;
const ROWS: usize = 4;
/// About how many times longer a loop is once it runs in batches.
const BATCHED_GROWTH: usize = 8;
/// The most variables that a thread's points may carry through their loops.
const MAX_CARRIED: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    /// How many points a thread has along the last axis, and along `row_axis`.
    pub points: usize,
    pub rows: usize,
    pub row_axis: Option<usize>,
    /// Whether a thread's points are adjacent, for wide accesses. Otherwise they lie a warp apart.
    pub adjacent: bool,
    /// How many points before the axis the first thread's points start, so that they are aligned.
    pub shift: usize,
    /// The most threads along x in a block. Narrow blocks keep neighbouring rows in one cache.
    pub block_width: u32,
}

/// An access to global memory.
struct Access {
    at: Address,
    /// Its byte, but for the constant.
    bytes: Form,
    is_store: bool,
}

fn global_accesses(kernel: &Kernel) -> Vec<Access> {
    let mut accesses = Vec::new();
    each_statement(&kernel.body, &mut |statement| {
        let Some(at) =
            statement.address().filter(|at| matches!(kernel.memory(at.memory).kind, MemoryKind::Global { .. }))
        else {
            return;
        };
        let bytes = kernel.graph.form(at.index).times(at.scale).unwrap_or_default();
        accesses.push(Access { at: *at, bytes, is_store: matches!(statement, Stmt::Store(..)) });
    });
    accesses
}

impl Access {
    /// The distance to the next point's access along an axis, if it is short.
    fn stride(&self, index: Value) -> Option<usize> {
        Some(self.bytes.factor(index)).filter(|stride| (1..=LONGEST_RUN).contains(stride)).map(|stride| stride as usize)
    }

    /// Whether a run along an axis starts at a known place in a wide access.
    fn is_aligned(&self, kernel: &Kernel, index: Value) -> bool {
        let mut others = self.bytes.terms.iter().filter(|(atom, _)| *atom != index);
        kernel.memory(self.at.memory).align >= WIDEST && others.all(|(_, factor)| factor % WIDEST as i64 == 0)
    }
}

/// Whether neighbouring points along an axis load some of the same elements.
fn shares_loads(kernel: &Kernel, accesses: &[Access], row: Value) -> bool {
    let depends_on_row = |atom: Value| atom == row || kernel.graph.op(atom).operands().any(|operand| operand == row);
    let row_terms = |access: &Access| {
        access.bytes.terms.iter().copied().filter(|(atom, _)| depends_on_row(*atom)).collect::<Vec<_>>()
    };
    let loads = || accesses.iter().filter(|access| !access.is_store && !row_terms(access).is_empty());
    let is_other_row = |a: &Access, b: &Access| {
        let apart = a.bytes.minus(&b.bytes).filter(|_| a.at.memory == b.at.memory && row_terms(a) == row_terms(b));
        apart.is_some_and(|apart| {
            !apart.terms.is_empty() && apart.terms.iter().all(|(atom, _)| kernel.graph.is_invariant(*atom))
        })
    };
    loads().take(64).any(|a| loads().any(|b| is_other_row(a, b)))
}

/// Halves a tile until it has at `most` so many points.
fn shrink(points: &mut usize, rows: &mut usize, most: usize) {
    while *points * *rows > most.max(1) {
        *(if *rows > 1 { &mut *rows } else { &mut *points }) /= 2;
    }
}

/// Whether all points go through the loops of a list together.
fn loops_in_step(kernel: &Kernel, list: &[Stmt]) -> bool {
    let is_common = |value: &Value| kernel.graph.is_invariant(*value);
    list.iter().filter(|statement| statement.contains(&Stmt::is_loop)).all(|statement| {
        let agrees = match statement {
            Stmt::For(counted) => [counted.start, counted.end, counted.step].iter().all(is_common),
            Stmt::If { test, .. } => is_common(test),
            _ => false,
        };
        agrees && statement.lists().all(|inner| with_stack(|| loops_in_step(kernel, inner)))
    })
}

/// Whether a loop does what is slower for several points at once: it writes, or it needs NVRTC's routine for an exact
/// quotient or root.
fn loops_resist_tiles(kernel: &Kernel) -> bool {
    let resists = |statement: &Stmt| match statement {
        Stmt::Let(value) if kernel.graph.ty(*value).is_float() => {
            matches!(kernel.graph.op(*value), Op::Binary(Binary::Div | Binary::Rem, ..) | Op::Unary(Unary::Sqrt, _))
        }
        _ => matches!(statement, Stmt::Store(..) | Stmt::Atomic { .. }),
    };
    kernel.contains(|statement| statement.is_loop() && statement.contains(&resists))
}

/// Whether a loop loads something that is the same all along an axis.
fn loops_share_loads(kernel: &Kernel, axis: Value) -> bool {
    let is_shared = |statement: &Stmt| {
        let Stmt::Load(_, at) = statement else { return false };
        let is_counter = |value: Value| kernel.contains(|own| own.is_loop() && own.result() == Some(value));
        let is_index = |value: Value| kernel.space.axes.iter().any(|own| own.index == value) || is_counter(value);
        let mut sources = kernel.graph.needed_for(&[at.index]).into_iter();
        !kernel.memory(at.memory).writable
            && sources.all(|value| value != axis && (kernel.graph.op(value) != Op::Bound || is_index(value)))
    };
    kernel.contains(|statement| statement.is_loop() && statement.contains(&is_shared))
}

impl Tiling {
    /// Without points to spare, a kernel with loops needs a thread for each to keep the GPU busy.
    pub fn choose(kernel: &Kernel, has_points_to_spare: bool) -> Tiling {
        let single = Tiling { points: 1, rows: 1, row_axis: None, adjacent: true, shift: 0, block_width: 32 };
        // Copies of the body that run in step would share local memory.
        let is_local = |at: &Address| matches!(kernel.memory(at.memory).kind, MemoryKind::Local(_));
        let is_heavy = |statement: &Stmt| {
            matches!(statement, Stmt::Print(_) | Stmt::Fence) || statement.address().is_some_and(is_local)
        };
        let Some((last, outer)) =
            kernel.space.axes.split_last().filter(|_| kernel.space.threads.is_none() && !kernel.contains(is_heavy))
        else {
            return single;
        };
        let mut size = 0;
        each_statement(&kernel.body, &mut |_| size += 1);
        let has_loops = kernel.contains(Stmt::is_loop);
        if has_loops
            && (!has_points_to_spare
                || size * BATCHED_GROWTH > MAX_TILED_SIZE
                || loops_resist_tiles(kernel)
                || !loops_in_step(kernel, &kernel.body))
        {
            return single;
        }
        let accesses = global_accesses(kernel);
        let contiguous = accesses.iter().filter_map(|access| Some((access, access.stride(last.index)?)));
        let Some((leader, stride)) = contiguous.max_by_key(|(access, stride)| (*stride, access.is_store)) else {
            return single;
        };
        let adjacent = leader.is_aligned(kernel, last.index);
        // Points that are each wider than an access have enough in flight, and more would spread a warp over more lines.
        let mut points = if stride > WIDEST {
            1
        } else {
            (WIDEST >> stride.trailing_zeros()).min(if adjacent { WIDEST } else { 4 })
        };
        if has_loops {
            let down = outer.last().is_some_and(|axis| loops_share_loads(kernel, axis.index));
            let mut rows = if down { ROWS } else { 1 };
            points = if loops_share_loads(kernel, last.index) { points.min(4) } else { 1 };
            shrink(
                &mut points,
                &mut rows,
                (MAX_TILED_SIZE / (size * BATCHED_GROWTH)).min(MAX_CARRIED / kernel.variables.len().max(1)),
            );
            let (row_axis, adjacent) = ((rows > 1).then(|| outer.len() - 1), adjacent || points == 1);
            return Tiling { points, rows, row_axis, adjacent, ..single };
        }
        let transposed = outer.iter().position(|axis| {
            accesses.iter().any(|access| access.stride(axis.index).is_some() && access.stride(last.index).is_none())
        });
        // A block covers the axis before the last, and its cache serves that one. So the outermost gains most.
        let shared = outer.iter().position(|axis| shares_loads(kernel, &accesses, axis.index));
        let mut rows = if transposed.or(shared).is_some() && points <= 8 { ROWS } else { 1 };
        shrink(&mut points, &mut rows, MAX_TILED_SIZE / size);
        let adjacent = adjacent || points == 1;
        let first = leader.at.offset as i128 + leader.bytes.constant;
        let shift = if adjacent { first.div_euclid(stride as i128).rem_euclid(points as i128) as usize } else { 0 };
        let block_width = match (transposed, shared) {
            (Some(_), _) => 4,
            (_, Some(axis)) if axis + 1 < outer.len() => 16,
            (_, Some(_)) => 64,
            _ => super::FLAT_BLOCK,
        };
        Tiling { points, rows, row_axis: transposed.or(shared).filter(|_| rows > 1), adjacent, shift, block_width }
    }
}
