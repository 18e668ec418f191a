//! Arrays: a layout over counted device memory.

use super::pool::Buffer;
use super::{Device, Layout};
use crate::device::ALLOCATION_ALIGN;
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
    /// Host code can make any view writable, so what Rust lends with `&` is guarded at run time.
    pub(super) is_read_only: bool,
}

#[cold]
pub(super) fn read_only_fault() -> Diagnostic {
    Diagnostic::fault("this writes to an array that Rust lent for reading").help("pass it with `&mut`, or `copy` it")
}

impl Array {
    /// `layout` must fit the buffer.
    pub(super) fn new(buffer: Arc<Buffer>, layout: Layout) -> Array {
        let frame = FxBuildHasher.hash_one((layout.offset, layout.element_size, layout.extents()));
        Array { buffer, layout, frame, is_read_only: false }
    }

    /// The same elements, which cannot be written through the result or its parts if `is_read_only`.
    pub fn read_only(self, is_read_only: bool) -> Array {
        Array { is_read_only, ..self }
    }

    #[inline]
    pub fn require_writable(&self) -> Result<()> {
        if self.is_read_only { Err(read_only_fault()) } else { Ok(()) }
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
        Ok(Array { buffer: self.buffer.clone(), layout, ..*self })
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
        Ok(Array::new(self.buffer.clone(), layout).read_only(self.is_read_only))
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
        } else if !self.address().is_multiple_of(align as u64) && self.layout.bytes() > 0 {
            let offset = self.layout.offset + self.buffer.address() as usize % ALLOCATION_ALIGN;
            let message =
                format!("cannot reinterpret an array that starts at byte {offset}: it must be aligned to {align}");
            return Err(Diagnostic::fault(message));
        }
        shape[last] = row_bytes / size;
        self.recast("reinterpret", Layout::contiguous(&shape, size)?)
    }
}
