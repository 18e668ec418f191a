//! The checks that remain in an optimised kernel, and why each does.

use crate::diagnostic::{Sources, Span, bug, with_stack};
use crate::ir::{Kernel, Op, SiteId, SiteKind, Stmt, Value, Var, each_statement};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

const LONGEST_QUOTE: usize = 48;

/// In the order that explains most first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Loaded(String),
    OtherThread,
    Carried,
    Float,
    FailedPrecondition,
    Unproved,
    Fallback,
}

impl Reason {
    fn text(&self) -> String {
        match self {
            Reason::Loaded(memory) => return format!("it depends on a value loaded from `{memory}`"),
            Reason::OtherThread => "it depends on a value from another thread",
            Reason::Carried => "it depends on a variable that a loop changes",
            Reason::Float => "it depends on a float",
            Reason::FailedPrecondition => "the host's test before the launch could not rule it out for these arguments",
            Reason::Unproved => "no proof was found from the ranges, extents and conditions around it",
            Reason::Fallback => "only in the loop's fallback copy; one test before the loop picks a copy without it",
        }
        .into()
    }
}

/// A check in the source: its place and what it guards against.
pub type Check = (Span, &'static str);

fn check_of(kernel: &Kernel, site: SiteId) -> Check {
    let site = &kernel.sites.sites[site.0 as usize];
    let subject = match site.kind {
        SiteKind::Index { .. } => "index",
        SiteKind::Slice { .. } => "slice",
        SiteKind::SliceStep | SiteKind::LoopStep => "step",
        SiteKind::Division(_) => "division by zero",
        SiteKind::Extent(_) | SiteKind::Shapes => "shape",
        SiteKind::Tag(_) => "tag",
        SiteKind::Assertion(_) => "assertion",
        SiteKind::Print(_) => bug!("a `print` is taken for a check"),
    };
    (site.span, subject)
}

fn checks_in(kernel: &Kernel, list: &[Stmt]) -> FxHashSet<Check> {
    let mut found = FxHashSet::default();
    each_statement(list, &mut |statement| {
        if let Some(report) = statement.fault(&kernel.sites) {
            found.insert(check_of(kernel, report.site));
        }
    });
    found
}

pub fn all_checks(kernel: &Kernel) -> FxHashSet<Check> {
    checks_in(kernel, &kernel.body)
}

struct Finder<'k> {
    kernel: &'k Kernel,
    definitions: FxHashMap<Value, &'k Stmt>,
    assigned: FxHashMap<Var, Vec<Value>>,
    changed_by_loops: FxHashSet<Var>,
    /// The checks that stay even if every precondition holds.
    unavoidable: &'k FxHashSet<Check>,
    found: BTreeMap<Check, Reason>,
}

impl<'k> Finder<'k> {
    fn note_definitions(&mut self, list: &'k [Stmt], in_loop: bool) {
        for statement in list {
            self.definitions.extend(statement.result().map(|value| (value, statement)));
            if let Stmt::Set(var, value) = statement {
                self.assigned.entry(*var).or_default().push(*value);
                self.changed_by_loops.extend(in_loop.then_some(*var));
            }
            for inner in statement.lists() {
                with_stack(|| self.note_definitions(inner, in_loop || statement.is_loop()));
            }
        }
    }

    /// The most telling of the things that `test` is computed from.
    fn reason(&self, test: Value) -> Reason {
        let (graph, mut best) = (&self.kernel.graph, Reason::Unproved);
        let (mut pending, mut seen) = (vec![test], FxHashSet::default());
        while let Some(value) = pending.pop() {
            if !seen.insert(value) {
                continue;
            }
            pending.extend(graph.op(value).operands());
            best = best.min(match self.definitions.get(&value) {
                Some(Stmt::Load(_, at) | Stmt::Atomic { address: at, .. }) => {
                    Reason::Loaded(self.kernel.memory(at.memory).name.to_string())
                }
                Some(Stmt::Shuffle { .. } | Stmt::Ballot { .. }) => Reason::OtherThread,
                Some(Stmt::Get(_, var)) => {
                    pending.extend(self.assigned.get(var).into_iter().flatten());
                    if self.changed_by_loops.contains(var) { Reason::Carried } else { Reason::Unproved }
                }
                Some(Stmt::For(counted)) => {
                    pending.extend([counted.start, counted.end]);
                    Reason::Unproved
                }
                _ if graph.ty(value).is_float() && !matches!(graph.op(value), Op::Constant(_)) => Reason::Float,
                _ => Reason::Unproved,
            });
        }
        best
    }

    /// `guard` is the test of the nearest `If`. In a fallback loop, `in_fast_copy` holds the checks of its twin.
    fn walk(&mut self, list: &[Stmt], guard: Option<Value>, in_fast_copy: Option<&FxHashSet<Check>>) {
        for statement in list {
            match statement {
                _ if let Some(report) = statement.fault(&self.kernel.sites) => {
                    let check = check_of(self.kernel, report.site);
                    let reason = match in_fast_copy {
                        Some(kept) if !kept.contains(&check) => Reason::Fallback,
                        _ if !self.unavoidable.contains(&check) => Reason::FailedPrecondition,
                        _ => guard.map_or(Reason::Unproved, |test| self.reason(test)),
                    };
                    let known = self.found.entry(check).or_insert(Reason::Fallback);
                    *known = reason.min(known.clone());
                }
                Stmt::If { test, then, otherwise, span } => with_stack(|| {
                    let is_versioned = otherwise.iter().any(|own| matches!(own, Stmt::For(it) if it.span == *span));
                    let twin = is_versioned.then(|| checks_in(self.kernel, then));
                    self.walk(then, Some(*test), in_fast_copy);
                    self.walk(otherwise, Some(*test), twin.as_ref().or(in_fast_copy));
                }),
                _ => statement.lists().for_each(|inner| with_stack(|| self.walk(inner, guard, in_fast_copy))),
            }
        }
    }
}

/// Each check in `optimised` and why it is there, in the order of the source.
pub fn remaining(optimised: &Kernel, unavoidable: &FxHashSet<Check>) -> Vec<(Check, String)> {
    let (definitions, assigned, changed_by_loops, found) = Default::default();
    let mut finder = Finder { kernel: optimised, definitions, assigned, changed_by_loops, unavoidable, found };
    finder.note_definitions(&optimised.body, false);
    finder.walk(&optimised.body, None, None);
    finder.found.into_iter().map(|(check, reason)| (check, reason.text())).collect()
}

pub fn line(&((span, what), ref reason): &(Check, String), sources: &Sources) -> String {
    let place = sources.locate(span).map(|(file, line, column)| format!("{file}:{line}:{column} "));
    let quote: String = sources.text(span).lines().next().unwrap_or("").chars().take(LONGEST_QUOTE).collect();
    format!("{}`{quote}` ({what}): {reason}", place.unwrap_or_default())
}
