//! Compiles blocks, branches, loops and jumps.

use super::emit::{Compiled, Compiler, Role};
use super::instruction::{Exits, Instruction, Register, Target};
use super::{Scalars, fits_registers};
use crate::check::tree::{Body, ExprId, Kind, Pattern, Range, Subscript};
use crate::diagnostic::with_stack;
use crate::interp::expressions::scalar_type;
use crate::types::{Scalar, Type};

const MAX_UNROLLED_ROUNDS: u64 = 32;
/// Loops are unrolled, and calls inlined, only while a routine has fewer registers than this.
pub const ROOM_TO_GROW: usize = 4096;

type Clause = (Pattern, Subscript);

impl Compiler {
    pub fn block(
        &mut self,
        body: &Body,
        statements: &[ExprId],
        value: Option<ExprId>,
        locals: &std::ops::Range<u32>,
    ) -> Compiled {
        for statement in statements {
            self.expression(body, *statement)?;
        }
        let result = match value {
            Some(value) => self.expression(body, value)?,
            None => self.constant(0),
        };
        self.end_locals(body, locals.clone());
        Ok(result)
    }

    fn end_locals(&mut self, body: &Body, locals: std::ops::Range<u32>) {
        if self.frame.returns.is_none() && locals.clone().any(|local| !body.locals[local as usize].ty.is_plain()) {
            self.emit(Instruction::EndLocals(locals.start, locals.end));
        }
    }

    /// Goes on if `test` holds, and otherwise jumps. Gives its value instead if that is known.
    fn jump_unless(&mut self, body: &Body, test: ExprId, otherwise: Target) -> Compiled<Option<bool>> {
        match body[test].kind {
            Kind::Compare(op, a, b) if let Type::Scalar(ty) = body[a].ty => {
                let values = self.operands(body, &[a, b])?;
                self.emit(Instruction::JumpUnlessCompare(op, ty, values[0], values[1], otherwise));
            }
            _ => {
                let value = self.expression(body, test)?;
                if let Some(bits) = self.known(value) {
                    return Ok(Some(bits != 0));
                }
                self.emit(Instruction::JumpUnless(value, otherwise));
            }
        }
        Ok(None)
    }

    pub fn branch(
        &mut self,
        body: &Body,
        test: ExprId,
        then: ExprId,
        otherwise: Option<ExprId>,
        ty: &Type,
    ) -> Compiled {
        let (second, end) = (self.label(), self.label());
        match (self.jump_unless(body, test, second)?, otherwise) {
            (Some(true), _) => return self.expression_of(body, then, ty),
            (Some(false), Some(otherwise)) => return self.expression_of(body, otherwise, ty),
            (Some(false), None) => return Ok(self.constant(0)),
            (None, _) => {}
        }
        let result = self.registers(ty.scalar_count(), Role::Result);
        self.compute_into(result, body, then, ty)?;
        if otherwise.is_some() {
            self.emit(Instruction::Jump(end));
        }
        self.mark(second);
        otherwise.map_or(Ok(()), |otherwise| self.compute_into(result, body, otherwise, ty))?;
        self.mark(end);
        Ok(result)
    }

    pub fn compute_into(&mut self, into: Register, body: &Body, id: ExprId, ty: &Type) -> Compiled<()> {
        self.expression_of(body, id, ty).map(|value| self.copy(into, value, ty.scalar_count()))
    }

    pub fn jump(&mut self, body: &Body, id: ExprId) -> Compiled {
        let innermost = self.frame.loops.last().map(|exits| (exits.leave, exits.next, exits.result.0));
        let (target, carried) = match (&body[id].kind, innermost, self.frame.returns) {
            (Kind::Continue, Some((_, next, _)), _) => (next, None),
            (Kind::Break(value), Some((target, _, into)), _) | (Kind::Return(value), _, Some((target, into))) => {
                (target, value.map(|value| (into, value)))
            }
            _ => return self.escape(body, id),
        };
        carried.map_or(Ok(()), |(into, value)| self.compute_into(into, body, value, &body[value].ty))?;
        self.emit(Instruction::Jump(target));
        Ok(self.constant(0))
    }

    /// The locals that a jump out of a loop's round leaves behind.
    fn locals_of(body: &Body, round: ExprId) -> std::ops::Range<u32> {
        match &body[round].kind {
            Kind::Block { locals, .. } => locals.clone(),
            Kind::If(_, block, _) => Self::locals_of(body, *block),
            _ => 0..0,
        }
    }

    fn round(&mut self, body: &Body, round: ExprId, leave: Target, result: (Register, Scalars)) -> Compiled<()> {
        let next = self.label();
        self.frame.loops.push(Exits { leave, next, result });
        let outcome = self.expression(body, round);
        self.frame.loops.pop();
        self.mark(next);
        self.end_locals(body, Self::locals_of(body, round));
        outcome.map(drop)
    }

    pub fn endless_loop(&mut self, body: &Body, round: ExprId, ty: &Type) -> Compiled {
        let (top, leave, result) = (self.label(), self.label(), self.registers(ty.scalar_count(), Role::Result));
        self.mark(top);
        self.round(body, round, leave, (result, Scalars::of(ty)))?;
        self.emit(Instruction::Again(top));
        self.mark(leave);
        self.end_locals(body, Self::locals_of(body, round));
        Ok(result)
    }

    /// Whether a loop's items fit registers and can stay there.
    pub fn is_flat(&self, body: &Body, (pattern, source): &Clause) -> bool {
        !self.survey.borrows_from(pattern)
            && !matches!(source, Subscript::At(items) if !fits_registers(&body[*items].ty))
    }

    pub fn for_loop(&mut self, body: &Body, clauses: &[Clause], round: ExprId, unroll: bool) -> Compiled {
        let leave = self.label();
        self.clauses(body, clauses, round, leave, unroll)?;
        self.mark(leave);
        self.end_locals(body, Self::locals_of(body, round));
        Ok(self.constant(0))
    }

    fn clauses(&mut self, body: &Body, clauses: &[Clause], round: ExprId, leave: Target, unroll: bool) -> Compiled<()> {
        let Some(((pattern, source), inner)) = clauses.split_first() else {
            return self.round(body, round, leave, Default::default());
        };
        let (bounds, ty, inclusive, items) = match *source {
            Subscript::Range(range) => {
                let ty = range.end.map_or(Scalar::I64, |end| scalar_type(&body[end].ty));
                (self.bounds(body, range)?, ty, range.inclusive, None)
            }
            Subscript::At(id) => {
                let (value, fixed) = (self.expression(body, id)?, &body[id].ty);
                let bounds = [0, fixed.parts().count() as u64, 1].map(|bits| self.constant(bits));
                (bounds, Scalar::I64, false, Some((self.snapshot(value, fixed.scalar_count()), fixed.element())))
            }
        };
        let each = |compiler: &mut Self, index: Register| {
            match items {
                Some((first, element)) => {
                    let item = compiler.item(first, element, index, body[round].span);
                    compiler.bind(body, pattern, item, element);
                }
                None => compiler.bind(body, pattern, index, &Type::Scalar(ty)),
            }
            with_stack(|| compiler.clauses(body, inner, round, leave, unroll))
        };
        if let [Some(start), Some(end @ ..MAX_UNROLLED_ROUNDS), Some(1)] = bounds.map(|bound| self.known(bound))
            && unroll
            && start <= end
            && self.roles.len() < ROOM_TO_GROW
        {
            return (start..end + u64::from(inclusive)).try_for_each(|index| {
                let index = self.constant(index);
                each(self, index)
            });
        }
        let (state, top, empty) = (self.registers(3, Role::Result), self.label(), self.label());
        (state..).zip(bounds).for_each(|(into, bound)| self.copy(into, bound, 1));
        let step = if let Subscript::Range(range) = source { range.step } else { None };
        let site = self.site(body[step.unwrap_or(round)].span);
        self.emit(Instruction::BeginRange { state, ty, inclusive, empty, site });
        self.mark(top);
        each(self, state)?;
        self.emit(Instruction::NextRound(state, top));
        self.mark(empty);
        Ok(())
    }

    fn bounds(&mut self, body: &Body, range: Range) -> Compiled<[Register; 3]> {
        let mut bound = |id: Option<ExprId>, default: u64| match id {
            Some(id) => self.expression(body, id).map(|value| self.snapshot(value, 1)),
            None => Ok(self.constant(default)),
        };
        Ok([bound(range.start, 0)?, bound(range.end, 0)?, bound(range.step, 1)?])
    }
}
