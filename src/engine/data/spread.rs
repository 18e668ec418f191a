//! Rust types that are over-aligned, such as a struct of three floats with `align(16)`.
//!
//! gk has only C's plain layout, so their scalars are moved together on the way in, and apart on the way out.

use super::plain::Plain;
use crate::diagnostic::Result;
use crate::engine::Descriptor;
use crate::engine::errors::DescriptorError;
use crate::types::Type;

pub struct Spread {
    /// The sizes of one value, in Rust and in gk.
    sizes: (usize, usize),
    /// Each scalar's offset in Rust and in gk, and its size.
    scalars: Vec<(usize, usize, usize)>,
}

impl Spread {
    /// `None` if `T` is laid out as `ty`, which is its descriptor.
    #[inline]
    pub fn of<T: Plain>(ty: &Type) -> Option<Spread> {
        let offsets = T::spread()?;
        let scalars = offsets.iter().zip(ty.scalars()).map(|(rust, (scalar, own))| (*rust, own, scalar.size()));
        Some(Spread { sizes: (size_of::<T>(), ty.size()), scalars: scalars.collect() })
    }

    /// The offsets in Rust and in gk, and the size, of each scalar of the values that fill so many bytes in gk.
    fn moves(&self, bytes: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        let (rust_size, size) = self.sizes;
        (0..bytes / size).flat_map(move |index| {
            self.scalars.iter().map(move |(rust, own, len)| (index * rust_size + rust, index * size + own, *len))
        })
    }

    /// # Safety
    /// `start` points to as many valid values as fit `packed`.
    pub unsafe fn pack(&self, start: *const u8, packed: &mut [u8]) {
        for (rust, own, len) in self.moves(packed.len()) {
            // SAFETY: these bytes are a scalar of one of the values.
            packed[own..own + len].copy_from_slice(unsafe { std::slice::from_raw_parts(start.add(rust), len) });
        }
    }

    /// # Safety
    /// `start` may be written, for as many values as `packed` holds.
    pub unsafe fn unpack(&self, packed: &[u8], start: *mut u8) {
        for (rust, own, len) in self.moves(packed.len()) {
            // SAFETY: these bytes are a scalar of one of the values.
            unsafe { start.add(rust).copy_from_nonoverlapping(packed[own..own + len].as_ptr(), len) };
        }
    }
}

/// The offset in Rust of each scalar of a `T`, whose descriptor is `ty`.
pub fn offsets<T: Plain>(ty: &Type) -> Vec<usize> {
    T::spread().map_or_else(|| ty.scalars().iter().map(|(_, offset)| *offset).collect(), |offsets| offsets.to_vec())
}

/// The descriptor of `T`, for memory that gk must use as it lies.
pub fn in_place<T: Plain>() -> Result<Type> {
    let Descriptor(ty) = T::descriptor()?;
    if T::spread().is_some() { Err(DescriptorError::OverAligned { ty }.into()) } else { Ok(ty) }
}
