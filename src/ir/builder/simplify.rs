//! Constant folding and algebraic simplification. No rule changes the bits of a float, except those of a NaN.
//!
//! ```text
//! x * 1  →  x          !(a < b)  →  b <= a, for integers          min(i, 9)  →  i, where i is in 0..10
//! ```

use super::Builder;
use crate::diagnostic::OrBug;
use crate::ir::{Interval, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};

impl Builder {
    /// The result of a pure operation.
    pub fn value(&mut self, op: Op, ty: Scalar) -> Value {
        let graph = &self.graph;
        if op.is_computable() && op.operands().all(|operand| graph.constant(operand).is_some()) {
            let from = op.operands().next().map_or(ty, |first| graph.ty(first));
            let bits = op.evaluate(ty, from, |operand| graph.constant(operand).or_bug("an operand is no constant"));
            return self.constant(ty, bits);
        }
        let op = self.canonical(op);
        if let Some(simpler) = self.by_identity(op, ty) {
            return simpler;
        } else if self.optimising
            && let Some(simpler) = self.by_range(op, ty)
        {
            return simpler;
        }
        let value = match self.numbered.get(&(op, ty)) {
            Some(known) => *known,
            None if ty.is_float() => self.push_node(op, ty, Interval::of(ty), None),
            None => self.new_integer(op, ty),
        };
        self.truths.get(&value).copied().map_or(value, |truth| self.bool(truth))
    }

    /// The canonical form of an operation that can be written in several ways.
    fn canonical(&self, op: Op) -> Op {
        let rank = |value: Value| (self.graph.constant(value).is_some(), value);
        match op {
            Op::Binary(kind @ (Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor), a, b)
                if rank(a) > rank(b) =>
            {
                Op::Binary(kind, b, a)
            }
            Op::Compare(kind @ (Compare::Eq | Compare::Ne), a, b) if rank(a) > rank(b) => Op::Compare(kind, b, a),
            Op::Compare(Compare::Gt, a, b) => Op::Compare(Compare::Lt, b, a),
            Op::Compare(Compare::Ge, a, b) => Op::Compare(Compare::Le, b, a),
            _ => op,
        }
    }

    fn by_identity(&mut self, op: Op, ty: Scalar) -> Option<Value> {
        let graph = &self.graph;
        match op {
            Op::Unary(kind @ (Unary::Not | Unary::Neg), a) => match graph.op(a) {
                Op::Unary(inner, original) if inner == kind => Some(original),
                Op::Compare(order, x, y) if !graph.ty(x).is_float() => Some(self.compare(order.negated(), x, y)),
                _ => None,
            },
            Op::Unary(Unary::Abs, a) if ty.is_int() && !ty.is_signed() => Some(a),
            Op::Unary(Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round, a) if !ty.is_float() => Some(a),
            Op::Binary(kind, a, b) if ty.is_float() => self.float_identity(kind, a, b),
            Op::Binary(kind, a, b) => self.integer_identity(kind, a, b),
            Op::Select(test, a, b) => self.select_identity(test, a, b),
            Op::Cast(a) | Op::Bitcast(a) if graph.ty(a) == ty => Some(a),
            Op::Bitcast(a) if graph.ty(a).is_int() && ty.is_int() => Some(self.cast(a, ty)),
            Op::Bitcast(a) => match graph.op(a) {
                // Between two types of float, the integer has to stay.
                Op::Bitcast(original) if graph.ty(original) == ty || graph.ty(a).is_float() => {
                    Some(self.bitcast(original, ty))
                }
                _ if graph.ty(a).is_float() && ty.is_float() => {
                    let bits = self.bitcast(a, ty.unsigned());
                    Some(self.bitcast(bits, ty))
                }
                _ => None,
            },
            Op::Cast(a) => {
                let (Op::Cast(original), middle) = (graph.op(a), graph.ty(a)) else { return None };
                let first = graph.ty(original);
                let is_exact = match (first.is_float(), middle.is_float()) {
                    (false, false) => graph.range(original).fits(middle) || ty.is_int() && ty.size() <= middle.size(),
                    (true, true) => first == ty && first.size() < middle.size(),
                    _ => false,
                };
                is_exact.then(|| self.cast(original, ty))
            }
            _ => None,
        }
    }

    fn float_identity(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let ty = self.graph.ty(a);
        let number = ty.to_f64(self.graph.constant(b)?);
        let is_power_of_two = |number: f64| number.is_normal() && number.to_bits() << 12 == 0;
        match op {
            Binary::Mul | Binary::Div if number == 1.0 => Some(a),
            Binary::Add | Binary::Sub if number == 0.0 && number.is_sign_negative() == (op == Binary::Add) => Some(a),
            Binary::Div
                if is_power_of_two(number)
                    && is_power_of_two(1.0 / number)
                    && ty.to_f64(ty.round_from(1.0 / number)) == 1.0 / number =>
            {
                let reciprocal = self.constant(ty, ty.round_from(1.0 / number));
                Some(self.binary(Binary::Mul, a, reciprocal))
            }
            _ => None,
        }
    }

    fn integer_identity(&mut self, op: Binary, a: Value, b: Value) -> Option<Value> {
        let ty = self.graph.ty(a);
        let includes = |whole: Value, part: Value| matches!(self.graph.op(whole), Op::Binary(inner, x, y) if inner == op && (x == part || y == part));
        if matches!(op, Binary::And | Binary::Or) && (includes(a, b) || includes(b, a)) {
            return Some(a.max(b));
        }
        if a == b && matches!(op, Binary::And | Binary::Or | Binary::Min | Binary::Max) {
            return Some(a);
        }
        let bits = self.graph.constant(b)?;
        let ones = ty.wrap(u64::MAX);
        match op {
            Binary::Add | Binary::Sub | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr if bits == 0 => Some(a),
            Binary::Shl | Binary::Shr if bits >= u64::from(ty.bits()) => {
                Some(self.binary_by(op, a, (bits & u64::from(ty.bits() - 1)) as i64))
            }
            Binary::Mul | Binary::Div if bits == 1 => Some(a),
            Binary::And if bits == ones => Some(a),
            Binary::Mul | Binary::And if bits == 0 => Some(b),
            Binary::Or if bits == ones => Some(b),
            _ => None,
        }
    }

    fn select_identity(&mut self, test: Value, a: Value, b: Value) -> Option<Value> {
        if let Some(truth) = self.truth(test).or((a == b).then_some(true)) {
            return Some(if truth { a } else { b });
        } else if let Op::Unary(Unary::Not, inner) = self.graph.op(test) {
            return Some(self.select(inner, b, a));
        } else if self.graph.ty(a) != Scalar::Bool {
            return if self.optimising { self.with_exact_quotient(test, a, b) } else { None };
        }
        let (test, other, constant) = match (self.graph.constant(a), self.graph.constant(b)) {
            (_, Some(constant)) => (test, a, constant),
            (Some(constant), _) => (self.not(test), b, constant),
            _ => return None,
        };
        // The result is `other` where `test` holds, and `constant` elsewhere.
        Some(if constant == 0 {
            self.and(test, other)
        } else {
            let untrue = self.not(test);
            self.or(untrue, other)
        })
    }

    /// `divisor - 1`, if `divisor` is a constant power of two above 1.
    fn mask_below(&self, divisor: Value) -> Option<i64> {
        let divisor = i64::try_from(self.graph.number(divisor)?).ok()?;
        (divisor > 1 && divisor.count_ones() == 1).then(|| divisor - 1)
    }

    /// In `if x % 8 == 0 { x / 8 } else { … }` the quotient is exact, and so becomes a shift.
    fn with_exact_quotient(&mut self, test: Value, a: Value, b: Value) -> Option<Value> {
        let Op::Compare(order @ (Compare::Eq | Compare::Ne), low_bits, zero) = self.graph.op(test) else { return None };
        let (Op::Binary(Binary::And, tested, mask), Op::Binary(Binary::Div, whole, divisor)) =
            (self.graph.op(low_bits), self.graph.op(if order == Compare::Eq { a } else { b }))
        else {
            return None;
        };
        let wanted = self.mask_below(divisor)?;
        if tested != whole || self.graph.constant(zero) != Some(0) || self.graph.number(mask) != Some(wanted.into()) {
            return None;
        }
        let exact = self.binary_by(Binary::Shr, whole, wanted.count_ones().into());
        Some(if order == Compare::Eq { self.select(test, exact, b) } else { self.select(test, a, exact) })
    }

    fn by_range(&mut self, op: Op, ty: Scalar) -> Option<Value> {
        let first = op.operands().next().filter(|first| self.graph.ty(*first).is_int())?;
        let range = self.graph.range(first);
        let is_below = |builder: &Builder, b: Value| range.low >= 0 && builder.graph.difference(first, b).high < 0;
        match op {
            Op::Unary(Unary::Abs, a) => (range.low >= 0).then_some(a),
            Op::Compare(order @ (Compare::Eq | Compare::Ne), a, zero)
                if let (Op::Binary(Binary::Rem, whole, divisor), Some(0), ..0) =
                    (self.graph.op(a), self.graph.constant(zero), range.low)
                    && let Some(mask) = self.mask_below(divisor) =>
            {
                let low_bits = self.binary_by(Binary::And, whole, mask);
                Some(self.compare(order, low_bits, zero))
            }
            Op::Compare(order, a, b) => self.graph.difference(a, b).decide(order).map(|truth| self.bool(truth)),
            Op::Below(_, b) => is_below(self, b).then(|| self.bool(true)),
            Op::Binary(kind @ (Binary::Min | Binary::Max), a, b) => {
                let difference = self.graph.difference(a, b);
                let a_is_less = if difference.high <= 0 { Some(true) } else { (difference.low >= 0).then_some(false) };
                a_is_less.map(|less| if less == (kind == Binary::Min) { a } else { b })
            }
            Op::Binary(Binary::Rem, a, b) if is_below(self, b) => Some(a),
            Op::Binary(kind @ (Binary::Div | Binary::Rem), a, b) if range.low >= 0 => {
                self.divided(a, self.graph.number(b)?, kind == Binary::Rem)
            }
            Op::Binary(Binary::Shr, a, b) => {
                self.divided(a, 1 << (self.graph.constant(b)? & u64::from(ty.bits() - 1)), false)
            }
            Op::Binary(Binary::And, a, b) => {
                let mask = self.graph.number(b).filter(|mask| *mask > 0 && mask & (mask + 1) == 0)?;
                if range.within(Interval::new(0, mask)) { Some(a) } else { self.divided(a, mask + 1, true) }
            }
            _ => None,
        }
    }
}
