//! Expressions. Scalars and statements take a short path that builds no [`Value`].

use super::value::Closure;
use super::{Flow, Jump, Machine, Stop, Value};
use crate::check::tree::{Body, Expr, ExprId, Kind, Pattern};
use crate::diagnostic::{Diagnostic, Span};
use crate::types::arithmetic::{Binary, binary, compare, unary};
use crate::types::{Scalar, Type, cast};
use std::sync::Arc;

#[inline(always)]
pub(super) fn scalar_type(ty: &Type) -> Scalar {
    ty.scalar().unwrap_or(Scalar::U64)
}

#[cold]
fn division_by_zero(op: Binary, ty: Scalar, a: u64, span: Span) -> Stop {
    Diagnostic::fault(format!("division by zero: {} {} 0", ty.to_int(a), op.symbol())).at(span).into()
}

#[inline(always)]
pub(super) fn arithmetic(op: Binary, ty: Scalar, a: u64, b: u64, span: Span) -> Flow<u64> {
    if b == 0 && matches!(op, Binary::Div | Binary::Rem) && ty.is_int() {
        return Err(division_by_zero(op, ty, a, span));
    }
    Ok(any_binary(op, ty, a, b))
}

/// The commonest types get code of their own, with no further tests of the type.
#[inline(always)]
pub(super) fn any_binary(op: Binary, ty: Scalar, a: u64, b: u64) -> u64 {
    match ty {
        Scalar::I64 => binary(op, Scalar::I64, a, b),
        Scalar::U64 => binary(op, Scalar::U64, a, b),
        Scalar::F64 => binary(op, Scalar::F64, a, b),
        Scalar::F32 => binary(op, Scalar::F32, a, b),
        _ => other_binary(op, ty, a, b),
    }
}

#[inline(never)]
fn other_binary(op: Binary, ty: Scalar, a: u64, b: u64) -> u64 {
    binary(op, ty, a, b)
}

impl Machine<'_> {
    /// The bits of a scalar. An expression of another type is run for its effects.
    #[inline(always)]
    pub(super) fn scalar(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<u64> {
        match body[id].kind {
            Kind::Scalar(bits) => Ok(bits),
            Kind::Local(local) if let Value::Scalar(bits) = self.stack[self.base + local.0 as usize] => Ok(bits),
            _ => self.scalar_or_statement(body, id),
        }
    }

    #[inline(never)]
    fn scalar_or_statement(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<u64> {
        if self.stack_is_low() {
            return self.on_new_stack(body[id].span, |machine| machine.scalar(body, id));
        }
        let expr = &body[id];
        match &expr.kind {
            Kind::Unary(op, operand) => Ok(unary(*op, scalar_type(&expr.ty), self.scalar(body, *operand)?)),
            Kind::Cast(operand) => {
                Ok(cast(scalar_type(&body[*operand].ty), scalar_type(&expr.ty), self.scalar(body, *operand)?))
            }
            Kind::Compare(op, left, right) if let Type::Scalar(ty) = body[*left].ty => {
                Ok(compare(*op, ty, self.scalar(body, *left)?, self.scalar(body, *right)?).into())
            }
            Kind::Binary(op, left, right) => {
                arithmetic(*op, scalar_type(&expr.ty), self.scalar(body, *left)?, self.scalar(body, *right)?, expr.span)
            }
            Kind::Assign { target, op, value } => {
                self.assign(body, *target, *op, *value, expr.span).map(|()| 0).map_err(|stop| stop.at(expr.span))
            }
            Kind::Block { statements, value, locals } => {
                self.block(body, statements, locals, |machine| value.map_or(Ok(0), |value| machine.scalar(body, value)))
            }
            Kind::If(test, then, otherwise) => match (self.scalar(body, *test)?, otherwise) {
                (0, None) => Ok(0),
                (0, Some(otherwise)) => self.scalar(body, *otherwise),
                _ => self.scalar(body, *then),
            },
            Kind::Continue => Err(self.jump(Jump::Continue)),
            Kind::Call(callee, args) => self.call(body, *callee, args, expr.span).map(|value| value.bits()),
            Kind::Deref(_) | Kind::Field(..) | Kind::Index(..) | Kind::Element(..) => {
                self.fetch(body, id).map(|value| value.bits())
            }
            _ => self.compound(body, id).map(|value| value.bits()),
        }
    }

    #[inline]
    pub(super) fn value(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        let expr = &body[id];
        match &expr.kind {
            _ if expr.ty.scalar().is_some() => self.scalar(body, id).map(Value::Scalar),
            Kind::Local(local) if self.slot(*local).is_light() => Ok(self.slot(*local).clone()),
            _ => self.compound(body, id),
        }
    }

    #[inline(never)]
    fn fetch(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        let place = self.place(body, id)?;
        self.read(&place, &body[id].ty).map_err(|error| error.at(body[id].span).into())
    }

    /// Everything that [`Self::scalar`] does not do itself.
    #[inline(never)]
    fn compound(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        if self.stack_is_low() {
            return self.on_new_stack(body[id].span, |machine| machine.compound(body, id));
        }
        let Expr { kind, ty, span } = &body[id];
        if ty.size() >= super::room::LARGE {
            self.make_room(
                ty.size(),
                matches!(kind, Kind::Repeat(_) | Kind::Aggregate(..) | Kind::Elementwise(..)),
                *span,
            )?;
        }
        let unit = |()| Value::UNIT;
        let outcome = match kind {
            Kind::Bytes(bytes) if ty.is_plain() => Ok(Value::Bytes(bytes.clone())),
            Kind::Bytes(bytes) => {
                let mut extents = bytes[ty.size()..].chunks_exact(8).map(|word| Scalar::U64.read(word) as usize);
                Ok(Value::from_constant_bundle(ty, bytes, &mut extents))
            }
            Kind::Str(text) => Ok(Value::Str(text.clone())),
            Kind::Local(_) | Kind::Deref(_) | Kind::Field(..) | Kind::Index(..) | Kind::Element(..) => {
                self.fetch(body, id)
            }
            Kind::Temporary(_, value) | Kind::SharedSize(value) => self.value(body, *value),
            Kind::Borrow(place) => self.borrow(body, *place).map(|place| Value::Ref(Arc::new(place))),
            Kind::ViewOf(fixed) => self.view_of(body, *fixed, ty),
            Kind::Slice(base, subscripts) if subscripts.is_empty() => self.value(body, *base),
            Kind::Slice(base, subscripts) => self.slice(body, *base, subscripts, *span),
            Kind::FieldView(base, at) => self.field_view(body, *base, *at),
            Kind::ToArray(view) => self.value(body, *view).and_then(|view| Ok(Value::Array(self.on_device(view)?))),
            Kind::Aggregate(parts, base) => self.aggregate(body, ty, parts, *base),
            Kind::Repeat(element) => self.repeat(body, ty, *element),
            Kind::Compare(op, left, right) => self.value(body, *left).and_then(|a| {
                let same = a.equals(&self.value(body, *right)?, &body[*left].ty);
                Ok(Value::Scalar(compare(*op, Scalar::Bool, same.into(), 1).into()))
            }),
            Kind::Elementwise(..) if ty.rank().is_some() => self.compute_array(body, id),
            Kind::Elementwise(op, operands) => self.elementwise(body, *op, operands, ty, *span),
            Kind::Call(callee, args) => self.call(body, *callee, args, *span),
            Kind::Native(native, _, args) => self.native(body, *native, args, ty, *span),
            Kind::CallValue(function, args) => self.call_closure(body, *function, args, *span),
            Kind::Closure(closure) => {
                let captures = closure.captures.iter().map(|(_, outer)| self.value(body, *outer)).collect::<Flow<_>>();
                captures.map(|captures| Value::Closure(Arc::new(Closure { body: body.clone(), id, captures })))
            }
            Kind::Print(message) => self.print(body, message).map(unit),
            Kind::Format(message) => self.message(body, message).map(|text| Value::Str(text.into())),
            Kind::Assert(test, message) => self.assert(body, *test, message.as_ref()).map(unit),
            Kind::Let(pattern, value) => {
                self.value(body, *value).map(|new| self.bind(pattern, new, &body[*value].ty)).map(unit)
            }
            Kind::Param(local, _) if self.given.contains(local) => Ok(Value::UNIT),
            Kind::Param(local, value) => self.value(body, *value).map(|value| *self.slot(*local) = value).map(unit),
            Kind::Shared(_) => Err(Diagnostic::fault("only a block kernel has shared memory").into()),
            Kind::Fill { target, op, value } => self.fill(body, id, *target, *op, *value).map(unit),
            Kind::Block { statements, value, locals } => self.block(body, statements, locals, |machine| {
                value.map_or(Ok(Value::UNIT), |value| machine.value(body, value))
            }),
            Kind::If(test, then, otherwise) => self.scalar(body, *test).and_then(|test| {
                (if test != 0 { Some(*then) } else { *otherwise })
                    .map_or(Ok(Value::UNIT), |taken| self.value(body, taken))
            }),
            Kind::Loop(_) | Kind::For { .. } => self.run_routine(body, id),
            Kind::On(target, inner) => self.on(body, *target, *inner),
            Kind::Break(value) => self.jump_with(body, Jump::Break, *value),
            Kind::Return(value) => self.jump_with(body, Jump::Return, *value),
            Kind::Scalar(_)
            | Kind::Unary(..)
            | Kind::Binary(..)
            | Kind::Cast(_)
            | Kind::Assign { .. }
            | Kind::Continue => self.scalar(body, id).map(Value::Scalar),
        };
        outcome.map_err(|stop| stop.at(*span))
    }

    fn aggregate(
        &mut self,
        body: &Arc<Body>,
        ty: &Type,
        parts: &[(usize, ExprId)],
        base: Option<ExprId>,
    ) -> Flow<Value> {
        let mut whole = Value::blank(ty);
        for (at, part) in parts {
            whole.set_part(ty, *at, self.value(body, *part)?);
        }
        let Some(base) = base else { return Ok(whole) };
        let mut rest = self.value(body, base)?;
        parts.iter().for_each(|(at, _)| rest.set_part(ty, *at, whole.part(ty, *at)));
        Ok(rest)
    }

    fn repeat(&mut self, body: &Arc<Body>, ty: &Type, element: ExprId) -> Flow<Value> {
        let (value, len) = (self.value(body, element)?, if let Type::Fixed(_, len) = ty { *len } else { 0 });
        Ok(if ty.is_plain() {
            Value::Bytes(value.with_bytes(ty.element(), |bytes| bytes.repeat(len)).into())
        } else {
            Value::Parts(std::iter::repeat_n(value, len).collect())
        })
    }

    pub(super) fn bind(&mut self, pattern: &Pattern, value: Value, ty: &Type) {
        match pattern {
            Pattern::Ignore => {}
            Pattern::Bind(local) => *self.slot(*local) = value,
            Pattern::Tuple(parts) => {
                for (at, (part, field)) in parts.iter().zip(ty.fields()).enumerate() {
                    self.bind(part, value.part(ty, at), &field.ty);
                }
            }
        }
    }
}
