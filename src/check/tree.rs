//! The typed tree: one [`Body`] for each function, kernel or script, with every name and type resolved.

use super::Instance;
use super::native::Native;
use crate::diagnostic::Span;
use crate::types::Type;
use crate::types::arithmetic::{Binary, Compare, Unary};
use crate::types::format::Template;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ExprId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalId(pub u32);

/// An index into [`Body::callees`].
#[derive(Clone, Copy, Debug)]
pub struct CalleeId(pub u32);

pub struct Body {
    /// Unique in the process, so that caches can key on it.
    pub serial: u64,
    pub name: Arc<str>,
    pub span: Span,
    pub exprs: Vec<Expr>,
    pub locals: Vec<Local>,
    pub callees: Vec<Callee>,
    pub header: Header,
    pub root: ExprId,
    pub fast: bool,
    /// Its types depend on `const` parameters, so it runs only as specialised for their values.
    pub dependent: bool,
    /// The first thing outside a closure that only a block kernel can do.
    pub block_only: Option<Span>,
}

#[derive(Default)]
pub struct Header {
    pub params: Vec<Param>,
    /// Extents that bind a name come before those that must agree.
    pub extents: Vec<Extent>,
    pub space: Option<Space>,
    /// What a function returns. `None` for anything else.
    pub result: Option<Type>,
}

pub struct Param {
    pub local: LocalId,
    pub is_const: bool,
    /// `&shared [T; n]`
    pub is_shared: bool,
    /// `&[T; ..]`
    pub any_rank: bool,
}

pub struct Extent {
    pub param: usize,
    pub axis: usize,
    pub rule: ExtentRule,
}

pub enum ExtentRule {
    Binds(LocalId),
    Equals(ExprId),
}

pub struct Space {
    pub axes: Vec<(LocalId, Range)>,
    /// Empty for a flat kernel.
    pub threads: Vec<(LocalId, i64)>,
}

pub struct Local {
    pub name: Arc<str>,
    pub ty: Type,
    pub mutable: bool,
    /// A capture, or a variable of an earlier input. It is numbered where it is first used, and outlives that block.
    pub is_from_outside: bool,
}

pub struct Callee {
    pub instance: Arc<Instance>,
    pub span: Span,
    pub in_closure: bool,
}

pub struct Expr {
    pub kind: Kind,
    pub ty: Type,
    pub span: Span,
}

#[derive(Clone, Copy)]
pub struct Range {
    pub start: Option<ExprId>,
    pub end: Option<ExprId>,
    pub inclusive: bool,
    pub step: Option<ExprId>,
}

/// An index into one axis, or the source of a `for`.
#[derive(Clone, Copy)]
pub enum Subscript {
    At(ExprId),
    Range(Range),
}

pub enum Pattern {
    Ignore,
    Bind(LocalId),
    Tuple(Vec<Pattern>),
}

/// What is applied to each scalar of fixed arrays or arrays.
#[derive(Clone, Copy)]
pub enum Operation {
    Unary(Unary),
    Binary(Binary),
    Cast,
    Call(CalleeId),
    Native(Native),
}

pub struct Closure {
    pub params: Vec<Pattern>,
    /// Each local of the closure that is a copy of something outside it.
    pub captures: Vec<(LocalId, ExprId)>,
    pub body: ExprId,
    /// It stands for a named function, which `body` calls.
    pub forwards: bool,
}

pub struct Message {
    pub template: Arc<Template>,
    pub args: Vec<ExprId>,
}

pub enum Kind {
    Scalar(u64),
    /// Any other plain constant.
    Bytes(Arc<[u8]>),
    Str(Arc<str>),

    // Places.
    Local(LocalId),
    Deref(ExprId),
    /// A value kept in a hidden local, so that it can be borrowed.
    Temporary(LocalId, ExprId),
    Field(ExprId, usize),
    /// An element of a fixed array.
    Index(ExprId, ExprId),
    /// An element of an array or view.
    Element(ExprId, Vec<ExprId>),

    // Borrows and views.
    Borrow(ExprId),
    /// A view of the fixed array at a place.
    ViewOf(ExprId),
    Slice(ExprId, Vec<Subscript>),
    /// One field of each element.
    FieldView(ExprId, usize),
    /// A view where an `Array` is expected.
    ToArray(ExprId),
    SharedSize(ExprId),

    /// A tuple, struct or fixed array: its parts in the order written, and where the others come from.
    Aggregate(Vec<(usize, ExprId)>, Option<ExprId>),
    Repeat(ExprId),
    Unary(Unary, ExprId),
    Binary(Binary, ExprId, ExprId),
    /// Of scalars, or `==` and `!=` of whole values.
    Compare(Compare, ExprId, ExprId),
    Cast(ExprId),
    Elementwise(Operation, Vec<ExprId>),

    Call(CalleeId, Vec<ExprId>),
    /// The callee gives the generic arguments.
    Native(Native, CalleeId, Vec<ExprId>),
    CallValue(ExprId, Vec<ExprId>),
    Closure(Box<Closure>),
    Print(Message),
    Format(Message),
    /// The message is evaluated only on failure.
    Assert(ExprId, Option<Message>),

    Let(Pattern, ExprId),
    /// A `let` that the caller of the script may have given a value.
    Param(LocalId, ExprId),
    Shared(LocalId),
    Assign {
        target: ExprId,
        op: Option<Binary>,
        value: ExprId,
    },
    /// An assignment to every element of an array or view.
    Fill {
        target: ExprId,
        op: Option<Binary>,
        value: ExprId,
    },
    /// `locals` is the range of those declared inside, which end with it.
    Block {
        statements: Vec<ExprId>,
        value: Option<ExprId>,
        locals: std::ops::Range<u32>,
    },
    If(ExprId, ExprId, Option<ExprId>),
    Loop(ExprId),
    For {
        clauses: Vec<(Pattern, Subscript)>,
        body: ExprId,
        unroll: bool,
    },
    On(ExprId, ExprId),
    Break(Option<ExprId>),
    Continue,
    Return(Option<ExprId>),
}

impl Kind {
    pub fn is_place(&self) -> bool {
        use Kind::*;
        matches!(self, Local(_) | Deref(_) | Temporary(..) | Field(..) | Index(..) | Element(..))
    }
}

impl Body {
    #[inline]
    pub fn local(&self, id: LocalId) -> &Local {
        &self.locals[id.0 as usize]
    }

    #[inline]
    pub fn callee(&self, id: CalleeId) -> &Arc<Instance> {
        &self.callees[id.0 as usize].instance
    }

    pub fn closure(&self, id: ExprId) -> Option<&Closure> {
        if let Kind::Closure(closure) = &self[id].kind { Some(closure) } else { None }
    }
}

impl std::ops::Index<ExprId> for Body {
    type Output = Expr;
    #[inline]
    fn index(&self, id: ExprId) -> &Expr {
        &self.exprs[id.0 as usize]
    }
}
