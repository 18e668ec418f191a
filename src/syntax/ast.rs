//! The syntax tree.

use crate::diagnostic::{Span, with_stack};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};
use std::sync::Arc;

#[derive(Clone)]
pub struct Name {
    pub text: Arc<str>,
    pub span: Span,
}

/// `#[name]`, or `#[points(4)]`.
#[derive(Clone)]
pub struct Attribute {
    pub name: Name,
    pub points: Option<usize>,
}

/// `name`, `prefix::name`, and either with generic arguments. A prefix names an import or a type.
pub struct Path {
    pub prefix: Option<Arc<Path>>,
    pub name: Name,
    pub generics: Vec<TypeExpr>,
}

impl Path {
    pub fn bare(name: Name) -> Path {
        Path { prefix: None, name, generics: vec![] }
    }

    /// The name that it starts with.
    pub fn first(&self) -> &Name {
        self.prefix.as_ref().map_or(&self.name, |prefix| prefix.first())
    }

    /// The name, if it has no prefix and no generic arguments.
    pub fn as_bare(&self) -> Option<&Name> {
        (self.prefix.is_none() && self.generics.is_empty()).then_some(&self.name)
    }
}

pub struct TypeExpr {
    pub kind: TypeKind,
    pub span: Span,
}

/// `&[T]`, `&mut [T]` or `&shared [T]`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ViewMode {
    Read,
    Write,
    Shared,
}

pub enum TypeKind {
    Named(Path),
    /// `[T; M, N]`
    Fixed(Box<TypeExpr>, Vec<Expr>),
    Tuple(Vec<TypeExpr>),
    View(ViewMode, Box<TypeExpr>, Extents),
    Ref {
        writable: bool,
        target: Box<TypeExpr>,
    },
    Function(Vec<TypeExpr>, Option<Box<TypeExpr>>),
    /// A constant as a generic argument.
    Value(Box<Expr>),
}

pub enum Extents {
    /// `&[T]` lists none, and has rank 1.
    Listed(Vec<Expr>),
    /// `&[T; ..]`
    AnyRank,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Number {
    Int(u64),
    /// The digits, kept so that they are rounded only once.
    Float(Arc<str>),
}

pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

pub enum ExprKind {
    Number(Number, Option<Scalar>),
    Bool(bool),
    Str(Arc<str>),
    Path(Path),
    Tuple(Vec<Expr>),
    /// `[a, b]`
    List(Vec<Expr>),
    /// `[value; M, N]`
    Repeat(Box<Expr>, Vec<Expr>),
    /// `Name { field: value, ..base }`
    Struct(Path, Vec<(Name, Expr)>, Option<Box<Expr>>),
    Neg(Box<Expr>),
    Not(Box<Expr>),
    Deref(Box<Expr>),
    Borrow {
        writable: bool,
        place: Box<Expr>,
    },
    Binary(Binary, Box<Expr>, Box<Expr>),
    Compare(Compare, Box<Expr>, Box<Expr>),
    And(Box<Expr>, Box<Expr>),
    Or(Box<Expr>, Box<Expr>),
    Cast(Box<Expr>, Box<TypeExpr>),
    Field(Box<Expr>, Name),
    Index(Box<Expr>, Vec<Subscript>),
    /// With `method`, the first argument was written before a dot.
    Call {
        callee: Path,
        args: Vec<Expr>,
        method: bool,
    },
    /// `shared(len)`
    SharedSize(Box<Expr>),
    Closure(Box<Closure>),
    Assign(Option<Binary>, Box<Expr>, Box<Expr>),
    Block(Vec<Stmt>),
    If(Box<Expr>, Box<Expr>, Option<Box<Expr>>),
    /// `let pattern = value`, as the test of an `if` or a `while`.
    Fits(Box<Pattern>, Box<Expr>),
    Match(Box<Expr>, Vec<Arm>),
    While(Box<Expr>, Box<Expr>),
    Loop(Box<Expr>),
    For {
        attributes: Vec<Attribute>,
        clauses: Vec<Clause>,
        body: Box<Expr>,
    },
    /// `on device { … }`
    On(Box<Expr>, Box<Expr>),
    Break(Option<Box<Expr>>),
    Continue,
    Return(Option<Box<Expr>>),
}

impl Expr {
    pub fn bare_name(&self) -> Option<&Name> {
        if let ExprKind::Path(path) = &self.kind { path.as_bare() } else { None }
    }
}

// `1 + 1 + …` nests without brackets, so a tree can be deeper than the stack.
impl Drop for Expr {
    fn drop(&mut self) {
        with_stack(|| self.kind = ExprKind::Continue);
    }
}

impl Drop for TypeExpr {
    fn drop(&mut self) {
        with_stack(|| self.kind = TypeKind::Tuple(Vec::new()));
    }
}

pub struct Range {
    pub start: Option<Expr>,
    pub end: Option<Expr>,
    pub inclusive: bool,
    pub step: Option<Expr>,
    pub span: Span,
}

pub enum Subscript {
    At(Expr),
    Range(Box<Range>),
}

/// `pattern in source`
pub struct Clause {
    pub pattern: Pattern,
    pub source: Subscript,
}

pub struct Closure {
    pub params: Vec<(Pattern, Option<TypeExpr>)>,
    pub result: Option<TypeExpr>,
    pub body: Expr,
}

/// `pattern if guard => body`
pub struct Arm {
    pub pattern: Pattern,
    pub guard: Option<Expr>,
    pub body: Expr,
}

pub struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

pub enum PatternKind {
    /// It binds a variable, unless it is `_`. Where a pattern may fail, it can also name a constant or `None`.
    Name {
        name: Name,
        mutable: bool,
    },
    /// A literal, or a path to a constant or a variant.
    Value(Expr),
    Range(Box<Range>),
    /// The `..` in `[first, ..]`.
    Rest,
    Tuple(Vec<Pattern>),
    Fixed(Vec<Pattern>),
    /// `Some(x)`
    Positional(Path, Vec<Pattern>),
    /// `Name { field: pattern, .. }`
    Struct {
        path: Path,
        fields: Vec<(Name, Pattern)>,
        has_rest: bool,
    },
    Or(Vec<Pattern>),
}

impl Pattern {
    pub fn name(name: Name, mutable: bool) -> Pattern {
        Pattern { span: name.span, kind: PatternKind::Name { name, mutable } }
    }
}

pub enum Stmt {
    Let {
        pattern: Pattern,
        ty: Option<TypeExpr>,
        value: Expr,
    },
    Param {
        name: Name,
        ty: Option<TypeExpr>,
        value: Expr,
        span: Span,
    },
    Shared(Name, TypeExpr),
    /// The last statement of a block gives its value unless it is `ended` by a semicolon.
    Expr {
        expr: Expr,
        ended: bool,
    },
    Item(Arc<Item>),
    Empty,
}

impl Stmt {
    /// The variable that it declares, if it declares just one.
    pub fn variable(&self) -> Option<&Name> {
        if let Stmt::Let { pattern: Pattern { kind: PatternKind::Name { name, .. }, .. }, .. }
        | Stmt::Param { name, .. } = self
        {
            Some(name)
        } else {
            None
        }
    }
}

pub struct Item {
    /// A test's title, or an import's path.
    pub name: Name,
    pub attributes: Vec<Attribute>,
    pub generics: Vec<Generic>,
    pub kind: ItemKind,
    pub owner: Option<Arc<Owner>>,
    pub span: Span,
}

/// The `impl` that an item is a member of.
pub struct Owner {
    pub ty: TypeExpr,
    /// How many of a member's generics are those of the `impl`.
    pub generics: usize,
    /// `impl<T> Pair<T>`
    pub head: Span,
}

pub struct Variant {
    pub name: Name,
    /// The fields of `Matt(f32)` have no names.
    pub fields: Vec<(Option<Name>, TypeExpr)>,
}

#[derive(Clone)]
pub struct Generic {
    pub name: Name,
    pub is_const: bool,
    pub bound: Option<Name>,
}

pub enum ItemKind {
    Function(Function),
    Struct(Vec<(Name, TypeExpr)>),
    Enum(Vec<Variant>),
    Impl(Vec<Arc<Item>>),
    Alias(TypeExpr),
    Const(Option<TypeExpr>, Expr),
    Use { alias: Option<Name> },
    Test(Expr),
}

/// A function, or with a `space` a kernel. Only the library's native functions have no body.
pub struct Function {
    pub params: Vec<Param>,
    pub result: Option<TypeExpr>,
    pub space: Option<Space>,
    pub body: Option<Expr>,
}

pub struct Param {
    pub name: Name,
    pub is_const: bool,
    pub mutable: bool,
    pub ty: TypeExpr,
    pub default: Option<Expr>,
}

pub struct Space {
    /// The points of a flat kernel, or the blocks of a block kernel.
    pub axes: Vec<Clause>,
    pub threads: Option<Vec<Clause>>,
}

impl Space {
    pub fn clauses(&self) -> impl Iterator<Item = &Clause> {
        self.axes.iter().chain(self.threads.iter().flatten())
    }
}
