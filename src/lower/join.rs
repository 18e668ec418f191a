//! Merges the values that branches, `break`s or `return`s give. Each IR value goes through a variable, as through a phi.

use super::value::{Closure, Place, Val, View};
use super::{KernelError, Lowered, Lowering, Stop};
use crate::diagnostic::{OrBug, Span};
use crate::ir::{Interval, Label, Var};
use std::rc::Rc;
use std::sync::Arc;

#[derive(Default)]
pub struct Join {
    variables: Vec<Var>,
    /// The structure and the memories of all the values that have arrived. Its IR values mean nothing.
    shape: Option<Val>,
}

/// Where a jump goes.
pub struct JumpTarget {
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

impl Lowering<'_> {
    pub(super) fn arrive(&mut self, join: &mut Join, value: &Val, span: Span) -> Lowered<()> {
        let shape = join.shape.as_ref().map_or(Some(value.clone()), |shape| merged(shape, value));
        join.shape = Some(shape.ok_or_else(|| self.error(span, KernelError::ChoiceAtRunTime))?);
        let mut number = 0;
        value.each_value(&mut |scalar| {
            if number == join.variables.len() {
                let ty = self.builder.graph.ty(scalar);
                join.variables.push(self.builder.variable(ty, Interval::of(ty)));
            }
            self.builder.set(join.variables[number], scalar);
            number += 1;
        });
        Ok(())
    }

    pub(super) fn joined(&mut self, join: Join) -> Lowered {
        let shape = join.shape.filter(|_| self.builder.is_reachable()).ok_or(Stop::Unreachable)?;
        let mut variables = join.variables.into_iter();
        Ok(shape.map_values(&mut |_| self.builder.get(variables.next().or_bug("a join lacks a variable"))))
    }

    /// Lowers `body` as something that jumps may leave, with a value.
    pub(super) fn with_exit(&mut self, span: Span, body: impl FnOnce(&mut Self) -> Lowered) -> Lowered {
        let label = self.builder.begin_block();
        self.frame.exits.push(JumpTarget { label, join: Join::default() });
        let value = super::reached(body(self))?;
        let mut join = self.frame.exits.pop().or_bug("a jump target is closed twice").join;
        if join.shape.is_none() {
            self.builder.end_block();
            return value.ok_or(Stop::Unreachable);
        }
        value.iter().try_for_each(|value| self.arrive(&mut join, value, span))?;
        self.builder.end_block();
        self.joined(join)
    }

    /// Jumps to the exit of this number in the frame.
    pub(super) fn leave(&mut self, number: usize, value: &Val, span: Span) -> Lowered {
        let mut join = std::mem::take(&mut self.frame.exits[number].join);
        self.arrive(&mut join, value, span)?;
        self.frame.exits[number].join = join;
        self.builder.break_out(self.frame.exits[number].label, self.user_span(span));
        Err(Stop::Unreachable)
    }
}
