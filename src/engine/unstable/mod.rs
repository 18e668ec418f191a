//! What only the `gk` command needs. **None of this is part of the API**: any release may change or remove it.

mod catalogue;
mod checks;
mod explain;
mod probes;
mod replay;
mod tokens;
mod workspace;

pub use catalogue::{Parameter, Variable, parameters};
pub use explain::explain;
pub use probes::{Samples, Timing};
pub use tokens::{Token, TokenKind, tokens};
pub use workspace::{Answer, Workspace};

use super::Engine;

/// Whether `source` is free of syntax errors.
pub fn parses(source: &str) -> bool {
    crate::syntax::parse(Default::default(), source).is_ok()
}

/// While a load is slow, `watch` takes its path and the fraction that is done, and at its end `None`.
/// An engine keeps the first watcher that it is given.
pub fn watch_loads(engine: &Engine, watch: impl Fn(&str, Option<f64>) + Send + Sync + 'static) {
    engine.0.runtime.load_watcher.get_or_init(|| Box::new(watch));
}

/// Stops the work that starts after it is made, from any thread.
pub struct Brake {
    engine: Engine,
    launches: u64,
}

impl Brake {
    pub fn new(engine: &Engine) -> Brake {
        let [_, launches, ..] = engine.0.runtime.stats();
        Brake { engine: engine.clone(), launches }
    }

    pub fn pull(&self) {
        self.engine.cancel();
    }

    /// The name of the work's latest kernel, if that went to a GPU, where nothing can stop it.
    pub fn gpu_kernel(&self) -> Option<String> {
        self.engine.0.runtime.latest_gpu_kernel(self.launches).map(|name| name.to_string())
    }
}
