//! The last pass: narrows index arithmetic to 32 bits where ranges allow, and expands what the back ends lack.
//!
//! ```text
//! v1: i64 = add (mul i, w), j          v1: i32 = add (mul i, w), j
//! for k in a..=b step s           →    for t in 0..trips { k = a + t * s; … }
//! ```
//!
//! The low half of a sum or product depends only on the low halves of its operands. So a value that fits an `i32` can
//! be computed in 32 bits even if the steps towards it do not fit.

use super::halves::legal_value;
use crate::diagnostic::Result;
use crate::ir::{
    Address, Builder, CopyMap, For, Interval, Kernel, Legal, Op, Rewrite, Space, Stmt, Value, copy_statement,
    copy_value,
};
use crate::types::Scalar::{self, I32, I64, U64};
use crate::types::arithmetic::{Binary, Compare, Unary};
use rustc_hash::FxHashMap;
use std::sync::atomic::AtomicBool;

struct Narrower<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    /// For each `i64` of the original, its low half in the copy.
    lows: Vec<Option<Value>>,
    remainders: FxHashMap<Value, [Value; 2]>,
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
        self.map.from.graph.range(old).fits(I32)
    }

    /// The operation that gives the low half of an `i64` from those of its operands.
    fn low_op(&mut self, old: Value) -> Option<Op> {
        let graph = &self.map.from.graph;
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
        self.lows[old.index()].unwrap_or_else(|| {
            let low = self.unconditionally(|pass| match pass.low_op(old) {
                Some(op) => pass.unsigned_where_cheaper(old, op, I32),
                None => {
                    let wide = pass.value(old);
                    pass.builder.cast(wide, I32)
                }
            });
            self.lows[old.index()] = Some(low);
            low
        })
    }

    /// Computes `op`, the copy of `old`. A division is made unsigned where it can be, since that is cheaper.
    fn unsigned_where_cheaper(&mut self, old: Value, op: Op, ty: Scalar) -> Value {
        let graph = &self.map.from.graph;
        let builder = &mut self.builder;
        match op {
            Op::Binary(kind @ (Binary::Div | Binary::Rem), a, b)
                if ty.is_int() && graph.op(old).operands().all(|operand| graph.range(operand).low >= 0) =>
            {
                match builder.graph.constant(b).filter(|divisor| divisor.is_power_of_two()) {
                    Some(divisor) if kind == Binary::Div => {
                        builder.binary_by(Binary::Shr, a, divisor.trailing_zeros().into())
                    }
                    Some(divisor) => builder.binary_by(Binary::And, a, (divisor - 1) as i64),
                    None if ty == I32 && builder.graph.is_invariant(b) && !builder.graph.is_invariant(a) => {
                        let quotient = divided_by_invariant(builder, a, b);
                        let whole = builder.binary(Binary::Mul, quotient, b);
                        if kind == Binary::Div {
                            return quotient;
                        }
                        let rest = builder.binary(Binary::Sub, a, whole);
                        let is_as_written = builder.graph.op(whole).operands().any(|operand| operand == b)
                            && builder.graph.op(rest) == Op::Binary(Binary::Sub, a, whole);
                        self.remainders.extend(is_as_written.then_some((rest, [a, b])));
                        rest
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
        let (graph, all) = (&self.map.from.graph, Interval::of(I32));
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

    /// Whether the low half of its index gives the place of an access that lies in a small memory. It may not, since a
    /// product that wraps can land there too, as `3 * p` does for some huge `p`.
    fn low_half_locates(&mut self, &Address { index, scale, .. }: &Address) -> bool {
        let bytes = self.map.from.graph.range(index).times(Interval::exactly(scale.into()));
        bytes.fits(I64) || scale.count_ones() == 1 && scale <= 1 << 32 || {
            let wide = self.value(index);
            self.builder.is_checked_to_be_small(wide)
        }
    }

    fn define_narrow(&mut self, old: Value, low: Value) {
        let wide = self.builder.cast(low, self.map.from.graph.ty(old));
        self.map.define(old, wide);
    }

    fn counted_loop(&mut self, counted: &'k For) {
        let graph = &self.map.from.graph;
        let mut header = self.header(counted);
        let beyond = graph.range(counted.end).high + graph.step_range(counted).high - i128::from(!counted.inclusive);
        let effects = self.effects(&counted.body);
        if counted.inclusive || beyond > Interval::of(I64).high || !graph.step_range(counted).fits(I64) {
            let (zero, one, trips) = (self.builder.int(0), self.builder.int(1), self.trips(&header));
            let iteration = self.builder.begin_for(For::header(zero, trips, one, header.span), &effects);
            let index = self.builder.scaled_sum(iteration, header.step, header.start);
            self.map.define(counted.index, index);
        } else {
            if beyond <= Interval::of(I32).high && counted.bounds().iter().all(|bound| self.fits(*bound)) {
                [header.start, header.end, header.step] = counted.bounds().map(|bound| self.low(bound));
            }
            let index = self.builder.begin_for(header, &effects);
            self.define_narrow(counted.index, index);
        }
        self.list(&counted.body);
        self.builder.end_for();
    }

    /// A loop's trip count as an `i64`. A loop with more iterations than that holds never ends anyway.
    fn trips(&mut self, header: &For) -> Value {
        let builder = &mut self.builder;
        let runs = builder.compare(if header.inclusive { Compare::Le } else { Compare::Lt }, header.start, header.end);
        let trips = builder.trip_count(header);
        let capped = builder.binary_by(Binary::Min, trips, i64::MAX);
        let (trips, zero) = (builder.cast(capped, I64), builder.int(0));
        builder.select(runs, trips, zero)
    }
}

impl<'k> Rewrite<'k> for Narrower<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.map)
    }

    fn compute(&mut self, old: Value) -> Value {
        let graph = &self.map.from.graph;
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

    fn address(&mut self, address: &Address) -> Address {
        let memory = self.map.from.memory(address.memory);
        let is_small = memory.small && address.scale >= memory.element_align as i64;
        let narrows = self.fits(address.index) || is_small && self.low_half_locates(address);
        Address { index: if narrows { self.low(address.index) } else { self.value(address.index) }, ..*address }
    }

    fn statement(&mut self, statement: &'k Stmt) {
        let is_narrowed =
            |var: &crate::ir::Var| self.map.variable_types[var.index()].0 != self.map.from.variables[var.index()];
        match statement {
            Stmt::For(counted) => self.counted_loop(counted),
            Stmt::Get(result, var) if is_narrowed(var) => {
                let var = self.map.variable(&mut self.builder, *var);
                let low = self.builder.get(var);
                self.define_narrow(*result, low);
            }
            Stmt::Set(var, value) if is_narrowed(var) => {
                let (var, low) = (self.map.variable(&mut self.builder, *var), self.low(*value));
                self.builder.set(var, low);
            }
            _ => copy_statement(self, statement),
        }
    }

    fn space(&mut self) -> Space {
        let from = self.map.from;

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
            let new = self.builder.thread_index(I32, count);
            self.define_narrow(thread, new);
            (new, count)
        });
        space
    }
}

/// The kernel must not have been narrowed before.
pub fn legalise(kernel: &Kernel, cancel: &AtomicBool) -> Result<Legal> {
    let mut map = CopyMap::new(kernel, cancel);
    map.variable_types.iter_mut().filter(|(ty, range)| *ty == I64 && range.fits(I32)).for_each(|(ty, _)| *ty = I32);
    let (builder, lows) = (Builder::for_copy(kernel), vec![None; kernel.graph.len()]);
    let mut pass = Narrower { builder, map, lows, remainders: FxHashMap::default() };
    Ok(Legal::new(pass.run()?, pass.remainders))
}
