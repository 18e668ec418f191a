//! How the lanes of a group reach memory.

use super::divergence::Divergence;
use super::shape::usual_stride;
use crate::ir::{Address, Kernel, MemoryKind, Stmt};
use crate::types::Scalar;

/// How far to look into an index for its usual stride.
const INDEX_DEPTH: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Uniform,
    Contiguous,
    /// Each lane is this many bytes after the one before.
    Strided(i64),
    /// Contiguous in most groups, which a test at run time tells.
    MostlyContiguous,
    Scattered,
}

/// An address, for a group. Local memory interleaves the lanes, so that one index for all is a contiguous access.
#[derive(Clone, Copy)]
pub struct Placement {
    pub scale: i64,
    pub offset: i64,
    /// What each lane adds to the address of the one before, apart from its index.
    pub lane_step: i64,
}

impl Placement {
    pub fn of(kernel: &Kernel, at: &Address, ty: Scalar, lanes: usize) -> Placement {
        let interleaved = lanes > 1 && matches!(kernel.memory(at.memory).kind, MemoryKind::Local(_));
        let (factor, lane_step) = if interleaved { (lanes as i64, ty.size() as i64) } else { (1, 0) };
        Placement { scale: at.scale.wrapping_mul(factor), offset: at.offset.wrapping_mul(factor), lane_step }
    }
}

impl Access {
    pub fn of(kernel: &Kernel, divergence: &Divergence, at: &Address, ty: Scalar) -> Access {
        let Placement { scale, lane_step, .. } = Placement::of(kernel, at, ty, divergence.lanes);
        let bytes =
            |stride: i64| stride.checked_mul(scale)?.checked_add(lane_step).filter(|all| all.unsigned_abs() < 1 << 40);
        let size = ty.size() as i64;
        match divergence.shape(at.index).stride().and_then(bytes) {
            Some(0) => Access::Uniform,
            Some(stride) if stride == size => Access::Contiguous,
            Some(stride) => Access::Strided(stride),
            None if scale == size
                && usual_stride(&kernel.graph, at.index, &divergence.values, INDEX_DEPTH) == Some(1) =>
            {
                Access::MostlyContiguous
            }
            None => Access::Scattered,
        }
    }

    /// That of a load, a store or an atomic operation, with the type that it moves.
    pub fn of_statement(kernel: &Kernel, divergence: &Divergence, statement: &Stmt) -> Option<(Access, Scalar)> {
        let (Stmt::Load(value, at) | Stmt::Store(at, value) | Stmt::Atomic { result: value, at, .. }) = statement
        else {
            return None;
        };
        let ty = kernel.graph.ty(*value);
        Some((Access::of(kernel, divergence, at, ty), ty))
    }

    pub fn name(self) -> &'static str {
        match self {
            Access::Uniform => "uniform",
            Access::Contiguous => "contiguous",
            Access::Strided(_) => "strided",
            Access::MostlyContiguous => "mostly contiguous",
            Access::Scattered => "scattered",
        }
    }
}

/// Whether only one worker can reach the memory, which then lies in its scratch.
pub fn is_private(kernel: &Kernel, at: &Address) -> bool {
    matches!(kernel.memory(at.memory).kind, MemoryKind::Local(_) | MemoryKind::Shared(_))
}
