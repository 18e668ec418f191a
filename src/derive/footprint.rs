//! The box of elements that a launch has in a buffer, where each point has one of its own.
//!
//! The reverse of a store zeroes an adjoint, to which the reverse of an earlier load then adds. If the two have the same
//! footprint, the first can leave it **stale**, and the second store to it. That saves a write and a read of the box.

use super::copier::Copier;
use super::patterns::{Course, Pattern};
use super::source::Source;
use crate::ir::{Prologue, Value};
use crate::types::Scalar;

pub struct Footprint {
    pub buffer: usize,
    /// Each element is one such float.
    pub ty: Scalar,
    /// Whether the launch overwrites all of it. Otherwise it only reads the buffer.
    pub is_written: bool,
    /// It gives the first index and the count for each axis of the view.
    bounds: Prologue,
}

impl Footprint {
    /// That of a scalar, moved by `shift` in the space. `None` unless it is a box, with an axis for each of the space's.
    pub fn of(
        source: &Source,
        (pattern, ty): (&Pattern, Scalar),
        shift: &[i64],
        is_written: bool,
    ) -> Option<Footprint> {
        let (kernel, mut copier) = (&source.kernel, Copier::new(source));
        let (axes, memory) = (&kernel.space.axes, kernel.memory(pattern.memory));
        for (axis, distance) in axes.iter().zip(shift) {
            let first = copier.builder.int(*distance);
            copier.define(axis.index, first);
        }
        let (mut bounds, mut is_walked) = (Vec::<Value>::new(), vec![false; axes.len()]);
        for index in &pattern.indices {
            let count = match index.course(kernel) {
                Course::Invariant => copier.builder.int(1),
                Course::Along { axis, factor: 1 } if !std::mem::replace(&mut is_walked[axis], true) => {
                    copier.value(axes[axis].count)
                }
                Course::Along { .. } | Course::Other => return None,
            };
            bounds.extend([index.value(&mut copier), count]);
        }
        let is_box = !axes.is_empty() && !is_walked.contains(&false) && memory.element_size == ty.size();
        let bounds = is_box.then(|| Prologue::new(&copier.builder.graph, &bounds))?;
        Some(Footprint { buffer: memory.buffer()?, ty, is_written, bounds })
    }

    /// The first index and the count along each axis. They may lie outside the view.
    pub fn bounds(&self, inputs: &[u64]) -> Vec<[u64; 2]> {
        let mut numbers = Vec::new();
        self.bounds.run(inputs, |number| numbers.push(number));
        numbers.as_chunks().0.to_vec()
    }
}
