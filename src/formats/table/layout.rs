//! Finding the table in a file: its separator, its header, and where its data starts.

use super::cell::parse_bool;
use super::columns::Column;
use super::numeral::is_numeric;
use super::rows::Rows;
use super::sample::{self, Sample, SampleRow};
use super::source::{Source, lossy};
use crate::diagnostic::{Diagnostic, Result};
use crate::formats::errors::TableError;
use crate::formats::names::Names;

/// How far below a title that reads like a header the real one may be.
const MAX_TITLE_ROWS: usize = 3;

pub struct TableLayout {
    pub separator: u8,
    /// The first line that may hold data.
    pub first_line: u64,
    /// The columns' names; none if there is no header.
    pub header: Vec<String>,
    /// The number of cells that each row must have, and the number that it may fill.
    pub widths: (usize, usize),
    /// Whether the rows end with separators that open no column.
    pub is_padded: bool,
    /// Whether a row of `""` is data. It is how one column's missing value, or a row of empty text, is saved.
    pub keeps_quoted_blanks: bool,
    /// The line of a first row `0,1,2` above decimals, which is read as data but may be pandas's header.
    pub column_numbers: Option<u64>,
}

impl TableLayout {
    /// The table under row number `index` of the sample.
    pub fn under_header(sample: &Sample, index: usize) -> TableLayout {
        let header = &sample.rows[index];
        TableLayout {
            separator: sample.separator,
            first_line: header.line + 1,
            header: header.cells.clone(),
            widths: (header.used_width(), header.cells.len()),
            is_padded: sample.rows[index + 1..].iter().all(|row| row.cells.len() > header.cells.len()),
            keeps_quoted_blanks: header.cells.len() == 1,
            column_numbers: None,
        }
    }

    /// The table whose header names every one of `columns`, and the position of each in it.
    pub fn by_names(source: &Source, columns: &[Column]) -> Result<(TableLayout, Vec<usize>)> {
        let samples = sample::take_all(source)?;
        let headers = samples.iter().filter_map(|sample| Some((sample, best_header(sample, columns)?)));
        let best = headers.max_by_key(|&(sample, (index, matches))| {
            let width = sample.rows[index].cells.len();
            let alike = sample.rows[index..].iter().filter(|row| row.cells.len() == width).count();
            (matches, width > 1, alike, sample.separator == source.usual_separator)
        });
        let Some((sample, (index, _))) = best else { return Err(no_header(source, &samples, columns).into()) };
        let mut layout = TableLayout::under_header(sample, index);
        layout.keeps_quoted_blanks |= columns.iter().all(Column::is_text) && columns.len() == layout.widths.1;
        let (cells, line) = (&sample.rows[index].cells, sample.rows[index].line);
        let names = Names::new(cells);
        let position = |Column { name, .. }: &Column| {
            let found = names.find(name).map_err(|error| error.with(TableError::OnLine { line }))?;
            Ok(found.ok_or_else(|| TableError::NoSuchColumn { field: name.clone(), line, cells: cells.clone() })?)
        };
        Ok((layout, columns.iter().map(position).collect::<Result<_>>()?))
    }

    /// The table whose columns go by position. `is_text` tells which hold text, where a header looks like any other row.
    pub fn by_position(
        source: &Source,
        wants_one_column: bool,
        is_text: impl Fn(usize) -> bool,
    ) -> Result<TableLayout> {
        let samples = sample::take_all(source)?;
        let mut sample = sample::most_regular(&samples, source.usual_separator);
        if wants_one_column {
            sample = headed_column(&samples).filter(|_| !is_text(0)).unwrap_or(sample);
        }
        let (width, _) = sample.common_width();
        let has_numbers = !(0..width).all(&is_text);
        let is_heading = |row: &&SampleRow| has_numbers && is_heading(row, width, &is_text);
        let mut headings = sample.rows.iter().take_while(is_heading).count();
        if headings == sample.rows.len() {
            // With no numbers at all, let the load say what is wrong with the first row under the header.
            headings = headings.min(1);
        }
        let (headings, data) = sample.rows.split_at(headings);
        let header = headings.last().filter(|row| row.cells.len() == width && !row.is_comment);
        let first = data.first().filter(|_| header.is_none());
        // `DataFrame(matrix).to_csv` starts with `,0,1,2`, or with `0,1,2` if it leaves the index out.
        if first.is_some_and(|row| row.cells[0].is_empty() && counts_up(&row.cells[1..])) {
            return Err(TableError::PandasHeader.into());
        }
        let is_numbered = |row: &&SampleRow| row.cells.len() > 1 && counts_up(&row.cells) && has_decimals(data);
        let width = data.first().or(header).map_or(0, |row| row.cells.len());
        // One separator at the end of every row opens no column.
        let is_padded = has_numbers && width > 1 && data.iter().chain(header).all(|row| row.used_width() < width);
        let used = width - usize::from(is_padded);
        Ok(TableLayout {
            separator: sample.separator,
            first_line: headings.last().map_or(sample.first_line, |row| row.line + 1),
            header: header.map(|row| row.cells.clone()).unwrap_or_default(),
            widths: (used, used),
            is_padded,
            keeps_quoted_blanks: width <= 1 || !has_numbers,
            column_numbers: first.filter(is_numbered).map(|row| row.line),
        })
    }

    /// Moves to the next row of data and checks its cells' number and quotes. False at the end.
    #[inline]
    pub fn next_row(&self, row: &mut Rows) -> Result<bool> {
        let (least, most) = self.widths;
        while row.advance()? {
            if row.line < self.first_line || row.cell(0).starts_with(b"#") && self.is_comment(row) {
                continue;
            }
            if row.is_blank() && !(self.keeps_quoted_blanks && row.is_quoted(0)) {
                row.gap = row.gap.or((row.width() > 1).then_some(row.line));
                continue;
            }
            if let Some(column) = row.stray_quote {
                return Err(Diagnostic::from(TableError::StrayQuote).with(self.place(row, column)));
            }
            if !(least..=most).contains(&row.width()) {
                self.check_width(row)?;
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// A full row that starts with `#` is data, such as a colour or a rank.
    fn is_comment(&self, row: &Rows) -> bool {
        let is_alone = row.cells().skip(1).all(<[u8]>::is_empty);
        let has_gap = matches!(row.cell(0), [b'#'] | [b'#', b' ' | b'#', ..]);
        sample::is_comment(row) && (row.width() < self.widths.0 || is_alone && has_gap)
    }

    fn check_width(&self, row: &Rows) -> Result<()> {
        let ((least, most), width) = (self.widths, row.width());
        // An unquoted comma pushes the cells after it along, and the one that falls off the end may be empty.
        let may_pad = self.is_padded || self.separator != b',';
        if width > most && may_pad && row.cells().skip(most).all(<[u8]>::is_empty) {
            return Ok(());
        }
        let (start, wanted) = (lossy(row.cell(0)).into(), if width > most { most } else { least });
        let (line, has_header, separator) = (row.line, !self.header.is_empty(), self.separator);
        Err(TableError::RowWidth { line, start, width, wanted, has_header, separator }.into())
    }

    /// The context of an error in a cell.
    pub fn place(&self, row: &Rows, column: usize) -> TableError {
        let name = self.header.get(column).filter(|name| !name.is_empty()).cloned();
        TableError::InCell { line: row.line, column, name }
    }
}

/// The first row that names the most of `columns`, and how many that is.
fn best_header(sample: &Sample, columns: &[Column]) -> Option<(usize, usize)> {
    let mut best = None;
    for (index, row) in sample.rows.iter().enumerate() {
        let (best_index, most) = best.unwrap_or((0, 0));
        // The title `Price` matches a lone field `price` as well as the header below it does.
        let may_be_title = most == 1 && sample.rows[best_index].filled() == 1 && index <= best_index + MAX_TITLE_ROWS;
        if most == columns.len() && !may_be_title {
            break;
        }
        if row.is_unsplit {
            continue;
        }
        let names = Names::new(&row.cells);
        let matches = columns.iter().filter(|column| !names.matches(&column.name).is_empty()).count();
        if matches > most || matches == most && may_be_title && row.filled() > 1 {
            best = Some((index, matches));
        }
    }
    best
}

fn no_header(source: &Source, samples: &[Sample], columns: &[Column]) -> TableError {
    let fields = columns.iter().map(|column| column.name.clone()).collect();
    let sample = sample::most_regular(samples, source.usual_separator);
    match sample.first_full_row().map(|index| &sample.rows[index]) {
        Some(row) => TableError::NoHeader { fields, line: row.line, cells: row.cells.clone() },
        None => TableError::Empty { fields },
    }
}

/// One column under a header, where a comma in a row can only be part of a number.
pub fn headed_column(samples: &[Sample]) -> Option<&Sample> {
    let sample = samples.iter().rfind(|sample| sample.is_one_column())?;
    let first_number = sample.rows.iter().position(|row| is_numeric(row.cells[0].as_bytes()))?;
    let header = sample.rows[..first_number].last()?;
    (!header.is_unsplit && !header.is_comment).then_some(sample)
}

/// Whether a row above the data is a title or a header. A row with a mistyped number in it is neither.
fn is_heading(row: &SampleRow, width: usize, is_text: impl Fn(usize) -> bool) -> bool {
    let is_word = |cell: &String| {
        let starts_like_number = cell.starts_with(|c: char| c.is_ascii_digit() || "+-−.($€£".contains(c));
        !starts_like_number && !is_numeric(cell.as_bytes()) && parse_bool(cell.as_bytes()).is_none()
    };
    let is_title = row.cells.len() < width && row.cells.first().is_some_and(|cell| !is_numeric(cell.as_bytes()));
    let mut numeric =
        row.cells.iter().enumerate().filter(|&(index, cell)| !is_text(index) && !cell.is_empty()).peekable();
    row.is_comment || is_title || numeric.peek().is_some() && numeric.all(|(_, cell)| is_word(cell))
}

/// Whether the cells are 0, 1, 2 and so on.
fn counts_up(cells: &[String]) -> bool {
    cells.iter().enumerate().all(|(number, cell)| *cell == number.to_string())
}

fn has_decimals(rows: &[SampleRow]) -> bool {
    rows.iter().flat_map(|row| &row.cells).any(|cell| cell.contains(['.', ',']) && is_numeric(cell.as_bytes()))
}
