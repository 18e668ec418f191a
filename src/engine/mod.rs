//! The public API.

/// Invokes a macro for the tuples of 1 to 16 parts, each as a type's name and its number.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each [] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);
    };
    ($each:ident [$($done:tt)*]) => {};
    ($each:ident [$($done:tt)*] $part:ident $at:tt $($rest:tt)*) => {
        $each!($($done)* $part $at);
        for_tuples!($each [$($done)* $part $at] $($rest)*);
    };
}

mod argument;
mod array;
mod builder;
mod callbacks;
mod cluster;
mod descriptor;
mod emit;
mod error;
mod inputs;
mod interop;
mod loans;
mod module;
mod output;
mod pinned;
mod plain;
mod register;
mod script;
mod signature;
mod stream;
mod survey;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod unstable;
mod value;
mod variables;

/// What [`record!`](crate::record) expands to. It may change at any time.
#[doc(hidden)]
pub mod __private {
    pub use super::argument::Given;
    pub use super::plain::{describe, field};
}

pub use crate::diagnostic::ErrorKind;
pub use argument::{Arg, Args, Shaped, SharedSize};
pub use array::{Array, Element};
pub use builder::Builder;
pub use cluster::{Job, Region, Team};
pub use descriptor::{Descriptor, Field};
pub use emit::Target;
pub use error::Error;
pub use inputs::is_incomplete;
pub use module::{Kernel, Module};
pub use output::Output;
pub use pinned::Pinned;
pub use plain::Plain;
pub use register::{HostFunction, HostResult, HostValue};
pub use script::{Script, Test};
pub use stream::{Event, Pending, Stream};
pub use survey::{DeviceInfo, describe, devices};
pub use value::{Data, Value};

use crate::check::{self, ModuleId, Program};
use crate::diagnostic::{Diagnostic, FileId};
use crate::interp::{HostFunctions, Machine};
use crate::lower;
use crate::runtime::{self, Runtime, Session};
use parking_lot::{Mutex, MutexGuard};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// Checks and runs gk code. A clone is another handle to the same engine.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// Whoever holds both locks takes `inputs` first.
struct Shared {
    runtime: Runtime,
    program: Mutex<Program>,
    inputs: Mutex<inputs::State>,
    functions: HostFunctions,
    /// It is set by the first call from Rust that may leave work running.
    default_stream: OnceLock<Arc<runtime::Stream>>,
    color: bool,
}

/// What kernels have printed is still handed over.
impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(stream) = self.default_stream.take().filter(|_| callbacks::require_no_listener().is_ok()) {
            let mut session = Session::new(&self.runtime);
            session.work_on(stream);
            let _ = session.synchronise();
        }
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Engine").field("device", &self.0.runtime.settings.device).finish_non_exhaustive()
    }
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

    /// Stops the code that this engine is running, on all threads, which ends with [`ErrorKind::Cancelled`]. So does
    /// what starts before that has ended. A kernel that has started on a GPU runs to its end.
    pub fn cancel(&self) {
        self.0.runtime.settings.cancel.store(true, Relaxed);
    }

    /// The name of the device that it runs on: `cpu`, `debug` or `cuda:N`.
    pub fn device(&self) -> Result<String, Error> {
        self.with_session(|session| Ok(session.device()?.name().to_owned()))
    }

    /// A machine for new work, which follows what earlier calls have left running.
    fn machine(&self) -> Machine<'_> {
        self.machine_with(self.0.default_stream.get())
    }

    #[inline(always)]
    fn machine_with(&self, stream: Option<&Arc<runtime::Stream>>) -> Machine<'_> {
        let mut machine = Machine::new(&self.0.runtime, &self.0.program, &self.0.functions);
        if let (Some(stream), Ok(session)) = (stream, machine.session()) {
            session.work_on(stream.clone());
        }
        machine
    }

    /// A machine for work that may still be running when it is dropped, on `stream` or else the default one.
    #[inline(always)]
    fn machine_on(&self, stream: Option<&Arc<runtime::Stream>>) -> Result<Machine<'_>, Error> {
        callbacks::require_no_listener()?;
        if self.0.default_stream.get().is_none() {
            self.open_default_stream()?;
        }
        Ok(self.machine_with(stream.or(self.0.default_stream.get())))
    }

    #[cold]
    fn open_default_stream(&self) -> Result<(), Error> {
        let device = self.0.runtime.device(self.0.runtime.settings.device).map_err(|error| self.error(error))?;
        self.0.default_stream.get_or_init(|| runtime::Stream::default_of(&device));
        Ok(())
    }

    fn with_session<R>(&self, work: impl FnOnce(&mut Session) -> Result<R, Diagnostic>) -> Result<R, Error> {
        self.machine_on(None)?.session().and_then(work).map_err(|error| self.error(error))
    }

    fn inputs(&self) -> Result<MutexGuard<'_, inputs::State>, Error> {
        callbacks::require_no_listener()?;
        let state = if callbacks::may_wait() { Some(self.0.inputs.lock()) } else { self.0.inputs.try_lock() };
        state.ok_or_else(|| self.refusal("an `eval` is under way, and a host function may not wait for it".into()))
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
        variables: &variables::Variables,
    ) -> Result<(check::Script, check::Checkpoint), Error> {
        let checkpoint = program.checkpoint(module);
        let checked = program.check(module, file, &|name| variables.global(name)).and_then(|script| {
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
    is_shareable::<(Engine, Script, Error, Module, Kernel, Array<f32>, Pinned<f32>, Event, Value, Descriptor)>();
};
