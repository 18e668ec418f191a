//! NumPy's `.npy` files, as `numpy.lib.format` specifies them.

mod dtype;
mod literal;
mod types;

pub use types::{dtype_of, type_of_dtype};

use super::Result;
use super::binary::{StoredArray, write_scrubbed};
use super::errors::{ArrayError, FileError};
use super::target::{byte_count, require_bytes, unfold};
use crate::runtime::host_bytes;
use crate::types::Type;
use literal::Literal;
use std::io::{Read, Write};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;
/// Enough for tens of thousands of fields. A parsed header takes many times its length.
const MAX_HEADER_BYTES: usize = 1 << 20;

/// Reads up to the first element. `len` is the length of the whole file.
pub fn read_header(input: &mut dyn Read, len: u64) -> Result<StoredArray> {
    let mut start = [0; 8];
    if len < 8 || input.read_exact(&mut start).map(|()| !start.starts_with(MAGIC))? {
        return Err(FileError::Damaged { extension: ".npy", cause: None }.into());
    }
    let [.., major, minor] = start;
    let length_bytes = match (major, minor) {
        (1, 0) => 2,
        (2 | 3, 0) => 4,
        _ => return Err(ArrayError::NpyVersion { major, minor }.into()),
    };
    let mut length = [0; 4];
    input.read_exact(&mut length[..length_bytes])?;
    let header_len = u32::from_le_bytes(length) as usize;
    require_short(header_len)?;
    let available = require_bytes((start.len() + length_bytes + header_len) as u128, len)?;
    let mut header = host_bytes(header_len)?;
    input.read_exact(&mut header)?;
    let text = if major == 3 { String::from_utf8_lossy(&header) } else { encoding_rs::mem::decode_latin1(&header) };
    let array = parse_header(&text)?;
    require_bytes(byte_count(&array.shape, array.element.size())? as u128, available)?;
    Ok(array)
}

fn parse_header(text: &str) -> Result<StoredArray> {
    let header = Literal::parse(text)?;
    let descr = header.get("descr").ok_or(ArrayError::MissingKey { key: "descr" })?;
    let shape = header.get("shape").and_then(Literal::numbers).ok_or(ArrayError::MissingKey { key: "shape" })?;
    let Some(&Literal::Bool(fortran_order)) = header.get("fortran_order") else {
        return Err(ArrayError::MissingKey { key: "fortran_order" }.into());
    };
    Ok(StoredArray { element: dtype::parse(descr)?, shape, fortran_order })
}

fn require_short(bytes: usize) -> Result<(), ArrayError> {
    if bytes > MAX_HEADER_BYTES { Err(ArrayError::LongHeader { bytes, limit: MAX_HEADER_BYTES }) } else { Ok(()) }
}

pub fn save(out: &mut dyn Write, element: &Type, shape: &[usize], data: &[u8]) -> Result<()> {
    // NumPy has no arrays of sub-arrays: they become axes.
    let (shape, element) = unfold(shape, element);
    let (descr, shape) = (dtype_of(element), literal::tuple(&shape));
    write_header(out, &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}"))?;
    write_scrubbed(out, element, data)
}

/// Writes the oldest version that can hold `header`, as NumPy does.
fn write_header(out: &mut dyn Write, header: &str) -> Result<()> {
    let (major, length_bytes) = match header.is_ascii() {
        true if header.len() + ALIGNMENT <= usize::from(u16::MAX) => (1, 2),
        true => (2, 4),
        false => (3, 4),
    };
    let prefix_len = MAGIC.len() + 2 + length_bytes;
    let padded_len = (prefix_len + header.len() + 1).next_multiple_of(ALIGNMENT) - prefix_len;
    require_short(padded_len)?;
    out.write_all(MAGIC)?;
    out.write_all(&[major, 0])?;
    out.write_all(&padded_len.to_le_bytes()[..length_bytes])?;
    Ok(writeln!(out, "{header}{}", " ".repeat(padded_len - header.len() - 1))?)
}
