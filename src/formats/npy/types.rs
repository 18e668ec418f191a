//! gk types as NumPy dtypes, and back.

use super::dtype;
use super::literal::{self, Literal};
use crate::diagnostic::{Result, bug};
use crate::formats::binary::{Stored, StoredField};
use crate::formats::errors::{ArrayError, DtypeError};
use crate::formats::target::unfold;
use crate::types::{Record, Scalar, StructName, Type};

/// The NumPy dtype of a plain type, as a Python literal: a quoted type string such as `'<f4'` for a scalar, the list
/// of `dtype.descr` for a struct or a tuple (padding is `('', '|V4')`), and `(type, shape)` for a fixed array.
pub fn dtype_of(ty: &Type) -> String {
    if let Type::Fixed(..) = ty { format!("({})", type_and_shape(ty)) } else { type_and_shape(ty) }
}

fn type_and_shape(ty: &Type) -> String {
    let (shape, element) = unfold(&[], ty);
    let element = match element {
        Type::Scalar(scalar) => format!("'{}{}'", if scalar.size() == 1 { '|' } else { '<' }, dtype::code(*scalar)),
        _ if let Some(Scalar::F32 | Scalar::F64) = element.complex_part() => format!("'<c{}'", element.size()),
        Type::Record(record) => descr(record, element.size()),
        _ => bug!("{element} is not plain, and so has no dtype"),
    };
    if shape.is_empty() { element } else { format!("{element}, {}", literal::tuple(&shape)) }
}

fn descr(record: &Record, size: usize) -> String {
    let padding = |len: usize| (len > 0).then(|| format!("('', '|V{len}')"));
    // NumPy's own names for fields that have none are `f0`, `f1`, …
    let prefix = if record.name.is_none() { "f" } else { "" };
    let (mut entries, mut end) = (Vec::new(), 0);
    for field in &record.fields {
        entries.extend(padding(field.offset - end));
        let name = field.name.replace('\\', "\\\\").replace('\'', "\\'");
        entries.push(format!("('{prefix}{name}', {})", type_and_shape(&field.ty)));
        end = field.offset + field.ty.size();
    }
    entries.extend(padding(size - end));
    format!("[{}]", entries.join(", "))
}

/// The type that a NumPy dtype describes: a type string (quoted or not), a `descr` list, or the dict of `names`,
/// `formats`, `offsets` and `itemsize`. The outer struct is called `name`, and one in its field `f`, `name_f`.
/// A layout that is not C's is an error that names the first field at fault.
pub fn type_of_dtype(name: &str, description: &str) -> Result<Type> {
    let description = description.trim();
    let is_literal = description.starts_with(['\'', '"', '(', '[', '{']);
    let literal = if is_literal { Literal::parse(description) } else { Ok(Literal::Text(description.into())) };
    let ty = literal.and_then(|literal| exact_type(&dtype::parse(&literal)?, name));
    ty.map_err(|error| error.with(DtypeError::Making { name: name.into() }))
}

/// `path` is the outer name and then the fields, joined with dots.
fn exact_type(stored: &Stored, path: &str) -> Result<Type> {
    let ty = match stored {
        Stored::Scalar { scalar, big_endian: false } => Ok(Type::Scalar(*scalar)),
        Stored::Scalar { .. } => return Err(DtypeError::BigEndian { path: path.into() }.into()),
        Stored::Bytes(len) => Type::fixed(Type::Scalar(Scalar::U8), *len),
        Stored::Array(element, len) => Type::fixed(exact_type(element, path)?, *len),
        Stored::Record { fields, size } => return exact_struct(fields, *size, path),
        Stored::Unicode { .. } | Stored::Foreign { .. } => {
            let field = path.split_once('.').map_or("", |(_, field)| field).into();
            return Err(ArrayError::NoSuchType { field, stored: stored.clone() }.into());
        }
    };
    Ok(ty.map_err(|_| DtypeError::TooLarge { path: path.into() })?)
}

fn exact_struct(stored: &[StoredField], size: usize, path: &str) -> Result<Type> {
    let (mut fields, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for field in stored {
        if !seen.insert(&field.name) {
            return Err(DtypeError::TwoFields { path: path.into(), field: field.name.clone() }.into());
        }
        fields.push((field.name.as_str().into(), exact_type(&field.stored, &format!("{path}.{}", field.name))?));
    }
    let name = StructName { name: path.replace('.', "_").into(), origin: 0 };
    let ty = Type::record(Some(name), Vec::new(), fields).map_err(|_| DtypeError::TooLarge { path: path.into() })?;
    if let Some((given, field)) = stored.iter().zip(ty.fields()).find(|(given, field)| given.offset != field.offset) {
        let path = format!("{path}.{}", field.name);
        return Err(DtypeError::Offset { path, given: given.offset, wanted: field.offset }.into());
    }
    if size != ty.size() {
        return Err(DtypeError::Size { path: path.into(), given: size, wanted: ty.size() }.into());
    }
    Ok(ty)
}
