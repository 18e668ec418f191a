//! How the facts of an error become words.
//!
//! Each stage lists its errors in an `errors.rs`, with [`errors!`]. Code elsewhere gives the facts, and never text.
//! Every variant has a snapshot under `tests/errors`.

use super::Span;
use std::any::Any;
use std::fmt::Debug;

/// The text of an error.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wording {
    pub(super) message: String,
    pub(super) label: String,
    /// Other places that take part, each with its role.
    pub(super) related: Vec<(Span, String)>,
    pub(super) notes: Vec<String>,
    pub(super) help: Option<String>,
}

/// An error, or context that is added to one. [`errors!`] implements it.
pub trait Facts: Any + Debug + Send + Sync {
    /// `Enum::Variant`.
    fn name(&self) -> &'static str;
    fn word(&self, wording: Wording) -> Wording;
}

impl Wording {
    pub fn message(self, message: String) -> Self {
        Wording { message, ..self }
    }

    /// Puts `context` and a colon before the message.
    pub fn prefix(self, context: impl std::fmt::Display) -> Self {
        Wording { message: format!("{context}: {}", self.message), ..self }
    }

    /// The words under the error's own place.
    pub fn label(self, label: impl Into<String>) -> Self {
        Wording { label: label.into(), ..self }
    }

    pub fn related(mut self, span: Span, role: impl Into<String>) -> Self {
        self.related.push((span, role.into()));
        self
    }

    /// For an error that has been given another place: its label stays with the old one.
    pub fn moved_from(mut self, old: Span) -> Self {
        let label = std::mem::take(&mut self.label);
        self.related(old, label)
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Wording { help: Some(help.into()), ..self }
    }

    /// Adds the words that go with a fact which only some errors of a variant have.
    pub fn with<T>(self, fact: impl IntoIterator<Item = T>, add: impl FnMut(Self, T) -> Self) -> Self {
        fact.into_iter().fold(self, add)
    }

    pub fn when(self, condition: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if condition { add(self) } else { self }
    }

    /// Offers what [`closest`] found.
    pub fn suggest(self, similar: &Option<String>) -> Self {
        self.with(similar, |wording, name| wording.help(format!("did you mean `{name}`?")))
    }
}

/// The one of `known` that `name` is most likely a misspelling of.
pub fn closest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Option<String> {
    let reach = (name.chars().count() / 3).clamp(1, 4);
    let distance = |other: &str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
    (known.into_iter())
        .filter(|other| other.as_ref() != name && other.as_ref().len().abs_diff(name.len()) <= 4 * reach)
        .map(|other| (distance(other.as_ref()), other.as_ref().to_owned()))
        .filter(|(distance, _)| *distance <= reach && *distance < name.chars().count())
        .min()
        .map(|(_, other)| other)
}

/// `1 thing` or `2 things`.
pub fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Declares an enum of errors of one [`super::ErrorKind`], each with its facts and its words.
///
/// ```text
/// errors! {
///     pub enum CheckError: Refused {
///         DefinedTwice { name: Arc<str>, first: Span } => ("`{name}` is defined twice").related(*first, "first here");
///         Importing { path: String } => .note(format!("while importing {path}"));
///     }
/// }
/// ```
///
/// The parentheses hold `format!`'s arguments, and [`Wording`]'s methods follow. A variant with no message is context
/// for [`super::Diagnostic::with`].
macro_rules! errors {
    ($(#[$attribute:meta])* $visibility:vis enum $name:ident: $kind:ident {
        $($(#[$variant_attribute:meta])* $variant:ident $({ $($field:ident: $ty:ty),* $(,)? })?
            => $(($($message:tt)+))? $(.$method:ident($($argument:tt)*))*;)*
    }) => {
        $(#[$attribute])*
        #[derive(Debug)]
        $visibility enum $name {
            $($(#[$variant_attribute])* $variant $({ $($field: $ty),* })?),*
        }

        impl $crate::diagnostic::Facts for $name {
            fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => concat!(stringify!($name), "::", stringify!($variant))),*
                }
            }

            fn word(&self, wording: $crate::diagnostic::Wording) -> $crate::diagnostic::Wording {
                match self {
                    $(Self::$variant $({ $($field),* })? =>
                        wording$(.message(format!($($message)+)))?$(.$method($($argument)*))*),*
                }
            }
        }

        impl From<$name> for $crate::diagnostic::Diagnostic {
            #[cold]
            fn from(error: $name) -> Self {
                Self::of($crate::diagnostic::ErrorKind::$kind, error)
            }
        }

        impl $name {
            #[allow(dead_code, reason = "some errors never have a place of their own")]
            pub fn at(self, span: $crate::diagnostic::Span) -> $crate::diagnostic::Diagnostic {
                $crate::diagnostic::Diagnostic::from(self).at(span)
            }
        }
    };
}
pub(crate) use errors;
