//! What a block's threads keep in the scratch from one region to the next.

use super::abi::Layout;
use super::coalesce::held_by_variables;
use super::divergence::Divergence;
use super::flow::Flow;
use super::regions::{Region, Regions, Step, each_step};
use super::rematerialise::Rematerialised;
use super::shape::Shape;
use crate::ir::{Kernel, Stmt, Value, Var, each_statement};
use crate::types::Scalar;
use rustc_hash::{FxHashMap, FxHashSet};

/// Each offset is that of an array with an entry for each thread. What is linear fills only each group's first.
#[derive(Default)]
pub struct Storage {
    pub values: FxHashMap<Value, usize>,
    /// Those of the values whose array is a variable's, and which so need no store.
    pub coalesced: FxHashSet<Value>,
    pub variables: FxHashMap<Var, usize>,
    /// An `i32` for each thread: 0 while it runs, or one more than the label where it is parked.
    pub parked: usize,
}

/// The bytes that a lane of this type takes, in a vector and in the scratch.
pub fn lane_bytes(ty: Scalar) -> usize {
    ty.size().max(4)
}

impl Region<'_> {
    pub fn each_statement(&self, mut visit: impl FnMut(&Stmt)) {
        self.statements.iter().for_each(|statement| each_statement(std::slice::from_ref(statement), &mut visit));
    }

    /// The values of earlier regions that it needs, operands before their users.
    pub fn imports(
        &self,
        kernel: &Kernel,
        regions: &Regions,
        divergence: &Divergence,
        remat: &Rematerialised,
    ) -> Vec<Value> {
        let graph = &kernel.graph;
        let is_pattern = |value: Value| divergence.shape(value) == Shape::Varying && remat.pattern(value).is_some();
        let mut known: FxHashSet<Value> = kernel.space.threads.iter().map(|(thread, _)| *thread).collect();
        let mut used = Vec::new();
        self.each_statement(|statement| {
            statement.each_use(|value| used.push(value));
            known.extend(statement.result());
            if let Stmt::Let(value) = *statement {
                used.extend(graph.op(value).operands().filter(|_| !is_pattern(value)));
            }
        });
        let (mut imports, mut ramps) = (Vec::new(), FxHashSet::default());
        while let Some(value) = used.pop() {
            if let Some(ramp) = remat.ramp(value).filter(|_| ramps.insert(value)) {
                ramp.inputs(&mut used);
            }
            if graph.is_invariant(value) || regions.once.contains(&value) || is_pattern(value) || !known.insert(value) {
                continue;
            }
            if remat.is_lazy(value) || remat.is_formula(value) {
                used.extend(graph.op(value).operands());
            }
            if !remat.is_lazy(value) {
                imports.push(value);
            }
        }
        imports.sort_unstable();
        imports
    }
}

impl Storage {
    /// The array to which a value's definition stores it.
    pub fn own_array(&self, value: Value) -> Option<usize> {
        self.values.get(&value).copied().filter(|_| !self.coalesced.contains(&value))
    }

    pub fn new(
        kernel: &Kernel,
        flow: &Flow,
        regions: &Regions,
        divergence: &Divergence,
        remat: &Rematerialised,
        layout: &mut Layout,
    ) -> Storage {
        let threads = kernel.space.threads.map_or(1, |(_, threads)| threads).next_multiple_of(divergence.lanes);
        let (mut values, mut variables) = (Vec::new(), Vec::new());
        let (mut first_region, mut count) = (FxHashMap::default(), 0);
        each_step(&regions.steps, &mut |step| match step {
            Step::Region(region) => {
                count += 1;
                let imports = region.imports(kernel, regions, divergence, remat);
                values.extend(imports.into_iter().filter(|value| !remat.is_formula(*value)));
                region.each_statement(|statement| {
                    if let Stmt::Get(_, variable) | Stmt::Set(variable, _) = *statement
                        && *first_region.entry(variable).or_insert(count) != count
                    {
                        variables.push(variable);
                    }
                });
            }
            Step::Control(control) => {
                control.statement.each_use(|value| values.push(value));
                if control.statement.is_loop() {
                    variables.extend(flow.of(control.statement).live.inside.members());
                }
            }
            Step::Tiles(op, _) => values.extend(op.values()),
            Step::Once(_) | Step::Break(_) => {}
        });
        let mut storage = Storage { parked: layout.reserve(4 * threads), ..Storage::default() };
        let mut array = |ty: Scalar| layout.reserve(lane_bytes(ty) * threads);
        for variable in variables.into_iter().filter(|variable| regions.per_thread.contains(variable)) {
            storage.variables.entry(variable).or_insert_with(|| array(kernel.variables[variable.index()]));
        }
        let holders = held_by_variables(kernel, flow, divergence, remat);
        for value in
            values.into_iter().filter(|value| !kernel.graph.is_invariant(*value) && !regions.once.contains(value))
        {
            let shared = holders.get(&value).and_then(|variable| storage.variables.get(variable));
            storage.coalesced.extend(shared.map(|_| value));
            storage
                .values
                .entry(value)
                .or_insert_with(|| shared.map_or_else(|| array(kernel.graph.ty(value)), |it| *it));
        }
        storage
    }
}
