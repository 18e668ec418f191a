//! A walk over the syntax tree, in the order of the source.

use super::ast::*;
use crate::diagnostic::with_stack;

/// Each method walks the parts of a node. One that is replaced may go on with the matching `walk_` function.
pub trait Visitor: Sized {
    fn expr(&mut self, expr: &Expr);

    fn item(&mut self, item: &Item);

    fn ty(&mut self, ty: &TypeExpr) {
        walk_type(self, ty);
    }

    fn pattern(&mut self, pattern: &Pattern) {
        walk_pattern(self, pattern);
    }

    fn path(&mut self, path: &Path) {
        walk_path(self, path);
    }

    fn range(&mut self, range: &Range) {
        walk_range(self, range);
    }

    fn statement(&mut self, statement: &Stmt) {
        walk_statement(self, statement);
    }

    fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) {
        exprs.into_iter().for_each(|expr| with_stack(|| self.expr(expr)));
    }

    fn types<'t>(&mut self, types: impl IntoIterator<Item = &'t TypeExpr>) {
        types.into_iter().for_each(|ty| with_stack(|| self.ty(ty)));
    }

    fn patterns<'p>(&mut self, patterns: impl IntoIterator<Item = &'p Pattern>) {
        patterns.into_iter().for_each(|pattern| with_stack(|| self.pattern(pattern)));
    }

    fn subscript(&mut self, subscript: &Subscript) {
        match subscript {
            Subscript::At(index) => self.exprs([index]),
            Subscript::Range(range) => self.range(range),
        }
    }
}

pub fn walk_path(visitor: &mut impl Visitor, path: &Path) {
    path.prefix.iter().for_each(|prefix| walk_path(visitor, prefix));
    visitor.types(&path.generics);
}

pub fn walk_range(visitor: &mut impl Visitor, range: &Range) {
    visitor.exprs([&range.start, &range.end, &range.step].into_iter().flatten());
}

pub fn walk_clauses<'c>(visitor: &mut impl Visitor, clauses: impl IntoIterator<Item = &'c Clause>) {
    for clause in clauses {
        visitor.patterns([&clause.pattern]);
        visitor.subscript(&clause.source);
    }
}

pub fn walk_type(visitor: &mut impl Visitor, ty: &TypeExpr) {
    match &ty.kind {
        TypeKind::Named(path) => visitor.path(path),
        TypeKind::Fixed(element, lens) | TypeKind::View(_, element, Extents::Listed(lens)) => {
            visitor.types([&**element]);
            visitor.exprs(lens);
        }
        TypeKind::View(_, inner, Extents::AnyRank) | TypeKind::Ref { target: inner, .. } => visitor.types([&**inner]),
        TypeKind::Tuple(parts) => visitor.types(parts),
        TypeKind::Function(params, result) => visitor.types(params.iter().chain(result.as_deref())),
        TypeKind::Value(value) => visitor.exprs([&**value]),
    }
}

pub fn walk_pattern(visitor: &mut impl Visitor, pattern: &Pattern) {
    match &pattern.kind {
        PatternKind::Name { .. } | PatternKind::Rest => {}
        PatternKind::Value(value) => visitor.exprs([value]),
        PatternKind::Range(range) => visitor.range(range),
        PatternKind::Tuple(parts) | PatternKind::Fixed(parts) | PatternKind::Or(parts) => visitor.patterns(parts),
        PatternKind::Positional(path, parts) => {
            visitor.path(path);
            visitor.patterns(parts);
        }
        PatternKind::Struct { path, fields, .. } => {
            visitor.path(path);
            visitor.patterns(fields.iter().map(|(_, pattern)| pattern));
        }
    }
}

pub fn walk_statement(visitor: &mut impl Visitor, statement: &Stmt) {
    match statement {
        Stmt::Let { pattern, ty, value } => {
            visitor.patterns([pattern]);
            visitor.types(ty);
            visitor.exprs([value]);
        }
        Stmt::Param { ty, value, .. } => {
            visitor.types(ty);
            visitor.exprs([value]);
        }
        Stmt::Shared(_, ty) => visitor.types([ty]),
        Stmt::Expr { expr, .. } => visitor.exprs([expr]),
        Stmt::Item(item) => with_stack(|| visitor.item(item)),
        Stmt::Empty => {}
    }
}

pub fn walk_item(visitor: &mut impl Visitor, item: &Item) {
    match &item.kind {
        ItemKind::Function(Function { params, result, space, body }) => {
            for param in params {
                visitor.types([&param.ty]);
                visitor.exprs(&param.default);
            }
            visitor.types(result);
            walk_clauses(visitor, space.iter().flat_map(Space::clauses));
            visitor.exprs(body);
        }
        ItemKind::Struct(fields) => visitor.types(fields.iter().map(|(_, ty)| ty)),
        ItemKind::Enum(variants) => visitor.types(variants.iter().flat_map(|it| &it.fields).map(|(_, ty)| ty)),
        ItemKind::Impl(members) => members.iter().for_each(|member| visitor.item(member)),
        ItemKind::Alias(ty) => visitor.types([ty]),
        ItemKind::Const(ty, value) => {
            visitor.types(ty);
            visitor.exprs([value]);
        }
        ItemKind::Use { .. } => {}
        ItemKind::Test(body) => visitor.exprs([body]),
    }
}

pub fn walk_expr(visitor: &mut impl Visitor, expr: &Expr) {
    use ExprKind::*;
    match &expr.kind {
        Number(..) | Bool(_) | Str(_) | Continue => {}
        Path(path) => visitor.path(path),
        Tuple(parts) | List(parts) => visitor.exprs(parts),
        Repeat(value, lens) => visitor.exprs([&**value].into_iter().chain(lens)),
        Struct(path, fields, base) => {
            visitor.path(path);
            visitor.exprs(fields.iter().map(|(_, value)| value).chain(base.as_deref()));
        }
        Neg(one) | Not(one) | Deref(one) | Borrow { place: one, .. } | Field(one, _) | SharedSize(one) | Loop(one) => {
            visitor.exprs([&**one])
        }
        Binary(_, a, b) | Compare(_, a, b) | And(a, b) | Or(a, b) | Assign(_, a, b) | While(a, b) | On(a, b) => {
            visitor.exprs([&**a, b])
        }
        Cast(value, ty) => {
            visitor.exprs([&**value]);
            visitor.types([&**ty]);
        }
        Index(base, subscripts) => {
            visitor.exprs([&**base]);
            subscripts.iter().for_each(|subscript| visitor.subscript(subscript));
        }
        Call { callee, args, method } => {
            let (receiver, others) = args.split_at(usize::from(*method));
            visitor.exprs(receiver);
            visitor.path(callee);
            visitor.exprs(others);
        }
        Closure(closure) => {
            for (pattern, ty) in &closure.params {
                visitor.patterns([pattern]);
                visitor.types(ty);
            }
            visitor.types(&closure.result);
            visitor.exprs([&closure.body]);
        }
        Block(statements) => statements.iter().for_each(|statement| visitor.statement(statement)),
        If(test, then, otherwise) => visitor.exprs([&**test, then].into_iter().chain(otherwise.as_deref())),
        Fits(pattern, value) => {
            visitor.patterns([&**pattern]);
            visitor.exprs([&**value]);
        }
        Match(value, arms) => {
            visitor.exprs([&**value]);
            for arm in arms {
                visitor.patterns([&arm.pattern]);
                visitor.exprs(arm.guard.iter().chain([&arm.body]));
            }
        }
        For { clauses, body, .. } => {
            walk_clauses(visitor, clauses);
            visitor.exprs([&**body]);
        }
        Break(value) | Return(value) => visitor.exprs(value.as_deref()),
    }
}
