//! The REPL's items and variables, and the inputs that made them.

use super::replay::History;
use crate::check::tree::LocalId;
use crate::check::{self, ModuleId};
use crate::diagnostic::{ErrorKind, FileId, Result};
use crate::engine::script::read_source;
use crate::engine::variables::{Variables, undoer};
use crate::engine::{Engine, Error};
use crate::interp::{Machine, Value};
use crate::runtime::{Device, DeviceName};
use crate::types::Type;
use std::path::Path;
use std::sync::Arc;

pub struct Workspace {
    pub(super) engine: Engine,
    pub(super) module: ModuleId,
    pub(super) variables: Variables,
    /// `None` once it has grown too long.
    pub(super) history: Option<History>,
    /// The inputs whose text is kept for their items.
    with_items: Vec<FileId>,
    /// Where inputs run, if not on the engine's own device.
    device: Option<Arc<Device>>,
}

/// The value of an input's last expression.
pub struct Answer {
    /// As `print` shows it.
    pub text: String,
    /// Its type, and of an array its shape and device.
    pub description: String,
}

/// A checked input, and a machine to run it on.
pub(super) struct Trial<'w> {
    pub machine: Machine<'w>,
    pub script: &'w check::Script,
    /// The text that the script's spans count in.
    text: &'w str,
    given: Vec<(LocalId, Value)>,
}

impl<'w> Trial<'w> {
    pub fn ty(&self) -> &'w Type {
        &self.script.body[self.script.body.root].ty
    }

    pub fn run(&mut self) -> Result<Value> {
        self.machine.run(&self.script.body, self.given.clone())
    }

    /// The result gives the variables back the values that they have now.
    pub fn undoer(&self) -> impl FnOnce() + use<> {
        undoer(&self.given)
    }
}

/// Whether an input that succeeds changes the items and variables.
#[derive(Clone, Copy, PartialEq)]
enum Effects {
    Kept,
    Undone,
}

pub(super) fn describe(value: &Value, ty: &Type) -> String {
    match value {
        Value::Array(array) => format!("{ty}, shape {:?}, on {}", array.layout().extents(), array.device().name()),
        _ => value.shape().map_or_else(|| ty.to_string(), |shape| format!("{ty}, shape {shape:?}")),
    }
}

impl Workspace {
    pub fn new(engine: &Engine) -> Workspace {
        let module = engine.0.program.lock().new_module(Path::new(""));
        Workspace {
            engine: engine.clone(),
            module,
            variables: Variables::default(),
            history: Some(History::default()),
            with_items: Vec::new(),
            device: None,
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Forgets every item, variable and input, frees their memory, and starts the random numbers again.
    pub fn reset(&mut self) {
        *self = Workspace { device: self.device.take(), ..Workspace::new(&self.engine) };
        let runtime = &self.engine.0.runtime;
        runtime.set_cache(true);
        runtime.empty_cache();
        runtime.seed(runtime.settings.seed);
    }

    /// The name of the device that inputs run on.
    pub fn device(&self) -> Result<String, Error> {
        let runtime = &self.engine.0.runtime;
        let device = self.device.clone().map_or_else(|| runtime.device(runtime.settings.device), Ok);
        device.map(|device| device.name().to_owned()).map_err(|error| self.engine.error(error))
    }

    /// Runs later inputs on another device. Arrays stay where they are.
    pub fn set_device(&mut self, name: &str) -> Result<(), Error> {
        let device = DeviceName::parse(name).and_then(|name| self.engine.0.runtime.device(name));
        self.device = Some(device.map_err(|error| self.engine.error(error.with_kind(ErrorKind::Refused)))?);
        Ok(())
    }

    /// Runs an input. After an error, items and variables are as they were.
    pub fn run(&mut self, source: &str) -> Result<Option<Answer>, Error> {
        self.accept(Path::new("<input>"), source)
    }

    /// Runs a file as one input.
    pub fn load(&mut self, path: &Path) -> Result<Option<Answer>, Error> {
        let refuse = |why| self.engine.refusal(format!("cannot read {}: {why}", path.display()));
        let (_, text) = read_source(path).map_err(refuse)?;
        self.accept(path, &text)
    }

    fn accept(&mut self, path: &Path, source: &str) -> Result<Option<Answer>, Error> {
        let (answer, variables, source, file) = self.attempt(path, source, Effects::Kept, |trial| {
            let (value, ty) = (trial.run()?, trial.ty());
            let text = (!ty.is_unit()).then(|| trial.machine.text_of(&value, ty)).transpose()?;
            Ok((
                text.map(|text| Answer { text, description: describe(&value, ty) }),
                Variables::left_by(trial.script, &trial.machine),
                trial.text.to_owned(),
                trial.script.has_items.then_some(trial.script.body.span.file),
            ))
        })?;
        self.variables.update(variables);
        self.with_items.extend(file);
        let mut program = self.engine.0.program.lock();
        self.history = self
            .history
            .take()
            .and_then(|history| history.with(path, &source, answer.is_some(), program.module(self.module).defs()));
        // The history needs the text of replaced items.
        if self.history.is_none() && file.is_some() {
            program.free_replaced(self.module, &mut self.with_items);
        }
        Ok(answer)
    }

    /// Checks `source` and lets `probe` run it, leaving items and variables as they were.
    pub(super) fn probe<T>(&self, source: &str, probe: impl FnOnce(&mut Trial) -> Result<T>) -> Result<T, Error> {
        self.attempt(Path::new("<input>"), source, Effects::Undone, probe)
    }

    fn attempt<T>(
        &self,
        path: &Path,
        source: &str,
        effects: Effects,
        run: impl FnOnce(&mut Trial) -> Result<T>,
    ) -> Result<T, Error> {
        let mut program = self.engine.0.program.lock();
        let (file, added) = program.sources.add(&path.display().to_string(), source);
        program.set_folder(self.module, path.parent().unwrap_or(Path::new("")));
        let (script, checkpoint) = self.engine.admit(&mut program, self.module, file, &self.variables)?;
        drop(program);

        let given = self.variables.given_to(&script);
        let mut trial = Trial { machine: self.engine.machine(), script: &script, text: &added.text, given };
        let (undo, undo_draws) = (trial.undoer(), self.engine.0.runtime.random_undoer());
        let moved = self.device.iter().try_for_each(|device| trial.machine.move_to(device));
        let outcome = moved.and_then(|()| run(&mut trial)).map_err(|error| self.engine.error(error));

        let is_kept = outcome.is_ok() && effects == Effects::Kept;
        let mut program = self.engine.0.program.lock();
        if !is_kept {
            undo();
            undo_draws();
        }
        if !is_kept && script.has_items {
            program.restore(checkpoint);
        }
        if !is_kept || !script.has_items {
            program.sources.remove(file);
        }
        outcome
    }
}
