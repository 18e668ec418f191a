//! A text file as bytes in which ASCII stands for itself, whatever its encoding.

use crate::diagnostic::Result;
use crate::formats::errors::TableError;
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

pub struct Source {
    file: File,
    pub len: u64,
    /// The separator that the file's extension stands for.
    pub usual_separator: u8,
    /// `None` if nothing marks it: UTF-8 or Windows-1252.
    encoding: Option<&'static Encoding>,
    bom_len: u64,
    /// Whether each run of blanks between two cells is read as one tab.
    pub is_spaced: bool,
}

impl Source {
    pub fn new(file: File, len: u64, usual_separator: u8) -> Result<Source> {
        let mut start = Vec::new();
        (&file).take(1024).read_to_end(&mut start)?;
        match start[..] {
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => return Err(TableError::Archive.into()),
            [0x1f, 0x8b, ..] => return Err(TableError::Gzip.into()),
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Err(TableError::Utf32.into()),
            _ => {}
        }
        let (encoding, bom_len) = match Encoding::for_bom(&start) {
            Some((encoding, bom_len)) => (Some(encoding), bom_len as u64),
            None => (unmarked_utf16(&start)?, 0),
        };
        Ok(Source { file, len, usual_separator, encoding, bom_len, is_spaced: false })
    }

    /// Turns to reading blanks as separators, if most of the first rows then have several cells.
    pub fn try_spaces(&mut self) -> Result<bool> {
        self.is_spaced = true;
        self.is_spaced = super::sample::take_all(self)?.iter().any(|sample| sample.common_width().0 > 1);
        Ok(self.is_spaced)
    }

    /// Starts a pass over the text, which ends any earlier one.
    pub fn text(&self) -> Result<Text<'_>> {
        (&self.file).seek(SeekFrom::Start(self.bom_len))?;
        let utf16 = self.encoding.filter(|&encoding| encoding != UTF_8).map(Encoding::new_decoder_without_bom_handling);
        Ok(Text {
            input: BufReader::new(&self.file),
            utf16,
            position: self.bom_len,
            spaced: self.is_spaced.then_some(After::LineEnd),
        })
    }

    /// A cell's text. Windows-1252 with an accent in it is almost never valid UTF-8, so each cell tells for itself.
    pub fn decode<'a>(&self, cell: &'a [u8]) -> Result<Cow<'a, str>> {
        if let Ok(text) = str::from_utf8(cell) {
            return Ok(text.into());
        }
        let text = lossy(cell);
        // Every byte string is Windows-1252 of a sort, but other scripts' code pages make long runs of accents.
        let is_western =
            !text.chars().any(|c| !c.is_ascii() && c.is_control()) && cell.split(u8::is_ascii).all(|run| run.len() < 4);
        if self.encoding.is_some() || !is_western {
            return Err(TableError::UnknownEncoding { text: text.into() }.into());
        }
        Ok(text)
    }
}

/// A cell's text as UTF-8 or else as Windows-1252, for names and messages.
pub fn lossy(cell: &[u8]) -> Cow<'_, str> {
    str::from_utf8(cell).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(cell).0, Cow::from)
}

/// Digits, separators and line ends have a zero byte in UTF-16, and in no other text.
fn unmarked_utf16(start: &[u8]) -> Result<Option<&'static Encoding>> {
    let zeros = |first| start.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    Ok(match (zeros(0), zeros(1)) {
        (0, 0) => None,
        (even, odd) if odd > start.len() / 8 && odd > even * 4 => Some(UTF_16LE),
        (even, odd) if even > start.len() / 8 && even > odd * 4 => Some(UTF_16BE),
        _ => return Err(TableError::ZeroBytes.into()),
    })
}

/// What came last in a table with spaces between its cells.
#[derive(Clone, Copy, PartialEq)]
enum After {
    LineEnd,
    Cell,
    Gap,
    Comment,
}

pub struct Text<'a> {
    spaced: Option<After>,
    input: BufReader<&'a File>,
    utf16: Option<Decoder>,
    /// How much of the file has been read.
    pub position: u64,
}

impl Text<'_> {
    /// Writes some text to `out`, which must be long enough for any character. Returns its length: 0 only at the end.
    pub fn read(&mut self, out: &mut [u8]) -> Result<usize> {
        let Some(mut after) = self.spaced else { return self.read_plainly(out) };
        loop {
            // The first byte is kept free for the tab of a gap that the last read ended in.
            let (end, mut len) = (1 + self.read_plainly(&mut out[1..])?, 0);
            for at in 1..end {
                let (before, byte) = (after, out[at]);
                after = match (before, byte) {
                    (_, b'\n' | b'\r') => After::LineEnd,
                    (After::Comment, _) | (After::LineEnd, b'#') => After::Comment,
                    (After::LineEnd, b' ' | b'\t') => continue,
                    (_, b' ' | b'\t') => After::Gap,
                    _ => After::Cell,
                };
                for byte in [
                    ((before, after) == (After::Gap, After::Cell)).then_some(b'\t'),
                    (after != After::Gap).then_some(byte),
                ]
                .into_iter()
                .flatten()
                {
                    (out[len], len) = (byte, len + 1);
                }
            }
            self.spaced = Some(after);
            if len > 0 || end == 1 {
                return Ok(len);
            }
        }
    }

    fn read_plainly(&mut self, out: &mut [u8]) -> Result<usize> {
        let Some(decoder) = &mut self.utf16 else {
            let len = self.input.read(out)?;
            self.position += len as u64;
            return Ok(len);
        };
        loop {
            let input = self.input.fill_buf()?;
            let is_last = input.is_empty();
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(input, out, is_last);
            self.input.consume(read);
            self.position += read as u64;
            if let DecoderResult::Malformed(..) = result {
                return Err(TableError::BadUtf16 { position: self.position }.into());
            }
            if is_last || written > 0 {
                // A decoder that has finished must not be used again.
                self.utf16.take_if(|_| is_last);
                return Ok(written);
            }
        }
    }
}
