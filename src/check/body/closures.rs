//! Closures and their captures. A closure's variables are locals of the body that it is written in.

use super::Checker;
use super::finish::Deferred;
use crate::check::infer::{Head, Ty};
use crate::check::tree::{Closure, ExprId, Kind, LocalId};
use crate::diagnostic::{Span, counted};
use crate::syntax::ast::{self, ExprKind};

pub(super) struct OpenClosure {
    first_local: LocalId,
    /// The local outside, its copy inside, and the expression that makes the copy.
    captures: Vec<(LocalId, LocalId, ExprId)>,
}

impl Checker<'_> {
    pub(super) fn is_capture(&self, local: LocalId) -> bool {
        self.draft.closures.iter().flat_map(|open| &open.captures).any(|(_, inner, _)| *inner == local)
    }

    /// The local that stands for `local` inside the closures that are open.
    pub(super) fn captured(&mut self, mut local: LocalId, span: Span) -> LocalId {
        let mut is_outside = self.imported.contains(&local) && self.draft.level == 0;
        for depth in 0..self.draft.closures.len() {
            let open = &self.draft.closures[depth];
            is_outside |= local < open.first_local;
            if !is_outside {
                continue;
            } else if let Some((_, inner, _)) = open.captures.iter().find(|(outer, ..)| *outer == local) {
                local = *inner;
                continue;
            }
            let value = self.read_local(local, span);
            let ty = self.ty(value);
            let ty = if ty.is_array() { Ty::Of(Head::View { writable: false }, ty.parts().into()) } else { ty };
            let inner = self.local_from_outside(&ast::Name { text: self.local(local).name.clone(), span }, ty, false);
            self.draft.closures[depth].captures.push((local, inner, value));
            local = inner;
        }
        local
    }

    pub(super) fn closure(
        &mut self,
        written: &[(ast::Pattern, Option<ast::TypeExpr>)],
        body: &ast::Expr,
        expected: &Ty,
        forwards: bool,
        span: Span,
    ) -> ExprId {
        let ty = self.function_type(expected);
        let Some((result, types)) = ty.parts().split_last() else { return self.poison(span) };
        if types.len() != written.len() {
            self.infer.unify(&ty, &Ty::error());
            return self.fail_at(
                span,
                format!("this closure takes {}, and is given {}", counted(written.len(), "parameter"), types.len()),
            );
        }
        let mark = self.scopes.mark();
        self.draft
            .closures
            .push(OpenClosure { first_local: LocalId(self.draft.locals.len() as u32), captures: vec![] });
        let outer = (std::mem::take(&mut self.draft.loops), self.draft.result.replace(result.clone()));
        let mut params = Vec::new();
        for ((pattern, annotation), ty) in written.iter().zip(types) {
            if let Some(annotation) = annotation {
                let declared = self.type_of(annotation);
                if !self.infer.unify(ty, &declared) {
                    self.mismatch(annotation.span, ty, &declared);
                }
            }
            params.push(self.pattern(pattern, ty));
        }
        let body = self.expr_of(body, result);
        self.defer(body, Deferred::Stored);
        (self.draft.loops, self.draft.result) = outer;
        self.scopes.leave(mark);
        let captures = self.draft.closures.pop().into_iter().flat_map(|open| open.captures);
        let captures = captures.map(|(_, inner, value)| (inner, value)).collect();
        self.add(Kind::Closure(Box::new(Closure { params, captures, body, forwards })), ty, span)
    }

    /// A named function as an argument: the closure that calls it.
    pub(super) fn function_value(&mut self, path: &ast::Path, expected: &Ty, span: Span) -> ExprId {
        let count = self.function_type(expected).parts().len().saturating_sub(1);
        // No script can write these names, so they hide nothing.
        let names: Vec<ast::Name> =
            (0..count).map(|at| ast::Name { text: format!("argument {}", at + 1).into(), span }).collect();
        let params: Vec<_> =
            names.iter().map(|name| (ast::Pattern::Name { name: name.clone(), mutable: false }, None)).collect();
        let args =
            names.into_iter().map(|name| ast::Expr { kind: ExprKind::Path(ast::Path::bare(name)), span }).collect();
        let mark = self.scopes.mark();
        let generics = path.generics.iter().enumerate().map(|(at, written)| {
            let name = ast::Name { text: format!("generic {at}").into(), span };
            let ty = self.type_of(written);
            self.scopes.bind(&name.text, super::names::Binding::Generic(ty));
            ast::TypeExpr { kind: ast::TypeKind::Named(ast::Path::bare(name)), span }
        });
        let callee = ast::Path { prefix: path.prefix.clone(), name: path.name.clone(), generics: generics.collect() };
        let call = ast::Expr { kind: ExprKind::Call { callee, args, method: false }, span };
        let closure = self.closure(&params, &call, expected, true, span);
        self.scopes.leave(mark);
        closure
    }
}
