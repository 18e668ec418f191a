//! Statements: all that is not a pure value.

use super::{MemoryId, SiteId, Value};
use crate::diagnostic::{Span, with_stack};
use crate::types::arithmetic::Atomic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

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

/// `index` runs from `start` in steps of `step`, which is positive, while it is below `end`. All four are `i64`s, or
/// all `i32`s. In a legal kernel no loop is `inclusive`, and `index + step` never overflows.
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
    /// Relaxed. `result` is the old value, and `expected` matters to a compare-and-swap alone.
    Atomic {
        result: Value,
        op: Atomic,
        at: Address,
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

    /// Ends this thread, and soon the launch.
    Fault(Report),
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

    // For the uniformity check. No legal kernel has these.
    /// The scope must reach it together, with the same value.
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
            Stmt::Load(value, at) => Stmt::Load(value, at),
            Stmt::Store(at, value) => Stmt::Store(at, value),
            Stmt::Atomic { result, op, at, operand, expected } => Stmt::Atomic { result, op, at, operand, expected },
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

impl Stmt {
    /// The value that it defines. A `For`'s index exists only in its body.
    pub fn result(&self) -> Option<Value> {
        match self {
            Stmt::Let(result) | Stmt::Get(result, _) | Stmt::Load(result, _) => Some(*result),
            Stmt::Atomic { result, .. } | Stmt::Shuffle { result, .. } => Some(*result),
            Stmt::Ballot { result, .. } | Stmt::Uniform { result, .. } => Some(*result),
            Stmt::For(counted) => Some(counted.index),
            _ => None,
        }
    }

    /// Visits the values that it uses itself, which leaves out a `Let`'s operands and the lists inside.
    pub fn each_use(&self, mut visit: impl FnMut(Value)) {
        match self {
            Stmt::Set(_, value) | Stmt::Require(_, value, _) | Stmt::Uniform { value, .. } => visit(*value),
            Stmt::If { test, .. } | Stmt::Ballot { test, .. } => visit(*test),
            Stmt::Load(_, at) => visit(at.index),
            Stmt::Store(at, value) => [at.index, *value].into_iter().for_each(visit),
            Stmt::Atomic { at, operand, expected, .. } => [at.index, *operand, *expected].into_iter().for_each(visit),
            Stmt::For(counted) => [counted.start, counted.end, counted.step].into_iter().for_each(visit),
            Stmt::Fault(report) | Stmt::Print(report) => report.args.iter().copied().for_each(visit),
            Stmt::Shuffle { value, lane, .. } => [*value, *lane].into_iter().for_each(visit),
            _ => {}
        }
    }

    pub fn address(&self) -> Option<&Address> {
        if let Stmt::Load(_, at) | Stmt::Store(at, _) | Stmt::Atomic { at, .. } = self { Some(at) } else { None }
    }

    /// The lists directly inside it.
    pub fn lists(&self) -> impl Iterator<Item = &Vec<Stmt>> {
        match self {
            Stmt::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Stmt::Block(_, body) | Stmt::Loop(body) => [Some(body), None],
            Stmt::For(counted) => [Some(&counted.body), None],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    }

    pub fn lists_mut(&mut self) -> impl Iterator<Item = &mut Vec<Stmt>> {
        match self {
            Stmt::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Stmt::Block(_, body) | Stmt::Loop(body) => [Some(body), None],
            Stmt::For(counted) => [Some(&mut counted.body), None],
            _ => [None, None],
        }
        .into_iter()
        .flatten()
    }

    /// Whether it, or any statement inside it, is one that `wanted` accepts.
    pub fn contains(&self, wanted: &impl Fn(&Stmt) -> bool) -> bool {
        wanted(self) || self.lists().flatten().any(|inner| with_stack(|| inner.contains(wanted)))
    }

    pub fn is_loop(&self) -> bool {
        matches!(self, Stmt::Loop(_) | Stmt::For(_))
    }

    /// Whether several threads must reach it together.
    pub fn is_collective(&self) -> bool {
        matches!(self, Stmt::Barrier(..) | Stmt::Shuffle { .. } | Stmt::Ballot { .. })
    }

    /// Whether it is a branch whose only arm ends in a fault, as a check is.
    pub fn is_guard(&self) -> bool {
        matches!(self, Stmt::If { then, otherwise, .. } if otherwise.is_empty() && matches!(then.last(), Some(Stmt::Fault(_))))
    }

    /// Of a check: the value that is true when it fails, and what is reported.
    pub fn as_check(&self) -> Option<(Value, &Report)> {
        let Stmt::If { test, then, otherwise, .. } = self else { return None };
        let (Stmt::Fault(report), before) = then.split_last()? else { return None };
        (otherwise.is_empty() && before.iter().all(|own| matches!(own, Stmt::Let(_) | Stmt::Get(..))))
            .then_some((*test, report))
    }
}
