//! What goes lane by lane: the walk over active lanes, reports, and a warp's exchanges.

use super::Emitter;
use super::simd::{MEMORY, Parts, Piece, scalar_type, vector_type};
use crate::codegen::cpu::abi::{LaunchContext, Outcome};
use crate::codegen::cpu::storage::lane_bytes;
use crate::diagnostic::bug;
use crate::ir::{Report, Value, WARP};
use crate::types::Scalar;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, StackSlot, StackSlotData, StackSlotKind};
use smallvec::smallvec;
use std::mem::offset_of;

/// A lane's number.
#[derive(Clone, Copy)]
pub enum Lane {
    Known(usize),
    /// An `i64`.
    Computed(Piece),
}

/// A value in a form from which one lane can be extracted.
#[derive(Clone)]
enum Source {
    Linear(Piece, i64),
    Vectors(Parts),
    Slot(StackSlot),
}

impl Emitter<'_> {
    /// The stack slot of this number, which holds a group's lanes.
    pub(super) fn slot(&mut self, number: usize) -> StackSlot {
        while self.slots.len() <= number {
            let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * WARP as u32, 4);
            self.slots.push(self.simd.create_sized_stack_slot(slot));
        }
        self.slots[number]
    }

    /// With a `slot` the value is spilled there, so that a lane can be chosen at run time.
    fn source(&mut self, value: Value, slot: Option<usize>) -> Source {
        if let Some(stride) = self.shape(value).stride() {
            return Source::Linear(self.scalar(value), stride);
        }
        let mut parts = self.vectors(value);
        if self.graph.ty(value) == Scalar::Bool {
            parts = self.simd.cast(Scalar::Bool, Scalar::I32, &parts);
        }
        slot.map_or_else(|| Source::Vectors(parts.clone()), |number| Source::Slot(self.spill(&parts, number)))
    }

    pub(super) fn spill(&mut self, parts: &[Piece], number: usize) -> StackSlot {
        let slot = self.slot(number);
        let pointer = self.simd.ins().stack_addr(I64, slot, 0);
        self.simd.store_parts(parts, pointer, 0);
        slot
    }

    /// A lane of an integer, as an `i64`. A load does in one step what takes three from a vector.
    pub(super) fn spilled_index(&mut self, spilled: Piece, ty: Scalar, lane: usize) -> Piece {
        let index = self.simd.ins().load(scalar_type(ty), MEMORY, spilled, (lane * lane_bytes(ty)) as i32);
        self.simd.extended(index, true)
    }

    /// `pointer + lane * step`.
    pub(super) fn step_by_lane(&mut self, pointer: Piece, lane: Lane, step: i64) -> Piece {
        match lane {
            _ if step == 0 => pointer,
            Lane::Known(lane) => self.simd.plus(pointer, lane as i64 * step),
            Lane::Computed(lane) => {
                let lane = if self.simd.type_of(pointer) == I32 { self.simd.ins().ireduce(I32, lane) } else { lane };
                let distance = self.simd.times(lane, step);
                self.simd.ins().iadd(pointer, distance)
            }
        }
    }

    pub(super) fn slot_entry(&mut self, slot: StackSlot, ty: Scalar, lane: Lane) -> Piece {
        if let Lane::Known(lane) = lane {
            return self.simd.ins().stack_addr(I64, slot, (lane * lane_bytes(ty)) as i32);
        }
        let start = self.simd.ins().stack_addr(I64, slot, 0);
        self.step_by_lane(start, lane, lane_bytes(ty) as i64)
    }

    fn lane_of(&mut self, source: &Source, ty: Scalar, lane: Lane) -> Piece {
        match source {
            Source::Linear(base, stride) => self.step_by_lane(*base, lane, *stride),
            Source::Vectors(parts) => {
                let Lane::Known(lane) = lane else { bug!("a computed lane is read from a register") };
                let element = self.simd.element(parts, lane);
                if ty == Scalar::Bool { self.simd.ins().ireduce(I8, element) } else { element }
            }
            Source::Slot(slot) => {
                let pointer = self.slot_entry(*slot, ty, lane);
                self.simd.ins().load(scalar_type(ty), MEMORY, pointer, 0)
            }
        }
    }

    /// The number of the first active lane.
    fn first_lane(&mut self) -> Lane {
        let Some(active) = self.mask.lanes() else { return Lane::Known(0) };
        let bits = self.simd.bits(active);
        self.lowest(bits)
    }

    fn lowest(&mut self, bits: Piece) -> Lane {
        let lane = self.simd.ins().ctz(bits);
        Lane::Computed(self.simd.ins().uextend(I64, lane))
    }

    /// What some values are in the first active lane.
    pub(super) fn in_first_lane(&mut self, values: &[Value]) -> Parts {
        let lane =
            if values.iter().all(|value| self.shape(*value).is_uniform()) { Lane::Known(0) } else { self.first_lane() };
        let read = |value: &Value| {
            let source = self.source(*value, matches!(lane, Lane::Computed(_)).then_some(0));
            self.lane_of(&source, self.graph.ty(*value), lane)
        };
        values.iter().map(read).collect()
    }

    /// Visits the active lanes in order, with what `values` are in each. If there is a `result` type, which is not
    /// `bool`, it collects what the visits give. The code is a loop unless it `may_unroll`.
    pub(super) fn each_lane(
        &mut self,
        values: &[Value],
        result: Option<Scalar>,
        may_unroll: bool,
        mut visit: impl FnMut(&mut Self, Lane, &[Piece]) -> Option<Piece>,
    ) -> Parts {
        let unrolls = self.simd.lanes == 1 || (may_unroll && self.mask.is_full());
        let source = |(number, value): (usize, &Value)| {
            let spills = !unrolls || self.graph.ty(*value).is_int();
            self.source(*value, spills.then_some(number))
        };
        let sources: Vec<Source> = (1..).zip(values).map(source).collect();
        let mut visit = |emitter: &mut Self, lane: Lane| {
            let read = |(source, value): (&Source, &Value)| emitter.lane_of(source, emitter.graph.ty(*value), lane);
            let scalars: Parts = sources.iter().zip(values).map(read).collect();
            visit(emitter, lane, &scalars)
        };
        if self.simd.lanes == 1 {
            return visit(self, Lane::Known(0)).into_iter().collect();
        }
        if unrolls {
            let mut results = Parts::new();
            for lane in 0..self.simd.lanes {
                if let Some(scalar) = visit(self, Lane::Known(lane)) {
                    self.simd.append(&mut results, lane, scalar);
                }
            }
            return results;
        }
        let (remaining, end, slot, active) =
            (self.simd.declare_var(I32), self.simd.block(), self.slot(0), self.active());
        let bits = self.simd.bits(&active);
        self.simd.def_var(remaining, bits);
        let head = self.open_loop();
        let bits = self.simd.use_var(remaining);
        let lane = self.lowest(bits);
        if let Some((scalar, ty)) = visit(self, lane).zip(result) {
            let pointer = self.slot_entry(slot, ty, lane);
            self.simd.ins().store(MEMORY, scalar, pointer, 0);
        }
        let below = self.simd.plus(bits, -1);
        let rest = self.simd.ins().band(bits, below);
        self.simd.def_var(remaining, rest);
        self.repeat(head, Some((rest, end)));
        self.simd.fall_into(end);
        let pointer = self.simd.ins().stack_addr(I64, slot, 0);
        result.map_or_else(Parts::new, |ty| self.simd.load_parts(vector_type(ty), pointer, 0))
    }

    fn write_report(&mut self, report: &Report, scalars: &[Piece]) {
        let mut words = vec![self.simd.constant(I64, scalars.len() as u64)];
        for (value, scalar) in report.args.iter().zip(scalars) {
            let (ty, bits) = (self.graph.ty(*value), self.simd.as_integer(*scalar));
            words.extend(self.simd.cast(if ty.is_float() { ty.unsigned() } else { ty }, Scalar::I64, &[bits]));
        }
        for (number, word) in words.into_iter().enumerate() {
            self.simd.ins().store(MEMORY, word, self.scratch, (self.layout.report + 8 * number) as i32);
        }
    }

    pub(super) fn fault(&mut self, report: &Report) {
        let scalars = self.in_first_lane(&report.args);
        self.write_report(report, &scalars);
        self.finish(Outcome::Fault(report.site));
    }

    pub(super) fn print(&mut self, report: &Report) {
        let mut signature = Signature::new(self.simd.func.signature.call_conv);
        (signature.params, signature.returns) = (vec![AbiParam::new(I64); 3], vec![AbiParam::new(I8)]);
        let signature = self.simd.import_signature(signature);
        self.each_lane(&report.args, None, false, |emitter, _, scalars| {
            emitter.write_report(report, scalars);
            let simd = &mut emitter.simd;
            let printer = simd.ins().load(I64, MEMORY, emitter.context, offset_of!(LaunchContext, print) as i32);
            let site = simd.constant(I64, report.site.0.into());
            let call = simd.ins().call_indirect(signature, printer, &[emitter.context, emitter.scratch, site]);
            let goes_on = simd.inst_results(call)[0];
            simd.require(goes_on, true, emitter.stopped);
            None
        });
    }

    pub(super) fn ballot(&mut self, result: Value, test: Value) {
        let bits = if self.simd.lanes == 1 {
            let test = self.scalar(test);
            self.simd.ins().uextend(I32, test)
        } else {
            let test = self.condition(test);
            let voters = self.active_where(&test, true);
            self.simd.bits(&voters)
        };
        self.define(result, smallvec![bits]);
    }

    /// A group is a warp, or all that the block has of one. A missing lane may give anything.
    pub(super) fn shuffle(&mut self, result: Value, value: Value, lane: Value) {
        let (ty, lanes) = (self.graph.ty(value), self.simd.lanes);
        let pieces = if self.shape(value).is_uniform() {
            smallvec![self.scalar(value)]
        } else if let Some(known) = self.graph.constant(lane) {
            let source = self.source(value, None);
            smallvec![self.lane_of(&source, ty, Lane::Known(known as usize % lanes))]
        } else if let Some(pattern) = self.remat.pattern(lane).filter(|_| self.is_varying(result)) {
            let parts = self.vectors(value);
            self.permute(&parts, |lane| pattern[lane] as usize % lanes)
        } else {
            let (source, numbers, is_varying) =
                (self.source(value, Some(0)), self.source(lane, None), self.is_varying(result));
            let mut results = Parts::new();
            for target in 0..if is_varying { lanes } else { 1 } {
                let number = self.lane_of(&numbers, Scalar::I32, Lane::Known(target));
                let number = self.simd.and_bits(number, lanes as u64 - 1);
                let number = Lane::Computed(self.simd.ins().uextend(I64, number));
                let scalar = self.lane_of(&source, ty, number);
                if !is_varying {
                    return self.define(result, smallvec![scalar]);
                }
                let scalar = if ty == Scalar::Bool { self.simd.ins().bmask(I32, scalar) } else { scalar };
                self.simd.append(&mut results, target, scalar);
            }
            results
        };
        self.define(result, pieces);
    }

    fn permute(&mut self, parts: &[Piece], source: impl Fn(usize) -> usize) -> Parts {
        let ty = self.simd.type_of(parts[0]);
        let (each, lanes) = (ty.lane_count() as usize, self.simd.lanes);
        let part = |first: usize| {
            let from = |target: usize| source(first + target);
            let (mut result, mut filled) = (parts[from(0) / each], false);
            // Each pick brings in the lanes of one more part.
            let mut others: Vec<usize> =
                (1..each).map(|target| from(target) / each).filter(|part| *part != from(0) / each).collect();
            others.dedup();
            if others.is_empty() && (0..each).any(|target| from(target) % each != target) {
                return self.simd.pick_lanes(ty, result, result, |target| from(target) % each);
            }
            for other in others {
                let kept = |target: usize| if filled { target } else { from(target) % each };
                let order = |target: usize| {
                    if from(target) / each == other { each + from(target) % each } else { kept(target) }
                };
                result = self.simd.pick_lanes(ty, result, parts[other], order);
                filled = true;
            }
            result
        };
        (0..lanes).step_by(each).map(part).collect()
    }
}
