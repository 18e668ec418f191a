//! A run's costs, with the names and lines that they belong to.

use super::Workspace;
use crate::diagnostic::{Result, Sources, Span};
use crate::engine::{Engine, Error, Script};
use crate::runtime::{Activity, Cost};
use std::cmp::Reverse;

/// A longer call is cut short.
const MAX_NAME_CHARS: usize = 40;

pub struct Row {
    pub name: String,
    /// As `FILE:LINE`.
    pub place: String,
    pub cost: Cost,
}

#[derive(Default)]
pub struct Profile {
    /// One for each kernel or call of the library, the costliest first.
    pub rows: Vec<Row>,
    pub uploads: Cost,
    pub downloads: Cost,
    pub waits: Cost,
}

fn abridged(source: &str) -> String {
    let line = source.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_long = line.chars().count() > MAX_NAME_CHARS;
    if is_long { line.chars().take(MAX_NAME_CHARS - 1).chain(['…']).collect() } else { line }
}

impl Profile {
    fn new(costs: Vec<(Activity, Cost)>, sources: &Sources) -> Profile {
        let mut profile = Profile::default();
        let row = |name: &str, span: Span, cost| {
            let place = sources.locate(span).map(|(file, line, _)| format!("{file}:{line}"));
            Row { name: abridged(name), place: place.unwrap_or_default(), cost }
        };
        for (activity, cost) in costs {
            match activity {
                Activity::Kernel(name, span) => profile.rows.push(row(&name, span, cost)),
                // Printing a value that is shown at the prompt can launch a copy, which no call is written for.
                Activity::Call(span) if span == Span::default() => {
                    profile.rows.push(row("(packing a view)", span, cost))
                }
                Activity::Call(span) => profile.rows.push(row(sources.text(span), span, cost)),
                Activity::Upload => profile.uploads = cost,
                Activity::Download => profile.downloads = cost,
                Activity::Wait => profile.waits = cost,
            }
        }
        profile.rows.sort_by_key(|row| Reverse(row.cost.time));
        profile
    }
}

/// `show` gets the profile, after a fault too.
fn profiled<T>(engine: &Engine, work: impl FnOnce() -> T, show: impl FnOnce(Profile)) -> (T, Result<()>) {
    let (outcome, costs) = engine.0.runtime.profile(work);
    let profile = costs.map(|costs| Profile::new(costs, &engine.0.program.lock().sources));
    (outcome, profile.map(show))
}

/// Runs a script, as [`Script::run`] does.
pub fn profile(script: &Script, params: &[(&str, &str)], show: impl FnOnce(Profile)) -> Result<(), Error> {
    let engine = &script.module.engine;
    let (outcome, shown) = profiled(engine, || script.run(params), show);
    outcome.and_then(|()| shown.map_err(|error| engine.error(error)))
}

impl Workspace {
    /// Runs a statement once. What it writes to arrays remains.
    pub fn profile(&self, statement: &str, show: impl FnOnce(Profile)) -> Result<(), Error> {
        self.probe(statement, |input| {
            let (outcome, shown) = profiled(self.engine(), || input.run(), show);
            outcome.and(shown)
        })
    }
}
