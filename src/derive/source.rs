//! Plain copies that keep the rules of differentiation: one to tidy a kernel, and one to inline it.

use super::Request;
use super::activity::Activity;
use crate::diagnostic::Result;
use crate::ir::{
    Address, Builder, CopyMap, Kernel, MemoryId, Op, Rewrite, Stmt, Value, copy_value, each_statement, promote_locals,
    retain_statements,
};
use std::sync::atomic::AtomicBool;

/// A kernel that is ready to be differentiated. Its launch invariants are computed by its first statements.
pub struct Source<'a> {
    pub kernel: Kernel,
    pub activity: Activity,
    pub request: Request<'a>,
}

struct Inliner<'k, 'b> {
    builder: &'b mut Builder,
    map: CopyMap<'k>,
    memories: Vec<MemoryId>,
    keeps_rules: bool,
    /// Only the level that is next can follow a step, and only in reverse.
    keeps_steps: bool,
}

impl<'k> Rewrite<'k> for Inliner<'k, '_> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (self.builder, &mut self.map)
    }

    fn compute(&mut self, old: Value) -> Value {
        let graph = &self.map.from.graph;
        match graph.op(old) {
            op @ (Op::Held(_) | Op::Slope(..)) if self.keeps_rules => {
                let op = op.map(|operand| self.value(operand));
                self.builder.value(op, graph.ty(old))
            }
            Op::Step(stage, a, b) if self.keeps_steps => {
                let [a, b] = [a, b].map(|operand| self.value(operand));
                self.builder.value(Op::Step(stage, a, b), graph.ty(old))
            }
            _ => copy_value(self, old),
        }
    }

    fn address(&mut self, address: &Address) -> Address {
        Address { memory: self.memories[address.memory.index()], index: self.value(address.index), ..*address }
    }
}

/// Adds the body of a kernel with no space to `builder`, which has its `inputs` and its `buffers` already.
pub fn inline(
    builder: &mut Builder,
    kernel: &Kernel,
    inputs: &[Value],
    buffers: &[MemoryId],
    keeps_rules: bool,
    cancel: &AtomicBool,
) {
    let (accessed, mut map) = (kernel.accessed_memories(), CopyMap::new(kernel, cancel));
    let memories = (0..).map(MemoryId).zip(&kernel.memories).map(|(id, memory)| match memory.buffer() {
        Some(buffer) => buffers[buffer],
        None if accessed.contains(&id) => builder.memory(memory.clone()),
        None => id,
    });
    let memories = memories.collect();
    for value in kernel.graph.values() {
        if let Op::Input(number) = kernel.graph.op(value) {
            map.define(value, inputs[number as usize]);
        }
    }
    Inliner { builder, map, memories, keeps_rules, keeps_steps: false }.list(&kernel.body);
}

impl<'a> Source<'a> {
    pub fn new(raw: &Kernel, request: Request<'a>, is_reverse: bool) -> Result<Source<'a>> {
        // The copy forwards variables, so that fewer of their values have to be remembered.
        let (builder, map) = (&mut Builder::new(false), CopyMap::new(raw, request.cancel));
        builder.memories = raw.memories.clone();
        let memories = (0..raw.memories.len() as u32).map(MemoryId).collect();
        let mut kernel = Inliner { builder, map, memories, keeps_rules: true, keeps_steps: is_reverse }.run()?;
        promote_locals(&mut kernel);
        let (graph, mut used) = (&kernel.graph, Vec::new());
        retain_statements(&mut kernel.body, &mut |it| !matches!(*it, Stmt::Let(value) if graph.is_invariant(value)));
        each_statement(&kernel.body, &mut |statement| statement.each_operand(graph, |value| used.push(value)));
        used.retain(|value| graph.is_invariant(*value));
        let computed = graph.needed_for(&used).into_iter().filter(|value| graph.op(*value).operands().next().is_some());
        kernel.body.splice(0..0, computed.map(Stmt::Let));
        Ok(Source { activity: Activity::of(&kernel, &request)?, kernel, request })
    }

    /// The inputs that are active, with their numbers.
    pub fn active_inputs(&self) -> impl Iterator<Item = (Value, usize)> {
        let active = self.kernel.graph.values().filter(|value| self.activity.has_value(*value));
        active.filter_map(|value| match self.kernel.graph.op(value) {
            Op::Input(number) => Some((value, number as usize)),
            _ => None,
        })
    }

    /// The launch's buffers that vary after it, and that it writes.
    pub fn outputs(&self) -> Vec<usize> {
        let active = self.kernel.written_memories().into_iter().filter(|id| self.activity.has_memory(*id));
        active.filter_map(|id| self.kernel.memory(id).buffer()).collect()
    }

    /// The address of a statement that reads or writes an active float.
    pub fn active_address<'s>(&self, statement: &'s Stmt) -> Option<&'s Address> {
        let is_active = match statement {
            Stmt::Load(value, _) => self.activity.has_value(*value),
            Stmt::Store(address, value) | Stmt::Atomic { address, operand: value, .. } => {
                self.kernel.graph.ty(*value).is_float() && self.activity.has_memory(address.memory)
            }
            _ => false,
        };
        statement.address().filter(|_| is_active)
    }

    /// Whether a statement, or one inside it, has a derivative.
    pub fn is_active(&self, statement: &Stmt) -> bool {
        statement.contains(&|inner| match inner {
            Stmt::Set(var, _) => self.activity.has_variable(*var),
            _ => self.active_address(inner).is_some() || inner.result().is_some_and(|it| self.activity.has_value(it)),
        })
    }
}
