//! Whether two views of one storage share a byte.
//!
//! They do if the first's offsets, counted up from its first byte, can meet the second's, counted down from its last:
//! that is, if some multiples of their strides add up to the distance between those two bytes.

use super::Layout;
use smallvec::SmallVec;

/// Slices, columns and fields take a handful of steps. Past this many, the answer is yes.
const MAX_STEPS: usize = 1 << 22;

/// A stride, and the most times that it may be taken.
type Term = (usize, usize);

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// `terms` has the greatest stride first.
fn adds_up(terms: &[Term], target: usize, steps: &mut usize) -> bool {
    let Some((&(stride, most), others)) = terms.split_first() else { return target == 0 };
    *steps += 1;
    let total: usize = terms.iter().map(|(stride, most)| stride * most).sum();
    let (mut divisor, mut rest) = (0, total);
    for (stride, most) in terms {
        (divisor, rest) = (gcd(divisor, *stride), rest - stride * most);
        if target % divisor > rest {
            return false;
        }
    }
    let least = target.saturating_sub(total - stride * most).div_ceil(stride);
    (least..=most.min(target / stride))
        .any(|times| *steps > MAX_STEPS || adds_up(others, target - times * stride, steps))
}

impl Layout {
    pub fn ranges_meet(&self, other: &Layout) -> bool {
        let (own, other) = (self.range(), other.range());
        own.start.max(other.start) < own.end.min(other.end)
    }

    pub fn shares_a_byte(&self, other: &Layout) -> bool {
        if !self.ranges_meet(other) {
            return false;
        }
        let mut terms: SmallVec<[Term; 16]> = SmallVec::new();
        for layout in [self, other] {
            let axes = layout.strides().iter().copied().zip(layout.extents().iter().copied());
            for (stride, extent) in axes.chain([(1, layout.element_size)]) {
                match terms.iter_mut().find(|(known, _)| *known == stride) {
                    Some((_, most)) => *most += extent - 1,
                    None if extent > 1 => terms.push((stride, extent - 1)),
                    None => {}
                }
            }
        }
        terms.sort_unstable_by(|a, b| b.cmp(a));
        adds_up(&terms, other.range().end - 1 - self.offset, &mut 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_marking_every_byte() {
        let mut state = 1u64;
        let mut below = |limit: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % limit
        };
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
    fn fields_of_long_slices_with_different_steps_are_apart() {
        let whole = Layout::contiguous(&[1 << 36], 8).unwrap();
        let every = |step| whole.narrowed(0, 0..1 << 36, step);
        assert!(!every(2).field(0, 4).shares_a_byte(&every(3).field(4, 4)));
        assert!(every(2).field(4, 4).shares_a_byte(&every(3).field(4, 4)));
    }
}
