//! The devices that this build does not have.

use super::debug::Debug;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::Kernel;

fn absent<T>() -> Result<T> {
    Err(Diagnostic::fault("this build does not have that device").help("use `--device cpu`"))
}

pub mod cuda {
    use super::*;

    pub struct Cuda;

    pub struct GpuInfo {
        pub name: String,
        pub memory: usize,
        pub capability: (i32, i32),
    }

    pub struct Unusable {
        pub gpu_present: bool,
        pub why: String,
    }

    impl Cuda {
        pub fn new(_: usize, _: Option<std::path::PathBuf>) -> Result<Debug> {
            absent()
        }
    }

    pub fn survey() -> Result<Vec<GpuInfo>, Unusable> {
        Err(Unusable { gpu_present: false, why: "this build does not have it".into() })
    }

    pub fn source(_: &Kernel) -> Result<String> {
        absent()
    }

    pub fn ptx(_: &Kernel) -> Result<String> {
        absent()
    }
}
