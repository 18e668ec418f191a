//! Signatures: what a function's parameters are, for its callers and for its own body.

use super::Checker;
use super::constants::Constness;
use super::names::Binding;
use crate::check::Program;
use crate::check::infer::{Class, Head, Ty};
use crate::check::modules::{Def, ModuleId, ParamKind};
use crate::syntax::ast::{self, Access, Extents, TypeKind};
use std::sync::Arc;

/// How an argument becomes a parameter, beyond what the parameter's type says.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passing {
    AsTyped,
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
    pub params: Vec<(Ty, Passing)>,
    pub result: Ty,
}

pub(super) fn listed_extents(param: &ast::Param) -> &[ast::Expr] {
    if let TypeKind::View(_, _, Extents::Listed(extents)) = &param.ty.kind { extents } else { &[] }
}

fn passing(def: &Def, param: &ast::Param) -> Passing {
    match &param.ty.kind {
        TypeKind::View(Access::Shared, ..) if def.is_kernel() => Passing::Shared,
        TypeKind::View(_, _, Extents::AnyRank) => Passing::AnyRank,
        TypeKind::Named(path) if def.module == ModuleId::LIBRARY => match &*path.name.text {
            "Count" => Passing::Count,
            "Shape" => Passing::Shape,
            "Nested" => Passing::Nested,
            "Elements" => Passing::Elements,
            "Owned" => Passing::Owned,
            _ => Passing::AsTyped,
        },
        _ => Passing::AsTyped,
    }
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
            || self.program.lookup(self.module, &name.text).iter().any(|(_, def)| def.is_const());
        (!taken).then_some(name)
    }

    /// Resolves a signature in the current scope, which gains its `const` parameters and their extents.
    /// `value_of` gives the value of `const` parameter number so-and-so, of the given type.
    pub(super) fn signature(
        &mut self,
        def: &Def,
        function: &ast::Function,
        value_of: impl Fn(&Self, usize, &Ty) -> Constness,
    ) -> Signature {
        let mut types: Vec<Option<Ty>> = vec![None; function.params.len()];
        for (number, (at, param)) in function.params.iter().enumerate().filter(|(_, param)| param.is_const).enumerate()
        {
            let ty = self.type_of(&param.ty);
            let value = value_of(self, number, &ty);
            for (axis, extent) in listed_extents(param).iter().enumerate() {
                if let Some(name) = self.binds_extent(function, extent) {
                    let value = match &value {
                        Constness::Extents(extents) if axis < extents.len() => Constness::Value(super::Constant {
                            adaptive: false,
                            ..super::Constant::adaptive(extents[axis] as i64)
                        }),
                        _ => Constness::Unknown,
                    };
                    self.scopes.bind(&name.text, Binding::ConstParam { id: None, ty: Ty::i64(), value });
                }
            }
            self.scopes.bind(&param.name.text, Binding::ConstParam { id: None, ty: ty.clone(), value });
            types[at] = Some(ty);
        }
        let resolve = |(param, ty): (&ast::Param, Option<Ty>)| {
            (ty.unwrap_or_else(|| self.type_of(&param.ty)), passing(def, param))
        };
        let params = function.params.iter().zip(types).map(resolve).collect();
        Signature { params, result: function.result.as_ref().map_or(Ty::unit(), |result| self.value_type(result)) }
    }

    /// The kind of a value of this type, for choosing among overloads.
    pub(super) fn kind_of(&self, ty: &Ty) -> ParamKind {
        let ty = self.infer.shallow(ty);
        match ty.head() {
            None if self.infer.class(&ty) != Some(Class::Any) => ParamKind::Scalar,
            None | Some(Head::Error | Head::Never) => ParamKind::Any,
            Some(Head::Scalar(_)) => ParamKind::Scalar,
            Some(Head::Fixed) => ParamKind::Fixed,
            Some(Head::Array) => ParamKind::Array,
            Some(Head::View { .. }) => ParamKind::View,
            Some(Head::Ref { .. }) => self.kind_of(&ty.parts()[0]),
            Some(Head::Struct(head)) => ParamKind::Named(format!("{:?}", head.name)),
            Some(other) => ParamKind::Named(format!("{other:?}")),
        }
    }
}

impl Program {
    pub(in crate::check) fn first_param(&mut self, def: &Arc<Def>) -> ParamKind {
        if let Some(known) = self.first_params.get(&def.serial) {
            return known.clone();
        }
        let Some((function, first)) = def.function().and_then(|function| Some((function, function.params.first()?)))
        else {
            return ParamKind::Any;
        };
        // A constant in the signature may call an overload of this very name.
        self.first_params.insert(def.serial, ParamKind::Any);
        let mut checker = Checker::new(self, def.module, def.item.name.span, 0);
        let generics = checker.generic_args(def, &[]);
        let signature =
            checker.inside(def, &generics, |checker| checker.signature(def, function, |_, _, _| Constness::Unknown));
        let is_bounded = |path: &ast::Path| {
            def.item.generics.iter().any(|own| own.name.text == path.name.text && own.bound.is_some())
        };
        let kind = match (&first.ty.kind, &signature.params[0]) {
            (_, (_, Passing::Shape | Passing::Nested)) => ParamKind::Any,
            (TypeKind::Named(path), _) if is_bounded(path) => ParamKind::AnyScalar,
            (_, (ty, _)) => checker.kind_of(ty),
        };
        self.first_params.insert(def.serial, kind.clone());
        kind
    }
}
