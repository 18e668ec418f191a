//! Atomic operations: the hardware's where it has them and they are exact, and compare-and-swap elsewhere.

use super::expr::{Term, binary, from_bits, to_bits, word};
use crate::ir::Interval;
use crate::types::Scalar::{self, F32, F64};
use crate::types::arithmetic::{Atomic, Binary};

/// The hardware's `f32` add flushes subnormals, which cannot matter when the addend is at least this: 2^-100.
const LEAST_EXACT_ADDEND: &str = "__uint_as_float(0x0d800000u)";

/// The bits that an operation leaves, given the old bits as `old`.
fn changed(op: Atomic, ty: Scalar, operand: &str, expected: &str) -> String {
    let (old, term) = (from_bits(ty, "old"), |text: &str| Term { text: text.into(), range: Interval::of(ty) });
    let new = match op {
        Atomic::Update(op) => binary(op, ty, &term(&old), &term(operand)),
        Atomic::CompareSwap => format!("{old} == {expected} ? {operand} : {old}"),
        Atomic::Load => old,
        Atomic::Swap | Atomic::Store => operand.into(),
    };
    to_bits(ty, &format!("({new})"))
}

/// An expression that makes the operation at the address `at`, and gives the old value.
/// `is_private` says that no other thread can write there.
pub fn atomic(op: Atomic, ty: Scalar, at: &str, operand: &str, expected: &str, is_private: bool) -> String {
    let (unsigned, bits) = (ty.unsigned(), to_bits(ty, operand));
    let change = format!("[=]({unsigned} old) {{ return {}; }}", changed(op, ty, operand, expected));
    let by_swapping = from_bits(ty, &format!("gk_update<{unsigned}, {}>({at}, {change})", word(ty)));
    let hardware =
        |name: &str, operands: &str| from_bits(ty, &format!("atomic{name}(({unsigned}*)({at}), {operands})"));
    match op {
        Atomic::Load => from_bits(ty, &format!("*(volatile const {unsigned}*)({at})")),
        Atomic::Store => format!("(*(volatile {unsigned}*)({at}) = {bits}, {operand})"),
        _ if is_private => from_bits(
            ty,
            &format!("[&] {{ {unsigned} *p = ({unsigned}*)({at}), old = *p; *p = {change}(old); return old; }}()"),
        ),
        _ if ty.size() < 4 => by_swapping,
        Atomic::Swap => hardware("Exch", &bits),
        Atomic::CompareSwap => hardware("CAS", &format!("{}, {bits}", to_bits(ty, expected))),
        Atomic::Update(kind @ (Binary::Add | Binary::Sub)) => {
            let sign = if kind == Binary::Sub { "-" } else { "" };
            match ty {
                F64 => format!("atomicAdd((f64*)({at}), {sign}{operand})"),
                F32 => format!(
                    "fabsf({operand}) < {LEAST_EXACT_ADDEND} ? {by_swapping} : atomicAdd((f32*)({at}), {sign}{operand})"
                ),
                _ => hardware("Add", &format!("{sign}{bits}")),
            }
        }
        _ if ty.is_float() => by_swapping,
        Atomic::Update(kind @ (Binary::Min | Binary::Max)) => format!("atomic{kind:?}(({ty}*)({at}), {operand})"),
        Atomic::Update(kind) => hardware(&format!("{kind:?}"), &bits),
    }
}
