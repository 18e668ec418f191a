//! `Loop` and `For`, and how they look whether the launch should stop.

use super::masks::{Destination, Join, Mask};
use super::simd::Piece;
use super::{Emitter, Variables};
use crate::codegen::cpu::SHORT_WORK;
use crate::codegen::cpu::cost::most_work;
use crate::ir::{For, Interval, Stmt};
use crate::types::Scalar;
use crate::types::arithmetic::Compare;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, InstBuilder};

/// A loop whose rounds are short polls once in this many, give or take a factor of two.
const ROUNDS_BETWEEN_POLLS: u64 = 1024;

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

    /// Ends a loop. It goes round again if there is no `exit`, or if the test in that holds.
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

    /// A scalar loop. It gives the index after the last round.
    pub(super) fn count(
        &mut self,
        [start, end, step]: [Piece; 3],
        polling: Polling,
        round: impl FnOnce(&mut Self, Piece),
    ) -> Piece {
        let (exit, counter) = (self.simd.block(), self.simd.builder.declare_var(self.simd.type_of(start)));
        self.simd.def_var(counter, start);
        let runs = self.simd.ins().icmp(IntCC::SignedLessThan, start, end);
        self.simd.require(runs, true, exit);
        let head = self.open_loop();
        let index = self.simd.use_var(counter);
        round(self, index);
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
        if most_work(self.graph, std::slice::from_ref(statement)) <= SHORT_WORK {
            return Polling::Never;
        }
        match self.graph.constant(counted.step).filter(|step| *step < 1 << 20 && !self.is_varying(counted.index)) {
            Some(step) if most_work(self.graph, &counted.body) <= SHORT_WORK => {
                Polling::Sometimes((ROUNDS_BETWEEN_POLLS - 1) * step.next_power_of_two())
            }
            _ => Polling::Always,
        }
    }

    pub(super) fn endless(&mut self, statement: &'a Stmt, body: &'a [Stmt]) {
        let (before, carrier) = (self.mask.clone(), self.carrier(statement));
        self.carry_mask(&carrier);
        let head = self.open_loop();
        self.resume_mask(&before, &carrier);
        self.list(body);
        self.carry_mask(&carrier);
        self.poll();
        self.repeat(head, None);
    }

    pub(super) fn counted(&mut self, statement: &'a Stmt, counted: &'a For) {
        let polling = self.polling(statement, counted);
        if self.divergence.is_masked(statement) {
            return self.masked_counted(statement, counted, polling);
        }
        let (before, carrier) = (self.mask.clone(), self.carrier(statement));
        self.carry_mask(&carrier);
        let bounds = [counted.start, counted.end, counted.step].map(|bound| self.scalar(bound));
        self.count(bounds, polling, |emitter, index| {
            emitter.resume_mask(&before, &carrier);
            emitter.hold(counted.index, index);
            emitter.list(&counted.body);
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

    /// The first rounds, in which all lanes take part.
    fn full_rounds(&mut self, counted: &'a For, index: &Variables, polling: Polling) {
        let (rest, head) = (self.simd.block(), self.open_loop());
        let current = self.read(index);
        self.define(counted.index, current);
        if !self.is_varying(counted.index) && self.shape(counted.end).is_uniform() {
            let end = self.scalar(counted.end);
            let ty = self.graph.ty(counted.index);
            // The index's range holds only once this test has passed.
            self.require_all(Compare::Lt, ty, counted.index, Interval::of(ty), end, rest);
        } else {
            let [index, end] = [counted.index, counted.end].map(|bound| self.vectors(bound));
            let within =
                self.simd.zip(&index, &end, |simd, index, end| simd.ins().icmp(IntCC::SignedLessThan, index, end));
            let all = self.simd.all(&within);
            self.simd.require(all, true, rest);
        }
        self.copy(|emitter| emitter.list(&counted.body));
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
            self.full_rounds(counted, &index, polling);
        }
        let (end, running) = (self.simd.block(), Some(self.declare(Scalar::Bool, true)));
        let ended = escapes.then(|| self.no_lanes());
        self.carry_mask(&running);
        let head = self.open_loop();
        self.resume_mask(&before, &running);
        let current = self.read(&index);
        self.define(counted.index, current);
        let [lanes, limit] = [counted.index, counted.end].map(|bound| self.vectors(bound));
        let within =
            self.simd.zip(&lanes, &limit, |simd, index, end| simd.ins().icmp(IntCC::SignedLessThan, index, end));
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
        self.list(&counted.body);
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
