//! Loops and pure functions as flat code over registers, which runs many times faster than the tree does.
//!
//! A small plain value takes one register for each of its scalars, and calls are inlined. Whatever has no instruction
//! *escapes*: the variables that it names go to their slots, the tree runs it, and they come back. So the tree alone
//! says what a program means, and a routine only gets there sooner.

mod calls;
mod control;
mod emit;
mod execute;
mod expressions;
mod instruction;
mod places;
mod survey;

use super::{Flow, Machine, Value};
use crate::check::tree::{Body, ExprId, LocalId};
use crate::diagnostic::Span;
use crate::types::{Scalar, Type};
use emit::Compiler;
use instruction::{Escape, Held, Instruction, Register};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::sync::Arc;

/// A larger value stays in its slot.
const MAX_SCALARS: usize = 64;
/// A function that is called only a few times is not worth compiling.
const CALLS_BEFORE_COMPILING: u32 = 8;
const MAX_ROUTINES: usize = 4096;

#[derive(Default)]
pub struct Routine {
    code: Vec<Instruction>,
    /// The registers at the start, which hold the constants.
    image: Vec<u64>,
    /// The places that instructions fault at.
    sites: Vec<Span>,
    escapes: Vec<Escape>,
    /// The variables from outside that it keeps in registers, and those of them that it may change.
    inputs: Vec<Held>,
    outputs: Vec<Held>,
    /// The variables from outside that were found borrowed, and so stay in their slots.
    borrowed: Vec<LocalId>,
    /// The registers of a function's value.
    result: (Register, Scalars),
}

/// The scalars of a type, each with its byte offset; or that the type is itself a scalar.
#[derive(Clone, Default)]
struct Scalars {
    each: Vec<(Scalar, usize)>,
    /// `None` for a scalar.
    size: Option<usize>,
}

impl Scalars {
    fn of(ty: &Type) -> Scalars {
        Scalars { each: ty.scalars(), size: ty.scalar().is_none().then(|| ty.size()) }
    }

    #[inline]
    fn unpack(&self, value: &Value, registers: &mut [u64]) {
        match value {
            Value::Bytes(bytes) => {
                self.each
                    .iter()
                    .zip(registers)
                    .for_each(|((scalar, at), register)| *register = scalar.read(&bytes[*at..]));
            }
            _ if self.each.is_empty() => {}
            _ => registers[0] = value.bits(),
        }
    }

    #[inline]
    fn pack(&self, registers: &[u64]) -> Value {
        match self.size {
            None => Value::Scalar(registers[0]),
            Some(0) => Value::UNIT,
            Some(size) => {
                let mut bytes: smallvec::SmallVec<[u8; 64]> = smallvec::SmallVec::from_elem(0, size);
                self.each.iter().zip(registers).for_each(|((scalar, at), bits)| scalar.write(*bits, &mut bytes[*at..]));
                Value::Bytes(bytes[..].into())
            }
        }
    }
}

fn fits_registers(ty: &Type) -> bool {
    match ty {
        Type::Scalar(_) => true,
        Type::Fixed(element, len) => *len <= MAX_SCALARS && fits_registers(element) && ty.scalar_count() <= MAX_SCALARS,
        Type::Record(_) => {
            ty.fields().iter().all(|field| fits_registers(&field.ty)) && ty.scalar_count() <= MAX_SCALARS
        }
        _ => false,
    }
}

enum Function {
    Called(u32),
    Compiled(Option<Rc<Routine>>),
}

#[derive(Default)]
pub struct Routines {
    statements: FxHashMap<(u64, ExprId), Rc<Routine>>,
    functions: FxHashMap<u64, Function>,
    spare_registers: Vec<Vec<u64>>,
}

impl Machine<'_> {
    /// Runs a loop, or one round of one, in the current frame.
    pub(super) fn run_routine(&mut self, body: &Arc<Body>, id: ExprId) -> Flow<Value> {
        if !fits_registers(&body[id].ty) {
            return self.value_by_the_tree(body, id);
        }
        let (frame, routines) = (&self.stack[self.base..], &mut self.routines.statements);
        let is_borrowed = |local: LocalId| matches!(frame[local.0 as usize], Value::Cell(_));
        let routine = match routines.get(&(body.serial, id)) {
            Some(known) if !known.inputs.iter().any(|input| is_borrowed(input.local)) => known.clone(),
            outdated => {
                let was_borrowed = |local| outdated.is_some_and(|routine| routine.borrowed.contains(&local));
                let routine =
                    Rc::new(Compiler::statement(body, id, &|local| is_borrowed(local) || was_borrowed(local)));
                if routines.len() == MAX_ROUTINES {
                    routines.clear();
                }
                routines.insert((body.serial, id), routine.clone());
                routine
            }
        };
        self.enter(body, &routine)
    }

    /// The routine for a function, once it has been called often, if it needs no escape.
    #[inline]
    pub(super) fn routine_of(&mut self, body: &Arc<Body>) -> Option<Rc<Routine>> {
        if self.routines.functions.len() > MAX_ROUTINES {
            self.routines.functions.clear();
        }
        let function = self.routines.functions.entry(body.serial).or_insert(Function::Called(0));
        match function {
            Function::Compiled(routine) => return routine.clone(),
            Function::Called(CALLS_BEFORE_COMPILING) => {
                *function = Function::Compiled(Compiler::function(body).map(Rc::new))
            }
            Function::Called(count) => *count += 1,
        }
        None
    }
}
