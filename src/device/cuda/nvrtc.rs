//! Choosing an NVRTC that suits the GPU and its driver, and compiling with it.

use super::bindings::{Failure, Handle, Nvrtc, load_library};
use super::driver::Version;
use super::errors::{CudaError, Mismatch, UnusableGpu};
use super::search::{PLATFORM, entries};
use super::switches::tensor_cores;
use crate::codegen::cuda::{Target, TensorCores};
use crate::diagnostic::{Cancellation, OrBug, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::{CString, c_int, c_void};
use std::path::Path;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Products and sums are not fused. By default division and square roots are exact, and subnormals are kept.
const OPTIONS: [&str; 3] = ["--fmad=false", "--std=c++17", "--disable-warnings"];
/// NVRTC recurses over the code, on whatever stack it is called on.
const COMPILER_STACK: usize = 64 << 20;
/// How many 64-bit parameters a kernel can have on Volta and later, since CUDA 12.1.
pub const MAX_PARAMETERS: usize = 32_764 / 8;
pub const HOPPER: Version = Version { major: 9, minor: 0 };
/// The oldest compute capability that NVRTC 13 compiles for.
const TURING: Version = Version { major: 7, minor: 5 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// Machine code, which loads on any driver of NVRTC's major version or later.
    Cubin,
    /// It runs on newer GPUs too, but a driver refuses it from any newer NVRTC.
    Ptx,
}

/// One NVRTC, and what it is to compile for.
pub struct Compiler {
    nvrtc: Nvrtc,
    version: Version,
    architecture: Version,
    pub format: Format,
    driver: Option<Version>,
}

/// The best code that an NVRTC which knows these architectures can give a GPU.
fn target(
    nvrtc: Version,
    known: &[Version],
    gpu: Version,
    driver: Option<Version>,
) -> Result<(Version, Format), Mismatch> {
    if let Some(driver) = driver.filter(|driver| nvrtc.major > driver.major) {
        return Err(Mismatch::NewerThanDriver(driver));
    }
    match known.iter().copied().filter(|known| *known <= gpu).max() {
        None => Err(Mismatch::DroppedCapability(gpu)),
        Some(same) if same == gpu => Ok((same, Format::Cubin)),
        Some(_) if driver.is_some_and(|driver| nvrtc > driver) => Err(Mismatch::LacksCapability(gpu)),
        Some(older) => Ok((older, Format::Ptx)),
    }
}

/// The library, its version and its architectures. `None` if the file is no NVRTC, or is from before 11.2.
fn load(file: &Path) -> Option<(Nvrtc, Version, Vec<Version>)> {
    let nvrtc = Nvrtc::load(file.as_os_str())?;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: each output is live, and the list is as long as NVRTC has just said.
    let numbers = unsafe {
        nvrtc.nvrtcVersion(&mut major, &mut minor).ok()?;
        let mut numbers = vec![0; nvrtc.nvrtcGetNumSupportedArchs().ok()? as usize];
        nvrtc.nvrtcGetSupportedArchs(numbers.as_mut_ptr()).ok().map(|()| numbers)?
    };
    // NVRTC asks the loader for its built-in functions by name, which finds a library that is already loaded.
    for builtins in file.parent().iter().flat_map(|folder| entries(folder, PLATFORM.builtins)) {
        load_library(builtins.as_os_str());
    }
    let known = numbers.into_iter().map(|number| Version { major: number / 10, minor: number % 10 });
    Some((nvrtc, Version { major, minor }, known.collect()))
}

/// NVRTC's flow callback. `state` points to the cancel flag and a copy of it that stays set, as NVRTC requires.
unsafe extern "C" fn is_cancelled(state: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: `compile` passes this pair, which outlives the compilation.
    let (cancel, latch) = unsafe { &*state.cast::<(&AtomicBool, AtomicBool)>() };
    latch.fetch_or(cancel.load(Relaxed), Relaxed);
    latch.load(Relaxed).into()
}

impl Compiler {
    /// The first NVRTC that gives this GPU machine code, or else the first that gives it PTX.
    pub fn choose(gpu: Version, driver: Option<Version>) -> Result<Arc<Compiler>> {
        type Choices = BTreeMap<(Version, Option<Version>), Result<Arc<Compiler>>>;
        static CHOICES: Mutex<Choices> = Mutex::new(BTreeMap::new());
        CHOICES.lock().entry((gpu, driver)).or_insert_with(|| Compiler::search(gpu, driver).map(Arc::new)).clone()
    }

    fn search(gpu: Version, driver: Option<Version>) -> Result<Compiler> {
        let wanted = if gpu < TURING || driver.is_some_and(|driver| driver.major < 13) { 12 } else { 13 };
        let (mut through_ptx, mut refusal) = (None, None);
        for (nvrtc, version, known) in
            PLATFORM.nvrtc_files(|name| std::env::var_os(name)).filter_map(|file| load(&file))
        {
            match target(version, &known, gpu, driver) {
                Ok((architecture, format)) => {
                    let compiler = Compiler { nvrtc, version, architecture, format, driver };
                    if format == Format::Cubin {
                        return Ok(compiler);
                    }
                    through_ptx.get_or_insert(compiler);
                }
                Err(mismatch) => refusal = Some(UnusableGpu::WrongNvrtc { found: version, mismatch, wanted }),
            }
        }
        through_ptx.ok_or_else(|| refusal.unwrap_or(UnusableGpu::NoNvrtc { wanted }).into())
    }

    /// `wgmma` and its kin exist on this architecture alone, so they need machine code for it.
    fn is_for_hopper(&self) -> bool {
        self.architecture == HOPPER && self.format == Format::Cubin
    }

    pub fn target(&self, shared_bytes: usize) -> Result<Target> {
        let cuda = self.driver.map_or(self.version, |driver| driver.min(self.version));
        let is_raised = self.architecture.major >= 7 && cuda >= Version { major: 12, minor: 1 };
        let best = match self.architecture.major {
            _ if self.is_for_hopper() => TensorCores::Pipelined,
            8.. => TensorCores::MmaSync,
            _ => TensorCores::Software,
        };
        let max_parameters = if is_raised { MAX_PARAMETERS } else { 4096 / 8 };
        // Graphs have had programmatic edges since CUDA 12.3.
        let starts_early = self.architecture >= HOPPER && cuda >= Version { major: 12, minor: 3 };
        Ok(Target { max_parameters, shared_bytes, starts_early, tensor_cores: tensor_cores(best)? })
    }

    fn options(&self, format: Format) -> Vec<String> {
        let kind = match format {
            Format::Cubin => "sm",
            Format::Ptx => "compute",
        };
        let (Version { major, minor }, suffix) = (self.architecture, if self.is_for_hopper() { "a" } else { "" });
        let architecture = format!("--gpu-architecture={kind}_{major}{minor}{suffix}");
        // It leaves out built-in headers that no kernel here uses, and a sixth of the time.
        let minimal = (self.version.major >= 13).then_some("--minimal");
        OPTIONS.into_iter().chain(minimal).map(String::from).chain([architecture]).collect()
    }

    /// Everything that compiled code depends on, apart from its source.
    pub fn identity(&self) -> String {
        format!("gk {} nvrtc {} {}", env!("CARGO_PKG_VERSION"), self.version, self.options(self.format).join(" "))
    }

    /// A CUBIN, or PTX with its closing zero, and the log.
    pub fn compile(
        &self,
        source: &str,
        format: Format,
        extra_option: Option<&str>,
        cancel: &AtomicBool,
    ) -> Result<(Vec<u8>, String)> {
        let c_string = |text: &str| CString::new(text).ok().or_bug("generated code holds a zero byte");
        let options = self.options(format).into_iter().chain(extra_option.map(String::from));
        let options: Vec<_> = options.map(|option| c_string(&option)).collect();
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (nvrtc, source, state) = (&self.nvrtc, c_string(source), (cancel, AtomicBool::new(false)));
        let failed = |failure: Failure, log| CudaError::Nvrtc { version: self.version, code: failure.code, log };
        // SAFETY: the strings and `state` outlive the program, which is live until it is destroyed here. Each buffer has
        // the size that NVRTC has just given.
        let (code, log) = unsafe {
            let created = nvrtc.nvrtcCreateProgram(source.as_ptr(), null(), 0, null(), null());
            let mut program = created.map_err(|failure| failed(failure, String::new()))?;
            type Get<T> = unsafe fn(&Nvrtc, Handle, *mut T) -> Result<(), Failure>;
            let read = |size: Get<usize>, content: Get<u8>| {
                let mut len = 0;
                size(nvrtc, program, &mut len)?;
                let mut bytes = vec![0; len];
                content(nvrtc, program, bytes.as_mut_ptr()).map(|()| bytes)
            };
            // Before 12.8 NVRTC has no such callback, and runs to its end.
            let _ = nvrtc.nvrtcSetFlowCallback(program, is_cancelled, (&raw const state).cast_mut().cast());
            let compile = || nvrtc.nvrtcCompileProgram(program, options.len() as c_int, options.as_ptr());
            let code = stacker::grow(COMPILER_STACK, compile).and_then(|()| match format {
                Format::Cubin => read(Nvrtc::nvrtcGetCUBINSize, Nvrtc::nvrtcGetCUBIN),
                Format::Ptx => read(Nvrtc::nvrtcGetPTXSize, Nvrtc::nvrtcGetPTX),
            });
            let log = read(Nvrtc::nvrtcGetProgramLogSize, Nvrtc::nvrtcGetProgramLog).unwrap_or_default();
            let _ = nvrtc.nvrtcDestroyProgram(&mut program);
            (code, String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned())
        };
        match code {
            _ if state.1.load(Relaxed) => Err(Cancellation::Interrupted.into()),
            Ok(code) => Ok((code, log)),
            Err(failure) => Err(failed(failure, log).into()),
        }
    }
}
