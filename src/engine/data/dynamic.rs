//! Results whose types are known only at run time.

use crate::diagnostic::{Result, with_stack};
use crate::engine::calls::output::Returned;
use crate::engine::{Array, Descriptor, Error, Output, Value};
use crate::interp;
use crate::types::{Scalar, Type};

/// Any result, taken apart.
///
/// ```
/// use gk::Dynamic;
///
/// let Dynamic::Tuple(parts) = gk::Engine::new()?.eval("(2u8, zeros::<f32>(5), \"five\")")? else { panic!() };
/// let [Dynamic::Integer(2), Dynamic::Array(array), Dynamic::Text(text)] = &parts[..] else { panic!() };
/// assert_eq!((array.len(), &text[..]), (5, "five"));
/// # Ok::<(), gk::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Dynamic {
    /// A `bool`.
    Bool(bool),
    /// An integer of any type.
    Integer(i128),
    /// A float of any type.
    Float(f64),
    /// The real and the imaginary part of a `Complex`.
    Complex(f64, f64),
    /// A `str`.
    Text(String),
    /// An `Array`.
    Array(Array<Value>),
    /// A fixed array or a `Vec`.
    List(Vec<Dynamic>),
    /// A tuple. `()` has no parts.
    Tuple(Vec<Dynamic>),
    /// An `Option`.
    Optional(Option<Box<Dynamic>>),
    /// A struct, or a variant of an enum.
    Record(Record),
}

/// A struct, or a variant of an enum, taken apart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// The name of its type, without generic arguments.
    pub name: String,
    /// Its type, if that is plain.
    pub descriptor: Option<Descriptor>,
    /// Only an enum's value has one.
    pub variant: Option<String>,
    /// In order. Those of a variant such as `Some(x)` are named by their numbers.
    pub fields: Vec<(String, Dynamic)>,
}

/// `other` takes what is neither a number nor made of parts.
fn taken_apart(
    value: interp::Value,
    ty: &Type,
    other: &mut dyn FnMut(interp::Value, &Type) -> Result<Dynamic>,
) -> Result<Dynamic> {
    let mut apart = |value, ty: &Type| with_stack(|| taken_apart(value, ty, other));
    let mut parts = |numbers: std::ops::Range<usize>| -> Result<Vec<Dynamic>> {
        numbers.filter_map(|number| Some(apart(value.part(ty, number), ty.part(number)?.0))).collect()
    };
    Ok(match ty {
        Type::Scalar(Scalar::Bool) => Dynamic::Bool(value.bits() != 0),
        Type::Scalar(scalar) if scalar.is_float() => Dynamic::Float(scalar.to_f64(value.bits())),
        Type::Scalar(scalar) => Dynamic::Integer(scalar.to_int(value.bits())),
        _ if let Some(part) = ty.complex_part().filter(|part| part.is_float()) => {
            Dynamic::Complex(part.to_f64(value.part(ty, 0).bits()), part.to_f64(value.part(ty, 1).bits()))
        }
        _ if let Some(of) = ty.optional() => {
            Dynamic::Optional(value.as_option(ty)?.map(|held| apart(held, of).map(Box::new)).transpose()?)
        }
        Type::Str => Dynamic::Text(value.text().into()),
        Type::Fixed(_, len) => Dynamic::List(parts(0..*len)?),
        Type::List(item) => Dynamic::List(value.items().into_iter().map(|it| apart(it, item)).collect::<Result<_>>()?),
        Type::Record(record) => {
            let Some(name) = &record.name else { return parts(0..record.fields.len()).map(Dynamic::Tuple) };
            let is_enum = !record.variants.is_empty();
            let variant = is_enum.then(|| ty.variant(value.part(ty, 0).bits())).transpose()?;
            let (names, numbers): (Vec<String>, _) = match variant {
                Some(variant) => (variant.fields.iter().map(|name| name.to_string()).collect(), variant.numbers()),
                None => (record.fields.iter().map(|field| field.name.to_string()).collect(), 0..record.fields.len()),
            };
            Dynamic::Record(Record {
                name: name.name.to_string(),
                descriptor: ty.is_plain().then(|| Descriptor(ty.clone())),
                variant: variant.map(|variant| variant.name.to_string()),
                fields: names.into_iter().zip(parts(numbers)?).collect(),
            })
        }
        _ => other(value, ty)?,
    })
}

impl Output for Dynamic {
    fn take(Returned { engine, session, value, ty }: Returned) -> Result<Dynamic> {
        taken_apart(value, ty, &mut |value, ty| {
            Array::take(Returned { engine, session, value, ty }).map(Dynamic::Array)
        })
    }
}

impl Value {
    /// The value taken apart. It fails if an enum in it has a tag that is out of range.
    pub fn to_dynamic(&self) -> Result<Dynamic, Error> {
        taken_apart(self.interpreted(), &self.ty, &mut |_, ty| crate::diagnostic::bug!("`{ty}` is in a plain value"))
            .map_err(Error::bare)
    }
}
