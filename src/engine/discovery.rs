//! What this machine has, and what a data file holds.

use super::Error;
use crate::device::{cpu, cuda};
use crate::diagnostic::{Diagnostic, catch_bugs, counted};
use crate::formats;
use std::path::{Path, PathBuf};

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
    let info = |name: &str, found: Result<String, Diagnostic>| DeviceInfo {
        name: name.to_owned(),
        usable: found.is_ok(),
        details: found.unwrap_or_else(|why| why.to_string()),
    };
    let gpu = |(ordinal, gpu): (usize, &cuda::Gpu)| {
        let gibibytes = gpu.memory as f64 / f64::from(1 << 30);
        let details = format!("{}, {gibibytes:.0} GiB, compute capability {}", gpu.name, gpu.capability);
        info(&format!("cuda:{ordinal}"), gpu.compiler().map(|_| details))
    };
    let mut all = match cuda::gpus() {
        Ok(gpus) => gpus.iter().enumerate().map(gpu).collect(),
        Err(error) => vec![info("cuda", Err(error))],
    };
    let cpu = cpu::Cpu::new(None, crate::cluster::Launcher::processes_here());
    let cpu = cpu.map(|cpu| format!("{}, {}", std::env::consts::ARCH, counted(cpu.threads(), "thread")));
    all.push(info("cpu", cpu));
    all.push(info("debug", Ok("slow; finds data races".into())));
    all
}

/// The shapes in a data file, as a script that would load it.
pub fn describe(path: impl AsRef<Path>) -> Result<String, Error> {
    catch_bugs(|| formats::describe(path.as_ref())).flatten().map_err(Error::bare)
}

/// Has gk look for NVIDIA's Python package of NVRTC in these folders too, such as those of `sys.path`. It counts for
/// the GPUs that the process has not used yet.
pub fn search_python_packages(folders: impl IntoIterator<Item = PathBuf>) {
    cuda::add_package_folders(folders.into_iter());
}
