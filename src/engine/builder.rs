//! An engine's settings.

use super::callbacks::{self, Role};
use super::errors::{SettingError, SourceError};
use super::output::{Lines, listener};
use super::scripts::inputs::Inputs;
use super::scripts::source::{Resolver, read_source, resolved_by};
use super::{Engine, Error, Shared};
use crate::check::{Program, SourceReader};
use crate::cluster::Launcher;
use crate::diagnostic::{Diagnostic, Sources};
use crate::interp::{DEFAULT_THRESHOLD, evaluate_constant};
use crate::runtime::{DeviceName, Runtime, Settings, is_scope_cancelled};
use etcetera::BaseStrategy;
use parking_lot::Mutex;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The settings of an [`Engine`] that is yet to be built.
#[must_use]
pub struct Builder {
    device: Option<String>,
    allowed_devices: Option<Vec<String>>,
    imports: Option<Resolver>,
    color: bool,
    /// Whether the program has said what takes `write`'s text.
    has_writer: bool,
    settings: Settings,
}

impl Default for Builder {
    fn default() -> Builder {
        let settings = Settings {
            device: DeviceName::Auto,
            local_rank: Launcher::of_this_process().map_or(0, |launcher| launcher.local_rank),
            local_size: Launcher::processes_here(),
            threads: None,
            allowed_devices: None,
            print: Box::new(|_| Ok(())),
            eprint: Box::new(|_| Ok(())),
            write: Box::new(|_| Ok(())),
            warn: Box::new(|_| {}),
            compile_after: match std::env::var("GK_COMPILE_AFTER") {
                Ok(work) => work.parse().ok(),
                Err(_) => Some(DEFAULT_THRESHOLD),
            },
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
        let builder =
            Builder { device, allowed_devices: None, imports: None, color: false, has_writer: false, settings }
                .on_print(|line| writeln!(io::stdout().lock(), "{line}"))
                .on_write(|text| write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush()))
                .on_eprint(|line| writeln!(io::stderr().lock(), "{line}"));
        Builder { has_writer: false, ..builder }
    }
}

debug_as!(Builder, |builder| "Builder {{ device: {:?}, .. }}", builder.device);

impl Builder {
    /// Chooses `auto`, `cuda`, `cuda:N`, `cpu` or `debug`. A named device never falls back to another.
    pub fn device(self, name: &str) -> Builder {
        Builder { device: Some(name.to_owned()), ..self }
    }

    /// The only devices that the engine and its scripts may use. `cuda` stands for every GPU, and `auto` chooses among
    /// these. If none is a GPU, CUDA's driver is never loaded.
    pub fn allowed_devices(self, names: &[&str]) -> Builder {
        Builder { allowed_devices: Some(names.iter().map(|name| (*name).into()).collect()), ..self }
    }

    /// How many threads a large launch has on `cpu`. The default is `GK_THREADS`, or else one for each core.
    pub fn threads(mut self, count: usize) -> Builder {
        self.settings.threads = Some(count);
        self
    }

    /// Gives the text of each import, in place of the file system and even where [files](Builder::files) are forbidden.
    /// It takes the path in the `use`, joined to the folder of the source that has it. It cannot use the engine.
    ///
    /// ```
    /// let engine = gk::Engine::builder().files(false).imports(|path| match path.to_str() {
    ///     Some("units.gk") => Ok("const MILE = 1609;".into()),
    ///     _ => Err(std::io::ErrorKind::NotFound.into()),
    /// });
    /// assert_eq!(engine.build()?.eval::<i64>(r#"use "units.gk"; MILE"#)?, 1609);
    /// # Ok::<(), gk::Error>(())
    /// ```
    pub fn imports(self, resolve: impl Fn(&Path) -> io::Result<String> + Send + Sync + 'static) -> Builder {
        Builder { imports: Some(Arc::new(resolve)), ..self }
    }

    /// Whether errors are worded with a terminal's colours.
    pub fn color(self, color: bool) -> Builder {
        Builder { color, ..self }
    }

    /// Takes each printed line, without its line end, in place of standard output. An error is a fault, except that a
    /// broken pipe cancels the script. So is a panic. It may be called on any thread, and cannot run gk code.
    ///
    /// What `write` prints becomes the start of the next line, or a line of its own when the code ends.
    pub fn on_print(mut self, print: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> Builder {
        let lines = Arc::new(Lines::new(listener(print)));
        let same = lines.clone();
        self.settings.print = Box::new(move |line| lines.print(line));
        if !self.has_writer {
            self.settings.write = Box::new(move |text| same.write(text));
        }
        self
    }

    /// Takes what `write` prints at once, and as it is. It is like [`Builder::on_print`] otherwise.
    pub fn on_write(mut self, write: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> Builder {
        let write = listener(write);
        self.settings.write = Box::new(move |text| text.map_or(Ok(()), &write));
        Builder { has_writer: true, ..self }
    }

    /// Like [`Builder::on_print`], for `eprint` and in place of standard error.
    pub fn on_eprint(mut self, print: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> Builder {
        self.settings.eprint = listener(print);
        self
    }

    /// Takes each warning, such as of a probable mistake in source that has been checked, or that a GPU is not usable.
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

    /// The most bytes that scripts may hold in arrays, variables, lists and text, on the host and all devices together.
    pub fn memory_limit(mut self, bytes: usize) -> Builder {
        self.settings.memory_limit = bytes;
        self
    }

    /// Whether scripts may import, read and write files.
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

    /// For gk's own tests: the work after which host code is compiled, or `None` to interpret all of it.
    #[doc(hidden)]
    pub fn compile_after(mut self, work: Option<u64>) -> Builder {
        self.settings.compile_after = work;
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
        let Builder { device, allowed_devices, imports, color, mut settings, .. } = self;
        let refuse = |error: Diagnostic| Error::new(&[error.into_refusal()], &Sources::default(), color);
        settings.device = device.map_or(Ok(DeviceName::Auto), |name| DeviceName::parse(&name)).map_err(refuse)?;
        let allowed = allowed_devices.map(|names| names.iter().map(|name| DeviceName::parse(name)).collect());
        settings.allowed_devices = allowed.transpose().map_err(refuse)?;
        if let Some(count) = settings.threads.filter(|count| !(1..=crate::device::cpu::MAX_THREADS).contains(count)) {
            return Err(refuse(SettingError::Threads { count }.into()));
        }
        let reader: SourceReader = match imports {
            Some(resolve) => resolved_by(resolve),
            None if settings.files => Box::new(read_source),
            None => Box::new(|_| Err(SourceError::FilesForbidden.into())),
        };
        let runtime = Runtime::new(settings);
        let Settings { device, ref allowed_devices, .. } = runtime.settings;
        if matches!(device, DeviceName::Cuda(_) | DeviceName::LocalGpu)
            || device != DeviceName::Auto && allowed_devices.is_some()
        {
            runtime.device(device).map_err(refuse)?;
        }
        let mut program = Program::new(evaluate_constant, reader, is_scope_cancelled);
        let inputs = Mutex::new(Inputs::new(program.new_module(Path::new("")), &runtime));
        let (functions, default_stream) = Default::default();
        Ok(Engine(Arc::new(Shared { runtime, program: Mutex::new(program), inputs, functions, default_stream, color })))
    }
}
