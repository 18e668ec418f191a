//! Estimates what a kernel costs, in instructions, and chooses its number of lanes by that.

use super::access::{AccessPattern, is_private};
use super::divergence::Divergence;
use super::flow::Flow;
use super::shape::Shape;
use super::storage::lane_bytes;
use crate::diagnostic::{OrBug, with_stack};
use crate::ir::{Graph, Kernel, Memory, Op, Scope, Stmt, Tile, Value, WARP};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::collections::VecDeque;

/// The iterations that a loop is taken to have when nothing tells.
const USUAL_ITERATIONS: f64 = 32.0;
/// An iteration waits for the one before, so it takes no less time than this many instructions.
const ITERATION_LATENCY: f64 = 14.0;
/// What it costs to go from one group to the next.
const GROUP_OVERHEAD: f64 = 4.0;
/// Lanes multiply local memory, which should stay in the cache.
const MAX_LOCAL_BYTES: usize = 256 << 10;
/// More lanes also mean more code, and more time to compile it.
const MAX_LANE_STATEMENTS: usize = 160_000;
/// The divergence analysis may take a sweep for each variable, so this bounds their number times the statements.
const MAX_ANALYSIS_COST: usize = 20_000_000;
const MAX_TAILED_STATEMENTS: usize = 2000;
/// The vectors that a loop can carry from iteration to iteration and still have registers to work in.
const CARRIED_VECTORS: f64 = 8.0;
/// What each further one costs in an iteration.
const SPILL: f64 = 8.0;
/// The vector registers that hold values, and what it costs to store one and load it again.
const REGISTERS: f64 = 14.0;
const RELOAD: f64 = 2.0;
/// A processor keeps about so many instructions decoded, and each further one costs so much more.
const DECODED_INSTRUCTIONS: f64 = 5000.0;
const DECODING: f64 = 1.0;
/// An arm longer than this that only corrects variables is taken for a special case, as in `sin` of a huge angle.
const SPECIAL_CASE_STATEMENTS: usize = 32;

/// What rules out so many lanes, if anything does.
pub fn obstacle(kernel: &Kernel, flow: &Flow, lanes: usize) -> Option<&'static str> {
    let local_bytes = kernel.memories.iter().map(Memory::local_bytes).fold(0, usize::saturating_add);
    let (statements, row) =
        (flow.whole.size, kernel.space.axes.last().map_or(1, |it| kernel.graph.range(it.count).high));
    let is_large = statements.saturating_mul(kernel.variables.len()) > MAX_ANALYSIS_COST;
    match kernel.space.threads {
        None if row < lanes as i128 => Some("the last axis is too short"),
        _ if local_bytes > MAX_LOCAL_BYTES / lanes => Some("each point's own arrays are too large"),
        _ if is_large || statements > MAX_LANE_STATEMENTS / lanes => Some("the kernel is too long"),
        _ => None,
    }
}

/// The analysis for the cheapest number of lanes, and what a point or a block then costs.
pub fn choose_lanes(kernel: &Kernel, flow: &Flow, forced: Option<usize>) -> (Divergence, f64) {
    let is_for_block = |statement: &Stmt| matches!(statement, Stmt::Barrier(Scope::Block, _) | Stmt::Tiles(..));
    let has_warps = kernel.contains(|statement| statement.is_collective() && !is_for_block(statement));
    let fits = |lanes: &usize| obstacle(kernel, flow, *lanes).is_none();
    let estimate = |lanes: usize| {
        let divergence = Divergence::new(kernel, flow, lanes);
        let group = Estimate { kernel, flow, divergence: &divergence }.list(&kernel.body, false) + GROUP_OVERHEAD;
        let groups = kernel.space.threads.map_or(1.0 / lanes as f64, |(_, threads)| threads.div_ceil(lanes) as f64);
        (divergence, group * groups)
    };
    // A warp's operations act within one group.
    let warp = |threads: usize| if threads == 1 { 1 } else { threads.next_power_of_two().clamp(4, WARP) };
    if let Some(lanes) = kernel.space.threads.filter(|_| has_warps).map(|(_, threads)| warp(threads)).or(forced) {
        return estimate(lanes);
    }
    // Most of the time goes to the products, so more lanes would only make more code.
    if kernel.contains(|statement| statement.as_product().is_some()) {
        return estimate(4);
    }
    let cheaper = |best: (Divergence, f64), other: (Divergence, f64)| if other.1 < best.1 { other } else { best };
    [4, 8, 16].into_iter().filter(fits).map(estimate).fold(estimate(1), cheaper)
}

/// The numbers of lanes for what is left of a row after its whole groups.
pub fn tail_lanes(kernel: &Kernel, flow: &Flow, lanes: usize) -> &'static [usize] {
    match lanes {
        _ if lanes == 1 || kernel.space.threads.is_some() => &[],
        // A space of one axis has only one tail, so it is not worth a further copy of the code.
        16.. if kernel.space.axes.len() > 1 && flow.whole.size <= MAX_TAILED_STATEMENTS => &[4, 1],
        _ => &[1],
    }
}

/// Whether a long arm is as fast one lane after another, given the analyses for a group and for one lane.
pub fn is_cheaper_by_lane(kernel: &Kernel, flow: &Flow, analyses: [&Divergence; 2], arm: &[Stmt]) -> bool {
    let cost =
        |divergence: &Divergence| Estimate { kernel, flow, divergence }.list(arm, true) / divergence.lanes as f64;
    arm.len() > SPECIAL_CASE_STATEMENTS && cost(analyses[1]) <= cost(analyses[0])
}

/// How many instructions an operation is worth, and whether vectors have it.
pub fn weight(graph: &Graph, divergence: &Divergence, value: Value) -> (f64, bool) {
    let (ty, from) = (graph.ty(value), graph.operand_type(value));
    let is_uniform = |operand: Value| divergence.shape(operand).is_uniform();
    match graph.op(value) {
        Op::Binary(Binary::Rem, ..) if ty.is_float() => (60.0, false),
        Op::Binary(Binary::Div, ..) | Op::Unary(Unary::Sqrt, _) if ty.is_float() => (8.0, true),
        Op::Binary(Binary::Div | Binary::Rem, _, b) if graph.constant(b).is_some() => (8.0, ty.size() < 8),
        Op::Binary(Binary::Div | Binary::Rem, ..) => (20.0, ty.size() < 4 || ty == Scalar::I32),
        Op::Binary(Binary::Shl | Binary::Shr, _, count) => (1.0, is_uniform(count)),
        Op::Binary(Binary::Mul | Binary::MulHi, ..) if ty.is_int() => (2.0, ty.size() < 8),
        Op::Binary(Binary::Min | Binary::Max, ..) if ty.is_float() => (4.0, true),
        Op::Unary(Unary::CountOnes | Unary::LeadingZeros | Unary::TrailingZeros, _) => (1.0, false),
        Op::Cast(_) if ty.is_half() || from.is_half() => (12.0, true),
        Op::Cast(_) if ty.is_float() != from.is_float() => (3.0, (if ty.is_float() { from } else { ty }).size() < 8),
        _ => (1.0, true),
    }
}

struct Estimate<'a> {
    kernel: &'a Kernel,
    flow: &'a Flow<'a>,
    divergence: &'a Divergence,
}

impl Estimate<'_> {
    fn lanes(&self) -> f64 {
        self.divergence.lanes as f64
    }

    /// The vectors that hold one value.
    fn parts(&self, ty: Scalar) -> f64 {
        self.lanes() * lane_bytes(ty) as f64 / 16.0
    }

    /// The same for a value, whose lanes may be packed.
    fn parts_of(&self, value: Value) -> f64 {
        let lane = self.divergence.packing.value(value);
        lane.map_or(self.parts(self.kernel.graph.ty(value)), |lane| self.lanes() * lane.size() as f64 / 16.0)
    }

    /// What an operation costs. A value's vectors hide each other's latency, until they crowd the registers.
    fn vectors(parts: f64) -> f64 {
        0.6 + parts + 0.4 * (parts - 4.0).max(0.0)
    }

    /// What a list pays for having more values live than there are registers. Those that are used soonest stay in
    /// registers, so a use finds its operand on the stack if too many vectors were touched since the one before.
    fn reloads(&self, list: &[Stmt]) -> f64 {
        let (graph, mut last_use) = (&self.kernel.graph, FxHashMap::default());
        for (position, statement) in list.iter().enumerate() {
            statement.each_operand(graph, |value| _ = last_use.insert(value, position));
        }
        let (mut live, mut held, mut total) = (FxHashSet::default(), VecDeque::new(), 0.0);
        for (position, statement) in list.iter().enumerate() {
            let mut touched = SmallVec::<[Value; 4]>::new();
            statement.each_operand(graph, |value| touched.extend(live.contains(&value).then_some(value)));
            total += touched.iter().filter(|it| !held.contains(*it)).map(|it| RELOAD * self.parts_of(*it)).sum::<f64>();
            let result = statement.result().filter(|value| self.divergence.shape(*value) == Shape::Varying);
            live.extend(result);
            touched.extend(result);
            held.retain(|value| !touched.contains(value));
            held.extend(touched.into_iter().filter(|value| last_use.get(value) > Some(&position)));
            while held.iter().map(|value| self.parts_of(*value)).sum::<f64>() > REGISTERS {
                held.pop_front();
            }
        }
        total
    }

    /// What a loop pays in each iteration for carrying too much.
    fn spills(&self, statement: &Stmt, is_masked: bool) -> f64 {
        let summary = self.flow.of(statement);
        let carried = summary.assigned.members().into_iter().filter(|var| summary.live.inside.contains(*var));
        let varying = carried.filter(|var| self.divergence.variable(*var) == Shape::Varying);
        let mask = if is_masked && self.divergence.lanes > 1 { self.parts(Scalar::I32) } else { 0.0 };
        let vectors = mask + varying.map(|var| self.parts(self.kernel.variables[var.index()])).sum::<f64>();
        SPILL * (vectors - CARRIED_VECTORS).max(0.0)
    }

    fn list(&self, list: &[Stmt], mut masked: bool) -> f64 {
        let mut total = self.reloads(list);
        for statement in list {
            let narrows = self.divergence.narrows(self.flow, statement);
            total += with_stack(|| self.statement(statement, masked || (narrows && statement.is_loop())));
            masked |= narrows;
        }
        let is_straight = !list
            .iter()
            .any(|statement| statement.is_compound() && self.flow.of(statement).has_loop || statement.is_loop());
        if is_straight { total + DECODING * (total - DECODED_INSTRUCTIONS).max(0.0) } else { total }
    }

    fn statement(&self, statement: &Stmt, masked: bool) -> f64 {
        let diverges = self.divergence.is_masked(statement);
        let masking = if diverges { 2.0 + self.parts(Scalar::I32) } else { 0.0 };
        // A group loops for as long as its slowest lane does.
        let idling = |parts: bool| if parts { 1.0 + 0.15 * self.lanes().log2() } else { 1.0 };
        match statement {
            Stmt::Let(value) => self.operation(*value),
            Stmt::Set(_, value) if diverges => Self::vectors(self.parts_of(*value)),
            Stmt::Load(..) | Stmt::Store(..) | Stmt::Atomic { .. } => self.access(statement, masked),
            Stmt::If { .. } if statement.as_check().is_some() => 1.0 + masking,
            Stmt::If { then, otherwise, .. } => {
                let arms = self.list(then, masked || diverges) + self.list(otherwise, masked || diverges);
                let has_effect =
                    |inner: &Stmt| inner.is_loop() || matches!(inner, Stmt::Store(..) | Stmt::Atomic { .. });
                let is_special =
                    otherwise.is_empty() && then.len() > SPECIAL_CASE_STATEMENTS && !statement.contains(&has_effect);
                let usual_share = if diverges { 1.0 } else { 0.7 };
                3.0 + masking + arms * if is_special { 0.1 } else { usual_share }
            }
            Stmt::Block(_, body) => self.list(body, masked),
            Stmt::Loop(body) => {
                let parts = self.divergence.narrows(self.flow, statement);
                let iteration = self.list(body, masked) + 3.0 + self.spills(statement, parts);
                iteration.max(ITERATION_LATENCY) * USUAL_ITERATIONS * idling(parts)
            }
            Stmt::For(counted) => {
                let iterations = self.kernel.graph.trip_range(counted).high;
                let iterations = if iterations <= 1 << 16 { iterations as f64 } else { USUAL_ITERATIONS };
                let is_ragged =
                    [counted.index, counted.end].iter().any(|bound| self.divergence.shape(*bound) == Shape::Varying);
                let parts = (diverges && is_ragged) || self.divergence.narrows(self.flow, statement);
                let iteration =
                    self.list(&counted.body, masked || parts) + 2.0 + masking + self.spills(statement, parts);
                iteration.max(ITERATION_LATENCY) * iterations * idling(parts)
            }
            Stmt::Barrier(..) => GROUP_OVERHEAD,
            Stmt::Shuffle { .. } | Stmt::Ballot { .. } | Stmt::WarpProduct { .. } => self.lanes() / 2.0,
            Stmt::Fence | Stmt::Print(_) => 100.0,
            // A thread's share is half a row of the result, and a term of a product takes about an instruction.
            Stmt::Tiles(op, _) => {
                let work =
                    |tile: &Tile| if statement.as_product().is_some() { tile.shape[0] } else { 8 } * tile.shape[1];
                self.lanes() * op.tiles().last().map_or(0, work) as f64 / 2.0
            }
            Stmt::Get(..) | Stmt::Set(..) | Stmt::Break(..) | Stmt::Fault(_) => 0.0,
            Stmt::Require(..) | Stmt::Uniform { .. } => 0.0,
        }
    }

    fn operation(&self, value: Value) -> f64 {
        let graph = &self.kernel.graph;
        let (ty, from) = (graph.ty(value), graph.operand_type(value));
        let (weight, has_vector_form) = weight(graph, self.divergence, value);
        match self.divergence.shape(value) {
            Shape::Linear { .. } => weight,
            Shape::Varying if has_vector_form => {
                let is_packed = self.divergence.packing.value(value).is_some();
                let parts = if is_packed { self.parts_of(value) } else { self.parts(ty).max(self.parts(from)) };
                Self::vectors(parts) + (weight - 1.0) * parts
            }
            Shape::Varying => (weight + 3.0) * self.lanes(),
        }
    }

    fn access(&self, statement: &Stmt, masked: bool) -> f64 {
        let (access, ty) = AccessPattern::of_statement(self.kernel, self.divergence, statement).or_bug("no access");
        let by_lane = self.lanes() * if masked { 1.5 } else { 1.0 };
        match (statement, access) {
            (Stmt::Atomic { address, .. }, _) => {
                let lock = if is_private(self.kernel, address) { 3.0 } else { 30.0 };
                let gathering = if self.divergence.lanes > 1 { 3.0 * by_lane } else { 0.0 };
                gathering + if access == AccessPattern::Uniform { lock } else { lock * self.lanes() }
            }
            (_, AccessPattern::Uniform) => 2.0,
            (Stmt::Load(value, _), AccessPattern::Contiguous) => {
                1.0 + self.parts_of(*value) + if masked { 3.0 } else { 0.0 }
            }
            (_, AccessPattern::Contiguous) => 1.0 + self.parts(ty) + if masked { by_lane / 2.0 } else { 0.0 },
            (_, AccessPattern::MostlyContiguous) => 4.0 + 3.0 * self.parts(ty),
            _ if !masked && self.flow.bundles.of(statement).is_some() => 1.0 + 3.0 * self.parts(ty),
            (_, AccessPattern::Strided(_)) => 1.0 + 1.5 * by_lane,
            (_, AccessPattern::Scattered) => 3.0 * by_lane,
        }
    }
}
