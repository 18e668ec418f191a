//! `jvp` and `vjp`: a call under a new level.

use super::arrays::Storages;
use super::tape::{End, Tape};
use super::trees::{ALWAYS_COPY, Tree};
use super::{Level, Machine};
use crate::derive::DeriveError;
use crate::device::MemoryError;
use crate::diagnostic::{OrBug, Result, Span};
use crate::interp::Value;
use crate::interp::errors::HostError;
use crate::types::Type;

/// A function and its argument, as a tree of a pair.
pub struct Call<'c> {
    pub tree: Tree,
    /// Which of its leaves to differentiate by.
    pub is_wanted: &'c [bool],
    pub result: &'c Type,
    pub span: Span,
}

fn is_unfit(ty: &Type) -> bool {
    ty.holds(&|part| match part {
        // A shadow has no tags.
        Type::Array(element, _) | Type::View { element, .. } => !element.tags_of_floats().is_empty(),
        _ => matches!(part, Type::Function(_) | Type::Ref { .. } | Type::Region(_)),
    })
}

impl Machine<'_> {
    /// The pair of a function and its argument, and how many of the leaves are the function's.
    pub(super) fn call_tree(&mut self, values: [&Value; 2], types: [&Type; 2]) -> Result<(Tree, usize)> {
        let pair = Type::tuple(types.map(Type::clone).into()).ok().or_bug("a function has a size");
        let captured = self.tree(values[0], types[0])?.leaves.len();
        Ok((self.tree(&Value::Parts(values.map(Value::clone).into()), &pair)?, captured))
    }

    /// `jvp` or `vjp` of `[f, x, seed]`.
    pub(super) fn product(
        &mut self,
        is_forward: bool,
        args: &[Value],
        types: &[&Type],
        pair: &Type,
        span: Span,
    ) -> Result<Value> {
        let (result, start) = (pair.part(0).or_bug("a product gives no pair").0, self.session()?.origin);
        if let Some(ty) = [types[1], result].into_iter().find(|ty| is_unfit(ty)) {
            return Err(DeriveError::Unfit { ty: ty.clone() }.into());
        }
        if !self.tracer.is_on() {
            self.tracer.written.clear();
        }
        let (x, seed) = (self.tree(&args[1], types[1])?, self.tree(&args[2], types[2])?);
        let outcome = if is_forward {
            self.push_forward(&args[0], x, seed, result, span)
        } else {
            let is_wanted = vec![true; x.leaves.len()];
            let call = Call { tree: x, is_wanted: &is_wanted, result, span };
            self.pull_back(call, Some(&args[0]), seed)
                .and_then(|(y, x, adjoints)| Ok([y, self.grown(&x, adjoints.into_iter().flatten())?]))
        };
        let [y, second] = outcome.map_err(|error| {
            let is_started = |it: &DeriveError| matches!(it, DeriveError::Start { .. } | DeriveError::Remembering);
            let lacks_memory = error.facts::<MemoryError>().next().is_some()
                || error.facts().any(|it| matches!(it, HostError::TapeTooLong));
            let is_refusal = error.facts::<DeriveError>().next().is_some();
            match is_refusal {
                _ if error.facts().any(is_started) => error,
                true if error.span.is_some_and(|own| own != start) => error.with(DeriveError::Start { span: start }),
                _ if lacks_memory && !is_forward => error.with(DeriveError::Remembering),
                _ => error,
            }
        })?;
        let mut whole = Value::blank(pair);
        [y, second].into_iter().enumerate().for_each(|(number, part)| whole.set_part(pair, number, part));
        Ok(whole)
    }

    fn new_level(&mut self, tape: Option<Tape>) -> Level {
        self.tracer.level_count += 1;
        Level { id: self.tracer.level_count, storages: Storages::default(), tape }
    }

    /// Does some work under a level, and gives that back with the result.
    fn under(&mut self, level: Level, work: impl FnOnce(&mut Self) -> Result<Tree>) -> Result<(Level, Tree)> {
        self.tracer.levels.push(level);
        let outcome = work(self);
        let (level, y) = (self.tracer.levels.pop().or_bug("a level has ended twice"), outcome?);
        y.leaves.iter().try_for_each(|leaf| level.reaches(leaf).map(drop))?;
        Ok((level, y))
    }

    fn push_forward(&mut self, f: &Value, mut x: Tree, mut dx: Tree, result: &Type, span: Span) -> Result<[Value; 2]> {
        x.require_outline(&dx)?;
        self.own_leaves(x.leaves.iter_mut().chain(&mut dx.leaves), ALWAYS_COPY)?;
        let mut level = self.new_level(None);
        x.leaves
            .iter_mut()
            .zip(&dx.leaves)
            .try_for_each(|(leaf, (tangent, _))| self.set_tangent(&mut level, leaf, tangent))?;
        let x = self.whole(&x)?;
        let (level, mut y) = self.under(level, |this| {
            let y = this.call_frozen(f, &[x], span)?;
            // The copies have shadows of their own, with nothing but floats in them.
            let mut y = this.tree(&y, result)?;
            this.own_leaves(y.leaves.iter_mut(), ALWAYS_COPY).map(|()| y)
        })?;
        let tangents = y.leaves.iter_mut().map(|leaf| self.take_tangent(&level, leaf)).collect::<Result<Vec<_>>>()?;
        Ok([self.whole(&y)?, self.grown(&y, tangents)?])
    }

    /// The result, the call's tree, and the adjoint of each leaf that is wanted. With no `f`, the tree holds that too.
    pub(super) fn pull_back(
        &mut self,
        call: Call,
        f: Option<&Value>,
        dy: Tree,
    ) -> Result<(Value, Tree, Vec<Option<Value>>)> {
        let (Call { tree: mut x, is_wanted, result, span }, budget) = (call, &self.session()?.runtime.budget);
        let mut level = self.new_level(Some(Tape::new(budget.empty_reservation())));
        self.own_leaves(x.leaves.iter_mut().zip(is_wanted).filter(|(_, it)| **it).map(|(leaf, _)| leaf), ALWAYS_COPY)?;
        let starts: Vec<Option<End>> =
            x.leaves.iter_mut().zip(is_wanted).map(|(leaf, it)| it.then(|| level.start(leaf))).collect();
        let whole = self.whole(&x)?;
        let types: Vec<Type> = std::mem::take(&mut x.leaves).into_iter().map(|(_, ty)| ty).collect();
        let (mut level, mut y) = self.under(level, move |this| {
            let y = match (f, &whole) {
                (None, Value::Parts(pair)) => this.call_frozen(&pair[0], &pair[1..], span),
                (f, _) => this.call_frozen(f.or_bug("a call has no function"), std::slice::from_ref(&whole), span),
            };
            this.tree(&y?, result)
        })?;
        y.require_outline(&dy)?;
        let tape = level.tape.take().or_bug("a reverse level has no tape");
        let mut adjoints = tape.adjoints();
        for (leaf, seed) in y.leaves.iter_mut().zip(&dy.leaves) {
            if let (Value::Array(own), Value::Array(seed)) = (&leaf.0, &seed.0) {
                super::tape::require_shape(own.layout().extents(), seed)?;
            }
            self.add_adjoint(&mut adjoints, &level.end(leaf), seed, ALWAYS_COPY)?;
        }
        drop((level, dy));
        self.take_back(tape, &mut adjoints)?;
        let take = |(start, ty): (&Option<End>, &Type)| {
            start.as_ref().map(|it| self.take_adjoint(&mut adjoints, it, ty)).transpose()
        };
        let gradient = starts.iter().zip(&types).map(take).collect::<Result<_>>()?;
        Ok((self.whole(&y)?, x, gradient))
    }
}
