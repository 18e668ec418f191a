//! Scalar types and their arithmetic, and descriptors of everything built from them.

mod alike;
pub mod arithmetic;
mod convert;
mod descriptor;
mod errors;
pub mod format;
mod range;
mod render;
mod scalar;
pub mod tensor_core;
mod vectors;

pub use convert::cast;
pub use descriptor::{MAX_RANK, MAX_VALUE_BYTES, Record, StructName, TooLarge, Type, Variant};
pub use errors::{BadTag, TypeDifference};
pub use range::trip_count;
pub use render::{render_plain, render_scalar};
pub use scalar::Scalar;
pub use vectors::Vectors;
