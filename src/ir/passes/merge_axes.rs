//! Makes one long axis of a short last axis and the one before, where memory runs on from each row to the next.
//!
//! A row of three channels fills neither a vector nor a wide access. The merged axis does.

use crate::ir::{Builder, Kernel, MemoryKind, Renaming, Rewrite, SMALL, Space, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use std::ops::RangeInclusive;

/// The counts of a last axis that is short.
pub const SHORT_ROW: RangeInclusive<u64> = 2..=15;

struct Merger<'k>(Builder, Renaming<'k>);

impl<'k> Rewrite<'k> for Merger<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut Renaming<'k>) {
        (&mut self.0, &mut self.1)
    }
}

/// The count of the last axis, if merging pays.
fn merged_row(kernel: &Kernel) -> Option<i64> {
    let ([.., rows, columns], None) = (&kernel.space.axes[..], kernel.space.threads) else { return None };
    let width = kernel.graph.constant(columns.count).filter(|width| SHORT_ROW.contains(width))? as i64;
    let (mut running_on, mut others) = (0, 0);
    each_statement(&kernel.body, &mut |statement| {
        let Some(at) = statement.address() else { return };
        let form = kernel.graph.form(at.index);
        let (down, along) = (form.factor(rows.index), form.factor(columns.index));
        if matches!(kernel.memory(at.memory).kind, MemoryKind::Global { .. })
            && along != 0
            && along.checked_mul(width) == Some(down)
        {
            running_on += 1;
        } else if (down, along) != (0, 0) {
            others += 1;
        }
    });
    // The others become gathers, which is a loss where a row is whole vectors already.
    let pays = running_on > 0 && others <= if width % 4 == 0 { 0 } else { running_on };
    (pays && kernel.graph.range(rows.count).high * i128::from(width) <= SMALL).then_some(width)
}

/// It follows the proofs, since the last index no longer shows its range.
pub fn merge_axes(kernel: Kernel) -> Kernel {
    let (Some(width), [outer @ .., rows, columns]) = (merged_row(&kernel), &kernel.space.axes[..]) else {
        return kernel;
    };
    let (mut pass, mut space) = (Merger(Builder::new(true), Renaming::new(&kernel)), Space::default());
    pass.0.memories.clone_from(&kernel.memories);
    space.axes.extend(outer.iter().map(|axis| pass.axis(axis)));
    let (height, Merger(builder, renaming)) = (pass.value(rows.count), &mut pass);
    let count = builder.binary_by(Binary::Mul, height, width);
    let merged = builder.axis(Scalar::I64, count, count);
    space.axes.push(merged);
    // As a difference, the column cancels against the row in each address that runs on.
    let row = builder.binary_by(Binary::Div, merged.index, width);
    let row_start = builder.binary_by(Binary::Mul, row, width);
    renaming.define(rows.index, row);
    renaming.define(columns.index, builder.binary(Binary::Sub, merged.index, row_start));
    pass.list(&kernel.body);
    pass.0.finish(space, kernel.sites.clone())
}
