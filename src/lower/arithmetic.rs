//! Operators, on scalars and element by element.

use super::aggregates::Initialiser;
use super::value::{Place, Val, is_large};
use super::{Lowered, Lowering};
use crate::check::native::{Approximation, Native};
use crate::check::tree::{ExprId, Operation};
use crate::diagnostic::{Span, bug};
use crate::ir::{Op, SiteKind, Value};
use crate::types::arithmetic::{Binary, Compare, Unary};
use crate::types::{Scalar, Type};

impl Lowering<'_> {
    pub(super) fn operation(&mut self, op: Operation, args: &[ExprId], id: ExprId) -> Lowered {
        let body = self.frame.body.clone();
        let args: Vec<(Val, &Type)> =
            self.exprs(args)?.into_iter().zip(args.iter().map(|arg| &body[*arg].ty)).collect();
        self.apply(op, &args, &body[id].ty, body[id].span)
    }

    /// Applies `op` under every level of fixed array. Other arguments are repeated.
    pub(super) fn apply(&mut self, op: Operation, args: &[(Val, &Type)], ty: &Type, span: Span) -> Lowered {
        let is_lifted = |(number, (_, ty)): (usize, &(Val, &Type))| self.frame.body.lifts(op, number, ty);
        let lifted: Vec<bool> = args.iter().enumerate().map(is_lifted).collect();
        if !lifted.contains(&true) {
            return self.apply_once(op, args, ty, span);
        }
        let (element, len) = (ty.element(), super::fixed_len(ty));
        if !is_large(ty) {
            let mut results = Vec::new();
            for index in 0..len {
                let parts = args.iter().zip(&lifted).map(|((arg, ty), lifted)| {
                    Ok(if *lifted { (self.part(arg, ty, index, span)?, ty.element()) } else { (arg.clone(), *ty) })
                });
                let parts = parts.collect::<Lowered<Vec<_>>>()?;
                results.push(Initialiser::Value(self.apply(op, &parts, element, span)?));
            }
            return self.value_of(Initialiser::Parts(results), ty, span);
        }
        let sources = args
            .iter()
            .zip(lifted)
            .map(|((arg, ty), lifted)| lifted.then(|| self.in_memory(arg, ty, span)).transpose());
        let (sources, len) = (sources.collect::<Lowered<Vec<Option<Place>>>>()?, self.builder.int(len as i64));
        let element_at = |this: &mut Self, start: &Place, ty: &Type, index: Value| {
            let stride = this.builder.int(ty.element().size() as i64);
            this.stepped(start, index, stride)
        };
        let fill = |this: &mut Self, start: &Place| {
            this.repeat(len, span, |this, index| {
                let mut parts = Vec::new();
                for ((arg, ty), source) in args.iter().zip(&sources) {
                    parts.push(match source.as_ref().map(|source| element_at(this, source, ty, index)) {
                        Some(place) => (this.load(&place, ty.element(), span)?, ty.element()),
                        None => (arg.clone(), *ty),
                    });
                }
                let (result, place) = (this.apply(op, &parts, element, span)?, element_at(this, start, ty, index));
                this.store(&place, &result, element, span)
            })
        };
        self.frozen_local(ty, fill).map(Val::Stored)
    }

    fn apply_once(&mut self, op: Operation, args: &[(Val, &Type)], ty: &Type, span: Span) -> Lowered {
        if let Operation::Call(callee) = op {
            let instance = self.frame.body.instance(callee).into_owned();
            return self.call(&instance, args.iter().map(|(arg, _)| arg.clone()).collect(), span);
        } else if let (Operation::Compare(op), [(left, ty), (right, _)]) = (op, args) {
            return self.compare(op, left.clone(), right.clone(), ty, span).map(Val::from);
        }
        let mut values = Vec::new();
        args.iter().for_each(|(arg, _)| arg.each_value(&mut |value| values.push(value)));
        Ok(Val::from(match (op, &values[..], ty.scalar()) {
            (Operation::Unary(Unary::Sqrt) | Operation::Native(Native::Unary(Unary::Sqrt)), &[a], Some(ty))
                if self.may_approximate(ty, a) =>
            {
                self.builder.value(Op::Approximate(Approximation::Sqrt, a), ty)
            }
            (Operation::Unary(op) | Operation::Native(Native::Unary(op)), &[a], _) => self.builder.unary(op, a),
            (Operation::Binary(op) | Operation::Native(Native::Binary(op)), &[a, b], Some(ty)) => {
                self.binary(op, ty, a, b, span)?
            }
            (Operation::Cast, &[a], Some(ty)) => self.builder.cast(a, ty),
            (Operation::Native(Native::Fma), &[a, b, c], Some(ty)) => self.builder.value(Op::Fma(a, b, c), ty),
            (Operation::Native(Native::Approximate(kind)), &[a], Some(ty)) => {
                self.builder.value(Op::Approximate(kind, a), ty)
            }
            _ => bug!("an operation that gives `{ty}` has {} scalar operands", values.len()),
        }))
    }

    /// What the host computes for the whole launch may as well be exact.
    fn may_approximate(&self, ty: Scalar, operand: Value) -> bool {
        self.is_fast() && self.context.approximate && ty == Scalar::F32 && !self.builder.graph.is_invariant(operand)
    }

    fn binary(&mut self, op: Binary, ty: Scalar, a: Value, b: Value, span: Span) -> Lowered<Value> {
        if matches!(op, Binary::Div | Binary::Rem) && ty.is_int() {
            let holds = self.builder.compare_with(Compare::Ne, b, 0);
            self.check(holds, span, SiteKind::Division(op), &[a])?;
        }
        let b = self.builder.cast(b, ty);
        let fast = (self.is_fast() && matches!(ty, Scalar::F32 | Scalar::F64)).then(|| self.fast_binary(op, ty, a, b));
        Ok(fast.flatten().unwrap_or_else(|| self.builder.binary(op, a, b)))
    }

    /// Fuses and approximates, but never reorders: the math functions rely on the order of their sums.
    fn fast_binary(&mut self, op: Binary, ty: Scalar, a: Value, b: Value) -> Option<Value> {
        let negated = |this: &mut Self, value: Value| {
            if op == Binary::Sub { this.builder.unary(Unary::Neg, value) } else { value }
        };
        let fused = match (op, self.builder.graph.op(a), self.builder.graph.op(b)) {
            (Binary::Add | Binary::Sub, _, Op::Binary(Binary::Mul, x, y)) if !self.builder.graph.is_invariant(b) => {
                Op::Fma(negated(self, x), y, a)
            }
            (Binary::Add | Binary::Sub, Op::Binary(Binary::Mul, x, y), _) if !self.builder.graph.is_invariant(a) => {
                Op::Fma(x, y, negated(self, b))
            }
            (Binary::Div, _, divisor) => {
                let reciprocal = match divisor {
                    Op::Approximate(Approximation::Sqrt, x) => Op::Approximate(Approximation::Rsqrt, x),
                    _ if self.may_approximate(ty, b) => Op::Approximate(Approximation::Reciprocal, b),
                    _ if self.builder.graph.is_invariant(b) => {
                        Op::Binary(Binary::Div, self.builder.constant(ty, ty.round_from(1.0)), b)
                    }
                    _ => return None,
                };
                Op::Binary(Binary::Mul, a, self.builder.value(reciprocal, ty))
            }
            _ => return None,
        };
        Some(self.builder.value(fused, ty))
    }

    pub(super) fn compare(&mut self, op: Compare, left: Val, right: Val, ty: &Type, span: Span) -> Lowered<Value> {
        let equal = match (&left, &right) {
            (Val::Text(a), Val::Text(b)) => return Ok(self.builder.bool(op.holds_for(a.cmp(b)))),
            (Val::Scalars(a), Val::Scalars(b)) if ty.scalar().is_some() => {
                return Ok(self.builder.compare(op, a[0], b[0]));
            }
            (Val::Stored(a), Val::Stored(b)) => {
                let (flag, all) = (Type::Scalar(Scalar::Bool), self.builder.bool(true));
                let so_far = self.new_local(&"equal".into(), &flag);
                self.store(&so_far, &all.into(), &flag, span)?;
                self.each_piece(ty, &[a.clone(), b.clone()], span, &mut |this, ty, places| {
                    let (a, b) = (this.load(&places[0], ty, span)?, this.load(&places[1], ty, span)?);
                    let equal = this.compare(Compare::Eq, a, b, ty, span)?;
                    this.update(&so_far, &flag, Some(Binary::And), (equal.into(), &flag), (span, span))
                })?;
                self.load_scalars(&so_far, &flag, span)?[0]
            }
            _ => {
                let (a, b, all) =
                    (self.scalars(&left, ty, span)?, self.scalars(&right, ty, span)?, self.builder.bool(true));
                a.into_iter().zip(b).fold(all, |all, (a, b)| {
                    let equal = self.builder.compare(Compare::Eq, a, b);
                    self.builder.and(all, equal)
                })
            }
        };
        Ok(if op == Compare::Eq { equal } else { self.builder.not(equal) })
    }
}
