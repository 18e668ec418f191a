//! What only the `gk` command needs. **None of this is part of the API**: any release may change or remove it.

mod catalogue;
mod checks;
mod editor;
mod errors;
mod explain;
mod formatting;
mod history;
mod probes;
mod profile;
mod table;
mod tokens;
mod workspace;

pub use crate::diagnostic::closest;
pub use crate::runtime::Cost;
pub use catalogue::parameters;
pub use editor::{Analysis, Need, Origin, Place, Problem, Sound, edit_between, identity, library_hash, read_saved};
pub use explain::explain;
pub use formatting::{format, format_file};
pub use probes::{Samples, Timing};
pub use profile::{Profile, Row, profile};
pub use table::{CellKind, Column, Room, Table};
pub use tokens::{TokenKind, tokens};
pub use workspace::{Answer, Content, Workspace};

use super::Engine;

/// Whether `source` is free of syntax errors.
pub fn parses(source: &str) -> bool {
    crate::syntax::parse(Default::default(), source).is_ok()
}

/// Says that nothing else in this process needs its CUDA context restored, which makes launches a little cheaper.
pub fn keep_cuda_contexts_current() {
    crate::device::cuda::RESTORES_CONTEXT.store(false, std::sync::atomic::Ordering::Relaxed);
}

/// While a load is slow, `watch` takes its path and the fraction that is done, and at its end `None`.
/// An engine keeps the first watcher that it is given.
pub fn watch_loads(engine: &Engine, watch: impl Fn(&str, Option<f64>) + Send + Sync + 'static) {
    engine.0.runtime.load_watcher.get_or_init(|| Box::new(watch));
}

/// How many kernels the engine has launched.
pub fn launches(engine: &Engine) -> u64 {
    engine.0.runtime.stats()[1]
}

/// The name of the latest kernel, if that came after so many `launches` and went to a GPU, where nothing can stop it.
pub fn gpu_kernel_since(engine: &Engine, launches: u64) -> Option<String> {
    engine.0.runtime.latest_gpu_kernel(launches).map(|name| name.to_string())
}
