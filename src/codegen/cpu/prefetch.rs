//! Asks for memory ahead of the accesses that stream through it.
//!
//! With 128-bit vectors the processor's window holds few cache lines, too few to keep memory busy. Cranelift has no
//! instruction for this. So a load of one byte stands in, marked by a trap code, and [`patch`] changes its opcode.

use super::failure;
use crate::diagnostic::Result;
use crate::ir::{Address, For, Kernel, MemoryKind, Stmt};
use cranelift_codegen::MachTrap;
use cranelift_codegen::ir::TrapCode;
use rustc_hash::FxHashSet;

pub const LINE: i64 = 64;
/// How many bytes ahead.
pub const DISTANCE: i64 = 6 << 10;
pub const MARK: TrapCode = TrapCode::unwrap_user(1);

/// The statements whose next run, for the next group or round, reaches the memory that follows theirs.
pub fn streaming(kernel: &Kernel) -> FxHashSet<*const Address> {
    let mut found = FxHashSet::default();
    let mut lists: Vec<(&[Stmt], Option<&For>)> = vec![(&kernel.body, None)];
    while let Some((list, around)) = lists.pop() {
        for statement in list {
            match statement {
                Stmt::Load(_, at) | Stmt::Store(at, _) if streams(kernel, at, around) => {
                    _ = found.insert(std::ptr::from_ref(at))
                }
                Stmt::For(counted) => lists.push((&counted.body, Some(counted))),
                Stmt::Loop(_) => {}
                _ => lists.extend(statement.lists().map(|inner| (&inner[..], around))),
            }
        }
    }
    found
}

fn streams(kernel: &Kernel, at: &Address, around: Option<&For>) -> bool {
    let advances = |counted: &For| {
        let rounds_apart = i128::from(kernel.graph.form(at.index).factor(counted.index)) * i128::from(at.scale);
        let bytes = kernel.graph.number(counted.step).and_then(|step| step.checked_mul(rounds_apart));
        bytes.is_some_and(|bytes| (LINE.into()..=DISTANCE.into()).contains(&bytes))
    };
    matches!(kernel.memory(at.memory).kind, MemoryKind::Global { .. }) && around.is_none_or(advances)
}

/// Turns each marked `movzx` into a `prefetcht0`, which reads nothing and cannot fault, and gives their number.
/// The code must not run unless this has succeeded.
pub fn patch(code: &mut [u8], traps: &[MachTrap]) -> Result<usize> {
    const REX_WIDE_AND_REGISTER: u8 = 0b1100;
    const REGISTER_FIELD: u8 = 0b11_1000;
    const TO_ALL_CACHES: u8 = 0b00_1000;
    let marked = || traps.iter().filter(|trap| trap.code == MARK);
    for trap in marked() {
        let Some([rex @ 0x48..=0x4f, 0x0f, opcode @ 0xb6, operands @ ..0xc0, ..]) =
            code.get_mut(trap.offset as usize..)
        else {
            return Err(failure("a prefetch has an unknown encoding"));
        };
        (*rex, *opcode, *operands) = (*rex & !REX_WIDE_AND_REGISTER, 0x18, *operands & !REGISTER_FIELD | TO_ALL_CACHES);
    }
    Ok(marked().count())
}
