//! The environment variables that change how a GPU is used.

use super::errors::CudaError;
use crate::codegen::cuda::TensorCores;
use crate::diagnostic::Result;
use crate::ir::{Kernel, Tiling};

#[derive(Clone, Copy, PartialEq)]
pub enum Tuning {
    On,
    Off,
    /// For contributors: each kernel gets an arbitrary one of its candidates.
    Arbitrary,
}

impl Tuning {
    /// The tilings that a kernel may have, of which the first is the usual one.
    pub fn tilings(self, kernel: &Kernel) -> Vec<Tiling> {
        match self {
            Tuning::Arbitrary => vec![Tiling::arbitrary(kernel)],
            Tuning::On | Tuning::Off => Tiling::candidates(kernel),
        }
    }
}

fn switch<T: Copy>(name: &'static str, default: T, choices: &[(&'static str, T)]) -> Result<T> {
    let value = std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
    match choices.iter().find(|(word, _)| *word == value) {
        Some((_, chosen)) => Ok(*chosen),
        None if value.is_empty() => Ok(default),
        None => Err(CudaError::Switch { name, value, choices: choices.iter().map(|(word, _)| *word).collect() }.into()),
    }
}

/// `best`, or what is asked for if that is less.
pub fn tensor_cores(best: TensorCores) -> Result<TensorCores> {
    let choices =
        [("wgmma", TensorCores::Wgmma), ("mma.sync", TensorCores::MmaSync), ("software", TensorCores::Software)];
    Ok(best.min(switch("GK_TENSOR_CORES", best, &choices)?))
}

pub fn tuning() -> Result<Tuning> {
    switch("GK_TUNING", Tuning::On, &[("on", Tuning::On), ("off", Tuning::Off), ("arbitrary", Tuning::Arbitrary)])
}

pub fn graphs() -> Result<bool> {
    switch("GK_GRAPHS", true, &[("on", true), ("off", false)])
}
