//! Proposes the tiles of points that each GPU thread of a flat kernel may run.
//!
//! ```text
//! y[i] += a * x[i], of f32s                  →    4 adjacent points, which make one 16-byte access
//! b[i, j] = a[i - 1, j] + a[i + 1, j]        →    4 rows of 4 points, which share their loads
//! ```

use super::batch::{Batches, other_batches};
use crate::diagnostic::with_stack;
use crate::ir::{
    Address, Affine, Axis, FLAT_BLOCK, Kernel, LONG_AXIS, Op, Stmt, Value, WARP, WIDEST, count_statements,
    each_statement,
};
use crate::types::arithmetic::{Binary, Unary};
use rustc_hash::FxHashSet;

/// The most bytes of one point that count as contiguous with the next point's.
pub const LONGEST_RUN: i64 = 128;
/// The most statements that a thread's copies of the body may have between them.
const MAX_TILED_SIZE: usize = 6000;
const ROWS: usize = 4;
/// A launch of fewer points leaves much of a GPU idle, and one point a thread is also the quickest to compile.
pub const POINTS_FOR_TILES: u64 = 1 << 16;
/// A launch of fewer points would wait for its tiles at the edge, whose rows run one after another.
pub const POINTS_FOR_ROWS: u64 = 1 << 24;
const TRANSPOSED_WIDTH: u32 = 4;
/// About how many times longer a loop is once it runs in batches.
const BATCHED_GROWTH: usize = 8;
/// The most variables that a thread's points may carry through their loops.
const MAX_CARRIED: usize = 48;
/// A point that loads more bytes than this for itself alone keeps memory busy, and more points would only take registers.
const MAX_OWN_BYTES: usize = 32;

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
    pub batches: Batches,
}

struct GlobalAccess {
    address: Address,
    /// Its index times its scale, which is its byte less the constant offset.
    bytes: Affine,
    is_store: bool,
    size: usize,
}

fn global_accesses(kernel: &Kernel) -> Vec<GlobalAccess> {
    let mut accesses = Vec::new();
    each_statement(&kernel.body, &mut |statement| {
        let Some(address) = statement.address().filter(|address| kernel.memory(address.memory).is_global()) else {
            return;
        };
        let bytes = kernel.graph.affine(address.index).times(address.scale).unwrap_or_default();
        let size = statement.result().map_or(0, |loaded| kernel.graph.ty(loaded).size());
        accesses.push(GlobalAccess { address: *address, bytes, is_store: matches!(statement, Stmt::Store(..)), size });
    });
    accesses
}

impl GlobalAccess {
    /// The distance to the next point's access along an axis, if it is short.
    fn stride(&self, index: Value) -> Option<usize> {
        Some(self.bytes.factor(index)).filter(|stride| (1..=LONGEST_RUN).contains(stride)).map(|stride| stride as usize)
    }

    /// Whether a run along an axis starts at a known place in a wide access.
    fn is_aligned(&self, kernel: &Kernel, index: Value) -> bool {
        let mut others = self.bytes.terms.iter().filter(|(atom, _)| *atom != index);
        kernel.memory(self.address.memory).align >= WIDEST && others.all(|(_, factor)| factor % WIDEST as i64 == 0)
    }

    /// How far it moves for each step along an axis, if that is the same throughout a launch.
    fn step(&self, kernel: &Kernel, index: Value) -> Option<Affine> {
        let graph = &kernel.graph;
        self.bytes.terms.iter().try_fold(Affine::default(), |step, &(atom, factor)| match graph.op(atom) {
            _ if atom == index => Some(step.shifted(factor.into())),
            Op::Binary(Binary::Mul, a, b) if a == index && graph.is_invariant(b) => step.plus(factor, &graph.affine(b)),
            Op::Binary(Binary::Mul, a, b) if b == index && graph.is_invariant(a) => step.plus(factor, &graph.affine(a)),
            _ => (!graph.needed_for(&[atom]).contains(&index)).then_some(step),
        })
    }
}

/// Whether neighbouring points along an axis load some of the same elements.
fn shares_loads(kernel: &Kernel, accesses: &[GlobalAccess], row: Value) -> bool {
    let loads = || accesses.iter().filter(|access| !access.is_store);
    let place = |load: &GlobalAccess| (load.address.memory, load.bytes.clone().shifted(load.address.offset.into()));
    let places: FxHashSet<_> = loads().map(place).collect();
    loads().take(64).any(|load| {
        let (step, (memory, start)) = (load.step(kernel, row).filter(|step| *step != Affine::default()), place(load));
        (1..ROWS as i64).filter_map(|rows| start.plus(rows, step.as_ref()?)).any(|at| places.contains(&(memory, at)))
    })
}

/// Whether a branch on loaded data has stores, which neighbouring points then cannot make together.
fn stores_by_data(kernel: &Kernel) -> bool {
    let is_store = |statement: &Stmt| matches!(statement, Stmt::Store(..));
    kernel.contains(|statement| {
        matches!(statement, Stmt::If { test, .. } if statement.contains(&is_store) && !kernel.is_positional(*test))
    })
}

/// The side of the tiles that cover a short constant axis exactly, which is 1 if there is none.
fn exact_side(kernel: &Kernel, axis: &Axis) -> Option<usize> {
    let count = kernel.graph.constant(axis.limit).filter(|count| *count <= 2 * WARP as u64)? as usize;
    [4, 3, 5, 2, 1].into_iter().find(|side| count.is_multiple_of(*side))
}

/// How many bytes a point loads that none of its neighbours does.
fn own_bytes(kernel: &Kernel, accesses: &[GlobalAccess], last: Value) -> usize {
    let graph = &kernel.graph;
    let is_along =
        |atom: Value| kernel.is_axis_index(atom) || graph.op(atom).operands().any(|it| kernel.is_axis_index(it));
    let is_next_to = |a: &GlobalAccess, b: &GlobalAccess| {
        let is_stride = |stride: Value| {
            a.bytes.terms.iter().any(|(atom, _)| is_along(*atom) && graph.op(*atom).operands().any(|it| it == stride))
        };
        let apart = a.bytes.minus(&b.bytes).filter(|_| a.address.memory == b.address.memory && !std::ptr::eq(a, b));
        apart.is_some_and(|apart| {
            let along = apart.constant + i128::from(a.address.offset) - i128::from(b.address.offset);
            apart.terms.iter().all(|(atom, _)| is_stride(*atom))
                && along.checked_rem(a.bytes.factor(last).into()).unwrap_or(along) == 0
        })
    };
    let varies = |access: &&GlobalAccess| access.bytes.factor(last) != 0;
    let loads = || accesses.iter().filter(|access| !access.is_store).filter(varies).take(256);
    loads().filter(|a| !loads().any(|b| is_next_to(a, b))).map(|access| access.size).sum()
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
            Stmt::For(counted) => counted.bounds().iter().all(is_common),
            Stmt::If { test, .. } => is_common(test),
            _ => false,
        };
        agrees && statement.lists().all(|inner| with_stack(|| loops_in_step(kernel, inner)))
    })
}

/// Whether a loop would be slower for several points at once, because it writes, or because it calls NVRTC's routine
/// for an exact quotient or root.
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
        let Stmt::Load(_, address) = statement else { return false };
        let is_counter = |value: Value| kernel.contains(|other| other.is_loop() && other.result() == Some(value));
        let is_index = |value: Value| kernel.is_axis_index(value) || is_counter(value);
        let mut sources = kernel.graph.needed_for(&[address.index]).into_iter();
        !kernel.memory(address.memory).writable
            && sources.all(|value| value != axis && (kernel.graph.op(value) != Op::Bound || is_index(value)))
    };
    kernel.contains(|statement| statement.is_loop() && statement.contains(&is_shared))
}

impl Tiling {
    /// The tilings that are worth timing, of which the first is the best guess for a large launch.
    pub fn candidates(kernel: &Kernel) -> Vec<Tiling> {
        if let Some(points) = kernel.sites.source.as_ref().and_then(|body| body.points) {
            return vec![Tiling::of_at_most(kernel, points)];
        }
        let [largest, plain] = [usize::MAX, 1].map(|points| Tiling::of_at_most(kernel, points));
        let axes = &kernel.space.axes;
        let gains = if kernel.contains(Stmt::is_loop) {
            // With few points, a kernel with loops needs a thread for each to keep the GPU busy.
            let is_long = |axis: &Axis| kernel.graph.range(axis.count).low >= LONG_AXIS;
            axes.last_chunk::<2>().is_some_and(|plane| plane.iter().all(is_long))
        } else {
            axes.last().is_some_and(|last| own_bytes(kernel, &global_accesses(kernel), last.index) <= MAX_OWN_BYTES)
        };
        let mut all = vec![if gains { largest } else { plain }];
        let parts = [2, largest.rows, 4].map(|part| Tiling::of_at_most(kernel, largest.count() / part));
        let column = Tiling { rows: largest.rows, row_axis: largest.row_axis, ..plain };
        let other_width = |tiling: Tiling| match tiling.block_width {
            _ if axes.len() == 1 || kernel.space.threads.is_some() => tiling,
            FLAT_BLOCK => Tiling { block_width: WARP as u32, ..tiling },
            _ => Tiling { block_width: FLAT_BLOCK, ..tiling },
        };
        let has_tiles = kernel.contains(|statement| matches!(statement, Stmt::Tiles(..)));
        let others = other_batches(kernel).filter(|_| !has_tiles).map(|batches| Tiling { batches, ..plain });
        let (shapes, widths) =
            ([largest].into_iter().chain(parts).chain([column, plain]), [all[0], plain].map(other_width));
        for tiling in shapes.chain(widths).chain(others) {
            all.extend(Some(tiling).filter(|tiling| !all.contains(tiling)));
        }
        all
    }

    /// Which candidate a launch of about so many points should start with. Its rows may be [short](Tiling::shortest_row).
    pub fn guess(kernel: &Kernel, candidates: &[Tiling], points: u64, has_short_rows: bool) -> usize {
        let needs_rows = |tiling: &Tiling| {
            points >= POINTS_FOR_ROWS || tiling.block_width == TRANSPOSED_WIDTH || kernel.contains(Stmt::is_loop)
        };
        let suits = |tiling: &Tiling| match tiling {
            _ if points < POINTS_FOR_TILES => tiling.count() == 1,
            Tiling { points: 2.., .. } if has_short_rows => false,
            _ => tiling.rows == 1 || needs_rows(tiling),
        };
        candidates.iter().position(suits).unwrap_or(0)
    }

    /// One of the candidates, for tests. It is the same for the same kernel.
    pub fn arbitrary(kernel: &Kernel) -> Tiling {
        let all = Tiling::candidates(kernel);
        all[kernel.graph.len() % all.len()]
    }

    /// How many points a thread has.
    pub fn count(&self) -> usize {
        self.points * self.rows
    }

    /// Along a shorter last axis, most tiles would be cut off, and so run one point at a time.
    #[inline]
    pub fn shortest_row(&self) -> u64 {
        (self.points * if self.adjacent { 1 } else { 2 * WARP }) as u64
    }

    fn of_at_most(kernel: &Kernel, most: usize) -> Tiling {
        let single = Tiling {
            points: 1,
            rows: 1,
            row_axis: None,
            adjacent: true,
            shift: 0,
            block_width: 32,
            batches: Batches::Short,
        };
        // Copies of the body that run in step would share local memory.
        let is_local = |address: &Address| kernel.memory(address.memory).is_local();
        let is_heavy = |statement: &Stmt| {
            matches!(statement, Stmt::Print(_) | Stmt::Fence) || statement.address().is_some_and(is_local)
        };
        let Some((last, outer)) =
            kernel.space.axes.split_last().filter(|_| kernel.space.threads.is_none() && !kernel.contains(is_heavy))
        else {
            return single;
        };
        let size = count_statements(&kernel.body);
        let has_loops = kernel.contains(Stmt::is_loop);
        if has_loops
            && (size * BATCHED_GROWTH > MAX_TILED_SIZE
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
        // A point that is wider than one access already has enough loads in flight, and more points would spread a warp
        // over more cache lines.
        let mut points = if stride > WIDEST {
            1
        } else {
            (WIDEST >> stride.trailing_zeros()).min(if adjacent { WIDEST } else { 4 })
        };
        if has_loops {
            let down = outer.last().is_some_and(|axis| loops_share_loads(kernel, axis.index));
            let mut rows = if down { ROWS } else { 1 };
            points = if loops_share_loads(kernel, last.index) { points.min(4) } else { 1 };
            let fitting = (MAX_TILED_SIZE / (size * BATCHED_GROWTH)).min(MAX_CARRIED / kernel.variables.len().max(1));
            shrink(&mut points, &mut rows, most.min(fitting));
            let (row_axis, adjacent) = ((rows > 1).then(|| outer.len() - 1), adjacent || points == 1);
            return Tiling { points, rows, row_axis, adjacent, ..single };
        }
        let leaps = |access: &&GlobalAccess| {
            access.stride(last.index).is_none() && access.step(kernel, last.index) != Some(Affine::default())
        };
        let transposed = outer
            .iter()
            .position(|axis| accesses.iter().filter(leaps).any(|access| access.stride(axis.index).is_some()));
        // A block spans the axis before the last, so its cache already serves that one, and the outermost axis gains
        // most.
        let shared = outer.iter().position(|axis| shares_loads(kernel, &accesses, axis.index));
        if stores_by_data(kernel) {
            points = points.min(4);
        }
        let exact = exact_side(kernel, last).filter(|_| !adjacent && points > 1);
        points = exact.unwrap_or(points);
        let row_axis = transposed.or(shared).filter(|_| points <= 8);
        let mut rows = row_axis.map_or(1, |axis| exact_side(kernel, &outer[axis]).unwrap_or(ROWS));
        shrink(&mut points, &mut rows, most.min(MAX_TILED_SIZE / size));
        let first = leader.address.offset as i128 + leader.bytes.constant;
        let shift = if adjacent { first.div_euclid(stride as i128).rem_euclid(points as i128) as usize } else { 0 };
        let adjacent = adjacent || points == 1 || exact.is_some();
        let block_width = match (transposed, shared) {
            (Some(_), _) | (_, Some(_)) if points * rows == 1 => single.block_width,
            (Some(_), _) => TRANSPOSED_WIDTH,
            (_, Some(axis)) if axis + 1 < outer.len() => 16,
            (_, Some(_)) => 64,
            _ => FLAT_BLOCK,
        };
        let row_axis = row_axis.filter(|_| rows > 1);
        Tiling { points, rows, row_axis, adjacent, shift, block_width, ..single }
    }
}
