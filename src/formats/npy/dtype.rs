//! Reading NumPy's descriptions of element types.

use super::literal::Literal;
use crate::formats::binary::{Stored, StoredField};
use crate::formats::names::quoted;
use crate::formats::target::byte_count;
use crate::formats::{FormatError, Result};
use crate::types::Scalar;

/// Bounds the recursion over a type, which the axes of its sub-arrays deepen too.
const MAX_DEPTH: usize = 64;

/// Each scalar's code. NumPy has no `bf16`; `ml_dtypes`, and so JAX, saves it as two raw bytes.
pub fn code(scalar: Scalar) -> &'static str {
    use Scalar::*;
    match scalar {
        Bool => "b1",
        I8 => "i1",
        I16 => "i2",
        I32 => "i4",
        I64 => "i8",
        U8 => "u1",
        U16 => "u2",
        U32 => "u4",
        U64 => "u8",
        F16 => "f2",
        BF16 => "V2",
        F32 => "f4",
        F64 => "f8",
    }
}

pub fn parse(description: &Literal) -> Result<Stored> {
    parse_nested(description, 0)
}

fn parse_nested(description: &Literal, depth: usize) -> Result<Stored> {
    if depth > MAX_DEPTH {
        fail!("the dtype is nested too deeply");
    }
    match description {
        Literal::Text(text) => parse_type_string(text),
        Literal::List(entries) => parse_descr(entries, depth),
        Literal::Dict(_) => parse_dict(description, depth),
        Literal::Tuple(items) => parse_shaped(items, depth),
        _ => Err(malformed()),
    }
}

fn malformed() -> FormatError {
    FormatError("the dtype is not one that NumPy writes".into())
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
        ("c", Some(size)) => foreign("complex numbers", size),
        ("f", Some(size)) => foreign("extended floats", size),
        ("M", Some(size)) => foreign("dates", size),
        ("m", Some(size)) => foreign("durations", size),
        ("O", _) => fail!("it holds pickled Python objects; save it with a numeric or fixed-width dtype"),
        _ => fail!("{} is no NumPy type string", quoted(text)),
    })
}

/// A type and then, perhaps, the shape of a sub-array.
fn parse_shaped(items: &[Literal], depth: usize) -> Result<Stored> {
    let (element, shape) = match items {
        // A dict here is the dtype's metadata.
        [element] | [element, Literal::Dict(_)] => (element, Vec::new()),
        [element, Literal::Number(len)] => (element, vec![*len]),
        [element, shape] => (element, shape.numbers().ok_or_else(malformed)?),
        _ => return Err(malformed()),
    };
    let element = parse_nested(element, depth + 1 + shape.len())?;
    byte_count(&shape, element.size())?;
    Ok(shape.iter().rev().fold(element, |inner, &len| Stored::Array(Box::new(inner), len)))
}

/// The form of `dtype.descr`: fields one after another, with the gaps as fields with no name.
fn parse_descr(entries: &[Literal], depth: usize) -> Result<Stored> {
    let (mut fields, mut size) = (Vec::new(), 0usize);
    for entry in entries {
        let (name, rest) = entry.items().and_then(<[_]>::split_first).ok_or_else(malformed)?;
        let name = field_name(name)?;
        let stored = parse_shaped(rest, depth)?;
        // A dtype with no fields describes itself as one that has no name.
        if name.is_empty() && entries.len() == 1 {
            return Ok(stored);
        }
        let offset = size;
        size = size.checked_add(stored.size()).ok_or_else(malformed)?;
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
        _ => Err(malformed()),
    }
}

/// The form with `names`, `formats`, and perhaps `offsets`, `itemsize` and `aligned`.
fn parse_dict(dict: &Literal, depth: usize) -> Result<Stored> {
    let list = |key| dict.get(key).and_then(Literal::items).ok_or_else(malformed);
    let (names, formats) = (list("names")?, list("formats")?);
    let offsets = dict.get("offsets").map(|offsets| offsets.numbers().ok_or_else(malformed)).transpose()?;
    if formats.len() != names.len() || offsets.as_ref().is_some_and(|offsets| offsets.len() != names.len()) {
        return Err(malformed());
    }
    let aligned = dict.get("aligned") == Some(&Literal::Bool(true));
    let (mut fields, mut end, mut widest) = (Vec::new(), 0usize, 1);
    for (at, (name, format)) in names.iter().zip(formats).enumerate() {
        let stored = parse_nested(format, depth + 1)?;
        let align = if aligned { alignment(&stored) } else { 1 };
        let given = offsets.as_ref().and_then(|offsets| offsets.get(at).copied());
        let offset = given.or(end.checked_next_multiple_of(align)).ok_or_else(malformed)?;
        end = end.max(offset.checked_add(stored.size()).ok_or_else(malformed)?);
        widest = widest.max(align);
        fields.push(StoredField { name: field_name(name)?, offset, stored });
    }
    let size = dict.get("itemsize").map_or(end.checked_next_multiple_of(widest), Literal::number);
    Ok(Stored::Record { fields, size: size.filter(|&size| size >= end).ok_or_else(malformed)? })
}

fn alignment(stored: &Stored) -> usize {
    match stored {
        Stored::Scalar { scalar, .. } => scalar.size(),
        Stored::Array(element, _) => alignment(element),
        Stored::Record { fields, .. } => fields.iter().map(|field| alignment(&field.stored)).max().unwrap_or(1),
        _ => 1,
    }
}
