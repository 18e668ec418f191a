//! Schedules a loop's statements so that they need fewer registers.
//!
//! ```text
//! v3 = v1 * v2; if … { break }; v4 = v1 - v2    →    v3 = v1 * v2; v4 = v1 - v2; if … { break }
//! ```

use super::divergence::Divergence;
use super::shape::Shape;
use crate::ir::{Graph, Op, Stmt, Value, each_statement};
use crate::types::arithmetic::Binary;
use rustc_hash::FxHashMap;

/// A cheap operation that is the last to use two varying values moves up to their previous use, where it frees the
/// registers of one. Being pure, it may pass a break.
pub fn reduce_pressure<'k>(graph: &Graph, divergence: &Divergence, list: &'k [Stmt]) -> Vec<&'k Stmt> {
    // The places in the list that mention each value that it defines.
    let mut mentions = FxHashMap::<Value, Vec<usize>>::default();
    for (position, statement) in list.iter().enumerate() {
        each_statement(std::slice::from_ref(statement), &mut |inner| {
            inner.each_operand(graph, |value| {
                mentions.get_mut(&value).into_iter().for_each(|places| places.push(position))
            });
        });
        mentions.extend(statement.result().map(|value| (value, vec![position])));
    }
    let after = |position: usize, statement: &Stmt| {
        let Stmt::Let(value) = statement else { return None };
        let Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, a, b) = graph.op(*value) else { return None };
        let previous = |operand: Value| match mentions.get(&operand)?[..] {
            [.., previous, last] if last == position && divergence.shape(operand) == Shape::Varying => Some(previous),
            _ => None,
        };
        Some(previous(a)?.max(previous(b)?))
    };
    let mut placed: Vec<(usize, &Stmt)> = list
        .iter()
        .enumerate()
        .map(|(position, statement)| (after(position, statement).unwrap_or(position), statement))
        .collect();
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, statement)| statement).collect()
}
