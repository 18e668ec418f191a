//! Addresses in a form that shows their alignment, and how far apart they are.

use super::{Address, Builder, Form, Graph, MemoryId, Value};
use crate::diagnostic::Span;
use crate::types::Scalar;
use crate::types::arithmetic::Binary;

/// A greater constant stays in the index, so that in a small memory the index alone fits an `i32`.
const MAX_OFFSET: i128 = 1 << 24;

impl Address {
    /// The byte, if it is always the same and not negative.
    pub fn constant(&self, graph: &Graph) -> Option<usize> {
        usize::try_from(graph.number(self.index)? * i128::from(self.scale) + i128::from(self.offset)).ok()
    }

    /// How many bytes after this one `other` is, if that is known.
    pub fn distance(&self, other: &Address) -> Option<i64> {
        (self.memory == other.memory && self.index == other.index && self.scale == other.scale)
            .then(|| other.offset - self.offset)
    }

    /// Whether `size` bytes here are known not to meet `other_size` bytes at `other`.
    pub fn is_apart(&self, size: usize, other: &Address, other_size: usize) -> bool {
        self.memory != other.memory
            || self.distance(other).is_some_and(|gap| gap >= size as i64 || -gap >= other_size as i64)
    }
}

impl Builder {
    /// The address `index * scale + offset`, with all constant terms in its offset and all common factors in its scale.
    pub fn address(&mut self, memory: MemoryId, index: Value, scale: i64, offset: i64, span: Span) -> Address {
        let whole = self.graph.ty(index) == Scalar::I64 || self.graph.constant(index).is_some();
        let form = if whole { self.graph.form(index) } else { Form::atom(index) };
        let Some(bytes) = form.times(scale).map(|form| form.shifted(offset.into())).filter(|_| whole) else {
            return Address { memory, index, scale, offset, span };
        };
        let scale = (bytes.divisor() as i64).max(1);
        let offset =
            if bytes.constant.abs() <= MAX_OFFSET { bytes.constant } else { bytes.constant.rem_euclid(scale.into()) };
        if offset.abs() > MAX_OFFSET {
            let index = self.sum(&bytes, Scalar::I64);
            return Address { memory, index, scale: 1, offset: 0, span };
        }
        let terms = bytes.terms.iter().map(|(atom, factor)| (*atom, factor / scale)).collect();
        let index = self.sum(&Form { terms, constant: 0 }, Scalar::I64);
        let index = self.binary_by(Binary::Add, index, ((bytes.constant - offset) / i128::from(scale)) as i64);
        Address { memory, index, scale, offset: offset as i64, span }
    }
}
