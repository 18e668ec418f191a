//! The array that a load fills: its type, its storage and the report of progress.

use super::{FileError, Result};
use crate::diagnostic::Diagnostic;
use crate::types::Type;

const BYTES_BETWEEN_REPORTS: u64 = 2 << 20;

pub trait Destination {
    /// Zeroed row-major storage for an array of this shape. A later call replaces it.
    fn allocate(&mut self, shape: &[usize]) -> Result<&mut [u8]>;
}

/// Is told every few megabytes how many bytes are done, out of how many. Its error stops the load.
type OnProgress<'a> = &'a mut dyn FnMut(u64, u64) -> Result<()>;

/// What `load::<element, rank>` fills.
pub struct Target<'a> {
    pub element: &'a Type,
    pub rank: usize,
    pub progress: Progress<'a>,
    pub destination: &'a mut dyn Destination,
}

impl<'a> Target<'a> {
    /// The same target, for an attempt that another may follow.
    pub fn again(&mut self) -> Target<'_> {
        Target { progress: Progress::new(self.progress.callback), destination: self.destination, ..*self }
    }

    /// Zeroed storage of exactly the size that `shape` needs.
    pub fn allocate(self, shape: &[usize]) -> Result<(&'a mut [u8], Progress<'a>)> {
        byte_count(shape, self.element.size())?;
        Ok((self.destination.allocate(shape)?, self.progress))
    }
}

pub struct Progress<'a> {
    callback: OnProgress<'a>,
    reported: u64,
}

impl<'a> Progress<'a> {
    pub fn new(callback: OnProgress<'a>) -> Progress<'a> {
        Progress { callback, reported: 0 }
    }

    /// Cheap enough to call for each row: it passes on only a report in every few megabytes.
    #[inline]
    pub fn report(&mut self, done: u64, total: u64) -> Result<()> {
        if done.abs_diff(self.reported) >= BYTES_BETWEEN_REPORTS {
            self.reported = done;
            (self.callback)(done.min(total), total)?;
        }
        Ok(())
    }
}

/// The size of an array. An empty one is refused too if its other extents overflow, as its strides would.
pub fn byte_count(shape: &[usize], element_size: usize) -> Result<usize> {
    let bound = shape.iter().try_fold(element_size.max(1), |size, &extent| size.checked_mul(extent.max(1)));
    if bound.is_none_or(|bound| isize::try_from(bound).is_err()) {
        return Err(FileError::ShapeTooLarge { shape: shape.into() }.into());
    }
    Ok(shape.iter().product::<usize>() * element_size)
}

/// Checks a header's claim of so many `bytes`, and returns how many of the `available` ones are left after them.
pub fn require_bytes(bytes: u128, available: u64) -> Result<u64> {
    let left = u64::try_from(bytes).ok().and_then(|bytes| available.checked_sub(bytes));
    left.ok_or_else(|| {
        Diagnostic::from(FileError::CutShort { has_changed: false }).with(FileError::Claims { bytes, available })
    })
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
