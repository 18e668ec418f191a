//! Atomic operations. Those on a block's or a thread's own memory are plain ones, since one worker runs a block.

use super::Emitter;
use super::convert::stored_type;
use super::memory::{Location, carried_type};
use super::simd::{MEMORY, Parts, Piece, scalar_type, vector_type};
use crate::codegen::cpu::access::{AccessPattern, is_private};
use crate::ir::{Address, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Atomic, Binary};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder};

impl Emitter<'_> {
    pub(super) fn atomic(&mut self, result: Value, op: Atomic, address: &Address, [operand, expected]: [Value; 2]) {
        let (ty, is_shared) = (self.graph.ty(result), !is_private(self.kernel, address));
        let values = &[address.index, operand, expected][..if op == Atomic::CompareSwap { 3 } else { 2 }];
        let old = match op {
            // An aligned scalar is moved whole, and Cranelift does not merge or drop accesses.
            Atomic::Load => return self.load(result, address),
            Atomic::Store => return self.store(address, operand),
            _ if self.simd.lanes > 1 && self.access(address, ty) == AccessPattern::Uniform => {
                let location = self.locate_first(address, ty);
                self.update_together(op, ty, location, &values[1..], is_shared)
            }
            _ => self.each_lane(values, Some(carried_type(ty)), true, |emitter, lane, scalars| {
                let location = emitter.locate(address, ty, scalars[0], lane, true);
                let old = match op {
                    Atomic::Update(Binary::Add) if is_shared && ty.is_int() => {
                        emitter.fetch_add(ty, location, scalars[1])
                    }
                    _ => emitter
                        .update(ty, location, is_shared, |emitter, old| emitter.apply(op, ty, old, &scalars[1..])),
                };
                Some(emitter.simd.cast(ty, carried_type(ty), &[old])[0])
            }),
        };
        let old = self.simd.cast(carried_type(ty), ty, &old);
        self.define(result, old);
    }

    /// The new value, given the operand and what is expected.
    fn apply(&mut self, op: Atomic, ty: Scalar, old: Piece, operands: &[Piece]) -> Piece {
        match op {
            Atomic::Update(op) => self.simd.binary(op, ty, old, operands[0], None),
            Atomic::CompareSwap => {
                let [found, expected] = [old, operands[1]].map(|scalar| self.simd.as_integer(scalar));
                let is_expected = self.simd.ins().icmp(IntCC::Equal, found, expected);
                self.simd.choose(is_expected, operands[0], old)
            }
            Atomic::Swap | Atomic::Store => operands[0],
            Atomic::Load => old,
        }
    }

    fn fetch_add(&mut self, ty: Scalar, (pointer, offset): Location, addend: Piece) -> Piece {
        let (pointer, addend) = (self.simd.plus(pointer, offset.into()), self.simd.encode(ty, addend));
        let old = self.simd.ins().atomic_rmw(stored_type(ty), MEMORY, AtomicRmwOp::Add, pointer, addend);
        self.simd.decode(ty, old)
    }

    /// Replaces a scalar by what `change` makes of it, and gives the old one.
    fn update(
        &mut self,
        ty: Scalar,
        location: Location,
        is_shared: bool,
        change: impl FnOnce(&mut Self, Piece) -> Piece,
    ) -> Piece {
        if !is_shared {
            let old = self.simd.load_scalar(ty, location);
            let new = change(self, old);
            self.simd.store_scalar(ty, new, location);
            return old;
        }
        let (pointer, done) = (self.simd.plus(location.0, location.1.into()), self.simd.block());
        let head = self.open_loop();
        let stored = self.simd.ins().load(stored_type(ty), MEMORY, pointer, 0);
        let old = self.simd.decode(ty, stored);
        let new = change(self, old);
        let new = self.simd.encode(ty, new);
        // Most minimums and maximums change nothing, and so need not take the line from other cores.
        let changes = self.simd.ins().icmp(IntCC::NotEqual, new, stored);
        self.simd.require(changes, true, done);
        let found = self.simd.ins().atomic_cas(MEMORY, pointer, stored, new);
        let has_lost = self.simd.ins().icmp(IntCC::NotEqual, found, stored);
        self.simd.branch(has_lost, head, done);
        self.close_loop(head);
        self.simd.enter(done);
        old
    }

    /// The operations of all active lanes on one scalar, as one.
    fn update_together(
        &mut self,
        op: Atomic,
        ty: Scalar,
        location: Location,
        operands: &[Value],
        is_shared: bool,
    ) -> Parts {
        let running = self.simd.declare_var(scalar_type(ty));
        let mut olds = Parts::new();
        let mut in_turn = |emitter: &mut Self, first: Piece| {
            emitter.simd.def_var(running, first);
            olds = emitter.each_lane(operands, Some(carried_type(ty)), true, |emitter, _, scalars| {
                let old = emitter.simd.use_var(running);
                let new = emitter.apply(op, ty, old, scalars);
                emitter.simd.def_var(running, new);
                Some(emitter.simd.cast(ty, carried_type(ty), &[old])[0])
            });
            emitter.simd.use_var(running)
        };
        if !(is_shared && ty.is_int() && matches!(op, Atomic::Update(Binary::Add | Binary::Sub))) {
            self.update(ty, location, is_shared, in_turn);
            return olds;
        }
        let zero = self.simd.constant(scalar_type(ty), 0);
        let total = in_turn(self, zero);
        let first = self.fetch_add(ty, location, total);
        let first = self.simd.ins().splat(vector_type(ty), first);
        self.simd.map(&olds, |simd, before| simd.binary(Binary::Add, ty, first, before, None))
    }
}
