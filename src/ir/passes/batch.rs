//! Unrolls an innermost loop in batches of iterations, with the loads of a batch together ahead of the rest.
//!
//! ```text
//! for k in 0..n { v = load m0[k]; s += v }    →    for b in 0..n / 8 { v0 = load m0[8 * b]; … v7 = …; s += v0; … }
//!                                                  and a partial batch for the last n % 8
//! ```
//!
//! NVRTC does not move a load past a check, so each iteration of a gather would wait for memory by itself. The *early*
//! part of the body depends on no earlier iteration, and is copied in lockstep; the *late* part follows in order.
//! Adjacent loads of a batch can then also become one wide load. A load under an early condition is made early too, under
//! a copy of that branch.

use super::lockstep::copy_in_step;
use super::nest::stride_along;
use crate::diagnostic::{Result, Span};
use crate::ir::{
    Address, Builder, CopyMap, Effects, For, Interval, Kernel, Rewrite, Scope, Stmt, Value, WIDEST, copy_statement,
    count_statements, each_statement,
};
use crate::types::Scalar::I64;
use crate::types::arithmetic::{Binary, Compare};
use rustc_hash::FxHashSet;
use std::sync::atomic::AtomicBool;

/// A body with more statements than this keeps the GPU busy by itself.
const MAX_BODY: usize = 200;
/// In a longer body, a CPU spends little of its time on the loads.
const MAX_WALK: usize = 40;
/// The most statements that a loop with barriers may have once it is one batch.
const MAX_UNROLLED_SIZE: i128 = 1024;
/// About how many loads a long batch has.
const LONG_BATCH_LOADS: i64 = 128;

/// How a GPU's loops run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Batches {
    None,
    Short,
    /// Where there are too few threads to keep memory busy, each needs many loads on their way. A short loop with barriers
    /// is one batch.
    Long,
}

/// The early statements in one arm of a late branch.
struct GuardedLoads<'k> {
    test: Value,
    outcome: bool,
    statements: Vec<&'k Stmt>,
}

/// The two parts of a loop's body.
struct Parts<'k> {
    early: Vec<&'k Stmt>,
    guarded: Vec<GuardedLoads<'k>>,
    late: Vec<&'k Stmt>,
}

struct Batcher<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    /// The iterations in a loop's batches, from long to short. Each divides the one before. There may be none.
    sizes_of: &'k dyn Fn(&For) -> Vec<i64>,
    /// The guarded loads that have been made early.
    made: FxHashSet<Value>,
}

fn uses_any(kernel: &Kernel, statement: &Stmt, values: &FxHashSet<Value>) -> bool {
    statement.contains(&|inner| {
        let mut found = matches!(inner, Stmt::Get(..));
        inner.each_operand(&kernel.graph, |value| found |= values.contains(&value));
        found
    })
}

fn may_end(statement: &Stmt) -> bool {
    statement.contains(&|inner| matches!(inner, Stmt::Fault(_))) || statement.may_leave()
}

fn is_movable(kernel: &Kernel, statement: &Stmt) -> bool {
    match statement {
        Stmt::Load(_, address) => !kernel.memory(address.memory).writable,
        _ => matches!(statement, Stmt::Let(_)),
    }
}

/// Those of a branch whose test is early.
fn guarded_loads<'k>(kernel: &Kernel, branch: &'k Stmt, late: &mut FxHashSet<Value>) -> Vec<GuardedLoads<'k>> {
    let Stmt::If { test, then, otherwise, .. } = branch else { return vec![] };
    if late.contains(test) {
        return vec![];
    }
    let in_arm = |(outcome, arm): (bool, &'k Vec<Stmt>)| {
        let mut statements = Vec::new();
        for statement in arm.iter().take_while(|statement| !may_end(statement)) {
            if is_movable(kernel, statement) && !uses_any(kernel, statement, late) {
                statements.push(statement);
            } else {
                late.extend(statement.result());
            }
        }
        // A constant table is in the cache, and its branch is often a rare one, as for the sine of a large angle.
        let is_global = |address: &Address| kernel.memory(address.memory).is_global();
        statements.iter().any(|it| it.address().is_some_and(is_global)).then_some(GuardedLoads {
            test: *test,
            outcome,
            statements,
        })
    };
    [(true, then), (false, otherwise)].into_iter().filter_map(in_arm).collect()
}

fn has_barrier(counted: &For) -> bool {
    counted.body.iter().any(|outer| outer.contains(&|inner| matches!(inner, Stmt::Barrier(Scope::Block, _))))
}

/// `None` if batches would gain nothing, or be wrong.
fn parts_of<'k>(kernel: &Kernel, counted: &'k For) -> Option<Parts<'k>> {
    let has = |wanted: &dyn Fn(&Stmt) -> bool| counted.body.iter().any(|statement| statement.contains(&wanted));
    let is_seen = |statement: &Stmt| statement.is_collective() || matches!(statement, Stmt::Print(_));
    if counted.inclusive
        || has(&|statement| statement.is_loop() || matches!(statement, Stmt::Tiles(..)))
        || has(&is_seen) && !has_barrier(counted)
        || count_statements(&counted.body) > MAX_BODY
        || counted.body.iter().any(Stmt::may_leave)
    {
        return None;
    }
    let mut parts = Parts { early: vec![], guarded: vec![], late: vec![] };
    // A check may not overtake a print, or leave other threads at a barrier of an earlier iteration.
    let (mut late, mut after_late_check, moves_checks) = (FxHashSet::default(), false, !has(&is_seen));
    for statement in &counted.body {
        let may_move = is_movable(kernel, statement) || moves_checks && statement.as_check().is_some();
        if may_move && (!after_late_check || matches!(statement, Stmt::Let(_))) && !uses_any(kernel, statement, &late) {
            parts.early.push(statement);
            continue;
        } else if !after_late_check {
            parts.guarded.extend(guarded_loads(kernel, statement, &mut late));
        }
        after_late_check |= statement.contains(&|inner| matches!(inner, Stmt::Fault(_)));
        late.extend(statement.result());
        parts.late.push(statement);
    }
    (parts.early.iter().any(|statement| statement.address().is_some()) || !parts.guarded.is_empty()).then_some(parts)
}

impl<'k> Batcher<'k> {
    fn new(kernel: &'k Kernel, sizes_of: &'k dyn Fn(&For) -> Vec<i64>, cancel: &'k AtomicBool) -> Batcher<'k> {
        let (builder, map) = (Builder::for_copy(kernel), CopyMap::new(kernel, cancel));
        Batcher { builder, map, sizes_of, made: FxHashSet::default() }
    }

    /// Maps the body's values to their copies in one iteration.
    fn enter(&mut self, iteration: &[(Value, Value)]) {
        iteration.iter().for_each(|(old, new)| self.map.define(*old, *new));
    }

    /// Makes the loads of the current iteration, and gives each with its copy. That is zero if the branch is not taken.
    fn load_if_needed(&mut self, loads: &GuardedLoads<'k>, span: Span) -> Vec<(Value, Value)> {
        let (graph, mut held) = (&self.map.from.graph, Vec::new());
        for old in loads.statements.iter().filter(|it| it.address().is_some()).filter_map(|it| it.result()) {
            let ty = graph.ty(old);
            let (var, zero) = (self.builder.variable(ty, Interval::of(ty)), self.builder.constant(ty, 0));
            self.builder.set(var, zero);
            held.push((old, var));
        }
        let test = self.value(loads.test);
        let is_taken = if loads.outcome { test } else { self.builder.not(test) };
        self.builder.begin_if(is_taken, span);
        if self.builder.is_reachable() {
            loads.statements.iter().for_each(|statement| copy_statement(self, statement));
            for (old, var) in &held {
                let loaded = self.value(*old);
                self.builder.set(*var, loaded);
            }
        }
        self.builder.end_if();
        self.made.extend(held.iter().map(|(old, _)| *old));
        held.into_iter().map(|(old, var)| (old, self.builder.get(var))).collect()
    }

    /// Copies the body for each iteration, given as its index and the condition under which its late part runs.
    fn batch(&mut self, counted: &'k For, parts: &Parts<'k>, iterations: &[(Value, Value)]) {
        let mut results: Vec<Vec<(Value, Value)>> =
            iterations.iter().map(|(index, _)| vec![(counted.index, *index)]).collect();
        for &statement in &parts.early {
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
        for loads in &parts.guarded {
            for copies in &mut results {
                self.enter(copies);
                copies.extend(self.load_if_needed(loads, counted.span));
            }
        }
        for (copies, (_, runs)) in results.iter().zip(iterations) {
            self.enter(copies);
            let is_certain = self.builder.truth(*runs) == Some(true);
            if !is_certain {
                self.builder.begin_if(*runs, counted.span);
            }
            parts.late.iter().for_each(|statement| self.list(std::slice::from_ref(*statement)));
            if !is_certain {
                self.builder.end_if();
            }
        }
    }

    fn in_batches(&mut self, counted: &'k For, parts: &Parts<'k>, sizes: &[i64]) {
        let (header, effects): (For, Effects) = (self.header(counted), self.effects(&counted.body));
        let runs = self.builder.compare(Compare::Lt, header.start, header.end);
        self.builder.begin_if(runs, counted.span);
        let iterations = self.builder.trip_count(&header);
        let index = |builder: &mut Builder, (batch, size): (Value, i64), iteration: Value| {
            let size = builder.int(size);
            let number = builder.scaled_sum(batch, size, iteration);
            builder.scaled_sum(number, header.step, header.start)
        };
        let (always, numbers) = (self.builder.bool(true), Vec::from_iter((0..=sizes[0]).map(|n| self.builder.int(n))));
        // So many batches of the latest size are done, and so many iterations are left.
        let (mut batches, mut size, mut left) = (numbers[0], sizes[0], numbers[0]);
        for &next in sizes {
            let builder = &mut self.builder;
            let first = builder.binary_by(Binary::Mul, batches, size / next);
            ([batches, left], size) = (builder.div_rem(iterations, next).map(|count| builder.cast(count, I64)), next);
            let batch = builder.begin_for(For::header(first, batches, numbers[1], header.span), &effects);
            let iteration = |number: &Value| (index(builder, (batch, size), *number), always);
            let whole: Vec<_> = numbers[..size as usize].iter().map(iteration).collect();
            self.batch(counted, parts, &whole);
            self.builder.end_for();
        }

        // The iterations that the last batch lacks repeat the early part of the final one, which only loads and checks.
        let builder = &mut self.builder;
        let (any, last) = (builder.compare_with(Compare::Gt, left, 0), builder.binary_by(Binary::Sub, left, 1));
        if builder.truth(any) != Some(false) {
            builder.begin_if(any, counted.span);
            let iteration = |number: &Value| {
                let clamped = if *number == numbers[0] { *number } else { builder.binary(Binary::Min, *number, last) };
                (index(builder, (batches, size), clamped), builder.compare(Compare::Lt, *number, left))
            };
            let partial: Vec<_> = numbers[..size as usize - 1].iter().map(iteration).collect();
            self.batch(counted, parts, &partial);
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
                if let Some(parts) = parts_of(self.map.from, counted)
                    && let sizes @ [_, ..] = &(self.sizes_of)(counted)[..] =>
            {
                self.in_batches(counted, &parts, sizes)
            }
            Stmt::Load(value, _) if self.made.contains(value) => {}
            _ => copy_statement(self, statement),
        }
    }
}

fn sizes_on_gpu(kernel: &Kernel, counted: &For, batches: Batches) -> Vec<i64> {
    let trips = kernel.graph.trip_range(counted);
    if batches == Batches::None {
        return vec![];
    } else if has_barrier(counted) {
        let fits = trips.high.saturating_mul(count_statements(&counted.body) as i128) <= MAX_UNROLLED_SIZE;
        let is_whole = batches == Batches::Long && trips.low == trips.high && trips.high > 1 && fits;
        return Vec::from_iter(is_whole.then_some(trips.high as i64));
    }
    let mut loads = 0;
    each_statement(&counted.body, &mut |statement| loads += i64::from(matches!(statement, Stmt::Load(..))));
    // A batch needs enough loads to hide the latency of memory. With a check in the way, NVRTC does no unrolling of its own.
    let short = if loads == 1 || counted.body.iter().any(Stmt::is_guard) { 8 } else { 4 };
    let most = (LONG_BATCH_LOADS / loads.max(2)).min(2 * MAX_UNROLLED_SIZE as i64 / counted.body.len() as i64);
    let long = 1 << i128::from(most).min(trips.high).max(1).ilog2();
    if batches == Batches::Long && long > short { vec![long, short] } else { vec![short] }
}

/// The other kinds that would give other code than [`Batches::Short`].
pub fn other_batches(kernel: &Kernel) -> impl Iterator<Item = Batches> {
    [Batches::None, Batches::Long].into_iter().filter(|other| {
        let differs = |counted: &For| {
            let [sizes, usual] = [*other, Batches::Short].map(|batches| sizes_on_gpu(kernel, counted, batches));
            sizes != usual && parts_of(kernel, counted).is_some()
        };
        kernel.contains(|statement| matches!(statement, Stmt::For(counted) if differs(counted)))
    })
}

pub fn batch_loops(kernel: &Kernel, batches: Batches, cancel: &AtomicBool) -> Result<Kernel> {
    Batcher::new(kernel, &|counted| sizes_on_gpu(kernel, counted, batches), cancel).run()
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
        let is_plain = counted.body.len() <= MAX_WALK
            && !counted.body.iter().any(|statement| statement.is_compound() || statement.is_collective());
        let is_regular =
            || !graph.needed_for(&counted.bounds()).contains(&lane) && graph.number(counted.step) == Some(1);
        counted.body.iter().filter(|_| is_plain).filter_map(walked).max().filter(|_| is_regular())
    };
    let has_lanes = graph.range(lane).high >= 3;
    if !has_lanes || !kernel.contains(|statement| matches!(statement, Stmt::For(counted) if size_of(counted).is_some()))
    {
        return Ok(None);
    }
    Batcher::new(kernel, &|counted| Vec::from_iter(size_of(counted)), cancel).run().map(Some)
}
