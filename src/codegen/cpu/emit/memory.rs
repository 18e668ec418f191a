//! Loads and stores. An idle lane never reaches global memory that no active one may.

use super::Emitter;
use super::lanes::Lane;
use super::masks::Mask;
use super::simd::{MEMORY, Parts, Piece, vector_type};
use crate::codegen::cpu::access::{Access, Placement, is_private};
use crate::codegen::cpu::prefetch::{DISTANCE, LINE, MARK};
use crate::ir::{Address, MemoryKind, Op, Value, WARP};
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I64};
use smallvec::smallvec;

/// A pointer and an offset.
pub type Location = (Piece, i32);

/// In vectors, a `bool` goes to and from memory as a byte.
pub fn carried_type(ty: Scalar) -> Scalar {
    if ty == Scalar::Bool { Scalar::U8 } else { ty }
}

impl Emitter<'_> {
    pub(super) fn access(&self, at: &Address, ty: Scalar) -> Access {
        Access::of(self.kernel, self.divergence, at, ty)
    }

    /// Where a lane's scalar is, given its index. `is_active` promises that the index is in its range.
    pub(super) fn locate(&mut self, at: &Address, ty: Scalar, index: Piece, lane: Lane, is_active: bool) -> Location {
        let Placement { scale, offset, lane_step } = Placement::of(self.kernel, at, ty, self.simd.lanes);
        let (start, displacement) = self.memories[&at.memory];
        let (mut pointer, mut offset) = (start.unwrap_or(self.locals), offset.wrapping_add(displacement));
        if let Some(known) = self.graph.constant(at.index) {
            offset = offset.wrapping_add(scale.wrapping_mul(known as i64));
        } else {
            // Most instructions clear the high half anyway.
            let is_natural = is_active && self.graph.range(at.index).low >= 0;
            let (simd, start) = (&mut self.simd, pointer);
            pointer = *self.pointers.entry((simd.current_block(), start, index, scale)).or_insert_with(|| {
                let index = simd.extended(index, !is_natural || simd.widened.contains_key(&index));
                let distance = simd.times(index, scale);
                simd.ins().iadd(start, distance)
            });
        }
        let pointer = self.step_by_lane(pointer, lane, lane_step);
        self.simd.displaced(pointer, offset)
    }

    /// That of the first lane, for a linear index.
    pub(super) fn locate_first(&mut self, at: &Address, ty: Scalar) -> Location {
        let index = self.scalar(at.index);
        self.locate(at, ty, index, Lane::Known(0), self.mask.is_full() || self.shape(at.index).is_uniform())
    }

    /// Asks for what a later group will need in place of this one's bytes.
    fn prefetch(&mut self, at: &Address, ty: Scalar, access: Access, (pointer, offset): Location) {
        let stride = match access {
            _ if !self.streaming.contains(&std::ptr::from_ref(at)) => return,
            Access::Contiguous => ty.size() as i64,
            Access::Strided(stride @ 1..=LINE) => stride,
            _ => return,
        };
        for byte in (0..stride * self.simd.lanes as i64).step_by(LINE as usize) {
            let ahead = i64::from(offset) + byte + DISTANCE;
            if self.prefetched.insert((self.simd.current_block(), pointer, ahead.div_euclid(LINE))) {
                self.simd.ins().uload8(I64, MEMORY.with_trap_code(Some(MARK)), pointer, ahead as i32);
            }
        }
    }

    /// Runs `write` with a mask that is known to be full or not. It gives the vectors of `result`, if there is one.
    fn by_fullness(&mut self, result: Option<Scalar>, mut write: impl FnMut(&mut Self) -> Parts) -> Parts {
        let Mask::Unknown(active) = self.mask.clone() else { return write(self) };
        let is_full = self.simd.all(&active);
        let parts = self.alternatives(is_full, result, |emitter, is_full| {
            emitter.mask = if is_full { Mask::Full } else { Mask::Partial(active.clone()) };
            write(emitter)
        });
        self.mask = Mask::Unknown(active);
        parts
    }

    fn alternatives(
        &mut self,
        test: Piece,
        result: Option<Scalar>,
        mut write: impl FnMut(&mut Self, bool) -> Parts,
    ) -> Parts {
        let variables = result.map(|ty| self.declare(ty, true)).unwrap_or_default();
        let (otherwise, end) = (self.simd.block(), self.simd.block());
        self.simd.require(test, true, otherwise);
        let parts = write(self, true);
        self.write(&variables, &parts);
        self.simd.ins().jump(end, &[]);
        self.simd.enter(otherwise);
        let parts = write(self, false);
        self.write(&variables, &parts);
        self.simd.fall_into(end);
        self.read(&variables)
    }

    /// Whether the lanes of a varying index are consecutive, and the first.
    fn is_consecutive(&mut self, index: Value) -> (Piece, Piece) {
        let lanes = self.vectors(index);
        let ty = self.simd.type_of(lanes[0]);
        let (first, steps) =
            (self.simd.pick_lanes(ty, lanes[0], lanes[0], |_| 0), self.simd.constants(ty, |lane| lane as u64));
        let equal = self.simd.zip(&lanes, &steps, |simd, lanes, steps| {
            let expected = simd.ins().iadd(first, steps);
            simd.ins().icmp(IntCC::Equal, lanes, expected)
        });
        (self.simd.all(&equal), self.simd.element(&lanes, 0))
    }

    pub(super) fn load(&mut self, result: Value, at: &Address) {
        let ty = self.graph.ty(result);
        if !self.is_varying(result) {
            let location = self.locate_first(at, ty);
            let scalar = self.simd.load_scalar(ty, location);
            return self.define(result, smallvec![scalar]);
        }
        let (carried, access) = (carried_type(ty), self.access(at, ty));
        let parts = match access {
            Access::Contiguous if is_private(self.kernel, at) => {
                let location = self.locate_first(at, ty);
                self.simd.load_run(carried, location)
            }
            Access::Scattered => self.gather(at, carried),
            _ => self.by_fullness(Some(carried), |emitter| emitter.load_regular(at, carried, access)),
        };
        let parts = self.simd.cast(carried, ty, &parts);
        self.define(result, parts);
    }

    fn load_regular(&mut self, at: &Address, ty: Scalar, access: Access) -> Parts {
        if !self.mask.is_full() {
            return self.gather(at, ty);
        }
        if access == Access::MostlyContiguous {
            let (is_consecutive, first) = self.is_consecutive(at.index);
            return self.alternatives(is_consecutive, Some(ty), |emitter, is_consecutive| {
                if !is_consecutive {
                    return emitter.gather(at, ty);
                }
                let location = emitter.locate(at, ty, first, Lane::Known(0), true);
                emitter.simd.load_run(ty, location)
            });
        }
        let (pointer, offset) = self.locate_first(at, ty);
        self.prefetch(at, ty, access, (pointer, offset));
        let stride = match access {
            Access::Contiguous => return self.simd.load_run(ty, (pointer, offset)),
            Access::Strided(stride) => stride,
            _ => 0,
        };
        let mut parts = Parts::new();
        let each = vector_type(ty).lane_count() as usize;
        for first in (0..self.simd.lanes).step_by(each) {
            if let Some(part) = self.load_by_windows(ty, (pointer, offset), stride, first) {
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
    fn load_by_windows(&mut self, ty: Scalar, (pointer, offset): Location, stride: i64, first: usize) -> Option<Piece> {
        let (size, each) = (ty.size() as i64, vector_type(ty).lane_count() as usize);
        let span = |from: usize, count: usize| {
            let [a, b] = [from, from + count - 1].map(|lane| lane as i64 * stride);
            (a.min(b), a.max(b) + size)
        };
        let ((group_start, group_end), (start, end)) = (span(0, self.simd.lanes), span(first, each));
        let windows = [start.min(group_end - 16), (end - 16).max(group_start)];
        let place = |at: usize| {
            let within = |window: usize| (first + at) as i64 * stride - windows[window];
            (0..2)
                .find(|window| (0..=16 - size).contains(&within(*window)))
                .map(|window| 16 * window + within(window) as usize)
        };
        let places: Vec<usize> = (0..each).map(place).collect::<Option<_>>()?;
        let needs_both = places.iter().any(|place| *place >= 16);
        if group_end - group_start < 16 || (needs_both && size == 8) {
            return None;
        }
        let mut load = |window: i64| {
            let (pointer, offset) = self.simd.displaced(pointer, i64::from(offset) + window);
            self.simd.ins().load(I8X16, MEMORY, pointer, offset)
        };
        let low = load(windows[0]);
        let high = if needs_both { load(windows[1]) } else { low };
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
        at: &Address,
        ty: Scalar,
        mut visit: impl FnMut(&mut Self, usize, Location),
    ) -> Option<()> {
        const DEPTH: u32 = 4;
        let first = self.mask.is_full().then(|| self.progression(at.index, 0, DEPTH))??;
        let second = self.progression(at.index, 1, DEPTH)?;
        let (mut pointer, offset) = self.locate(at, ty, first, Lane::Known(0), true);
        let next = self.locate(at, ty, second, Lane::Known(1), true).0;
        let step = self.simd.ins().isub(next, pointer);
        for lane in 0..self.simd.lanes {
            visit(self, lane, (pointer, offset));
            pointer = self.simd.ins().iadd(pointer, step);
        }
        Some(())
    }

    fn gather(&mut self, at: &Address, ty: Scalar) -> Parts {
        let mut parts = Parts::new();
        let mut take = |emitter: &mut Self, lane: usize, location: Location| {
            let scalar = emitter.simd.load_scalar(ty, location);
            emitter.simd.append(&mut parts, lane, scalar);
        };
        if self.each_evenly(at, ty, &mut take).is_some() {
            return parts;
        }
        // A linear index gets here only at an edge, where short code matters more.
        if !self.is_varying(at.index) && self.simd.lanes == WARP {
            return self.each_lane(&[at.index], Some(ty), false, |emitter, lane, index| {
                let location = emitter.locate(at, ty, index[0], lane, true);
                Some(emitter.simd.load_scalar(ty, location))
            });
        }
        let mut indices = self.vectors(at.index);
        if let Some(active) = self.mask.lanes().cloned() {
            // Idle lanes read the first element, or else what an active lane does.
            let memory = self.kernel.memory(at.memory);
            let is_view = matches!(memory.kind, MemoryKind::Global { .. });
            let has_first = is_private(self.kernel, at) || (is_view && ty.size() <= memory.element_size);
            let vector = self.simd.type_of(indices[0]);
            if has_first && (0..=memory.element_size as i64 - ty.size() as i64).contains(&at.offset) {
                let active = self.simd.mask_for(vector, &active);
                indices = self.simd.zip(&indices, &active, |simd, index, active| simd.ins().band(index, active));
            } else {
                let safe = self.in_first_lane(&[at.index])[0];
                let safe = self.simd.ins().splat(vector, safe);
                indices = self.simd.blend(&active, &indices, &self.simd.repeated(safe));
            }
        }
        let indices = self.spill(&indices, 0);
        for lane in 0..self.simd.lanes {
            let index = self.spilled_index(indices, self.graph.ty(at.index), lane);
            let location = self.locate(at, ty, index, Lane::Known(lane), true);
            take(self, lane, location);
        }
        parts
    }

    pub(super) fn store(&mut self, at: &Address, value: Value) {
        let ty = self.graph.ty(value);
        match self.access(at, ty) {
            // Several active lanes would be a race, which any may win.
            Access::Uniform if self.simd.lanes == 1 || self.shape(at.index).is_uniform() => {
                let (scalar, location) = (self.in_first_lane(&[value])[0], self.locate_first(at, ty));
                self.simd.store_scalar(ty, scalar, location);
            }
            Access::Contiguous if is_private(self.kernel, at) => {
                let (mut parts, location) = (self.carried(value), self.locate_first(at, ty));
                if let Some(active) = self.mask.lanes() {
                    let old = self.simd.load_run(carried_type(ty), location);
                    parts = self.simd.blend(active, &parts, &old);
                }
                self.simd.store_run(ty, &parts, location);
            }
            Access::Scattered | Access::Uniform => self.scatter(at, value),
            access => {
                self.by_fullness(None, |emitter| {
                    emitter.store_regular(at, value, access);
                    Parts::new()
                });
            }
        }
    }

    fn carried(&mut self, value: Value) -> Parts {
        let (ty, parts) = (self.graph.ty(value), self.vectors(value));
        self.simd.cast(ty, carried_type(ty), &parts)
    }

    fn store_regular(&mut self, at: &Address, value: Value, access: Access) {
        let ty = self.graph.ty(value);
        match access {
            _ if !self.mask.is_full() => self.scatter(at, value),
            Access::Contiguous => {
                let (parts, location) = (self.carried(value), self.locate_first(at, ty));
                self.prefetch(at, ty, access, location);
                self.simd.store_run(ty, &parts, location);
            }
            Access::Strided(stride) => {
                let (pointer, offset) = self.locate_first(at, ty);
                self.prefetch(at, ty, access, (pointer, offset));
                self.each_lane(&[value], None, true, |emitter, lane, scalar| {
                    let pointer = emitter.step_by_lane(pointer, lane, stride);
                    emitter.simd.store_scalar(ty, scalar[0], (pointer, offset));
                    None
                });
            }
            _ => {
                let (is_consecutive, first) = self.is_consecutive(at.index);
                self.alternatives(is_consecutive, None, |emitter, is_consecutive| {
                    if is_consecutive {
                        let (parts, location) =
                            (emitter.carried(value), emitter.locate(at, ty, first, Lane::Known(0), true));
                        emitter.simd.store_run(ty, &parts, location);
                    } else {
                        emitter.scatter(at, value);
                    }
                    Parts::new()
                });
            }
        }
    }

    fn scatter(&mut self, at: &Address, value: Value) {
        let (ty, parts) = (self.graph.ty(value), self.carried(value));
        let put = |emitter: &mut Self, lane: usize, location: Location| {
            let scalar = emitter.simd.element(&parts, lane);
            emitter.simd.store_scalar(carried_type(ty), scalar, location);
        };
        if self.each_evenly(at, ty, put).is_none() {
            self.each_lane(&[at.index, value], None, true, |emitter, lane, scalars| {
                let location = emitter.locate(at, ty, scalars[0], lane, true);
                emitter.simd.store_scalar(ty, scalars[1], location);
                None
            });
        }
    }
}
