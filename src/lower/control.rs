//! Branches and loops.

use super::join::Join;
use super::value::Val;
use super::{Lowered, Lowering, Stop, reached};
use crate::check::tree::{ExprId, Kind, Pattern, Range, Subscript};
use crate::diagnostic::{OrBug, Span, with_stack};
use crate::ir::{Effects, For, Op, SiteKind, Value};
use crate::types::arithmetic::{Binary, Compare, Unary};
use crate::types::{Scalar, Type};

impl Lowering<'_> {
    pub(super) fn branch(&mut self, test: ExprId, then: ExprId, otherwise: Option<ExprId>) -> Lowered {
        let body = self.frame.body.clone();
        let (span, test) = (self.user_span(body[test].span), self.scalar(test)?);
        let arm = |this: &mut Self, taken: bool| {
            if taken { this.expr(then) } else { otherwise.map_or(Ok(Val::unit()), |id| this.expr(id)) }
        };
        if let Some(taken) = self.builder.truth(test) {
            return arm(self, taken);
        }
        let mut join = Join::default();
        self.builder.begin_if(test, span);
        for taken in [true, false] {
            reached(arm(self, taken))?.iter().try_for_each(|value| self.arrive(&mut join, value, span))?;
            if taken { self.builder.begin_else() } else { self.builder.end_if() }
        }
        let value = self.joined(join)?;
        // Saying again that `a && b` needs `a` lets later passes learn from `a`, wherever `b` came from.
        let is = |id: Option<ExprId>, truth: u64| {
            id.is_some_and(|id| matches!(body[id].kind, Kind::Scalar(bits) if bits == truth))
        };
        Ok(match &value {
            Val::Scalars(result)
                if body[then].ty == Type::Scalar(Scalar::Bool) && self.builder.graph.op(result[0]) == Op::Bound =>
            {
                match (is(otherwise, 0), is(Some(then), 1)) {
                    (true, _) => self.builder.and(test, result[0]).into(),
                    (_, true) => self.builder.or(test, result[0]).into(),
                    _ => value,
                }
            }
            _ => value,
        })
    }

    /// One iteration of a loop, which `continue` leaves.
    fn iteration(&mut self, body: ExprId, span: Span) -> Lowered<()> {
        reached(self.with_exit(span, |this| this.expr(body).map(|_| Val::unit())))?;
        Ok(())
    }

    pub(super) fn endless_loop(&mut self, body: ExprId, span: Span) -> Lowered {
        self.with_exit(span, |this| {
            this.builder.begin_loop(&Effects::default());
            this.iteration(body, span)?;
            this.builder.end_loop();
            Err(Stop::Unreachable)
        })
    }

    pub(super) fn for_loop(
        &mut self,
        clauses: &[(Pattern, Subscript)],
        body: ExprId,
        unroll: bool,
        span: Span,
    ) -> Lowered {
        let unroll = unroll && !self.is_host();
        self.with_exit(span, |this| this.clauses(clauses, body, unroll, span).map(|()| Val::unit()))
    }

    /// The header of a loop from 0 up to `end`, in steps of 1.
    pub(super) fn counting(&mut self, end: Value, span: Span) -> For {
        let (start, step) = (self.builder.int(0), self.builder.int(1));
        For::header(start, end, step, span)
    }

    fn clauses(&mut self, clauses: &[(Pattern, Subscript)], inner: ExprId, unroll: bool, span: Span) -> Lowered<()> {
        let Some((_, source)) = clauses.first() else { return self.iteration(inner, span) };
        let (body, zero) = (self.frame.body.clone(), self.builder.int(0));
        let header = For { unroll, ..self.counting(zero, self.user_span(span)) };
        let item = match source {
            Subscript::Range(range) => Ok(self.begin_range(range, header)?.into()),
            Subscript::At(source) => {
                let items = self.expr(*source)?;
                self.begin_items(items, &body[*source].ty, header, span)
            }
        };
        self.end_clause(item, clauses, inner, unroll, span)
    }

    /// Like [`Self::clauses`], where the interpreter has evaluated the first one and run some of its iterations.
    pub(super) fn resumed_clauses(
        &mut self,
        clauses: &[(Pattern, Subscript)],
        inner: ExprId,
        items: Option<Val>,
        [first, step, count]: [Value; 3],
        span: Span,
    ) -> Lowered<()> {
        let (body, header) = (self.frame.body.clone(), self.counting(count, span));
        let item = match clauses[0].1 {
            Subscript::Range(range) => {
                let number = self.builder.begin_for(header, &Effects::default());
                let index = self.builder.scaled_sum(number, step, first);
                Ok(self.builder.cast(index, self.index_type(&range)).into())
            }
            Subscript::At(source) => {
                let items = items.or_bug("a resumed loop has no items");
                self.begin_items(items, &body[source].ty, For { start: first, ..header }, span)
            }
        };
        self.end_clause(item, clauses, inner, false, span)
    }

    /// Lowers the inside of the loop that has been opened for the first of `clauses`, and closes it.
    fn end_clause(
        &mut self,
        item: Lowered,
        clauses: &[(Pattern, Subscript)],
        inner: ExprId,
        unroll: bool,
        span: Span,
    ) -> Lowered<()> {
        let body = self.frame.body.clone();
        let ty = match &clauses[0].1 {
            Subscript::Range(range) => &Type::Scalar(self.index_type(range)),
            Subscript::At(source) => body[*source].ty.element(),
        };
        reached(item.and_then(|item| {
            self.bind_pattern(&clauses[0].0, item, ty, span)?;
            with_stack(|| self.clauses(&clauses[1..], inner, unroll, span))
        }))?;
        self.builder.end_for();
        self.still_running()
    }

    fn index_type(&self, range: &Range) -> Scalar {
        range.end.and_then(|end| self.frame.body[end].ty.scalar()).or_bug("a loop's range has no integer end")
    }

    /// The start, end and step of a range, each in its own type. The end may be left out only if there is a `len`.
    pub(super) fn bounds(&mut self, range: &Range, len: Option<Value>) -> Lowered<[Value; 3]> {
        let (zero, one) = (self.builder.int(0), self.builder.int(1));
        let mut bound = |written: Option<ExprId>, default: Option<Value>| {
            written.map_or_else(|| Ok(default.or_bug("a range has no end")), |id| self.scalar(id))
        };
        Ok([bound(range.start, Some(zero))?, bound(range.end, len)?, bound(range.step, Some(one))?])
    }

    /// Opens a loop over a fixed array or a view, and gives its item.
    fn begin_items(&mut self, items: Val, ty: &Type, header: For, span: Span) -> Lowered {
        let view = match items {
            Val::View(view) => view,
            Val::Bundle(parts) => {
                let end = self.builder.int(parts.len() as i64);
                let index = self.builder.begin_for(For { end, ..header }, &Effects::default());
                return self.chosen_part(&parts, index, span);
            }
            fixed => {
                let start = self.in_memory(&fixed, ty, span)?;
                self.view_of(start, ty, 1)
            }
        };
        let index = self.builder.begin_for(For { end: view.dimensions[0].extent, ..header }, &Effects::default());
        self.item(&view, index, ty.element(), span)
    }

    /// Opens a loop over a range, and gives its variable. The IR counts upwards in `i64`s, so the bits of a `u64`, or
    /// of anything that counts down, are flipped in a way that keeps or reverses their order.
    fn begin_range(&mut self, range: &Range, header: For) -> Lowered<Value> {
        let (bounds, ty) = (self.bounds(range, None)?, self.index_type(range));
        let [start, end, step] = bounds.map(|bound| self.builder.cast(bound, Scalar::I64));
        let moves = self.builder.compare_with(Compare::Ne, step, 0);
        self.check(moves, range.step.map_or(header.span, |id| self.frame.body[id].span), SiteKind::LoopStep, &[])?;
        // The IR takes the magnitude of the step as unsigned, so that of `i64::MIN` fits too.
        let (downwards, step) = match self.builder.graph.ty(bounds[2]).is_signed() {
            true => (self.builder.compare_with(Compare::Lt, step, 0), self.builder.unary(Unary::Abs, step)),
            false => (self.builder.bool(false), step),
        };
        let flip = |this: &mut Self, value: Value| {
            let value = this.builder.binary_by(Binary::Xor, value, if ty == Scalar::U64 { i64::MIN } else { 0 });
            let reversed = this.builder.unary(Unary::Not, value);
            this.builder.select(downwards, reversed, value)
        };
        let header = For { start: flip(self, start), end: flip(self, end), step, inclusive: range.inclusive, ..header };
        let index = self.builder.begin_for(header, &Effects::default());
        let index = flip(self, index);
        Ok(self.builder.cast(index, ty))
    }
}
