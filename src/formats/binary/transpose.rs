//! Putting elements that come in Fortran order in their row-major places.

use crate::diagnostic::OrBug;

/// How many columns are written side by side, so that each cache line is filled in one visit.
const TILE_COLUMNS: usize = 64;

/// A *column* is a run along the first axis, which is contiguous in the file.
pub struct Transposer {
    column_len: usize,
    row_bytes: usize,
    /// The extent and byte stride of each later axis.
    axes: Vec<(usize, usize)>,
    element_size: usize,
}

impl Transposer {
    /// No extent may be 0, and some must be over 1.
    pub fn new(shape: &[usize], element_size: usize) -> Transposer {
        let mut stride = shape.iter().product::<usize>() * element_size;
        let mut axes = shape.iter().filter(|&&extent| extent > 1).map(|&extent| {
            stride /= extent;
            (extent, stride)
        });
        let (column_len, row_bytes) = axes.next().or_bug("an array of one element is transposed");
        Transposer { column_len, row_bytes, axes: axes.collect(), element_size }
    }

    /// How many elements to read at a time: about `limit`, in whole columns if one fits.
    pub fn chunk_len(&self, limit: usize) -> usize {
        if limit < self.column_len { limit } else { limit - limit % self.column_len }
    }

    /// Places `chunk`, which starts at the file's element number `first`.
    pub fn scatter(&self, chunk: &[u8], first: usize, storage: &mut [u8]) {
        match self.element_size {
            1 => self.scatter_sized(1, chunk, first, storage),
            2 => self.scatter_sized(2, chunk, first, storage),
            4 => self.scatter_sized(4, chunk, first, storage),
            8 => self.scatter_sized(8, chunk, first, storage),
            size => self.scatter_sized(size, chunk, first, storage),
        }
    }

    /// Inlined, so that a constant `size` makes each copy one move.
    #[inline(always)]
    fn scatter_sized(&self, size: usize, mut chunk: &[u8], mut first: usize, storage: &mut [u8]) {
        let mut starts = Vec::with_capacity(TILE_COLUMNS);
        while !chunk.is_empty() {
            let (column, top) = (first / self.column_len, first % self.column_len);
            let rows = (self.column_len - top).min(chunk.len() / size);
            let columns = if top == 0 { (chunk.len() / size / rows).min(TILE_COLUMNS) } else { 1 };
            starts.clear();
            starts.extend((column..column + columns).map(|column| self.column_start(column)));
            for row in 0..rows {
                let out = &mut storage[(top + row) * self.row_bytes..];
                for (index, &start) in starts.iter().enumerate() {
                    out[start..][..size].copy_from_slice(&chunk[(index * rows + row) * size..][..size]);
                }
            }
            chunk = &chunk[rows * columns * size..];
            first += rows * columns;
        }
    }

    fn column_start(&self, mut column: usize) -> usize {
        let mut start = 0;
        for (extent, stride) in &self.axes {
            start += column % extent * stride;
            column /= extent;
        }
        start
    }
}
