//! A plain type as a list of columns.

use super::rows::MAX_COLUMNS;
use crate::formats::Result;
use crate::types::{Scalar, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Scalar(Scalar),
    /// `[u8; N]`, zero-padded.
    Text(usize),
}

#[derive(Clone)]
pub struct Column {
    /// As in `mass`, `color.r` or `at[0]`.
    pub name: String,
    pub kind: Kind,
    /// Where its value lies in a row of the array.
    pub offset: usize,
}

impl Column {
    pub fn is_text(&self) -> bool {
        matches!(self.kind, Kind::Text(_))
    }
}

/// Only a struct's columns go by name, under a header. Those of any other type go by position.
pub fn has_header(element: &Type) -> bool {
    matches!(element, Type::Record(record) if record.name.is_some())
}

pub fn of(element: &Type) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    add(element, String::new(), 0, &mut columns)?;
    if columns.is_empty() {
        fail!("{element} has nothing to put in a column");
    }
    Ok(columns)
}

/// The columns of a matrix that is `width` wide.
pub fn repeated(kind: Kind, size: usize, width: usize) -> Vec<Column> {
    (0..width).map(|at| Column { name: String::new(), kind, offset: at * size }).collect()
}

fn add(ty: &Type, name: String, offset: usize, columns: &mut Vec<Column>) -> Result<()> {
    match ty {
        Type::Scalar(scalar) => columns.push(Column { name, kind: Kind::Scalar(*scalar), offset }),
        Type::Fixed(byte, len) if byte.scalar() == Some(Scalar::U8) => {
            columns.push(Column { name, kind: Kind::Text(*len), offset })
        }
        Type::Fixed(..) if ty.size() > 0 => {
            for (at, (part, within)) in ty.parts().enumerate() {
                add(part, format!("{name}[{at}]"), offset + within, columns)?;
            }
        }
        _ => {
            for field in ty.fields() {
                let dot = if name.is_empty() { "" } else { "." };
                add(&field.ty, format!("{name}{dot}{}", field.name), offset + field.offset, columns)?;
            }
        }
    }
    if columns.len() > MAX_COLUMNS {
        fail!("the element type needs over {MAX_COLUMNS} columns");
    }
    Ok(())
}
