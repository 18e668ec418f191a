//! Source files, spans, errors as data, and the one renderer.

mod bug;
mod calls;
mod errors;
mod render;
mod report;
mod source;
mod wording;

pub(crate) use bug::bug;
pub use bug::{OrBug, catch_bugs, panic_text, raise_bug};
pub use calls::CallStack;
pub use errors::{Cancellation, Exit};
pub use report::{Location, Report};
pub use source::{FileId, Sources, Span};
pub(crate) use wording::errors;
pub use wording::{Facts, Wording, closest, counted};

use std::any::Any;
use std::sync::Arc;

/// What kind of failure an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Refused before anything ran: bad syntax, types or arguments, or a device that is not there.
    Refused,
    /// A fault while running.
    Fault,
    /// Stopped on request.
    Cancelled,
    /// A bug in gk itself.
    Internal,
    /// Something that is probably a mistake, and stops nothing.
    Warning,
    /// The script has called `exit`, and [`Error::exit_status`](crate::Error::exit_status) says with what.
    Exited,
}

/// One error. It is boxed so that results stay small on the paths where nothing fails.
#[derive(Clone, Debug)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug)]
pub struct Details {
    pub kind: ErrorKind,
    pub span: Option<Span>,
    /// The error, and then the context that was added to it.
    facts: Vec<Arc<dyn Facts>>,
    pub calls: CallStack,
    /// Whether `calls` has the host's. A GPU's fault comes with those of its launch, and not of whatever meets it.
    has_host_calls: bool,
}

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

impl Diagnostic {
    #[cold]
    pub fn of(kind: ErrorKind, error: impl Facts) -> Self {
        let (span, calls, has_host_calls) = Default::default();
        Diagnostic(Box::new(Details { kind, span, facts: vec![Arc::new(error)], calls, has_host_calls }))
    }

    pub fn with(mut self, context: impl Facts) -> Self {
        self.facts.push(Arc::new(context));
        self
    }

    pub fn with_all(self, context: impl IntoIterator<Item: Facts>) -> Self {
        context.into_iter().fold(self, Self::with)
    }

    /// Those of its facts that belong to the enum `F`.
    pub fn facts<F: Facts>(&self) -> impl Iterator<Item = &F> {
        self.facts.iter().filter_map(|facts| (&**facts as &dyn Any).downcast_ref())
    }

    fn wording(&self) -> Wording {
        self.facts.iter().fold(Wording::default(), |wording, facts| facts.word(wording))
    }

    /// Places the error at `span`, unless it already has a place in the user's own code.
    pub fn at(mut self, span: Span) -> Self {
        if self.span.is_none_or(|own| own.in_library() && !span.in_library()) {
            self.span = Some(span);
        }
        self
    }

    /// Adds to a fault the host's calls that led to it, unless it has them.
    #[cold]
    pub fn called_from(mut self, host: &CallStack) -> Self {
        if self.kind == ErrorKind::Fault && !std::mem::replace(&mut self.has_host_calls, true) {
            self.calls = std::mem::take(&mut self.calls).within(host);
        }
        self
    }

    /// What would be a fault in running code is a refusal before anything has run.
    pub fn into_refusal(self) -> Self {
        if self.kind == ErrorKind::Fault { self.with_kind(ErrorKind::Refused) } else { self }
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }
}

impl std::ops::Deref for Diagnostic {
    type Target = Details;
    fn deref(&self) -> &Details {
        &self.0
    }
}

impl std::ops::DerefMut for Diagnostic {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

/// The message alone, for quoting inside other words.
impl std::fmt::Display for Diagnostic {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.wording().message)
    }
}

impl PartialEq for Diagnostic {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.span, self.wording()) == (other.kind, other.span, other.wording())
    }
}

/// Runs one level of a recursive walk, on a new stack segment if this one is nearly used up.
#[inline]
pub fn with_stack<T>(walk: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, walk)
}
