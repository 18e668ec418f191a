//! The REPL's items and variables, and the inputs that made them.

use super::history::History;
use super::{Room, Table};
use crate::diagnostic::Result;
use crate::engine::scripts::ModuleHandle;
use crate::engine::scripts::inputs::{Inputs, Transaction};
use crate::engine::{Engine, Error};
use crate::interp::Value;
use crate::runtime::{Device, DeviceName, Stream};
use crate::types::Type;
use std::path::Path;
use std::sync::Arc;

pub struct Workspace {
    pub(super) inputs: Inputs,
    pub(super) history: History,
    pub(super) module: Arc<ModuleHandle>,
    /// Where inputs run, if not on the engine's own device.
    device: Option<Arc<Device>>,
}

pub enum Content {
    /// As `print` shows it.
    Text(String),
    Table(Table),
}

/// The value of an input's last expression.
pub struct Answer {
    pub content: Content,
    /// Its type, and of an array its shape and device.
    pub description: String,
}

pub(super) fn describe(value: &Value, ty: &Type) -> String {
    let shape = value.layout().map(|layout| format!(", shape {:?}", layout.extents())).unwrap_or_default();
    let device = if let Value::Array(array) = value { format!(", on {}", array.device().name()) } else { "".into() };
    format!("{ty}{shape}{device}")
}

impl Workspace {
    pub fn new(engine: &Engine) -> Workspace {
        let module = ModuleHandle::new(engine);
        let inputs = Inputs::new(module.id, &engine.0.runtime);
        Workspace { inputs, history: History::default(), module, device: None }
    }

    pub fn engine(&self) -> &Engine {
        &self.module.engine
    }

    /// Forgets every item, variable and input, frees their memory, and starts the random numbers again.
    pub fn reset(&mut self) {
        *self = Workspace { device: self.device.take(), ..Workspace::new(self.engine()) };
        let runtime = &self.engine().0.runtime;
        runtime.set_cache(true);
        runtime.empty_cache();
        runtime.seed(runtime.settings.seed);
    }

    /// The name of the device that inputs run on.
    pub fn device(&self) -> Result<String, Error> {
        self.device.as_ref().map_or_else(|| self.engine().device(), |device| Ok(device.name().to_owned()))
    }

    /// Runs later inputs on another device. Arrays stay where they are.
    pub fn set_device(&mut self, name: &str) -> Result<(), Error> {
        let open = || self.engine().0.runtime.device(DeviceName::parse(name)?);
        self.device = Some(self.engine().enter_refusing(open)?);
        Ok(())
    }

    /// Runs an input. After an error, items and variables are as they were. Only with `room` is an answer a table.
    pub fn run(&mut self, source: &str, room: Option<Room>) -> Result<Option<Answer>, Error> {
        self.accept(Path::new("<input>"), source, room)
    }

    /// Runs a file as one input.
    pub fn load(&mut self, path: &Path, room: Option<Room>) -> Result<Option<Answer>, Error> {
        self.accept(path, &self.engine().read(path)?, room)
    }

    fn accept(&mut self, path: &Path, source: &str, room: Option<Room>) -> Result<Option<Answer>, Error> {
        let engine = self.engine().clone();
        // What `:save` writes must draw the same numbers, and it has none of the inputs that failed.
        let random = engine.0.runtime.random_state();
        let mut attempt = || {
            let (answer, transaction) = self.attempt(&engine, path, source, |transaction| {
                let (value, ty) = (transaction.run()?, transaction.ty());
                let machine = &mut transaction.machine;
                let content = match room.map_or(Ok(None), |room| Table::of(machine, &value, &ty, room))? {
                    Some(table) => Content::Table(table),
                    None if ty.is_unit() => return Ok(None),
                    None => Content::Text(machine.text_of(&value, &ty)?),
                };
                Ok(Some(Answer { content, description: describe(&value, &ty) }))
            })?;
            let text = engine.0.program.lock().text(transaction.script.body.span.file).to_owned();
            self.inputs.commit(transaction)?;
            self.history.add(path, text, answer.is_some(), &mut engine.0.program.lock(), self.module.id);
            Ok(answer)
        };
        attempt().inspect_err(|_| engine.0.runtime.set_random_state(random))
    }

    /// Checks `source` and lets `probe` run it, leaving items, variables and random numbers as they were.
    pub(super) fn probe<T>(&self, source: &str, probe: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T, Error> {
        let random = self.engine().0.runtime.random_state();
        let outcome = self.attempt(self.engine(), Path::new("<input>"), source, probe);
        self.engine().0.runtime.set_random_state(random);
        outcome.map(|(found, _)| found)
    }

    fn attempt<'e, T>(
        &self,
        engine: &'e Engine,
        path: &Path,
        source: &str,
        work: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<(T, Transaction<'e>), Error> {
        let mut transaction = self.inputs.begin(engine, path, source)?;
        let outcome = engine.enter(|| {
            if let Some(device) = &self.device {
                transaction.machine.session()?.stream = Some(Stream::default_of(device));
            }
            work(&mut transaction)
        });
        outcome.map(|found| (found, transaction))
    }
}
