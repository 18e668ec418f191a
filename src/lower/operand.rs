//! What is known of a kernel's arguments when it is compiled, and how the rest reaches it at each launch.
//!
//! A launch carries *inputs*, which are canonical scalars, and *buffers*, which are addresses. Each argument adds to
//! both in turn, as its [`Operand`] says. After the arguments, each axis of the space adds its start, its step and
//! how many indices it has.

use crate::check::tree::{Body, ExprId};
use std::sync::Arc;

/// A plain value with more scalars than this travels in a buffer.
pub const MAX_INPUT_SCALARS: usize = 64;

/// Sets of a view's axes, with a bit for each.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Turns {
    pub flipped: u8,
    /// Their stride is 0.
    pub repeated: u8,
}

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
    /// A view that is added as it lies in memory, from its lowest byte and with no negative stride. The kernel turns it,
    /// as if the source had said `a[n - 1 - i]`, so no pass has to know of such strides.
    Turned(Turns, Box<Operand>),
    /// Adds the extents.
    Shared,
    /// A struct, tuple or fixed array that is not plain, part by part.
    Bundle(Vec<Operand>),
    /// A closure's `str` capture, which is compiled in.
    Text(Arc<str>),
    /// The closure `id` of `body`, then each of its captures.
    Closure { body: Arc<Body>, id: ExprId, captures: Vec<Operand> },
    /// A function that is not known yet. Such a kernel is only validated, never launched.
    AnyFunction,
    /// In a fusion: an array that is the very view being written. Adds nothing.
    Target,
}
