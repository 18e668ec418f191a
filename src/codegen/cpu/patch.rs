//! Instructions of x86-64 that Cranelift lacks. For each, an access with the same operands and length stands in, marked by a
//! trap code, and [`apply`] changes its opcode in the machine code.

use crate::diagnostic::bug;
use cranelift_codegen::MachTrap;
use cranelift_codegen::ir::TrapCode;

/// `movzx` of a byte becomes `prefetcht0`, which reads nothing and cannot fault.
pub const PREFETCH: TrapCode = TrapCode::unwrap_user(1);
/// `vpmovzxwd` from memory becomes `vcvtph2ps`.
pub const WIDEN_HALVES: TrapCode = TrapCode::unwrap_user(2);
/// `vpextrd` of lane 0 to memory becomes `vcvtps2ph`. That stores eight bytes, and its 0 means to the nearest, then to even.
pub const ROUND_TO_HALVES: TrapCode = TrapCode::unwrap_user(3);

const REX_WIDE_AND_REGISTER: u8 = 0b1100;
const REGISTER_FIELD: u8 = 0b11_1000;
const TO_ALL_CACHES: u8 = 0b00_1000;
const OPCODE_MAP: u8 = 0b1_1111;
/// The last byte of a VEX prefix with W = 0, no second source, 128 bits, and 66 implied.
const PLAIN_VEX: u8 = 0b0111_1001;

/// It gives the number of prefetches.
pub fn apply(code: &mut [u8], traps: &[MachTrap]) -> usize {
    for trap in traps {
        match (trap.code, code.get_mut(trap.offset as usize..)) {
            (PREFETCH, Some([rex @ 0x48..=0x4f, 0x0f, opcode @ 0xb6, operands @ ..0xc0, ..])) => {
                (*rex, *opcode) = (*rex & !REX_WIDE_AND_REGISTER, 0x18);
                *operands = *operands & !REGISTER_FIELD | TO_ALL_CACHES;
            }
            (WIDEN_HALVES, Some([0xc4, map, PLAIN_VEX, opcode @ 0x33, ..0xc0, ..])) if *map & OPCODE_MAP == 2 => {
                *opcode = 0x13
            }
            (ROUND_TO_HALVES, Some([0xc4, map, PLAIN_VEX, opcode @ 0x16, ..0xc0, ..])) if *map & OPCODE_MAP == 3 => {
                *opcode = 0x1d
            }
            (PREFETCH | WIDEN_HALVES | ROUND_TO_HALVES, _) => bug!("a marked instruction has an unknown encoding"),
            _ => {}
        }
    }
    traps.iter().filter(|trap| trap.code == PREFETCH).count()
}

/// Turns the prefetches of patched code into no-operations of the same length.
pub fn remove_prefetches(code: &mut [u8], traps: &[MachTrap]) {
    for trap in traps.iter().filter(|trap| trap.code == PREFETCH) {
        let Some([_, 0x0f, opcode @ 0x18, operands, ..]) = code.get_mut(trap.offset as usize..) else {
            bug!("a prefetch has not been patched")
        };
        (*opcode, *operands) = (0x1f, *operands & !REGISTER_FIELD);
    }
}
