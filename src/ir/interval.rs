//! Interval arithmetic, for the ranges of integer values.

use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

impl Interval {
    pub const fn new(low: i128, high: i128) -> Interval {
        Interval { low, high }
    }

    pub const fn exactly(number: i128) -> Interval {
        Interval::new(number, number)
    }

    /// The range of an integer type. For a float it means nothing.
    pub fn of(ty: Scalar) -> Interval {
        let (low, high) = ty.int_range();
        Interval { low, high }
    }

    pub fn within(self, other: Interval) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    pub fn fits(self, ty: Scalar) -> bool {
        self.within(Interval::of(ty))
    }

    pub fn hull(self, other: Interval) -> Interval {
        Interval::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// The intersection. An empty one means that the value is never computed, and then either range is right.
    pub fn meet(self, other: Interval) -> Interval {
        let both = Interval::new(self.low.max(other.low), self.high.min(other.high));
        if both.low <= both.high { both } else { self }
    }

    fn corners(self, other: Interval, op: impl Fn(i128, i128) -> i128) -> Interval {
        let edge = |a: i128| Interval::exactly(op(a, other.low)).hull(Interval::exactly(op(a, other.high)));
        edge(self.low).hull(edge(self.high))
    }

    pub fn plus(self, other: Interval) -> Interval {
        Interval::new(self.low.saturating_add(other.low), self.high.saturating_add(other.high))
    }

    /// Products are capped far outside any type's range, so that sums of them cannot come back into one.
    pub fn times(self, other: Interval) -> Interval {
        const CAP: i128 = 1 << 120;
        let product = self.corners(other, i128::saturating_mul);
        if product.within(Interval::new(-CAP, CAP)) { product } else { Interval::new(-CAP, CAP) }
    }

    /// The results of `op` before they wrap to `ty`, where that is known.
    pub fn binary(op: Binary, ty: Scalar, a: Interval, b: Interval) -> Option<Interval> {
        let counts = b.within(Interval::new(0, i128::from(ty.bits()) - 1));
        let magnitude = |of: Interval| of.high.max(-of.low);
        let all_bits = |of: i128| ((of as u128 + 1).next_power_of_two() - 1) as i128;
        Some(match op {
            Binary::Add => a.plus(b),
            Binary::Sub => a.plus(Interval::new(-b.high, -b.low)),
            Binary::Mul => a.times(b),
            Binary::Div | Binary::Rem if b.low <= 0 && b.high >= 0 => {
                // Only a check that has passed lets a quotient be used, so division by zero need not count.
                let reach = if op == Binary::Rem { magnitude(a).min((magnitude(b) - 1).max(0)) } else { magnitude(a) };
                Interval::new(if a.low >= 0 && (op == Binary::Rem || b.low >= 0) { 0 } else { -reach }, reach)
            }
            Binary::Div => a.corners(b, |a, b| a / b),
            Binary::Rem => Interval::new(a.low.min(0).max(1 - magnitude(b)), a.high.max(0).min(magnitude(b) - 1)),
            Binary::And if a.low >= 0 && b.low >= 0 => Interval::new(0, a.high.min(b.high)),
            Binary::And if a.low >= 0 || b.low >= 0 => Interval::new(0, if a.low >= 0 { a.high } else { b.high }),
            Binary::And | Binary::Or | Binary::Xor => {
                let reach = all_bits(a.high.max(b.high).max(-1 - a.low).max(-1 - b.low));
                Interval::new(if a.low >= 0 && b.low >= 0 { 0 } else { -1 - reach }, reach)
            }
            Binary::Shl if counts => a.times(Interval::new(1 << b.low, 1 << b.high)),
            Binary::Shr if counts => a.corners(b, |a, b| a >> b),
            Binary::Shr => a.hull(Interval::exactly(0)),
            Binary::Min => Interval::new(a.low.min(b.low), a.high.min(b.high)),
            Binary::Max => Interval::new(a.low.max(b.low), a.high.max(b.high)),
            Binary::MulHi if a.low >= 0 && b.low >= 0 => Interval::new(0, a.high.min(b.high)),
            Binary::Shl | Binary::MulHi => return None,
        })
    }

    /// The outcome of comparing with zero, if it is the same throughout the interval.
    pub fn decide(self, op: Compare) -> Option<bool> {
        let holds = |op: Compare| match op {
            Compare::Eq => self.low == 0 && self.high == 0,
            Compare::Ne => self.low > 0 || self.high < 0,
            Compare::Lt => self.high < 0,
            Compare::Le => self.high <= 0,
            Compare::Gt => self.low > 0,
            Compare::Ge => self.low >= 0,
        };
        if holds(op) { Some(true) } else { holds(op.negated()).then_some(false) }
    }
}
