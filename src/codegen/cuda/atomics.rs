//! Atomic operations: the hardware's where it has them and they are exact, and compare-and-swap elsewhere.

use super::expr::{CExpr, binary, from_bits, to_bits, word};
use crate::ir::Interval;
use crate::types::Scalar::{self, F32, F64};
use crate::types::arithmetic::{Atomic, Binary};

/// The hardware's `f32` add flushes subnormals, which cannot matter when the addend is at least this: 2^-100.
const LEAST_EXACT_ADDEND: &str = "__uint_as_float(0x0d800000u)";

/// The bits that an operation leaves, given the old bits as `old`.
fn changed(op: Atomic, ty: Scalar, operand: &str, expected: &str) -> String {
    let (old, typed) = (from_bits(ty, "old"), |text: &str| CExpr { text: text.into(), range: Interval::of(ty) });
    let new = match op {
        Atomic::Update(op) => binary(op, ty, &typed(&old), &typed(operand)),
        Atomic::CompareSwap => format!("{old} == {expected} ? {operand} : {old}"),
        Atomic::Load => old,
        Atomic::Swap | Atomic::Store => operand.into(),
    };
    to_bits(ty, &format!("({new})"))
}

/// An expression that makes the operation at `pointer`, and gives the old value.
/// `is_private` says that no other thread can write there.
pub fn atomic(op: Atomic, ty: Scalar, pointer: &str, operand: &str, expected: &str, is_private: bool) -> String {
    let (unsigned, bits) = (ty.unsigned(), to_bits(ty, operand));
    let change = format!("[=]({unsigned} old) {{ return {}; }}", changed(op, ty, operand, expected));
    let by_swapping = from_bits(ty, &format!("gk_update<{unsigned}, {}>({pointer}, {change})", word(ty)));
    let hardware =
        |name: &str, operands: &str| from_bits(ty, &format!("atomic{name}(({unsigned}*)({pointer}), {operands})"));
    let read = format!("{unsigned} *p = ({unsigned}*)({pointer}), old = *p");
    match op {
        Atomic::Load => from_bits(ty, &format!("*(volatile const {unsigned}*)({pointer})")),
        Atomic::Store => format!("(*(volatile {unsigned}*)({pointer}) = {bits}, {operand})"),
        _ if is_private => from_bits(ty, &format!("[&] {{ {read}; *p = {change}(old); return old; }}()")),
        _ if ty.size() < 4 => by_swapping,
        Atomic::Swap => hardware("Exch", &bits),
        Atomic::CompareSwap => hardware("CAS", &format!("{}, {bits}", to_bits(ty, expected))),
        Atomic::Update(kind @ (Binary::Add | Binary::Sub)) => {
            let sign = if kind == Binary::Sub { "-" } else { "" };
            match ty {
                F64 => format!("gk_add_f64({pointer}, {sign}{operand})"),
                F32 => format!(
                    "fabsf({operand}) < {LEAST_EXACT_ADDEND} ? {by_swapping} : atomicAdd((f32*)({pointer}), {sign}{operand})"
                ),
                _ => hardware("Add", &format!("{sign}{bits}")),
            }
        }
        _ if ty.is_float() => by_swapping,
        Atomic::Update(kind @ (Binary::Min | Binary::Max)) => format!("atomic{kind:?}(({ty}*)({pointer}), {operand})"),
        Atomic::Update(kind) => hardware(&format!("{kind:?}"), &bits),
    }
}
