//! Finding a type for a table, for `gk describe`. The load that it suggests is tried before it is printed.

use super::Table;
use super::cell::{self, Marks};
use super::layout::{TableLayout, headed_column};
use super::numeral::{self, Notation, is_missing, is_numeric};
use super::prescan::{ALL_CELLS, Prescan, QUICK_CELLS};
use super::rows::Rows;
use super::sample::{self, Sample, SampleRow};
use super::source::{Source, lossy};
use crate::diagnostic::{Diagnostic, Result};
use crate::formats::binary::{Stored, StoredField};
use crate::formats::errors::{DtypeError, TableError};
use crate::formats::suggest::Script;
use crate::formats::target::Progress;
use crate::runtime::host_bytes;
use crate::types::Scalar;

/// What every cell of a column so far could be.
struct Candidates {
    /// Those that are left, the narrowest first, each with the marks that a load would use for it.
    scalars: Vec<(Scalar, Marks)>,
    longest: usize,
    /// Why a column of numbers has to be text.
    obstacle: Option<Diagnostic>,
}

impl Candidates {
    fn add(&mut self, cell: &[u8], place: impl Fn() -> TableError, scratch: &mut String) {
        self.longest = self.longest.max(cell::without_apostrophe(&lossy(cell)).len());
        // Postcodes and the like lose something as numbers.
        let is_code = matches!(cell, [b'0', b'0'..=b'9', ..]);
        self.scalars.retain(|&(scalar, marks)| match scalar {
            Scalar::Bool => cell::parse_bool(cell).is_some(),
            _ if is_code => false,
            Scalar::F64 => (cell::parse(cell, scalar, marks, scratch))
                .map_err(|error| self.obstacle = is_numeric(cell).then(|| Diagnostic::from(error).with(place())))
                .is_ok(),
            _ => {
                let has_fraction = matches!(numeral::notation(cell), Some(Notation::Clear { decimal: Some(_), .. }));
                !has_fraction && cell::parse(cell, scalar, marks, scratch).is_ok()
            }
        });
    }

    fn stored(&self) -> Stored {
        match self.scalars.first() {
            Some(_) if self.longest == 0 => Stored::little_endian(Scalar::F64),
            Some(&(scalar, _)) => Stored::little_endian(scalar),
            None => Stored::Bytes(self.longest),
        }
    }
}

/// Whether a cell is a number, a truth value or missing.
fn is_value(cell: &str) -> bool {
    is_numeric(cell.as_bytes()) || cell::parse_bool(cell.as_bytes()).is_some()
}

fn has_value(row: &SampleRow) -> bool {
    row.cells.iter().any(|cell| !is_missing(cell.as_bytes()) && is_value(cell))
}

/// Whether `row` is a header: it has only words, a word above a number, or years above other values.
fn is_header(row: &SampleRow, below: &[SampleRow]) -> bool {
    let under = |column| below.iter().filter_map(move |row| row.cells.get::<usize>(column));
    let (values, words): (Vec<_>, Vec<_>) =
        (0..row.cells.len()).filter(|&column| !row.cells[column].is_empty()).partition(|&it| is_value(&row.cells[it]));
    // `(3)` or `#DIV/0!` is a number that went wrong.
    let is_label = |cell: &str| !cell.contains(char::is_numeric) && !cell.starts_with('#');
    let heads_number = |&column: &usize| {
        is_label(&row.cells[column])
            && under(column).find(|it| !is_missing(it.as_bytes())).is_some_and(|it| is_value(it))
    };
    let is_year = |cell: &String| cell.parse().is_ok_and(|year: u32| (1800..2200).contains(&year));
    let heads_year = |&column: &usize| is_year(&row.cells[column]) && !under(column).any(is_year);
    values.is_empty()
        || words.iter().any(heads_number)
        || row.filled() > 1 && !below.is_empty() && values.iter().all(heads_year)
}

/// The sample with the likeliest separator, and the number of its header row.
fn find_header(samples: &[Sample], usual_separator: u8) -> (&Sample, Option<usize>) {
    let mut sample = headed_column(samples).unwrap_or_else(|| sample::most_regular(samples, usual_separator));
    // In a table of text, nothing shows that an unsplit first row is a title, so the extension's separator decides.
    if sample.rows.first().is_some_and(|row| row.cells.len() == 1 && !row.is_comment)
        && !sample.rows.iter().any(has_value)
    {
        sample = samples.iter().find(|it| it.separator == usual_separator && it.is_one_column()).unwrap_or(sample);
    }
    let rows = &sample.rows;
    // In one column a title is as full as the header, which is known only above a column of numbers.
    let is_numbers = |&first: &usize| {
        sample.common_width().0 == 1 && rows[first..].iter().all(|it| it.is_comment || is_value(&it.cells[0]))
    };
    let above_numbers = rows.iter().take(5).position(has_value).filter(is_numbers).map(|first| first.saturating_sub(1));
    let header = above_numbers.or(sample.first_full_row());
    (sample, header.filter(|&index| !rows[index].is_comment && is_header(&rows[index], &rows[index + 1..])))
}

pub fn describe(source: &mut Source, script: &mut Script) -> Result<()> {
    let samples = sample::take_all(source)?;
    let (sample, header) = find_header(&samples, source.usual_separator);
    let is_spaced = |cell: &str| !is_value(cell) && cell.split_whitespace().all(|word| is_numeric(word.as_bytes()));
    let has_spaces = header.is_some_and(|row| matches!(&sample.rows[row].cells[..], [cell] if is_spaced(cell)));
    if has_spaces && !source.is_spaced && source.try_spaces()? {
        return describe(source, script);
    }
    let source = &*source;
    let layout = match header {
        Some(index) => TableLayout::under_header(sample, index),
        None => TableLayout::by_position(source, false, |_| false)?,
    };
    let mut unwatched = |_, _| Ok(());
    let progress = &mut Progress::new(&mut unwatched);
    let scan = Prescan::run(source, &layout, ALL_CELLS, progress)?;
    let candidates = |position| {
        let with_marks = |scalar: Scalar| (scalar, scan.marks(&layout, position, scalar.is_float()));
        let scalars = [Scalar::Bool, Scalar::I64, Scalar::U64, Scalar::F64].map(with_marks).to_vec();
        Candidates { scalars, longest: 0, obstacle: None }
    };
    let mut columns: Vec<_> = (0..layout.widths.0).map(candidates).collect();
    let (mut row, mut scratch) = (Rows::new(source, layout.separator)?, String::new());
    while layout.next_row(&mut row)? {
        for (index, column) in columns.iter_mut().enumerate() {
            column.add(row.cell(index), || layout.place(&row, index), &mut scratch);
        }
    }
    if columns.is_empty() {
        return Ok(());
    }
    let fits_all = |scalar: &Scalar| columns.iter().all(|column| column.scalars.iter().any(|(left, _)| left == scalar));
    let (stored, rank) = match [Scalar::Bool, Scalar::I64, Scalar::F64].into_iter().find(fits_all) {
        Some(scalar) if header.is_none() => (Stored::little_endian(scalar), columns.len().min(2)),
        _ => {
            let name = |index: usize| if header.is_some() { layout.header[index].clone() } else { String::new() };
            let field = |(index, column): (usize, &Candidates)| StoredField {
                name: name(index),
                offset: 0,
                stored: column.stored(),
            };
            (Stored::Record { fields: columns.iter().enumerate().map(field).collect(), size: 0 }, 1)
        }
    };
    let element = script.declare(&stored, "Row").ok_or(DtypeError::TooLarge { path: "Row".into() })?;

    // The load finds the table for itself, from the type. Here it stores every row in the same place.
    let table = Table::find(source, Some(&element).filter(|it| it.size() > 0).ok_or(TableError::Unclear)?, rank)?;
    let tried = Prescan::run(source, &table.layout, QUICK_CELLS, progress)?;
    if tried.rows < scan.rows || table.layout.widths.0 != layout.widths.0 {
        return Err(TableError::Unclear.into());
    }
    table.fill(&tried, 0, &mut host_bytes(element.size() * [1, columns.len()][rank - 1])?, progress)?;
    let above = sample.rows[..header.unwrap_or(sample.rows.len())].iter().filter(|row| !row.is_comment);
    for row in above.take_while(|row| row.line < table.layout.first_line) {
        script.note(&format!("line {} is skipped as a title", row.line));
    }
    let first =
        header.or(sample.first_full_row().filter(|_| layout.header.is_empty())).map(|index| &sample.rows[index]);
    if let Some(row) =
        first.filter(|row| has_value(row) && (header.is_some() || !row.cells.iter().all(|it| is_value(it))))
    {
        let reading = if header.is_some() { "the header" } else { "data" };
        script.note(&format!("line {} is read as {reading}; a header of words alone would leave no doubt", row.line));
    }
    let doubts = table.warnings(&tried).chain(columns.into_iter().filter_map(|column| column.obstacle));
    doubts.for_each(|doubt| script.note(&doubt.to_string()));
    script.add_load(None, &element, &[tried.rows, table.columns.len()][..rank]);
    Ok(())
}
