//! Finds the stores of a raw flat kernel that are races for almost any arguments.

use super::errors::RaceWarning;
use crate::diagnostic::{Diagnostic, with_stack};
use crate::ir::{Address, Kernel, Label, Op, Stmt, Value};
use crate::types::arithmetic::Binary;
use rustc_hash::{FxHashMap, FxHashSet};

/// What a value is computed from, as a set of these.
type Sources = u8;
const POINT: Sources = 1;
/// A load whose place depends on the point.
const LOADED: Sources = 2;
const LOOP_INDEX: Sources = 4;
/// Anything else that may differ between points.
const UNKNOWN: Sources = 8;

/// Each sweep takes what a loop carries one variable further. A kernel that needs more gets no warning.
const MAX_SWEEPS: usize = 6;

struct Finder<'k> {
    kernel: &'k Kernel,
    values: Vec<Sources>,
    variables: Vec<Sources>,
    loads: FxHashMap<Value, &'k Address>,
    /// The blocks that some points may have left, while others go on.
    left: FxHashSet<Label>,
    warnings: Vec<Diagnostic>,
}

fn differs(sources: Sources) -> bool {
    sources & !LOOP_INDEX != 0
}

impl<'k> Finder<'k> {
    fn sources(&self, statement: &Stmt) -> Sources {
        let mut all = 0;
        statement.each_operand(&self.kernel.graph, |value| all |= self.values[value.index()]);
        all
    }

    /// Whether `value` is a sum with what `address` held. Half floats are converted on the way.
    fn adds_to(&self, value: Value, address: &Address) -> bool {
        let graph = &self.kernel.graph;
        let uncast = |value: Value| if let Op::Cast(inner) = graph.op(value) { inner } else { value };
        let place = |at: &Address| (at.memory, at.index, at.scale, at.offset);
        let is_old =
            |operand: Value| self.loads.get(&uncast(operand)).is_some_and(|from| place(from) == place(address));
        matches!(graph.op(uncast(value)), Op::Binary(Binary::Add | Binary::Sub, a, b) if is_old(a) || is_old(b))
    }

    /// `is_partial` says that a condition on the point stands around the list.
    fn list(&mut self, list: &'k [Stmt], is_partial: bool) {
        for statement in list {
            let (sources, is_partial) = (self.sources(statement), is_partial || !self.left.is_empty());
            let memory = statement.address().map(|address| self.kernel.memory(address.memory));
            let result = match statement {
                Stmt::Let(value) => sources | self.values[value.index()],
                Stmt::Get(_, var) => self.variables[var.index()],
                Stmt::For(_) => sources | LOOP_INDEX,
                Stmt::Load(value, address) if memory.is_some_and(|memory| !memory.is_local()) => {
                    self.loads.insert(*value, address);
                    if sources & (POINT | LOADED) != 0 { LOADED | sources & UNKNOWN } else { sources }
                }
                _ => UNKNOWN,
            };
            statement.result().into_iter().for_each(|value| self.values[value.index()] = result);
            match (statement, memory) {
                (Stmt::Set(var, _), _) => self.variables[var.index()] |= sources | if is_partial { UNKNOWN } else { 0 },
                (Stmt::Break(label, _), _) if is_partial => _ = self.left.insert(*label),
                (Stmt::Store(address, value), Some(memory)) if memory.is_global() && !is_partial => {
                    let name = memory.name.clone();
                    let warning = match self.values[address.index.index()] {
                        0 | LOOP_INDEX => RaceWarning::OnePlace { name },
                        LOADED if self.adds_to(*value, address) => RaceWarning::LoadedIndex { name },
                        _ => continue,
                    };
                    self.warnings.push(warning.at(address.span));
                }
                _ => {
                    statement.lists().for_each(|inner| with_stack(|| self.list(inner, is_partial || differs(sources))))
                }
            }
            if let Stmt::Block(label, _) = statement {
                self.left.remove(label);
            }
        }
    }
}

pub fn warnings(kernel: &Kernel) -> Vec<Diagnostic> {
    let space = &kernel.space;
    if space.threads.is_some() || space.axes.iter().all(|axis| kernel.graph.range(axis.limit).high <= 1) {
        return vec![];
    }
    let (values, variables) = (vec![0; kernel.graph.len()], vec![0; kernel.variables.len()]);
    let mut finder =
        Finder { kernel, values, variables, loads: Default::default(), left: Default::default(), warnings: vec![] };
    space.axes.iter().for_each(|axis| finder.values[axis.index.index()] = POINT);
    for _ in 0..MAX_SWEEPS {
        let before = finder.variables.clone();
        finder.warnings.clear();
        finder.list(&kernel.body, false);
        if finder.variables == before {
            return finder.warnings;
        }
    }
    vec![]
}
