//! The reverse of a call of `with_gradient`, which is the step that it gives.

use super::copier::{Cell, Copier};
use super::source::{Source, inline};
use super::sweep::Sweep;
use super::{Algebra, DeriveError};
use crate::diagnostic::{Result, bug};
use crate::ir::{Address, Graph, Memory, MemoryId, MemoryKind, Op, Stage, Step, Value};
use crate::types::arithmetic::Compare;

/// The inputs that a chain has taken in, in order.
fn inputs(graph: &Graph, mut chain: Value) -> Vec<(Stage, Value)> {
    let mut inputs = Vec::new();
    while let Op::Step(stage, before, input) = graph.op(chain) {
        inputs.push((stage, input));
        chain = before;
    }
    inputs.into_iter().rev().collect()
}

impl Source<'_> {
    /// The steps that are active, each with its number and its chain.
    fn steps(&self) -> impl Iterator<Item = (u32, &Step, Value)> {
        let active = self.kernel.graph.values().filter(|value| self.activity.has_value(*value));
        active.filter_map(|value| match self.kernel.graph.op(value) {
            Op::Step(Stage::End(number), chain, _) => Some((number, &self.request.sites.steps[number as usize], chain)),
            _ => None,
        })
    }

    /// A step runs later than its call, so what it captures may neither vary nor change.
    pub fn refuse_captures(&self) -> Result<()> {
        let written = self.kernel.written_memories();
        for (_, step, chain) in self.steps() {
            let varies = |(stage, input): &(Stage, Value)| *stage == Stage::Input && self.activity.has_value(*input);
            let is_unsteady = |id: &MemoryId| {
                self.activity.has_memory(*id) || written.contains(id) || self.kernel.memory(*id).is_local()
            };
            if inputs(&self.kernel.graph, chain).iter().any(varies) || step.captured.iter().any(is_unsteady) {
                return Err(DeriveError::CapturedByStep.at(step.span));
            }
        }
        Ok(())
    }
}

impl Copier<'_> {
    pub fn clear_seeds(&mut self) {
        for (number, step, _) in self.source.steps() {
            step.adjoints[0].1.floats().into_iter().for_each(|(ty, at)| self.clear(Cell::Seed(number, at as u32), ty));
        }
    }
}

impl Sweep<'_> {
    pub fn backward_stage(&mut self, old: Value, stage: Stage, [first, second]: [Value; 2]) {
        match (stage, self.copier.source.kernel.graph.op(second)) {
            (Stage::Result(offset), Op::Step(Stage::End(number), ..)) => self
                .take_adjoint(old)
                .into_iter()
                .for_each(|it| self.copier.add_to_cell(Cell::Seed(number, offset), it)),
            (Stage::Result(_), _) => bug!("a step's result has lost its chain"),
            (Stage::End(number), _) => self.backward_step(number, first),
            (Stage::Argument(_) | Stage::Input, _) => {}
        }
    }

    fn backward_step(&mut self, number: u32, chain: Value) {
        let (source, copier) = (self.copier.source, &mut self.copier);
        let (step, request) = (&source.request.sites.steps[number as usize], source.request);
        let mut buffers: Vec<MemoryId> = (0..source.kernel.memories.len() as u32).map(MemoryId).collect();
        let (index, span) = (copier.builder.int(0), step.span);
        let [dy, dx] = step.adjoints.each_ref().map(|(buffer, ty)| {
            let memory = Memory::new(&"derivative".into(), MemoryKind::Local(ty.size()), ty.innermost(), true);
            let memory = copier.builder.memory(memory);
            buffers[*buffer] = memory;
            let place = move |offset: usize| Address { memory, index, scale: 1, offset: offset as i64, span };
            for (ty, offset) in ty.scalars() {
                let zero = copier.builder.constant(ty, 0);
                copier.builder.store(place(offset), zero);
            }
            place
        });
        // What is not chosen adds nothing. But a zero may have a tangent.
        let mut is_reached = copier.builder.bool(request.keeps_rules());
        for (ty, offset) in step.adjoints[0].1.floats() {
            let seed = copier.get(Cell::Seed(number, offset as u32), ty);
            copier.clear(Cell::Seed(number, offset as u32), ty);
            copier.builder.store(dy(offset), seed);
            let zero = Algebra::constant(&mut copier.builder, &seed, 0.0);
            let is_there = copier.builder.compare(Compare::Ne, seed, zero);
            is_reached = copier.builder.or(is_reached, is_there);
        }
        let inputs = inputs(&source.kernel.graph, chain);
        let values: Vec<Value> = inputs.iter().map(|(_, input)| copier.value(*input)).collect();
        copier.builder.begin_if(is_reached, span);
        inline(&mut copier.builder, &step.kernel, &values, &buffers, request.keeps_rules(), request.cancel);
        copier.builder.end_if();
        for (stage, input) in inputs {
            if let Stage::Argument(offset) = stage {
                let share = self.copier.builder.load(dx(offset as usize), self.copier.ty(input));
                self.add_adjoint(input, share);
            }
        }
    }
}
