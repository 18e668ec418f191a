//! Turns early `return`s and `continue`s into plain branches, which can be if-converted or shared between points.
//!
//! ```text
//! block b0 { if c { A; break b0 }; B }    →    block b0 { if c { A } else { B } }
//! ```

use crate::diagnostic::with_stack;
use crate::ir::{Label, Stmt};

/// Each exit nests the rest of its list one level deeper, so a list with more than this many is left flat.
const MAX_EXITS: usize = 64;

/// `ending` holds the blocks that end where this list does.
pub fn remove_jumps(list: &mut Vec<Stmt>, ending: &mut Vec<Label>) {
    let leaves = |list: &[Stmt]| matches!(list.last(), Some(Stmt::Break(label, _)) if ending.contains(label));
    if leaves(list) {
        list.pop();
    }
    let is_early_exit = |statement: &Stmt| matches!(statement, Stmt::If { then, otherwise, .. } if otherwise.is_empty() && leaves(then));
    let exits = list.iter().filter(|statement| is_early_exit(statement)).count();
    if let Some(first) = list.iter().position(is_early_exit).filter(|_| exits <= MAX_EXITS) {
        let rest = list.split_off(first + 1);
        list.shrink_to_fit();
        if let Some(Stmt::If { otherwise, .. }) = list.last_mut() {
            *otherwise = rest;
        }
    }
    let count = list.len();
    for (position, statement) in list.iter_mut().enumerate() {
        let mut none = Vec::new();
        let ending = if position + 1 == count && !statement.is_loop() { &mut *ending } else { &mut none };
        let outer = ending.len();
        if let Stmt::Block(label, _) = statement {
            ending.push(*label);
        }
        statement.lists_mut().for_each(|inner| with_stack(|| remove_jumps(inner, ending)));
        ending.truncate(outer);
    }
}
