//! Unrolls an innermost loop in batches of iterations, with the loads of a batch together ahead of the rest.
//!
//! ```text
//! for k in 0..n { v = load m0[k]; s += v }    →    for b in 0..n / 8 { v0 = load m0[8 * b]; … v7 = …; s += v0; … }
//!                                                  and a partial batch for the last n % 8
//! ```
//!
//! NVRTC does not move a load past a check, so each iteration of a gather would wait for memory by itself. The *early*
//! part of the body depends on no earlier iteration, and is copied in lockstep; the *late* part follows in order.
//! Adjacent loads of a batch can then also become one wide load.

use super::lockstep::copy_in_step;
use super::nest::stride_along;
use crate::diagnostic::Result;
use crate::ir::{
    Builder, CopyMap, Effects, For, Kernel, Rewrite, Stmt, Value, WIDEST, copy_statement, count_statements,
    each_statement,
};
use crate::types::Scalar::I64;
use crate::types::arithmetic::{Binary, Compare};
use rustc_hash::FxHashSet;
use std::sync::atomic::AtomicBool;

/// A body with more statements than this keeps the GPU busy by itself.
const MAX_BODY: usize = 200;
/// In a longer body, a CPU spends little of its time on the loads.
const MAX_WALK: usize = 40;

struct Batcher<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    /// The iterations in a batch of a loop, if it is to have any.
    size_of: &'k dyn Fn(&For) -> Option<i64>,
}

/// For each statement of a loop's body, whether it is early. `None` if batches would gain nothing, or be wrong.
fn early_statements(kernel: &Kernel, counted: &For) -> Option<Vec<bool>> {
    if counted.body.iter().any(|statement| statement.contains(&Stmt::is_loop))
        || count_statements(&counted.body) > MAX_BODY
    {
        return None;
    }
    let (mut labels, mut is_plain) = (Vec::new(), !counted.inclusive);
    each_statement(&counted.body, &mut |statement| match statement {
        Stmt::Block(label, _) => labels.push(*label),
        Stmt::Break(label, _) => is_plain &= labels.contains(label),
        _ => is_plain &= !statement.is_collective() && !matches!(statement, Stmt::Print(_)),
    });
    let (mut late, mut after_late_check, mut has_early_load) = (FxHashSet::default(), false, false);
    let classify = |statement: &Stmt| {
        let uses_late = |inner: &Stmt| {
            let mut found = matches!(inner, Stmt::Get(..));
            inner.each_operand(&kernel.graph, |value| found |= late.contains(&value));
            found
        };
        let is_early = !statement.contains(&uses_late)
            && match statement {
                Stmt::Let(_) => true,
                Stmt::Load(_, address) => !after_late_check && !kernel.memory(address.memory).writable,
                _ => !after_late_check && statement.as_check().is_some(),
            };
        has_early_load |= is_early && statement.address().is_some();
        after_late_check |= !is_early && statement.contains(&|inner| matches!(inner, Stmt::Fault(_)));
        late.extend(statement.result().filter(|_| !is_early));
        is_early
    };
    let early = counted.body.iter().map(classify).collect();
    (is_plain && has_early_load).then_some(early)
}

impl<'k> Batcher<'k> {
    /// Maps the body's values to their copies in one iteration.
    fn enter(&mut self, iteration: &[(Value, Value)]) {
        iteration.iter().for_each(|(old, new)| self.map.define(*old, *new));
    }

    /// Copies the body for each iteration, given as its index and the condition under which its late part runs.
    fn batch(&mut self, counted: &'k For, early: &[bool], iterations: &[(Value, Value)]) {
        let part = |wanted: bool| {
            counted.body.iter().zip(early).filter(move |(_, early)| **early == wanted).map(|(statement, _)| statement)
        };
        let mut results: Vec<Vec<(Value, Value)>> =
            iterations.iter().map(|(index, _)| vec![(counted.index, *index)]).collect();
        for statement in part(true) {
            let Some(old) = statement.result() else {
                copy_in_step(self, statement, iterations.len(), |pass, iteration| pass.enter(&results[iteration]));
                continue;
            };
            for copies in &mut results {
                self.enter(copies);
                self.list(std::slice::from_ref(statement));
                copies.extend(self.map.defined(old).map(|new| (old, new)));
            }
        }
        for (copies, (_, runs)) in results.iter().zip(iterations) {
            self.enter(copies);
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

    fn in_batches(&mut self, counted: &'k For, early: &[bool], size: i64) {
        let (header, effects): (For, Effects) = (self.header(counted), self.effects(&counted.body));
        let runs = self.builder.compare(Compare::Lt, header.start, header.end);
        self.builder.begin_if(runs, counted.span);
        let iterations = self.builder.trip_count(&header);
        let builder = &mut self.builder;
        let [batches, left] = builder.div_rem(iterations, size).map(|count| builder.cast(count, I64));
        let index = |builder: &mut Builder, batch: Value, iteration: Value| {
            let size = builder.int(size);
            let number = builder.scaled_sum(batch, size, iteration);
            builder.scaled_sum(number, header.step, header.start)
        };
        let (always, numbers) =
            (builder.bool(true), (0..size).map(|iteration| builder.int(iteration)).collect::<Vec<_>>());
        let batch = builder.begin_for(For::header(numbers[0], batches, numbers[1], header.span), &effects);
        let whole: Vec<_> = numbers.iter().map(|iteration| (index(builder, batch, *iteration), always)).collect();
        self.batch(counted, early, &whole);
        self.builder.end_for();

        // The iterations that the last batch lacks repeat the early part of the final one, which only loads and checks.
        let builder = &mut self.builder;
        let (any, last) = (builder.compare_with(Compare::Gt, left, 0), builder.binary_by(Binary::Sub, left, 1));
        if builder.truth(any) != Some(false) {
            builder.begin_if(any, counted.span);
            let iteration = |number: &Value| {
                let clamped = if *number == numbers[0] { *number } else { builder.binary(Binary::Min, *number, last) };
                (index(builder, batches, clamped), builder.compare(Compare::Lt, *number, left))
            };
            let partial: Vec<_> = numbers[..size as usize - 1].iter().map(iteration).collect();
            self.batch(counted, early, &partial);
            self.builder.end_if();
        }
        self.builder.end_if();
    }
}

impl<'k> Rewrite<'k> for Batcher<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.map)
    }

    fn statement(&mut self, statement: &'k Stmt) {
        match statement {
            Stmt::For(counted)
                if let Some(early) = early_statements(self.map.from, counted)
                    && let Some(size) = (self.size_of)(counted) =>
            {
                self.in_batches(counted, &early, size)
            }
            _ => copy_statement(self, statement),
        }
    }
}

pub fn has_batches(kernel: &Kernel) -> bool {
    kernel.contains(|statement| matches!(statement, Stmt::For(counted) if early_statements(kernel, counted).is_some()))
}

pub fn batch_loops(kernel: &Kernel, cancel: &AtomicBool) -> Result<Kernel> {
    // A batch needs enough loads to hide the latency of memory. With a check in the way, NVRTC does no unrolling of its own.
    let size_of = &|counted: &For| {
        let loads = counted.body.iter().filter(|statement| matches!(statement, Stmt::Load(..))).count();
        Some(if loads == 1 || counted.body.iter().any(Stmt::is_guard) { 8 } else { 4 })
    };
    Batcher { builder: Builder::for_copy(kernel), map: CopyMap::new(kernel, cancel), size_of }.run()
}

/// For a CPU, batches the loops in which each lane walks along a row of its own. A batch then loads a vector from each row.
/// Neighbouring lanes differ in `lane`.
pub fn batch_row_walks(kernel: &Kernel, lane: Value, cancel: &AtomicBool) -> Result<Option<Kernel>> {
    let graph = &kernel.graph;
    let size_of = &|counted: &For| {
        let walked = |statement: &Stmt| {
            let Stmt::Load(value, address) = statement else { return None };
            let size = graph.ty(*value).size();
            let is_apart = || stride_along(kernel, address, lane).is_none_or(|stride| stride >= WIDEST as u64);
            let is_next =
                graph.affine(address.index).factor(counted.index).checked_mul(address.scale) == Some(size as i64);
            (size >= 4 && is_next && !kernel.memory(address.memory).writable && is_apart())
                .then_some((WIDEST / size) as i64)
        };
        // A check would be made early, and so might report another fault than the point's first.
        let is_plain = counted.body.len() <= MAX_WALK && !counted.body.iter().any(Stmt::is_compound);
        let is_regular =
            || !graph.needed_for(&counted.bounds()).contains(&lane) && graph.number(counted.step) == Some(1);
        counted.body.iter().filter(|_| is_plain).filter_map(walked).max().filter(|_| is_regular())
    };
    let has_lanes = graph.range(lane).high >= 3;
    if !has_lanes || !kernel.contains(|statement| matches!(statement, Stmt::For(counted) if size_of(counted).is_some()))
    {
        return Ok(None);
    }
    Batcher { builder: Builder::for_copy(kernel), map: CopyMap::new(kernel, cancel), size_of }.run().map(Some)
}
