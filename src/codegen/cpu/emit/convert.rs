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
            (Scalar::Bool, _) if !is_vector => {
                let number = self.ins().uextend(I32, pieces[0]);
                self.cast(Scalar::I32, to, &[number])
            }
            (Scalar::Bool, _) => {
                let masks = self.mask_for(I32X4, pieces);
                let numbers = self.map(&masks, |simd, mask| simd.and_bits(mask, 1));
                self.cast(Scalar::I32, to, &numbers)
            }
            (_, Scalar::Bool) => {
                let bytes = self.cast(from, Scalar::U8, pieces);
                self.map(&bytes, |simd, piece| simd.compare_with(IntCC::NotEqual, piece, 0))
            }
            (Scalar::F16 | Scalar::BF16, _) => self.map(pieces, |simd, piece| simd.widen_half_float(from, piece)),
            (_, Scalar::F16) => self.map(pieces, Self::round_to_f16),
            (_, Scalar::BF16) => self.map(pieces, Self::round_to_bf16),
            (Scalar::F32, Scalar::U8 | Scalar::U16) if is_vector && self.is_x86 => self.map(pieces, |simd, piece| {
                let [low, high] =
                    [0.0, to.int_range().1 as f32].map(|limit| simd.constant_like(piece, limit.to_bits().into()));
                let raised = simd.first_if_beyond(false, piece, low);
                let within = simd.first_if_beyond(true, raised, high);
                simd.ins().x86_cvtt2dq(I32X4, within)
            }),
            _ if from.is_float() && to.is_int() && to.size() < 4 => {
                let (whole, (low, high)) = (self.cast(from, Scalar::I32, pieces), to.int_range());
                self.map(&whole, |simd, piece| {
                    let [low, high] = [low, high].map(|limit| simd.constant_like(piece, limit as u64));
                    let raised = simd.binary(Binary::Max, Scalar::I32, piece, low, None);
                    simd.binary(Binary::Min, Scalar::I32, raised, high, None)
                })
            }
            _ if from.is_int() && to.is_int() => {
                let resized = self.resize(from, to, pieces);
                let ((low, high), (floor, ceiling)) = (from.int_range(), to.int_range());
                if floor <= low && high <= ceiling {
                    resized
                } else {
                    self.map(&resized, |simd, piece| simd.wrap(to, piece))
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
            (Scalar::F32, Scalar::I32) => self.map(parts, |simd, piece| simd.ins().fcvt_to_sint_sat(I32X4, piece)),
            (Scalar::F32, Scalar::U32) => self.map(parts, |simd, piece| simd.ins().fcvt_to_uint_sat(I32X4, piece)),
            (Scalar::U32, Scalar::F32) => self.map(parts, |simd, piece| simd.ins().fcvt_from_uint(F32X4, piece)),
            (Scalar::U64, Scalar::F64) => self.map(parts, |simd, piece| simd.ins().fcvt_from_uint(F64X2, piece)),
            (_, Scalar::F32) if from.size() < 8 => {
                self.map(parts, |simd, piece| simd.ins().fcvt_from_sint(F32X4, piece))
            }
            (_, Scalar::F64) if from.size() < 8 => {
                let mut doubles = Parts::new();
                for part in parts {
                    let high = self.pick_lanes(vector_type(from), *part, *part, |lane| 2 + lane % 2);
                    doubles.extend([*part, high].map(|half| self.low_pair_as_doubles(from, half)));
                }
                doubles
            }
            (Scalar::F64, Scalar::F32 | Scalar::I32) => {
                let halves = self.map(parts, |simd, piece| {
                    if to == Scalar::F32 {
                        return simd.ins().fvdemote(piece);
                    }
                    let (whole, zero) = (simd.ins().fcvt_to_sint_sat(I64X2, piece), simd.constant(I64X2, 0));
                    simd.ins().snarrow(whole, zero)
                });
                let join =
                    |pair: &[Piece]| self.pick_lanes(vector_type(to), pair[0], pair[1], |lane| lane / 2 * 4 + lane % 2);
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
            // Extending to 64 bits costs no more than to 32, and saves an instruction if the value is an index.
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
            let order = self
                .vector_constant(I8X16, |byte| if byte % 4 < size { places[byte / 4] + byte % 4 } else { ZERO } as u64);
            let spread = self.ins().x86_pshufb(low, order);
            return self.reinterpret(I32X4, spread);
        }
        let packed = self.pick(I8X16, low, high, |byte| places[byte / size % places.len()] + byte % size);
        self.unpack(ty, packed)
    }

    /// Loads a group from consecutive scalars, which are no `bool`s, into vectors of a type that holds them.
    pub fn load_run(&mut self, ty: Scalar, vector: Type, (pointer, offset): (Piece, i32)) -> Parts {
        let (size, each) = (ty.size(), vector.lane_count() as usize);
        if size * each == 16 {
            return self.load_parts(vector, pointer, offset);
        }
        let parts = self.lanes / each;
        let load = |part: usize| {
            let offset = offset + (part * each * size) as i32;
            match (ty, each) {
                (Scalar::I8, 8) => self.ins().sload8x8(MEMORY, pointer, offset),
                (_, 8) => self.ins().uload8x8(MEMORY, pointer, offset),
                (Scalar::I16, _) => self.ins().sload16x4(MEMORY, pointer, offset),
                _ if size == 2 => self.ins().uload16x4(MEMORY, pointer, offset),
                _ => {
                    let word = self.ins().load(I32, MEMORY, pointer, offset);
                    let packed = self.ins().scalar_to_vector(I32X4, word);
                    self.unpack(ty, packed)
                }
            }
        };
        (0..parts).map(load).collect()
    }

    /// The lanes of `parts` have the scalars' size, or else 32 bits.
    pub fn store_run(&mut self, ty: Scalar, parts: &[Piece], (pointer, offset): (Piece, i32)) {
        let size = ty.size();
        if size == self.lane_bytes(parts) {
            return self.store_parts(parts, pointer, offset);
        }
        for (number, part) in parts.iter().enumerate() {
            let packed = self
                .pick(if size == 1 { I32X4 } else { I64X2 }, *part, *part, |byte| byte / size % 4 * 4 + byte % size);
            let word = self.element(&[packed], 0);
            self.ins().store(MEMORY, word, pointer, offset + (4 * number * size) as i32);
        }
    }
}
