//! Checks one function, kernel, script or constant, building its typed tree.

mod arguments;
mod calls;
mod closures;
mod constants;
mod control;
mod enums;
mod finish;
mod fused_reductions;
mod items;
mod matches;
mod members;
mod messages;
mod named_arguments;
mod names;
#[cfg(feature = "cli")]
mod notes;
mod operators;
mod overloaded_operators;
mod overloads;
mod patterns;
mod places;
mod rust_arguments;
mod selections;
mod signature;
mod statements;
mod type_exprs;
mod values;

pub use constants::Constant;
pub(super) use items::MAX_THREADS;
pub(super) use matches::MAX_ALTERNATIVES;
pub(super) use messages::FORMATTERS;
pub(super) use named_arguments::arranged;
#[cfg(feature = "cli")]
pub use notes::{Coverage, Notes};
#[cfg(feature = "cli")]
pub use overloaded_operators::OPERATOR_FUNCTIONS;

use super::errors::{CallError, StatementError, TypeError};
use super::infer::{Class, Head, Inference, Ty};
use super::tree::{Expr, ExprId, Kind, LocalId, Pattern};
use super::{Def, ModuleId, Program};
use crate::diagnostic::{Diagnostic, OrBug, Span, bug, with_stack};
use crate::syntax::ast::{self, ExprKind};
use crate::types::Scalar;
use crate::types::arithmetic::Unary;
use finish::{Obligation, PendingCall};
use names::Scopes;
use std::ops::Range;
use std::sync::Arc;

pub(super) const MAX_NESTING: usize = 10_000;

struct DraftLocal {
    name: Arc<str>,
    ty: Ty,
    mutable: bool,
    is_from_outside: bool,
    /// What to advise if it is read-only and the code writes to it.
    advice: Option<StatementError>,
    span: Span,
    /// A `let` or a pattern declares it, so it is probably a mistake if nothing reads it.
    must_be_read: bool,
}

/// A body whose types are still being inferred.
#[derive(Default)]
struct Draft {
    /// How many constant expressions enclose it.
    level: usize,
    nodes: Vec<Expr<Ty>>,
    /// Nodes as they were before a trial changed them.
    edits: Vec<(ExprId, Expr<Ty>)>,
    locals: Vec<DraftLocal>,
    calls: Vec<PendingCall>,
    obligations: Vec<(ExprId, Obligation)>,
    loops: Vec<control::Loop>,
    closures: Vec<closures::OpenClosure>,
    /// The type that `return` gives, where it is allowed.
    result: Option<Ty>,
    block_only: Option<Span>,
    /// It reads a `const` parameter whose value is not known yet.
    reads_unknown: bool,
    /// The division that has dropped a remainder in an untyped constant which it reads.
    truncation: Option<Span>,
    /// The branches that its generic arguments rule out, and that are not checked.
    skipped: Vec<Span>,
    /// How many times the code being checked stands in the tree, less one. A guard does once for each alternative.
    repeats: usize,
}

pub struct Checker<'p> {
    program: &'p mut Program,
    module: ModuleId,
    /// The item whose text is being checked, which depends on each name that is looked up.
    item: Option<Arc<str>>,
    /// The user's call that led here. Errors inside the library are shown there.
    origin: Span,
    generic_depth: usize,
    infer: Inference,
    scopes: Scopes,
    draft: Draft,
    nesting: usize,
    /// How many trials of a call enclose the code being checked.
    trials: usize,
    /// Whether a type has used a `const` parameter whose value is not known yet.
    dependent: bool,
    /// How many errors had been reported before it started.
    earlier_errors: usize,
    globals: Option<super::Globals<'p>>,
    /// The locals that stand for the variables of earlier inputs.
    imported: Vec<LocalId>,
}

impl<'p> Checker<'p> {
    /// A checker for code that is outside any item.
    pub fn new(program: &'p mut Program, module: ModuleId, origin: Span) -> Self {
        let (item, generic_depth, infer, scopes, draft, nesting, dependent, globals, imported) = Default::default();
        Checker {
            earlier_errors: program.errors.len(),
            program,
            module,
            item,
            origin,
            generic_depth,
            infer,
            scopes,
            draft,
            nesting,
            trials: 0,
            dependent,
            globals,
            imported,
        }
    }

    pub fn for_item(program: &'p mut Program, def: &Def, origin: Span, generic_depth: usize) -> Self {
        let item = (!def.is_test()).then(|| def.key.clone());
        Checker { item, generic_depth, ..Checker::new(program, def.module, origin) }
    }

    fn node(&self, id: ExprId) -> &Expr<Ty> {
        &self.draft.nodes[id.0 as usize]
    }

    fn node_mut(&mut self, id: ExprId) -> &mut Expr<Ty> {
        if self.trials > 0 {
            self.draft.edits.push((id, self.node(id).clone()));
        }
        &mut self.draft.nodes[id.0 as usize]
    }

    fn ty(&self, id: ExprId) -> Ty {
        self.infer.shallow(&self.node(id).ty)
    }

    fn span(&self, id: ExprId) -> Span {
        self.node(id).span
    }

    fn add(&mut self, kind: Kind, ty: Ty, span: Span) -> ExprId {
        self.draft.nodes.push(Expr { kind, ty, span });
        ExprId(self.draft.nodes.len() as u32 - 1)
    }

    fn add_block(&mut self, statements: Vec<ExprId>, value: ExprId, locals: Range<u32>) -> ExprId {
        self.add(Kind::Block { statements, value: Some(value), locals }, self.ty(value), self.span(value))
    }

    /// The locals from number `first` on.
    fn locals_since(&self, first: usize) -> Range<u32> {
        first as u32..self.draft.locals.len() as u32
    }

    /// Adds to `statements` one that evaluates `value`, and gives what reads the result.
    fn kept(&mut self, value: ExprId, statements: &mut Vec<ExprId>) -> ExprId {
        let (ty, span) = (self.ty(value), self.span(value));
        let local = self.new_local(&ast::Name { text: "_".into(), span }, ty.clone(), false);
        statements.push(self.add(Kind::Let(Pattern::Bind(local), value), Ty::unit(), span));
        self.add(Kind::Local(local), ty, span)
    }

    fn report(&mut self, error: Diagnostic) {
        self.program.errors.push(error);
    }

    /// Takes back the errors from number `first` on that lie in these places. Errors elsewhere belong to the items
    /// that were used, which are not checked again.
    fn retract_errors(&mut self, first: usize, places: &[Span]) {
        let within = |span: Span| places.iter().any(|place| place.contains(span));
        self.program.errors.extract_if(first.., |error| error.span.is_none_or(within)).for_each(drop);
    }

    /// A placeholder for an expression whose error has been reported. Its type agrees with any other.
    fn poison(&mut self, span: Span) -> ExprId {
        self.add(Kind::Scalar(0), Ty::error(), span)
    }

    fn fail(&mut self, error: Diagnostic) -> ExprId {
        let span = error.span.or_bug("an expression's error has no place");
        self.report(error);
        self.poison(span)
    }

    fn is_poisoned(&self, ty: &Ty) -> bool {
        self.infer.contains(ty, &Head::Error)
    }

    /// Refuses `id` for its type, unless that type comes from an earlier error.
    fn wrong_type<E: Into<Diagnostic>>(&mut self, id: ExprId, error: impl FnOnce(String) -> E) -> ExprId {
        let (ty, span) = (self.ty(id), self.span(id));
        if self.infer.class(&ty) == Some(Class::Any) {
            self.report(TypeError::NotYetKnown.at(span));
        } else if !self.is_poisoned(&ty) {
            self.report(error(self.infer.show(&ty)).into().at(span));
        }
        self.poison(span)
    }

    fn mismatch(&mut self, span: Span, expected: &Ty, found: &Ty, context: impl IntoIterator<Item = TypeError>) {
        if self.is_poisoned(expected) || self.is_poisoned(found) {
            return;
        }
        let error = TypeError::Mismatch { expected: self.infer.show(expected), found: self.infer.show(found) }.at(span);
        let is_mask = self.infer.shallow(found).is_array() && self.infer.shallow(expected) == Ty::bool();
        self.report(error.with_all(context).with_all(is_mask.then_some(TypeError::ReduceMask)));
        // What is still unknown in either would only give more errors.
        self.infer.unify(expected, &Ty::error());
        self.infer.unify(found, &Ty::error());
    }

    /// How to make the numbers in `id`, which are of type `found`, into `expected`, if there is a way.
    fn conversion(&self, id: ExprId, expected: &Ty, found: &Ty) -> Option<TypeError> {
        let is_float =
            |ty| self.infer.scalar(ty).is_some_and(Scalar::is_float) || self.infer.class(ty) == Some(Class::Float);
        let is_integer = |ty| self.infer.class(ty) == Some(Class::Integer);
        if is_float(expected) && is_integer(found) || is_float(found) && is_integer(expected) {
            return Some(TypeError::StaysInteger);
        }
        let to = self.infer.scalar(expected).filter(|to| *to != Scalar::Bool && self.is_scalar(found))?;
        let (mut whole, mut lens, to) = (self.ty(id), Vec::new(), to.to_string());
        if whole.is_array() {
            return self.is_scalar(&whole.parts()[0]).then_some(TypeError::UseConvert { to });
        }
        while whole.is(&Head::Fixed) {
            lens.push(self.infer.show(&whole.parts()[1]));
            whole = self.infer.shallow(&whole.parts()[0]);
        }
        Some(TypeError::UseCast { to: if lens.is_empty() { to } else { format!("[{to}; {}]", lens.join(", ")) } })
    }

    fn expect(&mut self, id: ExprId, expected: &Ty) {
        let found = self.ty(id);
        if !found.is(&Head::Never) && !self.infer.unify(expected, &found) {
            self.mismatch(self.span(id), expected, &found, self.conversion(id, expected, &found));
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
        let is_integer = self.infer.narrow(&self.ty(id), Class::Integer);
        if is_integer { id } else { self.wrong_type(id, |found| TypeError::NotInteger { found }) }
    }

    /// An integer of any type, as an `i64`.
    fn count(&mut self, id: ExprId) -> ExprId {
        let id = self.require_integer(id);
        self.add(Kind::Cast(id), Ty::i64(), self.span(id))
    }

    /// Runs `check` one level deeper, or gives `None` past the limit or once the work is cancelled.
    fn nested<T>(&mut self, span: Span, check: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if (self.program.is_cancelled)() {
            return None;
        } else if self.nesting >= MAX_NESTING {
            self.report(StatementError::NestsTooDeep.at(Span { end: span.start, ..span }));
            return None;
        }
        self.nesting += 1;
        let checked = with_stack(|| check(self));
        self.nesting -= 1;
        Some(checked)
    }

    pub(super) fn expr(&mut self, expr: &ast::Expr) -> ExprId {
        match self.nested(expr.span, |checker| checker.expr_kind(expr)) {
            Some(id) if self.infer.is_bounded(&self.node(id).ty) => id,
            Some(_) => self.fail(TypeError::TooComplex.at(expr.span)),
            None => self.poison(expr.span),
        }
    }

    fn expr_kind(&mut self, expr: &ast::Expr) -> ExprId {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Number(number, suffix) => self.number(number, *suffix, false, span),
            ExprKind::Bool(value) => self.add(Kind::Scalar((*value).into()), Ty::bool(), span),
            ExprKind::Str(text) => self.add(Kind::Str(Arc::new(text.to_string())), Ty::str(), span),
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
            ExprKind::Deref(operand) => self.explicit_deref(operand, |found| TypeError::NotBorrow { found }),
            ExprKind::Borrow { writable, place } => {
                let place = self.expr(place);
                self.borrow(place, *writable, span)
            }
            ExprKind::Binary(op, left, right) => self.binary(*op, left, right, span),
            ExprKind::Compare(op, left, right) => self.compare(*op, left, right, span),
            ExprKind::And(left, right) => self.short_circuit(left, right, false, span),
            ExprKind::Or(left, right) => self.short_circuit(left, right, true, span),
            ExprKind::Cast(value, ty) => self.cast(value, ty, span),
            ExprKind::Field(base, name) => self.field(base, name, span),
            ExprKind::Index(base, subscripts) => self.index(base, subscripts, span),
            ExprKind::Call { callee, args, method } => self.call(callee, args, *method, span),
            ExprKind::SharedSize(_) => self.fail(CallError::StraySharedSize.at(span)),
            ExprKind::Closure(..) => self.fail(CallError::StrayClosure.at(span)),
            ExprKind::Assign(op, target, value) => self.assign(*op, target, value, span),
            ExprKind::Block(statements) => self.block(statements, span),
            ExprKind::If(test, then, otherwise) => self.branch(test, then, otherwise.as_deref(), span),
            ExprKind::Fits(..) => bug!("a `let` is a test outside an `if` or a `while`"),
            ExprKind::Match(value, arms) => self.match_expr(value, arms, span),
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
