//! Holds the product to its definition, for each set of vector instructions.

use super::*;
use crate::device::cpu::pool::Size;
use crate::device::{Observer, StreamId};
use crate::diagnostic::Span;
use crate::types::arithmetic::fma;
use fastrand::Rng;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;

struct View {
    ty: Scalar,
    extents: [usize; 3],
    /// In elements.
    strides: [usize; 3],
    words: Vec<u64>,
}

impl View {
    fn random(rng: &mut Rng, ty: Scalar, extents @ [count, m, n]: [usize; 3]) -> View {
        let [down, across] = [[n, 1], [n + 3, 1], [2 * n, 2], [1, m + 1]][rng.usize(..4)];
        let apart = m * down + n * across;
        let words = vec![0; (count * apart * ty.size()).div_ceil(8)];
        let mut view = View { ty, extents, strides: [apart, down, across], words };
        view.bytes().chunks_exact_mut(ty.size()).for_each(|place| ty.write(ty.round_from(rng.f64() - 0.5), place));
        view
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: any words are bytes, and any bytes are words.
        unsafe { self.words.align_to_mut().1 }
    }

    fn place(&mut self, indices: [usize; 3]) -> &mut [u8] {
        let start = self.ty.size() * (0..3).map(|axis| indices[axis] * self.strides[axis]).sum::<usize>();
        &mut self.bytes()[start..]
    }

    fn get(&mut self, indices: [usize; 3]) -> u64 {
        let ty = self.ty;
        ty.read(self.place(indices))
    }
}

fn multiply(vectors: Vectors, views: [&mut View; 3], part: usize, limit: usize, cancel: bool) -> Result<()> {
    let (pool, budget) = (Arc::new(Pool::new(Size::Exactly(NonZeroUsize::new(3).unwrap()))), Budget::new(limit));
    let code = Matmul { factor: views[0].ty, result: views[2].ty, vectors, pool, budget };
    let numbers = views.iter().flat_map(|view| [view.extents, view.strides.map(|stride| stride * view.ty.size())]);
    let inputs: Vec<u64> = numbers.flatten().chain([part, 0]).map(|number| number as u64).collect();
    let buffers = views.map(|view| view.words.as_mut_ptr() as u64);
    let observer = Observer { print: &|_| Ok(()), cancel: &AtomicBool::new(cancel) };
    let (stream, origin) = (StreamId::default(), Span::default());
    // SAFETY: the three views are separate vectors, which hold all their elements.
    unsafe {
        code.launch(&Launch { stream, inputs: &inputs, buffers: &buffers, origin, calls: &[], observer, holder: None })
    }
}

fn chain(ty: Scalar, pairs: &[[u64; 2]]) -> u64 {
    if !ty.is_half() {
        return pairs.iter().fold(0, |sum, [x, y]| fma(ty, *x, *y, sum));
    }
    let half = |index: usize, side: usize| pairs.get(index).map_or(0, |pair| pair[side] as u16);
    let sources: [Source; 2] =
        [&|_, first| std::array::from_fn(|at| half(first + at, 0)), &|index, _| [half(index, 1); _]];
    let mut sums = [[0.0; SIDE]];
    tensor_core::multiply(Vectors::widest(), ty, [1, pairs.len(), 1], sources, &mut sums);
    sums[0][0].to_bits().into()
}

#[test]
fn each_element_is_one_chain_and_nothing_else_is_written() {
    use Scalar::*;
    let mut rng = Rng::with_seed(1);
    let shapes = [[1usize, 1, 1], [1, 263, 70], [7, 66, 601], [1, 5, 4100], [9, 530, 17], [400, 3, 5], [70, 20, 270]];
    for (number, [m, k, n]) in shapes.into_iter().cycle().take(5 * shapes.len()).enumerate() {
        let (ty, result) = [(F32, F32), (F64, F64), (F16, F16), (BF16, F32), (F32, F32)][number / shapes.len()];
        let (batches, part) = (if m * n > 1000 { 1 } else { 2 }, [k, k + 9, 64, 320][rng.usize(..4)]);
        let parts = k.div_ceil(part);
        let [mut a, mut b] = [[batches, m, k], [batches, k, n]].map(|shape| View::random(&mut rng, ty, shape));
        let mut c = View::random(&mut rng, result, [batches * parts, m, n]);
        let before = c.words.clone();
        for [matrix, i, j] in (0..batches * parts * m * n).map(|at| [at / n / m, at / n % m, at % n]) {
            let (batch, first) = (matrix / parts, matrix % parts * part);
            let pairs: Vec<_> =
                (first..k.min(first + part)).map(|p| [a.get([batch, i, p]), b.get([batch, p, j])]).collect();
            let sum = cast(if ty.is_half() { F32 } else { ty }, result, chain(ty, &pairs));
            result.write(sum, c.place([matrix, i, j]));
        }
        let expected = c.words.clone();
        for vectors in Vectors::available() {
            c.words.clone_from(&before);
            multiply(vectors, [&mut a, &mut b, &mut c], part, usize::MAX, false).unwrap();
            assert!(c.words == expected, "{ty:?}, {m} × {k} × {n} in parts of {part}, {vectors:?}");
        }
    }
}

#[test]
fn it_stops_when_cancelled_and_counts_large_scratch() {
    let run = |side: usize, limit: usize, cancel: bool| {
        let [mut a, mut b, mut c] = [(); 3].map(|()| View::random(&mut Rng::new(), Scalar::F64, [1, side, side]));
        multiply(Vectors::widest(), [&mut a, &mut b, &mut c], side, limit, cancel).is_ok()
    };
    assert!(run(16, 0, false) && !run(16, 0, true));
    assert!(run(120, 1 << 20, false) && !run(120, 1 << 16, false));
}
