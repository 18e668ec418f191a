//! Expressions and statements: the dispatch, and the kinds that need little.

use super::places::{Location, Need};
use super::value::{Closure, Val, View, is_large};
use super::{KernelError, Lowered, Lowering, Slot, Stop};
use crate::check::tree::{ExprId, Kind, Operation, Output, Pattern};
use crate::diagnostic::{Cancellation, Diagnostic, OrBug, Span, bug, with_stack};
use crate::ir::{MemoryKind, SharedSize, Value};
use crate::types::Type;
use crate::types::arithmetic::Binary;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

impl Lowering<'_> {
    /// Refuses a kernel that would be too large with `more` operations.
    pub(super) fn require_size(&self, more: usize, span: Span) -> Lowered<()> {
        if self.builder.size().saturating_add(more) <= self.max_size {
            return Ok(());
        }
        Err(self.error(span, KernelError::TooManyOperations { kernel: self.kernel_name() }))
    }

    pub(super) fn host_only(&self, id: ExprId) -> Stop {
        let is_users_function = !self.callers.is_empty() && !self.frame.body.span.in_library();
        let call = is_users_function.then_some(self.frame.user_call);
        self.error(self.frame.body[id].span, KernelError::HostOnly { call })
    }

    pub(super) fn scalar(&mut self, id: ExprId) -> Lowered<Value> {
        match self.expr(id)? {
            Val::Scalars(scalars) if scalars.len() == 1 => Ok(scalars[0]),
            _ => bug!("a `{}` is taken for a scalar", self.frame.body[id].ty),
        }
    }

    pub(super) fn exprs(&mut self, ids: &[ExprId]) -> Lowered<Vec<Val>> {
        ids.iter().map(|id| self.expr(*id)).collect()
    }

    pub(super) fn expr(&mut self, id: ExprId) -> Lowered {
        self.builder.spend();
        if self.context.cancel.load(Relaxed) {
            return Err(Diagnostic::from(Cancellation::Interrupted).into());
        }
        self.require_size(0, self.frame.body[id].span)?;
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
            Kind::Str(text) => Ok(Val::Text(text.as_str().into())),
            Kind::Local(_)
            | Kind::Deref(_)
            | Kind::Temporary(..)
            | Kind::Field(..)
            | Kind::Index(..)
            | Kind::Element(..) => self.read(id),

            // On the host these two copy to a device or launch, which the caller can see.
            Kind::ToArray(_) | Kind::Fill { .. } if self.is_host() => Err(self.host_only(id)),
            Kind::Borrow(place) if body[*place].ty.is_plain() => self.borrow(*place, ty).map(Val::Borrow),
            Kind::Borrow(inner) | Kind::ToArray(inner) => self.expr(*inner),
            Kind::ViewOf(fixed) => {
                let start = self.borrow(*fixed, ty)?;
                Ok(Val::View(self.view_of(start, &body[*fixed].ty, ty.rank().or_bug("a view has no rank"))))
            }
            Kind::Slice(base, subscripts) => self.slice(*base, subscripts, span),
            Kind::FieldView(base, field) => {
                let view = self.view(*base)?;
                let start =
                    self.moved(&view.start, body[*base].ty.element().part(*field).or_bug("a view lacks a field").1);
                Ok(Val::View(View { start, ..view }))
            }

            Kind::Tag(place) => self.tag(*place, span).map(Val::from),
            Kind::Aggregate(..) | Kind::Repeat(_) => {
                let initialiser = self.initialiser(id)?;
                self.value_of(initialiser, ty, span)
            }
            Kind::Unary(op, a) => self.operation(Operation::Unary(*op), &[*a], id),
            Kind::Binary(op, a, b) => self.operation(Operation::Binary(*op), &[*a, *b], id),
            Kind::Cast(a) => self.operation(Operation::Cast, &[*a], id),
            Kind::Elementwise(op, args) if ty.is_plain() => self.operation(*op, args, id),
            Kind::Compare(_, a, _) if !body[*a].ty.is_plain() && body[*a].ty != Type::Str => Err(self.host_only(id)),
            Kind::Compare(op, a, b) => {
                let (left, right) = (self.expr(*a)?, self.expr(*b)?);
                self.compare(*op, left, right, &body[*a].ty, span).map(Val::from)
            }

            Kind::Call(callee, args) => {
                let args = self.exprs(args)?;
                self.call(&body.instance(*callee), args, span)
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
            Kind::Print(Output::Line, message) => self.print(message, span),
            Kind::Assert(test, message) => self.assert(*test, message.as_ref(), span),

            Kind::Let(pattern, value) => {
                let (earlier_memories, bound) = (self.builder.memories.len(), self.expr(*value)?);
                if let Pattern::Bind(local) = pattern
                    && self.adopt(*local, &bound, earlier_memories)
                {
                    return Ok(Val::unit());
                }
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
            Kind::Join(_) | Kind::Print(..) => Err(self.host_only(id)),
        }
    }

    fn assign(&mut self, target: ExprId, op: Option<Binary>, value: ExprId, span: Span) -> Lowered<()> {
        let body = self.frame.body.clone();
        let (ty, target_span) = (&body[value].ty, body[target].span);
        let locate = |this: &mut Self| match this.locate(target, Need::Writable)? {
            Location::Memory(place) => Ok(place),
            Location::Value(_) => Err(this.error(target_span, KernelError::NotWritable)),
        };
        if op.is_none() && is_large(ty) {
            let (right, place) = (self.initialiser(value)?, locate(self)?);
            return self.initialise(&place, &right, ty, target_span);
        }
        let (right, place) = (self.expr(value)?, locate(self)?);
        self.update(&place, &body[target].ty, op, (right, ty), (target_span, span))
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
