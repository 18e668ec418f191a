//! Coalescing: a value that was read from a variable needs no copy across barriers while the variable still holds it.
//!
//! ```text
//! v1 = get x0; keep v1; barrier; set x0 = add v1, 1    →    barrier; set x0 = add (get x0), 1
//! ```

use super::divergence::Divergence;
use super::flow::Flow;
use super::rematerialise::Rematerialised;
use super::shape::Shape;
use crate::diagnostic::with_stack;
use crate::ir::{Graph, Kernel, Stmt, Value, Var};
use rustc_hash::FxHashMap;

/// A value from a `Get`, with positions in the order of the statements.
struct LiveRange {
    variable: Var,
    start: usize,
    last_use: usize,
}

struct Walk<'a> {
    graph: &'a Graph,
    flow: &'a Flow<'a>,
    divergence: &'a Divergence,
    remat: &'a Rematerialised,
    position: usize,
    /// Where each loop around the current statement starts and ends, the outermost first.
    loops: Vec<(usize, usize)>,
    ranges: FxHashMap<Value, LiveRange>,
    sets: FxHashMap<Var, Vec<usize>>,
}

impl Walk<'_> {
    fn statement(&mut self, statement: &Stmt) {
        self.position += 1;
        let position = self.position;
        let is_deferred = self.flow.bundles.of(statement).is_some()
            || matches!(statement, Stmt::Let(value) if self.remat.is_lazy(*value));
        // A loop may read its bounds in each iteration.
        self.loops.extend(statement.is_loop().then(|| (position, position + self.flow.size(statement))));
        statement.each_operand(self.graph, |value| {
            let Some(range) = self.ranges.get_mut(&value) else { return };
            let repeating = self.loops.iter().find(|(start, _)| *start > range.start);
            let end = if is_deferred { usize::MAX } else { repeating.map_or(position, |(_, end)| *end) };
            range.last_use = range.last_use.max(end);
        });
        // A linear value is also read wherever a ramp that stems from it is an index, which is no use that shows here.
        if let Stmt::Get(value, variable) = *statement
            && self.divergence.shape(value) == Shape::Varying
        {
            self.ranges.insert(value, LiveRange { variable, start: position, last_use: position });
        } else if let Stmt::Set(variable, _) = *statement {
            self.sets.entry(variable).or_default().push(position);
        }
        statement.lists().flatten().for_each(|inner| with_stack(|| self.statement(inner)));
        self.loops.pop_if(|_| statement.is_loop());
    }
}

/// The values that their variables hold at each of their uses.
pub fn held_by_variables(
    kernel: &Kernel,
    flow: &Flow,
    divergence: &Divergence,
    remat: &Rematerialised,
) -> FxHashMap<Value, Var> {
    let (position, loops, ranges, sets) = Default::default();
    let mut walk = Walk { graph: &kernel.graph, flow, divergence, remat, position, loops, ranges, sets };
    kernel.body.iter().for_each(|statement| walk.statement(statement));
    let is_held = |range: &LiveRange| {
        let sets = walk.sets.get(&range.variable).map_or(&[][..], Vec::as_slice);
        sets.get(sets.partition_point(|set| *set < range.start)).is_none_or(|next| *next >= range.last_use)
    };
    walk.ranges.iter().filter(|(_, range)| is_held(range)).map(|(value, range)| (*value, range.variable)).collect()
}
