//! Finding NVRTC, and compiling with it.

use crate::diagnostic::{Diagnostic, ErrorKind, Result};
use cudarc::nvrtc::{result, sys};
use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// No fusing, and the defaults for the rest: exact division and square roots, and subnormals kept.
const OPTIONS: [&str; 3] = ["--fmad=false", "--std=c++17", "--disable-warnings"];

/// The oldest NVRTC that has every call made here.
const OLDEST: (i32, i32) = (11, 2);

/// NVRTC recurses over the code, on whatever stack it is called on.
const COMPILER_STACK: usize = 64 << 20;

#[derive(Clone, Copy)]
pub enum Target {
    Cubin(i32),
    Ptx(i32),
}

fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<PathBuf> =
        all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).map(|entry| entry.path()).collect();
    found.sort_by(|a, b| b.cmp(a));
    found
}

/// Where a toolkit, conda or pip may have put the library.
fn likely_folders() -> Vec<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable).chain(["/usr/local/cuda".into()]);
    let mut folders: Vec<PathBuf> = toolkits.flat_map(|root| [root.join("lib64"), root.join("lib")]).collect();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let pythons = std::env::split_paths(&path).filter_map(|bin| Some(bin.parent()?.to_owned()));
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(variable)
        .chain(variable("HOME").map(|home| home.join(".local")))
        .chain(pythons);
    for python in prefixes.flat_map(|prefix| entries(&prefix.join("lib"), "python3")) {
        for packages in ["site-packages", "dist-packages"] {
            folders.extend(
                ["cu13", "cuda_nvrtc"].map(|package| python.join(packages).join("nvidia").join(package).join("lib")),
            );
        }
    }
    folders
}

/// Loads a library for good. Once it is loaded, the loader finds it by its own name, which is how cudarc asks.
fn keep_loaded(file: &Path) -> bool {
    // SAFETY: these are NVIDIA's libraries, whose initialisers are sound to run.
    unsafe { libloading::Library::new(file) }.map(std::mem::forget).is_ok()
}

/// Loads NVRTC and gives its version, since cudarc panics if the library or one of its functions is missing.
pub fn load() -> Result<(i32, i32), String> {
    static VERSION: OnceLock<Option<(i32, i32)>> = OnceLock::new();
    // SAFETY: as in `keep_loaded`.
    let is_present = || unsafe { sys::is_culib_present() };
    let from_folder = |folder: PathBuf| {
        let found = ["libnvrtc.so.13", "libnvrtc.so.12"].iter().any(|name| keep_loaded(&folder.join(name)));
        found && entries(&folder, "libnvrtc-builtins.so.").iter().any(|builtins| keep_loaded(builtins))
    };
    let find = || {
        // Kept first, so that asking for it does not load it twice.
        let on_path = ["libnvrtc.so.13", "libnvrtc.so.12"].iter().any(|name| keep_loaded(Path::new(name)));
        let _ = on_path || likely_folders().into_iter().any(from_folder);
        is_present().then(|| {
            let (mut major, mut minor) = (0, 0);
            // SAFETY: NVRTC is there, and the pointers are to live integers.
            let _ = unsafe { sys::nvrtcVersion(&mut major, &mut minor) };
            (major, minor)
        })
    };
    match *VERSION.get_or_init(find) {
        Some(version) if version >= OLDEST => Ok(version),
        Some((major, minor)) => Err(format!(
            "NVRTC {major}.{minor} is too old; take it off the loader's path, and install NVRTC 12 or 13"
        )),
        None => Err("NVRTC (libnvrtc) was not found; install it with `pip install nvidia-cuda-nvrtc`, or install the CUDA toolkit and set CUDA_HOME".into()),
    }
}

fn require() -> Result<(i32, i32)> {
    load().map_err(|why| Diagnostic::new(ErrorKind::Refused, why))
}

fn failure(error: result::NvrtcError) -> Diagnostic {
    Diagnostic::fault(format!("NVRTC failed: {:?}", error.0))
}

impl Target {
    /// A driver refuses PTX from a newer NVRTC, so machine code is best wherever NVRTC knows the architecture.
    pub fn best(architecture: i32) -> Result<Target> {
        require()?;
        let mut count = 0;
        // SAFETY: NVRTC is loaded, and the list has room for as many as it has just said.
        let known = unsafe {
            sys::nvrtcGetNumSupportedArchs(&mut count).result().map_err(failure)?;
            let mut known = vec![0; count as usize];
            sys::nvrtcGetSupportedArchs(known.as_mut_ptr()).result().map_err(failure)?;
            known
        };
        match known.into_iter().filter(|known| *known <= architecture).max() {
            Some(same) if same == architecture => Ok(Target::Cubin(same)),
            Some(older) => Ok(Target::Ptx(older)),
            None => Err(Diagnostic::fault(format!(
                "this NVRTC is too new for a GPU of compute capability {}.{}",
                architecture / 10,
                architecture % 10
            ))
            .help("install NVRTC 12, as with `pip install nvidia-cuda-nvrtc-cu12`")),
        }
    }

    fn options(self) -> Vec<String> {
        let architecture = match self {
            Target::Cubin(number) => format!("--gpu-architecture=sm_{number}"),
            Target::Ptx(number) => format!("--gpu-architecture=compute_{number}"),
        };
        // It leaves out built-in headers that no kernel here uses, and a sixth of the time.
        let minimal = load().is_ok_and(|(major, _)| major >= 13).then_some("--minimal");
        OPTIONS.into_iter().chain(minimal).map(String::from).chain([architecture]).collect()
    }
}

/// All but the source that compiled code depends on.
pub fn identity(target: Target) -> Result<String> {
    let (major, minor) = require()?;
    Ok(format!("gk {} nvrtc {major}.{minor} {}", env!("CARGO_PKG_VERSION"), target.options().join(" ")))
}

pub fn compile(source: &str, target: Target) -> Result<Vec<u8>> {
    compile_with(source, target, &target.options()).map(|(code, _)| code)
}

/// What the assembler says of the registers and memory that `source` needs.
#[cfg(feature = "cli")]
pub fn resource_log(source: &str, architecture: i32) -> Result<String> {
    let target = Target::Cubin(architecture);
    let options = [target.options(), vec!["--ptxas-options=-v".into()]].concat();
    compile_with(source, target, &options).map(|(_, log)| log)
}

/// The code, and the log.
fn compile_with(source: &str, target: Target, options: &[String]) -> Result<(Vec<u8>, String)> {
    require()?;
    let source = CString::new(source).unwrap_or_default();
    let program = result::create_program(&source, None).map_err(failure)?;
    // SAFETY: the program is live until the last call, and the buffer has the size that NVRTC has just given.
    unsafe {
        let outcome = stacker::grow(COMPILER_STACK, || result::compile_program(program, options));
        let log = result::get_program_log(program).unwrap_or_default();
        let log: Vec<u8> = log.into_iter().map(|c| c as u8).take_while(|c| *c != 0).collect();
        let log = String::from_utf8_lossy(&log).into_owned();
        let compiled = match (outcome, target) {
            (Err(error), _) => Err(failure(error).note(log.clone())),
            (Ok(()), Target::Ptx(_)) => {
                result::get_ptx(program).map(|text| text.into_iter().map(|c| c as u8).collect()).map_err(failure)
            }
            (Ok(()), Target::Cubin(_)) => {
                let mut size = 0;
                let sized = sys::nvrtcGetCUBINSize(program, &mut size).result();
                let mut cubin = vec![0u8; size];
                sized
                    .and_then(|()| sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result())
                    .map(|()| cubin)
                    .map_err(failure)
            }
        };
        let _ = result::destroy_program(program);
        compiled.map(|code| (code, log))
    }
}
