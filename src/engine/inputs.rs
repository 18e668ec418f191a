//! Inputs that build on each other, as in the REPL.

use super::{Engine, Error};
use crate::check::{Global, ModuleId, Program, Script};
use crate::diagnostic::Result;
use crate::interp::Value;
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::Arc;

/// What earlier inputs have left.
pub(super) struct State {
    module: ModuleId,
    variables: FxHashMap<Arc<str>, (Global, Value)>,
}

impl State {
    pub fn new(program: &mut Program) -> State {
        State { module: program.new_module(Path::new("")), variables: FxHashMap::default() }
    }
}

/// Whether `source` is cut short: nothing in it is wrong yet, and it needs more lines.
pub fn is_incomplete(source: &str) -> bool {
    crate::syntax::is_incomplete(source)
}

impl Engine {
    /// Runs `source`, which sees the items and variables of earlier inputs and may redefine them. Gives the value of
    /// its last expression as `print` would show it, if it has one.
    ///
    /// After an error, items and variables are as they were. Only what it wrote to arrays and files remains.
    pub fn input(&self, source: &str) -> Result<Option<String>, Error> {
        let mut state = self.0.inputs.lock();
        let mut program = self.0.program.lock();
        let (file, _) = program.sources.add("<input>", source);
        let globals = |name: &str| state.variables.get(name).map(|(global, _)| global.clone());
        let (script, checkpoint) = self.admit(&mut program, state.module, file, &globals)?;
        drop(program);
        let outcome = self.run_input(&mut state, &script).map_err(|error| self.error(error));
        let mut program = self.0.program.lock();
        if outcome.is_err() && script.has_items {
            program.restore(checkpoint);
        }
        if outcome.is_err() || !script.has_items {
            program.sources.remove(file);
        }
        outcome
    }

    fn run_input(&self, state: &mut State, script: &Script) -> Result<Option<String>> {
        let body = &script.body;
        let value_of = |local: &_| Some((*local, state.variables.get(&body.local(*local).name)?.1.clone()));
        let given: Vec<_> = script.imported.iter().filter_map(value_of).collect();
        let undoers: Vec<_> = given.iter().filter_map(|(_, value)| value.undoer()).collect();
        let (mut machine, ty) = (self.machine(), &body[body.root].ty);
        let shown = machine
            .run(body, given)
            .and_then(|value| (!ty.is_unit()).then(|| machine.text_of(&value, ty)).transpose())
            .inspect_err(|_| undoers.into_iter().for_each(|undo| undo()))?;
        for id in script.imported.iter().chain(&script.declared) {
            let local = body.local(*id);
            let global = Global { ty: local.ty.clone(), mutable: local.mutable };
            state.variables.insert(local.name.clone(), (global, machine.variable(*id)));
        }
        Ok(shown)
    }
}
