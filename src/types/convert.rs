//! Conversions between scalars, and from digits. Each rounds once.

use super::Scalar;
use crate::diagnostic::OrBug;
use half::{bf16, f16};
use std::cmp::Ordering;

/// `bits as to`, for a canonical value of type `from`.
#[inline]
pub fn cast(from: Scalar, to: Scalar, bits: u64) -> u64 {
    match (from.is_float(), to.is_float()) {
        (false, false) => to.wrap(bits),
        (false, true) => to.round_from_int(from.to_int(bits)),
        (true, true) => to.round_from(from.to_f64(bits)),
        (true, false) => {
            let (min, max) = to.int_range();
            (from.to_f64(bits) as i128).clamp(min, max) as u64
        }
    }
}

/// Rounds to odd: an inexact value becomes whichever of the two `f32`s around it has an odd last bit. Rounding that to
/// a half float gives the same as rounding the value once. `exact` is how the value compares with `nearest`.
fn to_odd(nearest: f32, exact: Option<Ordering>) -> f32 {
    let bits = nearest.to_bits();
    match exact {
        None | Some(Ordering::Equal) => nearest,
        _ if bits & 1 == 1 => nearest,
        Some(order) if order.is_gt() == nearest.is_sign_positive() => f32::from_bits(bits + 1),
        Some(_) => f32::from_bits(bits - 1),
    }
}

impl Scalar {
    fn half_from(self, value: f32) -> u64 {
        match self {
            Scalar::F16 => f16::from_f32(value).to_bits().into(),
            Scalar::BF16 => bf16::from_f32(value).to_bits().into(),
            _ => self.unfit_for("rounding"),
        }
    }

    /// The float of this type that is nearest to `value`.
    #[inline(always)]
    pub(crate) fn round_from(self, value: f64) -> u64 {
        let single = value as f32;
        match self {
            Scalar::F64 => value.to_bits(),
            Scalar::F32 => single.to_bits().into(),
            _ => self.half_from(to_odd(single, value.partial_cmp(&single.into()))),
        }
    }

    /// The float of this type that is nearest to `value`.
    pub(crate) fn round_from_int(self, value: i128) -> u64 {
        match self {
            Scalar::F64 => i64::try_from(value).map_or_else(|_| value as f64, |small| small as f64).to_bits(),
            Scalar::F32 => i64::try_from(value).map_or_else(|_| value as f32, |small| small as f32).to_bits().into(),
            _ => self.half_from(to_odd(value as f32, Some(value.cmp(&(value as f32 as i128))))),
        }
    }

    /// The float of this type that is nearest to decimal `digits`, in the syntax of Rust's `f64::from_str`.
    pub(crate) fn parse_float(self, digits: &str) -> Option<u64> {
        if self == Scalar::F64 {
            return digits.parse::<f64>().ok().map(f64::to_bits);
        }
        let single: f32 = digits.parse().ok()?;
        if self == Scalar::F32 {
            return Some(single.to_bits().into());
        }
        let exact = (single.is_finite() && single != 0.0).then(|| {
            // 150 places hold any f32 exactly.
            let order = magnitude(digits).cmp(&magnitude(&format!("{single:.150e}")));
            if single < 0.0 { order.reverse() } else { order }
        });
        Some(self.half_from(to_odd(single, exact)))
    }
}

/// A non-zero decimal as its exponent and significant digits, which order as its absolute value does.
fn magnitude(text: &str) -> (i64, String) {
    let text = text.trim_start_matches(['-', '+']);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let significant = all.trim_start_matches('0');
    let point = significant.len() as i64 - fraction.len() as i64;
    let exponent = exponent.parse().ok().or_bug("a finite float that is not zero has a huge exponent");
    (point.saturating_add(exponent), significant.trim_end_matches('0').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_just_above_a_half_tie_round_up() {
        let parse = |digits| Scalar::F16.to_f64(Scalar::F16.parse_float(digits).unwrap());
        assert_eq!(parse("1.00048828125"), 1.0);
        assert_eq!(parse("1.000488281250000000000000001"), 1.0009765625);
        assert_eq!(parse("-1.000488281250000000000000001"), -1.0009765625);
    }

    #[test]
    fn an_integer_just_above_a_bf16_tie_rounds_up() {
        let value = (1i64 << 40) + (1 << 32) + 1;
        let rounded = Scalar::BF16.to_f64(cast(Scalar::I64, Scalar::BF16, value as u64));
        assert_eq!(rounded, ((1i64 << 40) + (1 << 33)) as f64);
    }
}
