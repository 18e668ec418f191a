//! Conversions between `f32` and the half floats.

use super::Emitter;
use super::simd::{MEMORY, Parts, Piece, Simd};
use crate::codegen::cpu::patch::{ROUND_TO_HALVES, WIDEN_HALVES};
use crate::ir::Value;
use crate::types::Scalar;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F32X4, I32X4};

impl Emitter<'_> {
    /// Casts all lanes from or to `f16` by the processor's instructions. Only their forms with an operand in memory can be
    /// marked, so the halves pass through the scratch. On the stack, Cranelift would drop the marks.
    pub(super) fn convert_f16(&mut self, operand: Value) -> Parts {
        let (pointer, start) = (self.scratch, self.layout.halves as i32);
        let offsets = (start..start + 2 * self.simd.lanes as i32).step_by(8);
        if self.graph.ty(operand) == Scalar::F16 {
            let halves = if self.simd.packs(Scalar::F16) { self.packed(operand, 2) } else { self.vectors(operand) };
            let (simd, marked) = (&mut self.simd, MEMORY.with_trap_code(Some(WIDEN_HALVES)));
            simd.store_run(Scalar::F16, &halves, (pointer, start));
            let bits: Parts = offsets.map(|offset| simd.ins().uload16x4(marked, pointer, offset)).collect();
            return simd.map(&bits, |simd, bits| simd.reinterpret(F32X4, bits));
        }
        let (singles, simd) = (self.vectors(operand), &mut self.simd);
        for (offset, part) in offsets.zip(singles) {
            let bits = simd.as_integer(part);
            let lane = simd.element(&[bits], 0);
            simd.ins().store(MEMORY.with_trap_code(Some(ROUND_TO_HALVES)), lane, pointer, offset);
        }
        simd.load_run(Scalar::F16, I32X4, (pointer, start))
    }
}

impl Simd<'_> {
    fn as_single(&mut self, bits: Piece) -> Piece {
        self.reinterpret(if self.type_of(bits).is_vector() { F32X4 } else { F32 }, bits)
    }

    /// The bits of the sum of two `f32`s that are given by their bits.
    fn float_sum(&mut self, bits: Piece, addend: f32) -> Piece {
        let single = self.as_single(bits);
        let addend = self.constant_like(single, addend.to_bits().into());
        let sum = self.ins().fadd(single, addend);
        self.as_integer(sum)
    }

    fn choose_below(&mut self, number: Piece, limit: u64, below: Piece, otherwise: Piece) -> Piece {
        let is_below = self.compare_with(IntCC::SignedLessThan, number, limit);
        self.choose(is_below, below, otherwise)
    }

    pub fn widen_half_float(&mut self, from: Scalar, half: Piece) -> Piece {
        let high = self.shift_left(half, 16);
        if from == Scalar::BF16 {
            return self.as_single(high);
        }
        let magnitude = self.and_bits(half, 0x7fff);
        let aligned = self.shift_left(magnitude, 13);
        let [normal, special, with_one] = [112, 224, 113].map(|exponent| self.plus(aligned, exponent << 23));
        let subnormal = self.float_sum(with_one, -1.0 / 16384.0);
        let finite = self.choose_below(magnitude, 0x0400, subnormal, normal);
        let unsigned = self.choose_below(magnitude, 0x7c00, finite, special);
        let sign = self.and_bits(high, 0x8000_0000);
        let bits = self.ins().bor(unsigned, sign);
        self.as_single(bits)
    }

    /// `bits / 2^count`, rounded to the nearest and then to even.
    fn round_off(&mut self, bits: Piece, count: u32) -> Piece {
        let kept = self.shift_right(bits, count, false);
        let (odd, biased) = (self.and_bits(kept, 1), self.plus(bits, (1 << (count - 1)) - 1));
        let sum = self.ins().iadd(biased, odd);
        self.shift_right(sum, count, false)
    }

    pub fn round_to_f16(&mut self, single: Piece) -> Piece {
        let bits = self.as_integer(single);
        let magnitude = self.and_bits(bits, 0x7fff_ffff);
        let rebased = self.plus(magnitude, -(112 << 23));
        let normal = self.round_off(rebased, 13);
        // An `f32` near 0.5 has the spacing of subnormal `f16`s, so adding 0.5 rounds to one.
        let with_half = self.float_sum(magnitude, 0.5);
        let subnormal = self.plus(with_half, -i64::from(0.5f32.to_bits()));
        let [infinity, nan] = [0x7c00, 0x7e00].map(|special| self.constant_like(bits, special));
        let finite = self.choose_below(magnitude, 113 << 23, subnormal, normal);
        let special = self.choose_below(magnitude, 0x7f80_0001, infinity, nan);
        let unsigned = self.choose_below(magnitude, 143 << 23, finite, special);
        let high = self.shift_right(bits, 16, false);
        let sign = self.and_bits(high, 0x8000);
        self.ins().bor(unsigned, sign)
    }

    pub fn round_to_bf16(&mut self, single: Piece) -> Piece {
        let bits = self.as_integer(single);
        let (magnitude, rounded) = (self.and_bits(bits, 0x7fff_ffff), self.round_off(bits, 16));
        let nan = self.constant_like(bits, 0x7fc0);
        self.choose_below(magnitude, 0x7f80_0001, rounded, nan)
    }
}
