//! What the REPL asks of a machine, besides running code.

use super::{Machine, Value};
use crate::diagnostic::Result;
use crate::runtime::{Device, Stream};
use crate::types::Type;
use std::sync::Arc;

impl Value {
    /// What a variable holds, whether or not it has been borrowed.
    pub fn held(&self) -> Value {
        if let Value::Cell(cell) = self { cell.lock().clone() } else { self.clone() }
    }

    /// The shape of an array or view.
    pub fn shape(&self) -> Option<&[usize]> {
        self.layout().map(|layout| layout.extents())
    }
}

impl Machine<'_> {
    /// Sends later work to `device`.
    pub fn move_to(&mut self, device: &Arc<Device>) -> Result<()> {
        self.session()?.stream = Some(Stream::default_of(device));
        Ok(())
    }

    /// The bytes of a plain value, or the packed elements of an array or view.
    pub fn bytes_of(&mut self, value: &Value, ty: &Type) -> Result<Vec<u8>> {
        if ty.is_plain() { Ok(value.with_bytes(ty, <[u8]>::to_vec)) } else { self.packed_bytes(value) }
    }
}
