//! Runs one block of a block kernel, region by region.

use super::Emitter;
use super::loops::Polling;
use super::masks::{Destination, Join, Mask};
use super::simd::{MEMORY, Piece, scalar_type};
use super::values::Held;
use crate::codegen::cpu::regions::{Control, Region, Regions, Step};
use crate::codegen::cpu::shape::Shape;
use crate::diagnostic::{OrBug, bug, with_stack};
use crate::ir::{Label, Op, SharedLayout, Stmt, Tile, Value, to_be_zeroed};
use crate::types::Scalar;
use crate::types::arithmetic::Compare;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I32X4, I64};
use cranelift_codegen::ir::{Block, InstBuilder};

/// Regions up to this size get a copy for the groups in which no thread is parked.
const MAX_COPIED_STATEMENTS: usize = 4000;

pub struct BlockPlan<'p, 'k> {
    pub regions: &'p Regions<'k>,
    pub threads: usize,
    /// A thread's local memory, or 0 if the groups take turns in the same.
    pub local_bytes: usize,
}

/// The `Block`s around the current step, each with the code after it.
type Landings = Vec<(Label, Block)>;

impl<'a> Emitter<'a> {
    fn count_to(&mut self, end: Piece, step: usize, iteration: impl FnOnce(&mut Self, Piece)) {
        let [start, step] = [0, step as u64].map(|number| self.simd.constant(I64, number));
        self.count([start, end, step], Polling::Never, iteration);
    }

    /// Rewrites the state of every thread, given its number and its old state.
    fn each_state(&mut self, end: usize, change: impl FnOnce(&mut Self, Piece, Piece) -> Piece) {
        let end = self.simd.constant(I64, end as u64);
        self.count_to(end, 4, |emitter, first| {
            let (pointer, offset) = emitter.kept(emitter.storage.parked, Scalar::I32, first);
            let old = emitter.simd.ins().load(I32X4, MEMORY, pointer, offset);
            let new = change(emitter, first, old);
            emitter.simd.ins().store(MEMORY, new, pointer, offset);
        });
    }

    /// Marks all threads as running, which they are again after each block. Padding lanes stay parked.
    pub(super) fn start_threads(&mut self, plan: &BlockPlan) {
        let filled = plan.threads.next_multiple_of(self.simd.lanes);
        if filled > plan.threads || !plan.regions.parking.is_empty() {
            self.each_state(filled, |emitter, first, _| {
                let first = emitter.simd.ins().ireduce(I32, first);
                let (first, steps) =
                    (emitter.simd.ins().splat(I32X4, first), emitter.simd.vector_constant(I32X4, |lane| lane as u64));
                let numbers = emitter.simd.ins().iadd(first, steps);
                emitter.simd.compare_with(IntCC::SignedGreaterThanOrEqual, numbers, plan.threads as u64)
            });
        }
    }

    /// Zeroes shared memory from the first that may be read before it is written.
    fn zero_shared(&mut self, plan: &BlockPlan) {
        // The last stores may run into the margin after shared memory.
        const STRIDE: usize = 8 * SharedLayout::ALIGN;
        let (shared, zeroed) = (self.kernel.shared_layout(), to_be_zeroed(self.kernel, plan.threads));
        let fixed = shared.fixed.iter().find(|(memory, _)| zeroed.first().is_some_and(|(first, _)| first == memory));
        let sized = (!shared.sized.is_empty()).then_some(shared.fixed_bytes);
        let Some(start) = fixed.map(|(_, offset)| *offset).or(sized) else { return };
        let [start, step] = [start, STRIDE].map(|bytes| self.simd.constant(I64, bytes as u64));
        let (end, zero) = (self.word(I64, self.layout.shared_word(shared.sized.len())), self.simd.constant(I32X4, 0));
        self.count([start, end, step], Polling::Never, |emitter, byte| {
            let pointer = emitter.simd.ins().iadd(emitter.scratch, byte);
            let (pointer, offset) = emitter.simd.displaced(pointer, emitter.layout.fixed_bytes as i64);
            emitter.simd.store_parts(&[zero; STRIDE / 16], pointer, offset);
        });
    }

    pub(super) fn whole_block(&mut self, plan: &BlockPlan<'_, 'a>) {
        self.zero_shared(plan);
        self.steps(plan, &plan.regions.steps, &mut Landings::new());
    }

    fn steps(&mut self, plan: &BlockPlan<'_, 'a>, steps: &[Step<'a>], landings: &mut Landings) {
        for step in steps {
            match step {
                Step::Once(statement) => self.statement(statement),
                Step::Region(region) => {
                    self.region(plan, region);
                    if !region.parks.is_empty() {
                        self.running_thread(plan, landings);
                    }
                }
                Step::Control(control) => with_stack(|| self.control(plan, control, landings)),
                Step::Tiles(op, guarded) => {
                    let values = op.tiles().flat_map(Tile::values);
                    let values = values.map(|value| self.agreed(plan, value, *guarded, landings)).collect();
                    self.tiles(plan, op, values);
                }
                Step::Break(label) => {
                    let (_, landing) =
                        landings.iter().rfind(|(other, _)| other == label).or_bug("a break has no block");
                    self.simd.jump_away(*landing);
                }
            }
        }
    }

    /// The first thread that is not parked. If there is none, it goes to the nearest place where some may be.
    fn running_thread(&mut self, plan: &BlockPlan, landings: &Landings) -> Piece {
        let (found, end) = (self.simd.block(), self.simd.constant(I64, plan.threads as u64));
        let first = self.simd.declare_var(I64);
        self.count_to(end, 1, |emitter, thread| {
            let (pointer, offset) = emitter.kept(emitter.storage.parked, Scalar::I32, thread);
            let is_parked = emitter.simd.ins().load(I32, MEMORY, pointer, offset);
            emitter.simd.def_var(first, thread);
            emitter.simd.require(is_parked, true, found);
        });
        let nearest = landings.iter().rfind(|(label, _)| plan.regions.parking.contains(label));
        self.simd.jump_away(nearest.map_or(self.stopped, |(_, landing)| *landing));
        self.simd.fall_into(found);
        self.simd.use_var(first)
    }

    /// A value that decides control around a barrier or places a tile, and so is the same in all running threads.
    fn agreed(&mut self, plan: &BlockPlan, value: Value, guarded: bool, landings: &Landings) -> Piece {
        let Some(array) = self.storage.values.get(&value).copied() else { return self.scalar(value) };
        let mut thread = if guarded { self.running_thread(plan, landings) } else { self.simd.constant(I64, 0) };
        if !self.is_varying(value) {
            thread = self.simd.and_bits(thread, (self.simd.lanes as u64).wrapping_neg());
        }
        let ty = self.graph.ty(value);
        let (pointer, offset) = self.kept(array, ty, thread);
        self.simd.ins().load(scalar_type(ty), MEMORY, pointer, offset)
    }

    fn control(&mut self, plan: &BlockPlan<'_, 'a>, control: &Control<'a>, landings: &mut Landings) {
        let (lists, [guarded, guarded_after]) = (&control.lists, control.guarded);
        match control.statement {
            Stmt::If { test, .. } => {
                let (test, otherwise, end) =
                    (self.agreed(plan, *test, guarded, landings), self.simd.block(), self.simd.block());
                self.simd.require(test, true, otherwise);
                self.steps(plan, &lists[0], landings);
                self.simd.ins().jump(end, &[]);
                self.simd.enter(otherwise);
                self.steps(plan, &lists[1], landings);
                self.simd.fall_into(end);
            }
            Stmt::Block(label, _) => {
                let end = self.simd.block();
                landings.push((*label, end));
                self.steps(plan, &lists[0], landings);
                landings.pop();
                self.simd.fall_into(end);
                if plan.regions.parking.contains(label) {
                    self.each_state(plan.threads, |emitter, _, state| {
                        let goes_on = emitter.simd.compare_with(IntCC::Equal, state, u64::from(label.0) + 1);
                        emitter.simd.ins().band_not(state, goes_on)
                    });
                    if guarded_after {
                        self.running_thread(plan, landings);
                    }
                }
            }
            Stmt::For(counted) => {
                let bounds = counted.bounds().map(|bound| self.agreed(plan, bound, guarded, landings));
                self.count(bounds, Polling::Always, |emitter, index| {
                    emitter.hold(counted.index, index);
                    emitter.steps(plan, &lists[0], landings);
                });
            }
            Stmt::Loop(_) => {
                let head = self.open_loop();
                self.steps(plan, &lists[0], landings);
                self.poll();
                self.repeat(head, None);
            }
            _ => bug!("a statement with no lists controls a region"),
        }
    }

    /// Where the threads that do anything in a region end, for a region like `if thread < half { … }`.
    fn busy_threads(&mut self, plan: &BlockPlan, effects: &[&Stmt], thread: Value) -> Piece {
        let all = self.simd.constant(I64, plan.threads as u64);
        let [Stmt::If { test, otherwise, .. }] = effects else { return all };
        let is_thread = |value: Value| {
            value == thread || (self.graph.op(value) == Op::Cast(thread) && self.graph.ty(value).size() >= 4)
        };
        let (bound, is_included) = match self.graph.op(*test) {
            Op::Compare(op @ (Compare::Lt | Compare::Le | Compare::Eq), a, b) if is_thread(a) => (b, op != Compare::Lt),
            Op::Compare(op @ (Compare::Gt | Compare::Ge | Compare::Eq), b, a) if is_thread(a) => (b, op != Compare::Gt),
            Op::Below(a, b) if is_thread(a) => (b, false),
            _ => return all,
        };
        let ty = self.graph.ty(bound);
        if !otherwise.is_empty() || !self.has_scalar(bound) || !ty.is_int() || ty == Scalar::U64 {
            return all;
        }
        let bound = self.scalar(bound);
        let (bound, most) =
            (self.simd.cast(ty, Scalar::I64, &[bound])[0], self.simd.plus(all, -i64::from(is_included)));
        let last = self.simd.ins().smin(bound, most);
        self.simd.plus(last, is_included.into())
    }

    fn region(&mut self, plan: &BlockPlan<'_, 'a>, region: &Region<'a>) {
        let (thread, _) = self.kernel.space.threads.or_bug("a flat kernel has a region");
        let is_idle = |inner: &Stmt| matches!(inner, Stmt::Let(value) | Stmt::Get(value, _) if self.storage.own_array(*value).is_none());
        let effects: Vec<&Stmt> = region.statements.iter().copied().filter(|inner| !is_idle(inner)).collect();
        if effects.is_empty() {
            return;
        }
        self.region_count += 1;
        let imports = region.imports(self.kernel, plan.regions, self.divergence, self.remat);
        let mut forgotten = imports.clone();
        region.each_statement(|statement| {
            forgotten.extend(statement.result());
            // What a loop assigns would otherwise go through memory in every iteration.
            if statement.is_loop() {
                let assigned = self.flow.of(statement).assigned.members().into_iter();
                self.cached.extend(assigned.filter(|variable| self.storage.variables.contains_key(variable)));
            }
        });
        self.cached.sort_unstable();
        self.cached.dedup();
        let end = self.busy_threads(plan, &effects, thread);
        self.count_to(end, self.simd.lanes, |emitter, first| {
            emitter.first_thread = first;
            emitter.hold_index(thread, first);
            let distance = emitter.simd.times(first, plan.local_bytes as i64);
            emitter.locals = emitter.simd.ins().iadd(emitter.scratch, distance);
            for value in imports {
                if emitter.remat.is_formula(value) {
                    emitter.compute(value);
                } else if let (Some(array), shape @ Shape::Linear { .. }) =
                    (emitter.storage.values.get(&value), emitter.shape(value))
                {
                    let scalar = emitter.load_kept(*array, emitter.graph.ty(value), shape)[0];
                    emitter.hold(value, scalar);
                }
            }
            emitter.group(region, region.guarded || !plan.threads.is_multiple_of(emitter.simd.lanes));
        });
        self.cached.clear();
        forgotten.into_iter().chain([thread]).for_each(|value| self.held[value.index()] = Held::Nothing);
    }

    fn group(&mut self, region: &Region<'a>, guarded: bool) {
        let (end, skipped, cached) = (self.simd.block(), self.simd.block(), self.cached.clone());
        let mut running = None;
        if guarded {
            let as_vectors = self.simd.lanes > 1;
            let shape = if as_vectors { Shape::Varying } else { Shape::UNIFORM };
            let states = self.load_kept(self.storage.parked, Scalar::I32, shape);
            let runs = self.simd.map(&states, |simd, state| simd.compare_with(IntCC::Equal, state, 0));
            let any = if as_vectors { self.simd.any(&runs) } else { runs[0] };
            self.simd.require(any, true, skipped);
            running = as_vectors.then(|| self.simd.mask_for(self.mask_type, &runs));
        }
        for variable in &cached {
            let ((ty, shape), registers) = (self.variable_kind(*variable), self.registers(*variable));
            let content = self.load_kept(self.storage.variables[variable], ty, shape);
            self.write(&registers, &content);
        }
        let destination = Destination::RegionEnd(region.parks.clone());
        self.joins.push(Join { destination, block: end, is_awaited: true, arrived: None });
        if let Some(running) = running {
            let is_copied =
                region.statements.iter().map(|inner| self.flow.size(inner)).sum::<usize>() <= MAX_COPIED_STATEMENTS;
            if is_copied {
                let (some, all) = (self.simd.block(), self.simd.all(&running));
                self.simd.require(all, true, some);
                self.copy(|emitter| emitter.statements(&region.statements));
                self.simd.ins().jump(end, &[]);
                self.simd.enter(some);
            }
            self.mask = if is_copied { Mask::Partial(running) } else { Mask::Unknown(running) };
        }
        self.statements(&region.statements);
        self.joins.pop();
        self.mask = Mask::Full;
        self.simd.fall_into(end);
        for variable in cached {
            let registers = self.registers(variable);
            let content = self.read(&registers);
            self.store_kept(self.storage.variables[&variable], self.variable_kind(variable).0, &content);
        }
        self.simd.fall_into(skipped);
    }
}
