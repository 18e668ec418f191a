//! The ranges and affine expressions of integer values, and the values of affine expressions.

use super::Builder;
use crate::ir::{Affine, Interval, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};

/// A product is multiplied out if that gives at most this many terms.
const MAX_PRODUCT_TERMS: usize = 6;

impl Builder {
    /// Adds a new integer or `bool` value, unless its range or its affine expression shows that it is a simpler one.
    pub(super) fn new_integer(&mut self, op: Op, ty: Scalar) -> Value {
        let mut range = self.range_of(op, ty).filter(|range| range.fits(ty)).unwrap_or(Interval::of(ty));
        let affine = if self.optimising && ty.is_int() { self.affine_of(op, ty) } else { None };
        if let Some(affine) = &affine {
            match affine.terms[..] {
                [] => return self.constant(ty, affine.constant as u64),
                [(atom, 1)] if affine.constant == 0 && self.graph.ty(atom) == ty => return atom,
                _ => {
                    range = Some(affine.range(&self.graph))
                        .filter(|whole| whole.fits(ty))
                        .map_or(range, |whole| range.meet(whole))
                }
            }
        }
        if self.optimising && range.low == range.high {
            return self.constant(ty, range.low as u64);
        }
        self.push_node(op, ty, range, affine)
    }

    fn range_of(&self, op: Op, ty: Scalar) -> Option<Interval> {
        let range = |value: Value| self.graph.range(value);
        match op {
            _ if op.operands().any(|operand| self.graph.ty(operand).is_float()) => None,
            Op::Unary(Unary::Neg, a) => Some(Interval::new(-range(a).high, -range(a).low)),
            Op::Unary(Unary::Not, a) if ty.is_signed() => Some(Interval::new(-1 - range(a).high, -1 - range(a).low)),
            Op::Unary(Unary::Abs, a) => Some(Interval::new(0, range(a).high.max(-range(a).low))),
            Op::Unary(Unary::CountOnes | Unary::LeadingZeros | Unary::TrailingZeros, _) => {
                Some(Interval::new(0, ty.bits().into()))
            }
            Op::Binary(kind, a, b) => Interval::binary(kind, ty, range(a), range(b)),
            Op::Select(_, a, b) => Some(range(a).hull(range(b))),
            Op::Cast(a) => Some(range(a)),
            _ => None,
        }
    }

    fn affine_of(&mut self, op: Op, ty: Scalar) -> Option<Affine> {
        let graph = &self.graph;
        match op {
            Op::Unary(Unary::Neg, a) => graph.affine(a).times(-1),
            Op::Unary(Unary::Not, a) => Some(graph.affine(a).times(-1)?.shifted(-1)),
            Op::Binary(Binary::Add, a, b) => graph.affine(a).plus(1, &graph.affine(b)),
            Op::Binary(Binary::Sub, a, b) => graph.affine(a).minus(&graph.affine(b)),
            Op::Binary(Binary::Shl, a, b) => {
                graph.affine(a).times(1i64.checked_shl(graph.constant(b)? as u32).filter(|factor| *factor > 0)?)
            }
            Op::Binary(Binary::Mul, a, b) => match graph.number(b) {
                Some(factor) => graph.affine(a).times(factor.try_into().ok()?),
                None if ty == Scalar::I64 && (graph.is_invariant(a) || graph.is_invariant(b)) => {
                    self.multiplied_out(graph.affine(a), graph.affine(b))
                }
                None => None,
            },
            Op::Cast(a) if graph.ty(a).is_float() => None,
            Op::Cast(a) if graph.ty(a).is_int() && ty.size() <= graph.ty(a).size() => {
                // Where a narrowing cast may wrap, its result is more useful as an atom, which has an exact range.
                Some(graph.affine(a)).filter(|affine| ty.size() == 8 || affine.range(graph).fits(ty))
            }
            Op::Cast(a) => Some(graph.exact_affine(a)),
            _ => None,
        }
    }

    /// Distributes a product, so that `(i + 1) * w` and `i * w` are known to lie `w` apart.
    fn multiplied_out(&mut self, a: Affine, b: Affine) -> Option<Affine> {
        let is_atom = |affine: &Affine| matches!(affine.terms[..], [(_, 1)]) && affine.constant == 0;
        if is_atom(&a) && is_atom(&b) || a.terms.len() * b.terms.len() > MAX_PRODUCT_TERMS {
            return None;
        }
        let (a_constant, b_constant) = (i64::try_from(a.constant).ok()?, i64::try_from(b.constant).ok()?);
        let mut total = b.times(a_constant)?.plus(b_constant, &Affine { constant: 0, ..a.clone() })?;
        for (x, x_factor) in a.terms {
            for &(y, y_factor) in &b.terms {
                let [x, y] = [x, y].map(|atom| self.cast(atom, Scalar::I64));
                let product = self.binary(Binary::Mul, x, y);
                total = total.plus(x_factor.checked_mul(y_factor)?, &self.graph.affine(product))?;
            }
        }
        Some(total)
    }

    /// If `value` is `divisor * q + r` with `r` in `0..divisor`, returns `q`, or `r` if the remainder is wanted.
    pub(super) fn divided(&mut self, value: Value, divisor: i128, wants_remainder: bool) -> Option<Value> {
        let divisor = i64::try_from(divisor).ok().filter(|divisor| *divisor > 0)?;
        let affine = self.graph.exact_affine(value);
        let (whole, rest): (Vec<_>, Vec<_>) = affine.terms.iter().partition(|(_, factor)| factor % divisor == 0);
        let rest = Affine { terms: rest.into_iter().collect(), constant: affine.constant.rem_euclid(divisor.into()) };
        if whole.is_empty() || !rest.range(&self.graph).within(Interval::new(0, i128::from(divisor) - 1)) {
            return None;
        }
        let terms = whole.into_iter().map(|(atom, factor)| (atom, factor / divisor)).collect();
        let quotient = Affine { terms, constant: affine.constant.div_euclid(divisor.into()) };
        Some(self.sum(if wants_remainder { &rest } else { &quotient }, self.graph.ty(value)))
    }

    /// Orders values by how deep in the kernel they are defined.
    pub(in crate::ir) fn depth(&self, value: Value) -> (u32, bool, Value) {
        (self.home(value).unwrap_or(u32::MAX), !self.graph.is_invariant(value), value)
    }

    pub(in crate::ir) fn innermost_atom(&self, affine: &Affine) -> Option<Value> {
        affine.terms.iter().map(|(atom, _)| *atom).max_by_key(|atom| self.depth(*atom))
    }

    /// Computes an affine expression, wrapped to `ty`. The outermost terms are added first, so that their sum can be
    /// hoisted.
    pub fn sum(&mut self, affine: &Affine, ty: Scalar) -> Value {
        let mut terms = affine.terms.clone();
        terms.sort_by_key(|(atom, _)| (self.depth(*atom).0, self.last_axis == Some(*atom), self.depth(*atom)));
        let mut total = self.constant(ty, 0);
        for (atom, factor) in terms {
            let atom = self.cast(atom, ty);
            let term = self.binary_by(Binary::Mul, atom, factor.abs());
            total = self.binary(if factor < 0 { Binary::Sub } else { Binary::Add }, total, term);
        }
        self.binary_by(Binary::Add, total, affine.constant as i64)
    }
}
