//! Descriptors: the plain types of gk, as Rust sees them at run time.

use crate::engine::Error;
use crate::engine::errors::DescriptorError;
use crate::formats;
use crate::syntax::lexer::{self, Token};
use crate::types::{Scalar, StructName, TooLarge, Type, Variant};
use rustc_hash::FxHashSet;
use std::fmt;

/// Bounds every recursion over a type that Rust has made.
pub const MAX_DEPTH: usize = 64;

/// A plain type: a scalar, or a fixed array, tuple, struct or enum of plain types. Its layout is C's.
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
pub struct Descriptor(pub(crate) Type);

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
pub(crate) fn require_name(what: &str, name: &str) -> Result<(), Error> {
    let mut tokens = lexer::lex(name);
    match (tokens.next(), tokens.next()) {
        (Some((Ok(Token::Name(_)), _)), None) if name != "_" => Ok(()),
        _ => Err(Error::bare(DescriptorError::BadName { name: name.into(), what: what.into() })),
    }
}

impl Descriptor {
    fn checked(made: Result<Type, TooLarge>) -> Result<Descriptor, Error> {
        Err(Error::bare(match made {
            Err(TooLarge) => DescriptorError::TooLarge,
            Ok(ty) if ty.size() == 0 => DescriptorError::NoBytes { ty },
            Ok(ty) if depth(&ty) > MAX_DEPTH => DescriptorError::TooDeep,
            Ok(ty) => return Ok(Descriptor(ty)),
        }))
    }

    /// The scalar type of this name, such as `f32`, or the complex type `c64` or `c128`.
    pub fn scalar(name: &str) -> Result<Descriptor, Error> {
        let scalar = match name {
            "c64" => Some(Type::complex(Scalar::F32)),
            "c128" => Some(Type::complex(Scalar::F64)),
            _ => Scalar::from_name(name).map(Type::Scalar),
        };
        scalar.map(Descriptor).ok_or_else(|| Error::bare(DescriptorError::NoSuchScalar { name: name.into() }))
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
                return Err(Error::bare(DescriptorError::FieldTwice { name: name.into(), field: (*field).into() }));
            }
        }
        let fields = fields.iter().map(|(name, descriptor)| ((*name).into(), descriptor.0.clone())).collect();
        Descriptor::checked(Type::record(Some(StructName { name: name.into(), origin: 0 }), vec![], fields))
    }

    /// An enum whose variants have no fields.
    pub(crate) fn enumeration<'n>(name: &str, variants: impl Iterator<Item = &'n str>) -> Result<Descriptor, Error> {
        require_name("enum", name)?;
        let named = variants
            .map(|variant| require_name(&format!("variant of `{name}`"), variant).map(|()| (variant.into(), vec![])));
        let (variants, fields) = Variant::laid_out(named.collect::<Result<Vec<_>, Error>>()?);
        let fields = fields.into_iter().zip([Type::Scalar(Scalar::U8)]).collect();
        Descriptor::checked(Type::with_variants(
            Some(StructName { name: name.into(), origin: 0 }),
            vec![],
            fields,
            variants,
        ))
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
        rebuilt(&formats::type_of_dtype(name, dtype).map_err(Error::refusal)?)
    }

    /// The name that [`Descriptor::scalar`] takes for it, or that of a struct or an enum without generic arguments.
    pub fn name(&self) -> Option<&str> {
        match (&self.0, self.0.complex_part()) {
            (Type::Scalar(scalar), _) => Some(scalar.name()),
            (_, Some(Scalar::F32)) => Some("c64"),
            (_, Some(Scalar::F64)) => Some("c128"),
            (Type::Record(record), _) => record.name.as_ref().map(|name| &*name.name),
            _ => None,
        }
    }

    /// The variants of an enum, each with its name and its fields. Other types have none.
    pub fn variants(&self) -> Vec<(String, Vec<Field>)> {
        let all = self.fields();
        let own = |variant: &Variant| {
            let fields = variant.fields.iter().zip(&all[variant.numbers()]);
            fields.map(|(name, field)| Field { name: name.to_string(), ..field.clone() }).collect()
        };
        self.0.variants().iter().map(|variant| (variant.name.to_string(), own(variant))).collect()
    }

    /// The size in bytes, with padding.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// The alignment in bytes.
    pub fn align(&self) -> usize {
        self.0.align()
    }

    /// The fields of a struct or tuple, or the `tag` of an enum and then those of its variants. Other types have none.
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
        Ok(formats::dtype_of(&self.0))
    }
}

/// The type as a script writes it.
impl fmt::Display for Descriptor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

debug_as!(Descriptor, |descriptor| "Descriptor({descriptor})");
