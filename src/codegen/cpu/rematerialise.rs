//! Rematerialisation: finds the values that are cheaper to compute again at each use than to keep.
//!
//! ```text
//! v1 = thread % 4; barrier; store m0[v1]    →    barrier; store m0[[0, 1, 2, 3]]
//! ```

use super::divergence::Divergence;
use super::ramp::Ramp;
use super::shape::Shape;
use crate::ir::{Graph, Kernel, Legal, Op, Stmt, Value, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// A condition of more comparisons than this is computed once.
const MAX_COMPARISONS: usize = 8;
const MAX_FORMULA_DEPTH: u32 = 6;

#[derive(Default)]
pub struct Rematerialised {
    /// The lanes of values that follow from the thread's number, and are the same in every group.
    patterns: FxHashMap<Value, Vec<u64>>,
    /// Conditions on linear values, each with its number of comparisons. Scalar code can often settle them.
    conditions: FxHashMap<Value, usize>,
    /// Negations, which their users can often fold in, and the tests of checks, which need not outlast the branch.
    tests: FxHashSet<Value>,
    /// Linear values that follow cheaply from the thread's number and the block's, each with its depth.
    formulas: FxHashMap<Value, u32>,
    /// For each varying index that is linear away from the borders.
    ramps: FxHashMap<Value, Ramp>,
    /// The varying values that only the borders need.
    at_borders: FxHashSet<Value>,
}

impl Rematerialised {
    pub fn new(kernel: &Legal, divergence: &Divergence) -> Rematerialised {
        let graph = &kernel.graph;
        let mut remat = Rematerialised { patterns: patterns(kernel, divergence.lanes), ..Rematerialised::default() };
        each_statement(&kernel.body, &mut |statement| {
            let is_linear = |operand: Value| divergence.shape(operand) != Shape::Varying;
            if let Some((test, _)) = statement.as_check().filter(|(test, _)| !is_linear(*test)) {
                let test = if let Op::Unary(Unary::Not, inner) = graph.op(test) { inner } else { test };
                remat.tests.extend(matches!(graph.op(test), Op::Below(..)).then_some(test));
            }
            let Stmt::Let(value) = *statement else { return };
            if graph.ty(value) == Scalar::Bool
                && !is_linear(value)
                && matches!(graph.op(value), Op::Unary(Unary::Not, _))
            {
                remat.tests.insert(value);
            }
            let weight = |operand| if is_linear(operand) { Some(0) } else { remat.conditions.get(&operand).copied() };
            let comparisons = match graph.op(value) {
                _ if graph.ty(value) != Scalar::Bool || is_linear(value) => None,
                Op::Compare(_, a, b) | Op::Below(a, b) => (is_linear(a) && is_linear(b)).then_some(1),
                Op::Unary(Unary::Not, a) => weight(a).map(|a| a + 1),
                Op::Binary(Binary::And | Binary::Or, a, b) => {
                    weight(a).zip(weight(b)).map(|(a, b)| a.max(1) + b.max(1))
                }
                _ => None,
            };
            remat.conditions.extend(comparisons.filter(|count| *count <= MAX_COMPARISONS).map(|count| (value, count)));
        });
        remat.find_ramps(kernel, divergence);
        remat
    }

    fn find_ramps(&mut self, kernel: &Legal, divergence: &Divergence) {
        let (graph, mut statements) = (&kernel.graph, Vec::new());
        each_statement(&kernel.body, &mut |statement| statements.push(statement));
        let (mut for_borders, mut needed) = (FxHashSet::default(), FxHashSet::default());
        for statement in statements.into_iter().rev() {
            match *statement {
                Stmt::Load(_, address) | Stmt::Store(address, _)
                    if divergence.shape(address.index) == Shape::Varying
                        && let Some(ramp) = Ramp::of(kernel, divergence, address.index) =>
                {
                    self.ramps.insert(address.index, ramp);
                    for_borders.insert(address.index);
                    needed.extend(if let Stmt::Store(_, value) = *statement { Some(value) } else { None });
                }
                // A fault's arguments, and the lanes of a test that a ramp can settle, are seldom needed either.
                Stmt::Fault(_) => {}
                Stmt::If { test, .. }
                    if statement.as_check().is_some()
                        && let Op::Unary(Unary::Not, inner) = graph.op(test)
                        && let Op::Below(index, bound) = graph.op(inner)
                        && divergence.shape(index) == Shape::Varying
                        && divergence.shape(bound).is_uniform()
                        && let Some(ramp) = Ramp::of(kernel, divergence, index) =>
                {
                    self.ramps.insert(index, ramp);
                    for_borders.insert(test);
                }
                Stmt::Let(value) if for_borders.contains(&value) && !needed.contains(&value) => {
                    let is_varying = |operand: &Value| divergence.shape(*operand) == Shape::Varying;
                    for_borders.extend(graph.op(value).operands().filter(is_varying));
                    self.at_borders.insert(value);
                }
                _ => statement.each_operand(graph, |value| _ = needed.insert(value)),
            }
        }
    }

    pub fn ramp(&self, index: Value) -> Option<&Ramp> {
        self.ramps.get(&index)
    }

    pub fn is_for_borders(&self, value: Value) -> bool {
        self.at_borders.contains(&value) && self.pattern(value).is_none()
    }

    /// The values behind this one that only the borders need, operands first.
    pub fn operands_for_borders(&self, graph: &Graph, value: Value) -> BTreeSet<Value> {
        let (mut found, mut pending) = (BTreeSet::new(), Vec::from_iter(graph.op(value).operands()));
        while let Some(value) = pending.pop() {
            if self.is_for_borders(value) && found.insert(value) {
                pending.extend(graph.op(value).operands());
            }
        }
        found
    }

    /// Finds the values that each region recomputes and does not load. `once` are those computed once for the block.
    pub fn find_formulas(&mut self, kernel: &Kernel, divergence: &Divergence, once: &FxHashSet<Value>) {
        let graph = &kernel.graph;
        self.formulas.extend(kernel.space.threads.map(|(thread, _)| (thread, 0)));
        each_statement(&kernel.body, &mut |statement| {
            let Stmt::Let(value) = *statement else { return };
            let op = graph.op(value);
            let is_cheap = !graph.ty(value).is_float() && !matches!(op, Op::Binary(Binary::Div | Binary::Rem, ..));
            let depth = |operand: Value| {
                if graph.is_invariant(operand) || once.contains(&operand) {
                    Some(0)
                } else {
                    self.formulas.get(&operand).copied()
                }
            };
            let deepest = op.operands().try_fold(0, |deepest, operand| Some(depth(operand)?.max(deepest)));
            if let Some(deepest @ 0..MAX_FORMULA_DEPTH) =
                deepest.filter(|_| is_cheap && divergence.shape(value) != Shape::Varying)
            {
                self.formulas.insert(value, deepest + 1);
            }
        });
    }

    pub fn is_formula(&self, value: Value) -> bool {
        self.formulas.contains_key(&value)
    }

    pub fn pattern(&self, value: Value) -> Option<&[u64]> {
        self.patterns.get(&value).map(Vec::as_slice)
    }

    /// Whether each use computes it from its operands.
    pub fn is_lazy(&self, value: Value) -> bool {
        self.is_condition(value)
            || ((self.tests.contains(&value) || self.at_borders.contains(&value)) && self.pattern(value).is_none())
    }

    pub fn is_condition(&self, value: Value) -> bool {
        self.conditions.contains_key(&value) && self.pattern(value).is_none()
    }
}

fn patterns(kernel: &Kernel, lanes: usize) -> FxHashMap<Value, Vec<u64>> {
    let Some((_, threads)) = kernel.space.threads.filter(|_| lanes > 1) else { return FxHashMap::default() };
    let mut tables = kernel.thread_tables(threads.next_multiple_of(lanes));
    tables.retain(|_, table| {
        let repeats = table.chunks(lanes).all(|group| *group == table[..lanes]);
        table.truncate(lanes);
        repeats
    });
    tables
}
