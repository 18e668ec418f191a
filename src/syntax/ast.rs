//! The syntax tree.

use crate::diagnostic::{Span, with_stack};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Name {
    pub text: Arc<str>,
    pub span: Span,
}

/// `name`, `prefix::name`, and either with generic arguments.
#[derive(Debug)]
pub struct Path {
    pub prefix: Option<Name>,
    pub name: Name,
    pub generics: Vec<TypeExpr>,
}

impl Path {
    pub fn bare(name: Name) -> Path {
        Path { prefix: None, name, generics: vec![] }
    }

    /// The name, if it has no prefix and no generic arguments.
    pub fn as_bare(&self) -> Option<&Name> {
        (self.prefix.is_none() && self.generics.is_empty()).then_some(&self.name)
    }
}

#[derive(Debug)]
pub struct TypeExpr {
    pub kind: TypeKind,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Shared,
}

#[derive(Debug)]
pub enum TypeKind {
    Named(Path),
    Fixed(Box<TypeExpr>, Vec<Expr>),
    Tuple(Vec<TypeExpr>),
    View(Access, Box<TypeExpr>, Extents),
    Ref {
        writable: bool,
        target: Box<TypeExpr>,
    },
    Function(Vec<TypeExpr>, Option<Box<TypeExpr>>),
    /// A constant as a generic argument.
    Value(Box<Expr>),
}

#[derive(Debug)]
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

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Debug)]
pub enum ExprKind {
    Number(Number, Option<Scalar>),
    Bool(bool),
    Str(Arc<str>),
    Path(Path),
    Tuple(Vec<Expr>),
    List(Vec<Expr>),
    Repeat(Box<Expr>, Vec<Expr>),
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
    SharedSize(Box<Expr>),
    Closure(Vec<(Pattern, Option<TypeExpr>)>, Box<Expr>),
    Assign(Option<Binary>, Box<Expr>, Box<Expr>),
    Block(Vec<Stmt>),
    If(Box<Expr>, Box<Expr>, Option<Box<Expr>>),
    While(Box<Expr>, Box<Expr>),
    Loop(Box<Expr>),
    For {
        attributes: Vec<Name>,
        clauses: Vec<Clause>,
        body: Box<Expr>,
    },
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

#[derive(Debug)]
pub struct Range {
    pub start: Option<Expr>,
    pub end: Option<Expr>,
    pub inclusive: bool,
    pub step: Option<Expr>,
    pub span: Span,
}

#[derive(Debug)]
pub enum Subscript {
    At(Expr),
    Range(Box<Range>),
}

/// `pattern in source`
#[derive(Debug)]
pub struct Clause {
    pub pattern: Pattern,
    pub source: Subscript,
}

#[derive(Debug)]
pub enum Pattern {
    Name { name: Name, mutable: bool },
    Tuple(Vec<Pattern>, Span),
}

#[derive(Debug)]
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

#[derive(Debug)]
pub struct Item {
    /// A test's title, or an import's path.
    pub name: Name,
    pub attributes: Vec<Name>,
    pub generics: Vec<Generic>,
    pub kind: ItemKind,
    pub span: Span,
}

#[derive(Debug)]
pub struct Generic {
    pub name: Name,
    pub is_const: bool,
    pub bound: Option<Name>,
}

#[derive(Debug)]
pub enum ItemKind {
    Function(Function),
    Struct(Vec<(Name, TypeExpr)>),
    Alias(TypeExpr),
    Const(Option<TypeExpr>, Expr),
    Use { alias: Option<Name> },
    Test(Expr),
}

/// A function, or with a `space` a kernel. Only the library's native functions have no body.
#[derive(Debug)]
pub struct Function {
    pub params: Vec<Param>,
    pub result: Option<TypeExpr>,
    pub space: Option<Space>,
    pub body: Option<Expr>,
}

#[derive(Debug)]
pub struct Param {
    pub name: Name,
    pub is_const: bool,
    pub mutable: bool,
    pub ty: TypeExpr,
}

#[derive(Debug)]
pub struct Space {
    /// The points of a flat kernel, or the blocks of a block kernel.
    pub axes: Vec<Clause>,
    pub threads: Option<Vec<Clause>>,
}
