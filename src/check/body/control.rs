//! Branches, loops and jumps.

use super::Checker;
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind, Pattern, Range, Subscript};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast;
use crate::types::Type;

pub(super) struct Loop {
    /// The type that its `break`s give.
    result: Ty,
    is_left: bool,
}

impl Checker<'_> {
    pub(super) fn branch(
        &mut self,
        test: &ast::Expr,
        then: &ast::Expr,
        otherwise: Option<&ast::Expr>,
        span: Span,
    ) -> ExprId {
        match (self.static_condition(test), otherwise) {
            (Some(true), Some(_)) => return self.expr(then),
            (Some(true), None) => return self.expr_of(then, &Ty::unit()),
            (Some(false), Some(otherwise)) => return self.expr(otherwise),
            (Some(false), None) => return self.block(&[], span),
            (None, _) => {}
        }
        let test = self.expr_of(test, &Ty::bool());
        let Some(otherwise) = otherwise else {
            let then = self.expr(then);
            if !self.ty(then).is(&Head::Never) && !self.infer.unify(&self.ty(then), &Ty::unit()) {
                return self.wrong_type(then, "an `if` with no `else` has no value, but this gives {}");
            }
            return self.add(Kind::If(test, then, None), Ty::unit(), span);
        };
        let (then, otherwise) = (self.expr(then), self.expr(otherwise));
        let ty = match (self.ty(then), self.ty(otherwise)) {
            (Ty::Of(Head::Never, _), other) => other,
            (Ty::Of(Head::View { .. }, _), other @ Ty::Of(Head::View { writable: false }, _)) => other,
            (first, _) => first,
        };
        let (then, otherwise) = (self.coerce(then, &ty), self.coerce(otherwise, &ty));
        self.add(Kind::If(test, then, Some(otherwise)), ty, span)
    }

    /// `a || b` when `decided_by` is true, and `a && b` when it is false.
    pub(super) fn short_circuit(
        &mut self,
        left: &ast::Expr,
        right: &ast::Expr,
        decided_by: bool,
        span: Span,
    ) -> ExprId {
        let (left, right) = (self.expr_of(left, &Ty::bool()), self.expr_of(right, &Ty::bool()));
        let decided = self.add(Kind::Scalar(decided_by.into()), Ty::bool(), span);
        let (then, otherwise) = if decided_by { (decided, right) } else { (right, decided) };
        self.add(Kind::If(left, then, Some(otherwise)), Ty::bool(), span)
    }

    /// Checks a loop's body, and says whether it has a `break`.
    fn loop_body(&mut self, body: &ast::Expr, result: Ty) -> (ExprId, bool) {
        self.draft.loops.push(Loop { result, is_left: false });
        let body = self.expr_of(body, &Ty::unit());
        (body, self.draft.loops.pop().is_some_and(|done| done.is_left))
    }

    pub(super) fn while_loop(&mut self, test: &ast::Expr, body: &ast::Expr, span: Span) -> ExprId {
        let outer = std::mem::take(&mut self.draft.loops);
        let test = self.expr_of(test, &Ty::bool());
        self.draft.loops = outer;
        let (body, _) = self.loop_body(body, Ty::unit());
        let leave = self.add(Kind::Break(None), Ty::never(), self.span(test));
        let round = self.add(Kind::If(test, body, Some(leave)), Ty::unit(), span);
        self.add(Kind::Loop(round), Ty::unit(), span)
    }

    pub(super) fn endless_loop(&mut self, body: &ast::Expr, span: Span) -> ExprId {
        let result = self.infer.fresh(Class::Any);
        let (body, is_left) = self.loop_body(body, result.clone());
        self.add(Kind::Loop(body), if is_left { result } else { Ty::never() }, span)
    }

    pub(super) fn range(
        &mut self,
        range: &ast::Range,
        mut bound: impl FnMut(&mut Self, &ast::Expr) -> ExprId,
    ) -> Range {
        let [start, end, step] =
            [&range.start, &range.end, &range.step].map(|part| part.as_ref().map(|part| bound(self, part)));
        Range { start, end, inclusive: range.inclusive, step }
    }

    fn clause(&mut self, clause: &ast::Clause) -> (Pattern, Subscript) {
        let (source, ty) = match &clause.source {
            ast::Subscript::Range(range) => {
                let ty = self.infer.fresh(Class::Integer);
                let mut bound = |bound: &Option<ast::Expr>| {
                    let id = self.integer(bound.as_ref()?);
                    self.expect(id, &ty);
                    Some(id)
                };
                let (start, end) = (bound(&range.start), bound(&range.end));
                // A step may be negative whatever the type of the bounds.
                let step = range.step.as_ref().map(|step| self.expr(step)).map(|step| self.count(step));
                (Subscript::Range(Range { start, end, inclusive: range.inclusive, step }), ty)
            }
            ast::Subscript::At(source) => {
                let id = self.expr(source);
                let ty = self.ty(id);
                let item = match (ty.head(), ty.parts()) {
                    (Some(Head::Fixed), [element, _]) => element.clone(),
                    (Some(head), [element, rank]) if ty.is_array() => match self.infer.number(rank) {
                        Some(rank @ 2..) => Ty::of(head.clone(), [element.clone(), Ty::number(rank - 1)]),
                        _ => element.clone(),
                    },
                    _ => {
                        self.wrong_type(id, "a `for` runs over a range, a fixed array, an array or a view, not {}");
                        Ty::error()
                    }
                };
                (Subscript::At(id), item)
            }
        };
        (self.pattern(&clause.pattern, &ty), source)
    }

    pub(super) fn for_loop(
        &mut self,
        attributes: &[ast::Name],
        clauses: &[ast::Clause],
        body: &ast::Expr,
        span: Span,
    ) -> ExprId {
        self.refuse_attributes(attributes, &["unroll"]);
        let (mark, first_local) = (self.scopes.mark(), self.draft.locals.len() as u32);
        let outer = std::mem::take(&mut self.draft.loops);
        let clauses = clauses.iter().map(|clause| self.clause(clause)).collect();
        self.draft.loops = outer;
        let locals = first_local..self.draft.locals.len() as u32;
        let (body, _) = self.loop_body(body, Ty::unit());
        self.scopes.leave(mark);
        let whole = self.add(Kind::For { clauses, body, unroll: !attributes.is_empty() }, Ty::unit(), span);
        self.add(Kind::Block { statements: vec![whole], value: None, locals }, Ty::unit(), span)
    }

    pub(super) fn on(&mut self, target: &ast::Expr, body: &ast::Expr, span: Span) -> ExprId {
        let target = self.expr(target);
        if !matches!(self.ty(target).head(), Some(Head::Opaque(Type::Device | Type::Stream))) {
            self.wrong_type(target, "`on` takes a `Device` or a `Stream`, not {}");
        }
        let body = self.expr(body);
        self.add(Kind::On(target, body), self.ty(body), span)
    }

    /// The value of a `break` or `return`, which must be of type `result`.
    fn jump_value(&mut self, value: Option<&ast::Expr>, result: &Ty, span: Span) -> Option<ExprId> {
        if value.is_none() && !self.infer.unify(result, &Ty::unit()) {
            self.mismatch(span, result, &Ty::unit());
        }
        value.map(|value| self.expr_of(value, result))
    }

    pub(super) fn break_out(&mut self, value: Option<&ast::Expr>, span: Span) -> ExprId {
        let Some(innermost) = self.draft.loops.last_mut() else {
            return self.fail_at(span, "this `break` is not in a loop's body");
        };
        innermost.is_left = true;
        let result = innermost.result.clone();
        let value = self.jump_value(value, &result, span);
        self.add(Kind::Break(value), Ty::never(), span)
    }

    pub(super) fn continue_on(&mut self, span: Span) -> ExprId {
        if self.draft.loops.is_empty() {
            return self.fail_at(span, "this `continue` is not in a loop's body");
        }
        self.add(Kind::Continue, Ty::never(), span)
    }

    pub(super) fn return_from(&mut self, value: Option<&ast::Expr>, span: Span) -> ExprId {
        let Some(result) = self.draft.result.clone() else {
            return self.fail(Diagnostic::refusal(span, "this `return` is not in a function or kernel"));
        };
        let value = self.jump_value(value, &result, span);
        self.add(Kind::Return(value), Ty::never(), span)
    }
}
