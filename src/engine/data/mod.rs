//! The types, values and arrays that Rust and gk share.

pub mod array;
pub mod descriptor;
pub mod pinned;
pub mod plain;
pub mod value;
