//! What a name means for arguments of certain types from Rust. The checker decides, and this is what calls reuse.

use super::erased::AnyArg;
use crate::check::{Def, Given, RustArg, RustCall, RustCallError, RustCallee};
use crate::diagnostic::{Result, closest};
use crate::engine::errors::ArgumentError;
use crate::engine::scripts::ModuleHandle;
use crate::interp::{Value, evaluate_alone};
use crate::types::Type;
use parking_lot::RwLock;
use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

/// How many lists of argument types are remembered for one name.
const MAX_SIGNATURES: usize = 64;

pub struct Signature {
    pub call: RustCall,
    /// As [`AnyArg::given`] gives them.
    args: Vec<RustArg>,
    /// The value of each parameter that takes its default, or a function.
    pub made: Vec<(usize, Value)>,
    /// Whether it is a kernel's, and each argument is a scalar, or a view whose elements are those of its parameter.
    pub is_simple: bool,
    /// The other modules whose functions are its arguments.
    _modules: Vec<Arc<ModuleHandle>>,
}

/// All that one name may mean.
pub struct Callee {
    pub target: RustCallee,
    /// Most are only ever called one way, and this is read with no lock.
    first_signature: OnceLock<Arc<Signature>>,
    signatures: RwLock<Vec<Arc<Signature>>>,
    pub module: Arc<ModuleHandle>,
}

impl Callee {
    pub fn new(module: &Arc<ModuleHandle>, name: &str, only_kernels: bool) -> Result<Arc<Callee>> {
        module.function(name, only_kernels)?;
        Ok(Callee::of(module, RustCallee { module: module.id, name: name.into(), path: None, only_kernels }))
    }

    pub fn of(module: &Arc<ModuleHandle>, target: RustCallee) -> Arc<Callee> {
        let (first_signature, signatures) = Default::default();
        Arc::new(Callee { target, first_signature, signatures, module: module.clone() })
    }

    #[inline]
    pub fn signature(&self, args: &[AnyArg]) -> Result<Cow<'_, Arc<Signature>>> {
        let fits = |known: &&Arc<Signature>| {
            let is_same = |(arg, (name, given)): (&AnyArg, &RustArg)| arg.is(given) && arg.name() == name.as_ref();
            known.args.len() == args.len() && args.iter().zip(&known.args).all(is_same)
        };
        if let Some(first) = self.first_signature.get().filter(fits) {
            return Ok(Cow::Borrowed(first));
        }
        let known = self.signatures.read().iter().find(fits).cloned();
        known.map_or_else(|| self.check(args), Ok).map(Cow::Owned)
    }

    /// The modules of the functions among these arguments.
    fn modules_of(&self, args: &[AnyArg]) -> Result<Vec<Arc<ModuleHandle>>> {
        let modules = args.iter().filter_map(AnyArg::function).map(|function| function.callee.module.clone());
        let modules: Vec<_> = modules.collect();
        match modules.iter().all(|module| Arc::ptr_eq(&module.engine.0, &self.module.engine.0)) {
            true => Ok(modules),
            false => Err(ArgumentError::OtherEngine { what: "function" }.into()),
        }
    }

    #[cold]
    fn check(&self, args: &[AnyArg]) -> Result<Arc<Signature>> {
        let (engine, _modules) = (&self.module.engine, self.modules_of(args)?);
        let args: Vec<RustArg> = args.iter().map(|arg| (arg.name().cloned(), arg.given())).collect();
        let mut program = engine.0.program.lock();
        let call = program.rust_call(&self.target, &args).map_err(|errors| engine.render(&errors, &program))?;
        // Dropping a signature may free a module, which takes this lock.
        drop(program);
        let made = call.made.iter().map(|(param, body)| Ok((*param, evaluate_alone(body)?))).collect::<Result<_>>()?;
        let is_as_it_is = |((_, arg), param): (&RustArg, &Type)| match (arg, param) {
            (Given::Typed(Type::Scalar(_)) | Given::Literal { .. }, Type::Scalar(_)) => true,
            (Given::Typed(Type::View { element, rank, .. }), Type::View { element: wanted, rank: wanted_rank, .. }) => {
                rank == wanted_rank && element.is_alike(wanted)
            }
            _ => false,
        };
        let is_simple = call.instance.def.is_kernel()
            && call.positions.iter().copied().eq(0..call.params.len())
            && args.iter().zip(&call.params).all(is_as_it_is);
        let signature = Arc::new(Signature { call, args, made, is_simple, _modules });
        self.first_signature.get_or_init(|| signature.clone());
        let mut known = self.signatures.write();
        known.truncate(MAX_SIGNATURES - 1);
        known.insert(0, signature.clone());
        Ok(signature)
    }
}

impl ModuleHandle {
    /// The nearest function or kernel of this name.
    pub fn function(&self, name: &str, only_kernels: bool) -> Result<Arc<Def>> {
        let mut program = self.engine.0.program.lock();
        let fits = |def: &Arc<Def>| if only_kernels { def.is_kernel() } else { def.function().is_some() };
        let mut found = program.lookup(self.id, name);
        program.superseded_last(&mut found, |(_, def)| def);
        found.into_iter().map(|(_, def)| def).find(fits).ok_or_else(|| {
            let defs = program.module(self.id).defs();
            let similar = closest(name, defs.iter().filter(|def| fits(def)).map(|def| def.name()));
            RustCallError::NoSuchFunction { name: name.into(), only_kernels, similar }.into()
        })
    }
}
