//! Making values canonical: padding becomes 0, and a `bool` 0 or 1.

use super::CHUNK_BYTES;
use crate::formats::Result;
use crate::runtime::host_bytes;
use crate::types::{Scalar, Type};
use std::io::Write;

/// Long enough for the loop over it to run as vectors.
const SHORTEST_PATTERN: usize = 1024;

pub struct Scrubber {
    /// The greatest value of each byte, for a whole number of elements.
    limits: Vec<u8>,
}

impl Scrubber {
    /// `element` has some bytes.
    pub fn new(element: &Type) -> Result<Scrubber> {
        let mut limits = host_bytes(SHORTEST_PATTERN.next_multiple_of(element.size()))?;
        for base in (0..limits.len()).step_by(element.size()) {
            element.each_scalar(base, &mut |scalar, offset| {
                limits[offset..][..scalar.size()].fill(if scalar == Scalar::Bool { 1 } else { u8::MAX });
            });
        }
        Ok(Scrubber { limits })
    }

    pub fn scrub(&self, elements: &mut [u8]) {
        for run in elements.chunks_mut(self.limits.len()) {
            run.iter_mut().zip(&self.limits).for_each(|(byte, limit)| *byte = (*byte).min(*limit));
        }
    }
}

/// Writes elements so that equal arrays give equal files, and no stale memory leaks through padding.
pub fn write_scrubbed(out: &mut dyn Write, element: &Type, data: &[u8]) -> Result<()> {
    if data.is_empty() || element.is_dense() {
        return Ok(out.write_all(data)?);
    }
    let scrubber = Scrubber::new(element)?;
    let mut buffer = host_bytes(CHUNK_BYTES.next_multiple_of(element.size()))?;
    for chunk in data.chunks(buffer.len()) {
        let copy = &mut buffer[..chunk.len()];
        copy.copy_from_slice(chunk);
        scrubber.scrub(copy);
        out.write_all(copy)?;
    }
    Ok(())
}
