//! Copies statements for several points or iterations that run in lockstep. Their checks share one branch:
//!
//! ```text
//! if c0 { fault }; if c1 { fault }    →    if c0 || c1 { if c0 { fault }; fault }
//! ```

use crate::diagnostic::with_stack;
use crate::ir::{Builder, CopyMap, Effects, Rewrite, Stmt, Value, copy_statement};

/// In a kernel of this many values and statements, no further branch gets a lockstep copy for the case that all points
/// agree.
const MAX_VERSIONED_SIZE: usize = 4000;

/// Copies a kernel's body for several of its points.
pub struct Points<'k> {
    pub builder: Builder,
    pub copies: Vec<CopyMap<'k>>,
    pub current: usize,
}

impl<'k> Rewrite<'k> for Points<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.copies[self.current])
    }
}

impl<'k> Points<'k> {
    /// Whether a test has this outcome in every copy.
    pub fn unanimous(&mut self, old: Value, outcome: bool) -> Value {
        (0..self.copies.len()).fold(self.builder.bool(true), |all, copy| {
            self.current = copy;
            let test = self.value(old);
            let agrees = if outcome { test } else { self.builder.not(test) };
            self.builder.and(all, agrees)
        })
    }

    pub fn is_common(&self, old: Value) -> bool {
        let first = self.copies[0].defined(old);
        self.copies[0].from.graph.is_invariant(old) || self.copies.iter().all(|copy| copy.defined(old) == first)
    }

    pub fn effects_of_all(&mut self, body: &[Stmt]) -> Effects {
        let mut effects = Effects::default();
        self.copies.iter_mut().for_each(|copy| copy.add_effects(&mut self.builder, body, &mut effects));
        effects
    }

    pub fn in_step(&mut self, list: &'k [Stmt]) {
        for statement in list {
            let accesses = |list: &[Stmt]| list.iter().any(|outer| outer.contains(&|inner| inner.address().is_some()));
            match statement {
                _ if !self.builder.is_reachable() => return,
                Stmt::If { test, then, otherwise, span } if self.is_common(*test) => {
                    let test = self.value(*test);
                    self.builder.begin_if(test, *span);
                    with_stack(|| self.in_step(then));
                    self.builder.begin_else();
                    with_stack(|| self.in_step(otherwise));
                    self.builder.end_if();
                }
                // Neighbours mostly agree on such a test, as at an array's edge.
                Stmt::If { test, then, otherwise, span }
                    if self.builder.size() < MAX_VERSIONED_SIZE && self.copies[0].from.is_positional(*test) =>
                {
                    let arms: Vec<_> =
                        [(true, then), (false, otherwise)].into_iter().filter(|(_, arm)| accesses(arm)).collect();
                    for (outcome, arm) in &arms {
                        let all = self.unanimous(*test, *outcome);
                        self.builder.begin_if(all, *span);
                        with_stack(|| self.in_step(arm));
                        self.builder.begin_else();
                    }
                    self.one_by_one(statement);
                    arms.iter().for_each(|_| self.builder.end_if());
                }
                Stmt::For(counted) if counted.bounds().iter().all(|bound| self.is_common(*bound)) => {
                    let (header, effects) = (self.header(counted), self.effects_of_all(&counted.body));
                    let index = self.builder.begin_for(header, &effects);
                    self.copies.iter_mut().for_each(|copy| copy.define(counted.index, index));
                    with_stack(|| self.in_step(&counted.body));
                    self.builder.end_for();
                }
                _ => self.one_by_one(statement),
            }
        }
    }

    pub fn one_by_one(&mut self, statement: &'k Stmt) {
        copy_in_step(self, statement, self.copies.len(), |pass, copy| pass.current = copy);
    }

    /// Starts a copy for each of some points.
    pub fn start(&mut self, template: &CopyMap<'k>, points: Vec<Vec<Value>>) {
        (self.copies, self.current) = (vec![template.clone(); points.len()], 0);
        for (copy, point) in self.copies.iter_mut().zip(points) {
            template.from.space.axes.iter().zip(point).for_each(|(axis, index)| copy.define(axis.index, index));
        }
    }

    /// Runs the body for each of some points.
    pub fn run_points(&mut self, template: &CopyMap<'k>, points: Vec<Vec<Value>>) {
        self.start(template, points);
        self.in_step(&template.from.body);
    }
}

/// Copies `statement` `count` times. `choose` makes the pass work on the copy of that number.
pub fn copy_in_step<'k, P: Rewrite<'k>>(
    pass: &mut P,
    statement: &'k Stmt,
    count: usize,
    mut choose: impl FnMut(&mut P, usize),
) {
    let (Some((fails, _)), Stmt::If { then, span, .. }, 2..) = (statement.as_check(), statement, count) else {
        return (0..count).for_each(|copy| {
            choose(pass, copy);
            pass.list(std::slice::from_ref(statement));
        });
    };
    // With a branch for each copy, NVRTC would sink each load down to its check, and wait for the loads in turn.
    let mut any = pass.builder().bool(false);
    for copy in 0..count {
        choose(pass, copy);
        let fails = pass.value(fails);
        any = pass.builder().or(any, fails);
    }
    pass.builder().begin_if(any, *span);
    for copy in 0..count - 1 {
        choose(pass, copy);
        copy_statement(pass, statement);
    }
    choose(pass, count - 1);
    pass.list(then);
    pass.builder().end_if();
}
