//! How a value differs between the lanes of a group.

use crate::ir::{Graph, Interval, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};

/// No stride is greater, so a group's lanes span far less than an `i32` does.
const MAX_STRIDE: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Each active lane holds `base + stride * lane`, wrapped, and the base ends in `zeros` zero bits.
    /// Only an integer of 32 or 64 bits has a stride other than 0.
    Linear {
        stride: i64,
        zeros: u32,
    },
    Varying,
}

impl Shape {
    pub const UNIFORM: Shape = Shape::Linear { stride: 0, zeros: 0 };

    pub fn linear(stride: Option<i64>, zeros: u32) -> Shape {
        match stride {
            Some(stride) if stride.unsigned_abs() <= MAX_STRIDE => Shape::Linear { stride, zeros: zeros.min(64) },
            _ => Shape::Varying,
        }
    }

    /// The shape of consecutive numbers from a multiple of `lanes`.
    pub fn counting(lanes: usize) -> Shape {
        Shape::Linear { stride: i64::from(lanes > 1), zeros: lanes.trailing_zeros() }
    }

    pub fn stride(self) -> Option<i64> {
        if let Shape::Linear { stride, .. } = self { Some(stride) } else { None }
    }

    fn zeros(self) -> u32 {
        if let Shape::Linear { zeros, .. } = self { zeros } else { 0 }
    }

    /// Whether the base has none of these bits.
    pub fn lacks_bits(self, bits: u64) -> bool {
        u64::BITS - bits.leading_zeros() <= self.zeros()
    }

    pub fn is_uniform(self) -> bool {
        self.stride() == Some(0)
    }

    /// The shape of what is, for the whole group, either one or the other.
    pub fn join(self, other: Shape) -> Shape {
        Shape::linear(self.stride().filter(|_| self.stride() == other.stride()), self.zeros().min(other.zeros()))
    }

    pub fn plus(self, factor: i64, other: Shape) -> Shape {
        let stride = self.stride().zip(other.stride()).map(|(a, b)| a + factor * b);
        Shape::linear(stride, self.zeros().min(other.zeros()))
    }

    fn times(self, factor: i64) -> Shape {
        let stride = self.stride().and_then(|stride| stride.checked_mul(factor));
        Shape::linear(stride, self.zeros() + factor.trailing_zeros())
    }

    /// The number of low bits in which the lanes differ, if they agree in all the others.
    fn low_bits(self, lanes: usize) -> Option<u32> {
        let stride = u64::try_from(self.stride()?).ok()?;
        Some((stride * lanes as u64).next_power_of_two().trailing_zeros()).filter(|bits| *bits <= self.zeros())
    }

    /// Whether every lane is on the same side of `bound`: below it, or not.
    pub fn is_on_one_side(self, bound: Shape, lanes: usize) -> bool {
        bound.is_uniform() && self.low_bits(lanes).is_some_and(|bits| bits <= bound.zeros())
    }
}

/// The type as which to extend the base of a linear 32-bit `value`, so that it stays linear in 64 bits.
/// The first lane may be idle, and then the base is outside the value's range.
pub fn extension(graph: &Graph, value: Value, shape: Shape, lanes: usize) -> Option<Scalar> {
    let reach = -i128::from(shape.stride()?) * (lanes as i128 - 1);
    let bases = graph.range(value).plus(Interval::new(reach.min(0), reach.max(0)));
    if shape.low_bits(lanes).is_some() {
        return Some(graph.ty(value));
    }
    [graph.ty(value), Scalar::I32].into_iter().find(|ty| bases.fits(*ty))
}

/// The shape of a computed value, given those of its operands.
pub fn shape_of(graph: &Graph, value: Value, shapes: &[Shape], lanes: usize) -> Shape {
    let (op, ty) = (graph.op(value), graph.ty(value));
    let shape = |operand: Value| shapes[operand.index()];
    let uniform = op.operands().all(|operand| shape(operand).is_uniform());
    let counts = ty.is_int() && ty.size() >= 4;
    let found = match op {
        Op::Constant(bits) if counts => Shape::linear(Some(0), bits.trailing_zeros()),
        Op::Unary(Unary::Neg, a) if counts => shape(a).times(-1),
        Op::Binary(op, a, b) if counts => binary(graph, op, a, b, shapes, lanes),
        Op::Select(test, a, b) if shape(test).is_uniform() => shape(a).join(shape(b)),
        Op::Cast(a) if counts && graph.ty(a).is_int() => {
            let stays = ty.size() <= graph.ty(a).size() || extension(graph, a, shape(a), lanes).is_some();
            if stays { shape(a) } else { Shape::Varying }
        }
        Op::Below(a, b) if shape(a).is_on_one_side(shape(b), lanes) => Shape::UNIFORM,
        Op::Compare(op, a, b) if graph.ty(a).is_int() => {
            // `a <= 31` parts the lanes where `a < 32` does.
            let next = |bound: Value| {
                Shape::linear(graph.constant(bound).map(|_| 0), graph.constant(bound).map_or(0, u64::trailing_ones))
            };
            let parts = |a: Value, bound: Shape| shape(a).is_on_one_side(bound, lanes);
            let agree = match op {
                Compare::Lt | Compare::Ge => parts(a, shape(b)) || parts(b, next(a)),
                Compare::Gt | Compare::Le => parts(b, shape(a)) || parts(a, next(b)),
                Compare::Eq | Compare::Ne => shape(a).plus(-1, shape(b)).is_uniform(),
            };
            if agree { Shape::UNIFORM } else { Shape::Varying }
        }
        _ => Shape::Varying,
    };
    if uniform && !found.is_uniform() { Shape::UNIFORM } else { found }
}

fn binary(graph: &Graph, op: Binary, a: Value, b: Value, shapes: &[Shape], lanes: usize) -> Shape {
    let commutes = matches!(op, Binary::Mul | Binary::And | Binary::Or | Binary::Xor);
    let swaps = commutes && (graph.constant(a).is_some() || !shapes[b.index()].is_uniform());
    let (a, b) = if swaps { (b, a) } else { (a, b) };
    let (left, right, ty) = (shapes[a.index()], shapes[b.index()], graph.ty(a));
    let count = graph.constant(b).map(|count| count as u32 & (ty.bits() - 1));
    let uniform = left.is_uniform() && right.is_uniform();
    let aligned = left.is_on_one_side(right, lanes);
    let low_bits = left.low_bits(lanes).unwrap_or(u32::MAX);
    match (op, graph.constant(b).zip(count)) {
        (Binary::Add, _) => left.plus(1, right),
        (Binary::Sub, _) => left.plus(-1, right),
        (Binary::Mul, Some((factor, _))) => left.times(factor as i64),
        (Binary::Mul, _) if uniform => Shape::linear(Some(0), left.zeros() + right.zeros()),
        (Binary::Shl, Some((_, count))) => left.times(1 << count),
        (Binary::Shl, _) if uniform => left,
        (Binary::Shr, Some((_, count))) if low_bits <= count => Shape::UNIFORM,
        (Binary::Div, _) if aligned && graph.range(a).low >= 0 => Shape::UNIFORM,
        (Binary::Rem, _) if aligned && graph.range(a).low >= 0 => left.plus(0, right),
        (Binary::And, _) if aligned => Shape::linear(Some(0), left.zeros().max(right.zeros())),
        (Binary::And, Some((mask, _))) if low_bits <= mask.trailing_ones() => left,
        (Binary::Or | Binary::Xor, _) if aligned => left.plus(0, right),
        (Binary::Min | Binary::Max, _) if uniform => left.join(right),
        _ => Shape::Varying,
    }
}

/// The stride that an index has in most groups, if it is a linear one that has been clamped or wrapped.
pub fn usual_stride(graph: &Graph, value: Value, shapes: &[Shape], depth: u32) -> Option<i64> {
    if let Some(stride) = shapes[value.index()].stride() {
        return Some(stride);
    }
    let depth = depth.checked_sub(1)?;
    let usual = |operand: Value| usual_stride(graph, operand, shapes, depth);
    match graph.op(value) {
        Op::Cast(a) if graph.ty(a).is_int() => usual(a),
        Op::Unary(Unary::Abs, a) => usual(a),
        Op::Binary(Binary::Add, a, b) => usual(a)?.checked_add(usual(b)?),
        Op::Binary(Binary::Sub, a, b) => usual(a)?.checked_sub(usual(b)?),
        // This is the quotient that a remainder by a uniform number takes away.
        Op::Binary(Binary::MulHi, ..) => Some(0),
        Op::Binary(Binary::Mul, a, b) if let Some(factor) = graph.constant(b) => usual(a)?.checked_mul(factor as i64),
        Op::Binary(Binary::Mul | Binary::Shr, a, b) => (usual(a)? == 0 && usual(b)? == 0).then_some(0),
        Op::Binary(Binary::Rem | Binary::And, a, b) if shapes[b.index()].is_uniform() => usual(a),
        Op::Binary(Binary::Min | Binary::Max, a, b) | Op::Select(_, a, b) => Some(usual(a)?.max(usual(b)?)),
        _ => None,
    }
}
