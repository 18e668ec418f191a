//! gk is a small kernel language for GPUs and CPUs: checked indices, and the same bits on every device.
//!
//! ```
//! let engine = gk::Engine::builder().device("debug").build()?;
//! engine.input("kernel square(a: &mut [i64; n]) for i in 0..n { a[i] = i * i; }")?;
//! engine.input("let mut a = zeros::<i64>(4); square(&mut a);")?;
//! assert_eq!(engine.input("a")?.as_deref(), Some("[0, 1, 4, 9]"));
//! # Ok::<(), gk::Error>(())
//! ```

#![allow(dead_code, unused_imports)]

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
