//! Finding a type for a table, for `gk describe`.

use super::cell::{self, Marks};
use super::columns::Kind;
use super::layout::{Layout, headed_column};
use super::numeral::{self, Form, is_numeric};
use super::rows::Rows;
use super::sample::{self, Sample};
use super::source::{Source, lossy};
use super::survey::{Depth, Survey};
use crate::formats::Result;
use crate::formats::binary::{Stored, StoredArray, StoredField};
use crate::formats::suggest::Script;
use crate::formats::target::Progress;
use crate::types::Scalar;

/// What every cell of a column so far could be.
#[derive(Clone)]
struct Candidates {
    /// Those that are left, the narrowest first, each with the marks that a load would use for it.
    scalars: Vec<(Scalar, Marks)>,
    longest: usize,
    /// Why a column of numbers has to be text.
    obstacle: Option<String>,
}

impl Candidates {
    fn add(&mut self, cell: &[u8], place: impl Fn() -> String, scratch: &mut String) {
        self.longest = self.longest.max(cell::without_apostrophe(&lossy(cell)).len());
        // Postcodes and the like lose something as numbers.
        let is_code = matches!(cell, [b'0', b'0'..=b'9', ..]);
        self.scalars.retain(|&(scalar, marks)| match scalar {
            Scalar::Bool => cell::parse_bool(cell).is_some(),
            _ if is_code => false,
            Scalar::F64 => {
                let error = cell::parse(cell, scalar, marks, scratch).err();
                if let Some(error) = error.as_ref().filter(|_| is_numeric(cell)) {
                    self.obstacle = Some(format!("{}: {error}", place()));
                }
                error.is_none()
            }
            _ => {
                let has_fraction = matches!(numeral::form(cell), Some(Form::Clear { decimal: Some(_), .. }));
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

/// The header is the first full row, if it has only words, or a word above a number.
fn find_header(sample: &Sample) -> Option<usize> {
    let is_value = |cell: &String| is_numeric(cell.as_bytes()) || cell::parse_bool(cell.as_bytes()).is_some();
    let mut at = sample.first_full_row()?;
    if sample.common_width().0 == 1 {
        // In one column a title is as full as the header.
        let first_value = sample.rows.iter().position(|row| row.cells.iter().any(is_value));
        at = first_value.filter(|&first| first <= 4).map_or(at, |first| first.saturating_sub(1));
    }
    let row = sample.rows.get(at).filter(|row| !row.is_comment)?;
    let below = sample.rows.get(at + 1).map_or(&[][..], |row| &row.cells);
    let heads_number =
        row.cells.iter().zip(below).any(|(cell, below)| !is_value(cell) && !below.is_empty() && is_value(below));
    (heads_number || row.cells.iter().all(|cell| cell.is_empty() || !is_value(cell))).then_some(at)
}

fn find_table(source: &Source) -> Result<(Layout, bool)> {
    let samples = sample::take_all(source)?;
    let sample = headed_column(&samples).map_or_else(|| sample::most_regular(&samples, source.usual_separator), Ok)?;
    Ok(match find_header(sample) {
        Some(at) => (Layout::under_header(sample, at), true),
        None => (Layout::by_position(source, false, |_| false)?, false),
    })
}

pub fn describe(source: &Source, script: &mut Script) -> Result<()> {
    let (layout, has_header) = find_table(source)?;
    let survey = Survey::take(source, &layout, Depth::Full, &mut Progress::new(&mut |_, _| true))?;
    let candidates = |position| {
        let with_marks = |scalar| (scalar, survey.marks(&layout, position, Kind::Scalar(scalar)));
        let scalars = [Scalar::Bool, Scalar::I64, Scalar::U64, Scalar::F64].map(with_marks).to_vec();
        Candidates { scalars, longest: 0, obstacle: None }
    };
    let mut columns: Vec<_> = (0..layout.widths.0).map(candidates).collect();
    let (mut row, mut scratch) = (Rows::new(source, layout.separator)?, String::new());
    while layout.next_row(&mut row)? {
        for (at, column) in columns.iter_mut().enumerate() {
            column.add(row.cell(at), || layout.place(&row, at), &mut scratch);
        }
    }
    columns.iter().filter_map(|column| column.obstacle.as_ref()).for_each(|obstacle| script.note(obstacle));
    if columns.is_empty() {
        return Ok(());
    }
    let fits_all = |scalar: &Scalar| columns.iter().all(|column| column.scalars.iter().any(|(left, _)| left == scalar));
    let (element, shape) = match [Scalar::Bool, Scalar::I64, Scalar::F64].into_iter().find(fits_all) {
        Some(scalar) if !has_header && columns.len() == 1 => (Stored::little_endian(scalar), vec![survey.rows]),
        Some(scalar) if !has_header => (Stored::little_endian(scalar), vec![survey.rows, columns.len()]),
        _ => {
            let name = |at| layout.header.get(at).filter(|_| has_header).cloned().unwrap_or_default();
            let field =
                |(at, column): (usize, &Candidates)| StoredField { name: name(at), offset: 0, stored: column.stored() };
            (Stored::Record { fields: columns.iter().enumerate().map(field).collect(), size: 0 }, vec![survey.rows])
        }
    };
    script.add(None, &StoredArray { element, shape, fortran_order: false });
    Ok(())
}
