//! The `cpu` device: kernels as machine code, on a pool of threads.

mod errors;
mod float_mode;
mod jit;
mod launch;
mod matmul;
mod orders;
mod pool;
mod schedule;
mod scratch;
mod tallies;
#[cfg(test)]
mod tests;
mod tiles;

use super::{Budget, Code, Device};
use crate::codegen::cpu::{self as codegen, Target};
use crate::diagnostic::Result;
use crate::ir::{self, Kernel};
use crate::types::{Scalar, Vectors};
use errors::{Cause, CpuError};
pub use float_mode::DefaultFloatMode;
use launch::Compiled;
use matmul::Matmul;
use orders::Reordered;
use pool::{Pool, Size};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub const MAX_THREADS: usize = 4096;

pub struct Cpu {
    target: Target,
    pool: Arc<Pool>,
}

impl Cpu {
    /// It uses so many `threads`, or `GK_THREADS`, or else its share of the cores among so many processes of one machine. They start
    /// with the first launch that is worth sharing.
    pub fn new(threads: Option<usize>, processes: usize) -> Result<Cpu> {
        let threads = threads.map(|count| count.to_string().into()).or_else(|| std::env::var_os("GK_THREADS"));
        let threads = threads.filter(|text| !text.is_empty());
        let threads = threads.map(|text| thread_count(&text.to_string_lossy())).transpose()?;
        let pool = Pool::of_process(threads.map_or(Size::ShareOf(processes), Size::Exactly));
        Ok(Cpu { target: host_target(None)?, pool })
    }

    /// How many threads a large launch runs on.
    pub fn threads(&self) -> usize {
        self.pool.threads()
    }
}

fn thread_count(text: &str) -> Result<NonZeroUsize> {
    let count = text.trim().parse().ok().filter(|count: &NonZeroUsize| count.get() <= MAX_THREADS);
    count.ok_or_else(|| CpuError::Unusable { cause: Cause::ThreadCount(text.into()) }.into())
}

fn host_target(lanes: Option<usize>) -> Result<Target> {
    let processor = cranelift_native::builder().map_err(|why| CpuError::Unusable { cause: Cause::Processor(why) })?;
    Ok(Target::new(processor, lanes))
}

impl Device for Cpu {
    fn compile(&self, kernel: &Kernel, cancel: &AtomicBool) -> Result<Arc<dyn Code>> {
        // For contributors: these test the GPU's own passes where there is no GPU, and other orders on small launches.
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let kernel = if is_set("GK_GPU_PASSES") {
            &ir::reshape_for_gpu(kernel, ir::Tiling::arbitrary(kernel), cancel)?
        } else {
            kernel
        };
        let reshaped = ir::reshape_for_cpu(kernel, cancel)?;
        let kernel = reshaped.as_ref().unwrap_or(kernel);
        let (batched, target) = (ir::batch_flat(kernel, cancel)?, self.target.clone());
        let plain = Compiled::new(batched.as_ref().unwrap_or(kernel), &target, self.pool.clone(), cancel)?;
        let (is_eager, tallies) = (is_set("GK_REORDER"), ir::find_tallies(kernel));
        let code: Arc<dyn Code> = match ir::Nest::of(kernel, is_eager) {
            Some(nest) => {
                Arc::new(Reordered { plain, nest, target, pool: self.pool.clone(), others: Default::default() })
            }
            None => Arc::new(plain),
        };
        Ok(if tallies.is_empty() {
            code
        } else {
            Arc::new(tallies::Tallying::new(code, kernel, tallies, self, is_eager))
        })
    }

    fn matmul(&self, [factor, result]: [Scalar; 2], budget: Arc<Budget>) -> Option<Arc<dyn Code>> {
        Some(Arc::new(Matmul { factor, result, vectors: Vectors::widest(), pool: self.pool.clone(), budget }))
    }
}

/// Compiles a raw kernel, for any arguments, as scalar code that runs on the calling thread. Its stores, prints and
/// faults happen in the order of the source.
pub fn compile_serial(raw: &Kernel, cancel: &AtomicBool) -> Result<Arc<dyn Code>> {
    let (kernel, pool) = (ir::optimise_unspecialised(raw, cancel)?, Pool::new(Size::Exactly(NonZeroUsize::MIN)));
    Ok(Arc::new(Compiled::new(&kernel, &host_target(Some(1))?, Arc::new(pool), cancel)?))
}

/// The instructions that this machine would run for an optimised kernel.
pub fn assembly(kernel: &Kernel, cancel: &AtomicBool) -> Result<String> {
    let reshaped = ir::reshape_for_cpu(kernel, cancel)?;
    let kernel = reshaped.as_ref().unwrap_or(kernel);
    let (target, batched) = (host_target(None)?, ir::batch_flat(kernel, cancel)?);
    jit::listing(
        codegen::generate(&ir::legalise(batched.as_ref().unwrap_or(kernel), cancel)?, &target, cancel)?.0,
        &target,
        cancel,
    )
}
