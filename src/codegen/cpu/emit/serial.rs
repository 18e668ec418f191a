//! Arms that vectors would not make faster run as a loop over their lanes, in a small part of the code.

use super::Emitter;
use super::masks::Mask;
use super::simd::{MEMORY, vector_type};
use crate::codegen::cpu::cost::is_cheaper_by_lane;
use crate::ir::{Stmt, Value, Var};
use crate::types::Scalar;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::I64;
use rustc_hash::FxHashSet;
use std::mem::replace;

impl<'a> Emitter<'a> {
    /// Whether an arm only computes and assigns, and does so better one lane at a time.
    pub(super) fn is_serial(&self, arm: &[Stmt]) -> bool {
        let suits = |statement: &Stmt| match statement {
            Stmt::Let(value) => self.remat.pattern(*value).is_none(),
            Stmt::Load(_, address) => !self.kernel.memory(address.memory).is_local(),
            Stmt::Set(variable, _) => {
                let (ty, shape) = self.variable_kind(*variable);
                ty != Scalar::Bool && shape.stride().is_none() && self.divergence.packing.variable(*variable).is_none()
            }
            _ => false,
        };
        arm.iter().all(suits) && is_cheaper_by_lane(self.kernel, self.flow, [self.divergence, &self.single.0], arm)
    }

    /// The values that an arm takes from outside, and the variables that it sets.
    fn interface(&self, arm: &[Stmt]) -> (Vec<Value>, Vec<Var>) {
        let (mut known, mut inputs, mut outputs) = (FxHashSet::default(), Vec::new(), Vec::new());
        for statement in arm {
            let take = |value: Value| {
                inputs.extend((self.graph.constant(value).is_none() && known.insert(value)).then_some(value));
            };
            statement.each_operand(self.graph, take);
            if let Stmt::Set(variable, _) = statement
                && !outputs.contains(variable)
            {
                outputs.push(*variable);
            }
            known.extend(statement.result());
        }
        (inputs, outputs)
    }

    pub(super) fn serial_arm(&mut self, arm: &'a [Stmt]) {
        let (inputs, outputs) = self.interface(arm);
        let mut slots = Vec::new();
        for (number, variable) in (inputs.len() + 1..).zip(&outputs) {
            let content = self.content(*variable);
            slots.push((*variable, self.spill(&content, number)));
        }
        let before: Vec<_> = inputs.iter().map(|value| self.held[value.index()].clone()).collect();
        self.each_lane(&inputs, None, false, |emitter, lane, scalars| {
            let group = (emitter.divergence, emitter.remat, emitter.simd.lanes);
            let mask = replace(&mut emitter.mask, Mask::Full);
            (emitter.divergence, emitter.remat, emitter.simd.lanes) = (&emitter.single.0, &emitter.single.1, 1);
            inputs.iter().zip(scalars).for_each(|(value, scalar)| emitter.hold(*value, *scalar));
            for statement in arm {
                let Stmt::Set(variable, value) = statement else {
                    emitter.statement(statement);
                    continue;
                };
                for (_, slot) in slots.iter().filter(|(other, _)| other == variable) {
                    let (scalar, entry) =
                        (emitter.scalar(*value), emitter.slot_entry(*slot, emitter.graph.ty(*value), lane));
                    emitter.simd.ins().store(MEMORY, scalar, entry, 0);
                }
            }
            ((emitter.divergence, emitter.remat, emitter.simd.lanes), emitter.mask) = (group, mask);
            None
        });
        inputs.iter().zip(before).for_each(|(value, held)| self.held[value.index()] = held);
        for (variable, slot) in slots {
            let (ty, pointer) = (vector_type(self.variable_kind(variable).0), self.simd.ins().stack_addr(I64, slot, 0));
            let content = self.simd.load_parts(ty, pointer, 0);
            self.assign(variable, &content);
        }
    }
}
