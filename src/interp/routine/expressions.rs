//! Compiles expressions.

use super::emit::{Compiled, Compiler, NeedsFrame, Role};
use super::fits_registers;
use super::instruction::{Instruction, Register};
use super::survey::may_assign;
use crate::check::native::Native;
use crate::check::tree::{Body, Expr, ExprId, Kind, Operation, Pattern};
use crate::diagnostic::{Span, with_stack};
use crate::interp::expressions::scalar_type;
use crate::types::arithmetic::{Binary, Compare, Unary, unary};
use crate::types::{Scalar, Type, cast};

/// How many of a value's scalars come before its part number `at`.
pub fn scalars_before(ty: &Type, at: usize) -> u32 {
    ty.parts().take(at).map(|(part, _)| part.scalar_count() as u32).sum()
}

impl Compiler {
    /// The registers of the value of `id`. If its type does not fit any, it is run for its effects.
    pub fn expression(&mut self, body: &Body, id: ExprId) -> Compiled {
        let fits = |id: &ExprId| fits_registers(&body[*id].ty);
        let Expr { kind, ty, span } = &body[id];
        with_stack(|| match kind {
            _ if !fits(&id) => self.escape(body, id),
            Kind::Scalar(bits) => Ok(self.constant(*bits)),
            Kind::Bytes(bytes) => {
                let first = self.registers(ty.scalar_count(), Role::Constant);
                for ((scalar, at), bits) in ty.scalars().into_iter().zip(&mut self.routine.image[first as usize..]) {
                    *bits = scalar.read(&bytes[at..]);
                }
                Ok(first)
            }
            _ if kind.is_place() && self.reaches(body, id) => self.fetch(body, id),
            Kind::Assign { target, op, value } if fits(target) && self.reaches(body, *target) => {
                self.assign(body, *target, *op, *value, *span)
            }
            Kind::Let(pattern, value) if fits(value) && !self.survey.borrows_from(pattern) => {
                let first = self.expression(body, *value)?;
                self.bind(body, pattern, first, &body[*value].ty);
                Ok(first)
            }
            Kind::Aggregate(parts, base) => self.aggregate(body, ty, parts, *base),
            Kind::Repeat(element) => {
                let (value, count) = (self.expression(body, *element)?, ty.element().scalar_count());
                let first = self.registers(ty.scalar_count(), Role::Result);
                self.publish();
                (0..ty.scalar_count()).step_by(count.max(1)).for_each(|at| self.copy(first + at as u32, value, count));
                Ok(first)
            }
            Kind::Unary(op, a) => self.operation(body, Operation::Unary(*op), &[*a], ty, *span),
            Kind::Binary(op, a, b) => self.operation(body, Operation::Binary(*op), &[*a, *b], ty, *span),
            Kind::Cast(a) => self.operation(body, Operation::Cast, &[*a], ty, *span),
            Kind::Compare(op, a, b) if fits(a) => self.comparison(body, *op, [*a, *b], *span),
            Kind::Elementwise(op, args)
                if args.iter().chain([&id]).all(|it| fits(it) && body[*it].ty.innermost().scalar().is_some()) =>
            {
                self.or_escape(body, id, |compiler| compiler.operation(body, *op, args, ty, *span))
            }
            Kind::Native(Native::Shape, _, args) if let Some(view) = self.holder(body, args[0], true) => {
                let first = self.registers(ty.scalar_count(), Role::Result);
                (0..ty.scalar_count() as u8)
                    .for_each(|axis| self.emit(Instruction::Extent { into: first + u32::from(axis), view, axis }));
                Ok(first)
            }
            Kind::Native(Native::InKernel | Native::MayApproximate | Native::Fence, ..) => Ok(self.constant(0)),
            Kind::Native(native @ (Native::Unary(_) | Native::Binary(_) | Native::Fma | Native::Bitcast), _, args)
                if args.iter().chain([&id]).all(|it| body[*it].ty.scalar().is_some()) =>
            {
                self.operation(body, Operation::Native(*native), args, ty, *span)
            }
            Kind::Call(callee, args) => self.or_escape(body, id, |compiler| compiler.call(body, *callee, args, *span)),
            Kind::Assert(test, None) => {
                let (test, site) = (self.expression(body, *test)?, self.site(*span));
                self.emit(Instruction::Assert(test, site));
                Ok(test)
            }
            Kind::Block { statements, value, locals } => self.block(body, statements, *value, locals),
            Kind::If(test, then, otherwise) => self.branch(body, *test, *then, *otherwise, ty),
            Kind::Loop(round) => self.endless_loop(body, *round, ty),
            Kind::For { clauses, body: round, unroll } if clauses.iter().all(|clause| self.is_flat(body, clause)) => {
                self.for_loop(body, clauses, *round, *unroll)
            }
            Kind::Break(_) | Kind::Continue | Kind::Return(_) => self.jump(body, id),
            _ => self.escape(body, id),
        })
    }

    /// Like [`Self::expression`], with registers for a whole `ty` even if `id` never ends and so has another type.
    pub fn expression_of(&mut self, body: &Body, id: ExprId, ty: &Type) -> Compiled {
        let value = self.expression(body, id)?;
        Ok(if body[id].ty == *ty { value } else { self.registers(ty.scalar_count(), Role::Result) })
    }

    /// The value of `id`, which running `later` does not change.
    pub fn operand(&mut self, body: &Body, id: ExprId, ty: &Type, later: &[ExprId]) -> Compiled {
        let value = self.expression_of(body, id, ty)?;
        let is_at_risk = self.roles[value as usize] == Role::Variable && later.iter().any(|id| may_assign(body, *id));
        Ok(if is_at_risk { self.snapshot(value, ty.scalar_count()) } else { value })
    }

    pub fn operands(&mut self, body: &Body, ids: &[ExprId]) -> Compiled<Vec<Register>> {
        ids.iter().enumerate().map(|(at, id)| self.operand(body, *id, &body[*id].ty, &ids[at + 1..])).collect()
    }

    pub fn bind(&mut self, body: &Body, pattern: &Pattern, value: Register, ty: &Type) {
        match pattern {
            Pattern::Ignore => {}
            Pattern::Bind(local) => {
                let count = ty.scalar_count();
                let own = if body.local(*local).mutable {
                    self.copied(value, count, Role::Variable)
                } else {
                    self.snapshot(value, count)
                };
                self.frame.registers.insert(*local, own);
            }
            Pattern::Tuple(parts) => {
                for (at, (part, field)) in parts.iter().zip(ty.fields()).enumerate() {
                    self.bind(body, part, value + scalars_before(ty, at), &field.ty);
                }
            }
        }
        self.publish();
    }

    fn aggregate(&mut self, body: &Body, ty: &Type, parts: &[(usize, ExprId)], base: Option<ExprId>) -> Compiled {
        let first = self.registers(ty.scalar_count(), Role::Result);
        for (at, id) in parts {
            let part = ty.part(*at).map_or(ty, |(part, _)| part);
            let value = self.expression_of(body, *id, part)?;
            self.copy(first + scalars_before(ty, *at), value, part.scalar_count());
        }
        if let Some(base) = base {
            let rest = self.expression_of(body, base, ty)?;
            for (at, (part, _)) in ty.parts().enumerate().filter(|(at, _)| parts.iter().all(|(given, _)| given != at)) {
                self.copy(first + scalars_before(ty, at), rest + scalars_before(ty, at), part.scalar_count());
            }
        }
        Ok(first)
    }

    fn comparison(&mut self, body: &Body, op: Compare, [a, b]: [ExprId; 2], span: Span) -> Compiled {
        let ty = &body[a].ty;
        let (a, b) = (self.operand(body, a, ty, &[b])?, self.expression_of(body, b, ty)?);
        if let Type::Scalar(ty) = ty {
            return Ok(self.compute(|into| Instruction::Compare(op, *ty, into, a, b)));
        }
        let mut same = self.constant(1);
        for (at, (scalar, _)) in (0..).zip(ty.scalars()) {
            let equal = self.compute(|into| Instruction::Compare(Compare::Eq, scalar, into, a + at, b + at));
            same = self.binary(Binary::And, Scalar::Bool, same, equal, span);
        }
        Ok(if op == Compare::Eq { same } else { self.unary(Unary::Not, Scalar::Bool, same) })
    }

    fn operation(&mut self, body: &Body, op: Operation, args: &[ExprId], result: &Type, span: Span) -> Compiled {
        let values = self.operands(body, args)?;
        let typed: Vec<_> = values.into_iter().zip(args).map(|(value, id)| (value, &body[*id].ty)).collect();
        self.lifted(body, op, &typed, result, span)
    }

    /// Applies `op` to scalars, or to each scalar of fixed arrays.
    pub fn lifted(
        &mut self,
        body: &Body,
        op: Operation,
        args: &[(Register, &Type)],
        result: &Type,
        span: Span,
    ) -> Compiled {
        let (from, to) = (scalar_type(args[0].1.innermost()), scalar_type(result.innermost()));
        let scalars_at = |at: u32| -> Vec<Register> {
            args.iter().map(|(first, ty)| if matches!(ty, Type::Fixed(..)) { first + at } else { *first }).collect()
        };
        if !matches!(result, Type::Fixed(..)) {
            return self.apply(body, op, &scalars_at(0), [from, to], span);
        }
        let first = self.registers(result.scalar_count(), Role::Result);
        for at in 0..result.scalar_count() as u32 {
            self.publish();
            let value = self.apply(body, op, &scalars_at(at), [from, to], span)?;
            self.copy(first + at, value, 1);
        }
        Ok(first)
    }

    fn apply(
        &mut self,
        body: &Body,
        op: Operation,
        args: &[Register],
        [from, to]: [Scalar; 2],
        span: Span,
    ) -> Compiled {
        Ok(match op {
            Operation::Unary(op) | Operation::Native(Native::Unary(op)) => self.unary(op, to, args[0]),
            Operation::Binary(op) | Operation::Native(Native::Binary(op)) => {
                self.binary(op, to, args[0], args[1], span)
            }
            Operation::Cast => self.cast(from, to, args[0]),
            Operation::Native(Native::Bitcast) => {
                self.cast(Scalar::U64, if to.is_int() { to } else { to.unsigned() }, args[0])
            }
            Operation::Native(Native::Fma) => {
                self.compute(|into| Instruction::Fma(to, into, [args[0], args[1], args[2]]))
            }
            Operation::Native(_) => return Err(NeedsFrame),
            Operation::Call(callee) => return self.call_with(body.callee(callee), args, span),
        })
    }

    fn unary(&mut self, op: Unary, ty: Scalar, a: Register) -> Register {
        match self.known(a) {
            Some(bits) => self.constant(unary(op, ty, bits)),
            None => self.compute(|into| Instruction::Unary(op, ty, into, a)),
        }
    }

    fn cast(&mut self, from: Scalar, to: Scalar, a: Register) -> Register {
        match self.known(a) {
            _ if from == to || !from.is_float() && matches!(to, Scalar::I64 | Scalar::U64) => a,
            Some(bits) => self.constant(cast(from, to, bits)),
            None => self.compute(|into| Instruction::Cast(from, to, into, a)),
        }
    }
}
