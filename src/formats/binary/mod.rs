//! What the binary formats share: an array of fixed-size elements, streamed from a file's layout into C's.

mod convert;
mod plan;
mod scrub;
mod stored;
mod transpose;

pub use convert::store_utf8;
pub use plan::Plan;
pub use scrub::write_scrubbed;
pub use stored::{Stored, StoredField};

use super::Result;
use super::errors::ArrayError;
use super::target::{Progress, Target};
use crate::runtime::host_bytes;
use crate::types::{MAX_RANK, Scalar, Type};
use scrub::Scrubber;
use std::io::Read;
use transpose::Transposer;

/// Small enough to be converted while it is still in the cache.
const CHUNK_BYTES: usize = 256 << 10;
/// Where nothing is converted, a read is as long as reports of progress allow.
const DIRECT_BYTES: usize = 4 << 20;
/// A transposition needs several whole columns at once to write whole cache lines.
const MAX_TRANSPOSED_BYTES: usize = 16 << 20;
/// The most that a byte of a deflate stream can expand to.
pub const MAX_DEFLATE_RATIO: u64 = 1032;

/// An array as a file's header describes it.
pub struct StoredArray {
    pub element: Stored,
    pub shape: Vec<usize>,
    /// Whether the first index varies fastest.
    pub fortran_order: bool,
}

impl StoredArray {
    /// The shape to allocate, and the part of `element` that each stored element fills. Axes past `rank` go into
    /// fixed arrays, so that `[f32; 3]` loads an `[n, 3]` file.
    pub fn fit<'a>(&self, element: &'a Type, rank: usize) -> Result<(&[usize], &'a Type)> {
        let shape = if self.shape.is_empty() { &[1] } else { &self.shape[..] };
        let fitted = shape.split_at_checked(rank).and_then(|(outer, inner)| {
            let part = inner.iter().try_fold(element, |ty, extent| match ty {
                Type::Fixed(part, len) if len == extent => Some(&**part),
                _ => None,
            });
            Some((outer, part?))
        });
        fitted.ok_or_else(|| match shape.len() {
            ..=MAX_RANK => ArrayError::WrongRank { shape: shape.into(), element: element.clone(), rank }.into(),
            count => ArrayError::TooManyAxes { count }.into(),
        })
    }

    /// Reads the elements, which the file has been checked to be long enough for.
    pub fn load(&self, input: &mut dyn Read, target: Target) -> Result<()> {
        let (shape, part) = self.fit(target.element, target.rank)?;
        let plan = Plan::new(&self.element, part)?;
        let (storage, mut progress) = target.allocate(shape)?;
        if storage.is_empty() || plan.stored_size == 0 {
            return Ok(());
        }
        let is_transposed = self.fortran_order && self.shape.iter().filter(|&&extent| extent > 1).count() > 1;
        match is_transposed.then(|| Transposer::new(&self.shape, plan.size)) {
            None if plan.keeps_layout(part) => read_in_place(input, part, storage, &mut progress),
            transposer => read_converted(input, &plan, transposer, storage, &mut progress),
        }
    }
}

fn read_in_place(input: &mut dyn Read, element: &Type, storage: &mut [u8], progress: &mut Progress) -> Result<()> {
    // Padding may hold anything, so only a `bool` needs attention.
    let scrubber = has_bool(element).then(|| Scrubber::new(element)).transpose()?;
    let chunk_bytes = if scrubber.is_some() { CHUNK_BYTES } else { DIRECT_BYTES }.next_multiple_of(element.size());
    let total = storage.len() as u64;
    for (index, chunk) in storage.chunks_mut(chunk_bytes).enumerate() {
        input.read_exact(chunk)?;
        scrubber.iter().for_each(|scrubber| scrubber.scrub(chunk));
        progress.report(((index + 1) * chunk_bytes) as u64, total)?;
    }
    Ok(())
}

fn has_bool(ty: &Type) -> bool {
    let ty = ty.innermost();
    ty.scalar() == Some(Scalar::Bool) || ty.fields().iter().any(|field| has_bool(&field.ty))
}

fn read_converted(
    input: &mut dyn Read,
    plan: &Plan,
    transposer: Option<Transposer>,
    storage: &mut [u8],
    progress: &mut Progress,
) -> Result<()> {
    let (total, widest) = (storage.len() / plan.size, plan.size.max(plan.stored_size));
    let budget = (storage.len() / 16).clamp(CHUNK_BYTES, MAX_TRANSPOSED_BYTES);
    let per_chunk =
        transposer.as_ref().map_or(CHUNK_BYTES / widest, |it| it.chunk_len(budget / widest)).clamp(1, total);
    let mut buffer = host_bytes(per_chunk * plan.stored_size)?;
    let mut converted = host_bytes(if transposer.is_none() || plan.is_copy() { 0 } else { per_chunk * plan.size })?;
    for first in (0..total).step_by(per_chunk) {
        let count = per_chunk.min(total - first);
        let stored = &mut buffer[..count * plan.stored_size];
        input.read_exact(stored)?;
        match &transposer {
            None => plan.convert(stored, &mut storage[first * plan.size..][..count * plan.size])?,
            Some(transposer) if plan.is_copy() => transposer.scatter(stored, first, storage),
            Some(transposer) => {
                converted.fill(0);
                plan.convert(stored, &mut converted)?;
                transposer.scatter(&converted[..count * plan.size], first, storage);
            }
        }
        progress.report(((first + count) * widest) as u64, (total * widest) as u64)?;
    }
    Ok(())
}
