//! Patterns: what each asks of a value, and the variables that it declares.

use super::Checker;
use super::enums::Constructor;
use super::finish::Obligation;
use super::places::no_field;
use crate::check::coverage::Pat;
use crate::check::errors::{PatternError, StatementError, TypeError};
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind, LocalId, Pattern};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, ExprKind, PatternKind};
use crate::types::Scalar;

#[derive(Default)]
struct Binder {
    /// Whether a bare name may be a constant or a variant.
    may_fail: bool,
    /// The variables that the pattern has so far.
    bound: Vec<LocalId>,
    /// Those of the first alternative, while another is checked.
    shared: Vec<LocalId>,
}

impl Checker<'_> {
    /// Checks the pattern of an arm, and declares its variables.
    pub(super) fn refutable(&mut self, written: &ast::Pattern, ty: &Ty) -> Pat {
        self.pat(written, ty, &mut Binder { may_fail: true, ..Binder::default() })
    }

    /// The same for a pattern that every value must fit.
    pub(super) fn irrefutable(&mut self, written: &ast::Pattern, ty: &Ty) -> Pat {
        let errors = self.program.errors.len();
        let pat = self.pat(written, ty, &mut Binder::default());
        if pat.tests() && self.program.errors.len() == errors {
            let value = self.add(Kind::Scalar(0), ty.clone(), written.span);
            self.defer(value, Obligation::Covered { rows: vec![pat.clone()], by_match: false });
        }
        pat
    }

    /// The pattern of a `for` or of a closure's parameter.
    pub(super) fn pattern(&mut self, written: &ast::Pattern, ty: &Ty) -> Pattern {
        let pat = self.irrefutable(written, ty);
        if pat.alternatives() > 1 {
            self.report(PatternError::AlternativesHere.at(written.span));
        }
        pat.bindings()
    }

    fn pat(&mut self, written: &ast::Pattern, ty: &Ty, binder: &mut Binder) -> Pat {
        let span = written.span;
        match &written.kind {
            PatternKind::Name { name, .. } if &*name.text == "_" => Pat::Any(None),
            PatternKind::Name { name, mutable: false } if binder.may_fail && self.names_value(name) => {
                self.value_pat(&ast::Expr { kind: ExprKind::Path(ast::Path::bare(name.clone())), span }, ty)
            }
            PatternKind::Name { name, mutable } => Pat::Any(Some(self.bind_name(name, *mutable, ty, binder))),
            PatternKind::Value(value) => self.value_pat(value, ty),
            PatternKind::Range(range) => {
                let [start, end] = [&range.start, &range.end].map(|bound| {
                    let id = self.pattern_constant(bound.as_ref()?, ty);
                    Some(self.require_integer(id))
                });
                Pat::Range { start, end, inclusive: range.inclusive, span }
            }
            PatternKind::Rest => {
                self.report(PatternError::SecondRest.at(span));
                Pat::Any(None)
            }
            PatternKind::Tuple(parts) => {
                let known = self.infer.shallow(ty);
                let count = self.part_count(parts, known.is(&Head::Tuple).then(|| known.parts().len()));
                let types = self.tuple_parts(ty, count, span);
                Pat::Parts(None, self.listed(parts, count, |position| (position, types[position].clone()), binder))
            }
            PatternKind::Fixed(parts) => {
                let known = self.infer.shallow(ty);
                let len = known.is(&Head::Fixed).then(|| self.infer.number(&known.parts()[1])).flatten();
                let (count, element) = (self.part_count(parts, len), self.infer.fresh(Class::Any));
                self.expect_pattern(ty, &Ty::fixed(element.clone(), Ty::number(count)), span);
                Pat::Parts(None, self.listed(parts, count, |position| (position, element.clone()), binder))
            }
            PatternKind::Positional(path, parts) => {
                let found = self.constructor_for(path, ty, span);
                let count = self.part_count(parts, found.as_ref().map(|found| found.fields.len()));
                match found.filter(|found| self.has_field_count(found, count, span)) {
                    Some(found) => {
                        let field = |position: usize| (found.first + position, found.field_type(position).clone());
                        Pat::Parts(found.tag, self.listed(parts, count, field, binder))
                    }
                    None => Pat::Parts(None, self.listed(parts, count, |_| (0, Ty::error()), binder)),
                }
            }
            PatternKind::Struct { path, fields, has_rest } => {
                self.struct_pat(path, fields, *has_rest, ty, span, binder)
            }
            PatternKind::Or(alternatives) => self.or_pat(alternatives, ty, binder),
        }
    }

    /// Whether a bare name in an arm is a constant or a variant, and so binds nothing.
    fn names_value(&mut self, name: &ast::Name) -> bool {
        let path = ast::Path::bare(name.clone());
        self.names_constant(name) || !self.is_in_scope(&path) && self.variant_named(&path, None).is_some()
    }

    fn bind_name(&mut self, name: &ast::Name, mutable: bool, ty: &Ty, binder: &mut Binder) -> LocalId {
        // `Mirror => …` would take every value, and leave the arms below it with none.
        if binder.may_fail && self.infer.shallow(ty).variants().iter().any(|variant| variant.name == name.text) {
            let shown = self.infer.show(ty);
            let prefix = shown.split('<').next().unwrap_or(&shown).into();
            self.report(PatternError::BareVariant { prefix, name: name.text.clone() }.at(name.span));
        }
        let known = binder.shared.iter().copied().find(|local| self.local(*local).name == name.text);
        let local = known.unwrap_or_else(|| self.declare(name, ty.clone(), mutable));
        if known.is_some() {
            self.expect_pattern(&self.local(local).ty.clone(), ty, name.span);
        } else if binder.may_fail && !self.infer.shallow(ty).is_handle() {
            self.advise(local, Some(StatementError::BindsCopy { name: name.text.clone() }));
        } else if !self.infer.shallow(ty).is_borrow() {
            self.advise_mut(local);
        }
        binder.bound.push(local);
        local
    }

    pub(super) fn expect_pattern(&mut self, expected: &Ty, found: &Ty, span: Span) {
        if !self.infer.unify(found, expected) {
            self.mismatch(span, expected, found, None);
        }
    }

    fn pattern_constant(&mut self, written: &ast::Expr, ty: &Ty) -> ExprId {
        if let Some(name) = written.bare_name().filter(|name| self.variable_type(&name.text).is_some()) {
            return self.fail(PatternError::VariableAsBound { name: name.text.clone() }.at(name.span));
        }
        self.expr_of(written, ty)
    }

    fn value_pat(&mut self, written: &ast::Expr, ty: &Ty) -> Pat {
        if let ExprKind::Path(path) = &written.kind
            && !self.is_in_scope(path)
            && let owner = self.prefix_type(path)
            && let Some(variant) = self.variant_named(path, owner.as_ref())
        {
            self.expect_pattern(ty, &variant.ty, written.span);
            self.has_field_count(&variant, 0, written.span);
            return Pat::Parts(variant.tag, vec![]);
        }
        let id = self.pattern_constant(written, ty);
        let is_literal = !matches!(written.kind, ExprKind::Path(_));
        let is_number = is_literal && self.is_scalar(ty) && self.infer.scalar(ty) != Some(Scalar::Bool);
        if is_number && !self.infer.narrow(ty, Class::Integer) {
            self.report(PatternError::Float.at(written.span));
        }
        Pat::Value(id)
    }

    /// How many parts a value has that `parts` fit. With a `..` among them, it is the `known` number if they fit in that.
    fn part_count(&self, parts: &[ast::Pattern], known: Option<usize>) -> usize {
        let listed = parts.iter().filter(|part| !matches!(part.kind, PatternKind::Rest)).count();
        known.filter(|_| listed < parts.len()).map_or(listed, |known| known.max(listed))
    }

    /// `part` gives the number and the type of the part at each of `count` positions.
    fn listed(
        &mut self,
        parts: &[ast::Pattern],
        count: usize,
        part: impl Fn(usize) -> (usize, Ty),
        binder: &mut Binder,
    ) -> Vec<(usize, Pat)> {
        let rest = parts.iter().position(|part| matches!(part.kind, PatternKind::Rest));
        let check = |(index, written): (usize, &ast::Pattern)| {
            let from_end = count.saturating_sub(parts.len() - index);
            let (number, ty) = match rest {
                Some(rest) if index == rest => return None,
                Some(rest) if index > rest && matches!(written.kind, PatternKind::Rest) => (0, Ty::error()),
                Some(rest) if index > rest => part(from_end),
                _ => part(index),
            };
            Some((number, self.pat(written, &ty, binder)))
        };
        parts.iter().enumerate().filter_map(check).collect()
    }

    fn constructor_for(&mut self, path: &ast::Path, ty: &Ty, span: Span) -> Option<Constructor> {
        let found = self.constructor(path, span)?;
        self.expect_pattern(ty, &found.ty, span);
        let visible = self.visible_fields(&found.ty, span).len();
        Some(if found.tag.is_none() { Constructor { fields: found.fields[..visible].into(), ..found } } else { found })
    }

    fn struct_pat(
        &mut self,
        path: &ast::Path,
        fields: &[(ast::Name, ast::Pattern)],
        has_rest: bool,
        ty: &Ty,
        span: Span,
        binder: &mut Binder,
    ) -> Pat {
        let (found, errors) = (self.constructor_for(path, ty, span), self.program.errors.len());
        let mut parts: Vec<(usize, Pat)> = Vec::new();
        for (name, written) in fields {
            let position = found.as_ref().and_then(|found| {
                let position = found.fields.iter().position(|field| *field == name.text);
                if position.is_none() {
                    self.report(no_field(found.name.to_string(), &name.text, found.fields.clone()).at(name.span));
                }
                Some((found.first + position?, found.field_type(position?).clone()))
            });
            let (number, ty) = position.clone().unwrap_or((0, Ty::error()));
            if position.is_some() && parts.iter().any(|(other, _)| *other == number) {
                self.report(TypeError::FieldTwice { name: name.text.clone() }.at(name.span));
            }
            // In `Cell { age }` the name binds, whatever else has it.
            let may_fail = binder.may_fail;
            binder.may_fail &= written.span != name.span;
            parts.push((number, self.pat(written, &ty, binder)));
            binder.may_fail = may_fail;
        }
        let Some(found) = found else { return Pat::Parts(None, parts) };
        let mut missing = found.fields;
        missing.retain(|field| fields.iter().all(|(name, _)| name.text != *field));
        if !has_rest && !missing.is_empty() && self.program.errors.len() == errors {
            let error = TypeError::MissingFields { name: found.name, missing }.at(path.name.span);
            self.report(error.with(PatternError::UseRest));
        }
        Pat::Parts(found.tag, parts)
    }

    fn or_pat(&mut self, written: &[ast::Pattern], ty: &Ty, binder: &mut Binder) -> Pat {
        let (bound, shared) = (binder.bound.len(), binder.shared.len());
        let mut all = vec![self.pat(&written[0], ty, binder)];
        let first: Vec<LocalId> = binder.bound[bound..].into();
        binder.shared.extend(&first);
        for alternative in &written[1..] {
            all.push(self.pat(alternative, ty, binder));
            let own = binder.bound.split_off(bound + first.len());
            let lacking = |a: &[LocalId], b: &[LocalId]| a.iter().copied().find(|local| !b.contains(local));
            if let Some(local) = lacking(&first, &own).or(lacking(&own, &first)) {
                self.report(PatternError::NotBoundInAll { name: self.local(local).name.clone() }.at(alternative.span));
            }
        }
        binder.shared.truncate(shared);
        Pat::Or(all)
    }
}
