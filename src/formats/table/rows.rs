//! Splitting text into rows of cells.
//!
//! The `csv` crate would misread files that people write: it lets a stray quote swallow the rows up to the next quote,
//! and takes a quote after a space as text.

use super::source::{Source, Text};
use super::swar::{Delimiters, PaddedCell};
use crate::diagnostic::Result;
use crate::formats::errors::TableError;

const BUFFER_BYTES: usize = 128 << 10;
pub const MAX_ROW_BYTES: usize = 64 << 20;
pub const MAX_COLUMNS: usize = 1 << 20;
/// DOS programs end a text file with this.
const END_OF_FILE: u8 = 0x1a;

#[derive(Clone, Copy)]
struct CellRange {
    start: usize,
    end: usize,
    quoted: bool,
}

/// A cursor: after [`Rows::advance`] it stands for one row.
pub struct Rows<'a> {
    text: Text<'a>,
    separator: u8,
    buffer: Vec<u8>,
    /// The text that is still to be split is `buffer[next..filled]`.
    next: usize,
    filled: usize,
    at_end: bool,
    next_line: u64,
    /// Whether the latest line ended with a carriage return.
    uses_returns: bool,
    cells: Vec<CellRange>,
    /// The cells with a doubled quote or a line break in them.
    escaped: Vec<usize>,
    /// Where the row starts, counting from 1.
    pub line: u64,
    /// A column that opens a quote and does not close it at its end. It is split as if the quote were text.
    pub stray_quote: Option<usize>,
    /// The first line of separators alone that was skipped on the way to this row.
    pub gap: Option<u64>,
}

enum Quoted {
    /// The closing quote's position, the cell's end, and whether the text needs unescaping.
    Closed(usize, usize, bool),
    /// As in `"Big" Jim`.
    PartOfText,
    Stray,
}

impl<'a> Rows<'a> {
    pub fn new(source: &'a Source, separator: u8) -> Result<Rows<'a>> {
        Ok(Rows {
            text: source.text()?,
            separator,
            buffer: vec![0; BUFFER_BYTES],
            next: 0,
            filled: 0,
            at_end: false,
            next_line: 1,
            uses_returns: false,
            cells: Vec::new(),
            escaped: Vec::new(),
            line: 0,
            stray_quote: None,
            gap: None,
        })
    }

    pub fn position(&self) -> u64 {
        self.text.position
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// A cell without its quotes and the spaces around them; empty past the row's end.
    #[inline]
    pub fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).map_or(&[], |range| &self.buffer[range.start..range.end])
    }

    #[inline(always)]
    pub fn padded_cell(&self, column: usize) -> PaddedCell<'_> {
        let (start, len) = self.cells.get(column).map_or((0, 0), |range| (range.start, range.end - range.start));
        PaddedCell { text: &self.buffer[start..], len }
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        self.cells.iter().map(|range| &self.buffer[range.start..range.end])
    }

    pub fn is_quoted(&self, column: usize) -> bool {
        self.cells.get(column).is_some_and(|range| range.quoted)
    }

    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(|range| range.start == range.end)
    }

    /// Skips and counts the buffered lines that are plainly rows of data, without splitting them: those with no
    /// quotes, of `least_len` bytes or more, that do not start as a blank row or a comment might.
    pub fn skip_plain_lines(&mut self, least_len: usize) -> usize {
        let (text, mut count) = (&self.buffer[..self.filled], 0);
        let mut delimiters = Delimiters::new(text, self.next, *b"\n\r\"\"");
        while let Some(end) = delimiters.next() {
            if end < self.next {
                continue;
            }
            let first = text[self.next];
            if first <= b'#' || first == self.separator || end - self.next < least_len {
                break;
            }
            self.next = match text[end..] {
                [b'\r', b'\n', ..] => end + 2,
                [b'\n', ..] | [b'\r', _, ..] => end + 1,
                _ => break,
            };
            count += 1;
        }
        self.next_line += count as u64;
        count
    }

    /// Moves to the next row, blank or not. False at the end.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        self.line = self.next_line;
        self.stray_quote = None;
        if let Some(end) = self.split_plain_row() {
            (self.next, self.next_line) = (end, self.line + 1);
            return Ok(true);
        }
        self.advance_slow_path()
    }

    /// The common case of [`Rows::split_row`]: no spaces around cells, and nothing to unescape.
    #[inline]
    fn split_plain_row(&mut self) -> Option<usize> {
        self.cells.clear();
        let (text, separator) = (&self.buffer[..self.filled], self.separator);
        let mut start = self.next;
        let mut delimiters = Delimiters::new(text, start, [separator, b'\n', b'\r', b'"']);
        while self.cells.len() < MAX_COLUMNS {
            let mut end = delimiters.next()?;
            if text[start] == b'"' {
                let close = std::iter::from_fn(|| delimiters.next()).find(|&position| text[position] != separator)?;
                self.cells.push(CellRange { start: start + 1, end: close, quoted: true });
                end = delimiters.next().filter(|&end| text[close] == b'"' && end == close + 1)?;
            } else if end == start || text[start] > b' ' && text[end - 1] > b' ' {
                self.cells.push(CellRange { start, end, quoted: false });
            } else {
                return None;
            }
            match text[end..] {
                [byte, ..] if byte == separator => start = end + 1,
                [line_end @ b'\n', ..] | [line_end @ b'\r', b'\n', ..] => {
                    self.uses_returns = line_end == b'\r';
                    return Some(end + 1 + usize::from(self.uses_returns));
                }
                _ => return None,
            }
        }
        None
    }

    fn advance_slow_path(&mut self) -> Result<bool> {
        loop {
            if self.at_end && matches!(self.buffer[self.next..self.filled], [] | [END_OF_FILE]) {
                return Ok(false);
            }
            let end = self.split_row();
            if self.cells.len() > MAX_COLUMNS {
                return Err(TableError::LongRow { line: self.line }.into());
            }
            match end {
                Some(end) => {
                    self.next = end;
                    self.next_line += 1;
                    (0..self.escaped.len()).for_each(|index| self.unescape(self.escaped[index]));
                    return Ok(true);
                }
                None => self.refill()?,
            }
        }
    }

    fn refill(&mut self) -> Result<()> {
        self.buffer.copy_within(self.next..self.filled, 0);
        (self.next, self.filled) = (0, self.filled - self.next);
        if self.filled > self.buffer.len() / 2 {
            if self.filled > MAX_ROW_BYTES || self.buffer.try_reserve_exact(self.buffer.len()).is_err() {
                return Err(TableError::LongRow { line: self.line }.into());
            }
            self.buffer.resize(self.buffer.len() * 2, 0);
        }
        while !self.at_end && self.buffer.len() - self.filled >= 16 {
            let len = self.text.read(&mut self.buffer[self.filled..])?;
            self.filled += len;
            self.at_end = len == 0;
        }
        Ok(())
    }

    /// Finds the cells and returns where the next row starts, or `None` if that takes more text.
    fn split_row(&mut self) -> Option<usize> {
        self.cells.clear();
        self.escaped.clear();
        self.stray_quote = None;
        let (text, separator) = (&self.buffer[..self.filled], self.separator);
        let mut position = self.next;
        while self.cells.len() <= MAX_COLUMNS {
            let start = skip_spaces(text, position, separator);
            let quoted = match text.get(start) {
                Some(b'"') => close_quote(text, start, separator, self.at_end)?,
                _ => Quoted::PartOfText,
            };
            if let Quoted::Closed(close, end, escaped) = quoted {
                self.escaped.extend(escaped.then_some(self.cells.len()));
                self.cells.push(CellRange { start: start + 1, end: close, quoted: true });
                position = end;
            } else {
                if let Quoted::Stray = quoted {
                    self.stray_quote.get_or_insert(self.cells.len());
                }
                position = find_any(text, start, [separator, b'\n', b'\r']);
                let end = start + text[start..position].trim_ascii_end().len();
                self.cells.push(CellRange { start, end, quoted: false });
            }
            match text[position..] {
                [byte, ..] if byte == separator => position += 1,
                [] | [b'\r'] if !self.at_end => return None,
                [] => break,
                [first, ..] => {
                    self.uses_returns = first == b'\r';
                    return Some(position + if text[position..].starts_with(b"\r\n") { 2 } else { 1 });
                }
            }
        }
        Some(position)
    }

    /// Undoubles quotes in place. In a file whose lines end with `\r`, a line break in a cell becomes `\n`.
    fn unescape(&mut self, column: usize) {
        let range = &mut self.cells[column];
        let (mut from, mut to) = (range.start, range.start);
        while from < range.end {
            let (byte, len) = match self.buffer[from..range.end] {
                [b'"', ..] => (b'"', 2),
                [b'\r', b'\n', ..] if self.uses_returns => (b'\n', 2),
                [b'\r', ..] if self.uses_returns => (b'\n', 1),
                _ => (self.buffer[from], 1),
            };
            self.buffer[to] = byte;
            self.next_line += u64::from(byte == b'\n');
            (from, to) = (from + len, to + 1);
        }
        range.end = to;
    }
}

/// The first position from `start` of a wanted byte, or the end.
fn find_any(text: &[u8], start: usize, wanted: [u8; 3]) -> usize {
    start + text[start..].iter().take_while(|byte| !wanted.contains(byte)).count()
}

#[inline]
fn skip_spaces(text: &[u8], mut position: usize, separator: u8) -> usize {
    while text.get(position).is_some_and(|&byte| matches!(byte, b' ' | b'\t') && byte != separator) {
        position += 1;
    }
    position
}

/// What the quote at `open` does, or `None` if telling takes more text.
fn close_quote(text: &[u8], open: usize, separator: u8, at_end: bool) -> Option<Quoted> {
    let (mut position, mut escaped) = (open + 1, false);
    loop {
        position = find_any(text, position, [b'"', b'\n', b'\r']);
        match text[position..] {
            [] => return at_end.then_some(Quoted::Stray),
            [b'"', b'"', ..] => position += 2,
            [b'"', ..] => break,
            _ => position += 1,
        }
        escaped = true;
    }
    let end = skip_spaces(text, position + 1, separator);
    match text.get(end) {
        None if !at_end => None,
        Some(byte) if ![separator, b'\n', b'\r'].contains(byte) => {
            let spans_cells = find_any(text, open, [separator, b'\n', b'\r']) < position;
            Some(if spans_cells { Quoted::Stray } else { Quoted::PartOfText })
        }
        _ => Some(Quoted::Closed(position, end, escaped)),
    }
}
