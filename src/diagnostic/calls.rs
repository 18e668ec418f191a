//! The calls that led to a fault.

use super::{Sources, Span, counted};
use smallvec::SmallVec;

/// A deep stack keeps so many calls at each end.
const KEPT: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallStack {
    /// Innermost first.
    calls: SmallVec<[Span; 4]>,
    /// How many are left out after the first `KEPT`.
    omitted: usize,
}

impl CallStack {
    #[inline]
    pub fn of(outermost_first: &[Span]) -> CallStack {
        let omitted = outermost_first.len().saturating_sub(2 * KEPT);
        let (outer, inner) = outermost_first.split_at(KEPT.min(outermost_first.len()));
        CallStack { calls: outer.iter().chain(&inner[omitted..]).rev().copied().collect(), omitted }
    }

    pub(super) fn spans(&self) -> &[Span] {
        &self.calls
    }

    /// These calls, made inside the `outer` ones.
    pub fn within(mut self, outer: &CallStack) -> CallStack {
        self.calls.extend_from_slice(&outer.calls);
        self.omitted += outer.omitted;
        if let excess @ 1.. = self.calls.len().saturating_sub(2 * KEPT) {
            self.calls.drain(KEPT..KEPT + excess);
            self.omitted += excess;
        }
        self
    }

    /// A note for each call. A fault in the library is shown at the innermost one, which is then not repeated.
    pub(super) fn notes(&self, shown: Option<Span>, sources: &Sources) -> Vec<String> {
        let (inner, outer) = self.calls.split_at(if self.omitted > 0 { KEPT } else { self.calls.len() });
        let inner = inner.strip_prefix(shown.as_slice()).unwrap_or(inner);
        let note = |same: &[Span]| {
            let (file, line, column) = sources.locate(same[0])?;
            let times = if same.len() > 1 { format!(", {} times", same.len()) } else { String::new() };
            Some(format!("called at {file}:{line}:{column}{times}"))
        };
        let notes = |calls: &[Span]| Vec::from_iter(calls.chunk_by(Span::eq).filter_map(note));
        let gap = (self.omitted > 0).then(|| format!("… and {}", counted(self.omitted, "more call")));
        notes(inner).into_iter().chain(gap).chain(notes(outer)).collect()
    }
}
