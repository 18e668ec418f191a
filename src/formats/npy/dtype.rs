//! Reading NumPy's descriptions of element types.

use super::literal::Literal;
use crate::formats::Result;
use crate::formats::binary::{Stored, StoredField};
use crate::formats::errors::ArrayError::{self, BadDtype};
use crate::formats::errors::quoted;
use crate::formats::target::byte_count;
use crate::types::Scalar;

/// Bounds the recursion over a type, which the axes of its sub-arrays deepen too.
const MAX_DEPTH: usize = 64;

/// Each scalar's code. NumPy has no `bf16`; `ml_dtypes`, and so JAX, saves it as two raw bytes.
pub fn code(scalar: Scalar) -> String {
    let kind = match scalar {
        Scalar::Bool => 'b',
        Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64 => 'i',
        Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => 'u',
        Scalar::F16 | Scalar::F32 | Scalar::F64 => 'f',
        Scalar::BF16 => 'V',
    };
    format!("{kind}{}", scalar.size())
}

pub fn parse(description: &Literal) -> Result<Stored> {
    parse_nested(description, 0)
}

fn parse_nested(description: &Literal, depth: usize) -> Result<Stored> {
    if depth > MAX_DEPTH {
        return Err(ArrayError::DeepDtype.into());
    }
    match description {
        Literal::Text(text) => parse_type_string(text),
        Literal::List(entries) => parse_descr(entries, depth),
        Literal::Dict(_) => parse_dict(description, depth),
        Literal::Tuple(items) => parse_shaped(items, depth),
        _ => Err(BadDtype.into()),
    }
}

fn parse_type_string(text: &str) -> Result<Stored> {
    let big_endian = text.starts_with('>');
    let bare = text.strip_prefix(['<', '>', '|', '=']).unwrap_or(text);
    let bare = if bare == "?" { "b1" } else { bare };
    if let Some(scalar) = Scalar::ALL.into_iter().find(|&scalar| code(scalar) == bare) {
        return Ok(Stored::Scalar { scalar, big_endian: big_endian && scalar.size() > 1 });
    }
    let (kind, rest) = bare.split_at_checked(1).unwrap_or_default();
    // Dates and durations have a unit: `<M8[ns]`.
    let count = rest.split('[').next().and_then(|digits| digits.parse::<u32>().ok()).map(|count| count as usize);
    let foreign = |what: &str, size| Stored::Foreign { name: format!("{what} ({})", quoted(text)), size };
    Ok(match (kind, count) {
        ("S" | "a", Some(len)) => Stored::Bytes(len),
        ("U", Some(chars)) => Stored::Unicode { chars, big_endian },
        ("V", Some(size)) => foreign("raw bytes", size),
        ("c", Some(8)) => Stored::complex(Scalar::F32, big_endian),
        ("c", Some(16)) => Stored::complex(Scalar::F64, big_endian),
        ("c", Some(size)) => foreign("extended complex numbers", size),
        ("f", Some(size)) => foreign("extended floats", size),
        ("M", Some(size)) => foreign("dates", size),
        ("m", Some(size)) => foreign("durations", size),
        ("O", _) => return Err(ArrayError::Pickled.into()),
        _ => return Err(ArrayError::BadTypeString { text: text.into() }.into()),
    })
}

/// A type and then, perhaps, the shape of a sub-array.
fn parse_shaped(items: &[Literal], depth: usize) -> Result<Stored> {
    let (element, shape) = match items {
        // A dict here is the dtype's metadata.
        [element] | [element, Literal::Dict(_)] => (element, Vec::new()),
        [element, Literal::Number(len)] => (element, vec![*len]),
        [element, shape] => (element, shape.numbers().ok_or(BadDtype)?),
        _ => return Err(BadDtype.into()),
    };
    let element = parse_nested(element, depth + 1 + shape.len())?;
    byte_count(&shape, element.size())?;
    Ok(shape.iter().rev().fold(element, |inner, &len| Stored::Array(Box::new(inner), len)))
}

/// The form of `dtype.descr`: fields one after another, with the gaps as fields with no name.
fn parse_descr(entries: &[Literal], depth: usize) -> Result<Stored> {
    let (mut fields, mut size) = (Vec::new(), 0usize);
    for entry in entries {
        let (name, rest) = entry.items().and_then(<[_]>::split_first).ok_or(BadDtype)?;
        let name = field_name(name)?;
        let stored = parse_shaped(rest, depth)?;
        // A dtype with no fields describes itself as one that has no name.
        if name.is_empty() && entries.len() == 1 {
            return Ok(stored);
        }
        let offset = size;
        size = size.checked_add(stored.size()).ok_or(BadDtype)?;
        if !name.is_empty() {
            fields.push(StoredField { name, offset, stored });
        }
    }
    Ok(Stored::Record { fields, size })
}

fn field_name(name: &Literal) -> Result<String> {
    match (name, name.items()) {
        // The pair is a title and the name.
        (Literal::Text(name), _) | (_, Some([_, Literal::Text(name)])) => Ok(name.clone()),
        _ => Err(BadDtype.into()),
    }
}

/// The form with `names`, `formats`, and perhaps `offsets`, `itemsize` and `aligned`.
fn parse_dict(dict: &Literal, depth: usize) -> Result<Stored> {
    let list = |key| dict.get(key).and_then(Literal::items).ok_or(BadDtype);
    let (names, formats) = (list("names")?, list("formats")?);
    let offsets = dict.get("offsets").map(|offsets| offsets.numbers().ok_or(BadDtype)).transpose()?;
    if formats.len() != names.len() || offsets.as_ref().is_some_and(|offsets| offsets.len() != names.len()) {
        return Err(BadDtype.into());
    }
    let aligned = dict.get("aligned") == Some(&Literal::Bool(true));
    let (mut fields, mut end, mut widest) = (Vec::new(), 0usize, 1);
    for (index, (name, format)) in names.iter().zip(formats).enumerate() {
        let stored = parse_nested(format, depth + 1)?;
        let align = if aligned { alignment(&stored) } else { 1 };
        let given = offsets.as_ref().map(|offsets| offsets[index]);
        let offset = given.or(end.checked_next_multiple_of(align)).ok_or(BadDtype)?;
        end = end.max(offset.checked_add(stored.size()).ok_or(BadDtype)?);
        widest = widest.max(align);
        fields.push(StoredField { name: field_name(name)?, offset, stored });
    }
    let size = dict.get("itemsize").map_or(end.checked_next_multiple_of(widest), Literal::number);
    Ok(Stored::Record { fields, size: size.filter(|&size| size >= end).ok_or(BadDtype)? })
}

fn alignment(stored: &Stored) -> usize {
    match stored {
        Stored::Scalar { scalar, .. } => scalar.size(),
        Stored::Array(element, _) => alignment(element),
        Stored::Record { fields, .. } => fields.iter().map(|field| alignment(&field.stored)).max().unwrap_or(1),
        Stored::Unicode { .. } => 4,
        Stored::Bytes(_) | Stored::Foreign { .. } => 1,
    }
}
