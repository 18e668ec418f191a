//! The public API.

/// Invokes a macro for the tuples of 1 to 16 parts, each as a type's name and its number.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each [] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);
    };
    ($each:ident [$($done:tt)*]) => {};
    ($each:ident [$($done:tt)*] $part:ident $index:tt $($rest:tt)*) => {
        $each!($($done)* $part $index);
        for_tuples!($each [$($done)* $part $index] $($rest)*);
    };
}

/// Implements `Debug` with `write!`'s arguments, which have the value under the name between the bars.
macro_rules! debug_as {
    ($ty:ty $(where $generic:ident)?, |$this:pat_param| $($words:tt)+) => {
        impl $(<$generic>)? std::fmt::Debug for $ty {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $this = self;
                write!(out, $($words)+)
            }
        }
    };
}

/// Implements [`Arg`] from a table of generics, types and conversions. The generics may use `'h` and `'s`.
macro_rules! arguments {
    ($($(#[$doc:meta])* [$($generics:tt)*] $ty:ty => |$this:pat_param| $erased:expr;)*) => {$(
        $(#[$doc])*
        impl<'h, 's, $($generics)*> $crate::Arg<'h, 's> for $ty {
            #[inline]
            fn erase(self) -> Result<$crate::__private::AnyArg<'h>, $crate::Error> {
                let $this = self;
                $erased
            }
        }
    )*};
}

mod builder;
mod callbacks;
mod calls;
mod cancel;
mod cluster;
mod data;
mod discovery;
mod error_type;
mod errors;
mod output;
mod scripts;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod unstable;

/// What [`record!`](crate::record) expands to. It may change at any time.
#[doc(hidden)]
pub mod __private {
    pub use super::calls::erased::AnyArg;
    pub use super::data::records::{Described, describe, describe_enum, field};
}

pub use crate::diagnostic::{ErrorKind, Location, Report};
pub use crate::syntax::is_incomplete;
pub use builder::Builder;
pub use calls::argument::{Arg, Args, Shaped, SharedSize};
pub use calls::dynamic::Argument;
pub use calls::function::Function;
pub use calls::item::Item;
pub use calls::module::{Kernel, Module};
pub use calls::output::Output;
pub use calls::reflection::{Declaration, DeclarationKind, Member};
pub use calls::register::{HostFunction, HostResult, HostValue};
pub use calls::stream::{Event, Pending, Stream};
pub use cancel::CancelHandle;
pub use cluster::{Job, Region, Team};
pub use data::array::{Array, Element};
pub use data::descriptor::{Descriptor, Field};
pub use data::dynamic::{Dynamic, Record};
pub use data::foreign::{Loan, Memory};
pub use data::pinned::Pinned;
pub use data::plain::Plain;
pub use data::value::{Data, Value};
pub use discovery::{DeviceInfo, describe, devices, search_python_packages};
pub use error_type::Error;
pub use scripts::emit::Target;
pub use scripts::source::Source;
pub use scripts::{Script, Test};

use crate::check::Program;
use crate::device::cpu::DefaultFloatMode;
use crate::diagnostic::{Diagnostic, Result, catch_bugs, with_stack};
use crate::interp::{HostFunctions, Machine};
use crate::runtime::{self, Runtime, Session};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};

/// Checks and runs gk code. A clone is another handle to the same engine.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

/// A point in an engine's random numbers. See [`Engine::random_state`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RandomState([u64; 2]);

/// Whoever holds both locks takes `inputs` first.
struct Shared {
    runtime: Runtime,
    program: Mutex<Program>,
    inputs: Mutex<scripts::inputs::Inputs>,
    functions: HostFunctions,
    /// It is set by the first call from Rust that may leave work running.
    default_stream: OnceLock<Arc<runtime::Stream>>,
    color: bool,
}

/// What kernels have printed is still handed over.
impl Drop for Shared {
    fn drop(&mut self) {
        if callbacks::require_no_listener().is_ok() {
            let mut session = Session::new(&self.runtime);
            session.follow_all_devices();
            let _ = session.synchronise();
        }
    }
}

debug_as!(Engine, |engine| "Engine {{ device: {:?}, .. }}", engine.0.runtime.settings.device);

impl Engine {
    /// An engine on the device that `GK_DEVICE` names, or else on the GPU if it is usable, or else on the CPU.
    pub fn new() -> Result<Engine, Error> {
        Engine::builder().build()
    }

    /// Starts an engine with other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The name of the device that it runs on: `cpu`, `debug` or `cuda:N`.
    pub fn device(&self) -> Result<String, Error> {
        self.with_session(|session| Ok(session.device()?.name().to_owned()))
    }

    /// The state of its random numbers, from which [`Engine::set_random_state`] lets them run again.
    pub fn random_state(&self) -> RandomState {
        RandomState(self.0.runtime.random_state())
    }

    /// Puts back what [`Engine::random_state`] gave.
    pub fn set_random_state(&self, state: &RandomState) {
        self.0.runtime.set_random_state(state.0);
    }

    /// Opens a device, if that has not been done, and gives its full name: `cuda:0` for `cuda`, or what `auto` chooses.
    pub fn open_device(&self, name: &str) -> Result<String, Error> {
        self.enter_refusing(|| Ok(self.0.runtime.device(runtime::DeviceName::parse(name)?)?.name().to_owned()))
    }

    /// Does the work of a public method: in gk's floating-point mode, and with a broken invariant as an error.
    #[inline]
    fn enter<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R, Error> {
        let _mode = DefaultFloatMode::enter();
        with_stack(|| catch_bugs(work)).flatten().map_err(|error| self.error(error))
    }

    /// The same for a method that runs nothing, so that what would be a fault in a script is a refusal.
    fn enter_refusing<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R, Error> {
        self.enter(|| work().map_err(Diagnostic::into_refusal))
    }

    fn with_session<R>(&self, work: impl FnOnce(&mut Session) -> Result<R>) -> Result<R, Error> {
        self.enter(|| work(self.machine_on(None)?.session()?))
    }

    /// A machine for new work, which follows what earlier calls have left running.
    fn machine(&self) -> Result<Machine<'_>> {
        self.machine_with(self.0.default_stream.get())
    }

    /// A machine for work that may still be running when it is dropped, on `stream` or else the default one.
    #[inline(always)]
    fn machine_on(&self, stream: Option<&Arc<runtime::Stream>>) -> Result<Machine<'_>> {
        let Shared { runtime, default_stream, .. } = &*self.0;
        if default_stream.get().is_none() {
            callbacks::require_no_listener()?;
            let device = runtime.device(runtime.settings.device)?;
            default_stream.get_or_init(|| runtime::Stream::default_of(&device));
        }
        self.machine_with(stream.or(default_stream.get()))
    }

    #[inline(always)]
    fn machine_with(&self, stream: Option<&Arc<runtime::Stream>>) -> Result<Machine<'_>> {
        callbacks::require_no_listener()?;
        let mut machine = Machine::new(&self.0.runtime, &self.0.program, &self.0.functions);
        if let Some(stream) = stream {
            machine.session()?.work_on(stream.clone());
        }
        Ok(machine)
    }

    #[cold]
    fn error(&self, error: impl Into<Diagnostic>) -> Error {
        Error::new(&[crate::cluster::name_the_pe(error.into())], &self.0.program.lock().sources, self.0.color)
    }

    /// The checker's errors as one, which no longer needs their source.
    fn render(&self, errors: &[Diagnostic], program: &Program) -> Diagnostic {
        Error::new(errors, &program.sources, self.0.color).into()
    }
}

const _: fn() = || {
    fn is_shareable<T: Send + Sync>() {}
    is_shareable::<(Engine, Script, Error, Module, Kernel, Array<f32>, Pinned<f32>, Event, Value, Descriptor)>();
    is_shareable::<(CancelHandle, Function, Dynamic, Loan, Source, Builder)>();
};
