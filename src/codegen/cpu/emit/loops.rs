//! `Loop` and `For`, and how they poll for a stop or a cancel.

use super::masks::{Destination, Join, Mask};
use super::simd::{Parts, Piece};
use super::{Emitter, Variables};
use crate::codegen::cpu::SHORT_WORK;
use crate::codegen::cpu::order::reduce_pressure;
use crate::ir::{For, Interval, Op, Stmt, Value};
use crate::types::Scalar;
use crate::types::arithmetic::Compare;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder};

/// A loop whose iterations are short polls once in this many, give or take a factor of two.
const ITERATIONS_BETWEEN_POLLS: u64 = 1024;
const SHORT_ITERATION: u128 = 256;

/// In one lane, a loop of no more statements than this spends much of its time on its own branch, and so is unrolled.
const UNROLLED_STATEMENTS: usize = 24;
const UNROLLED_ITERATIONS: i64 = 4;

#[derive(Clone, Copy)]
pub enum Polling {
    Never,
    /// When the index has none of these bits.
    Sometimes(u64),
    Always,
}

impl<'a> Emitter<'a> {
    /// Starts a loop, and gives the block that [`Emitter::repeat`] takes.
    pub(super) fn open_loop(&mut self) -> Block {
        let head = self.simd.block();
        self.simd.ins().jump(head, &[]);
        self.simd.switch_to_block(head);
        self.loop_depth += 1;
        head
    }

    /// Ends a loop. It repeats if there is no `exit`, or if the test in that holds.
    pub(super) fn repeat(&mut self, head: Block, exit: Option<(Piece, Block)>) {
        match exit {
            Some((test, end)) => self.simd.branch(test, head, end),
            None => _ = self.simd.ins().jump(head, &[]),
        }
        self.close_loop(head);
        self.simd.abandon();
    }

    pub(super) fn close_loop(&mut self, head: Block) {
        self.simd.seal_block(head);
        self.loop_depth -= 1;
    }

    /// A scalar loop. It gives the index after the last iteration.
    pub(super) fn count(
        &mut self,
        [start, end, step]: [Piece; 3],
        polling: Polling,
        iteration: impl FnOnce(&mut Self, Piece),
    ) -> Piece {
        let ty = self.simd.type_of(start);
        let (exit, counter) = (self.simd.block(), self.simd.declare_var(ty));
        self.simd.def_var(counter, start);
        if self.simd.known(start).zip(self.simd.known(end)).is_none_or(|(start, end)| start >= end) {
            let runs = self.simd.ins().icmp(IntCC::SignedLessThan, start, end);
            self.simd.require(runs, true, exit);
        }
        let head = self.open_loop();
        let index = self.simd.use_var(counter);
        iteration(self, index);
        let next = self.simd.ins().iadd(index, step);
        self.simd.def_var(counter, next);
        self.poll_as(polling, next);
        let goes_on = self.simd.ins().icmp(IntCC::SignedLessThan, next, end);
        self.repeat(head, Some((goes_on, exit)));
        self.simd.fall_into(exit);
        self.simd.use_var(counter)
    }

    fn poll_as(&mut self, polling: Polling, index: Piece) {
        match polling {
            Polling::Never => {}
            Polling::Always => self.poll(),
            Polling::Sometimes(bits) => {
                let (next, skips) = (self.simd.block(), self.simd.and_bits(index, bits));
                self.rarely(|emitter| {
                    emitter.simd.require(skips, false, next);
                    emitter.poll();
                });
                self.simd.fall_into(next);
            }
        }
    }

    fn polling(&self, statement: &Stmt, counted: &For) -> Polling {
        if self.flow.work(statement) <= SHORT_WORK {
            return Polling::Never;
        }
        match self.graph.constant(counted.step).filter(|step| *step < 1 << 20 && !self.is_varying(counted.index)) {
            Some(step) if self.flow.of(statement).inner_work <= SHORT_ITERATION => {
                Polling::Sometimes((ITERATIONS_BETWEEN_POLLS - 1) * step.next_power_of_two())
            }
            _ => Polling::Always,
        }
    }

    fn iteration(&mut self, body: &'a [Stmt]) {
        self.statements(&reduce_pressure(self.graph, self.divergence, body));
    }

    /// Whether a bound follows from the space and the parameters. One that data decide is often small and erratic.
    fn is_regular(&self, bound: Value, depth: u32) -> bool {
        match self.graph.op(bound) {
            _ if self.graph.is_invariant(bound) => true,
            Op::Bound => self.kernel.is_axis_index(bound),
            op => depth > 0 && op.operands().all(|operand| self.is_regular(operand, depth - 1)),
        }
    }

    /// Runs most of a long, light loop several iterations at a time, and gives the index at which the rest starts.
    fn unrolled_iterations(
        &mut self,
        statement: &Stmt,
        counted: &'a For,
        [start, end]: [Piece; 2],
        polling: Polling,
    ) -> Option<Piece> {
        const DEPTH: u32 = 6;
        let (summary, step) = (self.flow.of(statement), self.graph.constant(counted.step)? as i64);
        let Polling::Sometimes(bits) = polling else { return None };
        let is_light = self.simd.lanes == 1 && summary.size <= UNROLLED_STATEMENTS && !summary.has_loop;
        if !(is_light && self.graph.range(counted.start).low > -1 << 62 && self.is_regular(counted.end, DEPTH)) {
            return None;
        }
        let end = self.simd.ins().smax(start, end);
        let limit = self.simd.plus(end, (1 - UNROLLED_ITERATIONS) * step);
        let stride = self.simd.constant(I64, (UNROLLED_ITERATIONS * step) as u64);
        let polling = Polling::Sometimes(bits * UNROLLED_ITERATIONS as u64);
        Some(self.count([start, limit, stride], polling, |emitter, first| {
            for iteration in 0..UNROLLED_ITERATIONS {
                let index = emitter.simd.plus(first, iteration * step);
                emitter.hold_index(counted.index, index);
                emitter.iteration(&counted.body);
            }
        }))
    }

    pub(super) fn endless(&mut self, statement: &'a Stmt, body: &'a [Stmt]) {
        let (before, carrier) = (self.mask.clone(), self.carrier(statement));
        let (iterations, zero) = (self.simd.declare_var(I32), self.simd.constant(I32, 0));
        self.simd.def_var(iterations, zero);
        self.carry_mask(&carrier);
        let head = self.open_loop();
        self.resume_mask(&before, &carrier);
        self.iteration(body);
        self.carry_mask(&carrier);
        if self.flow.of(statement).inner_work <= SHORT_ITERATION {
            let earlier = self.simd.use_var(iterations);
            let done = self.simd.plus(earlier, 1);
            self.simd.def_var(iterations, done);
            self.poll_as(Polling::Sometimes(ITERATIONS_BETWEEN_POLLS - 1), done);
        } else {
            self.poll();
        }
        self.repeat(head, None);
    }

    pub(super) fn counted(&mut self, statement: &'a Stmt, counted: &'a For) {
        let polling = self.polling(statement, counted);
        if self.divergence.is_masked(statement) {
            return self.masked_counted(statement, counted, polling);
        }
        let (before, carrier) = (self.mask.clone(), self.carrier(statement));
        self.carry_mask(&carrier);
        // In 64 bits, the index is ready for use in an address.
        let [start, end, step] = counted.bounds().map(|bound| {
            let scalar = self.scalar(bound);
            match self.simd.known(scalar) {
                Some(number) => self.simd.constant(I64, number as u64),
                None => self.simd.extended(scalar, true),
            }
        });
        let start = self.unrolled_iterations(statement, counted, [start, end], polling).unwrap_or(start);
        self.count([start, end, step], polling, |emitter, index| {
            emitter.resume_mask(&before, &carrier);
            emitter.hold_index(counted.index, index);
            emitter.iteration(&counted.body);
            emitter.carry_mask(&carrier);
        });
        self.resume_mask(&before, &carrier);
    }

    /// Steps the index of a loop whose lanes may end apart.
    fn advance(&mut self, counted: &For, index: &Variables, polling: Polling) {
        let (current, step) = (self.read(index), self.pieces(counted.step, self.is_varying(counted.index)));
        let next = self.simd.zip(&current, &step, |simd, index, step| simd.ins().iadd(index, step));
        self.write(index, &next);
        self.poll_as(polling, next[0]);
    }

    /// The lanes whose index has not reached the end.
    fn lanes_within(&mut self, counted: &For) -> Parts {
        let [index, end] = [counted.index, counted.end].map(|bound| self.vectors(bound));
        self.simd.zip(&index, &end, |simd, index, end| simd.ins().icmp(IntCC::SignedLessThan, index, end))
    }

    /// The first iterations, in which all lanes take part.
    fn full_iterations(&mut self, counted: &'a For, index: &Variables, polling: Polling) {
        let (rest, head) = (self.simd.block(), self.open_loop());
        let current = self.read(index);
        self.define(counted.index, current);
        if !self.is_varying(counted.index) && self.shape(counted.end).is_uniform() {
            let end = self.scalar(counted.end);
            let (ty, lanes) = (self.graph.ty(counted.index), self.linear(counted.index));
            // The index's range holds only once this test has passed.
            self.require_all(Compare::Lt, ty, lanes, Interval::of(ty), end, rest);
        } else {
            let within = self.lanes_within(counted);
            let all = self.simd.all(&within);
            self.simd.require(all, true, rest);
        }
        self.copy(|emitter| emitter.iteration(&counted.body));
        self.advance(counted, index, polling);
        self.repeat(head, None);
        self.simd.fall_into(rest);
    }

    fn masked_counted(&mut self, statement: &'a Stmt, counted: &'a For, polling: Polling) {
        let (before, ty, is_varying) =
            (self.mask.clone(), self.graph.ty(counted.index), self.is_varying(counted.index));
        let (index, start) = (self.declare(ty, is_varying), self.pieces(counted.start, is_varying));
        self.write(&index, &start);
        self.clear(self.divergence.fresh(statement));
        let escapes = !self.flow.escapes(statement).is_empty();
        let is_copied = !escapes && self.is_worth_copying(counted.body.iter());
        if is_copied {
            self.full_iterations(counted, &index, polling);
        }
        let (end, running) = (self.simd.block(), Some(self.declare(Scalar::Bool, true)));
        let ended = escapes.then(|| self.no_lanes());
        self.carry_mask(&running);
        let head = self.open_loop();
        self.resume_mask(&before, &running);
        let current = self.read(&index);
        self.define(counted.index, current);
        let within = self.lanes_within(counted);
        let within = self.simd.mask_for(self.mask_type, &within);
        if let Some(ended) = &ended {
            let ending = self.active_where(&within, false);
            self.add_lanes(ended, &ending);
        }
        let active = self.active_where(&within, true);
        let any = self.simd.any(&active);
        self.simd.require(any, true, end);
        self.mask = if is_copied { Mask::Partial(active) } else { before.narrowed(active) };
        self.joins.push(Join { destination: Destination::Unnamed, block: end, is_awaited: true, arrived: None });
        self.iteration(&counted.body);
        self.joins.pop();
        self.carry_mask(&running);
        self.advance(counted, &index, polling);
        self.repeat(head, None);
        self.simd.fall_into(end);
        self.resume_mask(&before, &ended);
        if escapes {
            self.skip_if_idle();
        }
    }
}
