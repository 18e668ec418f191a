//! Maps a kernel onto a GPU's grid of two axes, y and x, and gives each thread of a flat kernel a tile of points.
//!
//! ```text
//! each i below n: A(i); B(i)    →    each x: if 2 * x + 1 < n { A(2 * x); A(2 * x + 1); B(2 * x); B(2 * x + 1) }
//!                                            else { a loop over the points that are in the space }
//! ```
//!
//! The copies of the body run in lockstep, so that their loads come together and equal ones are shared. Points are
//! unordered, so this keeps the kernel's meaning.

use super::Tiling;
use super::lockstep::Points;
use crate::diagnostic::{Result, Span};
use crate::ir::{Axis, Builder, CopyMap, Effects, For, Kernel, Rewrite, Space, Value, WARP};
use crate::types::Scalar::I64;
use crate::types::arithmetic::{Binary, Compare};
use std::sync::atomic::AtomicBool;

impl Points<'_> {
    /// Clamps an index that is below `count` anyway, so that its range shows it.
    fn within(&mut self, index: Value, count: Value) -> Value {
        let high = self.builder.graph.range(count).high - 1;
        if self.builder.graph.range(index).high <= high.max(1 << 30) + (1 << 20) {
            index
        } else {
            self.builder.binary_by(Binary::Min, index, high as i64)
        }
    }

    /// Splits `y` into the indices of the outer axes.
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

pub fn tile(from: &Kernel, tiling: Tiling, cancel: &AtomicBool) -> Result<Kernel> {
    let mut tiler = Points { builder: Builder::for_copy(from), copies: vec![CopyMap::new(from, cancel)], current: 0 };
    // The minimum changes no count, but keeps what is known of its range.
    let count = |axis: &Axis| {
        let count = tiler.value(if from.graph.constant(axis.limit).is_some() { axis.limit } else { axis.count });
        tiler.builder.binary_by(Binary::Min, count, from.graph.range(axis.index).high as i64 + 1)
    };
    let counts: Vec<Value> = from.space.axes.iter().map(count).collect();
    let (Tiling { points, rows, row_axis, shift, .. }, last) = (tiling, counts.len() - 1);
    let spacing = if tiling.adjacent { 1 } else { WARP };

    let builder = &mut tiler.builder;
    let mut tiles = counts[..last].to_vec();
    row_axis.into_iter().for_each(|axis| tiles[axis] = builder.div_ceil(tiles[axis], rows));
    let height = capped_product(builder, &tiles);
    let reach = builder.binary_by(Binary::Min, counts[last], i64::MAX / 2);
    let padded = builder.binary_by(Binary::Add, reach, shift as i64);
    let groups = builder.div_ceil(padded, points * spacing);
    let width = builder.binary_by(Binary::Mul, groups, spacing as i64);
    let width = builder.binary(Binary::Min, width, padded);
    let (y, x) = (builder.axis(I64, height, height), builder.axis(I64, width, width));
    let threads = from.space.threads.map(|(_, count)| (builder.thread_index(I64, count), count));
    let [group, lane] = builder.div_rem(x.index, spacing as i64);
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
        let [down, along] = builder.div_rem(number, points as i64);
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
            let within = builder.and(from_zero, below);
            builder.and(inside, within)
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
        let number = tiler.builder.begin_for(For::header(start, end, step, span), &Effects::default());
        let indices = point(&mut tiler.builder, number);
        let inside = is_inside(&mut tiler.builder, &indices);
        tiler.builder.begin_if(inside, span);
        tiler.run_points(&template, vec![indices]);
        tiler.builder.end_if();
        tiler.builder.end_for();
        tiler.builder.end_if();
    }
    tiler.finish(Space { axes: vec![y, x], threads, point: vec![] })
}
