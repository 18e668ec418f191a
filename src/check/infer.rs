//! Types with unknowns in them, and their unification.

use crate::diagnostic::OrBug;
use crate::types::{Scalar, StructName, TooLarge, Type, Variant};
use std::sync::Arc;

/// The most nodes in one type, and their deepest nesting.
const MAX_WEIGHT: usize = 100_000;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Ty {
    Var(u32),
    Of(Head, Arc<[Ty]>),
}

#[derive(Clone, Debug)]
pub struct StructHead {
    pub name: StructName,
    pub fields: Vec<Arc<str>>,
    /// Only an enum has any.
    pub variants: Arc<[Variant]>,
    /// The type itself, if it is known and has no generics. Laying it out for each expression would be slow.
    pub resolved: Option<Type>,
}

impl PartialEq for StructHead {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (&self.name, &self.fields, &self.variants) == (&other.name, &other.fields, &other.variants)
    }
}

/// The outermost constructor of a type. Each comment lists the parts under it.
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
    /// element
    List,
    Region,
    /// `str`, `Device` and the other types that have no parts.
    Opaque(Type),
    Number(i64),
    /// rank. The library's `fn(Indices<R>)` becomes a function of `R` integers once `R` is known.
    Indices,
    /// A length that depends on a `const` parameter whose value is not known yet.
    Unknown,
    /// The type of `break`, `continue` and `return`.
    Never,
    /// The type of an expression whose error has been reported. It unifies with any type.
    Error,
}

impl Head {
    /// A copy that may stand over other parts than its own.
    pub fn for_other_parts(&self) -> Head {
        match self {
            Head::Struct(head) => Head::Struct(Arc::new(StructHead { resolved: None, ..StructHead::clone(head) })),
            other => other.clone(),
        }
    }
}

/// What an unknown type may still become.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Any,
    Number,
    /// A number that is no literal, such as a closure's parameter. A quotient of such may be a float.
    Operand,
    Integer,
    Float,
}

impl Class {
    fn admits(self, head: &Head) -> bool {
        match (self, head) {
            (Class::Any, _) | (_, Head::Error | Head::Never) => true,
            (Class::Number | Class::Operand, Head::Scalar(scalar)) => *scalar != Scalar::Bool,
            (Class::Integer, Head::Scalar(scalar)) => scalar.is_int(),
            (Class::Float, Head::Scalar(scalar)) => scalar.is_float(),
            _ => false,
        }
    }

    fn meet(self, other: Class) -> Option<Class> {
        match (self, other) {
            (Class::Any, only) | (only, Class::Any) | (Class::Number, only) | (only, Class::Number) => Some(only),
            (Class::Operand, only) | (only, Class::Operand) => Some(only),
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
    pub fn fixed(element: Ty, len: Ty) -> Ty {
        Ty::of(Head::Fixed, [element, len])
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

    pub fn is_borrow(&self) -> bool {
        matches!(self.head(), Some(Head::View { .. } | Head::Ref { .. }))
    }

    /// Whether a value of it refers to something else, as an array or a function does. No plain value contains one.
    pub fn is_handle(&self) -> bool {
        self.is_array() || matches!(self.head(), Some(Head::Opaque(_) | Head::List | Head::Region | Head::Function))
    }

    /// The same element and rank as an array or a view, under another head.
    pub fn with_head(&self, head: Head) -> Ty {
        Ty::Of(head, self.parts().into())
    }

    /// The variants of an enum. Other types have none.
    pub fn variants(&self) -> &[Variant] {
        if let Some(Head::Struct(head)) = self.head() { &head.variants } else { &[] }
    }

    /// The names of a struct's fields, or the numbers of a tuple's. Other types have none.
    pub fn field_names(&self) -> Vec<Arc<str>> {
        match self.head() {
            Some(Head::Struct(head)) if head.variants.is_empty() => head.fields.clone(),
            Some(Head::Tuple) => (0..self.parts().len()).map(|index| index.to_string().into()).collect(),
            _ => vec![],
        }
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
                let named = |name: StructName| {
                    let (variants, resolved) =
                        (record.variants.clone(), record.generics.is_empty().then(|| ty.clone()));
                    Head::Struct(Arc::new(StructHead { name, fields: fields(), variants, resolved }))
                };
                let parts = record.fields.iter().map(|field| &field.ty).chain(&record.generics);
                Ty::Of(record.name.clone().map_or(Head::Tuple, named), parts.map(Ty::from).collect())
            }
            Type::Ref { target, writable } => Ty::of(Head::Ref { writable: *writable }, [(&**target).into()]),
            Type::Function(types) => Ty::Of(Head::Function, types.iter().map(Ty::from).collect()),
            Type::List(element) => Ty::of(Head::List, [(&**element).into()]),
            Type::Region(element) => Ty::of(Head::Region, [(&**element).into()]),
            Type::Number(number) => Ty::of(Head::Number(*number), []),
            Type::Str | Type::Device | Type::Stream | Type::Team | Type::SharedSize(_) => {
                Ty::of(Head::Opaque(ty.clone()), [])
            }
        }
    }
}

enum Slot {
    Open(Class),
    Bound(Ty),
}

impl Slot {
    fn apply_default(&mut self) {
        match self {
            Slot::Open(Class::Number | Class::Operand | Class::Integer) => *self = Slot::Bound(Ty::i64()),
            Slot::Open(Class::Float) => *self = Slot::Bound(Ty::scalar(Scalar::F64)),
            Slot::Open(Class::Any) | Slot::Bound(_) => {}
        }
    }
}

/// Why a type could not be resolved.
pub enum Unresolved {
    Open,
    TooLarge,
    /// A type stands where a length or a rank belongs.
    NotNumber,
    Reported,
}

#[derive(Default)]
pub struct Inference {
    slots: Vec<Slot>,
    /// Each variable that has been narrowed or bound, with the class that it had.
    trail: Vec<(u32, Class)>,
}

/// A state that inference can go back to.
pub struct Mark {
    slots: usize,
    trail: usize,
}

impl Inference {
    pub fn fresh(&mut self, class: Class) -> Ty {
        self.slots.push(Slot::Open(class));
        Ty::Var(self.slots.len() as u32 - 1)
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    pub fn mark(&self) -> Mark {
        Mark { slots: self.slots.len(), trail: self.trail.len() }
    }

    pub fn roll_back(&mut self, mark: Mark) {
        for (var, class) in self.trail.drain(mark.trail..).rev() {
            self.slots[var as usize] = Slot::Open(class);
        }
        self.slots.truncate(mark.slots);
    }

    fn set(&mut self, var: u32, slot: Slot) {
        if let Slot::Open(class) = std::mem::replace(&mut self.slots[var as usize], slot) {
            self.trail.push((var, class));
        }
    }

    /// `ty` with its outermost part resolved, as far as it is known.
    pub fn shallow(&self, ty: &Ty) -> Ty {
        self.followed(ty).clone()
    }

    /// The same with no copy, whose reference counts would be most of the cost of a walk.
    fn followed<'t>(&'t self, mut ty: &'t Ty) -> &'t Ty {
        while let Ty::Var(var) = ty
            && let Slot::Bound(bound) = &self.slots[*var as usize]
        {
            ty = bound;
        }
        ty
    }

    /// The target of a borrow of one value, or else `ty` itself.
    pub fn behind_borrow(&self, ty: &Ty) -> Ty {
        let ty = self.shallow(ty);
        if let Some(Head::Ref { .. }) = ty.head() { self.shallow(&ty.parts()[0]) } else { ty }
    }

    /// What is left under every level of fixed array.
    pub fn innermost(&self, ty: &Ty) -> Ty {
        let ty = self.shallow(ty);
        if ty.is(&Head::Fixed) { self.innermost(&ty.parts()[0]) } else { ty }
    }

    pub fn contains(&self, ty: &Ty, head: &Head) -> bool {
        self.any(ty, &|part| part.is(head))
    }

    /// The class of a type that is still unknown.
    pub fn class(&self, ty: &Ty) -> Option<Class> {
        let Ty::Var(var) = *self.followed(ty) else { return None };
        if let Slot::Open(class) = self.slots[var as usize] { Some(class) } else { None }
    }

    pub fn scalar(&self, ty: &Ty) -> Option<Scalar> {
        if let Some(Head::Scalar(scalar)) = self.followed(ty).head() { Some(*scalar) } else { None }
    }

    pub fn number(&self, ty: &Ty) -> Option<usize> {
        if let Some(Head::Number(number)) = self.followed(ty).head() { usize::try_from(*number).ok() } else { None }
    }

    pub fn narrow(&mut self, ty: &Ty, class: Class) -> bool {
        match self.shallow(ty) {
            Ty::Of(head, _) => class.admits(&head),
            Ty::Var(var) => {
                let met = self.class(ty).and_then(|old| old.meet(class));
                met.map(|class| self.set(var, Slot::Open(class))).is_some()
            }
        }
    }

    /// Whether `test` holds of any part of `ty`.
    pub fn any(&self, ty: &Ty, test: &impl Fn(&Ty) -> bool) -> bool {
        let ty = self.followed(ty);
        test(ty) || ty.parts().iter().any(|part| self.any(part, test))
    }

    /// Whether `ty` is small enough for the recursive walks over it.
    pub fn is_bounded(&self, ty: &Ty) -> bool {
        fn fits(inference: &Inference, ty: &Ty, depth: usize, weight: &mut usize) -> bool {
            *weight += 1;
            depth <= MAX_DEPTH
                && *weight <= MAX_WEIGHT
                && inference.followed(ty).parts().iter().all(|part| fits(inference, part, depth + 1, weight))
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

    /// Unifies the unknowns in `ty` with what stands at the same places in `other`, whether or not the rest agrees.
    pub fn unify_parts(&mut self, ty: &Ty, other: &Ty) {
        match self.shallow(ty) {
            Ty::Var(_) => drop(self.unify(ty, other)),
            Ty::Of(_, parts) => parts.iter().zip(other.parts()).for_each(|(part, other)| self.unify_parts(part, other)),
        }
    }

    fn bind(&mut self, var: u32, to: Ty) -> bool {
        let class = self.class(&Ty::Var(var)).or_bug("a type variable is bound twice");
        let fits = self.is_bounded(&to)
            && !self.any(&to, &|part| matches!(part, Ty::Var(inner) if *inner == var))
            && self.narrow(&to, class);
        if fits {
            self.set(var, Slot::Bound(to));
        }
        fits
    }

    /// Makes each literal's type from variable number `first` on `i64` or `f64`, if nothing else has decided it.
    pub fn apply_defaults(&mut self, first: usize) {
        self.slots[first..].iter_mut().for_each(Slot::apply_default);
    }

    /// The same, but for what a later statement may still decide.
    pub fn apply_defaults_of_literals(&mut self, first: usize) {
        let literals = self.slots[first..].iter_mut().filter(|slot| !matches!(slot, Slot::Open(Class::Operand)));
        literals.for_each(Slot::apply_default);
    }

    /// The same for the types in `ty`.
    pub fn apply_defaults_in(&mut self, ty: &Ty) {
        match self.shallow(ty) {
            Ty::Var(var) => self.slots[var as usize].apply_default(),
            Ty::Of(_, parts) => parts.iter().for_each(|part| self.apply_defaults_in(part)),
        }
    }

    pub fn resolve(&self, ty: &Ty) -> Result<Type, Unresolved> {
        let (head, parts) = match self.followed(ty) {
            Ty::Var(_) => return Err(Unresolved::Open),
            Ty::Of(Head::Scalar(scalar), _) => return Ok(Type::Scalar(*scalar)),
            Ty::Of(Head::Struct(head), _) if let Some(known) = &head.resolved => return Ok(known.clone()),
            Ty::Of(head, parts) => (head.clone(), parts),
        };
        let mut parts = parts.iter().map(|part| self.resolve(part)).collect::<Result<Vec<Type>, _>>()?;
        let number = match parts.get(1) {
            Some(Type::Number(number)) => Ok(*number as usize),
            _ => Err(Unresolved::NotNumber),
        };
        let first = || Arc::new(parts[0].clone());
        let sized = |ty: Result<Type, TooLarge>| ty.map_err(|_| Unresolved::TooLarge);
        Ok(match head {
            Head::Scalar(scalar) => Type::Scalar(scalar),
            Head::Fixed => sized(Type::fixed(parts.swap_remove(0), number?))?,
            Head::Tuple => sized(Type::tuple(parts))?,
            Head::Struct(head) => {
                let generics = parts.split_off(head.fields.len());
                let fields = head.fields.iter().cloned().zip(parts).collect();
                sized(Type::with_variants(Some(head.name.clone()), generics, fields, head.variants.clone()))?
            }
            Head::Array => Type::Array(first(), number?),
            Head::View { writable } => Type::View { element: first(), rank: number?, writable },
            Head::Ref { writable } => Type::Ref { target: first(), writable },
            Head::Function => Type::Function(parts.into()),
            Head::List => Type::List(first()),
            Head::Region => Type::Region(first()),
            Head::Opaque(ty) => ty,
            Head::Number(number) => Type::Number(number),
            // A body with such a length never runs, so any will do.
            Head::Unknown => Type::Number(1),
            Head::Never | Head::Indices => Type::unit(),
            Head::Error => return Err(Unresolved::Reported),
        })
    }

    /// `ty` as a message shows it.
    pub fn show(&self, ty: &Ty) -> String {
        let Ty::Of(head, parts) = self.shallow(ty) else {
            return match self.class(ty).or_bug("a type is neither known nor unknown") {
                Class::Number | Class::Integer => "{integer}".into(),
                Class::Operand => "{number}".into(),
                Class::Float => "{float}".into(),
                Class::Any => "_".into(),
            };
        };
        // A struct shows its generic arguments, and not its fields.
        let fields = if let Head::Struct(head) = &head { head.fields.len() } else { 0 };
        let shown: Vec<String> = parts[fields..].iter().map(|part| self.show(part)).collect();
        let borrow = |writable: bool| if writable { "&mut " } else { "&" };
        match head {
            Head::Scalar(scalar) => scalar.to_string(),
            Head::Fixed => format!("[{}; {}]", shown[0], shown[1]),
            Head::Tuple => format!("({}{})", shown.join(", "), if shown.len() == 1 { "," } else { "" }),
            Head::Struct(head) if shown.is_empty() => head.name.name.to_string(),
            Head::Struct(head) => format!("{}<{}>", head.name.name, shown.join(", ")),
            Head::Array if self.number(&parts[1]) == Some(1) => format!("Array<{}>", shown[0]),
            Head::Array => format!("Array<{}>", shown.join(", ")),
            Head::View { writable } => match self.number(&parts[1]) {
                Some(rank @ 2..) => format!("{}[{}; {}]", borrow(writable), shown[0], vec!["_"; rank].join(", ")),
                _ => format!("{}[{}]", borrow(writable), shown[0]),
            },
            Head::Ref { writable } => format!("{}{}", borrow(writable), shown[0]),
            Head::Function => format!("fn({}) -> {}", shown[..shown.len() - 1].join(", "), shown[shown.len() - 1]),
            Head::List => format!("Vec<{}>", shown[0]),
            Head::Region => format!("Region<{}>", shown[0]),
            Head::Opaque(ty) => ty.to_string(),
            Head::Number(number) => number.to_string(),
            Head::Never => "!".into(),
            Head::Indices | Head::Unknown | Head::Error => "_".into(),
        }
    }
}
