//! `.safetensors` files: the length of a JSON header, the header, and then little-endian, row-major tensors.

use super::binary::{Stored, StoredArray, write_scrubbed};
use super::names::choose_array;
use super::suggest::Script;
use super::target::{Target, require_bytes, unfold};
use super::{Contents, Entry, FileError, Result};
use crate::diagnostic::OrBug;
use crate::runtime::host_bytes;
use crate::types::Scalar;
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The tensors by name. Leaves `file` at the first one. The crate's own reader wants the whole file in memory.
fn read_header(file: &mut File, len: u64) -> Result<BTreeMap<String, TensorInfo>> {
    let damaged = |cause| FileError::Damaged { extension: ".safetensors", cause };
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let header_len = u64::from_le_bytes(length);
    if header_len > MAX_HEADER_BYTES {
        return Err(damaged(None).into());
    }
    let available = require_bytes(header_len.into(), len.saturating_sub(8))?;
    let mut header = host_bytes(header_len as usize)?;
    file.read_exact(&mut header)?;
    // This also checks that the tensors lie end to end, each with the size that its shape needs.
    let metadata: Metadata = serde_json::from_slice(&header).map_err(|error| damaged(Some(error.to_string())))?;
    require_bytes(metadata.data_len() as u128, available)?;
    Ok(metadata.tensors().into_iter().map(|(name, tensor)| (name, tensor.clone())).collect())
}

fn stored_array(tensor: &TensorInfo) -> StoredArray {
    let scalar = match tensor.dtype {
        Dtype::BOOL => Some(Scalar::Bool),
        // The other names are gk's, in capitals.
        dtype => Scalar::from_name(&dtype.to_string().to_lowercase()),
    };
    let foreign = || Stored::Foreign { name: tensor.dtype.to_string(), size: tensor.dtype.bitsize() / 8 };
    let element = match tensor.dtype {
        Dtype::C64 => Stored::complex(Scalar::F32, false),
        _ => scalar.map_or_else(foreign, Stored::little_endian),
    };
    StoredArray { element, shape: tensor.shape.clone(), fortran_order: false }
}

pub fn load(mut file: File, len: u64, name: Option<&str>, target: Target) -> Result<()> {
    let tensors = read_header(&mut file, len)?;
    let names: Vec<_> = tensors.keys().cloned().collect();
    let name = &names[choose_array(&names, name)?];
    file.seek(SeekFrom::Current(tensors[name].data_offsets.0 as i64))?;
    let outcome = stored_array(&tensors[name]).load(&mut file, target);
    outcome.map_err(|error| error.with(FileError::InArray { name: name.clone() }))
}

pub fn names(mut file: File, len: u64) -> Result<Vec<String>> {
    Ok(read_header(&mut file, len)?.into_keys().collect())
}

pub fn save(out: &mut dyn Write, entries: &[Entry], contents: Contents) -> Result<()> {
    // With the widest first, each tensor is aligned for a reader that maps the file.
    let mut order = Vec::from_iter(entries.iter().enumerate());
    order.sort_by_key(|(_, entry)| std::cmp::Reverse(entry.element.innermost().size()));
    let (mut tensors, mut end) = (Vec::new(), 0);
    for (_, Entry { name, element, shape }) in &order {
        if name == "__metadata__" {
            return Err(FileError::ReservedName { name: name.clone() }.into());
        }
        let (shape, element) = unfold(shape, element);
        let dtype = match (element.scalar(), element.complex_part()) {
            (Some(scalar), _) => serde_json::from_value(scalar.to_string().to_uppercase().into()).ok(),
            (_, part) => (part == Some(Scalar::F32)).then_some(Dtype::C64),
        };
        let dtype = dtype.ok_or_else(|| FileError::NoTensorType { name: name.clone(), ty: element.clone() })?;
        let data_offsets = (end, end + shape.iter().product::<usize>() * element.size());
        end = data_offsets.1;
        tensors.push((name.clone(), TensorInfo { dtype, shape, data_offsets }));
    }
    let header = Metadata::new(None, tensors).ok().and_then(|metadata| serde_json::to_vec(&metadata).ok());
    let mut header = header.or_bug("the tensors do not lie end to end");
    header.resize(header.len().next_multiple_of(8), b' ');
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    order
        .into_iter()
        .try_for_each(|(number, entry)| contents(number, &mut |data| write_scrubbed(out, &entry.element, data)))
}

pub fn describe(mut file: File, len: u64, script: &mut Script) -> Result<()> {
    read_header(&mut file, len)?.iter().for_each(|(name, tensor)| script.add(Some(name), &stored_array(tensor)));
    Ok(())
}
