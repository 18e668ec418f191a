//! The one error type.

use crate::diagnostic::{Diagnostic, ErrorKind, Exit, Facts, OrBug, Report, Sources, Wording};
use std::fmt;
use std::sync::Arc;

/// A refusal, a fault or a cancellation. It displays as the whole message, with the source lines.
#[derive(Clone)]
pub struct Error {
    /// There is at least one.
    reports: Arc<[Report]>,
    exit_status: Option<u8>,
}

/// An [`Error`] that passes through code which deals in diagnostics.
#[derive(Debug)]
struct Rendered(Error);

impl Facts for Rendered {
    fn name(&self) -> &'static str {
        "Rendered"
    }

    fn word(&self, wording: Wording) -> Wording {
        wording.message(self.0.to_string())
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Diagnostic {
        Diagnostic::of(error.kind(), Rendered(error))
    }
}

impl Error {
    /// The first of `errors` gives the kind and the place.
    pub(super) fn new(errors: &[Diagnostic], sources: &Sources, color: bool) -> Error {
        let first = errors.first().or_bug("something is refused with no error");
        if let Some(Rendered(error)) = first.facts().next() {
            return error.clone();
        }
        Error {
            exit_status: first.facts().next().map(|Exit::Status { status }| *status),
            reports: errors.iter().map(|error| error.report(sources, color)).collect(),
        }
    }

    /// For what goes wrong where there is no engine, and so no source.
    pub(super) fn bare(error: impl Into<Diagnostic>) -> Error {
        Error::new(&[error.into()], &Sources::default(), false)
    }

    /// The same for a request that is turned down.
    pub(super) fn refusal(error: impl Into<Diagnostic>) -> Error {
        Error::bare(error.into().into_refusal())
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.reports[0].kind
    }

    /// All that is wrong, as data and in the order of the source. There is at least one, and the first is what the
    /// other methods tell of.
    ///
    /// ```
    /// let error = gk::Engine::new()?.compile("fn f() -> i64 { one + two }").unwrap_err();
    /// let [first, second] = error.reports() else { panic!() };
    /// assert_eq!(first.message, "cannot find the value `one`");
    /// assert_eq!(second.location.as_ref().map(|it| it.column..it.end_column), Some(23..26));
    /// # Ok::<(), gk::Error>(())
    /// ```
    pub fn reports(&self) -> &[Report] {
        &self.reports
    }

    /// What the script has given to `exit`, if that is how it ended.
    pub fn exit_status(&self) -> Option<u8> {
        self.exit_status
    }

    /// The name of the source that it is in.
    pub fn file(&self) -> Option<&str> {
        self.reports[0].location.as_ref().map(|location| &location.file[..])
    }

    /// The line that it is on, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.reports[0].location.as_ref().map(|location| location.line)
    }

    /// The character of the line that it is at, counted from 1.
    pub fn column(&self) -> Option<usize> {
        self.reports[0].location.as_ref().map(|location| location.column)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.reports.iter().map(Report::to_string)).join("\n\n"))
    }
}

// The same as `Display`, so that an error returned from `main` reads well.
debug_as!(Error, |error| "{error}");

impl std::error::Error for Error {}
