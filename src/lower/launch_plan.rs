//! A kernel's header as straight-line arithmetic, so that a warm launch interprets nothing.
//!
//! ```text
//! kernel k(a: &[f32; n], b: &mut [f32; n + 1])        inputs:  len(a), stride(a), len(b), stride(b)
//! for i in 1..div_ceil(n, 4)                          outputs: len(b) == len(a) + 1, 1, (len(a) + 3) / 4, 1
//! ```

use super::{Lowering, Mode, Operand, reached};
use crate::check::tree::Body;
use crate::diagnostic::OrBug;
use crate::ir::{Prologue, Stmt, Value};
use std::sync::Arc;

/// A header that is larger than this is left to the interpreter.
const MAX_SIZE: usize = 4096;

/// It gives whether every check of the header passes, and then the start, end and step of each range.
pub struct LaunchPlan(Prologue);

impl LaunchPlan {
    /// `None` if the header needs more than its inputs: it reads memory, loops or has an effect.
    pub fn new(body: &Arc<Body>, operands: &[Operand]) -> Option<LaunchPlan> {
        let never = false.into();
        let mut lowering = Lowering::for_host(body, MAX_SIZE, &never);
        lowering.mode = Mode::Header { passes: lowering.builder.bool(true) };
        let mut bounds = || {
            let args = lowering.arguments(operands)?;
            lowering.bind_parameters(&args, body.span)?;
            let axes = &body.header.space.as_ref().or_bug("a function is launched").axes;
            axes.iter().map(|(_, range)| lowering.bounds(range, None)).collect::<super::Lowered<Vec<[Value; 3]>>>()
        };
        let bounds = reached(bounds()).ok()??;
        let Mode::Header { passes } = lowering.mode else { return None };
        let outputs: Vec<Value> = [passes].into_iter().chain(bounds.into_iter().flatten()).collect();
        let graph = &lowering.builder.graph;
        let plan = outputs.iter().all(|value| graph.is_invariant(*value)).then(|| Prologue::new(graph, &outputs))?;
        let has_effect = |statement: &Stmt| {
            statement.is_loop() || matches!(statement, Stmt::Store(..) | Stmt::Atomic { .. } | Stmt::Print(_))
        };
        (!lowering.finish_unwatched().ok()?.contains(has_effect)).then_some(LaunchPlan(plan))
    }

    /// Adds the bounds of the ranges to a list. False if a check fails: the interpreter then finds which.
    #[inline]
    pub fn add_bounds(&self, inputs: &[u64], bounds: &mut Vec<u64>) -> bool {
        let mut passes = None;
        self.0.run(inputs, |output| match passes {
            None => passes = Some(output != 0),
            Some(_) => bounds.push(output),
        });
        passes == Some(true)
    }
}
