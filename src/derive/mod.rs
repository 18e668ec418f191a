//! Differentiation of raw flat kernels, in forward and in reverse mode. What it gives are raw kernels again.
//!
//! A memory whose floats vary has a **shadow** of the same layout, which holds their tangents or their adjoints.
//!
//! ```text
//! store y[i] = x[i] * x[i]    →    forward:  store y[i] = x[i] * x[i];  store dy[i] = 2 * x[i] * dx[i]
//!                                  reverse:  store dx[i] += 2 * x[i] * dy[i];  store dy[i] = 0
//! ```
//!
//! The library's own rules reach it as [`Op::Slope`](crate::ir::Op) and [`Op::Held`](crate::ir::Op).

mod activity;
mod copier;
mod errors;
mod footprint;
mod forward;
mod frames;
mod gather;
mod patterns;
mod reverse;
mod sites;
mod slopes;
mod source;
mod steps;
mod sweep;

pub use errors::DeriveError;
pub use footprint::Footprint;
pub use forward::forward;
pub use reverse::{Reverse, Sum, reverse};
pub use slopes::{Algebra, Primitive, slope};
pub use source::inline;

use crate::ir::{Kernel, Memory, Sites};
use std::sync::atomic::AtomicBool;

/// What to differentiate a kernel by.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The buffers and the inputs that vary when the kernel starts.
    pub buffers: &'a [usize],
    pub inputs: &'a [usize],
    /// The buffers whose [`Footprint`]s are stale: after a reverse if they are written, and else before it.
    pub stale: &'a [usize],
    /// Whether a gather is to be one launch, in which every point tests for its neighbours.
    pub is_brief: bool,
    /// How many inputs the kernel has. Those of a derived kernel go on from there.
    pub input_count: usize,
    pub sites: &'a Sites,
    /// How often the derived kernels may be differentiated in turn.
    pub outer_levels: usize,
    pub cancel: &'a AtomicBool,
}

impl Request<'_> {
    fn keeps_rules(&self) -> bool {
        self.outer_levels > 0
    }

    fn is_stale(&self, memory: &Memory) -> bool {
        memory.buffer().is_some_and(|buffer| self.stale.contains(&buffer))
    }

    fn varies(&self, memory: &Memory) -> bool {
        memory.buffer().is_some_and(|buffer| self.buffers.contains(&buffer))
    }
}

/// What one buffer of a derived kernel is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// This buffer of the original, as it was at the start. A reverse kernel that writes it needs a copy.
    Primal(usize),
    Shadow(usize),
    /// A packed array of scalars. The inputs from `input_count + 2 * number` are its extent and its stride.
    Extra(usize),
}

pub struct Derived {
    pub kernel: Kernel,
    /// By the number of the buffer.
    pub roles: Vec<Role>,
}
