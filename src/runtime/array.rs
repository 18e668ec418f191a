//! Arrays: a layout over counted device memory.

use super::pool::Buffer;
use super::{Device, Layout};
use crate::diagnostic::{Diagnostic, Result};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::sync::Arc;

/// Its layout always lies inside its buffer.
#[derive(Clone)]
pub struct Array {
    pub(super) buffer: Arc<Buffer>,
    layout: Layout,
    /// Names the allocation's shape, or the reshape, that this is a part of.
    pub(super) frame: u64,
}

impl Array {
    /// `layout` must fit the buffer.
    pub(super) fn new(buffer: Arc<Buffer>, layout: Layout) -> Array {
        Array { buffer, layout, frame: FxBuildHasher.hash_one((layout.offset, layout.element_size, layout.extents())) }
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    pub fn device(&self) -> &Arc<Device> {
        &self.buffer.device
    }

    #[inline]
    pub(super) fn address(&self) -> u64 {
        self.buffer.address() + self.layout.offset as u64
    }

    /// Other elements of the same storage.
    pub fn part(&self, layout: Layout) -> Result<Array> {
        self.buffer.require(layout.range())?;
        Ok(Array { buffer: self.buffer.clone(), layout, frame: self.frame })
    }

    pub fn is_same_view(&self, other: &Array) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer) && self.layout == other.layout
    }

    pub fn overlaps(&self, other: &Array) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer) && self.layout.shares_a_byte(&other.layout)
    }

    fn recast(&self, action: &str, layout: Layout) -> Result<Array> {
        if !self.layout.is_contiguous() {
            return Err(Diagnostic::fault(format!("cannot {action} a strided array")).help("`copy` it first"));
        }
        let mut layout = layout;
        layout.offset = self.layout.offset;
        Ok(Array::new(self.buffer.clone(), layout))
    }

    pub fn reshaped(&self, shape: &[usize]) -> Result<Array> {
        let (own, count) = (self.layout.extents(), self.layout.count());
        if shape.iter().fold(1usize, |count, extent| count.saturating_mul(*extent)) != count {
            return Err(Diagnostic::fault(format!("cannot reshape {own:?}, which has {count} elements, to {shape:?}")));
        }
        self.recast("reshape", Layout::contiguous(shape, self.layout.element_size)?)
    }

    /// The same bytes as elements of another size. The last axis takes up the difference.
    pub fn reinterpreted(&self, size: usize, align: usize) -> Result<Array> {
        let mut shape = self.layout.extents().to_vec();
        let last = shape.len() - 1;
        let row_bytes = shape[last] * self.layout.element_size;
        if size == 0 || !row_bytes.is_multiple_of(size) {
            return Err(Diagnostic::fault(format!("cannot reinterpret {row_bytes} bytes as elements of {size} bytes")));
        } else if !self.layout.offset.is_multiple_of(align) && self.layout.bytes() > 0 {
            let offset = self.layout.offset;
            let message =
                format!("cannot reinterpret an array that starts at byte {offset}: it must be aligned to {align}");
            return Err(Diagnostic::fault(message));
        }
        shape[last] = row_bytes / size;
        self.recast("reinterpret", Layout::contiguous(&shape, size)?)
    }
}
