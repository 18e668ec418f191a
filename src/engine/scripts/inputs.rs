//! Inputs that build on each other, as in the REPL. Each is a transaction on their items and variables.

use crate::check::tree::LocalId;
use crate::check::{self, Global, ModuleId};
use crate::device::Reservation;
use crate::diagnostic::Result;
use crate::engine::calls::marshal::{Borrowing, Marshaller};
use crate::engine::calls::output::Returned;
use crate::engine::data::descriptor::require_name;
use crate::engine::errors::{ArgumentError, ReentryError};
use crate::engine::{Arg, Engine, Error, Output, callbacks};
use crate::interp::{Machine, Value};
use crate::runtime::{ArrayLocks, CancelScope, Runtime};
use crate::types::Type;
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// How often a thread that waits for its turn at `eval` looks whether it is cancelled.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A top-level variable that an input has left.
pub struct Variable {
    pub global: Global,
    pub value: Value,
    /// What is reserved for it.
    bytes: usize,
}

/// What earlier inputs have left.
pub struct Inputs {
    pub module: ModuleId,
    pub variables: BTreeMap<Arc<str>, Variable>,
    memory: Reservation,
}

/// A checked input. Dropping it puts items and variables back as they were, unless it has been committed.
pub struct Transaction<'e> {
    engine: &'e Engine,
    module: ModuleId,
    pub machine: Machine<'e>,
    pub script: check::Script,
    /// The values of the earlier variables that it uses.
    imported: Vec<(LocalId, Value)>,
    /// Its writes reach those in place, so each is kept with a copy of what it held.
    snapshots: Vec<(Arc<Mutex<Value>>, Value)>,
    is_committed: bool,
    _locks: ArrayLocks,
}

impl Inputs {
    pub fn new(module: ModuleId, runtime: &Runtime) -> Inputs {
        Inputs { module, variables: BTreeMap::new(), memory: runtime.budget.empty_reservation() }
    }

    /// Checks `source`, whose imports are relative to `path`.
    pub fn begin<'e>(&self, engine: &'e Engine, path: &Path, source: &str) -> Result<Transaction<'e>, Error> {
        engine.enter(|| {
            // The machine comes first, so that a cancel which arrives during the check still counts after it.
            let (mut machine, mut locks) = (engine.machine()?, ArrayLocks::default());
            let global = |name: &str| self.variables.get(name).map(|variable| variable.global.clone());
            let script = engine.check_input(self.module, path, source, &global)?;
            let value_of = |id: &LocalId| (*id, self.variables[&script.body.local(*id).name].value.clone());
            let imported: Vec<_> = script.imported.iter().map(value_of).collect();
            let (session, mut joined) = (machine.session()?, Ok(()));
            for (_, value) in &imported {
                value.each_array(&mut |array| {
                    locks.add(array);
                    joined = joined.clone().and(session.join(array));
                });
            }
            let locked = joined.and_then(|()| locks.take(callbacks::may_wait()));
            let mut snapshots = Vec::new();
            for (_, value) in &imported {
                value.each_cell(&mut |cell| snapshots.push((cell.clone(), cell.lock().clone())));
            }
            let module = self.module;
            let transaction = Transaction {
                engine,
                module,
                machine,
                script,
                imported,
                snapshots,
                is_committed: false,
                _locks: locks,
            };
            locked.map(|()| transaction)
        })
    }

    /// Keeps the items and variables of an input that has run.
    pub fn commit(&mut self, mut transaction: Transaction) -> Result<(), Error> {
        let (values, script) = (transaction.machine.take_variables(), &transaction.script);
        let variable = |id: &LocalId| {
            let local = script.body.local(*id);
            (local.name.clone(), Global { ty: local.ty.clone(), mutable: local.mutable }, values[id.0 as usize].clone())
        };
        transaction.engine.enter(|| self.set_all(script.imported.iter().chain(&script.declared).map(variable)))?;
        transaction.is_committed = true;
        Ok(())
    }

    /// Sets all of these variables, or none if they do not fit the engine's limit on memory.
    fn set_all(&mut self, variables: impl IntoIterator<Item = (Arc<str>, Global, Value)>) -> Result<()> {
        let sized =
            |(name, global, value): (_, _, Value)| (name, Variable { global, bytes: value.owned_bytes(), value });
        let variables: BTreeMap<_, _> = variables.into_iter().map(sized).collect();
        let freed: usize = variables.keys().filter_map(|name| self.variables.get(name)).map(|old| old.bytes).sum();
        self.memory.resize(self.memory.bytes() - freed + variables.values().map(|new| new.bytes).sum::<usize>())?;
        self.variables.extend(variables);
        Ok(())
    }
}

impl Transaction<'_> {
    /// The type of the input's value.
    pub fn ty(&self) -> Type {
        self.script.body[self.script.body.root].ty.clone()
    }

    pub fn run(&mut self) -> Result<Value> {
        self.machine.run(&self.script.body, self.imported.clone())
    }

    /// Gives the earlier variables the values that they had at the start.
    pub fn undo_writes(&self) {
        self.snapshots.iter().for_each(|(cell, held)| *cell.lock() = held.clone());
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let mut program = self.engine.0.program.lock();
        if self.is_committed {
            let is_closure = |id: &LocalId| matches!(self.script.body.local(*id).ty, Type::Function(_));
            program.commit_input(self.module, self.script.declared.iter().any(is_closure));
        } else {
            self.undo_writes();
            program.undo_input(self.module);
        }
    }
}

impl Engine {
    /// Runs `source`, and gives the value of its last expression. It sees the items and variables of earlier inputs,
    /// and may redefine them. Threads take turns at this.
    ///
    /// After an error, items and variables are as they were. Only what it wrote to arrays, lists and files remains, and the
    /// random numbers that it drew are spent.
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
            let (value, ty) = machine.detach(value, ty)?;
            R::take(Returned { engine: self, session: machine.session()?, value, ty })
        })
    }

    /// Like [`Engine::eval`], but gives the value as `print` would show it, if there is one.
    pub fn input(&self, source: &str) -> Result<Option<String>, Error> {
        self.evaluate(source, |machine, value, ty| (!ty.is_unit()).then(|| machine.text_of(&value, ty)).transpose())
    }

    /// The value of a variable or constant that [`Engine::eval`] can see.
    pub fn get<R: Output>(&self, name: &str) -> Result<R, Error> {
        require_name("variable", name).and_then(|()| self.eval(name))
    }

    /// Gives later inputs a variable, as `let mut` would. Host data is copied. An [`Array`](crate::Array) is shared,
    /// and they may write it if it is given with `&mut`.
    pub fn set<'h>(&self, name: &str, value: impl Arg<'h, 'static>) -> Result<(), Error> {
        require_name("variable", name)?;
        let arg = value.erase()?;
        let set = || {
            let mut inputs = self.inputs()?;
            let ty = arg.given().ty().ok_or(ArgumentError::OnlyForCall)?;
            let ty = self.0.program.lock().adopt(inputs.module, &ty)?.stored();
            let value = Marshaller::new(Borrowing::None).marshal(self.machine_on(None)?.session()?, arg, &ty)?;
            inputs.set_all([(name.into(), Global { ty, mutable: true }, value)])
        };
        self.enter(|| set().map_err(|error| error.with(ArgumentError::Setting { name: name.into() })))
    }

    /// Waits for this thread's turn.
    fn inputs(&self) -> Result<MutexGuard<'_, Inputs>> {
        callbacks::require_no_listener()?;
        if !callbacks::may_wait() {
            return Ok(self.0.inputs.try_lock().ok_or(ReentryError::EvalUnderWay)?);
        }
        let scope = CancelScope::open(&self.0.runtime);
        loop {
            if let Some(inputs) = self.0.inputs.try_lock_for(POLL_INTERVAL) {
                return Ok(inputs);
            }
            scope.check()?;
        }
    }

    fn evaluate<R>(
        &self,
        source: &str,
        take: impl FnOnce(&mut Machine, Value, &Type) -> Result<R>,
    ) -> Result<R, Error> {
        let mut inputs = self.enter(|| self.inputs())?;
        let mut transaction = inputs.begin(self, Path::new("<input>"), source)?;
        let taken = self.enter(|| {
            let (value, ty) = (transaction.run()?, transaction.ty());
            take(&mut transaction.machine, value, &ty)
        })?;
        inputs.commit(transaction).map(|()| taken)
    }
}
