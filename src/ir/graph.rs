//! Values: what each is computed from, its type, and what is known of it wherever it exists.

use super::{Form, Interval};
use crate::check::native::Approximation;
use crate::types::arithmetic::{self, Binary, Compare, Unary};
use crate::types::{Scalar, cast};

/// Values are numbered in the order made, so an operand's number is less than its user's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    /// Its place in a table with an entry for each value.
    #[inline]
    pub fn at(self) -> usize {
        self.0 as usize
    }
}

/// Each means what `types::arithmetic` says. In a legal kernel a half float is only moved, selected, bitcast, and
/// cast to or from `f32`; and of the binary operations a `bool` takes only `And`, `Or` and `Xor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// In canonical form.
    Constant(u64),
    /// The launch's input of this number.
    Input(u32),
    /// The space or a statement gives it.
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
    /// Between a float and an integer of its size.
    Bitcast(Value),
    /// Of an `f32`, and only for `cuda`.
    Approximate(Approximation, Value),
}

impl Op {
    pub fn operands(self) -> impl Iterator<Item = Value> {
        match self {
            Op::Constant(_) | Op::Input(_) | Op::Bound => [None; 3],
            Op::Unary(_, a) | Op::Cast(a) | Op::Bitcast(a) | Op::Approximate(_, a) => [Some(a), None, None],
            Op::Binary(_, a, b) | Op::Compare(_, a, b) | Op::Below(a, b) => [Some(a), Some(b), None],
            Op::Fma(a, b, c) | Op::Select(a, b, c) => [Some(a), Some(b), Some(c)],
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
            Op::Input(_) | Op::Bound | Op::Approximate(..) => 0,
            Op::Unary(op, a) => arithmetic::unary(op, ty, bits(a)),
            Op::Binary(op, a, b) => arithmetic::binary(op, ty, bits(a), bits(b)),
            Op::Compare(op, a, b) => arithmetic::compare(op, from, bits(a), bits(b)).into(),
            Op::Below(a, b) => (bits(a) < bits(b)).into(),
            Op::Fma(a, b, c) => arithmetic::fma(ty, bits(a), bits(b), bits(c)),
            Op::Select(test, a, b) => bits(if bits(test) != 0 { a } else { b }),
            Op::Cast(a) => cast(from, ty, bits(a)),
            Op::Bitcast(a) => ty.wrap(bits(a)),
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
    /// `None` if it is no sum of other values.
    pub form: Option<Box<Form>>,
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
        let mut needed = vec![false; self.len()];
        roots.iter().for_each(|value| needed[value.at()] = true);
        for value in self.values().rev() {
            if needed[value.at()] {
                self.op(value).operands().for_each(|operand| needed[operand.at()] = true);
            }
        }
        self.values().filter(|value| needed[value.at()]).collect()
    }

    #[inline]
    pub fn op(&self, value: Value) -> Op {
        self.nodes[value.at()].op
    }

    #[inline]
    pub fn ty(&self, value: Value) -> Scalar {
        self.nodes[value.at()].ty
    }

    /// The type of its first operand, or its own if it has none.
    pub fn operand_type(&self, value: Value) -> Scalar {
        self.ty(self.op(value).operands().next().unwrap_or(value))
    }

    pub fn range(&self, value: Value) -> Interval {
        self.nodes[value.at()].range
    }

    /// Whether it is the same throughout a launch, and the host can compute it.
    pub fn is_invariant(&self, value: Value) -> bool {
        self.nodes[value.at()].invariant
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        if let Op::Constant(bits) = self.op(value) { Some(bits) } else { None }
    }

    /// The number that an integer constant is.
    pub fn number(&self, value: Value) -> Option<i128> {
        self.constant(value).map(|bits| self.ty(value).to_int(bits))
    }

    /// A sum that equals an integer, modulo 2 to the power of its width.
    pub fn form(&self, value: Value) -> Form {
        match (&self.nodes[value.at()].form, self.number(value)) {
            (_, Some(number)) => Form::constant(number),
            (Some(form), _) => (**form).clone(),
            (None, None) => Form::atom(value),
        }
    }

    /// A sum that equals an integer exactly.
    pub fn exact_form(&self, value: Value) -> Form {
        let form = self.form(value);
        if form.range(self).fits(self.ty(value)) { form } else { Form::atom(value) }
    }
}
