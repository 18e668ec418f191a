//! What this machine has, and what a data file holds.

use super::Error;
use crate::device::{cpu, cuda};
use crate::diagnostic::{Diagnostic, counted};
use crate::formats;
use std::path::Path;

/// One device, and whether scripts can run on it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// As [`crate::Builder::device`] takes it.
    pub name: String,
    /// Whether an engine can be built on it.
    pub usable: bool,
    /// What it is, or why it is not usable.
    pub details: String,
}

/// Every device, in the order that `auto` prefers them. No CUDA context is made.
pub fn devices() -> Vec<DeviceInfo> {
    let info = |name: &str, found: Result<String, String>| DeviceInfo {
        name: name.to_owned(),
        usable: found.is_ok(),
        details: found.unwrap_or_else(|why| why),
    };
    let gpu = |(ordinal, gpu): (usize, cuda::GpuInfo)| {
        let ((major, minor), gibibytes) = (gpu.capability, gpu.memory as f64 / f64::from(1 << 30));
        info(
            &format!("cuda:{ordinal}"),
            Ok(format!("{}, {gibibytes:.0} GiB, compute capability {major}.{minor}", gpu.name)),
        )
    };
    let mut all = match cuda::survey() {
        Ok(gpus) => gpus.into_iter().enumerate().map(gpu).collect(),
        Err(unusable) => vec![info("cuda", Err(unusable.why))],
    };
    let threads = counted(std::thread::available_parallelism().map_or(1, usize::from), "thread");
    let cpu = cpu::Cpu::new().map(|_| format!("{}, {threads}", std::env::consts::ARCH));
    all.push(info("cpu", cpu.map_err(|error| error.message.clone())));
    all.push(info("debug", Ok("slow; finds data races".into())));
    all
}

/// The shapes in a data file, as a script that would load it.
pub fn describe(path: impl AsRef<Path>) -> Result<String, Error> {
    formats::describe(path.as_ref())
        .map_err(|error| Error::new(&[Diagnostic::fault(error.0)], &Default::default(), false))
}
