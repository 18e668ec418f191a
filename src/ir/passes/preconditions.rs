//! Finds, for the checks that remain, conditions that the host can test once for a whole launch.

use crate::ir::{Builder, Given, Interval, Kernel, Renaming, Rewrite, Stmt, Value, copy_statement};
use crate::types::Scalar;

/// The inputs from this number on stand for the preconditions. No launch has them: each is replaced by a constant.
pub const FIRST_FLAG: usize = 1 << 30;
/// Further conditions share these flags.
const FLAGS: usize = u64::BITS as usize;

struct Finder<'k> {
    builder: Builder,
    renaming: Renaming<'k>,
    conditions: Vec<Value>,
}

impl<'k> Rewrite<'k> for Finder<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut Renaming<'k>) {
        (&mut self.builder, &mut self.renaming)
    }

    fn statement(&mut self, statement: &'k Stmt) {
        let (Some((fails, _)), Stmt::If { then, span, .. }) = (statement.as_check(), statement) else {
            return copy_statement(self, statement);
        };
        let fails = self.value(fails);
        let condition = self.builder.sufficient(fails, false, Given::Launch);
        if self.builder.graph.constant(condition).is_some() {
            return copy_statement(self, statement);
        }
        let number = self.conditions.iter().position(|known| *known == condition).unwrap_or_else(|| {
            self.conditions.push(condition);
            self.conditions.len() - 1
        });
        let holds = self.builder.input(FIRST_FLAG + number % FLAGS, Scalar::Bool, Interval::of(Scalar::Bool));
        let needed = self.builder.not(holds);
        let test = self.builder.and(needed, fails);
        self.builder.begin_if(test, *span);
        self.list(then);
        self.builder.end_if();
        self.builder.assume(fails, false);
    }
}

/// Gives a kernel in which such checks are made only if their flag is false, and each flag's condition.
pub fn find_preconditions(kernel: &Kernel) -> (Kernel, Vec<Value>) {
    let mut pass = Finder { builder: Builder::new(true), renaming: Renaming::new(kernel), conditions: vec![] };
    let space = pass.space();
    pass.list(&kernel.body);
    let Finder { mut builder, mut conditions, .. } = pass;
    builder.forget_all();
    for (number, extra) in conditions.split_off(FLAGS.min(conditions.len())).into_iter().enumerate() {
        conditions[number % FLAGS] = builder.and(conditions[number % FLAGS], extra);
    }
    (builder.finish(space, kernel.sites.clone()), conditions)
}
