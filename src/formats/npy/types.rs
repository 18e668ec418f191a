//! gk types as NumPy dtypes, and back.

use super::dtype;
use super::literal::{self, Literal};
use crate::formats::binary::{Stored, StoredField};
use crate::formats::target::unfold;
use crate::formats::{FormatError, Result, require_plain};
use crate::types::{MAX_VALUE_BYTES, Record, Scalar, StructName, TooLarge, Type};

/// The NumPy dtype of a plain type, as a Python literal: a quoted type string such as `'<f4'` for a scalar, the list
/// of `dtype.descr` for a struct or a tuple (padding is `('', '|V4')`), and `(type, shape)` for a fixed array.
pub fn numpy_dtype(ty: &Type) -> Result<String> {
    require_plain(ty)?;
    Ok(match ty {
        Type::Fixed(..) => format!("({})", type_and_shape(ty)),
        _ => type_and_shape(ty),
    })
}

fn type_and_shape(ty: &Type) -> String {
    let (shape, element) = unfold(&[], ty);
    let element = match element {
        Type::Scalar(scalar) => format!("'{}{}'", if scalar.size() == 1 { '|' } else { '<' }, dtype::code(*scalar)),
        Type::Record(record) => descr(record, element.size()),
        _ => String::new(),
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
pub fn type_from_numpy_dtype(name: &str, description: &str) -> Result<Type> {
    let attempt = || {
        let description = description.trim();
        let is_literal = description.starts_with(['\'', '"', '(', '[', '{']);
        let parsed = if is_literal { Literal::parse(description)? } else { Literal::Text(description.into()) };
        exact_type(&dtype::parse(&parsed)?, name)
    };
    attempt().map_err(|error| error.within(format_args!("cannot make `{name}` from this dtype")))
}

/// `path` is the outer name and then the fields, joined with dots.
fn exact_type(stored: &Stored, path: &str) -> Result<Type> {
    match stored {
        Stored::Scalar { scalar, big_endian: false } => Ok(Type::Scalar(*scalar)),
        Stored::Scalar { .. } => fail!("`{path}` is big-endian"),
        Stored::Bytes(len) => Type::fixed(Type::Scalar(Scalar::U8), *len).map_err(too_large(path)),
        Stored::Array(element, len) => Type::fixed(exact_type(element, path)?, *len).map_err(too_large(path)),
        Stored::Record { fields, size } => exact_struct(fields, *size, path),
        Stored::Unicode { .. } | Stored::Foreign { .. } => fail!("`{path}` holds {stored}, for which gk has no type"),
    }
}

fn exact_struct(stored: &[StoredField], size: usize, path: &str) -> Result<Type> {
    const ADVICE: &str = "make the dtype with `align=True`";
    let mut fields = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for field in stored {
        if !seen.insert(&field.name) {
            fail!("`{path}` has two fields called `{}`", field.name);
        }
        fields.push((field.name.as_str().into(), exact_type(&field.stored, &format!("{path}.{}", field.name))?));
    }
    let name = StructName { name: path.replace('.', "_").into(), origin: 0 };
    let ty = Type::record(Some(name), Vec::new(), fields).map_err(too_large(path))?;
    if let Some((given, field)) = stored.iter().zip(ty.fields()).find(|(given, field)| given.offset != field.offset) {
        fail!("`{path}.{}` is at offset {}, where C puts it at {}; {ADVICE}", field.name, given.offset, field.offset);
    }
    if size != ty.size() {
        let last = stored.last().map_or(String::new(), |field| format!(" with the padding after `{}`", field.name));
        fail!("`{path}` has {size} bytes{last}, where C gives it {}; {ADVICE}", ty.size());
    }
    Ok(ty)
}

fn too_large(path: &str) -> impl Fn(TooLarge) -> FormatError {
    move |TooLarge| FormatError(format!("`{path}` is over the {MAX_VALUE_BYTES} bytes that a value may have"))
}
