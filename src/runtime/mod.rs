//! Arrays, memory, streams and launches: all that stands between host code and a device.
//!
//! One [`Runtime`] serves any number of threads. Each piece of host code works through a [`Session`] of its own.

mod arguments;
mod array;
mod cancelling;
mod cuda_dump;
mod devices;
mod layout;
mod lending;
mod outside;
mod overlap;
mod pool;
mod session;
mod streams;
#[cfg(test)]
mod tests;
mod transfer;
mod variants;

pub use arguments::{Arguments, Claim, Owner};
pub use array::Array;
pub use devices::{Device, DeviceName, Stream};
pub use layout::Layout;
pub use lending::{Holds, PinnedMemory};
pub use outside::Transfer;
pub use pool::Loan;
pub use session::Session;
pub use transfer::{Filling, host_bytes};
#[cfg(feature = "cli")]
pub use variants::Launched;

use crate::device::cuda::ForeignStream;
use crate::diagnostic::Result;
use parking_lot::Mutex;
use pool::Budget;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub type Printer = Box<dyn Fn(&str) -> Result<()> + Send + Sync>;

/// Takes a file's path, and the fraction of it that is loaded or `None` once the load has ended.
pub type LoadWatcher = Box<dyn Fn(&str, Option<f64>) + Send + Sync>;

pub struct Settings {
    pub device: DeviceName,
    /// Which GPU is this process's own, modulo their number.
    pub gpu_turn: usize,
    /// Takes each printed line, without its line end.
    pub print: Printer,
    pub warn: Box<dyn Fn(&str) + Send + Sync>,
    pub cancel: Arc<AtomicBool>,
    pub seed: u64,
    /// The most bytes that arrays may hold, on all devices together.
    pub memory_limit: usize,
    /// Whether scripts may load and save files.
    pub files: bool,
    /// Whether kernels leave out their index checks, because the program has promised that none would fail.
    pub unchecked: bool,
    /// Where compiled GPU code is kept between processes.
    pub code_cache: Option<PathBuf>,
    /// The default stream of its GPU, in whose context gk then works.
    pub cuda_stream: Option<ForeignStream>,
}

pub struct Runtime {
    pub settings: Settings,
    /// It hears only of slow loads.
    pub load_watcher: OnceLock<LoadWatcher>,
    /// Those that have been opened.
    devices: Mutex<Vec<(DeviceName, Arc<Device>)>>,
    automatic: OnceLock<DeviceName>,
    own_gpu: OnceLock<DeviceName>,
    budget: Arc<Budget>,
    variants: variants::Cache,
    compiles: AtomicU64,
    launches: AtomicU64,
    /// How many sessions a request to cancel would last for.
    running: AtomicUsize,
    /// The seed, and how many draws there have been since it was set.
    random: Mutex<[u64; 2]>,
}

impl Runtime {
    pub fn new(settings: Settings) -> Runtime {
        let (load_watcher, devices, automatic, own_gpu, variants, compiles, launches) = Default::default();
        let (budget, random) = (Arc::new(Budget::new(settings.memory_limit)), Mutex::new([settings.seed, 0]));
        Runtime {
            settings,
            load_watcher,
            devices,
            automatic,
            own_gpu,
            budget,
            variants,
            compiles,
            launches,
            running: 0.into(),
            random,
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
        self.budget.caches.store(enabled, Relaxed);
        if !enabled {
            self.empty_cache();
        }
    }

    pub fn empty_cache(&self) {
        self.devices.lock().iter().for_each(|(_, device)| device.empty_cache());
    }

    pub fn seed(&self, seed: u64) {
        *self.random.lock() = [seed, 0];
    }

    /// The result takes the random numbers back to where they are now.
    pub fn random_undoer(&self) -> impl FnOnce() {
        let state = *self.random.lock();
        move || *self.random.lock() = state
    }

    /// The seed, and a number that no earlier draw from it has had.
    pub fn next_random(&self) -> [u64; 2] {
        let mut state = self.random.lock();
        let draw = *state;
        state[1] += 1;
        draw
    }
}
