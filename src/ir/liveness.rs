//! Which variables are live, and the removal of dead code.
//!
//! ```text
//! set x0 = v1          set x0 = v2
//! set x0 = v2     →    if v3 { … get x0 … }
//! v4 = load m0[v1]
//! if v3 { … get x0 … }
//! ```

use super::{Kernel, Label, MemoryKind, PersistentVec, Stmt, StmtId, Value, Var, each_statement};
use crate::diagnostic::with_stack;
use rustc_hash::FxHashMap;

/// How many statements the search for unneeded `Get`s may visit. It takes a sweep for each link in a chain of variables
/// that feed each other around a loop, so past this it keeps them all.
const SEARCH_BUDGET: usize = 400_000;

#[derive(Clone, Default)]
pub struct VarSet(PersistentVec<u64>);

impl VarSet {
    pub fn contains(&self, var: Var) -> bool {
        self.0.get(var.index() / 64) >> (var.0 % 64) & 1 != 0
    }

    pub fn set(&mut self, var: Var, is_member: bool) {
        let others = self.0.get(var.index() / 64) & !(1 << (var.0 % 64));
        self.0.set(var.index() / 64, others | u64::from(is_member) << (var.0 % 64));
    }

    pub fn add_all(&mut self, other: &VarSet) {
        self.0.merge(&other.0, |a, b| a | b);
    }

    /// Its members that `other` lacks, in order.
    pub fn without(&self, other: &VarSet) -> Vec<Var> {
        let mut words = self.0.differences(&other.0);
        words.sort_unstable();
        let members = |word: usize| {
            let bits = self.0.get(word) & !other.0.get(word);
            (0..64 - bits.leading_zeros())
                .filter(move |bit| bits >> bit & 1 != 0)
                .map(move |bit| 64 * word as u32 + bit)
        };
        words.into_iter().flat_map(members).map(Var).collect()
    }

    pub fn members(&self) -> Vec<Var> {
        self.without(&VarSet::default())
    }
}

/// The variables that are live around an `If`, a `Block` or a loop.
#[derive(Default)]
pub struct Live {
    pub before: VarSet,
    pub after: VarSet,
    /// At the start of an `If`'s second arm, or of a loop's iteration.
    pub inside: VarSet,
}

struct Analysis<'k> {
    kernel: &'k Kernel,
    /// Whether every `Get` makes its variable live, or only one whose result is used.
    keeps_gets: bool,
    keeps_loads: bool,
    /// For each memory, whether a store to it can be seen.
    observed: Vec<bool>,
    used: Vec<bool>,
    /// Whether each statement is needed, the last statement first.
    needed: Vec<bool>,
    live: FxHashMap<StmtId, Live>,
    after_block: FxHashMap<Label, VarSet>,
    changed: bool,
}

impl<'k> Analysis<'k> {
    fn run(kernel: &'k Kernel, keeps_gets: bool, keeps_loads: bool) -> Analysis<'k> {
        let mut observed: Vec<bool> = kernel.memories.iter().map(|memory| !memory.is_local()).collect();
        each_statement(&kernel.body, &mut |statement| {
            if let Stmt::Load(_, address) | Stmt::Atomic { address, .. } = statement {
                observed[address.memory.index()] = true;
            } else if let Stmt::Tiles(op, _) = statement {
                op.fragments().for_each(|fragment| observed[fragment.index()] = true);
            }
        });
        let (used, (needed, live, after_block)) = (vec![false; kernel.graph.len()], Default::default());
        let mut analysis =
            Analysis { kernel, keeps_gets, keeps_loads, observed, used, needed, live, after_block, changed: true };
        let mut sweeps = 0;
        while std::mem::take(&mut analysis.changed) {
            analysis.keeps_gets |= sweeps > 4 && sweeps * analysis.needed.len() > SEARCH_BUDGET;
            analysis.needed.clear();
            analysis.list(&kernel.body, &mut VarSet::default());
            sweeps += 1;
        }
        analysis
    }

    fn mark_used(&mut self, value: Value) {
        if !std::mem::replace(&mut self.used[value.index()], true) {
            self.kernel.graph.op(value).operands().for_each(|operand| with_stack(|| self.mark_used(operand)));
        }
    }

    /// Turns what is live after a list into what is live before it, and says whether any of the list is needed.
    fn list(&mut self, list: &[Stmt], live: &mut VarSet) -> bool {
        with_stack(|| list.iter().rev().fold(false, |any, statement| any | self.statement(statement, live)))
    }

    fn statement(&mut self, statement: &Stmt, live: &mut VarSet) -> bool {
        let (after, mut inside) = (statement.is_compound().then(|| live.clone()), VarSet::default());
        let is_needed = match statement {
            Stmt::Let(result) => self.used[result.index()],
            Stmt::Get(result, _) if !self.keeps_gets && !self.used[result.index()] => false,
            Stmt::Get(_, var) => {
                live.set(*var, true);
                true
            }
            Stmt::Set(var, _) => {
                let is_read = live.contains(*var);
                live.set(*var, false);
                is_read
            }
            Stmt::Load(result, _) => self.keeps_loads || self.used[result.index()],
            Stmt::Store(address, _) => self.observed[address.memory.index()],
            Stmt::If { then, otherwise, .. } => {
                inside = live.clone();
                let is_needed = self.list(otherwise, &mut inside) | self.list(then, live);
                live.add_all(&inside);
                is_needed
            }
            Stmt::Block(label, body) => {
                self.after_block.insert(*label, live.clone());
                self.list(body, live)
            }
            Stmt::Break(label, _) => {
                *live = self.after_block[label].clone();
                true
            }
            Stmt::Fault(_) => {
                *live = VarSet::default();
                true
            }
            Stmt::Loop(body) => {
                *live = VarSet::default();
                self.loop_body(statement, body, live) | true
            }
            Stmt::For(counted) => self.loop_body(statement, &counted.body, live),
            Stmt::Atomic { .. } | Stmt::Fence | Stmt::Print(_) | Stmt::Barrier(..) | Stmt::Shuffle { .. } => true,
            Stmt::Ballot { .. } | Stmt::WarpProduct { .. } | Stmt::Tiles(..) => true,
            Stmt::Require(..) | Stmt::Uniform { .. } => true,
        };
        if is_needed {
            statement.each_use(|value| self.mark_used(value));
        }
        if let Some(after) = after {
            let inside = if statement.is_loop() { live.clone() } else { inside };
            self.live.insert(StmtId::of(statement), Live { before: live.clone(), after, inside });
        }
        self.needed.push(is_needed);
        is_needed
    }

    fn loop_body(&mut self, statement: &Stmt, body: &[Stmt], live: &mut VarSet) -> bool {
        live.add_all(&self.live.entry(StmtId::of(statement)).or_default().inside);
        let at_end = live.clone();
        let is_needed = self.list(body, live);
        live.add_all(&at_end);
        self.changed |= !live.without(&at_end).is_empty();
        is_needed
    }
}

/// What is live around each compound statement.
pub fn live_variables(kernel: &Kernel) -> FxHashMap<StmtId, Live> {
    Analysis::run(kernel, true, true).live
}

/// `debug` must see unused loads too, since they can race.
pub fn remove_dead_code(kernel: &mut Kernel, keeps_loads: bool) {
    let mut needed = Analysis::run(kernel, false, keeps_loads).needed;
    super::retain_statements(&mut kernel.body, &mut |_| needed.pop() == Some(true));
    let accessed = kernel.accessed_memories();
    for (id, memory) in (0..).map(super::MemoryId).zip(&mut kernel.memories) {
        if matches!(memory.kind, MemoryKind::Local(_) | MemoryKind::Constant(_)) && !accessed.contains(&id) {
            memory.kind = MemoryKind::Local(0);
        }
    }
}
