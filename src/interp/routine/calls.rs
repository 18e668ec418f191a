//! Compiles calls, by inlining them.

use super::control::ROOM_TO_GROW;
use super::emit::{Compiled, Compiler, Frame, NeedsFrame, Role};
use super::instruction::{Held, Instruction, Register};
use super::survey::may_assign;
use super::{Routine, Scalars, fits_registers};
use crate::check::Instance;
use crate::check::tree::{Body, CalleeId, ExprId, ExtentRule, Kind, LocalId, Pattern};
use crate::diagnostic::Span;
use crate::types::Type;

#[derive(Clone, Copy)]
enum Argument {
    Value(Register),
    /// A view or borrow that one of the routine's own variables holds.
    Holder(LocalId),
}

/// The checker gives a body that ends in `return` no type of its own, so the declared result is that of a `return`.
fn result_type(body: &Body) -> &Type {
    let returned = body.exprs.iter().filter_map(|expr| match expr.kind {
        Kind::Return(Some(value)) => Some(&body[value].ty),
        _ => None,
    });
    let own = &body[body.root].ty;
    std::iter::once(own).chain(returned).find(|ty| !ty.is_unit()).unwrap_or(own)
}

impl Compiler {
    /// A whole function, whose parameters are the first registers. `None` if any of it needs the tree.
    pub fn function(body: &Body) -> Option<Routine> {
        let mut compiler = Compiler::default();
        compiler.own_serial = Some(body.serial);
        let mut args = Vec::new();
        for param in &body.header.params {
            let ty = Some(&body.local(param.local).ty).filter(|ty| fits_registers(ty))?;
            let first = compiler.registers(ty.scalar_count(), Role::Result);
            compiler.routine.inputs.push(Held { local: param.local, first, scalars: Scalars::of(ty) });
            args.push(Argument::Value(first));
        }
        let result = compiler.inline(body, &args, None).ok()?;
        Some(compiler.finish(result, result_type(body)))
    }

    /// Tries `compile`, and if that cannot be done without the tree, takes it back and escapes.
    pub fn or_escape(&mut self, body: &Body, id: ExprId, compile: impl FnOnce(&mut Self) -> Compiled) -> Compiled {
        let (code, escapes, registers) = (self.routine.code.len(), self.routine.escapes.len(), self.roles.len());
        compile(self).or_else(|NeedsFrame| {
            self.routine.code.truncate(code);
            self.routine.escapes.truncate(escapes);
            self.routine.image.truncate(registers);
            self.roles.truncate(registers);
            self.publish();
            self.escape(body, id)
        })
    }

    pub fn call(&mut self, body: &Body, callee: CalleeId, args: &[ExprId], span: Span) -> Compiled {
        let callee = self.candidate(body.callee(callee))?;
        let mut given = Vec::new();
        for (at, (id, param)) in args.iter().zip(&callee.header.params).enumerate() {
            let local = callee.local(param.local);
            given.push(if fits_registers(&local.ty) {
                Argument::Value(self.operand(body, *id, &local.ty, &args[at + 1..])?)
            } else if local.ty.rank().is_some() && local.ty.rank() == body[*id].ty.rank() && !local.mutable {
                let is_kept = !args[at + 1..].iter().any(|later| may_assign(body, *later));
                Argument::Holder(self.holder(body, *id, false).filter(|_| is_kept).ok_or(NeedsFrame)?)
            } else {
                return Err(NeedsFrame);
            });
        }
        self.enter(callee, &given, span)
    }

    /// A call whose arguments are all in registers.
    pub fn call_with(&mut self, callee: &Instance, args: &[Register], span: Span) -> Compiled {
        let callee = self.candidate(callee)?;
        self.enter(callee, &args.iter().copied().map(Argument::Value).collect::<Vec<_>>(), span)
    }

    fn candidate<'b>(&self, callee: &'b Instance) -> Compiled<&'b Body> {
        let body = callee.body().map_err(|_| NeedsFrame)?;
        let is_possible = body.header.space.is_none() && !body.dependent && !self.not_inlinable.contains(&body.serial);
        if is_possible && self.roles.len() < ROOM_TO_GROW || self.own_serial == Some(body.serial) {
            Ok(body)
        } else {
            Err(NeedsFrame)
        }
    }

    fn enter(&mut self, callee: &Body, args: &[Argument], span: Span) -> Compiled {
        if self.own_serial != Some(callee.serial) {
            return self.inline(callee, args, Some(self.blamed(span)));
        }
        let inputs: Vec<(Register, usize)> =
            self.routine.inputs.iter().map(|it| (it.first, it.scalars.each.len())).collect();
        let row = self.registers(inputs.last().map_or(0, |(first, count)| *first as usize + count), Role::Result);
        for ((first, count), arg) in inputs.into_iter().zip(args).rev() {
            let Argument::Value(value) = arg else { return Err(NeedsFrame) };
            self.copy(row + first, *value, count);
        }
        let (into, site) = (self.registers(result_type(callee).scalar_count(), Role::Result), self.site(span));
        self.emit(Instruction::Recurse { into, args: row, site });
        Ok(into)
    }

    fn inline(&mut self, callee: &Body, args: &[Argument], origin: Option<Span>) -> Compiled {
        let ty = Some(result_type(callee)).filter(|ty| fits_registers(ty)).ok_or(NeedsFrame)?;
        let (end, result) = (self.label(), self.registers(ty.scalar_count(), Role::Result));
        let outer =
            std::mem::replace(&mut self.frame, Frame { returns: Some((end, result)), origin, ..Frame::default() });
        let survey = std::mem::take(&mut self.survey);
        self.not_inlinable.insert(callee.serial);
        let value = self.bind_parameters(callee, args).and_then(|()| self.expression_of(callee, callee.root, ty));
        (self.frame, self.survey) = (outer, survey);
        let value = value?;
        self.not_inlinable.remove(&callee.serial);
        if !callee.exprs.iter().any(|expr| matches!(expr.kind, Kind::Return(_))) {
            return Ok(value);
        }
        self.copy(result, value, ty.scalar_count());
        self.mark(end);
        Ok(result)
    }

    fn bind_parameters(&mut self, callee: &Body, args: &[Argument]) -> Compiled<()> {
        for (param, arg) in callee.header.params.iter().zip(args) {
            match *arg {
                Argument::Value(value) => {
                    self.bind(callee, &Pattern::Bind(param.local), value, &callee.local(param.local).ty)
                }
                Argument::Holder(holder) => drop(self.frame.aliases.insert(param.local, holder)),
            }
        }
        for extent in &callee.header.extents {
            let (ExtentRule::Binds(name), Argument::Holder(view)) = (&extent.rule, args[extent.param]) else {
                return Err(NeedsFrame);
            };
            let value = self.compute(|into| Instruction::Extent { into, view, axis: extent.axis as u8 });
            self.bind(callee, &Pattern::Bind(*name), value, &Type::I64);
        }
        Ok(())
    }
}
