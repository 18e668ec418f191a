//! The array that a load fills: its type, its storage and the report of progress.

use super::{Destination, FormatError, Request, Result};
use crate::types::Type;

const BYTES_BETWEEN_REPORTS: u64 = 2 << 20;

pub struct Target<'a> {
    pub element: &'a Type,
    pub rank: usize,
    pub progress: Progress<'a>,
    destination: &'a mut dyn Destination,
}

impl<'a> Target<'a> {
    pub fn new(
        request: &Request<'a>,
        destination: &'a mut dyn Destination,
        callback: &'a mut dyn FnMut(u64, u64) -> bool,
    ) -> Target<'a> {
        Target { element: request.element, rank: request.rank, progress: Progress::new(callback), destination }
    }

    /// Zeroed storage of exactly the size that `shape` needs.
    pub fn allocate(self, shape: &[usize]) -> Result<(&'a mut [u8], Progress<'a>)> {
        let len = byte_count(shape, self.element.size())?;
        let storage = self.destination.allocate(shape).map_err(FormatError)?;
        if storage.len() != len {
            fail!("the array needs {len} bytes, but was given {}", storage.len());
        }
        Ok((storage, self.progress))
    }
}

pub struct Progress<'a> {
    callback: &'a mut dyn FnMut(u64, u64) -> bool,
    reported: u64,
}

impl<'a> Progress<'a> {
    pub fn new(callback: &'a mut dyn FnMut(u64, u64) -> bool) -> Progress<'a> {
        Progress { callback, reported: 0 }
    }

    /// Cheap enough to call for each row: it passes on only a report in every few megabytes.
    #[inline]
    pub fn report(&mut self, done: u64, total: u64) -> Result<()> {
        if done.abs_diff(self.reported) >= BYTES_BETWEEN_REPORTS {
            self.reported = done;
            if !(self.callback)(done.min(total), total) {
                fail!("interrupted");
            }
        }
        Ok(())
    }
}

/// The size of an array. An empty one is refused too if its other extents overflow, as its strides would.
pub fn byte_count(shape: &[usize], element_size: usize) -> Result<usize> {
    let bound = shape.iter().try_fold(element_size.max(1), |size, &extent| size.checked_mul(extent.max(1)));
    if bound.is_none_or(|bound| isize::try_from(bound).is_err()) {
        fail!("the shape {shape:?} is too large for any array");
    }
    Ok(shape.iter().product::<usize>() * element_size)
}

/// A buffer whose size a file chose, so that running out of memory is an error and no abort.
pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    if buffer.try_reserve_exact(len).is_err() {
        fail!("there is no memory for a buffer of {len} bytes");
    }
    buffer.resize(len, 0);
    Ok(buffer)
}

/// The shape with an axis more for each level of fixed array in `element`, and the type that is left.
pub fn unfold<'a>(shape: &[usize], mut element: &'a Type) -> (Vec<usize>, &'a Type) {
    let mut shape = shape.to_vec();
    while let Type::Fixed(inner, len) = element {
        shape.push(*len);
        element = inner;
    }
    (shape, element)
}
