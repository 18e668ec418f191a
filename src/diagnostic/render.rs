//! Errors as text, in rustc's style.

use super::{Diagnostic, ErrorKind, Sources, Span};
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use std::ops::Range;

/// Limits that keep an error about huge input short.
const LONGEST_MARK: usize = 160;
const LONGEST_MESSAGE: usize = 2000;

/// The part of `span` that is underlined: the start of its first line.
fn marked(text: &str, span: Span) -> Range<usize> {
    let start = text.floor_char_boundary(span.start as usize);
    let end = text.floor_char_boundary((span.end as usize).clamp(start, start + LONGEST_MARK));
    start..text[start..end].find(['\r', '\n']).map_or(end, |at| start + at)
}

fn clipped(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(LONGEST_MESSAGE)];
    format!("{kept}{}", if kept.len() < text.len() { "…" } else { "" })
}

impl Diagnostic {
    pub fn render(&self, sources: &Sources, color: bool) -> String {
        let mut wording = self.wording();
        wording.notes.extend(self.calls.notes(self.span, sources));
        // The snapshots of errors check that each provokes the variant that it names.
        if std::env::var_os("GK_ERROR_NAMES").is_some() {
            wording.notes.extend(self.facts.iter().map(|facts| format!("[{}]", facts.name())));
        }
        let level = match self.kind {
            ErrorKind::Fault => Level::ERROR.with_name("fault"),
            // Whoever takes warnings knows what they are.
            ErrorKind::Warning => Level::WARNING.no_name(),
            ErrorKind::Refused | ErrorKind::Cancelled | ErrorKind::Internal | ErrorKind::Exited => Level::ERROR,
        };
        let mut group = Group::with_title(level.primary_title(clipped(&wording.message)));
        let primary = self.span.map(|span| (span, &wording.label, AnnotationKind::Primary));
        let related = wording.related.iter().map(|(span, role)| (*span, role, AnnotationKind::Context));
        let mut marks: Vec<_> = primary.into_iter().chain(related).collect();
        // Each line gets a snippet of its own, which starts with its place.
        let line_of = |span: Span| (span.file, sources.locate(span).map(|(_, line, _)| line));
        while let Some(line) = marks.first().map(|(span, ..)| line_of(*span)) {
            let on_line: Vec<_> = marks.extract_if(.., |(span, ..)| line_of(*span) == line).collect();
            let Some(file) = sources.get(line.0) else { continue };
            let annotations = on_line.into_iter().map(|(span, label, kind)| {
                kind.span(marked(&file.text, span)).label((!label.is_empty()).then(|| clipped(label)))
            });
            group = group.element(Snippet::source(&*file.text).path(&file.name).annotations(annotations));
        }
        group = group.elements(wording.notes.iter().map(|note| Level::NOTE.message(clipped(note))));
        group = group.elements(wording.help.iter().map(|help| Level::HELP.message(clipped(help))));
        if color { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }
}
