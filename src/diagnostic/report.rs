//! An error as data that needs no source, for programs that show it in their own way.

use super::{Diagnostic, ErrorKind, Sources, Span};

/// One error, fault or warning. It displays as the whole message, with the source lines.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// What kind of failure it is.
    pub kind: ErrorKind,
    /// What is wrong, with no source, notes or help.
    pub message: String,
    /// The code that it is about.
    pub location: Option<Location>,
    /// The words that go under that code, if any.
    pub label: Option<String>,
    /// Other code that takes part, each with its role.
    pub related: Vec<(Location, String)>,
    /// Further facts.
    pub notes: Vec<String>,
    /// How to mend it.
    pub help: Option<String>,
    /// The calls that led to a fault, innermost first. A deep stack keeps only its two ends.
    pub calls: Vec<Location>,
    rendered: String,
}

/// A range of a source. Lines and characters are counted from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The name of the source.
    pub file: String,
    /// The line of its first character.
    pub line: usize,
    /// The place of that character in its line.
    pub column: usize,
    /// The line of the first character after it.
    pub end_line: usize,
    /// The place of that character in its line.
    pub end_column: usize,
}

impl Sources {
    pub fn location(&self, span: Span) -> Option<Location> {
        let (file, line, column) = self.locate(span)?;
        let (_, end_line, end_column) = self.locate(Span { start: span.end, ..span })?;
        Some(Location { file: file.to_owned(), line, column, end_line, end_column })
    }
}

impl Diagnostic {
    /// All its words, for a reader who has the source in view, and the other places that take part.
    #[cfg(feature = "cli")]
    pub fn in_plain_words(&self) -> (String, Vec<(Span, String)>) {
        let wording = self.wording();
        let notes = wording.notes.iter().map(|note| format!("note: {note}"));
        let lines = [wording.message, wording.label].into_iter().filter(|line| !line.is_empty()).chain(notes);
        (lines.chain(wording.help.map(|help| format!("help: {help}"))).collect::<Vec<_>>().join("\n"), wording.related)
    }

    pub fn report(&self, sources: &Sources, color: bool) -> Report {
        let wording = self.wording();
        let related = wording.related.into_iter().filter_map(|(span, role)| Some((sources.location(span)?, role)));
        Report {
            kind: self.kind,
            message: wording.message,
            location: self.span.and_then(|span| sources.location(span)),
            label: Some(wording.label).filter(|label| !label.is_empty()),
            related: related.collect(),
            notes: wording.notes,
            help: wording.help,
            calls: self.calls.spans().iter().filter_map(|span| sources.location(*span)).collect(),
            rendered: self.render(sources, color),
        }
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.rendered)
    }
}

/// `FILE:LINE:COLUMN`
impl std::fmt::Display for Location {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}:{}", self.file, self.line, self.column)
    }
}
