//! What each name means, as far as scopes alone tell.
//!
//! The checker resolves names as it infers types, so it never sees a generic item that nothing uses, or a branch that
//! generic arguments rule out. This walk needs no types, and sees all the code. It serves editors, and the warnings
//! about such items. Where only a type could decide, it says so, and it never calls a name unknown that may be right.

mod walk;

use super::Program;
use super::errors::{NameError, Namespace, Warning};
use super::modules::{Def, ModuleId, member_key};
use crate::diagnostic::{Diagnostic, ErrorKind, Span, closest};
use crate::syntax::ast;
use crate::syntax::visit::Visitor;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::sync::Arc;
use walk::Resolver;

/// A name that is declared inside an item or by a statement: a variable, a parameter, an extent or a generic.
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only editors ask"))]
pub struct Variable {
    pub name: ast::Name,
    /// Its declaration, if that says more than its type would.
    pub written: Option<Span>,
    /// The bytes of the file in which it is in scope.
    pub scope: Range<u32>,
}

#[derive(Clone)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only editors ask"))]
pub enum Meaning {
    /// An index into [`Names::variables`].
    Variable(usize),
    /// One of these. There is at least one.
    Items(Vec<Arc<Def>>),
    /// The field or variant of an item whose name stands at this place.
    Part(Arc<Def>, Span),
    Import(ModuleId),
    /// The type of the expression at this place decides among these.
    Field {
        base: Span,
    },
    Method {
        receiver: Span,
    },
    /// A parameter of the call with this index in [`Names::calls`].
    Argument(usize),
    /// It is built in, or only the checker can tell.
    Other,
    Unknown(Namespace),
}

/// One occurrence of a name, which may be its declaration.
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only editors ask"))]
pub struct Mention {
    pub name: ast::Name,
    pub meaning: Meaning,
    /// The expression that it heads, such as the whole call.
    pub whole: Span,
}

#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only editors ask"))]
pub struct CallSite {
    /// An index into [`Names::mentions`].
    pub callee: usize,
    /// The place of each argument, the receiver too, and its name if it has one.
    pub args: Vec<(Span, Option<Arc<str>>)>,
}

#[derive(Default)]
pub struct Names {
    pub variables: Vec<Variable>,
    pub mentions: Vec<Mention>,
    pub calls: Vec<CallSite>,
}

impl Meaning {
    /// The struct or enum that it is, and not by an alias.
    pub fn record(&self) -> Option<&Arc<Def>> {
        let Meaning::Items(defs) = self else { return None };
        defs.first().filter(|def| matches!(def.item.kind, ast::ItemKind::Struct(_) | ast::ItemKind::Enum(_)))
    }

    pub fn of_items(defs: Vec<Arc<Def>>) -> Option<Meaning> {
        (!defs.is_empty()).then_some(Meaning::Items(defs))
    }

    /// The named fields of the struct or variant that it is.
    pub fn fields(&self) -> Vec<(Option<&ast::Name>, &ast::TypeExpr)> {
        match (self, self.record().map(|def| &def.item.kind)) {
            (Meaning::Part(def, span), _) => {
                let fields =
                    def.variants().iter().filter(|variant| variant.name.span == *span).flat_map(|it| &it.fields);
                fields.map(|(name, ty)| (name.as_ref(), ty)).collect()
            }
            (_, Some(ast::ItemKind::Struct(fields))) => fields.iter().map(|(name, ty)| (Some(name), ty)).collect(),
            _ => vec![],
        }
    }

    /// Its field of this name.
    pub fn field(&self, name: &str) -> Meaning {
        let def = if let Meaning::Part(def, _) = self { Some(def) } else { self.record() };
        let field = self.fields().into_iter().filter_map(|(name, _)| name).find(|field| *field.text == *name);
        def.zip(field).map_or(Meaning::Other, |(def, field)| Meaning::Part(def.clone(), field.span))
    }
}

impl Program {
    #[cfg(feature = "cli")]
    pub fn resolve(&mut self, module: ModuleId, statements: &[ast::Stmt]) -> Names {
        let mut resolver = Resolver::new(self, module);
        statements.iter().for_each(|statement| resolver.statement(statement));
        resolver.names
    }

    /// The members of this name that code in `module` finds for the type `owner`, which `home` defines.
    pub fn members_named(&mut self, module: ModuleId, (owner, home): (&str, ModuleId), name: &str) -> Vec<Arc<Def>> {
        let (key, mut seen) = (member_key(name), FxHashSet::default());
        let found = [self.lookup(module, &key), self.lookup(home, &key)].concat().into_iter().map(|(_, def)| def);
        found.filter(|def| seen.insert(def.serial) && self.owner_name(def).as_deref() == Some(owner)).collect()
    }

    /// What `name` means after a prefix and `::`.
    pub fn meaning_after(&mut self, module: ModuleId, prefix: &ast::Name, meaning: &Meaning, name: &str) -> Meaning {
        let found = if let Meaning::Import(other) = meaning {
            self.module(*other).items.get(name).filter(|_| !name.starts_with('_')).cloned().unwrap_or_default()
        } else if let Some(def) = meaning.record() {
            if let Some(variant) = def.variants().iter().find(|variant| *variant.name.text == *name) {
                return Meaning::Part(def.clone(), variant.name.span);
            }
            self.members_named(module, (def.name(), def.module), name)
        } else {
            let members = self.members_named(module, (&prefix.text, module), name);
            return Meaning::of_items(members).unwrap_or(Meaning::Other);
        };
        Meaning::of_items(found).unwrap_or(Meaning::Unknown(Namespace::Value))
    }

    /// The warnings for names that mean nothing in those of `defs` which are generic, and have no instance.
    pub(super) fn unknown_in_unused_generics(&mut self, defs: &[Arc<Def>]) -> Vec<Diagnostic> {
        let is_unchecked =
            |def: &&Arc<Def>| !def.item.generics.is_empty() && !def.is_type() && !self.cache.is_used(def);
        let mut warnings = Vec::new();
        for def in defs.iter().filter(is_unchecked).collect::<Vec<_>>() {
            let mut resolver = Resolver::new(self, def.module);
            resolver.item(&def.item);
            let Names { variables, mentions, .. } = resolver.names;
            for Mention { name, meaning, .. } in mentions {
                // Suggestions are slow to find, and so many warnings are of no use.
                let (Meaning::Unknown(namespace), ..super::MAX_ERRORS) = (meaning, warnings.len()) else { continue };
                let in_scope =
                    variables.iter().filter(|it| it.scope.contains(&name.span.start)).map(|it| &*it.name.text);
                let similar = closest(&name.text, in_scope.chain(self.visible_names(def.module)));
                let error = NameError::Unknown { namespace, name: name.text, similar }.at(name.span);
                warnings.push(
                    error.with_kind(ErrorKind::Warning).with(Warning::InUnusedGeneric { name: def.name().clone() }),
                );
            }
        }
        warnings
    }
}
