//! Runs a routine.

use super::Routine;
use super::instruction::{Escape, Held, Instruction, Register, Target};
use crate::check::tree::{Body, LocalId};
use crate::diagnostic::Span;
use crate::interp::arrays::layout_of;
use crate::interp::control::rounds_after_the_first;
use crate::interp::expressions::{any_binary, arithmetic};
use crate::interp::places::out_of_range;
use crate::interp::show::failed_assertion;
use crate::interp::{Flow, Jump, Machine, Stop, Value};
use crate::types::Scalar::{F64, I64};
use crate::types::arithmetic::Binary::{Add, Mul, Sub};
use crate::types::arithmetic::{binary, compare, fma, unary};
use crate::types::cast;
use std::sync::Arc;

impl Machine<'_> {
    #[inline]
    fn with_registers<T>(&mut self, routine: &Routine, inside: impl FnOnce(&mut Self, &mut [u64]) -> T) -> T {
        let mut registers = self.routines.spare_registers.pop().unwrap_or_default();
        registers.clear();
        registers.extend_from_slice(&routine.image);
        let outcome = inside(self, &mut registers);
        self.routines.spare_registers.push(registers);
        outcome
    }

    /// Runs a routine of `body` in the current frame.
    pub(in crate::interp) fn enter(&mut self, body: &Arc<Body>, routine: &Routine) -> Flow<Value> {
        self.with_registers(routine, |machine, registers| {
            machine.reload(&routine.inputs, registers);
            let outcome = machine.execute(body, routine, registers);
            machine.spill(&routine.outputs, registers);
            outcome.map(|()| routine.result.1.pack(&registers[routine.result.0 as usize..]))
        })
    }

    #[inline]
    fn reload(&mut self, variables: &[Held], registers: &mut [u64]) {
        variables.iter().for_each(|it| it.scalars.unpack(self.slot(it.local), &mut registers[it.first as usize..]));
    }

    #[inline]
    fn spill(&mut self, variables: &[Held], registers: &[u64]) {
        variables.iter().for_each(|it| *self.slot(it.local) = it.scalars.pack(&registers[it.first as usize..]));
    }

    /// Gives the place to go on from, if the expression jumped.
    #[inline(never)]
    fn escape(&mut self, body: &Arc<Body>, escape: &Escape, registers: &mut [u64]) -> Flow<Option<Target>> {
        self.spill(&escape.spilled, registers);
        let outcome = self.value_by_the_tree(body, escape.id);
        self.reload(&escape.reloaded, registers);
        let (value, (into, scalars), target) = match (outcome, &escape.exits, self.jump) {
            (Ok(value), ..) => (value, &escape.result, None),
            (Err(Stop(None)), Some(exits), Jump::Continue) => return Ok(Some(exits.next)),
            (Err(Stop(None)), Some(exits), Jump::Break) => (self.take_carried(), &exits.result, Some(exits.leave)),
            (Err(stop), ..) => return Err(stop),
        };
        scalars.unpack(&value, &mut registers[*into as usize..]);
        Ok(target)
    }

    fn recurse(
        &mut self,
        body: &Arc<Body>,
        routine: &Routine,
        outer: &mut [u64],
        [into, args]: [Register; 2],
        span: Span,
    ) -> Flow<()> {
        if self.stack_is_low() {
            return self.on_new_stack(span, |machine| machine.recurse(body, routine, outer, [into, args], span));
        }
        self.open_call(self.depth * routine.image.len()).map_err(|stop| stop.at(span))?;
        let outcome = self.with_registers(routine, |machine, inner| {
            let taken = routine.inputs.last().map_or(0, |last| last.first as usize + last.scalars.each.len());
            (0..taken).for_each(|at| inner[at] = outer[args as usize + at]);
            machine.execute(body, routine, inner)?;
            let (result, scalars) = &routine.result;
            (0..scalars.each.len()).for_each(|at| outer[into as usize + at] = inner[*result as usize + at]);
            Ok(())
        });
        self.depth -= 1;
        outcome.map_err(|stop: Stop| stop.at(span))
    }

    fn execute(&mut self, body: &Arc<Body>, routine: &Routine, registers: &mut [u64]) -> Flow<()> {
        macro_rules! r {
            ($register:expr) => {
                registers[$register as usize]
            };
        }
        let (code, span) = (&routine.code[..], |site: u32| routine.sites[site as usize]);
        let mut next = 0;
        loop {
            let instruction = &code[next as usize];
            next += 1;
            match *instruction {
                Instruction::Move(into, from) => r!(into) = r!(from),
                Instruction::AddI64(into, a, b) => r!(into) = binary(Add, I64, r!(a), r!(b)),
                Instruction::SubI64(into, a, b) => r!(into) = binary(Sub, I64, r!(a), r!(b)),
                Instruction::MulI64(into, a, b) => r!(into) = binary(Mul, I64, r!(a), r!(b)),
                Instruction::AddF64(into, a, b) => r!(into) = binary(Add, F64, r!(a), r!(b)),
                Instruction::SubF64(into, a, b) => r!(into) = binary(Sub, F64, r!(a), r!(b)),
                Instruction::MulF64(into, a, b) => r!(into) = binary(Mul, F64, r!(a), r!(b)),
                Instruction::Binary(op, ty, into, a, b) => r!(into) = any_binary(op, ty, r!(a), r!(b)),
                Instruction::Divide(op, ty, into, a, b, site) => {
                    r!(into) = arithmetic(op, ty, r!(a), r!(b), span(site))?
                }
                Instruction::Unary(op, ty, into, a) => r!(into) = unary(op, ty, r!(a)),
                Instruction::Cast(from, to, into, a) => r!(into) = cast(from, to, r!(a)),
                Instruction::Compare(op, ty, into, a, b) => r!(into) = compare(op, ty, r!(a), r!(b)).into(),
                Instruction::Fma(ty, into, [a, b, c]) => r!(into) = fma(ty, r!(a), r!(b), r!(c)),

                Instruction::Jump(target) => next = target,
                Instruction::JumpUnless(test, target) if r!(test) == 0 => next = target,
                Instruction::JumpUnlessCompare(op, ty, a, b, target) => {
                    let holds = match ty {
                        I64 => compare(op, I64, r!(a), r!(b)),
                        F64 => compare(op, F64, r!(a), r!(b)),
                        _ => compare(op, ty, r!(a), r!(b)),
                    };
                    // A real branch lets the processor run ahead, where a conditional move would make it wait.
                    if !holds {
                        std::hint::cold_path();
                        next = target;
                    }
                }
                Instruction::Again(target) => {
                    self.step()?;
                    next = target;
                }
                Instruction::BeginRange { state, ty, inclusive, empty, site } => {
                    let [start, end] = [r!(state), r!(state + 1)].map(|bits| ty.to_int(bits));
                    match rounds_after_the_first(start, end, inclusive, r!(state + 2) as i64)
                        .map_err(|it| it.at(span(site)))?
                    {
                        Some(rounds) => r!(state + 1) = rounds,
                        None => next = empty,
                    }
                }
                Instruction::NextRound(state, target) if r!(state + 1) > 0 => {
                    r!(state) = r!(state).wrapping_add(r!(state + 2));
                    r!(state + 1) -= 1;
                    self.step()?;
                    next = target;
                }
                Instruction::Assert(test, site) if r!(test) == 0 => {
                    return Err(failed_assertion(None).at(span(site)).into());
                }
                Instruction::CheckIndex { index, ty, len, site } if r!(index) >= len.into() => {
                    return Err(out_of_range(ty.to_int(r!(index)), &[len as usize], 0, span(site)).into());
                }
                Instruction::JumpUnless(..)
                | Instruction::NextRound(..)
                | Instruction::Assert(..)
                | Instruction::CheckIndex { .. } => {}

                Instruction::Pick { into, first, distance } => r!(into) = r!(u64::from(first) + r!(distance)),
                Instruction::Put { first, distance, from } => r!(u64::from(first) + r!(distance)) = r!(from),
                Instruction::Extent { into, view, axis } => {
                    r!(into) = self
                        .with_view(view, |view| layout_of(view).map(|layout| layout.extents()[usize::from(axis)]))?
                        as u64;
                }
                Instruction::Locate { offset, view, axis, index, ty, site } => {
                    let (axis, index, earlier) = (usize::from(axis), r!(index), r!(offset) as usize);
                    r!(offset) = self.with_view(view, |view| {
                        let layout = layout_of(view)?;
                        if index >= layout.extents()[axis] as u64 {
                            return Err(out_of_range(ty.to_int(index), layout.extents(), axis, span(site)));
                        }
                        Ok((if axis == 0 { layout.offset } else { earlier } + index as usize * layout.strides()[axis])
                            as u64)
                    })?;
                }
                Instruction::Load { into, holder, offset, further, ty } => {
                    r!(into) = self.load_scalar(holder, r!(offset) as usize + further as usize, ty)?;
                }
                Instruction::Store { holder, offset, further, ty, from } => {
                    self.store_scalar(holder, r!(offset) as usize + further as usize, ty, r!(from))?;
                }

                Instruction::Escape(number) => {
                    next = self.escape(body, &routine.escapes[number as usize], registers)?.unwrap_or(next)
                }
                Instruction::EndLocals(first, end) => self.end_locals(body, first..end),
                Instruction::Recurse { into, args, site } => {
                    self.recurse(body, routine, registers, [into, args], span(site))?
                }
                Instruction::Finish => return Ok(()),
            }
        }
    }

    /// Lends the array or view that a variable holds, borrowed or not.
    #[inline]
    fn with_view<T>(&mut self, local: LocalId, read: impl FnOnce(&Value) -> T) -> T {
        match self.slot(local) {
            Value::Cell(cell) => read(&cell.lock()),
            view => read(view),
        }
    }
}
