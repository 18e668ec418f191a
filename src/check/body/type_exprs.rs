//! Types as they are written.

use super::Checker;
use super::names::{Binding, Scopes};
use crate::check::infer::{Class, Head, StructHead, Ty};
use crate::check::modules::{Def, ModuleId};
use crate::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast::{self, Access, ExprKind, Extents, TypeKind};
use crate::types::{MAX_RANK, Scalar, StructName, Type};
use std::sync::Arc;

impl Checker<'_> {
    /// Runs `check` where only an item's own generics and its module's items are in scope.
    pub(super) fn inside<T>(&mut self, def: &Def, generics: &[Ty], check: impl FnOnce(&mut Self) -> T) -> T {
        let mut scopes = Scopes::default();
        for (generic, ty) in def.item.generics.iter().zip(generics) {
            scopes.bind(&generic.name.text, Binding::Generic(ty.clone()));
        }
        let outer_scopes = std::mem::replace(&mut self.scopes, scopes);
        let outer = (std::mem::replace(&mut self.module, def.module), self.globals.take(), self.dependent);
        let checked = check(self);
        self.scopes = outer_scopes;
        (self.module, self.globals, self.dependent) = outer;
        checked
    }

    fn bad_type(&mut self, error: Diagnostic) -> Ty {
        self.report(error);
        Ty::error()
    }

    /// A type that may be stored or returned.
    pub(super) fn value_type(&mut self, written: &ast::TypeExpr) -> Ty {
        let ty = self.type_of(written);
        match self.infer.shallow(&ty).head() {
            Some(Head::View { .. } | Head::Ref { .. } | Head::Function) => {
                let message =
                    format!("`{}` is for parameters and locals: it cannot be stored or returned", self.infer.show(&ty));
                self.bad_type(Diagnostic::refusal(written.span, message))
            }
            Some(Head::Number(_)) => {
                self.bad_type(Diagnostic::refusal(written.span, "expected a type, found a number"))
            }
            _ => ty,
        }
    }

    pub(super) fn type_of(&mut self, written: &ast::TypeExpr) -> Ty {
        match self.nested(written.span, |checker| checker.type_kind(written)) {
            Some(ty) if self.infer.is_bounded(&ty) => ty,
            Some(_) => self.bad_type(Diagnostic::refusal(written.span, "this type is too complex")),
            None => Ty::error(),
        }
    }

    fn type_kind(&mut self, written: &ast::TypeExpr) -> Ty {
        match &written.kind {
            TypeKind::Named(path) => self.named_type(path, written.span),
            TypeKind::Fixed(element, lens) => {
                let element = self.value_type(element);
                lens.iter().rev().fold(element, |element, len| Ty::of(Head::Fixed, [element, self.length(len)]))
            }
            TypeKind::Tuple(parts) => Ty::Of(Head::Tuple, parts.iter().map(|part| self.value_type(part)).collect()),
            TypeKind::View(access, element, extents) => {
                let rank = if let Extents::Listed(extents) = extents { extents.len().max(1) } else { 1 };
                let rank = self.rank(Ty::number(rank), written.span);
                Ty::of(Head::View { writable: *access != Access::Read }, [self.value_type(element), rank])
            }
            TypeKind::Ref { writable, target } => Ty::of(Head::Ref { writable: *writable }, [self.value_type(target)]),
            TypeKind::Function(params, result) => {
                let mut types: Vec<Ty> = params.iter().map(|param| self.type_of(param)).collect();
                types.push(result.as_ref().map_or(Ty::unit(), |result| self.value_type(result)));
                self.function_type(&Ty::Of(Head::Function, types.into()))
            }
            TypeKind::Value(value) => self.length(value),
        }
    }

    /// A function's type with `Indices<R>` spread out, once `R` is known.
    pub(super) fn function_type(&self, ty: &Ty) -> Ty {
        match ty.parts() {
            [Ty::Of(Head::Indices, rank), result] if let Some(rank) = self.infer.number(&rank[0]) => {
                Ty::Of(Head::Function, std::iter::repeat_n(Ty::i64(), rank).chain([result.clone()]).collect())
            }
            _ => ty.clone(),
        }
    }

    pub(super) fn rank(&mut self, rank: Ty, span: Span) -> Ty {
        match self.infer.number(&rank) {
            Some(number) if !(1..=MAX_RANK).contains(&number) => self.bad_type(Diagnostic::refusal(
                span,
                format!("an array has 1 to {MAX_RANK} axes, and this has {number}"),
            )),
            _ => rank,
        }
    }

    /// A generic argument that is a number. A name there parses as a type.
    fn number_arg(&mut self, written: &ast::TypeExpr) -> Ty {
        match &written.kind {
            TypeKind::Value(value) => self.length(value),
            TypeKind::Named(path) if &*path.name.text == "_" => self.infer.fresh(Class::Any),
            TypeKind::Named(path) => {
                let path = ast::Path { prefix: path.prefix.clone(), name: path.name.clone(), generics: vec![] };
                self.length(&ast::Expr { kind: ExprKind::Path(path), span: written.span })
            }
            _ => self.bad_type(Diagnostic::refusal(written.span, "expected a number, found a type")),
        }
    }

    /// An item's generic arguments: the leading ones as given, the rest to be inferred.
    pub(super) fn generic_args(&mut self, def: &Def, given: &[ast::TypeExpr]) -> Vec<Ty> {
        let declared = &def.item.generics;
        if let Some(extra) = given.get(declared.len()) {
            self.refuse(extra.span, format!("`{}` takes {}", def.name(), counted(declared.len(), "generic argument")));
        }
        let argument = |(at, generic): (usize, &ast::Generic)| match given.get(at) {
            Some(written) if generic.is_const => self.number_arg(written),
            Some(written) => self.value_type(written),
            // The library's `const R: OrOne`, so that `load::<T>` has rank 1.
            None if at > 0 && at == given.len() && generic.bound.as_ref().is_some_and(|b| &*b.text == "OrOne") => {
                Ty::number(1)
            }
            None => self.infer.fresh(Class::Any),
        };
        declared.iter().enumerate().map(argument).collect()
    }

    pub(super) fn named_type(&mut self, path: &ast::Path, span: Span) -> Ty {
        if let Some(name) = path.as_bare() {
            if let Some(ty) = self.scopes.generic(&name.text) {
                return ty;
            } else if let Some(scalar) = Scalar::from_name(&name.text) {
                return Ty::scalar(scalar);
            } else if &*name.text == "_" {
                return self.infer.fresh(Class::Any);
            }
        }
        match self.find_item(path, Def::is_type) {
            Ok(Some(def)) => {
                let generics = self.generic_args(&def, &path.generics);
                self.defined_type(&def, &generics, span)
            }
            Ok(None) => self.builtin_type(path, span),
            Err(error) => self.bad_type(error),
        }
    }

    fn builtin_type(&mut self, path: &ast::Path, span: Span) -> Ty {
        let opaque = |ty: Type| Ty::of(Head::Opaque(ty), []);
        let in_library = self.module == ModuleId::LIBRARY;
        match (&*path.name.text, &path.generics[..]) {
            ("str", []) => Ty::str(),
            ("Device", []) => opaque(Type::Device),
            ("Stream", []) => opaque(Type::Stream),
            ("Team", []) => opaque(Type::Team),
            ("Region", [element]) => Ty::of(Head::Region, [self.value_type(element)]),
            ("Array", [element]) => Ty::of(Head::Array, [self.value_type(element), Ty::number(1)]),
            (name @ ("Array" | "Nested" | "Elements"), [element, rank]) if in_library || name == "Array" => {
                let rank = self.number_arg(rank);
                Ty::of(Head::Array, [self.value_type(element), self.rank(rank, span)])
            }
            ("Array" | "Region", _) => {
                self.bad_type(Diagnostic::refusal(span, format!("write the element type: `{}<f32>`", path.name.text)))
            }
            // The library's signatures use these to take what no one type covers: see `Passing`.
            ("Count", []) if in_library => Ty::i64(),
            ("Owned", [ty]) if in_library => self.value_type(ty),
            ("Shape", [rank]) if in_library => Ty::of(Head::Fixed, [Ty::i64(), self.number_arg(rank)]),
            ("Indices", [rank]) if in_library => Ty::of(Head::Indices, [self.number_arg(rank)]),
            _ => self.bad_type(self.unknown("type", &path.name)),
        }
    }

    /// The struct or alias `def`, which has no generics, if it is plain.
    pub fn plain_type(&mut self, def: &Arc<Def>) -> Option<Type> {
        let ty = self.defined_type(def, &[], def.item.name.span);
        self.infer.settle(&ty).ok().filter(Type::is_plain)
    }

    /// The struct or alias `def` with these generic arguments.
    pub(super) fn defined_type(&mut self, def: &Arc<Def>, generics: &[Ty], used_at: Span) -> Ty {
        if let Some(known) = self.program.types.get(&def.serial) {
            return known.clone();
        }
        if !self.program.in_progress.insert(def.serial) {
            return self.bad_type(Diagnostic::refusal(used_at, format!("the type `{}` contains itself", def.name())));
        }
        let ty = self.inside(def, generics, |checker| match &def.item.kind {
            ast::ItemKind::Struct(fields) => {
                let name = StructName { name: def.name().clone(), origin: def.module.0 };
                let head = StructHead { name, fields: fields.iter().map(|(name, _)| name.text.clone()).collect() };
                let parts = fields.iter().map(|(_, ty)| checker.value_type(ty)).chain(generics.iter().cloned());
                Ty::Of(Head::Struct(Arc::new(head)), parts.collect())
            }
            ast::ItemKind::Alias(ty) => checker.value_type(ty),
            _ => Ty::error(),
        });
        self.program.in_progress.remove(&def.serial);
        if !generics.is_empty() {
            return ty;
        }
        let ty = if !self.infer.is_bounded(&ty) {
            self.bad_type(Diagnostic::refusal(def.item.name.span, "this type is too complex"))
        } else {
            self.settled(&ty, def.item.name.span).map_or(Ty::error(), |ty| (&ty).into())
        };
        self.program.types.insert(def.serial, ty.clone());
        ty
    }
}
