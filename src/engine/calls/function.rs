//! A function or kernel that a tool calls, on the device of its arrays.

use super::erased::{AnyArg, AnyArgs};
use super::marshal::{Borrowing, Marshaller};
use super::module::{call, finish};
use super::output::Returned;
use super::signature::Callee;
use crate::check::{Given, RustCallee};
use crate::engine::{Args, Error, Module, Output};
use crate::interp::Value;
use crate::runtime::{DeviceName, Session, Stream};
use crate::types::Type;
use std::sync::Arc;

/// All the functions and kernels of one name that a [`Module`] can see. A clone is another handle.
///
/// ```
/// let module = gk::Engine::new()?.compile("
///     fn square(x: f32) -> f32 { x * x }
///     fn table<const N>(f: fn(f32) -> f32) -> Array<f32> { tabulate(N, |i| f(i as f32)) }
/// ")?;
/// let table = module.function("table")?.with_generics(&["3"]);
/// assert_eq!(table.call::<Vec<f32>>((&module.function("square")?,))?, [0.0, 1.0, 4.0]);
/// # Ok::<(), gk::Error>(())
/// ```
#[derive(Clone)]
pub struct Function {
    pub(super) callee: Arc<Callee>,
    /// Where a call with no [`Array`](crate::Array) runs, if not on the engine's device.
    stream: Option<Arc<Stream>>,
}

impl Module {
    /// The functions and kernels of this name.
    pub fn function(&self, name: &str) -> Result<Function, Error> {
        self.handle.engine.enter(|| self.callee(name)).map(|callee| Function { callee, stream: None })
    }
}

impl Function {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.callee.target.name
    }

    /// The same with its first generic arguments given, each as its module would write it. They are checked at a call.
    pub fn with_generics(&self, generics: &[&str]) -> Function {
        let path = Some(format!("{}::<{}>", self.name(), generics.join(", ")).into()).filter(|_| !generics.is_empty());
        let target = RustCallee { path, ..self.callee.target.clone() };
        Function { callee: Callee::of(&self.callee.module, target), ..self.clone() }
    }

    /// The same, but that a call with no [`Array`](crate::Array) runs on this device.
    pub fn on(&self, device: &str) -> Result<Function, Error> {
        let engine = &self.callee.module.engine;
        let device = engine.enter_refusing(|| engine.0.runtime.device(DeviceName::parse(device)?))?;
        Ok(Function { stream: Some(Stream::default_of(&device)), ..self.clone() })
    }

    pub(super) fn given(&self) -> Given {
        let target = &self.callee.target;
        Given::Function(target.module, target.path.as_ref().unwrap_or(&target.name).clone())
    }

    /// Calls it on the device of its [`Array`](crate::Array)s, which must all be on one.
    ///
    /// It waits for a GPU only if there is a result, or host data is lent. Otherwise a fault comes from a later call on
    /// this thread, as with [`Kernel::launch`](crate::Kernel::launch). A call that is captured in a CUDA graph never waits.
    pub fn call<'h, R: Output>(&self, args: impl Args<'h, 'static>) -> Result<R, Error> {
        let (engine, mut erased) = (&self.callee.module.engine, AnyArgs::new());
        args.erase_all(&mut erased)?;
        engine.enter(|| {
            let signature = self.callee.signature(&erased)?;
            let first = erased.iter().find_map(AnyArg::first_array).filter(|array| engine.0.runtime.owns(array));
            let stream = first.map(|array| Stream::default_of(array.device())).or_else(|| self.stream.clone());
            let take = |session: &mut Session, (value, ty): (Value, Option<Type>)| {
                R::take(Returned { engine, session, value, ty: &ty.unwrap_or_else(Type::unit) })
            };
            if let Some(outcome) = self.callee.launch_directly(&signature, &erased, stream.as_ref()) {
                return outcome.and_then(|()| take(&mut Session::new(&engine.0.runtime), (Value::Unit, None)));
            }
            let mut machine = engine.machine_with(stream.as_ref())?;
            let mut marshaller = Marshaller::new(Borrowing::ForCall);
            (marshaller.needs_one_device, marshaller.copies) = (true, Some(Vec::new()));
            let called = call(&mut machine, &signature, &mut erased, &mut marshaller);
            let session = machine.session()?;
            // An owner's stream follows only the default one.
            let runs_on = stream.as_ref().is_some_and(|it| !it.device.has_streams()) && !marshaller.lends_host_data;
            match called {
                Ok((value, ty)) if runs_on && ty.as_ref().is_none_or(Type::is_unit) => take(session, (value, ty)),
                _ if session.is_captured() => take(session, called?),
                _ => {
                    if stream.is_none() {
                        session.follow_all_devices();
                    }
                    finish(&mut machine, called, marshaller, take)
                }
            }
        })
    }
}

debug_as!(Function, |function| "Function({})", function.name());
