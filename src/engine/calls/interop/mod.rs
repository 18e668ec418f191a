//! Other crates' arrays as arguments.

#[cfg(feature = "cudarc")]
pub mod cudarc;
#[cfg(feature = "ndarray")]
mod ndarray;
