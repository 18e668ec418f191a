//! Program slicing: the statements that say which tiles a block multiplies, and in what order.
//!
//! ```text
//! e = load m0[b]                               e = load m0[b]
//! for p in 0..k { product(m1[e], p); A }   →   for p in 0..k { fetch(m1[e], p) }
//! B
//! ```
//!
//! One thread of the producer runs them ahead of the block, so they may use nothing that another thread makes.

use crate::diagnostic::with_stack;
use crate::ir::{Kernel, Label, Stmt, StmtId, Value, Var};
use rustc_hash::FxHashSet;

struct Slice<'a> {
    kernel: &'a Kernel,
    early: &'a FxHashSet<StmtId>,
    statements: FxHashSet<StmtId>,
    values: FxHashSet<Value>,
    variables: FxHashSet<Var>,
    /// The blocks that hold any of the statements.
    labels: FxHashSet<Label>,
    needs_other_threads: bool,
}

impl Slice<'_> {
    /// Adds what the list needs as far as is known, and says whether that is anything.
    fn list(&mut self, list: &[Stmt]) -> bool {
        let early = list.iter().rev().filter(|statement| self.early.contains(&StmtId::of(statement)));
        early.fold(false, |any, statement| any | with_stack(|| self.statement(statement)))
    }

    fn statement(&mut self, statement: &Stmt) -> bool {
        let is_needed = statement.lists().fold(false, |any, inner| any | self.list(inner))
            || statement.as_product().is_some()
            || statement.result().is_some_and(|result| self.values.contains(&result))
            || matches!(statement, Stmt::Set(var, _) if self.variables.contains(var))
            || matches!(statement, Stmt::Break(label, _) if self.labels.contains(label));
        if is_needed && self.statements.insert(StmtId::of(statement)) {
            statement.each_operand(&self.kernel.graph, |value| _ = self.values.insert(value));
            match statement {
                Stmt::Get(_, var) => _ = self.variables.insert(*var),
                Stmt::Block(label, _) => _ = self.labels.insert(*label),
                Stmt::Load(_, address) => self.needs_other_threads |= self.kernel.memory(address.memory).writable,
                Stmt::Atomic { .. } | Stmt::Shuffle { .. } | Stmt::Ballot { .. } | Stmt::WarpProduct { .. } => {
                    self.needs_other_threads = true
                }
                _ => {}
            }
        }
        is_needed
    }
}

/// `None` if the slice depends on the block's threads. Only the `early` statements can come before a product.
pub fn slice(kernel: &Kernel, early: &FxHashSet<StmtId>) -> Option<FxHashSet<StmtId>> {
    let (statements, values, variables, labels) = Default::default();
    let mut slice = Slice { kernel, early, statements, values, variables, labels, needs_other_threads: false };
    while let size = slice.statements.len()
        && slice.list(&kernel.body)
        && slice.statements.len() > size
    {}
    let uses_thread = kernel.space.threads.is_some_and(|(thread, _)| slice.values.contains(&thread));
    (!slice.needs_other_threads && !uses_thread).then_some(slice.statements)
}
