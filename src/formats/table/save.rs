//! Writing a table that spreadsheets, pandas and `load` all read as it was.

use super::cell::needs_apostrophe;
use super::columns::{self, Column, Kind};
use super::rows::MAX_COLUMNS;
use crate::formats::{FormatError, Result};
use crate::types::format::Spec;
use crate::types::{Type, render_scalar};
use std::io::Write;

pub fn save(out: &mut dyn Write, separator: u8, element: &Type, shape: &[usize], data: &[u8]) -> Result<()> {
    let mut columns = columns::of(element)?;
    let has_header = columns::has_header(element);
    let (rows, row_size) = match (shape, &columns[..]) {
        (&[rows], _) => (rows, element.size()),
        (&[_, width], _) if width > MAX_COLUMNS => fail!("a table has at most {MAX_COLUMNS} columns, not {width}"),
        (&[rows, width], [only]) if !has_header => {
            columns = columns::repeated(only.kind, element.size(), width);
            (if width == 0 { 0 } else { rows }, width * element.size())
        }
        _ => fail!("a table is a list of rows or a matrix of scalars, not {shape:?} of {element}; use a .npy file"),
    };
    let rows = (0..rows).map(|at| &data[at * row_size..][..row_size]);
    let is_ascii = |column: &Column| {
        column.name.is_ascii() && (!column.is_text() || rows.clone().all(|row| text_bytes(column, row).is_ascii()))
    };
    if !columns.iter().all(is_ascii) {
        // Without a BOM, Excel reads the file in the computer's own code page.
        out.write_all("\u{feff}".as_bytes())?;
    }
    if has_header {
        let names: Vec<_> = columns.iter().map(|column| &column.name[..]).collect();
        writeln!(out, "{}", names.join(&char::from(separator).to_string()))?;
    }
    let (mut line, spec) = (String::new(), Spec::default());
    for (index, row) in rows.enumerate() {
        line.clear();
        for (at, column) in columns.iter().enumerate() {
            line.extend((at > 0).then_some(char::from(separator)));
            match column.kind {
                Kind::Scalar(scalar) => render_scalar(scalar, scalar.read(&row[column.offset..]), &spec, &mut line),
                Kind::Text(_) => {
                    push_text(text_bytes(column, row), &mut line).ok_or_else(|| not_text(index, column))?
                }
            }
        }
        line.push('\n');
        out.write_all(line.as_bytes())?;
    }
    Ok(())
}

/// A text column's bytes without their padding.
fn text_bytes<'a>(column: &Column, row: &'a [u8]) -> &'a [u8] {
    let Kind::Text(room) = column.kind else { return &[] };
    let bytes = &row[column.offset..][..room];
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// `None` if the bytes are not text.
fn push_text(bytes: &[u8], line: &mut String) -> Option<()> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))?;
    let apostrophe = if needs_apostrophe(text) { "'" } else { "" };
    // Quotes keep text from being trimmed, split, or taken for a blank row, a comment or a total.
    let is_plain = |c: char| c.is_alphanumeric() || " _-.".contains(c);
    let is_bare = text.chars().all(is_plain) && text.trim() == text && !text.to_lowercase().contains("total");
    if is_bare && !text.is_empty() {
        line.extend([apostrophe, text]);
    } else {
        line.extend(["\"", apostrophe, &text.replace('"', "\"\""), "\""]);
    }
    Some(())
}

fn not_text(index: usize, column: &Column) -> FormatError {
    let field = if column.name.is_empty() { String::new() } else { format!("the field `{}` of ", column.name) };
    FormatError(format!(
        "{field}row {index} is not zero-padded UTF-8 text, which is how a table holds [u8; N]; use a .npy file"
    ))
}
