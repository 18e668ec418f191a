//! Makes kernels, and improves them as it goes, so that a pass is little more than a copy.
//!
//! It always folds constants, shares equal values, tracks what variables hold and turns small branches into selects.
//! When *optimising* it also reasons from ranges and from the conditions that hold where it stands, and shares loads.

mod control;
mod simplify;
mod sums;

pub use control::Effects;

use super::graph::Node;
use super::{Address, Form, Graph, Interval, Kernel, Memory, MemoryId, Op, Sites, Space, Stmt, Value, Var, schedule};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};
use control::Frame;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How many loaded and stored values are remembered.
const MAX_REMEMBERED: usize = 256;

/// What is known of the places that change.
#[derive(Clone, Default)]
struct State {
    variables: Vec<Option<Value>>,
    memory: Vec<(Address, Value)>,
}

pub struct Builder {
    pub graph: Graph,
    pub memories: Vec<Memory>,
    variables: Vec<(Scalar, Interval)>,
    optimising: bool,
    shared: FxHashMap<(Op, Scalar), Value>,

    /// For each value, the innermost list that it depends on. Lists are numbered as they are opened.
    homes: Vec<u32>,
    /// For each list: itself while open, the list that it was merged into, or `None` once closed.
    lists: Vec<Option<u32>>,
    frames: Vec<Frame>,
    current: Vec<Stmt>,
    current_list: u32,
    labels: u32,
    /// `None` where no thread can be.
    state: Option<State>,
    /// Sums that are at most zero here, each with its innermost atom.
    pub(super) facts: Vec<(Value, Form)>,
    pub(super) truths: FxHashMap<Value, bool>,
    truth_order: Vec<Value>,
    statements: usize,
}

impl Builder {
    pub fn new(optimising: bool) -> Builder {
        Builder {
            graph: Graph::default(),
            memories: Vec::new(),
            variables: Vec::new(),
            optimising,
            shared: FxHashMap::default(),
            homes: Vec::new(),
            lists: vec![Some(0)],
            frames: Vec::new(),
            current: Vec::new(),
            current_list: 0,
            labels: 0,
            state: Some(State::default()),
            facts: Vec::new(),
            truths: FxHashMap::default(),
            truth_order: Vec::new(),
            statements: 0,
        }
    }

    /// Drops what has no effect, and gives each pure value its place.
    pub fn finish(self, space: Space, sites: Arc<Sites>) -> Kernel {
        let Builder { graph, variables, memories, current: body, .. } = self;
        let variables = variables.into_iter().map(|(ty, _)| ty).collect();
        let mut kernel =
            Kernel { graph, variables, memories, space, parameters: vec![], body, sites, watched: Default::default() };
        schedule::remove_dead(&mut kernel, !self.optimising);
        schedule::place_values(&mut kernel);
        kernel
    }

    /// How many values and statements have been made.
    pub fn size(&self) -> usize {
        self.graph.len() + self.statements
    }

    /// Counts work that makes nothing, so that a limit on [`Builder::size`] bounds time too.
    pub fn spend(&mut self) {
        self.statements += 1;
    }

    pub fn is_reachable(&self) -> bool {
        self.state.is_some()
    }

    /// The number of the innermost open list that `value` depends on. A list opened later has a greater one.
    pub(super) fn home(&self, value: Value) -> Option<u32> {
        let mut list = self.homes[value.at()];
        loop {
            match self.lists[list as usize]? {
                same if same == list => return Some(list),
                parent => list = parent,
            }
        }
    }

    fn push_node(&mut self, op: Op, ty: Scalar, range: Interval, form: Option<Form>) -> Value {
        let invariant = match op {
            Op::Input(_) => true,
            _ => op.is_computable() && op.operands().all(|operand| self.graph.is_invariant(operand)),
        };
        let home = op.operands().map(|operand| self.homes[operand.at()]).max().unwrap_or(0);
        self.homes.push(if op == Op::Bound { self.current_list } else { home });
        self.graph.nodes.push(Node { op, ty, range, invariant, form: form.map(Box::new) });
        let value = Value(self.graph.len() as u32 - 1);
        if op != Op::Bound {
            self.shared.insert((op, ty), value);
        }
        value
    }

    fn leaf(&mut self, op: Op, ty: Scalar, range: Interval) -> Value {
        self.shared.get(&(op, ty)).copied().unwrap_or_else(|| self.push_node(op, ty, range, None))
    }

    pub fn constant(&mut self, ty: Scalar, bits: u64) -> Value {
        let bits = ty.wrap(bits);
        self.leaf(Op::Constant(bits), ty, Interval::exactly(ty.to_int(bits)))
    }

    pub fn int(&mut self, number: i64) -> Value {
        self.constant(Scalar::I64, number as u64)
    }

    pub fn bool(&mut self, truth: bool) -> Value {
        self.constant(Scalar::Bool, truth.into())
    }

    pub fn input(&mut self, number: usize, ty: Scalar, range: Interval) -> Value {
        self.leaf(Op::Input(number as u32), ty, range)
    }

    /// A value that the space, or the next statement, defines.
    pub fn bound(&mut self, ty: Scalar, range: Interval) -> Value {
        self.push_node(Op::Bound, ty, range, None)
    }

    pub fn result(&mut self, ty: Scalar) -> Value {
        self.bound(ty, Interval::of(ty))
    }

    pub fn unary(&mut self, op: Unary, a: Value) -> Value {
        self.value(Op::Unary(op, a), self.graph.ty(a))
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.value(Op::Binary(op, a, b), self.graph.ty(a))
    }

    /// An operation whose second operand is an integer constant.
    pub fn binary_by(&mut self, op: Binary, a: Value, number: i64) -> Value {
        let b = self.constant(self.graph.ty(a), number as u64);
        self.binary(op, a, b)
    }

    pub fn compare(&mut self, op: Compare, a: Value, b: Value) -> Value {
        self.value(Op::Compare(op, a, b), Scalar::Bool)
    }

    pub fn compare_with(&mut self, op: Compare, a: Value, number: i64) -> Value {
        let b = self.constant(self.graph.ty(a), number as u64);
        self.compare(op, a, b)
    }

    pub fn below(&mut self, a: Value, b: Value) -> Value {
        self.value(Op::Below(a, b), Scalar::Bool)
    }

    pub fn not(&mut self, a: Value) -> Value {
        self.unary(Unary::Not, a)
    }

    pub fn and(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::And, a, b)
    }

    pub fn or(&mut self, a: Value, b: Value) -> Value {
        self.binary(Binary::Or, a, b)
    }

    pub fn select(&mut self, test: Value, a: Value, b: Value) -> Value {
        self.value(Op::Select(test, a, b), self.graph.ty(a))
    }

    pub fn cast(&mut self, a: Value, ty: Scalar) -> Value {
        self.value(Op::Cast(a), ty)
    }

    pub fn bitcast(&mut self, a: Value, ty: Scalar) -> Value {
        self.value(Op::Bitcast(a), ty)
    }

    /// `a * factor + b`.
    pub fn scaled_sum(&mut self, a: Value, factor: Value, b: Value) -> Value {
        let product = self.binary(Binary::Mul, a, factor);
        self.binary(Binary::Add, b, product)
    }

    /// `range` holds all that it is ever set to.
    pub fn variable(&mut self, ty: Scalar, range: Interval) -> Var {
        self.variables.push((ty, range));
        Var(self.variables.len() as u32 - 1)
    }

    pub fn memory(&mut self, memory: Memory) -> MemoryId {
        self.memories.push(memory);
        MemoryId(self.memories.len() as u32 - 1)
    }

    /// Adds a statement with no lists inside, other than a `Break`. Its result is the last value made.
    pub fn emit(&mut self, statement: Stmt) {
        let Some(state) = &mut self.state else { return };
        match &statement {
            Stmt::Fault(_) => self.state = None,
            Stmt::Atomic { .. } | Stmt::Fence | Stmt::Barrier(..) => {
                state.memory.retain(|(at, _)| control::is_private(&self.memories[at.memory.0 as usize]));
                state.memory.retain(|(at, _)| statement.address().is_none_or(|own| own.memory != at.memory));
            }
            _ => {}
        }
        self.statements += 1;
        self.current.push(statement);
    }

    fn held(&self, state: &State, var: Var) -> Option<Value> {
        state.variables.get(var.0 as usize).copied().flatten().filter(|value| self.home(*value).is_some())
    }

    fn note_held(&mut self, var: Var, value: Value) {
        if let Some(state) = &mut self.state {
            state.variables.resize(self.variables.len(), None);
            state.variables[var.0 as usize] = Some(value);
        }
    }

    pub fn get(&mut self, var: Var) -> Value {
        self.state.as_ref().and_then(|state| self.held(state, var)).unwrap_or_else(|| {
            let (ty, range) = self.variables[var.0 as usize];
            let value = self.bound(ty, range);
            self.emit(Stmt::Get(value, var));
            self.note_held(var, value);
            value
        })
    }

    pub fn set(&mut self, var: Var, value: Value) {
        self.emit(Stmt::Set(var, value));
        self.note_held(var, value);
    }

    fn remember(&mut self, at: Address, value: Value) {
        if let Some(state) = self.state.as_mut().filter(|_| self.optimising) {
            if state.memory.len() >= MAX_REMEMBERED {
                state.memory.remove(0);
            }
            state.memory.push((at, value));
        }
    }

    pub fn load(&mut self, at: Address, ty: Scalar) -> Value {
        if let super::MemoryKind::Constant(bytes) = &self.memories[at.memory.0 as usize].kind
            && let Some(offset) = at.constant(&self.graph)
            && let Some(bytes) = bytes.get(offset..offset.saturating_add(ty.size()))
        {
            let bits = ty.read(bytes);
            return self.constant(ty, bits);
        }
        let is_same = |(other, value): &&(Address, Value)| {
            at.distance(other) == Some(0) && self.graph.ty(*value) == ty && self.home(*value).is_some()
        };
        if let Some((_, value)) = self.state.iter().flat_map(|state| &state.memory).find(is_same) {
            return *value;
        }
        let value = self.result(ty);
        self.emit(Stmt::Load(value, at));
        self.remember(at, value);
        value
    }

    pub fn store(&mut self, at: Address, value: Value) {
        let size = self.graph.ty(value).size();
        if let Some(state) = &mut self.state {
            state.memory.retain(|(other, held)| at.is_apart(size, other, self.graph.ty(*held).size()));
        }
        self.emit(Stmt::Store(at, value));
        self.remember(at, value);
    }
}
