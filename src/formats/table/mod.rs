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
mod rows;
mod sample;
mod save;
mod source;
mod survey;
mod words;

pub use infer::describe;
pub use save::save;
pub use source::Source;

use super::target::{Progress, Target};
use super::{FormatError, Result};
use crate::types::{Scalar, Type};
use columns::{Column, Kind};
use layout::Layout;
use rows::Rows;
use survey::{Depth, Survey};

const CHANGED: &str = "it changed while it was being read";

/// A table in a file, matched to the element type.
struct Table<'a> {
    source: &'a Source,
    layout: Layout,
    /// The columns of one row of the array, and the position of each in the file.
    columns: Vec<Column>,
    positions: Vec<usize>,
}

#[derive(PartialEq)]
enum Outcome {
    Filled,
    NeedsFullSurvey,
}

pub fn load(source: &Source, mut target: Target) -> Result<()> {
    let rank = target.rank;
    let (layout, columns, positions) = find_columns(source, target.element, rank)?;
    let table = Table { source, layout, columns, positions };
    let survey = Survey::take(source, &table.layout, Depth::Quick, &mut target.progress)?;
    let (storage, mut progress) = target.allocate(&[survey.rows, table.columns.len()][..rank])?;
    if !storage.is_empty() && table.fill(&survey, storage, &mut progress)? == Outcome::NeedsFullSurvey {
        let full = Survey::take(source, &table.layout, Depth::Full, &mut progress)?;
        if full.rows != survey.rows {
            fail!("{CHANGED}");
        }
        table.fill(&full, storage, &mut progress)?;
    }
    Ok(())
}

/// The table, the columns of one row of the array, and their positions in the file.
fn find_columns(source: &Source, element: &Type, rank: usize) -> Result<(Layout, Vec<Column>, Vec<usize>)> {
    let mut columns = columns::of(element)?;
    let is_named = columns::has_header(element);
    let cell_kind = if let ([only], false) = (&columns[..], is_named) { Some(only.kind) } else { None };
    if rank != 1 && (rank != 2 || cell_kind.is_none()) {
        fail!("a table is a list of rows (rank 1) or a matrix of scalars (rank 2), not rank {rank} of {element}");
    }
    if is_named {
        let (layout, positions) = Layout::by_names(source, &columns)?;
        return Ok((layout, columns, positions));
    }
    let is_text = |at: usize| columns.get(if cell_kind.is_some() { 0 } else { at }).is_some_and(Column::is_text);
    let mut layout = Layout::by_position(source, rank == 1 && cell_kind.is_some(), is_text)?;
    match (cell_kind, layout.widths.0) {
        (Some(kind), width) if rank == 2 => columns = columns::repeated(kind, element.size(), width),
        (_, 0) => layout.widths = (columns.len(), columns.len()),
        (_, width) if width == columns.len() => {}
        (None, width) if layout.is_padded && width < columns.len() => layout.widths = (columns.len(), columns.len()),
        // Text would be one column, so these are bytes.
        (Some(Kind::Text(len)), width) if width == len => {
            layout = Layout::by_position(source, false, |_| false)?;
            columns = columns::repeated(Kind::Scalar(Scalar::U8), 1, width);
        }
        (Some(_), width) => fail!(
            "it has {width} columns; load a matrix with `load::<{element}, 2>`, or name the columns with a struct{}",
            if (layout.separator, width) == (b',', 2) { " (if its commas are decimal, give it a header)" } else { "" }
        ),
        (None, width) => fail!("{element} needs {} columns, and it has {width}", columns.len()),
    }
    let positions = (0..columns.len()).collect();
    Ok((layout, columns, positions))
}

impl Table<'_> {
    fn fill(&self, survey: &Survey, storage: &mut [u8], progress: &mut Progress) -> Result<Outcome> {
        let Table { source, layout, columns, positions } = self;
        let bind =
            |(column, &at): (&Column, _)| (column.kind, column.offset, at, survey.marks(layout, at, column.kind));
        let bindings: Vec<_> = columns.iter().zip(positions).map(bind).collect();
        let (mut row, mut scratch) = (Rows::new(source, layout.separator)?, String::new());
        for out in storage.chunks_exact_mut(storage.len() / survey.rows) {
            if !layout.next_row(&mut row)? {
                fail!("{CHANGED}");
            }
            for &(kind, offset, position, marks) in &bindings {
                let (window, out) = (row.window(position), &mut out[offset..]);
                let located = |error: FormatError| {
                    let hint = if is_total(&row) { "; if this is a row of totals, remove it" } else { "" };
                    FormatError(format!("{}: {error}{hint}", layout.place(&row, position)))
                };
                match kind {
                    Kind::Text(room) => cell::store_text(source, window.cell(), &mut out[..room]).map_err(located)?,
                    Kind::Scalar(scalar) if cell::store_plain(window, scalar, marks, out) => {}
                    Kind::Scalar(_) if survey.missed(position, window.cell()) => return Ok(Outcome::NeedsFullSurvey),
                    Kind::Scalar(scalar) => match cell::parse(window.cell(), scalar, marks, &mut scratch) {
                        Ok(bits) => scalar.write(bits, out),
                        Err(_) if !survey.is_complete => return Ok(Outcome::NeedsFullSurvey),
                        Err(error) => return Err(located(error)),
                    },
                }
            }
            progress.report((source.len + row.position()) / 2, source.len)?;
        }
        if survey.rows > 2 && is_total(&row) {
            fail!("line {} looks like a row of totals; remove it, or put its label in quotes if it is data", row.line);
        }
        if layout.next_row(&mut row)? {
            fail!("{CHANGED}");
        }
        Ok(Outcome::Filled)
    }
}

fn is_total(row: &Rows) -> bool {
    let label = row.cell(0).strip_suffix(b":").unwrap_or(row.cell(0));
    ["total", "totals", "grand total"].iter().any(|word| label.eq_ignore_ascii_case(word.as_bytes()))
        && row.width() > 1
        && !row.is_quoted(0)
}
