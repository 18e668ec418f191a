//! One cell's text as a value.

use super::numeral::{self, Form, Role};
use super::source::{Source, lossy};
use super::words::Window;
use crate::formats::names::quoted;
use crate::formats::{FormatError, Result};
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
pub fn store_plain(window: Window, scalar: Scalar, marks: Marks, out: &mut [u8]) -> bool {
    // The common types get copies of their own, in which every question about the type is settled.
    match scalar {
        Scalar::F64 => store_plain_as(window, Scalar::F64, marks, out),
        Scalar::F32 => store_plain_as(window, Scalar::F32, marks, out),
        Scalar::I64 => store_plain_as(window, Scalar::I64, marks, out),
        Scalar::I32 => store_plain_as(window, Scalar::I32, marks, out),
        _ => store_plain_as(window, scalar, marks, out),
    }
}

#[inline(always)]
fn store_plain_as(window: Window, scalar: Scalar, marks: Marks, out: &mut [u8]) -> bool {
    let Some(bits) = parse_plain(window, scalar, marks) else { return false };
    scalar.write(bits, out);
    true
}

#[inline(always)]
fn parse_plain(window: Window, scalar: Scalar, marks: Marks) -> Option<u64> {
    if !scalar.is_float() {
        let value = window.short_integer().or_else(|| str::from_utf8(window.cell()).ok()?.parse().ok())?;
        return in_range(value.into(), scalar);
    }
    let mark = match (marks.point, marks.comma) {
        (Role::Decimal, _) => b'.',
        (_, Role::Decimal) => b',',
        _ => return window.short_integer().filter(|&value| value != 0).and_then(|value| finite(value as f64, scalar)),
    };
    match window.short_decimal(mark) {
        Some(value) => finite(value, scalar),
        None => long_decimal(window, mark, scalar),
    }
}

#[inline(always)]
fn finite(value: f64, scalar: Scalar) -> Option<u64> {
    Some(scalar.round_from(value)).filter(|&bits| scalar != Scalar::F16 || scalar.to_f64(bits).is_finite())
}

fn long_decimal(window: Window, mark: u8, scalar: Scalar) -> Option<u64> {
    if mark == b'.' {
        return finite_float(window.cell(), scalar);
    }
    let mut text: [u8; 32] = *window.text.first_chunk()?;
    // The two marks trade places, so that a point is refused.
    text.iter_mut().for_each(|byte| *byte ^= if matches!(*byte, b'.' | b',') { b'.' ^ b',' } else { 0 });
    finite_float(text.get(..window.len)?, scalar)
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
pub fn parse(cell: &[u8], scalar: Scalar, marks: Marks, digits: &mut String) -> Result<u64> {
    let cell = cell.trim_ascii();
    let shown = || quoted(&lossy(cell));
    if scalar == Scalar::Bool && !cell.is_empty() {
        let value = if let [digit @ (b'0' | b'1')] = cell { Some(*digit == b'1') } else { parse_bool(cell) };
        let Some(value) = value else { fail!("{} is not true, false, yes, no, 1 or 0", shown()) };
        return Ok(value.into());
    }
    let decimal = match numeral::form(cell) {
        Some(Form::Clear { grouping: Some(b' '), .. }) if !marks.spaces_group => return Err(not_a_number(cell)),
        Some(Form::Clear { decimal, .. }) => decimal,
        Some(Form::Ambiguous(mark)) => match if mark == b'.' { marks.point } else { marks.comma } {
            Role::Decimal => Some(mark),
            Role::Grouping => None,
            Role::Unknown => return Err(ambiguous(cell, mark)),
        },
        None => return parse_word(cell, scalar),
    };
    numeral::normalise(cell, decimal, digits);
    let bits = if scalar.is_float() {
        finite_float(digits.as_bytes(), scalar)
    } else {
        let value = whole_number(digits).map_err(|flaw| FormatError(format!("{} {flaw}", shown())))?;
        value.and_then(|value| in_range(value, scalar))
    };
    bits.ok_or_else(|| FormatError(format!("{} is out of the range of {scalar}", shown())))
}

fn parse_word(cell: &[u8], scalar: Scalar) -> Result<u64> {
    let value = if numeral::is_missing(cell) { Some(f64::NAN) } else { lossy(cell).parse().ok() };
    match value {
        Some(value) if scalar.is_float() => Ok(scalar.round_from(value)),
        Some(_) if cell.is_empty() => fail!("the cell is empty, which only a float can be (as NaN), not {scalar}"),
        Some(_) => fail!("{} can be a float, but not {scalar}", quoted(&lossy(cell))),
        None => Err(not_a_number(cell)),
    }
}

/// The exact value of `12`, `12.0` or `1.2e1`; `None` if it is huge.
fn whole_number(text: &str) -> Result<Option<i128>, &'static str> {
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
        return Err("is not a whole number; load it as a float");
    }
    if unwritten > 0 && !fraction.is_empty() && significant.len() as i64 + zeros >= ROUNDED_DIGITS {
        return Err("may have lost digits in a spreadsheet; write it in full, or load it as a float");
    }
    let scale = u32::try_from(zeros).ok().and_then(|zeros| 10i128.checked_pow(zeros));
    let magnitude = significant.parse::<i128>().ok().zip(scale).and_then(|(value, scale)| value.checked_mul(scale));
    Ok(magnitude.map(|value| if text.starts_with('-') { -value } else { value }))
}

fn ambiguous(cell: &[u8], mark: u8) -> FormatError {
    let (text, name) = (lossy(cell), if mark == b'.' { "point" } else { "comma" });
    let (fraction, whole) = (text.replace(',', "."), text.replace(char::from(mark), ""));
    FormatError(format!(
        "`{text}` is ambiguous: its {name} may be a decimal {name} or a thousands separator, and the other numbers \
         do not settle which; write {whole} or {fraction}0"
    ))
}

fn not_a_number(cell: &[u8]) -> FormatError {
    let text = lossy(cell);
    let has_digits = cell.iter().any(u8::is_ascii_digit);
    let advice = if has_digits && text.contains(['$', '€', '£', '¥', '%', '(']) {
        "; save it as a plain number, with no currency, percent sign or brackets"
    } else if text.contains(' ') && text.split_whitespace().all(|word| word.parse::<f64>().is_ok()) {
        "; separate cells with commas, semicolons or tabs, not with spaces"
    } else {
        ""
    };
    FormatError(format!("{} is not a number{advice}", quoted(&text)))
}

/// Writes a cell as UTF-8 to the start of `out`.
#[inline]
pub fn store_text(source: &Source, cell: &[u8], out: &mut [u8]) -> Result<()> {
    if cell.len() <= out.len() && cell.is_ascii() && !cell.starts_with(b"'") {
        out[..cell.len()].copy_from_slice(cell);
        return Ok(());
    }
    let decoded = source.decode(cell)?;
    let text = without_apostrophe(&decoded);
    match out.get_mut(..text.len()) {
        Some(out) => out.copy_from_slice(text.as_bytes()),
        None => fail!("{} has {} bytes, too many for [u8; {}]", quoted(text), text.len(), out.len()),
    }
    Ok(())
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
