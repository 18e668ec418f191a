//! Types as they are written.

use super::Checker;
use super::names::Binding;
use crate::check::errors::{NameError, Namespace, TypeError};
use crate::check::infer::{Class, Head, StructHead, Ty};
use crate::check::modules::{Def, ModuleId};
use crate::diagnostic::{Diagnostic, Span, bug};
use crate::syntax::ast::{self, ExprKind, Extents, TypeKind, ViewMode};
use crate::types::{MAX_RANK, Scalar, Type};
use std::sync::Arc;

impl Checker<'_> {
    /// Runs `check` where only an item's own generics and its module's items are in scope.
    pub(super) fn inside<T>(&mut self, def: &Def, generics: &[Ty], check: impl FnOnce(&mut Self) -> T) -> T {
        let outer_scopes = std::mem::take(&mut self.scopes);
        let outer = (std::mem::replace(&mut self.module, def.module), self.globals.take(), self.dependent);
        let outer_item = self.item.replace(def.key.clone());
        self.bind_generics(def, generics);
        let checked = check(self);
        (self.scopes, self.item) = (outer_scopes, outer_item);
        (self.module, self.globals, self.dependent) = outer;
        checked
    }

    /// Brings an item's generics into scope, and in an `impl` also `Self`.
    pub(super) fn bind_generics(&mut self, def: &Def, generics: &[Ty]) {
        for (generic, ty) in def.item.generics.iter().zip(generics) {
            self.scopes.bind(&generic.name.text, Binding::Generic(ty.clone()));
        }
        if let Some(owner) = &def.item.owner {
            let ty = self.type_of(&owner.ty);
            self.scopes.bind(&"Self".into(), Binding::Generic(ty));
        }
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
                self.bad_type(TypeError::NotStorable { ty: self.infer.show(&ty) }.at(written.span))
            }
            Some(Head::Number(_)) => self.bad_type(TypeError::NumberAsType.at(written.span)),
            _ => ty,
        }
    }

    pub(super) fn type_of(&mut self, written: &ast::TypeExpr) -> Ty {
        match self.nested(written.span, |checker| checker.type_kind(written)) {
            Some(ty) if self.infer.is_bounded(&ty) => ty,
            Some(_) => self.bad_type(TypeError::TooComplex.at(written.span)),
            None => Ty::error(),
        }
    }

    fn type_kind(&mut self, written: &ast::TypeExpr) -> Ty {
        match &written.kind {
            TypeKind::Named(path) => self.named_type(path, written.span),
            TypeKind::Fixed(element, lens) => {
                let element = self.value_type(element);
                lens.iter().rev().fold(element, |element, len| Ty::fixed(element, self.length(len)))
            }
            TypeKind::Tuple(parts) => Ty::Of(Head::Tuple, parts.iter().map(|part| self.value_type(part)).collect()),
            TypeKind::View(mode, element, extents) => {
                let rank = if let Extents::Listed(extents) = extents { extents.len().max(1) } else { 1 };
                let (rank, element) = (self.rank(Ty::number(rank), written.span), self.value_type(element));
                let writable = *mode != ViewMode::Read;
                match extents {
                    // There is no view of what is not plain, so `&[Bundle; N]` borrows the fixed array.
                    Extents::Listed(lens) if self.infer.any(&element, &Ty::is_handle) && self.are_lengths(lens) => {
                        let fixed = lens.iter().rfold(element, |element, len| Ty::fixed(element, self.length(len)));
                        Ty::of(Head::Ref { writable }, [fixed])
                    }
                    _ => Ty::of(Head::View { writable }, [element, rank]),
                }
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

    /// Whether there are extents, and none is a name that takes that of the argument.
    fn are_lengths(&mut self, extents: &[ast::Expr]) -> bool {
        !extents.is_empty()
            && extents.iter().all(|extent| extent.bare_name().is_none_or(|name| self.names_constant(name)))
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
            Some(number) if !(1..=MAX_RANK).contains(&number) => {
                self.bad_type(TypeError::BadRank { rank: number }.at(span))
            }
            _ => rank,
        }
    }

    /// A generic argument that must be a number. The parser has taken a name there for a type.
    fn number_arg(&mut self, written: &ast::TypeExpr) -> Ty {
        match &written.kind {
            TypeKind::Value(value) => self.length(value),
            TypeKind::Named(path) if &*path.name.text == "_" => self.infer.fresh(Class::Any),
            TypeKind::Named(path) => {
                let path = ast::Path { prefix: path.prefix.clone(), name: path.name.clone(), generics: vec![] };
                self.length(&ast::Expr { kind: ExprKind::Path(path), span: written.span })
            }
            _ => self.bad_type(TypeError::TypeAsNumber.at(written.span)),
        }
    }

    /// An item's generic arguments: its own leading ones as given, the rest and those of its `impl` to be inferred.
    pub(super) fn generic_args(&mut self, def: &Def, explicit: &[ast::TypeExpr]) -> Vec<Ty> {
        let (inherited, declared) =
            def.item.generics.split_at(def.item.owner.as_ref().map_or(0, |owner| owner.generics));
        let inherited: Vec<Ty> = inherited.iter().map(|_| self.infer.fresh(Class::Any)).collect();
        if let Some(extra) = explicit.get(declared.len()) {
            self.report(TypeError::GenericCount { name: def.name().clone(), takes: declared.len() }.at(extra.span));
        }
        // The library writes `const R: OrOne` so that `load::<T>` has rank 1.
        let defaults_to_one = |generic: &ast::Generic| generic.bound.iter().any(|bound| &*bound.text == "OrOne");
        let argument = |(index, generic): (usize, &ast::Generic)| match explicit.get(index) {
            Some(written) if generic.is_const => self.number_arg(written),
            Some(written) => self.value_type(written),
            None if index > 0 && index == explicit.len() && defaults_to_one(generic) => Ty::number(1),
            None => self.infer.fresh(Class::Any),
        };
        inherited.into_iter().chain(declared.iter().enumerate().map(argument)).collect()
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
        if let Some(owner) = self.prefix_type(path) {
            let error = NameError::NotType { ty: self.infer.show(&owner), name: path.name.text.clone() };
            return self.bad_type(error.at(span));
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
            ("Vec", []) => Ty::of(Head::List, [self.infer.fresh(Class::Any)]),
            ("Vec", [element]) => Ty::of(Head::List, [self.value_type(element)]),
            ("Region", [element]) => Ty::of(Head::Region, [self.value_type(element)]),
            ("Array", [element]) => Ty::of(Head::Array, [self.value_type(element), Ty::number(1)]),
            (name @ ("Array" | "Nested" | "Elements"), [element, rank]) if in_library || name == "Array" => {
                let rank = self.number_arg(rank);
                Ty::of(Head::Array, [self.value_type(element), self.rank(rank, span)])
            }
            ("Array" | "Vec" | "Region", _) => {
                self.bad_type(TypeError::NoElementType { name: path.name.text.clone() }.at(span))
            }
            // The library's signatures use these to take what no one type covers: see `Coercion`.
            ("Count", []) if in_library => Ty::i64(),
            ("Ranked", [element, rank]) if in_library => match (self.value_type(element), self.number_arg(rank)) {
                (element, rank) if self.infer.number(&rank) == Some(0) => element,
                (element, rank) => Ty::of(Head::Array, [element, self.rank(rank, span)]),
            },
            ("Real", [ty]) if in_library => {
                let ty = self.value_type(ty);
                self.real(ty)
            }
            ("Owned", [ty]) if in_library => self.value_type(ty),
            ("Shape", [rank]) if in_library => Ty::fixed(Ty::i64(), self.number_arg(rank)),
            ("Indices", [rank]) if in_library => Ty::of(Head::Indices, [self.number_arg(rank)]),
            _ => {
                let error = self.unknown(Namespace::Type, &path.name);
                self.bad_type(error)
            }
        }
    }

    /// The type of a mean of `ty`: `f64` for an integer or a `bool`, and else itself.
    fn real(&mut self, ty: Ty) -> Ty {
        match (self.infer.scalar(&ty), self.infer.class(&ty)) {
            (Some(scalar), _) if scalar.is_float() => ty,
            (_, Some(Class::Float)) => ty,
            (None, None) => ty,
            (_, Some(Class::Any)) => self.infer.fresh(Class::Any),
            _ => {
                // An integer literal must not become a float after this.
                self.infer.narrow(&ty, Class::Integer);
                Ty::scalar(Scalar::F64)
            }
        }
    }

    /// The struct or alias `def`, which has no generics, if it is plain.
    pub fn plain_type(&mut self, def: &Arc<Def>) -> Option<Type> {
        let ty = self.defined_type(def, &[], def.item.name.span);
        self.infer.resolve(&ty).ok().filter(Type::is_plain)
    }

    /// The struct or alias `def` with these generic arguments.
    pub(super) fn defined_type(&mut self, def: &Arc<Def>, generics: &[Ty], used_at: Span) -> Ty {
        if let Some(known) = self.program.cache.results(def).and_then(|results| results.ty.clone()) {
            return known;
        }
        if !self.program.in_progress.insert(def.serial) {
            return self.bad_type(TypeError::Recursive { name: def.name().clone() }.at(used_at));
        }
        let ty = self.inside(def, generics, |checker| match &def.item.kind {
            ast::ItemKind::Struct(fields) => {
                let names = fields.iter().map(|(name, _)| name.text.clone()).collect();
                let head =
                    StructHead { name: def.struct_name(), fields: names, variants: Arc::default(), resolved: None };
                let parts = fields.iter().map(|(_, ty)| checker.value_type(ty)).chain(generics.iter().cloned());
                Ty::Of(Head::Struct(Arc::new(head)), parts.collect())
            }
            ast::ItemKind::Enum(variants) => checker.enum_type(def, variants, generics),
            ast::ItemKind::Alias(ty) => checker.value_type(ty),
            _ => bug!("`{}` is no type", def.name()),
        });
        self.program.in_progress.remove(&def.serial);
        if !generics.is_empty() {
            return ty;
        }
        let ty = if !self.infer.is_bounded(&ty) {
            self.bad_type(TypeError::TooComplex.at(def.item.name.span))
        } else {
            self.resolved(&ty, def.item.name.span).map_or(Ty::error(), |ty| (&ty).into())
        };
        self.program.cache.results_mut(def).ty = Some(ty.clone());
        ty
    }
}
