//! The mask of active lanes, and the points where idle lanes reconverge.

use super::arithmetic::integer_condition;
use super::simd::{Parts, Piece};
use super::{Emitter, Variables};
use crate::diagnostic::OrBug;
use crate::ir::{Interval, Label, Op, Stmt, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare, Unary};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32X4;
use cranelift_codegen::ir::{Block, InstBuilder};

#[derive(Clone)]
pub enum Mask {
    Full,
    /// Some lanes, or perhaps all.
    Unknown(Parts),
    /// Never all lanes, since groups with a full mask run another copy of this code.
    Partial(Parts),
}

impl Mask {
    pub fn lanes(&self) -> Option<&Parts> {
        if let Mask::Unknown(lanes) | Mask::Partial(lanes) = self { Some(lanes) } else { None }
    }

    pub fn is_full(&self) -> bool {
        self.lanes().is_none()
    }

    /// The mask of some of its lanes.
    pub fn narrowed(&self, lanes: Parts) -> Mask {
        if let Mask::Partial(_) = self { Mask::Partial(lanes) } else { Mask::Unknown(lanes) }
    }
}

pub enum Destination {
    /// The end of an arm or a loop.
    Unnamed,
    Label(Label),
    /// The end of a region, which takes all breaks out of it, and parks the threads for these labels.
    RegionEnd(Vec<Label>),
}

/// A reconvergence point around the current statement.
pub struct Join {
    pub destination: Destination,
    pub block: Block,
    /// Whether idle lanes may be waiting there.
    pub is_awaited: bool,
    /// The lanes that have arrived. It is `None` if every lane that entered the construct will.
    pub arrived: Option<Variables>,
}

impl Emitter<'_> {
    pub(super) fn active(&mut self) -> Parts {
        self.mask.lanes().cloned().unwrap_or_else(|| {
            let ones = self.simd.constant(self.mask_type, u64::MAX);
            self.simd.repeated(ones)
        })
    }

    /// The active lanes in which `test`, a mask, is `wanted`.
    pub(super) fn active_where(&mut self, test: &[Piece], wanted: bool) -> Parts {
        let test = if wanted { test.into() } else { self.simd.map(test, |simd, part| simd.inverted(part)) };
        match self.mask.lanes() {
            Some(active) => self.simd.zip(active, &test, |simd, active, test| simd.both(active, test)),
            None => test,
        }
    }

    pub(super) fn either(&mut self, a: &[Piece], b: &[Piece]) -> Parts {
        self.simd.zip(a, b, |simd, a, b| simd.ins().bor(a, b))
    }

    /// Variables that hold a mask of no lanes.
    pub(super) fn no_lanes(&mut self) -> Variables {
        let (variables, none) = (self.declare(Scalar::Bool, true), self.zeros(Scalar::Bool, true));
        self.write(&variables, &none);
        variables
    }

    pub(super) fn add_lanes(&mut self, variables: &Variables, lanes: &[Piece]) {
        let earlier = self.read(variables);
        let all = self.either(&earlier, lanes);
        self.write(variables, &all);
    }

    /// Variables to carry the mask through a statement, if it may lose lanes there.
    pub(super) fn carrier(&mut self, statement: &Stmt) -> Option<Variables> {
        self.divergence.narrows(self.flow, statement).then(|| self.declare(Scalar::Bool, true))
    }

    pub(super) fn carry_mask(&mut self, carrier: &Option<Variables>) {
        if let Some(variables) = carrier {
            let active = self.active();
            self.write(variables, &active);
        }
    }

    /// Restores the mask where paths join. `before` is that of the start of the statement.
    pub(super) fn resume_mask(&mut self, before: &Mask, carrier: &Option<Variables>) {
        self.mask = carrier.as_ref().map_or_else(|| before.clone(), |variables| before.narrowed(self.read(variables)));
    }

    /// Goes to the nearest waiting lanes if no lane is active.
    pub(super) fn skip_if_idle(&mut self) {
        if let (Some(join), Some(active)) = (self.joins.iter().rfind(|join| join.is_awaited), self.mask.lanes()) {
            let any = self.simd.any(active);
            self.simd.require(any, true, join.block);
        }
    }

    /// Notes that the active lanes break to a label, and gives the number of its join.
    pub(super) fn arrive(&mut self, label: Label) -> usize {
        let takes = |join: &Join| matches!(join.destination, Destination::Label(target) if target == label);
        // A label outside the current region has no join, and the first join is then the end of the region.
        let target = self.joins.iter().rposition(takes).unwrap_or(0);
        if let Some(arrived) = self.joins[target].arrived.clone() {
            let active = self.active();
            self.add_lanes(&arrived, &active);
        }
        if matches!(&self.joins[target].destination, Destination::RegionEnd(parks) if parks.contains(&label)) {
            self.park(label);
        }
        target
    }

    fn park(&mut self, label: Label) {
        let as_vectors = self.simd.lanes > 1;
        let zeros = self.zeros(Scalar::I32, as_vectors);
        let mut states = self.simd.map(&zeros, |simd, zero| simd.constant_like(zero, u64::from(label.0) + 1));
        if let Some(active) = self.mask.lanes().cloned() {
            let (pointer, offset) = self.kept(self.storage.parked, Scalar::I32, self.first_thread);
            let earlier = self.simd.load_parts(I32X4, pointer, offset);
            states = self.simd.blend(&active, &states, &earlier);
        }
        self.store_kept(self.storage.parked, Scalar::I32, &states);
    }

    pub(super) fn leave(&mut self, label: Label) {
        let mut target = self.arrive(label);
        if self.divergence.is_left_early(label) {
            target += self.joins[target..].iter().rposition(|join| join.is_awaited).unwrap_or(0);
        }
        self.simd.jump_away(self.joins[target].block);
    }

    /// Goes on if scalar code can tell that `test` is `wanted` in every lane, and else to `unsure`.
    pub(super) fn require_settled(&mut self, test: Value, wanted: bool, unsure: Block) {
        if self.shape(test).is_uniform() {
            let test = self.scalar(test);
            return self.simd.require(test, wanted, unsure);
        }
        let is_uniform = |operand: Value| self.shape(operand).is_uniform();
        match self.graph.op(test) {
            Op::Unary(Unary::Not, a) if self.remat.is_for_borders(test) => self.require_settled(a, !wanted, unsure),
            Op::Below(a, b)
                if let Some(ramp) = self.remat.ramp(a)
                    && wanted
                    && is_uniform(b)
                    && self.remat.is_for_borders(test) =>
            {
                let lanes = (self.first_of(ramp, Some(unsure)), ramp.stride);
                self.require_below(lanes, b, unsure);
            }
            _ if !self.remat.is_condition(test) => self.simd.jump_away(unsure),
            Op::Unary(Unary::Not, a) => self.require_settled(a, !wanted, unsure),
            Op::Binary(op, a, b) if (op == Binary::And) == wanted => {
                self.require_settled(a, wanted, unsure);
                self.require_settled(b, wanted, unsure);
            }
            Op::Binary(_, a, b) => {
                let (second, settled) = (self.simd.block(), self.simd.block());
                self.require_settled(a, wanted, second);
                self.simd.ins().jump(settled, &[]);
                self.simd.enter(second);
                self.require_settled(b, wanted, unsure);
                self.simd.fall_into(settled);
            }
            Op::Compare(op, a, b) if is_uniform(a) || is_uniform(b) => {
                let op = if wanted { op } else { op.negated() };
                let (op, a, b) = if is_uniform(b) { (op, a, b) } else { (op.swapped(), b, a) };
                let (lanes, bound) = (self.linear(a), self.scalar(b));
                self.require_all(op, self.graph.ty(a), lanes, self.graph.range(a), bound, unsure);
            }
            Op::Below(a, b) if is_uniform(b) => {
                let (ty, lanes, bound) = (self.graph.ty(a).unsigned(), self.linear(a), self.scalar(b));
                if !wanted {
                    return self.require_all(Compare::Ge, ty, lanes, self.graph.range(a), bound, unsure);
                }
                self.require_below(lanes, b, unsure);
            }
            _ => self.simd.jump_away(unsure),
        }
    }

    fn require_below(&mut self, lanes: (Piece, i64), bound: Value, unsure: Block) {
        let bound = self.scalar(bound);
        for end in self.end_lanes(lanes) {
            let is_below = self.simd.ins().icmp(IntCC::UnsignedLessThan, end, bound);
            self.simd.require(is_below, true, unsure);
        }
    }

    /// The first lane of a linear value, and its stride.
    pub(super) fn linear(&mut self, value: Value) -> (Piece, i64) {
        (self.scalar(value), self.shape(value).stride().or_bug("a varying value has no stride"))
    }

    /// The least and the greatest lane of a linear value, unless it wraps.
    fn end_lanes(&mut self, (first, stride): (Piece, i64)) -> [Piece; 2] {
        let reach = stride * (self.simd.lanes as i64 - 1);
        [reach.min(0), reach.max(0)].map(|distance| self.simd.plus(first, distance))
    }

    /// Goes on only if every lane of a linear value, compared as a `ty`, is `op` to `bound`.
    /// Its active lanes are in `range`.
    pub(super) fn require_all(
        &mut self,
        op: Compare,
        ty: Scalar,
        lanes: (Piece, i64),
        range: Interval,
        bound: Piece,
        unsure: Block,
    ) {
        let ([least, greatest], span) = (self.end_lanes(lanes), lanes.1.unsigned_abs() * (self.simd.lanes as u64 - 1));
        let holds = match op {
            Compare::Eq => return self.simd.jump_away(unsure),
            Compare::Ne => {
                let distance = self.simd.ins().isub(bound, least);
                self.simd.compare_with(IntCC::UnsignedGreaterThan, distance, span)
            }
            _ => {
                if !range.plus(Interval::new(-i128::from(span), span.into())).fits(ty) {
                    let is_ordered =
                        self.simd.ins().icmp(integer_condition(Compare::Le, ty.is_signed()), least, greatest);
                    self.simd.require(is_ordered, true, unsure);
                }
                let nearest = if matches!(op, Compare::Lt | Compare::Le) { greatest } else { least };
                self.simd.ins().icmp(integer_condition(op, ty.is_signed()), nearest, bound)
            }
        };
        self.simd.require(holds, true, unsure);
    }
}
