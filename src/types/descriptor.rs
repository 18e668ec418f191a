//! Descriptors of types. This is the only code that computes a layout, which is always C's.

use super::{BadTag, Scalar};
use crate::diagnostic::OrBug;
use std::fmt;
use std::sync::{Arc, LazyLock};

pub const MAX_RANK: usize = 6;
/// The largest plain value. Bigger data belongs in an `Array`.
pub const MAX_VALUE_BYTES: usize = 64 << 20;

/// A type would be over [`MAX_VALUE_BYTES`].
#[derive(Debug)]
pub struct TooLarge;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Scalar(Scalar),
    /// Make it with [`Type::fixed`].
    Fixed(Arc<Type>, usize),
    /// A tuple, a struct or an enum.
    Record(Arc<Record>),
    Array(Arc<Type>, usize),
    View {
        element: Arc<Type>,
        rank: usize,
        writable: bool,
    },
    Ref {
        target: Arc<Type>,
        writable: bool,
    },
    /// The parameters, then the result.
    Function(Arc<[Type]>),
    Str,
    /// `Vec<T>`
    List(Arc<Type>),
    Device,
    Stream,
    Team,
    Region(Arc<Type>),
    /// What `shared(len)` gives: the argument of a `&shared` parameter of this rank.
    SharedSize(usize),
    /// The argument of a `const N` generic.
    Number(i64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StructName {
    pub name: Arc<str>,
    /// The module that declares it, so that two files' structs of one name differ.
    pub origin: u32,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Record {
    /// `None` for a tuple.
    pub name: Option<StructName>,
    pub generics: Vec<Type>,
    pub fields: Vec<Field>,
    /// Only an enum has any. Its fields are then a `u8` tag and those of each variant, with names such as `Glass.index`.
    pub variants: Arc<[Variant]>,
    size: usize,
    align: usize,
    plain: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub name: Arc<str>,
    /// The number of its first field among those of the enum.
    pub first: usize,
    /// The names of its fields, or their numbers.
    pub fields: Vec<Arc<str>>,
}

impl Variant {
    pub const MAX_COUNT: usize = 256;

    /// Whether it is written `Name { field: … }`.
    pub fn has_names(&self) -> bool {
        self.fields.first().is_some_and(|field| &**field != "0")
    }

    /// The numbers of its fields among those of the enum.
    pub fn numbers(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.fields.len()
    }

    /// Variants with these names and fields, and the names of all the fields of their enum.
    pub fn laid_out(all: impl IntoIterator<Item = (Arc<str>, Vec<Arc<str>>)>) -> (Arc<[Variant]>, Vec<Arc<str>>) {
        let mut names: Vec<Arc<str>> = vec!["tag".into()];
        let variant = |(name, fields): (Arc<str>, Vec<Arc<str>>)| {
            let first = names.len();
            names.extend(fields.iter().map(|field| format!("{name}.{field}").into()));
            Variant { name, first, fields }
        };
        (all.into_iter().map(variant).collect(), names)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// A tuple's fields are named by their numbers.
    pub name: Arc<str>,
    pub ty: Type,
    pub offset: usize,
}

/// Matches the types that have no layout of their own, so that a new type must be sorted into one group or the other.
macro_rules! not_data {
    () => {
        Type::Array(..)
            | Type::View { .. }
            | Type::Ref { .. }
            | Type::Function(_)
            | Type::Str
            | Type::List(_)
            | Type::Device
            | Type::Stream
            | Type::Team
            | Type::Region(_)
            | Type::SharedSize(_)
            | Type::Number(_)
    };
}

impl Type {
    pub const I64: Type = Type::Scalar(Scalar::I64);

    /// The names of the types that no item declares.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        Scalar::ALL.into_iter().map(Scalar::name).chain(["str", "Array", "Vec", "Device", "Stream", "Team", "Region"])
    }

    pub fn unit() -> Type {
        static UNIT: LazyLock<Arc<Record>> = LazyLock::new(|| {
            let (name, generics, fields, variants) = Default::default();
            Arc::new(Record { name, generics, fields, variants, size: 0, align: 1, plain: true })
        });
        Type::Record(UNIT.clone())
    }

    pub fn fixed(element: Type, len: usize) -> Result<Type, TooLarge> {
        match element.size().max(1).checked_mul(len) {
            Some(size) if size <= MAX_VALUE_BYTES => Ok(Type::Fixed(Arc::new(element), len)),
            _ => Err(TooLarge),
        }
    }

    pub fn tuple(fields: Vec<Type>) -> Result<Type, TooLarge> {
        if fields.is_empty() {
            return Ok(Type::unit());
        }
        let numbered = fields.into_iter().enumerate().map(|(index, ty)| (index.to_string().into(), ty));
        Type::record(None, vec![], numbered.collect())
    }

    pub fn record(
        name: Option<StructName>,
        generics: Vec<Type>,
        fields: Vec<(Arc<str>, Type)>,
    ) -> Result<Type, TooLarge> {
        Type::with_variants(name, generics, fields, Arc::default())
    }

    pub fn with_variants(
        name: Option<StructName>,
        generics: Vec<Type>,
        fields: Vec<(Arc<str>, Type)>,
        variants: Arc<[Variant]>,
    ) -> Result<Type, TooLarge> {
        let mut record = Record { name, generics, fields: vec![], variants, size: 0, align: 1, plain: true };
        for (name, ty) in fields {
            let offset = record.size.next_multiple_of(ty.align());
            record.size = offset + ty.size();
            record.align = record.align.max(ty.align());
            record.plain &= ty.is_plain();
            record.fields.push(Field { name, ty, offset });
        }
        record.size = record.size.next_multiple_of(record.align);
        if record.size > MAX_VALUE_BYTES { Err(TooLarge) } else { Ok(Type::Record(Arc::new(record))) }
    }

    /// The library's `Option<T>`.
    pub fn option(of: Type) -> Result<Type, TooLarge> {
        let (variants, names) = Variant::laid_out([("None".into(), vec![]), ("Some".into(), vec!["0".into()])]);
        let fields = names.into_iter().zip([Type::Scalar(Scalar::U8), of.clone()]).collect();
        Type::with_variants(Some(StructName { name: "Option".into(), origin: 0 }), vec![of], fields, variants)
    }

    /// The library's `Complex<T>`.
    pub fn complex(part: Scalar) -> Type {
        let (name, part) = (StructName { name: "Complex".into(), origin: 0 }, Type::Scalar(part));
        let fields = vec![("re".into(), part.clone()), ("im".into(), part.clone())];
        Type::record(Some(name), vec![part], fields).ok().or_bug("two scalars are too large")
    }

    /// The `T` of the library's `Option<T>`.
    pub fn optional(&self) -> Option<&Type> {
        let Type::Record(record) = self else { return None };
        record.generics.first().filter(|of| Type::option(Type::clone(of)).is_ok_and(|option| option == *self))
    }

    /// The size of a plain value; handles count as nothing.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Type::Scalar(scalar) => scalar.size(),
            Type::Fixed(element, len) => element.size() * len,
            Type::Record(record) => record.size,
            not_data!() => 0,
        }
    }

    pub fn align(&self) -> usize {
        match self {
            Type::Scalar(scalar) => scalar.size(),
            Type::Fixed(element, _) => element.align(),
            Type::Record(record) => record.align,
            not_data!() => 1,
        }
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        match self {
            Type::Scalar(_) => true,
            Type::Fixed(element, _) => element.is_plain(),
            Type::Record(record) => record.plain,
            not_data!() => false,
        }
    }

    /// Whether it is a `&mut`.
    #[inline]
    pub fn is_writable(&self) -> bool {
        matches!(self, Type::View { writable: true, .. } | Type::Ref { writable: true, .. })
    }

    /// The type of its two parts, if it is the library's `Complex<T>`.
    pub fn complex_part(&self) -> Option<Scalar> {
        let Type::Record(record) = self else { return None };
        record.name.as_ref().filter(|name| name.origin == 0 && &*name.name == "Complex")?;
        record.generics.first()?.scalar()
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Type::Record(record) if record.name.is_none() && record.fields.is_empty())
    }

    pub fn is_tuple(&self) -> bool {
        matches!(self, Type::Record(record) if record.name.is_none())
    }

    /// The type that a value of this type has once it is stored: a view is an array, and a borrow its target.
    pub fn stored(&self) -> Type {
        match self {
            Type::View { element, rank, .. } => Type::Array(element.clone(), *rank),
            Type::Ref { target, .. } => Type::clone(target),
            // A tuple that its targets would make too large stays one of borrows.
            _ if self.is_tuple() => Type::tuple(self.fields().iter().map(|field| field.ty.stored()).collect())
                .unwrap_or_else(|_| self.clone()),
            _ => self.clone(),
        }
    }

    #[inline]
    pub fn scalar(&self) -> Option<Scalar> {
        if let Type::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    /// The fields of a tuple or struct; none for any other type.
    pub fn fields(&self) -> &[Field] {
        if let Type::Record(record) = self { &record.fields } else { &[] }
    }

    /// The variants of an enum; none for any other type.
    pub fn variants(&self) -> &[Variant] {
        if let Type::Record(record) = self { &record.variants } else { &[] }
    }

    /// The variant that a value of this enum is.
    pub fn variant(&self, tag: u64) -> Result<&Variant, BadTag> {
        let count = self.variants().len();
        self.variants().get(tag as usize).ok_or_else(|| BadTag::Unknown { ty: self.to_string(), tag, count })
    }

    /// Whether it, or anything that is stored in it, is a type that `test` accepts.
    pub fn holds(&self, test: &impl Fn(&Type) -> bool) -> bool {
        match self {
            _ if test(self) => true,
            Type::Fixed(element, _) | Type::List(element) => element.holds(test),
            _ => self.fields().iter().any(|field| field.ty.holds(test)),
        }
    }

    /// Whether it has floats, be they in an array's elements or behind a borrow.
    pub fn has_floats(&self) -> bool {
        self.holds(&|part| match part {
            Type::Scalar(scalar) => scalar.is_float(),
            Type::Array(..) | Type::View { .. } | Type::Ref { .. } | Type::Region(_) => part.element().has_floats(),
            _ => false,
        })
    }

    /// The offsets of the tags in a plain value that say which of its floats there are.
    pub fn tags_of_floats(&self) -> Vec<usize> {
        if !self.holds(&|part| !part.variants().is_empty() && part.has_floats()) {
            return vec![];
        }
        let inner = self.parts().flat_map(|(part, start)| part.tags_of_floats().into_iter().map(move |at| start + at));
        (!self.variants().is_empty()).then_some(0).into_iter().chain(inner).collect()
    }

    /// The floats of a plain value, with their byte offsets.
    pub fn floats(&self) -> Vec<(Scalar, usize)> {
        self.scalars().into_iter().filter(|(scalar, _)| scalar.is_float()).collect()
    }

    /// The element of a fixed array, array, view, list or region, or the target of a borrow; otherwise the type itself.
    pub fn element(&self) -> &Type {
        match self {
            Type::Fixed(inner, _) | Type::Array(inner, _) | Type::List(inner) | Type::Region(inner) => inner,
            Type::View { element: inner, .. } | Type::Ref { target: inner, .. } => inner,
            _ => self,
        }
    }

    /// The rank of an array or view.
    pub fn rank(&self) -> Option<usize> {
        if let Type::Array(_, rank) | Type::View { rank, .. } = self { Some(*rank) } else { None }
    }

    /// What is left under every level of fixed array.
    pub fn innermost(&self) -> &Type {
        if let Type::Fixed(element, _) = self { element.innermost() } else { self }
    }

    /// How many levels of fixed array it has.
    pub fn fixed_depth(&self) -> usize {
        if let Type::Fixed(element, _) = self { 1 + element.fixed_depth() } else { 0 }
    }

    /// The type and byte offset of the field or fixed-array element number `index`.
    pub fn part(&self, index: usize) -> Option<(&Type, usize)> {
        match self {
            Type::Fixed(element, len) => (index < *len).then(|| (&**element, index * element.size())),
            _ => self.fields().get(index).map(|field| (&field.ty, field.offset)),
        }
    }

    /// Each field or fixed-array element, with its byte offset.
    pub fn parts(&self) -> impl Iterator<Item = (&Type, usize)> {
        (0..).map_while(|index| self.part(index))
    }

    /// Visits each scalar of a plain value in order, with its byte offset counted from `base`.
    pub fn each_scalar(&self, base: usize, visit: &mut impl FnMut(Scalar, usize)) {
        match self {
            Type::Scalar(scalar) => visit(*scalar, base),
            _ => self.parts().for_each(|(part, offset)| part.each_scalar(base + offset, visit)),
        }
    }

    /// The scalars of a plain value, with their byte offsets.
    pub fn scalars(&self) -> Vec<(Scalar, usize)> {
        let mut all = Vec::new();
        self.each_scalar(0, &mut |scalar, offset| all.push((scalar, offset)));
        all
    }

    pub fn scalar_count(&self) -> usize {
        match self {
            Type::Scalar(_) => 1,
            Type::Fixed(element, len) => element.scalar_count() * len,
            _ => self.fields().iter().map(|field| field.ty.scalar_count()).sum(),
        }
    }

    /// Whether every bit pattern is a value and every bit counts: no `bool` and no padding.
    pub fn is_dense(&self) -> bool {
        match self {
            Type::Scalar(scalar) => *scalar != Scalar::Bool,
            Type::Fixed(element, _) => element.is_dense(),
            Type::Record(record) => {
                record.fields.iter().all(|field| field.ty.is_dense())
                    && record.fields.iter().map(|field| field.ty.size()).sum::<usize>() == record.size
            }
            not_data!() => false,
        }
    }
}

fn list<'a>(types: impl IntoIterator<Item = &'a Type>) -> String {
    types.into_iter().map(Type::to_string).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let borrow = |writable: bool| if writable { "&mut " } else { "&" };
        match self {
            Type::Scalar(scalar) => write!(out, "{scalar}"),
            Type::Fixed(element, len) => write!(out, "[{element}; {len}]"),
            Type::Record(record) => match (&record.name, &record.fields[..]) {
                (Some(name), _) if record.generics.is_empty() => write!(out, "{}", name.name),
                (Some(name), _) => write!(out, "{}<{}>", name.name, list(&record.generics)),
                (None, [only]) => write!(out, "({},)", only.ty),
                (None, fields) => write!(out, "({})", list(fields.iter().map(|field| &field.ty))),
            },
            Type::Array(element, 1) => write!(out, "Array<{element}>"),
            Type::Array(element, rank) => write!(out, "Array<{element}, {rank}>"),
            Type::View { element, rank: 1, writable } => write!(out, "{}[{element}]", borrow(*writable)),
            Type::View { element, rank, writable } => {
                write!(out, "{}[{element}; {}]", borrow(*writable), vec!["_"; *rank].join(", "))
            }
            Type::Ref { target, writable } => write!(out, "{}{target}", borrow(*writable)),
            Type::Function(types) => match types.split_last().or_bug("a function type has no result") {
                (result, params) if result.is_unit() => write!(out, "fn({})", list(params)),
                (result, params) => write!(out, "fn({}) -> {result}", list(params)),
            },
            Type::Str => out.write_str("str"),
            Type::List(element) => write!(out, "Vec<{element}>"),
            Type::Device => out.write_str("Device"),
            Type::Stream => out.write_str("Stream"),
            Type::Team => out.write_str("Team"),
            Type::Region(element) => write!(out, "Region<{element}>"),
            Type::SharedSize(_) => out.write_str("shared(…)"),
            Type::Number(number) => write!(out, "{number}"),
        }
    }
}
