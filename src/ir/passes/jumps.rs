//! Turns early `return`s and `continue`s into plain branches, which can become selects and be shared between points.

use crate::diagnostic::with_stack;
use crate::ir::{Label, Stmt};

/// `ending` holds the blocks that end where this list does.
pub fn remove_jumps(list: &mut Vec<Stmt>, ending: &mut Vec<Label>) {
    let leaves = |list: &[Stmt]| matches!(list.last(), Some(Stmt::Break(label, _)) if ending.contains(label));
    if leaves(list) {
        list.pop();
    }
    let is_early_exit = |statement: &Stmt| matches!(statement, Stmt::If { then, otherwise, .. } if otherwise.is_empty() && leaves(then));
    if let Some(at) = list.iter().position(is_early_exit) {
        let rest = list.split_off(at + 1);
        if let Some(Stmt::If { otherwise, .. }) = list.last_mut() {
            *otherwise = rest;
        }
    }
    let count = list.len();
    for (at, statement) in list.iter_mut().enumerate() {
        let mut none = Vec::new();
        let ending = if at + 1 == count && !statement.is_loop() { &mut *ending } else { &mut none };
        let outer = ending.len();
        if let Stmt::Block(label, _) = statement {
            ending.push(*label);
        }
        statement.lists_mut().for_each(|inner| with_stack(|| remove_jumps(inner, ending)));
        ending.truncate(outer);
    }
}
