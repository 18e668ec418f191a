//! Counts the memory that host values take, since running out of it would end the process.
//!
//! Values share their bytes and copy them when written, so they are not counted one by one. Once enough bytes have been
//! made or passed around, the variables of all open calls are added up.

use super::errors::HostError;
use super::{Flow, Machine, STACK_SEGMENT, Value};
use crate::diagnostic::{Span, with_stack};
use crate::types::Type;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// A smaller value costs no more than a step, and the limit on open calls bounds how many there are.
pub const LARGE: usize = 1024;
pub const MAX_TEXT_BYTES: usize = 64 << 20;
/// The most that the variables of all open calls may hold in plain values and text.
pub const MAX_HELD_BYTES: usize = 1 << 30;
/// About what an allocation takes beyond its content.
pub const BLOCK: usize = 24;
const BYTES_PER_STEP: usize = 64;
/// The variables are added up after an eighth of the engine's limit has passed, within these bounds.
const BYTES_BETWEEN_COUNTS: (usize, usize) = (64 << 10, 32 << 20);

/// The bytes that a value of this type takes, apart from what its handles refer to.
#[inline]
pub fn footprint(ty: &Type) -> usize {
    match ty {
        _ if ty.is_plain() => ty.size(),
        Type::Fixed(element, len) => len.saturating_mul(size_of::<Value>() + footprint(element)),
        _ => ty.fields().iter().map(|field| size_of::<Value>() + footprint(&field.ty)).sum(),
    }
}

/// Adds up the host memory that values refer to. Arrays count for themselves.
struct Census {
    /// Into how many shares a block with so many owners is cut.
    shares: fn(usize) -> usize,
    /// Lists and closures may be shared to any depth, so each is counted whole, and once.
    seen: FxHashSet<usize>,
}

impl Census {
    fn all(&mut self, parts: &[Value]) -> usize {
        size_of_val(parts) + parts.iter().map(|part| self.bytes(part)).sum::<usize>()
    }

    fn bytes(&mut self, value: &Value) -> usize {
        let shares = self.shares;
        match value {
            Value::Bytes(bytes) => (BLOCK + bytes.len()) / shares(Arc::strong_count(bytes)),
            Value::Traced(traced) => {
                (self.bytes(&traced.plain) + traced.link_bytes()) / shares(Arc::strong_count(traced))
            }
            Value::Str(text) => (2 * BLOCK + text.capacity()) / shares(Arc::strong_count(text)),
            Value::Parts(parts) => (BLOCK + self.all(parts)) / shares(Arc::strong_count(parts)),
            Value::Closure(closure) if self.seen.insert(Arc::as_ptr(closure).addr()) => {
                with_stack(|| self.all(&closure.captures))
            }
            Value::List(list) if self.seen.insert(Arc::as_ptr(list).addr()) => {
                let items = list.lock();
                3 * BLOCK + (items.capacity() - items.len()) * size_of::<Value>() + self.all(&items)
            }
            Value::Cell(cell) => self.bytes(&cell.lock()) / shares(Arc::strong_count(cell)),
            Value::Ref(place) => place.held().map_or(0, |held| self.bytes(held)) / shares(Arc::strong_count(place)),
            Value::HostView(view) => {
                view.place.held().map_or(0, |held| self.bytes(held)) / shares(Arc::strong_count(view))
            }
            Value::Unit | Value::Scalar(_) | Value::Array(_) | Value::Closure(_) | Value::List(_) => 0,
            Value::Device(_) | Value::Stream(_) | Value::Team(_) | Value::Region(_) => 0,
        }
    }
}

/// The share of these values in the host memory that they refer to.
pub fn held_by(values: &[Value]) -> usize {
    Census { shares: |owners| owners, seen: FxHashSet::default() }.all(values) - size_of_val(values)
}

impl Value {
    /// The host memory that it refers to, if it came to be the only owner of all that it shares.
    pub fn owned_bytes(&self) -> usize {
        Census { shares: |_| 1, seen: FxHashSet::default() }.bytes(self)
    }

    /// Whether a variable that holds this is read by a clone that needs no counting.
    #[inline]
    pub fn is_light(&self) -> bool {
        match self {
            Value::Bytes(bytes) => bytes.len() < LARGE,
            other => !matches!(other, Value::Cell(_) | Value::Parts(_)),
        }
    }
}

impl Machine<'_> {
    /// Accounts for a value that is made, or else shared and perhaps copied later.
    #[cold]
    pub fn account(&mut self, bytes: usize, is_made: bool, span: Span) -> Flow<()> {
        if is_made {
            (0..bytes.min(MAX_HELD_BYTES) / BYTES_PER_STEP)
                .try_for_each(|_| self.step())
                .map_err(|stop| stop.at(span))?;
        }
        let limit = self.host.as_ref().map_or(usize::MAX, |host| host.session.runtime.settings.memory_limit);
        let interval = (limit / 8).clamp(BYTES_BETWEEN_COUNTS.0, BYTES_BETWEEN_COUNTS.1);
        self.bytes_passed = self.bytes_passed.saturating_add(bytes);
        if self.bytes_passed < interval {
            return Ok(());
        }
        self.bytes_passed = 0;
        Ok(self.count_memory(if is_made { bytes } else { 0 }).map_err(|error| error.at(span))?)
    }

    /// Faults unless what the variables hold, and `new` more bytes, are within the limits.
    pub fn count_memory(&mut self, new: usize) -> crate::diagnostic::Result<()> {
        let bytes = held_by(&self.stack).saturating_add(new);
        if bytes > MAX_HELD_BYTES {
            return Err(HostError::VariablesTooLarge { bytes }.into());
        }
        if let Some(host) = &mut self.host {
            let stacks = size_of_val(&self.stack[..]) + self.stack_segments.saturating_sub(1) * STACK_SEGMENT;
            let charge = (bytes + stacks).saturating_sub(self.bytes_given);
            host.reservation = None;
            host.reservation = Some(host.session.runtime.budget.reserve(charge)?);
        }
        // A failed allocation aborts, so this tries one that is enough until the next count. It touches no page.
        match std::hint::black_box(Vec::<u8>::new()).try_reserve_exact(4 * (new + BYTES_BETWEEN_COUNTS.1)) {
            Ok(()) => Ok(()),
            Err(_) => Err(HostError::NoMemoryForValue { bytes }.into()),
        }
    }
}
