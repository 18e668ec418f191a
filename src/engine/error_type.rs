//! The one error type.

use crate::diagnostic::{Diagnostic, ErrorKind, Exit, Facts, OrBug, Sources, Wording};
use std::fmt;

/// A refusal, a fault or a cancellation. It displays as the whole message, with the source lines.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    rendered: String,
    place: Option<(String, usize, usize)>,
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
        wording.message(self.0.rendered.clone())
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Diagnostic {
        Diagnostic::of(error.kind, Rendered(error))
    }
}

impl Error {
    /// The first of `errors` gives the kind and the place.
    pub(super) fn new(errors: &[Diagnostic], sources: &Sources, color: bool) -> Error {
        let first = errors.first().or_bug("something is refused with no error");
        if let Some(Rendered(error)) = first.facts().next() {
            return error.clone();
        }
        let place = first.span.and_then(|span| sources.locate(span));
        Error {
            kind: first.kind,
            exit_status: first.facts().next().map(|Exit::Status { status }| *status),
            rendered: errors.iter().map(|error| error.render(sources, color)).collect::<Vec<_>>().join("\n\n"),
            place: place.map(|(file, line, column)| (file.to_owned(), line, column)),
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
        self.kind
    }

    /// What the script has given to `exit`, if that is how it ended.
    pub fn exit_status(&self) -> Option<u8> {
        self.exit_status
    }

    /// The name of the source that it is in.
    pub fn file(&self) -> Option<&str> {
        self.place.as_ref().map(|(file, ..)| &file[..])
    }

    /// The line that it is on, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.place.as_ref().map(|(_, line, _)| *line)
    }

    /// The character of the line that it is at, counted from 1.
    pub fn column(&self) -> Option<usize> {
        self.place.as_ref().map(|(.., column)| *column)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.rendered)
    }
}

// The same as `Display`, so that an error returned from `main` reads well.
debug_as!(Error, |error| "{error}");

impl std::error::Error for Error {}
