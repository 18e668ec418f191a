//! Splits a block kernel at its barriers and its operations on tiles into regions, each a loop over the block's threads.
//!
//! ```text
//! A; barrier; B    →    for each thread { A }; for each thread { B }
//! ```
//!
//! Control around a barrier, and whatever is provably the same for the whole block, runs once. A thread that breaks out
//! of its region is *parked* until the end of the `Block` that it names, and the regions on the way there skip it.

use super::flow::Flow;
use crate::diagnostic::with_stack;
use crate::ir::{Kernel, Label, Scope, Stmt, TileOp, Value, Var};
use rustc_hash::FxHashSet;

pub enum Step<'k> {
    /// A `Let`, `Get`, `Set` or `Load` for the whole block.
    Once(&'k Stmt),
    Region(Region<'k>),
    /// An `If`, a `Block` or a loop, with the steps for each of its lists.
    Control(Control<'k>),
    Break(Label),
    /// An operation on tiles, and whether threads may be parked before it.
    Tiles(&'k TileOp, bool),
}

#[derive(Default)]
pub struct Region<'k> {
    pub statements: Vec<&'k Stmt>,
    /// Whether threads may be parked when it starts.
    pub guarded: bool,
    /// The labels for which it parks threads. A break to any other is one to the end of the region.
    pub parks: Vec<Label>,
}

pub struct Control<'k> {
    pub statement: &'k Stmt,
    pub lists: Vec<Vec<Step<'k>>>,
    /// Whether threads may be parked before it, and after it.
    pub guarded: [bool; 2],
}

pub struct Regions<'k> {
    pub steps: Vec<Step<'k>>,
    /// The values that are computed outside all regions.
    pub once: FxHashSet<Value>,
    /// The labels at which threads may be parked.
    pub parking: FxHashSet<Label>,
    /// The variables that some region sets. The others are the whole block's.
    pub per_thread: FxHashSet<Var>,
}

impl<'k> Regions<'k> {
    pub fn new(kernel: &'k Kernel, flow: &'k Flow<'k>) -> Regions<'k> {
        let (steps, once, parking, per_thread) = Default::default();
        let found = Regions { steps, once, parking, per_thread };
        let mut split = Split { kernel, flow, found, labels: Vec::new(), parked: Vec::new() };
        // Each sweep may find more that cannot be done once for the block.
        loop {
            let known = (split.found.parking.len(), split.found.per_thread.len());
            split.found.once = kernel.space.axes.iter().map(|axis| axis.index).collect();
            split.found.steps = split.list(&kernel.body, None);
            if known == (split.found.parking.len(), split.found.per_thread.len()) {
                return split.found;
            }
        }
    }

    /// Whether any thread runs in several stretches, with other threads in between.
    pub fn is_split(&self) -> bool {
        let mut stretches = 0;
        each_step(&self.steps, &mut |step| match step {
            Step::Region(_) | Step::Tiles(..) => stretches += 1,
            Step::Control(control) => stretches += usize::from(control.statement.is_loop()),
            Step::Once(_) | Step::Break(_) => {}
        });
        stretches > 1
    }
}

/// Visits each step at any depth, before those inside it.
pub fn each_step<'s, 'k>(steps: &'s [Step<'k>], visit: &mut impl FnMut(&'s Step<'k>)) {
    for step in steps {
        visit(step);
        if let Step::Control(control) = step {
            control.lists.iter().for_each(|inner| with_stack(|| each_step(inner, visit)));
        }
    }
}

struct Split<'k> {
    kernel: &'k Kernel,
    flow: &'k Flow<'k>,
    found: Regions<'k>,
    /// The `Block`s around the current statement, the innermost last.
    labels: Vec<Label>,
    /// Those of them at which threads may be parked by now.
    parked: Vec<Label>,
}

/// The region that is being gathered.
#[derive(Default)]
struct Open<'k> {
    statements: Vec<&'k Stmt>,
    exits: Vec<Label>,
    /// Whether a later load has to stay behind it.
    has_effects: bool,
}

impl<'k> Split<'k> {
    fn is_once(&self, value: Value) -> bool {
        self.kernel.graph.is_invariant(value) || self.found.once.contains(&value)
    }

    /// `ends` is the `Block` whose list this is.
    fn list(&mut self, list: &'k [Stmt], ends: Option<Label>) -> Vec<Step<'k>> {
        let (mut steps, mut open) = (Vec::new(), Open::default());
        for statement in list {
            if self.runs_once(statement, &open) {
                if let Stmt::Set(variable, _) = statement {
                    let reads = |inner: &Stmt| matches!(inner, Stmt::Get(_, read) if read == variable);
                    if open.statements.iter().any(|earlier| earlier.contains(&reads)) {
                        self.close(&mut open, &mut steps, None);
                    }
                }
                self.found.once.extend(statement.result());
                steps.push(Step::Once(statement));
            } else if self.is_control(statement, &open) {
                self.close(&mut open, &mut steps, None);
                match statement {
                    Stmt::Barrier(..) => {}
                    Stmt::Tiles(op, _) => steps.push(Step::Tiles(op, !self.parked.is_empty())),
                    Stmt::Break(label, _) => steps.push(Step::Break(*label)),
                    _ => steps.push(Step::Control(with_stack(|| self.control(statement)))),
                }
            } else {
                self.gather(statement, &mut open);
            }
        }
        self.close(&mut open, &mut steps, ends);
        steps
    }

    fn runs_once(&self, statement: &Stmt, open: &Open) -> bool {
        let is_shared = |variable: &Var| !self.found.per_thread.contains(variable);
        match statement {
            Stmt::Let(value) => self.kernel.graph.op(*value).operands().all(|operand| self.is_once(operand)),
            Stmt::Get(_, variable) => is_shared(variable),
            Stmt::Set(variable, value) => {
                is_shared(variable) && self.is_once(*value) && self.parked.is_empty() && open.exits.is_empty()
            }
            Stmt::Load(_, address) => {
                let is_local = self.kernel.memory(address.memory).is_local();
                self.is_once(address.index) && !is_local && !open.has_effects
            }
            _ => false,
        }
    }

    fn is_control(&self, statement: &Stmt, open: &Open) -> bool {
        match statement {
            Stmt::Barrier(scope, _) => *scope == Scope::Block,
            Stmt::Tiles(..) => true,
            // The whole block may jump only if it passes no place where threads are parked.
            Stmt::Break(label, _) => {
                let mut passed = self.labels.iter().rev().take_while(|inner| *inner != label);
                !passed.any(|inner| self.parked.contains(inner) || open.exits.contains(inner))
            }
            Stmt::If { test, .. } if self.is_once(*test) && !self.flow.escapes(statement).is_empty() => true,
            _ => statement.is_compound() && self.flow.of(statement).has_block_barrier,
        }
    }

    fn gather(&mut self, statement: &'k Stmt, open: &mut Open<'k>) {
        match statement {
            Stmt::Set(variable, _) => self.found.per_thread.extend([*variable]),
            Stmt::Let(_) | Stmt::Get(..) | Stmt::Load(..) => {}
            _ => open.has_effects = true,
        }
        if statement.is_compound() {
            self.found.per_thread.extend(self.flow.of(statement).assigned.members());
        }
        open.exits.extend(self.flow.escapes(statement));
        open.statements.push(statement);
    }

    fn close(&mut self, open: &mut Open<'k>, steps: &mut Vec<Step<'k>>, ends: Option<Label>) {
        let Open { statements, exits: mut parks, .. } = std::mem::take(open);
        if statements.is_empty() {
            return;
        }
        parks.retain(|label| Some(*label) != ends);
        let guarded = !self.parked.is_empty();
        self.parked.extend(&parks);
        self.found.parking.extend(&parks);
        steps.push(Step::Region(Region { statements, guarded, parks }));
    }

    fn control(&mut self, statement: &'k Stmt) -> Control<'k> {
        let before = !self.parked.is_empty();
        let lists = if let Stmt::Block(label, body) = statement {
            self.labels.push(*label);
            let steps = self.list(body, Some(*label));
            self.labels.pop();
            self.parked.retain(|parked| parked != label);
            vec![steps]
        } else {
            if statement.is_loop() {
                self.found.once.extend(statement.result());
                let escapes = self.flow.escapes(statement).iter();
                self.parked.extend(escapes.filter(|label| self.found.parking.contains(label)));
            }
            statement.lists().map(|inner| self.list(inner, None)).collect()
        };
        Control { statement, lists, guarded: [before, !self.parked.is_empty()] }
    }
}
