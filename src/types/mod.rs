//! Scalar types and their arithmetic, and descriptors of everything built from them.

pub mod arithmetic;
mod convert;
mod descriptor;
pub mod format;
mod render;
mod scalar;

pub use convert::cast;
pub use descriptor::{MAX_RANK, MAX_VALUE_BYTES, Record, StructName, TooLarge, Type};
pub use render::{render_plain, render_scalar};
pub use scalar::Scalar;
