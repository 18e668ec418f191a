//! The first pass over a table: how many rows it has, and how its numbers use points and commas.

use super::cell::Marks;
use super::columns::Kind;
use super::layout::Layout;
use super::numeral::{Evidence, Role};
use super::rows::Rows;
use super::source::Source;
use crate::formats::Result;
use crate::formats::target::Progress;

/// A quick survey looks into this many cells, and only counts the rows after them.
const QUICK_CELLS: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Quick,
    Full,
}

pub struct Survey {
    pub rows: usize,
    /// Whether every cell was looked into.
    pub is_complete: bool,
    evidence: Vec<Evidence>,
    overall: Evidence,
}

impl Survey {
    pub fn take(source: &Source, layout: &Layout, depth: Depth, progress: &mut Progress) -> Result<Survey> {
        let mut row = Rows::new(source, layout.separator)?;
        let (mut rows, mut evidence) = (0, vec![Evidence::default(); layout.widths.1]);
        let mut is_complete = true;
        while layout.next_row(&mut row)? {
            is_complete &= depth == Depth::Full || rows * evidence.len() < QUICK_CELLS;
            rows += 1;
            if is_complete {
                evidence.iter_mut().zip(row.cells()).for_each(|(evidence, cell)| evidence.add(cell));
            } else {
                // A line too short for its separators is left to be refused, before its row is allocated.
                rows += row.skip_plain_lines(layout.widths.0.saturating_sub(1));
            }
            progress.report(row.position() / 2, source.len)?;
        }
        Ok(Survey { rows, is_complete, overall: evidence.iter().fold(Evidence::default(), Evidence::merge), evidence })
    }

    /// A column's own cells decide, or else the other columns'.
    pub fn marks(&self, layout: &Layout, position: usize, kind: Kind) -> Marks {
        let role = |mark| self.evidence.get(position).and_then(|own| own.role(mark)).or(self.overall.role(mark));
        // Semicolons separate the cells where commas are decimal, and there a point may well group.
        let is_float = matches!(kind, Kind::Scalar(scalar) if scalar.is_float());
        let usual_point = if is_float && layout.separator != b';' { Role::Decimal } else { Role::Unknown };
        Marks {
            point: role(b'.').unwrap_or(usual_point),
            comma: role(b',').unwrap_or(Role::Unknown),
            spaces_group: layout.widths.1 > 1,
        }
    }

    /// Whether a cell that this survey passed over would have told it something.
    pub fn missed(&self, position: usize, cell: &[u8]) -> bool {
        let is_news = |&known: &Evidence| {
            let mut with_cell = known;
            with_cell.add(cell);
            with_cell != known
        };
        !self.is_complete && self.evidence.get(position).is_some_and(is_news)
    }
}
