//! Literals of every kind, and the few ways in which one adapts to the type that its use needs.

use super::Checker;
use super::finish::Deferred;
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind};
use crate::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast;
use crate::types::Scalar;

impl Checker<'_> {
    pub(super) fn number(
        &mut self,
        number: &ast::Number,
        suffix: Option<Scalar>,
        negative: bool,
        span: Span,
    ) -> ExprId {
        let class = if matches!(number, ast::Number::Int(_)) { Class::Number } else { Class::Float };
        let ty = suffix.map_or_else(|| self.infer.fresh(class), Ty::scalar);
        let id = self.add(Kind::Scalar(0), ty, span);
        self.defer(id, Deferred::Number { number: number.clone(), negative });
        id
    }

    fn stored(&mut self, expr: &ast::Expr) -> ExprId {
        let id = self.expr(expr);
        self.defer(id, Deferred::Stored);
        id
    }

    pub(super) fn aggregate(&mut self, parts: Vec<ExprId>, ty: Ty, span: Span) -> ExprId {
        self.add(Kind::Aggregate(parts.into_iter().enumerate().collect(), None), ty, span)
    }

    pub(super) fn tuple(&mut self, parts: &[ast::Expr], span: Span) -> ExprId {
        let parts: Vec<ExprId> = parts.iter().map(|part| self.stored(part)).collect();
        let ty = Ty::Of(Head::Tuple, parts.iter().map(|part| self.ty(*part)).collect());
        self.aggregate(parts, ty, span)
    }

    pub(super) fn list(&mut self, elements: &[ast::Expr], span: Span) -> ExprId {
        let element = self.infer.fresh(Class::Any);
        let check = |expr: &ast::Expr| {
            let id = self.stored(expr);
            self.coerce(id, &element)
        };
        let parts = elements.iter().map(check).collect();
        self.aggregate(parts, Ty::of(Head::Fixed, [element, Ty::number(elements.len())]), span)
    }

    pub(super) fn repeat(&mut self, value: &ast::Expr, lens: &[ast::Expr], span: Span) -> ExprId {
        let value = self.stored(value);
        lens.iter().rev().fold(value, |element, len| {
            let ty = Ty::of(Head::Fixed, [self.ty(element), self.length(len)]);
            self.add(Kind::Repeat(element), ty, span)
        })
    }

    /// The field names and types of the struct that `path` names.
    fn struct_named(&mut self, path: &ast::Path, span: Span) -> Option<(Ty, Vec<std::sync::Arc<str>>)> {
        let ty = self.named_type(path, span);
        let ty = self.infer.shallow(&ty);
        match ty.head() {
            Some(Head::Struct(head)) => return Some((ty.clone(), head.fields.clone())),
            Some(Head::Error) => {}
            _ => self.refuse(path.name.span, format!("`{}` is not a struct", path.name.text)),
        }
        None
    }

    pub(super) fn struct_literal(
        &mut self,
        path: &ast::Path,
        given: &[(ast::Name, ast::Expr)],
        base: Option<&ast::Expr>,
        span: Span,
    ) -> ExprId {
        let Some((ty, names)) = self.struct_named(path, span) else { return self.poison(span) };
        let errors = self.program.errors.len();
        let mut parts: Vec<(usize, ExprId)> = Vec::new();
        for (name, value) in given {
            match names.iter().position(|own| *own == name.text) {
                Some(at) if parts.iter().any(|(other, _)| *other == at) => {
                    self.refuse(name.span, format!("`{}` is given twice", name.text))
                }
                Some(at) => parts.push((at, self.expr_of(value, &ty.parts()[at]))),
                None => {
                    let error =
                        Diagnostic::refusal(name.span, format!("`{}` has no field `{}`", path.name.text, name.text));
                    self.report(error.suggest(&name.text, &names));
                }
            }
        }
        let is_missing = |name: &&std::sync::Arc<str>| given.iter().all(|(other, _)| other.text != **name);
        let missing: Vec<String> = names.iter().filter(is_missing).map(|name| format!("`{name}`")).collect();
        if base.is_none() && !missing.is_empty() && self.program.errors.len() == errors {
            self.refuse(path.name.span, format!("this `{}` lacks {}", path.name.text, missing.join(", ")));
        }
        let base = base.map(|base| self.expr_of(base, &ty));
        self.add(Kind::Aggregate(parts, base), ty, span)
    }

    pub(super) fn positional_struct(&mut self, path: &ast::Path, args: &[ast::Expr], span: Span) -> ExprId {
        let Some((ty, names)) = self.struct_named(path, span) else { return self.poison(span) };
        if args.len() != names.len() {
            let message =
                format!("`{}` has {}, and this gives {}", path.name.text, counted(names.len(), "field"), args.len());
            return self.fail_at(span, message);
        }
        let parts = args.iter().zip(ty.parts()).map(|(arg, field)| self.expr_of(arg, field)).collect();
        self.aggregate(parts, ty, span)
    }

    /// Makes `id` of type `expected`, or reports why not.
    pub(super) fn coerce(&mut self, id: ExprId, expected: &Ty) -> ExprId {
        let (expected, found, span) = (self.infer.shallow(expected), self.ty(id), self.span(id));
        let part_types: Option<Vec<Ty>> = match (&self.node(id).kind, found.head(), expected.head()) {
            (Kind::Aggregate(parts, _), Some(Head::Tuple), Some(Head::Struct(head)))
                if parts.len() == head.fields.len() =>
            {
                Some(expected.parts().into())
            }
            (Kind::Aggregate(parts, _), Some(Head::Tuple), Some(Head::Tuple))
                if parts.len() == expected.parts().len() =>
            {
                Some(expected.parts().into())
            }
            (Kind::Aggregate(parts, _), Some(Head::Fixed), Some(Head::Fixed))
                if !parts.is_empty() && self.infer.number(&expected.parts()[1]) == Some(parts.len()) =>
            {
                Some(vec![expected.parts()[0].clone(); parts.len()])
            }
            (Kind::Str(text), _, Some(Head::Fixed)) => return self.text_bytes(id, text.clone().as_bytes(), &expected),
            // An error points at the value, not at the whole block.
            (&Kind::Block { value: Some(value), .. }, ..) => {
                let coerced = crate::diagnostic::with_stack(|| self.coerce(value, &expected));
                let ty = self.ty(coerced);
                if let (Kind::Block { value, .. }, block_ty) = {
                    let node = self.node_mut(id);
                    (&mut node.kind, &mut node.ty)
                } {
                    (*value, *block_ty) = (Some(coerced), ty);
                }
                return id;
            }
            (_, Some(Head::View { .. }), Some(Head::Array))
            | (_, Some(Head::View { .. } | Head::Array), Some(Head::View { writable: false })) => {
                if !self
                    .infer
                    .unify(&Ty::Of(Head::Array, expected.parts().into()), &Ty::Of(Head::Array, found.parts().into()))
                {
                    self.mismatch(span, &expected, &found);
                }
                return if expected.is(&Head::Array) { self.add(Kind::ToArray(id), expected, span) } else { id };
            }
            _ => None,
        };
        match (part_types, &mut self.node_mut(id).kind) {
            (Some(types), Kind::Aggregate(parts, _)) => {
                let parts =
                    std::mem::take(parts).into_iter().map(|(at, part)| (at, self.coerce(part, &types[at]))).collect();
                (self.node_mut(id).kind, self.node_mut(id).ty) = (Kind::Aggregate(parts, None), expected);
            }
            _ => self.expect(id, &expected),
        }
        id
    }

    /// A string literal as a zero-padded `[u8; N]`.
    fn text_bytes(&mut self, id: ExprId, text: &[u8], expected: &Ty) -> ExprId {
        let [element, len] = expected.parts() else { return id };
        if self.infer.class(len).is_some() {
            self.infer.unify(len, &Ty::number(text.len()));
        }
        let room = self.infer.number(len).unwrap_or(text.len());
        if !self.infer.unify(element, &Ty::scalar(Scalar::U8)) || room > crate::types::MAX_VALUE_BYTES {
            self.expect(id, expected);
            return id;
        } else if text.len() > room {
            return self
                .fail_at(self.span(id), format!("this text has {}, and only {room} fit", counted(text.len(), "byte")));
        }
        let bytes = text.iter().copied().chain(std::iter::repeat(0)).take(room).collect();
        self.add(Kind::Bytes(bytes), expected.clone(), self.span(id))
    }
}
