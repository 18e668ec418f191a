//! Building blocks on Cranelift values. A *piece* is one scalar or one 128-bit vector, and most take either.
//!
//! Every integer and half float of up to 32 bits is an `i32`, in canonical form. A `bool` is an `i8` that is 0 or 1,
//! or in a vector a *mask*: lanes of 32 or 64 bits that are all zeros or all ones. Only packed lanes are narrower.

use super::packed::vector_of_bytes;
use crate::diagnostic::OrBug;
use crate::types::Scalar;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I8, I8X16, I32, I32X4, I64};
use cranelift_codegen::ir::{
    Block, ConstantData, Endianness, InstBuilder, InstructionData, MemFlagsData, Opcode, Type, Value,
};
use cranelift_frontend::FunctionBuilder;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub type Piece = Value;
/// A group's lanes, in order.
pub type Parts = SmallVec<[Piece; 8]>;

/// Accesses are in range, but a vector's need not be aligned.
pub const MEMORY: MemFlagsData = MemFlagsData::new().with_notrap();

pub struct Simd<'f> {
    pub builder: FunctionBuilder<'f>,
    pub lanes: usize,
    pub has_blend: bool,
    /// Whether the instructions that only x86-64 has, up to SSSE3, may be used.
    pub is_x86: bool,
    pub converts_halves: bool,
    /// For an `i32`, an `i64` that is the same number.
    pub widened: FxHashMap<Piece, Piece>,
    /// Whether new blocks are marked as cold.
    pub cold: bool,
    pub variables_on_stack: bool,
}

impl<'f> std::ops::Deref for Simd<'f> {
    type Target = FunctionBuilder<'f>;
    fn deref(&self) -> &FunctionBuilder<'f> {
        &self.builder
    }
}

impl std::ops::DerefMut for Simd<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}

pub fn scalar_type(ty: Scalar) -> Type {
    match ty {
        Scalar::Bool => I8,
        Scalar::F32 => F32,
        Scalar::F64 => F64,
        Scalar::I64 | Scalar::U64 => I64,
        _ => I32,
    }
}

/// The vector of a scalar type.
pub fn vector_of(lane: Type) -> Type {
    lane.by(16 / lane.bytes()).or_bug("a type has no vector")
}

pub fn vector_type(ty: Scalar) -> Type {
    if ty == Scalar::Bool { I32X4 } else { vector_of(scalar_type(ty)) }
}

impl Simd<'_> {
    pub fn block(&mut self) -> Block {
        let block = self.create_block();
        if self.cold {
            self.set_cold_block(block);
        }
        block
    }

    /// Goes on in a block to which nothing more will jump.
    pub fn enter(&mut self, block: Block) {
        self.seal_block(block);
        self.switch_to_block(block);
    }

    pub fn fall_into(&mut self, block: Block) {
        self.ins().jump(block, &[]);
        self.enter(block);
    }

    /// Goes on in a block that nothing reaches, and that Cranelift will drop.
    pub fn abandon(&mut self) {
        let unreachable = self.block();
        self.enter(unreachable);
    }

    pub fn jump_away(&mut self, target: Block) {
        self.ins().jump(target, &[]);
        self.abandon();
    }

    pub fn branch(&mut self, test: Piece, yes: Block, no: Block) {
        self.ins().brif(test, yes, &[], no, &[]);
    }

    /// Goes on only if `test` is `wanted`.
    pub fn require(&mut self, test: Piece, wanted: bool, otherwise: Block) {
        if let Some(known) = self.known(test) {
            return if (known != 0) != wanted {
                self.jump_away(otherwise)
            };
        }
        let next = self.block();
        // Cranelift lays a branch's second target out next, and judges what is in a loop by that order.
        let fails = if wanted { self.negated(test) } else { test };
        self.branch(fails, otherwise, next);
        self.enter(next);
    }

    /// Whether a scalar is zero.
    pub fn negated(&mut self, test: Piece) -> Piece {
        match self.func.dfg.value_def(test).inst().map(|instruction| self.func.dfg.insts[instruction]) {
            Some(InstructionData::IntCompare { cond, args: [a, b], .. }) => self.ins().icmp(cond.complement(), a, b),
            _ => self.compare_with(IntCC::Equal, test, 0),
        }
    }

    /// A mask's opposite.
    pub fn inverted(&mut self, mask: Piece) -> Piece {
        self.before_inversion(mask).unwrap_or_else(|| self.ins().bnot(mask))
    }

    fn before_inversion(&self, mask: Piece) -> Option<Piece> {
        let definition = self.func.dfg.insts[self.func.dfg.value_def(mask).inst()?];
        if let InstructionData::Unary { opcode: Opcode::Bnot, arg } = definition { Some(arg) } else { None }
    }

    pub fn type_of(&self, piece: Piece) -> Type {
        self.func.dfg.value_type(piece)
    }

    /// How many vectors of this type hold a group.
    pub fn part_count(&self, vector: Type) -> usize {
        self.lanes / vector.lane_count() as usize
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Piece {
        match ty {
            F32 => self.ins().f32const(Ieee32::with_bits(bits as u32)),
            F64 => self.ins().f64const(Ieee64::with_bits(bits)),
            _ if ty.is_vector() => self.vector_constant(ty, |_| bits),
            _ => self.ins().iconst(ty, (bits & (u64::MAX >> (64 - ty.bits()))) as i64),
        }
    }

    pub fn vector_constant(&mut self, ty: Type, lane: impl Fn(usize) -> u64) -> Piece {
        let width = ty.lane_type().bytes() as usize;
        let bytes: ConstantData = (0..16).map(|byte| lane(byte / width).to_le_bytes()[byte % width]).collect();
        let handle = self.func.dfg.constants.insert(bytes);
        self.ins().vconst(ty, handle)
    }

    /// A constant for each lane of the group.
    pub fn constants(&mut self, ty: Type, lane: impl Fn(usize) -> u64) -> Parts {
        let each = ty.lane_count() as usize;
        (0..self.part_count(ty)).map(|part| self.vector_constant(ty, |element| lane(part * each + element))).collect()
    }

    pub fn repeated(&self, vector: Piece) -> Parts {
        Parts::from_elem(vector, self.part_count(self.type_of(vector)))
    }

    pub fn constant_like(&mut self, piece: Piece, bits: u64) -> Piece {
        self.constant(self.type_of(piece), bits)
    }

    pub fn reinterpret(&mut self, ty: Type, piece: Piece) -> Piece {
        if self.type_of(piece) == ty {
            return piece;
        }
        self.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), piece)
    }

    pub fn as_integer(&mut self, piece: Piece) -> Piece {
        self.reinterpret(self.type_of(piece).as_int(), piece)
    }

    /// The number that a piece is, if it is an integer constant.
    pub fn known(&self, piece: Piece) -> Option<i64> {
        let InstructionData::UnaryImm { imm, .. } = self.func.dfg.insts[self.func.dfg.value_def(piece).inst()?] else {
            return None;
        };
        Some(if self.type_of(piece) == I32 { i64::from(imm.bits() as i32) } else { imm.bits() })
    }

    /// The bits of a vector, if it is a constant.
    pub fn known_bits(&self, vector: Piece) -> Option<u128> {
        let dfg = &self.func.dfg;
        let InstructionData::UnaryConst { constant_handle, .. } = dfg.insts[dfg.value_def(vector).inst()?] else {
            return None;
        };
        Some(u128::from_le_bytes(dfg.constants.get(constant_handle).as_slice().try_into().ok()?))
    }

    /// `a & b`, which is folded for constant vectors, as masks that follow from a thread's number are.
    pub fn both(&mut self, a: Piece, b: Piece) -> Piece {
        match [a, b].map(|piece| self.known_bits(piece)) {
            [Some(u128::MAX), _] | [_, Some(0)] => b,
            [_, Some(u128::MAX)] | [Some(0), _] => a,
            [Some(left), Some(right)] => {
                let handle = self.func.dfg.constants.insert((left & right).to_le_bytes()[..].into());
                let ty = self.type_of(a);
                self.ins().vconst(ty, handle)
            }
            _ => self.ins().band(a, b),
        }
    }

    /// An `i64` that fits, as an `i32`.
    pub fn narrowed(&mut self, wide: Piece) -> Piece {
        let narrow = self.ins().ireduce(I32, wide);
        self.widened.insert(narrow, wide);
        narrow
    }

    /// An `i32` or an `i64`, as an `i64`.
    pub fn extended(&mut self, scalar: Piece, signed: bool) -> Piece {
        match self.widened.get(&scalar) {
            _ if self.type_of(scalar) == I64 => scalar,
            _ if let Some(number @ 0..) = self.known(scalar) => self.constant(I64, number as u64),
            Some(wide) if signed => *wide,
            _ if signed => self.ins().sextend(I64, scalar),
            _ => self.ins().uextend(I64, scalar),
        }
    }

    pub fn plus(&mut self, piece: Piece, number: i64) -> Piece {
        if number == 0 {
            return piece;
        } else if let Some(known) = self.known(piece) {
            return self.constant_like(piece, known.wrapping_add(number) as u64);
        }
        let number = self.constant_like(piece, number as u64);
        self.ins().iadd(piece, number)
    }

    pub fn times(&mut self, piece: Piece, number: i64) -> Piece {
        if number > 0 && number.count_ones() == 1 && number.trailing_zeros() < self.type_of(piece).lane_bits() {
            return self.shift_left(piece, number.trailing_zeros());
        }
        let number = self.constant_like(piece, number as u64);
        self.ins().imul(piece, number)
    }

    pub fn and_bits(&mut self, piece: Piece, bits: u64) -> Piece {
        let bits = self.constant_like(piece, bits);
        self.ins().band(piece, bits)
    }

    pub fn shift_left(&mut self, piece: Piece, count: u32) -> Piece {
        if count == 0 { piece } else { self.ins().ishl_imm_u(piece, i64::from(count)) }
    }

    pub fn shift_right(&mut self, piece: Piece, count: u32, signed: bool) -> Piece {
        let count = self.constant(I32, count.into());
        if signed { self.ins().sshr(piece, count) } else { self.ins().ushr(piece, count) }
    }

    pub fn compare_with(&mut self, condition: IntCC, piece: Piece, bits: u64) -> Piece {
        let bits = self.constant_like(piece, bits);
        self.ins().icmp(condition, piece, bits)
    }

    /// `test` is a `bool`, or a mask with the lanes of the others.
    pub fn choose(&mut self, test: Piece, yes: Piece, no: Piece) -> Piece {
        let ty = self.type_of(yes);
        if let Some(all @ (0 | u128::MAX)) = self.known_bits(test) {
            return if all == 0 { no } else { yes };
        } else if let Some(opposite) = self.before_inversion(test).filter(|_| ty.is_vector()) {
            return self.choose(opposite, no, yes);
        } else if ty.is_vector() && self.has_blend {
            let blended = if ty.lane_bits() < 32 { I8X16 } else { ty.as_int() };
            let [test, yes, no] = [test, yes, no].map(|piece| self.reinterpret(blended, piece));
            let chosen = self.ins().blendv(test, yes, no);
            return self.reinterpret(ty, chosen);
        }
        if ty.is_int() || !(ty.is_vector() || self.is_x86) {
            return self.ins().select(test, yes, no);
        }
        // Cranelift's `select` of floats is a branch on x86-64.
        let mask = if ty.is_vector() { test } else { self.ins().bmask(ty.as_int(), test) };
        let mask = self.reinterpret(ty, mask);
        self.ins().bitselect(mask, yes, no)
    }

    /// A vector of type `ty` whose every byte is the one of `first` then `second` that `source` numbers.
    pub fn pick(&mut self, ty: Type, first: Piece, second: Piece, source: impl Fn(usize) -> usize) -> Piece {
        let same = first == second;
        let order: ConstantData = (0..16).map(|byte| (source(byte) % if same { 16 } else { 32 }) as u8).collect();
        let order = self.func.dfg.immediates.push(order);
        let first = self.reinterpret(I8X16, first);
        let second = if same { first } else { self.reinterpret(I8X16, second) };
        let picked = self.ins().shuffle(first, second, order);
        self.reinterpret(ty, picked)
    }

    /// The same, in lanes of `ty`.
    pub fn pick_lanes(&mut self, ty: Type, first: Piece, second: Piece, source: impl Fn(usize) -> usize) -> Piece {
        let width = ty.lane_type().bytes() as usize;
        self.pick(ty, first, second, |byte| source(byte / width) * width + byte % width)
    }

    pub fn element(&mut self, parts: &[Piece], lane: usize) -> Piece {
        let each = self.type_of(parts[0]).lane_count() as usize;
        self.ins().extractlane(parts[lane / each], (lane % each) as u8)
    }

    /// Puts a scalar in the next free lane, which is `lane`.
    pub fn append(&mut self, parts: &mut Parts, lane: usize, scalar: Piece) {
        let ty = vector_of(self.type_of(scalar));
        match (lane % ty.lane_count() as usize, parts.last_mut()) {
            (element @ 1.., Some(last)) => *last = self.ins().insertlane(*last, scalar, element as u8),
            _ => parts.push(self.ins().scalar_to_vector(ty, scalar)),
        }
    }

    /// Does on each lane of a piece what has no vector instruction.
    pub fn by_element(&mut self, a: Piece, b: Piece, op: impl Fn(&mut Self, Piece, Piece) -> Piece) -> Piece {
        if !self.type_of(a).is_vector() {
            return op(self, a, b);
        }
        let mut result = Parts::new();
        for lane in 0..self.type_of(a).lane_count() as usize {
            let (a, b) = (self.element(&[a], lane), self.element(&[b], lane));
            let scalar = op(self, a, b);
            self.append(&mut result, lane, scalar);
        }
        result[0]
    }

    pub fn map(&mut self, parts: &[Piece], mut op: impl FnMut(&mut Self, Piece) -> Piece) -> Parts {
        let mut results = Parts::new();
        for (number, part) in parts.iter().enumerate() {
            results.push(if number > 0 && parts[number - 1] == *part { results[number - 1] } else { op(self, *part) });
        }
        results
    }

    pub fn zip(&mut self, a: &[Piece], b: &[Piece], mut op: impl FnMut(&mut Self, Piece, Piece) -> Piece) -> Parts {
        a.iter().zip(b).map(|(a, b)| op(self, *a, *b)).collect()
    }

    /// The low halves of lanes of 64 bits.
    pub fn low_halves(&mut self, parts: &[Piece]) -> Parts {
        parts.chunks(2).map(|pair| self.pick_lanes(I32X4, pair[0], pair[1], |element| 2 * element)).collect()
    }

    /// A mask with the lanes of the vector type `like`.
    pub fn mask_for(&mut self, like: Type, mask: &[Piece]) -> Parts {
        let (mut mask, bytes) = (Parts::from(mask), like.lane_type().bytes() as usize);
        while let size = self.lane_bytes(&mask)
            && size < bytes
        {
            let halves = mask.iter().flat_map(|part| [(*part, 0), (*part, 8)]);
            let doubled = |(part, from): (Piece, usize)| {
                self.pick(vector_of_bytes(2 * size), part, part, |byte| from + byte / (2 * size) * size + byte % size)
            };
            mask = halves.map(doubled).collect();
        }
        self.resized(&mask, bytes, true)
    }

    pub fn blend(&mut self, mask: &[Piece], yes: &[Piece], no: &[Piece]) -> Parts {
        let mask = self.mask_for(self.type_of(yes[0]), mask);
        (0..yes.len()).map(|part| self.choose(mask[part], yes[part], no[part])).collect()
    }

    pub fn fold(&mut self, parts: &[Piece], op: &impl Fn(&mut Self, Piece, Piece) -> Piece) -> Piece {
        if let [only] = parts {
            return *only;
        }
        let (low, high) = parts.split_at(parts.len() / 2);
        let (low, high) = (self.fold(low, op), self.fold(high, op));
        op(self, low, high)
    }

    pub fn any(&mut self, mask: &[Piece]) -> Piece {
        if mask.iter().any(|part| self.known_bits(*part).is_some_and(|bits| bits != 0)) {
            return self.constant(I8, 1);
        }
        let either = self.fold(mask, &|simd, a, b| simd.ins().bor(a, b));
        self.ins().vany_true(either)
    }

    pub fn all(&mut self, mask: &[Piece]) -> Piece {
        if mask.iter().any(|part| self.known_bits(*part).is_some_and(|bits| bits != u128::MAX)) {
            return self.constant(I8, 0);
        }
        let both = self.fold(mask, &|simd, a, b| simd.ins().band(a, b));
        let bits = self.ins().vhigh_bits(I32, both);
        self.compare_with(IntCC::Equal, bits, (1 << self.type_of(both).lane_count()) - 1)
    }

    /// An `i32` with a bit for each lane of a mask.
    pub fn bits(&mut self, mask: &[Piece]) -> Piece {
        let mask = self.mask_for(if self.lanes >= 16 { I8X16 } else { I32X4 }, mask);
        let mut words = Parts::new();
        for (number, part) in (0..).zip(mask) {
            let bits = self.ins().vhigh_bits(I32, part);
            words.push(self.shift_left(bits, number * self.type_of(part).lane_count()));
        }
        self.fold(&words, &|simd, a, b| simd.ins().bor(a, b))
    }

    pub fn load_parts(&mut self, ty: Type, pointer: Piece, offset: i32) -> Parts {
        (0..self.part_count(ty) as i32).map(|part| self.ins().load(ty, MEMORY, pointer, offset + 16 * part)).collect()
    }

    pub fn store_parts(&mut self, parts: &[Piece], pointer: Piece, offset: i32) {
        for (number, part) in (0..).zip(parts) {
            self.ins().store(MEMORY, *part, pointer, offset + 16 * number);
        }
    }

    /// Splits `pointer + offset` so that the offset fits an instruction, with room for a group's vectors.
    pub fn displaced(&mut self, pointer: Piece, offset: i64) -> (Piece, i32) {
        if offset.unsigned_abs() < 1 << 30 { (pointer, offset as i32) } else { (self.plus(pointer, offset), 0) }
    }
}
