//! Loop versioning: one test ahead of an innermost loop picks a copy of it without checks.
//!
//! ```text
//! for k in a..b { if k >= len { fault }; A }    →    if b <= len { for k in a..b { A } } else { the original }
//! ```

use crate::diagnostic::Result;
use crate::ir::{Available, Builder, CopyMap, For, Kernel, Rewrite, Stmt, Value, copy_statement, count_statements};
use std::sync::atomic::AtomicBool;

/// A longer body is not worth having twice.
const MAX_BODY: usize = 600;

#[derive(PartialEq)]
enum Copying {
    AsItIs,
    /// A trial copy looks for conditions on the values that exist outside the list of this number.
    OnTrial(u32),
    WithoutChecks,
}

struct Versioner<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    has_preconditions: bool,
    copying: Copying,
    /// Each check that can be hoisted, with the condition that makes it needless.
    moved: Vec<(&'k Stmt, Value)>,
}

fn is_candidate(counted: &For) -> bool {
    let has = |wanted: fn(&Stmt) -> bool| counted.body.iter().any(|statement| statement.contains(&wanted));
    !has(|statement| statement.is_loop() || statement.is_collective())
        && has(|statement| statement.as_check().is_some())
        && count_statements(&counted.body) <= MAX_BODY
}

impl<'k> Versioner<'k> {
    fn copy_loop(&mut self, counted: &'k For, header: &For, copying: Copying) {
        self.copying = copying;
        self.counted(counted, header.clone());
        self.copying = Copying::AsItIs;
    }

    fn version(&mut self, counted: &'k For) {
        let header = self.header(counted);
        self.moved.clear();
        let outside = self.builder.next_list();
        self.builder.begin_trial();
        self.copy_loop(counted, &header, Copying::OnTrial(outside));
        self.builder.end_trial();
        let Some(all) = self.moved.iter().map(|(_, condition)| *condition).reduce(|a, b| self.builder.and(a, b)) else {
            return self.copy_loop(counted, &header, Copying::AsItIs);
        };
        self.builder.begin_if(all, counted.span);
        self.copy_loop(counted, &header, Copying::WithoutChecks);
        self.builder.begin_else();
        self.copy_loop(counted, &header, Copying::AsItIs);
        self.builder.end_if();
    }
}

impl<'k> Rewrite<'k> for Versioner<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.map)
    }

    fn statement(&mut self, statement: &'k Stmt) {
        match (statement, statement.as_check(), &self.copying) {
            (Stmt::For(counted), ..) if is_candidate(counted) => return self.version(counted),
            (_, Some((fails, _)), &Copying::OnTrial(outside)) => {
                let fails = self.value(fails);
                let condition = self.builder.sufficient(fails, false, Available::Outside(outside));
                // A condition on launch invariants has already been tried as a precondition, and has failed.
                let graph = &self.builder.graph;
                if graph.constant(condition).is_none() && !(self.has_preconditions && graph.is_invariant(condition)) {
                    self.moved.push((statement, condition));
                }
            }
            (_, Some(_), Copying::WithoutChecks)
                if self.moved.iter().any(|(check, _)| std::ptr::eq(*check, statement)) =>
            {
                return;
            }
            _ => {}
        }
        copy_statement(self, statement);
    }
}

pub fn version_loops(kernel: Kernel, has_preconditions: bool, cancel: &AtomicBool) -> Result<Kernel> {
    if !kernel.contains(|statement| matches!(statement, Stmt::For(counted) if is_candidate(counted))) {
        return Ok(kernel);
    }
    let (builder, map) = (Builder::for_copy(&kernel), CopyMap::new(&kernel, cancel));
    Versioner { builder, map, has_preconditions, copying: Copying::AsItIs, moved: vec![] }.run()
}
