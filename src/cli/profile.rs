//! The table that `--profile` and `:profile` print.

use super::complain;
use crate::unstable::{Cost, Profile, Row};
use std::time::Duration;

/// About three digits, in the largest of the units that the number reaches.
fn scaled(number: f64, units: &[(&str, f64)]) -> String {
    let (unit, size) = *units.iter().find(|(_, size)| number >= *size).unwrap_or(&units[units.len() - 1]);
    let number = number / size;
    format!("{number:.*} {unit}", usize::from(number < 100.0) + usize::from(number < 10.0))
}

pub fn duration(time: Duration) -> String {
    scaled(time.as_secs_f64(), &[("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)])
}

fn bytes(count: f64) -> String {
    scaled(count, &[("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0)])
}

fn rate(cost: &Cost) -> String {
    if cost.time.is_zero() { "-".into() } else { bytes(cost.bytes as f64 / cost.time.as_secs_f64()) + "/s" }
}

pub fn show(Profile { rows, uploads, downloads, waits }: Profile) {
    let total: Duration = rows.iter().map(|row| row.cost.time).sum();
    let cells = |Row { name, place, cost }: Row| {
        let share = format!("{:.1}%", 100.0 * cost.time.div_duration_f64(total.max(Duration::from_nanos(1))));
        let compiling = if cost.compiling.is_zero() { "-".into() } else { duration(cost.compiling) };
        [name, place, cost.count.to_string(), duration(cost.time), share, rate(&cost), compiling]
    };
    let header = ["kernel or call", "line", "launches", "device time", "share", "bytes a second", "compile time"];
    let table: Vec<_> = [header.map(String::from)].into_iter().chain(rows.into_iter().map(cells)).collect();
    let widths: [usize; 7] =
        std::array::from_fn(|column| table.iter().fold(0, |widest, row| widest.max(row[column].chars().count())));
    for row in table {
        let padded = |(column, (cell, width)): (usize, (&String, usize))| {
            if column < 2 { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        };
        complain(row.iter().zip(widths).enumerate().map(padded).collect::<Vec<_>>().join("  "));
    }
    for (direction, cost) in [("to", uploads), ("from", downloads)] {
        let details = format!(", of {} in {}, at {}", bytes(cost.bytes as f64), duration(cost.time), rate(&cost));
        complain(format_args!(
            "copies {direction} a GPU: {}{}",
            cost.count,
            if cost.count > 0 { &details } else { "" }
        ));
    }
    let details = format!(", for {}", duration(waits.time));
    complain(format_args!("waits for a GPU: {}{}", waits.count, if waits.count > 0 { &details } else { "" }));
}
