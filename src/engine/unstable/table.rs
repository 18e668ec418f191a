//! A matrix or some records as cells of text. Only the rows and columns that could be shown are read from the device.

use crate::diagnostic::{Result, bug};
use crate::interp::{Machine, Value};
use crate::types::Type;

/// How many rows stand at each end of a table that has too many.
const ROWS_AT_EACH_END: usize = 5;
/// A shorter array of zeros is more likely a colour than an empty text.
const SHORTEST_BLANK_TEXT: usize = 5;
/// No screen has room for more of a text.
const MOST_CHARACTERS: usize = 1000;

/// The most that a table may have.
#[derive(Clone, Copy)]
pub struct Room {
    pub rows: usize,
    pub columns: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    Integer,
    Float,
    /// In quotes, with what cannot be printed escaped.
    Text,
    Other,
}

pub struct Column {
    /// Its place among all the columns.
    pub index: usize,
    /// The field that it shows, if any.
    pub name: String,
    pub kind: CellKind,
    /// One for each of [`Table::rows`].
    pub cells: Vec<String>,
}

/// Where a table is abridged, the indices of its rows or columns jump. It has at least one of each.
pub struct Table {
    pub is_matrix: bool,
    pub rows: Vec<usize>,
    pub columns: Vec<Column>,
}

/// All of `0..len` if there are at most `most`, and else so many `at_each_end`.
fn ends(len: usize, most: usize, at_each_end: usize) -> Vec<usize> {
    let at_each_end = at_each_end.min(most / 2).max(1);
    if len <= most.max(2) { (0..len).collect() } else { (0..at_each_end).chain(len - at_each_end..len).collect() }
}

/// The length of an array, a list or a fixed array, and the type of what one index gives.
fn items_of(value: &Value, ty: &Type) -> Option<(usize, Type)> {
    match (value.layout().map(|layout| layout.extents()), ty) {
        (Some(&[len]), _) => Some((len, ty.element().clone())),
        (Some(&[len, _]), _) => Some((len, Type::Array(ty.element().clone().into(), 1))),
        (None, Type::List(item)) => Some((value.list().lock().len(), Type::clone(item))),
        (None, Type::Fixed(item, len)) => Some((*len, Type::clone(item))),
        _ => None,
    }
}

/// One of those items. A row of an array stays on its device.
fn item(machine: &mut Machine, value: &Value, ty: &Type, index: usize) -> Result<Value> {
    Ok(match (value.layout(), ty) {
        (Some(layout), _) if layout.extents().len() > 1 => value.with_layout(layout.picked(0, index)),
        (Some(layout), _) => {
            let one = value.with_layout(layout.narrowed(0, index..index + 1, 1));
            Value::plain(ty.element(), &machine.packed_bytes(&one)?)
        }
        (None, Type::List(_)) => value.list().lock()[index].held(),
        (None, _) => value.part(ty, index),
    })
}

/// Whether it is a struct or a tuple that prints field by field.
fn is_record(ty: &Type) -> bool {
    !ty.fields().is_empty() && ty.variants().is_empty() && ty.complex_part().is_none()
}

fn is_bytes(ty: &Type) -> bool {
    matches!(ty, Type::Fixed(element, 1..) if element.scalar() == Some(crate::types::Scalar::U8))
}

/// The texts that some `[u8; N]` hold, unless they look more like numbers.
fn as_texts(values: &[Value]) -> Option<Vec<&str>> {
    let mut texts = Vec::new();
    for value in values {
        texts.push(Some(str::from_utf8(value.bytes()).ok()?.trim_end_matches('\0')).filter(|it| !it.contains('\0'))?);
    }
    let characters = || texts.iter().flat_map(|text| text.chars());
    let reads_well = match characters().count() {
        0 => values[0].bytes().len() >= SHORTEST_BLANK_TEXT,
        count => 2 * characters().filter(|c| c.is_control()).count() < count,
    };
    reads_well.then_some(texts)
}

/// `{:?}` would escape the accents and vowel signs that combine with a letter.
fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MOST_CHARACTERS).collect();
    format!("\"{}\"", start.escape_debug().to_string().replace("\\'", "'"))
}

fn column(machine: &mut Machine, index: usize, name: String, values: &[Value], ty: &Type) -> Result<Column> {
    let texts = match ty {
        Type::Str => Some(values.iter().map(Value::text).collect()),
        _ => is_bytes(ty).then(|| as_texts(values)).flatten(),
    };
    if let Some(texts) = texts {
        return Ok(Column { index, name, kind: CellKind::Text, cells: texts.into_iter().map(quoted).collect() });
    }
    let kind = match ty.scalar() {
        Some(scalar) if scalar.is_float() => CellKind::Float,
        Some(scalar) if scalar.is_int() => CellKind::Integer,
        _ => CellKind::Other,
    };
    let cells = values.iter().map(|value| machine.text_of(value, ty)).collect::<Result<_>>()?;
    Ok(Column { index, name, kind, cells })
}

/// The fields of a record that are no records, each with its name and the numbers that lead to it.
fn leaves(ty: &Type) -> Vec<(String, Vec<usize>, &Type)> {
    let mut found = Vec::new();
    for (number, field) in ty.fields().iter().enumerate() {
        if is_record(&field.ty) {
            let inside = leaves(&field.ty).into_iter();
            found.extend(
                inside.map(|(name, path, ty)| (format!("{}.{name}", field.name), [vec![number], path].concat(), ty)),
            );
        } else {
            found.push((field.name.to_string(), vec![number], &field.ty));
        }
    }
    found
}

fn columns_of_records(machine: &mut Machine, records: &[Value], ty: &Type, room: Room) -> Result<Vec<Column>> {
    let leaves = leaves(ty);
    let of_leaf = |index: usize| {
        let (name, path, leaf) = &leaves[index];
        let follow = |record: &Value| {
            path.iter().fold((record.clone(), ty), |(value, ty), at| (value.part(ty, *at), &ty.fields()[*at].ty)).0
        };
        column(machine, index, name.clone(), &Vec::from_iter(records.iter().map(follow)), leaf)
    };
    ends(leaves.len(), room.columns, room.columns).into_iter().map(of_leaf).collect()
}

fn columns_of_matrix(machine: &mut Machine, rows: &[Value], ty: &Type, room: Room) -> Result<Vec<Column>> {
    let Some((len, element)) = items_of(&rows[0], ty) else { bug!("a matrix has a row of type `{ty}`") };
    let of_index = |index: usize| {
        let values = rows.iter().map(|row| item(machine, row, ty, index)).collect::<Result<Vec<_>>>()?;
        // The bytes of an image's pixels are no text.
        match is_bytes(&element) {
            true => {
                let cells = values.iter().map(|value| machine.text_of(value, &element)).collect::<Result<_>>()?;
                Ok(Column { index, name: String::new(), kind: CellKind::Other, cells })
            }
            false => column(machine, index, String::new(), &values, &element),
        }
    };
    ends(len, room.columns, room.columns).into_iter().map(of_index).collect()
}

impl Table {
    /// `None` for a value that reads as well in the way that `print` shows it.
    pub(super) fn of(machine: &mut Machine, value: &Value, ty: &Type, room: Room) -> Result<Option<Table>> {
        if is_record(ty) && ty.is_plain() && leaves(ty).iter().any(|(.., leaf)| is_bytes(leaf)) {
            let columns = columns_of_records(machine, std::slice::from_ref(value), ty, room)?;
            let has_text = columns.iter().any(|column| column.kind == CellKind::Text);
            return Ok(has_text.then(|| Table { is_matrix: false, rows: vec![0], columns }));
        }
        let Some((len @ 1.., row)) = items_of(value, ty) else { return Ok(None) };
        let has_numbers = matches!(&row, Type::Fixed(element, 1..) if element.scalar().is_some());
        if let Some(layout) = value.layout()
            && let Type::Fixed(element, width) = &row
            && has_numbers
            && !is_bytes(&row)
        {
            // As one element, a long row would be read whole.
            return Table::of(
                machine,
                &value.with_layout(layout.split(*width)),
                &Type::Array(element.clone(), 2),
                room,
            );
        } else if !(has_numbers || is_record(&row) || ty.rank() == Some(2)) {
            return Ok(None);
        }
        let rows = ends(len, room.rows, ROWS_AT_EACH_END);
        let values = rows.iter().map(|index| item(machine, value, ty, *index)).collect::<Result<Vec<_>>>()?;
        let (is_matrix, columns) = if is_record(&row) {
            (false, columns_of_records(machine, &values, &row, room)?)
        } else if is_bytes(&row) && !ty.is_plain() && as_texts(&values).is_some() {
            (false, vec![column(machine, 0, String::new(), &values, &row)?])
        } else {
            (true, columns_of_matrix(machine, &values, &row, room)?)
        };
        Ok((!columns.is_empty()).then_some(Table { is_matrix, rows, columns }))
    }
}
