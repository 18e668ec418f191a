//! Branches and loops.

use super::join::Join;
use super::value::Val;
use super::{Lowered, Lowering, Stop, reached};
use crate::check::tree::{ExprId, Kind, Pattern, Range, Subscript};
use crate::diagnostic::{Span, with_stack};
use crate::ir::{Effects, For, Op, Value};
use crate::types::arithmetic::{Binary, Compare, Unary};
use crate::types::{Scalar, Type};

impl Lowering<'_> {
    pub(super) fn branch(&mut self, test: ExprId, then: ExprId, otherwise: Option<ExprId>) -> Lowered {
        let body = self.frame.body.clone();
        let (span, test) = (self.user_span(body[test].span), self.scalar(test)?);
        let arm = |own: &mut Self, taken: bool| {
            if taken { own.expr(then) } else { otherwise.map_or(Ok(Val::unit()), |id| own.expr(id)) }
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

    /// One round of a loop, which `continue` leaves.
    fn round(&mut self, body: ExprId, span: Span) -> Lowered<()> {
        reached(self.with_exit(span, |own| own.expr(body).map(|_| Val::unit())))?;
        Ok(())
    }

    pub(super) fn endless_loop(&mut self, body: ExprId, span: Span) -> Lowered {
        self.with_exit(span, |own| {
            own.builder.begin_loop(&Effects::default());
            own.round(body, span)?;
            own.builder.end_loop();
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
        self.with_exit(span, |own| own.clauses(clauses, body, unroll, span).map(|()| Val::unit()))
    }

    fn clauses(&mut self, clauses: &[(Pattern, Subscript)], inner: ExprId, unroll: bool, span: Span) -> Lowered<()> {
        let Some(((pattern, source), rest)) = clauses.split_first() else { return self.round(inner, span) };
        let body = self.frame.body.clone();
        let (zero, one) = (self.builder.int(0), self.builder.int(1));
        let header = For {
            index: zero,
            start: zero,
            end: zero,
            step: one,
            inclusive: false,
            unroll,
            body: vec![],
            span: self.user_span(span),
        };
        let (item, ty) = match source {
            Subscript::Range(range) => {
                let index = self.begin_range(range, header, span)?;
                (Ok(index.into()), &Type::Scalar(self.builder.graph.ty(index)))
            }
            Subscript::At(source) => {
                let items = self.expr(*source)?;
                (self.begin_items(items, &body[*source].ty, header, span), body[*source].ty.element())
            }
        };
        reached(
            item.and_then(|item| self.bind_pattern(pattern, item, ty, span))
                .and_then(|()| with_stack(|| self.clauses(rest, inner, unroll, span))),
        )?;
        self.builder.end_for();
        self.still_running()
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
    fn begin_range(&mut self, range: &Range, header: For, span: Span) -> Lowered<Value> {
        let mut bounds = [header.start, header.end, header.step];
        for (value, id) in bounds.iter_mut().zip([range.start, range.end, range.step]) {
            *value = id.map_or(Ok(*value), |id| self.scalar(id))?;
        }
        let ty = self.builder.graph.ty(bounds[1]);
        let [start, end, step] = bounds.map(|bound| self.builder.cast(bound, Scalar::I64));
        let moves = self.builder.compare_with(Compare::Ne, step, 0);
        self.check(moves, span, "the step of a loop is zero", &[])?;
        let downwards = self.builder.compare_with(Compare::Lt, step, 0);
        let flip = |own: &mut Self, value: Value| {
            let value = own.builder.binary_by(Binary::Xor, value, if ty == Scalar::U64 { i64::MIN } else { 0 });
            let reversed = own.builder.unary(Unary::Not, value);
            own.builder.select(downwards, reversed, value)
        };
        let step = self.builder.binary_by(Binary::Max, step, -i64::MAX);
        let step = self.builder.unary(Unary::Abs, step);
        let header = For { start: flip(self, start), end: flip(self, end), step, inclusive: range.inclusive, ..header };
        let index = self.builder.begin_for(header, &Effects::default());
        let index = flip(self, index);
        Ok(self.builder.cast(index, ty))
    }
}
