//! Copies of one statement for several points or rounds that run in step.

use crate::ir::{Rewrite, Stmt, copy_statement};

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
    // One branch for all. Given one for each, NVRTC sinks each load down to its check, and waits for them in turn.
    let mut any = pass.builder().bool(false);
    for copy in 0..count {
        choose(pass, copy);
        let own = pass.value(fails);
        any = pass.builder().or(any, own);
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
