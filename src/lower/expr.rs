//! Expressions and statements: the dispatch, and the kinds that need little.

use super::places::Location;
use super::value::{Closure, Val, View, is_large};
use super::{Lowered, Lowering, MAX_SIZE, Slot, Stop};
use crate::check::tree::{ExprId, Kind, Operation};
use crate::diagnostic::{Span, with_stack};
use crate::ir::{MemoryKind, SharedSize, Value};
use crate::types::Type;
use crate::types::arithmetic::Binary;
use std::rc::Rc;

impl Lowering<'_> {
    pub(super) fn require_room(&self, wanted: usize, span: Span) -> Lowered<()> {
        if self.builder.size().saturating_add(wanted) <= MAX_SIZE {
            return Ok(());
        }
        let message = format!(
            "with its calls inlined, `{}` has more than {MAX_SIZE} operations, which is the limit",
            self.sites.name
        );
        Err(self.error(span, message).into())
    }

    pub(super) fn host_only(&self, id: ExprId) -> Stop {
        let error = self.error(self.frame.body[id].span, "only host code can do this, and here it runs in a kernel");
        if error.span.is_some_and(|span| span.in_library())
            || self.callers.is_empty()
            || self.frame.body.span.in_library()
        {
            return error.into();
        }
        error.related(self.frame.user_call, "called here").into()
    }

    pub(super) fn scalar(&mut self, id: ExprId) -> Lowered<Value> {
        match self.expr(id)? {
            Val::Scalars(scalars) if scalars.len() == 1 => Ok(scalars[0]),
            _ => Err(self.host_only(id)),
        }
    }

    pub(super) fn exprs(&mut self, ids: &[ExprId]) -> Lowered<Vec<Val>> {
        ids.iter().map(|id| self.expr(*id)).collect()
    }

    pub(super) fn expr(&mut self, id: ExprId) -> Lowered {
        self.builder.spend();
        self.require_room(0, self.frame.body[id].span)?;
        with_stack(|| self.dispatch(id))
    }

    fn dispatch(&mut self, id: ExprId) -> Lowered {
        let body = self.frame.body.clone();
        let (ty, span) = (&body[id].ty, body[id].span);
        match &body[id].kind {
            Kind::Scalar(bits) => {
                ty.scalar().map(|scalar| self.builder.constant(scalar, *bits).into()).ok_or_else(|| self.host_only(id))
            }
            Kind::Bytes(bytes) => Ok(self.constant(ty, bytes)),
            Kind::Str(text) => Ok(Val::Text(text.clone())),
            Kind::Local(_)
            | Kind::Deref(_)
            | Kind::Temporary(..)
            | Kind::Field(..)
            | Kind::Index(..)
            | Kind::Element(..) => self.read(id),

            Kind::Borrow(place) if body[*place].ty.is_plain() => self.place(*place).map(Val::Borrow),
            Kind::Borrow(inner) | Kind::ToArray(inner) => self.expr(*inner),
            Kind::ViewOf(fixed) => {
                let start = self.place(*fixed)?;
                Ok(Val::View(self.view_of(start, &body[*fixed].ty, ty.rank().unwrap_or(1))))
            }
            Kind::Slice(base, subscripts) => self.slice(*base, subscripts, span),
            Kind::FieldView(base, at) => {
                let view = self.view(*base)?;
                let start = self.moved(&view.start, body[*base].ty.element().part(*at).map_or(0, |(_, offset)| offset));
                Ok(Val::View(View { start, ..view }))
            }

            Kind::Aggregate(parts, base) => self.aggregate(parts, *base, ty, span),
            Kind::Repeat(element) => self.repeated(*element, ty, span),
            Kind::Unary(op, a) => self.operation(Operation::Unary(*op), &[*a], id),
            Kind::Binary(op, a, b) => self.operation(Operation::Binary(*op), &[*a, *b], id),
            Kind::Cast(a) => self.operation(Operation::Cast, &[*a], id),
            Kind::Elementwise(op, args) if ty.is_plain() => self.operation(*op, args, id),
            Kind::Compare(op, a, b) => {
                let (left, right) = (self.expr(*a)?, self.expr(*b)?);
                self.compare(*op, left, right, &body[*a].ty, span).map(Val::from)
            }

            Kind::Call(callee, args) => {
                let args = self.exprs(args)?;
                self.call(body.callee(*callee), args, span)
            }
            Kind::Native(native, _, args) => self.native(*native, args, id),
            Kind::CallValue(function, args) => {
                let (function, args) = (self.expr(*function)?, self.exprs(args)?);
                self.call_value(&function, args, ty, span)
            }
            Kind::Closure(closure) => {
                let captures = closure.captures.iter().map(|(_, outer)| self.expr(*outer)).collect::<Lowered<_>>()?;
                Ok(Val::Closure(Rc::new(Closure { body: body.clone(), id, captures })))
            }
            Kind::Print(message) => self.print(message, span),
            Kind::Assert(test, message) => self.assert(*test, message.as_ref(), span),

            Kind::Let(pattern, value) => {
                let bound = self.expr(*value)?;
                self.bind_pattern(pattern, bound, &body[*value].ty, span).map(|()| Val::unit())
            }
            Kind::Shared(id) => {
                self.require_block(span)?;
                let local = body.local(*id);
                let place = self.new_memory(
                    &local.name,
                    MemoryKind::Shared(SharedSize::Fixed(local.ty.size())),
                    local.ty.innermost(),
                    true,
                );
                self.frame.slots.insert(*id, Slot { value: None, place: Some(place) });
                Ok(Val::unit())
            }
            Kind::Assign { target, op, value } => self.assign(*target, *op, *value, span).map(|()| Val::unit()),
            Kind::Fill { target, op, value } => self.fill(*target, *op, *value, span).map(|()| Val::unit()),
            Kind::Block { statements, value, .. } => {
                statements.iter().try_for_each(|statement| self.expr(*statement).map(drop))?;
                value.map_or(Ok(Val::unit()), |value| self.expr(value))
            }
            Kind::If(test, then, otherwise) => self.branch(*test, *then, *otherwise),
            Kind::Loop(inner) => self.endless_loop(*inner, span),
            Kind::For { clauses, body, unroll } => self.for_loop(clauses, *body, *unroll, span),
            Kind::Break(value) | Kind::Return(value) => {
                let value = value.map_or(Ok(Val::unit()), |value| self.expr(value))?;
                self.leave(
                    if matches!(body[id].kind, Kind::Return(_)) { 0 } else { self.frame.exits.len() - 2 },
                    &value,
                    span,
                )
            }
            Kind::Continue => self.leave(self.frame.exits.len() - 1, &Val::unit(), span),
            Kind::Elementwise(..) | Kind::SharedSize(_) | Kind::Format(_) | Kind::Param(..) | Kind::On(..) => {
                Err(self.host_only(id))
            }
        }
    }

    fn aggregate(&mut self, written: &[(usize, ExprId)], base: Option<ExprId>, ty: &Type, span: Span) -> Lowered {
        let mut parts: Vec<Option<Val>> = ty.parts().map(|_| None).collect();
        for (at, part) in written {
            parts[*at] = Some(self.expr(*part)?);
        }
        let base = base.map_or(Ok(Val::unit()), |base| self.expr(base))?;
        let parts =
            parts.into_iter().enumerate().map(|(at, part)| part.map_or_else(|| self.part(&base, ty, at, span), Ok));
        let parts = parts.collect::<Lowered<_>>()?;
        self.assembled(parts, ty, span)
    }

    fn repeated(&mut self, element: ExprId, ty: &Type, span: Span) -> Lowered {
        let (value, len) = (self.expr(element)?, if let Type::Fixed(_, len) = ty { *len } else { 0 });
        if !is_large(ty) {
            self.require_room(len, span)?;
            return self.assembled(vec![value; len], ty, span);
        }
        let (len, stride) = (self.builder.int(len as i64), self.builder.int(ty.element().size() as i64));
        let fill = |own: &mut Self, start: &_| {
            own.repeat(len, span, |own, index| {
                let place = own.stepped(start, index, stride);
                own.store(&place, &value, ty.element(), span)
            })
        };
        self.frozen_local(ty, fill).map(Val::Stored)
    }

    fn assign(&mut self, target: ExprId, op: Option<Binary>, value: ExprId, span: Span) -> Lowered<()> {
        let body = self.frame.body.clone();
        let right = self.expr(value)?;
        let Location::Memory(place) = self.locate(target, true)? else {
            return Err(self.not_writable(body[target].span).into());
        };
        self.update(&place, &body[target].ty, op, (right, &body[value].ty), (body[target].span, span))
    }

    /// `place = right`, or `place op= right`. The spans are those of the place and of the whole.
    pub(super) fn update(
        &mut self,
        place: &super::Place,
        ty: &Type,
        op: Option<Binary>,
        right: (Val, &Type),
        spans: (Span, Span),
    ) -> Lowered<()> {
        let value = match op {
            Some(op) => {
                let old = self.load(place, ty, spans.0)?;
                self.apply(Operation::Binary(op), &[(old, ty), right], ty, spans.1)?
            }
            None => right.0,
        };
        self.store(place, &value, ty, spans.0)
    }
}
