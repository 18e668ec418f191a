//! The `cpu` device: kernels as machine code, on a pool of threads.

mod jit;
mod launch;
mod pool;
mod schedule;
mod scratch;
#[cfg(test)]
mod tests;

use super::{Code, Device, DeviceKind};
use crate::codegen::cpu::{self as codegen, Target};
use crate::codegen::cuda;
use crate::diagnostic::{Diagnostic, ErrorKind, Result};
use crate::ir::{self, Kernel};
use launch::Compiled;
use pool::Pool;
use std::num::NonZeroUsize;
use std::sync::Arc;

const MAX_THREADS: usize = 4096;

pub struct Cpu {
    target: Target,
    pool: Arc<Pool>,
}

impl Cpu {
    /// It uses every core, or `GK_THREADS` threads. They start with the first launch that is worth sharing.
    pub fn new() -> Result<Cpu> {
        let threads = match std::env::var_os("GK_THREADS").filter(|text| !text.is_empty()) {
            Some(text) => Some(thread_count(&text.to_string_lossy())?),
            None => None,
        };
        Ok(Cpu { target: Target::host()?, pool: Arc::new(Pool::new(threads)) })
    }

    /// How many threads a large launch runs on.
    #[cfg(feature = "cli")]
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}

fn thread_count(text: &str) -> Result<NonZeroUsize> {
    let count = text.trim().parse().ok().filter(|count: &NonZeroUsize| count.get() <= MAX_THREADS);
    let message = || format!("GK_THREADS is `{text}`, and must be a whole number from 1 to {MAX_THREADS}");
    count.ok_or_else(|| Diagnostic::new(ErrorKind::Refused, message()))
}

impl Device for Cpu {
    fn kind(&self) -> DeviceKind {
        DeviceKind::Cpu
    }

    fn name(&self) -> &str {
        "cpu"
    }

    fn compile(&self, kernel: &Kernel) -> Result<Arc<dyn Code>> {
        // For contributors: this tests the GPU's own passes where there is no GPU.
        let as_on_gpu = std::env::var_os("GK_GPU_PASSES").is_some_and(|value| !value.is_empty());
        let kernel = if as_on_gpu { &cuda::reshape(kernel, true).0 } else { kernel };
        Ok(Arc::new(Compiled::new(&ir::legalise(kernel)?, &self.target, self.pool.clone())?))
    }
}

/// The instructions that this machine would run for an optimised kernel.
pub fn assembly(kernel: &Kernel) -> Result<String> {
    let target = Target::host()?;
    let (function, _) = codegen::generate(&ir::legalise(kernel)?, &target);
    jit::listing(function, &target)
}
