//! Local memory that is only ever reached at constant addresses becomes variables.

use crate::diagnostic::with_stack;
use crate::ir::{Graph, Kernel, MemoryId, MemoryKind, Stmt, Var, each_statement};
use crate::types::Scalar;
use rustc_hash::FxHashMap;

struct Promotion<'k> {
    graph: &'k Graph,
    promoted: Vec<bool>,
    variables: &'k mut Vec<Scalar>,
    places: FxHashMap<(MemoryId, Option<usize>), Var>,
}

impl Promotion<'_> {
    fn list(&mut self, list: &mut [Stmt]) {
        for statement in list {
            statement.lists_mut().for_each(|inner| with_stack(|| self.list(inner)));
            let (Stmt::Load(value, at) | Stmt::Store(at, value)) = *statement else { continue };
            if self.promoted[at.memory.0 as usize] {
                let var = *self.places.entry((at.memory, at.constant(self.graph))).or_insert_with(|| {
                    self.variables.push(self.graph.ty(value));
                    Var(self.variables.len() as u32 - 1)
                });
                *statement = if statement.result().is_some() { Stmt::Get(value, var) } else { Stmt::Set(var, value) };
            }
        }
    }
}

/// Gives whether any memory was promoted.
pub fn promote_locals(kernel: &mut Kernel) -> bool {
    let mut promoted: Vec<bool> =
        kernel.memories.iter().map(|memory| matches!(memory.kind, MemoryKind::Local(_))).collect();
    each_statement(&kernel.body, &mut |statement| {
        if let Some(at) = statement.address() {
            promoted[at.memory.0 as usize] &=
                at.constant(&kernel.graph).is_some() && !matches!(statement, Stmt::Atomic { .. });
        }
    });
    for (memory, _) in kernel.memories.iter_mut().zip(&promoted).filter(|(_, promoted)| **promoted) {
        memory.kind = MemoryKind::Local(0);
    }
    let mut promotion =
        Promotion { graph: &kernel.graph, promoted, variables: &mut kernel.variables, places: FxHashMap::default() };
    promotion.list(&mut kernel.body);
    !promotion.places.is_empty()
}
