//! Operators and casts, on scalars and element by element.

use super::Checker;
use super::finish::Obligation;
use crate::check::errors::TypeError;
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind, Operation};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast;
use crate::types::arithmetic::{Binary, Compare, Unary};
use crate::types::{Scalar, Type};

/// The operands of an element-wise operation, split into their common shape and the types of their elements.
pub(super) struct Lifted {
    /// The type of each operand at one point.
    pub leaves: Vec<Ty>,
    /// The levels of the shape, outermost first: each a head, and a rank or length.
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
    /// Splits `operands` into their common shape and their elements: `[f32; 3]` and `f32` give the shape `[_; 3]` and
    /// two `f32`s. The element of each keeps as many levels of fixed array as `kept` says.
    pub(super) fn lift(&mut self, operands: &[ExprId], kept: &[usize]) -> Lifted {
        let mut lifted = Lifted { leaves: operands.iter().map(|id| self.ty(*id)).collect(), levels: vec![] };
        let mut was_fixed = vec![false; operands.len()];
        loop {
            let is_array = lifted.leaves.iter().any(Ty::is_array);
            let has_level =
                |(ty, kept): (&Ty, &usize)| if is_array { ty.is_array() } else { self.fixed_depth(ty) > *kept };
            let has_level: Vec<bool> = lifted.leaves.iter().zip(kept).map(has_level).collect();
            let Some(first) = has_level.iter().position(|has| *has) else { return lifted };
            let rank = |ty: &Ty| ty.is_array().then(|| self.infer.number(&ty.parts()[1]))?;
            let ranks: Vec<Option<usize>> = lifted.leaves.iter().map(rank).collect();
            let size =
                ranks.iter().flatten().max().map_or(lifted.leaves[first].parts()[1].clone(), |most| Ty::number(*most));
            for (index, leaf) in lifted.leaves.iter_mut().enumerate() {
                // An array of a lower rank is broadcast.
                let agrees = match has_level[index] {
                    true => ranks[index].is_some() || self.infer.unify(&leaf.parts()[1], &size),
                    false => !was_fixed[index],
                };
                if !agrees {
                    let (left, right) =
                        (self.infer.show(&self.ty(operands[first])), self.infer.show(&self.ty(operands[index])));
                    self.report(TypeError::ShapesDiffer { left, right }.at(self.span(operands[index])));
                    return Lifted { leaves: vec![Ty::error(); operands.len()], levels: vec![] };
                } else if has_level[index] {
                    *leaf = self.infer.shallow(&leaf.parts()[0]);
                    was_fixed[index] = !is_array;
                }
            }
            lifted.levels.push((if is_array { Head::Array } else { Head::Fixed }, size));
        }
    }

    pub(super) fn is_scalar(&self, ty: &Ty) -> bool {
        self.infer.scalar(ty).is_some() || self.infer.class(ty).is_some_and(|class| class != Class::Any)
    }

    fn admits(&mut self, ty: &Ty, class: Class, or_bool: bool) -> bool {
        let is_unknown = self.infer.class(ty) == Some(Class::Any);
        let class = if is_unknown && class == Class::Number { Class::Operand } else { class };
        or_bool && self.infer.scalar(ty) == Some(Scalar::Bool) || self.infer.narrow(ty, class)
    }

    pub(super) fn unary(&mut self, op: Unary, operand: &ast::Expr, span: Span) -> ExprId {
        let operand = self.expr(operand);
        if op == Unary::Neg && self.is_of_structs(operand) {
            return self.operator_call("neg", "-", &[operand], span);
        }
        let lifted = self.lift(&[operand], &[0]);
        let (operator, class) = if op == Unary::Neg { ("-", Class::Number) } else { ("!", Class::Integer) };
        if !self.admits(&lifted.leaves[0], class, op == Unary::Not) {
            return self.wrong_type(operand, |found| TypeError::BadOperand { operator, found });
        }
        let kind = match lifted.is_lifted() {
            true => Kind::Elementwise(Operation::Unary(op), vec![operand]),
            false => Kind::Unary(op, operand),
        };
        let id = self.add(kind, lifted.around(lifted.leaves[0].clone()), span);
        if op == Unary::Neg {
            self.defer(id, Obligation::Negated);
        }
        id
    }

    pub(super) fn binary_type(&mut self, op: Binary, left: ExprId, right: ExprId) -> Ty {
        let lifted = self.lift(&[left, right], &[0, 0]);
        let (a, b) = (&lifted.leaves[0], &lifted.leaves[1]);
        let is_shift = matches!(op, Binary::Shl | Binary::Shr);
        let is_logic = matches!(op, Binary::And | Binary::Or | Binary::Xor);
        let is_literal = |ty: &Ty| self.infer.class(ty) == Some(Class::Number);
        let on_integers = is_shift || is_logic || op == Binary::Div && is_literal(a) && is_literal(b);
        let class = if on_integers { Class::Integer } else { Class::Number };
        for (id, leaf) in [(left, a), (right, b)] {
            if !self.admits(leaf, class, is_logic) {
                let advice = match op {
                    Binary::Xor if self.is_scalar(leaf) => Some(TypeError::XorIsNotPower),
                    Binary::Add if *leaf == Ty::bool() => Some(TypeError::CountTrue),
                    _ => None,
                };
                let error = |found| Diagnostic::from(TypeError::BadOperand { operator: op.symbol(), found });
                self.wrong_type(id, |found| error(found).with_all(advice));
                return Ty::error();
            }
        }
        if !is_shift && !self.infer.unify(a, b) {
            let other = TypeError::OtherOperand { span: self.span(left), operator: op.symbol() };
            self.mismatch(self.span(right), a, b, self.conversion(right, a, b).into_iter().chain([other]));
            return Ty::error();
        }
        lifted.around(a.clone())
    }

    pub(super) fn binary(&mut self, op: Binary, left: &ast::Expr, right: &ast::Expr, span: Span) -> ExprId {
        let left = self.expr(left);
        let right = match &right.kind {
            // `x ** 2` parses as `x * *2`.
            ast::ExprKind::Deref(operand) if op == Binary::Mul => {
                self.explicit_deref(operand, |_| TypeError::NoPowerOperator)
            }
            _ => self.expr(right),
        };
        if self.is_overloaded(op, [left, right]) {
            return self.binary_by_call(op, [left, right], span);
        } else if op == Binary::Add
            && [left, right].iter().any(|id| self.ty(*id) == Ty::str())
            && self.infer.unify(&self.ty(left), &Ty::str())
        {
            return self.join(left, right, span);
        }
        let ty = self.binary_type(op, left, right);
        let kind = match ty.is_array() || ty.is(&Head::Fixed) {
            true => Kind::Elementwise(Operation::Binary(op), vec![left, right]),
            false => Kind::Binary(op, left, right),
        };
        self.add(kind, ty, span)
    }

    /// A chain of `+` is one node, so that it copies each text once.
    fn join(&mut self, left: ExprId, right: ExprId, span: Span) -> ExprId {
        let found = self.ty(right);
        if !self.infer.unify(&found, &Ty::str()) && !found.is(&Head::Never) {
            self.mismatch(self.span(right), &Ty::str(), &found, Some(TypeError::UseFormat));
        }
        let mut texts =
            if let Kind::Join(texts) = &mut self.node_mut(left).kind { std::mem::take(texts) } else { vec![left] };
        texts.push(right);
        self.add(Kind::Join(texts), Ty::str(), span)
    }

    pub(super) fn compare(&mut self, op: Compare, left: &ast::Expr, right: &ast::Expr, span: Span) -> ExprId {
        let (mut left, mut right) = (self.expr(left), self.expr(right));
        let lifted = self.lift(&[left, right], &[usize::MAX; 2]);
        let [first, second] = [0, 1].map(|side| lifted.leaves[side].clone());
        if self.ty(right).is_array() && self.ty(left).is_array() {
            if !self.infer.unify(&first, &second) {
                self.mismatch(self.span(right), &first, &second, self.conversion(right, &first, &second));
            }
        } else if matches!(self.node(left).kind, Kind::Str(_)) || self.ty(right).is_array() {
            left = self.coerce(left, &second);
        } else {
            right = self.coerce(right, &first);
        }
        let ty = if self.ty(left).is_array() { first } else { self.ty(left) };
        let compares = match op {
            Compare::Eq | Compare::Ne => {
                let has_no_content = |part: &Ty| part.is_handle() && !part.is(&Head::List) && *part != Ty::str();
                ty.is(&Head::Opaque(Type::Device)) || !self.infer.any(&ty, &has_no_content)
            }
            _ => ty == Ty::str() || self.admits(&ty, Class::Number, true),
        };
        if !compares {
            self.wrong_type(left, |found| TypeError::BadOperand { operator: op.symbol(), found });
        }
        let kind = match lifted.is_lifted() {
            true => Kind::Elementwise(Operation::Compare(op), vec![left, right]),
            false => Kind::Compare(op, left, right),
        };
        self.add(kind, lifted.around(Ty::bool()), span)
    }

    pub(super) fn cast(&mut self, value: &ast::Expr, written: &ast::TypeExpr, span: Span) -> ExprId {
        let (value, ty) = (self.expr(value), self.value_type(written));
        let value = if self.infer.scalar(&ty).is_some_and(Scalar::is_int) { self.as_number(value) } else { value };
        let array = self.lift(&[value], &[usize::MAX]);
        let (mut from, mut to) = (array.leaves[0].clone(), self.infer.shallow(&ty));
        let is_lifted = to.is(&Head::Fixed) || array.is_lifted();
        while from.is(&Head::Fixed) && to.is(&Head::Fixed) && self.infer.unify(&from.parts()[1], &to.parts()[1]) {
            (from, to) = (self.infer.shallow(&from.parts()[0]), self.infer.shallow(&to.parts()[0]));
        }
        let is_bool = |ty| self.infer.scalar(ty) == Some(Scalar::Bool);
        let (are_scalars, makes_bool) = (self.is_scalar(&from) && self.is_scalar(&to), is_bool(&to) && !is_bool(&from));
        if are_scalars && makes_bool && !self.infer.shallow(&ty).is(&Head::Fixed) {
            return self.fail(TypeError::CastToBool.at(span));
        } else if makes_bool || !(to.is(&Head::Error) || are_scalars && to.head().is_some()) {
            let element = self.infer.innermost(&from);
            let (advice, to) = (self.conversion(value, &to, &element), self.infer.show(&ty));
            let error = |from| Diagnostic::from(TypeError::BadCast { from, to }).with_all(advice);
            return self.wrong_type(value, error);
        }
        self.add(
            if is_lifted { Kind::Elementwise(Operation::Cast, vec![value]) } else { Kind::Cast(value) },
            array.around(ty),
            span,
        )
    }
}
