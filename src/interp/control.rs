//! Blocks, loops, jumps and `on`.

use super::arrays::{layout_of, with_layout};
use super::places::Place;
use super::{Flow, Jump, Machine, Stop, Value};
use crate::check::tree::{Body, ExprId, Kind, LocalId, Pattern, Range, Subscript};
use crate::diagnostic::{Diagnostic, Result};
use crate::runtime::Stream;
use crate::types::Type;
use std::sync::Arc;

type Clause = (Pattern, Subscript);

/// `None` if there is no first. Counting the rounds means that the index never passes the end of its type.
#[inline]
pub(super) fn rounds_after_the_first(start: i128, end: i128, inclusive: bool, step: i64) -> Result<Option<u64>> {
    if step == 0 {
        return Err(Diagnostic::fault("the step of this range is zero"));
    }
    let distance = if step > 0 { end - start } else { start - end } - i128::from(!inclusive);
    Ok(u64::try_from(distance).ok().map(|distance| if step == 1 { distance } else { distance / step.unsigned_abs() }))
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
        let outcome = 'run: {
            for statement in statements {
                if let Err(stop) = self.scalar(body, *statement) {
                    break 'run Err(stop);
                }
            }
            last(self)
        };
        self.end_locals(body, locals.clone());
        outcome
    }

    pub(super) fn end_locals(&mut self, body: &Body, locals: std::ops::Range<u32>) {
        for local in locals.map(LocalId) {
            if !matches!(self.slot(local), Value::Scalar(_)) && !body.local(local).is_from_outside {
                *self.slot(local) = Value::UNIT;
            }
        }
    }

    #[inline]
    pub(super) fn jump(&mut self, jump: Jump) -> Stop {
        self.jump = jump;
        Stop(None)
    }

    pub(super) fn jump_with(&mut self, body: &Arc<Body>, jump: Jump, value: Option<ExprId>) -> Flow<Value> {
        self.carried = value.map_or(Ok(Value::UNIT), |value| self.value(body, value))?;
        Err(self.jump(jump))
    }

    #[inline]
    pub(super) fn take_carried(&mut self) -> Value {
        std::mem::replace(&mut self.carried, Value::UNIT)
    }

    /// Where `jump` lands: gives the value that it carries.
    #[inline]
    fn landing(&mut self, jump: Jump, outcome: Flow<Value>) -> Flow<Value> {
        match outcome {
            Err(Stop(None)) if self.jump == jump => Ok(self.take_carried()),
            other => other,
        }
    }

    /// The value of a function's or closure's body.
    #[inline]
    pub(super) fn returning(&mut self, body: &Arc<Body>, root: ExprId) -> Flow<Value> {
        let outcome = self.value(body, root);
        self.landing(Jump::Return, outcome)
    }

    /// Like [`Self::value`], except that a loop is not handed to a routine. Its rounds still are.
    pub(super) fn value_by_the_tree(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        let outcome = match &body[id].kind {
            Kind::Loop(round) => loop {
                if let Err(stop) = self.round(body, *round) {
                    break Err(stop);
                }
            },
            Kind::For { clauses, body: round, .. } => self.clauses(body, clauses, *round).map(|()| Value::UNIT),
            _ => return self.value(body, id),
        };
        self.landing(Jump::Break, outcome)
    }

    fn round(&mut self, body: &Arc<Body>, round: ExprId) -> Flow<()> {
        match self.run_routine(body, round) {
            Err(stop) if stop.0.is_some() || self.jump != Jump::Continue => Err(stop),
            _ => self.step(),
        }
    }

    fn clauses(&mut self, body: &Arc<Body>, clauses: &[Clause], round: ExprId) -> Flow<()> {
        if self.stack_is_low() {
            return self.on_new_stack(body[round].span, |machine| machine.clauses(body, clauses, round));
        }
        match clauses {
            [] => return self.round(body, round),
            [(pattern, Subscript::Range(range)), inner @ ..] => self.over_range(body, pattern, range, inner, round)?,
            [(pattern, Subscript::At(source)), inner @ ..] => self.over_items(body, pattern, *source, inner, round)?,
        }
        self.step()
    }

    fn over_range(
        &mut self,
        body: &Arc<Body>,
        pattern: &Pattern,
        range: &Range,
        inner: &[Clause],
        round: ExprId,
    ) -> Flow<()> {
        let mut bound = |id: Option<ExprId>, default: i128| id.map_or(Ok(default), |id| self.integer(body, id));
        let (start, end, step) = (bound(range.start, 0)?, bound(range.end, 0)?, bound(range.step, 1)?);
        let rounds = rounds_after_the_first(start, end, range.inclusive, step as i64);
        let Some(mut later_rounds) = rounds.map_err(|error| error.at(body[range.step.unwrap_or(round)].span))? else {
            return Ok(());
        };
        let mut index = start as u64;
        loop {
            if let Pattern::Bind(local) = pattern {
                *self.slot(*local) = Value::Scalar(index);
            }
            self.clauses(body, inner, round)?;
            if later_rounds == 0 {
                return Ok(());
            }
            (index, later_rounds) = (index.wrapping_add(step as u64), later_rounds - 1);
        }
    }

    fn over_items(
        &mut self,
        body: &Arc<Body>,
        pattern: &Pattern,
        source: ExprId,
        inner: &[Clause],
        round: ExprId,
    ) -> Flow<()> {
        let (items, ty) = (self.value(body, source)?, &body[source].ty);
        let len = if let Type::Fixed(_, len) = ty { *len } else { layout_of(&items)?.extents()[0] };
        for at in 0..len {
            let item = match items.layout().map(|layout| layout.picked(0, at)) {
                None => items.part(ty, at),
                Some(row) if row.extents().is_empty() => {
                    self.read(&Place::element(items.clone(), row.offset), ty.element())?
                }
                Some(row) => with_layout(&items, row)?,
            };
            self.bind(pattern, item, ty.element());
            self.clauses(body, inner, round)?;
        }
        Ok(())
    }

    pub(super) fn on(&mut self, body: &Arc<Body>, target: ExprId, inner: ExprId) -> Flow<Value> {
        let stream = match self.value(body, target)? {
            Value::Stream(stream) => Some(stream),
            Value::Device(device) => Some(Stream::default_of(&device)),
            _ => None,
        };
        let outer = std::mem::replace(&mut self.session()?.stream, stream);
        let outcome = self.value(body, inner);
        self.session()?.stream = outer;
        outcome
    }
}
