//! Estimates what a kernel costs, in instructions, and chooses its number of lanes by that.

use super::access::{Access, is_private};
use super::divergence::Divergence;
use super::flow::Flow;
use super::shape::Shape;
use super::storage::lane_bytes;
use crate::diagnostic::with_stack;
use crate::ir::{For, Graph, Kernel, MemoryKind, Op, Scope, Stmt, Value, Var, WARP};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};

/// The rounds that a loop is taken to have when nothing tells.
const USUAL_ROUNDS: f64 = 32.0;
/// A round waits for the one before, so it takes no less time than this many instructions.
const ROUND_LATENCY: f64 = 14.0;
/// What it costs to go from one group to the next.
const GROUP_OVERHEAD: f64 = 4.0;
/// Lanes multiply local memory, which should stay in the cache.
const MAX_LOCAL_BYTES: usize = 256 << 10;
/// Lanes multiply code too, and the time to compile it.
const MAX_LANE_STATEMENTS: usize = 160_000;
const MAX_TAILED_STATEMENTS: usize = 2000;
/// The vectors that a loop can carry from round to round and still have registers to work in.
const CARRIED_VECTORS: f64 = 8.0;
/// What each further one costs in a round.
const SPILL: f64 = 8.0;
/// An arm longer than this that only corrects variables is taken for a special case, as in `sin` of a huge angle.
const SPECIAL_CASE_STATEMENTS: usize = 32;

/// The most rounds that a loop can have.
pub fn most_rounds(graph: &Graph, counted: &For) -> u128 {
    let by_form =
        graph.exact_form(counted.end).minus(&graph.exact_form(counted.start)).map(|form| form.range(graph).high);
    let by_range = graph.range(counted.end).high - graph.range(counted.start).low;
    let distance = by_form.map_or(by_range, |by_form| by_form.min(by_range));
    (distance.max(0) as u128).div_ceil(graph.range(counted.step).low.max(1) as u128)
}

/// The most statements that one thread can run in a list, or the greatest number if there is no telling.
pub fn most_work(graph: &Graph, list: &[Stmt]) -> u128 {
    let work = |statement: &Stmt| {
        let inside =
            statement.lists().fold(1u128, |all, inner| all.saturating_add(with_stack(|| most_work(graph, inner))));
        match statement {
            Stmt::Loop(_) | Stmt::Print(_) => u128::MAX,
            Stmt::For(counted) => inside.saturating_mul(most_rounds(graph, counted)),
            _ => inside,
        }
    };
    list.iter().map(work).fold(0, u128::saturating_add)
}

/// The analysis for the cheapest number of lanes, and what a point or a block then costs.
pub fn choose_lanes(kernel: &Kernel, flow: &Flow, forced: Option<usize>) -> (Divergence, f64) {
    let has_warps =
        kernel.contains(|statement| statement.is_collective() && !matches!(statement, Stmt::Barrier(Scope::Block, _)));
    let local = |kind: &MemoryKind| if let MemoryKind::Local(bytes) = kind { *bytes } else { 0 };
    let local_bytes = kernel.memories.iter().map(|memory| local(&memory.kind)).fold(0, usize::saturating_add);
    let statements = size(kernel, flow);
    let row = kernel.space.axes.last().map_or(1, |axis| kernel.graph.range(axis.count).high);
    let fits = |lanes: &usize| {
        let fills = kernel.space.threads.is_some() || *lanes as i128 <= row;
        fills && local_bytes <= MAX_LOCAL_BYTES / lanes && statements <= MAX_LANE_STATEMENTS / lanes
    };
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
    let cheaper = |best: (Divergence, f64), other: (Divergence, f64)| if other.1 < best.1 { other } else { best };
    [4, 8, 16].into_iter().filter(fits).map(estimate).fold(estimate(1), cheaper)
}

/// The numbers of lanes for what is left of a row after its whole groups.
pub fn tail_lanes(kernel: &Kernel, flow: &Flow, lanes: usize) -> &'static [usize] {
    match lanes {
        _ if lanes == 1 || kernel.space.threads.is_some() => &[],
        // The one row of a space of one axis is mostly long.
        16.. if kernel.space.axes.len() > 1 && size(kernel, flow) <= MAX_TAILED_STATEMENTS => &[4, 1],
        _ => &[1],
    }
}

/// Whether a long arm is as fast one lane after another, given the analyses for a group and for one lane.
pub fn is_cheaper_by_lane(kernel: &Kernel, flow: &Flow, analyses: [&Divergence; 2], arm: &[Stmt]) -> bool {
    let cost =
        |divergence: &Divergence| Estimate { kernel, flow, divergence }.list(arm, true) / divergence.lanes as f64;
    arm.len() > SPECIAL_CASE_STATEMENTS && cost(analyses[1]) <= cost(analyses[0])
}

fn size(kernel: &Kernel, flow: &Flow) -> usize {
    kernel.body.iter().map(|statement| flow.size(statement)).sum()
}

struct Estimate<'a> {
    kernel: &'a Kernel,
    flow: &'a Flow,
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

    /// What an operation costs. A value's vectors hide each other's latency, until they crowd the registers.
    fn vectors(&self, ty: Scalar) -> f64 {
        let parts = self.parts(ty);
        0.6 + parts + 0.4 * (parts - 4.0).max(0.0)
    }

    /// What a loop pays in each round for carrying too much.
    fn spills(&self, statement: &Stmt, is_masked: bool) -> f64 {
        let summary = self.flow.of(statement);
        let carried = summary.live_inside.intersection(&summary.assigned);
        let varying = carried.filter(|at| self.divergence.variable(Var(*at as u32)) == Shape::Varying);
        let mask = if is_masked && self.divergence.lanes > 1 { self.parts(Scalar::I32) } else { 0.0 };
        let vectors = mask + varying.map(|at| self.parts(self.kernel.variables[at])).sum::<f64>();
        SPILL * (vectors - CARRIED_VECTORS).max(0.0)
    }

    fn list(&self, list: &[Stmt], mut masked: bool) -> f64 {
        let mut total = 0.0;
        for statement in list {
            let narrows = self.divergence.narrows(self.flow, statement);
            total += with_stack(|| self.statement(statement, masked || (narrows && statement.is_loop())));
            masked |= narrows;
        }
        total
    }

    fn statement(&self, statement: &Stmt, masked: bool) -> f64 {
        let own_mask = self.divergence.is_masked(statement);
        let masking = if own_mask { 2.0 + self.parts(Scalar::I32) } else { 0.0 };
        // A group goes round for as long as its slowest lane does.
        let idling = |parts: bool| if parts { 1.0 + 0.15 * self.lanes().log2() } else { 1.0 };
        match statement {
            Stmt::Let(value) => self.operation(*value),
            Stmt::Set(_, value) if own_mask => self.vectors(self.kernel.graph.ty(*value)),
            Stmt::Load(..) | Stmt::Store(..) | Stmt::Atomic { .. } => self.access(statement, masked),
            Stmt::If { .. } if statement.as_check().is_some() => 1.0 + masking,
            Stmt::If { then, otherwise, .. } => {
                let arms = self.list(then, masked || own_mask) + self.list(otherwise, masked || own_mask);
                let has_effect = |own: &Stmt| own.is_loop() || matches!(own, Stmt::Store(..) | Stmt::Atomic { .. });
                let is_special =
                    otherwise.is_empty() && then.len() > SPECIAL_CASE_STATEMENTS && !statement.contains(&has_effect);
                3.0 + masking
                    + arms
                        * if is_special {
                            0.1
                        } else if own_mask {
                            1.0
                        } else {
                            0.7
                        }
            }
            Stmt::Block(_, body) => self.list(body, masked),
            Stmt::Loop(body) => {
                let parts = self.divergence.narrows(self.flow, statement);
                let round = self.list(body, masked) + 3.0 + self.spills(statement, parts);
                round.max(ROUND_LATENCY) * USUAL_ROUNDS * idling(parts)
            }
            Stmt::For(counted) => {
                let rounds = most_rounds(&self.kernel.graph, counted);
                let rounds = if rounds <= 1 << 16 { rounds as f64 } else { USUAL_ROUNDS };
                let is_ragged =
                    [counted.index, counted.end].iter().any(|own| self.divergence.shape(*own) == Shape::Varying);
                let parts = (own_mask && is_ragged) || self.divergence.narrows(self.flow, statement);
                let round = self.list(&counted.body, masked || parts) + 2.0 + masking + self.spills(statement, parts);
                round.max(ROUND_LATENCY) * rounds * idling(parts)
            }
            Stmt::Barrier(..) => GROUP_OVERHEAD,
            Stmt::Shuffle { .. } | Stmt::Ballot { .. } => self.lanes() / 2.0,
            Stmt::Fence | Stmt::Print(_) => 100.0,
            _ => 0.0,
        }
    }

    fn operation(&self, value: Value) -> f64 {
        let graph = &self.kernel.graph;
        let (ty, from) = (graph.ty(value), graph.operand_type(value));
        let is_uniform = |operand: Value| self.divergence.shape(operand).is_uniform();
        let (weight, has_vector_form) = match graph.op(value) {
            Op::Binary(Binary::Rem, ..) if ty.is_float() => (60.0, false),
            Op::Binary(Binary::Div, ..) | Op::Unary(Unary::Sqrt, _) if ty.is_float() => (8.0, true),
            Op::Binary(Binary::Div | Binary::Rem, _, b) if graph.constant(b).is_some() => (8.0, ty.size() < 8),
            Op::Binary(Binary::Div | Binary::Rem, ..) => (20.0, ty.size() < 4 || ty == Scalar::I32),
            Op::Binary(Binary::Shl | Binary::Shr, _, count) => (1.0, is_uniform(count)),
            Op::Binary(Binary::Mul | Binary::MulHi, ..) if ty.is_int() => (2.0, ty.size() < 8),
            Op::Binary(Binary::Min | Binary::Max, ..) if ty.is_float() => (4.0, true),
            Op::Unary(Unary::CountOnes | Unary::LeadingZeros | Unary::TrailingZeros, _) => (1.0, false),
            Op::Cast(_) if ty.is_half() || from.is_half() => (12.0, true),
            Op::Cast(_) if ty.is_float() != from.is_float() => {
                (3.0, (if ty.is_float() { from } else { ty }).size() < 8)
            }
            _ => (1.0, true),
        };
        match self.divergence.shape(value) {
            Shape::Linear { .. } => weight,
            Shape::Varying if has_vector_form => {
                self.vectors(ty).max(self.vectors(from)) + (weight - 1.0) * self.parts(ty).max(self.parts(from))
            }
            Shape::Varying => (weight + 3.0) * self.lanes(),
        }
    }

    fn access(&self, statement: &Stmt, masked: bool) -> f64 {
        let Some((access, ty)) = Access::of_statement(self.kernel, self.divergence, statement) else { return 0.0 };
        let by_lane = self.lanes() * if masked { 1.5 } else { 1.0 };
        match (statement, access) {
            (Stmt::Atomic { at, .. }, _) => {
                let lock = if is_private(self.kernel, at) { 3.0 } else { 30.0 };
                let gathering = if self.divergence.lanes > 1 { 3.0 * by_lane } else { 0.0 };
                gathering + if access == Access::Uniform { lock } else { lock * self.lanes() }
            }
            (_, Access::Uniform) => 2.0,
            (_, Access::Contiguous) => 1.0 + self.parts(ty) + if masked { by_lane / 2.0 } else { 0.0 },
            (_, Access::MostlyContiguous) => 4.0 + 3.0 * self.parts(ty),
            (_, Access::Strided(_)) => 1.0 + 1.5 * by_lane,
            (_, Access::Scattered) => 3.0 * by_lane,
        }
    }
}
