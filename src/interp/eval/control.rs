//! Blocks, loops, jumps and `on`.

use super::expressions::Outcome;
use super::places::Place;
use crate::check::tree::{Body, ExprId, LocalId, Pattern, Range, Subscript};
use crate::diagnostic::{OrBug, bug};
use crate::interp::compiled::{Remaining, Visit};
use crate::interp::{Flow, Jump, Machine, Stop, Value};
use crate::ir::Fault;
use crate::lower::{Fragment, fixed_len};
use crate::runtime::Stream;
use crate::types::trip_count;
use std::sync::Arc;

/// A `for`, whose clauses nest.
#[derive(Clone, Copy)]
pub struct ForLoop<'b> {
    pub id: ExprId,
    pub clauses: &'b [(Pattern, Subscript)],
    pub inner: ExprId,
}

impl Machine<'_> {
    /// Runs statements and then `last`. The locals end on every way out, so that their arrays are freed.
    #[inline(always)]
    pub(super) fn block<T>(
        &mut self,
        body: &Arc<Body>,
        statements: &[ExprId],
        locals: &std::ops::Range<u32>,
        last: impl FnOnce(&mut Self) -> Flow<T>,
    ) -> Flow<T> {
        let outcome = statements.iter().try_for_each(|statement| self.statement(body, *statement));
        let outcome = outcome.and_then(|()| last(self));
        for local in locals.clone().map(LocalId) {
            if !matches!(self.slot(local), Value::Unit | Value::Scalar(_)) && !body.local(local).is_from_outside {
                *self.slot(local) = Value::Unit;
            }
        }
        outcome
    }

    #[inline]
    pub fn jump(&mut self, jump: Jump) -> Stop {
        self.jump = jump;
        Stop(None)
    }

    pub(super) fn jump_with(&mut self, body: &Arc<Body>, jump: Jump, value: Option<ExprId>) -> Flow<Value> {
        self.carried = value.map_or(Ok(Value::Unit), |value| self.value(body, value))?;
        Err(self.jump(jump))
    }

    /// Where `jump` lands: gives the value that it carries.
    #[inline(always)]
    pub fn landing<T: Outcome>(&mut self, jump: Jump, outcome: Flow<T>) -> Flow<T> {
        match outcome {
            Err(Stop(None)) if self.jump == jump => Ok(T::from_value(std::mem::take(&mut self.carried))),
            other => other,
        }
    }

    /// The value of a function's or closure's body.
    #[inline(always)]
    pub(super) fn returning<T: Outcome>(&mut self, body: &Arc<Body>, root: ExprId, may_compile: bool) -> Flow<T> {
        let profiled = |machine: &mut Self, visit: &mut Visit| match machine.compiled(body, visit, Remaining::default) {
            Some(outcome) => outcome.map(T::from_value),
            None => T::of(machine, body, root),
        };
        let outcome =
            if may_compile { self.visit(body, Fragment::Call(root), profiled) } else { T::of(self, body, root) };
        self.landing(Jump::Return, outcome)
    }

    #[inline]
    fn iteration(&mut self, body: &Arc<Body>, inner: ExprId) -> Flow<()> {
        match self.statement(body, inner) {
            Err(stop) if stop.0.is_some() || self.jump != Jump::Continue => Err(stop),
            _ => self.step(),
        }
    }

    pub(super) fn endless_loop(&mut self, body: &Arc<Body>, id: ExprId, inner: ExprId) -> Flow<Value> {
        let outcome = self.visit(body, Fragment::Loop(id), |machine, visit| {
            loop {
                if let Some(outcome) = machine.compiled(body, visit, Remaining::default) {
                    return outcome;
                }
                machine.iteration(body, inner)?;
            }
        });
        self.landing(Jump::Break, outcome)
    }

    pub(super) fn for_loop(&mut self, body: &Arc<Body>, for_loop: ForLoop) -> Flow<Value> {
        let outcome = self.clauses(body, for_loop, 0).map(|()| Value::Unit);
        self.landing(Jump::Break, outcome)
    }

    /// Runs the clause of this number, and those inside it.
    #[inline]
    fn clauses(&mut self, body: &Arc<Body>, for_loop: ForLoop, number: usize) -> Flow<()> {
        if number == for_loop.clauses.len() {
            return self.iteration(body, for_loop.inner);
        } else if self.stack_is_low() {
            return self.on_new_stack(body[for_loop.id].span, |machine| machine.clauses(body, for_loop, number));
        }
        self.visit(body, Fragment::For(for_loop.id, number), |machine, visit| match &for_loop.clauses[number].1 {
            Subscript::Range(range) => machine.over_range(body, for_loop, number, range, visit),
            Subscript::At(source) => machine.over_items(body, for_loop, number, *source, visit),
        })?;
        self.step()
    }

    /// The start, end and step of a range. The end may be left out only if there is a `len`.
    #[inline]
    pub fn bounds(&mut self, body: &Arc<Body>, range: &Range, len: Option<usize>) -> Flow<[i128; 3]> {
        let mut bound = |written: Option<ExprId>, default: Option<usize>| {
            written.map_or_else(|| Ok(default.or_bug("a range has no end") as i128), |id| self.integer(body, id))
        };
        Ok([bound(range.start, Some(0))?, bound(range.end, len)?, bound(range.step, Some(1))?])
    }

    #[inline(never)]
    fn over_range(
        &mut self,
        body: &Arc<Body>,
        for_loop: ForLoop,
        number: usize,
        range: &Range,
        visit: &mut Visit,
    ) -> Flow<()> {
        let [start, end, step] = self.bounds(body, range, None)?;
        let zero_step = || Fault::LoopStep.at(body[range.step.unwrap_or(for_loop.id)].span);
        let count = trip_count(start, end, range.inclusive, step).ok_or_else(zero_step)?;
        // No program lives to see the end of a longer loop.
        let (count, step, mut index) = (count.min(i64::MAX as u128) as u64, step as u64, start as u64);
        for left in (1..=count).rev() {
            let remaining = || Remaining { items: None, first: index, step, count: left };
            if let Some(outcome) = self.compiled(body, visit, remaining) {
                return outcome.map(drop);
            } else if let Pattern::Bind(local) = for_loop.clauses[number].0 {
                *self.slot(local) = Value::Scalar(index);
            }
            self.clauses(body, for_loop, number + 1)?;
            index = index.wrapping_add(step);
        }
        Ok(())
    }

    #[inline(never)]
    fn over_items(
        &mut self,
        body: &Arc<Body>,
        for_loop: ForLoop,
        number: usize,
        source: ExprId,
        visit: &mut Visit,
    ) -> Flow<()> {
        let (items, ty) = (self.value(body, source)?, &body[source].ty);
        if let Value::List(list) = &items {
            // It sees no item that is pushed meanwhile, and ends early if the list gets shorter.
            let len = list.lock().len();
            for item in (0..len).map_while(|index| list.lock().get(index).map(Value::held)) {
                self.bind(&for_loop.clauses[number].0, item, ty.element());
                self.clauses(body, for_loop, number + 1)?;
            }
            return Ok(());
        }
        let len = items.layout().map_or_else(|| fixed_len(ty), |layout| layout.extents()[0]);
        for index in 0..len {
            let remaining = || Remaining { items: Some((&items, ty)), first: index as u64, step: 1, count: len as u64 };
            if let Some(outcome) = self.compiled(body, visit, remaining) {
                return outcome.map(drop);
            }
            let item = match items.layout().map(|layout| layout.picked(0, index)) {
                None => items.part(ty, index),
                Some(row) if row.extents().is_empty() => {
                    self.read(&Place::element(&items, row.offset), ty.element())?
                }
                Some(row) => items.with_layout(row),
            };
            self.bind(&for_loop.clauses[number].0, item, ty.element());
            self.clauses(body, for_loop, number + 1)?;
        }
        Ok(())
    }

    pub(super) fn on(&mut self, body: &Arc<Body>, target: ExprId, inner: ExprId) -> Flow<Value> {
        let stream = match self.value(body, target)? {
            Value::Stream(stream) => stream,
            Value::Device(device) => Stream::default_of(&device),
            _ => bug!("`on` is given a `{}`", body[target].ty),
        };
        let outer = self.session()?.stream.replace(stream);
        let outcome = self.value(body, inner);
        self.session()?.stream = outer;
        outcome
    }
}
