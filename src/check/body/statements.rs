//! Blocks, `let` and assignment.

use super::Checker;
use super::names::Binding;
use crate::check::coverage::Pat;
use crate::check::errors::StatementError;
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind, Pattern};
use crate::diagnostic::{OrBug, Span, bug};
use crate::syntax::ast::{self, ExprKind, Stmt};
use crate::types::arithmetic::Binary;

impl Checker<'_> {
    pub(super) fn block(&mut self, written: &[Stmt], span: Span) -> ExprId {
        let (mark, first_local) = (self.scopes.mark(), self.draft.locals.len() as u32);
        let (mut statements, mut value) = (Vec::new(), None);
        for (index, statement) in written.iter().enumerate() {
            match (statement, written.get(index + 1)) {
                (Stmt::Expr { expr, ended: false }, None) => value = Some(self.expr(expr)),
                (Stmt::Expr { expr, ended: false }, Some(next)) if !matches!(next, Stmt::Empty) => {
                    statements.push(self.expr_of(expr, &Ty::unit()));
                }
                _ => statements.extend(self.statement(statement)),
            }
        }
        self.scopes.leave(mark);
        let diverges = statements.iter().any(|id| self.ty(*id).is(&Head::Never));
        let ty = value.map_or(if diverges { Ty::never() } else { Ty::unit() }, |value| self.ty(value));
        // What a block's value borrows must outlive the block.
        let locals = if ty.is_borrow() { 0..0 } else { first_local..self.draft.locals.len() as u32 };
        self.add(Kind::Block { statements, value, locals }, ty, span)
    }

    pub(super) fn statement(&mut self, statement: &Stmt) -> Option<ExprId> {
        match statement {
            Stmt::Expr { expr, .. } => return Some(self.expr(expr)),
            Stmt::Let { pattern, ty, value } => return Some(self.let_statement(pattern, ty.as_ref(), value)),
            Stmt::Shared(name, written) => {
                let ty = self.value_type(written);
                if self.infer.any(&ty, &Ty::is_handle) {
                    self.report(StatementError::SharedNotPlain.at(written.span));
                }
                self.note_block_only(name.span);
                let local = self.declare(name, ty, true);
                return Some(self.add(Kind::Shared(local), Ty::unit(), name.span));
            }
            Stmt::Param { span, .. } => self.report(StatementError::NestedParam.at(*span)),
            Stmt::Item(item) => match &item.kind {
                ast::ItemKind::Const(ty, value) => {
                    let (ty, value) = self.const_definition(ty.as_ref(), value);
                    self.scopes.bind(&item.name.text, Binding::Const(ty, value));
                }
                _ => self.report(StatementError::NestedItem.at(item.name.span)),
            },
            Stmt::Empty => {}
        }
        None
    }

    pub(super) fn note_block_only(&mut self, span: Span) {
        if self.draft.closures.is_empty() {
            self.draft.block_only.get_or_insert(span);
        }
    }

    fn let_statement(&mut self, pattern: &ast::Pattern, written: Option<&ast::TypeExpr>, value: &ast::Expr) -> ExprId {
        let (id, mut ty) = match (written.map(|written| self.type_of(written)), &value.kind) {
            (Some(ty), _) if ty.is_borrow() || ty.is(&Head::Function) => (self.lone_argument(value, &ty), ty),
            (Some(ty), _) => (self.expr_of(value, &ty), ty),
            (None, ExprKind::Closure(closure)) => {
                let ty =
                    Ty::Of(Head::Function, (0..=closure.params.len()).map(|_| self.infer.fresh(Class::Any)).collect());
                (self.lone_argument(value, &ty), ty)
            }
            (None, _) => {
                let id = self.expr(value);
                (id, self.ty(id))
            }
        };
        let asks_to_write = written.is_some()
            || matches!(pattern.kind, ast::PatternKind::Name { mutable: true, .. })
            || !matches!(self.node(id).kind, Kind::Slice(..) | Kind::FieldView(..))
            || matches!(value.kind, ExprKind::Borrow { writable: true, .. });
        let lacks_mut = ty.is(&Head::View { writable: true }) && !asks_to_write;
        if lacks_mut {
            ty = ty.with_head(Head::View { writable: false });
        }
        let (errors, pat) = (self.program.errors.len(), self.irrefutable(pattern, &ty));
        self.require_reading(&pat.bindings());
        if pat.alternatives() > 1 {
            return self.let_alternatives(&pat, id, errors, pattern.span);
        }
        let pattern = pat.bindings();
        match (&pattern, written) {
            (&Pattern::Bind(local), _) if lacks_mut => self.advise_mut(local),
            (&Pattern::Bind(local), Some(written)) if ty.is_borrow() => {
                self.advise(local, Some(StatementError::DeclareMutBorrow { declared: written.span }));
            }
            _ => self.advise_as_for_source(&pattern, id),
        }
        self.add(Kind::Let(pattern, id), Ty::unit(), value.span)
    }

    /// The types of the parts of a tuple of `count`, which `ty` must be.
    pub(super) fn tuple_parts(&mut self, ty: &Ty, count: usize, span: Span) -> Vec<Ty> {
        let parts: Vec<Ty> = (0..count).map(|_| self.infer.fresh(Class::Any)).collect();
        self.expect_pattern(ty, &Ty::Of(Head::Tuple, parts.clone().into()), span);
        parts
    }

    /// `let (Left(x) | Right(x)) = value;`
    fn let_alternatives(&mut self, pat: &Pat, value: ExprId, earlier_errors: usize, span: Span) -> ExprId {
        let (ways, mut statements) = (self.ways(pat, earlier_errors, span), Vec::new());
        let subject = self.kept(value, &mut statements);
        let whole = self.bind_first_that_fits(&ways, subject);
        let Kind::Let(pattern, chosen) = self.node(whole).kind.clone() else { bug!("a binding is no `let`") };
        let chosen = self.add_block(statements, chosen, 0..0);
        self.add(Kind::Let(pattern, chosen), Ty::unit(), span)
    }

    pub(super) fn require_reading(&mut self, pattern: &Pattern) {
        pattern.each_local(&mut |local| self.draft.locals[local.0 as usize].must_be_read = true);
    }

    pub(super) fn assign(&mut self, op: Option<Binary>, target: &ast::Expr, value: &ast::Expr, span: Span) -> ExprId {
        let value = self.expr(value);
        self.assign_to(op, target, value, span)
    }

    pub(super) fn assign_to(
        &mut self,
        op: Option<Binary>,
        written: &ast::Expr,
        mut value: ExprId,
        span: Span,
    ) -> ExprId {
        if let (None, ExprKind::Tuple(targets)) = (op, &written.kind) {
            return self.assign_parts(targets, value, span);
        } else if op.is_none() && written.bare_name().is_some_and(|name| &*name.text == "_") {
            return self.add(Kind::Let(Pattern::Ignore, value), Ty::unit(), span);
        }
        let target = self.expr(written);
        if let Some(operands) = self.masked(target).filter(|_| op.is_none()) {
            return self.assign_masked(operands, value, span);
        }
        self.as_captured_variable(target);
        let ty = self.ty(target);
        let is_place = self.node(target).kind.is_place();
        let fills = ty.is_array() && (op.is_some() || !is_place);
        if self.is_poisoned(&ty) {
            return self.add(Kind::Let(Pattern::Ignore, value), Ty::unit(), span);
        } else if !fills && matches!(ty.head(), Some(Head::View { .. } | Head::Function)) {
            return self.fail(StatementError::Rebound { is_view: ty.is_array() }.at(written.span));
        } else if !is_place
            && !self.is_selection(target)
            && !matches!(self.node(target).kind, Kind::Slice(..) | Kind::FieldView(..))
        {
            return self.fail(StatementError::NotAssignable.at(written.span));
        }
        self.require_writable(target, true);
        if fills && self.infer.class(&ty.parts()[0]) != Some(Class::Any) {
            // A fixed array with more levels than an element has is stored element by element.
            let levels = self.fixed_depth(&self.ty(value)).saturating_sub(self.fixed_depth(&ty.parts()[0]));
            value = if levels > 0 { self.view_of(value, levels, false) } else { value };
        }
        let value = match op {
            Some(op) if self.is_overloaded(op, [target, value]) => return self.update_by_call(op, target, value, span),
            Some(Binary::Add) if ty == Ty::str() => self.coerce(value, &ty),
            Some(op) => {
                let result = self.binary_type(op, target, value);
                let same = if fills {
                    result.is_array() && self.infer.unify(&result.with_head(Head::Array), &ty.with_head(Head::Array))
                } else {
                    self.infer.unify(&result, &ty)
                };
                if !same {
                    self.mismatch(self.span(value), &ty, &self.ty(value), None);
                }
                value
            }
            None if fills && !self.ty(value).is_array() => self.coerce(value, &ty.parts()[0]),
            None if fills => {
                let found = self.ty(value);
                let is_fixed = matches!(self.node(value).kind, Kind::ViewOf(_));
                let rank = match [&found, &ty].map(|array| self.infer.number(&array.parts()[1])) {
                    [Some(own), Some(whole)] if own < whole && !is_fixed => Ty::number(own),
                    _ => ty.parts()[1].clone(),
                };
                let head = found.head().or_bug("an array has no type").clone();
                self.expect(value, &Ty::of(head, [ty.parts()[0].clone(), rank]));
                value
            }
            None => self.coerce(value, &ty),
        };
        let kind = if fills { Kind::Fill { target, op, value } } else { Kind::Assign { target, op, value } };
        self.add(kind, Ty::unit(), span)
    }

    /// `(a, b) = value`: the value is taken apart first, then each part assigned in turn.
    fn assign_parts(&mut self, targets: &[ast::Expr], value: ExprId, span: Span) -> ExprId {
        let first = self.draft.locals.len() as u32;
        let types = self.tuple_parts(&self.ty(value), targets.len(), span);
        let locals: Vec<_> = types.into_iter().map(|ty| self.hidden_local(ty, span)).collect();
        let pattern = Pattern::Parts(locals.iter().copied().map(Pattern::Bind).enumerate().collect());
        let mut statements = vec![self.add(Kind::Let(pattern, value), Ty::unit(), span)];
        for (target, local) in targets.iter().zip(locals) {
            let part = self.read_local(local, target.span);
            statements.push(self.assign_to(None, target, part, span));
        }
        let locals = first..first + targets.len() as u32;
        self.add(Kind::Block { statements, value: None, locals }, Ty::unit(), span)
    }
}
