//! Broken invariants. One unwinds to the nearest [`catch_bugs`], so that passes need no `Result` for what cannot happen.

use super::errors::InternalError;
use super::{Diagnostic, Result};
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};

/// Stops with an internal error. It takes `format!`'s arguments, which say what was found.
macro_rules! bug {
    ($($found:tt)+) => { $crate::diagnostic::raise_bug(format!($($found)+)) };
}
pub(crate) use bug;

#[cold]
#[track_caller]
pub fn raise_bug(found: String) -> ! {
    // Unlike a panic, this prints nothing.
    resume_unwind(Box::new(Diagnostic::from(InternalError::Bug { found, place: Some(Location::caller()) })))
}

pub trait OrBug<T> {
    /// The value, which an invariant says is there. `missing` says what its absence means.
    fn or_bug(self, missing: &str) -> T;
}

impl<T> OrBug<T> for Option<T> {
    #[inline]
    #[track_caller]
    fn or_bug(self, missing: &str) -> T {
        match self {
            Some(value) => value,
            None => raise_bug(missing.to_owned()),
        }
    }
}

/// Runs `work`, and turns a broken invariant or a panic inside it into an internal error.
#[inline]
pub fn catch_bugs<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| match payload.downcast::<Diagnostic>() {
        Ok(error) => *error,
        Err(other) => InternalError::Bug { found: panic_text(&*other).to_owned(), place: None }.into(),
    })
}

/// What a panic said.
pub fn panic_text(payload: &(dyn std::any::Any + Send)) -> &str {
    let owned = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("a panic with no message")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostic::{ErrorKind, Sources};

    #[test]
    fn a_broken_invariant_is_an_error_that_blames_gk() {
        let error = catch_bugs(|| None::<u8>.or_bug("a loop has no counter")).unwrap_err();
        let text = error.render(&Sources::default(), false);
        assert_eq!(error.kind, ErrorKind::Internal);
        assert!(text.starts_with("error: internal error: a loop has no counter"), "{text}");
        assert!(text.contains("a bug in gk") && text.contains("bug.rs"), "{text}");
    }
}
