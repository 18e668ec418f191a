//! Casts between scalar types, and between a value and its form in memory.

use super::simd::{MEMORY, Parts, Piece, Simd, scalar_type, vector_type};
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F32, F32X4, F64, F64X2, I8, I8X16, I16, I16X8, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{InstBuilder, Type};
use smallvec::smallvec;

/// The integer type with a scalar's size in memory.
pub fn stored_type(ty: Scalar) -> Type {
    match ty.size() {
        1 => I8,
        2 => I16,
        4 => I32,
        _ => I64,
    }
}

impl Simd<'_> {
    /// Casts one scalar, or some vectors.
    pub fn cast(&mut self, from: Scalar, to: Scalar, pieces: &[Piece]) -> Parts {
        let is_vector = self.type_of(pieces[0]).is_vector();
        match (from, to) {
            _ if from == to => pieces.into(),
            (Scalar::Bool, _) => {
                let masks = if is_vector { self.mask_for(I32X4, pieces) } else { pieces.into() };
                let numbers =
                    self.map(
                        &masks,
                        |simd, own| if is_vector { simd.and_bits(own, 1) } else { simd.ins().uextend(I32, own) },
                    );
                self.cast(Scalar::I32, to, &numbers)
            }
            (_, Scalar::Bool) => {
                let bytes = self.cast(from, Scalar::U8, pieces);
                self.map(&bytes, |simd, own| simd.compare_with(IntCC::NotEqual, own, 0))
            }
            (Scalar::F16 | Scalar::BF16, _) => self.map(pieces, |simd, own| simd.widen_half_float(from, own)),
            (_, Scalar::F16) => self.map(pieces, Self::round_to_f16),
            (_, Scalar::BF16) => self.map(pieces, Self::round_to_bf16),
            (Scalar::F32, Scalar::U8 | Scalar::U16) if is_vector && self.is_x86 => self.map(pieces, |simd, own| {
                let [low, high] =
                    [0.0, to.int_range().1 as f32].map(|limit| simd.constant_like(own, limit.to_bits().into()));
                let raised = simd.first_if_beyond(false, own, low);
                let within = simd.first_if_beyond(true, raised, high);
                simd.ins().x86_cvtt2dq(I32X4, within)
            }),
            _ if from.is_float() && to.is_int() && to.size() < 4 => {
                let (whole, (low, high)) = (self.cast(from, Scalar::I32, pieces), to.int_range());
                self.map(&whole, |simd, own| {
                    let [low, high] = [low, high].map(|limit| simd.constant_like(own, limit as u64));
                    let raised = simd.binary(Binary::Max, Scalar::I32, own, low, None);
                    simd.binary(Binary::Min, Scalar::I32, raised, high, None)
                })
            }
            _ if from.is_int() && to.is_int() => {
                let resized = self.resize(from, to, pieces);
                let ((low, high), (floor, ceiling)) = (from.int_range(), to.int_range());
                if floor <= low && high <= ceiling {
                    resized
                } else {
                    self.map(&resized, |simd, own| simd.wrap(to, own))
                }
            }
            _ if is_vector => self.convert_vectors(from, to, pieces),
            _ => smallvec![self.convert_scalar(from, to, pieces[0])],
        }
    }

    pub fn widen_half(&mut self, vector: Piece, high: bool, signed: bool) -> Piece {
        match (high, signed) {
            (false, false) => self.ins().uwiden_low(vector),
            (false, true) => self.ins().swiden_low(vector),
            (true, false) => self.ins().uwiden_high(vector),
            (true, true) => self.ins().swiden_high(vector),
        }
    }

    fn resize(&mut self, from: Scalar, to: Scalar, pieces: &[Piece]) -> Parts {
        let (is_vector, signed) = (self.type_of(pieces[0]).is_vector(), from.is_signed());
        match (from.size() == 8, to.size() == 8) {
            (true, false) if is_vector => self.low_halves(pieces),
            (true, false) => smallvec![self.ins().ireduce(I32, pieces[0])],
            (false, true) if is_vector => {
                pieces.iter().flat_map(|part| [false, true].map(|high| self.widen_half(*part, high, signed))).collect()
            }
            (false, true) => smallvec![self.extended(pieces[0], from != Scalar::U32)],
            _ => pieces.into(),
        }
    }

    fn convert_scalar(&mut self, from: Scalar, to: Scalar, scalar: Piece) -> Piece {
        let ty = scalar_type(to);
        match (from, to) {
            (Scalar::F32, Scalar::F64) => self.ins().fpromote(F64, scalar),
            (Scalar::F64, Scalar::F32) => self.ins().fdemote(F32, scalar),
            (Scalar::U32 | Scalar::U64, _) => self.ins().fcvt_from_uint(ty, scalar),
            (_, Scalar::F32 | Scalar::F64) => self.ins().fcvt_from_sint(ty, scalar),
            _ if to.is_signed() => self.ins().fcvt_to_sint_sat(ty, scalar),
            _ => self.ins().fcvt_to_uint_sat(ty, scalar),
        }
    }

    fn convert_vectors(&mut self, from: Scalar, to: Scalar, parts: &[Piece]) -> Parts {
        match (from, to) {
            (Scalar::F32, Scalar::I32) => self.map(parts, |simd, own| simd.ins().fcvt_to_sint_sat(I32X4, own)),
            (Scalar::F32, Scalar::U32) => self.map(parts, |simd, own| simd.ins().fcvt_to_uint_sat(I32X4, own)),
            (Scalar::U32, Scalar::F32) => self.map(parts, |simd, own| simd.ins().fcvt_from_uint(F32X4, own)),
            (Scalar::U64, Scalar::F64) => self.map(parts, |simd, own| simd.ins().fcvt_from_uint(F64X2, own)),
            (_, Scalar::F32) if from.size() < 8 => self.map(parts, |simd, own| simd.ins().fcvt_from_sint(F32X4, own)),
            (_, Scalar::F64) if from.size() < 8 => {
                let mut doubles = Parts::new();
                for part in parts {
                    let high = self.pick_lanes(vector_type(from), *part, *part, |at| 2 + at % 2);
                    doubles.extend([*part, high].map(|half| self.low_pair_as_doubles(from, half)));
                }
                doubles
            }
            (Scalar::F64, Scalar::F32 | Scalar::I32) => {
                let halves = self.map(parts, |simd, own| {
                    if to == Scalar::F32 {
                        return simd.ins().fvdemote(own);
                    }
                    let (whole, zero) = (simd.ins().fcvt_to_sint_sat(I64X2, own), simd.constant(I64X2, 0));
                    simd.ins().snarrow(whole, zero)
                });
                let join =
                    |pair: &[Piece]| self.pick_lanes(vector_type(to), pair[0], pair[1], |at| at / 2 * 4 + at % 2);
                halves.chunks(2).map(join).collect()
            }
            _ => {
                let mut result = Parts::new();
                for lane in 0..parts.len() * vector_type(from).lane_count() as usize {
                    let scalar = self.element(parts, lane);
                    let scalar = self.convert_scalar(from, to, scalar);
                    self.append(&mut result, lane, scalar);
                }
                result
            }
        }
    }

    fn low_pair_as_doubles(&mut self, from: Scalar, vector: Piece) -> Piece {
        if from == Scalar::F32 {
            return self.ins().fvpromote_low(vector);
        }
        let wide = self.widen_half(vector, false, from != Scalar::U32);
        if from == Scalar::U32 {
            self.ins().fcvt_from_uint(F64X2, wide)
        } else {
            self.ins().fcvt_from_sint(F64X2, wide)
        }
    }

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

    fn widen_half_float(&mut self, from: Scalar, half: Piece) -> Piece {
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

    fn round_to_f16(&mut self, single: Piece) -> Piece {
        let bits = self.as_integer(single);
        let magnitude = self.and_bits(bits, 0x7fff_ffff);
        let rebased = self.plus(magnitude, -(112 << 23));
        let normal = self.round_off(rebased, 13);
        // Beside one half, an `f32`'s last place is the least subnormal `f16`.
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

    fn round_to_bf16(&mut self, single: Piece) -> Piece {
        let bits = self.as_integer(single);
        let (magnitude, rounded) = (self.and_bits(bits, 0x7fff_ffff), self.round_off(bits, 16));
        let nan = self.constant_like(bits, 0x7fc0);
        self.choose_below(magnitude, 0x7f80_0001, rounded, nan)
    }

    /// The value of an integer of [`stored_type`].
    pub fn decode(&mut self, ty: Scalar, stored: Piece) -> Piece {
        match ty {
            Scalar::Bool => self.compare_with(IntCC::NotEqual, stored, 0),
            Scalar::I8 | Scalar::I16 => self.ins().sextend(I32, stored),
            _ if ty.size() < 4 => self.ins().uextend(I32, stored),
            _ => self.reinterpret(scalar_type(ty), stored),
        }
    }

    pub fn encode(&mut self, ty: Scalar, scalar: Piece) -> Piece {
        if ty.size() < 4 && ty != Scalar::Bool {
            self.ins().ireduce(stored_type(ty), scalar)
        } else {
            self.as_integer(scalar)
        }
    }

    pub fn load_scalar(&mut self, ty: Scalar, (pointer, offset): (Piece, i32)) -> Piece {
        if ty.is_int() && ty.size() < 4 {
            // It costs the same, and is what an index needs.
            let loaded = self.ins().load(stored_type(ty), MEMORY, pointer, offset);
            let wide = if ty.is_signed() { self.ins().sextend(I64, loaded) } else { self.ins().uextend(I64, loaded) };
            return self.narrowed(wide);
        }
        let loaded =
            self.ins().load(if ty.size() < 4 { stored_type(ty) } else { scalar_type(ty) }, MEMORY, pointer, offset);
        self.decode(ty, loaded)
    }

    pub fn store_scalar(&mut self, ty: Scalar, scalar: Piece, (pointer, offset): (Piece, i32)) {
        let stored = if ty.size() < 4 { self.encode(ty, scalar) } else { scalar };
        self.ins().store(MEMORY, stored, pointer, offset);
    }

    /// The lanes of a vector that starts with them as they lie in memory. `ty` is not `bool`.
    fn unpack(&mut self, ty: Scalar, packed: Piece) -> Piece {
        let mut vector =
            self.reinterpret([I8X16, I16X8].get(ty.size() - 1).copied().unwrap_or(vector_type(ty)), packed);
        while self.type_of(vector).lane_bits() < 32 {
            vector = self.widen_half(vector, false, ty.is_signed());
        }
        vector
    }

    /// A vector of the scalars, which are no `bool`s, that start at these bytes of `low` then `high`.
    pub fn unpack_from(&mut self, ty: Scalar, [low, high]: [Piece; 2], places: &[usize]) -> Piece {
        let size = ty.size();
        if self.is_x86 && low == high && size < 4 && !ty.is_signed() {
            const ZERO: usize = 0x80;
            let order =
                self.vector_constant(I8X16, |at| if at % 4 < size { places[at / 4] + at % 4 } else { ZERO } as u64);
            let spread = self.ins().x86_pshufb(low, order);
            return self.reinterpret(I32X4, spread);
        }
        let packed = self.pick(I8X16, low, high, |at| places[at / size % places.len()] + at % size);
        self.unpack(ty, packed)
    }

    /// Loads a group from consecutive scalars, which are no `bool`s.
    pub fn load_run(&mut self, ty: Scalar, (pointer, offset): (Piece, i32)) -> Parts {
        if ty.size() >= 4 {
            return self.load_parts(vector_type(ty), pointer, offset);
        }
        let parts = self.lanes / 4;
        let load = |part: usize| {
            let offset = offset + (4 * part * ty.size()) as i32;
            match ty {
                Scalar::I16 => self.ins().sload16x4(MEMORY, pointer, offset),
                _ if ty.size() == 2 => self.ins().uload16x4(MEMORY, pointer, offset),
                _ => {
                    let word = self.ins().load(I32, MEMORY, pointer, offset);
                    let packed = self.ins().scalar_to_vector(I32X4, word);
                    self.unpack(ty, packed)
                }
            }
        };
        (0..parts).map(load).collect()
    }

    pub fn store_run(&mut self, ty: Scalar, parts: &[Piece], (pointer, offset): (Piece, i32)) {
        let size = ty.size();
        if size >= 4 {
            return self.store_parts(parts, pointer, offset);
        }
        for (at, part) in parts.iter().enumerate() {
            let packed =
                self.pick(if size == 1 { I32X4 } else { I64X2 }, *part, *part, |at| at / size % 4 * 4 + at % size);
            let word = self.element(&[packed], 0);
            self.ins().store(MEMORY, word, pointer, offset + (4 * at * size) as i32);
        }
    }
}
