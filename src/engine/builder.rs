//! An engine's settings.

use super::callbacks::{self, Role};
use super::script::read_source;
use super::{Engine, Error, Shared, inputs};
use crate::check::{Program, SourceReader};
use crate::cluster::Launcher;
use crate::diagnostic::Diagnostic;
use crate::interp::evaluate_constant;
use crate::runtime::{DeviceName, Runtime, Settings};
use etcetera::BaseStrategy;
use parking_lot::Mutex;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

/// The settings of an [`Engine`] that is yet to be built.
#[must_use]
pub struct Builder {
    device: Option<String>,
    color: bool,
    settings: Settings,
}

impl Default for Builder {
    fn default() -> Builder {
        let settings = Settings {
            device: DeviceName::Auto,
            gpu_turn: Launcher::of_this_process().map_or(0, |launcher| launcher.local_rank),
            print: Box::new(|_| Ok(())),
            warn: Box::new(|_| {}),
            cancel: Arc::default(),
            seed: 0,
            memory_limit: usize::MAX,
            files: true,
            unchecked: false,
            code_cache: match std::env::var_os("GK_CACHE").filter(|folder| !folder.is_empty()) {
                Some(folder) => (folder != "off").then(|| folder.into()),
                None => etcetera::choose_base_strategy().ok().map(|folders| folders.cache_dir().join("gk")),
            },
            cuda_stream: None,
        };
        let device = std::env::var("GK_DEVICE").ok().filter(|name| !name.is_empty());
        Builder { device, color: false, settings }.on_print(|line| writeln!(io::stdout().lock(), "{line}"))
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Builder").field("device", &self.device).finish_non_exhaustive()
    }
}

impl Builder {
    /// Chooses `auto`, `cuda`, `cuda:N`, `cpu` or `debug`. A named device never falls back to another.
    pub fn device(self, name: &str) -> Builder {
        Builder { device: Some(name.to_owned()), ..self }
    }

    /// Whether errors are worded with a terminal's colours.
    pub fn color(self, color: bool) -> Builder {
        Builder { color, ..self }
    }

    /// Takes each printed line, without its line end, in place of standard output. An error is a fault, except that a
    /// broken pipe cancels the script. So is a panic. It may be called on any thread, and cannot run gk code.
    pub fn on_print(mut self, print: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> Builder {
        self.settings.print = Box::new(move |line| {
            callbacks::run(Role::Listener, || {
                print(line).map_err(|error| match error.kind() {
                    io::ErrorKind::BrokenPipe => Diagnostic::cancelled(),
                    _ => Diagnostic::fault(format!("cannot print: {error}")),
                })
            })
        });
        self
    }

    /// Takes each warning, such as that a GPU is present but not usable.
    pub fn on_warning(mut self, warn: impl Fn(&str) + Send + Sync + 'static) -> Builder {
        self.settings.warn = Box::new(move |warning| {
            // A warning that is lost stops nothing.
            let _ = callbacks::run(Role::Listener, || {
                warn(warning);
                Ok(())
            });
        });
        self
    }

    /// The seed of random numbers until a script calls `seed`.
    pub fn seed(mut self, seed: u64) -> Builder {
        self.settings.seed = seed;
        self
    }

    /// The most bytes that arrays may hold, on all devices together.
    pub fn memory_limit(mut self, bytes: usize) -> Builder {
        self.settings.memory_limit = bytes;
        self
    }

    /// Whether scripts may import, load and save files.
    pub fn files(mut self, allowed: bool) -> Builder {
        self.settings.files = allowed;
        self
    }

    /// Leaves the index checks out of kernels on `cuda` and `cpu`. It is for measuring what they cost.
    ///
    /// # Safety
    /// No kernel that this engine runs may use an index that is out of range.
    pub unsafe fn unchecked(mut self) -> Builder {
        self.settings.unchecked = true;
        self
    }

    /// The folder in which compiled GPU code is kept between processes, or `None` to keep none. The default is what
    /// `GK_CACHE` names (`off` for none), or else `gk` in the user's cache folder.
    pub fn code_cache(mut self, folder: Option<PathBuf>) -> Builder {
        self.settings.code_cache = folder;
        self
    }

    /// Chooses the GPU of the application's own cudarc stream. The engine works in that stream's context, and its work
    /// goes to that stream unless it is given another.
    #[cfg(feature = "cudarc")]
    pub fn cuda_stream(mut self, stream: Arc<cudarc::driver::CudaStream>) -> Builder {
        // The handle of a thread's own stream would mean another stream on each thread that shares the engine.
        const PER_THREAD_STREAM: usize = 2;
        let (context, is_shared) = (stream.context().clone(), stream.cu_stream() as usize != PER_THREAD_STREAM);
        self.settings.cuda_stream = Some(if is_shared { stream } else { context.default_stream() });
        self.device(&format!("cuda:{}", context.ordinal()))
    }

    /// Fails if a named device is not usable.
    pub fn build(self) -> Result<Engine, Error> {
        let Builder { device, color, mut settings } = self;
        let refuse = |error| Error::refusal(error, color);
        settings.device = device.map_or(Ok(DeviceName::Auto), |name| DeviceName::parse(&name)).map_err(refuse)?;
        let reader: SourceReader =
            if settings.files { read_source } else { |_| Err("scripts may not touch files here".into()) };
        let runtime = Runtime::new(settings);
        if let gpu @ (DeviceName::Cuda(_) | DeviceName::OwnGpu) = runtime.settings.device {
            runtime.device(gpu).map_err(refuse)?;
        }
        let mut program = Program::new(evaluate_constant, reader);
        let inputs = Mutex::new(inputs::State::new(&mut program));
        let (functions, default_stream) = Default::default();
        Ok(Engine(Arc::new(Shared { runtime, program: Mutex::new(program), inputs, functions, default_stream, color })))
    }
}
