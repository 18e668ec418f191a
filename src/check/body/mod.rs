//! Checks one function, kernel, script or constant, building its typed tree.

mod arguments;
mod calls;
mod closures;
mod constants;
mod control;
mod finish;
mod items;
mod messages;
mod names;
mod operators;
mod places;
mod signature;
mod statements;
mod type_exprs;
mod values;

pub use constants::Constant;

use super::infer::{Class, Head, Inference, Ty};
use super::tree::{ExprId, Kind, LocalId};
use super::{ModuleId, Program};
use crate::diagnostic::{Diagnostic, Span, with_stack};
use crate::syntax::ast::{self, ExprKind};
use crate::types::arithmetic::Unary;
use finish::{Deferred, PendingCall};
use names::Scopes;
use std::sync::Arc;

const MAX_NESTING: usize = 10_000;

struct Node {
    kind: Kind,
    ty: Ty,
    span: Span,
}

struct DraftLocal {
    name: Arc<str>,
    ty: Ty,
    mutable: bool,
    is_from_outside: bool,
    span: Span,
}

/// A body whose types are still being inferred.
#[derive(Default)]
struct Draft {
    /// How many constant expressions enclose it.
    level: usize,
    nodes: Vec<Node>,
    locals: Vec<DraftLocal>,
    calls: Vec<PendingCall>,
    deferred: Vec<(ExprId, Deferred)>,
    loops: Vec<control::Loop>,
    closures: Vec<closures::OpenClosure>,
    /// The type that `return` gives, where it is allowed.
    result: Option<Ty>,
    block_only: Option<Span>,
    /// It reads a `const` parameter whose value is not known yet.
    reads_unknown: bool,
}

pub struct Checker<'p> {
    program: &'p mut Program,
    module: ModuleId,
    /// The user's code to blame for instances asked for from inside the library.
    origin: Span,
    generic_depth: usize,
    infer: Inference,
    scopes: Scopes,
    draft: Draft,
    nesting: usize,
    dependent: bool,
    globals: Option<super::Globals<'p>>,
    imported: Vec<LocalId>,
}

impl<'p> Checker<'p> {
    pub fn new(program: &'p mut Program, module: ModuleId, origin: Span, generic_depth: usize) -> Self {
        let (infer, scopes, draft, imported) = Default::default();
        Checker {
            program,
            module,
            origin,
            generic_depth,
            infer,
            scopes,
            draft,
            nesting: 0,
            dependent: false,
            globals: None,
            imported,
        }
    }

    fn node(&self, id: ExprId) -> &Node {
        &self.draft.nodes[id.0 as usize]
    }

    fn node_mut(&mut self, id: ExprId) -> &mut Node {
        &mut self.draft.nodes[id.0 as usize]
    }

    fn ty(&self, id: ExprId) -> Ty {
        self.infer.shallow(&self.node(id).ty)
    }

    fn span(&self, id: ExprId) -> Span {
        self.node(id).span
    }

    fn add(&mut self, kind: Kind, ty: Ty, span: Span) -> ExprId {
        self.draft.nodes.push(Node { kind, ty, span });
        ExprId(self.draft.nodes.len() as u32 - 1)
    }

    fn report(&mut self, error: Diagnostic) {
        self.program.errors.push(error);
    }

    fn refuse(&mut self, span: Span, message: impl Into<String>) {
        self.report(Diagnostic::refusal(span, message));
    }

    /// Stands for an expression whose error has been reported.
    fn poison(&mut self, span: Span) -> ExprId {
        self.add(Kind::Scalar(0), Ty::error(), span)
    }

    fn fail(&mut self, error: Diagnostic) -> ExprId {
        let span = error.span.unwrap_or(self.origin);
        self.report(error);
        self.poison(span)
    }

    fn fail_at(&mut self, span: Span, message: impl Into<String>) -> ExprId {
        self.fail(Diagnostic::refusal(span, message))
    }

    fn is_poisoned(&self, ty: &Ty) -> bool {
        self.infer.any(ty, &|part| part.is(&Head::Error))
    }

    /// Refuses `id` for its type, which `message` shows where it has `{}`, unless that type is an earlier error's.
    fn wrong_type(&mut self, id: ExprId, message: &str) -> ExprId {
        let (ty, span) = (self.ty(id), self.span(id));
        if self.infer.class(&ty) == Some(Class::Any) {
            self.report(Diagnostic::refusal(span, "the type of this must be known here").help("give it a type"));
        } else if !self.is_poisoned(&ty) {
            self.refuse(span, message.replace("{}", &format!("`{}`", self.infer.show(&ty))));
        }
        self.poison(span)
    }

    fn mismatch(&mut self, span: Span, expected: &Ty, found: &Ty) {
        if self.is_poisoned(expected) || self.is_poisoned(found) {
            return;
        }
        let is_number = |checker: &mut Self, ty: &Ty| {
            checker.infer.class(ty) != Some(Class::Any) && checker.infer.narrow(ty, Class::Number)
        };
        let (wanted, got) = (self.infer.show(expected), self.infer.show(found));
        let error = Diagnostic::refusal(span, format!("expected `{wanted}`, found `{got}`"));
        let error = if wanted == got {
            error.note("these are two types of one name: one was redefined, or comes from another file")
        } else if self.infer.class(found) == Some(Class::Integer) && wanted.contains('f') {
            error.help("`/` between integer literals is integer division, and indices are integers: write a float, such as `1.0 / 2.0`")
        } else if is_number(self, expected) && is_number(self, found) && !wanted.starts_with('{') {
            error.help(format!("nothing converts by itself: write `as {wanted}`"))
        } else {
            error
        };
        self.report(error);
        // What is still unknown in either would only give more errors.
        self.infer.unify(expected, &Ty::error());
        self.infer.unify(found, &Ty::error());
    }

    fn expect(&mut self, id: ExprId, expected: &Ty) {
        let found = self.ty(id);
        if !found.is(&Head::Never) && !self.infer.unify(expected, &found) {
            self.mismatch(self.span(id), expected, &found);
        }
    }

    fn expr_of(&mut self, expr: &ast::Expr, expected: &Ty) -> ExprId {
        let id = self.expr(expr);
        self.coerce(id, expected)
    }

    fn integer(&mut self, expr: &ast::Expr) -> ExprId {
        let id = self.expr(expr);
        self.require_integer(id)
    }

    fn require_integer(&mut self, id: ExprId) -> ExprId {
        if self.infer.narrow(&self.ty(id), Class::Integer) {
            id
        } else {
            self.wrong_type(id, "expected an integer, found {}")
        }
    }

    /// An integer of any type, as an `i64`.
    fn count(&mut self, id: ExprId) -> ExprId {
        let id = self.require_integer(id);
        self.add(Kind::Cast(id), Ty::i64(), self.span(id))
    }

    /// Runs `check` one level deeper, or gives `None` past the limit.
    fn nested<T>(&mut self, span: Span, check: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.nesting >= MAX_NESTING {
            self.refuse(Span { end: span.start, ..span }, format!("this nests more than {MAX_NESTING} deep"));
            return None;
        }
        self.nesting += 1;
        let checked = with_stack(|| check(self));
        self.nesting -= 1;
        Some(checked)
    }

    fn expr(&mut self, expr: &ast::Expr) -> ExprId {
        match self.nested(expr.span, |checker| checker.expr_kind(expr)) {
            Some(id) if self.infer.is_bounded(&self.node(id).ty) => id,
            Some(_) => self.fail_at(expr.span, "the type of this is too complex"),
            None => self.poison(expr.span),
        }
    }

    fn expr_kind(&mut self, expr: &ast::Expr) -> ExprId {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Number(number, suffix) => self.number(number, *suffix, false, span),
            ExprKind::Bool(value) => self.add(Kind::Scalar((*value).into()), Ty::bool(), span),
            ExprKind::Str(text) => self.add(Kind::Str(text.clone()), Ty::str(), span),
            ExprKind::Path(path) => self.path(path, span),
            ExprKind::Tuple(parts) => self.tuple(parts, span),
            ExprKind::List(elements) => self.list(elements, span),
            ExprKind::Repeat(value, lens) => self.repeat(value, lens, span),
            ExprKind::Struct(path, fields, base) => self.struct_literal(path, fields, base.as_deref(), span),
            ExprKind::Neg(operand) => match &operand.kind {
                ExprKind::Number(number, suffix) => self.number(number, *suffix, true, span),
                _ => self.unary(Unary::Neg, operand, span),
            },
            ExprKind::Not(operand) => self.unary(Unary::Not, operand, span),
            ExprKind::Deref(operand) => self.explicit_deref(operand),
            ExprKind::Borrow { writable, place } => self.borrow(place, *writable, span),
            ExprKind::Binary(op, left, right) => self.binary(*op, left, right, span),
            ExprKind::Compare(op, left, right) => self.compare(*op, left, right, span),
            ExprKind::And(left, right) => self.short_circuit(left, right, false, span),
            ExprKind::Or(left, right) => self.short_circuit(left, right, true, span),
            ExprKind::Cast(value, ty) => self.cast(value, ty, span),
            ExprKind::Field(base, name) => self.field(base, name, span),
            ExprKind::Index(base, subscripts) => self.index(base, subscripts, span),
            ExprKind::Call { callee, args, method } => self.call(callee, args, *method, span),
            ExprKind::SharedSize(_) => {
                self.fail_at(span, "`shared(…)` is only the argument of a kernel's `&shared` parameter")
            }
            ExprKind::Closure(..) => {
                self.fail_at(span, "a closure is written where a function is expected, as an argument")
            }
            ExprKind::Assign(op, target, value) => self.assign(*op, target, value, span),
            ExprKind::Block(statements) => self.block(statements, span),
            ExprKind::If(test, then, otherwise) => self.branch(test, then, otherwise.as_deref(), span),
            ExprKind::While(test, body) => self.while_loop(test, body, span),
            ExprKind::Loop(body) => self.endless_loop(body, span),
            ExprKind::For { attributes, clauses, body } => self.for_loop(attributes, clauses, body, span),
            ExprKind::On(target, body) => self.on(target, body, span),
            ExprKind::Break(value) => self.break_out(value.as_deref(), span),
            ExprKind::Continue => self.continue_on(span),
            ExprKind::Return(value) => self.return_from(value.as_deref(), span),
        }
    }
}
