//! Walks over the typed tree. This is the one place that lists the children of each construct.

use super::{Body, ExprId, Kind, LocalId, Pattern, Subscript};

impl Subscript {
    pub fn each_child(&self, visit: impl FnMut(ExprId)) {
        match *self {
            Subscript::At(index) => [Some(index), None, None],
            Subscript::Range(range) => [range.start, range.end, range.step],
        }
        .into_iter()
        .flatten()
        .for_each(visit);
    }
}

impl Pattern {
    /// Visits the variables that it declares, from left to right.
    pub fn each_local(&self, visit: &mut impl FnMut(LocalId)) {
        match self {
            Pattern::Ignore => {}
            Pattern::Bind(local) => visit(*local),
            Pattern::Parts(parts) => parts.iter().for_each(|(_, part)| part.each_local(visit)),
        }
    }
}

impl Kind {
    /// Visits the expressions directly inside this one, in the order of evaluation.
    ///
    /// A closure's children are its captures. Its body is not among them, because that runs only when it is called.
    pub fn each_child(&self, mut visit: impl FnMut(ExprId)) {
        use Kind::*;
        match self {
            Scalar(_) | Bytes(_) | Str(_) | Local(_) | Shared(_) | Continue => {}
            Deref(a) | Temporary(_, a) | Field(a, _) | Borrow(a) | ViewOf(a) | FieldView(a, _) | ToArray(a) => {
                visit(*a)
            }
            Tag(a) | SharedSize(a) | Repeat(a) | Cast(a) | Unary(_, a) | Let(_, a) | Param(_, a) | Loop(a) => visit(*a),
            Index(a, b) | Binary(_, a, b) | Compare(_, a, b) | On(a, b) => [*a, *b].into_iter().for_each(visit),
            Assign { target, value, .. } | Fill { target, value, .. } => [*value, *target].into_iter().for_each(visit),
            Element(first, rest) | CallValue(first, rest) => [first].into_iter().chain(rest).copied().for_each(visit),
            Slice(base, subscripts) => {
                visit(*base);
                subscripts.iter().for_each(|subscript| subscript.each_child(&mut visit));
            }
            Aggregate(parts, base) => parts.iter().map(|(_, part)| *part).chain(*base).for_each(visit),
            Join(args) | Elementwise(_, args) | Call(_, args) | Native(_, _, args) => {
                args.iter().copied().for_each(visit)
            }
            Closure(closure) => closure.captures.iter().for_each(|(_, outer)| visit(*outer)),
            Print(_, message) | Format(message) => message.args.iter().copied().for_each(visit),
            Assert(test, message) => {
                [test].into_iter().chain(message.iter().flat_map(|message| &message.args)).copied().for_each(visit);
            }
            Block { statements, value, .. } => statements.iter().chain(value).copied().for_each(visit),
            If(test, then, otherwise) => [*test, *then].into_iter().chain(*otherwise).for_each(visit),
            For { clauses, body, .. } => {
                clauses.iter().for_each(|(_, source)| source.each_child(&mut visit));
                visit(*body);
            }
            Break(value) | Return(value) => value.iter().copied().for_each(visit),
        }
    }
}

impl Body {
    /// `root` and all that is inside it: each expression before its children, and those in the order of evaluation.
    pub fn descendants(&self, root: ExprId) -> impl Iterator<Item = ExprId> {
        let mut pending = vec![root];
        std::iter::from_fn(move || {
            let id = pending.pop()?;
            let first_child = pending.len();
            self[id].kind.each_child(|child| pending.push(child));
            pending[first_child..].reverse();
            Some(id)
        })
    }
}
