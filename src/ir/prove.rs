//! Proves conditions from what a [`Builder`] knows, or finds a simpler condition that is enough for them.
//!
//! A comparison becomes "this sum is at most zero". The innermost atom of the sum is replaced by a bound on it, taken
//! from a fact or from what the atom is, until the sum is plainly at most zero or holds only *given* atoms. All sums
//! here are true integers: a value takes part as a sum only where its range shows that nothing wrapped.

use super::{Builder, Form, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};

/// How many sums and conditions one question may look at.
const BUDGET: u32 = 160;
/// How many different conditions are offered for one sum.
const MAX_ALTERNATIVES: usize = 2;

/// The values that a sufficient condition may use.
#[derive(Clone, Copy, PartialEq)]
pub enum Given {
    Nothing,
    /// Those that the host can compute.
    Launch,
    /// Those that exist before the list of this number is opened.
    Outside(u32),
}

struct Prover<'b> {
    builder: &'b mut Builder,
    given: Given,
    budget: u32,
}

/// A sum that is at most zero, provided a condition holds.
type Bound = (Form, Value);

impl Builder {
    pub(super) fn proves(&mut self, test: Value, truth: bool) -> bool {
        let condition = self.sufficient(test, truth, Given::Nothing);
        self.graph.constant(condition) == Some(1)
    }

    /// A `bool` made of given values. Where it is true, `test` is `truth` here.
    pub fn sufficient(&mut self, test: Value, truth: bool, given: Given) -> Value {
        Prover { builder: self, given, budget: BUDGET }.holds(test, truth)
    }
}

impl Prover<'_> {
    fn is_given(&self, value: Value) -> bool {
        match self.given {
            Given::Nothing => false,
            Given::Launch => self.builder.graph.is_invariant(value),
            Given::Outside(list) => self.builder.home(value).is_some_and(|home| home < list),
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

    fn holds(&mut self, test: Value, truth: bool) -> Value {
        let graph = &self.builder.graph;
        if let Some(known) = self.builder.truth(test) {
            return self.builder.bool(known == truth);
        } else if self.is_given(test) {
            return if truth { test } else { self.builder.not(test) };
        }
        match (graph.op(test), truth) {
            _ if !self.spend() => self.builder.bool(false),
            (Op::Unary(Unary::Not, inner), _) => self.holds(inner, !truth),
            (Op::Binary(op @ (Binary::And | Binary::Or), a, b), _) => {
                let first = self.holds(a, truth);
                if (op == Binary::And) == truth {
                    self.both(first, |own| own.holds(b, truth))
                } else {
                    self.either(first, |own| own.holds(b, truth))
                }
            }
            (Op::Below(a, b), true) => {
                // If the sum that `a` is, wrapped or not, lies in the range, then `a` is that sum.
                let (sum, exact) = (self.builder.graph.form(a), self.builder.graph.exact_form(a));
                let first = self.within(&sum, b);
                if sum == exact { first } else { self.either(first, |own| own.within(&exact, b)) }
            }
            (Op::Compare(op, a, b), _) if self.builder.graph.ty(a).is_int() => {
                match if truth { op } else { op.negated() } {
                    op @ (Compare::Lt | Compare::Le) => self.ordered(a, (op == Compare::Lt).into(), b),
                    op @ (Compare::Gt | Compare::Ge) => self.ordered(b, (op == Compare::Gt).into(), a),
                    Compare::Eq => {
                        let first = self.ordered(a, 0, b);
                        self.both(first, |own| own.ordered(b, 0, a))
                    }
                    Compare::Ne => {
                        let first = self.ordered(b, 1, a);
                        self.either(first, |own| own.ordered(a, 1, b))
                    }
                }
            }
            _ => self.builder.bool(false),
        }
    }

    fn within(&mut self, sum: &Form, end: Value) -> Value {
        let first = self.at_most_zero(sum.times(-1));
        self.both(first, |own| {
            own.at_most_zero(sum.minus(&own.builder.graph.exact_form(end)).map(|form| form.shifted(1)))
        })
    }

    /// `a + gap <= b`.
    fn ordered(&mut self, a: Value, gap: i128, b: Value) -> Value {
        let graph = &self.builder.graph;
        self.at_most_zero(graph.exact_form(a).minus(&graph.exact_form(b)).map(|form| form.shifted(gap)))
    }

    fn at_least(&mut self, value: Value, least: i128) -> Value {
        self.at_most_zero(self.builder.graph.exact_form(value).times(-1).map(|form| form.shifted(least)))
    }

    fn at_most_zero(&mut self, goal: Option<Form>) -> Value {
        let Some(goal) = goal.map(Form::tightened) else { return self.builder.bool(false) };
        let range = goal.range(&self.builder.graph);
        let Some(atom) =
            self.builder.innermost_atom(&goal).filter(|_| range.low <= 0 && range.high > 0 && self.spend())
        else {
            return self.builder.bool(range.high <= 0);
        };
        if self.is_given(atom) {
            let given = std::mem::replace(&mut self.given, Given::Nothing);
            let proved = self.at_most_zero(Some(goal.clone()));
            self.given = given;
            return self.either(proved, |own| own.as_condition(&goal));
        }
        let factor = goal.factor(atom);
        let mut found = self.by_cases(&goal, atom);
        let mut alternatives = usize::from(!self.is(found, false));
        for (bound, provided) in self.bounds(atom, factor > 0) {
            if self.is(found, true) || alternatives >= MAX_ALTERNATIVES {
                break;
            }
            // `own * goal` is below `own` if what is left of it without the bound is.
            let own = bound.factor(atom).abs();
            let rest = goal.times(own).and_then(|scaled| scaled.plus(-factor.abs(), &bound));
            let condition =
                self.both(provided, |prover| prover.at_most_zero(rest.map(|rest| rest.shifted(1 - i128::from(own)))));
            alternatives += usize::from(!self.is(condition, false));
            found = self.builder.or(found, condition);
        }
        if self.is(found, false) {
            let (rest, end) = (goal.plus(-factor, &Form::atom(atom)), self.range_end(atom, factor > 0));
            found = self.at_most_zero(rest.and_then(|rest| rest.plus(factor, &end)));
        }
        found
    }

    fn range_end(&self, atom: Value, upper: bool) -> Form {
        let range = self.builder.graph.range(atom);
        Form::constant(if upper { range.high } else { range.low })
    }

    /// Proves the goal for each of the two values that `atom` may be.
    fn by_cases(&mut self, goal: &Form, atom: Value) -> Value {
        let factor = goal.factor(atom);
        let (test, a, b) = match self.builder.graph.op(atom) {
            Op::Select(test, a, b) => (Some(test), a, b),
            Op::Binary(Binary::Max, a, b) if factor > 0 => (None, a, b),
            Op::Binary(Binary::Min, a, b) if factor < 0 => (None, a, b),
            _ => return self.builder.bool(false),
        };
        let case = |own: &mut Self, value: Value, truth: bool| {
            let facts = own.builder.facts.len();
            test.into_iter().for_each(|test| own.builder.assume_order_of(test, truth));
            let rest = goal.plus(-factor, &Form::atom(atom));
            let condition =
                own.at_most_zero(rest.and_then(|rest| rest.plus(factor, &own.builder.graph.exact_form(value))));
            own.builder.facts.truncate(facts);
            condition
        };
        let first = case(self, a, true);
        self.both(first, |own| case(own, b, false))
    }

    /// The bounds on one side of an atom: the facts about it, newest first, and then what its operation gives.
    fn bounds(&mut self, atom: Value, upper: bool) -> Vec<Bound> {
        let always = self.builder.bool(true);
        let about =
            self.builder.facts.iter().rev().filter(|(own, fact)| *own == atom && (fact.factor(atom) > 0) == upper);
        let mut bounds: Vec<Bound> = about.map(|(_, fact)| (fact.clone(), always)).collect();
        let Op::Binary(op, a, b) = self.builder.graph.op(atom) else { return bounds };
        let [left, right] = [a, b].map(|operand| self.builder.graph.exact_form(operand));
        let ty = self.builder.graph.ty(atom);
        // `scale * atom` is on the asked side of `limit + slack`.
        let mut add = |scale: i64, limit: &Form, slack: i128, provided: Value| {
            let excess =
                Form::atom(atom).times(scale).and_then(|scaled| scaled.minus(limit)).map(|form| form.shifted(-slack));
            bounds.extend(excess.and_then(|form| form.times(if upper { 1 } else { -1 })).map(|form| (form, provided)));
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
                add(1, &left, 0, self.both(positive, |own| own.at_least(a, 0)));
            }
            (Binary::Rem, _) => add(1, &Form::default(), 0, self.at_least(a, 0)),
            (Binary::And, _) => {
                for (operand, form) in [(b, &right), (a, &left)] {
                    add(1, &if upper { form.clone() } else { Form::default() }, 0, self.at_least(operand, 0));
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
        let is_outer = |own: &Self, value: Value| own.is_given(value) || own.builder.graph.is_invariant(value);
        if !is_outer(self, outer) || is_outer(self, inner) {
            return None;
        }
        let mut provided = self.at_least(outer, (op == Binary::Div).into());
        let mut limit = self.builder.graph.exact_form(inner);
        while let Some(atom) = self.builder.innermost_atom(&limit).filter(|atom| !is_outer(self, *atom)) {
            let factor = limit.factor(atom);
            let side = (factor > 0) == upper;
            let bounds = if self.spend() { self.bounds(atom, side) } else { return None };
            limit = match bounds.into_iter().find(|(bound, _)| bound.factor(atom).abs() == 1) {
                Some((bound, also)) => {
                    provided = self.builder.and(provided, also);
                    limit.plus(-factor * bound.factor(atom), &bound)?
                }
                None => limit.plus(-factor, &Form::atom(atom))?.plus(factor, &self.range_end(atom, side))?,
            };
        }
        let graph = &self.builder.graph;
        let whole = limit.range(graph).hull(graph.range(inner));
        if !whole.fits(Scalar::I64) || op == Binary::Mul && !whole.times(graph.range(outer)).fits(Scalar::I64) {
            return None;
        }
        let limit = self.builder.sum(&limit, Scalar::I64);
        let result = self.builder.binary(op, limit, outer);
        Some((self.builder.graph.exact_form(result), provided))
    }

    /// `goal <= 0` as a comparison whose sides cannot wrap.
    fn as_condition(&mut self, goal: &Form) -> Value {
        let side = |sign: i64, constant: i128| {
            let terms = goal
                .terms
                .iter()
                .filter(|(_, factor)| factor.signum() == sign)
                .map(|(atom, factor)| (*atom, factor.abs()));
            Form { terms: terms.collect(), constant }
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
