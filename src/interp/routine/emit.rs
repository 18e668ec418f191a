//! The compiler's state: registers, labels and the code so far. Constants are folded as instructions are added.

use super::instruction::{Escape, Exits, Held, Instruction, Register, Site, Target};
use super::survey::Survey;
use super::{Routine, Scalars, fits_registers};
use crate::check::tree::{Body, ExprId, LocalId};
use crate::diagnostic::Span;
use crate::types::arithmetic::{Binary, binary};
use crate::types::{Scalar, Type};
use rustc_hash::{FxHashMap, FxHashSet};

/// An inlined function would have to escape, which only the routine's own frame can.
pub struct NeedsFrame;

pub type Compiled<T = Register> = Result<T, NeedsFrame>;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Constant,
    /// Written once each time that its expression runs.
    Result,
    Variable,
}

/// The variables of the routine's own body, or of one inlined call.
#[derive(Default)]
pub struct Frame {
    pub registers: FxHashMap<LocalId, Register>,
    /// For a call: the parameters that are other names for the routine's own views and borrows.
    pub aliases: FxHashMap<LocalId, LocalId>,
    /// For a call: where `return` goes, and the registers of its value.
    pub returns: Option<(Target, Register)>,
    pub loops: Vec<Exits>,
    /// The user's call, for faults inside the library.
    pub origin: Option<Span>,
}

#[derive(Default)]
pub struct Compiler {
    pub routine: Routine,
    pub roles: Vec<Role>,
    labels: Vec<u32>,
    /// Whether nothing but the code being compiled knows the last instruction's destination.
    last_is_private: bool,
    pub frame: Frame,
    pub survey: Survey,
    /// The function that the routine is, if it is one.
    pub own_serial: Option<u64>,
    /// The functions that are being inlined, and those that could not be.
    pub not_inlinable: FxHashSet<u64>,
}

impl Compiler {
    pub fn statement(body: &Body, id: ExprId, is_borrowed: &dyn Fn(LocalId) -> bool) -> Routine {
        let mut compiler = Compiler::default();
        let survey = Survey::of(body, id);
        for &local in survey.named.iter().filter(|local| !survey.declared.contains(local)) {
            let ty = &body.local(local).ty;
            if is_borrowed(local) {
                compiler.routine.borrowed.push(local);
            } else if fits_registers(ty) && !survey.borrowed.contains(&local) {
                let is_assigned = survey.assigned.contains(&local);
                let first =
                    compiler.registers(ty.scalar_count(), if is_assigned { Role::Variable } else { Role::Result });
                let held = Held { local, first, scalars: Scalars::of(ty) };
                compiler.frame.registers.insert(local, first);
                compiler.routine.outputs.extend(is_assigned.then(|| held.clone()));
                compiler.routine.inputs.push(held);
            }
        }
        compiler.survey = survey;
        // In its own frame an expression can always escape, so this does not fail.
        let result = compiler.expression(body, id).unwrap_or(0);
        compiler.finish(result, &body[id].ty)
    }

    pub fn finish(mut self, result: Register, ty: &Type) -> Routine {
        self.emit(Instruction::Finish);
        let Routine { code, escapes, .. } = &mut self.routine;
        let exits =
            escapes.iter_mut().flat_map(|escape| &mut escape.exits).flat_map(|it| [&mut it.leave, &mut it.next]);
        for target in code.iter_mut().filter_map(Instruction::target).chain(exits) {
            *target = self.labels[*target as usize];
        }
        Routine { result: (result, Scalars::of(ty)), ..self.routine }
    }

    /// Even a value of no scalars gets one, so that every name of a register is valid.
    pub fn registers(&mut self, count: usize, role: Role) -> Register {
        let first = self.roles.len();
        self.roles.resize(first + count.max(1), role);
        self.routine.image.resize(self.roles.len(), 0);
        first as Register
    }

    pub fn constant(&mut self, bits: u64) -> Register {
        let register = self.registers(1, Role::Constant);
        self.routine.image[register as usize] = bits;
        register
    }

    pub fn known(&self, register: Register) -> Option<u64> {
        (self.roles[register as usize] == Role::Constant).then(|| self.routine.image[register as usize])
    }

    pub fn emit(&mut self, instruction: Instruction) {
        self.last_is_private = false;
        self.routine.code.push(instruction);
    }

    /// Adds an instruction whose value goes to a new register.
    pub fn compute(&mut self, instruction: impl FnOnce(Register) -> Instruction) -> Register {
        let into = self.registers(1, Role::Result);
        self.emit(instruction(into));
        self.last_is_private = true;
        into
    }

    /// Says that registers now have a name, and so may be read again.
    pub fn publish(&mut self) {
        self.last_is_private = false;
    }

    /// `from` is not read again, unless it has been published.
    pub fn copy(&mut self, into: Register, from: Register, count: usize) {
        let last = self.routine.code.last_mut().and_then(Instruction::destination);
        match last.filter(|last| self.last_is_private && count == 1 && **last == from) {
            Some(last) => *last = into,
            None => (0..count as u32).for_each(|at| self.emit(Instruction::Move(into + at, from + at))),
        }
        self.publish();
    }

    pub fn copied(&mut self, from: Register, count: usize, role: Role) -> Register {
        let into = self.registers(count, role);
        self.copy(into, from, count);
        into
    }

    /// The value as it is now, whatever is assigned later.
    pub fn snapshot(&mut self, value: Register, count: usize) -> Register {
        if count == 0 || self.roles[value as usize] == Role::Variable {
            self.copied(value, count, Role::Result)
        } else {
            value
        }
    }

    pub fn label(&mut self) -> Target {
        self.labels.push(0);
        self.labels.len() as Target - 1
    }

    pub fn mark(&mut self, label: Target) {
        self.last_is_private = false;
        self.labels[label as usize] = self.routine.code.len() as u32;
    }

    /// `span`, or the user's call if it is inside the library.
    pub fn blamed(&self, span: Span) -> Span {
        self.frame.origin.filter(|_| span.in_library()).unwrap_or(span)
    }

    pub fn site(&mut self, span: Span) -> Site {
        self.routine.sites.push(self.blamed(span));
        self.routine.sites.len() as Site - 1
    }

    pub fn binary(&mut self, op: Binary, ty: Scalar, a: Register, b: Register, span: Span) -> Register {
        let divides = matches!(op, Binary::Div | Binary::Rem) && ty.is_int();
        let instruction = match (op, ty, self.known(a), self.known(b)) {
            (.., None | Some(0)) if divides => {
                let site = self.site(span);
                return self.compute(|into| Instruction::Divide(op, ty, into, a, b, site));
            }
            (.., Some(a), Some(b)) => return self.constant(binary(op, ty, a, b)),
            (Binary::Add, Scalar::I64 | Scalar::U64, ..) => Instruction::AddI64,
            (Binary::Sub, Scalar::I64 | Scalar::U64, ..) => Instruction::SubI64,
            (Binary::Mul, Scalar::I64 | Scalar::U64, ..) => Instruction::MulI64,
            (Binary::Add, Scalar::F64, ..) => Instruction::AddF64,
            (Binary::Sub, Scalar::F64, ..) => Instruction::SubF64,
            (Binary::Mul, Scalar::F64, ..) => Instruction::MulF64,
            _ => return self.compute(|into| Instruction::Binary(op, ty, into, a, b)),
        };
        self.compute(|into| instruction(into, a, b))
    }

    /// Leaves `id` to the tree.
    pub fn escape(&mut self, body: &Body, id: ExprId) -> Compiled {
        if self.frame.returns.is_some() {
            return Err(NeedsFrame);
        }
        let survey = Survey::of(body, id);
        let held = |&local: &LocalId| {
            let first = *self.frame.registers.get(&local).filter(|_| !survey.declared.contains(&local))?;
            Some(Held { local, first, scalars: Scalars::of(&body.local(local).ty) })
        };
        let mut spilled: Vec<Held> = survey.named.iter().filter_map(held).collect();
        let reloaded = spilled.iter().filter(|it| survey.assigned.contains(&it.local)).cloned().collect();
        // The slot of an outer variable that the routine never assigns is right already.
        spilled.retain(|it| self.survey.declared.contains(&it.local) || self.survey.assigned.contains(&it.local));
        let scalars = if fits_registers(&body[id].ty) { Scalars::of(&body[id].ty) } else { Scalars::default() };
        let into = self.registers(scalars.each.len(), Role::Result);
        self.emit(Instruction::Escape(self.routine.escapes.len() as u32));
        self.routine.escapes.push(Escape {
            id,
            spilled,
            reloaded,
            result: (into, scalars),
            exits: self.frame.loops.last().cloned(),
        });
        Ok(into)
    }
}
