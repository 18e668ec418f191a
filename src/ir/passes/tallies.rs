//! Finds the *tallies*: arrays to which a kernel only adds integers atomically, with no look at what was there.
//!
//! ```text
//! atomic_add(&mut bins[k], 1)    →    copy[k] += 1 on each CPU thread, and bins += copy as that thread ends
//! ```
//!
//! Floats are left alone. Their partial sums could round as no order of the atomics does.

use crate::ir::{Kernel, MemoryId, MemoryKind, Stmt, ViewInputs, each_statement};
use crate::types::Scalar;
use crate::types::arithmetic::{Atomic, Binary};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Tally {
    pub memory: MemoryId,
    pub buffer: usize,
    pub scalar: Scalar,
    view: Option<ViewInputs>,
    /// Of a view's element, or of a borrowed value.
    element_size: u64,
}

impl Tally {
    /// How far its last scalar ends from the start of its buffer.
    pub fn bytes(&self, inputs: &[u64]) -> u64 {
        let Some(ViewInputs { first, rank }) = self.view else { return self.element_size };
        let reach = |axis: usize| inputs[axis].saturating_sub(1).saturating_mul(inputs[axis + rank]);
        (first..first + rank).map(reach).fold(self.element_size, u64::saturating_add)
    }
}

pub fn find_tallies(kernel: &Kernel) -> Vec<Tally> {
    // Behind a fence, a kernel might tell another thread that the sums are complete.
    if !kernel.contains(|it| matches!(it, Stmt::Atomic { .. })) || kernel.contains(|it| matches!(it, Stmt::Fence)) {
        return Vec::new();
    }
    let (mut used, mut scalars) = (FxHashSet::default(), BTreeMap::new());
    each_statement(&kernel.body, &mut |statement| {
        statement.each_operand(&kernel.graph, |value| _ = used.insert(value))
    });
    each_statement(&kernel.body, &mut |statement| {
        let added = match statement {
            Stmt::Atomic { result, op: Atomic::Update(Binary::Add | Binary::Sub), .. } if !used.contains(result) => {
                Some(kernel.graph.ty(*result)).filter(|ty| ty.is_int())
            }
            _ => None,
        };
        for memory in statement.memories() {
            scalars.entry(memory).and_modify(|known| *known = added.filter(|_| *known == added)).or_insert(added);
        }
    });
    let tally = |(id, scalar): (MemoryId, Option<Scalar>)| {
        let (memory, scalar) = (kernel.memory(id), scalar?);
        let MemoryKind::Global { buffer, view } = memory.kind else { return None };
        let element_size = if view.is_some() { memory.element_size as u64 } else { memory.row_size? };
        (memory.element_align >= scalar.size()).then_some(Tally { memory: id, buffer, scalar, view, element_size })
    };
    scalars.into_iter().filter_map(tally).collect()
}
