//! Products of half floats, rounded as an H100's tensor cores round them.
//!
//! One *step* adds 16 products to an `f32`, and steps go up the inner index.
//!
//! 1. A NaN, `0 × ∞` or opposite infinities give the NaN `0x7fffffff`. Otherwise an infinity wins.
//! 2. Products are exact. The exponent of one is the sum of its factors', and a subnormal has its type's least normal one.
//! 3. `E` is the greatest exponent of the products and the old sum that are not zero, and at least -133.
//! 4. Each is cut toward zero to a multiple of `2^(E - 25)`, and they are added exactly.
//! 5. That is cut toward zero to an `f32`. From `2^128` on it is infinite, and every zero is positive.

#[cfg(test)]
mod tests;

use super::{Scalar, Vectors};
use std::ops::RangeInclusive;

/// The products in a step, and also the columns that take a step together.
pub const STEP: usize = 16;
/// The most rows and columns in one call of [`multiply`].
pub const SIDE: usize = 64;

const KEPT_BITS: i32 = 25;
const LEAST_EXPONENT: i32 = -133;
/// The exponent given to a zero. Those of its finite products are below half of this, and no others are.
const OF_ZERO: i16 = -1000;
/// The exponent given to an infinity or a NaN. Those of its products are above [`MODERATE`].
const OF_NON_FINITE: i16 = 2000;
/// Where `E` is in this range, nothing overflows an `f32`, and whatever underflows would be cut to zero anyway.
const MODERATE: RangeInclusive<i32> = -100..=120;

/// Gives the bits of the elements of a matrix from a row and a column on, along the row.
pub type Source<'s> = &'s dyn Fn(usize, usize) -> [u16; STEP];

/// Consecutive elements of a row.
#[derive(Clone, Copy, Default)]
struct Run {
    values: [f32; STEP],
    exponents: [i16; STEP],
}

impl Run {
    #[inline(always)]
    fn decode(&mut self, ty: Scalar, halves: [u16; STEP]) {
        if ty == Scalar::F16 { self.decode_as::<10>(halves) } else { self.decode_as::<7>(halves) }
    }

    #[inline(always)]
    fn decode_as<const FRACTION_BITS: u32>(&mut self, halves: [u16; STEP]) {
        let all_ones = 0x7fff >> FRACTION_BITS;
        let bias = all_ones / 2;
        for (lane, bits) in halves.into_iter().enumerate() {
            let (sign, magnitude) = (u32::from(bits & 0x8000) << 16, bits & 0x7fff);
            let (field, moved) = (magnitude as i16 >> FRACTION_BITS, u32::from(magnitude) << (23 - FRACTION_BITS));
            let scaled = (f32::from_bits(moved) * power_of_two(127 - i32::from(bias))).to_bits();
            let exponent = if magnitude == 0 { OF_ZERO } else { field.max(1) - bias };
            self.values[lane] = f32::from_bits(sign | if field == all_ones { moved | 0x7f80_0000 } else { scaled });
            self.exponents[lane] = if field == all_ones { OF_NON_FINITE } else { exponent };
        }
    }
}

/// Adds a product of `rows × depth` by `depth × columns` halves to the corner of `sums`. The sources are read up to the
/// next multiple of [`STEP`] in `depth` and `columns`, and give zeros past the true depth.
pub fn multiply(vectors: Vectors, ty: Scalar, shape: [usize; 3], [left, right]: [Source; 2], sums: &mut [[f32; SIDE]]) {
    let [rows, depth, columns] = shape;
    let (mut a, mut b) = ([Run::default(); SIDE], [Run::default(); STEP]);
    vectors.run(
        #[inline(always)]
        || {
            for first in (0..depth).step_by(STEP) {
                for (row, run) in a[..rows].iter_mut().enumerate() {
                    run.decode(ty, left(row, first));
                }
                for panel in 0..columns.div_ceil(STEP) {
                    for (inner, run) in b.iter_mut().enumerate() {
                        run.decode(ty, right(first + inner, panel * STEP));
                    }
                    for (run, sums) in a[..rows].iter().zip(&mut *sums) {
                        step(run, &b, &mut sums.as_chunks_mut().0[panel]);
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

#[inline(always)]
fn exponent_of(sum: f32) -> i32 {
    if sum == 0.0 { OF_ZERO.into() } else { (sum.to_bits() >> 23 & 0xff).max(1) as i32 - 127 }
}

/// One step for each of a row's sums. The compiler unrolls the inner loops, and makes vectors of the outer ones.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "a lane is an index of several arrays")]
fn step(a: &Run, b: &[Run; STEP], sums: &mut [f32; STEP]) {
    let mut greatest = [OF_ZERO; STEP];
    for lane in 0..STEP {
        for inner in 0..STEP {
            greatest[lane] = greatest[lane].max(a.exponents[inner].wrapping_add(b[inner].exponents[lane]));
        }
    }
    let (mut up, mut down, mut is_extreme) = ([0.0; STEP], [0.0; STEP], false);
    for lane in 0..STEP {
        let exponent = exponent_of(sums[lane]).max(greatest[lane].into());
        is_extreme |= (exponent > i32::from(OF_ZERO / 2)) & !MODERATE.contains(&exponent);
        let exponent = exponent.max(*MODERATE.start());
        (up[lane], down[lane]) = (power_of_two(KEPT_BITS - exponent), power_of_two(exponent - KEPT_BITS));
    }
    if is_extreme {
        return extreme_step(a, b, sums);
    }
    // SAFETY: each term is finite and below 4 times 2 to its exponent, so once scaled it is below 2^27.
    let cut = |term: f32, up: f32| unsafe { (term * up).to_int_unchecked::<i32>() };
    let mut products = [0i32; STEP];
    for lane in 0..STEP {
        for inner in 0..STEP {
            products[lane] = products[lane].wrapping_add(cut(a.values[inner] * b[inner].values[lane], up[lane]));
        }
    }
    for lane in 0..STEP {
        // The products fit 32 bits, and with the old sum they need 33.
        let exact = f64::from(products[lane]) + f64::from(cut(sums[lane], up[lane]));
        let dropped_bits = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
        sums[lane] = f64::from_bits(exact.to_bits() >> dropped_bits << dropped_bits) as f32 * down[lane];
    }
}

/// The same for any numbers at all. An `f64` holds each product, and the sum of the terms that are cut.
#[cold]
#[inline(never)]
fn extreme_step(a: &Run, b: &[Run; STEP], sums: &mut [f32; STEP]) {
    for (lane, sum) in sums.iter_mut().enumerate() {
        let products = a.values.iter().zip(b).map(|(x, row)| f64::from(*x) * f64::from(row.values[lane]));
        let terms = products.chain([f64::from(*sum)]);
        let rough: f64 = terms.clone().sum();
        if !rough.is_finite() {
            *sum = if rough.is_nan() { f32::from_bits(0x7fff_ffff) } else { rough as f32 };
            continue;
        }
        let exponents = a.exponents.iter().zip(b).map(|(x, row)| i32::from(x + row.exponents[lane]));
        let exponent = exponents.fold(exponent_of(*sum).max(LEAST_EXPONENT), i32::max);
        let unit = f64::from_bits(((exponent - KEPT_BITS + 1023) as u64) << 52);
        *sum = toward_zero(terms.map(|term| (term / unit) as i64).sum::<i64>() as f64 * unit);
    }
}

fn toward_zero(exact: f64) -> f32 {
    let nearest = exact as f32;
    let overflows = exact.abs() >= 2.0 * f64::from(power_of_two(127));
    let is_too_far = f64::from(nearest).abs() > exact.abs() && !overflows;
    // Adding zero makes a zero positive.
    f32::from_bits(nearest.to_bits() - u32::from(is_too_far)) + 0.0
}
