//! One value from the several that branches, `break`s or `return`s give.

use super::value::{Closure, Dimension, Place, Val, View};
use super::{Lowered, Lowering, Stop};
use crate::diagnostic::Span;
use crate::ir::{Interval, Label, Value, Var};
use std::rc::Rc;
use std::sync::Arc;

#[derive(Default)]
pub struct Join {
    variables: Vec<Var>,
    /// All arrivals in one: its shape counts, and its values do not.
    shape: Option<Val>,
}

/// Where a jump goes.
pub struct Exit {
    pub label: Label,
    pub join: Join,
}

fn merged_place(a: &Place, b: &Place) -> Place {
    let mut place = a.clone();
    place.memories.extend(b.memories.iter().copied().filter(|memory| !a.memories.contains(memory)));
    place
}

/// A shape that can stand for either, if there is one.
fn merged(a: &Val, b: &Val) -> Option<Val> {
    let all = |a: &[Val], b: &[Val]| a.iter().zip(b).map(|(a, b)| merged(a, b)).collect::<Option<Vec<Val>>>();
    let folded_rank = |view: &View| view.folded.as_ref().map(|(_, whole)| whole.len());
    Some(match (a, b) {
        (Val::Scalars(x), Val::Scalars(y)) if x.len() == y.len() => a.clone(),
        (Val::Stored(a), Val::Stored(b)) => Val::Stored(merged_place(a, b)),
        (Val::Borrow(a), Val::Borrow(b)) => Val::Borrow(merged_place(a, b)),
        (Val::View(a), Val::View(b)) if folded_rank(a) == folded_rank(b) => {
            Val::View(View { start: merged_place(&a.start, &b.start), ..a.clone() })
        }
        (Val::Bundle(a), Val::Bundle(b)) => Val::Bundle(all(a, b)?.into()),
        (Val::Closure(a), Val::Closure(b)) if Arc::ptr_eq(&a.body, &b.body) && a.id == b.id => {
            Val::Closure(Rc::new(Closure { body: a.body.clone(), id: a.id, captures: all(&a.captures, &b.captures)? }))
        }
        (Val::Text(x), Val::Text(y)) if x == y => a.clone(),
        (Val::AnyFunction, Val::AnyFunction) => a.clone(),
        _ => return None,
    })
}

/// `shape` with other values, taken in the order of [`Val::each_value`].
fn refilled(shape: &Val, next: &mut impl FnMut() -> Value) -> Val {
    let mut place = |place: &Place| Place { memories: place.memories.clone(), which: next(), offset: next() };
    match shape {
        Val::Scalars(scalars) => Val::Scalars(scalars.iter().map(|_| next()).collect()),
        Val::Stored(own) => Val::Stored(place(own)),
        Val::Borrow(own) => Val::Borrow(place(own)),
        Val::View(view) => {
            let start = place(&view.start);
            let mut fresh = |old: &[Dimension]| {
                old.iter().map(|_| Dimension { extent: next(), stride: next() }).collect::<Vec<_>>()
            };
            let (dimensions, whole) = (fresh(&view.dimensions), view.folded.as_ref().map(|(_, whole)| fresh(whole)));
            Val::View(View { start, dimensions, folded: whole.map(|whole| (next(), whole)) })
        }
        Val::Bundle(parts) => Val::Bundle(parts.iter().map(|part| refilled(part, next)).collect()),
        Val::Closure(closure) => {
            let captures = closure.captures.iter().map(|capture| refilled(capture, next)).collect();
            Val::Closure(Rc::new(Closure { body: closure.body.clone(), id: closure.id, captures }))
        }
        Val::AnyFunction | Val::Text(_) => shape.clone(),
    }
}

impl Lowering<'_> {
    pub(super) fn arrive(&mut self, join: &mut Join, value: &Val, span: Span) -> Lowered<()> {
        let shape = join.shape.as_ref().map_or(Some(value.clone()), |shape| merged(shape, value));
        join.shape = Some(shape.ok_or_else(|| self.error(span, "a kernel cannot choose between these while it runs"))?);
        let mut at = 0;
        value.each_value(&mut |scalar| {
            if at == join.variables.len() {
                let ty = self.builder.graph.ty(scalar);
                join.variables.push(self.builder.variable(ty, Interval::of(ty)));
            }
            self.builder.set(join.variables[at], scalar);
            at += 1;
        });
        Ok(())
    }

    pub(super) fn joined(&mut self, join: Join) -> Lowered {
        let shape = join.shape.filter(|_| self.builder.is_reachable()).ok_or(Stop::Unreachable)?;
        let mut at = 0;
        Ok(refilled(&shape, &mut || {
            at += 1;
            self.builder.get(join.variables[at - 1])
        }))
    }

    /// Lowers `body` as something that jumps may leave, with a value.
    pub(super) fn with_exit(&mut self, span: Span, body: impl FnOnce(&mut Self) -> Lowered) -> Lowered {
        let label = self.builder.begin_block();
        self.frame.exits.push(Exit { label, join: Join::default() });
        let value = super::reached(body(self))?;
        let mut join = self.frame.exits.pop().map(|exit| exit.join).unwrap_or_default();
        if join.shape.is_none() {
            self.builder.end_block();
            return value.ok_or(Stop::Unreachable);
        }
        value.iter().try_for_each(|value| self.arrive(&mut join, value, span))?;
        self.builder.end_block();
        self.joined(join)
    }

    /// Jumps to exit number `at` of the frame.
    pub(super) fn leave(&mut self, at: usize, value: &Val, span: Span) -> Lowered {
        let mut join = std::mem::take(&mut self.frame.exits[at].join);
        self.arrive(&mut join, value, span)?;
        self.frame.exits[at].join = join;
        self.builder.break_out(self.frame.exits[at].label, self.user_span(span));
        Err(Stop::Unreachable)
    }
}
