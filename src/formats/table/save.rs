//! Writing a table that spreadsheets, pandas and `load` all read as it was.

use super::cell::needs_apostrophe;
use super::columns::{self, Column, Kind};
use super::rows::MAX_COLUMNS;
use crate::diagnostic::Result;
use crate::formats::errors::TableError;
use crate::types::format::Spec;
use crate::types::{Type, render_scalar};
use std::io::Write;

pub fn save(out: &mut dyn Write, separator: u8, element: &Type, shape: &[usize], data: &[u8]) -> Result<()> {
    let mut columns = columns::of(element)?;
    let (mut rows, mut row_size) = (shape[0], element.size());
    if let (Some(kind), &[_, width]) = (columns::cell_kind(element, &columns, shape.len())?, shape) {
        if width > MAX_COLUMNS {
            return Err(TableError::TooManyColumns.into());
        }
        columns = columns::repeated(kind, element.size(), width);
        (rows, row_size) = (if width == 0 { 0 } else { rows }, width * element.size());
    }
    let rows = (0..rows).map(|index| &data[index * row_size..][..row_size]);
    let is_ascii = |column: &Column| {
        column.name.is_ascii() && (!column.is_text() || rows.clone().all(|row| text_bytes(column, row).is_ascii()))
    };
    if !columns.iter().all(is_ascii) {
        // Without a BOM, Excel reads the file in the computer's own code page.
        out.write_all("\u{feff}".as_bytes())?;
    }
    if columns::has_header(element) {
        let names: Vec<_> = columns.iter().map(|column| &column.name[..]).collect();
        writeln!(out, "{}", names.join(&char::from(separator).to_string()))?;
    }
    let (mut line, spec) = (String::new(), Spec::default());
    for (index, row) in rows.enumerate() {
        line.clear();
        for (position, column) in columns.iter().enumerate() {
            line.extend((position > 0).then_some(char::from(separator)));
            match column.kind {
                Kind::Scalar(scalar) => render_scalar(scalar, scalar.read(&row[column.offset..]), &spec, &mut line),
                Kind::Text(_) => push_text(text_bytes(column, row), &mut line)
                    .ok_or_else(|| TableError::NotText { field: column.name.clone(), row: index })?,
            }
        }
        line.push('\n');
        out.write_all(line.as_bytes())?;
    }
    Ok(())
}

/// A text column's bytes without their padding.
fn text_bytes<'a>(column: &Column, row: &'a [u8]) -> &'a [u8] {
    let Kind::Text(capacity) = column.kind else { return &[] };
    let bytes = &row[column.offset..][..capacity];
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
