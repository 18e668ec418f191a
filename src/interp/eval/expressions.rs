//! Expressions. Scalars and statements take a short path that builds no [`Value`].

use super::control::ForLoop;
use crate::check::tree::{Body, Expr, ExprId, Kind, Operation, Pattern};
use crate::diagnostic::{OrBug, Span};
use crate::interp::errors::HostError;
use crate::interp::memory::{LARGE, footprint};
use crate::interp::value::Closure;
use crate::interp::{Flow, Jump, Machine, Stop, Value};
use crate::ir::Fault;
use crate::lower::fixed_len;
use crate::types::arithmetic::{Binary, Compare, binary, compare, unary};
use crate::types::{Scalar, Type, cast};
use std::sync::Arc;

#[inline(always)]
pub fn scalar_type(ty: &Type) -> Scalar {
    ty.scalar().or_bug("a type is taken for a scalar")
}

#[cold]
fn division_by_zero(op: Binary, ty: Scalar, a: u64, span: Span) -> Stop {
    Fault::Division { dividend: ty.to_int(a), op }.at(span).into()
}

#[inline(always)]
pub fn arithmetic(op: Binary, ty: Scalar, a: u64, b: u64, span: Span) -> Flow<u64> {
    if b == 0 && matches!(op, Binary::Div | Binary::Rem) && ty.is_int() {
        return Err(division_by_zero(op, ty, a, span));
    }
    // The commonest types get code of their own, with no further tests of the type.
    Ok(match ty {
        Scalar::I64 => binary(op, Scalar::I64, a, b),
        Scalar::U64 => binary(op, Scalar::U64, a, b),
        Scalar::F64 => binary(op, Scalar::F64, a, b),
        Scalar::F32 => binary(op, Scalar::F32, a, b),
        _ => other_binary(op, ty, a, b),
    })
}

#[inline(never)]
fn other_binary(op: Binary, ty: Scalar, a: u64, b: u64) -> u64 {
    binary(op, ty, a, b)
}

/// What an expression gives. A scalar's bits come back in a register, where a [`Value`] goes through memory.
pub trait Outcome: Sized {
    fn of(machine: &mut Machine, body: &Arc<Body>, id: ExprId) -> Flow<Self>;
    fn from_value(value: Value) -> Self;
}

impl Outcome for u64 {
    #[inline(always)]
    fn of(machine: &mut Machine, body: &Arc<Body>, id: ExprId) -> Flow<u64> {
        machine.scalar(body, id)
    }

    fn from_value(value: Value) -> u64 {
        value.bits()
    }
}

impl Outcome for Value {
    #[inline(always)]
    fn of(machine: &mut Machine, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        machine.value(body, id)
    }

    fn from_value(value: Value) -> Value {
        value
    }
}

impl Machine<'_> {
    /// Runs an expression for its effects.
    #[inline(never)]
    pub fn statement(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<()> {
        if self.stack_is_low() {
            return self.on_new_stack(body[id].span, |machine| machine.statement(body, id));
        }
        self.work += 1;
        let expr = &body[id];
        match &expr.kind {
            Kind::Let(pattern, value) => self.value(body, *value).map(|new| self.bind(pattern, new, &body[*value].ty)),
            Kind::Assign { target, op, value } => {
                self.assign(body, *target, *op, *value, expr.span).map_err(|stop| stop.at(expr.span))
            }
            Kind::Block { statements, value, locals } => self.block(body, statements, locals, |machine| {
                value.map_or(Ok(()), |value| machine.statement(body, value))
            }),
            Kind::If(test, then, otherwise) => {
                let taken = if self.small_scalar(body, *test)? != 0 { Some(*then) } else { *otherwise };
                taken.map_or(Ok(()), |taken| self.statement(body, taken))
            }
            Kind::Continue => Err(self.jump(Jump::Continue)),
            Kind::Return(value) => self.jump_with(body, Jump::Return, *value).map(drop),
            _ => self.value(body, id).map(drop),
        }
    }

    #[inline(always)]
    fn leaf(&self, expr: &Expr) -> Option<u64> {
        match expr.kind {
            Kind::Scalar(bits) => Some(bits),
            Kind::Local(local) if let Value::Scalar(bits) = self.stack[self.base + local.0 as usize] => Some(bits),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn scalar(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<u64> {
        self.leaf(&body[id]).map_or_else(|| self.computed_scalar(body, id), Ok)
    }

    /// A test or an argument. Most are one step on counters, such as `i < n` or `n - 1`, which is not worth a call.
    #[inline(always)]
    pub(super) fn small_scalar(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<u64> {
        let counters = |left: ExprId, right: ExprId| match &body[left] {
            left @ Expr { ty: Type::Scalar(Scalar::I64), .. } => self.leaf(left).zip(self.leaf(&body[right])),
            _ => None,
        };
        let bits = match body[id].kind {
            Kind::Compare(op, left, right) => counters(left, right).map(|(a, b)| compare(op, Scalar::I64, a, b).into()),
            Kind::Binary(op @ (Binary::Add | Binary::Sub), left, right) => {
                counters(left, right).map(|(a, b)| binary(op, Scalar::I64, a, b))
            }
            _ => self.leaf(&body[id]),
        };
        bits.map_or_else(|| self.computed_scalar(body, id), Ok)
    }

    #[inline(never)]
    fn computed_scalar(&mut self, body: &Arc<Body>, mut id: ExprId) -> Flow<u64> {
        if self.stack_is_low() {
            return self.on_new_stack(body[id].span, |machine| machine.scalar(body, id));
        }
        // A branch, or a block with no variables, goes on with its value here, which is cheaper than a call.
        loop {
            self.work += 1;
            let expr = &body[id];
            id = match &expr.kind {
                Kind::Block { statements, value: Some(value), locals } if locals.is_empty() => {
                    statements.iter().try_for_each(|statement| self.statement(body, *statement))?;
                    *value
                }
                Kind::If(test, then, Some(otherwise)) => {
                    *if self.small_scalar(body, *test)? != 0 { then } else { otherwise }
                }
                Kind::Scalar(bits) => return Ok(*bits),
                Kind::Local(local) if let Value::Scalar(bits) = self.slot(*local) => return Ok(*bits),
                Kind::Compare(op, left, right) if let Type::Scalar(ty) = body[*left].ty => {
                    return Ok(compare(*op, ty, self.scalar(body, *left)?, self.scalar(body, *right)?).into());
                }
                Kind::Binary(op, left, right) => {
                    let mut operand = |id: ExprId| match &body[id] {
                        Expr { kind: Kind::Call(callee, args), span, .. } => self.call(body, *callee, args, *span),
                        _ => self.scalar(body, id),
                    };
                    let (left, right) = (operand(*left)?, operand(*right)?);
                    return arithmetic(*op, scalar_type(&expr.ty), left, right, expr.span);
                }
                Kind::Call(callee, args) => return self.call(body, *callee, args, expr.span),
                _ => return self.rarer_scalar(body, id),
            };
        }
    }

    /// This is apart so that the commonest expressions need only a small frame.
    #[inline(never)]
    fn rarer_scalar(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<u64> {
        let expr = &body[id];
        match &expr.kind {
            Kind::Unary(op, operand) => Ok(unary(*op, scalar_type(&expr.ty), self.scalar(body, *operand)?)),
            Kind::Cast(operand) => {
                Ok(cast(scalar_type(&body[*operand].ty), scalar_type(&expr.ty), self.scalar(body, *operand)?))
            }
            Kind::Block { statements, value: Some(value), locals } => {
                self.block(body, statements, locals, |machine| machine.scalar(body, *value))
            }
            Kind::Deref(_) | Kind::Field(..) | Kind::Index(..) | Kind::Element(..) => {
                self.fetch(body, id).map(|value| value.bits())
            }
            _ => self.compound(body, id).map(|value| value.bits()),
        }
    }

    /// Whether the bits of a value of this type are all of it. A float that is being differentiated has links too.
    #[inline(always)]
    pub fn is_plain_scalar(&self, ty: &Type) -> bool {
        ty.scalar().is_some_and(|scalar| !(self.tracer.has_levels() && scalar.is_float()))
    }

    #[inline]
    pub fn value(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        let expr = &body[id];
        match &expr.kind {
            _ if self.is_plain_scalar(&expr.ty) => self.scalar(body, id).map(Value::Scalar),
            Kind::Local(local) if self.slot(*local).is_light() => Ok(self.slot(*local).clone()),
            _ => self.compound(body, id),
        }
    }

    #[inline(never)]
    fn fetch(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        let place = self.place(body, id)?;
        self.read(&place, &body[id].ty).map_err(|error| error.at(body[id].span).into())
    }

    /// Everything that [`Self::scalar`] and [`Self::statement`] do not do themselves.
    #[inline(never)]
    fn compound(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        if self.stack_is_low() {
            return self.on_new_stack(body[id].span, |machine| machine.compound(body, id));
        }
        let Expr { kind, ty, span } = &body[id];
        self.work += 1;
        if let bytes @ LARGE.. = footprint(ty) {
            self.account(bytes, matches!(kind, Kind::Repeat(_) | Kind::Aggregate(..) | Kind::Elementwise(..)), *span)?;
        }
        let unit = |()| Value::Unit;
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
            Kind::FieldView(base, number) => self.field_view(body, *base, *number),
            Kind::ToArray(view) => self.value(body, *view).and_then(|view| Ok(Value::Array(self.on_device(view)?))),
            Kind::Aggregate(parts, base) => self.aggregate(body, ty, parts, *base),
            Kind::Repeat(element) => self.repeat(body, ty, *element),
            Kind::Compare(op, left, right) => self.compare_whole(body, *op, *left, *right),
            Kind::Tag(place) => self.tag(body, *place),
            Kind::Join(texts) => self.join(body, texts, *span),
            Kind::Elementwise(..) if ty.rank().is_some() => self.compute_array(body, id),
            Kind::Elementwise(op, operands) => self.elementwise(body, *op, operands, ty, *span),
            Kind::Call(callee, args) => self.call(body, *callee, args, *span),
            Kind::Native(native, _, args) => self.native(body, *native, args, ty, *span),
            Kind::CallValue(function, args) => self.call_closure(body, *function, args, *span),
            Kind::Closure(closure) => {
                let captures = closure.captures.iter().map(|(_, outer)| self.value(body, *outer)).collect::<Flow<_>>();
                captures.map(|captures| Value::Closure(Arc::new(Closure { body: body.clone(), id, captures })))
            }
            Kind::Print(output, message) => self.print(body, *output, message).map(unit),
            Kind::Format(message) => self.format(body, message, *span),
            Kind::Assert(test, message) => self.assert(body, *test, message.as_ref()).map(unit),
            Kind::Param(local, _) if self.given.contains(local) => Ok(Value::Unit),
            Kind::Param(local, value) => self.value(body, *value).map(|value| *self.slot(*local) = value).map(unit),
            Kind::Shared(_) => Err(HostError::BlockOnly.into()),
            Kind::Fill { target, op, value } => self.fill(body, id, *target, *op, *value).map(unit),
            Kind::Block { statements, value, locals } => self.block(body, statements, locals, |machine| {
                value.map_or(Ok(Value::Unit), |value| machine.value(body, value))
            }),
            Kind::If(test, then, otherwise) => self.scalar(body, *test).and_then(|test| {
                (if test != 0 { Some(*then) } else { *otherwise })
                    .map_or(Ok(Value::Unit), |taken| self.value(body, taken))
            }),
            Kind::Loop(inner) => self.endless_loop(body, id, *inner),
            Kind::For { clauses, body: inner, .. } => self.for_loop(body, ForLoop { id, clauses, inner: *inner }),
            Kind::On(target, inner) => self.on(body, *target, *inner),
            Kind::Break(value) => self.jump_with(body, Jump::Break, *value),
            Kind::Return(value) => self.jump_with(body, Jump::Return, *value),
            Kind::Let(..) | Kind::Assign { .. } | Kind::Continue => self.statement(body, id).map(unit),
            Kind::Scalar(bits) => Ok(Value::Scalar(*bits)),
            Kind::Unary(op, a) => self.elementwise(body, Operation::Unary(*op), &[*a], ty, *span),
            Kind::Binary(op, a, b) => self.elementwise(body, Operation::Binary(*op), &[*a, *b], ty, *span),
            Kind::Cast(a) => self.elementwise(body, Operation::Cast, &[*a], ty, *span),
        };
        outcome.map_err(|stop| stop.at(*span))
    }

    fn compare_whole(&mut self, body: &Arc<Body>, op: Compare, left: ExprId, right: ExprId) -> Flow<Value> {
        let order = match (self.value(body, left)?, self.value(body, right)?) {
            (Value::Str(a), Value::Str(b)) => a.cmp(&b),
            (a, b) => a.equals(&b, &body[left].ty, &mut || self.step())?.cmp(&true),
        };
        Ok(Value::Scalar(op.holds_for(order).into()))
    }

    fn tag(&mut self, body: &Arc<Body>, place: ExprId) -> Flow<Value> {
        let (place, ty) = (self.place(body, place)?, &body[place].ty);
        let tag = self.read(&place.into_part(ty, 0), &Type::Scalar(Scalar::U8))?;
        ty.variant(tag.bits())?;
        Ok(tag)
    }

    fn aggregate(
        &mut self,
        body: &Arc<Body>,
        ty: &Type,
        parts: &[(usize, ExprId)],
        base: Option<ExprId>,
    ) -> Flow<Value> {
        let mut whole = Value::blank(ty);
        for (number, part) in parts {
            whole.set_part(ty, *number, self.value(body, *part)?);
        }
        let Some(base) = base else { return Ok(whole) };
        let mut rest = self.value(body, base)?;
        parts.iter().for_each(|(number, _)| rest.set_part(ty, *number, whole.part(ty, *number)));
        Ok(rest)
    }

    fn repeat(&mut self, body: &Arc<Body>, ty: &Type, element: ExprId) -> Flow<Value> {
        let (value, len) = (self.value(body, element)?, fixed_len(ty));
        Ok(if let Value::Traced(_) = value {
            let mut whole = Value::blank(ty);
            (0..len).for_each(|index| whole.set_part(ty, index, value.clone()));
            whole
        } else if ty.is_plain() {
            Value::Bytes(value.with_bytes(ty.element(), |bytes| bytes.repeat(len)).into())
        } else {
            Value::Parts(std::iter::repeat_n(value, len).collect())
        })
    }

    pub fn bind(&mut self, pattern: &Pattern, value: Value, ty: &Type) {
        match pattern {
            Pattern::Ignore => {}
            Pattern::Bind(local) => *self.slot(*local) = value,
            Pattern::Parts(parts) => {
                for (number, part) in parts {
                    self.bind(part, value.part(ty, *number), ty.part(*number).or_bug("a pattern has no such part").0);
                }
            }
        }
    }
}
