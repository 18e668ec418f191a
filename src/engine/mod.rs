//! The public API.

mod builder;
mod cluster;
mod emit;
mod error;
mod inputs;
mod script;
mod survey;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod unstable;

pub use crate::diagnostic::ErrorKind;
pub use builder::Builder;
pub use cluster::{Job, Region, RegionElement, Team};
pub use emit::Target;
pub use error::Error;
pub use inputs::is_incomplete;
pub use script::{Script, Test};
pub use survey::{DeviceInfo, describe, devices};

use crate::check::{self, Global, ModuleId, Program};
use crate::diagnostic::{Diagnostic, FileId};
use crate::interp::Machine;
use crate::lower;
use crate::runtime::Runtime;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Checks and runs gk code. A clone is another handle to the same engine.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// Whoever holds both locks takes `inputs` first.
struct Shared {
    runtime: Runtime,
    program: Mutex<Program>,
    inputs: Mutex<inputs::State>,
    color: bool,
}

impl Engine {
    /// An engine on the device that `GK_DEVICE` names, or else on the GPU if it is usable, or else on the CPU.
    pub fn new() -> Result<Engine, Error> {
        Engine::builder().build()
    }

    /// Starts an engine with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Stops the code that this engine is running, which ends with [`ErrorKind::Cancelled`].
    pub fn cancel(&self) {
        self.0.runtime.settings.cancel.store(true, Relaxed);
    }

    /// A machine for new work, which no earlier request to cancel applies to.
    fn machine(&self) -> Machine<'_> {
        self.0.runtime.settings.cancel.store(false, Relaxed);
        Machine::new(&self.0.runtime, &self.0.program)
    }

    fn error(&self, error: Diagnostic) -> Error {
        Error::new(&[crate::cluster::name_the_pe(error)], &self.0.program.lock().sources, self.0.color)
    }

    /// Checks `file` as the next input of `module`. If it is refused, the program is as it was.
    fn admit(
        &self,
        program: &mut Program,
        module: ModuleId,
        file: FileId,
        globals: &dyn Fn(&str) -> Option<Global>,
    ) -> Result<(check::Script, check::Checkpoint), Error> {
        let checkpoint = program.checkpoint(module);
        let checked = program.check(module, file, globals).and_then(|script| {
            let errors = lower::vet(&script, &mut |template, consts| program.specialised(template, consts));
            if errors.is_empty() { Ok(script) } else { Err(errors) }
        });
        match checked {
            Ok(script) => Ok((script, checkpoint)),
            Err(errors) => {
                let error = Error::new(&errors, &program.sources, self.0.color);
                program.restore(checkpoint);
                program.sources.remove(file);
                Err(error)
            }
        }
    }
}

const _: fn() = || {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Engine, Script, Error)>();
};
