//! Other crates' arrays as arguments.

#[cfg(feature = "cudarc")]
pub mod cudarc;
#[cfg(feature = "glam")]
mod glam;
#[cfg(feature = "ndarray")]
mod ndarray;
