//! The statements on tiles, as calls of `tiles.cu`.

use super::TilePlan;
use super::loops::OverlappedLoop;
use super::pipeline::{Pipeline, Ring};
use crate::codegen::cuda::writer::{Writer, emit};
use crate::diagnostic::{OrBug, bug};
use crate::ir::{Stmt, StmtId, Tile, TileOp};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct TileState<'k> {
    /// Whether the producer's slice is being written.
    pub is_producer: bool,
    /// The loop that is being written, if its products overlap other work.
    pub(super) current: Option<OverlappedLoop<'k>>,
    /// Statements that are written elsewhere than in their place.
    pub(super) moved: FxHashSet<StmtId>,
    /// The definitions of the forms of `wgmma` that are used, by name.
    pub functions: BTreeMap<String, String>,
}

impl<'k> Writer<'k> {
    pub(super) fn plan(&self) -> &'k TilePlan<'k> {
        self.tiles.or_bug("a kernel with a product has no plan for it")
    }

    pub fn pipeline(&self) -> Option<&'k Pipeline<'k>> {
        self.tiles?.pipeline.as_ref().ok()
    }

    pub(super) fn threads(&self) -> usize {
        self.kernel.space.threads.or_bug("a flat kernel has tiles").1
    }

    pub fn is_early(&self, statement: &Stmt) -> bool {
        self.tiles.is_some_and(|tiles| tiles.early.contains(&StmtId::of(statement)))
    }

    /// The rings that are filled and taken each time that a statement is reached, with their numbers.
    pub(super) fn rings_of(&self, statement: &Stmt) -> impl Iterator<Item = (usize, &'k Ring<'k>)> + use<'k> {
        let (rings, id) = (self.pipeline().into_iter().flat_map(|pipeline| &pipeline.rings), StmtId::of(statement));
        rings.enumerate().filter(move |(_, ring)| ring.statement == id)
    }

    pub(super) fn take_stages(&mut self, statement: &Stmt) {
        self.rings_of(statement).for_each(|(number, _)| emit!(self, "const u32 stage{number} = ring{number}.take();"));
    }

    /// Says whether a statement is to be written. The producer then fills its rings first, and the consumers take a loop's.
    pub fn prepare_for(&mut self, statement: &Stmt) -> bool {
        let (Some(pipeline), id) = (self.pipeline(), StmtId::of(statement)) else { return true };
        if !self.tile_state.is_producer {
            if statement.is_loop() {
                self.take_stages(statement);
            }
            return !self.tile_state.moved.contains(&id);
        }
        for (number, ring) in self.rings_of(statement) {
            let (first_map, mut start) = (pipeline.rings[..number].iter().map(Ring::tile_count).sum::<usize>(), 0);
            emit!(self, "ring{number}.begin_filling();");
            for (map, stored) in (first_map..).zip(&ring.tiles) {
                let Tile { shape, offset, extents, corner, .. } = *stored.tile;
                let ([rows, columns], offset) = (stored.ordered(shape), self.name(offset));
                let numbers =
                    [extents, corner].map(|pair| stored.ordered(pair).map(|value| self.name(value)).join(", "));
                emit!(
                    self,
                    "ring{number}.fetch<{rows}, {columns}>({start}, &map{map}, {offset}, {});",
                    numbers.join(", ")
                );
                start += stored.bytes(shape[stored.inner_axis]);
            }
            emit!(self, "ring{number}.advance();");
        }
        pipeline.producer.contains(&id)
    }

    /// The arguments that describe a tile's matrix and corner, with `axes` as rows and columns.
    pub(super) fn matrix(&self, tile: &Tile, axes: [usize; 2], skipped: [usize; 2]) -> String {
        let [extents, strides] =
            [tile.extents, tile.strides].map(|pair| axes.map(|axis| self.name(pair[axis])).join(", "));
        let corner = axes.map(|axis| format!("(u64){} + {}", self.name(tile.corner[axis]), skipped[axis])).join(", ");
        format!("m{} + {}, {extents}, {strides}, {corner}", tile.memory.0, self.name(tile.offset))
    }

    /// `before` is the part of the statement's list that comes before it.
    pub fn tile_operation(&mut self, statement: &'k Stmt, op: &'k TileOp, before: &[Stmt]) {
        match op {
            TileOp::Load(_) => bug!("a legal kernel has a statement for the uniformity check"),
            TileOp::Store { tile, fragment } => {
                let (ty, matrix) = (tile.element.unsigned(), self.matrix(tile, [0, 1], [0, 0]));
                emit!(self, "gk_store_tile<{ty}, {}>((const {ty}*)m{}, {matrix});", tile.shape[1] / 4, fragment.0);
            }
            TileOp::Product(_) if self.tile_state.is_producer => {}
            TileOp::Product(product) => {
                let is_zero = |earlier: &&Stmt| matches!(earlier, Stmt::Store(address, value) if address.memory == product.sums && self.kernel.graph.constant(*value) == Some(0));
                let from_zero = before.iter().filter(is_zero).count() == product.right.shape[1] / 2;
                if self.pipeline().is_some() {
                    self.product_in_pipeline(statement, product, from_zero);
                } else {
                    self.plain_product(product);
                }
            }
        }
    }
}
