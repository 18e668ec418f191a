//! How arguments become parameters: borrows, views and the library's looser types.

use super::Checker;
use super::signature::Passing;
use crate::check::infer::{Head, Ty};
use crate::check::tree::{ExprId, Kind, Operation};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{self, ExprKind};
use crate::types::Type;

pub(super) struct Argument<'a> {
    /// Without its `&` or `&mut`.
    pub written: &'a ast::Expr,
    /// `None` for what is checked once the parameter is known: functions, closures and `shared(…)`.
    pub value: Option<ExprId>,
    marked_mut: bool,
    is_receiver: bool,
}

impl Checker<'_> {
    fn argument<'a>(&mut self, whole: &'a ast::Expr, is_receiver: bool) -> Argument<'a> {
        let (written, marked_mut) = match &whole.kind {
            ExprKind::Borrow { writable, place } => (&**place, *writable),
            _ => (whole, false),
        };
        let waits = match &written.kind {
            ExprKind::Closure(..) | ExprKind::SharedSize(_) => true,
            ExprKind::Path(path) => self.names_function(path),
            _ => false,
        };
        Argument { written, value: (!waits).then(|| self.expr(written)), marked_mut, is_receiver }
    }

    fn names_function(&mut self, path: &ast::Path) -> bool {
        let name = &path.name.text;
        let is_variable =
            self.scopes.get(name).is_some() || self.globals.is_some_and(|globals| globals(name).is_some());
        !(path.as_bare().is_some() && is_variable)
            && self
                .program
                .lookup_path(self.module, path)
                .is_ok_and(|found| found.first().is_some_and(|(_, def)| def.function().is_some()))
    }

    pub(super) fn arguments<'a>(&mut self, written: &'a [ast::Expr], method: bool) -> Vec<Argument<'a>> {
        written.iter().enumerate().map(|(at, arg)| self.argument(arg, method && at == 0)).collect()
    }

    /// The value of a `let` whose type is a view or a borrow.
    pub(super) fn lone_argument(&mut self, written: &ast::Expr, ty: &Ty) -> ExprId {
        let arg = self.argument(written, false);
        self.pass(&arg, ty, Passing::AsTyped)
    }

    pub(super) fn pass_all(&mut self, args: Vec<Argument>, params: &[(Ty, Passing)]) -> Vec<ExprId> {
        let mut passed = vec![ExprId(0); args.len()];
        for ready in [true, false] {
            for (at, (arg, (ty, passing))) in
                args.iter().zip(params).enumerate().filter(|(_, (arg, _))| arg.value.is_some() == ready)
            {
                passed[at] = self.pass(arg, ty, *passing);
            }
        }
        passed
    }

    fn pass(&mut self, arg: &Argument, param: &Ty, passing: Passing) -> ExprId {
        let (param, span) = (self.infer.shallow(param), arg.written.span);
        let id = match (arg.value, &arg.written.kind) {
            (_, ExprKind::SharedSize(size)) if passing == Passing::Shared => {
                let size = self.expr(size);
                let shape = self.shape(size, &Ty::of(Head::Fixed, [Ty::i64(), param.parts()[1].clone()]));
                return self.add(Kind::SharedSize(shape), Ty::of(Head::Opaque(Type::SharedSize(0)), []), span);
            }
            _ if passing == Passing::Shared => {
                return self.fail_at(span, "the argument of a `&shared` parameter is `shared(len)`");
            }
            (Some(id), _) => id,
            (None, ExprKind::Closure(params, body)) if param.is(&Head::Function) => {
                return self.closure(params, body, &param, false, span);
            }
            (None, ExprKind::Path(path)) if param.is(&Head::Function) => {
                return self.function_value(path, &param, span);
            }
            (None, _) if param.is(&Head::Error) => return self.poison(span),
            (None, _) => self.expr(arg.written),
        };
        match (passing, param.head()) {
            (Passing::Count, _) => self.count(id),
            (Passing::Shape, _) => self.shape(id, &param),
            (Passing::Nested, _) if self.ty(id).is(&Head::Fixed) => {
                let view = self.view_of(id, self.fixed_depth(&self.ty(id)), false);
                self.coerce(view, &param)
            }
            (Passing::Nested, _) => self.wrong_type(id, "expected a fixed array such as `[1, 2]`, found {}"),
            (Passing::Elements, _) => self.elements(id, &param),
            (Passing::Owned, _) if self.ty(id).is_array() => {
                let array = Ty::Of(Head::Array, self.ty(id).parts().into());
                let id = self.coerce(id, &array);
                self.coerce(id, &param)
            }
            (_, Some(&Head::View { writable })) => {
                self.require_permission(arg, id, writable);
                self.view(id, &param, writable, passing == Passing::AnyRank)
            }
            (_, Some(&Head::Ref { writable })) => {
                self.require_permission(arg, id, writable);
                let id = if writable { id } else { self.coerce(id, &param.parts()[0]) };
                let place = self.place(id);
                self.expect(place, &param.parts()[0]);
                self.add(Kind::Borrow(place), param, span)
            }
            _ if arg.marked_mut && !self.ty(id).is_array() && !self.is_poisoned(&param) => self
                .fail(Diagnostic::refusal(span, "this parameter takes a copy, not a borrow").help("remove the `&mut`")),
            _ => self.coerce(id, &self.function_type(&param)),
        }
    }

    fn require_permission(&mut self, arg: &Argument, id: ExprId, writable: bool) {
        if !writable {
            return;
        }
        let holder = if let Kind::Deref(borrow) = self.node(id).kind { borrow } else { id };
        let passes_on = matches!(self.node(holder).kind, Kind::Local(_))
            && matches!(self.ty(holder).head(), Some(Head::View { writable: true } | Head::Ref { writable: true }));
        if arg.marked_mut || arg.is_receiver || passes_on || self.is_poisoned(&self.ty(id)) {
            self.require_writable(id, "borrow for writing");
        } else {
            let text = self.program.sources.text(arg.written.span);
            let error = Diagnostic::refusal(arg.written.span, "this argument is written to, so it needs `&mut`");
            self.report(error.help(format!("write `&mut {text}`")));
        }
    }

    fn view(&mut self, id: ExprId, param: &Ty, writable: bool, any_rank: bool) -> ExprId {
        let (element, rank) = (&param.parts()[0], self.infer.number(&param.parts()[1]).unwrap_or(1));
        let depth = self.fixed_depth(&self.ty(id));
        let levels = if any_rank { depth.saturating_sub(self.fixed_depth(element)).max(1) } else { rank };
        let id = if depth >= levels { self.view_of(id, levels, writable) } else { id };
        let found = self.ty(id);
        let agrees = found.is_array()
            && (any_rank || self.infer.unify(&found.parts()[1], &param.parts()[1]))
            && self.infer.unify(&found.parts()[0], element);
        if !agrees {
            self.mismatch(self.span(id), param, &found);
        }
        id
    }

    /// Any number of the elements of `array`. A fixed array is one element, unless those are known to be less deep.
    fn elements(&mut self, id: ExprId, array: &Ty) -> ExprId {
        let (found, [element, rank]) = (self.ty(id), array.parts()) else { return id };
        let is_known = self.infer.shallow(element).head().is_some();
        let levels = self.fixed_depth(&found).saturating_sub(self.fixed_depth(element));
        let id = if is_known && levels > 0 { self.view_of(id, levels, false) } else { id };
        if self.ty(id).is_array() {
            return self.coerce(id, &Ty::Of(Head::View { writable: false }, array.parts().into()));
        }
        self.infer.unify(rank, &Ty::number(1));
        self.coerce(id, element)
    }

    /// An integer, or a fixed array of them, as `expected`, which is an `[i64; R]`.
    fn shape(&mut self, id: ExprId, expected: &Ty) -> ExprId {
        let (found, span) = (self.ty(id), self.span(id));
        let shape =
            if found.is(&Head::Fixed) && self.infer.narrow(&found.parts()[0], crate::check::infer::Class::Integer) {
                let rank = self.rank(found.parts()[1].clone(), span);
                self.add(Kind::Elementwise(Operation::Cast, vec![id]), Ty::of(Head::Fixed, [Ty::i64(), rank]), span)
            } else {
                let len = self.count(id);
                self.aggregate(vec![len], Ty::of(Head::Fixed, [Ty::i64(), Ty::number(1)]), span)
            };
        self.expect(shape, expected);
        shape
    }
}
