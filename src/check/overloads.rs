//! Ranks the functions of one name by how well their parameters take the arguments.

use super::Program;
use super::errors::CallError;
use super::infer::{Head, Ty};
use super::modules::{Candidate, Def, ModuleId, Precedence};
use crate::types::StructName;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The kind of a parameter or an argument.
#[derive(Clone, Debug, PartialEq)]
pub enum ParamKind {
    Scalar,
    Fixed,
    Array,
    View,
    Struct(StructName),
    /// A tuple, a function, or one of the host's types.
    Other(Head),
    /// A generic with a bound, which takes only scalars.
    AnyScalar,
    Any,
}

impl ParamKind {
    /// A view counts as an array.
    pub fn group(&self) -> &ParamKind {
        if *self == ParamKind::View { &ParamKind::Array } else { self }
    }
}

/// What tells a parameter from that of a function of the same name.
#[derive(Clone)]
pub struct ParamType {
    pub kind: ParamKind,
    /// Without its borrow, and with each generic as the variable of its number.
    pub ty: Ty,
    pub is_generic: bool,
}

impl PartialEq for ParamType {
    fn eq(&self, other: &Self) -> bool {
        self.kind.group() == other.kind.group() && self.ty == other.ty
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Script,
    /// It applies any function element by element.
    Operator,
    /// It passes structs by their fields, whatever their names, and applies nothing element by element.
    Rust,
}

/// From worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    None,
    /// An `#[elementwise]` function of fixed arrays or structs, for an array of those.
    LiftedAggregate,
    Generic,
    Converted,
    Exact,
}

pub(super) type Ranked = (Fit, Precedence, Arc<Def>);

impl Caller {
    /// Whether it may apply `def` to each element of the arguments.
    pub(super) fn lifts(self, def: &Def) -> bool {
        self == Caller::Operator || self == Caller::Script && def.has_attribute("elementwise")
    }
}

pub(super) fn fit(param: &ParamKind, arg: &ParamKind, def: &Def, caller: Caller) -> Fit {
    use ParamKind::*;
    let lifts = caller.lifts(def);
    match (param, arg) {
        (Any, _) | (_, Any) | (AnyScalar, Scalar) => Fit::Generic,
        _ if param.group() == arg.group() => Fit::Exact,
        (View, Fixed) => Fit::Converted,
        (Struct(_) | Other(Head::Tuple), Struct(_) | Other(Head::Tuple)) if caller == Caller::Rust => Fit::Converted,
        (Scalar | AnyScalar, Fixed | Array | View) if lifts => Fit::Generic,
        (_, Fixed | Array | View) if lifts => Fit::LiftedAggregate,
        _ => Fit::None,
    }
}

impl Program {
    /// Those of some functions of one name that take `count` arguments. It is an error if none does.
    pub(super) fn with_arity(mut functions: Vec<Candidate>, count: usize) -> Result<Vec<Candidate>, CallError> {
        let takes: BTreeSet<usize> = functions.iter().flat_map(|(_, def)| def.argument_counts()).collect();
        let name = functions[0].1.name().clone();
        functions.retain(|(_, def)| def.takes(count));
        match functions.is_empty() {
            true => Err(CallError::ArgumentCount { name, takes: takes.into_iter().collect(), found: count }),
            false => Ok(functions),
        }
    }

    /// The candidates, best first. Among those that fit alike, the one with the higher precedence wins.
    pub(super) fn rank_overloads(
        &mut self,
        candidates: Vec<Candidate>,
        first_arg: impl Fn(&Def) -> ParamKind,
        caller: Caller,
    ) -> Vec<Ranked> {
        let rank = |(precedence, def): Candidate| {
            (fit(&self.first_kind(&def), &first_arg(&def), &def, caller), precedence, def)
        };
        let mut ranked: Vec<_> = candidates.into_iter().map(rank).collect();
        ranked.sort_by_key(|(fit, precedence, _)| std::cmp::Reverse((*fit, *precedence)));
        ranked
    }

    pub(super) fn first_kind(&mut self, def: &Arc<Def>) -> ParamKind {
        self.param_types(def).first().map_or(ParamKind::Any, |param| param.kind.clone())
    }

    /// Whether `new` is a function from a later input that takes a call ahead of `old`, if it accepts it.
    pub fn supersedes(&mut self, new: &Arc<Def>, old: &Arc<Def>) -> bool {
        let is_later = new.module == old.module && new.item.span.file != old.item.span.file && new.serial > old.serial;
        is_later
            && new.module != ModuleId::LIBRARY
            && new.arity().is_some()
            && old.arity().is_some()
            && new.argument_counts().any(|count| old.takes(count))
            && self.first_kind(new).group() == self.first_kind(old).group()
            && self.have_one_owner(new, old)
    }

    /// Whether it does, and looks like a new version of `old` and not like another form: only numbers' types differ.
    #[cfg(feature = "cli")]
    pub fn revises(&mut self, new: &Arc<Def>, old: &Arc<Def>) -> bool {
        let mut kinds = |def| Vec::from_iter(self.param_types(def).iter().map(|param| param.kind.group().clone()));
        kinds(new) == kinds(old) && self.supersedes(new, old)
    }

    /// Puts the superseded ones among `all` last.
    pub fn superseded_last<T>(&mut self, all: &mut [T], def_of: impl Fn(&T) -> &Arc<Def>) {
        let defs: Vec<Arc<Def>> = all.iter().map(|one| def_of(one).clone()).collect();
        all.sort_by_cached_key(|one| defs.iter().filter(|new| self.supersedes(new, def_of(one))).count());
    }
}
