//! Operations on each scalar of fixed arrays.

use super::expressions::{arithmetic, scalar_type};
use super::natives::on_scalars;
use super::{Flow, Machine, Value};
use crate::check::tree::{Body, ExprId, Operation};
use crate::diagnostic::Span;
use crate::types::arithmetic::{Binary, unary};
use crate::types::{Type, cast};
use smallvec::SmallVec;
use std::sync::Arc;

type Typed<'t> = (Value, &'t Type);
type Operands<'t> = SmallVec<[Typed<'t>; 3]>;

impl Machine<'_> {
    pub(super) fn elementwise(
        &mut self,
        body: &Arc<Body>,
        op: Operation,
        operands: &[ExprId],
        result: &Type,
        span: Span,
    ) -> Flow<Value> {
        let mut args = Operands::new();
        for id in operands {
            args.push((self.value(body, *id)?, &body[*id].ty));
        }
        self.lifted(body, op, &args, result, span)
    }

    /// The new value that `old op= operand` gives.
    pub(super) fn combine(&mut self, body: &Arc<Body>, op: Binary, args: [Typed; 2], span: Span) -> Flow<Value> {
        self.lifted(body, Operation::Binary(op), &args, args[0].1, span)
    }

    /// Applies `op` under every level of fixed array. An argument that is none is repeated.
    pub(super) fn lifted(
        &mut self,
        body: &Arc<Body>,
        op: Operation,
        args: &[Typed],
        result: &Type,
        span: Span,
    ) -> Flow<Value> {
        let is_fixed = |ty: &Type| matches!(ty, Type::Fixed(..));
        let Some((_, Type::Fixed(_, len))) = args.iter().find(|(_, ty)| is_fixed(ty)) else {
            return self.apply(body, op, args, result, span);
        };
        let mut whole = Value::blank(result);
        let mut parts: Operands = args.iter().map(|(value, ty)| (value.clone(), ty.element())).collect();
        for at in 0..*len {
            for (part, (value, ty)) in parts.iter_mut().zip(args).filter(|(_, (_, ty))| is_fixed(ty)) {
                part.0 = value.part(ty, at);
            }
            whole.set_part(result, at, self.lifted(body, op, &parts, result.element(), span)?);
        }
        Ok(whole)
    }

    fn apply(&mut self, body: &Arc<Body>, op: Operation, args: &[Typed], result: &Type, span: Span) -> Flow<Value> {
        let bits = |at: usize| args.get(at).map_or(0, |(value, _)| value.bits());
        let ty = scalar_type(result);
        Ok(Value::Scalar(match op {
            Operation::Unary(op) => unary(op, ty, bits(0)),
            Operation::Binary(op) => arithmetic(op, ty, bits(0), bits(1), span)?,
            Operation::Cast => cast(scalar_type(args[0].1), ty, bits(0)),
            Operation::Native(native) => on_scalars(native, ty, [bits(0), bits(1), bits(2)])?,
            Operation::Call(callee) => {
                let base = self.stack.len();
                self.stack.extend(args.iter().map(|(value, _)| value.clone()));
                let outcome = self.invoke(body.callee(callee), base, &|at| args[at].1, span);
                self.stack.truncate(base);
                return outcome;
            }
        }))
    }
}
