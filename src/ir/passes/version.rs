//! Moves checks out of innermost loops: one test ahead of the loop picks a copy without them.

use crate::ir::{Builder, For, Given, Kernel, Renaming, Rewrite, Stmt, Value, copy_statement, each_statement};

/// A longer body is not worth having twice.
const MAX_BODY: usize = 600;

#[derive(PartialEq)]
enum Copying {
    AsItIs,
    /// Looking for conditions on what exists outside the list of this number.
    OnTrial(u32),
    WithoutChecks,
}

struct Versioner<'k> {
    builder: Builder,
    renaming: Renaming<'k>,
    copying: Copying,
    /// Each check that can move, and what makes it needless.
    moved: Vec<(&'k Stmt, Value)>,
}

fn is_candidate(counted: &For) -> bool {
    let (mut size, mut has_check, mut is_plain) = (0, false, true);
    each_statement(&counted.body, &mut |statement| {
        size += 1;
        has_check |= statement.as_check().is_some();
        is_plain &= !statement.is_loop() && !statement.is_collective();
    });
    size <= MAX_BODY && has_check && is_plain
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
    fn parts(&mut self) -> (&mut Builder, &mut Renaming<'k>) {
        (&mut self.builder, &mut self.renaming)
    }

    fn statement(&mut self, statement: &'k Stmt) {
        match (statement, statement.as_check(), &self.copying) {
            (Stmt::For(counted), ..) if is_candidate(counted) => return self.version(counted),
            (_, Some((fails, _)), &Copying::OnTrial(outside)) => {
                let fails = self.value(fails);
                let condition = self.builder.sufficient(fails, false, Given::Outside(outside));
                // A condition on the launch alone has already been tried there.
                if !self.builder.graph.is_invariant(condition) {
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

pub fn version_loops(kernel: Kernel) -> Kernel {
    if !kernel.contains(|statement| matches!(statement, Stmt::For(counted) if is_candidate(counted))) {
        return kernel;
    }
    Versioner { builder: Builder::new(true), renaming: Renaming::new(&kernel), copying: Copying::AsItIs, moved: vec![] }
        .run()
}
