//! Delinearisation: an axis whose index is divided into a row and a column becomes two axes, and needs no division.
//!
//! ```text
//! each p below n: load m0[p / w, p % w]    →    each i below ceil(n / w), j below w: if i * w + j < n { load m0[i, j] }
//! ```

use crate::diagnostic::{OrBug, Result, Span};
use crate::ir::{Builder, CopyMap, Kernel, Op, Rewrite, Space, Stmt, Value, copy_value, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};
use std::sync::atomic::AtomicBool;

/// What a flat kernel divides the index of its last axis by, if that is the same for a whole launch. A remainder goes first,
/// since `p / (w * h)` follows from the rows of `p % w`.
pub fn row_length(kernel: &Kernel) -> Option<Value> {
    let (graph, point, mut found) = (&kernel.graph, kernel.space.axes.last()?.index, Vec::new());
    each_statement(&kernel.body, &mut |statement| {
        if let Stmt::Let(value) = *statement
            && let Op::Binary(op @ (Binary::Div | Binary::Rem), whole, divisor) = graph.op(value)
            && whole == point
            && graph.is_invariant(divisor)
        {
            found.push((op, divisor));
        }
    });
    found.into_iter().min_by_key(|(op, _)| *op != Binary::Rem).map(|(_, divisor)| divisor)
}

struct Splitter<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    /// Of the original.
    point: Value,
    width: Value,
    /// Of the copy.
    row_and_column: [Value; 2],
}

impl<'k> Rewrite<'k> for Splitter<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.map)
    }

    fn compute(&mut self, old: Value) -> Value {
        let (graph, [row, column]) = (&self.map.from.graph, self.row_and_column);
        match graph.op(old) {
            Op::Binary(Binary::Rem, whole, divisor) if (whole, divisor) == (self.point, self.width) => column,
            Op::Binary(Binary::Div, whole, divisor) if (whole, divisor) == (self.point, self.width) => row,
            Op::Binary(Binary::Div, whole, divisor)
                if let Op::Binary(Binary::Mul, a, b) = graph.op(divisor)
                    && whole == self.point
                    && [a, b].contains(&self.width)
                    && graph.range(a).times(graph.range(b)).fits(Scalar::I64) =>
            {
                let rows = self.value(if a == self.width { b } else { a });
                self.builder.binary(Binary::Div, row, rows)
            }
            _ => copy_value(self, old),
        }
    }
}

/// The result is for launches in which `width` is positive, and no more than the count of the last axis.
pub fn delinearise(kernel: &Kernel, width: Value, cancel: &AtomicBool) -> Result<Kernel> {
    let (last, outer) = kernel.space.axes.split_last().or_bug("a row has no axis");
    let (builder, map, point) = (Builder::for_copy(kernel), CopyMap::new(kernel, cancel), last.index);
    let mut pass = Splitter { builder, map, point, width, row_and_column: [point; 2] };
    let mut space = Space { axes: outer.iter().map(|axis| pass.axis(axis)).collect(), ..Space::default() };
    let ([count, width], builder) = ([last.count, width].map(|value| pass.value(value)), &mut pass.builder);
    // These change nothing but the range.
    let width = builder.binary(Binary::Min, width, count);
    let width = builder.binary_by(Binary::Max, width, 1);
    let last_point = builder.binary_by(Binary::Sub, count, 1);
    let last_row = builder.binary(Binary::Div, last_point, width);
    let height = builder.binary_by(Binary::Add, last_row, 1);
    let [rows, columns] = [height, width].map(|count| builder.axis(Scalar::I64, count, count));
    space.axes.extend([rows, columns]);
    let start = builder.binary(Binary::Mul, rows.index, width);
    let left = builder.binary(Binary::Sub, count, start);
    let is_inside = builder.compare(Compare::Lt, columns.index, left);
    builder.begin_if(is_inside, Span::default());
    pass.map.define(point, builder.binary(Binary::Add, start, columns.index));
    pass.row_and_column = [rows.index, columns.index];
    pass.list(&kernel.body);
    pass.builder.end_if();
    pass.finish(space)
}
