//! Rewrites operations on half floats and `bool`s in terms of those that every back end has.
//!
//! ```text
//! v1: f16 = add a, b    →    v1: f16 = cast (add (cast a), (cast b)), with the sum in f32
//! ```

use crate::ir::{Builder, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};

/// Computes `op`, whose operands are already legal. An `f32` has over twice the digits of a half, so rounding to it
/// first does not change the result.
pub fn legal_value(builder: &mut Builder, op: Op, ty: Scalar) -> Value {
    let from = op.operands().next().map_or(ty, |first| builder.graph.ty(first));
    match op {
        Op::Compare(order, a, b) if from == Scalar::Bool => {
            let [a, b] = [a, b].map(|operand| builder.cast(operand, Scalar::I32));
            builder.compare(order, a, b)
        }
        Op::Cast(a) if from.is_half() || ty.is_half() => {
            let single = if ty.is_half() { single_rounded_to_odd(builder, a) } else { builder.cast(a, Scalar::F32) };
            builder.cast(single, ty)
        }
        Op::Unary(..) | Op::Binary(..) | Op::Compare(..) if from.is_half() => {
            let wide = op.map(|operand| builder.cast(operand, Scalar::F32));
            let result = builder.value(wide, if ty.is_half() { Scalar::F32 } else { ty });
            builder.cast(result, ty)
        }
        _ => builder.value(op, ty),
    }
}

/// Rounds to odd in `f32`, so that rounding the result to a half is the same as rounding `value` once.
fn single_rounded_to_odd(builder: &mut Builder, value: Value) -> Value {
    let from = builder.graph.ty(value);
    if from.size() <= 2 || from == Scalar::F32 {
        return builder.cast(value, Scalar::F32);
    }
    let value = if from.is_int() && from.size() == 8 { with_sticky_bit(builder, value) } else { value };
    let exact = builder.cast(value, Scalar::F64);
    let nearest = builder.cast(exact, Scalar::F32);
    let back = builder.cast(nearest, Scalar::F64);
    let [exact, back] = [exact, back].map(|number| builder.unary(Unary::Abs, number));
    let (above, below) = (builder.compare(Compare::Gt, back, exact), builder.compare(Compare::Lt, back, exact));
    let inexact = builder.or(above, below);
    let [above, inexact] = [above, inexact].map(|flag| builder.cast(flag, Scalar::U32));
    let bits = builder.bitcast(nearest, Scalar::U32);
    let toward_zero = builder.binary(Binary::Sub, bits, above);
    let odd = builder.or(toward_zero, inexact);
    builder.bitcast(odd, Scalar::F32)
}

/// A 64-bit integer that an `f64` holds exactly, and that rounds to a half float as `value` does.
fn with_sticky_bit(builder: &mut Builder, value: Value) -> Value {
    const DROPPED: i64 = 0x7ff;
    let low = builder.binary_by(Binary::And, value, DROPPED);
    let carried = builder.binary_by(Binary::Add, low, DROPPED);
    let marked = builder.or(value, carried);
    let rounded = builder.binary_by(Binary::And, marked, !DROPPED);
    let mut is_large = builder.compare_with(Compare::Gt, value, 1 << 53);
    if builder.graph.ty(value).is_signed() {
        let is_very_negative = builder.compare_with(Compare::Lt, value, -(1 << 53));
        is_large = builder.or(is_large, is_very_negative);
    }
    builder.select(is_large, rounded, value)
}
