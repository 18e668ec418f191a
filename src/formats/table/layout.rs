//! Finding the table in a file: its separator, its header, and where its data starts.

use super::cell::parse_bool;
use super::columns::Column;
use super::numeral::is_numeric;
use super::rows::Rows;
use super::sample::{self, Sample, SampleRow};
use super::source::{Source, lossy};
use crate::formats::names::{Names, list, quoted};
use crate::formats::{FormatError, Result};

/// How far below a title that reads like a header the real one may be.
const MAX_TITLE_ROWS: usize = 3;

pub struct Layout {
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
}

impl Layout {
    /// The table under row number `at` of the sample.
    pub fn under_header(sample: &Sample, at: usize) -> Layout {
        let header = &sample.rows[at];
        Layout {
            separator: sample.separator,
            first_line: header.line + 1,
            header: header.cells.clone(),
            widths: (header.used_width(), header.cells.len()),
            is_padded: sample.rows[at + 1..].iter().all(|row| row.cells.len() > header.cells.len()),
            keeps_quoted_blanks: header.cells.len() == 1,
        }
    }

    /// The table whose header names every one of `columns`, and the position of each in it.
    pub fn by_names(source: &Source, columns: &[Column]) -> Result<(Layout, Vec<usize>)> {
        let samples = sample::take_all(source)?;
        let headers = samples.iter().filter_map(|sample| Some((sample, best_header(sample, columns)?)));
        let best = headers.max_by_key(|&(sample, (at, matches))| {
            let width = sample.rows[at].cells.len();
            let alike = sample.rows[at..].iter().filter(|row| row.cells.len() == width).count();
            (matches, width > 1, alike, sample.separator == source.usual_separator)
        });
        let Some((sample, (at, _))) = best else { return Err(no_header(source, &samples, columns)) };
        let mut layout = Layout::under_header(sample, at);
        layout.keeps_quoted_blanks |= columns.iter().all(Column::is_text) && columns.len() == layout.widths.1;
        let (names, line) = (Names::new(&sample.rows[at].cells), sample.rows[at].line);
        let position = |column: &Column| match names.find(&column.name) {
            Ok(Some(at)) => Ok(at),
            Ok(None) => fail!("no column matches the field `{}`; line {line} has {}", column.name, names.list()),
            Err(error) => Err(error.within(format_args!("line {line}"))),
        };
        Ok((layout, columns.iter().map(position).collect::<Result<_>>()?))
    }

    /// The table whose columns go by position. `is_text` tells which of them cannot show a header for what it is.
    pub fn by_position(source: &Source, wants_one_column: bool, is_text: impl Fn(usize) -> bool) -> Result<Layout> {
        let samples = sample::take_all(source)?;
        let mut sample = sample::most_regular(&samples, source.usual_separator)?;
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
        if data.first().is_some_and(is_pandas_header) && header.is_none() {
            fail!("its first row may be data or pandas's column numbers; save it with `index=False, header=False`");
        }
        let width = data.first().or(header).map_or(0, |row| row.cells.len());
        // One separator at the end of every row opens no column.
        let is_padded = has_numbers && width > 1 && data.iter().chain(header).all(|row| row.used_width() < width);
        let used = width - usize::from(is_padded);
        Ok(Layout {
            separator: sample.separator,
            first_line: headings.last().map_or(sample.first_line, |row| row.line + 1),
            header: header.map(|row| row.cells.clone()).unwrap_or_default(),
            widths: (used, used),
            is_padded,
            keeps_quoted_blanks: width <= 1 || !has_numbers,
        })
    }

    /// Moves to the next row of data and checks its cells' number and quotes. False at the end.
    #[inline]
    pub fn next_row(&self, row: &mut Rows) -> Result<bool> {
        let (least, most) = self.widths;
        while row.advance()? {
            if row.line < self.first_line || row.is_blank() && !(self.keeps_quoted_blanks && row.is_quoted(0)) {
                continue;
            }
            if row.cell(0).starts_with(b"#") && self.is_comment(row) {
                continue;
            }
            if let Some(column) = row.stray_quote {
                fail!("{}: the quote that opens this cell is not closed at its end", self.place(row, column));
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
        let advice = match self.separator {
            b',' if width > most => "; a decimal comma, a thousands separator or a comma in text needs quotes",
            _ if width == 1 => "; a note under the table must be removed, or start with `#`",
            _ => "",
        };
        fail!(
            "line {}, which starts with {}, has {width} {}, but the {} has {}{advice}",
            row.line,
            quoted(&lossy(row.cell(0))),
            if width == 1 { "cell" } else { "cells" },
            if self.header.is_empty() { "first row" } else { "header" },
            if width > most { most } else { least }
        )
    }

    pub fn place(&self, row: &Rows, column: usize) -> String {
        let name = self.header.get(column).filter(|name| !name.is_empty());
        let name = name.map_or(String::new(), |name| format!(" ({})", quoted(name)));
        format!("line {}, column {}{name}", row.line, column + 1)
    }
}

/// The first row that names the most of `columns`, and how many that is.
fn best_header(sample: &Sample, columns: &[Column]) -> Option<(usize, usize)> {
    let mut best = None;
    for (at, row) in sample.rows.iter().enumerate() {
        let (best_at, most) = best.unwrap_or((0, 0));
        // The title `Price` matches a lone field `price` as well as the header below it does.
        let may_be_title = most == 1 && sample.rows[best_at].filled() == 1 && at <= best_at + MAX_TITLE_ROWS;
        if most == columns.len() && !may_be_title {
            break;
        }
        if row.is_unsplit {
            continue;
        }
        let names = Names::new(&row.cells);
        let matches = columns.iter().filter(|column| !names.matches(&column.name).is_empty()).count();
        if matches > most || matches == most && may_be_title && row.filled() > 1 {
            best = Some((at, matches));
        }
    }
    best
}

fn no_header(source: &Source, samples: &[Sample], columns: &[Column]) -> FormatError {
    let wanted = list(columns.iter().map(|column| &column.name));
    let sample = sample::most_regular(samples, source.usual_separator).ok();
    let row = sample.and_then(|sample| sample.rows.get(sample.first_full_row()?));
    FormatError(match row {
        Some(row) => {
            format!("no header names any of {wanted}; line {} has {}", row.line, Names::new(&row.cells).list())
        }
        None => format!("it is empty, with no header that names {wanted}"),
    })
}

/// One column under a header, where a comma in a row can only be part of a number.
pub fn headed_column(samples: &[Sample]) -> Option<&Sample> {
    let is_one_column = |sample: &Sample| sample.rows.iter().all(|row| row.cells.len() == 1);
    let sample = samples.iter().rfind(|sample| is_one_column(sample))?;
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
    let mut numeric = row.cells.iter().enumerate().filter(|&(at, cell)| !is_text(at) && !cell.is_empty()).peekable();
    row.is_comment || is_title || numeric.peek().is_some() && numeric.all(|(_, cell)| is_word(cell))
}

/// What `DataFrame(matrix).to_csv` writes first: `,0,1,2`.
fn is_pandas_header(row: &SampleRow) -> bool {
    let [corner, numbers @ ..] = &row.cells[..] else { return false };
    corner.is_empty() && numbers.iter().enumerate().all(|(at, cell)| *cell == at.to_string())
}
