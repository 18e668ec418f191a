//! Operations on tiles. Each lies between two regions, and is one call for the whole block.

use super::Emitter;
use super::blocks::BlockPlan;
use super::simd::{MEMORY, Piece};
use crate::codegen::cpu::abi::{LaunchContext, TileCall};
use crate::ir::TileOp;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature};
use std::mem::offset_of;

impl Emitter<'_> {
    /// `values` are those of its tiles.
    pub(super) fn tiles(&mut self, plan: &BlockPlan, op: &TileOp, values: Vec<Piece>) {
        let mut words = Vec::new();
        for memory in op.tiles().map(|tile| tile.memory).chain(op.fragments()) {
            let (start, displacement) = self.memories[&memory];
            words.push(self.simd.plus(start.unwrap_or(self.scratch), displacement));
        }
        for (number, word) in words.into_iter().chain(values).enumerate() {
            self.simd.ins().store(MEMORY, word, self.scratch, (self.layout.report + 8 * number) as i32);
        }
        let number = self.simd.constant(I64, self.layout.tile_calls.len() as u64);
        let (threads, lanes, local_bytes) = (plan.threads, self.simd.lanes, plan.local_bytes);
        self.layout.tile_calls.push(TileCall { op: op.clone(), threads, lanes, local_bytes });
        let mut signature = Signature::new(self.simd.func.signature.call_conv);
        signature.params = vec![AbiParam::new(I64); 3];
        let signature = self.simd.import_signature(signature);
        let routine = self.simd.ins().load(I64, MEMORY, self.context, offset_of!(LaunchContext, tiles) as i32);
        self.simd.ins().call_indirect(signature, routine, &[self.context, self.scratch, number]);
    }
}
