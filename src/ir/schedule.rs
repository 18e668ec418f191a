//! Global code motion: gives each pure value a place, out of as many loops as it can be, and else as near its uses.
//!
//! ```text
//! for i in 0..n {                  v1 = mul x, y
//!   store m0[i] = x * y      →     for i in 0..n { store m0[i] = v1 }
//! }
//! ```
//!
//! A value that is the same for the whole launch is hoisted all the way to the host, and becomes a parameter.

use super::{Graph, Kernel, Op, Stmt, Value};
use crate::diagnostic::{OrBug, with_stack};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// With more parameters than this, the kernel computes them from its inputs itself.
const MAX_PARAMETERS: usize = 256;

/// A list of statements. Lists are numbered in preorder, so those inside this one run from its number up to `end`.
#[derive(Clone, Copy)]
struct List {
    end: usize,
    depth: usize,
    parent: usize,
    /// A further ancestor, spaced so that any ancestor takes a logarithmic number of hops (Myers, 1983).
    jump: usize,
    /// The list that holds the innermost loop around this one.
    outside_loop: Option<usize>,
}

struct Placement {
    lists: Vec<List>,
    /// For each value: the outermost list where it can be, and the innermost that holds all its uses.
    earliest: Vec<usize>,
    latest: Vec<Option<usize>>,
}

impl Placement {
    fn note_use(&mut self, value: Value, mut list: usize) {
        let other = self.latest[value.index()].unwrap_or(list);
        let holds_other = |list: usize| (list..self.lists[list].end).contains(&other);
        while !holds_other(list) {
            let List { parent, jump, .. } = self.lists[list];
            list = if holds_other(jump) { parent } else { jump };
        }
        self.latest[value.index()] = Some(list);
    }

    fn find_uses(&mut self, statements: &[Stmt], list: usize) {
        let List { depth, jump: near, outside_loop, .. } = self.lists[list];
        let (middle, far) = (self.lists[near].depth, self.lists[near].jump);
        let jump = if depth - middle == middle - self.lists[far].depth { far } else { list };
        for statement in statements {
            statement.each_use(|value| self.note_use(value, list));
            if let Some(result) = statement.result() {
                self.earliest[result.index()] = if statement.is_loop() { self.lists.len() } else { list };
            }
            for inner in statement.lists() {
                let outside_loop = if statement.is_loop() { Some(list) } else { outside_loop };
                self.lists.push(List { end: usize::MAX, depth: depth + 1, parent: list, jump, outside_loop });
                with_stack(|| self.find_uses(inner, self.lists.len() - 1));
            }
        }
        self.lists[list].end = self.lists.len();
    }

    /// Moves a value from the list of its uses out of each loop that its operands allow.
    fn hoisted(&self, value: Value, mut list: usize) -> usize {
        while let Some(outer) = self.lists[list].outside_loop.filter(|outer| *outer >= self.earliest[value.index()]) {
            list = outer;
        }
        list
    }
}

/// Inserts each list's values among its statements, in the order of their numbers, and returns the newest value inside.
fn insert_values(graph: &Graph, statements: &mut Vec<Stmt>, placed: &mut impl Iterator<Item = Vec<Value>>) -> Value {
    let mut ready: BinaryHeap<_> = placed.next().or_bug("a list has no number").into_iter().map(Reverse).collect();
    let mut newest = Value(0);
    // The builder moves a first arm behind a second that jumps away, so a value may be older than a statement that comes
    // before its operands. It then waits for the operand that is missing.
    let mut missing: FxHashSet<Value> = statements.iter().filter_map(Stmt::result).collect();
    let mut waiting = FxHashMap::<Value, Vec<_>>::default();
    for mut statement in std::mem::take(statements) {
        statement.each_use(|value| newest = newest.max(value));
        newest = newest.max(statement.result().unwrap_or(newest));
        statement.lists_mut().for_each(|inner| newest = newest.max(with_stack(|| insert_values(graph, inner, placed))));
        while let Some(&Reverse(value)) = ready.peek().filter(|next| next.0 <= newest) {
            ready.pop();
            if let Some(operand) = graph.op(value).operands().find(|operand| missing.contains(operand)) {
                missing.insert(value);
                waiting.entry(operand).or_default().push(Reverse(value));
            } else {
                missing.remove(&value);
                ready.extend(waiting.remove(&value).into_iter().flatten());
                statements.push(Stmt::Let(value));
            }
        }
        if let Some(result) = statement.result() {
            missing.remove(&result);
            ready.extend(waiting.remove(&result).into_iter().flatten());
        }
        statements.push(statement);
    }
    newest
}

pub(super) fn place_values(kernel: &mut Kernel) {
    let graph = &kernel.graph;
    let body = List { end: usize::MAX, depth: 0, parent: 0, jump: 0, outside_loop: None };
    let mut placement =
        Placement { lists: vec![body], earliest: vec![0; graph.len()], latest: vec![None; graph.len()] };
    placement.find_uses(&kernel.body, 0);
    for value in graph.values() {
        let operands = graph.op(value).operands().map(|operand| placement.earliest[operand.index()]);
        placement.earliest[value.index()] = operands.max().unwrap_or(placement.earliest[value.index()]);
    }
    let mut placed = vec![Vec::new(); placement.lists.len()];
    for value in graph.values().rev() {
        let Some(latest) = placement.latest[value.index()] else { continue };
        match graph.op(value) {
            Op::Constant(_) | Op::Bound => {}
            Op::Input(_) => kernel.parameters.push(value),
            _ if graph.is_invariant(value) && kernel.parameters.len() < MAX_PARAMETERS => kernel.parameters.push(value),
            op => {
                let list = placement.hoisted(value, latest);
                op.operands().for_each(|operand| placement.note_use(operand, list));
                placed[list].push(value);
            }
        }
    }
    kernel.parameters.reverse();
    insert_values(graph, &mut kernel.body, &mut placed.into_iter());
}
