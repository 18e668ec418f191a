//! Fields, elements, slices and borrows, and which of them may be written.

use super::Checker;
use crate::check::infer::{Head, Ty};
use crate::check::tree::{ExprId, Kind, Subscript};
use crate::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast;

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

    pub(super) fn explicit_deref(&mut self, operand: &ast::Expr) -> ExprId {
        let id = self.expr(operand);
        match (&self.node(id).kind, self.ty(id).head()) {
            (Kind::Deref(_), _) => id,
            (_, Some(Head::Ref { .. })) => self.place(id),
            _ => self.wrong_type(id, "`*` applies to a borrow of one value, not to {}"),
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

    pub(super) fn borrow(&mut self, place: &ast::Expr, writable: bool, span: Span) -> ExprId {
        let id = self.expr(place);
        if writable {
            self.require_writable(id, "borrow for writing");
        }
        let ty = self.ty(id);
        if ty.is_array() {
            return self.add(Kind::Slice(id, vec![]), Ty::Of(Head::View { writable }, ty.parts().into()), span);
        }
        let place = self.place(id);
        self.add(Kind::Borrow(place), Ty::of(Head::Ref { writable }, [self.ty(place)]), span)
    }

    pub(super) fn field(&mut self, base: &ast::Expr, name: &ast::Name, span: Span) -> ExprId {
        let base = self.expr(base);
        let base = if self.ty(base).is_array() { base } else { self.place(base) };
        let ty = self.ty(base);
        let record = if ty.is_array() { self.infer.shallow(&ty.parts()[0]) } else { ty.clone() };
        let (at, names) = match record.head() {
            Some(Head::Struct(head)) => (head.fields.iter().position(|own| *own == name.text), &head.fields[..]),
            Some(Head::Tuple) => (name.text.parse().ok().filter(|at| *at < record.parts().len()), &[][..]),
            _ => return self.wrong_type(base, &format!("{{}} has no field `{}`", name.text)),
        };
        let Some(at) = at else {
            let error =
                Diagnostic::refusal(name.span, format!("`{}` has no field `{}`", self.infer.show(&record), name.text));
            let listed = names.iter().take(20).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
            let error = if names.is_empty() { error } else { error.help(format!("its fields are {listed}")) };
            return self.fail(error.suggest(&name.text, names));
        };
        let field = record.parts()[at].clone();
        match &ty {
            Ty::Of(head, parts) if ty.is_array() => {
                self.add(Kind::FieldView(base, at), Ty::of(head.clone(), [field, parts[1].clone()]), span)
            }
            _ => self.add(Kind::Field(base, at), field, span),
        }
    }

    pub(super) fn index(&mut self, base: &ast::Expr, written: &[ast::Subscript], span: Span) -> ExprId {
        let mut base = self.expr(base);
        let check = |subscript: &ast::Subscript| match subscript {
            ast::Subscript::At(index) => Subscript::At(self.integer(index)),
            ast::Subscript::Range(range) => Subscript::Range(self.range(range, Self::integer)),
        };
        let all: Vec<Subscript> = written.iter().map(check).collect();
        let mut rest = &all[..];
        let is_range = |subscript: &Subscript| matches!(subscript, Subscript::Range(_));
        while let Some(first) = rest.first() {
            let ty = self.ty(base);
            let rank = ty.parts().get(1).and_then(|rank| self.infer.number(rank));
            (base, rest) = match (ty.head(), first, rank) {
                (Some(Head::Fixed), Subscript::At(index), _) => {
                    let place = self.place(base);
                    (self.add(Kind::Index(place, *index), ty.parts()[0].clone(), span), &rest[1..])
                }
                (Some(Head::Fixed), ..) => {
                    let writable = self.why_read_only(base).is_none();
                    (self.view_of(base, rest.len().min(self.fixed_depth(&ty)), writable), rest)
                }
                (Some(head), _, Some(rank)) if ty.is_array() => {
                    let (now, later) = rest.split_at(rank.min(rest.len()));
                    let indices: Vec<ExprId> = now
                        .iter()
                        .filter_map(|one| if let Subscript::At(index) = one { Some(*index) } else { None })
                        .collect();
                    if !later.is_empty() && now.iter().any(is_range) {
                        return self.fail_at(
                            span,
                            format!("this has {}, but {} subscripts", counted(rank, "dimension"), rest.len()),
                        );
                    } else if indices.len() == rank {
                        (self.add(Kind::Element(base, indices), ty.parts()[0].clone(), span), later)
                    } else {
                        let sliced = Ty::of(head.clone(), [ty.parts()[0].clone(), Ty::number(rank - indices.len())]);
                        (self.add(Kind::Slice(base, now.to_vec()), sliced, span), later)
                    }
                }
                (Some(Head::Region), Subscript::Range(range), _) if rest.len() == 1 && range.step.is_none() => {
                    (self.add(Kind::Slice(base, rest.to_vec()), ty.clone(), span), &[][..])
                }
                _ if rest.len() < all.len() && !self.is_poisoned(&ty) => {
                    return self.fail_at(
                        span,
                        format!(
                            "this has {}, but {} subscripts",
                            counted(all.len() - rest.len(), "dimension"),
                            all.len()
                        ),
                    );
                }
                _ => return self.wrong_type(base, "{} cannot be indexed"),
            };
        }
        base
    }

    /// Why the place, or the elements of the array, at `id` may not be written: a reason, and what to change.
    fn why_read_only(&self, mut id: ExprId) -> Option<(String, Option<(Span, String)>)> {
        loop {
            let (ty, node) = (self.ty(id), self.node(id));
            let local = if let Kind::Local(local) = node.kind { Some(self.local(local)) } else { None };
            let subject = local.map_or("it".into(), |local| format!("`{}`", local.name));
            let is_captured = |kind: &Kind| matches!(kind, Kind::Local(local) if self.is_capture(*local));
            match (&node.kind, ty.head()) {
                (kind, _) if is_captured(kind) => {
                    return Some((format!("a closure only reads {subject}, which it captures"), None));
                }
                (_, Some(Head::View { writable: true } | Head::Ref { writable: true } | Head::Error)) => return None,
                (
                    Kind::Deref(base)
                    | Kind::Field(base, _)
                    | Kind::Index(base, _)
                    | Kind::Element(base, _)
                    | Kind::ViewOf(base),
                    _,
                ) => id = *base,
                (Kind::FieldView(base, _), _) => id = *base,
                (Kind::Slice(base, subscripts), _) if !subscripts.is_empty() => id = *base,
                (_, Some(Head::View { .. } | Head::Ref { .. })) => {
                    return Some((
                        format!("{subject} is a read-only borrow"),
                        local.map(|local| (local.span, "make this `&mut`".into())),
                    ));
                }
                (Kind::Temporary(_, value), _)
                    if matches!(self.node(*value).kind, Kind::Scalar(_) | Kind::Bytes(_)) =>
                {
                    return Some(("it is a constant".into(), None));
                }
                _ => {
                    let local = local.filter(|local| !local.mutable)?;
                    return Some((
                        format!("{subject} is not `mut`"),
                        Some((local.span, format!("declare it as `mut {}`", local.name))),
                    ));
                }
            }
        }
    }

    pub(super) fn require_writable(&mut self, id: ExprId, action: &str) {
        if let Some((reason, mend)) = self.why_read_only(id) {
            let error = Diagnostic::refusal(self.span(id), format!("cannot {action} this: {reason}"));
            let mend = mend.filter(|(span, _)| *span != self.span(id));
            self.report(mend.into_iter().fold(error, |error, (span, role)| error.related(span, role)));
        }
    }
}
