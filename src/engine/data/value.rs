//! Plain values whose type is known only at run time.

use super::plain;
use crate::diagnostic::{Diagnostic, OrBug, Result, with_stack};
use crate::engine::errors::ValueError;
use crate::engine::{Descriptor, Element, Error, Plain};
use crate::interp;
use crate::types::format::Spec;
use crate::types::{Scalar, StructName, Type, cast, render_plain, render_scalar};
use std::collections::{BTreeMap, HashMap};
use std::fmt;

/// A plain value, together with its type.
///
/// ```
/// use gk::{Data, Descriptor};
///
/// let pixel = Descriptor::from_numpy("Pixel", "[('r', 'u1'), ('g', 'u1'), ('b', 'u1')]")?;
/// let hit = Descriptor::record("Hit", &[("depth", Descriptor::scalar("f32")?), ("color", pixel)])?;
///
/// let by_position = hit.value((0.5, (1, 2, 3)))?;
/// let by_name = hit.value(Data::named([("color", Data::from((1, 2, 3))), ("depth", 0.5.into())]))?;
/// assert_eq!(by_position, by_name);
/// assert_eq!(by_name.field("color")?.field("g")?.get::<u8>()?, 2);
/// assert!(hit.value((0.5, (1, 2, 300))).unwrap_err().to_string().contains("color.b"));
/// # Ok::<(), gk::Error>(())
/// ```
#[derive(Clone)]
pub struct Value {
    pub(crate) ty: Type,
    /// As many as the type has, with each `bool` 0 or 1.
    pub(crate) bytes: Box<[u8]>,
}

/// What a [`Value`] is built from. Numbers, `bool`s, values, and tuples, arrays, `Vec`s and maps of them convert to it.
#[derive(Clone, Debug)]
pub struct Data(Tree);

#[derive(Clone, Debug)]
enum Tree {
    Value(Value),
    /// It may be rounded.
    Float(f64),
    Variant(String, Box<Data>),
    Listed(Vec<Data>),
    Named(Vec<(String, Data)>),
}

/// The same number as type `to`, if that can hold it exactly.
pub(crate) fn exactly(from: Scalar, to: Scalar, bits: u64) -> Result<u64> {
    let is_same = |converted: &u64| match (from.is_float(), to.is_float()) {
        (false, false) => from.to_int(bits) == to.to_int(*converted),
        (true, true) => from.to_f64(bits) == to.to_f64(*converted) || from.to_f64(bits).is_nan(),
        (true, false) => from.to_f64(bits).fract() == 0.0 && from.to_f64(bits) as i128 == to.to_int(*converted),
        (false, true) => to.to_f64(*converted) as i128 == from.to_int(bits),
    };
    if from == to {
        return Ok(bits);
    } else if from == Scalar::Bool || to == Scalar::Bool {
        return Type::Scalar(from).require_alike(&Type::Scalar(to)).map(|()| bits);
    }
    Some(cast(from, to, bits)).filter(is_same).ok_or_else(|| {
        let mut number = String::new();
        render_scalar(from, bits, &Spec::default(), &mut number);
        ValueError::Inexact { from, to, number }.into()
    })
}

/// A literal as type `to`. It is rounded to a float, unless it is too large for that.
#[inline]
pub(crate) fn rounded(from: Scalar, to: Scalar, bits: u64) -> Result<u64> {
    let is_in_range = |converted: &u64| to.to_f64(*converted).is_finite();
    to.is_float().then(|| cast(from, to, bits)).filter(is_in_range).map_or_else(|| exactly(from, to, bits), Ok)
}

/// A value of type `from` as one of type `to`, which is alike, or is a number that loses nothing.
pub(crate) fn converted(value: &interp::Value, from: &Type, to: &Type) -> Result<interp::Value> {
    match (value, from, to) {
        (interp::Value::Scalar(bits), Type::Scalar(from), Type::Scalar(to)) => {
            exactly(*from, *to, *bits).map(interp::Value::Scalar)
        }
        _ => from.require_alike(to).map(|()| value.clone()),
    }
}

impl Data {
    /// The fields of a struct by their names, in any order.
    pub fn named<N: Into<String>, D: Into<Data>>(fields: impl IntoIterator<Item = (N, D)>) -> Data {
        Data(Tree::Named(fields.into_iter().map(|(name, data)| (name.into(), data.into())).collect()))
    }

    /// A number that is rounded to any float type, as a literal in a script is.
    pub fn rounded(number: f64) -> Data {
        Data(Tree::Float(number))
    }

    /// A variant of an enum, with its fields by position or by name.
    pub fn variant(name: &str, fields: impl Into<Data>) -> Data {
        Data(Tree::Variant(name.into(), Box::new(fields.into())))
    }

    /// Fills the start of `bytes` with a value of type `ty`, which stands at `path`.
    fn fill(&self, ty: &Type, bytes: &mut [u8], path: &str) -> Result<()> {
        let here = |error: Diagnostic| error.with(ValueError::At { path: path.into() });
        let is_whole = matches!(&self.0, Tree::Value(value) if value.ty.optional().is_some())
            || matches!(&self.0, Tree::Variant(name, _) if ["None", "Some"].contains(&&**name));
        let parts = match &self.0 {
            // As for an argument, anything else is `Some` of itself.
            _ if ty.optional().is_some() && !is_whole => {
                return Data::from(vec![self.clone()]).fill_variant("Some", ty, bytes, path);
            }
            Tree::Value(value) => {
                return converted(&value.interpreted(), &value.ty, ty).map(|it| it.write_to(ty, bytes)).map_err(here);
            }
            Tree::Float(number) => {
                let value = match ty.scalar().filter(|scalar| scalar.is_float()) {
                    Some(to) => rounded(Scalar::F64, to, number.to_bits()).map(interp::Value::Scalar),
                    None => converted(&interp::Value::Scalar(number.to_bits()), &Type::Scalar(Scalar::F64), ty),
                };
                return value.map(|it| it.write_to(ty, bytes)).map_err(here);
            }
            Tree::Variant(name, fields) => return fields.fill_variant(name, ty, bytes, path),
            Tree::Listed(parts) => by_position(parts, ty),
            Tree::Named(fields) => by_name(fields, ty),
        };
        for (index, (data, (part, offset))) in
            parts.map_err(|error| here(error.into()))?.iter().zip(ty.parts()).enumerate()
        {
            let field = ty.fields().get(index);
            let path = field.map_or_else(|| format!("{path}[{index}]"), |field| format!("{path}.{}", field.name));
            with_stack(|| data.fill(part, &mut bytes[offset..], &path))?;
        }
        Ok(())
    }

    /// The same for the variant `name` of an enum, whose fields these are.
    fn fill_variant(&self, name: &str, ty: &Type, bytes: &mut [u8], path: &str) -> Result<()> {
        let Some((tag, variant)) = ty.variants().iter().enumerate().find(|(_, variant)| *variant.name == *name) else {
            let missing = Diagnostic::from(ValueError::NoSuchVariant { ty: ty.clone(), variant: name.into() });
            return Err(missing.with(ValueError::At { path: path.into() }));
        };
        let fields = &ty.fields()[variant.numbers()];
        let typed = variant.fields.iter().cloned().zip(fields.iter().map(|field| field.ty.clone())).collect();
        let alone = Type::record(Some(StructName { name: name.into(), origin: 0 }), vec![], typed);
        let alone = alone.ok().or_bug("a variant is larger than its enum");
        let mut packed = vec![0; alone.size()];
        self.fill(&alone, &mut packed, &format!("{path}::{name}"))?;
        for (field, (part, offset)) in fields.iter().zip(alone.parts()) {
            bytes[field.offset..][..part.size()].copy_from_slice(&packed[offset..][..part.size()]);
        }
        bytes[0] = tag as u8;
        Ok(())
    }
}

/// The data for each part of `ty`.
fn by_position<'d>(parts: &'d [Data], ty: &Type) -> Result<Vec<&'d Data>, ValueError> {
    Err(match ty {
        Type::Fixed(_, len) if parts.len() != *len => ValueError::ElementCount { expected: *len, found: parts.len() },
        Type::Record(_) if let Some(missing) = ty.fields().get(parts.len()) => {
            ValueError::MissingField { field: missing.name.to_string() }
        }
        Type::Record(record) if parts.len() > record.fields.len() => match record.fields.last() {
            Some(last) => ValueError::NoFieldAfter { last: last.name.to_string() },
            None => ValueError::NoSuchPart { ty: ty.clone(), position: 0 },
        },
        Type::Fixed(..) | Type::Record(_) => return Ok(parts.iter().collect()),
        _ => ValueError::Several { ty: ty.clone() },
    })
}

fn by_name<'d>(given: &'d [(String, Data)], ty: &Type) -> Result<Vec<&'d Data>, ValueError> {
    let Type::Record(record) = ty else { return Err(ValueError::Several { ty: ty.clone() }) };
    if let Some((extra, _)) = given.iter().find(|(name, _)| record.fields.iter().all(|it| *it.name != **name)) {
        return Err(ValueError::NoSuchField { ty: ty.clone(), field: extra.clone() });
    }
    let find = |field: &str| {
        let mut found = given.iter().filter(|(name, _)| name == field);
        match (found.next(), found.next()) {
            (Some((_, data)), None) => Ok(data),
            (None, _) => Err(ValueError::MissingField { field: field.into() }),
            _ => Err(ValueError::FieldTwice { field: field.into() }),
        }
    };
    record.fields.iter().map(|field| find(&field.name)).collect()
}

impl From<usize> for Data {
    fn from(number: usize) -> Data {
        Data::from(number as u64)
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Data {
        Data(Tree::Value(value))
    }
}

impl<D: Into<Data>> From<Vec<D>> for Data {
    fn from(parts: Vec<D>) -> Data {
        Data(Tree::Listed(parts.into_iter().map(Into::into).collect()))
    }
}

impl<D: Into<Data>, const N: usize> From<[D; N]> for Data {
    fn from(parts: [D; N]) -> Data {
        Vec::from(parts).into()
    }
}

impl<N: Into<String>, D: Into<Data>> From<BTreeMap<N, D>> for Data {
    fn from(fields: BTreeMap<N, D>) -> Data {
        Data::named(fields)
    }
}

impl<N: Into<String>, D: Into<Data>, S> From<HashMap<N, D, S>> for Data {
    fn from(fields: HashMap<N, D, S>) -> Data {
        Data::named(fields.into_iter().map(|(name, data)| (name.into(), data)).collect::<BTreeMap<String, D>>())
    }
}

macro_rules! tuple {
    ($($part:ident $index:tt)+) => {
        impl<$($part: Into<Data>),+> From<($($part,)+)> for Data {
            fn from(parts: ($($part,)+)) -> Data {
                Data(Tree::Listed(vec![$(parts.$index.into()),+]))
            }
        }
    };
}

for_tuples!(tuple);

impl Descriptor {
    /// A value of this type. Its parts are given by position or by name, and numbers convert where nothing is lost.
    pub fn value(&self, data: impl Into<Data>) -> Result<Value, Error> {
        let mut bytes = vec![0; self.size()];
        data.into().fill(&self.0, &mut bytes, &self.to_string()).map_err(Error::bare)?;
        Ok(Value::of_bytes(&self.0, &bytes))
    }

    /// The value of this type that has these bytes.
    pub fn value_of_bytes(&self, bytes: &[u8]) -> Result<Value, Error> {
        if bytes.len() != self.size() {
            return Err(Error::bare(ValueError::ByteCount { ty: self.0.clone(), found: bytes.len() }));
        }
        Ok(Value::of_bytes(&self.0, bytes))
    }
}

impl Value {
    /// The value at the start of `bytes`, with its padding zero.
    pub(crate) fn of_bytes(ty: &Type, bytes: &[u8]) -> Value {
        let mut copy: Box<[u8]> = vec![0; ty.size()].into();
        ty.each_scalar(0, &mut |scalar, offset| scalar.write(scalar.read(&bytes[offset..]), &mut copy[offset..]));
        Value { ty: ty.clone(), bytes: copy }
    }

    pub(crate) fn interpreted(&self) -> interp::Value {
        interp::Value::plain(&self.ty, &self.bytes)
    }

    /// A Rust value, with its type.
    pub fn new<T: Plain>(plain: T) -> Result<Value, Error> {
        T::encode(&[plain], |ty, bytes| Ok(Value::of_bytes(ty, bytes))).map_err(Error::refusal)
    }

    /// Its type.
    pub fn descriptor(&self) -> Descriptor {
        Descriptor(self.ty.clone())
    }

    /// Its bytes, in C's layout.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The value as a Rust type with the same fields, or as a number that holds it exactly.
    pub fn get<T: Plain>(&self) -> Result<T, Error> {
        let Descriptor(ty) = T::descriptor()?;
        let value = converted(&self.interpreted(), &self.ty, &ty).map_err(Error::bare)?;
        // SAFETY: `ty` is the descriptor of `T`.
        unsafe { plain::from_value(&ty, &value) }.map_err(Error::bare)
    }

    /// A field of a struct.
    pub fn field(&self, name: &str) -> Result<Value, Error> {
        let missing = || Error::bare(ValueError::NoSuchField { ty: self.ty.clone(), field: name.into() });
        self.part(self.ty.fields().iter().position(|field| *field.name == *name).ok_or_else(missing)?)
    }

    /// An element of a fixed array, or a field of a struct or tuple, by its position.
    pub fn part(&self, position: usize) -> Result<Value, Error> {
        let missing = || Error::bare(ValueError::NoSuchPart { ty: self.ty.clone(), position });
        let (ty, offset) = self.ty.part(position).ok_or_else(missing)?;
        Ok(Value::of_bytes(ty, &self.bytes[offset..]))
    }
}

/// The same fields, and the same bits in each.
impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        let bits = |value: &Value| Value::of_bytes(&value.ty, &value.bytes).bytes;
        self.ty.require_alike(&other.ty).is_ok() && bits(self) == bits(other)
    }
}

/// As `print` shows it.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        match render_plain(&self.ty, &self.bytes, &Spec::default(), &mut text) {
            Ok(()) => out.write_str(&text),
            Err(bad_tag) => write!(out, "<{bad_tag}>"),
        }
    }
}

debug_as!(Value, |value| "{value}");
