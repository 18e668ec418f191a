//! Runs several rounds of an innermost loop at a time, with their loads together ahead of the rest.
//!
//! NVRTC does not move a load past a check, so each round of a gather would wait for memory by itself. Here the *early*
//! part of the body, which depends on no earlier round, is copied for a batch of rounds in step; then the rest follows,
//! round by round. Adjacent loads of a batch can also become one wide load.

use super::step::copy_in_step;
use crate::ir::{Builder, Effects, For, Kernel, Renaming, Rewrite, Stmt, Value, copy_statement, each_statement};
use crate::types::Scalar::{I64, U64};
use crate::types::arithmetic::{Binary, Compare};
use rustc_hash::FxHashSet;

/// A body with more statements than this keeps the GPU busy by itself.
const MAX_BODY: usize = 200;

struct Batcher<'k> {
    builder: Builder,
    renaming: Renaming<'k>,
}

/// For each statement of a loop's body, whether it is early. `None` if batches would gain nothing, or be wrong.
fn early_statements(kernel: &Kernel, counted: &For) -> Option<Vec<bool>> {
    let (mut size, mut labels, mut is_plain) = (0, Vec::new(), !counted.inclusive);
    each_statement(&counted.body, &mut |statement| {
        size += 1;
        match statement {
            Stmt::Block(label, _) => labels.push(*label),
            Stmt::Break(label, _) => is_plain &= labels.contains(label),
            _ => is_plain &= !statement.is_loop() && !statement.is_collective() && !matches!(statement, Stmt::Print(_)),
        }
    });
    let (mut late, mut after_late_check, mut has_early_load) = (FxHashSet::default(), false, false);
    let classify = |statement: &Stmt| {
        let uses_late = |inner: &Stmt| {
            let mut found = matches!(inner, Stmt::Let(value) if kernel.graph.op(*value).operands().any(|operand| late.contains(&operand)));
            inner.each_use(|value| found |= late.contains(&value));
            found || matches!(inner, Stmt::Get(..))
        };
        let is_early = !statement.contains(&uses_late)
            && match statement {
                Stmt::Let(_) => true,
                Stmt::Load(_, at) => !after_late_check && !kernel.memory(at.memory).writable,
                _ => !after_late_check && statement.as_check().is_some(),
            };
        has_early_load |= is_early && statement.address().is_some();
        after_late_check |= !is_early && statement.contains(&|inner| matches!(inner, Stmt::Fault(_)));
        late.extend(statement.result().filter(|_| !is_early));
        is_early
    };
    let early = counted.body.iter().map(classify).collect();
    (is_plain && has_early_load && size <= MAX_BODY).then_some(early)
}

impl<'k> Batcher<'k> {
    /// How many rounds a loop has, as an `i64` or, if that might not do, a `u64`.
    fn rounds(&mut self, header: &For) -> Value {
        let builder = &mut self.builder;
        let range = builder.difference(header.end, header.start);
        let (distance, ty) =
            (builder.binary(Binary::Sub, header.end, header.start), if range.fits(I64) { I64 } else { U64 });
        let distance = if ty == I64 { builder.binary_by(Binary::Max, distance, 1) } else { builder.cast(distance, ty) };
        let (last, step) = (builder.binary_by(Binary::Sub, distance, 1), builder.cast(header.step, ty));
        let further = builder.binary(Binary::Div, last, step);
        builder.binary_by(Binary::Add, further, 1)
    }

    /// Gives the body's values the meanings that they have in one round.
    fn enter(&mut self, round: &[(Value, Value)]) {
        round.iter().for_each(|(old, new)| self.renaming.define(*old, *new));
    }

    /// Copies the body for each of some rounds, whose late parts run only if their condition holds.
    fn batch(&mut self, counted: &'k For, early: &[bool], rounds: &[(Value, Value)]) {
        let part = |wanted: bool| {
            counted.body.iter().zip(early).filter(move |(_, early)| **early == wanted).map(|(statement, _)| statement)
        };
        let mut results: Vec<Vec<(Value, Value)>> =
            rounds.iter().map(|(index, _)| vec![(counted.index, *index)]).collect();
        for statement in part(true) {
            let Some(old) = statement.result() else {
                copy_in_step(self, statement, rounds.len(), |own, round| own.enter(&results[round]));
                continue;
            };
            for own in &mut results {
                self.enter(own);
                self.list(std::slice::from_ref(statement));
                own.extend(self.renaming.defined(old).map(|new| (old, new)));
            }
        }
        for (own, (_, runs)) in results.iter().zip(rounds) {
            self.enter(own);
            let is_certain = self.builder.truth(*runs) == Some(true);
            if !is_certain {
                self.builder.begin_if(*runs, counted.span);
            }
            part(false).for_each(|statement| self.list(std::slice::from_ref(statement)));
            if !is_certain {
                self.builder.end_if();
            }
        }
    }

    fn in_batches(&mut self, counted: &'k For, early: &[bool]) {
        // Enough loads to cover the wait for memory. With a check in the way, NVRTC adds no unrolling of its own.
        let loads = counted.body.iter().filter(|statement| matches!(statement, Stmt::Load(..))).count();
        let size: i64 = if loads == 1 || counted.body.iter().any(Stmt::is_guard) { 8 } else { 4 };
        let (header, effects): (For, Effects) = (self.header(counted), self.effects(&counted.body));
        let runs = self.builder.compare(Compare::Lt, header.start, header.end);
        self.builder.begin_if(runs, counted.span);
        let rounds = self.rounds(&header);
        let builder = &mut self.builder;
        let [batches, left] = [Binary::Div, Binary::Rem].map(|op| {
            let result = builder.binary_by(op, rounds, size);
            builder.cast(result, I64)
        });
        let index = |builder: &mut Builder, batch: Value, round: Value| {
            let size = builder.int(size);
            let number = builder.scaled_sum(batch, size, round);
            builder.scaled_sum(number, header.step, header.start)
        };
        let (always, numbers) = (builder.bool(true), (0..size).map(|round| builder.int(round)).collect::<Vec<_>>());
        let batch =
            builder.begin_for(For { start: numbers[0], end: batches, step: numbers[1], ..header.clone() }, &effects);
        let whole: Vec<_> = numbers.iter().map(|round| (index(builder, batch, *round), always)).collect();
        self.batch(counted, early, &whole);
        self.builder.end_for();

        // The rounds that the last batch lacks repeat the early part of its last one, which does no harm.
        let builder = &mut self.builder;
        let (any, last) = (builder.compare_with(Compare::Gt, left, 0), builder.binary_by(Binary::Sub, left, 1));
        if builder.truth(any) != Some(false) {
            builder.begin_if(any, counted.span);
            let round = |number: &Value| {
                let clamped = if *number == numbers[0] { *number } else { builder.binary(Binary::Min, *number, last) };
                (index(builder, batches, clamped), builder.compare(Compare::Lt, *number, left))
            };
            let partial: Vec<_> = numbers[..size as usize - 1].iter().map(round).collect();
            self.batch(counted, early, &partial);
            self.builder.end_if();
        }
        self.builder.end_if();
    }
}

impl<'k> Rewrite<'k> for Batcher<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut Renaming<'k>) {
        (&mut self.builder, &mut self.renaming)
    }

    fn statement(&mut self, statement: &'k Stmt) {
        match statement {
            Stmt::For(counted) if let Some(early) = early_statements(self.renaming.from, counted) => {
                self.in_batches(counted, &early)
            }
            _ => copy_statement(self, statement),
        }
    }
}

pub fn batch_loops(kernel: &Kernel) -> Kernel {
    Batcher { builder: Builder::new(true), renaming: Renaming::new(kernel) }.run()
}
