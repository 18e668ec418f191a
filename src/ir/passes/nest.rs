//! Chooses how a CPU runs a large launch: which axis its lanes follow, how its loops are blocked, whether its inner blocks
//! get code of their own, and whether an axis is split into rows.
//!
//! ```text
//! for i in 0..m, j in 0..n { b[j, i] = a[j, i] }                     →    lanes along i
//! for j in 0..n { for k in 0..l { s += a[k, j] } }                   →    wide blocks, a few iterations at a time
//! for i in 0..m, j in 0..n { for k in 0..l { s += a[i, k] * b[k, j] } }  →    tiles, with two rows jammed
//! ```

use super::batch::batch_row_walks;
use super::blocking::{Blocking, block_loops, spine};
use super::delinearise::{delinearise, row_length};
use super::interior::{Edge, edges, split_interior};
use crate::diagnostic::{Result, with_stack};
use crate::ir::{Address, For, Kernel, Prologue, SMALL, Stmt, Value, count_statements, each_statement};
use crate::types::Scalar;
use smallvec::SmallVec;
use std::sync::atomic::AtomicBool;

/// A launch of fewer points times iterations gains nothing from another order.
const SOME_WORK: u64 = 1 << 15;
/// A thread of a block kernel counts as so many iterations.
const THREAD_WORK: u64 = 8;
/// An axis or a loop that is shorter gains nothing from another order.
const LONG: u64 = 32;
/// Accesses that are no more bytes apart share their cache lines and their pages.
const NEAR: u64 = 64;
/// A loop is taken to make an access so many times as frequent.
const LOOP_WEIGHT: u64 = 8;
/// The most statements in a kernel that is blocked, and in one whose rows are jammed too.
const MAX_SIZES: [usize; 2] = [3000, 300];
/// Jamming doubles what a loop carries, and there are few registers.
const MAX_JAMMED_VARIABLES: usize = 2;
/// A tile's columns and iterations, and its most threads along the rows. What they share fits the first cache.
const TILE: (usize, i64, usize) = (64, 64, 16);
/// With nothing to share, a block has up to so many columns, and reads so many rows of them at once.
const STRIP: (usize, i64) = (1024, 8);

/// One way to run a launch, other than the plain one.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Interchanged,
    Blocked(Blocking),
    InteriorApart,
    InRows,
}

/// A kernel that a large launch should run in another order.
pub struct Nest {
    /// Its last axis is the best for the lanes.
    kernel: Kernel,
    kind: Kind,
    /// It gives the count of each axis, and then the bounds of the walk or the length of the row.
    sizes: Prologue,
    is_forced: bool,
}

enum Kind {
    Interchanged,
    /// With whether its axes are interchanged too.
    Walking(Walk, bool),
    Guarded(Vec<Edge>),
    /// With what the last axis's index is divided by.
    Linear(Value),
}

/// A loop that strides through memory, or that reads the same for each row of the space.
struct Walk {
    bounds: [Value; 3],
    rows_share: bool,
    jams: bool,
}

/// How many bytes an access moves for each step of `index`, if that is a constant.
pub fn stride_along(kernel: &Kernel, address: &Address, index: Value) -> Option<u64> {
    let affine = kernel.graph.affine(address.index);
    let others: Vec<Value> = affine.terms.iter().map(|(atom, _)| *atom).filter(|atom| *atom != index).collect();
    let is_hidden = kernel.graph.needed_for(&others).contains(&index);
    (!is_hidden).then(|| affine.factor(index).saturating_mul(address.scale).unsigned_abs())
}

fn global_address<'s>(kernel: &Kernel, statement: &'s Stmt) -> Option<&'s Address> {
    statement.address().filter(|address| kernel.memory(address.memory).is_global())
}

/// How often lanes along an axis would have to gather or scatter.
fn gathers(kernel: &Kernel, list: &[Stmt], axis: Value) -> u64 {
    let count = |statement: &Stmt| {
        let is_far = |address: &Address| {
            stride_along(kernel, address, axis)
                .is_none_or(|stride| stride > kernel.memory(address.memory).element_size as u64)
        };
        let inside =
            statement.lists().map(|inner| with_stack(|| gathers(kernel, inner, axis))).fold(0, u64::saturating_add);
        let own = u64::from(global_address(kernel, statement).is_some_and(is_far));
        inside.saturating_mul(if statement.is_loop() { LOOP_WEIGHT } else { 1 }).saturating_add(own)
    };
    list.iter().map(count).fold(0, u64::saturating_add)
}

fn walk_of(kernel: &Kernel, counted: &For, is_forced: bool) -> Option<Walk> {
    let (last, outer) = kernel.space.axes.split_last()?;
    let (mut strides, mut rows_share, mut carried) = (false, false, 0);
    each_statement(&counted.body, &mut |statement| {
        carried += usize::from(matches!(statement, Stmt::Set(..)));
        let Some(address) = global_address(kernel, statement) else { return };
        let along = |index: Value| stride_along(kernel, address, index);
        if along(last.index) != Some(0) && along(counted.index) != Some(0) {
            let is_near = |index: Value| along(index).is_some_and(|stride| stride <= NEAR);
            strides |= is_near(last.index) && !is_near(counted.index);
            rows_share |= outer.last().is_some_and(|rows| along(rows.index) == Some(0));
        }
    });
    let rows_share = rows_share || is_forced && !outer.is_empty();
    let jams = count_statements(&kernel.body) <= MAX_SIZES[1] && (carried <= MAX_JAMMED_VARIABLES || is_forced);
    (strides || rows_share || is_forced).then(|| Walk { bounds: counted.bounds(), rows_share, jams })
}

impl Walk {
    /// Blocks of at most about so many points.
    fn blocking(&self, counts: &[u64], points: u64) -> Blocking {
        let fitting = |count: u64, most: usize| 1 << count.clamp(1, most as u64).ilog2();
        match *counts {
            [.., rows, _] if self.rows_share && rows >= 4 => {
                let ((columns, chunk, band), jam) = (TILE, 1 + usize::from(self.jams));
                Blocking { columns, band: fitting((points / columns as u64).min(rows) / jam as u64, band), jam, chunk }
            }
            _ => {
                let columns = fitting(points.min(counts[counts.len() - 1]).max(LONG), STRIP.0);
                Blocking { columns, band: 1, jam: 1, chunk: STRIP.1 }
            }
        }
    }
}

/// A flat kernel with its walks along rows in batches, if it has any.
pub fn batch_flat(kernel: &Kernel, cancel: &AtomicBool) -> Result<Option<Kernel>> {
    let last = kernel.space.axes.last().filter(|_| kernel.space.threads.is_none());
    last.map_or(Ok(None), |axis| batch_row_walks(kernel, axis.index, cancel))
}

impl Nest {
    /// `is_forced` is for tests. It reorders whatever can be, at any size, and in tiny blocks.
    pub fn of(kernel: &Kernel, is_forced: bool) -> Option<Nest> {
        let is_unusual = |statement: &Stmt| matches!(statement, Stmt::Print(_) | Stmt::Tiles(..));
        if count_statements(&kernel.body) > MAX_SIZES[0] || kernel.contains(is_unusual) {
            return None;
        } else if kernel.space.threads.is_none() {
            let in_rows = || row_length(kernel).map(|row| Nest::new(kernel.clone(), Kind::Linear(row), is_forced));
            return Nest::of_flat(kernel, is_forced).or_else(in_rows);
        }
        // A single guard costs little as it is.
        let edges = Some(edges(kernel)).filter(|edges| edges.len() > usize::from(!is_forced))?;
        Some(Nest::new(kernel.clone(), Kind::Guarded(edges), is_forced))
    }

    fn new(kernel: Kernel, kind: Kind, is_forced: bool) -> Nest {
        let counts = kernel.space.axes.iter().map(|axis| axis.count);
        let others = match &kind {
            Kind::Walking(walk, _) => &walk.bounds[..],
            Kind::Linear(row) => std::slice::from_ref(row),
            Kind::Interchanged | Kind::Guarded(_) => &[],
        };
        let sizes = Prologue::new(&kernel.graph, &Vec::from_iter(counts.chain(others.iter().copied())));
        Nest { kernel, kind, sizes, is_forced }
    }

    fn of_flat(kernel: &Kernel, is_forced: bool) -> Option<Nest> {
        let (axes, graph) = (&kernel.space.axes, &kernel.graph);
        let last = axes.len().checked_sub(1)?;
        let long = (0..=last).rev().filter(|axis| *axis == last || graph.range(axes[*axis].count).high >= LONG.into());
        let best = long.min_by_key(|axis| gathers(kernel, &kernel.body, axes[*axis].index))?;
        let loops = spine(kernel);
        if best == last && loops.is_empty() {
            return None;
        }
        let mut reordered = kernel.clone();
        reordered.space.axes[best..].rotate_left(1);
        let stays_flat = |statement: &Stmt| {
            matches!(statement, Stmt::Atomic { .. } | Stmt::Fence)
                || statement.memories().any(|id| kernel.memory(id).is_local())
        };
        let is_blockable = !kernel.contains(stays_flat)
            && axes.iter().all(|axis| graph.range(axis.count).high <= SMALL && graph.ty(axis.index) == Scalar::I64);
        let walk =
            loops.into_iter().filter(|_| is_blockable).find_map(|counted| walk_of(&reordered, counted, is_forced));
        let kind =
            walk.map(|walk| Kind::Walking(walk, best != last)).or((best != last).then_some(Kind::Interchanged))?;
        Some(Nest::new(reordered, kind, is_forced))
    }

    /// The order for a launch on so many threads, unless the plain one is as good, and the launch's points times iterations.
    pub fn choose(&self, inputs: &[u64], threads: impl FnOnce() -> usize) -> Option<(Order, u64)> {
        let mut sizes = SmallVec::<[u64; 10]>::new();
        self.sizes.run(inputs, |size| sizes.push(size));
        let (counts, bounds) = sizes.split_at(self.kernel.space.axes.len());
        let trips = match (bounds, self.kernel.space.threads) {
            (&[start, end, step], _) => (end as i64 - start as i64).max(0) as u64 / step,
            (_, threads) => threads.map_or(1, |(_, count)| count as u64 * THREAD_WORK),
        };
        let (points, columns) = (counts.iter().fold(1u64, |all, count| all.saturating_mul(*count)), *counts.last()?);
        let work = if self.is_forced { u64::MAX } else { points.saturating_mul(trips) };
        let order = match &self.kind {
            _ if work < SOME_WORK => return None,
            Kind::Guarded(_) => Order::InteriorApart,
            Kind::Linear(_) => {
                (if self.is_forced { 1 } else { LONG }..=columns).contains(&bounds[0]).then_some(Order::InRows)?
            }
            Kind::Walking(walk, _) if self.is_forced => {
                let (band, jam) = if walk.rows_share { (2, 1 + usize::from(walk.jams)) } else { (1, 1) };
                Order::Blocked(Blocking { columns: 16, band, jam, chunk: 3 })
            }
            _ if columns < LONG && !self.is_forced => return None,
            // Each thread should get a few blocks.
            Kind::Walking(walk, _) if trips >= LONG => {
                Order::Blocked(walk.blocking(counts, points / (2 * threads() as u64)))
            }
            Kind::Interchanged | Kind::Walking(_, true) => Order::Interchanged,
            Kind::Walking(_, false) => return None,
        };
        Some((order, work))
    }

    pub fn reordered(&self, order: Order, cancel: &AtomicBool) -> Result<Kernel> {
        let batched = |kernel: Kernel| Ok(batch_flat(&kernel, cancel)?.unwrap_or(kernel));
        let blocking = match (&self.kind, order) {
            (Kind::Linear(row), _) => return batched(delinearise(&self.kernel, *row, cancel)?),
            (Kind::Guarded(edges), _) => return split_interior(&self.kernel, edges, cancel),
            (Kind::Walking(..), Order::Blocked(blocking)) => blocking,
            (Kind::Interchanged | Kind::Walking(..), _) => return batched(self.kernel.clone()),
        };
        let is_wanted = |counted: &For| walk_of(&self.kernel, counted, self.is_forced).is_some();
        let (blocked, column) = block_loops(&self.kernel, blocking, &is_wanted, cancel)?;
        Ok(batch_row_walks(&blocked, column, cancel)?.unwrap_or(blocked))
    }

    /// What `explain` says of it.
    pub fn summary(&self) -> String {
        let interchanged = "with lanes along another axis";
        match &self.kind {
            Kind::Interchanged => interchanged.into(),
            Kind::Walking(walk, is_interchanged) => {
                let blocked = match walk {
                    Walk { rows_share: true, jams: true, .. } => "in tiles, with two rows jammed",
                    Walk { rows_share: true, .. } => "in tiles",
                    _ => "in strips of columns",
                };
                if *is_interchanged { format!("{interchanged}, {blocked}") } else { blocked.into() }
            }
            Kind::Guarded(_) => "with no tests for edges in the inner blocks".into(),
            Kind::Linear(_) => "in rows, with no division of the index".into(),
        }
    }
}
