//! `If` and `Block`.

use super::masks::{Destination, Join, Mask};
use super::simd::Parts;
use super::values::Held;
use super::{Emitter, Variables};
use crate::codegen::cpu::flow::falls_through;
use crate::ir::{Label, Op, Stmt, Value};
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{Block, InstBuilder};

/// Limits on writing code a second time for a full mask: the statements in it, and the copies around it.
const MAX_COPIED_STATEMENTS: usize = 4000;
const MAX_COPY_DEPTH: u32 = 4;
/// An arm of this many assignments costs less than a branch around it.
const LIGHT_STATEMENTS: usize = 8;

impl<'a> Emitter<'a> {
    /// Whether statements gain enough from a full mask to be written again for one.
    pub(super) fn is_worth_copying(&self, statements: impl Iterator<Item = &'a Stmt> + Clone) -> bool {
        let touches_memory =
            |inner: &Stmt| inner.address().is_some() || (inner.is_compound() && self.flow.of(inner).touches_memory);
        self.mask.is_full()
            && self.copies < MAX_COPY_DEPTH
            && statements.clone().any(touches_memory)
            && statements.map(|inner| self.flow.size(inner)).sum::<usize>() <= MAX_COPIED_STATEMENTS
    }

    pub(super) fn copy(&mut self, write: impl FnOnce(&mut Self)) {
        self.copies += 1;
        write(self);
        self.copies -= 1;
    }

    /// Goes on if `test` is `wanted` in every active lane, and else to `otherwise`.
    fn require_everywhere(&mut self, test: Value, wanted: bool, otherwise: Block) {
        let (by_lanes, holds) = (self.simd.block(), self.simd.block());
        if self.remat.is_condition(test) || self.remat.is_for_borders(test) {
            self.simd.set_cold_block(by_lanes);
        }
        self.require_settled(test, wanted, by_lanes);
        self.simd.ins().jump(holds, &[]);
        self.simd.enter(by_lanes);
        let (test, wanted) = self.without_negation(test, wanted);
        let test = if self.mask.is_full() { self.lanes_like(test, self.mask_type) } else { self.condition(test) };
        if wanted && self.mask.is_full() {
            let all = self.simd.all(&test);
            self.simd.require(all, true, otherwise);
        } else {
            let others = self.active_where(&test, !wanted);
            let any = self.simd.any(&others);
            self.simd.require(any, false, otherwise);
        }
        self.simd.fall_into(holds);
    }

    /// If `statement` is like `if i >= n { return; }`, writes it and the `rest` of its list, with a copy for the groups
    /// in which no lane leaves.
    pub(super) fn rare_exit(&mut self, statement: &'a Stmt, rest: &[&'a Stmt]) -> bool {
        let Stmt::If { test, then, otherwise, .. } = statement else { return false };
        let is_exit = otherwise.is_empty() && matches!(then.last(), Some(Stmt::Break(..)));
        if !(is_exit && self.divergence.is_masked(statement) && self.is_worth_copying(rest.iter().copied())) {
            return false;
        }
        let (some_leave, end, carrier) = (self.simd.block(), self.simd.block(), self.carrier(statement));
        self.clear(self.divergence.fresh(statement));
        self.require_everywhere(*test, false, some_leave);
        self.copy(|emitter| emitter.statements(rest));
        self.carry_mask(&carrier);
        self.simd.ins().jump(end, &[]);
        self.simd.enter(some_leave);
        self.mask = Mask::Full;
        self.masked_arms(*test, [then, otherwise], [false; 2]);
        self.mask = Mask::Partial(self.active());
        self.statements(rest);
        self.carry_mask(&carrier);
        self.simd.fall_into(end);
        self.resume_mask(&Mask::Full, &carrier);
        true
    }

    pub(super) fn branch(&mut self, statement: &'a Stmt, test: Value, arms: [&'a [Stmt]; 2]) {
        if statement.as_check().is_some() {
            return self.check(test, arms[0]);
        }
        let (before, carrier, end) = (self.mask.clone(), self.carrier(statement), self.simd.block());
        let is_masked = self.divergence.is_masked(statement);
        let copied = arms.map(|arm| is_masked && self.is_worth_copying(arm.iter()) && !self.is_serial(arm));
        self.clear(self.divergence.fresh(statement));
        let settled =
            if is_masked && arms[1].is_empty() { self.require_uniform_parts(test, &carrier, end) } else { vec![] };
        for (arm, wanted, is_copied) in [(arms[0], true, copied[0]), (arms[1], false, copied[1])] {
            if is_masked && !is_copied && !(arm.is_empty() && self.remat.is_condition(test)) {
                continue;
            }
            let next = self.simd.block();
            if is_copied {
                self.require_everywhere(test, wanted, next);
                self.copy(|emitter| emitter.list(arm));
            } else {
                if is_masked || wanted {
                    self.require_settled(test, wanted, next);
                }
                self.list(arm);
            }
            self.carry_mask(&carrier);
            self.simd.ins().jump(end, &[]);
            self.simd.enter(next);
            self.mask = before.clone();
        }
        if is_masked {
            self.masked_arms(test, arms, copied);
            self.carry_mask(&carrier);
        }
        settled.into_iter().for_each(|(part, held)| self.held[part.index()] = held);
        self.simd.fall_into(end);
        self.resume_mask(&before, &carrier);
    }

    /// Goes to `skipped` unless the uniform terms of a lazy conjunction hold, which are then constants. It gives how they
    /// were held before.
    fn require_uniform_parts(
        &mut self,
        test: Value,
        carrier: &Option<Variables>,
        skipped: Block,
    ) -> Vec<(Value, Held)> {
        let (mut pending, mut settled) = (vec![test], Vec::new());
        self.carry_mask(carrier);
        while let Some(part) = pending.pop() {
            match self.graph.op(part) {
                _ if self.shape(part).is_uniform() => {
                    self.require_settled(part, true, skipped);
                    let held = Held::Scalar(self.simd.constant(I8, 1), self.loop_depth);
                    settled.push((part, std::mem::replace(&mut self.held[part.index()], held)));
                }
                Op::Binary(Binary::And, a, b) if self.remat.is_condition(part) => pending.extend([a, b]),
                _ => {}
            }
        }
        settled.reverse();
        settled
    }

    fn check(&mut self, test: Value, failure: &'a [Stmt]) {
        let (before, failed, passed) =
            (self.mask.clone(), self.rarely(|emitter| emitter.simd.block()), self.simd.block());
        if self.is_varying(test) {
            self.require_everywhere(test, false, failed)
        } else {
            self.require_settled(test, false, failed)
        }
        self.simd.ins().jump(passed, &[]);
        self.simd.enter(failed);
        self.rarely(|emitter| {
            if emitter.is_varying(test) {
                let test = emitter.condition(test);
                emitter.mask = Mask::Partial(emitter.active_where(&test, true));
            }
            emitter.list(failure);
        });
        self.simd.fall_into(passed);
        self.mask = before;
    }

    /// Runs each arm for its lanes, and goes on with those that come out, if any.
    fn masked_arms(&mut self, test: Value, arms: [&'a [Stmt]; 2], copied: [bool; 2]) {
        let (before, test) = (self.mask.clone(), self.condition(test));
        let escapes = |arm: &[Stmt]| arm.iter().any(|statement| !self.flow.escapes(statement).is_empty());
        let escapes = arms.map(escapes);
        let masks = [true, false].map(|wanted| self.active_where(&test, wanted));
        let mut survivors: Option<Parts> = None;
        for (side, (arm, lanes)) in arms.into_iter().zip(masks).enumerate() {
            self.mask = if copied[side] { Mask::Partial(lanes.clone()) } else { before.narrowed(lanes.clone()) };
            let thinned = self.masked_arm(arm, escapes[side] && falls_through(arm));
            if falls_through(arm) {
                let lanes = thinned.unwrap_or(lanes);
                survivors = Some(survivors.map_or_else(|| lanes.clone(), |earlier| self.either(&earlier, &lanes)));
            }
        }
        self.mask = before;
        if escapes.contains(&true) {
            let survivors = survivors.unwrap_or_else(|| self.zeros(Scalar::Bool, true));
            self.mask = self.mask.narrowed(survivors);
            self.skip_if_idle();
        }
    }

    /// The mask may be empty. If `thins`, gives the lanes that reach the arm's end.
    fn masked_arm(&mut self, arm: &'a [Stmt], thins: bool) -> Option<Parts> {
        let (body, exit) = match arm.split_last() {
            Some((Stmt::Break(label, _), body)) => (body, Some(*label)),
            _ => (arm, None),
        };
        if body.len() <= LIGHT_STATEMENTS
            && body.iter().all(|inner| matches!(inner, Stmt::Let(_) | Stmt::Get(..) | Stmt::Set(..)))
        {
            self.list(body);
            if let Some(label) = exit {
                self.arrive(label);
            }
            return None;
        }
        let (end, lanes) = (self.simd.block(), self.active());
        let survivors = thins.then(|| self.no_lanes());
        let any = self.simd.any(&lanes);
        self.simd.require(any, true, end);
        self.joins.push(Join { destination: Destination::Unnamed, block: end, is_awaited: true, arrived: None });
        if self.is_serial(arm) {
            self.serial_arm(arm)
        } else {
            self.list(arm)
        }
        self.joins.pop();
        self.carry_mask(&survivors);
        self.simd.fall_into(end);
        survivors.map(|variables| self.read(&variables))
    }

    pub(super) fn labelled(&mut self, statement: &'a Stmt, label: Label, body: &'a [Stmt]) {
        let (before, end, is_awaited) = (self.mask.clone(), self.simd.block(), self.divergence.is_left_early(label));
        let arrived = self.divergence.narrows(self.flow, statement).then(|| self.no_lanes());
        self.clear(self.divergence.fresh(statement));
        self.joins.push(Join {
            destination: Destination::Label(label),
            block: end,
            is_awaited,
            arrived: arrived.clone(),
        });
        self.list(body);
        self.arrive(label);
        self.joins.pop();
        self.simd.fall_into(end);
        self.resume_mask(&before, &arrived);
        if is_awaited && arrived.is_some() {
            self.skip_if_idle();
        }
    }
}
