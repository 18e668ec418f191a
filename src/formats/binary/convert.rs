//! The inner loops of a plan.

use crate::diagnostic::Result;
use crate::formats::errors::{ArrayError, FileError};
use crate::types::{Scalar, cast};

/// Copies the first `N` bytes of each pair, with a single move.
pub fn copy_each<'a, const N: usize>(pairs: impl Iterator<Item = (&'a [u8], &'a mut [u8])>) {
    pairs.for_each(|(from, to)| to[..N].copy_from_slice(&from[..N]));
}

#[inline]
pub fn convert_scalar(from: &[u8], to: &mut [u8], stored: Scalar, big_endian: bool, wanted: Scalar) {
    let mut bits = stored.read(from);
    if big_endian {
        bits = stored.wrap(bits.swap_bytes() >> (64 - stored.bits()));
    }
    wanted.write(if stored == wanted { bits } else { cast(stored, wanted, bits) }, to);
}

/// Converts adjacent scalars in a loop that runs as vectors. False, with nothing done, for an uncommon pair of types.
pub fn convert_run(from: &[u8], to: &mut [u8], stored: Scalar, big_endian: bool, wanted: Scalar) -> bool {
    use Scalar::*;
    match (stored, wanted, big_endian) {
        (I16, I16, true) | (U16, U16, true) => map(from, to, |bytes| u16::from_be_bytes(bytes).to_le_bytes()),
        (I32, I32, true) | (F32, F32, true) => map(from, to, |bytes| u32::from_be_bytes(bytes).to_le_bytes()),
        (I64, I64, true) | (F64, F64, true) => map(from, to, |bytes| u64::from_be_bytes(bytes).to_le_bytes()),
        (U8, F32, _) => map(from, to, |[byte]| f32::from(byte).to_le_bytes()),
        (BF16, F32, false) => map(from, to, |bytes| (u32::from(u16::from_le_bytes(bytes)) << 16).to_le_bytes()),
        (F32, F64, false) => map(from, to, |bytes| f64::from(f32::from_le_bytes(bytes)).to_le_bytes()),
        (I32, I64, false) => map(from, to, |bytes| i64::from(i32::from_le_bytes(bytes)).to_le_bytes()),
        _ => return false,
    }
    true
}

fn map<const FROM: usize, const TO: usize>(from: &[u8], to: &mut [u8], convert: impl Fn([u8; FROM]) -> [u8; TO]) {
    from.as_chunks().0.iter().zip(to.as_chunks_mut().0).for_each(|(from, to)| *to = convert(*from));
}

pub fn encode_utf8(utf32: &[u8], big_endian: bool, out: &mut [u8]) -> Result<()> {
    let decode = if big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let chars = utf32.as_chunks().0.iter().map(|unit| char::from_u32(decode(*unit)));
    store_utf8(chars.collect::<Option<String>>().ok_or(ArrayError::NotUnicode)?.trim_end_matches('\0'), out)
}

/// Writes `text` to the start of a `[u8; N]`.
pub fn store_utf8(text: &str, out: &mut [u8]) -> Result<()> {
    let capacity = out.len();
    let start = out.get_mut(..text.len()).ok_or_else(|| FileError::TextTooLong { text: text.into(), capacity })?;
    start.copy_from_slice(text.as_bytes());
    Ok(())
}
