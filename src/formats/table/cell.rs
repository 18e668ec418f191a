//! One cell's text as a value.

use super::numeral::{self, Notation, Role};
use super::source::{Source, lossy};
use super::swar::PaddedCell;
use crate::diagnostic::Result;
use crate::formats::binary::store_utf8;
use crate::formats::errors::TableError;
use crate::types::{Scalar, cast};

/// From this many digits on, a spreadsheet shows a whole number rounded, as `1.23457E+11`, and saves what it shows.
const ROUNDED_DIGITS: i64 = 12;

/// How a column's ambiguous marks are read.
#[derive(Clone, Copy)]
pub struct Marks {
    pub point: Role,
    pub comma: Role,
    /// False where `100 200` may as well be two cells.
    pub spaces_group: bool,
}

/// Stores a number as programs write it, whose only mark is the column's decimal one. False for any other cell.
#[inline(always)]
pub fn store_plain(padded: PaddedCell, scalar: Scalar, marks: Marks, out: &mut [u8]) -> bool {
    // The common types get copies of their own, in which the tests of the type fold away.
    match scalar {
        Scalar::F64 => store_plain_as(padded, Scalar::F64, marks, out),
        Scalar::F32 => store_plain_as(padded, Scalar::F32, marks, out),
        Scalar::I64 => store_plain_as(padded, Scalar::I64, marks, out),
        Scalar::I32 => store_plain_as(padded, Scalar::I32, marks, out),
        _ => store_plain_as(padded, scalar, marks, out),
    }
}

#[inline(always)]
fn store_plain_as(padded: PaddedCell, scalar: Scalar, marks: Marks, out: &mut [u8]) -> bool {
    parse_plain(padded, scalar, marks).map(|bits| scalar.write(bits, out)).is_some()
}

#[inline(always)]
fn parse_plain(padded: PaddedCell, scalar: Scalar, marks: Marks) -> Option<u64> {
    if !scalar.is_float() {
        let value = padded.short_integer().or_else(|| str::from_utf8(padded.cell()).ok()?.parse().ok())?;
        return in_range(value.into(), scalar);
    }
    let mark = match (marks.point, marks.comma) {
        (Role::Decimal, _) => b'.',
        (_, Role::Decimal) => b',',
        _ => return padded.short_integer().filter(|&value| value != 0).and_then(|value| finite(value as f64, scalar)),
    };
    match padded.short_decimal(mark) {
        Some(value) => finite(value, scalar),
        None => long_decimal(padded, mark, scalar),
    }
}

#[inline(always)]
fn finite(value: f64, scalar: Scalar) -> Option<u64> {
    Some(scalar.round_from(value)).filter(|&bits| scalar != Scalar::F16 || scalar.to_f64(bits).is_finite())
}

fn long_decimal(padded: PaddedCell, mark: u8, scalar: Scalar) -> Option<u64> {
    if mark == b'.' {
        return finite_float(padded.cell(), scalar);
    }
    let mut text: [u8; 32] = *padded.text.first_chunk()?;
    // The two marks trade places, so that a point is refused.
    text.iter_mut().for_each(|byte| *byte ^= if matches!(*byte, b'.' | b',') { b'.' ^ b',' } else { 0 });
    finite_float(text.get(..padded.len)?, scalar)
}

#[inline]
fn in_range(value: i128, scalar: Scalar) -> Option<u64> {
    let (min, max) = scalar.int_range();
    (min..=max).contains(&value).then_some(value as u64)
}

#[inline]
fn finite_float(text: &[u8], scalar: Scalar) -> Option<u64> {
    let single = || fast_float2::parse::<f32, _>(text).ok().map(|value| u64::from(value.to_bits()));
    let bits = match scalar {
        Scalar::F64 => fast_float2::parse::<f64, _>(text).ok()?.to_bits(),
        Scalar::F32 => single()?,
        // Rounding through f32 goes wrong only from halfway between two half floats, where its low bits are zero.
        _ => match single()? {
            single if single & 0xfff != 0 => cast(Scalar::F32, scalar, single),
            _ => scalar.parse_float(str::from_utf8(text).ok()?)?,
        },
    };
    scalar.to_f64(bits).is_finite().then_some(bits)
}

pub fn parse_bool(cell: &[u8]) -> Option<bool> {
    let is_any = |words: [&str; 2]| words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()));
    is_any(["true", "yes"]).then_some(true).or_else(|| is_any(["false", "no"]).then_some(false))
}

/// The canonical bits of a value in any form. `digits` is any string, kept to save allocations.
pub fn parse(cell: &[u8], scalar: Scalar, marks: Marks, digits: &mut String) -> Result<u64, TableError> {
    let cell = cell.trim_ascii();
    let text = || lossy(cell).into_owned();
    if scalar == Scalar::Bool && !cell.is_empty() {
        let value = if let [digit @ (b'0' | b'1')] = cell { Some(*digit == b'1') } else { parse_bool(cell) };
        return value.map(u64::from).ok_or_else(|| TableError::NotBool { text: text() });
    }
    let decimal = match numeral::notation(cell) {
        Some(Notation::Clear { decimal, grouping }) if grouping != Some(b' ') || marks.spaces_group => decimal,
        Some(Notation::Ambiguous(mark)) => match if mark == b'.' { marks.point } else { marks.comma } {
            Role::Decimal => Some(mark),
            Role::Grouping => None,
            Role::Unknown => return Err(TableError::Ambiguous { text: text(), mark: mark.into() }),
        },
        // Words such as `NA` and `inf` are floats.
        _ => match if numeral::is_missing(cell) { Some(f64::NAN) } else { lossy(cell).parse().ok() } {
            Some(value) if scalar.is_float() => return Ok(scalar.round_from(value)),
            Some(_) if cell.is_empty() => return Err(TableError::EmptyCell { scalar }),
            Some(_) => return Err(TableError::NotWhole { text: text() }),
            None => return Err(TableError::NotNumber { text: text() }),
        },
    };
    numeral::normalise(cell, decimal, digits);
    let bits = match scalar.is_float() {
        true => finite_float(digits.as_bytes(), scalar),
        false => whole_number(digits, cell)?.and_then(|value| in_range(value, scalar)),
    };
    bits.ok_or_else(|| TableError::OutOfRange { text: text(), scalar })
}

/// The exact value of `12`, `12.0` or `1.2e1`, which is `cell` normalised; `None` if it is huge.
fn whole_number(text: &str, cell: &[u8]) -> Result<Option<i128>, TableError> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if let Ok(value) = whole.parse()
        && exponent == "0"
        && fraction.bytes().all(|digit| digit == b'0')
    {
        return Ok(Some(value));
    }
    let digits = format!("{}{fraction}", whole.trim_start_matches('-'));
    let significant = digits.trim_matches('0');
    if significant.is_empty() {
        return Ok(Some(0));
    }
    let Ok(exponent) = exponent.parse::<i32>() else { return Ok(None) };
    let unwritten = i64::from(exponent) - fraction.len() as i64;
    let zeros = unwritten + (digits.len() - digits.trim_end_matches('0').len()) as i64;
    if zeros < 0 {
        return Err(TableError::NotWhole { text: lossy(cell).into() });
    }
    if unwritten > 0 && !fraction.is_empty() && significant.len() as i64 + zeros >= ROUNDED_DIGITS {
        return Err(TableError::Rounded { text: lossy(cell).into() });
    }
    let scale = u32::try_from(zeros).ok().and_then(|zeros| 10i128.checked_pow(zeros));
    let magnitude = significant.parse::<i128>().ok().zip(scale).and_then(|(value, scale)| value.checked_mul(scale));
    Ok(magnitude.map(|value| if text.starts_with('-') { -value } else { value }))
}

/// Writes a cell as UTF-8 to the start of `out`.
#[inline]
pub fn store_text(source: &Source, cell: &[u8], out: &mut [u8]) -> Result<()> {
    if cell.len() <= out.len() && cell.is_ascii() && !cell.starts_with(b"'") {
        out[..cell.len()].copy_from_slice(cell);
        return Ok(());
    }
    store_utf8(without_apostrophe(&source.decode(cell)?), out)
}

/// Whether a spreadsheet would take `text`, less any apostrophes before it, for a formula, a number, a date, a truth
/// value or a `sep=` line. Such text is saved behind an apostrophe, which a load takes off again.
pub fn needs_apostrophe(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    let trimmed = text.trim();
    let is_number_like = |c: char| c.is_ascii_digit() || " .,:/+-%()$€£eE".contains(c);
    text.starts_with(['\t', '\r', '\n'])
        || trimmed.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || trimmed.contains(|c: char| c.is_ascii_digit())
            && !trimmed.starts_with(['e', 'E'])
            && trimmed.chars().all(is_number_like)
        || text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("sep="))
        || ["true", "false"].iter().any(|word| trimmed.eq_ignore_ascii_case(word))
}

pub fn without_apostrophe(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| needs_apostrophe(rest)).unwrap_or(text)
}
