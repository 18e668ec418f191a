//! The first rows of a file, split with each separator that it might use.

use super::rows::Rows;
use super::source::{Source, lossy};
use crate::diagnostic::{OrBug, Result};

/// The comma is last, since it turns up in the numbers and text of files that the others separate.
const SEPARATORS: [u8; 4] = *b"\t;|,";
const MAX_ROWS: usize = 256;
/// Wide rows end a sample sooner, though not before it could hold a title, a header and some data.
const MAX_CELLS: usize = 16 << 10;
const MIN_ROWS: usize = 4;

pub struct Sample {
    pub separator: u8,
    /// The line after a `sep=` line, or else the first.
    pub first_line: u64,
    /// Without the blank ones.
    pub rows: Vec<SampleRow>,
}

pub struct SampleRow {
    pub line: u64,
    pub cells: Vec<String>,
    /// Whether the row's only cell is unquoted and has another separator in it: a sign of the wrong one.
    pub is_unsplit: bool,
    pub is_comment: bool,
    /// Whether a quote is out of place, or stands beside another separator: a sign of the wrong one too.
    has_stray_quote: bool,
}

impl SampleRow {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of cells up to the last that is not empty.
    pub fn used_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// Whether a row starts with a `#` that is not a spreadsheet's `#N/A` or `#DIV/0!`.
pub fn is_comment(row: &Rows) -> bool {
    let cell = row.cell(0);
    let is_error_value = cell.get(1).is_some_and(u8::is_ascii_uppercase) && !cell.iter().any(u8::is_ascii_lowercase);
    cell.starts_with(b"#") && !row.is_quoted(0) && !is_error_value
}

fn quotes_other_cells(row: &Rows) -> bool {
    let is_boundary = |pair: &[u8]| matches!(pair, [b'"', byte] | [byte, b'"'] if SEPARATORS.contains(byte));
    row.cells().enumerate().any(|(index, cell)| !row.is_quoted(index) && cell.windows(2).any(is_boundary))
}

/// One sample for each possible separator, and so at least one.
pub fn take_all(source: &Source) -> Result<Vec<Sample>> {
    match declared_separator(source)? {
        _ if source.is_spaced => Ok(vec![Sample::take(source, b'\t', 1)?]),
        Some(separator) => Ok(vec![Sample::take(source, separator, 2)?]),
        None => SEPARATORS.iter().map(|&separator| Sample::take(source, separator, 1)).collect(),
    }
}

/// Excel's way to name the separator: a first line such as `sep=;`.
fn declared_separator(source: &Source) -> Result<Option<u8>> {
    let mut start = [0; 16];
    let len = source.text()?.read(&mut start)?;
    let start = start[..len].strip_prefix(b"\"").unwrap_or(&start[..len]);
    Ok(match start.split_at_checked(4) {
        Some((key, &[separator, ..])) if key.eq_ignore_ascii_case(b"sep=") => {
            Some(separator).filter(|&byte| byte != b'"' && byte.is_ascii_punctuation() || b" \t".contains(&byte))
        }
        _ => None,
    })
}

impl Sample {
    fn take(source: &Source, separator: u8, first_line: u64) -> Result<Sample> {
        let mut cursor = Rows::new(source, separator)?;
        let (mut rows, mut weight) = (Vec::new(), 0);
        while (rows.len() < MIN_ROWS || rows.len() < MAX_ROWS && weight < MAX_CELLS) && cursor.advance()? {
            if cursor.line < first_line || cursor.is_blank() {
                continue;
            }
            let is_alone = cursor.width() == 1 && !cursor.is_quoted(0);
            weight += cursor.cells().map(|cell| 1 + cell.len() / 32).sum::<usize>();
            rows.push(SampleRow {
                line: cursor.line,
                cells: cursor.cells().map(|cell| lossy(cell).trim().to_owned()).collect(),
                is_unsplit: is_alone && cursor.cell(0).iter().any(|byte| SEPARATORS.contains(byte)),
                is_comment: is_comment(&cursor),
                has_stray_quote: cursor.stray_quote.is_some() || quotes_other_cells(&cursor),
            });
        }
        Ok(Sample { separator, first_line, rows })
    }

    /// The most common number of cells in a row, and how many rows have it. A tie goes to the wider.
    pub fn common_width(&self) -> (usize, usize) {
        let rows = self.rows.iter().filter(|row| !row.is_comment && !row.has_stray_quote);
        let mut widths: Vec<_> = rows.map(|row| row.cells.len()).collect();
        widths.sort_unstable();
        widths.chunk_by(usize::eq).map(|run| (run[0], run.len())).max_by_key(|&(_, count)| count).unwrap_or((1, 0))
    }

    /// Whether no row is split, and no quote hints at cells that another separator would split.
    pub fn is_one_column(&self) -> bool {
        self.rows.iter().all(|row| row.cells.len() == 1 && !(row.has_stray_quote && row.is_unsplit))
    }

    /// The first row that is too well filled to be a title.
    pub fn first_full_row(&self) -> Option<usize> {
        let most = self.rows.iter().filter(|row| !row.is_comment).map(SampleRow::filled).max()?;
        let width = self.common_width().0.min(most);
        self.rows.iter().position(|row| !row.is_comment && row.cells.len() >= width && row.filled() * 2 > width)
    }
}

/// The sample whose separator splits the most rows alike, for when no header names a field.
pub fn most_regular(samples: &[Sample], usual_separator: u8) -> &Sample {
    let stray_quotes = |sample: &Sample| sample.rows.iter().filter(|row| row.has_stray_quote).count();
    let fewest = samples.iter().map(stray_quotes).min();
    let splitting = samples.iter().filter(|sample| sample.common_width().0 > 1);
    let plausible = splitting.filter(|sample| Some(stray_quotes(sample)) == fewest);
    let best = plausible.rev().max_by_key(|sample| sample.common_width().1);
    let usual = || samples.iter().find(|sample| sample.separator == usual_separator).or(samples.first());
    best.or_else(usual).or_bug("a table has no sample")
}
