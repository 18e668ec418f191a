//! Whether two views of one storage share a byte.
//!
//! They do if the first's offsets, counted up from its first byte, can meet the second's, counted down from its last:
//! that is, if some multiples of their strides add up to the distance between those two bytes.

use super::Layout;
use crate::ir::gcd;
use smallvec::SmallVec;

/// Slices, columns and fields take a handful of steps. Past this many, the answer is yes.
const MAX_STEPS: usize = 1 << 22;

/// A stride, and the most times that it may be taken.
type Axis = (usize, usize);

/// Whether multiples of the strides add up to `target`. `axes` has the greatest stride first.
fn adds_up(axes: &[Axis], target: usize, steps: &mut usize) -> bool {
    let Some((&(stride, most), others)) = axes.split_first() else { return target == 0 };
    *steps += 1;
    let total: usize = axes.iter().map(|(stride, most)| stride * most).sum();
    let (mut divisor, mut rest) = (0, total);
    for (stride, most) in axes {
        (divisor, rest) = (gcd(divisor, *stride as u64), rest - stride * most);
        if target % divisor as usize > rest {
            return false;
        }
    }
    let least = target.saturating_sub(total - stride * most).div_ceil(stride);
    (least..=most.min(target / stride))
        .any(|times| *steps > MAX_STEPS || adds_up(others, target - times * stride, steps))
}

impl Layout {
    pub fn ranges_overlap(&self, other: &Layout) -> bool {
        let (this, other) = (self.range(), other.range());
        this.start.max(other.start) < this.end.min(other.end)
    }

    /// False only if each stride steps over all that the smaller ones reach, as those of slices and transposes do.
    pub fn may_overlap_itself(&self) -> bool {
        let axes = self.strides().iter().map(|stride| stride.unsigned_abs()).zip(self.extents().iter().copied());
        let mut axes: SmallVec<[Axis; 8]> = axes.filter(|(_, extent)| *extent > 1).collect();
        axes.sort_unstable();
        let step = |reach: usize, (stride, extent): Axis| (stride >= reach).then(|| reach + stride * (extent - 1));
        self.bytes() > 0 && axes.into_iter().try_fold(self.element_size, step).is_none()
    }

    pub fn shares_a_byte(&self, other: &Layout) -> bool {
        if !self.ranges_overlap(other) {
            return false;
        }
        let mut axes: SmallVec<[Axis; 16]> = SmallVec::new();
        for layout in [self, other] {
            let dimensions =
                layout.strides().iter().map(|stride| stride.unsigned_abs()).zip(layout.extents().iter().copied());
            for (stride, extent) in dimensions.chain([(1, layout.element_size)]) {
                match axes.iter_mut().find(|(known, _)| *known == stride) {
                    Some((_, most)) => *most += extent - 1,
                    None if extent > 1 && stride > 0 => axes.push((stride, extent - 1)),
                    None => {}
                }
            }
        }
        axes.sort_unstable_by(|a, b| b.cmp(a));
        adds_up(&axes, other.range().end - 1 - self.range().start, &mut 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_marking_every_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut below = |limit: usize| random.usize(..limit);
        let whole = Layout::contiguous(&[4, 5, 7], 6).unwrap();
        let mut random_view = || {
            let mut view = whole;
            for axis in (0..3).rev() {
                let (start, extent) = (below(3), whole.extents()[axis]);
                view = match below(4) {
                    0 => view.picked(axis, start),
                    step => view.narrowed(axis, start..extent - below(2), step),
                };
            }
            let rank = view.extents().len();
            if rank > 1 {
                view = view.flipped(below(rank));
                // Axes trade places, or join as a diagonal, or one is repeated.
                let targets: Vec<_> = (0..rank).map(|_| Some(below(3))).collect();
                view = view.along(targets, &[1 + below(2), 1 + below(2), 1 + below(2)]).unwrap_or(view);
            }
            let (offset, size) = [(0, 6), (0, 2), (2, 4), (4, 2)][below(4)];
            view.field(offset, size)
        };
        for _ in 0..20_000 {
            let (a, b) = (random_view(), random_view());
            let (mut storage, mut seen) = (vec![0; whole.bytes()], vec![0; b.bytes()]);
            a.scatter(&vec![1; a.bytes()], &mut storage);
            b.gather(&storage, &mut seen);
            assert_eq!(a.shares_a_byte(&b), seen.contains(&1), "{a:?} {b:?}");
        }
    }

    #[test]
    fn a_reshaped_view_has_the_same_run_and_is_contiguous_only_if_that_is_the_storage() {
        let mut random = fastrand::Rng::with_seed(2);
        let (whole, storage) = (Layout::contiguous(&[4, 6, 4], 1).unwrap(), Vec::from_iter(0..96));
        let run = |view: &Layout| {
            let mut packed = vec![0; view.bytes()];
            view.gather(&storage, &mut packed);
            packed
        };
        let mut reshapes = 0;
        for _ in 0..5000 {
            let mut view = whole.narrowed(random.usize(..3), 0..4, random.usize(1..=4));
            let (mut targets, mut shape) = ([0, 1, 2], [0; 3]);
            targets.swap(random.usize(..3), random.usize(..3));
            targets.iter().zip(view.extents()).for_each(|(target, extent)| shape[*target] = *extent);
            view = view.along(targets.map(Some), &shape).unwrap();
            (0..3).filter(|_| random.u8(..4) == 0).for_each(|axis| view = view.flipped(axis));
            assert_eq!(view.is_contiguous(), run(&view).windows(2).all(|pair| pair[0] + 1 == pair[1]), "{view:?}");
            let (first, last) = (1 << random.usize(..3), 1 << random.usize(..3));
            let shape = [first, view.count() / (first * last), last];
            let packed = Some(Layout::contiguous(&shape, 1).unwrap()).filter(|packed| packed.count() == view.count());
            if let Some(reshaped) = packed.and_then(|packed| view.reshaped(packed)) {
                assert_eq!(run(&reshaped), run(&view), "{view:?} {reshaped:?}");
                reshapes += usize::from(!view.is_contiguous());
            }
        }
        assert!(reshapes > 200);
    }

    #[test]
    fn fields_of_long_slices_with_different_steps_are_apart() {
        let whole = Layout::contiguous(&[1 << 36], 8).unwrap();
        let every = |step| whole.narrowed(0, 0..1 << 36, step);
        assert!(!every(2).field(0, 4).shares_a_byte(&every(3).field(4, 4)));
        assert!(every(2).field(4, 4).shares_a_byte(&every(3).field(4, 4)));
    }
}
