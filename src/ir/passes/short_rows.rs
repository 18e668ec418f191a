//! Removes a short last axis, where memory is contiguous from each row to the next.
//!
//! ```text
//! each i below n, j below 3: load m0[3 * i + j]    →    each p below 3 * n: load m0[p]
//! ```
//!
//! A row of three channels fills neither a vector nor a wide access, but it does once merged with the axis before.
//! Merging turns any other access into a gather, so a small kernel that has one is unrolled over the row instead.

use crate::diagnostic::Result;
use crate::ir::{Axis, Builder, Copier, CopyMap, Kernel, Rewrite, SMALL, Space, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;

/// The counts of a last axis that is short.
pub const SHORT_ROW: RangeInclusive<u64> = 2..=15;
/// A kernel is unrolled over its row only if it has at most this many statements, and this many bytes in a row.
const LIGHT: (usize, i64) = (16, 128);

enum Strategy {
    Merge,
    Unroll,
}

fn best_strategy(kernel: &Kernel, [rows, columns]: &[Axis; 2], width: i64) -> Option<Strategy> {
    let (mut contiguous, mut others, mut is_light, mut size) = (0, 0, true, 0);
    each_statement(&kernel.body, &mut |statement| {
        size += 1;
        is_light &= size <= LIGHT.0 && !statement.is_loop();
        let Some(address) = statement.address() else { return };
        let affine = kernel.graph.affine(address.index);
        let (down, along) = (affine.factor(rows.index), affine.factor(columns.index));
        let is_global = kernel.memory(address.memory).is_global();
        if is_global && along != 0 && along.checked_mul(width) == Some(down) {
            contiguous += 1;
            is_light &= (1..=LIGHT.1).contains(&down.saturating_mul(address.scale));
        } else if (down, along) != (0, 0) {
            others += 1;
        }
    });
    match others {
        _ if contiguous == 0 || kernel.graph.range(rows.count).high * i128::from(width) > SMALL => None,
        0 => Some(Strategy::Merge),
        // Such a row is whole vectors already.
        _ if width % 4 == 0 => None,
        _ if is_light => Some(Strategy::Unroll),
        _ => (others <= contiguous).then_some(Strategy::Merge),
    }
}

/// This runs after the checks have been proved, since a merged index no longer shows its range.
pub fn remove_short_rows(kernel: Kernel, cancel: &AtomicBool) -> Result<Kernel> {
    let (Some((outer, plane @ [rows, columns])), None) = (kernel.space.axes.split_last_chunk(), kernel.space.threads)
    else {
        return Ok(kernel);
    };
    let width = kernel.graph.constant(columns.count).filter(|width| SHORT_ROW.contains(width));
    let Some((width, strategy)) =
        width.and_then(|width| Some((width as i64, best_strategy(&kernel, plane, width as i64)?)))
    else {
        return Ok(kernel);
    };
    let (mut pass, mut space) = (Copier(Builder::for_copy(&kernel), CopyMap::new(&kernel, cancel)), Space::default());

    space.axes.extend(outer.iter().map(|axis| pass.axis(axis)));
    match strategy {
        Strategy::Unroll => {
            space.axes.push(pass.axis(rows));
            let before = pass.1.clone();
            for column in 0..width {
                pass.1.clone_from(&before);
                pass.1.define(columns.index, pass.0.int(column));
                pass.list(&kernel.body);
            }
        }
        Strategy::Merge => {
            let (height, Copier(builder, map)) = (pass.value(rows.count), &mut pass);
            let count = builder.binary_by(Binary::Mul, height, width);
            let merged = builder.axis(Scalar::I64, count, count);
            space.axes.push(merged);
            // The column is written as a difference, so that it cancels against the row in each contiguous address.
            let row = builder.binary_by(Binary::Div, merged.index, width);
            let row_start = builder.binary_by(Binary::Mul, row, width);
            map.define(rows.index, row);
            map.define(columns.index, builder.binary(Binary::Sub, merged.index, row_start));
            pass.list(&kernel.body);
        }
    }
    pass.finish(space)
}
