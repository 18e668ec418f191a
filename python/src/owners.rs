//! Gives memory back to its Python owners.

use pyo3::Python;
use std::cell::RefCell;

type Release = Box<dyn FnOnce()>;

thread_local!(static WAITING: RefCell<Option<Vec<Release>>> = const { RefCell::new(None) });

/// Calls `release` with the GIL, unless Python has ended. An owner may hold an array of gk's that has an owner, and so
/// on for ever, so what one release leads to waits for it to return, and takes no stack.
pub fn release(release: impl FnOnce() + 'static) {
    let mut next: Option<Release> = Some(Box::new(release));
    // A thread that is ending has no list.
    _ = WAITING.try_with(|waiting| match &mut *waiting.borrow_mut() {
        Some(later) => later.extend(next.take()),
        idle => *idle = Some(Vec::new()),
    });
    if next.is_some() {
        Python::try_attach(|_| {
            while let Some(release) = next {
                release();
                next = WAITING.try_with(|waiting| waiting.borrow_mut().as_mut()?.pop()).ok().flatten();
            }
        });
        _ = WAITING.try_with(RefCell::take);
    }
}
