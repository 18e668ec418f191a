//! Enums, which are structs of a tag and the fields of all variants.
//!
//! ```text
//! enum Op { Push(u8), Nop }    →    struct Op { tag: u8, Push.0: u8 }
//! Op::Nop                      →    Aggregate([(0, 1u8)])
//! ```

use super::Checker;
use crate::check::errors::{ItemError, TypeError};
use crate::check::infer::{Head, StructHead, Ty};
use crate::check::modules::{Def, ModuleId, OPTION_VARIANTS};
use crate::check::tree::{ExprId, Kind};
use crate::diagnostic::{OrBug, Span};
use crate::syntax::ast;
use crate::types::{Scalar, Variant};
use std::sync::Arc;

/// A struct, or one variant of an enum: what a literal builds and a pattern takes apart.
pub(super) struct Constructor {
    pub ty: Ty,
    /// As a message shows it.
    pub name: Arc<str>,
    pub tag: Option<usize>,
    /// The number of its first field among the parts of `ty`.
    pub first: usize,
    pub fields: Vec<Arc<str>>,
}

impl Constructor {
    pub fn field_type(&self, position: usize) -> &Ty {
        &self.ty.parts()[self.first + position]
    }
}

impl Checker<'_> {
    pub(super) fn enum_type(&mut self, def: &Def, written: &[ast::Variant], generics: &[Ty]) -> Ty {
        if !(1..=Variant::MAX_COUNT).contains(&written.len()) {
            self.report(ItemError::VariantCount { count: written.len() }.at(def.item.name.span));
            return Ty::error();
        }
        let field_name = |(position, (name, _)): (usize, &(Option<ast::Name>, _))| {
            name.as_ref().map_or_else(|| position.to_string().into(), |name| name.text.clone())
        };
        let named =
            written.iter().map(|it| (it.name.text.clone(), it.fields.iter().enumerate().map(field_name).collect()));
        let (variants, fields) = Variant::laid_out(named);
        let types = written.iter().flat_map(|variant| &variant.fields).map(|(_, ty)| self.value_type(ty));
        let parts = [Ty::scalar(Scalar::U8)].into_iter().chain(types).chain(generics.iter().cloned());
        Ty::Of(
            Head::Struct(Arc::new(StructHead { name: def.struct_name(), fields, variants, resolved: None })),
            parts.collect(),
        )
    }

    /// The variant that `path` names. `owner` is the type of its prefix.
    pub(super) fn variant_named(&mut self, path: &ast::Path, owner: Option<&Ty>) -> Option<Constructor> {
        let name = &path.name.text;
        let ty = match owner {
            Some(owner) => owner.clone(),
            None if path.prefix.is_none() && OPTION_VARIANTS.contains(&&**name) && self.lookup(name).is_empty() => {
                let (_, def) = self.program.lookup(ModuleId::LIBRARY, "Option").pop().or_bug("there is no `Option`");
                let generics = self.generic_args(&def, &[]);
                self.defined_type(&def, &generics, path.name.span)
            }
            None => return None,
        };
        let (tag, variant) = ty.variants().iter().enumerate().find(|(_, variant)| variant.name == *name)?;
        let Some(Head::Struct(head)) = ty.head() else { return None };
        let generics = &ty.parts()[head.fields.len()..];
        for (written, generic) in path.generics.iter().zip(generics) {
            let given = self.type_of(written);
            if !self.infer.unify(generic, &given) {
                self.mismatch(written.span, generic, &given, None);
            }
        }
        if let Some(extra) = path.generics.get(generics.len()) {
            self.report(TypeError::GenericCount { name: head.name.name.clone(), takes: generics.len() }.at(extra.span));
        }
        let name = if owner.is_some() { format!("{}::{name}", head.name.name).into() } else { name.clone() };
        Some(Constructor { name, tag: Some(tag), first: variant.first, fields: variant.fields.clone(), ty: ty.clone() })
    }

    /// The struct or the variant that `path` names. `None` once the reason why there is none has been reported.
    pub(super) fn constructor(&mut self, path: &ast::Path, span: Span) -> Option<Constructor> {
        let owner = self.prefix_type(path);
        match (self.variant_named(path, owner.as_ref()), owner) {
            (Some(variant), _) => return Some(variant),
            (_, Some(owner)) if self.is_poisoned(&owner) => return None,
            (_, Some(owner)) => {
                let error = self.no_member(&owner, &path.name);
                self.report(error);
                return None;
            }
            (None, None) => {}
        }
        let (ty, name) = (self.named_type(path, span), path.name.text.clone());
        match self.infer.shallow(&ty) {
            Ty::Of(Head::Error, _) => {}
            ty @ Ty::Of(Head::Struct(_), _) if ty.variants().is_empty() => {
                return Some(Constructor { name, tag: None, first: 0, fields: ty.field_names(), ty });
            }
            ty => {
                let variant = ty.variants().first().map(|variant| variant.name.clone());
                self.report(TypeError::NotStruct { name, variant }.at(path.name.span));
            }
        }
        None
    }

    /// A value from the fields at these positions.
    pub(super) fn construct(
        &mut self,
        constructor: &Constructor,
        fields: impl IntoIterator<Item = (usize, ExprId)>,
        base: Option<ExprId>,
        span: Span,
    ) -> ExprId {
        let tag = constructor.tag.map(|tag| (0, self.tag_number(tag, span)));
        let parts = tag.into_iter().chain(fields.into_iter().map(|(position, id)| (constructor.first + position, id)));
        self.add(Kind::Aggregate(parts.collect(), base), constructor.ty.clone(), span)
    }

    pub(super) fn tag_number(&mut self, tag: usize, span: Span) -> ExprId {
        self.add(Kind::Scalar(tag as u64), Ty::scalar(Scalar::U8), span)
    }

    /// `Material::Mirror`
    pub(super) fn bare_variant(&mut self, variant: &Constructor, span: Span) -> ExprId {
        if self.has_field_count(variant, 0, span) { self.construct(variant, [], None, span) } else { self.poison(span) }
    }

    pub(super) fn has_field_count(&mut self, constructor: &Constructor, found: usize, span: Span) -> bool {
        let has = constructor.fields.len();
        if has != found {
            self.report(TypeError::FieldCount { name: constructor.name.clone(), has, found }.at(span));
        }
        has == found
    }

    /// The number of an enum that has no fields, or else the value itself.
    pub(super) fn as_number(&mut self, value: ExprId) -> ExprId {
        let ty = self.ty(value);
        if ty.variants().is_empty() || ty.variants().iter().any(|variant| !variant.fields.is_empty()) {
            return value;
        }
        let place = self.place(value);
        self.add(Kind::Field(place, 0), Ty::scalar(Scalar::U8), self.span(value))
    }

    /// The name of an enum in this file that has a variant of this name.
    pub(super) fn enum_with_variant(&self, name: &str) -> Option<Arc<str>> {
        let has_it = |def: &Arc<Def>| def.variants().iter().any(|variant| *variant.name.text == *name);
        self.program.module(self.module).defs().into_iter().find(has_it).map(|def| def.name().clone())
    }
}
