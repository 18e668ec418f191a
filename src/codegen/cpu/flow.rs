//! A summary of each compound statement: its live and assigned variables, its breaks, and its size.

use super::bundles::Bundles;
use crate::diagnostic::{OrBug, with_stack};
use crate::ir::{Graph, Kernel, Label, Live, Scope, Stmt, StmtId, VarSet, live_variables};
use rustc_hash::FxHashMap;

/// Cranelift's cost to put variables in registers is their number times the number of branches. Past this product they
/// stay on the stack.
const MAX_SSA_COST: usize = 100_000;

#[derive(Default)]
pub struct Summary {
    pub live: Live,
    pub assigned: VarSet,
    /// The labels around it that it breaks to.
    pub escapes: Vec<Label>,
    /// How many statements it is, at all depths.
    pub size: usize,
    /// The most statements that a thread can run in one pass over its lists, or `u128::MAX` if there is no bound.
    pub inner_work: u128,
    /// Here an operation on tiles counts as one, since it too lies between regions.
    pub has_block_barrier: bool,
    pub has_loop: bool,
    pub touches_memory: bool,
}

pub struct Flow<'k> {
    graph: &'k Graph,
    summaries: FxHashMap<StmtId, Summary>,
    /// The summary of the kernel's body.
    pub whole: Summary,
    pub variables_on_stack: bool,
    pub bundles: Bundles<'k>,
}

/// Whether a thread can reach the end of a list, as far as its last statement tells.
pub fn falls_through(list: &[Stmt]) -> bool {
    !matches!(list.last(), Some(Stmt::Break(..) | Stmt::Fault(_)))
}

impl<'k> Flow<'k> {
    pub fn new(kernel: &'k Kernel) -> Flow<'k> {
        let (mut live, (summaries, whole)) = (live_variables(kernel), Default::default());
        let variables_on_stack = kernel.variables.len() * live.len() > MAX_SSA_COST;
        let mut flow =
            Flow { graph: &kernel.graph, summaries, whole, variables_on_stack, bundles: Bundles::new(kernel) };
        flow.whole = flow.summarise(&kernel.body, &mut live);
        flow
    }

    /// The summary of an `If`, a `Block` or a loop.
    pub fn of(&self, compound: &Stmt) -> &Summary {
        &self.summaries[&StmtId::of(compound)]
    }

    /// The labels around a statement that it breaks to.
    pub fn escapes<'s>(&'s self, statement: &'s Stmt) -> &'s [Label] {
        match statement {
            Stmt::Break(label, _) => std::slice::from_ref(label),
            _ if statement.is_compound() => &self.of(statement).escapes,
            _ => &[],
        }
    }

    pub fn size(&self, statement: &Stmt) -> usize {
        if statement.is_compound() { self.of(statement).size } else { 1 }
    }

    /// The most statements that a thread can run in it, or `u128::MAX` if there is no bound.
    pub fn work(&self, statement: &Stmt) -> u128 {
        let once = if statement.is_compound() { self.of(statement).inner_work.saturating_add(1) } else { 1 };
        match statement {
            Stmt::Loop(_) | Stmt::Print(_) => u128::MAX,
            Stmt::For(counted) => once.saturating_mul(self.graph.trip_range(counted).high as u128),
            _ => once,
        }
    }

    fn summarise<'s>(
        &mut self,
        list: impl IntoIterator<Item = &'s Stmt>,
        live: &mut FxHashMap<StmtId, Live>,
    ) -> Summary {
        let mut outer = Summary::default();
        for statement in list {
            if statement.is_compound() {
                let mut inner = with_stack(|| self.summarise(statement.lists().flatten(), live));
                inner.live = live.remove(&StmtId::of(statement)).or_bug("liveness has missed a statement");
                inner.escapes.retain(|label| !matches!(statement, Stmt::Block(here, _) if here == label));
                inner.size += 1;
                outer.assigned.add_all(&inner.assigned);
                outer.has_block_barrier |= inner.has_block_barrier;
                outer.has_loop |= inner.has_loop || statement.is_loop();
                outer.touches_memory |= inner.touches_memory;
                self.summaries.insert(StmtId::of(statement), inner);
            } else if let Stmt::Set(variable, _) = statement {
                outer.assigned.set(*variable, true);
            }
            outer.escapes.extend(self.escapes(statement));
            outer.size += self.size(statement);
            outer.inner_work = outer.inner_work.saturating_add(self.work(statement));
            outer.has_block_barrier |= matches!(statement, Stmt::Barrier(Scope::Block, _) | Stmt::Tiles(..));
            outer.touches_memory |= statement.memories().next().is_some();
        }
        outer.escapes.sort_unstable_by_key(|label| label.0);
        outer.escapes.dedup();
        outer
    }
}
