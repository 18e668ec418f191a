//! A whole value in one file, as arrays with names such as `layers.0.weight`.
//!
//! A number is an array of one, and a `str` an array of bytes. So is a list of plain items an array. Any other list that
//! is empty leaves an empty array under its own name, which tells it from one that is missing.

use super::files::or_interrupted;
use super::lists::item_bytes;
use crate::diagnostic::{Result, Span, with_stack};
use crate::formats::{self, Entry, FileError};
use crate::interp::errors::HostError;
use crate::interp::{Flow, Machine, Value};
use crate::runtime::Running;
use crate::types::{Scalar, Type};
use std::path::Path;
use std::sync::Arc;

const BYTE: Type = Type::Scalar(Scalar::U8);

fn child(name: &str, part: impl std::fmt::Display) -> String {
    if name.is_empty() { part.to_string() } else { format!("{name}.{part}") }
}

fn part_name(name: &str, ty: &Type, number: usize) -> String {
    ty.fields().get(number).map_or_else(|| child(name, number), |field| child(name, &field.name))
}

/// Whether a value is stored as an array of one, and not part by part.
fn is_single(ty: &Type) -> bool {
    ty.innermost().scalar().is_some() || ty.innermost().complex_part().is_some()
}

fn has_parts(ty: &Type) -> bool {
    matches!(ty, Type::Record(_) | Type::Fixed(..)) && (ty.is_plain() || ty.variants().is_empty())
}

/// Each array's elements are a view or else `Value::Bytes`.
fn add_entries(name: String, value: Value, ty: &Type, entries: &mut Vec<(Entry, Value)>) -> Result<()> {
    let mut add = |element: &Type, len: usize, bytes: &[u8]| {
        let entry = Entry { name: name.clone(), element: element.clone(), shape: vec![len] };
        entries.push((entry, Value::Bytes(bytes.into())));
    };
    match ty {
        _ if is_single(ty) => value.with_bytes(ty, |bytes| add(ty, 1, bytes)),
        Type::Str => add(&BYTE, value.text().len(), value.text().as_bytes()),
        Type::List(item) if item.is_plain() => add(item, value.items().len(), value.packed(item).bytes()),
        Type::List(_) if value.items().is_empty() => add(&BYTE, 0, &[]),
        Type::List(item) => {
            for (number, one) in value.items().into_iter().enumerate() {
                with_stack(|| add_entries(child(&name, number), one, item, entries))?;
            }
        }
        Type::Array(element, _) => {
            let shape = value.view_layout().extents().into();
            entries.push((Entry { name, element: Type::clone(element), shape }, value));
        }
        _ if has_parts(ty) => {
            for (number, (part, _)) in ty.parts().enumerate() {
                with_stack(|| add_entries(part_name(&name, ty, number), value.part(ty, number), part, entries))?;
            }
        }
        _ => return Err(FileError::NotStored { name, ty: ty.clone() }.into()),
    }
    Ok(())
}

struct Checkpoint<'a> {
    path: &'a str,
    names: Vec<String>,
    span: Span,
}

impl Checkpoint<'_> {
    /// One more than the greatest number that follows `name` in an array's name.
    fn list_len(&self, name: &str) -> Option<usize> {
        let prefix = child(name, "");
        let number = |stored: &String| stored.strip_prefix(&prefix)?.split('.').next()?.parse::<usize>().ok();
        self.names.iter().filter_map(number).max().map(|last| last.saturating_add(1))
    }

    fn fault(&self, error: FileError) -> crate::interp::Stop {
        error.at(self.span).with(FileError::Loading { path: self.path.into() }).into()
    }
}

impl Machine<'_> {
    pub(super) fn save_all(&mut self, path: &str, whole: &Value, ty: &Type) -> Result<()> {
        let mut all = Vec::new();
        add_entries(String::new(), whole.clone(), ty, &mut all)?;
        let (entries, values): (Vec<Entry>, Vec<Value>) = all.into_iter().unzip();
        let session = self.session_with_files(path, true)?;
        session.synchronise()?;
        let running = Running::begin(session.runtime);
        let cancel = &running.flag().is_set;
        let outcome =
            formats::save_all(Path::new(path), &entries, cancel, &mut |number, write| match &values[number] {
                Value::Bytes(bytes) => write(bytes),
                view => session.with_bytes(view.array(), |_, bytes| write(bytes)),
            });
        or_interrupted(outcome, cancel)
    }

    pub(super) fn load_all(&mut self, path: &str, ty: &Type, span: Span) -> Flow<Value> {
        self.load_part(&Checkpoint { path, names: formats::array_names(Path::new(path))?, span }, "", ty)
    }

    /// How many elements an array of rank 1 has, and their bytes.
    fn load_run(&mut self, file: &Checkpoint, name: &str, element: &Type) -> Result<(usize, Vec<u8>)> {
        let array = self.load(file.path, Some(name), &Type::Array(Arc::new(element.clone()), 1))?;
        Ok((array.layout().count(), self.packed_bytes(&Value::Array(Arc::new(array)))?))
    }

    fn load_part(&mut self, file: &Checkpoint, name: &str, ty: &Type) -> Flow<Value> {
        Ok(match ty {
            _ if is_single(ty) => match self.load_run(file, name, ty)? {
                (1, bytes) => Value::plain(ty, &bytes),
                (len, _) => return Err(file.fault(FileError::NotOneValue { name: name.into(), len })),
            },
            Type::Str => {
                let (len, bytes) = self.load_run(file, name, &BYTE)?;
                self.make_room_for_text(len, len, file.span)?;
                let invalid =
                    |error: std::string::FromUtf8Error| HostError::NotUtf8 { valid: error.utf8_error().valid_up_to() };
                Value::of_text(String::from_utf8(bytes).map_err(invalid)?)
            }
            Type::List(item) if let Some(len) = file.list_len(name) => {
                let mut items = Vec::new();
                for number in 0..len {
                    self.account(item_bytes(item), true, file.span)?;
                    items.push(with_stack(|| self.load_part(file, &child(name, number), item))?);
                }
                Value::of_items(items)
            }
            Type::List(item) if item.is_plain() => {
                let (len, bytes) = self.load_run(file, name, item)?;
                self.account(len.saturating_mul(item_bytes(item)), true, file.span)?;
                Value::Bytes(bytes.into()).unpacked(item, len)
            }
            Type::List(_) => match self.load_run(file, name, &BYTE)? {
                (0, _) => Value::of_items(vec![]),
                _ => return Err(file.fault(FileError::NoSuchArray { name: child(name, 0), names: file.names.clone() })),
            },
            Type::Array(..) => Value::Array(Arc::new(self.load(file.path, Some(name), ty)?)),
            _ if has_parts(ty) => {
                let mut whole = Value::blank(ty);
                for (number, (part, _)) in ty.parts().enumerate() {
                    whole.set_part(
                        ty,
                        number,
                        with_stack(|| self.load_part(file, &part_name(name, ty, number), part))?,
                    );
                }
                whole
            }
            _ => return Err(file.fault(FileError::NotStored { name: name.into(), ty: ty.clone() })),
        })
    }
}
