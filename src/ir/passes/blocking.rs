//! Loop blocking for a CPU. It turns a flat kernel into a block kernel, whose threads go through a loop together.
//!
//! ```text
//! each j: A; for k in 0..n { B }; C    →    each block, thread j: A; for c in 0..n step 8 { for k in c..c + 8 { B }; barrier }; C
//! ```
//!
//! A CPU runs all threads up to a barrier before any goes on, so the barrier interchanges the loops. A thread may also run
//! several rows in lockstep, which is unroll-and-jam. Each point does its own operations in the same order as before.

use super::lockstep::Points;
use crate::diagnostic::{Result, Span, with_stack};
use crate::ir::{Builder, CopyMap, Effects, For, Interval, Kernel, Label, Rewrite, Scope, Space, Stmt, Value};
use crate::types::Scalar::I64;
use crate::types::arithmetic::{Binary, Compare};
use std::sync::atomic::AtomicBool;

/// Bounds within this cannot wrap when a chunk is added.
pub const BOUNDS: Interval = Interval::new(-1 << 50, 1 << 50);
const STEPS: std::ops::RangeInclusive<i128> = 1..=1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub struct Blocking {
    /// A block's threads along the last axis, and along the one before.
    pub columns: usize,
    pub band: usize,
    /// The rows that one thread runs.
    pub jam: usize,
    /// The iterations between barriers.
    pub chunk: i64,
}

fn is_blockable(kernel: &Kernel, statement: &Stmt) -> bool {
    let (graph, Stmt::For(counted)) = (&kernel.graph, statement) else { return false };
    let is_common = |bound: &Value| graph.is_invariant(*bound) && graph.range(*bound).within(BOUNDS);
    let steps = graph.number(counted.step).is_some_and(|step| STEPS.contains(&step));
    steps && !counted.inclusive && counted.bounds().iter().all(is_common) && !statement.may_leave()
}

/// The arm with the loops, if a list ends in a branch. Threads that take the other arm can leave.
fn main_arm(statement: &Stmt) -> Option<(bool, &[Stmt])> {
    let Stmt::If { then, otherwise, .. } = statement else { return None };
    let loops = |arm: &[Stmt]| arm.iter().any(|inner| inner.contains(&Stmt::is_loop));
    [(true, &then[..]), (false, &otherwise[..])].into_iter().find(|(_, arm)| loops(arm))
}

/// The loops that can be blocked: those with the same bounds for all points, which each reaches unless it has finished.
pub fn spine(kernel: &Kernel) -> Vec<&For> {
    let (mut loops, mut next) = (Vec::new(), Some(&kernel.body[..]));
    while let Some(list) = next {
        let blockable = list.iter().filter(|statement| is_blockable(kernel, statement));
        loops.extend(blockable.filter_map(|it| if let Stmt::For(counted) = it { Some(&**counted) } else { None }));
        next = list.last().and_then(main_arm).map(|(_, arm)| arm);
    }
    loops
}

struct Blocker<'k> {
    points: Points<'k>,
    kernel: &'k Kernel,
    is_wanted: &'k dyn Fn(&For) -> bool,
    chunk: i64,
    end: Label,
}

impl<'k> Blocker<'k> {
    /// Threads for which `stays` does not hold run `instead`, and have then finished.
    fn leave_unless(&mut self, stays: Value, instead: impl FnOnce(&mut Points<'k>)) {
        let (leaves, span) = (self.points.builder.not(stays), Span::default());
        self.points.builder.begin_if(leaves, span);
        instead(&mut self.points);
        self.points.builder.break_out(self.end, span);
        self.points.builder.end_if();
    }

    fn list(&mut self, list: &'k [Stmt]) {
        for (position, statement) in list.iter().enumerate() {
            match statement {
                _ if !self.points.builder.is_reachable() => return,
                Stmt::For(counted) if is_blockable(self.kernel, statement) && (self.is_wanted)(counted) => {
                    self.in_chunks(counted)
                }
                Stmt::If { test, .. }
                    if position + 1 == list.len()
                        && let Some((outcome, arm)) = main_arm(statement) =>
                {
                    let all = self.points.unanimous(*test, outcome);
                    self.leave_unless(all, |points| points.one_by_one(statement));
                    with_stack(|| self.list(arm));
                }
                _ => self.points.in_step(std::slice::from_ref(statement)),
            }
        }
    }

    fn in_chunks(&mut self, counted: &'k For) {
        let (header, mut effects) = (self.points.header(counted), self.points.effects_of_all(&counted.body));
        let (builder, span) = (&mut self.points.builder, counted.span);
        let (zero, length) = (builder.int(0), builder.binary_by(Binary::Mul, header.step, self.chunk));
        effects.synchronises = true;
        let first = builder.begin_for(For::header(header.start, header.end, length, span), &effects);
        let left = builder.binary(Binary::Sub, header.end, first);
        let length = builder.binary(Binary::Min, left, length);
        let within = builder.begin_for(For::header(zero, length, header.step, span), &effects);
        let index = builder.binary(Binary::Add, first, within);
        self.points.copies.iter_mut().for_each(|copy| copy.define(counted.index, index));
        self.points.in_step(&counted.body);
        self.points.builder.end_for();
        self.points.builder.emit(Stmt::Barrier(Scope::Block, span));
        self.points.builder.end_for();
    }
}

/// It blocks the loops of the [`spine`] that are wanted. Blocks that share columns are neighbours in the new space.
/// It also gives a thread's column in its block.
pub fn block_loops(
    kernel: &Kernel,
    Blocking { columns, band, jam, chunk }: Blocking,
    is_wanted: &dyn Fn(&For) -> bool,
    cancel: &AtomicBool,
) -> Result<(Kernel, Value)> {
    let (builder, map, axes) = (Builder::for_copy(kernel), CopyMap::new(kernel, cancel), &kernel.space.axes);
    let (mut points, height) = (Points { builder, copies: vec![map], current: 0 }, band * jam);
    let (outer, tiled) = axes.split_at(axes.len() - if height > 1 { 2 } else { 1 });
    let mut space = Space { axes: outer.iter().map(|axis| points.axis(axis)).collect(), ..Space::default() };
    let mut point: Vec<Value> = space.axes.iter().map(|axis| axis.index).collect();
    let counts: Vec<Value> = tiled.iter().map(|axis| points.value(axis.count)).collect();
    let (template, builder) = (points.copies[0].clone(), &mut points.builder);
    for (count, size) in counts.iter().rev().zip([columns, height]) {
        let blocks = builder.div_ceil(*count, size);
        space.axes.push(builder.axis(I64, blocks, blocks));
    }
    let thread = builder.thread_index(I64, columns * band);
    space.threads = Some((thread, columns * band));
    let [down, along] = builder.div_rem(thread, columns as i64);
    let within = [(along, columns), (builder.binary_by(Binary::Mul, down, jam as i64), height)];
    for (block, (offset, size)) in space.axes[outer.len()..].iter().zip(within) {
        let size = builder.int(size as i64);
        point.insert(outer.len(), builder.scaled_sum(block.index, size, offset));
    }
    let lower = |builder: &mut Builder, rows: Value| {
        let mut point = point.clone();
        point[outer.len()] = builder.binary(Binary::Add, point[outer.len()], rows);
        point
    };
    let is_inside = |builder: &mut Builder, point: &[Value]| {
        point[outer.len()..].iter().zip(&counts).fold(builder.bool(true), |inside, (index, count)| {
            let below = builder.compare(Compare::Lt, *index, *count);
            builder.and(inside, below)
        })
    };
    let numbers: Vec<Value> = (0..=jam).map(|number| builder.int(number as i64)).collect();
    let all: Vec<Vec<Value>> = numbers[..jam].iter().map(|rows| lower(builder, *rows)).collect();
    let (is_whole, end) = (is_inside(builder, &all[jam - 1]), builder.begin_block());
    let mut pass = Blocker { points, kernel, is_wanted, chunk, end };
    // The rows that are left over at the bottom run one by one.
    pass.leave_unless(is_whole, |points| {
        let header = For::header(numbers[0], numbers[jam - 1], numbers[1], Span::default());
        if jam > 1 {
            let rows = points.builder.begin_for(header, &Effects::default());
            let point = lower(&mut points.builder, rows);
            let inside = is_inside(&mut points.builder, &point);
            points.builder.begin_if(inside, Span::default());
            points.run_points(&template, vec![point]);
            points.builder.end_if();
            points.builder.end_for();
        }
    });
    pass.points.start(&template, all);
    pass.list(&kernel.body);
    pass.points.builder.end_block();
    Ok((pass.points.finish(space)?, along))
}
