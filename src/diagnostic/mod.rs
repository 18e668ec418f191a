//! Source files, spans, errors as data, and the one renderer.

mod render;
mod source;

pub use source::{FileId, Sources, Span};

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
}

/// One error. It is boxed so that results stay small on the paths where nothing fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug, PartialEq)]
pub struct Details {
    pub kind: ErrorKind,
    pub message: String,
    pub span: Option<Span>,
    pub label: String,
    /// Other places that take part, each with its role.
    pub related: Vec<(Span, String)>,
    pub notes: Vec<String>,
    pub help: Option<String>,
}

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

impl Diagnostic {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (label, related, notes) = Default::default();
        Diagnostic(Box::new(Details { kind, message: message.into(), span: None, label, related, notes, help: None }))
    }

    pub fn refusal(span: Span, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message).at(span)
    }

    pub fn fault(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Fault, message)
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "interrupted")
    }

    /// Places the error at `span`, unless it already has a place in the user's own code.
    pub fn at(mut self, span: Span) -> Self {
        if self.span.is_none_or(|own| own.in_library() && !span.in_library()) {
            self.span = Some(span);
        }
        self
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }

    pub fn related(mut self, span: Span, role: impl Into<String>) -> Self {
        self.related.push((span, role.into()));
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Offers the one of `known` that is closest to `name`, if any is close.
    pub fn suggest<S: AsRef<str>>(self, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let reach = name.chars().count().div_ceil(3).min(4);
        let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        let closest = (known.into_iter())
            .filter(|other| other.as_ref() != name && other.as_ref().len().abs_diff(name.len()) <= 4 * reach)
            .map(|other| (distance(other.as_ref()), other.as_ref().to_owned()))
            .filter(|(distance, _)| *distance <= reach && *distance < name.chars().count())
            .min();
        match closest {
            Some((_, other)) => self.help(format!("did you mean `{other}`?")),
            None => self,
        }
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

/// `1 thing` or `2 things`.
pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Runs one level of a recursive walk, on a new stack segment if this one is nearly used up.
#[inline]
pub fn with_stack<T>(walk: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(256 << 10, 4 << 20, walk)
}
