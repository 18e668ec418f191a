//! How arguments become parameters: borrows, views and the library's looser types.

use super::Checker;
use super::signature::Coercion;
use crate::check::errors::{CallError, ReadOnly};
use crate::check::infer::{Class, Head, Ty};
use crate::check::tree::{ExprId, Kind, Operation};
use crate::diagnostic::{OrBug, Span};
use crate::syntax::ast::{self, ExprKind};
use crate::types::Type;

#[derive(Clone)]
pub(super) struct Argument<'a> {
    /// Without its name, and its `&` or `&mut`. An operator's operands are checked already, and have none.
    pub written: Option<&'a ast::Expr>,
    pub span: Span,
    /// `None` for what is checked once the parameter is known: functions, closures and `shared(…)`.
    pub value: Option<ExprId>,
    /// The `passes` in `passes = 3`.
    pub name: Option<&'a ast::Expr>,
    /// Whether its `&` is a `&mut`, and where that borrow stands.
    borrow: Option<(bool, Span)>,
    is_receiver: bool,
    /// It is the default of its parameter, and so is written in the function's own scope.
    pub is_default: bool,
}

impl Argument<'_> {
    fn is_marked_mut(&self) -> bool {
        matches!(self.borrow, Some((true, _)))
    }

    pub fn kind(&self) -> Option<&ExprKind> {
        self.written.filter(|_| self.name.is_none()).map(|written| &written.kind)
    }
}

impl Checker<'_> {
    /// An argument that has been checked.
    pub(super) fn operand<'a>(&self, value: ExprId) -> Argument<'a> {
        let (written, name, borrow, is_receiver, is_default) = Default::default();
        Argument { written, span: self.span(value), value: Some(value), name, borrow, is_receiver, is_default }
    }

    fn argument<'a>(&mut self, whole: &'a ast::Expr, is_receiver: bool) -> Argument<'a> {
        let (written, borrow) = match &whole.kind {
            ExprKind::Borrow { writable, place } => (&**place, Some((*writable, whole.span))),
            _ => (whole, None),
        };
        let needs_param = match &written.kind {
            ExprKind::Closure(..) | ExprKind::SharedSize(_) => true,
            ExprKind::Path(path) => self.names_function(path),
            _ => false,
        };
        let value = (!needs_param).then(|| self.expr(written));
        Argument {
            written: Some(written),
            span: written.span,
            value,
            name: None,
            borrow,
            is_receiver,
            is_default: false,
        }
    }

    fn names_function(&mut self, path: &ast::Path) -> bool {
        if self.is_in_scope(path) {
            return false;
        }
        let owner = self.prefix_type(path);
        let found = match (self.variant_named(path, owner.as_ref()), owner) {
            (Some(variant), _) => return !variant.fields.is_empty(),
            (_, Some(owner)) => self.members(&owner, &path.name.text),
            _ => self.lookup_path(path).unwrap_or_default(),
        };
        found.first().is_some_and(|(_, def)| def.function().is_some())
    }

    pub(super) fn arguments<'a>(&mut self, written: &'a [ast::Expr], method: bool) -> Vec<Argument<'a>> {
        let check = |(index, whole): (usize, &'a ast::Expr)| match &whole.kind {
            _ if method && index == 0 => self.argument(whole, true),
            ExprKind::Assign(None, name, value) if name.bare_name().is_some_and(|name| &*name.text != "_") => {
                Argument { name: Some(name), ..self.argument(value, false) }
            }
            _ => self.argument(whole, false),
        };
        written.iter().enumerate().map(check).collect()
    }

    /// An argument as the expression that it is, where there is no parameter to give it a meaning.
    pub(super) fn as_written(&mut self, arg: &Argument) -> ExprId {
        let id = arg.value.unwrap_or_else(|| self.expr(arg.written.or_bug("an argument has no value and no text")));
        let id = arg.borrow.map_or(id, |(writable, span)| self.borrow(id, writable, span));
        let Some(name) = arg.name else { return id };
        match name.bare_name().and_then(|name| self.variable_type(&name.text)) {
            Some(_) => self.assign_to(None, name, id, name.span.to(arg.span)),
            None => self.fail(CallError::NeedlessName.at(name.span)),
        }
    }

    /// The same, but that a borrow stands for what it borrows.
    pub(super) fn as_value(&mut self, arg: &Argument) -> ExprId {
        self.as_written(&Argument { borrow: arg.borrow.filter(|_| arg.name.is_some()), ..arg.clone() })
    }

    /// Checks an expression as an argument of type `ty`, outside any call: the value in `let v: &[T] = …`.
    pub(super) fn lone_argument(&mut self, written: &ast::Expr, ty: &Ty) -> ExprId {
        let arg = self.argument(written, false);
        self.pass(&arg, ty, Coercion::None)
    }

    pub(super) fn pass_all(&mut self, args: &[Argument], params: &[(Ty, Coercion)]) -> Vec<ExprId> {
        // Closures go last, because the other arguments decide the types of their parameters.
        let mut passed = vec![ExprId(0); args.len()];
        for ready in [true, false] {
            for (index, arg) in args.iter().enumerate().filter(|(_, arg)| arg.value.is_some() == ready) {
                passed[index] = self.pass(arg, &params[index].0, params[index].1);
            }
        }
        passed
    }

    fn pass(&mut self, arg: &Argument, param: &Ty, coercion: Coercion) -> ExprId {
        let (param, span) = (self.infer.shallow(param), arg.span);
        let id = match (arg.value, arg.written.map(|written| &written.kind)) {
            _ if param.is(&Head::Error) => return self.poison(span),
            (_, Some(ExprKind::SharedSize(size))) if coercion == Coercion::Shared => {
                let size = self.expr(size);
                let shape = self.shape(size, &Ty::fixed(Ty::i64(), param.parts()[1].clone()));
                return self.add(Kind::SharedSize(shape), Ty::of(Head::Opaque(Type::SharedSize(0)), []), span);
            }
            _ if coercion == Coercion::Shared => {
                return self.fail(CallError::NeedsSharedSize.at(span));
            }
            (Some(id), _) => id,
            // If trials inside trials checked closures too, the time would double with each level of them.
            (None, Some(ExprKind::Closure(closure))) if self.trials > 1 && self.takes(&param, closure.params.len()) => {
                return self.poison(span);
            }
            (None, Some(ExprKind::Closure(closure))) if param.is(&Head::Function) => {
                return self.closure(closure, &param, false, span);
            }
            (None, Some(ExprKind::Path(path))) if param.is(&Head::Function) => {
                return self.function_value(path, &param, span);
            }
            (None, _) => self.as_value(&Argument { name: None, ..arg.clone() }),
        };
        match (coercion, param.head()) {
            (Coercion::Count, _) => self.count(id),
            (Coercion::Shape, _) => self.shape(id, &param),
            (Coercion::Nested, _) if self.ty(id).is(&Head::Fixed) => {
                let view = self.view_of(id, self.fixed_depth(&self.ty(id)), false);
                self.coerce(view, &param)
            }
            (Coercion::Nested, _) => self.wrong_type(id, |found| CallError::NotFixedArray { found }),
            (Coercion::Elements, _) => self.elements(id, &param),
            (Coercion::Owned, _) if self.ty(id).is_array() => {
                let array = self.ty(id).with_head(Head::Array);
                let id = self.coerce(id, &array);
                self.coerce(id, &param)
            }
            (_, Some(&Head::View { writable })) => {
                self.require_permission(arg, id, writable);
                self.view(id, &param, writable, coercion == Coercion::AnyRank)
            }
            (_, Some(&Head::Ref { writable })) => {
                self.require_permission(arg, id, writable);
                let id = if writable { id } else { self.coerce(id, &param.parts()[0]) };
                let place = self.place(id);
                if !self.ty(place).is(&Head::Never) && !self.infer.unify(&self.ty(place), &param.parts()[0]) {
                    self.mismatch(span, &param.parts()[0], &self.ty(place), None);
                }
                self.add(Kind::Borrow(place), param, span)
            }
            _ if arg.is_marked_mut() && !self.ty(id).is_array() && !self.is_poisoned(&param) => {
                self.fail(CallError::NeedlessMut.at(span))
            }
            _ => self.coerce(id, &self.function_type(&param)),
        }
    }

    /// Whether `ty` is the type of a function with `count` parameters.
    fn takes(&self, ty: &Ty, count: usize) -> bool {
        ty.is(&Head::Function) && self.function_type(ty).parts().len() == count + 1
    }

    fn require_permission(&mut self, arg: &Argument, id: ExprId, writable: bool) {
        if !writable {
            return;
        }
        let mut outer = id;
        while let (Kind::Local(_), Some(capture)) = (&self.node(outer).kind, self.capture_under(outer)) {
            outer = capture.value;
        }
        let holder = if let Kind::Deref(borrow) = self.node(outer).kind { borrow } else { outer };
        let passes_on = matches!(self.node(holder).kind, Kind::Local(_))
            && matches!(self.ty(holder).head(), Some(Head::View { writable: true } | Head::Ref { writable: true }));
        let is_place = self.node(id).kind.is_place() || self.ty(id).is_array();
        // Advising `&mut` would not help if the place is read-only.
        let why = self.why_read_only(id);
        let is_read_only = is_place && !matches!(why, None | Some((ReadOnly::NotMut { .. }, _)));
        if arg.is_marked_mut() || arg.is_receiver || passes_on || is_read_only || self.is_poisoned(&self.ty(id)) {
            self.require_writable(id, false);
        } else {
            let place = is_place.then(|| self.program.sources.text(arg.span).to_owned());
            let error = CallError::NeedsMut { place }.at(arg.span);
            self.report(error.with_all(why.and_then(|(_, advice)| advice)));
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
            self.mismatch(self.span(id), param, &found, None);
        }
        id
    }

    /// An array or a view like `array`, or one element of it. A fixed array counts as one element, unless it is known
    /// to have more levels than an element has.
    fn elements(&mut self, id: ExprId, array: &Ty) -> ExprId {
        let (found, element, rank) = (self.ty(id), &array.parts()[0], &array.parts()[1]);
        let is_known = self.infer.shallow(element).head().is_some();
        let levels = self.fixed_depth(&found).saturating_sub(self.fixed_depth(element));
        let id = if is_known && levels > 0 { self.view_of(id, levels, false) } else { id };
        if self.ty(id).is_array() {
            return self.coerce(id, &array.with_head(Head::View { writable: false }));
        }
        self.infer.unify(rank, &Ty::number(1));
        self.coerce(id, element)
    }

    /// An integer, or a fixed array of them, as `expected`, which is an `[i64; R]`.
    fn shape(&mut self, id: ExprId, expected: &Ty) -> ExprId {
        let (found, span) = (self.ty(id), self.span(id));
        let shape = if found.is(&Head::Fixed) && self.infer.narrow(&found.parts()[0], Class::Integer) {
            let rank = self.rank(found.parts()[1].clone(), span);
            self.add(Kind::Elementwise(Operation::Cast, vec![id]), Ty::fixed(Ty::i64(), rank), span)
        } else {
            let len = self.count(id);
            self.aggregate(vec![len], Ty::fixed(Ty::i64(), Ty::number(1)), span)
        };
        self.expect(shape, expected);
        shape
    }
}
