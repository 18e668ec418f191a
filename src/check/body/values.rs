//! Literals of every kind, and the few ways in which one adapts to the type that its use needs.

use super::Checker;
use super::arguments::Argument;
use super::enums::Constructor;
use super::finish::Obligation;
use super::places::no_field;
use crate::check::errors::TypeError;
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind};
use crate::diagnostic::{Span, with_stack};
use crate::syntax::ast;
use crate::types::{MAX_VALUE_BYTES, Scalar};
use std::sync::Arc;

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
        self.defer(id, Obligation::Number { number: number.clone(), negative });
        id
    }

    fn stored(&mut self, expr: &ast::Expr) -> ExprId {
        let id = self.expr(expr);
        self.defer(id, Obligation::Stored);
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
        self.aggregate(parts, Ty::fixed(element, Ty::number(elements.len())), span)
    }

    pub(super) fn repeat(&mut self, value: &ast::Expr, lens: &[ast::Expr], span: Span) -> ExprId {
        let value = self.stored(value);
        lens.iter().rev().fold(value, |element, len| {
            let ty = Ty::fixed(self.ty(element), self.length(len));
            self.add(Kind::Repeat(element), ty, span)
        })
    }

    /// A closure that has a name is refused here. Released code may have a parameter's function in a generic struct.
    fn field_value(&mut self, id: ExprId, constructor: &Constructor, position: usize) -> ExprId {
        let is_closure = self.ty(id).is(&Head::Function)
            && matches!(self.node(id).kind, Kind::Local(local) if self.local(local).must_be_read);
        let id = self.coerce(id, constructor.field_type(position));
        if is_closure || constructor.tag.is_some() {
            self.defer(id, Obligation::Stored);
        }
        id
    }

    pub(super) fn struct_literal(
        &mut self,
        path: &ast::Path,
        fields: &[(ast::Name, ast::Expr)],
        base: Option<&ast::Expr>,
        span: Span,
    ) -> ExprId {
        let Some(constructor) = self.constructor(path, span) else { return self.poison(span) };
        let (errors, names) = (self.program.errors.len(), &constructor.fields);
        let mut parts: Vec<(usize, ExprId)> = Vec::new();
        for (name, value) in fields {
            match names.iter().position(|field| *field == name.text) {
                Some(index) if parts.iter().any(|(other, _)| *other == index) => {
                    self.report(TypeError::FieldTwice { name: name.text.clone() }.at(name.span))
                }
                Some(index) => {
                    let value = self.expr(value);
                    parts.push((index, self.field_value(value, &constructor, index)));
                }
                None => self.report(no_field(constructor.name.to_string(), &name.text, names.clone()).at(name.span)),
            }
        }
        let is_missing = |name: &&Arc<str>| fields.iter().all(|(other, _)| other.text != **name);
        let missing: Vec<_> = names.iter().filter(is_missing).cloned().collect();
        if let Some(base) = base.filter(|_| constructor.tag.is_some()) {
            self.report(TypeError::BaseOfVariant.at(base.span));
        } else if base.is_none() && !missing.is_empty() && self.program.errors.len() == errors {
            self.report(TypeError::MissingFields { name: constructor.name.clone(), missing }.at(path.name.span));
        }
        let base = base.map(|base| self.expr_of(base, &constructor.ty));
        self.construct(&constructor, parts, base, span)
    }

    /// `Pixel(9, 9, 9)` or `Some(1)`
    pub(super) fn positional(&mut self, constructor: &Constructor, args: &[Argument], span: Span) -> ExprId {
        if !self.has_field_count(constructor, args.len(), span) {
            return self.poison(span);
        }
        let field = |(position, arg): (usize, &Argument)| {
            let value = self.as_written(arg);
            (position, self.field_value(value, constructor, position))
        };
        let parts: Vec<_> = args.iter().enumerate().map(field).collect();
        self.construct(constructor, parts, None, span)
    }

    /// Makes `id` of type `expected`, or reports why not.
    pub(super) fn coerce(&mut self, id: ExprId, expected: &Ty) -> ExprId {
        let (expected, found, span) = (self.infer.shallow(expected), self.ty(id), self.span(id));
        let part_types: Option<Vec<Ty>> = match (&self.node(id).kind, found.head(), expected.head()) {
            (Kind::Aggregate(parts, _), Some(Head::Tuple), Some(Head::Tuple | Head::Struct(_)))
                if parts.len() == expected.field_names().len() && expected.variants().is_empty() =>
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
                let coerced = with_stack(|| self.coerce(value, &expected));
                self.node_mut(id).ty = self.ty(coerced);
                if let Kind::Block { value, .. } = &mut self.node_mut(id).kind {
                    *value = Some(coerced);
                }
                return id;
            }
            (_, Some(Head::View { .. }), Some(Head::Array))
            | (_, Some(Head::View { .. } | Head::Array), Some(Head::View { writable: false })) => {
                if !self.infer.unify(&expected.with_head(Head::Array), &found.with_head(Head::Array)) {
                    self.mismatch(span, &expected, &found, None);
                }
                return if expected.is(&Head::Array) { self.add(Kind::ToArray(id), expected, span) } else { id };
            }
            _ => None,
        };
        match (part_types, &mut self.node_mut(id).kind) {
            (Some(types), Kind::Aggregate(parts, _)) => {
                let parts = std::mem::take(parts)
                    .into_iter()
                    .map(|(index, part)| (index, self.coerce(part, &types[index])))
                    .collect();
                (self.node_mut(id).kind, self.node_mut(id).ty) = (Kind::Aggregate(parts, None), expected);
            }
            _ => self.expect(id, &expected),
        }
        id
    }

    /// A string literal as a zero-padded `[u8; N]`.
    fn text_bytes(&mut self, id: ExprId, text: &[u8], expected: &Ty) -> ExprId {
        let (element, len) = (&expected.parts()[0], &expected.parts()[1]);
        if self.infer.class(len).is_some() {
            self.infer.unify(len, &Ty::number(text.len()));
        }
        let capacity = self.infer.number(len).unwrap_or(text.len());
        if !self.infer.unify(element, &Ty::scalar(Scalar::U8)) || capacity > MAX_VALUE_BYTES {
            self.expect(id, expected);
            return id;
        } else if text.len() > capacity {
            return self.fail(TypeError::TextTooLong { bytes: text.len(), capacity }.at(self.span(id)));
        }
        let bytes = text.iter().copied().chain(std::iter::repeat(0)).take(capacity).collect();
        self.add(Kind::Bytes(bytes), expected.clone(), self.span(id))
    }
}
