//! Source text: checking it, and running a file's statements and tests.

pub mod emit;
pub mod inputs;
pub mod source;

use super::errors::{ScriptError, SourceError};
use super::{Engine, Error, callbacks};
use crate::check::tree::LocalId;
use crate::check::{self, Global, Instance, ModuleId, Program, Warning};
use crate::diagnostic::{Diagnostic, FileId, Result, closest};
use crate::interp::Value;
use crate::lower;
use crate::runtime::CancelScope;
use crate::types::Type;
use source::{Source, read_source};
use std::path::Path;
use std::sync::Arc;

/// A module of an engine's program, which is freed when this is dropped.
pub struct ModuleHandle {
    pub engine: Engine,
    pub id: ModuleId,
}

/// A file that has been checked, and may be run any number of times.
pub struct Script {
    pub(super) checked: check::Script,
    pub(super) module: Arc<ModuleHandle>,
}

/// One `test` block of a [`Script`].
pub struct Test<'s> {
    engine: &'s Engine,
    instance: &'s Arc<Instance>,
}

impl ModuleHandle {
    pub fn new(engine: &Engine) -> Arc<ModuleHandle> {
        Arc::new(ModuleHandle { engine: engine.clone(), id: engine.0.program.lock().new_module(Path::new("")) })
    }

    /// Lets `check` work out the value of type `ty` that the command line gives `name`.
    pub fn check_value<T>(
        &self,
        (name, text): (&str, &str),
        ty: &Type,
        check: impl FnOnce(&mut Program, ModuleId, FileId, &Type) -> Result<T, Vec<Diagnostic>>,
    ) -> Result<T> {
        let mut program = self.engine.0.program.lock();
        let (file, _) = program.sources.add(&format!("<{name}>"), text);
        let value = check(&mut program, self.id, file, ty).map_err(|errors| {
            let in_value = |error: Diagnostic| error.with(ScriptError::InValue { name: name.into(), ty: ty.clone() });
            self.engine.render(&errors.into_iter().map(in_value).collect::<Vec<_>>(), &program)
        });
        program.sources.remove(file);
        value
    }
}

impl Drop for ModuleHandle {
    fn drop(&mut self) {
        let freed = self.engine.0.program.lock().release(self.id);
        self.engine.0.runtime.forget_kernels_in(&freed.into_iter().collect());
    }
}

impl Engine {
    /// Reads and checks a file. Nothing in it runs yet.
    pub fn check_file(&self, path: impl AsRef<Path>) -> Result<Script, Error> {
        self.check(&Source::file(path))
    }

    pub(super) fn read(&self, path: &Path) -> Result<String, Error> {
        let reading = |error: Diagnostic| self.error(error.with(SourceError::Reading { path: path.into() }));
        read_source(path).map(|(_, text)| text).map_err(reading)
    }

    /// Checks a source. Nothing in it runs yet.
    pub fn check(&self, Source { path, text, types }: &Source) -> Result<Script, Error> {
        let text = text.clone().map_or_else(|| self.read(path), Ok)?;
        self.enter(callbacks::require_no_listener)?;
        let module = ModuleHandle::new(self);
        types.iter().try_for_each(|ty| self.register_in(module.id, ty))?;
        Ok(Script { checked: self.enter(|| self.check_input(module.id, path, &text, &|_| None))?, module })
    }

    /// Checks `text` as the next input of `module`. If it is refused, the program is as it was.
    fn check_input(
        &self,
        module: ModuleId,
        path: &Path,
        text: &str,
        globals: &dyn Fn(&str) -> Option<Global>,
    ) -> Result<check::Script> {
        callbacks::require_no_listener()?;
        let (scope, mut program) = (CancelScope::open(&self.0.runtime), self.0.program.lock());
        let (file, _) = program.sources.add(&path.display().to_string(), text);
        program.set_folder(module, path.parent().unwrap_or(Path::new("")));
        let checked = program.check(module, file, globals, |program, script| {
            lower::validate(script, program, &scope.flag.is_set).into_iter().chain(scope.check().err()).collect()
        });
        // What a cancel cuts short looks like a mistake in the source, so the cancel comes first.
        let checked = scope.check().and_then(|()| checked.map_err(|errors| self.render(&errors, &program)));
        let script = checked.inspect_err(|_| program.undo_input(module))?;
        let is_pedantic = |warning: &&Diagnostic| warning.facts().any(|it| matches!(it, Warning::NeverUsed { .. }));
        let shown = script.warnings.iter().filter(|warning| !is_pedantic(warning));
        let texts: Vec<String> = shown.map(|warning| warning.render(&program.sources, self.0.color)).collect();
        drop(program);
        texts.iter().for_each(|text| (self.0.runtime.settings.warn)(text));
        Ok(script)
    }
}

impl Script {
    /// Runs its statements. Each of `params` is the name of a `param`, and a constant expression for its value.
    /// A call of `exit` ends the run, which has failed unless the status is 0.
    pub fn run(&self, params: &[(&str, &str)]) -> Result<(), Error> {
        let engine = &self.module.engine;
        let outcome = engine.enter(|| engine.machine()?.run(&self.checked.body, self.param_values(params)?).map(drop));
        outcome.or_else(|error| if error.exit_status() == Some(0) { Ok(()) } else { Err(error) })
    }

    /// Refuses what [`Script::run`] would refuse of `params`, and runs nothing.
    pub fn check_params(&self, params: &[(&str, &str)]) -> Result<(), Error> {
        self.module.engine.enter(|| self.param_values(params).map(drop))
    }

    fn param_values(&self, given: &[(&str, &str)]) -> Result<Vec<(LocalId, Value)>> {
        let params = self.checked.params.iter().map(|(id, _)| (*id, self.checked.body.local(*id)));
        let mut values = Vec::new();
        for &(name, text) in given {
            let count = values.len();
            for (id, local) in params.clone().filter(|(_, local)| *local.name == *name) {
                values.push(match &local.ty {
                    Type::Str => (id, Value::of_text(text)),
                    ty => (id, Value::plain(ty, &self.module.check_value((name, text), ty, Program::constant)?)),
                });
            }
            if values.len() == count {
                let params: Vec<String> = params.map(|(_, local)| local.name.to_string()).collect();
                let similar = closest(name, &params);
                return Err(ScriptError::NoSuchParam { name: name.into(), params, similar }.into());
            }
        }
        Ok(values)
    }

    /// Its `test` blocks, in order.
    pub fn tests(&self) -> impl Iterator<Item = Test<'_>> {
        self.checked.tests.iter().map(|instance| Test { engine: &self.module.engine, instance })
    }
}

impl Test<'_> {
    /// Its title.
    pub fn name(&self) -> &str {
        self.instance.def.name()
    }

    /// Runs it from the engine's first seed, so that no test depends on those before it.
    pub fn run(&self) -> Result<(), Error> {
        self.engine.enter(|| {
            let (mut machine, runtime) = (self.engine.machine()?, &self.engine.0.runtime);
            runtime.seed(runtime.settings.seed);
            machine.run(self.instance.body()?, vec![]).map(drop)
        })
    }
}

debug_as!(Script, |_| "Script {{ .. }}");
debug_as!(Test<'_>, |test| "Test({:?})", test.name());
