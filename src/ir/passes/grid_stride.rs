//! Makes a block's threads go through a grid-stride loop together, so that a CPU reads one run of memory for each iteration.
//!
//! ```text
//! for i in b + t..n step s { A }    →    for first in b..n step s { i = first + t; if i < n { A }; barrier }
//! ```

use super::blocking::BOUNDS;
use crate::diagnostic::Result;
use crate::ir::{Builder, Copier, CopyMap, For, Kernel, Rewrite, Scope, Stmt, Value, WARP};
use crate::types::arithmetic::{Binary, Compare};
use std::sync::atomic::AtomicBool;

/// With a step no longer than its block, the threads' iterations already share their cache lines.
fn grid_stride_loop<'k>(kernel: &Kernel, statement: &'k Stmt) -> Option<&'k For> {
    let (graph, Stmt::For(counted), (thread, threads)) = (&kernel.graph, statement, kernel.space.threads?) else {
        return None;
    };
    let start = graph.exact_affine(counted.start);
    let is_common = |atom: Value| graph.is_invariant(atom) || kernel.is_axis_index(atom);
    let is_by_thread =
        start.factor(thread) == 1 && start.terms.iter().all(|(atom, _)| *atom == thread || is_common(*atom));
    // The threads of a smaller block are in step anyway.
    let strides =
        threads > WARP && graph.is_invariant(counted.step) && graph.range(counted.step).high > threads as i128;
    let ends = graph.is_invariant(counted.end) && graph.range(counted.end).within(BOUNDS) && !counted.inclusive;
    let is_apart = statement.contains(&Stmt::is_collective) || statement.may_leave();
    (is_by_thread && strides && ends && !is_apart).then_some(counted)
}

/// `None` if the kernel has no such loop outside all branches.
pub fn join_grid_strides(kernel: &Kernel, cancel: &AtomicBool) -> Result<Option<Kernel>> {
    let has_loop = kernel.body.iter().any(|statement| grid_stride_loop(kernel, statement).is_some());
    let Some((thread, _)) = kernel.space.threads.filter(|_| has_loop) else { return Ok(None) };
    let mut pass = Copier(Builder::for_copy(kernel), CopyMap::new(kernel, cancel));
    let (space, thread) = (pass.space(), pass.value(thread));
    for statement in &kernel.body {
        let Some(counted) = grid_stride_loop(kernel, statement).filter(|_| pass.0.is_reachable()) else {
            pass.list(std::slice::from_ref(statement));
            continue;
        };
        let (mut header, mut effects) = (pass.header(counted), pass.effects(&counted.body));
        let (builder, end) = (&mut pass.0, header.end);
        (header.start, effects.synchronises) = (builder.binary(Binary::Sub, header.start, thread), true);
        let first = builder.begin_for(header, &effects);
        let index = builder.binary(Binary::Add, first, thread);
        let is_inside = builder.compare(Compare::Lt, index, end);
        builder.begin_if(is_inside, counted.span);
        pass.1.define(counted.index, index);
        pass.list(&counted.body);
        pass.0.end_if();
        pass.0.emit(Stmt::Barrier(Scope::Block, counted.span));
        pass.0.end_for();
    }
    pass.finish(space).map(Some)
}
