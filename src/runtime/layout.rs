//! Where the elements of an array or view lie in its storage.

use crate::diagnostic::{Diagnostic, Result};
use crate::lower::MAX_EXTENT;
use crate::types::MAX_RANK;
use std::ops::Range;

/// Offsets and strides are in bytes. No two elements overlap, and a greater index lies at a greater offset.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layout {
    pub offset: usize,
    pub element_size: usize,
    rank: usize,
    extents: [usize; MAX_RANK],
    strides: [usize; MAX_RANK],
}

impl Layout {
    /// Row-major, from offset 0.
    pub fn contiguous(extents: &[usize], element_size: usize) -> Result<Layout> {
        let span = extents.iter().try_fold(element_size.max(1), |span, extent| span.checked_mul(*extent.max(&1)));
        if span.is_none_or(|span| span > MAX_EXTENT) {
            let bytes = extents.iter().fold(element_size as u128, |bytes, n| bytes.saturating_mul(*n.max(&1) as u128));
            return Err(Diagnostic::fault(format!("out of memory: an array of shape {extents:?} takes {bytes} bytes")));
        }
        let mut layout = Layout { element_size, rank: extents.len(), ..Layout::default() };
        layout.extents[..extents.len()].copy_from_slice(extents);
        Ok(layout.packed())
    }

    /// One value, as a layout of rank 0.
    pub fn single(offset: usize, element_size: usize) -> Layout {
        Layout { offset, element_size, ..Layout::default() }
    }

    /// The same shape, row-major from offset 0.
    pub fn packed(mut self) -> Layout {
        let mut stride = self.element_size;
        for axis in (0..self.rank).rev() {
            self.strides[axis] = stride;
            stride *= self.extents[axis].max(1);
        }
        Layout { offset: 0, ..self }
    }

    #[inline]
    pub fn extents(&self) -> &[usize] {
        &self.extents[..self.rank]
    }

    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank]
    }

    pub fn count(&self) -> usize {
        self.extents().iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.element_size
    }

    /// From the first byte of the first element to the last of the last.
    pub fn range(&self) -> Range<usize> {
        if self.bytes() == 0 {
            return self.offset..self.offset;
        }
        let last: usize = self.extents().iter().zip(self.strides()).map(|(extent, stride)| (extent - 1) * stride).sum();
        self.offset..self.offset + last + self.element_size
    }

    pub fn is_contiguous(&self) -> bool {
        self.range().len() == self.bytes()
    }

    /// An empty view stays where it is, so that its address is inside the storage.
    fn advanced(mut self, bytes: usize) -> Layout {
        if self.count() > 0 {
            self.offset += bytes;
        }
        self
    }

    /// Without `axis`, at an index that is in its range.
    pub fn picked(mut self, axis: usize, index: usize) -> Layout {
        let skipped = index * self.strides[axis];
        self.remove(axis);
        self.advanced(skipped)
    }

    /// Keeps the indices of `range`, which lies inside the axis, at a positive step.
    pub fn narrowed(mut self, axis: usize, range: Range<usize>, step: usize) -> Layout {
        let skipped = range.start * self.strides[axis];
        self.extents[axis] = range.len().div_ceil(step);
        if self.extents[axis] > 1 {
            self.strides[axis] *= step;
        }
        self.advanced(skipped)
    }

    /// One field of each element.
    pub fn field(self, offset: usize, element_size: usize) -> Layout {
        Layout { element_size, ..self }.advanced(offset)
    }

    fn remove(&mut self, axis: usize) {
        for numbers in [&mut self.extents, &mut self.strides] {
            numbers.copy_within(axis + 1.., axis);
            numbers[MAX_RANK - 1] = 0;
        }
        self.rank -= 1;
    }

    /// Joins the neighbouring axes that all of `layouts`, which have one shape, can walk as one.
    pub fn collapse(layouts: &mut [Layout]) {
        for inner in (1..layouts.first().map_or(0, |first| first.rank)).rev() {
            let outer = inner - 1;
            let joins = |it: &Layout| {
                it.extents[outer] <= 1
                    || it.extents[inner] <= 1
                    || it.strides[outer] == it.strides[inner] * it.extents[inner]
            };
            if layouts.iter().all(joins) {
                for layout in &mut *layouts {
                    if layout.extents[inner] != 1 || layout.extents[outer] == 1 {
                        layout.strides[outer] = layout.strides[inner];
                    }
                    layout.extents[outer] *= layout.extents[inner];
                    layout.remove(inner);
                }
            }
        }
    }

    /// The same elements in rank 1, if one stride reaches them all.
    pub fn flattened(self) -> Option<Layout> {
        if self.is_contiguous() {
            return Some(Layout {
                offset: self.offset,
                ..Layout::contiguous(&[self.count()], self.element_size).ok()?
            });
        }
        let mut only = [self];
        Layout::collapse(&mut only);
        (only[0].rank == 1).then_some(only[0])
    }

    /// Visits the offset of each element, in row-major order.
    fn each_offset(&self, axis: usize, offset: usize, visit: &mut impl FnMut(usize)) {
        if axis == self.rank {
            return visit(offset);
        }
        for index in 0..self.extents[axis] {
            self.each_offset(axis + 1, offset + index * self.strides[axis], visit);
        }
    }

    /// Visits each run of adjacent bytes: where it is in the storage, and where in a packed copy.
    fn each_run(&self, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
        if self.bytes() == 0 {
            return;
        } else if self.is_contiguous() {
            return visit(self.range(), 0..self.bytes());
        }
        let (size, mut done) = (self.element_size, 0);
        self.each_offset(0, self.offset, &mut |offset| {
            visit(offset..offset + size, done..done + size);
            done += size;
        });
    }

    pub fn gather(&self, storage: &[u8], packed: &mut [u8]) {
        self.each_run(|stored, run| packed[run].copy_from_slice(&storage[stored]));
    }

    pub fn scatter(&self, packed: &[u8], storage: &mut [u8]) {
        self.each_run(|stored, run| storage[stored].copy_from_slice(&packed[run]));
    }
}
