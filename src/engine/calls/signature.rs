//! What a name means for arguments of certain types from Rust. The checker decides, and this is what calls reuse.

use super::argument::AnyArg;
use crate::check::{Def, RustCall, RustCallError};
use crate::diagnostic::{Result, closest};
use crate::engine::scripts::ModuleHandle;
use crate::types::Type;
use parking_lot::RwLock;
use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

/// How many lists of argument types are remembered for one name.
const MAX_SIGNATURES: usize = 64;

pub struct Signature {
    pub call: RustCall,
    /// As [`AnyArg::ty`] gives them.
    args: Vec<Type>,
    /// Whether each is a scalar, or a view whose elements are those of its parameter.
    pub is_simple: bool,
}

/// All that one name may mean.
pub struct Callee {
    pub name: Box<str>,
    only_kernels: bool,
    /// Most are only ever called one way, and this is read with no lock.
    first_signature: OnceLock<Arc<Signature>>,
    signatures: RwLock<Vec<Arc<Signature>>>,
    pub module: Arc<ModuleHandle>,
}

impl Callee {
    pub fn new(module: &Arc<ModuleHandle>, name: &str, only_kernels: bool) -> Result<Arc<Callee>> {
        module.function(name, only_kernels)?;
        let (first_signature, signatures) = Default::default();
        Ok(Arc::new(Callee { name: name.into(), only_kernels, first_signature, signatures, module: module.clone() }))
    }

    #[inline]
    pub fn signature(&self, args: &[AnyArg]) -> Result<Cow<'_, Arc<Signature>>> {
        let fits = |known: &&Arc<Signature>| {
            known.args.len() == args.len() && args.iter().zip(&known.args).all(|(arg, ty)| arg.has_type(ty))
        };
        if let Some(first) = self.first_signature.get().filter(fits) {
            return Ok(Cow::Borrowed(first));
        }
        let known = self.signatures.read().iter().find(fits).cloned();
        known.map_or_else(|| self.check(args), Ok).map(Cow::Owned)
    }

    #[cold]
    fn check(&self, args: &[AnyArg]) -> Result<Arc<Signature>> {
        let (engine, args) = (&self.module.engine, args.iter().map(AnyArg::ty).collect::<Result<Vec<_>>>()?);
        let mut program = engine.0.program.lock();
        let call = program.rust_call(self.module.id, &self.name, self.only_kernels, &args);
        let call = call.map_err(|errors| engine.render(&errors, &program))?;
        let is_simple = args.iter().zip(&call.params).all(|pair| match pair {
            (Type::Scalar(_), Type::Scalar(_)) => true,
            (Type::View { element, .. }, Type::View { element: wanted, .. }) => {
                element.fixed_depth() == wanted.fixed_depth()
            }
            _ => false,
        });
        let signature = Arc::new(Signature { call, args, is_simple });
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
