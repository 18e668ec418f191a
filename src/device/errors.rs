//! What can go wrong with memory on any device.

use crate::diagnostic::errors;

errors! {
    pub enum MemoryError: Fault {
        OverLimit { bytes: usize, held: usize, limit: usize } => ("out of memory: cannot allocate {bytes} bytes")
            .note(format!("the engine's `memory_limit` is {limit} bytes, of which {held} are in use"));
        Exhausted { bytes: usize, device: String, live: usize } =>
            ("out of memory: cannot allocate {bytes} bytes on {device}").note(format!("arrays there hold {live} bytes"));
        HostExhausted { bytes: usize } => ("out of memory: cannot allocate {bytes} bytes on the host");
        CannotPin { bytes: usize } => ("out of memory: cannot pin {bytes} bytes on the host");
    }
}
