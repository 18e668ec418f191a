//! Calls across the boundary: Rust calls kernels and functions, and scripts call Rust's closures.

pub mod argument;
pub mod interop;
pub mod item;
pub mod marshal;
pub mod module;
pub mod output;
pub mod register;
mod signature;
pub mod stream;
