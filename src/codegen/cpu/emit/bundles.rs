//! Moves a bundle of scalars for each lane, with whole vectors and shuffles.

use super::Emitter;
use super::memory::Location;
use super::packed::vector_of_bytes;
use super::simd::{MEMORY, Parts, Piece, Simd, vector_type};
use crate::codegen::cpu::bundles::Bundle;
use crate::ir::{Stmt, StmtId};
use crate::types::Scalar;
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::types::{I8X16, I32X4, I64X2};

impl Simd<'_> {
    /// Transposes four vectors of four lanes, or two of two.
    fn transposed(&mut self, rows: &[Piece]) -> Parts {
        let mut interleave = |ty, a: Piece, b: Piece| {
            let each = if ty == I32X4 { 4 } else { 2 };
            [0, each / 2].map(|first| self.pick_lanes(ty, a, b, |lane| lane % 2 * each + first + lane / 2))
        };
        if let [a, b] = *rows {
            return interleave(I64X2, a, b)[..].into();
        }
        let (upper, lower) = (interleave(I32X4, rows[0], rows[1]), interleave(I32X4, rows[2], rows[3]));
        (0..2).flat_map(|half| interleave(I64X2, upper[half], lower[half])).collect()
    }

    /// A vector whose every byte is the one that `source` gives: a vector, and a byte of it.
    fn assembled(&mut self, source: impl Fn(usize) -> (Piece, usize)) -> Piece {
        const ZERO: u64 = 0x80;
        let mut sources: Vec<Piece> = (0..16).map(|byte| source(byte).0).collect();
        sources.sort_unstable();
        sources.dedup();
        let take = |from: Piece| {
            let place = |byte: usize| Some(source(byte)).filter(|it| it.0 == from).map_or(ZERO, |it| it.1 as u64);
            let (bytes, order) = (self.reinterpret(I8X16, from), self.vector_constant(I8X16, place));
            if self.is_x86 { self.ins().x86_pshufb(bytes, order) } else { self.ins().swizzle(bytes, order) }
        };
        let taken: Parts = sources.into_iter().map(take).collect();
        self.fold(&taken, &|simd, a, b| simd.ins().bor(a, b))
    }

    /// Loads one channel of pixels that are `stride` bytes apart, into packed lanes.
    pub fn load_channel(&mut self, ty: Scalar, (pointer, offset): Location, stride: usize) -> Parts {
        let (size, last) = (ty.size(), (self.lanes - 1) * stride + ty.size() - 16);
        let start = |window: usize| (16 * window).min(last);
        let load = |window: usize| self.ins().load(I8X16, MEMORY, pointer, offset + start(window) as i32);
        let windows: Parts = (0..=last.div_ceil(16)).map(load).collect();
        let source = |byte: usize| {
            let place = byte / size * stride + byte % size;
            (windows[place / 16], place - start(place / 16))
        };
        let starts = (0..self.lanes * size).step_by(16);
        let part = |first: usize| {
            let bytes = self.assembled(|byte| source(first + byte));
            self.reinterpret(vector_of_bytes(size), bytes)
        };
        starts.map(part).collect()
    }
}

impl Emitter<'_> {
    /// Whether a load or a store is left to its bundle, which this writes if the statement leads it.
    pub(super) fn in_bundle(&mut self, statement: &Stmt) -> bool {
        let Some(bundle) = self.flow.bundles.of(statement).filter(|_| self.mask.is_full()) else { return false };
        let (address, value) = bundle.members[0];
        let ty = self.graph.ty(value);
        let (stride, bytes) = (self.usual_stride(address, ty), (bundle.members.len() * ty.size()) as i64);
        let gains = match stride {
            _ if self.shape(address.index).is_uniform() => false,
            _ if ty.size() < 4 => self.access(address, ty).stride(ty) == Some(bytes) && self.simd.packs(ty),
            Some(stride) => stride.abs() >= bytes && !self.is_varying(address.index),
            None => true,
        };
        if gains && bundle.leader == StmtId::of(statement) {
            if let Some(stride) = stride {
                let location = self.locate_first(address, ty);
                self.prefetch(address, stride, location);
            }
            match statement {
                Stmt::Load(..) => self.load_bundle(bundle, ty),
                _ if ty.size() < 4 => self.store_pixels(bundle, ty),
                _ => self.store_bundle(bundle, ty),
            }
        }
        gains
    }

    fn load_bundle(&mut self, bundle: &Bundle, ty: Scalar) {
        let (mut rows, mut columns) = (Parts::new(), vec![Parts::new(); bundle.members.len()]);
        self.each_location(bundle.members[0].0, ty, |emitter, _, (pointer, offset)| {
            rows.push(emitter.simd.ins().load(I8X16, MEMORY, pointer, offset));
            if rows.len() == columns.len() {
                let parts = emitter.simd.transposed(&std::mem::take(&mut rows));
                columns.iter_mut().zip(parts).for_each(|(column, part)| column.push(part));
            }
        });
        for ((_, value), column) in bundle.members.iter().zip(columns) {
            let vector = vector_type(self.graph.ty(*value));
            let parts = self.simd.map(&column, |simd, part| simd.reinterpret(vector, part));
            self.define(*value, parts);
        }
    }

    fn store_bundle(&mut self, bundle: &Bundle, ty: Scalar) {
        let columns: Vec<Parts> = bundle.members.iter().map(|(_, value)| self.vectors(*value)).collect();
        let (mut rows, each) = (Parts::new(), columns.len());
        self.each_location(bundle.members[0].0, ty, |emitter, lane, (pointer, offset)| {
            if lane % each == 0 {
                rows = emitter.simd.transposed(&columns.iter().map(|parts| parts[lane / each]).collect::<Parts>());
            }
            emitter.simd.ins().store(MEMORY, rows[lane % each], pointer, offset);
        });
    }

    /// The lanes' bundles follow each other with no gap.
    fn store_pixels(&mut self, bundle: &Bundle, ty: Scalar) {
        let channels: Vec<Parts> = bundle.members.iter().map(|(_, value)| self.as_stored(*value)).collect();
        let (size, count) = (ty.size(), channels.len());
        let source = |byte: usize| {
            let within = byte / size / count * size + byte % size;
            (channels[byte / size % count][within / 16], within % 16)
        };
        let starts = (0..self.simd.lanes * count * size).step_by(16);
        let parts: Parts = starts.map(|start| self.simd.assembled(|byte| source(start + byte))).collect();
        let (pointer, offset) = self.locate_first(bundle.members[0].0, ty);
        self.simd.store_parts(&parts, pointer, offset);
    }
}
