//! Starting CUDA's driver, and finding the GPUs that it has.

use super::bindings::*;
use super::errors::UnusableGpu;
use super::nvrtc::Compiler;
use super::search::{PLATFORM, is_wsl};
use crate::device::Budget;
use crate::diagnostic::{Diagnostic, ErrorKind, Result};
use parking_lot::Mutex;
use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::path::Path;
use std::sync::{Arc, LazyLock, Weak};

/// A version of CUDA, or a compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: i32,
    pub minor: i32,
}

impl std::fmt::Display for Version {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}.{}", self.major, self.minor)
    }
}

pub const OLDEST_DRIVER: Version = Version { major: 12, minor: 0 };

/// Where there is no driver, each of its functions fails.
pub static DRIVER: LazyLock<Driver> =
    LazyLock::new(|| PLATFORM.drivers.iter().find_map(|file| Driver::load(file.as_ref())).unwrap_or_default());

/// The budgets of all the engines that use a GPU, since one's pool can starve another.
static BUDGETS: Mutex<Vec<Weak<Budget>>> = Mutex::new(Vec::new());

pub fn reclaim_when_full(budget: &Arc<Budget>) {
    let mut budgets = BUDGETS.lock();
    budgets.retain(|known| known.strong_count() > 0);
    budgets.push(Arc::downgrade(budget));
}

thread_local!(static MAY_RECOVER: Cell<bool> = const { Cell::new(true) });

/// While it lives, no pool is emptied on this thread. Freeing memory waits for the queue, so the queue cannot wait for that.
pub struct NoRecovery(bool);

impl NoRecovery {
    pub fn begin() -> NoRecovery {
        NoRecovery(MAY_RECOVER.replace(false))
    }
}

impl Drop for NoRecovery {
    fn drop(&mut self) {
        MAY_RECOVER.set(self.0);
    }
}

/// Empties the pools if the driver has run out of memory, and says whether a call is worth making again.
#[cold]
pub fn recover(code: c_int) -> bool {
    let recovers = code == CUDA_ERROR_OUT_OF_MEMORY && MAY_RECOVER.get();
    if recovers {
        let budgets = BUDGETS.lock().clone();
        budgets.iter().filter_map(Weak::upgrade).for_each(|budget| budget.reclaim());
    }
    recovers
}

#[derive(Clone)]
pub struct Gpu {
    pub(super) device: c_int,
    pub(super) multiprocessors: u64,
    /// The most shared memory that a block may ask for.
    pub(super) shared_bytes: usize,
    driver_version: Version,
    pub name: String,
    pub memory: usize,
    pub capability: Version,
}

impl Gpu {
    fn new(ordinal: c_int, driver_version: Version) -> Result<Gpu, Failure> {
        // SAFETY: the driver has started, and the name's buffer is longer than the length that is given.
        unsafe {
            let device = DRIVER.cuDeviceGet(ordinal)?;
            let attribute = |which| DRIVER.cuDeviceGetAttribute(which, device);
            let mut name = [0; 256];
            DRIVER.cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, device)?;
            Ok(Gpu {
                device,
                multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u64,
                shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
                driver_version,
                name: CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned(),
                memory: DRIVER.cuDeviceTotalMem_v2(device)?,
                capability: Version {
                    major: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                    minor: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                },
            })
        }
    }

    /// An NVRTC that suits this GPU and its driver. Without one the GPU is not usable.
    pub fn compiler(&self) -> Result<Arc<Compiler>> {
        Compiler::choose(self.capability, Some(self.driver_version))
    }
}

/// The GPUs, of which there is at least one, by their ordinals. It makes no context.
pub fn gpus() -> Result<Vec<Gpu>> {
    let failed = |failure: Failure| match failure.code {
        CUDA_ERROR_NOT_FOUND => UnusableGpu::NoDriver { is_wsl: is_wsl(Path::new("/")) },
        CUDA_ERROR_NO_DEVICE => UnusableGpu::NoGpu,
        _ => UnusableGpu::DriverFailed { failure },
    };
    // SAFETY: this may be called before the driver has started.
    let number = unsafe { DRIVER.cuDriverGetVersion() }.map_err(failed)?;
    let version = Version { major: number / 1000, minor: number % 1000 / 10 };
    if version < OLDEST_DRIVER {
        return Err(UnusableGpu::OldDriver { version }.into());
    }
    // SAFETY: the driver may be started any number of times.
    match unsafe { DRIVER.cuInit(0).and_then(|()| DRIVER.cuDeviceGetCount()) }.map_err(failed)? {
        0 => Err(UnusableGpu::NoGpu.into()),
        count => (0..count).map(|ordinal| Ok(Gpu::new(ordinal, version).map_err(failed)?)).collect(),
    }
}

/// The ordinals of the usable GPUs. If there are none, the error is the first GPU's.
pub fn usable_gpus() -> Result<Vec<usize>> {
    let gpus = gpus()?;
    let usable: Vec<usize> = (0..gpus.len()).filter(|ordinal| gpus[*ordinal].compiler().is_ok()).collect();
    if usable.is_empty() {
        gpus[0].compiler()?;
    }
    Ok(usable)
}

/// The warning for falling back to the CPU, if the error of [`usable_gpus`] is on a machine with an NVIDIA GPU.
pub fn fallback_warning(error: Diagnostic) -> Option<Diagnostic> {
    let is_worth_saying = error.facts().any(|cause| has_gpu(cause, Path::new("/")));
    is_worth_saying.then(|| error.with(UnusableGpu::FallingBack).with_kind(ErrorKind::Warning))
}

fn has_gpu(cause: &UnusableGpu, root: &Path) -> bool {
    let has_device_file = root.join("dev/nvidiactl").exists();
    match cause {
        // WSL has its device file for a GPU of any make, so there only the driver shows that it is NVIDIA's.
        UnusableGpu::NoDriver { .. } => has_device_file,
        UnusableGpu::OldDriver { .. } | UnusableGpu::DriverFailed { .. } => {
            has_device_file || is_wsl(root) || cfg!(windows)
        }
        UnusableGpu::NoNvrtc { .. } | UnusableGpu::WrongNvrtc { .. } => true,
        _ => false,
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_device_file_shows_a_gpu_that_the_driver_cannot() {
        let causes = [
            UnusableGpu::NoDriver { is_wsl: false },
            UnusableGpu::OldDriver { version: Version { major: 11, minor: 8 } },
            UnusableGpu::NoGpu,
        ];
        let verdicts = |file: &str| {
            let root = tempfile::tempdir().unwrap();
            std::fs::create_dir_all(root.path().join("dev").join(file)).unwrap();
            causes.each_ref().map(|cause| has_gpu(cause, root.path()))
        };
        assert_eq!(verdicts("null"), [false, false, false]);
        assert_eq!(verdicts("dxg"), [false, true, false]);
        assert_eq!(verdicts("nvidiactl"), [true, true, false]);
    }
}
