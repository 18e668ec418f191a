//! What an expression does with variables.

use crate::check::tree::{Body, ExprId, Kind, LocalId, Pattern, Subscript};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

/// Adds the expressions directly inside one. A closure's body is not among them: it runs in a frame of its own.
fn add_children(kind: &Kind, all: &mut Vec<ExprId>) {
    let subscript = |subscript: &Subscript| match subscript {
        Subscript::At(id) => [Some(*id), None, None].into_iter().flatten(),
        Subscript::Range(range) => [range.start, range.end, range.step].into_iter().flatten(),
    };
    match kind {
        Kind::Scalar(_) | Kind::Bytes(_) | Kind::Str(_) | Kind::Local(_) | Kind::Shared(_) | Kind::Continue => {}
        Kind::Deref(a) | Kind::Temporary(_, a) | Kind::Field(a, _) | Kind::Borrow(a) | Kind::ViewOf(a) => all.push(*a),
        Kind::FieldView(a, _) | Kind::ToArray(a) | Kind::SharedSize(a) | Kind::Repeat(a) | Kind::Cast(a) => {
            all.push(*a)
        }
        Kind::Unary(_, a) | Kind::Let(_, a) | Kind::Param(_, a) | Kind::Loop(a) => all.push(*a),
        Kind::Index(a, b) | Kind::Binary(_, a, b) | Kind::Compare(_, a, b) | Kind::On(a, b) => all.extend([a, b]),
        Kind::Assign { target, value, .. } | Kind::Fill { target, value, .. } => all.extend([target, value]),
        Kind::Element(a, others) | Kind::CallValue(a, others) => all.extend(others.iter().chain([a])),
        Kind::Slice(base, subscripts) => all.extend(subscripts.iter().flat_map(subscript).chain([*base])),
        Kind::Aggregate(parts, base) => all.extend(parts.iter().map(|(_, part)| part).chain(base)),
        Kind::Elementwise(_, args) | Kind::Call(_, args) | Kind::Native(_, _, args) => all.extend(args),
        Kind::Closure(closure) => all.extend(closure.captures.iter().map(|(_, outer)| outer)),
        Kind::Print(message) | Kind::Format(message) => all.extend(&message.args),
        Kind::Assert(test, message) => all.extend(message.iter().flat_map(|message| &message.args).chain([test])),
        Kind::Block { statements, value, .. } => all.extend(statements.iter().chain(value)),
        Kind::If(test, then, otherwise) => all.extend([test, then].into_iter().chain(otherwise)),
        Kind::For { clauses, body, .. } => all.extend(clauses.iter().flat_map(|(_, it)| subscript(it)).chain([*body])),
        Kind::Break(value) | Kind::Return(value) => all.extend(value),
    }
}

fn all_within(body: &Body, root: ExprId) -> impl Iterator<Item = &Kind> {
    let mut pending = vec![root];
    std::iter::from_fn(move || {
        let kind = &body[pending.pop()?].kind;
        add_children(kind, &mut pending);
        Some(kind)
    })
}

/// Whether running `id` may assign to a variable. A long expression is taken to.
pub fn may_assign(body: &Body, id: ExprId) -> bool {
    all_within(body, id).enumerate().any(|(count, kind)| count > 64 || matches!(kind, Kind::Assign { .. }))
}

fn add_bound(pattern: &Pattern, into: &mut FxHashSet<LocalId>) {
    match pattern {
        Pattern::Ignore => {}
        Pattern::Bind(local) => drop(into.insert(*local)),
        Pattern::Tuple(parts) => parts.iter().for_each(|part| add_bound(part, into)),
    }
}

/// The variable that a place is a part of.
fn variable_of(body: &Body, mut place: ExprId) -> Option<LocalId> {
    loop {
        match body[place].kind {
            Kind::Field(base, _) | Kind::Index(base, _) => place = base,
            Kind::Local(local) => return Some(local),
            _ => return None,
        }
    }
}

#[derive(Default)]
pub struct Survey {
    pub named: BTreeSet<LocalId>,
    pub declared: FxHashSet<LocalId>,
    pub assigned: FxHashSet<LocalId>,
    pub borrowed: FxHashSet<LocalId>,
}

impl Survey {
    pub fn of(body: &Body, root: ExprId) -> Survey {
        let mut survey = Survey::default();
        for kind in all_within(body, root) {
            match kind {
                Kind::Local(local) => drop(survey.named.insert(*local)),
                Kind::Let(pattern, _) => add_bound(pattern, &mut survey.declared),
                Kind::For { clauses, .. } => clauses.iter().for_each(|(it, _)| add_bound(it, &mut survey.declared)),
                Kind::Assign { target, .. } => survey.assigned.extend(variable_of(body, *target)),
                Kind::Borrow(place) | Kind::ViewOf(place) => survey.borrowed.extend(variable_of(body, *place)),
                _ => {}
            }
        }
        survey
    }

    pub fn borrows_from(&self, pattern: &Pattern) -> bool {
        let mut bound = FxHashSet::default();
        add_bound(pattern, &mut bound);
        !bound.is_disjoint(&self.borrowed)
    }
}
