//! Arrays, memory, streams and launches: all that stands between host code and a device.
//!
//! One [`Runtime`] serves any number of threads. Each piece of host code works through a [`Session`] of its own.

mod arguments;
mod array;
mod cancelling;
mod copies;
mod cuda_dump;
mod devices;
mod embedding;
mod errors;
mod foreign;
mod layout;
mod locks;
mod overlap;
mod pending;
mod pool;
mod profile;
mod session;
mod streams;
mod variants;

pub use arguments::{Arguments, Footprint, Storage, conflict};
pub use array::Array;
pub use cancelling::{CancelFlag, CancelScope, Running, is_scope_cancelled};
pub use copies::{ArrayWriter, host_bytes};
pub use devices::{Device, DeviceName, Stream};
pub use embedding::PinnedMemory;
pub use foreign::Owner;
pub use layout::Layout;
pub use locks::ArrayLocks;
pub use pending::Transfer;
pub use pool::{ExternalMemory, next_serial};
#[cfg(feature = "cli")]
pub use profile::{Activity, Cost};
pub use session::Session;
#[cfg(feature = "cli")]
pub use variants::LatestLaunch;

use crate::device::Budget;
use crate::device::cuda::ForeignStream;
use crate::diagnostic::{Diagnostic, Result, Sources};
use parking_lot::Mutex;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub type Writer = Box<dyn Fn(Option<&str>) -> Result<()> + Send + Sync>;
pub type Printer = Box<dyn Fn(&str) -> Result<()> + Send + Sync>;

/// Takes a file's path, and the fraction of it that is loaded or `None` once the load has ended.
pub type LoadWatcher = Box<dyn Fn(&str, Option<f64>) + Send + Sync>;

pub struct Settings {
    pub device: DeviceName,
    /// The process's rank on its machine. Modulo the number of GPUs, it picks the one that `cuda` means.
    pub local_rank: usize,
    /// How many PEs share this machine's cores.
    pub local_size: usize,
    /// How many threads `cpu` has, if the application says.
    pub threads: Option<usize>,
    /// The only devices that may be opened, if there is such a list. `LocalGpu` stands for every GPU.
    pub allowed_devices: Option<Vec<DeviceName>>,
    /// Takes each printed line, without its line end.
    pub print: Printer,
    pub eprint: Printer,
    /// Takes what `write` prints, and `None` once the code that called it has ended.
    pub write: Writer,
    pub warn: Box<dyn Fn(&str) + Send + Sync>,
    /// The work after which a loop or function of host code is compiled. With `None`, all of it is interpreted.
    pub compile_after: Option<u64>,
    pub seed: u64,
    /// The most bytes that scripts may hold, on all devices together.
    pub memory_limit: usize,
    /// Whether scripts may load and save files.
    pub files: bool,
    /// Whether kernels leave out their index checks, because the program has promised that none would fail.
    pub unchecked: bool,
    /// Where compiled GPU code is kept between processes.
    pub code_cache: Option<PathBuf>,
    /// The application's stream. It becomes its GPU's default stream, and gk works in its context.
    pub cuda_stream: Option<ForeignStream>,
}

pub struct Runtime {
    pub settings: Settings,
    /// This is called only during slow loads.
    pub load_watcher: OnceLock<LoadWatcher>,
    /// The devices that have been opened.
    devices: Mutex<Vec<(DeviceName, Arc<Device>)>>,
    /// What `auto` and `cuda` mean, once each has been used.
    automatic: OnceLock<DeviceName>,
    local_gpu: OnceLock<DeviceName>,
    pub budget: Arc<Budget>,
    variants: variants::Cache,
    pub profiler: profile::Profiler,
    compiles: AtomicU64,
    launches: AtomicU64,
    /// How many fragments of host code have been compiled.
    pub host_compiles: AtomicU64,
    pub cancelling: cancelling::Cancelling,
    /// The seed, and how many draws there have been since it was set.
    random: Mutex<[u64; 2]>,
    /// The arrays whose loans have ended since the last wait.
    returned: Mutex<Vec<Array>>,
    /// The arrays that were made while a CUDA graph was captured, which may be replayed at any time.
    captured: Mutex<Vec<Array>>,
}

impl Runtime {
    pub fn new(settings: Settings) -> Runtime {
        Runtime {
            load_watcher: OnceLock::new(),
            devices: Mutex::default(),
            automatic: OnceLock::new(),
            local_gpu: OnceLock::new(),
            budget: Budget::new(settings.memory_limit),
            variants: Default::default(),
            profiler: Default::default(),
            compiles: 0.into(),
            launches: 0.into(),
            host_compiles: 0.into(),
            cancelling: Default::default(),
            random: Mutex::new([settings.seed, 0]),
            returned: Mutex::default(),
            captured: Mutex::default(),
            settings,
        }
    }

    /// The fields of the library's `Stats`, in order.
    pub fn stats(&self) -> [u64; 4] {
        let (mut live, mut cached) = (0, 0);
        for (_, device) in self.devices.lock().iter() {
            let pool = device.pool.lock();
            live += pool.live as u64;
            cached += pool.cached as u64;
        }
        [self.compiles.load(Relaxed), self.launches.load(Relaxed), live, cached]
    }

    pub fn set_cache(&self, enabled: bool) {
        self.budget.allows_caches.store(enabled, Relaxed);
        if !enabled {
            self.empty_cache();
        }
    }

    pub fn empty_cache(&self) {
        self.budget.reclaim();
    }

    /// Gives a warning that has no place in a source.
    fn warn(&self, warning: Diagnostic) {
        (self.settings.warn)(&warning.render(&Sources::default(), false));
    }

    pub fn seed(&self, seed: u64) {
        *self.random.lock() = [seed, 0];
    }

    pub fn random_state(&self) -> [u64; 2] {
        *self.random.lock()
    }

    pub fn set_random_state(&self, state: [u64; 2]) {
        *self.random.lock() = state;
    }

    /// The seed, and a number that no earlier draw from it has had.
    pub fn next_random(&self) -> [u64; 2] {
        let mut state = self.random.lock();
        let draw = *state;
        state[1] += 1;
        draw
    }
}
