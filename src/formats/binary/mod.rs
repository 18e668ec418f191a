//! What the binary formats share: an array of fixed-size elements, streamed from a file's layout into C's.

mod convert;
mod plan;
mod scrub;
mod stored;
mod transpose;

pub use plan::Plan;
pub use scrub::write_scrubbed;
pub use stored::{Stored, StoredField};

use super::Result;
use super::target::{Progress, Target, byte_count, zeroed};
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
    pub fn check_fits(&self, available: u64) -> Result<()> {
        let claimed = byte_count(&self.shape, self.element.size())?;
        if claimed as u64 > available {
            fail!(
                "the file is cut short: the shape {:?} in its header needs {claimed} bytes, but {available} follow",
                self.shape
            );
        }
        Ok(())
    }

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
        match (fitted, shape.len()) {
            (Some(fitted), _) => Ok(fitted),
            (None, actual @ ..=MAX_RANK) => fail!(
                "it has shape {shape:?}, which is no array of {element} with rank {rank}; use `load::<{}, {actual}>`",
                element.innermost()
            ),
            (None, actual) => fail!("it has {actual} axes, and an array has at most {MAX_RANK}"),
        }
    }

    /// Reads the elements, which [`StoredArray::check_fits`] has found room for in the file.
    pub fn load(&self, input: &mut dyn Read, target: Target) -> Result<()> {
        let (shape, part) = self.fit(target.element, target.rank)?;
        let plan = Plan::new(&self.element, part)?;
        let (storage, mut progress) = target.allocate(shape)?;
        if storage.is_empty() || plan.stored_size == 0 {
            return Ok(());
        }
        if self.fortran_order && self.shape.iter().filter(|&&extent| extent > 1).count() > 1 {
            self.load_transposed(input, &plan, storage, &mut progress)
        } else if plan.keeps_layout(part) {
            read_in_place(input, part, storage, &mut progress)
        } else {
            read_converted(input, &plan, storage, &mut progress)
        }
    }

    fn load_transposed(
        &self,
        input: &mut dyn Read,
        plan: &Plan,
        storage: &mut [u8],
        progress: &mut Progress,
    ) -> Result<()> {
        let total = storage.len() / plan.size;
        let budget = (storage.len() / 16).clamp(CHUNK_BYTES, MAX_TRANSPOSED_BYTES);
        let transposer = Transposer::new(&self.shape, plan.size);
        let per_chunk = transposer.chunk_len(budget / plan.size.max(plan.stored_size)).min(total);
        let mut stored = zeroed(per_chunk * plan.stored_size)?;
        let mut converted = zeroed(if plan.is_copy() { 0 } else { per_chunk * plan.size })?;
        for first in (0..total).step_by(per_chunk) {
            let count = per_chunk.min(total - first);
            let mut chunk = &mut stored[..count * plan.stored_size];
            input.read_exact(chunk)?;
            if !plan.is_copy() {
                converted.fill(0);
                plan.convert(chunk, &mut converted)?;
                chunk = &mut converted[..count * plan.size];
            }
            transposer.scatter(chunk, first, storage);
            progress.report(((first + count) * plan.size) as u64, storage.len() as u64)?;
        }
        Ok(())
    }
}

fn read_in_place(input: &mut dyn Read, element: &Type, storage: &mut [u8], progress: &mut Progress) -> Result<()> {
    // Padding may hold anything, so only a `bool` needs attention.
    let scrubber = has_bool(element).then(|| Scrubber::new(element)).transpose()?;
    let chunk_bytes = if scrubber.is_some() { CHUNK_BYTES } else { DIRECT_BYTES };
    let (mut done, total) = (0, storage.len() as u64);
    for chunk in storage.chunks_mut(chunk_bytes.next_multiple_of(element.size())) {
        input.read_exact(chunk)?;
        if let Some(scrubber) = &scrubber {
            scrubber.scrub(chunk);
        }
        done += chunk.len() as u64;
        progress.report(done, total)?;
    }
    Ok(())
}

fn has_bool(ty: &Type) -> bool {
    let ty = ty.innermost();
    ty.scalar() == Some(Scalar::Bool) || ty.fields().iter().any(|field| has_bool(&field.ty))
}

fn read_converted(input: &mut dyn Read, plan: &Plan, storage: &mut [u8], progress: &mut Progress) -> Result<()> {
    let count = storage.len() / plan.size;
    let per_chunk = (CHUNK_BYTES / plan.size.max(plan.stored_size)).clamp(1, count);
    let mut buffer = zeroed(per_chunk * plan.stored_size)?;
    let (mut done, total) = (0, (count * plan.stored_size) as u64);
    for chunk in storage.chunks_mut(per_chunk * plan.size) {
        let stored = &mut buffer[..chunk.len() / plan.size * plan.stored_size];
        input.read_exact(stored)?;
        plan.convert(stored, chunk)?;
        done += stored.len() as u64;
        progress.report(done, total)?;
    }
    Ok(())
}
