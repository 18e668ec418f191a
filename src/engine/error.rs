//! The one error type.

use crate::diagnostic::{Diagnostic, ErrorKind, Sources};
use std::fmt;

/// A refusal, a fault or a cancellation. It displays as the whole message, with the source lines.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    rendered: String,
    place: Option<(String, usize, usize)>,
}

impl Error {
    /// The first of `errors` gives the kind and the place.
    pub(super) fn new(errors: &[Diagnostic], sources: &Sources, color: bool) -> Error {
        let place = errors.first().and_then(|first| sources.locate(first.span?));
        Error {
            kind: errors.first().map_or(ErrorKind::Refused, |first| first.kind),
            rendered: errors.iter().map(|error| error.render(sources, color)).collect::<Vec<_>>().join("\n\n"),
            place: place.map(|(file, line, column)| (file.to_owned(), line, column)),
        }
    }

    /// For what is wrong outside any source.
    pub(super) fn refusal(error: Diagnostic, color: bool) -> Error {
        Error::new(&[error.with_kind(ErrorKind::Refused)], &Sources::default(), color)
    }

    /// The same where there is no engine to ask about colours.
    pub(super) fn refused(message: String) -> Error {
        Error::refusal(Diagnostic::fault(message), false)
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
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

/// The same as `Display`, so that an error returned from `main` reads well.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.rendered)
    }
}

impl std::error::Error for Error {}
