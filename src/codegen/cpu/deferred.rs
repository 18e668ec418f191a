//! The values that are made where they are used, and not where they are defined.

use super::divergence::Divergence;
use super::shape::Shape;
use crate::ir::{Kernel, Op, Stmt, Value, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Unary};
use rustc_hash::{FxHashMap, FxHashSet};

/// A condition of more comparisons than this is computed once.
const MAX_COMPARISONS: usize = 8;
const MAX_FORMULA_DEPTH: u32 = 3;

#[derive(Default)]
pub struct Deferred {
    /// The lanes of values that follow from the thread's number, and are the same in every group.
    patterns: FxHashMap<Value, Vec<u64>>,
    /// Conditions on linear values, each with its number of comparisons. Scalar code can often settle them.
    conditions: FxHashMap<Value, usize>,
    /// Negations, which their users can often fold in, and the tests of checks, which need not outlast the branch.
    tests: FxHashSet<Value>,
    /// Linear values that follow cheaply from the thread's number and the block's, each with its depth.
    formulas: FxHashMap<Value, u32>,
}

impl Deferred {
    pub fn new(kernel: &Kernel, divergence: &Divergence) -> Deferred {
        let graph = &kernel.graph;
        let mut deferred = Deferred { patterns: patterns(kernel, divergence.lanes), ..Deferred::default() };
        each_statement(&kernel.body, &mut |statement| {
            let is_linear = |operand: Value| divergence.shape(operand) != Shape::Varying;
            if let Some((test, _)) = statement.as_check().filter(|(test, _)| !is_linear(*test)) {
                let test = if let Op::Unary(Unary::Not, inner) = graph.op(test) { inner } else { test };
                deferred.tests.extend(matches!(graph.op(test), Op::Below(..)).then_some(test));
            }
            let Stmt::Let(value) = *statement else { return };
            if graph.ty(value) == Scalar::Bool
                && !is_linear(value)
                && matches!(graph.op(value), Op::Unary(Unary::Not, _))
            {
                deferred.tests.insert(value);
            }
            let weight =
                |operand| if is_linear(operand) { Some(0) } else { deferred.conditions.get(&operand).copied() };
            let comparisons = match graph.op(value) {
                _ if graph.ty(value) != Scalar::Bool || is_linear(value) => None,
                Op::Compare(_, a, b) | Op::Below(a, b) => (is_linear(a) && is_linear(b)).then_some(1),
                Op::Unary(Unary::Not, a) => weight(a).map(|a| a + 1),
                Op::Binary(Binary::And | Binary::Or, a, b) => {
                    weight(a).zip(weight(b)).map(|(a, b)| a.max(1) + b.max(1))
                }
                _ => None,
            };
            deferred
                .conditions
                .extend(comparisons.filter(|count| *count <= MAX_COMPARISONS).map(|count| (value, count)));
        });
        deferred
    }

    /// Finds what each region of a block kernel had better compute for itself than load. `once` are the block's values.
    pub fn find_formulas(&mut self, kernel: &Kernel, divergence: &Divergence, once: &FxHashSet<Value>) {
        let graph = &kernel.graph;
        self.formulas.extend(kernel.space.threads.map(|(thread, _)| (thread, 0)));
        each_statement(&kernel.body, &mut |statement| {
            let Stmt::Let(value) = *statement else { return };
            let op = graph.op(value);
            let is_cheap = !graph.ty(value).is_float() && !matches!(op, Op::Binary(Binary::Div | Binary::Rem, ..));
            let depth = |own: Value| {
                if graph.is_invariant(own) || once.contains(&own) { Some(0) } else { self.formulas.get(&own).copied() }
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
        self.is_condition(value) || (self.tests.contains(&value) && self.pattern(value).is_none())
    }

    pub fn is_condition(&self, value: Value) -> bool {
        self.conditions.contains_key(&value) && self.pattern(value).is_none()
    }
}

fn patterns(kernel: &Kernel, lanes: usize) -> FxHashMap<Value, Vec<u64>> {
    let graph = &kernel.graph;
    let mut tables = FxHashMap::<Value, Vec<u64>>::default();
    let Some((thread, threads)) = kernel.space.threads.filter(|_| lanes > 1) else { return tables };
    let threads = threads.next_multiple_of(lanes);
    tables.insert(thread, (0..threads as u64).collect());
    each_statement(&kernel.body, &mut |statement| {
        let Stmt::Let(value) = *statement else { return };
        let op = graph.op(value);
        if op.operands().all(|operand| graph.constant(operand).is_some() || tables.contains_key(&operand)) {
            let (ty, from) = (graph.ty(value), graph.operand_type(value));
            let of = |at: usize| op.evaluate(ty, from, |own| graph.constant(own).unwrap_or_else(|| tables[&own][at]));
            tables.insert(value, (0..threads).map(of).collect());
        }
    });
    tables.retain(|_, table| {
        let repeats = table.chunks(lanes).all(|group| *group == table[..lanes]);
        table.truncate(lanes);
        repeats
    });
    tables
}
