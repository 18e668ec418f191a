//! Plain values whose type is known only at run time.

use super::descriptor::require_alike;
use super::{Descriptor, Error, Plain, plain};
use crate::diagnostic::{counted, with_stack};
use crate::interp;
use crate::types::format::Spec;
use crate::types::{Scalar, Type, cast, render_plain};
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
    pub(super) ty: Type,
    /// As many as the type has, with each `bool` 0 or 1.
    pub(super) bytes: Box<[u8]>,
}

/// What a [`Value`] is built from. Numbers, `bool`s, values, and tuples, arrays, `Vec`s and maps of them convert to it.
#[derive(Clone, Debug)]
pub struct Data(Tree);

#[derive(Clone, Debug)]
enum Tree {
    Scalar(Scalar, u64),
    Value(Value),
    Listed(Vec<Data>),
    Named(Vec<(String, Data)>),
}

/// The same number as type `to`, if that can hold it exactly.
pub(super) fn exactly(from: Scalar, to: Scalar, bits: u64) -> Result<u64, String> {
    let is_same = |converted: &u64| match (from.is_float(), to.is_float()) {
        (false, false) => from.to_int(bits) == to.to_int(*converted),
        (true, true) => from.to_f64(bits) == to.to_f64(*converted) || from.to_f64(bits).is_nan(),
        (true, false) => from.to_f64(bits).fract() == 0.0 && from.to_f64(bits) as i128 == to.to_int(*converted),
        (false, true) => to.to_f64(*converted) as i128 == from.to_int(bits),
    };
    if from == to {
        return Ok(bits);
    } else if from == Scalar::Bool || to == Scalar::Bool {
        return Err(format!("expected `{to}`, found `{from}`"));
    }
    Some(cast(from, to, bits)).filter(is_same).ok_or_else(|| {
        let mut shown = String::new();
        render_plain(&Type::Scalar(from), &bits.to_le_bytes(), &Spec::default(), &mut shown);
        format!("`{to}` cannot hold the `{from}` {shown} exactly")
    })
}

/// A value of type `from` as one of type `to`, which is alike, or is a number that loses nothing.
pub(super) fn converted(value: &interp::Value, from: &Type, to: &Type) -> Result<interp::Value, String> {
    match (value, from, to) {
        (interp::Value::Scalar(bits), Type::Scalar(from), Type::Scalar(to)) => {
            exactly(*from, *to, *bits).map(interp::Value::Scalar)
        }
        _ => require_alike(from, to).map(|()| value.clone()),
    }
}

impl Data {
    /// The fields of a struct by their names, in any order.
    pub fn named<N: Into<String>, D: Into<Data>>(fields: impl IntoIterator<Item = (N, D)>) -> Data {
        Data(Tree::Named(fields.into_iter().map(|(name, data)| (name.into(), data.into())).collect()))
    }

    /// Fills the start of `bytes` with a value of type `ty`, which stands at `path`.
    fn fill(&self, ty: &Type, bytes: &mut [u8], path: &str) -> Result<(), String> {
        let here = |why: String| format!("`{path}`: {why}");
        let mut fill_part = |at: usize, data: &Data| {
            let path = ty.fields().get(at).map_or_else(|| format!("{path}[{at}]"), |it| format!("{path}.{}", it.name));
            let (part, offset) = ty.part(at).ok_or_else(|| here(format!("`{ty}` has no part {at}")))?;
            with_stack(|| data.fill(part, &mut bytes[offset..], &path))
        };
        match (&self.0, ty) {
            (Tree::Listed(parts), Type::Fixed(_, len)) if parts.len() != *len => {
                Err(here(format!("expected {}, found {}", counted(*len, "element"), parts.len())))
            }
            (Tree::Listed(parts), Type::Fixed(..) | Type::Record(_)) => {
                if let Some(missing) = ty.fields().get(parts.len()) {
                    return Err(here(format!("the field `{}` is missing", missing.name)));
                } else if let (None, Some(last)) = (ty.part(parts.len().saturating_sub(1)), ty.fields().last()) {
                    return Err(here(format!("there is no field after `{}`", last.name)));
                }
                parts.iter().enumerate().try_for_each(|(at, part)| fill_part(at, part))
            }
            (Tree::Named(given), Type::Record(record)) => {
                if let Some((extra, _)) =
                    given.iter().find(|(name, _)| record.fields.iter().all(|it| *it.name != **name))
                {
                    return Err(here(format!("there is no field `{extra}`")));
                }
                record.fields.iter().enumerate().try_for_each(|(at, field)| {
                    let mut found = given.iter().filter(|(name, _)| **name == *field.name);
                    match (found.next(), found.next()) {
                        (Some((_, data)), None) => fill_part(at, data),
                        (None, _) => Err(here(format!("the field `{}` is missing", field.name))),
                        _ => Err(here(format!("the field `{}` is given twice", field.name))),
                    }
                })
            }
            (Tree::Listed(_) | Tree::Named(_), _) => Err(here(format!("expected `{ty}`, found several values"))),
            (Tree::Scalar(scalar, bits), _) => converted(&interp::Value::Scalar(*bits), &Type::Scalar(*scalar), ty)
                .map(|value| value.write_to(ty, bytes))
                .map_err(here),
            (Tree::Value(value), _) => {
                converted(&value.interpreted(), &value.ty, ty).map(|value| value.write_to(ty, bytes)).map_err(here)
            }
        }
    }
}

macro_rules! numbers {
    ($($rust:ty => $scalar:ident),*) => {$(
        impl From<$rust> for Data {
            fn from(number: $rust) -> Data {
                Data(Tree::Scalar(Scalar::$scalar, Scalar::$scalar.read(&number.to_le_bytes())))
            }
        }
    )*};
}

numbers!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
numbers!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);

impl From<usize> for Data {
    fn from(number: usize) -> Data {
        Data::from(number as u64)
    }
}

impl From<bool> for Data {
    fn from(truth: bool) -> Data {
        Data(Tree::Scalar(Scalar::Bool, truth.into()))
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
    ($($part:ident $at:tt)+) => {
        impl<$($part: Into<Data>),+> From<($($part,)+)> for Data {
            fn from(parts: ($($part,)+)) -> Data {
                Data(Tree::Listed(vec![$(parts.$at.into()),+]))
            }
        }
    };
}

for_tuples!(tuple);

impl Descriptor {
    /// A value of this type. Its parts are given by position or by name, and numbers convert where nothing is lost.
    pub fn value(&self, data: impl Into<Data>) -> Result<Value, Error> {
        let mut bytes = vec![0; self.size()];
        data.into().fill(&self.0, &mut bytes, &self.to_string()).map_err(Error::refused)?;
        Ok(Value::of_bytes(&self.0, &bytes))
    }
}

impl Value {
    /// The value at the start of `bytes`, with its padding zero.
    pub(super) fn of_bytes(ty: &Type, bytes: &[u8]) -> Value {
        let mut own: Box<[u8]> = vec![0; ty.size()].into();
        ty.each_scalar(0, &mut |scalar, at| scalar.write(scalar.read(&bytes[at..]), &mut own[at..]));
        Value { ty: ty.clone(), bytes: own }
    }

    pub(super) fn interpreted(&self) -> interp::Value {
        interp::Value::plain(&self.ty, &self.bytes)
    }

    /// A Rust value, with its type.
    pub fn new<T: Plain>(plain: T) -> Result<Value, Error> {
        let Descriptor(ty) = T::descriptor()?;
        // SAFETY: this is one valid value of that type.
        unsafe { plain::with_bytes(&ty, (&raw const plain).cast(), ty.size(), |bytes| Ok(Value::of_bytes(&ty, bytes))) }
            .map_err(|error| Error::refusal(error, false))
    }

    /// Its type.
    pub fn descriptor(&self) -> Descriptor {
        Descriptor(self.ty.clone())
    }

    /// The value as a Rust type with the same fields, or as a number that holds it exactly.
    pub fn get<T: Plain>(&self) -> Result<T, Error> {
        let Descriptor(ty) = T::descriptor()?;
        let value = converted(&self.interpreted(), &self.ty, &ty).map_err(Error::refused)?;
        // SAFETY: `ty` is the descriptor of `T`.
        Ok(unsafe { plain::from_value(&ty, &value) })
    }

    /// A field of a struct.
    pub fn field(&self, name: &str) -> Result<Value, Error> {
        let at = self.ty.fields().iter().position(|field| *field.name == *name);
        self.part(at.ok_or_else(|| Error::refused(format!("`{}` has no field `{name}`", self.ty)))?)
    }

    /// An element of a fixed array, or a field of a struct or tuple, by its position.
    pub fn part(&self, at: usize) -> Result<Value, Error> {
        let (ty, offset) = self.ty.part(at).ok_or_else(|| Error::refused(format!("`{}` has no part {at}", self.ty)))?;
        Ok(Value::of_bytes(ty, &self.bytes[offset..]))
    }
}

/// The same fields, and the same bits in each.
impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        let bits = |value: &Value| Value::of_bytes(&value.ty, &value.bytes).bytes;
        require_alike(&self.ty, &other.ty).is_ok() && bits(self) == bits(other)
    }
}

/// As `print` shows it.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        render_plain(&self.ty, &self.bytes, &Spec::default(), &mut text);
        out.write_str(&text)
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
