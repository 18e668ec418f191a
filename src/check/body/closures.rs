//! Closures and their captures. A closure's variables are locals of the body that it is written in.

use super::Checker;
use super::finish::Obligation;
use crate::check::errors::CallError;
use crate::check::infer::{Head, Ty};
use crate::check::tree::{Body, Closure, ExprId, Header, Kind, LocalId};
use crate::diagnostic::{OrBug, Span};
use crate::syntax::ast::{self, ExprKind};
use crate::types::Type;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(super) struct Capture {
    outer: LocalId,
    inner: LocalId,
    /// What reads the outer one.
    pub value: ExprId,
    is_written: bool,
}

#[derive(Clone)]
pub(super) struct OpenClosure {
    first_local: LocalId,
    captures: Vec<Capture>,
}

impl Checker<'_> {
    pub(super) fn capture(&self, local: LocalId) -> Option<Capture> {
        self.draft.closures.iter().flat_map(|open| &open.captures).find(|capture| capture.inner == local).copied()
    }

    /// The capture that a place or a view is a part of.
    pub(super) fn capture_under(&self, mut id: ExprId) -> Option<Capture> {
        loop {
            id = match self.node(id).kind {
                Kind::Local(local) => return self.capture(local),
                Kind::Deref(base) | Kind::Field(base, _) | Kind::Index(base, _) | Kind::Element(base, _) => base,
                Kind::ViewOf(base) | Kind::FieldView(base, _) | Kind::Slice(base, _) => base,
                _ => return None,
            };
        }
    }

    /// Notes that `id` is written, so that the closures which capture it do so by a `&mut`.
    pub(super) fn note_write(&mut self, mut id: ExprId) {
        while let Some(found) = self.capture_under(id) {
            let all = self.draft.closures.iter_mut().flat_map(|open| &mut open.captures);
            all.filter(|capture| capture.inner == found.inner).for_each(|capture| capture.is_written = true);
            id = found.value;
        }
    }

    /// A captured array is a view, except as the target of an assignment.
    pub(super) fn as_captured_variable(&mut self, target: ExprId) {
        let (Kind::Local(_), Some(mut capture)) = (&self.node(target).kind, self.capture_under(target)) else { return };
        while let Some(outer) = self.capture_under(capture.value) {
            capture = outer;
        }
        self.node_mut(target).ty = self.ty(capture.value);
    }

    /// The local and the value of a capture. The nodes from `first_node` on read one that is written through its borrow.
    fn close(&mut self, Capture { inner, value, is_written, .. }: Capture, first_node: usize) -> (LocalId, ExprId) {
        if !is_written {
            return (inner, value);
        }
        self.as_captured_variable(value);
        let (ty, span) = (self.ty(value), self.span(value));
        if let Some(Head::View { .. }) = ty.head() {
            self.draft.locals[inner.0 as usize].ty = ty.with_head(Head::View { writable: true });
            return (inner, value);
        }
        let borrow = Ty::of(Head::Ref { writable: true }, [ty]);
        self.draft.locals[inner.0 as usize].ty = borrow.clone();
        for id in (first_node..self.draft.nodes.len()).map(|index| ExprId(index as u32)) {
            if matches!(self.node(id).kind, Kind::Local(local) if local == inner) {
                self.node_mut(id).kind = Kind::Deref(self.add(Kind::Local(inner), borrow.clone(), self.span(id)));
            }
        }
        (inner, self.add(Kind::Borrow(value), borrow, span))
    }

    /// The local that stands for `local` inside the closures that are open.
    pub(super) fn captured(&mut self, mut local: LocalId, span: Span) -> LocalId {
        let mut is_outside = self.imported.contains(&local) && self.draft.level == 0;
        for depth in 0..self.draft.closures.len() {
            let open = &self.draft.closures[depth];
            is_outside |= local < open.first_local;
            if !is_outside {
                continue;
            } else if let Some(known) = open.captures.iter().find(|capture| capture.outer == local) {
                local = known.inner;
                continue;
            }
            let value = self.read_local(local, span);
            let ty = self.ty(value);
            let ty = if ty.is_array() { ty.with_head(Head::View { writable: false }) } else { ty };
            let inner = self.local_from_outside(&ast::Name { text: self.local(local).name.clone(), span }, ty, false);
            self.draft.closures[depth].captures.push(Capture { outer: local, inner, value, is_written: false });
            local = inner;
        }
        local
    }

    pub(super) fn closure(
        &mut self,
        ast::Closure { params: written, result: written_result, body }: &ast::Closure,
        expected: &Ty,
        forwards: bool,
        span: Span,
    ) -> ExprId {
        let ty = self.function_type(expected);
        let (result, types) = ty.parts().split_last().or_bug("a function type has no result");
        if types.len() != written.len() {
            self.infer.unify(&ty, &Ty::error());
            return self.fail(CallError::ClosureParams { takes: written.len(), found: types.len() }.at(span));
        }
        let (mark, first_node) = (self.scopes.mark(), self.draft.nodes.len());
        self.draft
            .closures
            .push(OpenClosure { first_local: LocalId(self.draft.locals.len() as u32), captures: vec![] });
        let outer = (std::mem::take(&mut self.draft.loops), self.draft.result.replace(result.clone()));
        for (annotation, ty) in written.iter().map(|(_, annotation)| annotation).chain([written_result]).zip(ty.parts())
        {
            if let Some(annotation) = annotation {
                let declared = self.type_of(annotation);
                self.expect_pattern(ty, &declared, annotation.span);
            }
        }
        let params = written.iter().zip(types).map(|((pattern, _), ty)| self.pattern(pattern, ty)).collect();
        let body = self.expr_of(body, result);
        self.defer(body, Obligation::Stored);
        (self.draft.loops, self.draft.result) = outer;
        self.scopes.leave(mark);
        let captures = self.draft.closures.pop().or_bug("a closure ends twice").captures.into_iter();
        let captures = captures.map(|capture| self.close(capture, first_node)).collect();
        self.add(Kind::Closure(Box::new(Closure { params, captures, body, forwards })), ty, span)
    }

    pub fn lone_closure(self, written: &ast::Expr, ty: &Type) -> Option<Arc<Body>> {
        let body = self.lone(written.span, |checker| checker.lone_argument(written, &ty.into()));
        body.filter(|body| body.closure(body.root).is_some())
    }

    /// The body of the one expression that `check` gives, with all that it calls checked too.
    pub fn lone(mut self, span: Span, check: impl FnOnce(&mut Self) -> ExprId) -> Option<Arc<Body>> {
        let root = check(&mut self);
        self.infer.apply_defaults(0);
        let body = self.finish("closure".into(), span, Header::default(), root)?;
        self.program.check_reachable(body.all_callees().collect());
        Some(Arc::new(body))
    }

    /// A named function as an argument: the closure that calls it.
    pub(super) fn function_value(&mut self, path: &ast::Path, expected: &Ty, span: Span) -> ExprId {
        let count = self.function_type(expected).parts().len() - 1;
        // No script can write these names, so they hide nothing.
        let names: Vec<ast::Name> =
            (0..count).map(|index| ast::Name { text: format!("argument {}", index + 1).into(), span }).collect();
        let params: Vec<_> = names.iter().map(|name| (ast::Pattern::name(name.clone(), false), None)).collect();
        let args =
            names.into_iter().map(|name| ast::Expr { kind: ExprKind::Path(ast::Path::bare(name)), span }).collect();
        let mark = self.scopes.mark();
        let generics = path.generics.iter().enumerate().map(|(index, written)| {
            let name = ast::Name { text: format!("generic {index}").into(), span };
            let ty = self.type_of(written);
            self.scopes.bind(&name.text, super::names::Binding::Generic(ty));
            ast::TypeExpr { kind: ast::TypeKind::Named(ast::Path::bare(name)), span }
        });
        let callee = ast::Path { prefix: path.prefix.clone(), name: path.name.clone(), generics: generics.collect() };
        let body = ast::Expr { kind: ExprKind::Call { callee, args, method: false }, span };
        let closure = self.closure(&ast::Closure { params, result: None, body }, expected, true, span);
        self.scopes.leave(mark);
        closure
    }
}
