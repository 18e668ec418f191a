//! Why a GPU cannot be used, and what can go wrong on one.

use super::bindings::{Driver, Failure};
use super::driver::{DRIVER, OLDEST_DRIVER, Version};
use crate::diagnostic::{Diagnostic, counted, errors};
use std::ffi::{CStr, c_char, c_int};

/// After any of these codes, the driver's manual says that all later work in the context fails too.
const LOSES_CONTEXT: [c_int; 15] = [
    214, // ECC_UNCORRECTABLE
    226, // CONTAINED
    700, // ILLEGAL_ADDRESS
    702, // LAUNCH_TIMEOUT
    709, // CONTEXT_IS_DESTROYED
    710, // ASSERT
    714, 715, 716, 717, 718, 719, // from HARDWARE_STACK_ERROR to LAUNCH_FAILED
    721, // TENSOR_MEMORY_LEAK
    810, // MPS_CLIENT_TERMINATED
    911, // EXTERNAL_DEVICE
];

/// The driver's own description and name of an error code.
fn describe(code: c_int) -> String {
    let text = |ask: unsafe fn(&Driver, c_int, *mut *const c_char) -> Result<(), Failure>| {
        let mut text = std::ptr::null();
        // SAFETY: the driver gives a static string for a code that it knows, and fails for any other.
        unsafe { ask(&DRIVER, code, &mut text).ok().map(|()| CStr::from_ptr(text).to_string_lossy()) }
    };
    let known = text(Driver::cuGetErrorString).zip(text(Driver::cuGetErrorName));
    known.map_or_else(|| format!("error {code}"), |(description, name)| format!("{description} ({name})"))
}

impl From<Failure> for Diagnostic {
    #[cold]
    fn from(failure: Failure) -> Diagnostic {
        CudaError::Driver { failure }.into()
    }
}

/// Why an NVRTC cannot compile for a GPU.
#[derive(Clone, Copy, Debug)]
pub enum Mismatch {
    NewerThanDriver(Version),
    DroppedCapability(Version),
    /// It could give only PTX, which a driver takes from no newer NVRTC.
    LacksCapability(Version),
}

fn install_nvrtc(major: i32) -> String {
    let package = if major == 12 { "nvidia-cuda-nvrtc-cu12".into() } else { format!("nvidia-cuda-nvrtc~={major}.0") };
    format!("install NVRTC {major} with `pip install {package}`, or install the CUDA {major} toolkit and set CUDA_HOME")
}

// `gk devices` and the warning of `auto` show only the message, so it holds the advice too.
errors! {
    pub enum UnusableGpu: Refused {
        NoDriver { is_wsl: bool } => ("the NVIDIA driver (libcuda) was not found; install it {}to use an NVIDIA GPU",
            if *is_wsl { "in Windows, not in WSL, " } else { "" });
        OldDriver { version: Version } =>
            ("the NVIDIA driver supports CUDA {version}; install one for CUDA {} or later", OLDEST_DRIVER.major);
        DriverFailed { failure: Failure } => ("the NVIDIA driver did not start: {}", describe(failure.code));
        NoGpu => ("the NVIDIA driver finds no GPU");
        NoSuchGpu { count: usize } => ("this machine has {}", counted(*count, "GPU"));
        NoNvrtc { wanted: i32 } => ("NVRTC (libnvrtc) was not found; {}", install_nvrtc(*wanted));
        WrongNvrtc { found: Version, mismatch: Mismatch, wanted: i32 } => ("NVRTC {found} {}", match mismatch {
            Mismatch::NewerThanDriver(driver) =>
                format!("is newer than the driver, which is for CUDA {driver}; {}", install_nvrtc(*wanted)),
            Mismatch::DroppedCapability(gpu) =>
                format!("is too new for a GPU of compute capability {gpu}; {}", install_nvrtc(*wanted)),
            Mismatch::LacksCapability(gpu) =>
                format!("does not know a GPU of compute capability {gpu}, and is newer than the driver; update the driver"),
        });
        Opening { ordinal: usize } => .prefix(format!("cannot use `cuda:{ordinal}`"));
        FallingBack => .prefix("using the CPU, since the GPU is not usable");
    }
}

errors! {
    pub enum CudaError: Fault {
        Driver { failure: Failure } => ("the GPU failed in `{}`: {}", failure.function, describe(failure.code))
            .when(LOSES_CONTEXT.contains(&failure.code), |wording| {
                wording.note("the CUDA context is lost, with the arrays in it; start the program again")
            });
        Nvrtc { version: Version, code: c_int, log: String } => ("NVRTC {version} failed with error {code}")
            .when(!log.is_empty(), |wording| wording.note(log));
        Switch { name: &'static str, value: String, choices: Vec<&'static str> } =>
            ("{name} is `{value}`, and must be one of `{}`", choices.join("`, `"));
        SpaceTooLarge { kernel: std::sync::Arc<str>, blocks: u64, rows: u64 } =>
            ("the space of `{kernel}` is too large for a GPU")
            .note(format!("the limits are {blocks} blocks along the last axis, and {rows} indices over the others"));
        LogOverflow { bytes: usize } =>
            ("kernels printed more than the GPU's log of {} MiB holds, and lines were lost", bytes >> 20)
            .help("print less in each launch, and call `sync()` between launches");
    }
}
