//! The members of an `impl`, and other names that are looked for by a type.

use super::Checker;
use crate::check::Program;
use crate::check::errors::{ItemError, NameError};
use crate::check::infer::{Head, Ty};
use crate::check::modules::{Candidate, Def, ModuleId, Precedence, member_key};
use crate::check::overloads::ParamKind;
use crate::check::tree::{ExprId, Kind};
use crate::diagnostic::{Diagnostic, OrBug, Span, closest};
use crate::syntax::ast;
use crate::types::{Scalar, Type};
use std::sync::Arc;

impl Program {
    /// The type whose `impl` an item is in, with each generic as the variable of its number, and the kind of that type.
    fn owner(&mut self, def: &Def) -> Option<(Ty, ParamKind)> {
        let written = def.item.owner.as_ref()?;
        if let Some(known) = self.cache.results(def).and_then(|results| results.owner.clone()) {
            return Some(known);
        }
        // The type may have a length that is one of its own constants, which is then an error.
        self.cache.results_mut(def).owner = Some((Ty::error(), ParamKind::Any));
        let mut checker = Checker::for_item(self, def, written.head, 0);
        let generics = checker.generic_args(def, &[]);
        let ty = checker.owner_type(def, &generics);
        let kind = checker.kind_of(&ty);
        if !matches!(kind, ParamKind::Struct(_)) && def.module != ModuleId::LIBRARY && !checker.is_poisoned(&ty) {
            checker.report(ItemError::BadOwner { ty: checker.infer.show(&ty) }.at(written.ty.span));
        }
        self.cache.results_mut(def).owner = Some((ty.clone(), kind.clone()));
        Some((ty, kind))
    }

    pub(in crate::check) fn have_one_owner(&mut self, a: &Def, b: &Def) -> bool {
        self.owner(a) == self.owner(b)
    }

    /// The name of the struct or enum whose member `def` is.
    pub fn owner_name(&mut self, def: &Def) -> Option<Arc<str>> {
        match self.owner(def)?.1 {
            ParamKind::Struct(name) => Some(name.name),
            ParamKind::Other(Head::List) => Some("Vec".into()),
            _ => None,
        }
    }
}

impl Checker<'_> {
    /// What `Self` is in a member with these generic arguments.
    pub(super) fn owner_type(&mut self, def: &Def, generics: &[Ty]) -> Ty {
        self.inside(def, generics, |checker| checker.scopes.generic("Self")).or_bug("a member has no `Self`")
    }

    /// The type that the prefix of `path` names, if it names one and no import.
    pub(super) fn prefix_type(&mut self, path: &ast::Path) -> Option<Ty> {
        let prefix = path.prefix.as_ref()?;
        let name = &prefix.name.text;
        let is_type = prefix.prefix.is_some()
            || self.lookup(name).iter().any(|(_, def)| def.is_type())
            || Type::built_in_names().any(|other| *other == **name)
            || self.scopes.generic(name).is_some();
        let is_import = prefix.as_bare().is_some() && self.program.aliased(self.module, name).is_some();
        let has_no_members =
            prefix.as_bare().is_some() && ["Array", "Region"].contains(&&**name) && self.lookup(name).is_empty();
        if has_no_members && !is_import && self.scopes.generic(name).is_none() {
            let error = NameError::NoMember { ty: name.to_string(), name: path.name.text.clone(), similar: None };
            let error = self.with_unprefixed(error.at(path.name.span), &path.name);
            self.report(error);
            return Some(Ty::error());
        }
        let ty = (is_type && !is_import).then(|| self.named_type(prefix, prefix.name.span))?;
        Some(self.infer.shallow(&ty))
    }

    /// The items with this key here, and in the file that defines each of `types`.
    pub(super) fn lookup_beside(&mut self, types: &[Ty], key: &Arc<str>) -> Vec<Candidate> {
        let mut found = self.lookup(key);
        for ty in types {
            let Some(Head::Struct(head)) = ty.head() else { continue };
            let home = ModuleId(head.name.origin);
            let is_private = key.starts_with("::_");
            if [self.module, ModuleId::LIBRARY].contains(&home)
                || is_private
                || !self.program.modules.contains_key(&home)
            {
                continue;
            }
            // What is checked for this type is forgotten with it, so the type stands in as the user of the name.
            self.program.module_mut(home).users.entry(key.clone()).or_default().insert(head.name.name.clone());
            for (precedence, def) in self.program.lookup(home, key) {
                if found.iter().all(|(_, known)| known.serial != def.serial) {
                    found.push((precedence.min(Precedence::Imported), def));
                }
            }
        }
        found.sort_by_key(|(precedence, _)| std::cmp::Reverse(*precedence));
        found
    }

    /// The members of `owner` that have this name.
    pub(super) fn members(&mut self, owner: &Ty, name: &str) -> Vec<Candidate> {
        if !matches!(owner.head(), Some(Head::Struct(_) | Head::List)) {
            return vec![];
        }
        let (kind, mut found) =
            (self.kind_of(owner), self.lookup_beside(std::slice::from_ref(owner), &member_key(name)));
        found.retain(|(_, def)| self.program.owner(def).is_some_and(|(_, other)| other == kind));
        found
    }

    /// The methods of this name that `receiver` has, or that each of its elements has and that apply to each.
    pub(super) fn methods(&mut self, receiver: ExprId, name: &str) -> Vec<Candidate> {
        let whole = self.infer.behind_borrow(&self.ty(receiver));
        let mut found = self.members(&self.leaf(&whole), name);
        let has_elements = whole.is_array() || whole.is(&Head::Fixed);
        found.retain(|(_, def)| def.is_method() && (!has_elements || def.has_attribute("elementwise")));
        found
    }

    /// The member or variant of `owner` that `name` is most likely a misspelling of.
    pub(super) fn similar_member(&mut self, owner: &Ty, name: &ast::Name) -> Option<String> {
        let (kind, mut known) =
            (self.kind_of(owner), Vec::from_iter(owner.variants().iter().map(|it| it.name.clone())));
        for def in self.program.visible_members(self.module) {
            known.extend(self.program.owner(&def).filter(|(_, other)| *other == kind).map(|_| def.name().clone()));
        }
        closest(&name.text, known)
    }

    /// The error for `owner::name`, which means nothing of the kind that is wanted.
    pub(super) fn no_member(&mut self, owner: &Ty, name: &ast::Name) -> Diagnostic {
        let (ty, similar) = (self.infer.show(owner), self.similar_member(owner, name));
        self.with_unprefixed(NameError::NoMember { ty, name: name.text.clone(), similar }.at(name.span), name)
    }

    /// `Ray::STRIDE` or `f32::MAX`
    pub(super) fn type_constant(&mut self, owner: &Ty, name: &ast::Name, span: Span) -> ExprId {
        let (members, scalar) = (self.members(owner, &name.text), self.infer.scalar(owner));
        let constant = |name: &str| scalar?.constant(name);
        if let Some(bits) = constant(&name.text) {
            return self.add(Kind::Scalar(bits), owner.clone(), span);
        } else if let Some(id) = members.iter().find_map(|(_, def)| self.member_constant(def, owner, span)) {
            return id;
        }
        let error = if members.iter().any(|(_, def)| def.function().is_some()) {
            NameError::FunctionAsValue { name: name.text.clone() }.into()
        } else if let Some(Head::Struct(_) | Head::List) = owner.head() {
            self.no_member(owner, name)
        } else {
            let known = Scalar::CONSTANTS.into_iter().filter(|name| constant(name).is_some()).map(Arc::from).collect();
            let error = NameError::NoTypeConstant { ty: self.infer.show(owner), name: name.text.clone(), known };
            self.with_unprefixed(error.into(), name)
        };
        let id = self.add(Kind::Scalar(0), owner.clone(), span);
        self.wrong_type(id, |_| error)
    }

    /// `None` if `def` is no constant, or is in an `impl` for other generic arguments.
    fn member_constant(&mut self, def: &Arc<Def>, owner: &Ty, span: Span) -> Option<ExprId> {
        let ast::ItemKind::Const(ty, value) = &def.item.kind else { return None };
        let (mark, generics) = (self.infer.mark(), self.generic_args(def, &[]));
        let own = self.owner_type(def, &generics);
        if !self.infer.unify(&own, owner) {
            self.infer.roll_back(mark);
            return None;
        } else if generics.is_empty() {
            let constant = self.const_item(def, span);
            return Some(constant.map(|constant| self.constant(&constant, span)).unwrap_or_else(|| self.poison(span)));
        }
        let computed = self.unless_cyclic(def, span, |checker| {
            checker.inside(def, &generics, |checker| checker.const_definition(ty.as_ref(), value))
        });
        Some(computed.map(|(ty, value)| self.const_value(&ty, &value, span)).unwrap_or_else(|| self.poison(span)))
    }
}
