//! Operators and casts, on scalars and element by element.

use super::Checker;
use super::finish::Deferred;
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind, Operation};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast;
use crate::types::arithmetic::{Binary, Compare, Unary};
use crate::types::{Scalar, Type};

/// Operands with their arrays taken off.
pub(super) struct Lifted {
    /// What is left of each operand.
    pub leaves: Vec<Ty>,
    /// The arrays, outermost first: each a head, and a rank or length.
    levels: Vec<(Head, Ty)>,
}

impl Lifted {
    pub fn is_lifted(&self) -> bool {
        !self.levels.is_empty()
    }

    pub fn around(&self, leaf: Ty) -> Ty {
        self.levels.iter().rev().fold(leaf, |inner, (head, size)| Ty::of(head.clone(), [inner, size.clone()]))
    }
}

impl Checker<'_> {
    /// Takes the arrays off `operands`, which must have one shape or be scalars.
    pub(super) fn lift(&mut self, operands: &[ExprId]) -> Lifted {
        let mut lifted = Lifted { leaves: operands.iter().map(|id| self.ty(*id)).collect(), levels: vec![] };
        let mut was_fixed = vec![false; operands.len()];
        loop {
            let is_array = lifted.leaves.iter().any(Ty::is_array);
            let at_this_level = |ty: &Ty| if is_array { ty.is_array() } else { ty.is(&Head::Fixed) };
            let Some(first) = lifted.leaves.iter().position(at_this_level) else { return lifted };
            let size = lifted.leaves[first].parts()[1].clone();
            for (at, leaf) in lifted.leaves.iter_mut().enumerate() {
                let agrees =
                    if at_this_level(leaf) { self.infer.unify(&leaf.parts()[1], &size) } else { !was_fixed[at] };
                if !agrees {
                    let (left, right) =
                        (self.infer.show(&self.ty(operands[first])), self.infer.show(&self.ty(operands[at])));
                    self.refuse(self.span(operands[at]), format!("`{left}` and `{right}` differ in shape"));
                    return Lifted { leaves: vec![Ty::error(); operands.len()], levels: vec![] };
                } else if at_this_level(leaf) {
                    *leaf = self.infer.shallow(&leaf.parts()[0]);
                    was_fixed[at] = !is_array;
                }
            }
            lifted.levels.push((if is_array { Head::Array } else { Head::Fixed }, size));
        }
    }

    fn is_scalar(&self, ty: &Ty) -> bool {
        matches!(ty.head(), Some(Head::Scalar(_))) || self.infer.class(ty).is_some_and(|class| class != Class::Any)
    }

    fn admits(&mut self, ty: &Ty, class: Class, or_bool: bool) -> bool {
        or_bool && self.infer.shallow(ty).is(&Head::Scalar(Scalar::Bool)) || self.infer.narrow(ty, class)
    }

    pub(super) fn unary(&mut self, op: Unary, operand: &ast::Expr, span: Span) -> ExprId {
        let operand = self.expr(operand);
        let lifted = self.lift(&[operand]);
        let (symbol, class) = if op == Unary::Neg { ('-', Class::Number) } else { ('!', Class::Integer) };
        if !self.admits(&lifted.leaves[0], class, op == Unary::Not) {
            return self.wrong_type(operand, &format!("`{symbol}` does not apply to {{}}"));
        }
        let kind = if lifted.is_lifted() {
            Kind::Elementwise(Operation::Unary(op), vec![operand])
        } else {
            Kind::Unary(op, operand)
        };
        let id = self.add(kind, lifted.around(lifted.leaves[0].clone()), span);
        if op == Unary::Neg {
            self.defer(id, Deferred::Negated);
        }
        id
    }

    pub(super) fn binary_type(&mut self, op: Binary, left: ExprId, right: ExprId, span: Span) -> Ty {
        let lifted = self.lift(&[left, right]);
        let (a, b) = (&lifted.leaves[0], &lifted.leaves[1]);
        let is_shift = matches!(op, Binary::Shl | Binary::Shr);
        let is_logic = matches!(op, Binary::And | Binary::Or | Binary::Xor);
        let is_literal = |ty: &Ty| self.infer.class(ty) == Some(Class::Number);
        let on_integers = is_shift || is_logic || op == Binary::Div && is_literal(a) && is_literal(b);
        let class = if on_integers { Class::Integer } else { Class::Number };
        for (id, leaf) in [(left, a), (right, b)] {
            if !self.admits(leaf, class, is_logic) {
                self.wrong_type(id, &format!("`{}` does not apply to {{}}", op.symbol()));
                return Ty::error();
            }
        }
        if !is_shift && !self.infer.unify(a, b) {
            self.mismatch(self.span(right), a, b);
            if let Some(error) = self.program.errors.last_mut().filter(|error| error.related.is_empty()) {
                error
                    .related
                    .push((self.draft.nodes[left.0 as usize].span, format!("the other operand of `{}`", op.symbol())));
                error.span = error.span.or(Some(span));
            }
            return Ty::error();
        }
        lifted.around(a.clone())
    }

    pub(super) fn binary(&mut self, op: Binary, left: &ast::Expr, right: &ast::Expr, span: Span) -> ExprId {
        let (left, right) = (self.expr(left), self.expr(right));
        let ty = self.binary_type(op, left, right, span);
        let is_lifted = ty.is_array() || ty.is(&Head::Fixed);
        let kind = if is_lifted {
            Kind::Elementwise(Operation::Binary(op), vec![left, right])
        } else {
            Kind::Binary(op, left, right)
        };
        self.add(kind, ty, span)
    }

    pub(super) fn compare(&mut self, op: Compare, left: &ast::Expr, right: &ast::Expr, span: Span) -> ExprId {
        let (mut left, mut right) = (self.expr(left), self.expr(right));
        if let Some(array) = [left, right].into_iter().find(|id| self.ty(*id).is_array()) {
            let error = Diagnostic::refusal(self.span(array), format!("arrays do not compare with `{}`", op.symbol()));
            return self.fail(error.help("use `assert_eq`, or `map` with a closure"));
        } else if matches!(self.node(left).kind, Kind::Str(_)) {
            left = self.coerce(left, &self.ty(right));
        } else {
            right = self.coerce(right, &self.ty(left));
        }
        let ty = self.ty(left);
        let is_handle =
            |part: &Ty| part.is_array() || matches!(part.head(), Some(Head::Opaque(_) | Head::Region | Head::Function));
        let compares = match op {
            Compare::Eq | Compare::Ne => {
                matches!(ty.head(), Some(Head::Opaque(Type::Str | Type::Device))) || !self.infer.any(&ty, &is_handle)
            }
            _ => self.admits(&ty, Class::Number, true),
        };
        if !compares {
            self.wrong_type(left, &format!("`{}` does not apply to {{}}", op.symbol()));
        }
        self.add(Kind::Compare(op, left, right), Ty::bool(), span)
    }

    pub(super) fn cast(&mut self, value: &ast::Expr, written: &ast::TypeExpr, span: Span) -> ExprId {
        let (value, ty) = (self.expr(value), self.value_type(written));
        let (mut from, mut to) = (self.ty(value), self.infer.shallow(&ty));
        let is_lifted = to.is(&Head::Fixed);
        while from.is(&Head::Fixed) && to.is(&Head::Fixed) && self.infer.unify(&from.parts()[1], &to.parts()[1]) {
            (from, to) = (self.infer.shallow(&from.parts()[0]), self.infer.shallow(&to.parts()[0]));
        }
        let bool = Head::Scalar(Scalar::Bool);
        if to.is(&bool) && !from.is(&bool) {
            return self.fail(Diagnostic::refusal(span, "nothing casts to `bool`").help("compare instead: `x != 0`"));
        } else if !(to.is(&Head::Error) || self.is_scalar(&from) && matches!(to.head(), Some(Head::Scalar(_)))) {
            let hint = if from.is_array() { "; `convert::<T>(a)` converts an array" } else { "" };
            return self.wrong_type(value, &format!("{{}} does not cast to `{}`{hint}", self.infer.show(&ty)));
        }
        self.add(if is_lifted { Kind::Elementwise(Operation::Cast, vec![value]) } else { Kind::Cast(value) }, ty, span)
    }
}
