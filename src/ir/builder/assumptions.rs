//! What the branches, loops and checks around the current statement imply: the truth of conditions, and linear
//! constraints on integers.

use super::Builder;
use crate::ir::{Affine, Interval, Op, SMALL, Value};
use crate::types::arithmetic::{Binary, Compare, Unary};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// How many parts of a select's condition a proof by cases looks at.
const MAX_CONJUNCTS: usize = 16;

/// How many constraints on one side of an atom the prover sees, so that a proof's cost does not grow with the kernel.
const MAX_CONSTRAINTS: usize = 16;
/// The oldest come from the space and the loops, and are never dropped for newer ones.
const KEPT_CONSTRAINTS: usize = 4;

/// How many of the latest assumptions are searched for a check.
const RECENT_TRUTHS: usize = 64;

/// An atom, and whether it is bounded from above.
type Side = (Value, bool);
type Positions = SmallVec<[u32; 4]>;

/// A stack of affine expressions that are at most zero. Each is filed as a bound on its innermost atom.
#[derive(Default)]
pub struct Constraints {
    /// Each with the bounds that its side had before it.
    stack: Vec<(Affine, Side, Positions)>,
    bounds: FxHashMap<Side, Positions>,
}

impl Constraints {
    pub fn len(&self) -> usize {
        self.stack.len()
    }

    pub fn truncate(&mut self, len: usize) {
        self.bounds.extend(self.stack.drain(len..).rev().map(|(_, side, before)| (side, before)));
    }

    /// The newest come first.
    pub fn on(&self, side: Side) -> impl Iterator<Item = &Affine> {
        self.bounds.get(&side).into_iter().flatten().rev().map(|position| &self.stack[*position as usize].0)
    }

    fn push(&mut self, atom: Value, new: Affine) {
        let side = (atom, new.factor(atom) > 0);
        let bounds = self.bounds.entry(side).or_default();
        let before = bounds.clone();
        if bounds.len() == MAX_CONSTRAINTS {
            let is_implied = |old: &Affine| old.terms == new.terms && old.constant <= new.constant;
            bounds.retain(|position| !is_implied(&self.stack[*position as usize].0));
        }
        if bounds.len() == MAX_CONSTRAINTS {
            bounds.remove(KEPT_CONSTRAINTS);
        }
        bounds.push(self.stack.len() as u32);
        self.stack.push((new, side, before));
    }
}

impl Builder {
    pub(super) fn mark(&self) -> (usize, usize) {
        (self.constraints.len(), self.truth_order.len())
    }

    pub(super) fn forget_since(&mut self, (constraints, truths): (usize, usize)) {
        self.constraints.truncate(constraints);
        for value in self.truth_order.drain(truths..) {
            self.truths.remove(&value);
        }
    }

    /// Forgets all that has been assumed.
    pub fn forget_all(&mut self) {
        self.forget_since((0, 0));
    }

    /// The value of a `bool`, if it is constant or has been assumed.
    pub fn truth(&self, value: Value) -> Option<bool> {
        self.graph.constant(value).map(|bits| bits != 0).or_else(|| self.truths.get(&value).copied())
    }

    /// Whether a recent check has shown that an `i64` fits an `i32`, by testing it plus a constant.
    pub fn is_checked_to_be_small(&self, value: Value) -> bool {
        let (graph, own) = (&self.graph, self.graph.affine(value));
        self.truth_order.iter().rev().take(RECENT_TRUTHS).filter(|test| self.truths[test]).any(|test| {
            let Op::Below(index, extent) = graph.op(*test) else { return false };
            let gap = graph.affine(index).minus(&own).filter(|gap| gap.terms.is_empty());
            graph.ty(index) == graph.ty(value)
                && graph.range(extent).within(Interval::new(0, SMALL))
                && gap.is_some_and(|gap| gap.constant.abs() < SMALL)
        })
    }

    /// Assumes that `a + gap <= b` for the rest of the current list.
    pub fn assume_order(&mut self, a: Value, gap: i128, b: Value) {
        if self.optimising
            && let Some(difference) = self.graph.exact_affine(a).minus(&self.graph.exact_affine(b))
            && let Some(innermost) = self.innermost_atom(&difference)
        {
            self.constraints.push(innermost, difference.shifted(gap).tightened());
        }
    }

    /// Assumes the value of a `bool` for the rest of the current list.
    pub fn assume(&mut self, test: Value, truth: bool) {
        let mut pending = vec![(test, truth)];
        while let Some((test, truth)) = pending.pop() {
            if !self.optimising || self.truth(test).is_some() {
                continue;
            }
            self.truths.insert(test, truth);
            self.truth_order.push(test);
            match (self.graph.op(test), truth) {
                (Op::Unary(Unary::Not, inner), _) => pending.push((inner, !truth)),
                (Op::Binary(Binary::And, a, b), true) | (Op::Binary(Binary::Or, a, b), false) => {
                    pending.extend([(a, truth), (b, truth)])
                }
                (Op::Below(a, b), true) => {
                    let zero = self.constant(self.graph.ty(a), 0);
                    self.assume_order(zero, 0, a);
                    self.assume_order(a, 1, b);
                }
                (Op::Compare(op, a, b), _) if self.graph.ty(a).is_int() => {
                    self.assume_comparison(if truth { op } else { op.negated() }, a, b)
                }
                _ => {}
            }
        }
    }

    /// Assumes only the constraints that orderings of integers in `test` give.
    pub(in crate::ir) fn assume_order_of(&mut self, test: Value, truth: bool) {
        let (mut pending, mut budget) = (vec![(test, truth)], 0..MAX_CONJUNCTS);
        while let Some(((test, truth), _)) = pending.pop().zip(budget.next()) {
            match (self.graph.op(test), truth) {
                (Op::Unary(Unary::Not, inner), _) => pending.push((inner, !truth)),
                (Op::Binary(Binary::And, a, b), true) | (Op::Binary(Binary::Or, a, b), false) => {
                    pending.extend([(a, truth), (b, truth)])
                }
                (Op::Compare(op @ (Compare::Lt | Compare::Le), a, b), _) if self.graph.ty(a).is_int() => {
                    self.assume_comparison(if truth { op } else { op.negated() }, a, b)
                }
                _ => {}
            }
        }
    }

    fn assume_comparison(&mut self, op: Compare, a: Value, b: Value) {
        match op {
            Compare::Lt | Compare::Le => self.assume_order(a, (op == Compare::Lt).into(), b),
            Compare::Gt | Compare::Ge => self.assume_order(b, (op == Compare::Gt).into(), a),
            Compare::Eq => [(a, b), (b, a)].into_iter().for_each(|(low, high)| self.assume_order(low, 0, high)),
            Compare::Ne => {
                for (low, high) in [(a, b), (b, a)] {
                    let ordered = self.compare(Compare::Le, low, high);
                    if self.decide(ordered) == Some(true) {
                        self.assume_order(low, 1, high);
                    }
                }
            }
        }
    }

    /// The value of a `bool`, if it can be proved here.
    pub fn decide(&mut self, test: Value) -> Option<bool> {
        let proved = |builder: &mut Builder| {
            [false, true].into_iter().find(|truth| builder.optimising && builder.proves(test, *truth))
        };
        self.truth(test).or_else(|| proved(self))
    }
}
