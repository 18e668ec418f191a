//! Scalar replacement: local memory that is accessed only at constant addresses becomes variables.
//!
//! ```text
//! store m1[8] = v1; v2 = load m1[8]    →    set x0 = v1; v2 = get x0
//! ```

use crate::ir::{Kernel, Memory, MemoryKind, Stmt, Var, each_statement, retain_statements};
use rustc_hash::FxHashMap;

/// Returns whether any memory was promoted.
pub fn promote_locals(kernel: &mut Kernel) -> bool {
    let mut promoted: Vec<bool> = kernel.memories.iter().map(Memory::is_local).collect();
    each_statement(&kernel.body, &mut |statement| {
        if let Stmt::Tiles(op, _) = statement {
            op.fragments().for_each(|fragment| promoted[fragment.index()] = false);
        } else if let Some(address) = statement.address() {
            promoted[address.memory.index()] &=
                address.constant(&kernel.graph).is_some() && !matches!(statement, Stmt::Atomic { .. });
        }
    });
    for (memory, _) in kernel.memories.iter_mut().zip(&promoted).filter(|(_, promoted)| **promoted) {
        memory.kind = MemoryKind::Local(0);
    }
    let mut places = FxHashMap::default();
    retain_statements(&mut kernel.body, &mut |statement| {
        if let Stmt::Load(value, address) | Stmt::Store(address, value) = *statement
            && promoted[address.memory.index()]
        {
            let var = *places.entry((address.memory, address.constant(&kernel.graph))).or_insert_with(|| {
                kernel.variables.push(kernel.graph.ty(value));
                Var(kernel.variables.len() as u32 - 1)
            });
            *statement = if statement.result().is_some() { Stmt::Get(value, var) } else { Stmt::Set(var, value) };
        }
        true
    });
    crate::ir::verify::debug_verify(kernel);
    !places.is_empty()
}
