//! Fields, elements, slices and borrows, and which of them may be written.

use super::Checker;
use crate::check::errors::{ReadOnly, StatementError, TypeError};
use crate::check::infer::{Head, Ty};
use crate::check::modules::ModuleId;
use crate::check::tree::{ExprId, Kind, LocalId, Pattern, Subscript};
use crate::diagnostic::{Diagnostic, Span, closest};
use crate::syntax::ast;
use std::sync::Arc;

const MAX_FIELDS_LISTED: usize = 20;
const ELEMENT_NAMES: [&str; 4] = ["x", "y", "z", "w"];

pub(super) fn no_field(ty: String, name: &Arc<str>, mut fields: Vec<Arc<str>>) -> TypeError {
    let similar = closest(name, &fields);
    fields.truncate(MAX_FIELDS_LISTED);
    TypeError::NoField { ty, name: name.clone(), fields, similar }
}

impl Checker<'_> {
    /// `id` as something that has an address.
    pub(super) fn place(&mut self, id: ExprId) -> ExprId {
        if self.node(id).kind.is_place() {
            return id;
        }
        let (ty, span) = (self.ty(id), self.span(id));
        if let Some(Head::Ref { .. }) = ty.head() {
            return self.add(Kind::Deref(id), ty.parts()[0].clone(), span);
        }
        let local = self.hidden_local(ty.clone(), span);
        self.add(Kind::Temporary(local, id), ty, span)
    }

    /// The value of an expression, or what it borrows if it is a borrow of one value.
    pub(super) fn unborrowed(&mut self, written: &ast::Expr) -> ExprId {
        let id = self.expr(written);
        if let Some(Head::Ref { .. }) = self.ty(id).head() { self.place(id) } else { id }
    }

    pub(super) fn explicit_deref(&mut self, operand: &ast::Expr, error: fn(String) -> TypeError) -> ExprId {
        let id = self.expr(operand);
        match (&self.node(id).kind, self.ty(id).head()) {
            (Kind::Deref(_), _) => id,
            (_, Some(Head::Ref { .. })) => self.place(id),
            _ => self.wrong_type(id, error),
        }
    }

    /// A view of the outer `rank` levels of a fixed array.
    pub(super) fn view_of(&mut self, fixed: ExprId, rank: usize, writable: bool) -> ExprId {
        let element = (0..rank)
            .fold(self.ty(fixed), |ty, _| ty.parts().first().map_or(Ty::error(), |inner| self.infer.shallow(inner)));
        let place = self.place(fixed);
        let rank = self.rank(Ty::number(rank), self.span(fixed));
        self.add(Kind::ViewOf(place), Ty::of(Head::View { writable }, [element, rank]), self.span(fixed))
    }

    pub(super) fn fixed_depth(&self, ty: &Ty) -> usize {
        let ty = self.infer.shallow(ty);
        if ty.is(&Head::Fixed) { 1 + self.fixed_depth(&ty.parts()[0]) } else { 0 }
    }

    pub(super) fn borrow(&mut self, id: ExprId, writable: bool, span: Span) -> ExprId {
        if writable {
            self.require_writable(id, false);
        }
        let ty = self.ty(id);
        if ty.is_array() {
            return self.add(Kind::Slice(id, vec![]), ty.with_head(Head::View { writable }), span);
        }
        let place = self.place(id);
        self.add(Kind::Borrow(place), Ty::of(Head::Ref { writable }, [self.ty(place)]), span)
    }

    pub(super) fn field(&mut self, base: &ast::Expr, name: &ast::Name, span: Span) -> ExprId {
        let base = self.expr(base);
        let base = if self.ty(base).is_array() { base } else { self.place(base) };
        let ty = self.ty(base);
        let record = if ty.is_array() { self.infer.shallow(&ty.parts()[0]) } else { ty.clone() };
        if let Some(element) = self.element_of_vector(base, name, span) {
            return element;
        }
        let names = self.visible_fields(&record, span);
        let Some(index) = names.iter().position(|field| *field == name.text) else {
            let is_method = !self.methods(base, &name.text).is_empty();
            if is_method || names.is_empty() && !record.is(&Head::Tuple) || record.is(&Head::Fixed) {
                let is_method = is_method || self.lookup(&name.text).iter().any(|(_, def)| def.arity() == Some(1));
                let advice = match record.variants() {
                    _ if is_method => Some(TypeError::CallMethod { name: name.text.clone() }),
                    variants => variants.first().map(|_| TypeError::MatchOnEnum),
                };
                let error = |ty| Diagnostic::from(no_field(ty, &name.text, vec![])).with_all(advice);
                return self.wrong_type(base, error);
            }
            return self.fail(no_field(self.infer.show(&record), &name.text, names).at(name.span));
        };
        let Ty::Of(head, parts) = &ty else { return self.poison(span) };
        if !ty.is_array() {
            return self.part_of(base, index, span);
        }
        let field = record.parts()[if record.is(&Head::Fixed) { 0 } else { index }].clone();
        self.add(Kind::FieldView(base, index), Ty::of(head.clone(), [field, parts[1].clone()]), span)
    }

    /// `v.x` of a borrowed vector, which is a view of numbers.
    fn element_of_vector(&mut self, view: ExprId, name: &ast::Name, span: Span) -> Option<ExprId> {
        let (ty, number) = (self.ty(view), ELEMENT_NAMES.iter().position(|known| **known == *name.text)?);
        let (Some(Head::View { .. }), [element, rank]) = (ty.head(), ty.parts()) else { return None };
        (self.is_scalar(element) && self.infer.number(rank) == Some(1)).then(|| {
            let index = self.add(Kind::Scalar(number as u64), Ty::i64(), span);
            self.add(Kind::Element(view, vec![index]), element.clone(), span)
        })
    }

    /// The fields that code at `span` may name. Those of a fixed array are its first elements.
    pub(super) fn visible_fields(&self, record: &Ty, span: Span) -> Vec<Arc<str>> {
        let mut names = record.field_names();
        if record.is(&Head::Fixed) {
            // A length that depends on a `const` parameter is checked again once that is known.
            let len = self.infer.number(&record.parts()[1]).unwrap_or(usize::MAX);
            names.extend(ELEMENT_NAMES.into_iter().take(len).map(Arc::from));
        } else if matches!(record.head(), Some(Head::Struct(head)) if head.name.origin == ModuleId::LIBRARY.0) {
            // A library struct's private fields come last, so the others keep their numbers.
            names.retain(|field| span.in_library() || !field.starts_with('_'));
        }
        names
    }

    /// The field, or the element of a fixed array, that has this number.
    pub(super) fn part_of(&mut self, place: ExprId, number: usize, span: Span) -> ExprId {
        let ty = self.ty(place);
        if !ty.is(&Head::Fixed) {
            return self.add(Kind::Field(place, number), ty.parts()[number].clone(), span);
        }
        let index = self.add(Kind::Scalar(number as u64), Ty::i64(), span);
        self.add(Kind::Index(place, index), ty.parts()[0].clone(), span)
    }

    pub(super) fn index(&mut self, base: &ast::Expr, written: &[ast::Subscript], span: Span) -> ExprId {
        let mut base = self.expr(base);
        let mut all = Vec::new();
        for subscript in written {
            all.push(match subscript {
                ast::Subscript::At(index) => match self.expr(index) {
                    by if written.len() == 1 && self.ty(by).is_array() && self.ty(base).is_array() => {
                        return self.select(base, by, span);
                    }
                    index => Subscript::At(self.require_integer(index)),
                },
                ast::Subscript::Range(range) => Subscript::Range(self.range(range, Self::integer)),
            });
        }
        let mut rest = &all[..];
        while let Some(first) = rest.first() {
            let ty = self.ty(base);
            let rank = ty.parts().get(1).and_then(|rank| self.infer.number(rank));
            (base, rest) = match (ty.head(), first, rank) {
                (Some(Head::Fixed), Subscript::At(index), _) => {
                    let place = self.place(base);
                    (self.add(Kind::Index(place, *index), ty.parts()[0].clone(), span), &rest[1..])
                }
                (Some(Head::Fixed), ..) => {
                    // A write to a capture must be seen, and none through a `&mut` is.
                    let writable = self.why_read_only(base).is_none() && self.capture_under(base).is_none();
                    (self.view_of(base, rest.len().min(self.fixed_depth(&ty)), writable), rest)
                }
                (Some(head), _, Some(rank)) if ty.is_array() => {
                    let (now, later) = rest.split_at(rank.min(rest.len()));
                    let index = |one: &Subscript| if let Subscript::At(index) = one { Some(*index) } else { None };
                    let indices: Vec<ExprId> = now.iter().filter_map(index).collect();
                    if !later.is_empty() && indices.len() < rank {
                        return self.fail(TypeError::SubscriptCount { rank, found: rest.len() }.at(span));
                    } else if indices.len() == rank {
                        (self.add(Kind::Element(base, indices), ty.parts()[0].clone(), span), later)
                    } else {
                        let sliced = Ty::of(head.clone(), [ty.parts()[0].clone(), Ty::number(rank - indices.len())]);
                        (self.add(Kind::Slice(base, now.to_vec()), sliced, span), later)
                    }
                }
                (Some(Head::List), Subscript::At(index), _) => {
                    (self.add(Kind::Element(base, vec![*index]), ty.parts()[0].clone(), span), &rest[1..])
                }
                (Some(Head::List), ..) => return self.fail(TypeError::SlicedList.at(span)),
                (Some(Head::Region), Subscript::Range(range), _) if rest.len() == 1 && range.step.is_none() => {
                    (self.add(Kind::Slice(base, rest.to_vec()), ty.clone(), span), &[][..])
                }
                _ if rest.len() < all.len() && !self.is_poisoned(&ty) => {
                    return self
                        .fail(TypeError::SubscriptCount { rank: all.len() - rest.len(), found: all.len() }.at(span));
                }
                _ => return self.wrong_type(base, |found| TypeError::NotIndexable { found }),
            };
        }
        base
    }

    /// Why the place, or the elements of the array, at `id` may not be written, and what to change if anything can be.
    pub(super) fn why_read_only(&self, mut id: ExprId) -> Option<(ReadOnly, Option<StatementError>)> {
        loop {
            let (ty, node) = (self.ty(id), self.node(id));
            let local = if let Kind::Local(local) = node.kind { Some(self.local(local)) } else { None };
            id = match (&node.kind, ty.head()) {
                (Kind::Local(local), _) if let Some(capture) = self.capture(*local) => capture.value,
                (_, Some(Head::View { writable: true } | Head::Ref { writable: true } | Head::Error)) => return None,
                (Kind::Deref(base) | Kind::Field(base, _) | Kind::Index(base, _) | Kind::Element(base, _), _) => *base,
                (Kind::ViewOf(base) | Kind::FieldView(base, _), _) => *base,
                (Kind::Slice(base, subscripts), _) if !subscripts.is_empty() => *base,
                _ if self.is_selection(id) => return Some((ReadOnly::Selection, None)),
                _ if ty.is_borrow() => {
                    let is_written = matches!(node.kind, Kind::Borrow(_) | Kind::Slice(..));
                    let written = is_written.then_some(StatementError::DeclareMutBorrow { declared: node.span });
                    let advice = local.map_or(written, |local| local.advice.clone());
                    return Some((ReadOnly::Borrowed { name: local.map(|local| local.name.clone()) }, advice));
                }
                (Kind::Temporary(_, value), _)
                    if matches!(self.node(*value).kind, Kind::Scalar(_) | Kind::Bytes(_)) =>
                {
                    return Some((ReadOnly::Constant, None));
                }
                _ => {
                    let local = local.filter(|local| !local.mutable)?;
                    return Some((ReadOnly::NotMut { name: local.name.clone() }, local.advice.clone()));
                }
            };
        }
    }

    pub(super) fn advise(&mut self, local: LocalId, advice: Option<StatementError>) {
        self.draft.locals[local.0 as usize].advice = advice;
    }

    pub(super) fn advise_mut(&mut self, local: LocalId) {
        let (name, declared) = (self.local(local).name.clone(), self.local(local).span);
        self.advise(local, Some(StatementError::DeclareMut { name, declared }));
    }

    /// A view or borrow that a pattern binds is read-only because its source is, so the source is what must change.
    pub(super) fn advise_as_for_source(&mut self, pattern: &Pattern, source: ExprId) {
        if let Pattern::Bind(local) = *pattern
            && self.local(local).ty.is_borrow()
        {
            self.advise(local, self.why_read_only(source).and_then(|(_, advice)| advice));
        }
    }

    /// Refuses an assignment to `id`, or a `&mut` of it, if it is read-only.
    pub(super) fn require_writable(&mut self, id: ExprId, is_assignment: bool) {
        if let Some((reason, advice)) = self.why_read_only(id) {
            self.report(reason.at(self.span(id)).with(StatementError::NotWritable { is_assignment }).with_all(advice));
        } else {
            self.note_write(id);
        }
    }
}
