//! Host buffers that a GPU copies by itself.

use crate::engine::errors::ApplicationError;
use crate::engine::{Engine, Error, Plain};
use crate::runtime::PinnedMemory;
use std::alloc::Layout;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

/// A slice in page-locked host memory. On a [`Stream`](crate::Stream), copies to and from it or any part of it overlap
/// other work, unless its elements have padding, a `bool` or an enum. On `cpu` and `debug` it is ordinary memory.
pub struct Pinned<T> {
    memory: PinnedMemory,
    len: usize,
    of: PhantomData<T>,
}

impl Engine {
    /// A new pinned buffer of zeros.
    pub fn pinned<T: Plain>(&self, len: usize) -> Result<Pinned<T>, Error> {
        T::descriptor()?;
        let memory = self.with_session(|session| {
            let too_many = |_| ApplicationError::OutOfMemory { count: len };
            PinnedMemory::new(session.device()?, Layout::array::<T>(len).map_err(too_many)?.size())
        })?;
        Ok(Pinned { memory, len, of: PhantomData })
    }
}

impl<T> Deref for Pinned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is its own, aligned for any plain type, and began as zeros, which are valid for one.
        unsafe { std::slice::from_raw_parts(self.memory.start().cast(), self.len) }
    }
}

impl<T> DerefMut for Pinned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.memory.start().cast(), self.len) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Pinned<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(out)
    }
}
