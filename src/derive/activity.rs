//! Activity analysis: a float is *active* if it depends on what varies, and a result depends on it.
//!
//! It ignores the order of statements. Integers that hold the bits of a varying float are followed too, to refuse them.

use super::{DeriveError, Primitive, Request};
use crate::diagnostic::{Result, bug};
use crate::ir::{Graph, Kernel, MemoryId, Op, Stage, Stmt, Value, Var, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::{Atomic, Binary};

/// Its nodes are the values, then the variables, then the floats and the integers of each memory.
pub struct Activity {
    first_variable: usize,
    first_memory: usize,
    nodes: Vec<bool>,
    /// Whether a result or a slope depends on each, whether or not it varies.
    matters: Vec<bool>,
}

/// The operands through which a change reaches a value.
fn carriers(graph: &Graph, value: Value) -> Vec<Value> {
    match graph.op(value) {
        _ if graph.ty(value) == Scalar::Bool => vec![],
        Op::Held(_) => vec![],
        Op::Step(Stage::Result(_), _, end) => vec![end],
        Op::Step(_, chain, input) if !graph.ty(input).is_float() => vec![chain],
        Op::Unary(op, _) if Primitive::Unary(op).is_step() => vec![],
        Op::Cast(a) if graph.ty(a).is_float() && !graph.ty(value).is_float() => vec![],
        Op::Select(_, a, b) | Op::Slope(a, b, _) => vec![a, b],
        op => op.operands().collect(),
    }
}

fn reached(count: usize, edges: impl Iterator<Item = (usize, usize)>, mut pending: Vec<usize>) -> Vec<bool> {
    let (mut next, mut is_reached) = (vec![Vec::new(); count], vec![false; count]);
    edges.for_each(|(from, to)| next[from].push(to));
    while let Some(node) = pending.pop() {
        is_reached[node] = true;
        pending.append(&mut next[node]);
    }
    is_reached
}

impl Activity {
    pub fn of(kernel: &Kernel, request: &Request) -> Result<Activity> {
        let (graph, first_variable) = (&kernel.graph, kernel.graph.len());
        let first_memory = first_variable + kernel.variables.len();
        let count = first_memory + 2 * kernel.memories.len();
        let floats = |memory: MemoryId| first_memory + 2 * memory.index();
        let place = |memory: MemoryId, value: Value| floats(memory) + usize::from(!graph.ty(value).is_float());
        let (mut edges, mut sinks) = (Vec::new(), Vec::new());
        each_statement(&kernel.body, &mut |statement| match *statement {
            Stmt::Let(value) if let Op::Step(Stage::End(step), chain, _) = graph.op(value) => {
                let captured = request.sites.steps[step as usize].captured.iter().copied().map(floats);
                edges.extend(captured.chain([chain.index()]).map(|from| (from, value.index())));
            }
            Stmt::Let(value) => edges.extend(carriers(graph, value).iter().map(|from| (from.index(), value.index()))),
            Stmt::Get(value, var) => edges.push((first_variable + var.index(), value.index())),
            Stmt::Set(var, value) => edges.push((value.index(), first_variable + var.index())),
            Stmt::Load(value, address) => edges.push((place(address.memory, value), value.index())),
            Stmt::Store(address, value) | Stmt::Atomic { address, operand: value, .. } => {
                let node = place(address.memory, value);
                edges.push((value.index(), node));
                edges.extend(statement.result().map(|old| (node, old.index())));
                sinks.extend(kernel.memory(address.memory).is_global().then_some(node));
            }
            _ if statement.is_collective() => bug!("a block's operation is to be differentiated"),
            _ => {}
        });
        let is_varied_input =
            |value: &Value| matches!(graph.op(*value), Op::Input(it) if request.inputs.contains(&(it as usize)));
        let inputs = graph.values().filter(is_varied_input).map(Value::index);
        let memories = (0..).map(MemoryId).zip(&kernel.memories).filter(|(_, memory)| request.varies(memory));
        let varied = reached(count, edges.iter().copied(), memories.map(|(id, _)| floats(id)).chain(inputs).collect());
        let backwards = edges.iter().map(|(from, to)| (*to, *from));
        let useful = reached(count, backwards.clone(), sinks);
        // Each outer level differentiates the slopes that the one inside it has used.
        let matters = (0..request.outer_levels).fold(useful.clone(), |known, _| {
            let slope =
                |value: Value| if let Op::Slope(.., slope) = graph.op(value) { Some(slope.index()) } else { None };
            let slopes = graph.values().filter(|value| known[value.index()]).filter_map(slope);
            reached(count, backwards.clone(), slopes.chain((0..count).filter(|node| known[*node])).collect())
        });
        let nodes = varied.iter().zip(useful).map(|(varied, useful)| *varied && useful).collect();
        let activity = Activity { first_variable, first_memory, nodes, matters };
        activity.refuse_the_rest(kernel).map(|()| activity)
    }

    fn refuse_the_rest(&self, kernel: &Kernel) -> Result<()> {
        let (graph, mut refusal) = (&kernel.graph, None);
        each_statement(&kernel.body, &mut |statement| {
            let Stmt::Atomic { result, op, address, operand, .. } = *statement else { return };
            let adds = matches!(op, Atomic::Update(Binary::Add | Binary::Sub));
            let varies = self.has_value(operand) || graph.ty(operand).is_float() && self.has_memory(address.memory);
            if varies && !adds {
                refusal.get_or_insert(DeriveError::AtomicOperation.at(address.span));
            } else if self.has_value(result) {
                refusal.get_or_insert(DeriveError::AtomicResult.at(address.span));
            }
        });
        let has_bits = graph.values().any(|value| self.has_value(value) && !graph.ty(value).is_float());
        refusal.or(has_bits.then(|| DeriveError::Bits.into())).map_or(Ok(()), Err)
    }

    pub fn has_value(&self, value: Value) -> bool {
        self.nodes[value.index()]
    }

    /// Whether an outer level may need its derivative.
    pub fn matters(&self, value: Value) -> bool {
        self.matters[value.index()]
    }

    pub fn has_variable(&self, var: Var) -> bool {
        self.nodes[self.first_variable + var.index()]
    }

    pub fn has_memory(&self, memory: MemoryId) -> bool {
        self.nodes[self.first_memory + 2 * memory.index()]
    }
}
