//! The intermediate representation (IR), in which kernels are optimised and handed to a device.
//!
//! A [`Kernel`] is an SPMD program: its body runs once for each point of its [`Space`], or for each thread of each
//! block, in no particular order. It is monomorphic, has every call inlined, and works on scalars alone.
//!
//! **Values** are in SSA form, and are numbered so that equal pure operations are one value. Pure operations are total:
//! an integer division by zero gives some number and never traps, so any of them may be moved or speculated. A value is
//! - a constant; or
//! - one of [`Kernel::parameters`], which the host computes once for a launch (see [`Prologue`]); or
//! - an index of the space; or
//! - the result of one statement, and may then be used in the rest of that statement's list, nested lists included.
//!
//! **Variables** take the place of phi nodes: they carry values out of branches and around loops. Each thread has its
//! own, and one that has not been set holds an unspecified value.
//!
//! **Control flow** is structured. `Break` leaves an enclosing `Block`, and is the only way out of a `Loop`.
//!
//! **Memory** is a set of separate memories, addressed in bytes. Two never overlap if either is writable. Accesses do
//! not check anything. A check is an `If` whose first arm ends in a `Fault`, and the checks ahead of an access keep it
//! in range for every thread that reaches it.
//!
//! Lowering gives a *raw* kernel, which `debug` runs. A [`Plan`] optimises it for a launch's [`SpecialisationKey`], and
//! [`legalise`] gives the [`Legal`] kernel that a code generator takes. `verify.rs` lists the invariants of each.

mod address;
mod affine;
mod builder;
mod copy;
mod errors;
mod graph;
mod interval;
mod liveness;
mod passes;
mod persistent;
mod plan;
mod print;
mod prologue;
mod prove;
mod report;
mod schedule;
mod specialisation;
mod statement;
mod tiles;
mod uniformity;
mod verify;
mod zeroing;

pub use affine::gcd;
pub use builder::{Builder, Effects};
use copy::Copier;
pub use copy::{CopyMap, Rewrite, copy_value};
pub use graph::{Graph, Op, Stage, Value};
pub use interval::Interval;
pub use liveness::{Live, VarSet, live_variables, remove_dead_code};
pub use passes::{
    Batches, LONGEST_RUN, MAX_Y, Nest, Order, POINTS_FOR_ROWS, POINTS_FOR_TILES, Tally, Tiling, batch_flat,
    find_tallies, legalise, promote_locals, remove_index_checks, reshape_for_cpu, reshape_for_gpu,
};
pub use plan::{Plan, optimise_unspecialised};
pub use prologue::Prologue;
pub use report::*;
pub use specialisation::{LONG_AXIS, SpecialisationKey, watch_inputs};
pub use statement::{
    Address, For, Label, Report, Scope, Stmt, StmtId, Var, count_statements, each_statement, retain_statements,
};
pub use tiles::{Factor, Product, Tile, TileOp};
pub use uniformity::check_uniformity;
pub use verify::Legal;
pub use zeroing::to_be_zeroed;

use crate::diagnostic::{Result, Span};
use crate::types::arithmetic::Atomic;
use crate::types::{Scalar, Type};
use affine::Affine;
use copy::copy_statement;
use errors::LimitError;
use persistent::PersistentVec;
use prove::Available;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::Arc;

pub const WARP: usize = 32;
/// No extent, and no view's span in bytes, is greater.
pub const MAX_EXTENT: usize = 1 << 48;
/// The bytes of the widest access to memory.
pub const WIDEST: usize = 16;
/// The most threads in a block of a flat kernel, on a GPU.
pub const FLAT_BLOCK: u32 = 256;
/// The greatest number that counts as small. It fits an `i32`, and products of two cannot wrap an `i64`.
pub const SMALL: i128 = 1 << 30;

#[derive(Clone)]
pub struct Kernel {
    pub graph: Graph,
    pub variables: Vec<Scalar>,
    pub memories: Vec<Memory>,
    pub space: Space,
    /// The launch invariants that the body uses. The host computes them.
    pub parameters: Vec<Value>,
    pub body: Vec<Stmt>,
    pub sites: Arc<Sites>,
    /// What the specialisation key of a raw kernel asks about. Other kernels leave it empty.
    key_layout: specialisation::KeyLayout,
}

/// The reverse step that a call of `with_gradient` gives, as a kernel with no space. Its buffers are numbered as the
/// caller's memories are.
pub struct Step {
    pub kernel: Kernel,
    /// The buffer and the type of the result's adjoint, which it reads, and of the argument's, which it writes.
    pub adjoints: [(usize, Type); 2],
    /// The memories that either function captures.
    pub captured: Vec<MemoryId>,
    pub span: Span,
}

/// The points of a flat kernel, or the blocks and threads of a block kernel.
#[derive(Clone, Default)]
pub struct Space {
    /// The last axis varies fastest.
    pub axes: Vec<Axis>,
    /// A thread's number in its block, and how many there are. `None` for a flat kernel.
    pub threads: Option<(Value, usize)>,
    /// The indices as the source sees them. Only a raw kernel has them.
    pub point: Vec<Value>,
}

/// `index` runs from 0 up to `count`, which the host computes and is at least 1.
#[derive(Clone, Copy)]
pub struct Axis {
    pub index: Value,
    /// This is always an `i64`, even where `index` has been narrowed to an `i32`.
    pub count: Value,
    /// The same number as `count`, but computed from the extents, so that the prover can relate the two.
    pub limit: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MemoryId(pub u32);

#[derive(Clone)]
pub struct Memory {
    pub name: Arc<str>,
    pub kind: MemoryKind,
    pub writable: bool,
    /// Its address is known to be a multiple of this.
    pub align: usize,
    /// What the source calls an element.
    pub element: Type,
    pub element_size: usize,
    pub element_align: usize,
    /// Whether it spans at most [`SMALL`] times its element's alignment.
    pub small: bool,
    /// The bytes in a row of a view whose last extent is a constant, as that of `&[f32; n, 3]` is, or in a
    /// borrowed value.
    pub row_size: Option<u64>,
    /// Whether it is a [`Tally`] of which each CPU thread has a copy.
    pub is_copied: bool,
}

#[derive(Clone)]
pub enum MemoryKind {
    /// The launch's buffer of this number. `view` is `None` for one borrowed value.
    Global {
        buffer: usize,
        view: Option<ViewInputs>,
    },
    /// Each block has its own, which is zero when the block starts.
    Shared(SharedSize),
    /// Each thread has this many bytes, which are unspecified until it stores to them.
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

impl MemoryId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Memory {
    /// One that holds values of type `element`.
    pub fn new(name: &Arc<str>, kind: MemoryKind, element: &Type, writable: bool) -> Memory {
        let (align, small) = match kind {
            MemoryKind::Global { view, .. } => (element.align(), view.is_none()),
            MemoryKind::Shared(_) | MemoryKind::Local(_) | MemoryKind::Constant(_) => (WIDEST, true),
        };
        let (name, element_size, element_align) = (name.clone(), element.size(), element.align());
        let element = element.clone();
        Memory {
            name,
            kind,
            writable,
            align,
            element,
            element_size,
            element_align,
            small,
            row_size: None,
            is_copied: false,
        }
    }

    pub fn is_global(&self) -> bool {
        matches!(self.kind, MemoryKind::Global { .. })
    }

    /// The number of its buffer in a launch, if it is global.
    pub fn buffer(&self) -> Option<usize> {
        if let MemoryKind::Global { buffer, .. } = self.kind { Some(buffer) } else { None }
    }

    /// Whether it is an array or view that the launch is given.
    pub fn is_view(&self) -> bool {
        matches!(self.kind, MemoryKind::Global { view: Some(_), .. })
    }

    pub fn is_local(&self) -> bool {
        matches!(self.kind, MemoryKind::Local(_))
    }

    /// The bytes that each thread needs for it.
    pub fn local_bytes(&self) -> usize {
        if let MemoryKind::Local(bytes) = self.kind { bytes } else { 0 }
    }
}

impl Kernel {
    pub fn memory(&self, id: MemoryId) -> &Memory {
        &self.memories[id.index()]
    }

    pub fn accessed_memories(&self) -> BTreeSet<MemoryId> {
        let mut accessed = BTreeSet::new();
        each_statement(&self.body, &mut |statement| accessed.extend(statement.memories()));
        accessed
    }

    pub fn written_memories(&self) -> BTreeSet<MemoryId> {
        let mut written = BTreeSet::new();
        each_statement(&self.body, &mut |statement| {
            if !matches!(statement, Stmt::Atomic { op: Atomic::Load, .. }) {
                written.extend(statement.memory_effects().0);
            }
        });
        written
    }

    /// What the host computes for a launch: the count of each axis, and then the parameters.
    pub fn host_values(&self) -> Vec<Value> {
        self.space.axes.iter().map(|axis| axis.count).chain(self.parameters.iter().copied()).collect()
    }

    pub fn is_axis_index(&self, value: Value) -> bool {
        self.space.axes.iter().any(|axis| axis.index == value)
    }

    /// Whether a value follows from the point alone.
    pub fn is_positional(&self, value: Value) -> bool {
        self.graph.needed_for(&[value]).into_iter().all(|it| self.graph.op(it) != Op::Bound || self.is_axis_index(it))
    }

    /// Whether any statement, at any depth, is one that `wanted` accepts.
    pub fn contains(&self, wanted: impl Fn(&Stmt) -> bool) -> bool {
        self.body.iter().any(|statement| statement.contains(&wanted))
    }

    /// The values that follow from a thread's number alone, each with its bits in the first `threads` threads.
    pub fn thread_tables(&self, threads: usize) -> FxHashMap<Value, Vec<u64>> {
        let mut tables =
            FxHashMap::from_iter(self.space.threads.map(|(thread, _)| (thread, Vec::from_iter(0..threads as u64))));
        each_statement(&self.body, &mut |statement| {
            let (graph, &Stmt::Let(value)) = (&self.graph, statement) else { return };
            let is_known = |operand: Value| graph.constant(operand).is_some() || tables.contains_key(&operand);
            if graph.op(value).is_computable() && graph.op(value).operands().all(is_known) {
                let bits =
                    |thread: usize, operand: Value| graph.constant(operand).unwrap_or_else(|| tables[&operand][thread]);
                let table = (0..threads).map(|thread| graph.evaluate(value, |operand| bits(thread, operand))).collect();
                tables.insert(value, table);
            }
        });
        tables
    }

    pub fn may_fault(&self) -> bool {
        self.contains(|statement| statement.fault(&self.sites).is_some())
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
                MemoryKind::Global { .. } | MemoryKind::Local(_) | MemoryKind::Constant(_) => {}
            }
        }
        layout
    }
}

/// The fixed shared memories come first, then those sized at the launch.
#[derive(Clone, Default)]
pub struct SharedLayout {
    /// Each fixed memory, with its offset.
    pub fixed: Vec<(MemoryId, usize)>,
    pub fixed_bytes: usize,
    /// Each memory that is sized at the launch, with its extents and the size of its element.
    pub sized: Vec<(MemoryId, ViewInputs, usize)>,
}

impl SharedLayout {
    pub const ALIGN: usize = 16;

    /// The same, with so many bytes of something else at the start.
    pub fn after(mut self, bytes: usize) -> SharedLayout {
        self.fixed.iter_mut().map(|(_, start)| start).chain([&mut self.fixed_bytes]).for_each(|start| *start += bytes);
        self
    }

    /// Calls `place` with the offset of each memory in `sized`, and returns the size of the whole area.
    pub fn place(&self, inputs: &[u64], limit: usize, mut place: impl FnMut(usize)) -> Result<usize> {
        let mut total = self.fixed_bytes as u128;
        for (_, extents, element_size) in &self.sized {
            place(total as usize);
            let extents = &inputs[extents.first..extents.first + extents.rank];
            let bytes = extents.iter().fold(*element_size as u64, |bytes, extent| bytes.saturating_mul(*extent));
            total += u128::from(bytes).next_multiple_of(Self::ALIGN as u128);
        }
        if total > limit as u128 {
            return Err(LimitError::SharedMemory { bytes: total, limit }.into());
        }
        Ok(total as usize)
    }
}
