//! CSV and TSV files, as spreadsheets and people write them.
//!
//! A load looks at the first rows to find the table, and then reads the file twice: to count the rows and see how
//! numbers are written, and to fill the array. It never holds more than a few rows of text. If a late cell casts
//! doubt on how the first ones were read, it looks at every cell and fills the array again.

mod cell;
mod columns;
mod infer;
mod layout;
mod numeral;
mod prescan;
mod rows;
mod sample;
mod save;
mod source;
mod swar;

pub use infer::describe;
pub use rows::{MAX_COLUMNS, MAX_ROW_BYTES};
pub use save::save;
pub use source::Source;

use super::errors::{FileError, TableError, TableWarning};
use super::target::{Progress, Target};
use crate::diagnostic::{Diagnostic, Result};
use crate::types::{Scalar, Type};
use columns::{Column, Kind};
use layout::TableLayout;
use prescan::{ALL_CELLS, Prescan, QUICK_CELLS};
use rows::Rows;

const CHANGED: FileError = FileError::CutShort { has_changed: true };

/// A table in a file, matched to the element type.
struct Table<'a> {
    source: &'a Source,
    layout: TableLayout,
    /// The columns of one row of the array, and the position of each in the file.
    columns: Vec<Column>,
    positions: Vec<usize>,
}

/// Numbers between spaces are tried last, since a space may also separate thousands.
pub fn load_any(mut source: Source, mut target: Target, warnings: &mut Vec<Diagnostic>) -> Result<()> {
    load(&source, target.again(), warnings).or_else(|refusal| {
        warnings.clear();
        let has_numbers_alone = columns::of(target.element).is_ok_and(|all| !all.iter().any(Column::is_text));
        let is_spaced = has_numbers_alone && !source.is_spaced && source.try_spaces()?;
        if is_spaced && load(&source, target, warnings).is_ok() { Ok(()) } else { Err(refusal) }
    })
}

pub fn load(source: &Source, mut target: Target, warnings: &mut Vec<Diagnostic>) -> Result<()> {
    let (table, rank) = (Table::find(source, target.element, target.rank)?, target.rank);
    let scan = Prescan::run(source, &table.layout, QUICK_CELLS, &mut target.progress)?;
    warnings.extend(table.warnings(&scan));
    let (storage, mut progress) = target.allocate(&[scan.rows, table.columns.len()][..rank])?;
    if storage.is_empty() { Ok(()) } else { table.fill(&scan, storage.len() / scan.rows, storage, &mut progress) }
}

impl<'a> Table<'a> {
    fn find(source: &'a Source, element: &Type, rank: usize) -> Result<Table<'a>> {
        let mut columns = columns::of(element)?;
        let cell_kind = columns::cell_kind(element, &columns, rank)?;
        if columns::has_header(element) {
            let (layout, positions) = TableLayout::by_names(source, &columns)?;
            return Ok(Table { source, layout, columns, positions });
        }
        let is_text = |index| columns.get(if cell_kind.is_some() { 0 } else { index }).is_some_and(Column::is_text);
        let mut layout = TableLayout::by_position(source, rank == 1 && cell_kind.is_some(), is_text)?;
        let (element, wanted, separator) = (element.clone(), columns.len(), layout.separator);
        match (cell_kind, layout.widths.0) {
            (Some(kind), width) if rank == 2 => columns = columns::repeated(kind, element.size(), width),
            (_, width) if width == wanted => {}
            (_, width) if width == 0 || layout.is_padded && width < wanted => layout.widths = (wanted, wanted),
            // Text would be one column, so these are bytes.
            (Some(Kind::Text(len)), width) if width == len => {
                layout = TableLayout::by_position(source, false, |_| false)?;
                columns = columns::repeated(Kind::Scalar(Scalar::U8), 1, width);
            }
            (Some(_), width) => return Err(TableError::NotOneColumn { element, width, separator }.into()),
            (None, width) => {
                // If the second row differs from the first, that is the cause.
                let mut row = Rows::new(source, separator)?;
                (0..2).try_for_each(|_| layout.next_row(&mut row).map(drop))?;
                return Err(TableError::ColumnCount { element, wanted, width }.into());
            }
        }
        Ok(Table { source, layout, positions: (0..columns.len()).collect(), columns })
    }

    fn warnings(&self, scan: &Prescan) -> impl Iterator<Item = Diagnostic> {
        let numbers = self.layout.column_numbers.map(|line| TableWarning::ColumnNumbers { line });
        let gap = scan.first_gap.filter(|_| self.columns.iter().all(Column::is_float));
        numbers.into_iter().chain(gap.map(|line| TableWarning::SeparatorsAlone { line })).map(Into::into)
    }

    /// Stores the rows `stride` bytes apart. It starts again after a full prescan if a quick one was not enough.
    fn fill(&self, scan: &Prescan, stride: usize, storage: &mut [u8], progress: &mut Progress) -> Result<()> {
        let Table { source, layout, columns, positions } = self;
        let bind = |(column, &position): (&Column, _)| {
            (column.kind, column.offset, position, scan.marks(layout, position, column.is_float()))
        };
        let bindings: Vec<_> = columns.iter().zip(positions).map(bind).collect();
        let (mut row, mut scratch) = (Rows::new(source, layout.separator)?, String::new());
        for index in 0..scan.rows {
            if !layout.next_row(&mut row)? {
                return Err(CHANGED.into());
            }
            for &(kind, offset, position, marks) in &bindings {
                let (padded, out) = (row.padded_cell(position), &mut storage[index * stride + offset..]);
                let located = |error: Diagnostic| {
                    let error = error.with(layout.place(&row, position));
                    if is_total(&row) { error.with(TableError::MayBeTotals) } else { error }
                };
                match kind {
                    Kind::Text(len) => cell::store_text(source, padded.cell(), &mut out[..len]).map_err(located)?,
                    Kind::Scalar(scalar) if cell::store_plain(padded, scalar, marks, out) => {}
                    Kind::Scalar(scalar) => match cell::parse(padded.cell(), scalar, marks, &mut scratch) {
                        Ok(bits) if !scan.missed(position, padded.cell()) => scalar.write(bits, out),
                        Err(error) if scan.is_complete => return Err(located(error.into())),
                        _ => {
                            let full = Prescan::run(source, layout, ALL_CELLS, progress)?;
                            // The storage has been allocated, so more rows than before must count as a change.
                            return self.fill(&Prescan { rows: scan.rows, ..full }, stride, storage, progress);
                        }
                    },
                }
            }
            progress.report((source.len + row.position()) / 2, source.len)?;
        }
        if scan.rows > 2 && is_total(&row) {
            return Err(TableError::Totals { line: row.line }.into());
        }
        if layout.next_row(&mut row)? { Err(CHANGED.into()) } else { Ok(()) }
    }
}

fn is_total(row: &Rows) -> bool {
    let label = row.cell(0).strip_suffix(b":").unwrap_or(row.cell(0));
    ["total", "totals", "grand total"].iter().any(|word| label.eq_ignore_ascii_case(word.as_bytes()))
        && row.width() > 1
        && !row.is_quoted(0)
}
