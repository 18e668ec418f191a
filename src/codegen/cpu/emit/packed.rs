//! Operations on packed lanes, and changes of a lane's width.

use super::Emitter;
use super::simd::{Parts, Piece, Simd, vector_type};
use crate::diagnostic::{OrBug, bug};
use crate::ir::{Interval, Op, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};
use cranelift_codegen::ir::{InstBuilder, Type};

/// The vector of integers of so many bytes.
pub fn vector_of_bytes(bytes: usize) -> Type {
    Type::int_with_byte_size(bytes as u16).and_then(|lane| lane.by(16 / bytes as u32)).or_bug("a size has no vector")
}

impl Simd<'_> {
    pub fn lane_bytes(&self, parts: &[Piece]) -> usize {
        self.type_of(parts[0]).lane_type().bytes() as usize
    }

    /// Whether a group of this type, as it lies in memory, is whole vectors of packed lanes.
    pub fn packs(&self, ty: Scalar) -> bool {
        ty.size() < 4 && ty.size() * self.lanes >= 16
    }

    /// Integers in lanes of another size. Lanes that get narrower must fit, as `signed` says.
    pub fn resized(&mut self, parts: &[Piece], bytes: usize, signed: bool) -> Parts {
        let mut parts = Parts::from(parts);
        while self.lane_bytes(&parts) < bytes {
            let halves = parts.iter().flat_map(|part| [(*part, false), (*part, true)]);
            parts = halves.map(|(part, high)| self.widen_half(part, high, signed)).collect();
        }
        while let size = self.lane_bytes(&parts)
            && size > bytes
        {
            let join = |pair: &[Piece]| match signed || size > 2 * bytes {
                true => self.ins().snarrow(pair[0], pair[1]),
                false => self.ins().unarrow(pair[0], pair[1]),
            };
            parts = if size == 8 { self.low_halves(&parts) } else { parts.chunks(2).map(join).collect() };
        }
        parts
    }
}

impl Emitter<'_> {
    /// The vector that holds a value's lanes where it is defined.
    pub(super) fn natural_type(&self, value: Value) -> Type {
        let lane = self.divergence.packing.value(value);
        lane.map_or(vector_type(self.graph.ty(value)), |lane| vector_of_bytes(lane.size()))
    }

    /// A value's `parts`, in lanes of at least 32 bits.
    pub(super) fn unpacked(&mut self, value: Value, parts: Parts) -> Parts {
        match self.graph.ty(value) {
            _ if self.simd.lane_bytes(&parts) >= 4 || !self.simd.type_of(parts[0]).is_vector() => parts,
            Scalar::Bool => self.simd.mask_for(self.mask_type, &parts),
            ty => self.simd.resized(&parts, ty.size().max(4), self.may_be_negative(value)),
        }
    }

    fn may_be_negative(&self, value: Value) -> bool {
        self.graph.ty(value).is_int() && self.graph.range(value).low < 0
    }

    /// The low `bytes` of each lane of a value, or its mask in lanes of that size.
    pub(super) fn packed(&mut self, value: Value, bytes: usize) -> Parts {
        let (ty, vector, signed) = (self.graph.ty(value), vector_of_bytes(bytes), self.may_be_negative(value));
        let mut parts = self.lanes_like(value, vector);
        if ty == Scalar::Bool {
            return self.simd.mask_for(vector, &parts);
        }
        let most = (1 << (8 * bytes - usize::from(signed))) - 1;
        let held = if signed { Interval::new(-most - 1, most) } else { Interval::new(0, most) };
        if self.simd.lane_bytes(&parts) <= bytes || ty.is_half() || self.graph.range(value).within(held) {
            return self.simd.resized(&parts, bytes, signed);
        }
        parts = self.simd.map(&parts, |simd, part| simd.and_bits(part, (1 << (8 * bytes)) - 1));
        self.simd.resized(&parts, bytes, false)
    }

    /// Computes a value in lanes of the type that [`Packing`](crate::codegen::cpu::packing::Packing) gives it.
    pub(super) fn packed_operation(&mut self, value: Value, lane: Scalar) -> Parts {
        let (graph, bytes) = (self.graph, lane.size());
        let ty = graph.ty(value);
        let parts = match graph.op(value) {
            Op::Unary(op, a) => {
                let a = self.packed(a, bytes);
                let as_type = if op == Unary::Abs { lane } else { ty };
                self.simd.map(&a, |simd, a| simd.unary(op, as_type, a))
            }
            Op::Binary(op @ (Binary::Shl | Binary::Shr), a, count) => {
                let (a, count) = (self.packed(a, bytes), graph.constant(count).or_bug("a packed shift varies") as u32);
                let shift = |simd: &mut Simd, a: Piece| match op {
                    Binary::Shl => simd.shift_left(a, count),
                    _ => simd.shift_right(a, count, lane.is_signed()),
                };
                self.simd.map(&a, shift)
            }
            Op::Binary(op, a, b) => {
                let (known, [a, b]) = (graph.constant(b), [a, b].map(|operand| self.packed(operand, bytes)));
                self.simd.zip(&a, &b, |simd, a, b| simd.binary(op, lane, a, b, known))
            }
            Op::Compare(op, a, b) => {
                let [a, b] = [a, b].map(|operand| self.packed(operand, bytes));
                self.simd.zip(&a, &b, |simd, a, b| simd.compare(op, lane, a, b))
            }
            Op::Select(test, a, b) => {
                let (test, is_direct) = self.without_negation(test, true);
                let [test, a, b] = [test, a, b].map(|operand| self.packed(operand, bytes));
                return if is_direct { self.simd.blend(&test, &a, &b) } else { self.simd.blend(&test, &b, &a) };
            }
            Op::Cast(a) if graph.ty(a) == Scalar::Bool => {
                let mask = self.packed(a, bytes);
                return self.simd.map(&mask, |simd, mask| simd.and_bits(mask, 1));
            }
            Op::Cast(a) if graph.range(a).fits(ty) => return self.packed(a, bytes),
            Op::Cast(a) => self.packed(a, bytes),
            _ => bug!("{value} has no packed form"),
        };
        self.simd.map(&parts, |simd, part| simd.wrap(ty, part))
    }
}
