//! The reverse of a stencil. A *collector* runs each point that reads its element, and adds up their shares.
//!
//! The collectors are the points under every shift. Those in the interior have all their neighbours, and so need no
//! tests. The few on the border get a launch of their own, unless that would take longer than the tests. If no point changes
//! the adjoints that the others read, each collector also does the rest of the reverse of the point at its centre.

use super::copier::Cell;
use super::sites::{Purpose, Route, Target, unconditional};
use super::sweep::Sweep;
use crate::diagnostic::{Span, bug};
use crate::ir::{StmtId, Value};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};

impl Sweep<'_> {
    /// The collectors of the interior, or else all.
    pub fn gather_box(&mut self, is_interior: bool) {
        let axes = self.copier.source.kernel.space.axes.iter().enumerate();
        let collector = axes.map(|(axis, old)| {
            let (low, high) = self.routes.reach(axis);
            let (first, last) = if is_interior { (high, low) } else { (low, high) };
            let index = self.copier.axis(old, last - first);
            self.copier.builder.binary_by(Binary::Add, index, first)
        });
        let collector: Vec<Value> = collector.collect();
        self.collect(&collector, is_interior);
    }

    /// The border is cut into a slab for each axis, which is on the border along that one and inside along those before.
    pub fn gather_border(&mut self) {
        let mut sizes = Vec::new();
        for (axis, old) in self.copier.source.kernel.space.axes.iter().enumerate() {
            let ((low, high), count, builder) =
                (self.routes.reach(axis), self.copier.value(old.count), &mut self.copier.builder);
            let [whole, inside] = [high - low, low - high].map(|more| builder.binary_by(Binary::Add, count, more));
            let inside = builder.binary_by(Binary::Max, inside, 0);
            sizes.push(([inside, builder.binary(Binary::Sub, whole, inside), whole], low, high));
        }
        let builder = &mut self.copier.builder;
        let extent = |slab: usize, axis: usize| sizes[axis].0[usize::from(axis >= slab) + usize::from(axis > slab)];
        let mut starts = vec![builder.int(0)];
        for slab in 0..sizes.len() {
            let size =
                (0..sizes.len()).fold(builder.int(1), |all, axis| builder.binary(Binary::Mul, all, extent(slab, axis)));
            starts.push(builder.binary(Binary::Add, starts[slab], size));
        }
        let own = builder.axis(Scalar::I64, starts[sizes.len()], starts[sizes.len()]);
        let mut collector = vec![starts[0]; sizes.len()];
        for (slab, start) in starts[..sizes.len()].iter().enumerate() {
            let (is_reached, mut rest) =
                (builder.compare(Compare::Ge, own.index, *start), builder.binary(Binary::Sub, own.index, *start));
            for (axis, &([inside, ..], low, high)) in sizes.iter().enumerate().rev() {
                let extent = builder.binary_by(Binary::Max, extent(slab, axis), 1);
                let mut index = builder.binary(Binary::Rem, rest, extent);
                rest = builder.binary(Binary::Div, rest, extent);
                if axis == slab {
                    let is_after = builder.compare_with(Compare::Ge, index, high - low);
                    let beyond = builder.binary(Binary::Add, index, inside);
                    index = builder.select(is_after, beyond, index);
                }
                let index = builder.binary_by(Binary::Add, index, if axis < slab { high } else { low });
                collector[axis] = builder.select(is_reached, index, collector[axis]);
            }
        }
        self.copier.space.axes.push(own);
        self.collect(&collector, false);
    }

    /// Defines the point at a shift from a collector, and gives whether the space has it.
    fn move_to(&mut self, collector: &[Value], shift: &[i64]) -> Value {
        let mut is_point = self.copier.builder.bool(true);
        for ((old, own), distance) in self.copier.source.kernel.space.axes.iter().zip(collector).zip(shift) {
            let (limit, builder) = (self.copier.value(old.limit), &mut self.copier.builder);
            let index = builder.binary_by(Binary::Sub, *own, *distance);
            let tests = [builder.compare_with(Compare::Ge, index, 0), builder.compare(Compare::Lt, index, limit)];
            is_point = tests.into_iter().fold(is_point, |all, test| builder.and(all, test));
            self.copier.define(old.index, index);
        }
        is_point
    }

    fn collect(&mut self, collector: &[Value], is_interior: bool) {
        let (routes, source) = (self.routes, self.copier.source);
        let (kernel, centre) = (&source.kernel, routes.centre(&source.kernel));
        routes.shares_for(Purpose::Gathered).for_each(|(number, it)| self.copier.clear(Cell::Share(number), it.ty));
        for shift in routes.shifts.iter().map(Some).chain((!routes.changes_outputs).then_some(None)) {
            let (mark, is_point) = (self.copier.mark(), self.move_to(collector, shift.unwrap_or(&centre)));
            self.shift = shift;
            (!is_interior).then(|| self.copier.builder.begin_if(is_point, Span::default()));
            if shift.is_some() {
                self.point()
            } else {
                self.own()
            }
            (!is_interior).then(|| self.copier.builder.end_if());
            self.copier.forget_since(mark);
        }
        let in_footprint = if is_interior { self.copier.builder.bool(true) } else { self.move_to(collector, &centre) };
        kernel.space.axes.iter().zip(collector).for_each(|(old, own)| self.copier.define(old.index, *own));
        // What every point reads has passed its checks, and so is in its view.
        let always: Vec<&Route> = unconditional(kernel).filter_map(|it| routes.sites.get(&StmtId::of(it))).collect();
        for (number, share) in routes.shares_for(Purpose::Gathered) {
            let Target::Scalar(pattern) = &share.target else { bug!("an input is gathered") };
            let is_read = always.iter().any(|route| matches!(route, Route::Gathered(own, _) if *own == number));
            let (copier, is_stale) = (&mut self.copier, source.request.is_stale(kernel.memory(pattern.memory)));
            let (sum, mark) = (copier.get(Cell::Share(number), share.ty), copier.mark());
            if is_stale {
                copier.builder.begin_if(in_footprint, Span::default());
                pattern.add_to_stale_shadow(copier, sum);
                copier.forget_since(mark);
                copier.builder.begin_else();
            }
            pattern.add_to_shadow(copier, sum, is_interior && is_read);
            copier.forget_since(mark);
            is_stale.then(|| copier.builder.end_if());
        }
    }
}
