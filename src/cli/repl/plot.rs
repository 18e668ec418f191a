//! A vector as a curve, or one against another, in Braille dots: each character has two across and four down.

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

struct Canvas {
    cells: Vec<Vec<u32>>,
    /// The values at the bottom and at the top.
    range: (f64, f64),
    /// How many dots there are across.
    width: usize,
}

fn margin((bottom, top): (f64, f64)) -> usize {
    label(bottom).len().max(label(top).len())
}

impl Canvas {
    fn new(range: (f64, f64), screen: (usize, usize)) -> Canvas {
        let columns = screen.0.saturating_sub(margin(range) + 3).clamp(1, MOST_COLUMNS);
        let rows = screen.1.saturating_sub(3).clamp(2, MOST_ROWS);
        Canvas { cells: vec![vec![BLANK; columns]; rows], range, width: 2 * columns }
    }

    /// The row of dots that a value lies in.
    fn down(&self, y: f64) -> usize {
        ((1.0 - fraction(y, self.range)) * (4 * self.cells.len() - 1) as f64).round() as usize
    }

    fn set(&mut self, (across, down): (usize, usize)) {
        self.cells[down / 4][across / 2] |= DOTS[down % 4][across % 2];
    }

    fn join(&mut self, from: (usize, usize), to: (usize, usize)) {
        let steps = from.0.abs_diff(to.0).max(from.1.abs_diff(to.1)).max(1);
        for step in 0..=steps {
            let between = |from: usize, to: usize| (from * (steps - step) + to * step + steps / 2) / steps;
            self.set((between(from.0, to.0), between(from.1, to.1)));
        }
    }

    /// With its axes, and these labels under its two ends.
    fn framed(self, left: &str, right: &str) -> String {
        let (bottom, top, margin, rows) =
            (label(self.range.0), label(self.range.1), margin(self.range), self.cells.len());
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
        let curve: String = self.cells.into_iter().enumerate().map(line).collect();
        format!(
            "{curve}{:margin$}  {left} {right:>width$}",
            "",
            width = (self.width / 2).saturating_sub(left.len() + 1)
        )
    }
}

pub fn draw(samples: &Samples, screen: (usize, usize)) -> String {
    let len = samples.shape[0];
    let Some(range) = bounds((0..len).map(|at| samples.get(at))) else { return "no element is finite".into() };
    let mut canvas = Canvas::new(range, screen);
    for across in 0..canvas.width {
        // The element before joins this column to the last.
        let own = share(across, canvas.width, len);
        let from = if across > 0 { share(across - 1, canvas.width, len).end - 1 } else { 0 };
        let Some((low, high)) = bounds(own.map(|at| samples.get(at))) else { continue };
        let (low, high) = bounds([low, high, samples.get(from)].into_iter()).unwrap_or((low, high));
        canvas.join((across, canvas.down(high)), (across, canvas.down(low)));
    }
    canvas.framed("0", &(len - 1).to_string())
}

/// The points are joined if `x` only rises or only falls. Lines between points in no order would hide them.
pub fn draw_against([x, y]: &[Samples; 2], screen: (usize, usize)) -> String {
    let points =
        || (0..x.shape[0]).map(|at| Some((x.get(at), y.get(at))).filter(|(x, y)| x.is_finite() && y.is_finite()));
    let xs = || points().flatten().map(|(x, _)| x);
    let Some((span, range)) = bounds(xs()).zip(bounds(points().flatten().map(|(_, y)| y))) else {
        return if x.shape[0] == 0 { "there are no points" } else { "no point is finite" }.into();
    };
    let is_curve = xs().is_sorted_by(|a, b| a < b) || xs().is_sorted_by(|a, b| a > b);
    let (mut canvas, mut last) = (Canvas::new(range, screen), None);
    for point in points() {
        let dot =
            point.map(|(x, y)| ((fraction(x, span) * (canvas.width - 1) as f64).round() as usize, canvas.down(y)));
        if let Some(dot) = dot {
            canvas.join(last.filter(|_| is_curve).unwrap_or(dot), dot);
        }
        last = dot;
    }
    canvas.framed(&label(span.0), &label(span.1))
}
