//! gk is a small kernel language for GPUs and CPUs: checked indices, and the same bits on every device.
//!
#![doc = include_str!("../docs/embedding.md")]
#![warn(missing_docs)]

mod check;
mod cluster;
mod codegen;
mod device;
mod diagnostic;
mod engine;
mod formats;
mod interp;
mod ir;
mod lower;
mod runtime;
mod syntax;
mod types;

pub use engine::*;
pub use half::{bf16, f16};

#[cfg(doctest)]
#[doc = include_str!("../docs/clusters.md")]
struct ClustersPage;
