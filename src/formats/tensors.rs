//! `.safetensors` files: the length of a JSON header, the header, and then little-endian, row-major tensors.

use super::binary::{Stored, StoredArray};
use super::names::{choose_array, printable, quoted};
use super::suggest::Script;
use super::target::{Target, zeroed};
use super::{FormatError, Result};
use crate::types::Scalar;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Leaves `file` at the first tensor. The crate's own reader wants the whole file in memory.
fn read_header(file: &mut File, len: u64) -> Result<Metadata> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let header_len = u64::from_le_bytes(length);
    let Some(available) = len.saturating_sub(8).checked_sub(header_len).filter(|_| header_len <= MAX_HEADER_BYTES)
    else {
        fail!("it is cut short or not a .safetensors file: it has {len} bytes, and its header claims {header_len}");
    };
    let mut header = zeroed(header_len as usize)?;
    file.read_exact(&mut header)?;
    // This also checks that the tensors lie end to end, each with the size that its shape needs.
    let metadata: Metadata = serde_json::from_slice(&header)
        .map_err(|error| FormatError(format!("its header is malformed: {}", printable(error.to_string().chars()))))?;
    if metadata.data_len() as u64 > available {
        fail!("the file is cut short: its tensors need {} bytes, but {available} follow", metadata.data_len());
    }
    Ok(metadata)
}

fn stored_array(tensor: &TensorInfo) -> StoredArray {
    let scalar = match tensor.dtype {
        Dtype::BOOL => Some(Scalar::Bool),
        // The other names are gk's, in capitals.
        dtype => Scalar::from_name(&dtype.to_string().to_lowercase()),
    };
    let foreign = || Stored::Foreign { name: tensor.dtype.to_string(), size: tensor.dtype.bitsize() / 8 };
    let element = scalar.map_or_else(foreign, Stored::little_endian);
    StoredArray { element, shape: tensor.shape.clone(), fortran_order: false }
}

fn sorted_names(metadata: &Metadata) -> Vec<String> {
    let mut names = metadata.offset_keys();
    names.sort();
    names
}

pub fn load(mut file: File, len: u64, name: Option<&str>, target: Target) -> Result<()> {
    let metadata = read_header(&mut file, len)?;
    let names = sorted_names(&metadata);
    let name = &names[choose_array(&names, name)?];
    let Some(tensor) = metadata.info(name) else { fail!("it has no array called {}", quoted(name)) };
    file.seek(SeekFrom::Current(tensor.data_offsets.0 as i64))?;
    stored_array(tensor).load(&mut file, target).map_err(|error| error.within(format_args!("array {}", quoted(name))))
}

pub fn describe(mut file: File, len: u64, script: &mut Script) -> Result<()> {
    let metadata = read_header(&mut file, len)?;
    for name in sorted_names(&metadata) {
        if let Some(tensor) = metadata.info(&name) {
            script.add(Some(&name), &stored_array(tensor));
        }
    }
    Ok(())
}
