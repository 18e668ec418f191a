//! Does away with a short last axis, where memory runs on from each row to the next.
//!
//! A row of three channels fills neither a vector nor a wide access. Merged with the axis before, it does. But an access
//! that does not run on then becomes a gather, so a light kernel with one takes a whole row for a point.

use crate::ir::{Axis, Builder, Kernel, MemoryKind, Renaming, Rewrite, SMALL, Space, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use std::ops::RangeInclusive;

/// The counts of a last axis that is short.
pub const SHORT_ROW: RangeInclusive<u64> = 2..=15;
/// A light kernel has at most so many statements, and so many bytes in a row.
const LIGHT: (usize, i64) = (16, 128);

enum Way {
    Merge,
    Unroll,
}

struct Copier<'k>(Builder, Renaming<'k>);

impl<'k> Rewrite<'k> for Copier<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut Renaming<'k>) {
        (&mut self.0, &mut self.1)
    }
}

fn best_way(kernel: &Kernel, [rows, columns]: &[Axis; 2], width: i64) -> Option<Way> {
    let (mut running_on, mut others, mut is_light, mut size) = (0, 0, true, 0);
    each_statement(&kernel.body, &mut |statement| {
        size += 1;
        is_light &= size <= LIGHT.0 && !statement.is_loop();
        let Some(at) = statement.address() else { return };
        let form = kernel.graph.form(at.index);
        let (down, along) = (form.factor(rows.index), form.factor(columns.index));
        let is_global = matches!(kernel.memory(at.memory).kind, MemoryKind::Global { .. });
        if is_global && along != 0 && along.checked_mul(width) == Some(down) {
            running_on += 1;
            is_light &= (1..=LIGHT.1).contains(&down.saturating_mul(at.scale));
        } else if (down, along) != (0, 0) {
            others += 1;
        }
    });
    match others {
        _ if running_on == 0 || kernel.graph.range(rows.count).high * i128::from(width) > SMALL => None,
        0 => Some(Way::Merge),
        // Such a row is whole vectors already.
        _ if width % 4 == 0 => None,
        _ if is_light => Some(Way::Unroll),
        _ => (others <= running_on).then_some(Way::Merge),
    }
}

/// It follows the proofs, since a merged index no longer shows its range.
pub fn remove_short_rows(kernel: Kernel) -> Kernel {
    let (Some((outer, plane @ [rows, columns])), None) = (kernel.space.axes.split_last_chunk(), kernel.space.threads)
    else {
        return kernel;
    };
    let width = kernel.graph.constant(columns.count).filter(|width| SHORT_ROW.contains(width));
    let Some((width, way)) = width.and_then(|width| Some((width as i64, best_way(&kernel, plane, width as i64)?)))
    else {
        return kernel;
    };
    let (mut pass, mut space) = (Copier(Builder::new(true), Renaming::new(&kernel)), Space::default());
    pass.0.memories.clone_from(&kernel.memories);
    space.axes.extend(outer.iter().map(|axis| pass.axis(axis)));
    match way {
        Way::Unroll => {
            space.axes.push(pass.axis(rows));
            let before = pass.1.clone();
            for column in 0..width {
                pass.1.clone_from(&before);
                pass.1.define(columns.index, pass.0.int(column));
                pass.list(&kernel.body);
            }
        }
        Way::Merge => {
            let (height, Copier(builder, renaming)) = (pass.value(rows.count), &mut pass);
            let count = builder.binary_by(Binary::Mul, height, width);
            let merged = builder.axis(Scalar::I64, count, count);
            space.axes.push(merged);
            // As a difference, the column cancels against the row in each address that runs on.
            let row = builder.binary_by(Binary::Div, merged.index, width);
            let row_start = builder.binary_by(Binary::Mul, row, width);
            renaming.define(rows.index, row);
            renaming.define(columns.index, builder.binary(Binary::Sub, merged.index, row_start));
            pass.list(&kernel.body);
        }
    }
    pass.0.finish(space, kernel.sites.clone())
}
