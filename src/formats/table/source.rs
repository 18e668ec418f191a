//! A text file as bytes in which ASCII stands for itself, whatever its encoding.

use crate::formats::Result;
use crate::formats::names::quoted;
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
}

impl Source {
    pub fn new(file: File, len: u64, usual_separator: u8) -> Result<Source> {
        let mut start = Vec::new();
        (&file).take(1024).read_to_end(&mut start)?;
        match start[..] {
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                fail!("it is a workbook or a zip archive, not text; export it as CSV")
            }
            [0x1f, 0x8b, ..] => fail!("it is compressed with gzip; unpack it first"),
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => fail!("it is in UTF-32; save it as UTF-8"),
            _ => {}
        }
        let (encoding, bom_len) = match Encoding::for_bom(&start) {
            Some((encoding, bom_len)) => (Some(encoding), bom_len as u64),
            None => (unmarked_utf16(&start)?, 0),
        };
        Ok(Source { file, len, usual_separator, encoding, bom_len })
    }

    /// Starts a pass over the text, which ends any earlier one.
    pub fn text(&self) -> Result<Text<'_>> {
        (&self.file).seek(SeekFrom::Start(self.bom_len))?;
        let utf16 = self.encoding.filter(|&encoding| encoding != UTF_8).map(Encoding::new_decoder_without_bom_handling);
        Ok(Text { input: BufReader::new(&self.file), utf16, position: self.bom_len })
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
            fail!("{} is not in UTF-8, nor plausibly in Windows-1252; save the file as UTF-8", quoted(&text));
        }
        Ok(text)
    }
}

/// A cell's text at a guess, for names and messages.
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
        _ => fail!("it holds zero bytes, so it is not a text file"),
    })
}

pub struct Text<'a> {
    input: BufReader<&'a File>,
    utf16: Option<Decoder>,
    /// How much of the file has been read.
    pub position: u64,
}

impl Text<'_> {
    /// Writes some text to `out`, which has room for a character at least. Returns its length: 0 only at the end.
    pub fn read(&mut self, out: &mut [u8]) -> Result<usize> {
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
                fail!("its UTF-16 is damaged or cut short near byte {}", self.position);
            }
            if is_last {
                // A decoder that has finished must not be used again.
                self.utf16 = None;
                return Ok(written);
            }
            if written > 0 {
                return Ok(written);
            }
        }
    }
}
