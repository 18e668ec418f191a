//! Operations on each scalar of fixed arrays.

use super::expressions::{arithmetic, scalar_type};
use crate::check::native::Native;
use crate::check::tree::{Body, ExprId, Operation};
use crate::derive::Primitive;
use crate::diagnostic::Span;
use crate::interp::natives::on_scalars;
use crate::interp::{Flow, Machine, Value};
use crate::lower::fixed_len;
use crate::types::arithmetic::{Binary, compare, unary};
use crate::types::{Type, cast};
use smallvec::SmallVec;
use std::sync::Arc;

type Typed<'t> = (Value, &'t Type);
type Operands<'t> = SmallVec<[Typed<'t>; 3]>;

fn primitive(op: Operation) -> Option<Primitive> {
    match op {
        Operation::Unary(op) | Operation::Native(Native::Unary(op)) => Some(Primitive::Unary(op)),
        Operation::Binary(op) | Operation::Native(Native::Binary(op)) => Some(Primitive::Binary(op)),
        Operation::Native(Native::Fma) => Some(Primitive::Fma),
        Operation::Cast => Some(Primitive::Cast),
        Operation::Compare(_) | Operation::Call(_) | Operation::Native(_) => None,
    }
}

impl Machine<'_> {
    pub fn elementwise(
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
    pub fn combine(&mut self, body: &Arc<Body>, op: Binary, args: [Typed; 2], span: Span) -> Flow<Value> {
        self.lifted(body, Operation::Binary(op), &args, args[0].1, span)
    }

    /// Applies `op` under every level of fixed array. Other arguments are repeated.
    pub fn lifted(
        &mut self,
        body: &Arc<Body>,
        op: Operation,
        args: &[Typed],
        result: &Type,
        span: Span,
    ) -> Flow<Value> {
        let lifts = |number: usize| body.lifts(op, number, args[number].1);
        if !(0..args.len()).any(lifts) {
            return self.apply(body, op, args, result, span);
        }
        let (mut whole, mut parts) = (Value::blank(result), Operands::from(args));
        for index in 0..fixed_len(result) {
            for (number, (value, ty)) in args.iter().enumerate().filter(|(number, _)| lifts(*number)) {
                parts[number] = (value.part(ty, index), ty.element());
            }
            whole.set_part(result, index, self.lifted(body, op, &parts, result.element(), span)?);
        }
        Ok(whole)
    }

    fn apply(&mut self, body: &Arc<Body>, op: Operation, args: &[Typed], result: &Type, span: Span) -> Flow<Value> {
        self.work += 1;
        if args.iter().any(|(value, _)| matches!(value, Value::Traced(_)))
            && let (Some(op), Some(ty)) = (primitive(op), result.scalar().filter(|ty| ty.is_float()))
        {
            return Ok(self.apply_traced(op, args.iter().map(|(value, ty)| (value, scalar_type(ty))), ty)?);
        }
        let (bits, ty) = (|number: usize| args[number].0.bits(), || scalar_type(result));
        Ok(Value::Scalar(match op {
            Operation::Unary(op) => unary(op, ty(), bits(0)),
            Operation::Binary(op) => arithmetic(op, ty(), bits(0), bits(1), span)?,
            Operation::Compare(op) => match args[0].1 {
                Type::Scalar(ty) => compare(op, *ty, bits(0), bits(1)).into(),
                ty => op.holds_for(args[0].0.equals(&args[1].0, ty, &mut || self.step())?.cmp(&true)).into(),
            },
            Operation::Cast => cast(scalar_type(args[0].1), ty(), bits(0)),
            Operation::Native(native) => on_scalars(native, ty(), |number| Ok(bits(number)))?,
            Operation::Call(callee) => {
                let base = self.stack.len();
                self.stack.extend(args.iter().map(|(value, _)| value.clone()));
                let callee = body.instance(callee);
                let outcome = self
                    .in_call(span, |machine| machine.invoke(&callee, base, &|number| args[number].1, span, &mut None));
                self.stack.truncate(base);
                return outcome;
            }
        }))
    }
}
