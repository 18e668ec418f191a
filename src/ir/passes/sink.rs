//! Moves stores after the loads of other memories, so that a GPU's thread waits for all of those at once.
//!
//! ```text
//! v = load m0[i]; store m0[i] = 0; w = load m1[i]; store m1[i] = v + w
//!     →    v = load m0[i]; w = load m1[i]; store m1[i] = v + w; store m0[i] = 0
//! ```
//!
//! The assembler does not know that writable memories are apart, so it keeps their accesses in order. A store that needs
//! no load comes last: one to an address whose load is still on its way took four times as long on Hopper.

use crate::diagnostic::with_stack;
use crate::ir::{Kernel, MemoryId, Stmt};

/// Each store that waits holds registers.
const MAX_WAITING: usize = 8;

fn memory_of(statement: &Stmt) -> Option<MemoryId> {
    statement.address().map(|address| address.memory)
}

fn release(kernel: &Kernel, waiting: &mut Vec<Stmt>, list: &mut Vec<Stmt>) {
    let is_invariant = |store: &Stmt| matches!(store, Stmt::Store(_, value) if kernel.graph.is_invariant(*value));
    // All the stores to one memory move together, and so keep their order.
    let varying: Vec<_> = waiting.iter().filter(|store| !is_invariant(store)).map(memory_of).collect();
    waiting.sort_by_key(|store| !varying.contains(&memory_of(store)));
    list.append(waiting);
}

fn sink_in(kernel: &Kernel, list: &mut Vec<Stmt>) {
    let mut waiting = Vec::new();
    for mut statement in std::mem::take(list) {
        let is_global = memory_of(&statement).is_some_and(|memory| kernel.memory(memory).is_global());
        let lets_pass = match statement {
            Stmt::Let(_) | Stmt::Get(..) | Stmt::Set(..) => true,
            Stmt::Load(..) => waiting.iter().all(|store| memory_of(store) != memory_of(&statement)),
            Stmt::Store(..) => waiting.len() < MAX_WAITING,
            _ => false,
        };
        if !lets_pass {
            release(kernel, &mut waiting, list);
        }
        statement.lists_mut().for_each(|inner| with_stack(|| sink_in(kernel, inner)));
        (if is_global && matches!(statement, Stmt::Store(..)) { &mut waiting } else { &mut *list }).push(statement);
    }
    release(kernel, &mut waiting, list);
}

/// `None` if the kernel loads from no memory that it may write, or may write only one.
pub fn sink_stores(kernel: &Kernel) -> Option<Kernel> {
    let is_written = |memory: &MemoryId| kernel.memory(*memory).is_global() && kernel.memory(*memory).writable;
    let reloads = kernel.contains(|statement| matches!(statement, Stmt::Load(_, from) if is_written(&from.memory)));
    (reloads && kernel.accessed_memories().into_iter().filter(is_written).count() > 1).then(|| {
        let mut sunk = kernel.clone();
        sink_in(kernel, &mut sunk.body);
        sunk
    })
}
