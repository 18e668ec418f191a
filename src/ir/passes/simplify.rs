//! Copies a kernel until it settles, unrolling loops and keeping local memory in variables.

use super::jumps::remove_jumps;
use super::promote_locals;
use crate::diagnostic::{Diagnostic, Result, with_stack};
use crate::ir::{
    Builder, For, Graph, Interval, Kernel, MemoryKind, Op, Renaming, Rewrite, Stmt, Value, copy_statement, copy_value,
};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};

const MAX_ROUNDS: usize = 6;
/// The most rounds of a loop that is unrolled for its shortness alone.
pub const SHORT_LOOP: i128 = 64;
/// A loop is unrolled unasked if it has at most this many rounds, and then this many statements.
const UNASKED: (i128, usize) = (SHORT_LOOP, 1500);
/// The same, where unrolling may keep a fixed array in registers or fold a constant one.
const FOR_REGISTERS: (i128, usize) = (256, 12_000);
/// No loop is unrolled unasked in a kernel that has grown to this many values and statements.
const MAX_UNASKED_SIZE: usize = 150_000;
const MAX_UNROLLED_SIZE: usize = 500_000;
const MAX_UNROLLED_ROUNDS: i128 = 65_536;

/// What is known of an input.
#[derive(Clone, Copy)]
pub enum InputRule {
    Is(u64),
    /// A multiple of this power of two, in this range.
    Within(usize, Interval),
}

struct Simplify<'k> {
    builder: Builder,
    renaming: Renaming<'k>,
    rule: &'k dyn Fn(usize) -> Option<InputRule>,
    is_first: bool,
    has_unrolled: bool,
    error: Option<Diagnostic>,
}

/// About how many statements a list has once its short loops are unrolled.
fn unrolled_size(graph: &Graph, list: &[Stmt]) -> usize {
    let size = |statement: &Stmt| {
        let inside =
            statement.lists().map(|inner| with_stack(|| unrolled_size(graph, inner))).fold(1, usize::saturating_add);
        let Stmt::For(counted) = statement else { return inside };
        let rounds =
            (graph.range(counted.end).high - graph.range(counted.start).low) / graph.range(counted.step).low.max(1);
        inside.saturating_mul(if rounds <= FOR_REGISTERS.0 { rounds.max(1) as usize } else { 1 })
    };
    list.iter().map(size).fold(0, usize::saturating_add)
}

impl<'k> Simplify<'k> {
    /// The fewest and the most rounds of a loop with a constant step.
    fn rounds(&self, header: &For) -> Option<(i128, i128)> {
        let step = self.builder.graph.number(header.step).filter(|step| *step > 0)?;
        let distance = self.builder.difference(header.end, header.start);
        let rounds = |distance: i128| ((distance + i128::from(header.inclusive)).max(0) + step - 1) / step;
        let last = self.builder.graph.range(header.start).high + (rounds(distance.high) - 1) * step;
        (last <= Interval::of(self.builder.graph.ty(header.start)).high)
            .then(|| (rounds(distance.low), rounds(distance.high)))
    }

    fn is_worth_unrolling(&self, counted: &For, (fewest, most): (i128, i128)) -> bool {
        let from = self.renaming.from;
        let indexes_fixed_array = |statement: &Stmt| {
            statement.address().is_some_and(|at| {
                matches!(from.memory(at.memory).kind, MemoryKind::Local(_) | MemoryKind::Constant(_))
                    && from.graph.form(at.index).factor(counted.index) != 0
            })
        };
        let is_long = |statement: &Stmt| match statement {
            Stmt::For(inner) => from.graph.range(inner.end).high - from.graph.range(inner.start).low > 1 << 16,
            _ => matches!(statement, Stmt::Loop(_) | Stmt::Barrier(..) | Stmt::Print(_)),
        };
        let (rounds, size) = match counted.body.iter().any(|statement| statement.contains(&indexes_fixed_array)) {
            _ if most <= 1 => return true,
            true => FOR_REGISTERS,
            false if most > fewest + 1 || counted.body.iter().any(|statement| statement.contains(&is_long)) => {
                return false;
            }
            false => UNASKED,
        };
        most <= rounds
            && unrolled_size(&from.graph, &counted.body).saturating_mul(most as usize) <= size
            && self.builder.size() < MAX_UNASKED_SIZE
    }

    fn unroll(&mut self, counted: &'k For, header: &For, (fewest, most): (i128, i128)) {
        self.has_unrolled = true;
        for round in 0..most {
            if counted.unroll
                && self.is_first
                && (most > MAX_UNROLLED_ROUNDS || self.builder.size() > MAX_UNROLLED_SIZE)
            {
                let message = format!(
                    "this loop is too large to unroll: the limits are {MAX_UNROLLED_ROUNDS} rounds, and {MAX_UNROLLED_SIZE} operations in a kernel"
                );
                self.error.get_or_insert(Diagnostic::fault(message).at(counted.span));
                return;
            }
            let distance = self.builder.binary_by(Binary::Mul, header.step, round as i64);
            let index = self.builder.binary(Binary::Add, header.start, distance);
            self.renaming.define(counted.index, index);
            if round >= fewest {
                let test =
                    self.builder.compare(if header.inclusive { Compare::Le } else { Compare::Lt }, index, header.end);
                self.builder.begin_if(test, counted.span);
            }
            self.list(&counted.body);
            if round >= fewest {
                self.builder.end_if();
            }
        }
    }
}

impl<'k> Rewrite<'k> for Simplify<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut Renaming<'k>) {
        (&mut self.builder, &mut self.renaming)
    }

    fn compute(&mut self, old: Value) -> Value {
        let graph = &self.renaming.from.graph;
        let Op::Input(number) = graph.op(old) else { return copy_value(self, old) };
        match (self.rule)(number as usize) {
            Some(InputRule::Is(bits)) => self.builder.constant(graph.ty(old), bits),
            Some(InputRule::Within(unit, range)) => {
                let input = self.builder.input(number as usize, graph.ty(old), graph.range(old).meet(range));
                let units = self.builder.binary_by(Binary::Shr, input, unit.trailing_zeros().into());
                self.builder.binary_by(Binary::Mul, units, unit as i64)
            }
            None => copy_value(self, old),
        }
    }

    fn statement(&mut self, statement: &'k Stmt) {
        let Stmt::For(counted) = statement else { return copy_statement(self, statement) };
        let mut header = self.header(counted);
        if header.inclusive && self.builder.graph.range(header.end).high < Interval::of(Scalar::I64).high {
            (header.end, header.inclusive) = (self.builder.binary_by(Binary::Add, header.end, 1), false);
        }
        match self.rounds(&header) {
            Some(rounds)
                if counted.unroll && self.is_first && rounds.1 <= rounds.0 + 1
                    || self.is_worth_unrolling(counted, rounds) =>
            {
                self.unroll(counted, &header, rounds)
            }
            _ => self.counted(counted, header),
        }
    }
}

/// `rule` says what is known of each input.
pub fn simplify(kernel: &Kernel, rule: &dyn Fn(usize) -> Option<InputRule>) -> Result<Kernel> {
    let (kernel, error) = settle(kernel, rule, true);
    error.map_or(Ok(kernel), Err)
}

/// Like [`simplify`], for a kernel that has been through it: what `#[unroll]` asks for is done, so it cannot fail.
pub fn simplify_again(kernel: &Kernel, rule: &dyn Fn(usize) -> Option<InputRule>) -> Kernel {
    settle(kernel, rule, false).0
}

fn settle(kernel: &Kernel, rule: &dyn Fn(usize) -> Option<InputRule>, is_first: bool) -> (Kernel, Option<Diagnostic>) {
    let mut kernel = kernel.clone();
    for round in 0..MAX_ROUNDS {
        remove_jumps(&mut kernel.body, &mut Vec::new());
        let rule = if round == 0 { rule } else { &|_| None };
        let (builder, renaming) = (Builder::new(true), Renaming::new(&kernel));
        let mut pass = Simplify { builder, renaming, rule, is_first, has_unrolled: false, error: None };
        let (mut next, has_unrolled, error) = (pass.run(), pass.has_unrolled, pass.error);
        let has_promoted = promote_locals(&mut next);
        if error.is_some() || (round > 0 || !is_first) && !has_unrolled && !has_promoted {
            return (next, error);
        }
        kernel = next;
    }
    (kernel, None)
}
