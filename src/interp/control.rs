//! Blocks, loops, jumps and `on`.

use super::arrays::{layout_of, with_layout};
use super::places::Place;
use super::{Flow, Jump, Machine, Stop, Value};
use crate::check::tree::{Body, ExprId, LocalId, Pattern, Range, Subscript};
use crate::diagnostic::Diagnostic;
use crate::runtime::Stream;
use crate::types::Type;
use std::sync::Arc;

type Clause = (Pattern, Subscript);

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
        for local in locals.clone().map(LocalId) {
            if !matches!(self.slot(local), Value::Scalar(_)) {
                self.end(local);
            }
        }
        outcome
    }

    #[inline(never)]
    fn end(&mut self, local: LocalId) {
        if self.depth > 0 || !self.given.contains(&local) {
            *self.slot(local) = Value::UNIT;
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

    /// Where `jump` lands: gives the value that it carries.
    #[inline]
    fn landing(&mut self, jump: Jump, outcome: Flow<Value>) -> Flow<Value> {
        match outcome {
            Err(Stop(None)) if self.jump == jump => Ok(std::mem::replace(&mut self.carried, Value::UNIT)),
            other => other,
        }
    }

    /// The value of a function's or closure's body.
    #[inline]
    pub(super) fn returning(&mut self, body: &Arc<Body>, root: ExprId) -> Flow<Value> {
        let outcome = self.value(body, root);
        self.landing(Jump::Return, outcome)
    }

    #[inline(always)]
    fn round(&mut self, body: &Arc<Body>, round: ExprId) -> Flow<()> {
        match self.scalar(body, round) {
            Err(stop) if stop.0.is_some() || self.jump != Jump::Continue => Err(stop),
            _ => self.step(),
        }
    }

    pub(super) fn repeat_forever(&mut self, body: &Arc<Body>, round: ExprId) -> Flow<Value> {
        loop {
            if let Err(stop) = self.round(body, round) {
                return self.landing(Jump::Break, Err(stop));
            }
        }
    }

    pub(super) fn for_loop(&mut self, body: &Arc<Body>, clauses: &[Clause], round: ExprId) -> Flow<()> {
        let outcome = self.clauses(body, clauses, round).map(|()| Value::UNIT);
        self.landing(Jump::Break, outcome).map(drop)
    }

    #[inline(always)]
    fn clauses(&mut self, body: &Arc<Body>, clauses: &[Clause], round: ExprId) -> Flow<()> {
        match clauses {
            [] => self.round(body, round),
            [(pattern, source), inner @ ..] => crate::diagnostic::with_stack(|| match source {
                Subscript::Range(range) => self.over_range(body, pattern, range, inner, round),
                Subscript::At(source) => self.over_items(body, pattern, *source, inner, round),
            })
            .and_then(|()| self.step()),
        }
    }

    #[inline(never)]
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
        if let (0, Some(id)) = (step, range.step) {
            return Err(Diagnostic::fault("the step of this range is zero").at(body[id].span).into());
        }
        // Counting the rounds first means that the index never passes the end of its type.
        let Ok(distance) = u64::try_from((end - start) * step.signum() - i128::from(!range.inclusive)) else {
            return Ok(());
        };
        let (mut index, mut later_rounds) = (start as u64, distance / step.unsigned_abs() as u64);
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

    #[inline(never)]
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
