//! Blocks, `let` and assignment.

use super::Checker;
use super::names::Binding;
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind, Pattern};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, ExprKind, Stmt};
use crate::types::arithmetic::Binary;

impl Checker<'_> {
    pub(super) fn block(&mut self, written: &[Stmt], span: Span) -> ExprId {
        let (mark, first_local) = (self.scopes.mark(), self.draft.locals.len() as u32);
        let (mut statements, mut value) = (Vec::new(), None);
        for (at, statement) in written.iter().enumerate() {
            match (statement, written.get(at + 1)) {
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
        let lends = matches!(ty.head(), Some(Head::View { .. } | Head::Ref { .. }));
        let locals = if lends { 0..0 } else { first_local..self.draft.locals.len() as u32 };
        self.add(Kind::Block { statements, value, locals }, ty, span)
    }

    pub(super) fn statement(&mut self, statement: &Stmt) -> Option<ExprId> {
        match statement {
            Stmt::Expr { expr, .. } => return Some(self.expr(expr)),
            Stmt::Let { pattern, ty, value } => return Some(self.let_statement(pattern, ty.as_ref(), value)),
            Stmt::Shared(name, written) => {
                let ty = self.value_type(written);
                if self
                    .infer
                    .any(&ty, &|part| matches!(part.head(), Some(Head::Array | Head::Opaque(_) | Head::Region)))
                {
                    self.refuse(written.span, "shared memory holds plain values");
                }
                self.note_block_only(name.span);
                let local = self.declare(name, ty, true);
                return Some(self.add(Kind::Shared(local), Ty::unit(), name.span));
            }
            Stmt::Param { span, .. } => self.refuse(*span, "a `param` stands at the top level of a script"),
            Stmt::Item(item) => match &item.kind {
                ast::ItemKind::Const(ty, value) => {
                    let (ty, value) = self.const_definition(ty.as_ref(), value);
                    self.scopes.bind(&item.name.text, Binding::Const(ty, value));
                }
                _ => self.refuse(item.name.span, "of the items, only a `const` may stand in a body"),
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
        let (id, mut ty) = match written.map(|written| self.type_of(written)) {
            Some(ty) if matches!(ty.head(), Some(Head::View { .. } | Head::Ref { .. })) => {
                (self.lone_argument(value, &ty), ty)
            }
            Some(ty) => (self.expr_of(value, &ty), ty),
            None => {
                let id = self.expr(value);
                (id, self.ty(id))
            }
        };
        let asks_to_write = written.is_some()
            || matches!(pattern, ast::Pattern::Name { mutable: true, .. })
            || !matches!(self.node(id).kind, Kind::Slice(..) | Kind::FieldView(..))
            || matches!(value.kind, ExprKind::Borrow { writable: true, .. });
        if ty.is(&Head::View { writable: true }) && !asks_to_write {
            ty = Ty::Of(Head::View { writable: false }, ty.parts().into());
        }
        let pattern = self.pattern(pattern, &ty);
        self.add(Kind::Let(pattern, id), Ty::unit(), value.span)
    }

    /// The types of the parts of a tuple of `count`, which `ty` must be.
    fn tuple_parts(&mut self, ty: &Ty, count: usize, span: Span) -> Vec<Ty> {
        let parts: Vec<Ty> = (0..count).map(|_| self.infer.fresh(Class::Any)).collect();
        let tuple = Ty::Of(Head::Tuple, parts.clone().into());
        if !self.infer.unify(&tuple, ty) {
            self.mismatch(span, ty, &tuple);
        }
        parts
    }

    pub(super) fn pattern(&mut self, pattern: &ast::Pattern, ty: &Ty) -> Pattern {
        match pattern {
            ast::Pattern::Name { name, .. } if &*name.text == "_" => Pattern::Ignore,
            ast::Pattern::Name { name, mutable } => Pattern::Bind(self.declare(name, ty.clone(), *mutable)),
            ast::Pattern::Tuple(parts, span) => {
                let types = self.tuple_parts(ty, parts.len(), *span);
                Pattern::Tuple(parts.iter().zip(&types).map(|(part, ty)| self.pattern(part, ty)).collect())
            }
        }
    }

    pub(super) fn assign(&mut self, op: Option<Binary>, target: &ast::Expr, value: &ast::Expr, span: Span) -> ExprId {
        let value = self.expr(value);
        self.assign_to(op, target, value, span)
    }

    fn assign_to(&mut self, op: Option<Binary>, written: &ast::Expr, value: ExprId, span: Span) -> ExprId {
        if let (None, ExprKind::Tuple(targets)) = (op, &written.kind) {
            return self.assign_parts(targets, value, span);
        } else if op.is_none() && written.bare_name().is_some_and(|name| &*name.text == "_") {
            return self.add(Kind::Let(Pattern::Ignore, value), Ty::unit(), span);
        }
        let target = self.expr(written);
        let ty = self.ty(target);
        let is_place = self.node(target).kind.is_place();
        let fills = ty.is_array() && (op.is_some() || !is_place);
        if self.is_poisoned(&ty) {
            return self.add(Kind::Let(Pattern::Ignore, value), Ty::unit(), span);
        } else if !fills && matches!(ty.head(), Some(Head::View { .. } | Head::Function)) {
            let error = Diagnostic::refusal(written.span, "a view or function variable cannot be given a new value");
            return self.fail(error.help("to write every element, assign to `[..]` of it"));
        } else if !is_place && !matches!(self.node(target).kind, Kind::Slice(..) | Kind::FieldView(..)) {
            return self.fail_at(written.span, "this cannot be assigned to");
        }
        self.require_writable(target, "assign to");
        let value = match op {
            Some(op) => {
                let result = self.binary_type(op, target, value, span);
                let same = if fills {
                    result.is_array() && self.infer.unify(&result.parts()[0], &ty.parts()[0])
                } else {
                    self.infer.unify(&result, &ty)
                };
                if !same {
                    self.mismatch(self.span(value), &ty, &self.ty(value));
                }
                value
            }
            None if fills && !self.ty(value).is_array() => self.coerce(value, &ty.parts()[0]),
            None if fills => {
                let expected = Ty::Of(self.ty(value).head().cloned().unwrap_or(Head::Array), ty.parts().into());
                self.expect(value, &expected);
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
        let pattern = Pattern::Tuple(locals.iter().copied().map(Pattern::Bind).collect());
        let mut statements = vec![self.add(Kind::Let(pattern, value), Ty::unit(), span)];
        for (target, local) in targets.iter().zip(locals) {
            let part = self.read_local(local, target.span);
            statements.push(self.assign_to(None, target, part, span));
        }
        let locals = first..first + targets.len() as u32;
        self.add(Kind::Block { statements, value: None, locals }, Ty::unit(), span)
    }
}
