//! Arrays: a layout over counted device memory.

use super::errors::{Recast, RuntimeError};
use super::pool::{Buffer, Provenance};
use super::{Device, Layout, Owner};
use crate::device::ALLOCATION_ALIGN;
use crate::diagnostic::Result;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

/// Its layout always lies inside its buffer.
#[derive(Clone)]
pub struct Array {
    pub(super) buffer: Arc<Buffer>,
    layout: Layout,
    /// A hash of the shape, as allocated or reshaped, that this was sliced from. Overlap is tested exactly only between
    /// arrays of one root shape.
    pub(super) root_shape: u64,
    /// Host code can make any view writable, so a broadcast and what Rust lends with `&` are guarded at run time.
    pub(super) is_read_only: bool,
}

impl Array {
    pub(super) fn new(buffer: Arc<Buffer>, layout: Layout) -> Array {
        buffer.check_range(&layout.range());
        let root_shape = FxBuildHasher.hash_one((layout.offset, layout.element_size, layout.extents()));
        Array { buffer, layout, root_shape, is_read_only: false }
    }

    /// The same elements, which cannot be written through the result or its parts if `is_read_only`. A broadcast
    /// never can, nor memory whose owner forbids it.
    pub fn read_only(self, is_read_only: bool) -> Array {
        let is_forbidden = matches!(self.buffer.provenance, Provenance::Foreign(Owner { is_read_only: true, .. }));
        Array { is_read_only: is_read_only || is_forbidden || self.layout.turns().repeated != 0, ..self }
    }

    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    #[inline]
    pub fn require_writable(&self) -> Result<()> {
        if self.is_read_only { Err(RuntimeError::ReadOnly.into()) } else { Ok(()) }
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

    /// What tells its storage from any other. A later one has a greater number.
    pub fn serial(&self) -> u64 {
        self.buffer.serial
    }

    /// The bytes of all its storage.
    pub fn storage_len(&self) -> usize {
        self.buffer.len
    }

    /// What has no strong count once its storage is freed.
    pub fn watch_storage(&self) -> Weak<dyn Send + Sync> {
        Arc::downgrade(&self.buffer) as _
    }

    /// Other elements of the same storage.
    pub fn part(&self, layout: Layout) -> Array {
        self.buffer.check_range(&layout.range());
        let is_read_only = self.is_read_only || layout.turns().repeated != 0;
        Array { buffer: self.buffer.clone(), layout, is_read_only, ..*self }
    }

    /// The address of its first element, if it is in host memory.
    pub fn host_start(&self) -> Option<u64> {
        self.device().is_host().then(|| self.address())
    }

    /// Its layout, with its address as the offset. The host and all GPUs have one address space.
    #[inline]
    pub(super) fn placed_layout(&self) -> Layout {
        let mut layout = self.layout;
        layout.offset = self.address() as usize;
        layout
    }

    fn may_share_storage(&self, other: &Array) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer) || self.buffer.is_foreign() || other.buffer.is_foreign()
    }

    pub fn is_same_view(&self, other: &Array) -> bool {
        self.may_share_storage(other) && self.placed_layout() == other.placed_layout()
    }

    pub fn overlaps(&self, other: &Array) -> bool {
        self.may_share_storage(other) && self.placed_layout().shares_a_byte(&other.placed_layout())
    }

    fn recast(&self, recast: Recast, mut layout: Layout) -> Result<Array> {
        if !self.layout.is_contiguous() {
            return Err(RuntimeError::Strided {
                recast,
                from: self.layout.extents().into(),
                to: layout.extents().into(),
            }
            .into());
        }
        layout.offset = self.layout.offset;
        Ok(Array::new(self.buffer.clone(), layout).read_only(self.is_read_only))
    }

    pub fn reshaped(&self, shape: &[usize]) -> Result<Array> {
        if shape.iter().fold(1usize, |count, extent| count.saturating_mul(*extent)) != self.layout.count() {
            return Err(RuntimeError::ReshapeCount { from: self.layout.extents().into(), to: shape.into() }.into());
        }
        let packed = Layout::contiguous(shape, self.layout.element_size)?;
        match self.layout.reshaped(packed).filter(|_| !self.layout.is_contiguous()) {
            Some(strided) => Ok(self.part(strided)),
            None => self.recast(Recast::Reshape, packed),
        }
    }

    /// The same bytes as elements of another size. The last axis takes up the difference.
    pub fn reinterpreted(&self, size: usize, align: usize) -> Result<Array> {
        let mut shape = self.layout.extents().to_vec();
        let last = shape.len() - 1;
        let row_bytes = shape[last] * self.layout.element_size;
        if size == 0 || !row_bytes.is_multiple_of(size) {
            return Err(RuntimeError::ReinterpretSize { row_bytes, size }.into());
        } else if !self.address().is_multiple_of(align as u64) && self.layout.bytes() > 0 {
            let offset = self.layout.offset + self.buffer.address() as usize % ALLOCATION_ALIGN;
            return Err(RuntimeError::ReinterpretAlignment { offset, align }.into());
        }
        shape[last] = row_bytes / size;
        self.recast(Recast::Reinterpret, Layout::contiguous(&shape, size)?)
    }
}
