//! A matrix in aligned rows, or records under their fields' names, within the width of the screen.

use super::plot::label;
use crate::cli::terminal::{BOLD, DIM, paint, printable};
use crate::unstable::{CellKind, Column, Room, Table};
use unicode_width::UnicodeWidthStr;

const WIDEST_CELL: usize = 40;
/// What stands for the rows or columns that are left out.
const GAP: &str = "...";
/// Between two columns, in either form.
const SPACING: usize = 2;

/// What could fit a screen, with the input above it and the type and the prompt below.
pub fn room((columns, rows): (usize, usize)) -> Room {
    Room { rows: rows.saturating_sub(4), columns: columns / (1 + SPACING) }
}

fn clipped(text: &str, most: usize) -> String {
    let text = printable(text, &[]);
    if text.width() <= most {
        return text;
    }
    let fitting = text.char_indices().map(|(end, _)| &text[..end]).take_while(|start| start.width() < most);
    format!("{}…", fitting.last().unwrap_or_default())
}

/// `format!` pads by characters, which is wrong for those that are wide or combine.
fn padded(text: &str, width: usize, to_right: bool) -> String {
    let spaces = " ".repeat(width - text.width());
    if to_right { spaces + text } else { format!("{text}{spaces}") }
}

fn rounded(float: &str) -> String {
    float.parse().map(label).ok().filter(|short| short.len() < float.len() - ".0".len()).unwrap_or_else(|| float.into())
}

/// Pads floats on the right, so that their points line up once they are set to the right.
fn align_points(floats: &mut [String]) {
    let tail = |float: &str| float.find(['.', 'e']).map_or(0, |point| float.len() - point);
    let longest = floats.iter().map(|float| tail(float)).max().unwrap_or(0);
    floats.iter_mut().for_each(|float| *float += &" ".repeat(longest - tail(float)));
}

/// A column whose name and cells all have one width.
struct Strip {
    index: usize,
    width: usize,
    name: String,
    cells: Vec<String>,
}

impl Strip {
    fn new(column: &Column, rounds: bool, most: usize) -> Strip {
        let is_number = matches!(column.kind, CellKind::Integer | CellKind::Float);
        let text = |cell: &String| match column.kind {
            CellKind::Float if rounds => rounded(cell),
            // The start of a number would read as another number.
            CellKind::Integer | CellKind::Float => cell.clone(),
            CellKind::Text | CellKind::Other => clipped(cell, most),
        };
        let (name, mut cells) = (clipped(&column.name, most), Vec::from_iter(column.cells.iter().map(text)));
        if column.kind == CellKind::Float {
            align_points(&mut cells);
        }
        let width = cells.iter().map(|cell| cell.width()).fold(name.width(), usize::max);
        let cells = cells.iter().map(|cell| padded(cell, width, is_number)).collect();
        Strip { index: column.index, width, name: padded(&name, width, is_number), cells }
    }
}

/// Where the indices jump, if they do.
fn gap_in(indices: impl Iterator<Item = usize>) -> Option<usize> {
    indices.enumerate().position(|(place, index)| index != place)
}

fn width_of(strips: &[Strip]) -> usize {
    let gap = gap_in(strips.iter().map(|strip| strip.index)).map(|_| GAP.len());
    strips.iter().map(|strip| strip.width).chain(gap).map(|width| width + SPACING).sum::<usize>() - SPACING
}

/// The columns that fit `width`, and whether their floats are rounded. Digits are given up before columns are.
fn fitted(table: &Table, width: usize) -> (Vec<Strip>, bool) {
    // The first and the last column always stay, with a gap between them.
    let most = (width.saturating_sub(GAP.len() + 2 * SPACING) / table.columns.len().min(2)).clamp(4, WIDEST_CELL);
    let strips = |rounds| Vec::from_iter(table.columns.iter().map(|column| Strip::new(column, rounds, most)));
    let exact = strips(false);
    if width_of(&exact) <= width {
        return (exact, false);
    }
    let mut kept = strips(true);
    while width_of(&kept) > width && kept.len() > 2 {
        kept.remove(kept.len() / 2);
    }
    let is_rounded = kept.iter().any(|strip| exact.iter().all(|other| other.cells != strip.cells));
    (kept, is_rounded)
}

/// The lines of a table, and whether its floats are rounded.
pub fn lay_out(table: &Table, screen_width: usize) -> (String, bool) {
    let last = table.rows.len() - 1;
    let digits = table.rows[last].to_string().len();
    let margins = if table.is_matrix { "[[]]".len() } else { digits + SPACING };
    let (strips, is_rounded) = fitted(table, screen_width.saturating_sub(margins + 1));
    let across = |cell: &dyn Fn(&Strip) -> &String| {
        let mut cells = Vec::from_iter(strips.iter().map(|strip| &cell(strip)[..]));
        gap_in(strips.iter().map(|strip| strip.index)).into_iter().for_each(|place| cells.insert(place, GAP));
        cells.join(if table.is_matrix { ", " } else { "  " })
    };
    let line = |(place, index): (usize, &usize)| {
        let cells = across(&|strip| &strip.cells[place]);
        match table.is_matrix {
            true => format!("{}[{cells}]{}", if place == 0 { '[' } else { ' ' }, if place == last { ']' } else { ',' }),
            false => format!("{}  {}", paint(DIM, &format!("{index:digits$}")), cells.trim_end()),
        }
    };
    let mut lines = Vec::from_iter(table.rows.iter().enumerate().map(line));
    if let Some(place) = gap_in(table.rows.iter().copied()) {
        lines.insert(place, if table.is_matrix { format!(" {GAP},") } else { paint(DIM, GAP) });
    }
    if table.columns.iter().any(|column| !column.name.is_empty()) {
        lines.insert(0, format!("{:digits$}  {}", "", paint(BOLD, across(&|strip| &strip.name).trim_end())));
    }
    (lines.join("\n"), is_rounded)
}
