//! The main pass. It applies what is known of the inputs, unrolls loops and promotes local memory, until nothing changes.
//!
//! ```text
//! for k in 0..2 { store m1[k] = load m0[i + k] }    →    set x0 = load m0[i]; set x1 = load m0[i + 1]
//! ```

use super::jumps::remove_jumps;
use super::promote_locals;
use crate::diagnostic::{Diagnostic, Result, with_stack};
use crate::ir::errors::LimitError;
use crate::ir::{
    Builder, CopyMap, For, Graph, Interval, Kernel, MemoryKind, Op, Rewrite, Stmt, Value, copy_statement, copy_value,
};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};
use std::sync::atomic::AtomicBool;

const MAX_PASSES: usize = 6;
/// A loop of up to this many iterations may be unrolled merely because it is short.
pub const SHORT_LOOP: i128 = 64;
/// Without `#[unroll]`, a loop is unrolled if it has at most this many iterations, and then this many statements.
const AUTOMATIC: (i128, usize) = (SHORT_LOOP, 1500);
/// The limits for a loop whose unrolling may keep a fixed array in registers, or fold a constant one.
const FOR_REGISTERS: (i128, usize) = (256, 12_000);
/// In a kernel of this many values and statements, only `#[unroll]` unrolls.
const MAX_AUTOMATIC_SIZE: usize = 150_000;
const MAX_UNROLLED_SIZE: usize = 500_000;
const MAX_UNROLLED_ITERATIONS: i128 = 65_536;

/// What is known of an input.
#[derive(Clone, Copy)]
pub enum InputRule {
    Is(u64),
    /// A multiple of this power of two, in this range.
    Within(usize, Interval),
}

struct Simplify<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    rule: &'k dyn Fn(usize) -> Option<InputRule>,
    obeys_unroll: bool,
    has_unrolled: bool,
    error: Option<Diagnostic>,
}

/// About how many statements a list has once its short loops are unrolled.
fn unrolled_size(graph: &Graph, list: &[Stmt]) -> usize {
    let size = |statement: &Stmt| {
        let inside =
            statement.lists().map(|inner| with_stack(|| unrolled_size(graph, inner))).fold(1, usize::saturating_add);
        let Stmt::For(counted) = statement else { return inside };
        let iterations = graph.trip_range(counted).high;
        inside.saturating_mul(if iterations <= FOR_REGISTERS.0 { iterations.max(1) as usize } else { 1 })
    };
    list.iter().map(size).fold(0, usize::saturating_add)
}

impl<'k> Simplify<'k> {
    /// The range of a loop's trip count, if its step is constant and no unrolled index could wrap.
    fn trips(&self, header: &For) -> Option<Interval> {
        let graph = &self.builder.graph;
        let (step, trips) = (graph.number(header.step).filter(|step| *step > 0)?, graph.trip_range(header));
        let last = graph.range(header.start).high + (trips.high - 1) * step;
        (last <= Interval::of(graph.ty(header.start)).high).then_some(trips)
    }

    fn is_worth_unrolling(&self, counted: &For, Interval { low: fewest, high: most }: Interval) -> bool {
        let from = self.map.from;
        let indexes_fixed_array = |statement: &Stmt| {
            statement.address().is_some_and(|address| {
                matches!(from.memory(address.memory).kind, MemoryKind::Local(_) | MemoryKind::Constant(_))
                    && from.graph.affine(address.index).factor(counted.index) != 0
            })
        };
        let is_long = |statement: &Stmt| {
            from.graph.may_loop_beyond(statement, 1 << 16)
                || matches!(statement, Stmt::Loop(_) | Stmt::Barrier(..) | Stmt::Print(_) | Stmt::Tiles(..))
        };
        if most <= 1 || most > FOR_REGISTERS.0 {
            return most <= 1;
        }
        let (iterations, size) = match counted.body.iter().any(|statement| statement.contains(&indexes_fixed_array)) {
            true => FOR_REGISTERS,
            false if most > fewest + 1 || counted.body.iter().any(|statement| statement.contains(&is_long)) => {
                return false;
            }
            false => AUTOMATIC,
        };
        most <= iterations
            && unrolled_size(&from.graph, &counted.body).saturating_mul(most as usize) <= size
            && self.builder.size() < MAX_AUTOMATIC_SIZE
    }

    fn unroll(&mut self, counted: &'k For, header: &For, Interval { low: fewest, high: most }: Interval) {
        self.has_unrolled = true;
        for iteration in 0..most {
            if counted.unroll
                && self.obeys_unroll
                && (most > MAX_UNROLLED_ITERATIONS || self.builder.size() > MAX_UNROLLED_SIZE)
            {
                let error =
                    LimitError::Unrolling { iterations: MAX_UNROLLED_ITERATIONS, operations: MAX_UNROLLED_SIZE };
                self.error.get_or_insert(error.at(counted.span));
                return;
            }
            let distance = self.builder.binary_by(Binary::Mul, header.step, iteration as i64);
            let index = self.builder.binary(Binary::Add, header.start, distance);
            self.map.define(counted.index, index);
            if iteration >= fewest {
                let test =
                    self.builder.compare(if header.inclusive { Compare::Le } else { Compare::Lt }, index, header.end);
                self.builder.begin_if(test, counted.span);
            }
            self.list(&counted.body);
            if iteration >= fewest {
                self.builder.end_if();
            }
        }
    }
}

impl<'k> Rewrite<'k> for Simplify<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.map)
    }

    fn compute(&mut self, old: Value) -> Value {
        let graph = &self.map.from.graph;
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
        let is_forced = |trips: Interval| counted.unroll && self.obeys_unroll && trips.high <= trips.low + 1;
        match self.trips(&header) {
            Some(trips) if is_forced(trips) || self.is_worth_unrolling(counted, trips) => {
                self.unroll(counted, &header, trips)
            }
            _ => self.counted(counted, header),
        }
    }
}

/// `rule` says what is known of each input. Only the first simplification of a kernel obeys `#[unroll]`, so only that
/// one can pass a limit.
pub fn simplify(
    mut kernel: Kernel,
    rule: &dyn Fn(usize) -> Option<InputRule>,
    is_first: bool,
    cancel: &AtomicBool,
) -> Result<Kernel> {
    for number in 0..MAX_PASSES {
        remove_jumps(&mut kernel.body, &mut Vec::new());
        crate::ir::verify::debug_verify(&kernel);
        let rule = if number == 0 { rule } else { &|_| None };
        let (builder, map) = (Builder::for_copy(&kernel), CopyMap::new(&kernel, cancel));
        let mut pass = Simplify { builder, map, rule, obeys_unroll: is_first, has_unrolled: false, error: None };
        let (next, has_unrolled, error) = (pass.run()?, pass.has_unrolled, pass.error);
        kernel = error.map_or(Ok(next), Err)?;
        if !promote_locals(&mut kernel) && !has_unrolled && (number > 0 || !is_first) {
            break;
        }
    }
    Ok(kernel)
}
