//! Finds the shared memories that may be read before they are written. No other needs zeroing.
//!
//! Addresses and conditions that depend on the thread's number alone are evaluated for every thread.

use super::{Address, Kernel, MemoryId, MemoryKind, Scope, SharedSize, Stmt, Value};
use crate::diagnostic::with_stack;
use rustc_hash::FxHashMap;

/// For each byte: that no thread is known to have written it, that all can see it, or which thread has written it.
type Writers = Vec<u16>;
const UNWRITTEN: u16 = u16::MAX;
const VISIBLE: u16 = u16::MAX - 1;
/// The analysis walks the kernel once for each memory, so any after this many are zeroed unexamined.
const MAX_EXAMINED: usize = 32;

struct Analysis<'k> {
    kernel: &'k Kernel,
    memory: MemoryId,
    tables: &'k FxHashMap<Value, Vec<u64>>,
}

/// The fixed shared memories that must be zeroed, each with its size.
pub fn to_be_zeroed(kernel: &Kernel, threads: usize) -> Vec<(MemoryId, usize)> {
    let (tables, mut examined) = (&kernel.thread_tables(threads), 0);
    let examine = |(memory, _): (MemoryId, usize)| {
        let MemoryKind::Shared(SharedSize::Fixed(bytes @ 1..)) = kernel.memory(memory).kind else { return None };
        let (analysis, writers) = (Analysis { kernel, memory, tables }, &mut vec![UNWRITTEN; bytes]);
        examined += 1;
        let is_safe = examined <= MAX_EXAMINED && analysis.list(&kernel.body, &vec![true; threads], writers);
        (!is_safe).then_some((memory, bytes))
    };
    kernel.shared_layout().fixed.into_iter().filter_map(examine).collect()
}

fn first_byte(address: &Address, index: i128) -> usize {
    (index * i128::from(address.scale) + i128::from(address.offset)).clamp(0, 1 << 40) as usize
}

impl Analysis<'_> {
    /// An index or a condition in one thread, if the thread's number settles it.
    fn number(&self, value: Value, thread: usize) -> Option<i128> {
        self.kernel.graph.number(value).or_else(|| Some((self.tables.get(&value)?[thread] as i64).into()))
    }

    /// Whether it reads only written bytes. `active` holds the threads that are sure to run the list if any does.
    fn list(&self, list: &[Stmt], active: &[bool], writers: &mut Writers) -> bool {
        list.iter().all(|statement| with_stack(|| self.statement(statement, active, writers)))
    }

    fn statement(&self, statement: &Stmt, active: &[bool], writers: &mut Writers) -> bool {
        let (graph, mut threads) = (&self.kernel.graph, (0..active.len()).filter(|thread| active[*thread]));
        let is_ours = |address: &Address| address.memory == self.memory;
        let matters =
            |inner: &Stmt| matches!(inner, Stmt::Barrier(Scope::Block, _)) || inner.address().is_some_and(is_ours);
        match statement {
            _ if !statement.contains(&matters) => {}
            Stmt::Barrier(..) => writers.iter_mut().filter(|byte| **byte != UNWRITTEN).for_each(|byte| *byte = VISIBLE),
            Stmt::Store(address, value) => {
                for (thread, index) in threads.map_while(|thread| Some((thread, self.number(address.index, thread)?))) {
                    let start = first_byte(address, index);
                    let bytes = writers.get_mut(start..start + graph.ty(*value).size()).into_iter().flatten();
                    bytes.filter(|byte| **byte != VISIBLE).for_each(|byte| *byte = thread as u16);
                }
            }
            Stmt::Load(value, address) | Stmt::Atomic { result: value, address, .. } => {
                let (size, range) = (graph.ty(*value).size(), graph.range(address.index));
                let bytes = |first, last| {
                    writers.iter().take(first_byte(address, last) + size).skip(first_byte(address, first))
                };
                let is_readable = |thread: usize| {
                    let index = self.number(address.index, thread)?;
                    Some(bytes(index, index).all(|byte| *byte == VISIBLE || *byte == thread as u16))
                };
                return match is_readable(0) {
                    Some(_) => threads.all(|thread| is_readable(thread) == Some(true)),
                    None => bytes(range.low, range.high).all(|byte| *byte == VISIBLE),
                };
            }
            Stmt::If { test, then, otherwise, .. } if self.number(*test, 0).is_some() => {
                let takes = |truth, thread: usize| active[thread] && self.number(*test, thread) == Some(truth);
                let taking = |truth| (0..active.len()).map(|thread| takes(truth, thread)).collect::<Vec<_>>();
                return self.list(then, &taking(1), writers) && self.list(otherwise, &taking(0), writers);
            }
            Stmt::If { then, otherwise, .. } => {
                let mut others = writers.clone();
                let is_safe = self.list(then, active, writers) && self.list(otherwise, active, &mut others);
                // Threads may take different arms, so a byte counts only if the same thread writes it in both.
                writers.iter_mut().zip(others).filter(|(a, b)| **a != *b).for_each(|(byte, _)| *byte = UNWRITTEN);
                return is_safe;
            }
            // A thread may leave a block or a loop at any point, so what is written inside counts only there.
            _ => return statement.lists().all(|inner| self.list(inner, active, &mut writers.clone())),
        }
        true
    }
}
