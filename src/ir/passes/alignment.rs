//! Finds the condition on a launch under which a GPU's copy engine can fetch a tile.
//!
//! The matrix must have the same extents and strides for the whole launch, and be contiguous along one axis. Its start,
//! its rows, and the tile's corner along that axis must lie on multiples of 16 bytes.
//!
//! ```text
//! for p in first..k step 64 { product with a corner [i, p] }    →    the host tests first % 8 == 0
//! ```

use crate::diagnostic::with_stack;
use crate::ir::{For, Kernel, Op, Rewrite, SMALL, Stmt, Tile, Value, Var, WIDEST, each_statement};
use crate::types::arithmetic::{Binary, Compare, Unary};
use rustc_hash::{FxHashMap, FxHashSet};

/// The copy engine counts a matrix's start in units of 16 bytes, with an `i32`.
const MAX_SPAN: i64 = WIDEST as i64 * i32::MAX as i64;

/// What defines the values that are not computed from others.
pub struct Definitions<'k> {
    kernel: &'k Kernel,
    loops: FxHashMap<Value, &'k For>,
    gets: FxHashMap<Value, Var>,
    sets: FxHashMap<Var, Vec<Value>>,
}

/// Values, each with a power of two that it must be a multiple of.
type Multiples = FxHashSet<(Value, u64)>;

impl<'k> Definitions<'k> {
    pub fn of(kernel: &'k Kernel) -> Definitions<'k> {
        let (mut loops, mut gets, mut sets): (FxHashMap<_, _>, FxHashMap<_, _>, FxHashMap<_, Vec<_>>) =
            Default::default();
        each_statement(&kernel.body, &mut |statement| match statement {
            Stmt::For(counted) => drop(loops.insert(counted.index, &**counted)),
            Stmt::Get(value, var) => drop(gets.insert(*value, *var)),
            Stmt::Set(var, value) => sets.entry(*var).or_default().push(*value),
            _ => {}
        });
        Definitions { kernel, loops, gets, sets }
    }

    /// Whether `value` is a multiple of `unit`, provided that the launch invariants which this adds to `assumed` are.
    fn is_multiple(&self, value: Value, unit: u64, assumed: &mut Multiples) -> bool {
        let graph = &self.kernel.graph;
        if let Some(bits) = graph.constant(value) {
            return bits % unit == 0;
        } else if unit == 1 || !assumed.insert((value, unit)) || graph.is_invariant(value) {
            return true;
        }
        let mut all =
            |values: &[Value], unit| values.iter().all(|it| with_stack(|| self.is_multiple(*it, unit, assumed)));
        let beyond = |factor: u64| (unit >> factor.trailing_zeros().min(63)).max(1);
        match graph.op(value) {
            Op::Binary(Binary::Add | Binary::Sub | Binary::Min | Binary::Max, a, b) | Op::Select(_, a, b) => {
                all(&[a, b], unit)
            }
            Op::Unary(Unary::Neg, a) => all(&[a], unit),
            Op::Cast(a) if graph.ty(a).is_int() => all(&[a], unit),
            Op::Binary(Binary::Mul, a, b) if let Some(factor) = graph.constant(b) => all(&[a], beyond(factor)),
            Op::Binary(Binary::Mul, a, b) => all(&[if graph.is_invariant(a) { a } else { b }], unit),
            Op::Binary(Binary::Shl, a, b) if let Some(count @ ..64) = graph.constant(b) => {
                all(&[a], beyond(1 << count))
            }
            Op::Binary(Binary::And, a, b) => graph.constant(b).is_some_and(|mask| mask % unit == 0) || all(&[a], unit),
            Op::Bound if let Some(counted) = self.loops.get(&value) => all(&[counted.start, counted.step], unit),
            Op::Bound => self.gets.get(&value).and_then(|var| self.sets.get(var)).is_some_and(|set| all(set, unit)),
            _ => false,
        }
    }

    /// The condition, as a value of the copy that `pass` is making. `None` if no launch meets it.
    pub fn aligned(&self, tile: &Tile, pass: &mut impl Rewrite<'k>) -> Option<Value> {
        let (graph, memory, mut assumed) = (&self.kernel.graph, self.kernel.memory(tile.memory), Multiples::default());
        let (inner, widest) = (tile.contiguous_axis(graph)?, WIDEST as u64);
        let row_stride = tile.strides[1 - inner];
        let multiples =
            [(tile.offset, widest), (row_stride, widest), (tile.corner[inner], widest / tile.element.size() as u64)];
        let is_possible = memory.align >= WIDEST
            && graph.constant(row_stride) != Some(0)
            && tile.extents.iter().chain([&row_stride]).all(|value| graph.is_invariant(*value))
            && multiples.into_iter().all(|(value, unit)| self.is_multiple(value, unit, &mut assumed));
        if !is_possible {
            return None;
        }
        let mut assumed = Vec::from_iter(assumed.into_iter().filter(|(value, _)| graph.is_invariant(*value)));
        assumed.sort_unstable();
        let mut tests = Vec::new();
        for (value, unit) in assumed {
            let value = pass.value(value);
            let remainder = pass.builder().binary_by(Binary::And, value, unit as i64 - 1);
            tests.push(pass.builder().compare_with(Compare::Eq, remainder, 0));
        }
        let mut limits = vec![(pass.value(row_stride), MAX_SPAN)];
        limits.extend(tile.extents.map(|extent| (pass.value(extent), SMALL as i64)));
        limits.extend((!memory.small).then(|| (pass.builder().span_of(tile.memory), MAX_SPAN)));
        let builder = pass.builder();
        for (value, most) in limits {
            let bound = builder.int(most + 1);
            tests.push(builder.below(value, bound));
        }
        tests.into_iter().reduce(|all, test| builder.and(all, test))
    }
}
