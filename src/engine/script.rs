//! Whole files: checking them, and running their statements and tests.

use super::{Engine, Error, callbacks};
use crate::check::tree::LocalId;
use crate::check::{self, Instance, ModuleId};
use crate::diagnostic::{Diagnostic, ErrorKind};
use crate::interp::Value;
use crate::syntax::MAX_SOURCE_BYTES;
use crate::types::Type;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file that has been checked, and may be run any number of times.
pub struct Script {
    pub(super) engine: Engine,
    pub(super) module: ModuleId,
    pub(super) checked: check::Script,
}

/// One `test` block of a [`Script`].
pub struct Test<'s> {
    engine: &'s Engine,
    instance: &'s Arc<Instance>,
}

/// The checker's [`check::SourceReader`].
pub(super) fn read_source(path: &Path) -> Result<(PathBuf, String), String> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? > MAX_SOURCE_BYTES {
        return Err(format!("it is longer than a source may be, which is {MAX_SOURCE_BYTES} bytes"));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        format!("line {} is not UTF-8; save the file in that encoding", valid.split(|byte| *byte == b'\n').count())
    })?;
    Ok((path.canonicalize().unwrap_or_else(|_| path.to_owned()), text))
}

impl Engine {
    /// Reads and checks a file. Nothing in it runs yet.
    pub fn check_file(&self, path: impl AsRef<Path>) -> Result<Script, Error> {
        let path = path.as_ref();
        let (_, text) =
            read_source(path).map_err(|why| self.refusal(format!("cannot read {}: {why}", path.display())))?;
        self.check_source(&path.display().to_string(), path.parent().unwrap_or(Path::new("")), &text)
    }

    /// `folder` is what its imports are relative to.
    pub(super) fn check_source(&self, name: &str, folder: &Path, text: &str) -> Result<Script, Error> {
        // A failed input takes back the modules made since it began, so none may be made meanwhile.
        let _inputs = self.inputs()?;
        let mut program = self.0.program.lock();
        let (file, _) = program.sources.add(name, text);
        let module = program.new_module(folder);
        let (checked, _) = self.admit(&mut program, module, file, &Default::default())?;
        Ok(Script { engine: self.clone(), module, checked })
    }

    pub(super) fn refusal(&self, message: String) -> Error {
        self.error(Diagnostic::new(ErrorKind::Refused, message))
    }
}

impl Script {
    /// Runs its statements. Each of `params` is the name of a `param`, and a constant expression for its value.
    pub fn run(&self, params: &[(&str, &str)]) -> Result<(), Error> {
        callbacks::require_no_listener()?;
        let mut given = Vec::new();
        for (name, text) in params {
            given.extend(self.param(name, text)?);
        }
        self.engine.machine().run(&self.checked.body, given).map(drop).map_err(|error| self.engine.error(error))
    }

    /// Refuses what [`Script::run`] would refuse of `params`, and runs nothing.
    pub fn check_params(&self, params: &[(&str, &str)]) -> Result<(), Error> {
        params.iter().try_for_each(|(name, text)| self.param(name, text).map(drop))
    }

    fn param(&self, name: &str, text: &str) -> Result<Vec<(LocalId, Value)>, Error> {
        let params = self.checked.params.iter().map(|(id, _)| (*id, self.checked.body.local(*id)));
        let mut values = Vec::new();
        for (id, local) in params.clone().filter(|(_, local)| *local.name == *name) {
            values.push(match &local.ty {
                Type::Str => (id, Value::Str(text.into())),
                ty => (id, Value::plain(ty, &self.constant(name, text, ty)?)),
            });
        }
        if !values.is_empty() {
            return Ok(values);
        }
        let names: Vec<&str> = params.map(|(_, local)| &*local.name).collect();
        let error = Diagnostic::new(ErrorKind::Refused, format!("this script has no `param` named `{name}`"));
        let error = if names.is_empty() { error } else { error.note(format!("it has `{}`", names.join("`, `"))) };
        Err(self.engine.error(error.suggest(name, names)))
    }

    /// The value that the command line gives `name`.
    pub(super) fn constant(&self, name: &str, text: &str, ty: &Type) -> Result<Arc<[u8]>, Error> {
        let mut program = self.engine.0.program.lock();
        let (file, _) = program.sources.add(&format!("<{name}>"), text);
        let value = program.constant(self.module, file, ty).map_err(|errors| {
            let note = |error: Diagnostic| error.note(format!("in the value given for `{name}`, whose type is `{ty}`"));
            Error::new(&errors.into_iter().map(note).collect::<Vec<_>>(), &program.sources, self.engine.0.color)
        });
        program.sources.remove(file);
        value
    }

    /// Its `test` blocks, in order.
    pub fn tests(&self) -> impl Iterator<Item = Test<'_>> {
        self.checked.tests.iter().map(|instance| Test { engine: &self.engine, instance })
    }
}

impl Test<'_> {
    /// Its title.
    pub fn name(&self) -> &str {
        self.instance.def.name()
    }

    /// Runs it from the engine's first seed, so that no test depends on those before it.
    pub fn run(&self) -> Result<(), Error> {
        callbacks::require_no_listener()?;
        let runtime = &self.engine.0.runtime;
        runtime.seed(runtime.settings.seed);
        let outcome = self.instance.body().and_then(|body| self.engine.machine().run(body, vec![]));
        outcome.map(drop).map_err(|error| self.engine.error(error))
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Script").finish_non_exhaustive()
    }
}

impl fmt::Debug for Test<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Test({:?})", self.name())
    }
}
