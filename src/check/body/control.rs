//! Branches, loops and jumps.

use super::Checker;
use crate::check::errors::{StatementError, TypeError};
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind, Pattern, Range, Subscript};
use crate::diagnostic::{OrBug, Span};
use crate::syntax::ast;
use crate::types::Type;

pub(super) struct Loop {
    /// The type that its `break`s give.
    result: Ty,
    has_break: bool,
}

struct Test {
    /// What evaluates the value of an `if let`.
    before: Vec<ExprId>,
    holds: ExprId,
    binding: Option<ExprId>,
    mark: usize,
    first_local: usize,
}

impl Checker<'_> {
    pub(super) fn branch(
        &mut self,
        test: &ast::Expr,
        then: &ast::Expr,
        otherwise: Option<&ast::Expr>,
        span: Span,
    ) -> ExprId {
        let decided = self.static_condition(test);
        self.draft
            .skipped
            .extend(decided.and_then(|taken| if taken { otherwise } else { Some(then) }).map(|arm| arm.span));
        match (decided, otherwise) {
            (Some(true), Some(_)) => return self.expr(then),
            (Some(true), None) => return self.expr_of(then, &Ty::unit()),
            (Some(false), Some(otherwise)) => return self.expr(otherwise),
            (Some(false), None) => return self.block(&[], span),
            (None, _) => {}
        }
        let test = self.test(test);
        let then = self.expr(then);
        self.scopes.leave(test.mark);
        let Some(otherwise) = otherwise else {
            if !self.ty(then).is(&Head::Never) && !self.infer.unify(&self.ty(then), &Ty::unit()) {
                return self.wrong_type(then, |found| TypeError::NoElse { found });
            }
            return self.tested(test, then, None, Ty::unit(), span);
        };
        let mut arms = [then, self.expr(otherwise)];
        let ty = self.common_type(&mut arms);
        self.tested(test, arms[0], Some(arms[1]), ty, span)
    }

    /// Makes the values of some branches of one type.
    pub(super) fn common_type(&mut self, arms: &mut [ExprId]) -> Ty {
        let ty = arms.iter().fold(Ty::never(), |so_far, arm| match (so_far, self.ty(*arm)) {
            (Ty::Of(Head::Never, _), other) => other,
            (Ty::Of(Head::View { .. }, _), other @ Ty::Of(Head::View { writable: false }, _)) => other,
            (first, _) => first,
        });
        arms.iter_mut().for_each(|arm| *arm = self.coerce(*arm, &ty));
        ty
    }

    /// Checks the test of an `if` or a `while`. What it binds is in scope until the caller leaves its mark.
    fn test(&mut self, written: &ast::Expr) -> Test {
        let (mark, first_local, mut before) = (self.scopes.mark(), self.draft.locals.len(), Vec::new());
        let ast::ExprKind::Fits(pattern, value) = &written.kind else {
            return Test { holds: self.expr_of(written, &Ty::bool()), binding: None, before, mark, first_local };
        };
        let subject = self.subject(value, &mut before);
        let head = self.arm_head((pattern, None), subject, &mut before);
        let holds = head.test.unwrap_or_else(|| self.add(Kind::Scalar(1), Ty::bool(), value.span));
        Test { holds, binding: Some(head.binding), before, mark, first_local }
    }

    fn tested(&mut self, test: Test, then: ExprId, otherwise: Option<ExprId>, ty: Ty, span: Span) -> ExprId {
        let Some(binding) = test.binding else { return self.add(Kind::If(test.holds, then, otherwise), ty, span) };
        let then = self.add_block(vec![binding], then, 0..0);
        let locals = if ty.is_borrow() { 0..0 } else { self.locals_since(test.first_local) };
        let whole = self.add(Kind::If(test.holds, then, otherwise), ty, span);
        self.add_block(test.before, whole, locals)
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
        self.decided(left, right, decided_by, span)
    }

    /// The same, of tests that have been checked.
    pub(super) fn decided(&mut self, left: ExprId, right: ExprId, decided_by: bool, span: Span) -> ExprId {
        let decided = self.add(Kind::Scalar(decided_by.into()), Ty::bool(), span);
        let (then, otherwise) = if decided_by { (decided, right) } else { (right, decided) };
        self.add(Kind::If(left, then, Some(otherwise)), Ty::bool(), span)
    }

    /// Checks a loop's body, and says whether it has a `break`.
    fn loop_body(&mut self, body: &ast::Expr, result: Ty) -> (ExprId, bool) {
        self.draft.loops.push(Loop { result, has_break: false });
        let body = self.expr_of(body, &Ty::unit());
        (body, self.draft.loops.pop().or_bug("a loop ends twice").has_break)
    }

    pub(super) fn while_loop(&mut self, test: &ast::Expr, body: &ast::Expr, span: Span) -> ExprId {
        let outer = std::mem::take(&mut self.draft.loops);
        let test = self.test(test);
        self.draft.loops = outer;
        let (body, _) = self.loop_body(body, Ty::unit());
        self.scopes.leave(test.mark);
        let leave = self.add(Kind::Break(None), Ty::never(), self.span(test.holds));
        let iteration = self.tested(test, body, Some(leave), Ty::unit(), span);
        self.add(Kind::Loop(iteration), Ty::unit(), span)
    }

    pub(super) fn endless_loop(&mut self, body: &ast::Expr, span: Span) -> ExprId {
        let result = self.infer.fresh(Class::Any);
        let (body, has_break) = self.loop_body(body, result.clone());
        self.add(Kind::Loop(body), if has_break { result } else { Ty::never() }, span)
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
                // A step has an integer type of its own, so it may be negative whatever the type of the bounds.
                let step = range.step.as_ref().map(|step| self.integer(step));
                (Subscript::Range(Range { start, end, inclusive: range.inclusive, step }), ty)
            }
            ast::Subscript::At(source) => {
                let id = self.unborrowed(source);
                let ty = self.ty(id);
                let item = match (ty.head(), ty.parts()) {
                    (Some(Head::Fixed), [element, _]) | (Some(Head::List), [element]) => element.clone(),
                    (Some(head), [element, rank]) if ty.is_array() => match self.infer.number(rank) {
                        Some(rank @ 2..) => Ty::of(head.clone(), [element.clone(), Ty::number(rank - 1)]),
                        _ => element.clone(),
                    },
                    _ => {
                        self.wrong_type(id, |found| TypeError::NotIterable { found });
                        Ty::error()
                    }
                };
                (Subscript::At(id), item)
            }
        };
        let pattern = self.pattern(&clause.pattern, &ty);
        if let Subscript::At(array) = source {
            self.advise_as_for_source(&pattern, array);
        }
        (pattern, source)
    }

    pub(super) fn for_loop(
        &mut self,
        attributes: &[ast::Attribute],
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
            self.wrong_type(target, |found| TypeError::NotDeviceOrStream { found });
        }
        let body = self.expr(body);
        self.add(Kind::On(target, body), self.ty(body), span)
    }

    /// The value of a `break` or `return`, which must be of type `result`.
    fn jump_value(&mut self, value: Option<&ast::Expr>, result: &Ty, span: Span) -> Option<ExprId> {
        if value.is_none() && !self.infer.unify(result, &Ty::unit()) {
            self.mismatch(span, result, &Ty::unit(), None);
        }
        value.map(|value| self.expr_of(value, result))
    }

    pub(super) fn break_out(&mut self, value: Option<&ast::Expr>, span: Span) -> ExprId {
        let Some(innermost) = self.draft.loops.last_mut() else {
            return self.fail(StatementError::OutsideLoop { keyword: "break" }.at(span));
        };
        innermost.has_break = true;
        let result = innermost.result.clone();
        let value = self.jump_value(value, &result, span);
        self.add(Kind::Break(value), Ty::never(), span)
    }

    pub(super) fn continue_on(&mut self, span: Span) -> ExprId {
        if self.draft.loops.is_empty() {
            return self.fail(StatementError::OutsideLoop { keyword: "continue" }.at(span));
        }
        self.add(Kind::Continue, Ty::never(), span)
    }

    pub(super) fn return_from(&mut self, value: Option<&ast::Expr>, span: Span) -> ExprId {
        let Some(result) = self.draft.result.clone() else {
            return self.fail(StatementError::OutsideFunction.at(span));
        };
        let value = self.jump_value(value, &result, span);
        self.add(Kind::Return(value), Ty::never(), span)
    }
}
