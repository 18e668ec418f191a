//! What the application that embeds gk declares, and the calls that it makes with no source text.

use super::body::Checker;
use super::modules::{Def, ModuleId, ParamKind};
use super::{Instance, Program, sides};
use crate::diagnostic::{Diagnostic, ErrorKind};
use crate::syntax::{self, ast};
use crate::types::Type;
use std::sync::Arc;

/// Notes what each generic must be for `written` to mean `given`. The first answer for each stands.
fn infer(def: &Def, written: &ast::TypeExpr, given: &Type, found: &mut [Option<Type>]) {
    let mut note = |name: Option<&ast::Name>, ty: Type| {
        let is_it = |generic: &ast::Generic| {
            name.is_some_and(|name| name.text == generic.name.text) && generic.is_const == matches!(ty, Type::Number(_))
        };
        if let Some(at) = def.item.generics.iter().position(is_it) {
            found[at].get_or_insert(ty);
        }
    };
    let target = if let Type::Ref { target, .. } = given { target } else { given };
    match (&written.kind, target) {
        (ast::TypeKind::Named(path), _) if path.generics.is_empty() => {
            let array = target.rank().map(|rank| Type::Array(Arc::new(target.element().clone()), rank));
            note(path.as_bare(), array.unwrap_or_else(|| target.clone()));
        }
        (ast::TypeKind::Named(path), Type::Record(record)) => {
            path.generics.iter().zip(&record.generics).for_each(|(written, ty)| infer(def, written, ty, found));
        }
        (ast::TypeKind::Named(path), Type::View { element, rank, .. }) => {
            let parts = [(**element).clone(), Type::Number(*rank as i64)];
            path.generics.iter().zip(&parts).for_each(|(written, ty)| infer(def, written, ty, found));
        }
        (ast::TypeKind::Fixed(element, lens), _) => {
            let mut level = target;
            for written in lens {
                let Type::Fixed(inner, len) = level else { return };
                note(written.bare_name(), Type::Number(*len as i64));
                level = inner;
            }
            infer(def, element, level, found);
        }
        (ast::TypeKind::View(_, element, extents), Type::View { .. } | Type::Fixed(..)) => {
            let rank = if let ast::Extents::Listed(extents) = extents { extents.len() } else { 1 };
            let inner = (target.rank().unwrap_or(1)..rank).fold(target.element(), |level, _| level.element());
            infer(def, element, inner, found);
        }
        (ast::TypeKind::Tuple(parts), _) => {
            parts.iter().zip(target.fields()).for_each(|(written, field)| infer(def, written, &field.ty, found));
        }
        (ast::TypeKind::Ref { target: written, .. }, _) => infer(def, written, target, found),
        _ => {}
    }
}

impl Program {
    /// Declares the one item in `text` for all modules: a struct, or a function with no body.
    pub fn declare_for_all(&mut self, text: &str) -> Result<Arc<Def>, Diagnostic> {
        let (file, _) = self.sources.add("<registered>", text);
        let statements = syntax::parse(file, text)?;
        let defs = self.declare(ModuleId::APPLICATION, &statements, 1);
        defs.into_iter().next().ok_or_else(|| Diagnostic::new(ErrorKind::Refused, "this declares nothing"))
    }

    /// The type without generics that `name` means in `module`.
    pub fn type_named(&mut self, module: ModuleId, name: &str) -> Option<Type> {
        let found = self.lookup(module, name).into_iter().map(|(_, def)| def).find(|def| def.is_type());
        let def = found.filter(|def| def.item.generics.is_empty())?;
        let ty = Checker::new(self, def.module, def.item.name.span, 0).plain_type(&def);
        self.take_errors().ok().and(ty)
    }

    /// The functions and kernels that `name` may mean with these arguments, the best fit for the first one first.
    pub fn overloads(&mut self, module: ModuleId, name: &str, given: &[Type]) -> Vec<Arc<Def>> {
        let mut defs: Vec<Arc<Def>> = self.lookup(module, name).into_iter().map(|(_, def)| def).collect();
        defs.retain(|def| def.function().is_some_and(|function| function.params.len() == given.len()));
        let first = given.first().map(|ty| if let Type::Ref { target, .. } = ty { target } else { ty });
        defs.sort_by_cached_key(|def| match (self.first_param(def), first) {
            (ParamKind::Array | ParamKind::View, Some(Type::View { .. })) => 0,
            (ParamKind::Scalar, Some(Type::Scalar(_))) | (ParamKind::Fixed, Some(Type::Fixed(..))) => 0,
            (ParamKind::Named(_), Some(Type::Record(_))) => 0,
            (ParamKind::View, Some(Type::Fixed(..))) => 1,
            (ParamKind::Any, _) | (ParamKind::AnyScalar, Some(Type::Scalar(_))) => 2,
            _ => 3,
        });
        defs
    }

    /// `def`, checked for the generic arguments that arguments of these types imply.
    pub fn called_with(&mut self, def: &Arc<Def>, given: &[Type]) -> Result<Arc<Instance>, Vec<Diagnostic>> {
        let refuse = |why: String| vec![Diagnostic::new(ErrorKind::Refused, why).help("call it from a function in gk")];
        let Some(function) = def.function().filter(|function| function.body.is_some()) else {
            return Err(refuse(format!("`{}` is built in, and cannot be called from Rust", def.name())));
        };
        let mut found = vec![None; def.item.generics.len()];
        // Borrows first: a number passed by value may yet be converted to fit them.
        for by_value in [false, true] {
            let params = function.params.iter().zip(given).filter(|(_, ty)| ty.scalar().is_some() == by_value);
            params.for_each(|(param, ty)| infer(def, &param.ty, ty, &mut found));
        }
        if let Some(at) = found.iter().position(Option::is_none) {
            let generic = &def.item.generics[at].name.text;
            return Err(refuse(format!("these arguments do not say what `{generic}` of `{}` is", def.name())));
        }
        let instance = self.checked(def, found.into_iter().flatten().collect())?;
        let body = instance.body().map_err(|error| vec![error])?;
        match (!def.is_kernel()).then(|| sides::block_use_on_host(body)).flatten() {
            Some(error) => Err(vec![error]),
            None => Ok(instance),
        }
    }
}
