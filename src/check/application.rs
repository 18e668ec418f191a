//! What the application that embeds gk declares, and the calls that it makes with no source text.

use super::body::Checker;
use super::errors::RustCallError;
use super::modules::{Def, ModuleId};
use super::overloads::{Caller, Fit, ParamKind};
use super::{Instance, Program, execution_space};
use crate::diagnostic::{Diagnostic, OrBug, Result, bug, with_stack};
use crate::syntax;
use crate::types::Type;
use std::sync::Arc;

/// A function or kernel, for arguments of certain types from Rust.
pub struct RustCall {
    pub instance: Arc<Instance>,
    /// The types that the arguments become.
    pub params: Vec<Type>,
    /// Keeps alive the targets of recursive calls, which the calls hold only weakly and the cache may forget.
    _recursive_callees: Vec<Arc<Instance>>,
}

impl Program {
    /// Declares the one item in `text` for all modules: a struct, or a function with no body.
    pub fn declare_for_all(&mut self, text: &str) -> Result<Arc<Def>> {
        let (file, _) = self.sources.add("<registered>", text);
        let statements = syntax::parse(file, text)?;
        Ok(self.declare(ModuleId::APPLICATION, &statements, 1).pop().or_bug("a registration declares nothing"))
    }

    /// The plain type without generics that `name` means in `module`.
    pub fn type_named(&mut self, module: ModuleId, name: &str) -> Option<Type> {
        let found = self.lookup(module, name).into_iter().map(|(_, def)| def).find(|def| def.is_type());
        let def = found.filter(|def| def.item.generics.is_empty())?;
        let ty = Checker::new(self, def.module, def.item.name.span).plain_type(&def);
        self.take_errors().ok().and(ty)
    }

    /// A type from Rust, with each struct replaced by the one of its name in `module`, which must be alike.
    pub fn adopt(&mut self, module: ModuleId, ty: &Type) -> Result<Type> {
        let mut adopt = |ty: &Type| with_stack(|| self.adopt(module, ty));
        Ok(match ty {
            Type::Fixed(element, len) => Type::Fixed(Arc::new(adopt(element)?), *len),
            Type::View { element, rank, writable } => {
                Type::View { element: Arc::new(adopt(element)?), rank: *rank, writable: *writable }
            }
            Type::Ref { target, writable } => Type::Ref { target: Arc::new(adopt(target)?), writable: *writable },
            Type::List(item) => Type::List(Arc::new(adopt(item)?)),
            _ if let Some(of) = ty.optional() => {
                Type::option(adopt(of)?).ok().or_bug("types that are alike differ in size")
            }
            Type::Record(record) if let Some(name) = &record.name => match self.type_named(module, &name.name) {
                Some(known) => ty.require_alike(&known).map(|()| known)?,
                None => ty.clone(),
            },
            Type::Record(tuple) => {
                let fields = tuple.fields.iter().map(|field| adopt(&field.ty)).collect::<Result<_>>()?;
                Type::tuple(fields).ok().or_bug("types that are alike differ in size")
            }
            Type::Scalar(_) | Type::Str | Type::SharedSize(_) => ty.clone(),
            _ => bug!("Rust passes a `{ty}`"),
        })
    }

    /// The best of the functions called `name`, or of the kernels alone, that takes arguments of these types.
    /// The library's `#[added]` ones come last. If none takes them, the errors are those of the best.
    pub fn rust_call(
        &mut self,
        module: ModuleId,
        name: &str,
        only_kernels: bool,
        args: &[Type],
    ) -> Result<RustCall, Vec<Diagnostic>> {
        let mut functions = self.lookup(module, name);
        functions.retain(|(_, def)| if only_kernels { def.is_kernel() } else { def.function().is_some() });
        let nearest = functions.first().or_bug("Rust calls a name that is no function").1.item.name.span;
        let candidates =
            Self::with_arity(functions, args.len(), Caller::Rust).map_err(|error| vec![error.at(nearest)])?;
        // A struct that is unlike its namesake stays as it is: a generic parameter may still take it.
        let adopted: Vec<Type> = args.iter().map(|ty| self.adopt(module, ty).unwrap_or_else(|_| ty.clone())).collect();
        let checker = Checker::new(self, module, nearest);
        let first_arg = adopted.first().map_or(ParamKind::Any, |ty| checker.kind_of(&ty.into()));
        let mut errors = Vec::new();
        let mut ranked = self.rank_overloads(candidates, |_| first_arg.clone(), Caller::Rust);
        // A number from Rust converts to any other, so among equals the function with the very types comes first.
        let mut differences = |def: &Arc<Def>| {
            let params = self.param_types(def);
            params
                .iter()
                .zip(&adopted)
                .filter(|(param, arg)| arg.scalar().is_some() && param.ty != (*arg).into())
                .count()
        };
        for equals in ranked.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)).filter(|it| it[0].0 == Fit::Exact) {
            equals.sort_by_cached_key(|(.., def)| differences(def));
        }
        self.superseded_last(&mut ranked, |(.., def)| def);
        ranked.sort_by_key(|(.., def)| def.is_added());
        for (.., def) in ranked {
            match self.instantiate_for_rust(&def, args, &adopted) {
                Ok(call) => return Ok(call),
                Err(refusal) => errors.push(refusal),
            }
        }
        Err(errors.swap_remove(0))
    }

    fn instantiate_for_rust(
        &mut self,
        def: &Arc<Def>,
        args: &[Type],
        adopted: &[Type],
    ) -> Result<RustCall, Vec<Diagnostic>> {
        let span = def.item.name.span;
        if def.native.is_some() {
            return Err(vec![RustCallError::BuiltIn { name: def.name().clone() }.into()]);
        }
        let generics = Checker::new(self, def.module, span).infer_from_rust(def, adopted);
        self.take_errors()?;
        let instance = self.checked(def, generics.map_err(|error| vec![error])?)?;
        let body = instance.body().map_err(|error| vec![error])?;
        if let Some(error) = (!def.is_kernel()).then(|| execution_space::block_operation_on_host(body)).flatten() {
            return Err(vec![error]);
        }
        let params =
            Checker::new(self, def.module, span).fit_from_rust(def, body, args).map_err(|error| vec![error])?;
        Ok(RustCall { params, _recursive_callees: instance.recursive_callees(), instance })
    }
}
