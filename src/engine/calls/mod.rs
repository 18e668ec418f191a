//! Calls across the boundary: Rust calls kernels and functions, and scripts call Rust's closures.

pub mod argument;
pub mod dynamic;
pub mod erased;
pub mod function;
pub mod interop;
pub mod item;
pub mod marshal;
pub mod module;
pub mod output;
pub mod reflection;
pub mod register;
mod signature;
pub mod stream;
