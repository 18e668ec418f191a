//! The last steps of building a kernel: removing what has no effect, and giving each pure value a place.

use super::{Graph, Kernel, MemoryKind, Op, Stmt, Value, each_statement};
use crate::diagnostic::with_stack;
use rustc_hash::{FxHashMap, FxHashSet};

/// With more parameters than this, the kernel computes them from its inputs itself.
const MAX_PARAMETERS: usize = 256;

#[derive(Clone, Default, PartialEq)]
struct VarSet(Vec<u64>);

impl VarSet {
    /// Gives what it was.
    fn put(&mut self, at: u32, is_in: bool) -> bool {
        let (word, bit) = (&mut self.0[at as usize / 64], 1 << (at % 64));
        let was_in = *word & bit != 0;
        *word = if is_in { *word | bit } else { *word & !bit };
        was_in
    }

    fn add(&mut self, other: &VarSet) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }
}

struct Liveness<'k> {
    graph: &'k Graph,
    used: Vec<bool>,
    /// For each memory, whether a store to it can be seen.
    observed: Vec<bool>,
    keep_loads: bool,
    /// The variables that are read after each block, and from the start of each loop in the order met.
    after_block: FxHashMap<u32, VarSet>,
    at_loop: Vec<VarSet>,
    next_loop: usize,
    changed: bool,
    removing: bool,
}

impl Liveness<'_> {
    fn mark(&mut self, value: Value) {
        let mut pending = vec![value];
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut self.used[value.at()], true) {
                pending.extend(self.graph.op(value).operands());
            }
        }
    }

    /// Walks a list backwards. `live` holds the variables that are read later. Gives whether anything is needed.
    fn list(&mut self, list: &mut Vec<Stmt>, live: &mut VarSet) -> bool {
        let mut needed: Vec<bool> =
            list.iter_mut().rev().map(|statement| with_stack(|| self.statement(statement, live))).collect();
        let any = needed.contains(&true);
        if self.removing {
            list.retain(|_| needed.pop().unwrap_or(true));
        }
        any
    }

    fn repeated(&mut self, body: &mut Vec<Stmt>, live: &mut VarSet) -> bool {
        let at = self.next_loop;
        self.next_loop += 1;
        if at == self.at_loop.len() {
            self.at_loop.push(live.clone());
        }
        live.add(&self.at_loop[at]);
        let at_end = live.clone();
        let needed = self.list(body, live);
        live.add(&at_end);
        self.changed |= *live != at_end;
        self.at_loop[at] = live.clone();
        needed
    }

    fn statement(&mut self, statement: &mut Stmt, live: &mut VarSet) -> bool {
        let needed = match statement {
            Stmt::Get(result, var) => {
                let needed = self.used[result.at()];
                if needed {
                    live.put(var.0, true);
                }
                needed
            }
            Stmt::Set(var, _) => live.put(var.0, false),
            Stmt::Load(result, _) => self.keep_loads || self.used[result.at()],
            Stmt::Store(at, _) => self.observed[at.memory.0 as usize],
            Stmt::If { then, otherwise, .. } => {
                let mut other = live.clone();
                let needed = self.list(then, live) | self.list(otherwise, &mut other);
                live.add(&other);
                needed
            }
            Stmt::Block(label, body) => {
                self.after_block.insert(label.0, live.clone());
                self.list(body, live)
            }
            Stmt::Break(label, _) => {
                self.after_block.get(&label.0).into_iter().for_each(|after| live.clone_from(after));
                true
            }
            Stmt::Loop(body) => {
                live.0.fill(0);
                self.repeated(body, live) | true
            }
            Stmt::For(counted) => self.repeated(&mut counted.body, live),
            _ => true,
        };
        if needed {
            statement.each_use(|value| self.mark(value));
        }
        needed
    }
}

pub(super) fn remove_dead(kernel: &mut Kernel, keep_loads: bool) {
    let mut observed: Vec<bool> =
        kernel.memories.iter().map(|memory| !matches!(memory.kind, MemoryKind::Local(_))).collect();
    each_statement(&kernel.body, &mut |statement| {
        if let Stmt::Load(_, at) | Stmt::Atomic { at, .. } = statement {
            observed[at.memory.0 as usize] = true;
        }
    });
    let (graph, used) = (&kernel.graph, vec![false; kernel.graph.len()]);
    let (after_block, at_loop) = Default::default();
    let mut liveness = Liveness {
        graph,
        used,
        observed,
        keep_loads,
        after_block,
        at_loop,
        next_loop: 0,
        changed: true,
        removing: false,
    };
    while !liveness.removing {
        (liveness.removing, liveness.changed, liveness.next_loop) = (!liveness.changed, false, 0);
        liveness.list(&mut kernel.body, &mut VarSet(vec![0; kernel.variables.len().div_ceil(64)]));
    }
    // Memory that is never touched takes no room.
    let mut touched = FxHashSet::default();
    each_statement(&kernel.body, &mut |statement| touched.extend(statement.address().map(|at| at.memory.0)));
    for (id, memory) in (0..).zip(&mut kernel.memories) {
        if matches!(memory.kind, MemoryKind::Local(_) | MemoryKind::Constant(_)) && !touched.contains(&id) {
            memory.kind = MemoryKind::Local(0);
        }
    }
}

/// A list of statements, numbered in the order met.
#[derive(Clone, Copy, Default)]
struct List {
    parent: usize,
    depth: usize,
    loops: usize,
}

struct Placement {
    lists: Vec<List>,
    /// For each value: the outermost list where it can be, and the innermost that holds all its uses.
    earliest: Vec<usize>,
    latest: Vec<Option<usize>>,
}

impl Placement {
    fn note_use(&mut self, value: Value, mut list: usize) {
        let mut other = self.latest[value.at()].unwrap_or(list);
        while list != other {
            let deeper = if self.lists[list].depth >= self.lists[other].depth { &mut list } else { &mut other };
            *deeper = self.lists[*deeper].parent;
        }
        self.latest[value.at()] = Some(list);
    }

    fn survey(&mut self, statements: &[Stmt], list: usize) {
        for statement in statements {
            statement.each_use(|value| self.note_use(value, list));
            if let Some(result) = statement.result() {
                self.earliest[result.at()] = if statement.is_loop() { self.lists.len() } else { list };
            }
            for inner in statement.lists() {
                let List { depth, loops, .. } = self.lists[list];
                self.lists.push(List {
                    parent: list,
                    depth: depth + 1,
                    loops: loops + usize::from(statement.is_loop()),
                });
                with_stack(|| self.survey(inner, self.lists.len() - 1));
            }
        }
    }

    /// Of the lists where a value may be, the innermost of those in the fewest loops.
    fn choose(&self, value: Value, latest: usize) -> usize {
        let (mut best, mut list) = (latest, latest);
        while self.lists[list].loops > 0 && self.lists[list].depth > self.lists[self.earliest[value.at()]].depth {
            list = self.lists[list].parent;
            best = if self.lists[list].loops < self.lists[best].loops { list } else { best };
        }
        best
    }
}

/// Puts each list's values among its statements, in the order that all were made. Gives the newest value inside.
fn insert_values(graph: &Graph, statements: &mut Vec<Stmt>, placed: &mut impl Iterator<Item = Vec<Value>>) -> Value {
    let mut waiting = placed.next().unwrap_or_default();
    let mut newest = Value(0);
    // A first arm may have moved behind a second that leaves, and its older values must then wait for it.
    let mut missing: FxHashSet<Value> = statements.iter().filter_map(Stmt::result).collect();
    let mut held_back = Vec::new();
    for mut statement in std::mem::take(statements) {
        statement.each_use(|value| newest = newest.max(value));
        newest = newest.max(statement.result().unwrap_or(newest));
        statement.lists_mut().for_each(|inner| newest = newest.max(with_stack(|| insert_values(graph, inner, placed))));
        while let Some(value) = waiting.pop_if(|value| *value <= newest) {
            if graph.op(value).operands().any(|operand| missing.contains(&operand)) {
                missing.insert(value);
                held_back.push(value);
            } else {
                missing.remove(&value);
                statements.push(Stmt::Let(value));
            }
        }
        waiting.extend(held_back.drain(..).rev());
        if let Some(result) = statement.result() {
            missing.remove(&result);
        }
        statements.push(statement);
    }
    newest
}

pub(super) fn place_values(kernel: &mut Kernel) {
    let graph = &kernel.graph;
    let mut placement =
        Placement { lists: vec![List::default()], earliest: vec![0; graph.len()], latest: vec![None; graph.len()] };
    placement.survey(&kernel.body, 0);
    for value in graph.values() {
        let operands = graph.op(value).operands().map(|operand| placement.earliest[operand.at()]);
        placement.earliest[value.at()] = operands.max().unwrap_or(placement.earliest[value.at()]);
    }
    let mut placed = vec![Vec::new(); placement.lists.len()];
    for value in graph.values().rev() {
        let Some(latest) = placement.latest[value.at()] else { continue };
        match graph.op(value) {
            Op::Constant(_) | Op::Bound => {}
            Op::Input(_) => kernel.parameters.push(value),
            _ if graph.is_invariant(value) && kernel.parameters.len() < MAX_PARAMETERS => kernel.parameters.push(value),
            op => {
                let list = placement.choose(value, latest);
                op.operands().for_each(|operand| placement.note_use(operand, list));
                placed[list].push(value);
            }
        }
    }
    kernel.parameters.reverse();
    insert_values(graph, &mut kernel.body, &mut placed.into_iter());
}
