//! An engine's settings.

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
            code_cache: etcetera::choose_base_strategy().ok().map(|folders| folders.cache_dir().join("gk")),
        };
        let device = std::env::var("GK_DEVICE").ok().filter(|name| !name.is_empty());
        Builder { device, color: false, settings }.on_print(|line| writeln!(io::stdout().lock(), "{line}"))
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
    /// broken pipe cancels the script.
    pub fn on_print(mut self, print: impl Fn(&str) -> io::Result<()> + Send + Sync + 'static) -> Builder {
        self.settings.print = Box::new(move |line| {
            print(line).map_err(|error| match error.kind() {
                io::ErrorKind::BrokenPipe => Diagnostic::cancelled(),
                _ => Diagnostic::fault(format!("cannot print: {error}")),
            })
        });
        self
    }

    /// Takes each warning, such as that a GPU is present but not usable.
    pub fn on_warning(mut self, warn: impl Fn(&str) + Send + Sync + 'static) -> Builder {
        self.settings.warn = Box::new(warn);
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
        Ok(Engine(Arc::new(Shared { runtime, program: Mutex::new(program), inputs, color })))
    }
}
