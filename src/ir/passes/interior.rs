//! Gives the blocks that touch no edge of the arrays a copy of the body without the tests for those edges.
//!
//! ```text
//! j = 12 * b + t - 2; if 0 <= j && j < w { A }    →    if 1 <= b && 12 * b + 13 < w { A } else { the original }
//! ```

use crate::diagnostic::{Result, Span};
use crate::ir::{Affine, Builder, CopyMap, Interval, Kernel, Op, Rewrite, Stmt, Value, copy_value, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::Compare;
use std::sync::atomic::AtomicBool;

/// What varies within a block spans no more than this, or else few blocks would be inside.
const MAX_SPAN: i128 = 1 << 14;
const MAX_EDGES: usize = 32;

/// A comparison that has one outcome throughout each block for which `margin` is at most zero.
pub struct Edge {
    test: Value,
    outcome: bool,
    margin: Affine,
}

fn edge(kernel: &Kernel, test: Value) -> Option<Edge> {
    let graph = &kernel.graph;
    let Op::Compare(order @ (Compare::Lt | Compare::Le), a, b) = graph.op(test) else { return None };
    graph.ty(a).is_int().then_some(())?;
    // The test holds where this is at most zero.
    let excess = graph.exact_affine(a).minus(&graph.exact_affine(b))?.shifted((order == Compare::Lt).into());
    let is_outer = |(atom, _): &(Value, i64)| graph.is_invariant(*atom) || kernel.is_axis_index(*atom);
    let (outer, inner) = excess.terms.iter().copied().partition(is_outer);
    let (outer, inner) = (Affine { terms: outer, constant: excess.constant }, Affine { terms: inner, constant: 0 });
    let Interval { low, high } = inner.range(graph);
    let signs = |of_extents: bool| {
        let terms = outer.terms.iter().filter(move |(atom, _)| graph.is_invariant(*atom) == of_extents);
        terms.map(|(atom, factor)| (graph.range(*atom).low >= 0).then_some(factor.signum()))
    };
    // An inner block's index is far above zero, and far below the extents.
    let direction = signs(false).next()??;
    let is_plain = signs(false).all(|it| it == Some(direction)) && signs(true).all(|it| it == Some(-direction));
    let outcome = (direction < 0) != (signs(true).count() > 0);
    let margin = if outcome { outer.shifted(high) } else { outer.times(-1)?.shifted(1 - low) };
    let is_worth_it = is_plain && (1..=MAX_SPAN).contains(&(high - low)) && margin.range(graph).fits(Scalar::I64);
    is_worth_it.then_some(Edge { test, outcome, margin })
}

/// The comparisons in a block kernel that only blocks at an edge need.
pub fn edges(kernel: &Kernel) -> Vec<Edge> {
    let mut found = Vec::new();
    each_statement(&kernel.body, &mut |statement| {
        if let Stmt::Let(value) = statement {
            found.extend(edge(kernel, *value));
        }
    });
    found.truncate(MAX_EDGES);
    found
}

struct Splitter<'k> {
    builder: Builder,
    map: CopyMap<'k>,
    settled: &'k [Edge],
}

impl<'k> Rewrite<'k> for Splitter<'k> {
    fn parts(&mut self) -> (&mut Builder, &mut CopyMap<'k>) {
        (&mut self.builder, &mut self.map)
    }

    fn compute(&mut self, old: Value) -> Value {
        match self.settled.iter().find(|edge| edge.test == old) {
            Some(edge) => self.builder.bool(edge.outcome),
            None => copy_value(self, old),
        }
    }
}

pub fn split_interior(kernel: &Kernel, edges: &[Edge], cancel: &AtomicBool) -> Result<Kernel> {
    let mut pass = Splitter { builder: Builder::for_copy(kernel), map: CopyMap::new(kernel, cancel), settled: edges };
    let (space, mut is_inside) = (pass.space(), pass.builder.bool(true));
    for Edge { margin, .. } in edges {
        let mut total = pass.builder.int(margin.constant as i64);
        for (atom, factor) in &margin.terms {
            let (atom, factor) = (pass.value(*atom), pass.builder.int(*factor));
            let atom = pass.builder.cast(atom, Scalar::I64);
            total = pass.builder.scaled_sum(atom, factor, total);
        }
        let holds = pass.builder.compare_with(Compare::Le, total, 0);
        is_inside = pass.builder.and(is_inside, holds);
    }
    // Each copy gets variables of its own.
    let before = pass.map.clone();
    pass.builder.begin_if(is_inside, Span::default());
    pass.list(&kernel.body);
    pass.builder.begin_else();
    (pass.map, pass.settled) = (before, &[]);
    pass.list(&kernel.body);
    pass.builder.end_if();
    pass.finish(space)
}
