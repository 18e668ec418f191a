//! Statements: the effects and the control flow of a kernel.

use super::{Graph, MemoryId, Product, SiteId, Sites, TileOp, Value};
use crate::diagnostic::{Span, with_stack};
use crate::types::arithmetic::Atomic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

impl Var {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A statement's identity, which lasts for as long as its kernel is borrowed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StmtId(usize);

impl StmtId {
    pub fn of(statement: &Stmt) -> StmtId {
        StmtId(std::ptr::from_ref(statement).addr())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub u32);

/// The byte `index * scale + offset` of a memory, which is aligned for the scalar there.
/// `index` is an `i64` or an `i32`, and the sum is taken in 64 bits.
#[derive(Clone, Copy)]
pub struct Address {
    pub memory: MemoryId,
    pub index: Value,
    pub scale: i64,
    pub offset: i64,
    pub span: Span,
}

/// The threads that act together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Block,
    Warp,
}

/// A counted loop. `index` runs from `start` in steps of `step` while it is below `end`, and never wraps. All four are
/// `i64`s, or all `i32`s. `step` is read as unsigned, and is not zero. In a legal kernel it is positive, no loop is
/// `inclusive`, and `index + step` does not overflow.
#[derive(Clone)]
pub struct For {
    pub index: Value,
    pub start: Value,
    pub end: Value,
    pub step: Value,
    pub inclusive: bool,
    /// The source asks for it to be unrolled.
    pub unroll: bool,
    pub body: Vec<Stmt>,
    pub span: Span,
}

impl For {
    /// A loop with no body yet. `Builder::begin_for` gives it its index.
    pub fn header(start: Value, end: Value, step: Value, span: Span) -> For {
        For { index: start, start, end, step, inclusive: false, unroll: false, body: vec![], span }
    }

    pub fn bounds(&self) -> [Value; 3] {
        [self.start, self.end, self.step]
    }
}

/// A message: where it comes from, and the scalars that it shows.
#[derive(Clone)]
pub struct Report {
    pub site: SiteId,
    pub args: Vec<Value>,
}

pub enum Stmt {
    /// Computes a pure value.
    Let(Value),
    Get(Value, Var),
    Set(Var, Value),
    /// A `bool` is one byte, and any but zero is true.
    Load(Value, Address),
    Store(Address, Value),
    /// A relaxed atomic operation. `result` is the old value, and only a compare-and-swap reads `expected`.
    Atomic {
        result: Value,
        op: Atomic,
        address: Address,
        operand: Value,
        expected: Value,
    },
    Fence,

    If {
        test: Value,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
        span: Span,
    },
    Block(Label, Vec<Stmt>),
    Break(Label, Span),
    Loop(Vec<Stmt>),
    For(Box<For>),

    /// Ends this thread. The rest of the launch stops soon after.
    Fault(Report),
    /// Reports a site and goes on. That prints a line, or is a fault that `keep_going_after_faults` has made.
    Print(Report),

    // All threads of the scope reach each of these together, unless one has faulted.
    Barrier(Scope, Span),
    /// `result` is the `value` of the lane whose number is `lane`, an `i32`, modulo 32.
    Shuffle {
        result: Value,
        value: Value,
        lane: Value,
        span: Span,
    },
    /// `result` is a `u32` with a bit for each lane.
    Ballot {
        result: Value,
        test: Value,
        span: Span,
    },
    /// One of the four results of the library's `_warp_product`, whose arguments' scalars are the `operands`. The four
    /// stand in order in one list, and only in code for a GPU.
    WarpProduct {
        result: Value,
        element: u8,
        operands: [Value; 7],
        span: Span,
    },
    Tiles(Box<TileOp>, Span),

    // These two are for the uniformity check, and no legal kernel has them.
    /// All threads of the scope must reach this together, with the same value.
    Require(Scope, Value, Span),
    /// `result` is `value`, which the library knows to be the same throughout the scope.
    Uniform {
        scope: Scope,
        result: Value,
        value: Value,
    },
}

// Statements may nest deeper than a small stack could follow, so cloning and dropping them grow it.
impl Clone for Stmt {
    fn clone(&self) -> Stmt {
        with_stack(|| match *self {
            Stmt::Let(value) => Stmt::Let(value),
            Stmt::Get(value, var) => Stmt::Get(value, var),
            Stmt::Set(var, value) => Stmt::Set(var, value),
            Stmt::Load(value, address) => Stmt::Load(value, address),
            Stmt::Store(address, value) => Stmt::Store(address, value),
            Stmt::Atomic { result, op, address, operand, expected } => {
                Stmt::Atomic { result, op, address, operand, expected }
            }
            Stmt::Fence => Stmt::Fence,
            Stmt::If { test, ref then, ref otherwise, span } => {
                Stmt::If { test, then: then.clone(), otherwise: otherwise.clone(), span }
            }
            Stmt::Block(label, ref body) => Stmt::Block(label, body.clone()),
            Stmt::Break(label, span) => Stmt::Break(label, span),
            Stmt::Loop(ref body) => Stmt::Loop(body.clone()),
            Stmt::For(ref counted) => Stmt::For(counted.clone()),
            Stmt::Fault(ref report) => Stmt::Fault(report.clone()),
            Stmt::Print(ref report) => Stmt::Print(report.clone()),
            Stmt::Barrier(scope, span) => Stmt::Barrier(scope, span),
            Stmt::Shuffle { result, value, lane, span } => Stmt::Shuffle { result, value, lane, span },
            Stmt::Ballot { result, test, span } => Stmt::Ballot { result, test, span },
            Stmt::WarpProduct { result, element, operands, span } => {
                Stmt::WarpProduct { result, element, operands, span }
            }
            Stmt::Tiles(ref op, span) => Stmt::Tiles(op.clone(), span),
            Stmt::Require(scope, value, span) => Stmt::Require(scope, value, span),
            Stmt::Uniform { scope, result, value } => Stmt::Uniform { scope, result, value },
        })
    }
}

impl Drop for Stmt {
    fn drop(&mut self) {
        self.lists_mut().for_each(|inner| with_stack(|| inner.clear()));
    }
}

/// Visits each statement at any depth, before those inside it.
pub fn each_statement<'s>(list: &'s [Stmt], visit: &mut impl FnMut(&'s Stmt)) {
    for statement in list {
        visit(statement);
        statement.lists().for_each(|inner| with_stack(|| each_statement(inner, visit)));
    }
}

/// Visits in the order of [`each_statement`], and removes the statements that `keep` refuses. It may also change them.
pub fn retain_statements(list: &mut Vec<Stmt>, keep: &mut impl FnMut(&mut Stmt) -> bool) {
    list.retain_mut(|statement| {
        let is_kept = keep(statement);
        statement.lists_mut().for_each(|inner| with_stack(|| retain_statements(inner, keep)));
        is_kept
    });
}

/// How many statements a list has at all depths.
pub fn count_statements(list: &[Stmt]) -> usize {
    let mut count = 0;
    each_statement(list, &mut |_| count += 1);
    count
}

/// A pattern for the statements that have no lists inside.
macro_rules! simple {
    () => {
        Stmt::Let(_)
            | Stmt::Get(..)
            | Stmt::Set(..)
            | Stmt::Load(..)
            | Stmt::Store(..)
            | Stmt::Atomic { .. }
            | Stmt::Fence
            | Stmt::Break(..)
            | Stmt::Fault(_)
            | Stmt::Print(_)
            | Stmt::Barrier(..)
            | Stmt::Shuffle { .. }
            | Stmt::Ballot { .. }
            | Stmt::WarpProduct { .. }
            | Stmt::Tiles(..)
            | Stmt::Require(..)
            | Stmt::Uniform { .. }
    };
}

impl Stmt {
    /// The value that it defines. A `For`'s index exists only in its body.
    pub fn result(&self) -> Option<Value> {
        match self {
            Stmt::Let(result) | Stmt::Get(result, _) | Stmt::Load(result, _) => Some(*result),
            Stmt::Atomic { result, .. } | Stmt::Shuffle { result, .. } => Some(*result),
            Stmt::Ballot { result, .. } | Stmt::Uniform { result, .. } => Some(*result),
            Stmt::WarpProduct { result, .. } => Some(*result),
            Stmt::For(counted) => Some(counted.index),
            Stmt::Set(..) | Stmt::Store(..) | Stmt::Fence | Stmt::If { .. } | Stmt::Block(..) | Stmt::Break(..) => None,
            Stmt::Loop(_) | Stmt::Fault(_) | Stmt::Print(_) | Stmt::Barrier(..) | Stmt::Require(..) => None,
            Stmt::Tiles(..) => None,
        }
    }

    /// Visits the values that it uses itself, which leaves out a `Let`'s operands and the lists inside.
    pub fn each_use(&self, mut visit: impl FnMut(Value)) {
        match self {
            Stmt::Set(_, value) | Stmt::Require(_, value, _) | Stmt::Uniform { value, .. } => visit(*value),
            Stmt::If { test, .. } | Stmt::Ballot { test, .. } => visit(*test),
            Stmt::Load(_, address) => visit(address.index),
            Stmt::Store(address, value) => [address.index, *value].into_iter().for_each(visit),
            Stmt::Atomic { address, operand, expected, .. } => {
                [address.index, *operand, *expected].into_iter().for_each(visit)
            }
            Stmt::For(counted) => counted.bounds().into_iter().for_each(visit),
            Stmt::Fault(report) | Stmt::Print(report) => report.args.iter().copied().for_each(visit),
            Stmt::WarpProduct { operands, .. } => operands.iter().copied().for_each(visit),
            Stmt::Tiles(op, _) => op.values().for_each(visit),
            Stmt::Shuffle { value, lane, .. } => [*value, *lane].into_iter().for_each(visit),
            Stmt::Let(_) | Stmt::Get(..) | Stmt::Fence | Stmt::Barrier(..) => {}
            Stmt::Block(..) | Stmt::Break(..) | Stmt::Loop(_) => {}
        }
    }

    /// Like [`Stmt::each_use`], but with a `Let`'s operands.
    pub fn each_operand(&self, graph: &Graph, visit: impl FnMut(Value)) {
        if let Stmt::Let(value) = self { graph.op(*value).operands().for_each(visit) } else { self.each_use(visit) }
    }

    /// All the memories that it reads or writes itself.
    pub fn memories(&self) -> impl Iterator<Item = MemoryId> {
        let op = if let Stmt::Tiles(op, _) = self { Some(op) } else { None };
        let of_tiles = op.into_iter().flat_map(|op| op.tiles().map(|tile| tile.memory).chain(op.fragments()));
        self.address().map(|address| address.memory).into_iter().chain(of_tiles)
    }

    /// The fault that it reports, whether or not the thread then goes on.
    pub fn fault(&self, sites: &Sites) -> Option<&Report> {
        let (Stmt::Fault(report) | Stmt::Print(report)) = self else { return None };
        sites.is_fault(report.site).then_some(report)
    }

    pub fn as_product(&self) -> Option<&Product> {
        if let Stmt::Tiles(op, _) = self
            && let TileOp::Product(product) = &**op
        {
            Some(product)
        } else {
            None
        }
    }

    /// Whether it is a product of tiles, or has one inside.
    pub fn multiplies_tiles(&self) -> bool {
        self.contains(&|statement| statement.as_product().is_some())
    }

    /// The scalar that it reads or writes.
    pub fn address(&self) -> Option<&Address> {
        match self {
            Stmt::Load(_, address) | Stmt::Store(address, _) | Stmt::Atomic { address, .. } => Some(address),
            Stmt::Let(_) | Stmt::Get(..) | Stmt::Set(..) | Stmt::Fence | Stmt::If { .. } | Stmt::Block(..) => None,
            Stmt::Break(..) | Stmt::Loop(_) | Stmt::For(_) | Stmt::Fault(_) | Stmt::Print(_) | Stmt::Barrier(..) => {
                None
            }
            Stmt::Shuffle { .. } | Stmt::Ballot { .. } | Stmt::WarpProduct { .. } | Stmt::Tiles(..) => None,
            Stmt::Require(..) | Stmt::Uniform { .. } => None,
        }
    }

    /// The memory that it may write, and whether other threads' writes may become visible at it.
    pub fn memory_effects(&self) -> (Option<MemoryId>, bool) {
        match self {
            Stmt::Store(address, _) => (Some(address.memory), false),
            Stmt::Atomic { address, .. } => (Some(address.memory), true),
            Stmt::Tiles(op, _) => (op.written(), true),
            Stmt::Fence | Stmt::Barrier(..) => (None, true),
            Stmt::Let(_) | Stmt::Get(..) | Stmt::Set(..) | Stmt::Load(..) | Stmt::If { .. } => (None, false),
            Stmt::Block(..) | Stmt::Break(..) | Stmt::Loop(_) | Stmt::For(_) | Stmt::Fault(_) => (None, false),
            Stmt::Print(_) | Stmt::Shuffle { .. } | Stmt::Ballot { .. } | Stmt::WarpProduct { .. } => (None, false),
            Stmt::Require(..) | Stmt::Uniform { .. } => (None, false),
        }
    }

    /// The lists directly inside it.
    pub fn lists(&self) -> impl Iterator<Item = &Vec<Stmt>> {
        let lists = match self {
            Stmt::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Stmt::Block(_, body) | Stmt::Loop(body) => [Some(body), None],
            Stmt::For(counted) => [Some(&counted.body), None],
            simple!() => [None, None],
        };
        lists.into_iter().flatten()
    }

    pub fn lists_mut(&mut self) -> impl Iterator<Item = &mut Vec<Stmt>> {
        let lists = match self {
            Stmt::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Stmt::Block(_, body) | Stmt::Loop(body) => [Some(body), None],
            Stmt::For(counted) => [Some(&mut counted.body), None],
            simple!() => [None, None],
        };
        lists.into_iter().flatten()
    }

    /// Whether it, or any statement inside it, is one that `wanted` accepts.
    pub fn contains(&self, wanted: &impl Fn(&Stmt) -> bool) -> bool {
        wanted(self) || self.lists().flatten().any(|inner| with_stack(|| inner.contains(wanted)))
    }

    /// Whether it has a break out of a block around it.
    pub fn may_leave(&self) -> bool {
        let (mut labels, mut leaves) = (rustc_hash::FxHashSet::default(), false);
        each_statement(std::slice::from_ref(self), &mut |inner| match inner {
            Stmt::Block(label, _) => _ = labels.insert(*label),
            Stmt::Break(label, _) => leaves |= !labels.contains(label),
            _ => {}
        });
        leaves
    }

    /// Whether it has lists inside.
    pub fn is_compound(&self) -> bool {
        self.lists().next().is_some()
    }

    pub fn is_loop(&self) -> bool {
        matches!(self, Stmt::Loop(_) | Stmt::For(_))
    }

    /// Whether several threads must reach it together.
    pub fn is_collective(&self) -> bool {
        matches!(
            self,
            Stmt::Barrier(..) | Stmt::Shuffle { .. } | Stmt::Ballot { .. } | Stmt::WarpProduct { .. } | Stmt::Tiles(..)
        )
    }

    /// Whether it is a branch whose only arm ends in a fault, as a check is.
    pub fn is_guard(&self) -> bool {
        matches!(self, Stmt::If { then, otherwise, .. } if otherwise.is_empty() && matches!(then.last(), Some(Stmt::Fault(_))))
    }

    /// If it is a check: the condition under which it fails, and what it then reports.
    pub fn as_check(&self) -> Option<(Value, &Report)> {
        let Stmt::If { test, then, otherwise, .. } = self else { return None };
        let (Stmt::Fault(report), before) = then.split_last()? else { return None };
        (otherwise.is_empty() && before.iter().all(|inner| matches!(inner, Stmt::Let(_) | Stmt::Get(..))))
            .then_some((*test, report))
    }
}
