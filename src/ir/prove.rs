//! Proves a condition from what a [`Builder`] has assumed, or finds a simpler condition that implies it.
//!
//! This is Fourier–Motzkin elimination with a budget. A comparison becomes a goal `e <= 0`, for an affine `e`. The
//! innermost atom of `e` is replaced by a bound on it, from a constraint or from the atom's operation, until the goal
//! follows from ranges alone or has only [available](Available) atoms left.
//!
//! ```text
//! assumed: 0 <= i, i < n     goal: i + 1 < len     sufficient at the launch: n < len
//! ```
//!
//! The arithmetic is on true integers: a value is expanded only where its range shows that it has not wrapped.

#[cfg(test)]
mod tests;

use super::{Affine, Builder, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};

/// How many goals and conditions one query may examine.
const BUDGET: u32 = 160;
/// How many alternative conditions are collected for one goal.
const MAX_ALTERNATIVES: usize = 2;
const SHORT_RANGE: i128 = 1024;

/// The values that a sufficient condition may use.
#[derive(Clone, Copy, PartialEq)]
pub enum Available {
    Nothing,
    /// The launch invariants, which the host can compute.
    Launch,
    /// The values that exist before the list of this number is opened.
    Outside(u32),
}

struct Prover<'b> {
    builder: &'b mut Builder,
    available: Available,
    budget: u32,
}

/// An expression that is at most zero, provided that the condition beside it holds.
type Bound = (Affine, Value);

impl Builder {
    pub(super) fn proves(&mut self, test: Value, truth: bool) -> bool {
        let condition = self.sufficient(test, truth, Available::Nothing);
        self.graph.constant(condition) == Some(1)
    }

    /// A condition on available values which implies that `test` is `truth` here. It is `false` if none is found.
    pub fn sufficient(&mut self, test: Value, truth: bool, available: Available) -> Value {
        Prover { builder: self, available, budget: BUDGET }.implying(test, truth)
    }
}

impl Prover<'_> {
    fn is_available(&self, value: Value) -> bool {
        match self.available {
            Available::Nothing => false,
            Available::Launch => self.builder.graph.is_invariant(value),
            Available::Outside(list) => self.builder.home(value).is_some_and(|home| home < list),
        }
    }

    fn is(&self, condition: Value, truth: bool) -> bool {
        self.builder.graph.constant(condition) == Some(truth.into())
    }

    fn spend(&mut self) -> bool {
        self.budget = self.budget.saturating_sub(1);
        self.budget > 0
    }

    fn both(&mut self, first: Value, second: impl FnOnce(&mut Self) -> Value) -> Value {
        let second = if self.is(first, false) { first } else { second(self) };
        self.builder.and(first, second)
    }

    fn either(&mut self, first: Value, second: impl FnOnce(&mut Self) -> Value) -> Value {
        let second = if self.is(first, true) { first } else { second(self) };
        self.builder.or(first, second)
    }

    fn implying(&mut self, test: Value, truth: bool) -> Value {
        let graph = &self.builder.graph;
        if let Some(known) = self.builder.truth(test) {
            return self.builder.bool(known == truth);
        } else if self.is_available(test) {
            return if truth { test } else { self.builder.not(test) };
        }
        match (graph.op(test), truth) {
            _ if !self.spend() => self.builder.bool(false),
            (Op::Unary(Unary::Not, inner), _) => self.implying(inner, !truth),
            (Op::Binary(op @ (Binary::And | Binary::Or), a, b), _) => {
                let first = self.implying(a, truth);
                if (op == Binary::And) == truth {
                    self.both(first, |prover| prover.implying(b, truth))
                } else {
                    self.either(first, |prover| prover.implying(b, truth))
                }
            }
            (Op::Below(a, b), true) => {
                // `a` is congruent to its expression, so if that lies in the range then `a` equals it.
                let (sum, exact) = (self.builder.graph.affine(a), self.builder.graph.exact_affine(a));
                let first = self.within(&sum, b);
                if sum == exact { first } else { self.either(first, |prover| prover.within(&exact, b)) }
            }
            (Op::Compare(op, a, b), _) if self.builder.graph.ty(a).is_int() => {
                match if truth { op } else { op.negated() } {
                    op @ (Compare::Lt | Compare::Le) => self.ordered(a, (op == Compare::Lt).into(), b),
                    op @ (Compare::Gt | Compare::Ge) => self.ordered(b, (op == Compare::Gt).into(), a),
                    Compare::Eq => {
                        let first = self.ordered(a, 0, b);
                        self.both(first, |prover| prover.ordered(b, 0, a))
                    }
                    Compare::Ne => {
                        let first = self.ordered(b, 1, a);
                        self.either(first, |prover| prover.ordered(a, 1, b))
                    }
                }
            }
            _ => self.builder.bool(false),
        }
    }

    fn within(&mut self, sum: &Affine, end: Value) -> Value {
        let first = self.at_most_zero(sum.times(-1));
        self.both(first, |prover| {
            prover.at_most_zero(sum.minus(&prover.builder.graph.exact_affine(end)).map(|affine| affine.shifted(1)))
        })
    }

    /// `a + gap <= b`.
    fn ordered(&mut self, a: Value, gap: i128, b: Value) -> Value {
        let graph = &self.builder.graph;
        self.at_most_zero(graph.exact_affine(a).minus(&graph.exact_affine(b)).map(|affine| affine.shifted(gap)))
    }

    fn at_least(&mut self, value: Value, least: i128) -> Value {
        self.at_most_zero(self.builder.graph.exact_affine(value).times(-1).map(|affine| affine.shifted(least)))
    }

    fn at_most_zero(&mut self, goal: Option<Affine>) -> Value {
        let Some(goal) = goal.map(Affine::tightened) else { return self.builder.bool(false) };
        let range = goal.range(&self.builder.graph);
        let Some(atom) =
            self.builder.innermost_atom(&goal).filter(|_| range.low <= 0 && range.high > 0 && self.spend())
        else {
            return self.builder.bool(range.high <= 0);
        };
        if self.is_available(atom) {
            let available = std::mem::replace(&mut self.available, Available::Nothing);
            let proved = self.at_most_zero(Some(goal.clone()));
            self.available = available;
            return self.either(proved, |prover| prover.as_condition(&goal));
        }
        let factor = goal.factor(atom);
        let mut found = self.by_cases(&goal, atom);
        let mut alternatives = usize::from(!self.is(found, false));
        for (bound, provided) in self.bounds(atom, factor > 0) {
            if self.is(found, true) || alternatives >= MAX_ALTERNATIVES {
                break;
            }
            // `scale * goal` is at most `rest`, so `rest < scale` is enough for an integer goal to be at most zero.
            let scale = bound.factor(atom).abs();
            let rest = goal.times(scale).and_then(|scaled| scaled.plus(-factor.abs(), &bound));
            let rest = rest.map(|rest| rest.shifted(1 - i128::from(scale)));
            let condition = self.both(provided, |prover| prover.at_most_zero(rest));
            alternatives += usize::from(!self.is(condition, false));
            found = self.builder.or(found, condition);
        }
        // The end of a short range is often a tighter bound than the constraints that came first.
        let values = self.builder.graph.range(atom);
        if self.is(found, false) || values.high - values.low < SHORT_RANGE {
            let (rest, end) = (goal.plus(-factor, &Affine::atom(atom)), self.range_end(atom, factor > 0));
            found = self.either(found, |prover| prover.at_most_zero(rest.and_then(|rest| rest.plus(factor, &end))));
        }
        found
    }

    fn range_end(&self, atom: Value, upper: bool) -> Affine {
        let range = self.builder.graph.range(atom);
        Affine::constant(if upper { range.high } else { range.low })
    }

    /// Proves the goal for each of the two values that `atom` may be.
    fn by_cases(&mut self, goal: &Affine, atom: Value) -> Value {
        let factor = goal.factor(atom);
        let (test, a, b) = match self.builder.graph.op(atom) {
            Op::Select(test, a, b) => (Some(test), a, b),
            Op::Binary(Binary::Max, a, b) if factor > 0 => (None, a, b),
            Op::Binary(Binary::Min, a, b) if factor < 0 => (None, a, b),
            _ => return self.builder.bool(false),
        };
        let case = |prover: &mut Self, value: Value, truth: bool| {
            let outer = prover.builder.constraints.len();
            test.into_iter().for_each(|test| prover.builder.assume_order_of(test, truth));
            let rest = goal.plus(-factor, &Affine::atom(atom));
            let condition =
                prover.at_most_zero(rest.and_then(|rest| rest.plus(factor, &prover.builder.graph.exact_affine(value))));
            prover.builder.constraints.truncate(outer);
            condition
        };
        let first = case(self, a, true);
        self.both(first, |prover| case(prover, b, false))
    }

    /// The bounds on one side of an atom: the constraints on it, newest first, and then those that its operation
    /// implies.
    fn bounds(&mut self, atom: Value, upper: bool) -> Vec<Bound> {
        let always = self.builder.bool(true);
        let assumed = self.builder.constraints.on((atom, upper));
        let mut bounds: Vec<Bound> = assumed.map(|constraint| (constraint.clone(), always)).collect();
        let Op::Binary(op, a, b) = self.builder.graph.op(atom) else { return bounds };
        let [left, right] = [a, b].map(|operand| self.builder.graph.exact_affine(operand));
        let ty = self.builder.graph.ty(atom);
        // This adds `scale * atom <= limit + slack`, or `>=` for a lower bound.
        let mut add = |scale: i64, limit: &Affine, slack: i128, provided: Value| {
            let excess = limit.times(-1).and_then(|negated| negated.shifted(-slack).plus(scale, &Affine::atom(atom)));
            bounds.extend(
                excess.and_then(|affine| affine.times(if upper { 1 } else { -1 })).map(|affine| (affine, provided)),
            );
        };
        let number = self.builder.graph.number(b);
        let divisor =
            if op == Binary::Shr { number.map(|count| 1 << (count & i128::from(ty.bits() - 1))) } else { number };
        match (op, divisor.and_then(|divisor| i64::try_from(divisor).ok()).filter(|divisor| *divisor > 0)) {
            (Binary::Min, _) if upper => [&left, &right].into_iter().for_each(|limit| add(1, limit, 0, always)),
            (Binary::Max, _) if !upper => [&left, &right].into_iter().for_each(|limit| add(1, limit, 0, always)),
            (Binary::Div | Binary::Shr, Some(divisor)) => {
                let provided = if op == Binary::Div && upper { self.at_least(a, 0) } else { always };
                add(divisor, &left, if upper { 0 } else { 1 - i128::from(divisor) }, provided);
            }
            (Binary::Rem, _) if upper => {
                let positive = self.at_least(b, 1);
                add(1, &right, -1, positive);
                add(1, &left, 0, self.both(positive, |prover| prover.at_least(a, 0)));
            }
            (Binary::Rem, _) => add(1, &Affine::default(), 0, self.at_least(a, 0)),
            (Binary::And, _) => {
                for (operand, affine) in [(b, &right), (a, &left)] {
                    add(1, &if upper { affine.clone() } else { Affine::default() }, 0, self.at_least(operand, 0));
                }
            }
            (Binary::Mul | Binary::Div, _) if ty == Scalar::I64 => {
                let swap = op == Binary::Mul && self.builder.depth(a) < self.builder.depth(b);
                if let Some((limit, provided)) = self.monotone_bound(op, if swap { (b, a) } else { (a, b) }, upper) {
                    add(1, &limit, 0, provided);
                }
            }
            _ => {}
        }
        bounds.retain(|(_, provided)| !self.is(*provided, false));
        bounds
    }

    /// A bound on `inner * outer` or `inner / outer`, from a bound on `inner`.
    fn monotone_bound(&mut self, op: Binary, (inner, outer): (Value, Value), upper: bool) -> Option<Bound> {
        let is_outer =
            |prover: &Self, value: Value| prover.is_available(value) || prover.builder.graph.is_invariant(value);
        if !is_outer(self, outer) || is_outer(self, inner) {
            return None;
        }
        let mut provided = self.at_least(outer, (op == Binary::Div).into());
        let mut limit = self.builder.graph.exact_affine(inner);
        while let Some(atom) = self.builder.innermost_atom(&limit).filter(|atom| !is_outer(self, *atom)) {
            let factor = limit.factor(atom);
            let side = (factor > 0) == upper;
            let bounds = if self.spend() { self.bounds(atom, side) } else { return None };
            limit = match bounds.into_iter().find(|(bound, _)| bound.factor(atom).abs() == 1) {
                Some((bound, also)) => {
                    provided = self.builder.and(provided, also);
                    limit.plus(-factor * bound.factor(atom), &bound)?
                }
                None => limit.plus(-factor, &Affine::atom(atom))?.plus(factor, &self.range_end(atom, side))?,
            };
        }
        let graph = &self.builder.graph;
        let whole = limit.range(graph).hull(graph.range(inner));
        if !whole.fits(Scalar::I64) || op == Binary::Mul && !whole.times(graph.range(outer)).fits(Scalar::I64) {
            return None;
        }
        let limit = self.builder.sum(&limit, Scalar::I64);
        let result = self.builder.binary(op, limit, outer);
        Some((self.builder.graph.exact_affine(result), provided))
    }

    /// `goal <= 0` as a comparison whose sides cannot wrap.
    fn as_condition(&mut self, goal: &Affine) -> Value {
        let side = |sign: i64, constant: i128| {
            let terms = goal.terms.iter().filter(|(_, factor)| factor.signum() == sign);
            Affine { terms: terms.map(|(atom, factor)| (*atom, factor.abs())).collect(), constant }
        };
        for (left, right) in [(side(1, goal.constant), side(-1, 0)), (side(1, 0), side(-1, -goal.constant))] {
            if [&left, &right].iter().all(|side| side.range(&self.builder.graph).fits(Scalar::I64)) {
                let [left, right] = [left, right].map(|side| self.builder.sum(&side, Scalar::I64));
                return self.builder.compare(Compare::Le, left, right);
            }
        }
        self.builder.bool(false)
    }
}
