//! The first pass over a table: how many rows it has, and how its numbers use points and commas.

use super::cell::Marks;
use super::layout::TableLayout;
use super::numeral::{Evidence, Role};
use super::rows::Rows;
use super::source::Source;
use crate::diagnostic::Result;
use crate::formats::target::Progress;

/// A quick prescan examines this many cells, and only counts the rows after them.
pub const QUICK_CELLS: usize = 16 << 10;
pub const ALL_CELLS: usize = usize::MAX;

pub struct Prescan {
    pub rows: usize,
    /// Whether every cell was examined.
    pub is_complete: bool,
    /// The first line of separators alone between two rows.
    pub first_gap: Option<u64>,
    pub evidence: Vec<Evidence>,
    pub overall: Evidence,
}

impl Prescan {
    pub fn run(source: &Source, layout: &TableLayout, cells: usize, progress: &mut Progress) -> Result<Prescan> {
        let mut row = Rows::new(source, layout.separator)?;
        let (mut rows, mut evidence) = (0, vec![Evidence::default(); layout.widths.1]);
        let (mut is_complete, mut first_gap) = (true, None);
        while layout.next_row(&mut row)? {
            is_complete &= rows * evidence.len() < cells;
            first_gap = first_gap.or(row.gap.take().filter(|_| rows > 0));
            rows += 1;
            if is_complete {
                evidence.iter_mut().zip(row.cells()).for_each(|(evidence, cell)| *evidence = evidence.with(cell));
            } else {
                // A line too short for its separators is left to be refused, before its row is allocated.
                rows += row.skip_plain_lines(layout.widths.0.saturating_sub(1));
            }
            progress.report(row.position() / 2, source.len)?;
        }
        let overall = evidence.iter().fold(Evidence::default(), Evidence::merge);
        Ok(Prescan { rows, is_complete, first_gap, evidence, overall })
    }

    /// The roles of the marks in a column. Its own cells decide them if they can, and otherwise the other columns do.
    pub fn marks(&self, layout: &TableLayout, position: usize, is_float: bool) -> Marks {
        let role = |mark| self.evidence[position].role(mark).or(self.overall.role(mark));
        // Semicolons separate the cells where commas are decimal, and there a point may well group.
        let usual_point = if is_float && layout.separator != b';' { Role::Decimal } else { Role::Unknown };
        Marks {
            point: role(b'.').unwrap_or(usual_point),
            comma: role(b',').unwrap_or(Role::Unknown),
            spaces_group: layout.widths.1 > 1,
        }
    }

    /// Whether a cell that this prescan did not examine would have changed its evidence.
    pub fn missed(&self, position: usize, cell: &[u8]) -> bool {
        !self.is_complete && self.evidence[position].with(cell) != self.evidence[position]
    }
}
