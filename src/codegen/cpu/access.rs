//! How the lanes of a group reach memory.

use super::divergence::Divergence;
use super::shape::usual_stride;
use crate::ir::{Address, Kernel, MemoryKind, Stmt};
use crate::types::Scalar;

/// How far to look into an index for its usual stride.
const INDEX_DEPTH: u32 = 8;
/// The most bytes in a pixel whose channels are loaded by shuffles.
pub const INTERLEAVED: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessPattern {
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
pub struct LaneAddress {
    pub scale: i64,
    pub offset: i64,
    /// What each lane adds to the address of the one before, apart from its index.
    pub lane_step: i64,
}

impl LaneAddress {
    pub fn of(kernel: &Kernel, address: &Address, ty: Scalar, lanes: usize) -> LaneAddress {
        let interleaved = lanes > 1 && kernel.memory(address.memory).is_local();
        let (factor, lane_step) = if interleaved { (lanes as i64, ty.size() as i64) } else { (1, 0) };
        LaneAddress {
            scale: address.scale.wrapping_mul(factor),
            offset: address.offset.wrapping_mul(factor),
            lane_step,
        }
    }

    /// How many bytes apart the lanes are, for an index with this stride.
    pub fn stride(self, of_index: i64) -> Option<i64> {
        of_index.checked_mul(self.scale)?.checked_add(self.lane_step).filter(|bytes| bytes.unsigned_abs() < 1 << 40)
    }
}

impl AccessPattern {
    pub fn of(kernel: &Kernel, divergence: &Divergence, address: &Address, ty: Scalar) -> AccessPattern {
        let (lanes, size) = (LaneAddress::of(kernel, address, ty, divergence.lanes), ty.size() as i64);
        match divergence.shape(address.index).stride().and_then(|stride| lanes.stride(stride)) {
            Some(0) => AccessPattern::Uniform,
            Some(stride) if stride == size => AccessPattern::Contiguous,
            Some(stride) => AccessPattern::Strided(stride),
            None if lanes.scale == size
                && usual_stride(&kernel.graph, address.index, &divergence.values, INDEX_DEPTH) == Some(1) =>
            {
                AccessPattern::MostlyContiguous
            }
            None => AccessPattern::Scattered,
        }
    }

    /// That of a load, a store or an atomic operation, with the type that it moves.
    pub fn of_statement(kernel: &Kernel, divergence: &Divergence, statement: &Stmt) -> Option<(AccessPattern, Scalar)> {
        let (Stmt::Load(value, address) | Stmt::Store(address, value) | Stmt::Atomic { result: value, address, .. }) =
            statement
        else {
            return None;
        };
        let ty = kernel.graph.ty(*value);
        Some((AccessPattern::of(kernel, divergence, address, ty), ty))
    }

    /// How many bytes apart the lanes are, if that is so in every group.
    pub fn stride(self, ty: Scalar) -> Option<i64> {
        match self {
            AccessPattern::Uniform => Some(0),
            AccessPattern::Contiguous => Some(ty.size() as i64),
            AccessPattern::Strided(stride) => Some(stride),
            AccessPattern::MostlyContiguous | AccessPattern::Scattered => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            AccessPattern::Uniform => "uniform",
            AccessPattern::Contiguous => "contiguous",
            AccessPattern::Strided(_) => "strided",
            AccessPattern::MostlyContiguous => "mostly contiguous",
            AccessPattern::Scattered => "scattered",
        }
    }
}

/// Whether only one worker can reach the memory, which then lies in its scratch.
pub fn is_private(kernel: &Kernel, address: &Address) -> bool {
    let memory = kernel.memory(address.memory);
    memory.is_copied || matches!(memory.kind, MemoryKind::Local(_) | MemoryKind::Shared(_))
}
