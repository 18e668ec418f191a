//! Runs host code over the typed tree.
//!
//! Each call has a frame on one stack of values, with a slot for each local. The same machine computes constants,
//! with no [`Host`] and a limit on its steps.

mod application;
mod arrays;
mod calls;
mod control;
mod direct;
mod elementwise;
mod expressions;
mod files;
mod fusion;
#[cfg(feature = "cli")]
mod inspection;
mod launch;
mod natives;
mod places;
mod regions;
mod room;
mod routine;
mod show;
mod value;

pub use application::{HostFunction, HostFunctions};
pub use direct::{Passed, launch_directly};
pub use value::Value;

use crate::check::Program;
use crate::check::tree::{Body, LocalId};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::runtime::{Arguments, Runtime, Session};
use crate::types::Type;
use crate::types::format::Spec;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A step is a call, one round of a loop, or 64 bytes of a large value.
const MAX_CONSTANT_STEPS: u32 = 20_000_000;
const STEPS_BETWEEN_POLLS: u32 = 4096;
/// What must be left of the native stack for the work that the deepest expression may do.
const STACK_RESERVE: usize = 512 << 10;
const STACK_SEGMENT: usize = 16 << 20;
const MAX_STACK_SEGMENTS: usize = 32;

/// Why evaluation stopped early: an error, or else the jump in [`Machine::jump`]. It is one word, so that a scalar's
/// result comes back in registers.
struct Stop(Option<Diagnostic>);

type Flow<T> = Result<T, Stop>;

impl From<Diagnostic> for Stop {
    fn from(error: Diagnostic) -> Stop {
        Stop(Some(error))
    }
}

impl Stop {
    fn at(self, span: Span) -> Stop {
        Stop(self.0.map(|error| error.at(span)))
    }

    fn into_error(self) -> Diagnostic {
        self.0.unwrap_or_else(|| Diagnostic::fault("a `break`, `continue` or `return` has nowhere to go"))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Jump {
    Break,
    Continue,
    Return,
}

/// What a constant expression cannot reach.
struct Host<'r> {
    session: Session<'r>,
    program: &'r Mutex<Program>,
    functions: &'r HostFunctions,
}

pub struct Machine<'r> {
    stack: Vec<Value>,
    /// Where the current frame starts.
    base: usize,
    /// The locals of the outermost frame that were given from outside.
    given: Vec<LocalId>,
    jump: Jump,
    /// The value that the jump carries.
    carried: Value,
    steps_left: u32,
    bytes_passed: usize,
    depth: usize,
    /// The address below which the native stack must grow.
    stack_floor: usize,
    stack_segments: usize,
    spare_arguments: Option<Box<Arguments>>,
    routines: routine::Routines,
    host: Option<Host<'r>>,
}

#[inline(always)]
fn stack_address() -> usize {
    let marker = 0u8;
    &raw const marker as usize
}

/// The checker's [`crate::check::Evaluator`].
pub fn evaluate_constant(body: &Arc<Body>) -> Result<Vec<u8>> {
    let value = Machine::with(None, MAX_CONSTANT_STEPS).run(body, vec![])?;
    let ty = &body[body.root].ty;
    Ok(value.with_bytes(ty, <[u8]>::to_vec))
}

impl<'r> Machine<'r> {
    pub fn new(runtime: &'r Runtime, program: &'r Mutex<Program>, functions: &'r HostFunctions) -> Self {
        Self::with(Some(Host { session: Session::new(runtime), program, functions }), STEPS_BETWEEN_POLLS)
    }

    fn with(host: Option<Host<'r>>, steps_left: u32) -> Self {
        Machine {
            stack: Vec::new(),
            base: 0,
            given: Vec::new(),
            jump: Jump::Return,
            carried: Value::UNIT,
            steps_left,
            bytes_passed: 0,
            depth: 0,
            stack_floor: 0,
            stack_segments: 0,
            spare_arguments: None,
            routines: Default::default(),
            host,
        }
    }

    /// Runs a body that has no parameters, with some of its locals given, and waits for all that it starts.
    pub fn run(&mut self, body: &Arc<Body>, given: Vec<(LocalId, Value)>) -> Result<Value> {
        self.mark_stack_floor();
        self.stack = vec![Value::UNIT; body.locals.len()];
        self.given = given.iter().map(|(local, _)| *local).collect();
        given.into_iter().for_each(|(local, value)| self.stack[local.0 as usize] = value);
        let outcome = self.returning(body, body.root).map_err(Stop::into_error);
        // A kernel's fault comes before any fault of the host code that ran on after its launch.
        self.host.as_mut().map_or(Ok(()), |host| host.session.synchronise()).and(outcome)
    }

    /// What a top-level variable holds after [`Machine::run`].
    pub fn variable(&self, local: LocalId) -> Value {
        self.stack[local.0 as usize].clone()
    }

    /// A value as `print` shows it.
    pub fn text_of(&mut self, value: &Value, ty: &Type) -> Result<String> {
        let mut text = String::new();
        self.show(value, ty, &Spec::default(), &mut text).map(|()| text)
    }

    #[inline]
    fn host(&mut self) -> Result<&mut Host<'r>> {
        self.host.as_mut().ok_or_else(|| Diagnostic::fault("a constant cannot use arrays, devices, files or `print`"))
    }

    #[inline]
    pub fn session(&mut self) -> Result<&mut Session<'r>> {
        Ok(&mut self.host()?.session)
    }

    #[inline(always)]
    fn slot(&mut self, local: LocalId) -> &mut Value {
        &mut self.stack[self.base + local.0 as usize]
    }

    #[inline(always)]
    fn step(&mut self) -> Flow<()> {
        self.steps_left -= 1;
        if self.steps_left == 0 { self.poll() } else { Ok(()) }
    }

    #[cold]
    fn poll(&mut self) -> Flow<()> {
        self.steps_left = STEPS_BETWEEN_POLLS;
        match &self.host {
            None => Err(Diagnostic::fault(format!("this takes more than {MAX_CONSTANT_STEPS} steps")).into()),
            Some(host) if host.session.runtime.settings.cancel.load(Relaxed) => Err(Diagnostic::cancelled().into()),
            Some(_) => Ok(()),
        }
    }

    /// Asking `stacker` at each expression would cost more than most expressions do.
    fn mark_stack_floor(&mut self) {
        self.stack_floor = stack_address() - stacker::remaining_stack().unwrap_or(0) + STACK_RESERVE;
    }

    #[inline(always)]
    fn stack_is_low(&self) -> bool {
        stack_address() < self.stack_floor
    }

    #[cold]
    #[inline(never)]
    fn on_new_stack<T>(&mut self, span: Span, walk: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<T> {
        if self.stack_segments == MAX_STACK_SEGMENTS {
            return Err(Diagnostic::fault("recursion is too deep: the stack is used up").at(span).into());
        }
        let floor = self.stack_floor;
        self.stack_segments += 1;
        let outcome = stacker::grow(STACK_SEGMENT, || {
            self.mark_stack_floor();
            walk(self)
        });
        self.stack_segments -= 1;
        self.stack_floor = floor;
        outcome
    }
}
