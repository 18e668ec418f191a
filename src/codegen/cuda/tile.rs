//! Rewrites a kernel over two axes, y and x, with one point for each thread of a flat kernel, or for each block.
//!
//! A thread whose tile lies wholly in the space runs its copies of the body in step, so that their loads come together
//! and equal ones are shared. Points are unordered, so this changes nothing. A thread on the edge runs a loop.

use super::Tiling;
use super::step::copy_in_step;
use crate::diagnostic::{Span, with_stack};
use crate::ir::{Axis, Builder, Effects, For, Interval, Kernel, Op, Renaming, Rewrite, Space, Stmt, Value, WARP};
use crate::types::Scalar::I64;
use crate::types::arithmetic::{Binary, Compare};

/// Once a kernel has so many values and statements, no further branch is given a copy for points that agree.
const MAX_VERSIONED_SIZE: usize = 4000;

struct Tiler<'k> {
    builder: Builder,
    copies: Vec<Renaming<'k>>,
    current: usize,
}

impl<'k> Rewrite<'k> for Tiler<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut Renaming<'k>) {
        (&mut self.builder, &mut self.copies[self.current])
    }
}

fn div_ceil(builder: &mut Builder, value: Value, by: usize) -> Value {
    let before = builder.binary_by(Binary::Sub, value, 1);
    let whole = builder.binary_by(Binary::Div, before, by as i64);
    builder.binary_by(Binary::Add, whole, 1)
}

impl<'k> Tiler<'k> {
    /// Whether a test has this outcome in every copy.
    fn unanimous(&mut self, old: Value, outcome: bool) -> Value {
        (0..self.copies.len()).fold(self.builder.bool(true), |all, copy| {
            self.current = copy;
            let own = self.value(old);
            let own = if outcome { own } else { self.builder.not(own) };
            self.builder.and(all, own)
        })
    }

    fn is_common(&self, old: Value) -> bool {
        let first = self.copies[0].defined(old);
        self.copies[0].from.graph.is_invariant(old) || self.copies.iter().all(|copy| copy.defined(old) == first)
    }

    /// Whether a value follows from the point alone. Neighbours mostly agree on such a test, as at an array's edge.
    fn is_positional(&self, old: Value) -> bool {
        let from = self.copies[0].from;
        let is_index = |value: Value| from.space.axes.iter().any(|axis| axis.index == value);
        from.graph.needed_for(&[old]).into_iter().all(|value| from.graph.op(value) != Op::Bound || is_index(value))
    }

    fn in_step(&mut self, list: &'k [Stmt]) {
        for statement in list {
            let accesses = |list: &[Stmt]| list.iter().any(|own| own.contains(&|inner| inner.address().is_some()));
            match statement {
                _ if !self.builder.is_reachable() => return,
                Stmt::If { test, then, otherwise, span } if self.is_common(*test) => {
                    let test = self.value(*test);
                    self.builder.begin_if(test, *span);
                    with_stack(|| self.in_step(then));
                    self.builder.begin_else();
                    with_stack(|| self.in_step(otherwise));
                    self.builder.end_if();
                }
                Stmt::If { test, then, otherwise, span }
                    if self.builder.size() < MAX_VERSIONED_SIZE && self.is_positional(*test) =>
                {
                    let arms: Vec<_> =
                        [(true, then), (false, otherwise)].into_iter().filter(|(_, arm)| accesses(arm)).collect();
                    for (outcome, arm) in &arms {
                        let all = self.unanimous(*test, *outcome);
                        self.builder.begin_if(all, *span);
                        with_stack(|| self.in_step(arm));
                        self.builder.begin_else();
                    }
                    self.one_by_one(statement);
                    arms.iter().for_each(|_| self.builder.end_if());
                }
                Stmt::For(counted)
                    if [counted.start, counted.end, counted.step].iter().all(|it| self.is_common(*it)) =>
                {
                    let (header, mut effects) = (self.header(counted), Effects::default());
                    for copy in &mut self.copies {
                        copy.add_effects(&mut self.builder, &counted.body, &mut effects);
                    }
                    let index = self.builder.begin_for(header, &effects);
                    self.copies.iter_mut().for_each(|copy| copy.define(counted.index, index));
                    with_stack(|| self.in_step(&counted.body));
                    self.builder.end_for();
                }
                _ => self.one_by_one(statement),
            }
        }
    }

    fn one_by_one(&mut self, statement: &'k Stmt) {
        copy_in_step(self, statement, self.copies.len(), |own, copy| own.current = copy);
    }

    /// Runs the body for each of some points.
    fn run_points(&mut self, template: &Renaming<'k>, points: Vec<Vec<Value>>) {
        (self.copies, self.current) = (vec![template.clone(); points.len()], 0);
        for (copy, point) in self.copies.iter_mut().zip(points) {
            template.from.space.axes.iter().zip(point).for_each(|(axis, index)| copy.define(axis.index, index));
        }
        self.in_step(&template.from.body);
    }

    /// An index that is known to be below `count`, with the range that says so.
    fn within(&mut self, index: Value, count: Value) -> Value {
        let high = self.builder.graph.range(count).high - 1;
        if self.builder.graph.range(index).high <= high.max(1 << 30) + (1 << 20) {
            index
        } else {
            self.builder.binary_by(Binary::Min, index, high as i64)
        }
    }

    /// The indices of the outer axes at `y`.
    fn unfolded(&mut self, mut y: Value, counts: &[Value]) -> Vec<Value> {
        let mut indices = Vec::new();
        for (axis, count) in counts.iter().enumerate().rev() {
            let index = if axis == 0 { y } else { self.builder.binary(Binary::Rem, y, *count) };
            indices.insert(0, self.within(index, *count));
            y = self.builder.binary(Binary::Div, y, *count);
        }
        indices
    }
}

/// The greatest y that a grid can have is below this.
pub const MAX_Y: i64 = 1 << 30;

/// The product of some counts, or [`MAX_Y`] if it is more.
fn capped_product(builder: &mut Builder, counts: &[Value]) -> Value {
    counts.iter().fold(builder.int(1), |product, count| {
        let count = builder.binary_by(Binary::Min, *count, MAX_Y);
        let product = builder.binary(Binary::Mul, product, count);
        builder.binary_by(Binary::Min, product, MAX_Y)
    })
}

pub fn tile(from: &Kernel, tiling: Tiling) -> Kernel {
    let mut tiler = Tiler { builder: Builder::new(true), copies: vec![Renaming::new(from)], current: 0 };
    tiler.builder.memories.clone_from(&from.memories);
    // The minimum changes no count, but keeps what is known of its range.
    let count = |axis: &Axis| {
        let count = tiler.value(axis.count);
        tiler.builder.binary_by(Binary::Min, count, from.graph.range(axis.index).high as i64 + 1)
    };
    let counts: Vec<Value> = from.space.axes.iter().map(count).collect();
    let (Tiling { points, rows, row_axis, shift, .. }, last) = (tiling, counts.len() - 1);
    let spacing = if tiling.adjacent { 1 } else { WARP };

    let builder = &mut tiler.builder;
    let mut tiles = counts[..last].to_vec();
    row_axis.into_iter().for_each(|axis| tiles[axis] = div_ceil(builder, tiles[axis], rows));
    let height = capped_product(builder, &tiles);
    let reach = builder.binary_by(Binary::Min, counts[last], i64::MAX / 2);
    let padded = builder.binary_by(Binary::Add, reach, shift as i64);
    let groups = div_ceil(builder, padded, points * spacing);
    let width = builder.binary_by(Binary::Mul, groups, spacing as i64);
    let width = builder.binary(Binary::Min, width, padded);
    let (y, x) = (builder.axis(I64, height, height), builder.axis(I64, width, width));
    let threads = from.space.threads.map(|(_, count)| (builder.bound(I64, Interval::new(0, count as i128 - 1)), count));
    let (group, lane) = (
        builder.binary_by(Binary::Div, x.index, spacing as i64),
        builder.binary_by(Binary::Rem, x.index, spacing as i64),
    );
    let group_size = builder.int((points * spacing) as i64);
    let column = builder.scaled_sum(group, group_size, lane);
    let column = builder.binary_by(Binary::Sub, column, shift as i64);

    let mut corner = tiler.unfolded(y.index, &tiles);
    row_axis
        .into_iter()
        .for_each(|axis| corner[axis] = tiler.builder.binary_by(Binary::Mul, corner[axis], rows as i64));
    corner.push(column);
    let mut template = tiler.copies[0].clone();
    from.space.threads.iter().zip(threads).for_each(|((old, _), (new, _))| template.define(*old, new));
    // The point of this number in the tile.
    let point = |builder: &mut Builder, number: Value| {
        let (down, along) = (
            builder.binary_by(Binary::Div, number, points as i64),
            builder.binary_by(Binary::Rem, number, points as i64),
        );
        let (mut point, spacing) = (corner.clone(), builder.int(spacing as i64));
        point[last] = builder.scaled_sum(along, spacing, point[last]);
        row_axis.into_iter().for_each(|axis| point[axis] = builder.binary(Binary::Add, point[axis], down));
        point
    };
    let is_inside = |builder: &mut Builder, point: &[Value]| {
        let tiled = row_axis.into_iter().chain([last]).map(|axis| (&point[axis], &counts[axis]));
        tiled.fold(builder.bool(true), |inside, (index, count)| {
            let (from_zero, below) =
                (builder.compare_with(Compare::Ge, *index, 0), builder.compare(Compare::Lt, *index, *count));
            let own = builder.and(from_zero, below);
            builder.and(inside, own)
        })
    };

    let (builder, span) = (&mut tiler.builder, Span::default());
    let numbers: Vec<Value> = (0..=points * rows).map(|number| builder.int(number as i64)).collect();
    let all: Vec<Vec<Value>> = numbers[..points * rows].iter().map(|number| point(builder, *number)).collect();
    if all.len() == 1 {
        tiler.run_points(&template, all);
    } else {
        let (first, far) = (builder.compare_with(Compare::Ge, column, 0), is_inside(builder, &all[all.len() - 1]));
        let is_whole = builder.and(first, far);
        builder.begin_if(is_whole, span);
        tiler.run_points(&template, all);
        tiler.builder.begin_else();
        let [start, step, end] = [numbers[0], numbers[1], numbers[points * rows]];
        // The points of a tile neither share variables nor see each other's stores.
        let number = tiler.builder.begin_for(
            For { index: start, start, end, step, inclusive: false, unroll: false, body: vec![], span },
            &Effects::default(),
        );
        let own = point(&mut tiler.builder, number);
        let inside = is_inside(&mut tiler.builder, &own);
        tiler.builder.begin_if(inside, span);
        tiler.run_points(&template, vec![own]);
        tiler.builder.end_if();
        tiler.builder.end_for();
        tiler.builder.end_if();
    }
    tiler.builder.finish(Space { axes: vec![y, x], threads, point: vec![] }, from.sites.clone())
}
