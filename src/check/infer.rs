//! Types with unknowns in them, and their unification.

use crate::types::{Scalar, StructName, TooLarge, Type};
use std::sync::Arc;

/// The most nodes in one type, and their deepest nesting.
const MAX_WEIGHT: usize = 100_000;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug)]
pub enum Ty {
    Var(u32),
    Of(Head, Arc<[Ty]>),
}

#[derive(Debug, PartialEq)]
pub struct StructHead {
    pub name: StructName,
    pub fields: Vec<Arc<str>>,
}

/// The outermost part of a type. Each comment lists the parts under it.
#[derive(Clone, Debug, PartialEq)]
pub enum Head {
    Scalar(Scalar),
    /// element, length
    Fixed,
    Tuple,
    /// the fields, then the generic arguments
    Struct(Arc<StructHead>),
    /// element, rank
    Array,
    /// element, rank
    View {
        writable: bool,
    },
    Ref {
        writable: bool,
    },
    /// the parameters, then the result
    Function,
    Region,
    /// `str`, `Device` and the other types that have no parts.
    Opaque(Type),
    Number(i64),
    /// rank: as a function's only parameter, that many `i64`s
    Indices,
    /// A length that depends on a `const` parameter whose value is not known yet.
    Unknown,
    /// Of an expression that jumps away.
    Never,
    /// Of something already reported. It agrees with everything.
    Error,
}

/// What an unknown type may still become.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Any,
    Number,
    Integer,
    Float,
}

impl Class {
    fn admits(self, head: &Head) -> bool {
        match (self, head) {
            (Class::Any, _) | (_, Head::Error | Head::Never) => true,
            (Class::Number, Head::Scalar(scalar)) => *scalar != Scalar::Bool,
            (Class::Integer, Head::Scalar(scalar)) => scalar.is_int(),
            (Class::Float, Head::Scalar(scalar)) => scalar.is_float(),
            _ => false,
        }
    }

    fn meet(self, other: Class) -> Option<Class> {
        match (self, other) {
            (Class::Any, only) | (only, Class::Any) | (Class::Number, only) | (only, Class::Number) => Some(only),
            _ => (self == other).then_some(self),
        }
    }
}

impl Ty {
    pub fn of<const N: usize>(head: Head, parts: [Ty; N]) -> Ty {
        Ty::Of(head, if N == 0 { Arc::default() } else { parts.into() })
    }

    pub fn scalar(scalar: Scalar) -> Ty {
        Ty::of(Head::Scalar(scalar), [])
    }
    pub fn i64() -> Ty {
        Ty::scalar(Scalar::I64)
    }
    pub fn bool() -> Ty {
        Ty::scalar(Scalar::Bool)
    }
    pub fn str() -> Ty {
        Ty::of(Head::Opaque(Type::Str), [])
    }
    pub fn unit() -> Ty {
        Ty::of(Head::Tuple, [])
    }
    pub fn error() -> Ty {
        Ty::of(Head::Error, [])
    }
    pub fn never() -> Ty {
        Ty::of(Head::Never, [])
    }
    pub fn number(number: usize) -> Ty {
        Ty::of(Head::Number(number as i64), [])
    }

    pub fn head(&self) -> Option<&Head> {
        if let Ty::Of(head, _) = self { Some(head) } else { None }
    }

    pub fn parts(&self) -> &[Ty] {
        if let Ty::Of(_, parts) = self { parts } else { &[] }
    }

    pub fn is(&self, head: &Head) -> bool {
        self.head() == Some(head)
    }

    pub fn is_array(&self) -> bool {
        matches!(self.head(), Some(Head::Array | Head::View { .. }))
    }
}

impl From<&Type> for Ty {
    fn from(ty: &Type) -> Ty {
        let pair = |head: Head, element: &Type, number: usize| Ty::of(head, [element.into(), Ty::number(number)]);
        match ty {
            Type::Scalar(scalar) => Ty::scalar(*scalar),
            Type::Fixed(element, len) => pair(Head::Fixed, element, *len),
            Type::Array(element, rank) => pair(Head::Array, element, *rank),
            Type::View { element, rank, writable } => pair(Head::View { writable: *writable }, element, *rank),
            Type::Record(record) => {
                let fields = || record.fields.iter().map(|field| field.name.clone()).collect();
                let named = |name: StructName| Head::Struct(Arc::new(StructHead { name, fields: fields() }));
                let parts = record.fields.iter().map(|field| &field.ty).chain(&record.generics);
                Ty::Of(record.name.clone().map_or(Head::Tuple, named), parts.map(Ty::from).collect())
            }
            Type::Ref { target, writable } => Ty::of(Head::Ref { writable: *writable }, [(&**target).into()]),
            Type::Function(types) => Ty::Of(Head::Function, types.iter().map(Ty::from).collect()),
            Type::Region(element) => Ty::of(Head::Region, [(&**element).into()]),
            Type::Number(number) => Ty::of(Head::Number(*number), []),
            opaque => Ty::of(Head::Opaque(opaque.clone()), []),
        }
    }
}

enum Slot {
    Open(Class),
    Bound(Ty),
}

/// Why a type could not be settled.
pub enum Unsettled {
    Open,
    TooLarge,
    Reported,
}

#[derive(Default)]
pub struct Inference {
    slots: Vec<Slot>,
}

impl Inference {
    pub fn fresh(&mut self, class: Class) -> Ty {
        self.slots.push(Slot::Open(class));
        Ty::Var(self.slots.len() as u32 - 1)
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// `ty` with its outermost part resolved, as far as it is known.
    pub fn shallow<'t>(&'t self, mut ty: &'t Ty) -> Ty {
        while let Ty::Var(var) = ty
            && let Slot::Bound(bound) = &self.slots[*var as usize]
        {
            ty = bound;
        }
        ty.clone()
    }

    /// The class of a type that is still unknown.
    pub fn class(&self, ty: &Ty) -> Option<Class> {
        let Ty::Var(var) = self.shallow(ty) else { return None };
        if let Slot::Open(class) = self.slots[var as usize] { Some(class) } else { None }
    }

    pub fn number(&self, ty: &Ty) -> Option<usize> {
        if let Some(Head::Number(number)) = self.shallow(ty).head() { usize::try_from(*number).ok() } else { None }
    }

    pub fn narrow(&mut self, ty: &Ty, class: Class) -> bool {
        match self.shallow(ty) {
            Ty::Of(head, _) => class.admits(&head),
            Ty::Var(var) => {
                let met = self.class(ty).and_then(|own| own.meet(class));
                met.map(|class| self.slots[var as usize] = Slot::Open(class)).is_some()
            }
        }
    }

    /// Whether `test` holds of any part of `ty`.
    pub fn any(&self, ty: &Ty, test: &impl Fn(&Ty) -> bool) -> bool {
        let ty = self.shallow(ty);
        test(&ty) || ty.parts().iter().any(|part| self.any(part, test))
    }

    /// Whether `ty` is small enough for the recursive walks over it.
    pub fn is_bounded(&self, ty: &Ty) -> bool {
        fn fits(inference: &Inference, ty: &Ty, depth: usize, weight: &mut usize) -> bool {
            *weight += 1;
            depth <= MAX_DEPTH
                && *weight <= MAX_WEIGHT
                && inference.shallow(ty).parts().iter().all(|part| fits(inference, part, depth + 1, weight))
        }
        fits(self, ty, 0, &mut 0)
    }

    pub fn unify(&mut self, a: &Ty, b: &Ty) -> bool {
        match (self.shallow(a), self.shallow(b)) {
            (Ty::Var(a), Ty::Var(b)) if a == b => true,
            // The newer variable points at the older, which keeps chains short.
            (Ty::Var(a), Ty::Var(b)) => self.bind(a.max(b), Ty::Var(a.min(b))),
            (Ty::Var(var), other) | (other, Ty::Var(var)) => self.bind(var, other),
            (Ty::Of(Head::Error, _), other) | (other, Ty::Of(Head::Error, _)) => {
                other.parts().iter().all(|part| self.unify(part, &Ty::error()))
            }
            (Ty::Of(Head::Unknown, _), _) | (_, Ty::Of(Head::Unknown, _)) => true,
            (Ty::Of(a, left), Ty::Of(b, right)) => {
                a == b
                    && left.len() == right.len()
                    && (Arc::ptr_eq(&left, &right) || left.iter().zip(&*right).all(|(a, b)| self.unify(a, b)))
            }
        }
    }

    fn bind(&mut self, var: u32, to: Ty) -> bool {
        let class = self.class(&Ty::Var(var)).unwrap_or(Class::Any);
        let fits = self.is_bounded(&to)
            && !self.any(&to, &|part| matches!(part, Ty::Var(inner) if *inner == var))
            && self.narrow(&to, class);
        if fits {
            self.slots[var as usize] = Slot::Bound(to);
        }
        fits
    }

    /// Makes each literal's type from variable number `first` on `i64` or `f64`, if nothing else has decided it.
    pub fn apply_defaults(&mut self, first: usize) {
        for slot in &mut self.slots[first..] {
            match slot {
                Slot::Open(Class::Number | Class::Integer) => *slot = Slot::Bound(Ty::i64()),
                Slot::Open(Class::Float) => *slot = Slot::Bound(Ty::scalar(Scalar::F64)),
                _ => {}
            }
        }
    }

    pub fn settle(&self, ty: &Ty) -> Result<Type, Unsettled> {
        let Ty::Of(head, parts) = self.shallow(ty) else { return Err(Unsettled::Open) };
        let mut parts = parts.iter().map(|part| self.settle(part)).collect::<Result<Vec<Type>, _>>()?;
        let number = if let Some(Type::Number(number)) = parts.get(1) { *number as usize } else { 1 };
        let first = || Arc::new(parts[0].clone());
        let sized = |ty: Result<Type, TooLarge>| ty.map_err(|_| Unsettled::TooLarge);
        Ok(match head {
            Head::Scalar(scalar) => Type::Scalar(scalar),
            Head::Fixed => sized(Type::fixed(parts.swap_remove(0), number))?,
            Head::Tuple => sized(Type::tuple(parts))?,
            Head::Struct(head) => {
                let generics = parts.split_off(head.fields.len());
                sized(Type::record(
                    Some(head.name.clone()),
                    generics,
                    head.fields.iter().cloned().zip(parts).collect(),
                ))?
            }
            Head::Array => Type::Array(first(), number),
            Head::View { writable } => Type::View { element: first(), rank: number, writable },
            Head::Ref { writable } => Type::Ref { target: first(), writable },
            Head::Function => Type::Function(parts.into()),
            Head::Region => Type::Region(first()),
            Head::Opaque(ty) => ty,
            Head::Number(number) => Type::Number(number),
            Head::Unknown => Type::Number(1),
            Head::Never | Head::Indices => Type::unit(),
            Head::Error => return Err(Unsettled::Reported),
        })
    }

    /// `ty` as a message shows it.
    pub fn show(&self, ty: &Ty) -> String {
        let Ty::Of(head, parts) = self.shallow(ty) else {
            return match self.class(ty) {
                Some(Class::Number | Class::Integer) => "{integer}",
                Some(Class::Float) => "{float}",
                _ => "_",
            }
            .into();
        };
        let shown: Vec<String> = parts.iter().map(|part| self.show(part)).collect();
        let borrow = |writable: bool| if writable { "&mut " } else { "&" };
        match (head, &shown[..]) {
            (Head::Scalar(scalar), _) => scalar.to_string(),
            (Head::Fixed, [element, len]) => format!("[{element}; {len}]"),
            (Head::Tuple, [only]) => format!("({only},)"),
            (Head::Tuple, all) => format!("({})", all.join(", ")),
            (Head::Struct(head), all) if all.len() == head.fields.len() => head.name.name.to_string(),
            (Head::Struct(head), all) => format!("{}<{}>", head.name.name, all[head.fields.len()..].join(", ")),
            (Head::Array, [element, rank]) if rank == "1" => format!("Array<{element}>"),
            (Head::Array, [element, rank]) => format!("Array<{element}, {rank}>"),
            (Head::View { writable }, [element, rank]) => match rank.parse() {
                Ok(rank @ 2..) => format!("{}[{element}; {}]", borrow(writable), vec!["_"; rank].join(", ")),
                _ => format!("{}[{element}]", borrow(writable)),
            },
            (Head::Ref { writable }, [target]) => format!("{}{target}", borrow(writable)),
            (Head::Function, [params @ .., result]) => format!("fn({}) -> {result}", params.join(", ")),
            (Head::Region, [element]) => format!("Region<{element}>"),
            (Head::Opaque(ty), _) => ty.to_string(),
            (Head::Number(number), _) => number.to_string(),
            (Head::Never, _) => "!".into(),
            _ => "_".into(),
        }
    }
}
