//! `ndarray`'s arrays and views. One that is not row-major and contiguous is lent through a packed copy.

use crate::engine::calls::erased::{AnyArg, Finaliser};
use crate::engine::errors::ApplicationError;
use crate::{Arg, Error, Plain};
use ndarray::{ArrayBase, ArrayView, ArrayViewMut, Data, DataMut, Dimension};

/// A view that repeats elements may have more of them than memory can hold.
fn packed<'a, T: Plain>(elements: impl ExactSizeIterator<Item = &'a T>) -> Result<Vec<T>, Error> {
    let (count, mut copy) = (elements.len(), Vec::new());
    copy.try_reserve_exact(count).map_err(|_| Error::refusal(ApplicationError::OutOfMemory { count }))?;
    copy.extend(elements);
    Ok(copy)
}

impl<'a: 'h, 'h, T: Plain, D: Dimension> Arg<'h, '_> for ArrayView<'a, T, D> {
    fn erase(self) -> Result<AnyArg<'h>, Error> {
        if self.is_standard_layout() {
            // SAFETY: the elements are row-major from there, and borrowed for `'h`.
            return unsafe { AnyArg::host(self.as_ptr(), self.shape(), false, None) };
        }
        let copy = packed(self.iter())?;
        // SAFETY: the closure owns the copy.
        unsafe { AnyArg::host(copy.as_ptr(), self.shape(), false, Some(Box::new(move || drop(copy)))) }
    }
}

impl<'a: 'h, 'h, T: Plain, D: Dimension + 'h> Arg<'h, '_> for ArrayViewMut<'a, T, D> {
    fn erase(mut self) -> Result<AnyArg<'h>, Error> {
        let shape = self.shape().to_vec();
        if self.is_standard_layout() {
            // SAFETY: the elements are row-major from there, and borrowed exclusively for `'h`.
            return unsafe { AnyArg::host(self.as_mut_ptr(), &shape, true, None) };
        }
        let mut copy = packed(self.iter())?;
        let start = copy.as_mut_ptr();
        let unpack: Finaliser = Box::new(move || self.iter_mut().zip(copy).for_each(|(element, new)| *element = new));
        // SAFETY: the closure owns the copy.
        unsafe { AnyArg::host(start, &shape, true, Some(unpack)) }
    }
}

arguments! {
    ['a: 'h, T: Plain, S: Data<Elem = T>, D: Dimension] &'a ArrayBase<S, D> => |array| Arg::erase(array.view());
    ['a: 'h, T: Plain, S: DataMut<Elem = T>, D: Dimension] &'a mut ArrayBase<S, D> =>
        |array| Arg::erase(array.view_mut());
}
