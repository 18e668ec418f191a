//! Signatures: what a function's parameters are, for its callers and for its own body.

use super::Checker;
use super::constants::{ConstValue, Constant};
use super::names::Binding;
use crate::check::infer::{Class, Head, Ty};
use crate::check::modules::{Def, ModuleId};
use crate::check::overloads::{ParamKind, ParamType};
use crate::check::{ConstArg, Program};
use crate::syntax::ast::{self, Extents, TypeKind, ViewMode};
use std::sync::Arc;

/// How an argument becomes a parameter, beyond what the parameter's type says.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Coercion {
    None,
    /// `&[T; ..]`
    AnyRank,
    /// A kernel's `&shared [T; n]`.
    Shared,
    /// The library's `Count`: any integer, as an `i64`.
    Count,
    /// The library's `Shape<R>`: an integer or `R` of them, as `[i64; R]`.
    Shape,
    /// The library's `Nested<T, R>`: a fixed array of `R` levels, as an `Array`.
    Nested,
    /// The library's `Elements<T, R>`: an array or view of rank `R`, or one `T`, for which `R` is 1.
    Elements,
    /// The library's `Owned<X>`: any value, and a view as an `Array`.
    Owned,
}

pub(super) struct Signature {
    pub params: Vec<(Ty, Coercion)>,
    pub result: Ty,
}

pub(super) fn listed_extents<'p>(param: &'p ast::Param, ty: &Ty) -> &'p [ast::Expr] {
    match &param.ty.kind {
        TypeKind::View(_, _, Extents::Listed(extents)) if ty.is_array() => extents,
        _ => &[],
    }
}

fn coercion(def: &Def, param: &ast::Param) -> Coercion {
    match &param.ty.kind {
        TypeKind::View(ViewMode::Shared, ..) if def.is_kernel() => Coercion::Shared,
        TypeKind::View(_, _, Extents::AnyRank) => Coercion::AnyRank,
        TypeKind::Named(path) if def.module == ModuleId::LIBRARY => match &*path.name.text {
            "Count" => Coercion::Count,
            "Shape" => Coercion::Shape,
            "Nested" => Coercion::Nested,
            "Elements" => Coercion::Elements,
            "Owned" => Coercion::Owned,
            _ => Coercion::None,
        },
        _ => Coercion::None,
    }
}

/// Whether its result is the library's `Ranked<T, { … }>` or `Real<T>`, which follows from the types of the arguments.
pub(super) fn has_computed_result(def: &Def) -> bool {
    let result = def.function().and_then(|function| function.result.as_ref()).map(|result| &result.kind);
    def.module == ModuleId::LIBRARY
        && matches!(result, Some(TypeKind::Named(path)) if matches!(&*path.name.text, "Ranked" | "Real"))
}

pub(super) fn bound_class(generic: &ast::Generic) -> Option<Class> {
    match generic.bound.as_ref().map(|bound| &*bound.text) {
        None => Some(Class::Any),
        Some("Number") => Some(Class::Number),
        Some("Integer") => Some(Class::Integer),
        Some("Float") => Some(Class::Float),
        Some(_) => None,
    }
}

impl Checker<'_> {
    /// The name that an extent binds, if it is a bare name that means nothing else yet.
    pub(super) fn binds_extent<'e>(
        &mut self,
        function: &ast::Function,
        extent: &'e ast::Expr,
    ) -> Option<&'e ast::Name> {
        let name = extent.bare_name()?;
        let taken = self.scopes.get(&name.text).is_some()
            || function.params.iter().any(|param| param.name.text == name.text)
            || self.lookup(&name.text).iter().any(|(_, def)| def.is_const());
        (!taken).then_some(name)
    }

    /// Resolves a signature in the current scope, which gains its `const` parameters and their extents.
    /// `consts` holds the values of those parameters, or nothing if they are not known.
    pub(super) fn signature(&mut self, def: &Def, function: &ast::Function, consts: &[ConstArg]) -> Signature {
        let mut types: Vec<Option<Ty>> = vec![None; function.params.len()];
        for (number, (index, param)) in
            function.params.iter().enumerate().filter(|(_, param)| param.is_const).enumerate()
        {
            let ty = self.type_of(&param.ty);
            let value = self.const_param_value(consts.get(number), &ty);
            for (axis, extent) in listed_extents(param, &ty).iter().enumerate() {
                if let Some(name) = self.binds_extent(function, extent) {
                    let value = match &value {
                        ConstValue::Extents(extents) if axis < extents.len() => {
                            ConstValue::Value(Constant { untyped: false, ..Constant::untyped(extents[axis] as i64) })
                        }
                        _ => ConstValue::Unknown,
                    };
                    self.scopes.bind(&name.text, Binding::ConstParam { id: None, ty: Ty::i64(), value });
                }
            }
            self.scopes.bind(&param.name.text, Binding::ConstParam { id: None, ty: ty.clone(), value });
            types[index] = Some(ty);
        }
        let resolve = |(param, ty): (&ast::Param, Option<Ty>)| {
            (ty.unwrap_or_else(|| self.type_of(&param.ty)), coercion(def, param))
        };
        let params = function.params.iter().zip(types).map(resolve).collect();
        let is_open = |generic: &ast::Generic| {
            generic.is_const
                && self.scopes.generic(&generic.name.text).is_some_and(|ty| self.infer.number(&ty).is_none())
        };
        if has_computed_result(def) && def.item.generics.iter().any(is_open) {
            return Signature { params, result: self.infer.fresh(Class::Any) };
        }
        // Only a native may give a view, which is of its argument.
        let result_type = if def.native.is_some() { Self::type_of } else { Self::value_type };
        Signature { params, result: function.result.as_ref().map_or(Ty::unit(), |result| result_type(self, result)) }
    }

    /// The kind of a value of this type, for choosing among overloads.
    pub fn kind_of(&self, ty: &Ty) -> ParamKind {
        let ty = self.infer.shallow(ty);
        match ty.head() {
            None if self.infer.class(&ty) != Some(Class::Any) => ParamKind::Scalar,
            None | Some(Head::Error | Head::Never) => ParamKind::Any,
            Some(Head::Scalar(_)) => ParamKind::Scalar,
            Some(Head::Fixed) => ParamKind::Fixed,
            Some(Head::Array) => ParamKind::Array,
            Some(Head::View { .. }) => ParamKind::View,
            Some(Head::Ref { .. }) => self.kind_of(&ty.parts()[0]),
            Some(Head::Struct(head)) => ParamKind::Struct(head.name.clone()),
            Some(other) => ParamKind::Other(other.clone()),
        }
    }
}

impl Program {
    pub(in crate::check) fn param_types(&mut self, def: &Arc<Def>) -> Arc<[ParamType]> {
        if let Some(known) = self.cache.results(def).and_then(|results| results.params.clone()) {
            return known;
        }
        let Some(function) = def.function() else { return Arc::default() };
        // A constant in the signature may call an overload of this very name.
        let any = ParamType { kind: ParamKind::Any, ty: Ty::error(), is_generic: true };
        self.cache.results_mut(def).params = Some(vec![any; function.params.len()].into());
        let mut checker = Checker::for_item(self, def, def.item.name.span, 0);
        let generics = checker.generic_args(def, &[]);
        let signature = checker.inside(def, &generics, |checker| checker.signature(def, function, &[]));
        let is_bounded = |path: &ast::Path| {
            def.item.generics.iter().any(|generic| generic.name.text == path.name.text && generic.bound.is_some())
        };
        let param_type = |(written, (ty, coercion)): (&ast::Param, &(Ty, Coercion))| {
            let kind = match (&written.ty.kind, coercion) {
                (_, Coercion::Shape | Coercion::Nested) => ParamKind::Any,
                (TypeKind::Named(path), _) if is_bounded(path) => ParamKind::AnyScalar,
                _ => checker.kind_of(ty),
            };
            let ty = if ty.is_array() { ty.with_head(Head::Array) } else { checker.infer.behind_borrow(ty) };
            ParamType { kind, is_generic: checker.infer.any(&ty, &|part| part.head().is_none()), ty }
        };
        let types: Arc<[ParamType]> = function.params.iter().zip(&signature.params).map(param_type).collect();
        self.cache.results_mut(def).params = Some(types.clone());
        types
    }
}
