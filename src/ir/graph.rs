//! The SSA values of a kernel: the operation, the type and the range of each.

use super::{Affine, For, Interval, Stmt};
use crate::check::native::Approximation;
use crate::diagnostic::{OrBug, bug};
use crate::types::arithmetic::{self, Binary, Compare, Unary};
use crate::types::{Scalar, cast, trip_count};
use rustc_hash::FxHashSet;

/// Values are numbered in the order made, so an operand's number is less than its user's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    /// Its place in a table with an entry for each value.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Each operation means what `types::arithmetic` says. Of the binary ones, a `bool` takes only `And`, `Or` and `Xor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The bits are in the canonical form of `Scalar::wrap`.
    Constant(u64),
    /// The launch's input of this number.
    Input(u32),
    /// It is not computed from other values: the space or a statement defines it.
    Bound,
    Unary(Unary, Value),
    /// Both operands have the result's type, a shift's count too.
    Binary(Binary, Value, Value),
    Compare(Compare, Value, Value),
    /// Whether `0 <= a < b`, for signed integers and a `b` that is not negative: one unsigned comparison.
    Below(Value, Value),
    Fma(Value, Value, Value),
    Select(Value, Value, Value),
    Cast(Value),
    /// Reinterprets a float as an integer of its size, or the reverse.
    Bitcast(Value),
    /// A GPU's approximate instruction, on an `f32`.
    Approximate(Approximation, Value),
    // These three equal their first operand, and state rules of differentiation. Every pass drops them.
    /// Its derivative is zero.
    Held(Value),
    /// Its derivative is that of the first operand, plus that of the second times the third.
    Slope(Value, Value, Value),
    /// A part of a call of `with_gradient`.
    Step(Stage, Value, Value),
}

/// A chain takes in the inputs of a [`Step`](super::Step) one by one, as second operands. Each result refers to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// The float at this offset of the argument.
    Argument(u32),
    /// Any other input, which may not vary.
    Input,
    /// The end of the chain of the step of this number.
    End(u32),
    /// The first operand is the float at this offset of the result.
    Result(u32),
}

impl Op {
    pub fn operands(self) -> impl Iterator<Item = Value> {
        match self {
            Op::Constant(_) | Op::Input(_) | Op::Bound => [None; 3],
            Op::Unary(_, a) | Op::Cast(a) | Op::Bitcast(a) | Op::Approximate(_, a) | Op::Held(a) => {
                [Some(a), None, None]
            }
            Op::Binary(_, a, b) | Op::Compare(_, a, b) | Op::Below(a, b) | Op::Step(_, a, b) => {
                [Some(a), Some(b), None]
            }
            Op::Fma(a, b, c) | Op::Select(a, b, c) | Op::Slope(a, b, c) => [Some(a), Some(b), Some(c)],
        }
        .into_iter()
        .flatten()
    }

    /// The same operation on other operands.
    pub fn map(self, mut new: impl FnMut(Value) -> Value) -> Op {
        match self {
            Op::Constant(_) | Op::Input(_) | Op::Bound => self,
            Op::Unary(op, a) => Op::Unary(op, new(a)),
            Op::Binary(op, a, b) => Op::Binary(op, new(a), new(b)),
            Op::Compare(op, a, b) => Op::Compare(op, new(a), new(b)),
            Op::Below(a, b) => Op::Below(new(a), new(b)),
            Op::Fma(a, b, c) => Op::Fma(new(a), new(b), new(c)),
            Op::Select(a, b, c) => Op::Select(new(a), new(b), new(c)),
            Op::Cast(a) => Op::Cast(new(a)),
            Op::Bitcast(a) => Op::Bitcast(new(a)),
            Op::Approximate(op, a) => Op::Approximate(op, new(a)),
            Op::Held(a) => Op::Held(new(a)),
            Op::Step(stage, a, b) => Op::Step(stage, new(a), new(b)),
            Op::Slope(a, b, c) => Op::Slope(new(a), new(b), new(c)),
        }
    }

    /// Whether the host can compute it from its operands.
    pub fn is_computable(self) -> bool {
        !matches!(self, Op::Input(_) | Op::Bound | Op::Approximate(..))
    }

    /// The result of a computable operation of type `ty`, whose first operand has type `from`.
    #[inline]
    pub fn evaluate(self, ty: Scalar, from: Scalar, bits: impl Fn(Value) -> u64) -> u64 {
        match self {
            Op::Constant(constant) => constant,
            Op::Input(_) | Op::Bound | Op::Approximate(..) => bug!("the host is asked to compute {self:?}"),
            Op::Unary(op, a) => arithmetic::unary(op, ty, bits(a)),
            Op::Binary(op, a, b) => arithmetic::binary(op, ty, bits(a), bits(b)),
            Op::Compare(op, a, b) => arithmetic::compare(op, from, bits(a), bits(b)).into(),
            Op::Below(a, b) => (bits(a) < bits(b)).into(),
            Op::Fma(a, b, c) => arithmetic::fma(ty, bits(a), bits(b), bits(c)),
            Op::Select(test, a, b) => bits(if bits(test) != 0 { a } else { b }),
            Op::Cast(a) => cast(from, ty, bits(a)),
            Op::Bitcast(a) => ty.wrap(bits(a)),
            Op::Held(a) | Op::Slope(a, ..) | Op::Step(_, a, _) => bits(a),
        }
    }
}

#[derive(Clone)]
pub(super) struct Node {
    pub op: Op,
    pub ty: Scalar,
    pub range: Interval,
    /// Whether it depends on inputs and constants alone.
    pub invariant: bool,
    /// The affine expression that it equals, unless it is an atom.
    pub affine: Option<Box<Affine>>,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub(super) nodes: Vec<Node>,
}

impl Graph {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// All values, in order. The kernel may use only some.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        (0..self.nodes.len() as u32).map(Value)
    }

    /// `roots` and all that they are computed from, in order.
    pub fn needed_for(&self, roots: &[Value]) -> Vec<Value> {
        let (mut needed, mut pending) = (FxHashSet::default(), roots.to_vec());
        while let Some(value) = pending.pop() {
            if needed.insert(value) {
                pending.extend(self.op(value).operands());
            }
        }
        let mut needed = Vec::from_iter(needed);
        needed.sort_unstable();
        needed
    }

    #[inline]
    pub fn op(&self, value: Value) -> Op {
        self.nodes[value.index()].op
    }

    #[inline]
    pub fn ty(&self, value: Value) -> Scalar {
        self.nodes[value.index()].ty
    }

    /// The type of its first operand, or its own if it has none.
    pub fn operand_type(&self, value: Value) -> Scalar {
        self.ty(self.op(value).operands().next().unwrap_or(value))
    }

    pub fn range(&self, value: Value) -> Interval {
        self.nodes[value.index()].range
    }

    /// Whether it is the same throughout a launch, and the host can compute it.
    pub fn is_invariant(&self, value: Value) -> bool {
        self.nodes[value.index()].invariant
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        if let Op::Constant(bits) = self.op(value) { Some(bits) } else { None }
    }

    /// The number that an integer constant is.
    pub fn number(&self, value: Value) -> Option<i128> {
        self.constant(value).map(|bits| self.ty(value).to_int(bits))
    }

    /// An affine expression that equals an integer value, modulo 2 to the power of its width.
    pub fn affine(&self, value: Value) -> Affine {
        match (&self.nodes[value.index()].affine, self.number(value)) {
            (_, Some(number)) => Affine::constant(number),
            (Some(affine), _) => (**affine).clone(),
            (None, None) => Affine::atom(value),
        }
    }

    /// An affine expression that equals an integer value exactly, with no wrapping.
    pub fn exact_affine(&self, value: Value) -> Affine {
        let affine = self.affine(value);
        if affine.range(self).fits(self.ty(value)) { affine } else { Affine::atom(value) }
    }

    /// The range of `a - b`, without wrapping.
    pub fn difference(&self, a: Value, b: Value) -> Interval {
        let (left, right) = (self.range(a), self.range(b));
        let plain = Interval::new(left.low - right.high, left.high - right.low);
        self.exact_affine(a).minus(&self.exact_affine(b)).map_or(plain, |affine| plain.meet(affine.range(self)))
    }

    /// The range of a loop's step, which is read as unsigned.
    pub fn step_range(&self, counted: &For) -> Interval {
        let Interval { low, high } = self.range(counted.step);
        if low < 0 { Interval::new(1, u64::MAX.into()) } else { Interval::new(low.max(1), high.max(1)) }
    }

    /// The fewest and the most iterations that a loop can have.
    pub fn trip_range(&self, counted: &For) -> Interval {
        let (distance, step) = (self.difference(counted.end, counted.start), self.step_range(counted));
        let trips = |distance, step| trip_count(0, distance, counted.inclusive, step).or_bug("a step is zero") as i128;
        Interval::new(trips(distance.low, step.high), trips(distance.high, step.low))
    }

    /// Whether a statement is a `For` that may have more than `trips` iterations.
    pub fn may_loop_beyond(&self, statement: &Stmt, trips: i128) -> bool {
        matches!(statement, Stmt::For(counted) if self.trip_range(counted).high > trips)
    }

    /// The bits of a computable value, given those of its operands.
    pub fn evaluate(&self, value: Value, bits: impl Fn(Value) -> u64) -> u64 {
        self.op(value).evaluate(self.ty(value), self.operand_type(value), bits)
    }
}
