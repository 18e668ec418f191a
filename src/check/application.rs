//! What the application that embeds gk declares, and the calls that it makes with no source text.

use super::body::{Checker, arranged};
use super::errors::RustCallError;
use super::modules::{Def, ModuleId};
use super::overloads::{Caller, Fit, ParamKind, ParamType};
use super::tree::Body;
use super::{Given, Instance, Program, RustArg, execution_space};
use crate::diagnostic::{Diagnostic, OrBug, Result, Span, bug, with_stack};
use crate::syntax::{self, ast};
use crate::types::Type;
use std::sync::Arc;

/// What the application calls.
#[derive(Clone)]
pub struct RustCallee {
    pub module: ModuleId,
    pub name: Arc<str>,
    /// `name::<f32>`, if generic arguments are given.
    pub path: Option<Arc<str>>,
    pub only_kernels: bool,
}

/// A function or kernel, for arguments of certain types from Rust.
pub struct RustCall {
    pub instance: Arc<Instance>,
    /// The types that the arguments become, in the order of the parameters.
    pub params: Vec<Type>,
    /// The number of each argument's parameter.
    pub positions: Vec<usize>,
    /// What gives the value of each parameter that takes its default, or a function.
    pub made: Vec<(usize, Arc<Body>)>,
    /// Keeps alive the targets of recursive calls, which the calls hold only weakly and the cache may forget.
    _recursive_callees: Vec<Arc<Instance>>,
}

impl Program {
    /// Declares the one item in `text`: a type, or for [`ModuleId::APPLICATION`] also a function with no body.
    pub fn declare_registered(&mut self, module: ModuleId, text: &str) -> Result<Arc<Def>> {
        let (file, _) = self.sources.add("<registered>", text);
        self.module_mut(module).texts.insert(file, 1);
        let statements = syntax::parse(file, text)?;
        Ok(self.declare(module, &statements, 1).pop().or_bug("a registration declares nothing"))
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

    /// The best of the functions that `callee` may mean that takes these arguments.
    /// The library's `#[added]` ones come last. If none takes them, the errors are those of the best.
    pub fn rust_call(&mut self, callee: &RustCallee, args: &[RustArg]) -> Result<RustCall, Vec<Diagnostic>> {
        let RustCallee { module, only_kernels, .. } = *callee;
        let mut functions = self.lookup(module, &callee.name);
        functions.retain(|(_, def)| if only_kernels { def.is_kernel() } else { def.function().is_some() });
        let nearest = functions.first().or_bug("Rust calls a name that is no function").1.item.name.span;
        let candidates = Self::with_arity(functions, args.len()).map_err(|error| vec![error.at(nearest)])?;
        // A struct that is unlike its namesake stays as it is: a generic parameter may still take it.
        let mut adopt = |ty: &Type| self.adopt(module, ty).unwrap_or_else(|_| ty.clone());
        let adopted: Vec<Given> = args.iter().map(|(_, arg)| arg.map(&mut adopt)).collect();
        let checker = Checker::new(self, module, nearest);
        let first_arg = adopted.first().filter(|_| args[0].0.is_none()).and_then(Given::ty);
        let first_arg = first_arg.map_or(ParamKind::Any, |ty| checker.kind_of(&(&ty).into()));
        let mut errors = Vec::new();
        let mut ranked = self.rank_overloads(candidates, |_| first_arg.clone(), Caller::Rust);
        // A number from Rust converts to any other, so among equals the function with the very types comes first.
        let mut differences = |def: &Arc<Def>| {
            let differs = |(param, arg): &(&ParamType, &Given)| {
                arg.ty().is_some_and(|arg| arg.scalar().is_some() && param.ty != (&arg).into())
            };
            self.param_types(def).iter().zip(&adopted).filter(differs).count()
        };
        for equals in ranked.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)).filter(|it| it[0].0 == Fit::Exact) {
            equals.sort_by_cached_key(|(.., def)| differences(def));
        }
        self.superseded_last(&mut ranked, |(.., def)| def);
        ranked.sort_by_key(|(.., def)| def.is_added());
        for (.., def) in ranked {
            match self.instantiate_for_rust(&def, callee, args, &adopted) {
                Ok(call) => return Ok(call),
                Err(refusal) => errors.push(refusal),
            }
        }
        Err(errors.swap_remove(0))
    }

    /// The expression that is all of `text`, which names a function. It stays among the sources of `module`.
    fn function_path(&mut self, module: ModuleId, text: &str) -> Result<ast::Expr, Vec<Diagnostic>> {
        let known = self.module(module).paths.get(text).copied();
        let file = known.unwrap_or_else(|| self.sources.add("<call>", text).0);
        self.module_mut(module).paths.insert(text.into(), file);
        match <[ast::Stmt; 1]>::try_from(self.parse(file)?) {
            Ok([ast::Stmt::Expr { expr, ended: false }]) if matches!(expr.kind, ast::ExprKind::Path(_)) => Ok(expr),
            _ => Err(vec![RustCallError::NotGenerics.at(Span::new(file, 0, text.len()))]),
        }
    }

    fn instantiate_for_rust(
        &mut self,
        def: &Arc<Def>,
        callee: &RustCallee,
        args: &[RustArg],
        adopted: &[Given],
    ) -> Result<RustCall, Vec<Diagnostic>> {
        let span = def.item.name.span;
        if def.native.is_some() {
            return Err(vec![RustCallError::BuiltIn { name: def.name().clone() }.into()]);
        }
        let names = args.iter().map(|(name, _)| (name.clone().map(|text| ast::Name { text, span }), span));
        let order = arranged(def, names, span).map_err(|error| vec![error])?;
        let mut functions = Vec::new();
        for (param, arg) in order.iter().enumerate() {
            if let Some(Given::Function(module, text)) = arg.map(|arg| &adopted[arg]) {
                functions.push((param, *module, self.function_path(*module, text)?));
            }
        }
        let path = callee.path.as_ref().map(|text| self.function_path(callee.module, text)).transpose()?;
        let explicit = match path.as_ref().map(|path| &path.kind) {
            Some(ast::ExprKind::Path(path)) => &path.generics[..],
            _ => &[],
        };
        let by_param = Vec::from_iter(order.iter().map(|arg| arg.map(|arg| &adopted[arg])));
        let generics = Checker::new(self, callee.module, span).infer_from_rust(def, explicit, &by_param, &functions);
        self.take_errors()?;
        let instance = self.checked(def, generics.map_err(|error| vec![error])?)?;
        let body = instance.body().map_err(|error| vec![error])?;
        if let Some(error) = (!def.is_kernel()).then(|| execution_space::block_operation_on_host(body)).flatten() {
            return Err(vec![error]);
        }
        let by_param = Vec::from_iter(order.iter().map(|arg| arg.map(|arg| &args[arg].1)));
        let params =
            Checker::new(self, def.module, span).fit_from_rust(def, body, &by_param).map_err(|error| vec![error])?;

        let mut made = Vec::new();
        for (param, module, path) in &functions {
            made.push((*param, Checker::new(self, *module, span).lone_closure(path, &params[*param])));
        }
        for param in (0..order.len()).filter(|param| order[*param].is_none()) {
            made.push((param, Checker::new(self, def.module, span).lone_default(&instance, param, &params[param])));
        }
        self.take_errors()?;
        let made: Vec<_> =
            made.into_iter().map(|(param, it)| (param, it.or_bug("a check fails with no error"))).collect();
        let called = made.iter().flat_map(|(_, body)| body.all_callees()).chain([instance.clone()]);
        let _recursive_callees = called.flat_map(|instance| instance.recursive_callees()).collect();
        let mut positions = vec![0; args.len()];
        order.iter().enumerate().for_each(|(param, arg)| arg.iter().for_each(|arg| positions[*arg] = param));
        Ok(RustCall { instance, params, positions, made, _recursive_callees })
    }
}
