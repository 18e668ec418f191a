//! Descriptors: the plain types of gk, as Rust sees them at run time.

use super::Error;
use crate::diagnostic::FileId;
use crate::formats;
use crate::syntax::{self, ast};
use crate::types::{MAX_VALUE_BYTES, Scalar, StructName, TooLarge, Type};
use rustc_hash::FxHashSet;
use std::fmt;

/// Bounds every recursion over a type that Rust has made.
const MAX_DEPTH: usize = 64;

/// A plain type: a scalar, or a fixed array, tuple or struct of plain types. Its layout is C's.
///
/// It comes from [`Plain::descriptor`](crate::Plain::descriptor), from a list of fields, from a NumPy dtype, or from
/// [`Module::descriptor`](crate::Module::descriptor).
///
/// ```
/// use gk::{Descriptor, Plain};
///
/// let hit = Descriptor::record("Hit", &[("kind", u8::descriptor()?), ("at", <[f32; 3]>::descriptor()?)])?;
/// assert_eq!((hit.size(), hit.align(), hit.fields()[1].offset), (16, 4, 4));
/// assert_eq!(hit.numpy_dtype()?, "[('kind', '|u1'), ('', '|V3'), ('at', '<f4', (3,))]");
/// assert_eq!(Descriptor::from_numpy("Hit", &hit.numpy_dtype()?)?, hit);
/// # Ok::<(), gk::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Descriptor(pub(super) Type);

/// One field of a struct or tuple.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// A tuple's fields are named by their numbers.
    pub name: String,
    /// In bytes, from the start of the struct.
    pub offset: usize,
    /// Its type.
    pub descriptor: Descriptor,
}

fn depth(ty: &Type) -> usize {
    match ty {
        Type::Fixed(element, _) => 1 + depth(element),
        _ => ty.fields().iter().map(|field| 1 + depth(&field.ty)).max().unwrap_or(0),
    }
}

/// Refuses what a script could not write as the name of a `what`.
pub(super) fn require_name(what: &str, name: &str) -> Result<(), Error> {
    let is_it = |statement: &ast::Stmt| matches!(statement, ast::Stmt::Let { pattern: ast::Pattern::Name { name: parsed, .. }, .. } if *parsed.text == *name);
    let parsed = syntax::parse(FileId::default(), &format!("let {name} = 0;"));
    if name != "_" && parsed.is_ok_and(|statements| statements.first().is_some_and(is_it)) {
        return Ok(());
    }
    Err(Error::refused(format!("`{name}` cannot name a {what}: it is reserved, or not an identifier")))
}

impl Descriptor {
    fn checked(made: Result<Type, TooLarge>) -> Result<Descriptor, Error> {
        Err(Error::refused(match made {
            Err(TooLarge) => format!("this type is over the {MAX_VALUE_BYTES} bytes that a value may have"),
            Ok(ty) if ty.size() == 0 => format!("`{ty}` has no bytes"),
            Ok(ty) if depth(&ty) > MAX_DEPTH => format!("this type nests more than {MAX_DEPTH} deep"),
            Ok(ty) => return Ok(Descriptor(ty)),
        }))
    }

    /// The scalar type of this name, such as `f32`.
    pub fn scalar(name: &str) -> Result<Descriptor, Error> {
        let scalar = Scalar::from_name(name).ok_or_else(|| Error::refused(format!("`{name}` is no scalar type")))?;
        Ok(Descriptor(Type::Scalar(scalar)))
    }

    /// The fixed array `[self; len]`.
    pub fn repeated(&self, len: usize) -> Result<Descriptor, Error> {
        Descriptor::checked(Type::fixed(self.0.clone(), len))
    }

    /// A struct with these fields, in this order.
    pub fn record(name: &str, fields: &[(&str, Descriptor)]) -> Result<Descriptor, Error> {
        require_name("struct", name)?;
        let mut seen = FxHashSet::default();
        for (field, _) in fields {
            require_name(&format!("field of `{name}`"), field)?;
            if !seen.insert(field) {
                return Err(Error::refused(format!("`{name}` has two fields called `{field}`")));
            }
        }
        let fields = fields.iter().map(|(name, descriptor)| ((*name).into(), descriptor.0.clone())).collect();
        Descriptor::checked(Type::record(Some(StructName { name: name.into(), origin: 0 }), vec![], fields))
    }

    /// The type that NumPy describes as `dtype.str`, as `dtype.descr`, or as a dict of `names`, `formats` and
    /// `offsets`, in Python's syntax. A struct is called `name`, and one in its field `f` is called `name_f`.
    pub fn from_numpy(name: &str, dtype: &str) -> Result<Descriptor, Error> {
        fn rebuilt(ty: &Type) -> Result<Descriptor, Error> {
            match ty {
                Type::Fixed(element, len) => rebuilt(element)?.repeated(*len),
                Type::Record(record) if let Some(name) = &record.name => {
                    record.fields.iter().try_for_each(|it| require_name(&format!("field of `{ty}`"), &it.name))?;
                    let fields = record.fields.iter().map(|field| Ok((&*field.name, rebuilt(&field.ty)?)));
                    Descriptor::record(&name.name, &fields.collect::<Result<Vec<_>, Error>>()?)
                }
                _ => Ok(Descriptor(ty.clone())),
            }
        }
        rebuilt(&formats::type_from_numpy_dtype(name, dtype).map_err(|error| Error::refused(error.0))?)
    }

    /// The size in bytes, with padding.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The alignment in bytes.
    pub fn align(&self) -> usize {
        self.0.align()
    }

    /// The fields of a struct or tuple. Other types have none.
    pub fn fields(&self) -> Vec<Field> {
        let fields = self.0.fields().iter();
        fields
            .map(|it| Field { name: it.name.to_string(), offset: it.offset, descriptor: Descriptor(it.ty.clone()) })
            .collect()
    }

    /// The element and the length of a fixed array.
    pub fn element(&self) -> Option<(Descriptor, usize)> {
        if let Type::Fixed(element, len) = &self.0 { Some((Descriptor(Type::clone(element)), *len)) } else { None }
    }

    /// Its dtype in Python's syntax, as `numpy.lib.format.descr_to_dtype` takes it.
    pub fn numpy_dtype(&self) -> Result<String, Error> {
        formats::numpy_dtype(&self.0).map_err(|error| Error::refused(error.0))
    }
}

/// The type as a script writes it.
impl fmt::Display for Descriptor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl fmt::Debug for Descriptor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Descriptor({self})")
    }
}

fn within(path: &str, field: &str) -> String {
    if path.is_empty() { field.to_owned() } else { format!("{path}.{field}") }
}

fn first_difference(given: &Type, wanted: &Type, path: &str) -> Option<String> {
    match (given, wanted) {
        _ if given == wanted => None,
        (Type::Fixed(given, len), Type::Fixed(wanted, other)) if len == other && given.scalar().is_none() => {
            crate::diagnostic::with_stack(|| first_difference(given, wanted, path))
        }
        (Type::Record(own), Type::Record(other)) => {
            let by_name = own.name.is_some() && other.name.is_some();
            (0..own.fields.len().max(other.fields.len())).find_map(|at| {
                match (own.fields.get(at), other.fields.get(at)) {
                    (Some(own), Some(other)) if by_name && own.name != other.name => {
                        let (found, name) = (&own.name, within(path, &other.name));
                        Some(format!("expected the field `{name}` of `{wanted}`, found `{found}`"))
                    }
                    (Some(own), Some(other)) => crate::diagnostic::with_stack(|| {
                        first_difference(&own.ty, &other.ty, &within(path, &other.name))
                    }),
                    (Some(extra), None) => Some(format!("`{wanted}` has no field `{}`", within(path, &extra.name))),
                    (None, other) => {
                        Some(format!("the field `{}` of `{wanted}` is missing", within(path, &other?.name)))
                    }
                }
            })
        }
        _ if path.is_empty() => Some(format!("expected `{wanted}`, found `{given}`")),
        _ => Some(format!("the field `{path}` is `{given}`, and must be `{wanted}`")),
    }
}

/// Says where `given` first differs from `wanted`. The names of structs do not count, nor those of a tuple's fields.
pub(super) fn require_alike(given: &Type, wanted: &Type) -> Result<(), String> {
    first_difference(given, wanted, "").map_or(Ok(()), Err)
}
