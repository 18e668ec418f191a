//! Values and variables: a scalar for what is linear across the lanes, and vectors for the rest.

use super::packed::vector_of_bytes;
use super::simd::{MEMORY, Parts, Piece, Simd, scalar_type, vector_of, vector_type};
use super::{Emitter, Variables, stack};
use crate::codegen::cpu::shape::{Shape, extension};
use crate::codegen::cpu::storage::lane_bytes;
use crate::diagnostic::bug;
use crate::ir::{Op, Value, Var};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32X4};
use cranelift_codegen::ir::{InstBuilder, Type};
use smallvec::smallvec;

#[derive(Clone)]
pub enum Held {
    /// It is made where it is used: a constant, a rematerialised value, or one that an earlier region stored.
    Nothing,
    /// The first lane's value. The number, here and below, is the loop depth of the definition.
    Scalar(Piece, u32),
    Vectors(Parts, u32),
}

impl Emitter<'_> {
    pub(super) fn shape(&self, value: Value) -> Shape {
        self.divergence.shape(value)
    }

    pub(super) fn is_varying(&self, value: Value) -> bool {
        self.shape(value) == Shape::Varying
    }

    pub(super) fn hold(&mut self, value: Value, scalar: Piece) {
        self.held[value.index()] = Held::Scalar(scalar, self.loop_depth);
    }

    /// Gives a value its pieces, which later regions may want too.
    pub(super) fn define(&mut self, value: Value, pieces: Parts) {
        if let Some(array) = self.storage.own_array(value) {
            let wide = self.unpacked(value, pieces.clone());
            self.store_kept(array, self.graph.ty(value), &wide);
        }
        if self.is_varying(value) {
            self.held[value.index()] = Held::Vectors(pieces, self.loop_depth)
        } else {
            self.hold(value, pieces[0])
        }
    }

    /// Where a thread's entry of an array in the scratch is.
    pub(super) fn kept(&mut self, array: usize, ty: Scalar, thread: Piece) -> (Piece, i32) {
        let distance = self.simd.times(thread, lane_bytes(ty) as i64);
        let pointer = self.simd.ins().iadd(self.scratch, distance);
        self.simd.displaced(pointer, array as i64)
    }

    pub(super) fn store_kept(&mut self, array: usize, ty: Scalar, pieces: &[Piece]) {
        let (pointer, offset) = self.kept(array, ty, self.first_thread);
        let is_mask = ty == Scalar::Bool && self.simd.type_of(pieces[0]).is_vector();
        let pieces = if is_mask { self.simd.mask_for(I32X4, pieces) } else { pieces.into() };
        self.simd.store_parts(&pieces, pointer, offset);
    }

    pub(super) fn load_kept(&mut self, array: usize, ty: Scalar, shape: Shape) -> Parts {
        let (pointer, offset) = self.kept(array, ty, self.first_thread);
        match shape {
            Shape::Varying => self.simd.load_parts(vector_type(ty), pointer, offset),
            Shape::Linear { .. } => smallvec![self.simd.ins().load(scalar_type(ty), MEMORY, pointer, offset)],
        }
    }

    /// The first lane of a linear value.
    pub(super) fn scalar(&mut self, value: Value) -> Piece {
        match (&self.held[value.index()], self.graph.constant(value)) {
            (Held::Scalar(scalar, _), _) => *scalar,
            (_, Some(bits)) => self.simd.constant(scalar_type(self.graph.ty(value)), bits),
            (_, None) => bug!("{value} is used as a scalar where none is held"),
        }
    }

    /// Whether [`Emitter::scalar`] has a linear value, which it may not if another region computed it.
    pub(super) fn has_scalar(&self, value: Value) -> bool {
        matches!(self.held[value.index()], Held::Scalar(..)) || self.graph.constant(value).is_some()
    }

    /// All the lanes of a value of any shape. They are not packed.
    pub(super) fn vectors(&mut self, value: Value) -> Parts {
        let ty = self.graph.ty(value);
        let parts = self.lanes_like(value, if ty == Scalar::Bool { self.mask_type } else { vector_type(ty) });
        self.unpacked(value, parts)
    }

    /// A varying value's lanes as they are held. Any other's are made in vectors of this type.
    pub(super) fn lanes_like(&mut self, value: Value, vector: Type) -> Parts {
        let ty = self.graph.ty(value);
        let lane_of = |bits: u64| if ty == Scalar::Bool { bits.wrapping_neg() } else { bits };
        let settled = match self.held[value.index()] {
            Held::Scalar(scalar, _) if ty == Scalar::Bool => self.simd.known(scalar).map(|truth| truth as u64),
            _ => None,
        };
        if let Some(bits) = self.graph.constant(value).or(settled) {
            let constant = self.simd.constant(vector, lane_of(bits));
            return self.simd.repeated(constant);
        }
        if let Some(pattern) = self.remat.pattern(value) {
            return self.simd.constants(vector, |lane| lane_of(pattern[lane]));
        }
        match self.held[value.index()].clone() {
            Held::Vectors(parts, depth) if depth == self.loop_depth => parts,
            Held::Vectors(parts, _) => {
                parts.iter().map(|part| self.reloaded(self.simd.type_of(*part), *part)).collect()
            }
            Held::Scalar(scalar, depth) => {
                // The end of a row seldom repays a store that every row would make for it.
                let repeats =
                    self.tail_depth != Some(self.loop_depth) || self.invariants.contains_key(&(scalar, vector));
                let splat = if depth < self.loop_depth && repeats {
                    self.reloaded(vector, scalar)
                } else {
                    self.splat(vector, scalar)
                };
                self.spread(splat, self.shape(value))
            }
            Held::Nothing => match self.storage.values.get(&value) {
                Some(array) if !self.remat.is_lazy(value) => self.load_kept(*array, ty, Shape::Varying),
                _ if self.remat.is_for_borders(value) => self.at_border(value),
                _ => self.operation(value, true),
            },
        }
    }

    /// Computes a value that only the borders need, and each such operand once.
    fn at_border(&mut self, value: Value) -> Parts {
        let operands = self.remat.operands_for_borders(self.graph, value);
        let is_missing = |operand: &Value| matches!(self.held[operand.index()], Held::Nothing);
        let missing: Vec<Value> = operands.into_iter().filter(is_missing).collect();
        for operand in &missing {
            self.held[operand.index()] = Held::Vectors(self.operation(*operand, true), self.loop_depth);
        }
        let parts = self.operation(value, true);
        missing.iter().for_each(|operand| self.held[operand.index()] = Held::Nothing);
        parts
    }

    /// The lanes of a linear value, from a splat of its first.
    pub(super) fn spread(&mut self, splat: Piece, shape: Shape) -> Parts {
        let bases = self.simd.repeated(splat);
        let Some(stride) = shape.stride().filter(|stride| *stride != 0) else { return bases };
        let steps = self.simd.constants(self.simd.type_of(splat), |lane| (lane as i64 * stride) as u64);
        self.simd.zip(&bases, &steps, |simd, base, step| simd.ins().iadd(base, step))
    }

    fn splat(&mut self, vector: Type, scalar: Piece) -> Piece {
        splat_at(&mut self.simd.cursor(), vector, scalar)
    }

    /// A vector, or the splat of a scalar, that comes from outside the current loop. It is stored where it is defined
    /// and loaded where it is used, which costs next to nothing. Left to the register allocator, it would crowd out
    /// what the loop changes, and be stored again in each iteration.
    fn reloaded(&mut self, vector: Type, piece: Piece) -> Piece {
        let slot = *self.invariants.entry((piece, vector)).or_insert_with(|| {
            let is_vector = self.simd.type_of(piece).is_vector();
            let mut cursor = stack::after_definition(self.simd.builder.func, piece);
            let lanes = if is_vector { piece } else { splat_at(&mut cursor, vector, piece) };
            stack::save(&mut cursor, lanes)
        });
        stack::load(&mut self.simd.cursor(), vector, slot)
    }

    pub(super) fn pieces(&mut self, value: Value, as_vectors: bool) -> Parts {
        if as_vectors { self.vectors(value) } else { smallvec![self.scalar(value)] }
    }

    /// A `bool`'s lanes in the width of the active mask.
    pub(super) fn condition(&mut self, test: Value) -> Parts {
        let (test, wanted) = self.without_negation(test, true);
        let lanes = self.vectors(test);
        let lanes = self.simd.mask_for(self.mask_type, &lanes);
        if wanted { lanes } else { self.simd.map(&lanes, Simd::inverted) }
    }

    /// Strips a negation from a varying `test`, and flips `wanted` to match.
    pub(super) fn without_negation(&self, test: Value, wanted: bool) -> (Value, bool) {
        match self.graph.op(test) {
            Op::Unary(Unary::Not, inner) if self.remat.is_lazy(test) => (inner, !wanted),
            _ => (test, wanted),
        }
    }

    pub(super) fn compute(&mut self, value: Value) {
        let is_varying = self.is_varying(value);
        if is_varying && (self.remat.pattern(value).is_some() || self.remat.is_lazy(value)) {
            if let Some(array) = self.storage.values.get(&value).copied() {
                let lanes = self.vectors(value);
                self.store_kept(array, self.graph.ty(value), &lanes);
            }
            return;
        }
        let pieces = self.operation(value, is_varying);
        self.define(value, pieces);
    }

    /// Computes all the lanes, or only the first.
    pub(super) fn operation(&mut self, value: Value, as_vectors: bool) -> Parts {
        let graph = self.graph;
        let (ty, from) = (graph.ty(value), graph.operand_type(value));
        match graph.op(value) {
            _ if let Some(lane) = self.divergence.packing.value(value) => self.packed_operation(value, lane),
            Op::Cast(a) if as_vectors && self.simd.converts_halves && [ty, from].contains(&Scalar::F16) => {
                self.convert_f16(a)
            }
            Op::Unary(op, a) => {
                let a = self.pieces(a, as_vectors);
                self.simd.map(&a, |simd, a| simd.unary(op, ty, a))
            }
            Op::Binary(Binary::And, a, mask)
                if !as_vectors && graph.constant(mask).is_some_and(|mask| self.shape(a).lacks_bits(mask)) =>
            {
                self.zeros(ty, false)
            }
            Op::Binary(op, a, b) => self.binary(op, ty, [a, b], as_vectors),
            Op::Compare(op, a, b) => {
                let [a, b] = self.pair([a, b], as_vectors);
                self.simd.zip(&a, &b, |simd, a, b| simd.compare(op, from, a, b))
            }
            Op::Below(a, b) => {
                let [a, b] = self.pair([a, b], as_vectors);
                self.simd.below(&a, &b)
            }
            Op::Fma(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|operand| self.pieces(operand, as_vectors));
                (0..a.len()).map(|part| self.simd.ins().fma(a[part], b[part], c[part])).collect()
            }
            Op::Select(test, a, b) => self.select(test, [a, b], as_vectors),
            Op::Cast(a) => self.cast(a, ty, as_vectors),
            Op::Bitcast(a) => {
                let (a, to) = (self.pieces(a, as_vectors), if as_vectors { vector_type(ty) } else { scalar_type(ty) });
                self.simd.map(&a, |simd, a| {
                    let bits = simd.reinterpret(to, a);
                    simd.wrap(ty, bits)
                })
            }
            Op::Constant(_)
            | Op::Input(_)
            | Op::Bound
            | Op::Approximate(..)
            | Op::Held(_)
            | Op::Slope(..)
            | Op::Step(..) => {
                bug!("the CPU cannot compute {value}")
            }
        }
    }

    pub(super) fn zeros(&mut self, ty: Scalar, as_vectors: bool) -> Parts {
        let types = self.piece_types(ty, as_vectors);
        Parts::from_elem(self.simd.constant(types.0, 0), types.1)
    }

    /// Two values of one type, and if they are masks of one width.
    fn pair(&mut self, values: [Value; 2], as_vectors: bool) -> [Parts; 2] {
        let [a, b] = values.map(|value| self.pieces(value, as_vectors));
        if a.len() == b.len() { [a, b] } else { [a, b].map(|mask| self.simd.mask_for(self.mask_type, &mask)) }
    }

    fn binary(&mut self, op: Binary, ty: Scalar, [a, b]: [Value; 2], as_vectors: bool) -> Parts {
        let swaps =
            matches!(op, Binary::Min | Binary::Max | Binary::Mul | Binary::MulHi) && self.graph.constant(a).is_some();
        let (a, b) = if swaps { (b, a) } else { (a, b) };
        let known = self.graph.constant(b);
        let is_natural = ty.is_int() && self.graph.range(a).low >= 0;
        if matches!(op, Binary::Div | Binary::Rem) && is_natural && known.is_none() && self.shape(b).is_uniform() {
            return self.divided(op, ty, [a, b], as_vectors);
        }
        if matches!(op, Binary::Shl | Binary::Shr) && self.shape(b).is_uniform() {
            let (a, count) = (self.pieces(a, as_vectors), self.scalar(b));
            return self.simd.map(&a, |simd, a| simd.binary(op, ty, a, count, known));
        }
        if let (Binary::MulHi, Scalar::U32, Some(factor), true) = (op, ty, known, as_vectors)
            && self.graph.range(a).fits(Scalar::U16)
        {
            let a = self.vectors(a);
            return self.simd.map(&a, |simd, a| simd.short_high_product(a, factor as i64));
        }
        let [a, b] = self.pair([a, b], as_vectors);
        self.simd.zip(&a, &b, |simd, a, b| simd.binary(op, ty, a, b, known))
    }

    /// Divides what is not negative by a uniform number. In a tree or a butterfly that is a power of two, and a shift will do.
    fn divided(&mut self, op: Binary, ty: Scalar, [a, b]: [Value; 2], as_vectors: bool) -> Parts {
        let ([wholes, divisors], divisor) = (self.pair([a, b], as_vectors), self.scalar(b));
        let (results, other, end) = (self.declare(ty, as_vectors), self.simd.block(), self.simd.block());
        let is_positive = self.simd.compare_with(IntCC::SignedGreaterThan, divisor, 0);
        self.simd.require(is_positive, true, other);
        let low_bits = self.simd.plus(divisor, -1);
        let spare_bits = self.simd.ins().band(divisor, low_bits);
        self.simd.require(spare_bits, false, other);
        let quick = if op == Binary::Div {
            let count = self.simd.ins().ctz(divisor);
            self.simd.map(&wholes, |simd, whole| simd.ins().ushr(whole, count))
        } else {
            let mask = self.simd.plus(divisors[0], -1);
            self.simd.map(&wholes, |simd, whole| simd.ins().band(whole, mask))
        };
        self.write(&results, &quick);
        self.simd.ins().jump(end, &[]);
        self.simd.enter(other);
        let slow = self.simd.zip(&wholes, &divisors, |simd, whole, divisor| simd.binary(op, ty, whole, divisor, None));
        self.write(&results, &slow);
        self.simd.fall_into(end);
        self.read(&results)
    }

    fn select(&mut self, test: Value, arms: [Value; 2], as_vectors: bool) -> Parts {
        let [yes, no] = self.pair(arms, as_vectors);
        if let Op::Compare(op @ (Compare::Lt | Compare::Gt), a, b) = self.graph.op(test)
            && matches!(self.graph.ty(a), Scalar::F32 | Scalar::F64)
            && (arms == [a, b] || arms == [b, a])
        {
            let less = (op == Compare::Lt) == (arms == [a, b]);
            return self.simd.zip(&yes, &no, |simd, yes, no| simd.first_if_beyond(less, yes, no));
        }
        let (test, is_direct) = self.without_negation(test, true);
        let (test, (yes, no)) = (self.pieces(test, as_vectors), if is_direct { (yes, no) } else { (no, yes) });
        if as_vectors { self.simd.blend(&test, &yes, &no) } else { smallvec![self.simd.choose(test[0], yes[0], no[0])] }
    }

    fn cast(&mut self, operand: Value, to: Scalar, as_vectors: bool) -> Parts {
        let (mut from, shape) = (self.graph.ty(operand), self.shape(operand));
        let mut pieces = self.pieces(operand, as_vectors);
        if !as_vectors && !shape.is_uniform() && from.size() < to.size() {
            from = extension(self.graph, operand, shape, self.simd.lanes).unwrap_or(from);
        } else if from.is_int() && from.size() >= 4 && to.is_float() && self.graph.range(operand).fits(Scalar::I32) {
            // Only an `i32` converts in one instruction.
            pieces = self.simd.cast(from, Scalar::I32, &pieces);
            from = Scalar::I32;
        }
        self.simd.cast(from, to, &pieces)
    }

    fn piece_types(&self, ty: Scalar, as_vectors: bool) -> (Type, usize) {
        let vector = if ty == Scalar::Bool { self.mask_type } else { vector_of(scalar_type(ty)) };
        if as_vectors { (vector, self.simd.part_count(vector)) } else { (scalar_type(ty), 1) }
    }

    pub(super) fn declare(&mut self, ty: Scalar, as_vectors: bool) -> Variables {
        let (piece, count) = self.piece_types(ty, as_vectors);
        (0..count).map(|_| self.simd.declare_var(piece)).collect()
    }

    pub(super) fn declare_vectors(&mut self, vector: Type) -> Variables {
        (0..self.simd.part_count(vector)).map(|_| self.simd.declare_var(vector)).collect()
    }

    /// The vector of a variable whose lanes are packed.
    fn packed_variable(&self, variable: Var) -> Option<Type> {
        self.divergence.packing.variable(variable).map(|lane| vector_of_bytes(lane.size()))
    }

    pub(super) fn read(&mut self, variables: &Variables) -> Parts {
        variables.iter().map(|variable| self.simd.use_var(*variable)).collect()
    }

    pub(super) fn write(&mut self, variables: &Variables, pieces: &[Piece]) {
        let pieces =
            if pieces.len() == variables.len() { pieces.into() } else { self.simd.mask_for(self.mask_type, pieces) };
        variables.iter().zip(pieces).for_each(|(variable, piece)| self.simd.def_var(*variable, piece));
    }

    pub(super) fn variable_kind(&self, variable: Var) -> (Scalar, Shape) {
        (self.kernel.variables[variable.index()], self.divergence.variable(variable))
    }

    pub(super) fn registers(&mut self, variable: Var) -> Variables {
        if !self.variables.contains_key(&variable) {
            let (ty, shape) = self.variable_kind(variable);
            let declared = match self.packed_variable(variable) {
                Some(vector) => self.declare_vectors(vector),
                None => self.declare(ty, shape == Shape::Varying),
            };
            self.variables.insert(variable, declared);
        }
        self.variables[&variable].clone()
    }

    /// The array in which a variable is, if it is not in registers.
    fn residence(&self, variable: Var) -> Option<usize> {
        self.storage.variables.get(&variable).copied().filter(|_| self.cached.binary_search(&variable).is_err())
    }

    pub(super) fn content(&mut self, variable: Var) -> Parts {
        let (ty, shape) = self.variable_kind(variable);
        if let Some(array) = self.residence(variable) {
            return self.load_kept(array, ty, shape);
        }
        let registers = self.registers(variable);
        self.read(&registers)
    }

    pub(super) fn get(&mut self, value: Value, variable: Var) {
        let content = self.content(variable);
        self.define(value, content);
    }

    pub(super) fn set(&mut self, variable: Var, value: Value, spares_idle: bool) {
        let mut pieces = match self.divergence.packing.variable(variable) {
            Some(lane) => self.packed(value, lane.size()),
            None => self.pieces(value, self.divergence.variable(variable) == Shape::Varying),
        };
        if let Some(mask) = self.mask.lanes().filter(|_| spares_idle).cloned() {
            let old = self.content(variable);
            if old.len() != pieces.len() {
                pieces = self.simd.mask_for(self.simd.type_of(old[0]), &pieces);
            }
            pieces = if self.is_successor(value, &old) {
                // An active lane of a mask is minus one.
                let mask = self.simd.mask_for(self.simd.type_of(old[0]), &mask);
                self.simd.zip(&old, &mask, |simd, old, mask| simd.ins().isub(old, mask))
            } else {
                self.simd.blend(&mask, &pieces, &old)
            };
        }
        self.assign(variable, &pieces);
    }

    pub(super) fn assign(&mut self, variable: Var, pieces: &[Piece]) {
        if let Some(array) = self.residence(variable) {
            return self.store_kept(array, self.variable_kind(variable).0, pieces);
        }
        let registers = self.registers(variable);
        self.write(&registers, pieces);
    }

    /// Whether an integer that fills its lanes is one more than these vectors.
    fn is_successor(&self, value: Value, vectors: &Parts) -> bool {
        let (Op::Binary(Binary::Add, a, b), ty) = (self.graph.op(value), self.graph.ty(value)) else { return false };
        let is_same = matches!(&self.held[a.index()], Held::Vectors(held, _) if held == vectors);
        is_same && ty.is_int() && ty.size() >= 4 && self.graph.constant(b) == Some(1)
    }

    /// Zeroes dead variables. A masked assignment blends with the old value, which would otherwise stay live.
    pub(super) fn clear(&mut self, variables: &[Var]) {
        for variable in variables {
            let ((ty, shape), registers) = (self.variable_kind(*variable), self.registers(*variable));
            let zeros = match self.packed_variable(*variable) {
                Some(vector) => Parts::from_elem(self.simd.constant(vector, 0), registers.len()),
                None => self.zeros(ty, shape == Shape::Varying),
            };
            self.write(&registers, &zeros);
        }
    }
}

fn splat_at(cursor: &mut FuncCursor, vector: Type, scalar: Piece) -> Piece {
    let (from, lane) = (cursor.func.dfg.value_type(scalar), vector.lane_type());
    let lane = match from {
        I8 => cursor.ins().bmask(lane, scalar),
        _ if from != lane => cursor.ins().ireduce(lane, scalar),
        _ => scalar,
    };
    cursor.ins().splat(vector, lane)
}
