//! Finds the varying indices that are linear away from the borders, such as clamped and wrapped neighbours.
//!
//! ```text
//! load m0[max(j - 1, 0)]    →    if the group's first j is at least 1 { one vector from m0[j - 1] } else { a gather }
//! ```
//!
//! A few scalar tests thus part the interior from the borders, wherever the access stands.

use super::divergence::Divergence;
use super::shape::{Shape, extension};
use crate::ir::{Legal, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};
use std::cell::Cell;

/// How many values the search for one index may visit.
const BUDGET: u32 = 96;

/// How scalar code finds the first lane of a value, in a group in which the lanes are `stride` apart.
pub struct Ramp {
    pub value: Value,
    pub stride: i64,
    pub step: Step,
}

pub enum Step {
    /// It is linear in every group.
    Linear,
    /// The value's own operation, on these operands.
    Arithmetic(Vec<Ramp>),
    /// The first of these whose guard holds.
    Cases(Vec<(Guard, Ramp)>),
    /// The remainder by a uniform divisor, if no lane reaches the next multiple.
    Remainder(Box<Ramp>, Value),
    /// The low bits that a constant selects, if no lane carries out of them.
    LowBits(Box<Ramp>, u64),
}

/// What must hold of every lane.
pub enum Guard {
    Uniform(Value, bool),
    /// The ramp stands so to a uniform bound.
    Order(Ramp, Compare, Value),
    All(Vec<Guard>),
    Any(Vec<Guard>),
}

impl Ramp {
    pub fn of(kernel: &Legal, divergence: &Divergence, index: Value) -> Option<Ramp> {
        Search { kernel, divergence, budget: Cell::new(BUDGET) }.ramp(index)
    }

    /// Adds the linear values that it is computed from.
    pub fn inputs(&self, inputs: &mut Vec<Value>) {
        match &self.step {
            Step::Linear => inputs.push(self.value),
            Step::Arithmetic(operands) => operands.iter().for_each(|operand| operand.inputs(inputs)),
            Step::Cases(cases) => {
                cases.iter().for_each(|(guard, ramp)| _ = (guard.inputs(inputs), ramp.inputs(inputs)))
            }
            Step::Remainder(whole, divisor) => _ = (whole.inputs(inputs), inputs.push(*divisor)),
            Step::LowBits(whole, _) => whole.inputs(inputs),
        }
    }

    /// If it is a uniform number plus one of two linear values a constant apart: the select between them, and how far
    /// its first arm is after its second.
    pub fn fork(&self, kernel: &Legal) -> Option<(Value, i64)> {
        let graph = &kernel.graph;
        match (&self.step, graph.op(self.value)) {
            (Step::Cases(cases), Op::Select(test, a, b)) => {
                let is_linear = cases.len() == 2 && cases.iter().all(|(_, arm)| matches!(arm.step, Step::Linear));
                let distance = graph.affine(a).minus(&graph.affine(b)).filter(|it| is_linear && it.terms.is_empty())?;
                Some((test, i64::try_from(distance.constant).ok()?))
            }
            (Step::Arithmetic(operands), Op::Cast(_) | Op::Binary(Binary::Add, ..)) => {
                operands.iter().find(|operand| operand.stride != 0)?.fork(kernel)
            }
            (Step::Arithmetic(operands), Op::Binary(Binary::Sub, ..)) => operands[0].fork(kernel),
            _ => None,
        }
    }
}

impl Guard {
    fn inputs(&self, inputs: &mut Vec<Value>) {
        match self {
            Guard::Uniform(test, _) => inputs.push(*test),
            Guard::Order(ramp, _, bound) => _ = (ramp.inputs(inputs), inputs.push(*bound)),
            Guard::All(guards) | Guard::Any(guards) => guards.iter().for_each(|guard| guard.inputs(inputs)),
        }
    }
}

struct Search<'a> {
    kernel: &'a Legal,
    divergence: &'a Divergence,
    budget: Cell<u32>,
}

impl Search<'_> {
    fn spend(&self) -> Option<()> {
        self.budget.get().checked_sub(1).map(|left| self.budget.set(left))
    }

    fn is_uniform(&self, value: Value) -> bool {
        self.divergence.shape(value).is_uniform()
    }

    /// The operand that is not uniform and then the one that is, and whether that swaps them.
    fn sides(&self, a: Value, b: Value) -> Option<(Value, Value, bool)> {
        if self.is_uniform(b) { Some((a, b, false)) } else { self.is_uniform(a).then_some((b, a, true)) }
    }

    fn ramp(&self, value: Value) -> Option<Ramp> {
        self.spend()?;
        let graph = &self.kernel.graph;
        let (op, ty) = (graph.op(value), graph.ty(value));
        let rising = |whole: Value| self.ramp(whole).filter(|ramp| ramp.stride > 0).map(Box::new);
        let (stride, step) = match op {
            _ if !ty.is_int() || ty.size() < 4 => return None,
            _ if let Some(stride) = self.divergence.shape(value).stride() => (stride, Step::Linear),
            _ if let Some([whole, divisor]) = self.kernel.remainder(value) => {
                let whole = rising(whole).filter(|_| self.is_uniform(divisor))?;
                (whole.stride, Step::Remainder(whole, divisor))
            }
            Op::Binary(Binary::And, whole, mask) => {
                let mask = graph.number(mask).filter(|mask| *mask > 0 && mask & (mask + 1) == 0)?;
                let whole = rising(whole)?;
                (whole.stride, Step::LowBits(whole, mask as u64))
            }
            Op::Cast(a) => {
                let inner = self.ramp(a)?;
                let shape = Shape::Linear { stride: inner.stride, zeros: 0 };
                let extends = || extension(graph, a, shape, self.divergence.lanes) == Some(graph.ty(a));
                (ty.size() <= graph.ty(a).size() || extends()).then_some(())?;
                (inner.stride, Step::Arithmetic(vec![inner]))
            }
            Op::Binary(kind @ (Binary::Add | Binary::Sub | Binary::Mul), a, b) => {
                self.sides(a, b)?;
                let (left, right) = (self.ramp(a)?, self.ramp(b)?);
                let stride = match kind {
                    Binary::Add => left.stride + right.stride,
                    Binary::Sub => left.stride - right.stride,
                    _ => left.stride.checked_mul(graph.number(b)?.try_into().ok()?)?,
                };
                (stride, Step::Arithmetic(vec![left, right]))
            }
            Op::Binary(kind @ (Binary::Min | Binary::Max), a, b) => {
                let (inner, bound, _) = self.sides(a, b)?;
                let order = if kind == Binary::Min { Compare::Le } else { Compare::Ge };
                let (guard, inner) = (Guard::Order(self.ramp(inner)?, order, bound), self.ramp(inner)?);
                (inner.stride, Step::Cases(vec![(guard, inner)]))
            }
            Op::Select(test, a, b) => {
                let case = |(arm, wanted): (Value, bool)| {
                    let arm = self.ramp(arm).filter(|arm| arm.stride != 0)?;
                    Some((self.guard(test, wanted)?, arm))
                };
                let mut cases: Vec<_> = [(a, true), (b, false)].into_iter().filter_map(case).collect();
                let stride = cases.first()?.1.stride;
                cases.retain(|(_, arm)| arm.stride == stride);
                (stride, Step::Cases(cases))
            }
            _ => return None,
        };
        Shape::linear(Some(stride), 0).stride().map(|stride| Ramp { value, stride, step })
    }

    fn guard(&self, test: Value, wanted: bool) -> Option<Guard> {
        self.spend()?;
        let graph = &self.kernel.graph;
        match graph.op(test) {
            _ if self.is_uniform(test) => Some(Guard::Uniform(test, wanted)),
            Op::Unary(Unary::Not, a) => self.guard(a, !wanted),
            Op::Binary(kind @ (Binary::And | Binary::Or), a, b) => {
                let guards = vec![self.guard(a, wanted)?, self.guard(b, wanted)?];
                Some(if (kind == Binary::And) == wanted { Guard::All(guards) } else { Guard::Any(guards) })
            }
            // A legal kernel compares `bool`s as numbers.
            Op::Compare(order @ (Compare::Eq | Compare::Ne), a, zero)
                if let (Op::Cast(flag), Some(0)) = (graph.op(a), graph.constant(zero))
                    && graph.ty(flag) == Scalar::Bool =>
            {
                self.guard(flag, wanted == (order == Compare::Ne))
            }
            Op::Compare(order, a, b) => {
                let (inner, bound, is_swapped) = self.sides(a, b)?;
                let order = if wanted { order } else { order.negated() };
                Some(Guard::Order(self.ramp(inner)?, if is_swapped { order.swapped() } else { order }, bound))
            }
            _ => None,
        }
    }
}
