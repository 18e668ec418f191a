//! From integers to their ranges and [`Form`]s, and back.

use super::Builder;
use crate::ir::{Form, Interval, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};

/// A product is multiplied out if that gives at most this many terms.
const MAX_PRODUCT_TERMS: usize = 6;

impl Builder {
    /// Makes an integer or `bool` that is not there yet, unless it turns out to be a simpler one.
    pub(super) fn new_integer(&mut self, op: Op, ty: Scalar) -> Value {
        let mut range = self.range_of(op, ty).filter(|range| range.fits(ty)).unwrap_or(Interval::of(ty));
        let form = if self.optimising && ty.is_int() { self.form_of(op, ty) } else { None };
        if let Some(form) = &form {
            match form.terms[..] {
                [] => return self.constant(ty, form.constant as u64),
                [(atom, 1)] if form.constant == 0 && self.graph.ty(atom) == ty => return atom,
                _ => {
                    range = Some(form.range(&self.graph))
                        .filter(|whole| whole.fits(ty))
                        .map_or(range, |whole| range.meet(whole))
                }
            }
        }
        if self.optimising && range.low == range.high {
            return self.constant(ty, range.low as u64);
        }
        self.push_node(op, ty, range, form)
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

    fn form_of(&mut self, op: Op, ty: Scalar) -> Option<Form> {
        let graph = &self.graph;
        match op {
            Op::Unary(Unary::Neg, a) => graph.form(a).times(-1),
            Op::Unary(Unary::Not, a) => Some(graph.form(a).times(-1)?.shifted(-1)),
            Op::Binary(Binary::Add, a, b) => graph.form(a).plus(1, &graph.form(b)),
            Op::Binary(Binary::Sub, a, b) => graph.form(a).minus(&graph.form(b)),
            Op::Binary(Binary::Shl, a, b) => {
                graph.form(a).times(1i64.checked_shl(graph.constant(b)? as u32).filter(|factor| *factor > 0)?)
            }
            Op::Binary(Binary::Mul, a, b) => match graph.number(b) {
                Some(factor) => graph.form(a).times(factor.try_into().ok()?),
                None if ty == Scalar::I64 && (graph.is_invariant(a) || graph.is_invariant(b)) => {
                    self.multiplied_out(graph.form(a), graph.form(b))
                }
                None => None,
            },
            Op::Cast(a) if graph.ty(a).is_float() => None,
            Op::Cast(a) if graph.ty(a).is_int() && ty.size() <= graph.ty(a).size() => {
                // A narrowed value that may have wrapped says more as an atom.
                Some(graph.form(a)).filter(|form| ty.size() == 8 || form.range(graph).fits(ty))
            }
            Op::Cast(a) => Some(graph.exact_form(a)),
            _ => None,
        }
    }

    /// So that `(i + 1) * w` and `i * w` are known to lie `w` apart.
    fn multiplied_out(&mut self, a: Form, b: Form) -> Option<Form> {
        let is_atom = |form: &Form| matches!(form.terms[..], [(_, 1)]) && form.constant == 0;
        if is_atom(&a) && is_atom(&b) || a.terms.len() * b.terms.len() > MAX_PRODUCT_TERMS {
            return None;
        }
        let (a_constant, b_constant) = (i64::try_from(a.constant).ok()?, i64::try_from(b.constant).ok()?);
        let mut total = b.times(a_constant)?.plus(b_constant, &Form { constant: 0, ..a.clone() })?;
        for (x, x_factor) in a.terms {
            for &(y, y_factor) in &b.terms {
                let [x, y] = [x, y].map(|atom| self.cast(atom, Scalar::I64));
                let product = self.binary(Binary::Mul, x, y);
                total = total.plus(x_factor.checked_mul(y_factor)?, &self.graph.form(product))?;
            }
        }
        Some(total)
    }

    /// The quotient, rounded down, or the remainder of `divisor * q + r`, where `r` is known to be below `divisor`.
    pub(super) fn divided(&mut self, value: Value, divisor: i128, wants_remainder: bool) -> Option<Value> {
        let divisor = i64::try_from(divisor).ok().filter(|divisor| *divisor > 0)?;
        let form = self.graph.exact_form(value);
        let (whole, rest): (Vec<_>, Vec<_>) = form.terms.iter().partition(|(_, factor)| factor % divisor == 0);
        let rest = Form { terms: rest.into_iter().collect(), constant: form.constant.rem_euclid(divisor.into()) };
        if whole.is_empty() || !rest.range(&self.graph).within(Interval::new(0, i128::from(divisor) - 1)) {
            return None;
        }
        let terms = whole.into_iter().map(|(atom, factor)| (atom, factor / divisor)).collect();
        let quotient = Form { terms, constant: form.constant.div_euclid(divisor.into()) };
        Some(self.sum(if wants_remainder { &rest } else { &quotient }, self.graph.ty(value)))
    }

    /// How far inside the kernel a value comes into being.
    pub(in crate::ir) fn depth(&self, value: Value) -> (u32, bool, Value) {
        (self.home(value).unwrap_or(u32::MAX), !self.graph.is_invariant(value), value)
    }

    pub(in crate::ir) fn innermost_atom(&self, form: &Form) -> Option<Value> {
        form.terms.iter().map(|(atom, _)| *atom).max_by_key(|atom| self.depth(*atom))
    }

    /// The value of a sum, wrapped to `ty`. The outermost terms are added first, so that their sum leaves loops.
    pub fn sum(&mut self, form: &Form, ty: Scalar) -> Value {
        let mut terms = form.terms.clone();
        terms.sort_by_key(|(atom, _)| self.depth(*atom));
        let mut total = self.constant(ty, 0);
        for (atom, factor) in terms {
            let atom = self.cast(atom, ty);
            let term = self.binary_by(Binary::Mul, atom, factor.abs());
            total = self.binary(if factor < 0 { Binary::Sub } else { Binary::Add }, total, term);
        }
        self.binary_by(Binary::Add, total, form.constant as i64)
    }
}
