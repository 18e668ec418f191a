//! Compiled source, and calls of its kernels and functions.

use super::argument::{Given, Givens, Kind};
use super::loans::{Loans, Term};
use super::output::Taken;
use super::signature::{Signature, bad_argument};
use super::value::exactly;
use super::{Args, Descriptor, Engine, Error, Output, Script, callbacks};
use crate::check::ModuleId;
use crate::diagnostic::{Diagnostic, ErrorKind, Result};
use crate::interp::{self, Machine, Passed, Value};
use crate::runtime::{self, Holds, Session};
use crate::types::Type;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

/// How many lists of argument types are remembered for one name.
const MAX_SIGNATURES: usize = 64;

/// The items of one source, checked. Its statements do not run. A clone is another handle.
#[derive(Clone)]
pub struct Module {
    engine: Engine,
    id: ModuleId,
    functions: Arc<Mutex<FxHashMap<Box<str>, Arc<Callee>>>>,
}

/// A kernel of a [`Module`]. It is compiled when it is first launched, and for each new value of a `const` parameter.
#[derive(Clone)]
pub struct Kernel {
    pub(super) engine: Engine,
    pub(super) callee: Arc<Callee>,
}

/// All that one name may mean.
pub(super) struct Callee {
    module: ModuleId,
    name: Box<str>,
    only_kernels: bool,
    /// Most are only ever called one way, and this is read with no lock.
    first_signature: OnceLock<Arc<Signature>>,
    signatures: RwLock<Vec<Arc<Signature>>>,
}

/// A call that has returned, though what it launched may still be running.
pub(super) struct Called {
    value: Value,
    ty: Option<Type>,
}

impl Engine {
    /// Checks `source`. Generic arguments are inferred at each call, and what is checked is kept as long as the engine.
    pub fn compile(&self, source: &str) -> Result<Module, Error> {
        self.check_source("<source>", Path::new(""), source).map(Module::from)
    }

    /// Waits for the device. It gives the first fault of this thread's launches, and prints what they have printed.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.with_session(|session| session.synchronise())
    }
}

/// The items of a file: see [`Engine::check_file`].
impl From<Script> for Module {
    fn from(script: Script) -> Module {
        Module { engine: script.engine, id: script.module, functions: Arc::default() }
    }
}

impl Module {
    fn callee(&self, name: &str, only_kernels: bool) -> Result<Arc<Callee>, Error> {
        let mut program = self.engine.0.program.lock();
        let found = program.lookup(self.id, name);
        if found.iter().any(|(_, def)| if only_kernels { def.is_kernel() } else { def.function().is_some() }) {
            return Ok(Arc::new(Callee {
                module: self.id,
                name: name.into(),
                only_kernels,
                first_signature: OnceLock::new(),
                signatures: RwLock::default(),
            }));
        }
        let what = if only_kernels { "kernel" } else { "function" };
        let error = Diagnostic::new(ErrorKind::Refused, format!("there is no {what} named `{name}`"));
        Err(Error::refusal(error.suggest(name, program.module(self.id).items.keys()), self.engine.0.color))
    }

    /// The kernel of this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel, Error> {
        Ok(Kernel { engine: self.engine.clone(), callee: self.callee(name, true)? })
    }

    /// The plain struct or `type` of this name, which has no generics.
    pub fn descriptor(&self, name: &str) -> Result<Descriptor, Error> {
        let found = self.engine.0.program.lock().type_named(self.id, name);
        found.map(Descriptor).ok_or_else(|| self.engine.refusal(format!("there is no plain type named `{name}`")))
    }

    /// Calls a function or kernel that the source can see, and waits for all that it starts.
    ///
    /// ```
    /// let engine = gk::Engine::new()?;
    /// let module = engine.compile("fn ends<T>(a: &[T]) -> (T, T) { (min(a), max(a)) }")?;
    /// let (least, most): (u8, u8) = module.call("ends", (&[7u8, 2, 9][..],))?;
    /// assert_eq!((least, most), (2, 9));
    /// # Ok::<(), gk::Error>(())
    /// ```
    pub fn call<'h, R: Output>(&self, name: &str, args: impl Args<'h, 'static>) -> Result<R, Error> {
        let known = self.functions.lock().get(name).cloned();
        let callee = match known {
            Some(callee) => callee,
            None => {
                let callee = self.callee(name, false)?;
                self.functions.lock().entry(name.into()).or_insert(callee).clone()
            }
        };
        let (engine, mut givens, mut loans) = (&self.engine, Givens::new(), Loans::new(Term::Call));
        args.give_all(&mut givens)?;
        let signature = callee.signature(engine, &givens)?;
        let mut machine = engine.machine_on(None)?;
        let called = call(&mut machine, &signature, &mut givens, &mut loans);
        let take = |session: &mut Session, Called { value, ty }| {
            R::take(Taken { engine, session, value, ty: &ty.unwrap_or_else(Type::unit) })
        };
        finish(&mut machine, called, loans, take).map_err(|error| engine.error(error))?
    }
}

impl Callee {
    #[inline]
    pub fn signature(&self, engine: &Engine, givens: &[Given]) -> Result<Cow<'_, Arc<Signature>>, Error> {
        let fits = |known: &&Arc<Signature>| {
            known.given.len() == givens.len() && givens.iter().zip(&known.given).all(|(given, ty)| given.has_type(ty))
        };
        if let Some(first) = self.first_signature.get().filter(fits) {
            return Ok(Cow::Borrowed(first));
        } else if let Some(known) = self.signatures.read().iter().find(fits) {
            return Ok(Cow::Owned(known.clone()));
        }
        let signature = Arc::new(engine.signature(self.module, &self.name, self.only_kernels, givens)?);
        self.first_signature.get_or_init(|| signature.clone());
        let mut known = self.signatures.write();
        known.truncate(MAX_SIGNATURES - 1);
        known.insert(0, signature.clone());
        Ok(Cow::Owned(signature))
    }
}

/// Lends the arguments and makes the call. Only a kernel that has started on a GPU is not waited for.
pub(super) fn call<'h>(
    machine: &mut Machine,
    signature: &Signature,
    givens: &mut Givens<'h>,
    loans: &mut Loans<'h>,
) -> Result<Called> {
    let Signature { instance, params, .. } = signature;
    let mut attempt = || {
        let mut values: SmallVec<[Value; 16]> = SmallVec::new();
        for (at, (given, wanted)) in givens.drain(..).zip(params).enumerate() {
            values.push(loans.lend(machine.session()?, given, wanted).map_err(|error| match error.kind {
                ErrorKind::Refused => bad_argument(instance, at, &error.message),
                _ => error,
            })?);
        }
        loans.holds.take(callbacks::may_wait())?;
        let outcome = machine.call_from_outside(instance, values.drain(..), &|at| &params[at]);
        let session = machine.session()?;
        if outcome.is_err() || !instance.def.is_kernel() || session.device()?.is_host() {
            // A kernel's fault comes before any fault of the host code that ran on after its launch.
            session.synchronise()?;
        }
        outcome.map(|(value, ty)| Called { value, ty })
    };
    let called = attempt();
    let ended = loans.end_call(machine);
    called.and_then(|called| ended.map(|()| called))
}

/// Waits for a call's work, and hands its host data back. The result is taken before that, since it may lie there.
fn finish<R>(
    machine: &mut Machine,
    called: Result<Called>,
    mut loans: Loans,
    take: impl FnOnce(&mut Session, Called) -> R,
) -> Result<R> {
    let session = machine.session()?;
    let called = session.synchronise().and(called)?;
    let taken = take(session, called);
    loans.holds.release();
    loans.debts.into_iter().try_for_each(|debt| debt.pay(session)).map(|()| taken)
}

impl Kernel {
    /// Launches it. The arguments are checked first, and an error names the parameter.
    ///
    /// If host data is lent, this waits for the kernel. Otherwise a GPU may still be at work on return, and a fault
    /// comes from a later call on this thread: at the latest, the next that waits, such as [`Engine::synchronize`].
    ///
    /// What is written cannot be lent twice.
    ///
    /// ```compile_fail,E0502
    /// # let kernel = gk::Engine::new()?.compile("")?.kernel("copy")?;
    /// let mut data = vec![0f32; 4];
    /// kernel.launch((&data, &mut data))?;
    /// # Ok::<(), gk::Error>(())
    /// ```
    pub fn launch<'h>(&self, args: impl Args<'h, 'static>) -> Result<(), Error> {
        let mut givens = Givens::new();
        args.give_all(&mut givens)?;
        self.launch_given(&mut givens)
    }

    fn launch_given(&self, givens: &mut Givens) -> Result<(), Error> {
        let signature = self.callee.signature(&self.engine, givens)?;
        match self.launch_directly(&signature, givens, self.engine.0.default_stream.get()) {
            Some(outcome) => outcome.map_err(|error| self.engine.error(error)),
            None => self.launch_by_machine(&signature, givens),
        }
    }

    /// Does what [`call`] does, for scalars and the engine's own arrays. `None` if nothing has been done.
    pub(super) fn launch_directly(
        &self,
        signature: &Signature,
        givens: &[Given],
        stream: Option<&Arc<runtime::Stream>>,
    ) -> Option<Result<()>> {
        let (engine, stream) = (&self.engine.0, stream.filter(|_| signature.is_simple)?);
        callbacks::require_no_listener().ok()?;
        let mut session = Session::new(&engine.runtime);
        let mut holds = Holds::default();
        session.work_on(stream.clone());
        for given in givens {
            match &given.0 {
                Kind::Device(_, array, _) if engine.runtime.owns(array) => holds.add(array),
                Kind::Plain(..) => {}
                _ => return None,
            }
        }
        holds.take(callbacks::may_wait()).ok()?;
        let passed = |at: usize| match (&givens.get(at)?.0, signature.params.get(at)?) {
            (Kind::Device(_, array, _), _) => Some(Passed::View(array)),
            (Kind::Plain(Type::Scalar(from), Value::Scalar(bits)), Type::Scalar(to)) => {
                exactly(*from, *to, *bits).ok().map(Passed::Scalar)
            }
            _ => None,
        };
        let outcome = interp::launch_directly(&mut session, &engine.program, &signature.instance, passed)?;
        Some(outcome.or_else(|error| session.synchronise().and(Err(error))))
    }

    #[inline(never)]
    fn launch_by_machine(&self, signature: &Signature, givens: &mut Givens) -> Result<(), Error> {
        let mut machine = self.engine.machine_on(None)?;
        let mut loans = Loans::new(Term::Call);
        let called = call(&mut machine, signature, givens, &mut loans);
        let ended =
            if loans.lends_host_data { finish(&mut machine, called, loans, |_, _| ()) } else { called.map(drop) };
        ended.map_err(|error| self.engine.error(error))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Module").finish_non_exhaustive()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Kernel({})", self.callee.name)
    }
}
