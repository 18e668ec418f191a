//! The function's outline: what it loads at its start, and its walk over a stretch of the space.

use super::Emitter;
use super::blocks::BlockPlan;
use super::loops::Polling;
use super::simd::{MEMORY, Piece, scalar_type};
use super::values::Held;
use crate::codegen::cpu::Findings;
use crate::codegen::cpu::abi::MARGIN;
use crate::codegen::cpu::divergence::Divergence;
use crate::codegen::cpu::regions::Regions;
use crate::codegen::cpu::rematerialise::Rematerialised;
use crate::codegen::cpu::storage::Storage;
use crate::diagnostic::with_stack;
use crate::ir::{MemoryKind, Stmt, Value, each_statement};
use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};

impl<'a> Emitter<'a> {
    /// `tails` are the analyses for the ever fewer lanes in which the end of each row runs.
    pub(super) fn space(
        &mut self,
        stretch: [Piece; 3],
        tails: &'a [(Divergence, Rematerialised)],
        regions: Option<&Regions<'a>>,
    ) -> Findings {
        let kernel = self.kernel;
        for (number, parameter) in kernel.parameters.iter().enumerate() {
            let scalar = self.word(scalar_type(self.graph.ty(*parameter)), self.layout.parameter_word(number));
            self.hold(*parameter, scalar);
        }
        let Some(((_, threads), regions)) = kernel.space.threads.zip(regions) else {
            self.place_memories(self.simd.lanes);
            self.rows(stretch, |emitter, bounds| emitter.points(bounds, tails));
            return Findings::new();
        };
        self.storage = Storage::new(kernel, self.flow, regions, self.divergence, self.remat, self.layout);
        let keeps_locals = regions.is_split();
        let local_bytes =
            self.place_memories(if keeps_locals { threads.next_multiple_of(self.simd.lanes) } else { self.simd.lanes });
        let plan = BlockPlan { regions, threads, local_bytes: if keeps_locals { local_bytes } else { 0 } };
        self.start_threads(&plan);
        self.rows(stretch, |emitter, [first, end]| {
            let one = emitter.simd.constant(I64, 1);
            emitter.count([first, end, one], Polling::Never, |emitter, block| {
                emitter.hold_last_index(block);
                emitter.whole_block(&plan);
            });
        });
        let values = self.storage.values.len() - self.storage.coalesced.len();
        let kept = values + self.storage.variables.len() + regions.parking.len().min(1);
        vec![("regions", self.region_count.to_string()), ("kept for each thread", kept.to_string())]
    }

    /// Lays out local memory for this many threads, and finds all memories. It gives the local bytes of one thread.
    fn place_memories(&mut self, threads: usize) -> usize {
        let (kernel, used) = (self.kernel, self.kernel.accessed_memories());
        let mut local_bytes = 0usize;
        let mut locals = Vec::new();
        for id in &used {
            if let MemoryKind::Local(bytes) = kernel.memory(*id).kind {
                locals.push((*id, local_bytes));
                local_bytes = local_bytes.saturating_add(bytes.next_multiple_of(8));
            }
        }
        let start = self.layout.reserve(local_bytes.saturating_mul(threads).saturating_add(MARGIN));
        for (id, offset) in locals {
            self.memories.insert(id, (None, start.wrapping_add(offset.wrapping_mul(self.simd.lanes)) as i64));
        }
        let (shared, shared_start) = (kernel.shared_layout(), self.layout.fixed_bytes as i64);
        for (id, offset) in shared.fixed {
            self.memories.insert(id, (Some(self.scratch), shared_start.wrapping_add(offset as i64)));
        }
        for (number, (id, ..)) in shared.sized.into_iter().enumerate() {
            let offset = self.word(I64, self.layout.shared_word(number));
            self.memories.insert(id, (Some(self.simd.ins().iadd(self.scratch, offset)), shared_start));
        }
        for id in used {
            let pointer = match &kernel.memory(id).kind {
                MemoryKind::Global { buffer, .. } if kernel.memory(id).is_copied => {
                    self.simd.ins().load(I64, MEMORY, self.scratch, self.layout.copy_address(*buffer) as i32)
                }
                MemoryKind::Global { buffer, .. } => self.word(I64, self.layout.buffer_word(*buffer)),
                MemoryKind::Constant(bytes) => self.simd.constant(I64, bytes.as_ptr().expose_provenance() as u64),
                MemoryKind::Local(_) | MemoryKind::Shared(_) => continue,
            };
            self.memories.insert(id, (Some(pointer), 0));
        }
        local_bytes
    }

    /// Holds an index that is given as an `i64`.
    pub(super) fn hold_index(&mut self, index: Value, wide: Piece) {
        let scalar = if scalar_type(self.graph.ty(index)) == I32 { self.simd.narrowed(wide) } else { wide };
        self.hold(index, scalar);
    }

    fn hold_last_index(&mut self, wide: Piece) {
        if let Some(axis) = self.kernel.space.axes.last() {
            self.hold_index(axis.index, wide);
        }
    }

    /// Gives `row` the bounds on the last axis of each row's part of the stretch.
    fn rows(&mut self, [first, row_ends, end]: [Piece; 3], row: impl FnOnce(&mut Self, [Piece; 2])) {
        let axes = &self.kernel.space.axes;
        let outer = &axes[..axes.len().saturating_sub(1)];
        if outer.is_empty() {
            return row(self, [first, end]);
        }
        let (start, remaining, done) = (self.simd.declare_var(I64), self.simd.declare_var(I64), self.simd.block());
        self.simd.def_var(start, first);
        self.simd.def_var(remaining, row_ends);
        let head = self.open_loop();
        for (number, axis) in (0..).zip(outer) {
            let index = self.simd.ins().load(scalar_type(self.graph.ty(axis.index)), MEMORY, self.scratch, 8 * number);
            self.hold(axis.index, index);
        }
        let (from, row_ends, width) =
            (self.simd.use_var(start), self.simd.use_var(remaining), self.word(I64, outer.len()));
        let to = self.simd.ins().select(row_ends, width, end);
        row(self, [from, to]);
        self.simd.require(row_ends, true, done);
        let (fewer, zero) = (self.simd.plus(row_ends, -1), self.simd.constant(I64, 0));
        self.simd.def_var(remaining, fewer);
        self.simd.def_var(start, zero);
        for number in (0..outer.len()).rev() {
            let index = self.simd.ins().load(I64, MEMORY, self.scratch, 8 * number as i32);
            let (next, count) = (self.simd.plus(index, 1), self.word(I64, number));
            self.simd.ins().store(MEMORY, next, self.scratch, 8 * number as i32);
            let is_inside = self.simd.ins().icmp(IntCC::SignedLessThan, next, count);
            self.simd.require(is_inside, false, head);
            self.simd.ins().store(MEMORY, zero, self.scratch, 8 * number as i32);
        }
        self.close_loop(head);
        self.simd.fall_into(done);
    }

    /// Computes what depends on the row alone, wherever in the body it stands.
    fn hoist(&mut self, list: &'a [Stmt], top: bool) {
        let mut may_load = top;
        for statement in list {
            let is_ready = |value: Value| self.has_scalar(value);
            let hoisted = match statement {
                Stmt::Let(value) => self.graph.op(*value).operands().all(is_ready),
                Stmt::Load(_, address) => {
                    may_load && !self.kernel.memory(address.memory).writable && is_ready(address.index)
                }
                _ => false,
            };
            if hoisted {
                self.statement(statement);
                self.hoisted.extend(statement.result());
            } else if statement.as_check().is_none() {
                statement.lists().for_each(|inner| with_stack(|| self.hoist(inner, false)));
            }
            may_load &= !statement.is_compound();
        }
    }

    fn points(&mut self, [first, end]: [Piece; 2], tails: &'a [(Divergence, Rematerialised)]) {
        let body = &self.kernel.body;
        self.hoist(body, true);
        each_statement(body, &mut |statement| statement.address().into_iter().for_each(|it| self.point_to_row(it)));
        let before: Vec<Held> = self.held.clone();
        let run = |emitter: &mut Self, first: Piece| {
            let lanes = emitter.simd.lanes as i64;
            let (limit, step) = (emitter.simd.plus(end, 1 - lanes), emitter.simd.constant(I64, lanes as u64));
            emitter.count([first, limit, step], Polling::Never, |emitter, point| {
                emitter.hold_last_index(point);
                emitter.list(body);
            })
        };
        let mut rest = run(self, first);
        for (divergence, remat) in tails {
            (self.divergence, self.remat, self.simd.lanes) = (divergence, remat, divergence.lanes);
            self.held.clone_from(&before);
            self.variables.clear();
            self.tail_depth = Some(self.loop_depth + 1);
            rest = run(self, rest);
        }
    }
}
