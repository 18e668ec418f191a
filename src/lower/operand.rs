//! What is known of a kernel's arguments when it is compiled, and how the rest reaches it at each launch.
//!
//! A launch carries *inputs*, which are canonical scalars, and *buffers*, which are addresses. Each argument adds to
//! both in turn, as its [`Operand`] says. After the arguments, each axis of the space adds [`axis_inputs`].

use crate::check::tree::{Body, ExprId};
use std::sync::Arc;

/// A plain value with more scalars than this travels in a buffer.
pub const MAX_INPUT_SCALARS: usize = 64;
/// No extent, and no view's span in bytes, is greater.
pub const MAX_EXTENT: usize = 1 << 48;

#[derive(Clone)]
pub enum Operand {
    /// A plain value, for a parameter `T` or a read-only `&T`. Adds an input for each scalar, in order.
    Scalars,
    /// A plain value in device memory: `&T`, `&mut T`, or a large `T`. Adds a buffer.
    Buffer,
    /// A plain value that is compiled in. Adds nothing.
    Constant(Arc<[u8]>),
    /// An array or view, of the parameter's own rank. Adds a buffer, its extents, then its strides in bytes.
    View,
    /// The same, with these extents and then strides compiled in. It still adds them.
    ConstantView(Vec<usize>),
    /// Adds the extents.
    Shared,
    /// A struct, tuple or fixed array that is not plain, part by part.
    Bundle(Vec<Operand>),
    /// A closure's `str` capture, which is compiled in.
    Text(Arc<str>),
    /// The closure `id` of `body`, then each of its captures.
    Closure { body: Arc<Body>, id: ExprId, captures: Vec<Operand> },
    /// A function that is not known yet. Such a kernel is only vetted or shown, never launched.
    AnyFunction,
    /// In a fusion: an array that is the very view being written. Adds nothing.
    Target,
}

/// The inputs for a range: its start, its step and how many indices it has.
/// `None` if the step is zero, or there are more indices than an `i64` can count.
pub fn axis_inputs(start: i64, end: i64, inclusive: bool, step: i64) -> Option<[u64; 3]> {
    let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum()) + i128::from(inclusive);
    let count = match step.unsigned_abs() {
        0 => return None,
        1 => distance.max(0) as u128,
        stride => (distance.max(0) as u128).div_ceil(stride.into()),
    };
    Some([start as u64, step as u64, i64::try_from(count).ok()? as u64])
}
