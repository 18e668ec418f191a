//! Keeps large plain values from using up the host's memory, which would end the process, or a constant's time.

use super::{Flow, Machine, Value};
use crate::diagnostic::{Diagnostic, Span};
use std::sync::Arc;

/// A smaller value costs no more than a step, and the limit on open calls bounds how many there are.
pub const LARGE: usize = 1024;
const BYTES_PER_STEP: usize = 64;
/// Memory is looked at each time that so many bytes of large values have passed.
const BYTES_BETWEEN_LOOKS: usize = 32 << 20;
/// The most that the variables of all open calls may hold in plain values.
const MAX_HELD_BYTES: usize = 1 << 30;

/// A value's share of the bytes that it holds.
fn held(value: &Value) -> usize {
    match value {
        Value::Bytes(bytes) => bytes.len() / Arc::strong_count(bytes),
        Value::Parts(parts) => parts.iter().map(held).sum::<usize>() / Arc::strong_count(parts),
        Value::Cell(cell) => cell.try_lock().map_or(0, |inner| held(&inner)),
        _ => 0,
    }
}

impl Value {
    /// Whether a variable that holds this is read by a plain clone.
    #[inline]
    pub(super) fn is_light(&self) -> bool {
        !matches!(self, Value::Cell(_)) && !matches!(self, Value::Bytes(bytes) if bytes.len() >= LARGE)
    }
}

impl Machine<'_> {
    /// Accounts for a large value that is about to be made, or else shared and perhaps copied later.
    #[cold]
    pub(super) fn make_room(&mut self, bytes: usize, is_made: bool, span: Span) -> Flow<()> {
        if is_made {
            self.steps_left = self.steps_left.saturating_sub((bytes / BYTES_PER_STEP) as u32).max(1);
            self.step().map_err(|stop| stop.at(span))?;
        }
        self.bytes_passed += bytes;
        if self.bytes_passed < BYTES_BETWEEN_LOOKS {
            return Ok(());
        }
        self.bytes_passed = 0;
        // Reserving touches no page, so this is quick.
        let has_room =
            std::hint::black_box(Vec::<u8>::new()).try_reserve_exact(4 * (bytes + BYTES_BETWEEN_LOOKS)).is_ok();
        let error = match self.stack.iter().map(held).sum::<usize>() {
            total if total > MAX_HELD_BYTES => {
                format!("variables hold {total} bytes of plain values, and the limit is {MAX_HELD_BYTES}")
            }
            _ if !has_room => format!("out of memory: there is no room to work with a value of {bytes} bytes"),
            _ => return Ok(()),
        };
        Err(Diagnostic::fault(error).at(span).help("keep large data in an `Array`").into())
    }
}
