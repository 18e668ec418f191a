//! Loads and stores whose lanes are not adjacent in memory.

use super::Emitter;
use super::lanes::Lane;
use super::memory::{Location, carried_type};
use super::simd::{MEMORY, Parts, Piece, vector_type};
use crate::codegen::cpu::access::is_private;
use crate::ir::{Address, Op, Value, WARP};
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::{I8X16, I64};

impl Emitter<'_> {
    /// Loads all lanes, which are `stride` bytes apart.
    pub(super) fn load_strided(&mut self, ty: Scalar, (pointer, offset): Location, stride: i64) -> Parts {
        let mut parts = Parts::new();
        let each = vector_type(ty).lane_count() as usize;
        for first in (0..self.simd.lanes).step_by(each) {
            if let Some(part) = self.load_by_shuffle(ty, (pointer, offset), stride, first) {
                parts.push(part);
                continue;
            }
            for lane in first..first + each {
                let location = self.simd.displaced(pointer, i64::from(offset) + lane as i64 * stride);
                let scalar = self.simd.load_scalar(ty, location);
                self.simd.append(&mut parts, lane, scalar);
            }
        }
        parts
    }

    /// The vector of the lanes from `first` on, if two loads of 16 bytes from within the group's span hold them.
    fn load_by_shuffle(&mut self, ty: Scalar, (pointer, offset): Location, stride: i64, first: usize) -> Option<Piece> {
        let (size, each) = (ty.size() as i64, vector_type(ty).lane_count() as usize);
        let span = |from: usize, count: usize| {
            let [a, b] = [from, from + count - 1].map(|lane| lane as i64 * stride);
            (a.min(b), a.max(b) + size)
        };
        let ((group_start, group_end), (start, end)) = (span(0, self.simd.lanes), span(first, each));
        let starts = [start.min(group_end - 16), (end - 16).max(group_start)];
        let place = |lane: usize| {
            let within = |half: usize| (first + lane) as i64 * stride - starts[half];
            (0..2).find(|half| (0..=16 - size).contains(&within(*half))).map(|half| 16 * half + within(half) as usize)
        };
        let places: Vec<usize> = (0..each).map(place).collect::<Option<_>>()?;
        let needs_both = places.iter().any(|place| *place >= 16);
        if group_end - group_start < 16 || (needs_both && size == 8) {
            return None;
        }
        let mut load = |start: i64| {
            let (pointer, offset) = self.simd.displaced(pointer, i64::from(offset) + start);
            self.simd.ins().load(I8X16, MEMORY, pointer, offset)
        };
        let low = load(starts[0]);
        let high = if needs_both { load(starts[1]) } else { low };
        Some(self.simd.unpack_from(ty, [low, high], &places))
    }

    /// A lane of a value that steps evenly across the lanes, by an amount that is known only at run time.
    fn progression(&mut self, value: Value, lane: usize, depth: u32) -> Option<Piece> {
        if let Some(stride) = self.shape(value).stride() {
            let base = self.has_scalar(value).then(|| self.scalar(value))?;
            return Some(self.step_by_lane(base, Lane::Known(lane), stride));
        }
        let Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul), a, b) = self.graph.op(value) else {
            return None;
        };
        if op == Binary::Mul && !self.shape(a).is_uniform() && !self.shape(b).is_uniform() {
            return None;
        }
        let depth = depth.checked_sub(1)?;
        let (a, b) = (self.progression(a, lane, depth)?, self.progression(b, lane, depth)?);
        Some(self.simd.binary(op, self.graph.ty(value), a, b, None))
    }

    /// Visits each lane's location, if all are active and evenly spaced.
    fn each_evenly(
        &mut self,
        address: &Address,
        ty: Scalar,
        mut visit: impl FnMut(&mut Self, usize, Location),
    ) -> Option<()> {
        const DEPTH: u32 = 5;
        if !self.mask.is_full() {
            return None;
        } else if let Some(stride) = self.access(address, ty).stride(ty) {
            let (pointer, offset) = self.locate_first(address, ty);
            for lane in 0..self.simd.lanes {
                let location = self.simd.displaced(pointer, i64::from(offset) + lane as i64 * stride);
                visit(self, lane, location);
            }
            return Some(());
        }
        let (first, second) = (self.progression(address.index, 0, DEPTH)?, self.progression(address.index, 1, DEPTH)?);
        let (mut pointer, offset) = self.locate(address, ty, first, Lane::Known(0), true);
        let next = self.locate(address, ty, second, Lane::Known(1), true).0;
        let step = self.simd.ins().isub(next, pointer);
        for lane in 0..self.simd.lanes {
            visit(self, lane, (pointer, offset));
            pointer = self.simd.ins().iadd(pointer, step);
        }
        Some(())
    }

    /// Visits each lane's location. That of an idle lane is one that may be read.
    pub(super) fn each_location(
        &mut self,
        address: &Address,
        ty: Scalar,
        mut visit: impl FnMut(&mut Self, usize, Location),
    ) {
        if self.each_evenly(address, ty, &mut visit).is_some() {
            return;
        }
        let mut indices = self.vectors(address.index);
        if let Some(active) = self.mask.lanes().cloned() {
            // Idle lanes read the first element, or else what an active lane does.
            let memory = self.kernel.memory(address.memory);
            let is_view = memory.is_global();
            let has_first = is_private(self.kernel, address) || (is_view && ty.size() <= memory.element_size);
            let vector = self.simd.type_of(indices[0]);
            if has_first && (0..=memory.element_size as i64 - ty.size() as i64).contains(&address.offset) {
                let active = self.simd.mask_for(vector, &active);
                indices = self.simd.zip(&indices, &active, |simd, index, active| simd.ins().band(index, active));
            } else {
                let safe = self.in_first_lane(&[address.index])[0];
                let safe = self.simd.ins().splat(vector, safe);
                indices = self.simd.blend(&active, &indices, &self.simd.repeated(safe));
            }
        }
        let slot = self.spill(&indices, 0);
        let indices = self.simd.ins().stack_addr(I64, slot, 0);
        for lane in 0..self.simd.lanes {
            let index = self.spilled_index(indices, self.graph.ty(address.index), lane);
            let location = self.locate(address, ty, index, Lane::Known(lane), true);
            visit(self, lane, location);
        }
    }

    pub(super) fn gather(&mut self, address: &Address, ty: Scalar) -> Parts {
        // A linear index gets here only at an edge, where short code matters more.
        if !self.is_varying(address.index) && (self.simd.lanes == WARP || self.simd.cold) {
            return self.each_lane(&[address.index], Some(ty), false, |emitter, lane, index| {
                let location = emitter.locate(address, ty, index[0], lane, true);
                Some(emitter.simd.load_scalar(ty, location))
            });
        }
        let mut parts = Parts::new();
        self.each_location(address, ty, |emitter, lane, location| {
            let scalar = emitter.simd.load_scalar(ty, location);
            emitter.simd.append(&mut parts, lane, scalar);
        });
        parts
    }

    pub(super) fn scatter(&mut self, address: &Address, value: Value) {
        let (ty, parts) = (self.graph.ty(value), self.vectors(value));
        let parts = self.simd.cast(ty, carried_type(ty), &parts);
        let put = |emitter: &mut Self, lane: usize, location: Location| {
            let scalar = emitter.simd.element(&parts, lane);
            emitter.simd.store_scalar(carried_type(ty), scalar, location);
        };
        if self.each_evenly(address, ty, put).is_none() {
            self.each_lane(&[address.index, value], None, true, |emitter, lane, scalars| {
                let location = emitter.locate(address, ty, scalars[0], lane, true);
                emitter.simd.store_scalar(ty, scalars[1], location);
                None
            });
        }
    }
}
