//! The scalar code that tells whether a varying index is linear in the current group.

use super::Emitter;
use super::simd::{Piece, scalar_type};
use crate::codegen::cpu::ramp::{Guard, Ramp, Step};
use crate::diagnostic::bug;
use crate::ir::Op;
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, InstBuilder};

impl Emitter<'_> {
    /// Gives the first lane of a ramp, or goes to `border`. With no `border`, it takes each last case untested.
    pub(super) fn first_of(&mut self, ramp: &Ramp, border: Option<Block>) -> Piece {
        let (graph, ty) = (self.graph, self.graph.ty(ramp.value));
        let reach = ramp.stride * (self.simd.lanes as i64 - 1);
        match (&ramp.step, graph.op(ramp.value), border) {
            (Step::Linear, ..) => self.scalar(ramp.value),
            (Step::Arithmetic(operands), Op::Cast(a), _) => {
                let first = self.first_of(&operands[0], border);
                self.simd.cast(graph.ty(a), ty, &[first])[0]
            }
            (Step::Arithmetic(operands), Op::Binary(op, _, b), _) => {
                let [left, right] = [0, 1].map(|side| self.first_of(&operands[side], border));
                self.simd.binary(op, ty, left, right, graph.constant(b))
            }
            (Step::Cases(cases), _, None) => self.first_of(&cases[cases.len() - 1].1, None),
            (Step::Cases(cases), _, Some(border)) => self.first_of_cases(cases, ty, border),
            (Step::Remainder(whole, divisor), _, Some(border)) => {
                let (first, known) = (self.first_of(whole, Some(border)), graph.constant(*divisor));
                let divisor = self.scalar(*divisor);
                self.first_remainder(ty, [first, divisor], known, reach, border)
            }
            (Step::LowBits(whole, mask), _, Some(border)) if reach as u64 <= *mask => {
                let first = self.first_of(whole, Some(border));
                let low = self.simd.and_bits(first, *mask);
                let carries = self.simd.compare_with(IntCC::UnsignedGreaterThan, low, mask - reach as u64);
                self.simd.require(carries, false, border);
                low
            }
            (Step::LowBits(..), _, Some(border)) => {
                self.simd.jump_away(border);
                self.simd.constant(scalar_type(ty), 0)
            }
            _ => bug!("{} is no ramp", ramp.value),
        }
    }

    fn first_of_cases(&mut self, cases: &[(Guard, Ramp)], ty: Scalar, border: Block) -> Piece {
        if let [(guard, ramp)] = cases {
            self.require_guard(guard, border);
            return self.first_of(ramp, Some(border));
        }
        let (found, end) = (self.simd.declare_var(scalar_type(ty)), self.simd.block());
        for (guard, ramp) in cases {
            let next = self.simd.block();
            self.require_guard(guard, next);
            let first = self.first_of(ramp, Some(border));
            self.simd.def_var(found, first);
            self.simd.ins().jump(end, &[]);
            self.simd.enter(next);
        }
        self.simd.ins().jump(border, &[]);
        self.simd.enter(end);
        self.simd.use_var(found)
    }

    /// A wrapped neighbour is below twice the divisor, and so needs no division.
    fn first_remainder(
        &mut self,
        ty: Scalar,
        [first, divisor]: [Piece; 2],
        known: Option<u64>,
        reach: i64,
        border: Block,
    ) -> Piece {
        // With all these below the sign bit, signed and unsigned arithmetic agree, and no sum below wraps.
        let last = self.simd.plus(first, reach);
        let ends = self.simd.ins().bor(first, last);
        let signs = self.simd.ins().bor(ends, divisor);
        let is_negative = self.simd.compare_with(IntCC::SignedLessThan, signs, 0);
        self.simd.require(is_negative, false, border);
        let (found, end, less) =
            (self.simd.declare_var(scalar_type(ty)), self.simd.block(), self.simd.ins().isub(first, divisor));
        let near = self.simd.ins().umin(first, less);
        self.simd.def_var(found, near);
        let is_far = self.simd.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, near, divisor);
        self.simd.require(is_far, true, end);
        let far = self.simd.binary(Binary::Rem, ty.unsigned(), first, divisor, known);
        self.simd.def_var(found, far);
        self.simd.fall_into(end);
        let remainder = self.simd.use_var(found);
        let greatest = self.simd.plus(remainder, reach);
        let is_within = self.simd.ins().icmp(IntCC::UnsignedLessThan, greatest, divisor);
        self.simd.require(is_within, true, border);
        remainder
    }

    fn require_guard(&mut self, guard: &Guard, otherwise: Block) {
        match guard {
            Guard::Uniform(test, wanted) => self.require_settled(*test, *wanted, otherwise),
            Guard::Order(_, Compare::Eq, _) => self.simd.jump_away(otherwise),
            Guard::Order(ramp, order, bound) => {
                let (first, bound) = (self.first_of(ramp, Some(otherwise)), self.scalar(*bound));
                let (ty, range) = (self.graph.ty(ramp.value), self.graph.range(ramp.value));
                self.require_all(*order, ty, (first, ramp.stride), range, bound, otherwise);
            }
            Guard::All(guards) => guards.iter().for_each(|guard| self.require_guard(guard, otherwise)),
            Guard::Any(guards) => {
                let holds = self.simd.block();
                for guard in guards {
                    let next = self.simd.block();
                    self.require_guard(guard, next);
                    self.simd.ins().jump(holds, &[]);
                    self.simd.enter(next);
                }
                self.simd.ins().jump(otherwise, &[]);
                self.simd.enter(holds);
            }
        }
    }
}
