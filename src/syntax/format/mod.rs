//! The formatter.
//!
//! It never rebuilds the text from the tree. `pieces` lists the tokens with the comments between them, `layout` walks
//! the tree to mark where lines may break, and `printer` chooses among those places. So only white space changes, and
//! the commas that are optional.

mod layout;
mod pieces;
mod printer;

use super::errors::SyntaxError;
use super::{MAX_SOURCE_BYTES, parse_with_recovery};
use crate::diagnostic::{Diagnostic, FileId, Sources, Span, bug};
use pieces::Pieces;

/// A break that one pass makes is the author's to the next, which may then choose otherwise around it.
const MAX_PASSES: usize = 8;

fn laid_out(file: FileId, text: &str) -> Result<Pieces<'_>, Vec<Diagnostic>> {
    let (statements, errors) = parse_with_recovery(file, text);
    if errors.is_empty() { Ok(layout::lay_out(Pieces::of(text), &statements)) } else { Err(errors) }
}

/// `written` in the one style, with the byte order mark and the line ends that it has.
/// `file` is what `sources` has made of it.
pub fn format(sources: &Sources, file: FileId, written: &str) -> Result<String, Vec<Diagnostic>> {
    let Some(source) = sources.get(file) else { bug!("a file is formatted after its text is freed") };
    let line_end = if written.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r')) { "\r\n" } else { "\n" };
    let print = |pieces: &Pieces| {
        let text = printer::print(pieces, line_end, MAX_SOURCE_BYTES - '\u{feff}'.len_utf8());
        text.ok_or_else(|| vec![SyntaxError::FormattedTooLong.at(Span::new(file, 0, 0))])
    };
    let original = laid_out(file, &source.text)?;
    let mut text = print(&original)?;
    // In a file of one line, a carriage return inside a string would be read as a line end.
    if !text.trim_end().contains('\n') && text.trim_end().contains('\r') {
        return Ok(written.into());
    }
    for _ in 0..MAX_PASSES {
        if text != source.text {
            let Ok(pieces) = laid_out(file, &text) else { bug!("the formatted text does not parse") };
            if !pieces.code().eq(original.code()) || !pieces.comments().eq(original.comments()) {
                bug!("the formatted text has other tokens or comments");
            }
            let again = print(&pieces)?;
            if again != text {
                text = again;
                continue;
            }
        }
        return Ok(if written.starts_with('\u{feff}') { format!("\u{feff}{text}") } else { text });
    }
    bug!("the formatted text does not settle")
}
