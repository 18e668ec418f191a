//! What both modes build their kernels with.
//!
//! All state is kept in *cells*, which are local memories of one scalar. They become variables at the end.

use super::source::Source;
use super::{Algebra, Derived, Primitive, Role, slope};
use crate::check::native::Approximation;
use crate::diagnostic::{Cancellation, OrBug, Result, Span, bug, with_stack};
use crate::ir::{
    Address, Axis, Builder, Effects, For, Interval, MAX_EXTENT, Memory, MemoryId, MemoryKind, Op, Report, Space, Stmt,
    StmtId, Value, Var, ViewInputs, promote_locals, remove_dead_code, watch_inputs,
};
use crate::types::arithmetic::{Atomic, Binary, Compare, Unary};
use crate::types::{Scalar, Type};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;

/// What a cell holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell {
    Variable(Var),
    /// A variable's tangent or adjoint.
    Shadow(Var),
    /// The result of a statement.
    Kept(Value),
    Adjoint(Value),
    /// The adjoint at this offset of the result of a step.
    Seed(u32, u32),
    /// Whether a statement that may break has not.
    Passed(StmtId),
    /// How many iterations a loop has begun, and which block it has left, counted from 1.
    Trips(StmtId),
    Exit(StmtId),
    /// How many scalars of this type a point has on its tape.
    Height(Scalar),
    /// A point's share in the adjoint of one scalar of memory, and whether a later store has replaced that scalar.
    Share(usize),
    Replaced(usize),
}

/// Where a value that a statement defines is found again.
#[derive(Clone, Copy)]
pub enum Origin {
    Cell,
    Load(Address),
}

pub struct Copier<'s> {
    pub source: &'s Source<'s>,
    pub builder: Builder,
    pub space: Space,
    values: Vec<Option<Value>>,
    /// The values that have copies, in the order in which they got them.
    defined: Vec<Value>,
    pub origins: FxHashMap<Value, Origin>,
    cells: FxHashMap<Cell, MemoryId>,
    shadows: FxHashMap<MemoryId, MemoryId>,
    extras: FxHashMap<usize, MemoryId>,
}

/// How a change in one operand changes a value.
pub struct Term {
    pub operand: Value,
    slope: Value,
}

impl Algebra for Builder {
    type Number = Value;

    fn constant(&mut self, like: &Value, number: f64) -> Value {
        let ty = self.graph.ty(*like);
        Builder::constant(self, ty, ty.round_from(number))
    }

    fn binary(&mut self, op: Binary, a: &Value, b: &Value) -> Value {
        Builder::binary(self, op, *a, *b)
    }

    fn indicator(&mut self, op: Compare, a: &Value, b: &Value) -> Value {
        let (test, [one, zero]) = (self.compare(op, *a, *b), [1.0, 0.0].map(|it| Algebra::constant(self, a, it)));
        self.select(test, one, zero)
    }

    fn rounded(&mut self, a: &Value) -> Value {
        self.unary(Unary::Round, *a)
    }
}

impl<'s> Copier<'s> {
    pub fn new(source: &'s Source<'s>) -> Copier<'s> {
        let (mut builder, kernel) = (Builder::new(false), &source.kernel);
        builder.memories = kernel.memories.clone();
        let (values, (space, defined, origins, cells, shadows, extras)) =
            (vec![None; kernel.graph.len()], Default::default());
        Copier { source, builder, space, values, defined, origins, cells, shadows, extras }
    }

    pub fn ty(&self, old: Value) -> Scalar {
        self.source.kernel.graph.ty(old)
    }

    /// Adds an axis like one of the source's, but `longer`, and gives its index.
    pub fn axis(&mut self, old: &Axis, longer: i64) -> Value {
        let [count, limit] = [old.count, old.limit].map(|end| {
            let end = self.value(end);
            self.builder.binary_by(Binary::Add, end, longer)
        });
        let axis = self.builder.axis(Scalar::I64, count, limit);
        self.space.axes.push(axis);
        axis.index
    }

    /// Gives it the space of the source.
    pub fn same_space(&mut self) {
        for old in &self.source.kernel.space.axes {
            let index = self.axis(old, 0);
            self.define(old.index, index);
        }
    }

    /// The number of the source's point in row-major order, and how many points there are.
    pub fn point_number(&mut self) -> [Value; 2] {
        self.number_along(&self.source.kernel.space.axes)
    }

    /// The same, along some of the source's axes.
    pub fn number_along<'a>(&mut self, axes: impl IntoIterator<Item = &'a Axis>) -> [Value; 2] {
        axes.into_iter().fold([self.builder.int(0), self.builder.int(1)], |[number, all], old| {
            let [index, count] = [old.index, old.count].map(|it| self.value(it));
            [self.builder.scaled_sum(number, count, index), self.builder.binary(Binary::Mul, all, count)]
        })
    }

    pub fn define(&mut self, old: Value, new: Value) {
        self.values[old.index()] = Some(new);
        self.defined.push(old);
    }

    /// The copy of a value, which is computed here if there is none yet.
    pub fn value(&mut self, old: Value) -> Value {
        if let Some(new) = self.values[old.index()] {
            return new;
        }
        let graph = &self.source.kernel.graph;
        let new = with_stack(|| match graph.op(old) {
            Op::Input(number) => self.builder.input(number as usize, graph.ty(old), graph.range(old)),
            Op::Bound => match *self.origins.get(&old).or_bug("a value is needed where it cannot be found") {
                Origin::Cell => self.get(Cell::Kept(old), graph.ty(old)),
                Origin::Load(address) => {
                    let address = self.address(&address);
                    self.builder.load(address, graph.ty(old))
                }
            },
            Op::Step(_, value, _) => self.value(value),
            Op::Held(value) | Op::Slope(value, ..) if !self.source.request.keeps_rules() => self.value(value),
            op => {
                let op = op.map(|operand| self.value(operand));
                self.builder.value(op, graph.ty(old))
            }
        });
        self.define(old, new);
        new
    }

    /// A mark for [`Self::forget_since`].
    pub fn mark(&self) -> usize {
        self.defined.len()
    }

    /// Copies that are made in a list may rely on the conditions around it, and so end with it.
    pub fn forget_since(&mut self, mark: usize) {
        self.defined.drain(mark..).for_each(|old| self.values[old.index()] = None);
    }

    pub fn is_running(&self) -> bool {
        self.builder.is_reachable() && !self.source.request.cancel.load(Relaxed)
    }

    pub fn address(&mut self, old: &Address) -> Address {
        Address { index: self.value(old.index), ..*old }
    }

    /// Copies a statement that has no lists inside, and is no break or atomic operation.
    pub fn simple(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Let(old) => _ = self.value(*old),
            Stmt::Get(old, var) => {
                let value = self.get(Cell::Variable(*var), self.ty(*old));
                self.define(*old, value);
            }
            Stmt::Set(var, old) => {
                let value = self.value(*old);
                self.set(Cell::Variable(*var), value);
            }
            Stmt::Load(old, address) => {
                let address = self.address(address);
                let value = self.builder.load(address, self.ty(*old));
                self.define(*old, value);
            }
            Stmt::Store(address, old) => {
                let (address, value) = (self.address(address), self.value(*old));
                self.builder.store(address, value);
            }
            Stmt::Fault(report) | Stmt::Print(report) => {
                let report = Report { site: report.site, args: report.args.iter().map(|it| self.value(*it)).collect() };
                self.builder.emit(if let Stmt::Fault(_) = statement { Stmt::Fault } else { Stmt::Print }(report));
            }
            Stmt::Fence => self.builder.emit(Stmt::Fence),
            _ => bug!("a flat kernel has a statement that is not simple"),
        }
    }

    /// Opens a copy of a loop.
    pub fn begin_for(&mut self, old: &For) {
        let [start, end, step] = old.bounds().map(|bound| self.value(bound));
        let index = self.builder.begin_for(For { start, end, step, body: vec![], ..*old }, &Effects::default());
        self.define(old.index, index);
    }

    /// Opens a loop from 0 up to `count`, and gives its index.
    pub fn begin_counting(&mut self, count: Value, unroll: bool, span: Span) -> Value {
        let [start, step] = [0, 1].map(|number| self.builder.int(number));
        self.builder.begin_for(For { unroll, ..For::header(start, count, step, span) }, &Effects::default())
    }

    /// New local memory for so many scalars.
    pub fn local(&mut self, ty: Scalar, count: usize) -> MemoryId {
        let kind = MemoryKind::Local(count.saturating_mul(ty.size()));
        self.builder.memory(Memory::new(&"derivative".into(), kind, &Type::Scalar(ty), true))
    }

    fn cell(&mut self, cell: Cell, ty: Scalar) -> Address {
        let memory = self.cells.get(&cell).copied().unwrap_or_else(|| self.local(ty, 1));
        self.cells.insert(cell, memory);
        Address { memory, index: self.builder.int(0), scale: 1, offset: 0, span: Span::default() }
    }

    pub fn get(&mut self, cell: Cell, ty: Scalar) -> Value {
        let address = self.cell(cell, ty);
        self.builder.load(address, ty)
    }

    pub fn set(&mut self, cell: Cell, value: Value) {
        let address = self.cell(cell, self.builder.graph.ty(value));
        self.builder.store(address, value);
    }

    pub fn set_int(&mut self, cell: Cell, ty: Scalar, number: u64) {
        let value = self.builder.constant(ty, number);
        self.set(cell, value);
    }

    /// Adding to -0.0 changes nothing, so later passes drop the first addition.
    pub fn clear(&mut self, cell: Cell, ty: Scalar) {
        self.set_int(cell, ty, ty.round_from(-0.0));
    }

    pub fn add_to_cell(&mut self, cell: Cell, addend: Value) {
        let address = self.cell(cell, self.builder.graph.ty(addend));
        self.add_to(address, addend);
    }

    pub fn add_to(&mut self, address: Address, addend: Value) {
        let old = self.builder.load(address, self.builder.graph.ty(addend));
        let new = self.builder.binary(Binary::Add, old, addend);
        self.builder.store(address, new);
    }

    pub fn add_atomically(&mut self, address: Address, addend: Value) {
        let (ty, builder) = (self.builder.graph.ty(addend), &mut self.builder);
        if !ty.is_half() {
            builder.atomic(Atomic::Update(Binary::Add), address, addend, addend);
            return;
        }
        let (done, zero) = (builder.begin_block(), builder.constant(Scalar::U16, 0));
        builder.begin_loop(&Effects::default());
        let before = builder.atomic(Atomic::Load, address, zero, zero);
        let old = builder.bitcast(before, ty);
        let sum = builder.binary(Binary::Add, old, addend);
        let after = builder.bitcast(sum, Scalar::U16);
        let found = builder.atomic(Atomic::CompareSwap, address, after, before);
        let is_swapped = builder.compare(Compare::Eq, found, before);
        builder.begin_if(is_swapped, address.span);
        builder.break_out(done, address.span);
        builder.end_if();
        builder.end_loop();
        builder.end_block();
    }

    pub fn shadow_memory(&mut self, of: MemoryId) -> MemoryId {
        let (builder, primal) = (&mut self.builder, self.source.kernel.memory(of));
        let new = || builder.memory(Memory { writable: true, ..primal.clone() });
        *self.shadows.entry(of).or_insert_with(new)
    }

    /// The same place in the shadow of its memory.
    pub fn shadow(&mut self, old: &Address) -> Address {
        Address { memory: self.shadow_memory(old.memory), ..self.address(old) }
    }

    fn extra_inputs(&self, number: usize) -> ViewInputs {
        ViewInputs { first: self.source.request.input_count + 2 * number, rank: 1 }
    }

    pub fn extra_len(&mut self, number: usize) -> Value {
        self.builder.input(self.extra_inputs(number).first, Scalar::I64, Interval::new(0, MAX_EXTENT as i128))
    }

    /// An element of a [`Role::Extra`].
    pub fn extra(&mut self, number: usize, ty: Scalar, index: Value) -> Address {
        let (view, builder) = (self.extra_inputs(number), &mut self.builder);
        let kind = MemoryKind::Global { buffer: 0, view: Some(view) };
        let new = || builder.memory(Memory::new(&"derivative".into(), kind, &Type::Scalar(ty), true));
        let memory = *self.extras.entry(number).or_insert_with(new);
        let stride = builder.input(view.first + 1, Scalar::I64, Interval::new(0, i64::MAX.into()));
        let index = builder.binary(Binary::Mul, index, stride);
        Address { memory, index, scale: 1, offset: 0, span: Span::default() }
    }

    fn float(&self, value: Value) -> Option<f64> {
        self.builder.graph.constant(value).map(|bits| self.builder.graph.ty(value).to_f64(bits))
    }

    /// A change times a slope, as [`Primitive::Scaled`] defines it, in the type `to`.
    pub fn scaled(&mut self, change: Value, term: &Term, to: Scalar) -> Value {
        let (slope, zero) = (term.slope, Algebra::constant(&mut self.builder, &term.slope, 0.0));
        let change = self.builder.cast(change, self.builder.graph.ty(slope));
        let is_plain = |number: f64| number.is_finite() && number != 0.0;
        let product = match self.builder.graph.op(slope) {
            _ if [change, slope].iter().any(|factor| self.float(*factor).is_some_and(is_plain)) => {
                self.builder.binary(Binary::Mul, change, slope)
            }
            Op::Select(test, a, b) if matches!((self.float(a), self.float(b)), (Some(1.0), Some(0.0))) => {
                self.builder.select(test, change, zero)
            }
            Op::Select(test, a, b) if matches!((self.float(a), self.float(b)), (Some(0.0), Some(1.0))) => {
                self.builder.select(test, zero, change)
            }
            _ => {
                let builder = &mut self.builder;
                let [first, second] = [change, slope].map(|factor| builder.compare(Compare::Eq, factor, zero));
                let (is_zero, plain) = (builder.or(first, second), builder.binary(Binary::Mul, change, slope));
                let product = builder.select(is_zero, zero, plain);
                match self.source.request.keeps_rules() {
                    true => builder.with_slopes(product, [(change, slope), (slope, change)]),
                    false => product,
                }
            }
        };
        self.builder.cast(product, to)
    }

    /// The terms of the derivative of a pure value, for its active operands.
    pub fn terms(&mut self, old: Value) -> Vec<Term> {
        let (source, y) = (self.source, self.value(old));
        let op = source.kernel.graph.op(old);
        let args: Vec<Value> = op.operands().map(|operand| self.value(operand)).collect();
        let builder = &mut self.builder;
        let [one, zero, minus] = [1.0, 0.0, -1.0].map(|number| Algebra::constant(builder, &y, number));
        let mut slope_along = |number: usize| {
            let primitive = match (op, number) {
                (Op::Select(..), 1) => return Some(builder.select(args[0], one, zero)),
                (Op::Select(..), _) => return Some(builder.select(args[0], zero, one)),
                (Op::Slope(..), _) => return [one, args[2]].get(number).copied(),
                (Op::Unary(op, _), _) => Primitive::Unary(op),
                (Op::Binary(op, ..), _) => Primitive::Binary(op),
                (Op::Fma(..), _) => Primitive::Fma,
                (Op::Cast(_), _) => Primitive::Cast,
                (Op::Approximate(Approximation::Sqrt, _), _) => Primitive::Unary(Unary::Sqrt),
                (Op::Approximate(kind @ (Approximation::Reciprocal | Approximation::Rsqrt), _), _) => {
                    let half = Algebra::constant(builder, &y, 0.5);
                    let factors = if kind == Approximation::Rsqrt { [y, y, y, half] } else { [y, y, one, one] };
                    return Some(factors.into_iter().fold(minus, |all, it| builder.binary(Binary::Mul, all, it)));
                }
                _ => bug!("the slope of {op:?} is asked for"),
            };
            Some(slope(builder, primitive, &args, &y, number))
        };
        let active = op.operands().enumerate().filter(|(_, operand)| source.activity.has_value(*operand));
        active.filter_map(|(number, operand)| Some(Term { operand, slope: slope_along(number)? })).collect()
    }

    /// The kernel, with no dead code, and with only the buffers that it uses.
    pub fn finish(self, keeps_loads: bool) -> Result<Derived> {
        if self.source.request.cancel.load(Relaxed) {
            return Err(Cancellation::Interrupted.into());
        }
        let mut kernel = self.builder.finish(self.space, self.source.kernel.sites.clone());
        promote_locals(&mut kernel);
        remove_dead_code(&mut kernel, keeps_loads);
        let (accessed, written, mut roles) = (kernel.accessed_memories(), kernel.written_memories(), Vec::new());
        let mut buffers: Vec<_> = self.extras.iter().map(|(number, id)| (*id, Role::Extra(*number))).collect();
        for (id, memory) in (0..).map(MemoryId).zip(&self.source.kernel.memories) {
            buffers.extend(memory.buffer().map(|buffer| (id, Role::Primal(buffer))));
            buffers.extend(self.shadows.get(&id).copied().zip(memory.buffer().map(Role::Shadow)));
        }
        buffers.sort_by_key(|(id, _)| *id);
        for (id, role) in buffers {
            let memory = &mut kernel.memories[id.index()];
            match &mut memory.kind {
                MemoryKind::Global { buffer, .. } if accessed.contains(&id) => {
                    (*buffer, memory.writable) = (roles.len(), written.contains(&id));
                    roles.push(role);
                }
                unused => *unused = MemoryKind::Local(0),
            }
        }
        watch_inputs(&mut kernel);
        Ok(Derived { kernel, roles })
    }
}
