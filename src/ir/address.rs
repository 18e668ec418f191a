//! Addresses are kept in a normal form, which shows their alignment and the distances between them.

use super::{
    Address, Affine, Builder, Graph, Interval, MAX_EXTENT, Memory, MemoryId, MemoryKind, SharedSize, Value, ViewInputs,
};
use crate::diagnostic::{OrBug, Span};
use crate::types::Scalar;
use crate::types::arithmetic::{Binary, Compare};

/// A greater constant stays in the index, so that in a small memory the index alone fits an `i32`.
const MAX_OFFSET: i128 = 1 << 24;

impl Address {
    /// The offset in its memory, if that is a constant and not negative.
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
    /// How many bytes lie from the start of a memory to the end of its last element.
    pub fn span_of(&mut self, id: MemoryId) -> Value {
        let Memory { kind, element_size, row_size, .. } = self.memories[id.index()].clone();
        let input = |builder: &mut Builder, number: usize, most: i128| {
            builder.input(number, Scalar::I64, Interval::new(0, most))
        };
        let (element, zero) = (self.int(element_size as i64), self.int(0));
        match kind {
            MemoryKind::Local(bytes) | MemoryKind::Shared(SharedSize::Fixed(bytes)) => self.int(bytes as i64),
            MemoryKind::Constant(bytes) => self.int(bytes.len() as i64),
            MemoryKind::Global { view: None, .. } => self.int(row_size.or_bug("a borrowed value has no size") as i64),
            MemoryKind::Shared(SharedSize::Launch(ViewInputs { first, rank })) => {
                (0..rank).fold(element, |bytes, axis| {
                    let extent = input(self, first + axis, MAX_EXTENT as i128);
                    self.binary(Binary::Mul, bytes, extent)
                })
            }
            MemoryKind::Global { view: Some(ViewInputs { first, rank }), .. } => {
                let extents: Vec<_> = (0..rank).map(|axis| input(self, first + axis, MAX_EXTENT as i128)).collect();
                let span = extents.iter().enumerate().fold(element, |span, (axis, extent)| {
                    let (last, stride) =
                        (self.binary_by(Binary::Sub, *extent, 1), input(self, first + rank + axis, i64::MAX.into()));
                    self.scaled_sum(last, stride, span)
                });
                extents.into_iter().fold(span, |span, extent| {
                    let is_empty = self.compare_with(Compare::Eq, extent, 0);
                    self.select(is_empty, zero, span)
                })
            }
        }
    }

    /// The address `index * scale + offset`, with all constant terms in its offset and all common factors in its scale.
    pub fn address(&mut self, memory: MemoryId, index: Value, scale: i64, offset: i64, span: Span) -> Address {
        let whole = self.graph.ty(index) == Scalar::I64 || self.graph.constant(index).is_some();
        let affine = if whole { self.graph.affine(index) } else { Affine::atom(index) };
        let Some(bytes) = affine.times(scale).map(|affine| affine.shifted(offset.into())).filter(|_| whole) else {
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
        let index = self.sum(&Affine { terms, constant: 0 }, Scalar::I64);
        let index = self.binary_by(Binary::Add, index, ((bytes.constant - offset) / i128::from(scale)) as i64);
        Address { memory, index, scale, offset: offset as i64, span }
    }
}
