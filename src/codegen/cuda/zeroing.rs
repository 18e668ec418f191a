//! Finds the shared memories that are always written before they are read, and so need not be zeroed.
//!
//! Addresses and conditions that depend on the thread's number alone are simply worked out for every thread.

use crate::diagnostic::with_stack;
use crate::ir::{Address, Kernel, MemoryId, MemoryKind, Scope, SharedSize, Stmt, Value};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// For each byte: that no thread is known to have written it, that all can see it, or which thread has written it.
type Written = Vec<u16>;
const UNWRITTEN: u16 = u16::MAX;
const VISIBLE: u16 = u16::MAX - 1;

struct Analysis<'k> {
    kernel: &'k Kernel,
    memory: MemoryId,
    threads: usize,
    by_thread: FxHashMap<Value, Option<Rc<[u64]>>>,
}

pub fn needs_zeroing(kernel: &Kernel, memory: MemoryId) -> bool {
    let (Some((thread, threads)), MemoryKind::Shared(SharedSize::Fixed(bytes))) =
        (kernel.space.threads, &kernel.memory(memory).kind)
    else {
        return true;
    };
    let by_thread = [(thread, Some((0..threads as u64).collect()))].into_iter().collect();
    Analysis { kernel, memory, threads, by_thread }
        .list(&kernel.body, &vec![true; threads], &mut vec![UNWRITTEN; *bytes])
        .is_none()
}

impl Analysis<'_> {
    /// A value in each thread, if the thread's number settles it.
    fn each(&mut self, value: Value) -> Option<Rc<[u64]>> {
        if let Some(known) = self.by_thread.get(&value) {
            return known.clone();
        }
        let (graph, op) = (&self.kernel.graph, self.kernel.graph.op(value));
        let operands: Option<Vec<_>> =
            op.operands().map(|operand| Some((operand, with_stack(|| self.each(operand))?))).collect();
        let all = operands.filter(|_| op.is_computable()).map(|operands| {
            let bits = |thread: usize, operand: Value| {
                operands.iter().find(|(own, _)| *own == operand).map_or(0, |(_, all)| all[thread])
            };
            (0..self.threads)
                .map(|thread| op.evaluate(graph.ty(value), graph.operand_type(value), |operand| bits(thread, operand)))
                .collect()
        });
        self.by_thread.insert(value, Option::clone(&all));
        all
    }

    fn start(at: &Address, index: i128) -> usize {
        (index * i128::from(at.scale) + i128::from(at.offset)).clamp(0, 1 << 40) as usize
    }

    /// `None` if an unwritten byte may be read. `active` holds the threads that are sure to run the list if any does.
    fn list(&mut self, list: &[Stmt], active: &[bool], written: &mut Written) -> Option<()> {
        list.iter().try_for_each(|statement| with_stack(|| self.statement(statement, active, written)))
    }

    fn statement(&mut self, statement: &Stmt, active: &[bool], written: &mut Written) -> Option<()> {
        let (graph, memory) = (&self.kernel.graph, self.memory);
        let matters = |inner: &Stmt| {
            matches!(inner, Stmt::Barrier(Scope::Block, _)) || inner.address().is_some_and(|at| at.memory == memory)
        };
        let threads = || (0..active.len()).filter(|thread| active[*thread]);
        match statement {
            _ if !statement.contains(&matters) => {}
            Stmt::Barrier(..) => written.iter_mut().filter(|byte| **byte != UNWRITTEN).for_each(|byte| *byte = VISIBLE),
            Stmt::Store(at, value) => {
                let Some(indices) = self.each(at.index) else { return Some(()) };
                for thread in threads() {
                    let start = Self::start(at, (indices[thread] as i64).into());
                    let bytes = written.get_mut(start..start + graph.ty(*value).size()).into_iter().flatten();
                    bytes.filter(|byte| **byte != VISIBLE).for_each(|byte| *byte = thread as u16);
                }
            }
            Stmt::Load(value, at) | Stmt::Atomic { result: value, at, .. } => {
                let (size, range) = (graph.ty(*value).size(), graph.range(at.index));
                let bytes = |first: i128, last: i128| {
                    written.iter().take(Self::start(at, last) + size).skip(Self::start(at, first))
                };
                let is_written = match self.each(at.index) {
                    Some(indices) => threads().all(|thread| {
                        let index = (indices[thread] as i64).into();
                        bytes(index, index).all(|byte| *byte == VISIBLE || *byte == thread as u16)
                    }),
                    None => bytes(range.low, range.high).all(|byte| *byte == VISIBLE),
                };
                return is_written.then_some(());
            }
            Stmt::If { test, then, otherwise, .. } if let Some(tests) = self.each(*test) => {
                for (arm, truth) in [(then, 1), (otherwise, 0)] {
                    self.list(
                        arm,
                        &active.iter().zip(&*tests).map(|(active, test)| *active && *test == truth).collect::<Vec<_>>(),
                        written,
                    )?;
                }
            }
            Stmt::If { then, otherwise, .. } => {
                let mut other = written.clone();
                self.list(then, active, written)?;
                self.list(otherwise, active, &mut other)?;
                // Threads may take different arms, so a byte counts only if the same thread writes it in both.
                written
                    .iter_mut()
                    .zip(other)
                    .filter(|(own, other)| **own != *other)
                    .for_each(|(own, _)| *own = UNWRITTEN);
            }
            // A thread may leave these at any point, so what is written inside counts only there.
            _ => statement.lists().try_for_each(|inner| self.list(inner, active, &mut written.clone()))?,
        }
        Some(())
    }
}
