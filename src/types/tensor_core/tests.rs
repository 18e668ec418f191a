//! Holds each set of vector instructions to the rule, which is written here a second time, in integers.

use super::*;
use fastrand::Rng;

/// A float as `digits × 2^(exponent - fraction bits)`.
#[derive(Clone, Copy)]
struct Term {
    digits: i64,
    exponent: i32,
    is_negative: bool,
    is_infinite: bool,
    is_nan: bool,
}

fn split(bits: u32, exponent_bits: u32, fraction_bits: u32) -> Term {
    let top = (1 << exponent_bits) - 1;
    let (field, fraction) = (bits >> fraction_bits & top, bits & ((1 << fraction_bits) - 1));
    Term {
        digits: (fraction | u32::from(field > 0) << fraction_bits).into(),
        exponent: field.max(1) as i32 - top as i32 / 2,
        is_negative: bits >> (exponent_bits + fraction_bits) == 1,
        is_infinite: field == top && fraction == 0,
        is_nan: field == top && fraction != 0,
    }
}

fn rule(fraction_bits: u32, pairs: impl Iterator<Item = [u16; 2]>, sum: u32) -> u32 {
    let product = |pair: [u16; 2]| {
        let [x, y] = pair.map(|bits| split(bits.into(), 15 - fraction_bits, fraction_bits));
        Term {
            digits: (x.digits * y.digits) << (25 - 2 * fraction_bits),
            exponent: x.exponent + y.exponent,
            is_negative: x.is_negative != y.is_negative,
            is_infinite: x.is_infinite || y.is_infinite,
            is_nan: x.is_nan || y.is_nan || (x.is_infinite && y.digits == 0) || (y.is_infinite && x.digits == 0),
        }
    };
    let old = split(sum, 8, 23);
    let terms = pairs.map(product).chain([Term { digits: old.digits << 2, ..old }]);
    let terms: Vec<Term> = terms.filter(|term| term.digits != 0 || term.is_nan).collect();
    let has_infinity = |is_negative| terms.iter().any(|term| term.is_infinite && term.is_negative == is_negative);
    match (terms.iter().any(|term| term.is_nan), has_infinity(false), has_infinity(true)) {
        (true, ..) | (_, true, true) => return 0x7fff_ffff,
        (_, true, _) => return 0x7f80_0000,
        (.., true) => return 0xff80_0000,
        _ => {}
    }
    let greatest = terms.iter().map(|term| term.exponent).fold(-133, i32::max);
    let cut = |term: &Term| (term.digits >> (greatest - term.exponent).min(63)) * if term.is_negative { -1 } else { 1 };
    let total: i64 = terms.iter().map(cut).sum();
    let Some(top_bit) = total.unsigned_abs().checked_ilog2() else { return 0 };
    let (sign, exponent) = (u32::from(total < 0) << 31, (top_bit as i32 + greatest - 25).max(-126));
    let digits = (u128::from(total.unsigned_abs()) << 64 >> (64 + exponent - 23 - (greatest - 25))) as u32;
    match digits {
        _ if exponent > 127 => sign | 0x7f80_0000,
        0 => 0,
        _ => sign | ((((exponent + 126) as u32) << 23) + digits),
    }
}

/// Draws floats whose exponent fields are near one another, as they must be for their sums to round.
struct Floats {
    exponent_bits: u32,
    fraction_bits: u32,
    field: i32,
    spread: i32,
    /// Out of 256.
    zeros: u8,
    specials: u8,
    is_positive: bool,
    is_greatest: bool,
}

impl Floats {
    fn new(rng: &mut Rng, exponent_bits: u32, fraction_bits: u32, exponent: i32) -> Floats {
        Floats {
            exponent_bits,
            fraction_bits,
            field: exponent + (1 << (exponent_bits - 1)) - 1,
            spread: [0, 0, 1, 4, 14, 300][rng.usize(..6)],
            zeros: [0, 0, 30, 200, 255][rng.usize(..5)],
            specials: if rng.u8(..8) == 0 { 4 } else { 0 },
            is_positive: rng.bool(),
            is_greatest: rng.u8(..4) == 0,
        }
    }

    fn draw(&self, rng: &mut Rng) -> u32 {
        let (top, ones) = ((1 << self.exponent_bits) - 1, (1 << self.fraction_bits) - 1);
        let sign = u32::from(!self.is_positive && rng.bool()) << (self.exponent_bits + self.fraction_bits);
        let field = (self.field + rng.i32(-self.spread..=self.spread)).clamp(0, top - 1) as u32;
        let fraction = if self.is_greatest { ones } else { [0, 1, ones, rng.u32(..=ones)][rng.usize(..8).min(3)] };
        sign | match () {
            () if rng.u8(..) < self.specials => (top as u32) << self.fraction_bits | u32::from(rng.u8(..4) == 0),
            () if rng.u8(..) < self.zeros => 0,
            () => field << self.fraction_bits | fraction,
        }
    }
}

#[test]
fn every_set_of_instructions_follows_the_rule() {
    const ROWS: usize = 2;
    const DEPTH: usize = 2 * STEP;
    let mut rng = Rng::with_seed(1);
    for round in 0..3000 {
        let (ty, fraction_bits, reach) = if round % 3 == 0 { (Scalar::F16, 10, 16) } else { (Scalar::BF16, 7, 128) };
        // Many products lie where the two paths meet, and at the ends of an `f32`'s range.
        let edge = [-150, -133, -126, *MODERATE.start(), 0, *MODERATE.end(), 127][rng.usize(..7)] + rng.i32(-5..=5);
        let left = rng.i32(-reach..=reach);
        let right = if ty == Scalar::F16 { rng.i32(-reach..=reach) } else { edge - left };
        let old = if rng.u8(..4) == 0 { edge } else { left + right + rng.i32(-8..=26) };
        let [left, right] =
            [left, right].map(|exponent| Floats::new(&mut rng, 15 - fraction_bits, fraction_bits, exponent));
        let old = Floats::new(&mut rng, 8, 23, old);
        let a = [[(); DEPTH]; ROWS].map(|row| row.map(|()| left.draw(&mut rng) as u16));
        let b = [[(); STEP]; DEPTH].map(|row| row.map(|()| right.draw(&mut rng) as u16));
        let start = [[(); STEP]; ROWS].map(|row| row.map(|()| old.draw(&mut rng)));
        let expected = |row: usize, column: usize| {
            let pairs = |first: usize| (first..first + STEP).map(move |inner| [a[row][inner], b[inner][column]]);
            (0..DEPTH).step_by(STEP).fold(start[row][column], |sum, first| rule(fraction_bits, pairs(first), sum))
        };
        let expected: [[u32; STEP]; ROWS] =
            std::array::from_fn(|row| std::array::from_fn(|column| expected(row, column)));
        for vectors in Vectors::available() {
            let mut sums = [[0.0; SIDE]; ROWS];
            sums.iter_mut().zip(start).for_each(|(row, start)| row[..STEP].copy_from_slice(&start.map(f32::from_bits)));
            let sources: [Source; 2] = [&|row, first| a[row].as_chunks().0[first / STEP], &|inner, _| b[inner]];
            multiply(vectors, ty, [ROWS, DEPTH, STEP], sources, &mut sums);
            let found = std::array::from_fn(|row| std::array::from_fn(|column| sums[row][column].to_bits()));
            assert_eq!(expected, found, "round {round}, {vectors:?}");
        }
    }
}
