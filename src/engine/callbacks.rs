//! Runs the application's closures, which may panic or come back into an engine.

use super::errors::{ApplicationError, ReentryError};
use crate::diagnostic::{Result, panic_text, with_stack};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub const MAX_NESTING: u32 = 64;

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

/// A panic becomes a fault, since it must not unwind through a kernel.
pub(super) fn run<T>(role: Role, callback: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = OPEN.get();
    let nesting = outer.map_or(0, |(_, nesting)| nesting);
    if nesting == MAX_NESTING {
        return Err(ApplicationError::TooDeep.into());
    }
    OPEN.set(Some((role, nesting + 1)));
    let outcome = catch_unwind(AssertUnwindSafe(|| with_stack(callback)));
    OPEN.set(outer);
    outcome.unwrap_or_else(|payload| {
        let text = panic_text(&*payload).to_owned();
        if !payload.is::<String>() {
            // Dropping the application's own type could panic again.
            std::mem::forget(payload);
        }
        Err(ApplicationError::Panicked { text }.into())
    })
}

/// Whether this thread may wait for a lock. Inside a callback, it could be the one that holds it.
#[inline]
pub(super) fn may_wait() -> bool {
    OPEN.get().is_none()
}

#[inline]
pub(super) fn require_no_listener() -> Result<()> {
    match OPEN.get() {
        Some((Role::Listener, _)) => Err(ReentryError::InListener.into()),
        _ => Ok(()),
    }
}
