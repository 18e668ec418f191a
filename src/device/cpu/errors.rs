//! Why the `cpu` device cannot be used.

use super::MAX_THREADS;
use crate::diagnostic::errors;

errors! {
    pub enum CpuError: Refused {
        Unusable { cause: Cause } => ("{cause}");
    }
}

#[derive(Debug)]
pub enum Cause {
    /// The value of `GK_THREADS`.
    ThreadCount(String),
    /// Cranelift has no back end for the processor, and gives this reason.
    Processor(&'static str),
    ExecutableMemory(Box<cranelift_module::ModuleError>),
}

impl std::fmt::Display for Cause {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Cause::ThreadCount(text) => {
                write!(out, "GK_THREADS is `{text}`, and must be a whole number from 1 to {MAX_THREADS}")
            }
            Cause::Processor(reason) => write!(out, "cannot compile for this processor: {reason}"),
            Cause::ExecutableMemory(error) => {
                write!(out, "the system gives no executable memory for a kernel: {error}")
            }
        }
    }
}
