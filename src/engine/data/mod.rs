//! The types, values and arrays that Rust and gk share.

pub mod array;
pub mod descriptor;
pub mod dynamic;
pub mod foreign;
pub mod pinned;
pub mod plain;
pub mod records;
pub mod spread;
pub mod value;
