//! Runs host code: it interprets the typed tree, and hands hot loops and functions to [`compiled`].
//!
//! Each call has a frame on one stack of values, with a slot for each local. The same machine computes constants,
//! with no [`Host`] and a limit on its steps.

mod compiled;
mod derivatives;
mod embedding;
mod errors;
mod eval;
mod launch;
mod memory;
mod natives;
mod value;

pub use compiled::DEFAULT_THRESHOLD;
pub use embedding::{HostFunction, HostFunctions};
pub use launch::{Passed, launch_directly};
pub use value::Value;

use crate::check::Program;
use crate::check::tree::{Body, LocalId};
use crate::device::Reservation;
use crate::diagnostic::{CallStack, Cancellation, Diagnostic, OrBug, Result, Span};
use crate::runtime::{self, Runtime, Session};
use crate::types::Type;
use crate::types::format::Spec;
use errors::{ConstantError, HostError};
use parking_lot::Mutex;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A step is a call, one iteration of a loop, or 64 bytes of a large value.
const MAX_CONSTANT_STEPS: u32 = 20_000_000;
const STEPS_BETWEEN_POLLS: u32 = 4096;
/// What must be left of the native stack for the work that the deepest expression may do.
const STACK_RESERVE: usize = 512 << 10;
const STACK_SEGMENT: usize = 16 << 20;
const MAX_STACK_SEGMENTS: usize = 32;
/// A deep recursion's stack is not worth keeping.
const MAX_CACHED_SLOTS: usize = 4096;

/// Why evaluation stopped early: an error, or else the jump in [`Machine::jump`]. It is one word, so that a scalar's
/// result comes back in registers.
pub struct Stop(Option<Diagnostic>);

pub type Flow<T> = Result<T, Stop>;

impl<E: Into<Diagnostic>> From<E> for Stop {
    fn from(error: E) -> Stop {
        Stop(Some(error.into()))
    }
}

impl Stop {
    fn at(self, span: Span) -> Stop {
        Stop(self.0.map(|error| error.at(span)))
    }

    #[cold]
    fn called_from(self, calls: &[Span]) -> Stop {
        Stop(self.0.map(|error| error.called_from(&CallStack::of(calls))))
    }

    fn into_error(self) -> Diagnostic {
        self.0.or_bug("a `break`, `continue` or `return` has nowhere to go")
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Jump {
    Break,
    Continue,
    #[default]
    Return,
}

/// What a constant expression cannot reach.
struct Host<'r> {
    session: Session<'r>,
    program: &'r Mutex<Program>,
    functions: &'r HostFunctions,
    /// What the variables held when they were last counted.
    reservation: Option<Reservation>,
}

/// What one machine leaves for the thread's next. It is keyed by serials, which no two engines share.
#[derive(Default)]
struct Caches {
    stack: Vec<Value>,
    launcher: Option<Box<launch::Launcher>>,
    profiles: compiled::Profiles,
    programs: derivatives::Programs,
    host_arguments: Option<Box<compiled::HostArguments>>,
}

#[inline]
fn with_caches<T>(inside: impl FnOnce(&mut Caches) -> T) -> T {
    thread_local!(static CACHES: Cell<Option<Box<Caches>>> = const { Cell::new(None) });
    // A thread that is ending has none.
    let mut caches = CACHES.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let outcome = inside(&mut caches);
    let _ = CACHES.try_with(|kept| kept.set(Some(caches)));
    outcome
}

#[derive(Default)]
pub struct Machine<'r> {
    stack: Vec<Value>,
    /// Where the current frame starts.
    base: usize,
    /// The locals of the outermost frame that were given from outside.
    given: Vec<LocalId>,
    jump: Jump,
    /// The value that the jump carries.
    carried: Value,
    /// Until the next poll.
    steps_left: u32,
    /// How many a constant has taken before that.
    constant_steps: u32,
    /// How many expressions it has evaluated.
    work: u64,
    /// The bytes of values that have been made or shared since the variables were counted.
    bytes_passed: usize,
    /// What the given variables held, which their owner has reserved.
    bytes_given: usize,
    depth: usize,
    /// The address below which the native stack must grow.
    stack_floor: usize,
    stack_segments: usize,
    caches: Caches,
    tracer: derivatives::Tracer,
    host: Option<Host<'r>>,
}

#[inline(always)]
fn stack_address() -> usize {
    let marker = 0u8;
    &raw const marker as usize
}

/// The checker's [`crate::check::Evaluator`].
pub fn evaluate_constant(body: &Arc<Body>) -> Result<Vec<u8>> {
    Ok(evaluate_alone(body)?.with_bytes(&body[body.root].ty, <[u8]>::to_vec))
}

/// The value of a body that has no parameters, and needs no host.
pub fn evaluate_alone(body: &Arc<Body>) -> Result<Value> {
    Machine::with(None).run(body, vec![])
}

impl<'r> Machine<'r> {
    pub fn new(runtime: &'r Runtime, program: &'r Mutex<Program>, functions: &'r HostFunctions) -> Self {
        Self::with(Some(Host { session: Session::new(runtime), program, functions, reservation: None }))
    }

    fn with(host: Option<Host<'r>>) -> Self {
        Machine { steps_left: STEPS_BETWEEN_POLLS, host, ..Machine::default() }
    }

    /// Runs a body that has no parameters, with some of its locals given, and waits for all that it starts.
    pub fn run(&mut self, body: &Arc<Body>, given: Vec<(LocalId, Value)>) -> Result<Value> {
        self.stack = vec![Value::Unit; body.locals.len()];
        self.given = given.iter().map(|(local, _)| *local).collect();
        given.into_iter().for_each(|(local, value)| self.stack[local.0 as usize] = value);
        self.bytes_given = memory::held_by(&self.stack);
        self.host.iter_mut().for_each(|host| host.session.may_hold = true);
        let outcome = self.with_caches(|machine| {
            machine.check_cancel()?;
            let outcome = machine.value(body, body.root);
            machine.landing(Jump::Return, outcome)
        });
        // A kernel's fault comes before any fault of the host code that ran on after its launch.
        let end = |session: &mut Session| session.synchronise().and(session.submit()).and(session.end_output());
        self.host.as_mut().map_or(Ok(()), |host| end(&mut host.session)).and(outcome)
    }

    /// Does some work with the thread's caches.
    #[inline]
    fn with_caches<T>(&mut self, work: impl FnOnce(&mut Self) -> Flow<T>) -> Result<T> {
        self.mark_stack_floor();
        with_caches(|caches| {
            std::mem::swap(&mut self.caches, caches);
            let outcome = work(self);
            std::mem::swap(&mut self.caches, caches);
            outcome.map_err(Stop::into_error)
        })
    }

    /// The top-level variables that [`Machine::run`] has left, by their numbers. The caller now answers for their memory.
    pub fn take_variables(&mut self) -> Vec<Value> {
        self.host.iter_mut().for_each(|host| host.reservation = None);
        std::mem::take(&mut self.stack)
    }

    /// A value as `print` shows it.
    pub fn text_of(&mut self, value: &Value, ty: &Type) -> Result<String> {
        let mut text = String::new();
        self.show(value, ty, &Spec::default(), &mut text).map(|()| text)
    }

    #[inline]
    fn host(&mut self) -> Result<&mut Host<'r>> {
        self.host.as_mut().ok_or_else(|| ConstantError::NeedsHost.into())
    }

    #[inline]
    pub fn session(&mut self) -> Result<&mut Session<'r>> {
        Ok(&mut self.host()?.session)
    }

    /// Gives the application a warning about the user's latest call.
    fn warn(&mut self, warning: Diagnostic) -> Result<()> {
        let host = self.host()?;
        let text = warning.at(host.session.origin).render(&host.program.lock().sources, false);
        (host.session.runtime.settings.warn)(&text);
        Ok(())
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
        if self.host.is_none() {
            self.constant_steps += STEPS_BETWEEN_POLLS;
            if self.constant_steps >= MAX_CONSTANT_STEPS {
                return Err(ConstantError::TooManySteps.into());
            }
        }
        self.check_cancel()
    }

    fn check_cancel(&self) -> Flow<()> {
        let is_cancelled = match &self.host {
            Some(host) => host.session.cancel().load(Relaxed),
            None => runtime::is_scope_cancelled(),
        };
        if is_cancelled { Err(Cancellation::Interrupted.into()) } else { Ok(()) }
    }

    /// Runs `inside` as the user's latest call, unless `span` is in the library.
    #[inline(always)]
    fn with_origin<T>(&mut self, span: Span, inside: impl FnOnce(&mut Self) -> T) -> T {
        let host = self.host.as_mut().filter(|_| !span.in_library());
        let outer = host.map(|host| std::mem::replace(&mut host.session.origin, span));
        let outcome = inside(self);
        if let (Some(host), Some(outer)) = (&mut self.host, outer) {
            host.session.origin = outer;
        }
        outcome
    }

    /// Runs `inside` as a call at `span`, which a fault names if it is in the user's code.
    #[inline(always)]
    fn in_call<T>(&mut self, span: Span, inside: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<T> {
        let Some(host) = self.host.as_mut().filter(|_| !span.in_library()) else { return inside(self) };
        host.session.calls.push(span);
        let outcome = inside(self);
        let calls = &mut self.host.as_mut().or_bug("a call has lost its host").session.calls;
        let outcome = outcome.map_err(|stop| stop.called_from(calls));
        calls.pop();
        outcome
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
            return Err(HostError::StackUsedUp.into());
        }
        let floor = self.stack_floor;
        self.stack_segments += 1;
        let outcome = stacker::grow(STACK_SEGMENT, || {
            self.mark_stack_floor();
            if self.stack_segments > 1 {
                self.count_memory(0).map_err(|error| error.at(span))?;
            }
            walk(self)
        });
        self.stack_segments -= 1;
        self.stack_floor = floor;
        outcome
    }
}
