//! gk is a small kernel language for GPUs and CPUs: checked indices, and the same bits on every device.
//!
#![doc = include_str!("../docs/embedding.md")]
#![warn(missing_docs)]

mod check;
#[cfg(feature = "cli")]
mod cli;
mod cluster;
mod codegen;
mod derive;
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

/// The `gk` command, for the programs that are it. It is no part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __command;
pub use engine::*;
pub use half::{bf16, f16};

#[cfg(doctest)]
#[doc = include_str!("../docs/clusters.md")]
struct ClustersPage;
