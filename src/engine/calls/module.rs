//! Compiled source, and calls of its kernels and functions.

use super::erased::{AnyArg, AnyArgs, Kind};
use super::marshal::{Borrowing, Marshaller};
use super::output::Returned;
use super::signature::{Callee, Signature};
use crate::check::{RustCall, RustCallError};
use crate::diagnostic::{Diagnostic, ErrorKind, Report, Result};
use crate::engine::data::value::{exactly, rounded};
use crate::engine::scripts::ModuleHandle;
use crate::engine::{Args, Descriptor, Engine, Error, Output, Script, Source, callbacks};
use crate::interp::{self, Machine, Passed, Value};
use crate::runtime::{self, ArrayLocks, Session};
use crate::types::Type;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// The items of one source, checked. Its statements do not run. A clone is another handle.
#[derive(Clone)]
pub struct Module {
    functions: Arc<Mutex<FxHashMap<Box<str>, Arc<Callee>>>>,
    pub(super) handle: Arc<ModuleHandle>,
    warnings: Arc<[Diagnostic]>,
}

/// A kernel of a [`Module`]. It is compiled when it is first launched, and for each new value of a `const` parameter.
#[derive(Clone)]
pub struct Kernel(pub(super) Arc<Callee>);

/// The result of a call, and its type, though what it launched may still be running.
type Called = (Value, Option<Type>);

impl Engine {
    /// Checks `source`. Generic arguments are inferred at each call, and the module and its code are freed with the last
    /// handle to it or to one of its kernels.
    pub fn compile(&self, source: &str) -> Result<Module, Error> {
        self.check(&Source::new("<source>", source)).map(Module::from)
    }

    /// Waits for all devices. It gives the first fault of this thread's launches, and prints what they have printed.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.enter(|| {
            let mut machine = self.machine()?;
            machine.session()?.follow_all_devices();
            machine.session()?.synchronise()
        })
    }
}

/// The items of a file: see [`Engine::check_file`].
impl From<Script> for Module {
    fn from(script: Script) -> Module {
        script.module()
    }
}

impl Script {
    /// Its items.
    pub fn module(&self) -> Module {
        Module { handle: self.module.clone(), functions: Arc::default(), warnings: self.checked.warnings[..].into() }
    }
}

impl Module {
    /// All the warnings about its source, with those of unused variables.
    pub fn warnings(&self) -> Vec<Report> {
        let engine = &self.handle.engine.0;
        self.warnings.iter().map(|warning| warning.report(&engine.program.lock().sources, engine.color)).collect()
    }

    /// The kernel of this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel, Error> {
        self.handle.engine.enter(|| Callee::new(&self.handle, name, true)).map(Kernel)
    }

    /// The plain struct or `type` of this name, which has no generics.
    pub fn descriptor(&self, name: &str) -> Result<Descriptor, Error> {
        let ModuleHandle { engine, id } = &*self.handle;
        let found = engine.enter(|| Ok(engine.0.program.lock().type_named(*id, name)))?;
        found.map(Descriptor).ok_or_else(|| engine.error(RustCallError::NoSuchType { name: name.into() }))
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
        let (engine, mut erased) = (&self.handle.engine, AnyArgs::new());
        args.erase_all(&mut erased)?;
        engine.enter(|| {
            let callee = self.callee(name)?;
            let (signature, mut machine) = (callee.signature(&erased)?, engine.machine_on(None)?);
            let mut marshaller = Marshaller::new(Borrowing::ForCall);
            let called = call(&mut machine, &signature, &mut erased, &mut marshaller);
            finish(&mut machine, called, marshaller, |session, (value, ty)| {
                R::take(Returned { engine, session, value, ty: &ty.unwrap_or_else(Type::unit) })
            })
        })
    }

    pub(super) fn callee(&self, name: &str) -> Result<Arc<Callee>> {
        let mut known = self.functions.lock();
        if let Some(callee) = known.get(name) {
            return Ok(callee.clone());
        }
        Callee::new(&self.handle, name, false).inspect(|callee| drop(known.insert(name.into(), callee.clone())))
    }
}

/// Marshals the arguments and makes the call. What has started on a GPU is not waited for.
pub(crate) fn call<'h>(
    machine: &mut Machine,
    signature: &Signature,
    erased: &mut AnyArgs<'h>,
    marshaller: &mut Marshaller<'h>,
) -> Result<Called> {
    let RustCall { instance, params, positions, .. } = &signature.call;
    let mut attempt = || {
        let mut values: SmallVec<[Value; 16]> = params.iter().map(|_| Value::Unit).collect();
        for (arg, &index) in erased.drain(..).zip(positions) {
            let value = marshaller.marshal(machine.session()?, arg, &params[index]);
            values[index] = value.map_err(|error| match error.kind {
                ErrorKind::Refused => instance.def.bad_argument(index, error),
                _ => error,
            })?;
        }
        signature.made.iter().for_each(|(index, value)| values[*index] = value.clone());
        marshaller.locks.take(callbacks::may_wait())?;
        let outcome = machine.call_from_outside(instance, values.drain(..), &|index| &params[index]);
        let session = machine.session()?;
        if outcome.is_err() && !session.is_captured() || session.stream.as_ref().is_some_and(|it| it.device.is_host()) {
            // A kernel's fault comes before any fault of the host code that ran on after its launch.
            session.synchronise()?;
        }
        outcome
    };
    let called = attempt();
    let ended = marshaller.end_call(machine);
    called.and_then(|called| ended.map(|()| called))
}

/// Waits for a call's work, and writes its host data back. The result is taken before that, since it may lie there.
pub(super) fn finish<R>(
    machine: &mut Machine,
    called: Result<Called>,
    mut marshaller: Marshaller,
    take: impl FnOnce(&mut Session, Called) -> Result<R>,
) -> Result<R> {
    let session = machine.session()?;
    let called = session.synchronise().and(called)?;
    let taken = take(session, called);
    marshaller.locks.release();
    marshaller.write_backs.into_iter().try_for_each(|write_back| write_back.finish(session)).and(taken)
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
        let mut erased = AnyArgs::new();
        args.erase_all(&mut erased)?;
        self.launch_erased(&mut erased)
    }

    fn launch_erased(&self, erased: &mut AnyArgs) -> Result<(), Error> {
        let engine = &self.0.module.engine;
        engine.enter(|| {
            let signature = self.0.signature(erased)?;
            let direct = self.0.launch_directly(&signature, erased, engine.0.default_stream.get());
            direct.unwrap_or_else(|| self.launch_by_machine(&signature, erased))
        })
    }

    #[inline(never)]
    fn launch_by_machine(&self, signature: &Signature, erased: &mut AnyArgs) -> Result<()> {
        let mut machine = self.0.module.engine.machine_on(None)?;
        let mut marshaller = Marshaller::new(Borrowing::ForCall);
        let called = call(&mut machine, signature, erased, &mut marshaller);
        if marshaller.lends_host_data {
            finish(&mut machine, called, marshaller, |_, _| Ok(()))
        } else {
            called.map(drop)
        }
    }
}

impl Callee {
    /// Does what [`call`] does, for scalars and the engine's own arrays. `None` if nothing has been done.
    pub(crate) fn launch_directly(
        &self,
        signature: &Signature,
        erased: &[AnyArg],
        stream: Option<&Arc<runtime::Stream>>,
    ) -> Option<Result<()>> {
        let (engine, stream) = (&self.module.engine.0, stream.filter(|_| signature.is_simple)?);
        callbacks::require_no_listener().ok()?;
        let mut session = Session::new(&engine.runtime);
        let mut locks = ArrayLocks::default();
        session.work_on(stream.clone());
        for arg in erased {
            match &arg.0 {
                Kind::Device(_, array, _) if Arc::ptr_eq(array.device(), &stream.device) => {
                    session.join(array).ok()?;
                    locks.add(array);
                }
                Kind::Plain(..) | Kind::Literal(..) => {}
                _ => return None,
            }
        }
        locks.take(callbacks::may_wait()).ok()?;
        let passed = |index: usize| match (&erased.get(index)?.0, signature.call.params.get(index)?) {
            (Kind::Device(_, array, _), _) => Some(Passed::View(array)),
            (Kind::Plain(Type::Scalar(from), Value::Scalar(bits)), Type::Scalar(to)) => {
                exactly(*from, *to, *bits).ok().map(Passed::Scalar)
            }
            (Kind::Literal(from, bits), Type::Scalar(to)) => rounded(*from, *to, *bits).ok().map(Passed::Scalar),
            _ => None,
        };
        let outcome = interp::launch_directly(&mut session, &engine.program, &signature.call.instance, passed)?;
        Some(
            outcome.or_else(
                |error| if session.is_captured() { Err(error) } else { session.synchronise().and(Err(error)) },
            ),
        )
    }
}

debug_as!(Module, |_| "Module {{ .. }}");
debug_as!(Kernel, |kernel| "Kernel({})", kernel.0.target.name);
