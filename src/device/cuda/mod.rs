//! The `cuda` device. The driver and NVRTC are loaded at run time, and the context is made on first use.

mod cache;
mod code;
mod context;
mod desks;
mod nvrtc;
mod reports;
mod staging;

use super::{Code, Device, DeviceKind, Event, Observer, StreamId};
use crate::codegen::cuda::generate;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::Kernel;
use context::{Context, checked};
use cudarc::driver::{result, sys};
use staging::STAGED_BYTES;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

/// What `gk emit` compiles for.
const TYPICAL_ARCHITECTURE: i32 = 90;
/// The oldest driver that has every call made here: CUDA 12.0.
const OLDEST_DRIVER: i32 = 12_000;

pub struct GpuInfo {
    pub name: String,
    pub memory: usize,
    pub capability: (i32, i32),
}

pub struct Unusable {
    pub gpu_present: bool,
    pub why: String,
}

fn gpu_info(ordinal: i32) -> Result<GpuInfo, result::DriverError> {
    use sys::CUdevice_attribute::*;
    let device = result::device::get(ordinal)?;
    // SAFETY: the driver has just given this device.
    unsafe {
        let major = result::device::get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = result::device::get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(GpuInfo {
            name: result::device::get_name(device)?,
            memory: result::device::total_mem(device)?,
            capability: (major, minor),
        })
    }
}

/// As in `12_040` for CUDA 12.4. The driver's library is there.
fn driver_version() -> Option<i32> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().ok().map(|()| version)
}

/// A driver need not load code from a later major version of CUDA, and says only that the code is invalid.
fn blame_versions(error: Diagnostic) -> Diagnostic {
    match (driver_version().map(|version| version / 1000), nvrtc::load()) {
        (Some(driver), Ok((nvrtc, _))) if nvrtc > driver => error.help(format!(
            "NVRTC {nvrtc} is newer than this driver for CUDA {driver}; update the driver, or replace NVRTC with \
             version {driver} (for 12, `pip install nvidia-cuda-nvrtc-cu12`)"
        )),
        _ => error,
    }
}

/// The GPUs, or why none can be used. It makes no context.
pub fn survey() -> Result<Vec<GpuInfo>, Unusable> {
    let has_device_file = std::path::Path::new("/dev/nvidiactl").exists();
    let unusable = |why: String| Unusable { gpu_present: has_device_file, why };
    // SAFETY: this loads NVIDIA's driver library, whose initialisers are sound to run.
    if !unsafe { sys::is_culib_present() } {
        return Err(unusable("the NVIDIA driver (libcuda) was not found; install it to use an NVIDIA GPU".into()));
    }
    if let Some(version) = driver_version().filter(|version| *version < OLDEST_DRIVER) {
        return Err(unusable(format!(
            "the NVIDIA driver supports CUDA {}.{}; install one for CUDA 12 or later",
            version / 1000,
            version % 1000 / 10
        )));
    }
    let found =
        result::init().and_then(|()| (0..result::device::get_count()?).map(gpu_info).collect::<Result<Vec<_>, _>>());
    match found {
        Ok(gpus) if !gpus.is_empty() => nvrtc::load().map(|_| gpus).map_err(|why| Unusable { gpu_present: true, why }),
        Ok(_) | Err(result::DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => {
            Err(Unusable { gpu_present: false, why: "the NVIDIA driver finds no GPU".into() })
        }
        Err(error) => Err(unusable(format!("the NVIDIA driver did not start: {:?}", error.0))),
    }
}

pub fn source(optimised: &Kernel) -> Result<String> {
    Ok(generate(optimised)?.source)
}

pub fn ptx(optimised: &Kernel) -> Result<String> {
    let code = nvrtc::compile(&source(optimised)?, nvrtc::Target::Ptx(TYPICAL_ARCHITECTURE))?;
    Ok(String::from_utf8_lossy(&code).trim_end_matches('\0').to_owned())
}

pub fn cubin(source: &str) -> Result<Vec<u8>> {
    nvrtc::compile(source, nvrtc::Target::Cubin(TYPICAL_ARCHITECTURE))
}

/// The registers and spills of CUDA C on a typical GPU, as topics and findings.
#[cfg(feature = "cli")]
pub fn resources(source: &str) -> Result<Vec<(&'static str, String)>> {
    let log = nvrtc::resource_log(source, TYPICAL_ARCHITECTURE)?;
    let number_before = |words: &str| {
        let numbers = log.match_indices(words).filter_map(|(at, _)| log[..at].split_whitespace().next_back());
        numbers.filter_map(|word| word.parse::<usize>().ok()).max().map_or("?".into(), |most| most.to_string())
    };
    let (spilled, local) = (number_before("bytes spill stores"), number_before("bytes stack frame"));
    Ok(vec![
        ("registers", format!("{} a thread, on sm_{TYPICAL_ARCHITECTURE}", number_before("registers"))),
        ("spills", format!("{spilled} bytes, and {local} bytes of local memory a thread")),
    ])
}

/// A stream of the application that embeds gk.
pub type ForeignStream = Arc<cudarc::driver::CudaStream>;

pub struct Cuda {
    name: String,
    ordinal: usize,
    cache: Option<cache::Cache>,
    foreign: Option<ForeignStream>,
    context: OnceLock<Result<Arc<Context>>>,
}

impl Cuda {
    /// `cache` is the folder for compiled code. With `foreign`, the device uses that stream's context, and that stream
    /// as its default.
    pub fn new(ordinal: usize, cache: Option<PathBuf>, foreign: Option<ForeignStream>) -> Result<Cuda> {
        let refusal = |why: String| Diagnostic::fault(format!("cannot use `cuda:{ordinal}`: {why}"));
        let count = survey().map_err(|unusable| refusal(unusable.why))?.len();
        if ordinal >= count {
            return Err(refusal(format!("this machine has {}", crate::diagnostic::counted(count, "GPU"))));
        }
        Ok(Cuda {
            name: format!("cuda:{ordinal}"),
            ordinal,
            cache: cache.map(cache::Cache::new),
            foreign,
            context: OnceLock::new(),
        })
    }

    /// The context, made current on this thread.
    fn enter(&self) -> Result<&Arc<Context>> {
        let context = self
            .context
            .get_or_init(|| Context::new(self.ordinal, self.foreign.clone()).map(Arc::new))
            .as_ref()
            .map_err(Clone::clone)?;
        context.enter().map(|()| context)
    }
}

/// Whether the driver copies `data` directly, and so after its call has returned. A context is current.
fn is_pinned(data: &[u8]) -> bool {
    let mut kind: u32 = 0;
    let (mut which, mut answer) = (sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut kind).cast());
    // SAFETY: this attribute is an `unsigned int`. For an address that the driver does not know, it is 0 and no error.
    let asked = unsafe { sys::cuPointerGetAttributes(1, &mut which, &mut answer, data.as_ptr() as u64) };
    asked.result().is_ok() && kind != 0
}

impl Device for Cuda {
    fn kind(&self) -> DeviceKind {
        DeviceKind::Cuda
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn compile(&self, kernel: &Kernel) -> Result<Arc<dyn Code>> {
        let (program, context) = (generate(kernel)?, self.enter()?);
        let target = nvrtc::Target::best(context.architecture)?;
        let build = || nvrtc::compile(&program.source, target);
        let image = match &self.cache {
            Some(cache) => {
                cache.get_or_build(&[nvrtc::identity(target)?.as_bytes(), program.source.as_bytes()], build)?
            }
            None => build()?,
        };
        Ok(Arc::new(
            code::Module::load(context.clone(), program, &image, kernel.sites.clone()).map_err(blame_versions)?,
        ))
    }

    fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        self.enter()?;
        // SAFETY: the context is current. The memory is only ever used through its address.
        match unsafe { result::malloc_sync(bytes) } {
            Err(result::DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            other => checked("allocate memory", other).map(Some),
        }
    }

    unsafe fn free(&self, address: u64, _bytes: usize) {
        if self.enter().is_ok() {
            // If these fail the context is lost, and its memory with it.
            let _ = result::ctx::synchronize();
            // SAFETY: the caller promises that this is an allocation that is not used again, and all work has ended.
            let _ = unsafe { result::free_sync(address) };
        }
    }

    unsafe fn zero(&self, stream: StreamId, address: u64, bytes: usize) -> Result<()> {
        let stream = self.enter()?.stream(stream);
        // SAFETY: the caller promises that the range is valid until the stream has done this.
        checked("clear memory", unsafe { result::memset_d8_async(address, 0, bytes, stream) })
    }

    unsafe fn write(&self, stream: StreamId, address: u64, data: &[u8]) -> Result<()> {
        let context = self.enter()?;
        // SAFETY: the caller promises the range. From pageable memory the data has been taken when the copy has
        // started; from pinned memory it has not, so then the stream is waited for.
        unsafe {
            self.start_write(stream, address, data)?;
            if is_pinned(data) {
                checked("copy to the GPU", result::stream::synchronize(context.stream(stream)))?;
            }
        }
        Ok(())
    }

    unsafe fn start_write(&self, stream: StreamId, address: u64, data: &[u8]) -> Result<()> {
        let context = self.enter()?;
        let (stream, is_staged) = (context.stream(stream), data.len() >= STAGED_BYTES && !is_pinned(data));
        // SAFETY: the context is current, and the caller promises the range and `data`.
        unsafe {
            let staged = is_staged.then(|| staging::upload(context, stream as usize, address, data)).flatten();
            staged.unwrap_or_else(|| checked("copy to the GPU", result::memcpy_htod_async(address, data, stream)))
        }
    }

    unsafe fn read(&self, stream: StreamId, address: u64, into: &mut [u8]) -> Result<()> {
        let context = self.enter()?;
        let (stream, is_staged) = (context.stream(stream), into.len() >= STAGED_BYTES && !is_pinned(into));
        // SAFETY: the caller promises the range, and `into` stays borrowed until the stream has finished the copy.
        unsafe {
            let staged = is_staged.then(|| staging::download(context, stream as usize, address, into)).flatten();
            staged.unwrap_or_else(|| {
                let copied = result::memcpy_dtoh_async(into, address, stream).and(result::stream::synchronize(stream));
                checked("copy from the GPU", copied)
            })
        }
    }

    unsafe fn start_read(&self, stream: StreamId, address: u64, into: &mut [u8]) -> Result<bool> {
        let stream = self.enter()?.stream(stream);
        if !is_pinned(into) {
            return Ok(false);
        }
        // SAFETY: the caller promises the range and `into`.
        checked("copy from the GPU", unsafe { result::memcpy_dtoh_async(into, address, stream) }).map(|()| true)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Option<u64>> {
        self.enter()?;
        // SAFETY: the context is current, and the memory is initialised before anything else sees it.
        unsafe {
            let memory = match result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_PORTABLE) {
                Err(result::DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => return Ok(None),
                other => checked("pin memory", other)?,
            };
            memory.cast::<u8>().write_bytes(0, bytes);
            Ok(Some(memory as u64))
        }
    }

    unsafe fn free_pinned(&self, address: u64, _bytes: usize) {
        if self.enter().is_ok() {
            // SAFETY: the caller promises that this is a pinned allocation that is not used again.
            let _ = unsafe { result::free_host(address as *mut _) };
        }
    }

    #[cfg(feature = "cudarc")]
    fn cuda_context(&self) -> Result<Option<usize>> {
        Ok(Some(self.enter()?.handle))
    }

    fn new_stream(&self) -> Result<StreamId> {
        self.enter()?.new_stream()
    }

    fn record(&self, stream: StreamId) -> Result<Option<Box<dyn Event>>> {
        Ok(Some(Box::new(context::Marker::record(self.enter()?.clone(), stream)?)))
    }

    fn synchronise(&self, observer: Observer) -> Result<()> {
        if self.context.get().is_none() {
            return Ok(());
        }
        let context = self.enter()?;
        checked("finish its work", result::ctx::synchronize())?;
        context.desks.deliver(observer)
    }

    fn has_news(&self) -> bool {
        matches!(self.context.get(), Some(Ok(context)) if context.desks.has_news())
    }
}
