//! Where the elements of an array or view lie in its storage.

use super::errors::RuntimeError;
use crate::device::ALLOCATION_ALIGN;
use crate::diagnostic::Result;
use crate::lower::{MAX_EXTENT, Turns};
use crate::types::MAX_RANK;
use std::ops::Range;

/// Offsets and strides are in bytes, and `offset` is that of the first element. Strides have any order and sign. Two
/// elements overlap only in an array that is read-only: along a stride of 0, or in the application's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layout {
    pub offset: usize,
    pub element_size: usize,
    rank: usize,
    extents: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
}

impl Layout {
    /// Row-major, from offset 0.
    pub fn contiguous(extents: &[usize], element_size: usize) -> Result<Layout> {
        let span = extents.iter().try_fold(element_size.max(1), |span, extent| span.checked_mul(*extent.max(&1)));
        if span.is_none_or(|span| span > MAX_EXTENT) {
            let bytes = extents.iter().fold(element_size as u128, |bytes, n| bytes.saturating_mul(*n.max(&1) as u128));
            return Err(RuntimeError::ArrayTooLarge { shape: extents.into(), bytes }.into());
        }
        let mut layout = Layout { element_size, rank: extents.len(), ..Layout::default() };
        layout.extents[..extents.len()].copy_from_slice(extents);
        Ok(layout.packed())
    }

    /// The same shape with these strides, if all its elements then lie in the address space from `address`.
    pub fn with_strides(mut self, strides: &[isize], address: usize) -> Option<Layout> {
        if self.bytes() == 0 {
            return Some(self);
        }
        let (mut below, mut above) = (0usize, self.element_size);
        for (extent, stride) in self.extents().iter().zip(strides) {
            let side = if *stride < 0 { &mut below } else { &mut above };
            *side = side.checked_add(stride.unsigned_abs().checked_mul(extent - 1)?)?;
        }
        self.strides[..strides.len()].copy_from_slice(strides);
        let fits = below < address && below.checked_add(above)? <= MAX_EXTENT && address.checked_add(above).is_some();
        fits.then(|| self.with_usual_strides())
    }

    /// One value, as a layout of rank 0.
    pub fn single(offset: usize, element_size: usize) -> Layout {
        Layout { offset, element_size, ..Layout::default() }
    }

    /// The same shape, row-major from offset 0.
    pub fn packed(mut self) -> Layout {
        (0..self.rank).rev().for_each(|axis| self.strides[axis] = self.stride_around(axis + 1));
        Layout { offset: 0, ..self }
    }

    /// The stride that steps over the whole of `axis`, or over one element if there is no such axis.
    fn stride_around(&self, axis: usize) -> isize {
        if axis < self.rank {
            self.strides[axis].abs() * self.extents[axis].max(1) as isize
        } else {
            self.element_size as isize
        }
    }

    #[inline]
    pub fn extents(&self) -> &[usize] {
        &self.extents[..self.rank]
    }

    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides[..self.rank]
    }

    pub fn count(&self) -> usize {
        self.extents().iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.element_size
    }

    /// From the lowest byte of its elements to the highest.
    pub fn range(&self) -> Range<usize> {
        if self.bytes() == 0 {
            return self.offset..self.offset;
        }
        let mut range = self.offset..self.offset + self.element_size;
        for (extent, stride) in self.extents().iter().zip(self.strides()) {
            let reach = (extent - 1) * stride.unsigned_abs();
            if *stride < 0 { range.start -= reach } else { range.end += reach }
        }
        range
    }

    /// Whether it is row-major, with no gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut bytes = self.element_size;
        let follows = |(extent, stride): (&usize, &isize)| {
            let inner = bytes;
            bytes *= extent;
            *extent == 1 || *stride == inner as isize
        };
        self.extents().iter().zip(self.strides()).rev().all(follows) || self.bytes() == 0
    }

    /// The axes that run backwards, and those that repeat one element.
    #[inline]
    pub fn turns(&self) -> Turns {
        let mut turns = Turns::default();
        for axis in
            (0..self.rank).filter(|axis| self.strides[*axis] <= 0 && self.extents[*axis] > 1 && self.bytes() > 0)
        {
            *(if self.strides[axis] < 0 { &mut turns.flipped } else { &mut turns.repeated }) |= 1 << axis;
        }
        turns
    }

    /// The greatest power of two that the address of each row is known to be a multiple of, or 0 if rows have gaps.
    pub fn row_alignment(&self) -> usize {
        let stride = |axis: usize| Some(self.strides[axis] as usize).filter(|_| self.extents[axis] > 1);
        let starts = (0..self.rank - 1).filter_map(stride).fold(self.offset | ALLOCATION_ALIGN, |all, it| all | it);
        if stride(self.rank - 1).is_none_or(|it| it == self.element_size) { 1 << starts.trailing_zeros() } else { 0 }
    }

    /// An empty view keeps its offset, so that its address is inside the storage.
    fn advanced(mut self, bytes: isize) -> Layout {
        if self.count() > 0 {
            self.offset = self.offset.wrapping_add_signed(bytes);
        }
        self
    }

    /// Without `axis`, at an index that is in its range.
    pub fn picked(mut self, axis: usize, index: usize) -> Layout {
        let skipped = index as isize * self.strides[axis];
        self.remove(axis);
        self.advanced(skipped)
    }

    /// With one more axis, of extent 1, which becomes number `axis`. It has the stride that a packed layout would give it.
    pub fn with_axis(mut self, axis: usize) -> Layout {
        let stride = self.stride_around(axis);
        self.extents.copy_within(axis..self.rank, axis + 1);
        self.strides.copy_within(axis..self.rank, axis + 1);
        (self.extents[axis], self.strides[axis]) = (1, stride);
        Layout { rank: self.rank + 1, ..self }
    }

    /// One value becomes an array of one.
    pub fn at_least_one_axis(self) -> Layout {
        if self.rank == 0 { self.with_axis(0) } else { self }
    }

    /// Keeps the indices of `range`, which lies inside the axis, at a positive step.
    pub fn narrowed(mut self, axis: usize, range: Range<usize>, step: usize) -> Layout {
        let skipped = range.start as isize * self.strides[axis];
        self.extents[axis] = range.len().div_ceil(step);
        if self.extents[axis] > 1 {
            self.strides[axis] *= step as isize;
        }
        self.advanced(skipped)
    }

    /// The same elements, each once.
    pub fn unrepeated(self) -> Layout {
        let repeated = (0..self.rank).filter(|axis| self.turns().repeated >> axis & 1 != 0);
        repeated.fold(self, |layout, axis| layout.narrowed(axis, 0..1, 1))
    }

    /// One field of each element.
    pub fn field(self, offset: usize, element_size: usize) -> Layout {
        Layout { element_size, ..self }.advanced(offset as isize)
    }

    /// With each element as `len` parts along one more axis. The rank is below the most.
    pub fn split(mut self, len: usize) -> Layout {
        self.element_size /= len;
        (self.extents[self.rank], self.strides[self.rank]) = (len, self.element_size as isize);
        Layout { rank: self.rank + 1, ..self }
    }

    /// With each run of the last axis as one element, if such a run has no gaps.
    pub fn folded(mut self) -> Option<Layout> {
        let (last, size) = (self.rank - 1, self.element_size);
        let is_packed = self.bytes() == 0 || self.extents[last] == 1 || self.strides[last] == size as isize;
        self.element_size *= self.extents[last];
        self.remove(last);
        is_packed.then_some(self)
    }

    /// With the indices of `axis` in the opposite order.
    pub fn flipped(mut self, axis: usize) -> Layout {
        let last = self.extents[axis].saturating_sub(1) as isize * self.strides[axis];
        self.strides[axis] *= if self.extents[axis] > 1 { -1 } else { 1 };
        self.advanced(last)
    }

    /// A view of `shape` in which each axis runs along the new axis that `targets` gives it, or else stays at index 0.
    /// An extent of 1 is repeated, and so is everything along a new axis that gets none. `None` if that would leave it.
    pub fn along(&self, targets: impl IntoIterator<Item = Option<usize>>, shape: &[usize]) -> Option<Layout> {
        let mut view = Layout::contiguous(shape, self.element_size).ok()?;
        view.strides.fill(0);
        for ((extent, stride), target) in self.extents().iter().zip(self.strides()).zip(targets) {
            let reached = target.map_or(Some(&1), |target| shape.get(target))?;
            if *extent != 1 && reached > extent {
                return None;
            } else if let Some(target) = target.filter(|_| *extent != 1) {
                view.strides[target] += stride;
            }
        }
        Some(Layout { offset: self.offset, ..view }.with_usual_strides())
    }

    /// An axis with one index may have any stride, and code is specialised for those of a packed layout.
    fn with_usual_strides(mut self) -> Layout {
        for axis in (0..self.rank).rev() {
            if self.extents[axis] <= 1 {
                self.strides[axis] = self.stride_around(axis + 1);
            }
        }
        self
    }

    /// The view that NumPy's rule gives, if its shape meets `shape` from the last axis.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Layout> {
        if self.extents() == shape {
            return Some(*self);
        }
        let new_axes = shape.len().checked_sub(self.rank)?;
        let meets = self.extents().iter().zip(&shape[new_axes..]).all(|(own, other)| *own == 1 || own == other);
        meets.then(|| self.along((new_axes..).map(Some), shape))?
    }

    /// The same run of elements in the shape of `packed`, which has as many, if strides can give that.
    pub fn reshaped(&self, packed: Layout) -> Option<Layout> {
        let mut view = Layout { offset: self.offset, ..packed };
        if self.is_contiguous() {
            return Some(view);
        }
        let mut joined = [*self];
        Layout::collapse(&mut joined);
        let mut runs = joined[0].extents().iter().copied().zip(joined[0].strides().iter().copied()).rev();
        let (mut left, mut stride) = (1, 0);
        for axis in (0..view.rank).rev().filter(|axis| packed.extents[*axis] > 1) {
            if left == 1 {
                (left, stride) = runs.next()?;
            }
            let extent = Some(packed.extents[axis]).filter(|extent| left.is_multiple_of(*extent))?;
            view.strides[axis] = stride;
            (left, stride) = (left / extent, stride * extent as isize);
        }
        Some(view.with_usual_strides())
    }

    fn remove(&mut self, axis: usize) {
        self.extents.copy_within(axis + 1.., axis);
        self.strides.copy_within(axis + 1.., axis);
        (self.extents[MAX_RANK - 1], self.strides[MAX_RANK - 1]) = (0, 0);
        self.rank -= 1;
    }

    /// Joins the neighbouring axes that all of `layouts`, which have one shape, can walk as one.
    pub fn collapse(layouts: &mut [Layout]) {
        for inner in (1..layouts.first().map_or(0, |first| first.rank)).rev() {
            let outer = inner - 1;
            let joins = |layout: &Layout| {
                layout.extents[outer] <= 1
                    || layout.extents[inner] <= 1
                    || layout.strides[outer] == layout.strides[inner] * layout.extents[inner] as isize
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
        self.reshaped(Layout::contiguous(&[self.count()], self.element_size).ok()?)
    }

    /// Visits the offset of each element, in row-major order.
    fn each_offset(&self, axis: usize, offset: usize, visit: &mut impl FnMut(usize)) {
        if axis == self.rank {
            return visit(offset);
        }
        for index in 0..self.extents[axis] {
            self.each_offset(axis + 1, offset.wrapping_add_signed(index as isize * self.strides[axis]), visit);
        }
    }

    /// Visits each run of adjacent bytes: its range in the storage, and its range in a packed copy.
    pub fn each_run(&self, mut visit: impl FnMut(Range<usize>, Range<usize>)) {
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
