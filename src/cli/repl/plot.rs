//! A vector as a curve, in Braille dots: each character has two across and four down.

use crate::cli::terminal::paint;
use crate::unstable::Samples;
use std::ops::Range;

const MOST_COLUMNS: usize = 100;
const MOST_ROWS: usize = 12;
const BLANK: u32 = 0x2800;
/// The bit of each dot, by its row and column.
const DOTS: [[u32; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// The least and the greatest of the finite numbers.
pub fn bounds(numbers: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    numbers.filter(|x| x.is_finite()).map(|x| (x, x)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// Where `x` lies between the bounds, from 0 to 1. Halving keeps the differences finite.
pub fn fraction(x: f64, (low, high): (f64, f64)) -> f64 {
    if high > low { ((x / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0)).clamp(0.0, 1.0) } else { 0.5 }
}

/// The elements that fall to part `at`, when `len` are spread over `parts`. It is never empty.
pub fn share(at: usize, parts: usize, len: usize) -> Range<usize> {
    let start = at * len / parts;
    start..((at + 1) * len / parts).max(start + 1)
}

/// In a few digits.
pub fn label(x: f64) -> String {
    match x.abs() {
        size if size < 1e7 && x.fract() == 0.0 => format!("{x}"),
        size @ 1e-3..1e7 => format!("{x:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
        _ => format!("{x:.2e}"),
    }
}

pub fn draw(samples: &Samples, screen: (usize, usize)) -> String {
    let len = samples.shape[0];
    let Some(range) = bounds((0..len).map(|at| samples.get(at))) else { return "no element is finite".into() };
    let (bottom, top) = (label(range.0), label(range.1));
    let margin = top.len().max(bottom.len());
    let (columns, rows) =
        (screen.0.saturating_sub(margin + 3).clamp(1, MOST_COLUMNS), screen.1.saturating_sub(3).clamp(2, MOST_ROWS));
    let dot_row = |x: f64| ((1.0 - fraction(x, range)) * (4 * rows - 1) as f64).round() as usize;
    let mut cells = vec![vec![BLANK; columns]; rows];
    for across in 0..2 * columns {
        // The element before joins this column to the last.
        let own = share(across, 2 * columns, len);
        let from = if across > 0 { share(across - 1, 2 * columns, len).end - 1 } else { 0 };
        let Some((low, high)) = bounds(own.map(|at| samples.get(at))) else { continue };
        let (low, high) = bounds([low, high, samples.get(from)].into_iter()).unwrap_or((low, high));
        (dot_row(high)..=dot_row(low)).for_each(|down| cells[down / 4][across / 2] |= DOTS[down % 4][across % 2]);
    }
    let line = |(row, cells): (usize, Vec<u32>)| {
        let (label, axis) = [(0, &top), (rows - 1, &bottom)]
            .into_iter()
            .find_map(|(at, label)| (at == row).then_some((&label[..], '┤')))
            .unwrap_or(("", '│'));
        format!(
            "{label:>margin$} {axis}{}\n",
            paint("36", &cells.into_iter().filter_map(char::from_u32).collect::<String>())
        )
    };
    let curve: String = cells.into_iter().enumerate().map(line).collect();
    format!("{curve}{:margin$}  0{:>width$}", "", len - 1, width = columns - 1)
}
