//! A plain type as a list of columns.

use super::rows::MAX_COLUMNS;
use crate::diagnostic::Result;
use crate::formats::errors::TableError;
use crate::types::{Scalar, Type};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Scalar(Scalar),
    /// `[u8; N]`, zero-padded.
    Text(usize),
}

pub struct Column {
    /// As in `mass`, `color.r` or `position[0]`.
    pub name: String,
    pub kind: Kind,
    /// Where its value lies in a row of the array.
    pub offset: usize,
}

impl Column {
    pub fn is_text(&self) -> bool {
        matches!(self.kind, Kind::Text(_))
    }

    pub fn is_float(&self) -> bool {
        matches!(self.kind, Kind::Scalar(scalar) if scalar.is_float())
    }
}

/// Only a struct's columns go by name, under a header. Those of any other type go by position.
pub fn has_header(element: &Type) -> bool {
    matches!(element, Type::Record(record) if record.name.is_some())
}

pub fn of(element: &Type) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    add(element, String::new(), 0, &mut columns)?;
    if columns.is_empty() { Err(TableError::NoColumns { element: element.clone() }.into()) } else { Ok(columns) }
}

/// The kind of an element that is one cell with no name. Only such an element can make a matrix.
pub fn cell_kind(element: &Type, columns: &[Column], rank: usize) -> Result<Option<Kind>> {
    match (columns, rank) {
        ([only], 1 | 2) if !has_header(element) => Ok(Some(only.kind)),
        (_, 1) => Ok(None),
        _ => Err(TableError::WrongRank { element: element.clone(), rank }.into()),
    }
}

/// The columns of a matrix that is `width` wide.
pub fn repeated(kind: Kind, size: usize, width: usize) -> Vec<Column> {
    (0..width).map(|index| Column { name: String::new(), kind, offset: index * size }).collect()
}

fn add(ty: &Type, name: String, offset: usize, columns: &mut Vec<Column>) -> Result<()> {
    match ty {
        Type::Scalar(scalar) => columns.push(Column { name, kind: Kind::Scalar(*scalar), offset }),
        Type::Fixed(byte, len) if byte.scalar() == Some(Scalar::U8) => {
            columns.push(Column { name, kind: Kind::Text(*len), offset })
        }
        Type::Fixed(..) if ty.size() > 0 => {
            for (index, (part, within)) in ty.parts().enumerate() {
                add(part, format!("{name}[{index}]"), offset + within, columns)?;
            }
        }
        _ => {
            for field in ty.fields() {
                let dot = if name.is_empty() { "" } else { "." };
                add(&field.ty, format!("{name}{dot}{}", field.name), offset + field.offset, columns)?;
            }
        }
    }
    if columns.len() > MAX_COLUMNS { Err(TableError::TooManyColumns.into()) } else { Ok(()) }
}
