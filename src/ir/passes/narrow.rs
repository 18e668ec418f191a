//! The last pass: index arithmetic drops to 32 bits where ranges allow, and what back ends lack is spelled out.
//!
//! The low half of a sum or product depends only on the low halves of its operands. So a value that fits an `i32` can
//! be computed in 32 bits even if the steps towards it do not fit.

use super::halves::legal_value;
use crate::diagnostic::Result;
use crate::ir::{
    Address, Builder, For, Interval, Kernel, Legal, Op, Renaming, Rewrite, Space, Stmt, Value, copy_statement,
    copy_value,
};
use crate::types::Scalar::{self, I32, I64, U64};
use crate::types::arithmetic::{Binary, Compare, Unary};

struct Narrower<'k> {
    builder: Builder,
    renaming: Renaming<'k>,
    lows: Vec<Option<Value>>,
}

/// `a / b` for `i32`s that are not negative, as a product with a number that the host computes. With `2^s` the least
/// power of two that is not below `b`, it is `a * ceil(2^(31 + s) / b) / 2^(31 + s)` (Granlund and Montgomery, 1994).
fn divided_by_invariant(builder: &mut Builder, a: Value, b: Value) -> Value {
    let (divisor, width, one) = (builder.cast(b, U64), builder.constant(U64, 64), builder.constant(U64, 1 << 31));
    let below = builder.binary_by(Binary::Sub, divisor, 1);
    let zeros = builder.unary(Unary::LeadingZeros, below);
    let shift = builder.binary(Binary::Sub, width, zeros);
    let scale = builder.binary(Binary::Shl, one, shift);
    let rounded = builder.binary(Binary::Add, scale, below);
    let factor = builder.binary(Binary::Div, rounded, divisor);
    let [a, factor, shift] = [a, factor, shift].map(|value| builder.cast(value, Scalar::U32));
    let doubled = builder.binary_by(Binary::Shl, a, 1);
    let high = builder.binary(Binary::MulHi, doubled, factor);
    let quotient = builder.binary(Binary::Shr, high, shift);
    builder.cast(quotient, I32)
}

impl<'k> Narrower<'k> {
    fn fits(&self, old: Value) -> bool {
        self.renaming.from.graph.range(old).fits(I32)
    }

    /// The operation that gives the low half of an `i64` from those of its operands.
    fn low_op(&mut self, old: Value) -> Option<Op> {
        let graph = &self.renaming.from.graph;
        let is_short_count = |count: Value| graph.range(count).within(Interval::new(0, 31));
        let op = graph.op(old);
        let narrows = match op {
            _ if graph.is_invariant(old) => false,
            Op::Cast(a) if !graph.ty(a).is_float() => return Some(Op::Cast(self.value(a))),
            Op::Unary(Unary::Neg | Unary::Not, _) | Op::Select(..) => true,
            Op::Unary(Unary::Abs, a) => self.fits(a),
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::And | Binary::Or | Binary::Xor, ..) => true,
            Op::Binary(Binary::Shl, _, count) => is_short_count(count),
            Op::Binary(Binary::Shr, a, count) => self.fits(a) && is_short_count(count),
            Op::Binary(Binary::Div | Binary::Rem | Binary::Min | Binary::Max, a, b) => self.fits(a) && self.fits(b),
            _ => false,
        };
        narrows
            .then(|| op.map(|operand| if graph.ty(operand) == I64 { self.low(operand) } else { self.value(operand) }))
    }

    fn low(&mut self, old: Value) -> Value {
        self.lows[old.at()].unwrap_or_else(|| {
            let low = self.for_anywhere(|own| match own.low_op(old) {
                Some(op) => own.unsigned_where_cheaper(old, op, I32),
                None => {
                    let wide = own.value(old);
                    own.builder.cast(wide, I32)
                }
            });
            self.lows[old.at()] = Some(low);
            low
        })
    }

    /// `op`, which stands for `old`. Signs make a division dearer.
    fn unsigned_where_cheaper(&mut self, old: Value, op: Op, ty: Scalar) -> Value {
        let graph = &self.renaming.from.graph;
        let builder = &mut self.builder;
        match op {
            Op::Binary(kind @ (Binary::Div | Binary::Rem), a, b)
                if ty.is_int() && graph.op(old).operands().all(|own| graph.range(own).low >= 0) =>
            {
                match builder.graph.constant(b).filter(|divisor| divisor.is_power_of_two()) {
                    Some(divisor) if kind == Binary::Div => {
                        builder.binary_by(Binary::Shr, a, divisor.trailing_zeros().into())
                    }
                    Some(divisor) => builder.binary_by(Binary::And, a, (divisor - 1) as i64),
                    None if ty == I32 && builder.graph.is_invariant(b) && !builder.graph.is_invariant(a) => {
                        let quotient = divided_by_invariant(builder, a, b);
                        let whole = builder.binary(Binary::Mul, quotient, b);
                        if kind == Binary::Div { quotient } else { builder.binary(Binary::Sub, a, whole) }
                    }
                    None => {
                        let [a, b] = [a, b].map(|operand| builder.cast(operand, ty.unsigned()));
                        let result = builder.binary(kind, a, b);
                        builder.cast(result, ty)
                    }
                }
            }
            _ => legal_value(builder, op, ty),
        }
    }

    /// An `i32` that compares with `other` as `old` does.
    fn comparable(&mut self, old: Value, other: Value) -> Option<Value> {
        let (graph, all) = (&self.renaming.from.graph, Interval::of(I32));
        if self.fits(old) {
            return Some(self.low(old));
        }
        (graph.is_invariant(old) && graph.range(other).within(Interval::new(all.low + 1, all.high - 1))).then(|| {
            let wide = self.value(old);
            let capped = self.builder.binary_by(Binary::Min, wide, all.high as i64);
            let clamped = self.builder.binary_by(Binary::Max, capped, all.low as i64);
            self.builder.cast(clamped, I32)
        })
    }

    fn define_narrow(&mut self, old: Value, low: Value) {
        let wide = self.builder.cast(low, self.renaming.from.graph.ty(old));
        self.renaming.define(old, wide);
    }

    fn counted_loop(&mut self, counted: &'k For) {
        let graph = &self.renaming.from.graph;
        let mut header = self.header(counted);
        let beyond = graph.range(counted.end).high + graph.range(counted.step).high - i128::from(!counted.inclusive);
        let effects = self.effects(&counted.body);
        if counted.inclusive || beyond > Interval::of(I64).high {
            let (zero, one, rounds) = (self.builder.int(0), self.builder.int(1), self.rounds(&header));
            let round = self
                .builder
                .begin_for(For { start: zero, end: rounds, step: one, inclusive: false, ..header.clone() }, &effects);
            let index = self.builder.scaled_sum(round, header.step, header.start);
            self.renaming.define(counted.index, index);
        } else {
            if beyond <= Interval::of(I32).high
                && [counted.start, counted.end, counted.step].iter().all(|bound| self.fits(*bound))
            {
                [header.start, header.end, header.step] =
                    [counted.start, counted.end, counted.step].map(|bound| self.low(bound));
            }
            let index = self.builder.begin_for(header, &effects);
            self.define_narrow(counted.index, index);
        }
        self.list(&counted.body);
        self.builder.end_for();
    }

    /// How many rounds a loop has. One of more than an `i64` can count never ends anyway.
    fn rounds(&mut self, header: &For) -> Value {
        let builder = &mut self.builder;
        let runs = builder.compare(if header.inclusive { Compare::Le } else { Compare::Lt }, header.start, header.end);
        let distance = builder.binary(Binary::Sub, header.end, header.start);
        let distance = builder.binary_by(Binary::Sub, distance, (!header.inclusive).into());
        let [distance, step] = [distance, header.step].map(|value| builder.cast(value, U64));
        let further = builder.binary(Binary::Div, distance, step);
        let further = builder.binary_by(Binary::Min, further, i64::MAX - 1);
        let (further, zero) = (builder.cast(further, I64), builder.int(0));
        let rounds = builder.binary_by(Binary::Add, further, 1);
        builder.select(runs, rounds, zero)
    }
}

impl<'k> Rewrite<'k> for Narrower<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut Renaming<'k>) {
        (&mut self.builder, &mut self.renaming)
    }

    fn compute(&mut self, old: Value) -> Value {
        let graph = &self.renaming.from.graph;
        let (op, ty, from) = (graph.op(old), graph.ty(old), graph.operand_type(old));
        match op {
            Op::Input(_) | Op::Constant(_) => return copy_value(self, old),
            _ if graph.is_invariant(old) => {}
            _ if ty == I64 && self.fits(old) && self.low_op(old).is_some() => {
                let low = self.low(old);
                return self.builder.cast(low, I64);
            }
            Op::Compare(_, a, b) | Op::Below(a, b) if from == I64 => {
                if let (Some(low_a), Some(low_b)) = (self.comparable(a, b), self.comparable(b, a)) {
                    return self.builder.value(op.map(|operand| if operand == a { low_a } else { low_b }), ty);
                }
            }
            Op::Cast(a) if from == I64 && (self.fits(a) || ty.is_int() && ty.size() <= 4) => {
                let low = self.low(a);
                return legal_value(&mut self.builder, Op::Cast(low), ty);
            }
            _ => {}
        }
        let op = op.map(|operand| self.value(operand));
        self.unsigned_where_cheaper(old, op, ty)
    }

    fn address(&mut self, at: &Address) -> Address {
        let memory = self.renaming.from.memory(at.memory);
        let narrows = self.fits(at.index) || memory.small && at.scale >= memory.element_align as i64;
        Address { index: if narrows { self.low(at.index) } else { self.value(at.index) }, ..*at }
    }

    fn statement(&mut self, statement: &'k Stmt) {
        let is_narrowed = |var: &crate::ir::Var| {
            self.renaming.variable_types[var.0 as usize].0 != self.renaming.from.variables[var.0 as usize]
        };
        match statement {
            Stmt::For(counted) => self.counted_loop(counted),
            Stmt::Get(result, var) if is_narrowed(var) => {
                let var = self.renaming.variable(&mut self.builder, *var);
                let low = self.builder.get(var);
                self.define_narrow(*result, low);
            }
            Stmt::Set(var, value) if is_narrowed(var) => {
                let (var, low) = (self.renaming.variable(&mut self.builder, *var), self.low(*value));
                self.builder.set(var, low);
            }
            _ => copy_statement(self, statement),
        }
    }

    fn space(&mut self) -> Space {
        let from = self.renaming.from;
        self.builder.memories.clone_from(&from.memories);
        let mut space = Space::default();
        for axis in &from.space.axes {
            let (count, limit) = (self.value(axis.count), self.value(axis.limit));
            // A back end may round a count up to whole tiles.
            let narrows = from.graph.range(axis.index).high < i128::from(i32::MAX) - (1 << 20);
            let new = self.builder.axis(if narrows { I32 } else { I64 }, count, limit);
            self.define_narrow(axis.index, new.index);
            space.axes.push(new);
        }
        space.threads = from.space.threads.map(|(thread, count)| {
            let new = self.builder.bound(I32, Interval::new(0, count as i128 - 1));
            self.define_narrow(thread, new);
            (new, count)
        });
        space
    }
}

/// Takes a kernel that has not been through this before.
pub fn legalise(kernel: &Kernel) -> Result<Legal> {
    let mut renaming = Renaming::new(kernel);
    renaming
        .variable_types
        .iter_mut()
        .filter(|(ty, range)| *ty == I64 && range.fits(I32))
        .for_each(|(ty, _)| *ty = I32);
    Legal::new(Narrower { builder: Builder::new(true), renaming, lows: vec![None; kernel.graph.len()] }.run())
}
