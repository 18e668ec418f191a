//! Builds kernels, and optimises them as it goes, so that a pass is little more than a copy.
//!
//! It always does constant folding, value numbering, forwarding from a `Set` to a `Get`, and if-conversion. When it is
//! *optimising* it also reasons from ranges and from the dominating conditions, and removes redundant loads.
//!
//! ```text
//! set x0 = a + 0
//! v1 = get x0          →     store m0[i] = a * 2
//! store m0[i] = v1 * 2       print a * 2
//! print load m0[i]
//! ```

mod assumptions;
mod control;
mod integers;
mod simplify;

pub use control::Effects;

use super::graph::Node;
use super::{
    Address, Affine, Graph, Interval, Kernel, Memory, MemoryId, Op, PersistentVec, Sites, Space, Stmt, Value, Var,
    liveness, schedule, verify,
};
use crate::diagnostic::bug;
use crate::types::Scalar;
use crate::types::arithmetic::{Atomic, Binary, Compare, Unary};
use assumptions::Constraints;
use control::OpenConstruct;
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

/// How many loaded and stored values are remembered.
const MAX_REMEMBERED: usize = 256;

/// The values that variables and memory are known to hold.
#[derive(Clone, Default)]
struct State {
    variables: PersistentVec<Option<Value>>,
    memory: Rc<Vec<(Address, Value)>>,
}

impl State {
    fn retain_memory(&mut self, mut keep: impl FnMut(&Address, Value) -> bool) {
        if !self.memory.iter().all(|(address, value)| keep(address, *value)) {
            Rc::make_mut(&mut self.memory).retain(|(address, value)| keep(address, *value));
        }
    }
}

#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    pub memories: Vec<Memory>,
    variables: Vec<(Scalar, Interval)>,
    optimising: bool,
    /// The table for value numbering.
    numbered: FxHashMap<(Op, Scalar), Value>,
    /// Once this is set, all code counts as unreachable, so that a pass ends quickly.
    pub(super) is_cancelled: bool,

    /// For each value, the innermost list that it depends on. Lists are numbered as they are opened.
    homes: Vec<u32>,
    /// For each list: itself while it is open, the list that it was merged into, or `None` once it is closed.
    lists: Vec<Cell<Option<u32>>>,
    open: Vec<OpenConstruct>,
    /// Where in `open` each label's block was put, and where the open trials are.
    block_depths: Vec<usize>,
    trial_depths: Vec<usize>,
    current: VecDeque<Stmt>,
    current_list: u32,
    /// This is `None` in unreachable code.
    state: Option<State>,
    pub(super) constraints: Constraints,
    pub(super) truths: FxHashMap<Value, bool>,
    truth_order: Vec<Value>,
    statements: usize,
    /// The index of a flat kernel's last axis, over which a CPU loops.
    last_axis: Option<Value>,
}

/// Whether no other thread can change it.
fn is_private(memory: &Memory) -> bool {
    !memory.writable || memory.is_local()
}

impl Builder {
    pub fn new(optimising: bool) -> Builder {
        Builder { optimising, lists: vec![Cell::new(Some(0))], state: Some(State::default()), ..Builder::default() }
    }

    /// An optimising builder for a copy of `kernel`.
    pub(super) fn for_copy(kernel: &Kernel) -> Builder {
        Builder { memories: kernel.memories.clone(), ..Builder::new(true) }
    }

    /// Removes dead code, and gives each pure value its place.
    pub fn finish(self, space: Space, sites: Arc<Sites>) -> Kernel {
        if !self.open.is_empty() {
            bug!("a construct is still open at the end of a kernel");
        }
        let Builder { graph, variables, memories, current, .. } = self;
        let body = current.into();
        let variables = variables.into_iter().map(|(ty, _)| ty).collect();
        let mut kernel = Kernel {
            graph,
            variables,
            memories,
            space,
            parameters: vec![],
            body,
            sites,
            key_layout: Default::default(),
        };
        liveness::remove_dead_code(&mut kernel, !self.optimising);
        schedule::place_values(&mut kernel);
        verify::debug_verify(&kernel);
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
        self.state.is_some() && !self.is_cancelled
    }

    /// Whether a statement that is added now can use `value`.
    pub fn is_in_scope(&self, value: Value) -> bool {
        self.home(value).is_some()
    }

    /// The number of the innermost open list that `value` depends on. A list opened later has a greater one.
    pub(super) fn home(&self, value: Value) -> Option<u32> {
        let mut list = self.homes[value.index()];
        loop {
            let parent = self.lists[list as usize].get()?;
            if parent == list {
                return Some(list);
            }
            // Path halving keeps the chains of merged lists short.
            self.lists[list as usize].set(self.lists[parent as usize].get());
            list = parent;
        }
    }

    fn push_node(&mut self, op: Op, ty: Scalar, range: Interval, affine: Option<Affine>) -> Value {
        let invariant = match op {
            Op::Input(_) => true,
            _ => op.is_computable() && op.operands().all(|operand| self.graph.is_invariant(operand)),
        };
        let home = op.operands().map(|operand| self.homes[operand.index()]).max().unwrap_or(0);
        self.homes.push(if op == Op::Bound { self.current_list } else { home });
        self.graph.nodes.push(Node { op, ty, range, invariant, affine: affine.map(Box::new) });
        let value = Value(self.graph.len() as u32 - 1);
        if op != Op::Bound {
            self.numbered.insert((op, ty), value);
        }
        value
    }

    fn leaf(&mut self, op: Op, ty: Scalar, range: Interval) -> Value {
        self.numbered.get(&(op, ty)).copied().unwrap_or_else(|| self.push_node(op, ty, range, None))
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

    pub fn div_rem(&mut self, a: Value, divisor: i64) -> [Value; 2] {
        [Binary::Div, Binary::Rem].map(|op| self.binary_by(op, a, divisor))
    }

    /// How many runs of `by` cover a positive `count`.
    pub fn div_ceil(&mut self, count: Value, by: usize) -> Value {
        let before = self.binary_by(Binary::Sub, count, 1);
        let whole = self.binary_by(Binary::Div, before, by as i64);
        self.binary_by(Binary::Add, whole, 1)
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

    /// `value`, whose derivative is that of each argument times its slope.
    pub fn with_slopes(&mut self, value: Value, terms: impl IntoIterator<Item = (Value, Value)>) -> Value {
        let ty = self.graph.ty(value);
        let held = self.value(Op::Held(value), ty);
        terms.into_iter().fold(held, |sum, (argument, slope)| match self.graph.constant(argument) {
            Some(_) => sum,
            None => self.value(Op::Slope(sum, argument, slope), ty),
        })
    }

    /// `a * factor + b`.
    pub fn scaled_sum(&mut self, a: Value, factor: Value, b: Value) -> Value {
        let product = self.binary(Binary::Mul, a, factor);
        self.binary(Binary::Add, b, product)
    }

    /// Declares a variable. `range` includes every value that it is ever set to.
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
        let (written, synchronises) = statement.memory_effects();
        if synchronises {
            state.retain_memory(|address, _| {
                is_private(&self.memories[address.memory.index()]) && written != Some(address.memory)
            });
        }
        if let Stmt::Fault(_) = statement {
            self.state = None;
        }
        self.statements += 1;
        self.current.push_back(statement);
    }

    /// Forgets what a loop's body may change.
    fn forget(&mut self, effects: &Effects) {
        let Some(state) = &mut self.state else { return };
        effects.variables.iter().for_each(|var| state.variables.set(var.index(), None));
        state.retain_memory(|address, _| {
            !effects.memories.contains(&address.memory)
                && (!effects.synchronises || is_private(&self.memories[address.memory.index()]))
        });
    }

    fn note_content(&mut self, var: Var, value: Value) {
        self.state.iter_mut().for_each(|state| state.variables.set(var.index(), Some(value)));
    }

    pub fn get(&mut self, var: Var) -> Value {
        let known = self.state.as_ref().and_then(|state| state.variables.get(var.index()));
        known.filter(|value| self.home(*value).is_some()).unwrap_or_else(|| {
            let (ty, range) = self.variables[var.index()];
            let value = self.bound(ty, range);
            self.emit(Stmt::Get(value, var));
            self.note_content(var, value);
            value
        })
    }

    pub fn set(&mut self, var: Var, value: Value) {
        self.emit(Stmt::Set(var, value));
        self.note_content(var, value);
    }

    fn remember(&mut self, address: Address, value: Value) {
        if let Some(state) = self.state.as_mut().filter(|_| self.optimising) {
            let memory = Rc::make_mut(&mut state.memory);
            // Each open construct may hold a copy of the list, so deep in a nest it is kept short.
            let limit = if self.open.len() < MAX_REMEMBERED { MAX_REMEMBERED } else { 8 };
            memory.drain(..(memory.len() + 1).saturating_sub(limit));
            memory.push((address, value));
        }
    }

    /// Returns the old value.
    pub fn atomic(&mut self, op: Atomic, address: Address, operand: Value, expected: Value) -> Value {
        let result = self.result(self.graph.ty(operand));
        self.emit(Stmt::Atomic { result, op, address, operand, expected });
        result
    }

    pub fn load(&mut self, address: Address, ty: Scalar) -> Value {
        if let super::MemoryKind::Constant(bytes) = &self.memories[address.memory.index()].kind
            && let Some(offset) = address.constant(&self.graph)
            && let Some(bytes) = bytes.get(offset..offset.saturating_add(ty.size()))
        {
            let bits = ty.read(bytes);
            return self.constant(ty, bits);
        }
        let is_same = |(other, value): &&(Address, Value)| {
            address.distance(other) == Some(0) && self.graph.ty(*value) == ty && self.home(*value).is_some()
        };
        if let Some((_, value)) = self.state.iter().flat_map(|state| state.memory.iter()).find(is_same) {
            return *value;
        }
        let value = self.result(ty);
        self.emit(Stmt::Load(value, address));
        self.remember(address, value);
        value
    }

    pub fn store(&mut self, address: Address, value: Value) {
        let size = self.graph.ty(value).size();
        if let Some(state) = &mut self.state {
            state.retain_memory(|other, held| address.is_apart(size, other, self.graph.ty(held).size()));
        }
        self.emit(Stmt::Store(address, value));
        self.remember(address, value);
    }
}
