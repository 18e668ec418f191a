//! Tiles, and the block operations that multiply and store them.
//!
//! A *fragment* is a matrix that is spread over the threads of a block. Each thread keeps its part in a local memory, as
//! two rows of `C` scalars: `[r, c]` is row `16 * warp + lane / 4 + 8 * r`, and column `c / 2 * 8 + lane % 4 * 2 + c % 2`.

use super::{Graph, MemoryId, Value};
use crate::types::Scalar;

/// A rectangle of `shape` elements, laid over a matrix in memory. It may stick out on any side, or miss the matrix.
///
/// A tile is only this description. What is multiplied lies in read-only memory, so a back end may fetch it at any time.
#[derive(Clone)]
pub struct Tile {
    pub memory: MemoryId,
    pub element: Scalar,
    pub shape: [usize; 2],
    /// The byte of the memory at which the matrix starts. This and the other values are `i64`s.
    pub offset: Value,
    pub extents: [Value; 2],
    /// In bytes.
    pub strides: [Value; 2],
    /// The indices in the matrix of the tile's first element.
    pub corner: [Value; 2],
}

#[derive(Clone)]
pub enum Factor {
    Tile(Tile),
    /// Its scalars have the type of the other factor's.
    Fragment(MemoryId),
}

/// Adds `left × right` to a fragment of `f32`s, rounding as `types::tensor_core` says. Tiles are zero outside their matrix.
#[derive(Clone)]
pub struct Product {
    pub left: Factor,
    pub right: Tile,
    pub sums: MemoryId,
    /// A `bool`. Where it is the constant `true`, its tiles meet what `passes::alignment` asks of them.
    pub is_aligned: Value,
}

/// All threads of a block reach one of these together, with the same values. None of them is a barrier.
#[derive(Clone)]
pub enum TileOp {
    /// Where the source makes a tile. It is for the uniformity check, and no optimised kernel has it.
    Load(Tile),
    Product(Product),
    /// Writes the elements of a fragment that lie inside the tile's matrix.
    Store {
        tile: Tile,
        fragment: MemoryId,
    },
}

impl Tile {
    pub fn values(&self) -> impl Iterator<Item = Value> + use<> {
        [self.extents, self.strides, self.corner].into_iter().flatten().chain([self.offset])
    }

    /// The axis along which the elements are known to be adjacent.
    pub fn contiguous_axis(&self, graph: &Graph) -> Option<usize> {
        self.strides.iter().rposition(|stride| graph.constant(*stride) == Some(self.element.size() as u64))
    }
}

impl Product {
    pub fn tiles(&self) -> impl Iterator<Item = &Tile> {
        let left = if let Factor::Tile(left) = &self.left { Some(left) } else { None };
        left.into_iter().chain([&self.right])
    }
}

impl TileOp {
    pub fn tiles(&self) -> impl Iterator<Item = &Tile> {
        let (one, product) = match self {
            TileOp::Load(tile) | TileOp::Store { tile, .. } => (Some(tile), None),
            TileOp::Product(product) => (None, Some(product)),
        };
        one.into_iter().chain(product.into_iter().flat_map(Product::tiles))
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        let flag = if let TileOp::Product(product) = self { Some(product.is_aligned) } else { None };
        self.tiles().flat_map(Tile::values).chain(flag)
    }

    /// The same operation on other values.
    pub fn map(&self, mut new: impl FnMut(Value) -> Value) -> TileOp {
        let mut copy = self.clone();
        let tiles = match &mut copy {
            TileOp::Load(tile) | TileOp::Store { tile, .. } => [Some(tile), None],
            TileOp::Product(Product { left, right, is_aligned, .. }) => {
                *is_aligned = new(*is_aligned);
                [if let Factor::Tile(left) = left { Some(left) } else { None }, Some(right)]
            }
        };
        for Tile { offset, extents, strides, corner, .. } in tiles.into_iter().flatten() {
            [extents, strides, corner].into_iter().flatten().chain([offset]).for_each(|value| *value = new(*value));
        }
        copy
    }

    /// The local memories that it reads.
    pub fn fragments(&self) -> impl Iterator<Item = MemoryId> + use<> {
        let fragments = match *self {
            TileOp::Load(_) => [None, None],
            TileOp::Product(Product { left: Factor::Fragment(left), sums, .. }) => [Some(left), Some(sums)],
            TileOp::Product(Product { sums: fragment, .. }) | TileOp::Store { fragment, .. } => [Some(fragment), None],
        };
        fragments.into_iter().flatten()
    }

    pub fn written(&self) -> Option<MemoryId> {
        match self {
            TileOp::Load(_) => None,
            TileOp::Product(product) => Some(product.sums),
            TileOp::Store { tile, .. } => Some(tile.memory),
        }
    }
}
