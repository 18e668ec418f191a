//! Inputs that build on each other, as in the REPL.

use super::argument::Kind;
use super::descriptor::require_name;
use super::loans::{Loans, Term};
use super::output::Taken;
use super::signature::{as_known, stored};
use super::variables::{Variables, undoer};
use super::{Arg, Engine, Error, Output, callbacks};
use crate::check::{Global, ModuleId, Program, Script};
use crate::diagnostic::FileId;
use crate::interp::{Machine, Value};
use crate::runtime::Holds;
use crate::types::Type;
use std::path::Path;

/// What earlier inputs have left.
pub(super) struct State {
    module: ModuleId,
    variables: Variables,
    /// The inputs whose text is kept for their items.
    with_items: Vec<FileId>,
}

impl State {
    pub fn new(program: &mut Program) -> State {
        State { module: program.new_module(Path::new("")), variables: Variables::default(), with_items: Vec::new() }
    }
}

/// Whether `source` is cut short: nothing in it is wrong yet, and it needs more lines.
pub fn is_incomplete(source: &str) -> bool {
    crate::syntax::is_incomplete(source)
}

impl Engine {
    /// Runs `source`, and gives the value of its last expression. It sees the items and variables of earlier inputs,
    /// and may redefine them. Threads take turns at this.
    ///
    /// After an error, items and variables are as they were. Only what it wrote to arrays and files remains.
    ///
    /// ```
    /// let engine = gk::Engine::new()?;
    /// engine.set("prices", &[3.0, 4.5][..])?;
    /// engine.eval::<()>("let total = sum(prices);")?;
    /// assert_eq!(engine.get::<f64>("total")?, 7.5);
    /// assert_eq!(engine.eval::<Vec<f64>>("prices / total")?, [0.4, 0.6]);
    /// # Ok::<(), gk::Error>(())
    /// ```
    pub fn eval<R: Output>(&self, source: &str) -> Result<R, Error> {
        self.evaluate(source, |machine, value, ty| {
            let (value, ty) = machine.detach(value, ty).map_err(|error| self.error(error))?;
            R::take(Taken { engine: self, session: machine.session().map_err(|error| self.error(error))?, value, ty })
        })
    }

    /// Like [`Engine::eval`], but gives the value as `print` would show it, if there is one.
    pub fn input(&self, source: &str) -> Result<Option<String>, Error> {
        self.evaluate(source, |machine, value, ty| {
            (!ty.is_unit()).then(|| machine.text_of(&value, ty)).transpose().map_err(|error| self.error(error))
        })
    }

    /// The value of a variable or constant that [`Engine::eval`] can see.
    pub fn get<R: Output>(&self, name: &str) -> Result<R, Error> {
        require_name("variable", name).and_then(|()| self.eval(name))
    }

    /// Gives later inputs a variable, as `let mut` would. Host data is copied. An [`Array`](crate::Array) is shared,
    /// and they may write it if it is given with `&mut`.
    pub fn set<'h>(&self, name: &str, value: impl Arg<'h, 'static>) -> Result<(), Error> {
        require_name("variable", name)?;
        let (given, mut state) = (value.give()?, self.inputs()?);
        if let Kind::Shared(_) = given.0 {
            return Err(self.refusal("the size of shared memory is only for a launch".into()));
        }
        let known = as_known(&mut self.0.program.lock(), state.module, &given.ty()?);
        let ty = stored(&known.map_err(|why| self.refusal(format!("cannot set `{name}`: {why}")))?);
        let value = self.with_session(|session| Loans::new(Term::Kept).lend(session, given, &ty))?;
        state.variables.0.insert(name.into(), (Global { ty, mutable: true }, value));
        Ok(())
    }

    fn evaluate<R>(
        &self,
        source: &str,
        take: impl FnOnce(&mut Machine, Value, &Type) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let mut state = self.inputs()?;
        let mut program = self.0.program.lock();
        let (file, _) = program.sources.add("<input>", source);
        let (script, checkpoint) = self.admit(&mut program, state.module, file, &state.variables)?;
        drop(program);
        let outcome = self.run_input(&mut state, &script, take);
        let mut program = self.0.program.lock();
        if outcome.is_err() && script.has_items {
            program.restore(checkpoint);
        }
        if outcome.is_err() || !script.has_items {
            program.sources.remove(file);
        } else {
            state.with_items.push(file);
            let module = state.module;
            program.free_replaced(module, &mut state.with_items);
        }
        outcome
    }

    fn run_input<R>(
        &self,
        state: &mut State,
        script: &Script,
        take: impl FnOnce(&mut Machine, Value, &Type) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let (body, given) = (&script.body, state.variables.given_to(script));
        let undo = undoer(&given);
        let (mut machine, mut holds) = (self.machine(), Holds::default());
        given.iter().for_each(|(_, value)| value.each_array(&mut |array| holds.add(array)));
        holds.take(callbacks::may_wait()).map_err(|error| self.error(error))?;
        let taken = (machine.run(body, given).map_err(|error| self.error(error)))
            .and_then(|value| take(&mut machine, value, &body[body.root].ty))
            .inspect_err(|_| undo())?;
        state.variables.update(Variables::left_by(script, &machine));
        Ok(taken)
    }
}
