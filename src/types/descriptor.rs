//! Descriptors of types. This is the only code that computes a layout, which is always C's.

use super::Scalar;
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
    /// A tuple or a struct.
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
    size: usize,
    align: usize,
    plain: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// A tuple's fields are named by their numbers.
    pub name: Arc<str>,
    pub ty: Type,
    pub offset: usize,
}

impl Type {
    pub const I64: Type = Type::Scalar(Scalar::I64);

    pub fn unit() -> Type {
        static UNIT: LazyLock<Arc<Record>> = LazyLock::new(|| {
            Arc::new(Record { name: None, generics: vec![], fields: vec![], size: 0, align: 1, plain: true })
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
        let numbered = fields.into_iter().enumerate().map(|(at, ty)| (at.to_string().into(), ty));
        Type::record(None, vec![], numbered.collect())
    }

    pub fn record(
        name: Option<StructName>,
        generics: Vec<Type>,
        fields: Vec<(Arc<str>, Type)>,
    ) -> Result<Type, TooLarge> {
        let mut record = Record { name, generics, fields: vec![], size: 0, align: 1, plain: true };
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

    /// The size of a plain value; handles count as nothing.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Type::Scalar(scalar) => scalar.size(),
            Type::Fixed(element, len) => element.size() * len,
            Type::Record(record) => record.size,
            _ => 0,
        }
    }

    pub fn align(&self) -> usize {
        match self {
            Type::Scalar(scalar) => scalar.size(),
            Type::Fixed(element, _) => element.align(),
            Type::Record(record) => record.align,
            _ => 1,
        }
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        match self {
            Type::Scalar(_) => true,
            Type::Fixed(element, _) => element.is_plain(),
            Type::Record(record) => record.plain,
            _ => false,
        }
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Type::Record(record) if record.name.is_none() && record.fields.is_empty())
    }

    #[inline]
    pub fn scalar(&self) -> Option<Scalar> {
        if let Type::Scalar(scalar) = self { Some(*scalar) } else { None }
    }

    /// The fields of a tuple or struct; none for any other type.
    pub fn fields(&self) -> &[Field] {
        if let Type::Record(record) = self { &record.fields } else { &[] }
    }

    /// The element of a fixed array, array, view or region, or the target of a borrow; otherwise the type itself.
    pub fn element(&self) -> &Type {
        match self {
            Type::Fixed(inner, _) | Type::Array(inner, _) | Type::Region(inner) => inner,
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

    /// The type and byte offset of the field or fixed-array element number `at`.
    pub fn part(&self, at: usize) -> Option<(&Type, usize)> {
        match self {
            Type::Fixed(element, len) => (at < *len).then(|| (&**element, at * element.size())),
            _ => self.fields().get(at).map(|field| (&field.ty, field.offset)),
        }
    }

    /// Each field or fixed-array element, with its byte offset.
    pub fn parts(&self) -> impl Iterator<Item = (&Type, usize)> {
        (0..).map_while(|at| self.part(at))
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
            _ => false,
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
            Type::Function(types) => match types.split_last() {
                Some((result, params)) if !result.is_unit() => write!(out, "fn({}) -> {result}", list(params)),
                _ => write!(out, "fn({})", list(types.iter().take(types.len().saturating_sub(1)))),
            },
            Type::Str => out.write_str("str"),
            Type::Device => out.write_str("Device"),
            Type::Stream => out.write_str("Stream"),
            Type::Team => out.write_str("Team"),
            Type::Region(element) => write!(out, "Region<{element}>"),
            Type::SharedSize(_) => out.write_str("shared(…)"),
            Type::Number(number) => write!(out, "{number}"),
        }
    }
}
