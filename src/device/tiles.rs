//! The operations on tiles, as `cpu` and `debug` both run them: once for a whole block.

use crate::ir::{Factor, MemoryId, Product, Tile, WARP};
use crate::types::Vectors;
use crate::types::tensor_core::{self, SIDE, STEP, Source};
use std::array::from_fn;

/// The most threads in a block that has tiles.
const MAX_THREADS: usize = 256;

/// A matrix in host memory, seen from a corner that may lie outside it.
#[derive(Clone, Copy)]
pub struct Window {
    /// The address of the matrix's first element.
    pub start: u64,
    pub extents: [u64; 2],
    /// In bytes.
    pub strides: [u64; 2],
    pub corner: [i64; 2],
}

impl Window {
    /// Takes the next of `values`, in the order of `Tile::values`. `memory` is the address of the tile's memory.
    pub fn of_tile(memory: u64, values: &mut impl Iterator<Item = u64>) -> Window {
        let [rows, columns, down, across, top, left, offset] = from_fn(|_| values.next().unwrap_or(0));
        let (extents, strides, corner) = ([rows, columns], [down, across], [top as i64, left as i64]);
        Window { start: memory.wrapping_add(offset), extents, strides, corner }
    }

    /// The address of the element that is so far from the corner, if the matrix has one there.
    #[inline(always)]
    pub fn address(&self, row: usize, column: usize) -> Option<u64> {
        // A sum that is negative, or wraps, is above every extent.
        let (i, j) =
            (self.corner[0].wrapping_add(row as i64) as u64, self.corner[1].wrapping_add(column as i64) as u64);
        let offset = i.wrapping_mul(self.strides[0]).wrapping_add(j.wrapping_mul(self.strides[1]));
        (i < self.extents[0] && j < self.extents[1]).then(|| self.start.wrapping_add(offset))
    }

    /// Fills `run` with consecutive elements of a row, and with zeros outside the matrix.
    ///
    /// # Safety
    /// The matrix is readable memory that holds `T`s.
    #[inline(always)]
    pub unsafe fn read<T: Copy + Default>(&self, row: usize, column: usize, run: &mut [T]) {
        let (first, last) = (self.address(row, column), self.address(row, column + run.len().saturating_sub(1)));
        // SAFETY: each address is that of an element, or lies between two in a row.
        unsafe {
            match first.filter(|_| last.is_some()) {
                Some(first) if self.strides[1] == size_of::<T>() as u64 => {
                    std::ptr::copy_nonoverlapping(first as *const T, run.as_mut_ptr(), run.len())
                }
                Some(first) => (0..)
                    .zip(run)
                    .for_each(|(at, x)| *x = *(first.wrapping_add(self.strides[1].wrapping_mul(at)) as *const T)),
                None => (column..).zip(run).for_each(|(column, x)| {
                    *x = self.address(row, column).map_or_else(T::default, |address| *(address as *const T))
                }),
            }
        }
    }

    /// What a step of the tensor cores takes from a row.
    ///
    /// # Safety
    /// The matrix is readable memory that holds half floats.
    pub unsafe fn halves(&self, row: usize, column: usize) -> [u16; STEP] {
        let mut run = [0; STEP];
        // SAFETY: the caller's promise is the one that this asks for.
        unsafe { self.read(row, column, &mut run) };
        run
    }
}

/// Where a block's threads keep their parts of a matrix.
pub struct Fragment {
    starts: [u64; MAX_THREADS],
    /// The bytes from one of a thread's scalars to its next.
    stride: usize,
    columns: usize,
}

impl Fragment {
    /// `starts` has the address of each thread's first scalar.
    pub fn new(mut starts: impl Iterator<Item = u64>, stride: usize, columns: usize) -> Fragment {
        Fragment { starts: from_fn(|_| starts.next().unwrap_or(0)), stride, columns }
    }

    /// The thread that holds an element, and which of its scalars that is.
    #[inline(always)]
    pub fn owner(row: usize, column: usize, columns: usize) -> (usize, usize) {
        let thread = row / 16 * WARP + row % 8 * 4 + column % 8 / 2;
        (thread, row % 16 / 8 * (columns / 4) + column / 8 * 2 + column % 2)
    }

    /// On `debug` it may be unaligned.
    #[inline(always)]
    fn element<T>(&self, row: usize, column: usize) -> *mut T {
        let (thread, scalar) = Fragment::owner(row, column, self.columns);
        (self.starts[thread % MAX_THREADS] + (scalar * self.stride) as u64) as *mut T
    }
}

/// Runs a product. `window` and `fragment` find what it names: its tiles in order, and a fragment of so many columns of
/// scalars of so many bytes.
///
/// # Safety
/// What they give is valid memory, and no other thread writes to it meanwhile.
pub unsafe fn multiply(
    product: &Product,
    threads: usize,
    mut window: impl FnMut(&Tile) -> Window,
    mut fragment: impl FnMut(MemoryId, usize, usize) -> Fragment,
) {
    let (ty, [depth, columns]) = (product.right.element, product.right.shape);
    let (of_tile, of_fragment);
    // SAFETY: the caller vouches for the memory, and the lowering for the shapes, so each element exists.
    let left: Source = unsafe {
        match &product.left {
            Factor::Tile(tile) => {
                let tile = window(tile);
                of_tile = move |row, column| tile.halves(row, column);
                &of_tile
            }
            Factor::Fragment(memory) => {
                let part = fragment(*memory, depth, ty.size());
                of_fragment =
                    move |row, column: usize| from_fn(|at| part.element::<u16>(row, column + at).read_unaligned());
                &of_fragment
            }
        }
    };
    let (right, sums) = (window(&product.right), fragment(product.sums, columns, size_of::<f32>()));
    for top in (0..threads / 2).step_by(SIDE) {
        for first in (0..columns).step_by(SIDE) {
            // SAFETY: as above.
            unsafe {
                let mut square: [_; SIDE] =
                    from_fn(|row| from_fn(|column| sums.element::<f32>(top + row, first + column).read_unaligned()));
                let sources: [Source; 2] =
                    [&|row, inner| left(top + row, inner), &|inner, column| right.halves(inner, first + column)];
                tensor_core::multiply(Vectors::widest(), ty, [SIDE, depth, SIDE], sources, &mut square);
                for (row, line) in (top..).zip(&square) {
                    (first..)
                        .zip(line)
                        .for_each(|(column, sum)| sums.element::<f32>(row, column).write_unaligned(*sum));
                }
            }
        }
    }
}

/// Copies the elements of a fragment that lie inside the matrix. `T` is any type of their size.
///
/// # Safety
/// Both are valid memory, and the matrix is writable.
pub unsafe fn store<T: Copy>(fragment: &Fragment, rows: usize, target: &Window) {
    for row in 0..rows {
        for column in 0..fragment.columns {
            if let Some(address) = target.address(row, column) {
                // SAFETY: both are addresses of elements.
                unsafe { *(address as *mut T) = fragment.element::<T>(row, column).read_unaligned() };
            }
        }
    }
}
