//! One product of tiles, as calls of `tiles.cu`.

use super::pipeline::Ring;
use super::wgmma::Wgmma;
use super::{PANEL, STEP, Stored, TensorCores, WARPGROUP};
use crate::codegen::cuda::writer::{Writer, emit};
use crate::diagnostic::OrBug;
use crate::ir::{Factor, Product, Tile, WARP};
use crate::types::Scalar;
use std::ops::Range;

impl<'k> Writer<'k> {
    pub(super) fn pin_sums(&mut self, product: &Product) {
        emit!(self, "gk_pin<{}>((f32*)m{});", product.right.shape[1] / 2, product.sums.0);
    }

    pub(super) fn await_sums(&mut self, product: &Product, left_running: usize) {
        emit!(self, "gk_await_products<{left_running}>();");
        self.pin_sums(product);
    }

    /// If the left factor is a fragment, declares the registers that hold so much of its inner extent.
    pub(super) fn declare_left(&mut self, product: &Product, depth: usize) {
        if let Factor::Fragment(left) = product.left {
            emit!(self, "u32 a{}[{}];", left.0, depth / 4);
        }
    }

    pub(super) fn pack_left(&mut self, product: &Product, part: Range<usize>) {
        let Factor::Fragment(left) = product.left else { return };
        let (left, width, first, steps) = (left.0, product.right.shape[0] / 4, part.start / STEP, part.len() / STEP);
        let pack = format!("gk_step_of<{width}>(a{left} + 4 * step, (const u16*)m{left}, {first} + step)");
        emit!(self, "GK_UNROLL for (int step = 0; step < {steps}; step++) {pack};");
        emit!(self, "gk_pin<{}>(a{left});", 4 * steps);
    }

    /// Starts a product whose tiles are in the stages that have been taken.
    pub(super) fn start_from_stages(&mut self, product: &'k Product, from_zero: bool) {
        let rings = &self.pipeline().or_bug("a product has stages and no pipeline").rings;
        let place = |stored: &Stored| {
            let in_ring = |(number, ring): (usize, &Ring)| {
                let position = ring.tiles.iter().position(|other| std::ptr::eq(other.tile, stored.tile))?;
                let start: usize = ring.tiles[..position].iter().map(|it| it.bytes(it.tile.shape[it.inner_axis])).sum();
                Some(format!("stage{number} + {start}"))
            };
            rings.iter().enumerate().find_map(in_ring).or_bug("a tile is in no ring")
        };
        let places: Vec<String> = Stored::all(&self.kernel.graph, product).iter().map(place).collect();
        self.wgmma_steps(product, &places, product.right.shape[0], from_zero);
    }

    pub(super) fn plain_product(&mut self, product: &'k Product) {
        let (stored, threads) = (Stored::all(&self.kernel.graph, product), self.threads());
        let starts = [0, stored[0].bytes(PANEL)];
        for first in (0..product.right.shape[0]).step_by(PANEL) {
            self.line("__syncthreads();");
            for (stored, start) in stored.iter().zip(starts) {
                let (mut shape, mut skipped) = (stored.tile.shape, [0, 0]);
                (shape[stored.inner_axis], skipped[stored.inner_axis]) = (PANEL, first);
                let ([rows, columns], matrix) = (stored.ordered(shape), self.matrix(stored.tile, stored.axes, skipped));
                emit!(self, "gk_copy<{rows}, {columns}, {threads}>(area + {start}, {matrix});");
            }
            self.line("gk_await_copies();");
            if self.plan().instructions == TensorCores::Wgmma {
                let places: Vec<String> =
                    starts[..stored.len()].iter().map(|start| format!("tiles + {start}")).collect();
                self.line("{");
                self.declare_left(product, PANEL);
                self.pack_left(product, first..first + PANEL);
                self.pin_sums(product);
                self.wgmma_steps(product, &places, PANEL, false);
                self.await_sums(product, 0);
                self.line("}");
                continue;
            }
            let (right, sums) = (stored[stored.len() - 1], product.sums.0);
            emit!(self, "GK_UNROLL for (int step = 0; step < {}; step++) {{", PANEL / STEP);
            self.line("u32 a[4];");
            match product.left {
                Factor::Tile(_) => {
                    emit!(self, "gk_step_of_tile<{}, {}>(a, area, step);", stored[0].is_k_major(), threads / 2)
                }
                Factor::Fragment(left) => {
                    emit!(
                        self,
                        "gk_step_of<{}>(a, (const u16*)m{}, {} + step);",
                        right.tile.shape[0] / 4,
                        left.0,
                        first / STEP
                    )
                }
            }
            let form =
                format!("{}, {}, {}", right.tile.element == Scalar::BF16, right.is_k_major(), right.outer_extent());
            emit!(self, "gk_mma<{form}>((f32*)m{sums}, a, area + {}, step);", starts[stored.len() - 1]);
            self.line("}");
        }
    }

    /// Starts to multiply so much of the inner extent, which is all that the tiles at `places` hold.
    fn wgmma_steps(&mut self, product: &'k Product, places: &[String], depth: usize, from_zero: bool) {
        let (stored, steps) = (Stored::all(&self.kernel.graph, product), depth / STEP);
        let descriptor = |side: usize, first: &str, step: usize| {
            let (is_k_major, extent) = (stored[side].is_k_major(), stored[side].outer_extent());
            format!("gk_descriptor<{is_k_major}, {extent}, {depth}>({}, {first}, {step})", places[side])
        };
        self.line("gk_begin_products();");
        let right = stored.len() - 1;
        for step in 0..steps {
            let k_major = ((right == 1).then(|| stored[0].is_k_major()), stored[right].is_k_major());
            let Tile { element, shape: [_, columns], .. } = product.right;
            let form = Wgmma { element, columns, k_major, overwrites: from_zero && step == 0 };
            let rows = format!("warp / {} * {}", WARPGROUP / WARP, WARPGROUP / 2);
            let left = match product.left {
                Factor::Tile(_) => descriptor(0, &rows, step),
                Factor::Fragment(left) => format!("a{} + {}", left.0, 4 * step),
            };
            emit!(self, "{}((f32*)m{}, {left}, {});", form.name(), product.sums.0, descriptor(right, "0", step));
            self.tile_state.functions.entry(form.name()).or_insert_with(|| format!("{form}\n"));
        }
        self.line("gk_commit_products();");
    }
}
