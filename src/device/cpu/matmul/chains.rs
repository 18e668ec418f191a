//! Products of `f32` or `f64` matrices by chains of fused multiply-adds.

use crate::device::tiles::Window;
use crate::types::Vectors;
use std::array::from_fn;
use std::ops::{Add, Range};

/// The rows of sums that stay in registers.
pub const ROWS: usize = 6;
/// Up to this many rows, packing the right factor would cost more than it saves.
pub const FEW_ROWS: usize = 8;
/// The rows that meet one column together. Several streams keep memory busier than one.
pub const COLUMN_ROWS: usize = 4;
/// The bytes of the left factor's row that one pass takes in. A packed block of the right one then fits the L2 cache.
pub const PASS_BYTES: usize = 1024;

pub trait Float: Copy + Default + Add<Output = Self> {
    fn fma(self, by: Self, sum: Self) -> Self;
    fn bits(self) -> u64;
}

impl Float for f32 {
    #[inline(always)]
    fn fma(self, by: f32, sum: f32) -> f32 {
        self.mul_add(by, sum)
    }

    fn bits(self) -> u64 {
        self.to_bits().into()
    }
}

impl Float for f64 {
    #[inline(always)]
    fn fma(self, by: f64, sum: f64) -> f64 {
        self.mul_add(by, sum)
    }

    fn bits(self) -> u64 {
        self.to_bits()
    }
}

/// The bytes in a row of the sums that stay in registers: 12 of AVX2's 16 vectors, or 24 of AVX-512's or NEON's 32.
pub fn panel_bytes(vectors: Vectors) -> usize {
    if vectors.bytes() == 64 { 256 } else { 64 }
}

/// Adds the products at some inner indices to `sums`, whose rows are `pitch` long. The rows of `sums` are padded to a
/// multiple of [`ROWS`], and its columns to whole panels. `packed` has room for a row of that pitch for each index.
///
/// # Safety
/// The matrices are readable memory that holds `T`s.
pub unsafe fn add_by_panels<T: Float>(
    vectors: Vectors,
    factors: &[Window; 2],
    inner: Range<usize>,
    pitch: usize,
    sums: &mut [T],
    packed: &mut [T],
) {
    let add = match panel_bytes(vectors) / size_of::<T>() {
        8 => by_panels::<T, 8>,
        16 => by_panels::<T, 16>,
        32 => by_panels::<T, 32>,
        _ => by_panels::<T, 64>,
    };
    // SAFETY: the caller's promise is the one that this asks for.
    unsafe { add(vectors, factors, inner, pitch, sums, packed) }
}

/// # Safety
/// As for [`add_by_panels`].
unsafe fn by_panels<T: Float, const WIDTH: usize>(
    vectors: Vectors,
    [a, b]: &[Window; 2],
    inner: Range<usize>,
    pitch: usize,
    sums: &mut [T],
    packed: &mut [T],
) {
    // Packing goes by squares, so that it uses whole cache lines whichever axis is contiguous.
    const SQUARE: usize = 16;
    let (depth, packed) = (inner.len(), &mut packed[..inner.len() * pitch].as_chunks_mut::<WIDTH>().0);
    let mut left = [[T::default(); PASS_BYTES / size_of::<f32>()]; ROWS];
    vectors.run(
        #[inline(always)]
        || {
            for first in (0..depth).step_by(SQUARE) {
                for (number, panel) in packed.chunks_exact_mut(depth).enumerate() {
                    for (index, run) in (inner.start + first..).zip(panel[first..].iter_mut().take(SQUARE)) {
                        // SAFETY: the caller vouches for the matrix.
                        unsafe { b.read(index, number * WIDTH, run) };
                    }
                }
            }
            for (band, sums) in sums.chunks_exact_mut(ROWS * pitch).enumerate() {
                for (row, run) in left.iter_mut().enumerate() {
                    // SAFETY: as above.
                    unsafe { a.read(band * ROWS + row, inner.start, &mut run[..depth]) };
                }
                let sums = sums.as_chunks_mut::<WIDTH>().0;
                for (number, panel) in packed.chunks_exact(depth).enumerate() {
                    add_panel(vectors, &left, panel, &mut sums[number..], pitch / WIDTH);
                }
            }
        },
    );
}

/// The loop is written out, because a closure that is not inlined would call the C library's `fma`.
#[inline(always)]
fn fma_each<T: Float, const N: usize>(left: &[T; N], right: &[T; N], mut sums: [T; N]) -> [T; N] {
    for lane in 0..N {
        sums[lane] = left[lane].fma(right[lane], sums[lane]);
    }
    sums
}

/// The inner kernel. It is a function of its own, so that nothing else competes for its registers.
#[inline(never)]
fn add_panel<T: Float, const WIDTH: usize, const DEPTH: usize>(
    vectors: Vectors,
    left: &[[T; DEPTH]; ROWS],
    panel: &[[T; WIDTH]],
    sums: &mut [[T; WIDTH]],
    pitch: usize,
) {
    vectors.run(
        #[inline(always)]
        || {
            let [mut s0, mut s1, mut s2, mut s3, mut s4, mut s5] = from_fn(|row| sums[row * pitch]);
            for (index, run) in panel.iter().enumerate().take(DEPTH) {
                let x = |row: usize| [left[row][index]; WIDTH];
                (s0, s1, s2) = (fma_each(&x(0), run, s0), fma_each(&x(1), run, s1), fma_each(&x(2), run, s2));
                (s3, s4, s5) = (fma_each(&x(3), run, s3), fma_each(&x(4), run, s4), fma_each(&x(5), run, s5));
            }
            for (row, run) in [s0, s1, s2, s3, s4, s5].into_iter().enumerate() {
                sums[row * pitch] = run;
            }
        },
    );
}

/// The same as [`add_by_panels`] for a few rows. It streams the right factor from where it lies.
///
/// # Safety
/// The matrices are readable memory that holds `T`s. They have all the `inner` indices, and the rows of the right one are
/// contiguous.
pub unsafe fn add_by_rows<T: Float>(
    vectors: Vectors,
    factors: &[Window; 2],
    inner: Range<usize>,
    pitch: usize,
    sums: &mut [T],
) {
    const TOGETHER: usize = 4;
    let whole = inner.start + inner.len() / TOGETHER * TOGETHER;
    vectors.run(
        #[inline(always)]
        // SAFETY: the caller's promises are the ones that these ask for.
        || unsafe {
            for first in (inner.start..whole).step_by(TOGETHER) {
                add_rows::<T, TOGETHER>(factors, first, pitch, sums);
            }
            for index in whole..inner.end {
                add_rows::<T, 1>(factors, index, pitch, sums);
            }
        },
    );
}

/// # Safety
/// As for [`add_by_rows`], with the `N` indices from `first` on.
#[inline(always)]
unsafe fn add_rows<T: Float, const N: usize>([a, b]: &[Window; 2], first: usize, pitch: usize, sums: &mut [T]) {
    let [rows, columns] = [a.extents[0], b.extents[1]].map(|extent| extent as usize);
    let starts: [*const T; N] = from_fn(|at| (b.start + (first + at) as u64 * b.strides[0]) as *const T);
    for (row, sums) in sums.chunks_exact_mut(pitch).take(rows).enumerate() {
        let mut xs = [T::default(); N];
        // SAFETY: the caller vouches for the matrix.
        unsafe { a.read(row, first, &mut xs) };
        for (column, sum) in sums[..columns].iter_mut().enumerate() {
            let mut total = *sum;
            for at in 0..N {
                // SAFETY: each of these rows has so many adjacent elements.
                total = xs[at].fma(unsafe { *starts[at].add(column) }, total);
            }
            *sum = total;
        }
    }
}

/// Sets the sums for a right factor of one column, in the library's order for that shape: index `p` goes to chain
/// `p % 32`, chain `c` takes in chain `c + 16`, and then neighbours are added in pairs.
///
/// # Safety
/// The matrices are readable memory that holds `T`s. `sums` has a multiple of [`COLUMN_ROWS`], one for each row at least.
pub unsafe fn by_column<T: Float>(vectors: Vectors, [a, b]: &[Window; 2], sums: &mut [T]) {
    const CHAINS: usize = 32;
    let [rows, depth] = a.extents.map(|extent| extent as usize);
    let x = Window { extents: [1, b.extents[0]], strides: [0, b.strides[0]], ..*b };
    let is_contiguous = [a, &x].iter().all(|matrix| matrix.strides[1] == size_of::<T>() as u64);
    let in_place = if is_contiguous { depth / CHAINS } else { 0 };
    vectors.run(
        #[inline(always)]
        || {
            for (top, sums) in (0..rows).step_by(COLUMN_ROWS).zip(sums.as_chunks_mut::<COLUMN_ROWS>().0) {
                let mut chains = [[T::default(); CHAINS]; COLUMN_ROWS];
                let starts: [u64; COLUMN_ROWS] =
                    from_fn(|row| a.start + (top + row).min(rows - 1) as u64 * a.strides[0]);
                for round in 0..in_place {
                    // SAFETY: the row is contiguous, and has this whole round.
                    let run = |start: u64| unsafe { &*(start as *const [T; CHAINS]).add(round) };
                    for row in 0..COLUMN_ROWS {
                        chains[row] = fma_each(run(starts[row]), run(x.start), chains[row]);
                    }
                }
                for (row, (mut chains, sum)) in (top..).zip(chains.into_iter().zip(sums)) {
                    for first in (in_place * CHAINS..depth).step_by(CHAINS) {
                        let ([mut left, mut right], len) = ([[T::default(); CHAINS]; 2], CHAINS.min(depth - first));
                        // SAFETY: the caller vouches for the matrices.
                        unsafe { (a.read(row, first, &mut left[..len]), x.read(0, first, &mut right[..len])) };
                        let whole = fma_each(&left, &right, chains);
                        chains[..len].copy_from_slice(&whole[..len]);
                    }
                    let mut totals: [T; CHAINS / 2] = from_fn(|lane| chains[lane] + chains[lane + CHAINS / 2]);
                    for count in [8, 4, 2, 1] {
                        (0..count).for_each(|pair| totals[pair] = totals[2 * pair] + totals[2 * pair + 1]);
                    }
                    *sum = totals[0];
                }
            }
        },
    );
}
