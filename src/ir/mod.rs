//! The form in which kernels are optimised and handed to a device.
//!
//! A [`Kernel`] is monomorphic, has every call inlined, and works on scalars alone.
//!
//! **Values** are immutable, and pure ones are total: an integer division by zero gives some number, and never traps.
//! A value comes into being in one of four ways:
//! - it is a constant;
//! - it is listed in [`Kernel::parameters`], the same for the whole launch, and computed by the host ([`Prologue`]);
//! - it is an index of the [`Space`];
//! - one statement defines it, and it may be used in the rest of that statement's list, nested lists too.
//!
//! **Variables** carry values out of branches and around loops. Each thread has its own, unspecified until set.
//!
//! **Control** is structured. `Break` leaves an enclosing `Block`, and is the only way out of a `Loop`. Nothing follows
//! a `Break` or a `Fault` in its list.
//!
//! **Checks** are explicit: an `If` whose first arm ends in a `Fault`. Every access that a thread reaches is in range.
//! Two memories never overlap if either is writable.
//!
//! Lowering gives a *raw* kernel, which `debug` runs. [`Plan`] optimises it for the [`Facts`] of a launch, and
//! [`legalise`] gives the [`Legal`] kernel that a code generator takes.

mod address;
mod builder;
mod copy;
mod facts;
mod form;
mod graph;
mod interval;
mod passes;
mod plan;
mod print;
mod prologue;
mod prove;
mod report;
mod schedule;
mod statement;
mod uniformity;
mod verify;

pub use builder::{Builder, Effects};
pub use copy::{Renaming, Rewrite, copy_statement, copy_value};
pub use facts::{Facts, LONG_AXIS, watch_inputs};
pub use form::Form;
pub use graph::{Graph, Op, Value};
pub use interval::Interval;
pub use passes::{legalise, promote_locals, remove_index_checks};
pub use plan::Plan;
pub use prologue::Prologue;
pub use prove::Given;
pub use report::{Shown, Site, SiteId, Sites};
pub use statement::{Address, For, Label, Report, Scope, Stmt, Var, each_statement};
pub use uniformity::check_uniformity;
pub use verify::Legal;

use crate::types::Scalar;
use std::sync::Arc;

pub const WARP: usize = 32;
/// Sums of a few numbers up to this size are still cheap to reason about, and each fits an `i32`.
pub const SMALL: i128 = 1 << 30;

#[derive(Clone)]
pub struct Kernel {
    pub graph: Graph,
    pub variables: Vec<Scalar>,
    pub memories: Vec<Memory>,
    pub space: Space,
    /// What the body uses of the values that the host computes.
    pub parameters: Vec<Value>,
    pub body: Vec<Stmt>,
    pub sites: Arc<Sites>,
    /// Empty but in a raw kernel.
    watched: facts::Watched,
}

/// The points of a flat kernel, or the blocks and threads of a block kernel.
#[derive(Clone, Default)]
pub struct Space {
    /// The last varies fastest.
    pub axes: Vec<Axis>,
    /// A thread's number in its block, and how many there are. `None` for a flat kernel.
    pub threads: Option<(Value, usize)>,
    /// Of a raw kernel: the indices as the source sees them.
    pub point: Vec<Value>,
}

/// `index` runs from 0 up to `count`, which the host computes and is at least 1.
#[derive(Clone, Copy)]
pub struct Axis {
    pub index: Value,
    /// Always an `i64`, while `index` may have been narrowed to an `i32`.
    pub count: Value,
    /// The same number as `count`, in terms that relate it to the extents.
    pub limit: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemoryId(pub u32);

#[derive(Clone)]
pub struct Memory {
    pub name: Arc<str>,
    pub kind: MemoryKind,
    pub writable: bool,
    /// What its address is known to be a multiple of.
    pub align: usize,
    /// The size of what the source calls an element.
    pub element_size: usize,
    pub element_align: usize,
    /// Whether it spans at most [`SMALL`] times its element's alignment.
    pub small: bool,
    /// The bytes in a row of a view whose last extent is a constant, as that of `&[f32; n, 3]` is.
    pub row_size: Option<u64>,
}

#[derive(Clone)]
pub enum MemoryKind {
    /// The launch's buffer of this number. `view` is `None` for one borrowed value.
    Global {
        buffer: usize,
        view: Option<ViewInputs>,
    },
    /// One for each block, zero when it starts.
    Shared(SharedSize),
    /// This many bytes for each thread, unspecified until stored.
    Local(usize),
    Constant(Arc<[u8]>),
}

/// The inputs from `first` on are a view's extents, then its strides in bytes.
#[derive(Clone, Copy)]
pub struct ViewInputs {
    pub first: usize,
    pub rank: usize,
}

#[derive(Clone, Copy)]
pub enum SharedSize {
    Fixed(usize),
    /// The product of the element's size and these extents, which are inputs.
    Launch(ViewInputs),
}

impl Kernel {
    pub fn memory(&self, id: MemoryId) -> &Memory {
        &self.memories[id.0 as usize]
    }

    /// Whether any statement, at any depth, is one that `wanted` accepts.
    pub fn contains(&self, wanted: impl Fn(&Stmt) -> bool) -> bool {
        self.body.iter().any(|statement| statement.contains(&wanted))
    }

    /// Where each shared memory lies in a block's area.
    pub fn shared_layout(&self) -> SharedLayout {
        let mut layout = SharedLayout::default();
        for (id, memory) in (0..).map(MemoryId).zip(&self.memories) {
            match memory.kind {
                MemoryKind::Shared(SharedSize::Fixed(bytes)) => {
                    layout.fixed.push((id, layout.fixed_bytes));
                    layout.fixed_bytes += bytes.next_multiple_of(SharedLayout::ALIGN);
                }
                MemoryKind::Shared(SharedSize::Launch(extents)) => {
                    layout.sized.push((id, extents, memory.element_size))
                }
                _ => {}
            }
        }
        layout
    }
}

/// The fixed shared memories come first, then those sized at the launch.
#[derive(Clone, Default)]
pub struct SharedLayout {
    /// Each with its offset.
    pub fixed: Vec<(MemoryId, usize)>,
    pub fixed_bytes: usize,
    pub sized: Vec<(MemoryId, ViewInputs, usize)>,
}

impl SharedLayout {
    pub const ALIGN: usize = 16;

    /// Tells `place` the offset of each of `sized` in turn, and gives the size of the whole, if within `limit`.
    pub fn place(
        &self,
        inputs: &[u64],
        limit: usize,
        mut place: impl FnMut(usize),
    ) -> crate::diagnostic::Result<usize> {
        let mut total = self.fixed_bytes as u128;
        for (_, extents, element_size) in &self.sized {
            place(total as usize);
            let extents = &inputs[extents.first..extents.first + extents.rank];
            let bytes = extents.iter().fold(*element_size as u64, |bytes, extent| bytes.saturating_mul(*extent));
            total += u128::from(bytes).next_multiple_of(Self::ALIGN as u128);
        }
        if total > limit as u128 {
            let message = format!("this kernel asks for {total} bytes of shared memory, and a block may have {limit}");
            return Err(crate::diagnostic::Diagnostic::fault(message));
        }
        Ok(total as usize)
    }
}
