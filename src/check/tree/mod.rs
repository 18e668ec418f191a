//! The typed tree: one [`Body`] for each function, kernel or script, with every name and type resolved.

mod visit;

use super::Instance;
use super::native::Native;
use crate::diagnostic::{OrBug, Span};
use crate::types::Type;
use crate::types::arithmetic::{Binary, Compare, Unary};
use crate::types::format::Template;
use std::borrow::Cow;
use std::sync::{Arc, Weak};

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
    /// The most points that a GPU's thread runs, if `#[points]` says.
    pub points: Option<usize>,
    /// Its types depend on `const` parameters, so it runs only as specialised for their values.
    pub dependent: bool,
    /// Its first block operation or `shared` variable, not counting those in closures.
    pub block_only: Option<Span>,
}

/// All of `kernel k(a: &[f32; n]) for i in 0..n` but the name.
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
    /// The first `n` in `a: &[T; n]`.
    Binds(LocalId),
    /// The `n + 1` in `b: &[T; n + 1]`.
    Equals(ExprId),
}

/// `for i in 0..n`, or `blocks b in 0..n threads t in 0..32`.
pub struct Space {
    pub axes: Vec<(LocalId, Range)>,
    /// Empty for a flat kernel.
    pub threads: Vec<(LocalId, i64)>,
}

pub struct Local {
    pub name: Arc<str>,
    pub ty: Type,
    pub mutable: bool,
    /// A closure's capture, or a variable of an earlier input. Its number falls in the range of the block that first
    /// uses it, but it does not end with that block.
    pub is_from_outside: bool,
}

pub struct Callee {
    pub(super) target: CallTarget,
    /// Whether the call leads to the body that makes it.
    pub is_caller: bool,
    pub span: Span,
    pub in_closure: bool,
    /// In an element-wise call, how many levels of fixed array each parameter has.
    pub param_depths: Vec<usize>,
}

pub(super) enum CallTarget {
    Owned(Arc<Instance>),
    /// The call closes a cycle, which would never be freed if it were owned. The checker's cache owns the instance.
    Recursive(Weak<Instance>),
}

impl Callee {
    #[inline]
    pub fn instance(&self) -> Cow<'_, Arc<Instance>> {
        match &self.target {
            CallTarget::Owned(instance) => Cow::Borrowed(instance),
            CallTarget::Recursive(instance) => Cow::Owned(instance.upgrade().or_bug("a freed function is called")),
        }
    }
}

/// While a body is being checked, `T` is a type that may still have unknown parts.
#[derive(Clone)]
pub struct Expr<T = Type> {
    pub kind: Kind,
    pub ty: T,
    pub span: Span,
}

/// `start..end step step`, or `start..=end`. Only in a slice may a bound be left out.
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

#[derive(Clone)]
pub enum Pattern {
    Ignore,
    Bind(LocalId),
    /// Some of the fields or elements of a value, by their numbers.
    Parts(Vec<(usize, Pattern)>),
}

/// What is applied to each scalar of fixed arrays or arrays.
#[derive(Clone, Copy)]
pub enum Operation {
    Unary(Unary),
    Binary(Binary),
    /// Of whole elements, which may be fixed arrays.
    Compare(Compare),
    Cast,
    Call(CalleeId),
    Native(Native),
}

#[derive(Clone)]
pub struct Closure {
    pub params: Vec<Pattern>,
    /// Each local of the closure that is a copy of something outside it, or a `&mut` of what it writes.
    pub captures: Vec<(LocalId, ExprId)>,
    pub body: ExprId,
    /// It was written as the name of a function, as in `map(a, sqrt)`, and `body` calls that.
    pub forwards: bool,
}

#[derive(Clone)]
pub struct Message {
    pub template: Arc<Template>,
    pub args: Vec<ExprId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// `print`
    Line,
    /// `write`
    Unended,
    /// `eprint`
    ErrorLine,
}

// With a tag of its own, the interpreter tells the kind by one load.
#[repr(u8)]
#[derive(Clone)]
pub enum Kind {
    /// `1.5`, `true`, or a scalar `const`, in canonical form.
    Scalar(u64),
    /// Any other plain constant.
    Bytes(Arc<[u8]>),
    /// `"text"`
    Str(Arc<String>),

    // Places.
    /// `x`
    Local(LocalId),
    /// `*x`, or just `x` where that is a borrow.
    Deref(ExprId),
    /// The `f()` in `f().x`: a value kept in a hidden local, so that it has an address.
    Temporary(LocalId, ExprId),
    /// `p.mass` or `t.0`
    Field(ExprId, usize),
    /// `v[i]`, of a fixed array.
    Index(ExprId, ExprId),
    /// `a[i, j]`, of an array, a view or a list.
    Element(ExprId, Vec<ExprId>),

    // Borrows and views.
    /// `&x` or `&mut x`
    Borrow(ExprId),
    /// The `v` in `len(v)`: a view of the fixed array at a place.
    ViewOf(ExprId),
    /// `a[i, 2..5]`. With no subscripts, `&a`.
    Slice(ExprId, Vec<Subscript>),
    /// `a.mass` or `a.x`: one part of each element.
    FieldView(ExprId, usize),
    /// A view where an `Array` is expected.
    ToArray(ExprId),
    /// `shared(len)`
    SharedSize(ExprId),

    /// `(a, b)`, `[a, b]` or `P { y: a, ..base }`: each part with its number, in the order written, and the base.
    /// An enum lists its tag and its variant's fields, and the others are zero.
    Aggregate(Vec<(usize, ExprId)>, Option<ExprId>),
    /// The tag of the enum at a place. It is a fault if that is out of range.
    Tag(ExprId),
    /// `a + b + c`, of texts.
    Join(Vec<ExprId>),
    /// `[x; N]`
    Repeat(ExprId),
    /// `-x` or `!x`, of a scalar.
    Unary(Unary, ExprId),
    /// `x + y`, of scalars.
    Binary(Binary, ExprId, ExprId),
    /// `x < y` of scalars or texts, or `==` and `!=` of whole values.
    Compare(Compare, ExprId, ExprId),
    /// `x as T`, of a scalar.
    Cast(ExprId),
    /// `a + 1` or `sqrt(a)`, where an operand is a fixed array, an array or a view.
    Elementwise(Operation, Vec<ExprId>),

    /// `f(x)`, of a function or a kernel.
    Call(CalleeId, Vec<ExprId>),
    /// `zeros::<f32>(n)`. The callee gives the generic arguments.
    Native(Native, CalleeId, Vec<ExprId>),
    /// `f(x)`, where `f` is a parameter.
    CallValue(ExprId, Vec<ExprId>),
    /// `|x| x + y`
    Closure(Box<Closure>),
    /// `print("{x}")`
    Print(Output, Message),
    /// `format("{x}")`
    Format(Message),
    /// `assert(c, "{x}")`. The message is evaluated only on failure.
    Assert(ExprId, Option<Message>),

    /// `let (a, b) = e;`
    Let(Pattern, ExprId),
    /// `param n = e;`: a `let` that the caller of the script may have given a value.
    Param(LocalId, ExprId),
    /// `shared x: T;`
    Shared(LocalId),
    /// `x = e` or `x += e`
    Assign {
        target: ExprId,
        op: Option<Binary>,
        value: ExprId,
    },
    /// `a[..] = e` or `a += e`: an assignment to every element of an array or view.
    Fill {
        target: ExprId,
        op: Option<Binary>,
        value: ExprId,
    },
    /// `{ s; e }`. `locals` is the range of those declared inside, which end with it.
    Block {
        statements: Vec<ExprId>,
        value: Option<ExprId>,
        locals: std::ops::Range<u32>,
    },
    /// `if c { a } else { b }`. `&&`, `||` and `match` become this too.
    If(ExprId, ExprId, Option<ExprId>),
    /// `loop { … }`. `while c { … }` becomes `loop { if c { … } else { break } }`.
    Loop(ExprId),
    /// `for i in 0..n, x in a { … }`
    For {
        clauses: Vec<(Pattern, Subscript)>,
        body: ExprId,
        unroll: bool,
    },
    /// `on device { … }`
    On(ExprId, ExprId),
    Break(Option<ExprId>),
    Continue,
    Return(Option<ExprId>),
}

impl Closure {
    /// A variable from outside that it writes to.
    pub fn written_variable<'b>(&self, body: &'b Body) -> Option<&'b Local> {
        self.captures.iter().map(|(local, _)| body.local(*local)).find(|local| local.ty.is_writable())
    }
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

    /// The function or kernel that a call names.
    #[inline]
    pub fn instance(&self, id: CalleeId) -> Cow<'_, Arc<Instance>> {
        self.callees[id.0 as usize].instance()
    }

    pub(super) fn all_callees(&self) -> impl DoubleEndedIterator<Item = Arc<Instance>> {
        self.callees.iter().map(|callee| callee.instance().into_owned())
    }

    /// Whether `op` must be applied to each element of a `ty` that is, or is a part of, its operand number `index`.
    /// A function that takes `[f32; 2]` is applied to each element of a `[f32; 5, 2]`, but not of a `[f32; 2]`.
    pub fn lifts(&self, op: Operation, index: usize, ty: &Type) -> bool {
        match op {
            Operation::Call(callee) => ty.fixed_depth() > self.callees[callee.0 as usize].param_depths[index],
            Operation::Compare(_) => false,
            Operation::Unary(_) | Operation::Binary(_) | Operation::Cast | Operation::Native(_) => ty.fixed_depth() > 0,
        }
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
