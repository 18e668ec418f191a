//! What flows into and out of each compound statement: live variables, and breaks.

use crate::diagnostic::with_stack;
use crate::ir::{Kernel, Label, Scope, Stmt};
use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

/// A statement's identity, for as long as its kernel is borrowed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StmtId(usize);

impl StmtId {
    pub fn of(statement: &Stmt) -> StmtId {
        StmtId(std::ptr::from_ref(statement).addr())
    }
}

/// The sets hold variables.
#[derive(Clone, Default)]
pub struct Summary {
    pub live_before: FixedBitSet,
    pub live_after: FixedBitSet,
    /// At the start of an `If`'s second arm, or of a loop's round.
    pub live_inside: FixedBitSet,
    pub assigned: FixedBitSet,
    /// The labels around it that it breaks to.
    pub escapes: Vec<Label>,
    /// How many statements it is, at all depths.
    pub size: usize,
    pub has_block_barrier: bool,
    pub has_loop: bool,
    pub touches_memory: bool,
}

pub struct Flow {
    summaries: FxHashMap<StmtId, Summary>,
    /// What is live at the end of each `Block`.
    landings: FxHashMap<Label, FixedBitSet>,
    variables: usize,
    changed: bool,
}

/// Whether a thread can reach the end of a list, as far as its last statement tells.
pub fn falls_through(list: &[Stmt]) -> bool {
    !matches!(list.last(), Some(Stmt::Break(..) | Stmt::Fault(_)))
}

fn is_compound(statement: &Stmt) -> bool {
    statement.lists().next().is_some()
}

impl Flow {
    pub fn new(kernel: &Kernel) -> Flow {
        let (summaries, landings) = Default::default();
        let mut flow = Flow { summaries, landings, variables: kernel.variables.len(), changed: true };
        let mut whole = flow.empty_summary();
        flow.summarise(&kernel.body, &mut whole);
        while std::mem::take(&mut flow.changed) {
            flow.live_before(&kernel.body, &mut FixedBitSet::with_capacity(flow.variables));
        }
        flow
    }

    /// Of an `If`, a `Block` or a loop.
    pub fn of(&self, compound: &Stmt) -> &Summary {
        &self.summaries[&StmtId::of(compound)]
    }

    /// The labels around a statement that it breaks to.
    pub fn escapes<'s>(&'s self, statement: &'s Stmt) -> &'s [Label] {
        match statement {
            Stmt::Break(label, _) => std::slice::from_ref(label),
            _ if is_compound(statement) => &self.of(statement).escapes,
            _ => &[],
        }
    }

    pub fn size(&self, statement: &Stmt) -> usize {
        if is_compound(statement) { self.of(statement).size } else { 1 }
    }

    fn empty_summary(&self) -> Summary {
        let none = FixedBitSet::with_capacity(self.variables);
        Summary { assigned: none.clone(), live_inside: none, ..Summary::default() }
    }

    fn summarise(&mut self, list: &[Stmt], outer: &mut Summary) {
        for statement in list {
            outer.size += 1;
            outer.touches_memory |= statement.address().is_some();
            match statement {
                Stmt::Set(variable, _) => outer.assigned.insert(variable.0 as usize),
                Stmt::Break(label, _) => outer.escapes.push(*label),
                Stmt::Barrier(Scope::Block, _) => outer.has_block_barrier = true,
                _ if is_compound(statement) => {
                    let mut own = self.empty_summary();
                    statement.lists().for_each(|inner| with_stack(|| self.summarise(inner, &mut own)));
                    own.escapes.retain(|label| !matches!(statement, Stmt::Block(here, _) if here == label));
                    own.escapes.sort_unstable_by_key(|label| label.0);
                    own.escapes.dedup();
                    outer.assigned.union_with(&own.assigned);
                    outer.escapes.extend(&own.escapes);
                    outer.size += own.size;
                    outer.has_block_barrier |= own.has_block_barrier;
                    outer.has_loop |= own.has_loop || statement.is_loop();
                    outer.touches_memory |= own.touches_memory;
                    self.summaries.insert(StmtId::of(statement), own);
                }
                _ => {}
            }
        }
    }

    /// Turns what is live after a list into what is live before it.
    fn live_before(&mut self, list: &[Stmt], live: &mut FixedBitSet) {
        for statement in list.iter().rev() {
            match statement {
                Stmt::Get(_, variable) => live.insert(variable.0 as usize),
                Stmt::Set(variable, _) => live.remove(variable.0 as usize),
                Stmt::Break(label, _) => live.clone_from(&self.landings[label]),
                Stmt::Fault(_) => live.clear(),
                _ if is_compound(statement) => with_stack(|| self.live_before_compound(statement, live)),
                _ => {}
            }
        }
    }

    fn live_before_compound(&mut self, statement: &Stmt, live: &mut FixedBitSet) {
        let after = live.clone();
        let mut inside = self.of(statement).live_inside.clone();
        match statement {
            Stmt::If { then, otherwise, .. } => {
                inside.clone_from(&after);
                self.live_before(otherwise, &mut inside);
                self.live_before(then, live);
                live.union_with(&inside);
            }
            Stmt::Block(label, body) => {
                self.landings.insert(*label, after.clone());
                self.live_before(body, live);
            }
            _ => {
                live.clone_from(&inside);
                statement.lists().for_each(|body| self.live_before(body, live));
                if matches!(statement, Stmt::For(_)) {
                    live.union_with(&after);
                }
                self.changed |= *live != inside;
                inside.clone_from(live);
            }
        }
        if let Some(summary) = self.summaries.get_mut(&StmtId::of(statement)) {
            (summary.live_before, summary.live_after, summary.live_inside) = (live.clone(), after, inside);
        }
    }
}
