//! Runs the application's closures, which may panic or come back into an engine.

use super::Error;
use crate::diagnostic::{Diagnostic, Result, with_stack};
use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

const MAX_NESTING: u32 = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It takes printed lines or warnings, perhaps in the middle of a launch and on one of its threads.
    Listener,
    HostFunction,
}

thread_local! {
    /// The role of the innermost closure that is running on this thread, and how many are.
    static OPEN: Cell<Option<(Role, u32)>> = const { Cell::new(None) };
}

fn panic_fault(payload: Box<dyn Any + Send>) -> Diagnostic {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    let fault = Diagnostic::fault(format!("a Rust callback panicked: {}", text.unwrap_or("no message")));
    if text.is_none() {
        // Dropping it could panic again.
        std::mem::forget(payload);
    }
    fault
}

/// A panic becomes a fault, since it must not unwind through a kernel.
pub(super) fn run<T>(role: Role, callback: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = OPEN.get();
    let nesting = outer.map_or(0, |(_, nesting)| nesting);
    if nesting == MAX_NESTING {
        return Err(Diagnostic::fault(format!("host functions nest more than {MAX_NESTING} deep")));
    }
    OPEN.set(Some((role, nesting + 1)));
    let outcome = catch_unwind(AssertUnwindSafe(|| with_stack(callback)));
    OPEN.set(outer);
    outcome.unwrap_or_else(|payload| Err(panic_fault(payload)))
}

/// Whether this thread may wait for a lock. Inside a callback, it could be the one that holds it.
#[inline]
pub(super) fn may_wait() -> bool {
    OPEN.get().is_none()
}

#[inline]
pub(super) fn require_no_listener() -> Result<(), Error> {
    match OPEN.get() {
        Some((Role::Listener, _)) => {
            Err(Error::refused("a callback for printing or warnings cannot run gk code".into()))
        }
        _ => Ok(()),
    }
}
