//! The library's product of float matrices. It is Rust, because Cranelift has no vectors wider than 128 bits.
//!
//! Threads share out blocks of the result. A block's sums stay in the scratch while it goes up the inner index, so the
//! order of additions depends neither on the blocks nor on the vectors.

mod chains;
#[cfg(test)]
mod tests;

use super::DefaultFloatMode;
use super::pool::Pool;
use super::schedule::{Pace, Work};
use super::scratch::Scratch;
use crate::device::tiles::Window;
use crate::device::{Budget, Code, Launch};
use crate::diagnostic::{Cancellation, Diagnostic, OrBug, Result, bug};
use crate::types::tensor_core::{self, SIDE, Source};
use crate::types::{Scalar, Vectors, cast};
use chains::{COLUMN_ROWS, FEW_ROWS, Float, PASS_BYTES, ROWS};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// The most rows and columns in a block that is packed.
const BLOCK: [usize; 2] = [64 * ROWS, 256];
/// The bytes of sums in a block of a few rows, which stay in the L1 cache.
const STREAMED_BYTES: usize = 16 << 10;
/// A block of a single column takes more rows only if they are shorter than this.
const COLUMN_TERMS: usize = 2048;
/// Blocks are halved to give each thread some, until their sides are shorter than this.
const HALVED_SIDE: usize = 128;
/// Less scratch than this is like a stack frame, and does not count against the limit on memory.
const SMALL_SCRATCH: usize = 64 << 10;

/// Its arguments are the views `a`, `b` and `c` of the library's `_multiply_floats`, and then its `part` and `is_column`.
pub struct Matmul {
    /// That of `a` and `b`.
    pub factor: Scalar,
    pub result: Scalar,
    pub vectors: Vectors,
    pub pool: Arc<Pool>,
    pub budget: Arc<Budget>,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    TensorCore,
    ByColumn,
    ByRows,
    ByPanels,
}

struct Run<'a> {
    code: &'a Matmul,
    launch: &'a Launch<'a>,
    method: Method,
    /// The extents of `a`, `b` and `c`, and their strides.
    views: [[[u64; 3]; 2]; 3],
    part: usize,
    block: [usize; 2],
    /// How many blocks there are, down and across.
    blocks: [usize; 2],
    /// The length of a row of sums, and how many sums and packed factors the scratch holds.
    pitch: usize,
    scratch: [usize; 2],
    failure: Mutex<Option<Diagnostic>>,
}

impl Matmul {
    fn sum(&self) -> Scalar {
        if self.factor.is_half() { Scalar::F32 } else { self.factor }
    }

    /// The shape of a block of a result of this shape.
    fn block(&self, method: Method, [count, m, n]: [usize; 3], part: usize, panel: usize) -> [usize; 2] {
        let mut block = match method {
            Method::TensorCore => return [SIDE; 2],
            Method::ByColumn => return [COLUMN_ROWS * (COLUMN_TERMS / part).clamp(1, 8), 1],
            Method::ByRows => [m, n.min(STREAMED_BYTES / self.sum().size() / m)],
            Method::ByPanels => [m.min(BLOCK[0]), n.min(BLOCK[1])],
        };
        while let longer = usize::from(block[1] > block[0])
            && block[longer] >= HALVED_SIDE
            && count * m.div_ceil(block[0]) * n.div_ceil(block[1]) < 4 * (self.pool.threads() - 1)
        {
            block[longer] = block[longer].div_ceil(2);
        }
        let evened = |extent: usize, side: usize| extent.div_ceil(extent.div_ceil(side));
        [evened(m, block[0]).next_multiple_of(ROWS), evened(n, block[1]).next_multiple_of(panel)]
    }
}

impl Code for Matmul {
    unsafe fn launch(&self, launch: &Launch) -> Result<()> {
        let _mode = DefaultFloatMode::enter();
        let (views, scalars) = launch.inputs.as_chunks::<3>();
        let views: [[[u64; 3]; 2]; 3] = views.as_chunks().0.try_into().ok().or_bug("a product lacks its three views");
        let [[[_, _, k], _], [_, b_strides], [shape, _]] = views;
        let (shape @ [count, m, n], part) = (shape.map(|extent| extent as usize), scalars[0].min(k) as usize);
        let size = self.sum().size();
        let method = match () {
            () if self.factor.is_half() => Method::TensorCore,
            () if scalars[1] != 0 => Method::ByColumn,
            () if m <= FEW_ROWS && b_strides[2] == size as u64 => Method::ByRows,
            () => Method::ByPanels,
        };
        let block @ [rows, pitch] = self.block(method, shape, part, chains::panel_bytes(self.vectors) / size);
        let scratch = [rows * pitch, if method == Method::ByPanels { part.min(PASS_BYTES / size) * pitch } else { 0 }];
        let blocks = [m.div_ceil(rows), n.div_ceil(pitch)];
        let (grains, bytes) = (count * blocks[0] * blocks[1], (scratch[0] + scratch[1]) * size);
        let charge = if bytes < SMALL_SCRATCH { 0 } else { bytes * grains.min(self.pool.threads()) };
        let _scratch = self.budget.reserve(charge).map_err(|error| error.at(launch.origin))?;
        let failure = Mutex::new(None);
        let run = Run { code: self, launch, method, views, part, block, blocks, pitch, scratch, failure };
        let nanos_per_term = if method == Method::ByPanels { 0.03 } else { 0.1 };
        Pace::fixed((rows.min(m) * pitch) as f64 * part as f64 * nanos_per_term).run(&self.pool, grains as u64, &run);
        run.failure.into_inner().map_or(Ok(()), |error| Err(error.at(launch.origin)))
    }

    fn describe(&self) -> Vec<(&'static str, String)> {
        vec![("vectors", format!("{} bytes", self.vectors.bytes()))]
    }
}

impl Run<'_> {
    /// The parts of `a`, `b` and `c` that belong to a block.
    fn windows(&self, grain: usize) -> [Window; 3] {
        let ([batches, m, k], [count, _, n]) = (self.views[0][0], self.views[2][0]);
        let span = |number: usize, len: usize, end: u64| (number * len) as u64..end.min(((number + 1) * len) as u64);
        // The parts of some rows of `a` follow each other, so that the processor goes on prefetching those rows.
        let (parts, above) = ((count / batches) as usize, grain / self.blocks[1]);
        let (batch, part) = (above / parts / self.blocks[0], above % parts);
        let rows = span(above / parts % self.blocks[0], self.block[0], m);
        let (inner, columns) = (span(part, self.part, k), span(grain % self.blocks[1], self.block[1], n));
        let window = |view: usize, matrix: usize, rows: &Range<u64>, columns: &Range<u64>| {
            let [apart, down, across] = self.views[view][1];
            Window {
                start: self.launch.buffers[view] + matrix as u64 * apart + rows.start * down + columns.start * across,
                extents: [rows.end - rows.start, columns.end - columns.start],
                strides: [down, across],
                corner: [0; 2],
            }
        };
        let matrix = batch * parts + part;
        [window(0, batch, &rows, &inner), window(1, batch, &inner, &columns), window(2, matrix, &rows, &columns)]
    }

    /// Computes a block with sums of type `S`. `add` takes in some inner indices, given the sums and room for packing.
    fn block<S: Float>(
        &self,
        scratch: &mut Scratch,
        grain: u64,
        add: impl Fn(&[Window; 2], Range<usize>, &mut [S], &mut [S]),
    ) -> Result<()> {
        let [a, b, c] = self.windows(grain as usize);
        // SAFETY: the scratch is aligned, has this size and is this thread's own, and any bits are a float.
        let all = unsafe { std::slice::from_raw_parts_mut(scratch.start().cast::<S>(), self.scratch.iter().sum()) };
        let (sums, packed) = all.split_at_mut(self.scratch[0]);
        sums.fill(S::default());
        let depth = a.extents[1] as usize;
        let pass = if self.method == Method::ByColumn { depth } else { PASS_BYTES / size_of::<S>() };
        for first in (0..depth).step_by(pass) {
            if self.launch.observer.cancel.load(Ordering::Relaxed) {
                return Err(Cancellation::Interrupted.into());
            }
            add(&[a, b], first..depth.min(first + pass), sums, packed);
        }
        let (from, to) = (self.code.sum(), self.code.result);
        for (row, sums) in (0..c.extents[0]).zip(sums.chunks_exact(self.pitch)) {
            let (start, sums) = (c.start + row * c.strides[0], &sums[..c.extents[1] as usize]);
            if from == to && c.strides[1] == size_of::<S>() as u64 {
                // SAFETY: this is a row of the block, which no other thread has, in a view that is writable.
                unsafe { std::ptr::copy_nonoverlapping(sums.as_ptr(), start as *mut S, sums.len()) };
                continue;
            }
            for (column, sum) in (0..).zip(sums) {
                // SAFETY: as above, for one element.
                let place = unsafe { std::slice::from_raw_parts_mut((start + column * c.strides[1]) as _, to.size()) };
                to.write(cast(from, to, sum.bits()), place);
            }
        }
        Ok(())
    }

    fn block_of_floats<T: Float>(&self, scratch: &mut Scratch, grain: u64) -> Result<()> {
        let (vectors, pitch) = (self.code.vectors, self.pitch);
        // SAFETY: the windows are parts of the launch's views, and the method was chosen by their strides.
        self.block::<T>(scratch, grain, |factors, inner, sums, packed| unsafe {
            match self.method {
                Method::ByColumn => chains::by_column(vectors, factors, sums),
                Method::ByRows => chains::add_by_rows(vectors, factors, inner, pitch, sums),
                Method::ByPanels => chains::add_by_panels(vectors, factors, inner, pitch, sums, packed),
                Method::TensorCore => bug!("a tensor core is to multiply wide floats"),
            }
        })
    }

    fn block_of_halves(&self, scratch: &mut Scratch, grain: u64) -> Result<()> {
        self.block::<f32>(scratch, grain, |[a, b], inner, sums, _| {
            // SAFETY: the windows are parts of the launch's views.
            let sources: [Source; 2] = unsafe {
                [&|row, index| a.halves(row, inner.start + index), &|index, column| {
                    b.halves(inner.start + index, column)
                }]
            };
            let shape = [a.extents[0] as usize, inner.len(), b.extents[1] as usize];
            tensor_core::multiply(self.code.vectors, self.code.factor, shape, sources, sums.as_chunks_mut().0);
        })
    }
}

impl Work for Run<'_> {
    fn run(&self, chunks: impl Iterator<Item = Range<u64>>) -> bool {
        let block = match self.code.factor {
            Scalar::F32 => Self::block_of_floats::<f32>,
            Scalar::F64 => Self::block_of_floats::<f64>,
            _ => Self::block_of_halves,
        };
        let scratch = Scratch::take(self.scratch.iter().sum::<usize>() * self.code.sum().size());
        let done =
            scratch.and_then(|mut scratch| chunks.flatten().try_for_each(|grain| block(self, &mut scratch, grain)));
        done.map_err(|error| *self.failure.lock() = Some(error)).is_ok()
    }
}
