//! Loads and stores. In global memory, idle lanes never store, and load only from pages known to be readable.

use super::Emitter;
use super::lanes::Lane;
use super::masks::Mask;
use super::simd::{MEMORY, Parts, Piece, Simd};
use crate::codegen::cpu::abi::MARGIN;
use crate::codegen::cpu::access::{AccessPattern, INTERLEAVED, LaneAddress, is_private};
use crate::codegen::cpu::patch::PREFETCH;
use crate::codegen::cpu::prefetch::LINE;
use crate::ir::{Address, Interval, Op, SMALL, Value};
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32X4, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Type};
use smallvec::smallvec;

const SMALLEST_PAGE: u64 = 4096;
/// A group that spans no more seldom crosses a page.
const NEAR_BYTES: i64 = 512;
/// Two runs of shared memory that are no more elements apart are both within its margin, if a lane of either is in range.
const NEAR: i64 = 32;

/// A pointer and an offset.
pub type Location = (Piece, i32);

/// In vectors, a `bool` goes to and from memory as a byte.
pub fn carried_type(ty: Scalar) -> Scalar {
    if ty == Scalar::Bool { Scalar::U8 } else { ty }
}

impl Emitter<'_> {
    pub(super) fn access(&self, address: &Address, ty: Scalar) -> AccessPattern {
        AccessPattern::of(self.kernel, self.divergence, address, ty)
    }

    /// Where a lane's scalar is, given its index. `is_active` promises that the index is in its range.
    pub(super) fn locate(
        &mut self,
        address: &Address,
        ty: Scalar,
        index: Piece,
        lane: Lane,
        is_active: bool,
    ) -> Location {
        let LaneAddress { scale, offset, lane_step } = LaneAddress::of(self.kernel, address, ty, self.simd.lanes);
        let (start, displacement) = self.memories[&address.memory];
        let (mut pointer, mut offset) = (start.unwrap_or(self.locals), offset.wrapping_add(displacement));
        if let Some(known) = self.graph.constant(address.index) {
            offset = offset.wrapping_add(scale.wrapping_mul(known as i64));
        } else {
            // Most instructions clear the high half anyway.
            let is_natural = is_active && self.graph.range(address.index).low >= 0;
            pointer = self.advanced(pointer, index, scale, is_natural);
        }
        let pointer = self.step_by_lane(pointer, lane, lane_step);
        self.simd.displaced(pointer, offset)
    }

    fn advanced(&mut self, start: Piece, index: Piece, scale: i64, is_natural: bool) -> Piece {
        let simd = &mut self.simd;
        *self.pointers.entry((simd.current_block(), start, index, scale)).or_insert_with(|| {
            let index = simd.extended(index, !is_natural || simd.widened.contains_key(&index));
            let distance = simd.times(index, scale);
            simd.ins().iadd(start, distance)
        })
    }

    /// If an index is a part that depends on the row alone plus a linear one, this adds the first to the pointer now.
    pub(super) fn point_to_row(&mut self, address: &Address) {
        let (Op::Binary(Binary::Add, a, b), (Some(start), 0)) =
            (self.graph.op(address.index), self.memories[&address.memory])
        else {
            return;
        };
        let (row, rest) = if self.has_scalar(a) { (a, b) } else { (b, a) };
        // An index that is in its memory is not far below zero, so its first part cannot have wrapped either.
        let is_exact = self.graph.range(rest).within(Interval::new(0, SMALL)) || self.graph.ty(rest) == Scalar::I64;
        let is_linear = self.shape(rest).stride().is_some_and(|stride| stride != 0);
        if self.has_scalar(row) && is_linear && is_exact && self.kernel.memory(address.memory).is_global() {
            let row = self.scalar(row);
            let pointer = self.advanced(start, row, address.scale, false);
            self.row_pointers.insert((address.memory, address.index, address.scale), (pointer, rest));
        }
    }

    /// The first lane's location, for a linear index.
    pub(super) fn locate_first(&mut self, address: &Address, ty: Scalar) -> Location {
        // A loop over lanes has the index of its own lane, but not its parts.
        if let Some(&(row, rest)) = self.row_pointers.get(&(address.memory, address.index, address.scale))
            && self.simd.lanes > 1
            && self.has_scalar(rest)
        {
            let rest = self.scalar(rest);
            let pointer = self.advanced(row, rest, address.scale, false);
            return self.simd.displaced(pointer, address.offset);
        }
        let index = self.scalar(address.index);
        self.locate(address, ty, index, Lane::Known(0), self.mask.is_full() || self.shape(address.index).is_uniform())
    }

    /// Prefetches the bytes that the same access will reach in a later group, if its lanes are `stride` bytes apart.
    pub(super) fn prefetch(&mut self, address: &Address, stride: i64, (pointer, offset): Location) {
        let Some(&distance) = self.streaming.get(&std::ptr::from_ref(address)).filter(|_| (1..=LINE).contains(&stride))
        else {
            return;
        };
        for byte in (0..stride * self.simd.lanes as i64).step_by(LINE as usize) {
            let ahead = i64::from(offset) + byte + distance;
            if self.prefetched.insert((self.simd.current_block(), pointer, ahead.div_euclid(LINE))) {
                self.simd.ins().uload8(I64, MEMORY.with_trap_code(Some(PREFETCH)), pointer, ahead as i32);
            }
        }
    }

    /// Writes an access in two ways. `usual` may give up by going to the block that it gets, and `otherwise` then runs.
    /// Both give vectors of the type `result`, if there is one.
    fn alternatives(
        &mut self,
        result: Option<Type>,
        is_rare: bool,
        usual: impl FnOnce(&mut Self, Block) -> Parts,
        otherwise: impl FnOnce(&mut Self) -> Parts,
    ) -> Parts {
        let variables = result.map(|vector| self.declare_vectors(vector)).unwrap_or_default();
        let (other, end, mask) = (self.simd.block(), self.simd.block(), self.mask.clone());
        let parts = usual(self, other);
        self.write(&variables, &parts);
        self.simd.ins().jump(end, &[]);
        self.mask = mask;
        if is_rare {
            self.simd.set_cold_block(other);
        }
        self.simd.enter(other);
        let parts = if is_rare { self.rarely(otherwise) } else { otherwise(self) };
        self.write(&variables, &parts);
        self.simd.fall_into(end);
        self.read(&variables)
    }

    /// Goes on, with a full mask, only if all lanes are active.
    fn require_full(&mut self, otherwise: Block) {
        match std::mem::replace(&mut self.mask, Mask::Full) {
            Mask::Full => {}
            Mask::Partial(_) => self.simd.jump_away(otherwise),
            Mask::Unknown(active) => {
                let is_full = self.simd.all(&active);
                self.simd.require(is_full, true, otherwise);
            }
        }
    }

    /// Goes on only if idle lanes may read their places too. An active lane's page can be read, so they may if the group
    /// lies within one.
    fn require_readable(&mut self, address: &Address, (pointer, offset): Location, bytes: u64, otherwise: Block) {
        if !self.mask.is_full() && !is_private(self.kernel, address) {
            let first = self.simd.plus(pointer, offset.into());
            let within = self.simd.and_bits(first, SMALLEST_PAGE - 1);
            let crosses = self.simd.compare_with(IntCC::UnsignedGreaterThan, within, SMALLEST_PAGE - bytes);
            self.simd.require(crosses, false, otherwise);
        }
    }

    /// How many bytes apart the lanes are in most groups.
    pub(super) fn usual_stride(&self, address: &Address, ty: Scalar) -> Option<i64> {
        let access = self.access(address, ty);
        let of_ramp = self
            .remat
            .ramp(address.index)
            .and_then(|ramp| LaneAddress::of(self.kernel, address, ty, self.simd.lanes).stride(ramp.stride));
        access.stride(ty).or(of_ramp).or((access == AccessPattern::MostlyContiguous).then_some(ty.size() as i64))
    }

    /// Gives the first lane's location if the lanes are the usual stride apart, and else goes to `border`.
    fn locate_usual(&mut self, address: &Address, ty: Scalar, border: Block) -> Location {
        let first = match self.remat.ramp(address.index) {
            _ if !self.is_varying(address.index) => return self.locate_first(address, ty),
            Some(ramp) => self.first_of(ramp, Some(border)),
            None => {
                self.require_full(border);
                self.first_if_consecutive(address.index, border)
            }
        };
        self.locate(address, ty, first, Lane::Known(0), self.mask.is_full())
    }

    fn first_if_consecutive(&mut self, index: Value, otherwise: Block) -> Piece {
        let lanes = self.vectors(index);
        let ty = self.simd.type_of(lanes[0]);
        let (first, steps) =
            (self.simd.pick_lanes(ty, lanes[0], lanes[0], |_| 0), self.simd.constants(ty, |lane| lane as u64));
        let equal = self.simd.zip(&lanes, &steps, |simd, lanes, steps| {
            let expected = simd.ins().iadd(first, steps);
            simd.ins().icmp(IntCC::Equal, lanes, expected)
        });
        let is_consecutive = self.simd.all(&equal);
        self.simd.require(is_consecutive, true, otherwise);
        self.simd.element(&lanes, 0)
    }

    pub(super) fn load(&mut self, result: Value, address: &Address) {
        let ty = self.graph.ty(result);
        if !self.is_varying(result) {
            let location = self.locate_first(address, ty);
            let scalar = self.simd.load_scalar(ty, location);
            return self.define(result, smallvec![scalar]);
        }
        let mut parts = self.load_lanes(address, carried_type(ty), self.natural_type(result));
        if ty == Scalar::Bool {
            parts = self.simd.map(&parts, |simd, bytes| simd.compare_with(IntCC::NotEqual, bytes, 0));
        }
        self.define(result, parts);
    }

    fn load_lanes(&mut self, address: &Address, ty: Scalar, vector: Type) -> Parts {
        let (size, bytes) = (ty.size() as i64, vector.lane_type().bytes() as usize);
        let gather = |emitter: &mut Self| {
            let parts = emitter.gather(address, ty);
            emitter.simd.resized(&parts, bytes, ty.is_signed())
        };
        let Some(stride) = self.usual_stride(address, ty) else { return gather(self) };
        let load = |emitter: &mut Self, location: Location| {
            if emitter.mask.is_full() {
                emitter.prefetch(address, stride, location);
            }
            if stride == size {
                return emitter.simd.load_run(ty, vector, location);
            }
            let parts = match bytes < 4 && emitter.simd.packs(ty) && (size..=INTERLEAVED).contains(&stride) {
                true => emitter.simd.load_channel(ty, location, stride as usize),
                false => emitter.load_strided(ty, location, stride),
            };
            emitter.simd.resized(&parts, bytes, ty.is_signed())
        };
        let (is_private, is_linear) = (is_private(self.kernel, address), !self.is_varying(address.index));
        let span = stride * self.simd.lanes as i64;
        if is_linear && (self.mask.is_full() || (is_private && span.abs() <= MARGIN as i64)) {
            let location = self.locate_first(address, ty);
            return load(self, location);
        }
        let spares_idle = (1..=NEAR_BYTES).contains(&span);
        let usual = |emitter: &mut Self, border: Block| {
            if !spares_idle {
                emitter.require_full(border);
            }
            let location = emitter.locate_usual(address, ty, border);
            emitter.require_readable(address, location, span as u64, border);
            load(emitter, location)
        };
        let ramp = self.remat.ramp(address.index);
        let fork = ramp.filter(|_| is_private && stride == size).and_then(|ramp| Some((ramp, ramp.fork(self.kernel)?)));
        match fork.filter(|(_, (_, distance))| distance.abs() <= NEAR && address.scale == size) {
            Some((ramp, (test, distance))) if !self.kernel.memory(address.memory).is_local() => {
                let both = |emitter: &mut Self| {
                    let second = emitter.first_of(ramp, None);
                    let (pointer, offset) = emitter.locate(address, ty, second, Lane::Known(0), false);
                    let [yes, no] = [distance, 0]
                        .map(|by| emitter.simd.load_run(ty, vector, (pointer, offset + (by * size) as i32)));
                    let test = emitter.vectors(test);
                    emitter.simd.blend(&test, &yes, &no)
                };
                if self.remat.pattern(test).is_some() {
                    both(self)
                } else {
                    self.alternatives(Some(vector), false, usual, both)
                }
            }
            _ => self.alternatives(Some(vector), spares_idle && (is_linear || ramp.is_some()), usual, gather),
        }
    }

    pub(super) fn store(&mut self, address: &Address, value: Value) {
        let ty = self.graph.ty(value);
        // Several active lanes would be a race, which any may win.
        if self.simd.lanes == 1
            || (self.access(address, ty) == AccessPattern::Uniform && self.shape(address.index).is_uniform())
        {
            let (scalar, location) = (self.in_first_lane(&[value])[0], self.locate_first(address, ty));
            return self.simd.store_scalar(ty, scalar, location);
        }
        let scatter = |emitter: &mut Self| {
            emitter.scatter(address, value);
            Parts::new()
        };
        let Some(stride) = self.usual_stride(address, ty).filter(|stride| *stride != 0) else {
            scatter(self);
            return;
        };
        let is_contiguous = stride == ty.size() as i64;
        let is_near = (stride * self.simd.lanes as i64).abs() <= MARGIN as i64;
        if !self.is_varying(address.index) && (is_near || self.mask.is_full()) {
            let location = self.locate_first(address, ty);
            return self.store_evenly(address, value, location, stride);
        }
        let usual = |emitter: &mut Self, border: Block| {
            if !is_contiguous {
                emitter.require_full(border);
            }
            let location = emitter.locate_usual(address, ty, border);
            emitter.store_evenly(address, value, location, stride);
            Parts::new()
        };
        self.alternatives(None, false, usual, scatter);
    }

    /// A value's lanes in their size in memory, if those fill vectors, and else in 32 bits.
    pub(super) fn as_stored(&mut self, value: Value) -> Parts {
        let ty = self.graph.ty(value);
        let parts = if self.simd.packs(ty) { self.packed(value, ty.size()) } else { self.vectors(value) };
        if ty != Scalar::Bool {
            return parts;
        }
        let masks = if self.simd.packs(ty) { parts } else { self.simd.mask_for(I32X4, &parts) };
        self.simd.map(&masks, |simd, mask| simd.and_bits(mask, 1))
    }

    fn store_evenly(&mut self, address: &Address, value: Value, location: Location, stride: i64) {
        let ty = self.graph.ty(value);
        if self.mask.is_full() {
            self.prefetch(address, stride, location);
        }
        if stride != ty.size() as i64 && self.mask.is_full() {
            self.each_lane(&[value], None, true, |emitter, lane, scalar| {
                let pointer = emitter.step_by_lane(location.0, lane, stride);
                emitter.simd.store_scalar(ty, scalar[0], (pointer, location.1));
                None
            });
            return;
        }
        let (ty, parts) = (carried_type(ty), self.as_stored(value));
        match self.mask.clone() {
            Mask::Full => self.simd.store_run(ty, &parts, location),
            Mask::Unknown(active) | Mask::Partial(active) if stride != ty.size() as i64 => {
                self.store_active(ty, &parts, location, stride, &active)
            }
            Mask::Unknown(active) | Mask::Partial(active) if is_private(self.kernel, address) => {
                let old = self.simd.load_run(ty, self.simd.type_of(parts[0]), location);
                let parts = self.simd.blend(&active, &parts, &old);
                self.simd.store_run(ty, &parts, location);
            }
            Mask::Partial(active) => self.store_active(ty, &parts, location, stride, &active),
            Mask::Unknown(active) => {
                let all = |emitter: &mut Self, some: Block| {
                    emitter.require_full(some);
                    emitter.prefetch(address, stride, location);
                    emitter.simd.store_run(ty, &parts, location);
                    Parts::new()
                };
                self.alternatives(None, false, all, |emitter| {
                    emitter.store_active(ty, &parts, location, stride, &active);
                    Parts::new()
                });
            }
        }
    }

    /// Idle lanes store to the stack, so that no branch depends on the mask.
    fn store_active(
        &mut self,
        ty: Scalar,
        parts: &[Piece],
        (pointer, offset): Location,
        stride: i64,
        active: &[Piece],
    ) {
        let (slot, simd) = (self.slot(0), &mut self.simd);
        if let Some(known) = simd.known_lanes(active) {
            return simd.store_known(ty, parts, (pointer, offset), stride, known);
        }
        let (bits, spare, first) =
            (simd.bits(active), simd.ins().stack_addr(I64, slot, 0), simd.plus(pointer, offset.into()));
        let parts = simd.map(parts, Simd::as_integer);
        for lane in 0..simd.lanes {
            let (is_active, scalar) = (simd.and_bits(bits, 1 << lane), simd.stored_element(ty, &parts, lane));
            // The slot has room for adjacent lanes only.
            let (place, rest) = (lane as i64 * stride, (lane * ty.size()) as i32);
            let own = simd.plus(first, place - i64::from(rest));
            let pointer = simd.ins().select(is_active, own, spare);
            simd.ins().store(MEMORY, scalar, pointer, rest);
        }
    }
}

impl Simd<'_> {
    /// A bit for each lane of a mask, if it is a constant.
    fn known_lanes(&self, mask: &[Piece]) -> Option<u32> {
        let (each, width) = (self.lanes / mask.len(), 8 * self.lane_bytes(mask));
        let bit =
            |lane: usize| Some(((self.known_bits(mask[lane / each])? >> (lane % each * width)) as u32 & 1) << lane);
        (0..self.lanes).map(bit).sum()
    }

    /// A lane of integer vectors, in the size of a `ty`.
    fn stored_element(&mut self, ty: Scalar, parts: &[Piece], lane: usize) -> Piece {
        let scalar = self.element(parts, lane);
        if self.lane_bytes(parts) > ty.size() { self.encode(ty, scalar) } else { scalar }
    }

    fn store_known(&mut self, ty: Scalar, parts: &[Piece], (pointer, offset): Location, stride: i64, active: u32) {
        let (parts, each) = (self.map(parts, Simd::as_integer), self.lanes / parts.len());
        for lane in (0..self.lanes).filter(|lane| active >> lane & 1 == 1) {
            let is_whole = each as i64 * stride == 16
                && stride == ty.size() as i64
                && (active >> (lane - lane % each)).trailing_ones() as usize >= each;
            if !is_whole || lane % each == 0 {
                let stored = if is_whole { parts[lane / each] } else { self.stored_element(ty, &parts, lane) };
                self.ins().store(MEMORY, stored, pointer, offset + (lane as i64 * stride) as i32);
            }
        }
    }
}
