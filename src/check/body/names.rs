//! Scopes, and what a name means in an expression.

use super::constants::{ConstValue, Constant};
use super::messages::FORMATTERS;
use super::{Checker, DraftLocal};
use crate::check::errors::{ConstantError, NameError, Namespace, StatementError, TypeError};
use crate::check::infer::{Head, Ty};
use crate::check::modules::{Candidate, Def, ModuleId, Precedence};
use crate::check::tree::{ExprId, Kind, LocalId};
use crate::diagnostic::{Diagnostic, Span, closest};
use crate::syntax::ast;
use crate::types::{Scalar, Type};
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Clone)]
pub(super) enum Binding {
    /// `level` counts the constant expressions around its declaration. A deeper one cannot use it.
    Local { id: LocalId, level: usize },
    /// A `const` parameter, or an extent of one. In a signature it has no local.
    ConstParam { id: Option<LocalId>, ty: Ty, value: ConstValue },
    /// A `const` in a body.
    Const(Ty, ConstValue),
    /// A type, or the number of a `const N`.
    Generic(Ty),
}

#[derive(Default)]
pub(super) struct Scopes {
    bindings: FxHashMap<Arc<str>, Vec<Binding>>,
    order: Vec<Arc<str>>,
}

impl Scopes {
    pub fn bind(&mut self, name: &Arc<str>, binding: Binding) {
        if &**name != "_" {
            self.bindings.entry(name.clone()).or_default().push(binding);
            self.order.push(name.clone());
        }
    }

    pub fn get(&self, name: &str) -> Option<&Binding> {
        self.bindings.get(name)?.last()
    }

    /// The generic of this name, which no variable hides where a type is expected.
    pub fn generic(&self, name: &str) -> Option<Ty> {
        let generic = |binding: &Binding| if let Binding::Generic(ty) = binding { Some(ty.clone()) } else { None };
        self.bindings.get(name)?.iter().find_map(generic)
    }

    pub fn mark(&self) -> usize {
        self.order.len()
    }

    pub fn leave(&mut self, mark: usize) {
        for name in self.order.drain(mark..) {
            self.bindings.get_mut(&name).and_then(Vec::pop);
        }
    }
}

impl Checker<'_> {
    pub(super) fn new_local(&mut self, name: &ast::Name, ty: Ty, mutable: bool) -> LocalId {
        let (name, span) = (name.text.clone(), name.span);
        let advice = (!ty.is_borrow()).then(|| StatementError::CopyToChange { name: name.clone() });
        self.draft.locals.push(DraftLocal {
            name,
            ty,
            mutable,
            is_from_outside: false,
            advice,
            span,
            must_be_read: false,
        });
        LocalId(self.draft.locals.len() as u32 - 1)
    }

    pub(super) fn local_from_outside(&mut self, name: &ast::Name, ty: Ty, mutable: bool) -> LocalId {
        let id = self.new_local(name, ty, mutable);
        self.draft.locals[id.0 as usize].is_from_outside = true;
        id
    }

    pub(super) fn hidden_local(&mut self, ty: Ty, span: Span) -> LocalId {
        self.new_local(&ast::Name { text: "_".into(), span }, ty, true)
    }

    pub(super) fn declare(&mut self, name: &ast::Name, ty: Ty, mutable: bool) -> LocalId {
        let id = self.new_local(name, ty, mutable);
        self.scopes.bind(&name.text, Binding::Local { id, level: self.draft.level });
        id
    }

    pub(super) fn local(&self, id: LocalId) -> &DraftLocal {
        &self.draft.locals[id.0 as usize]
    }

    /// The value of a local: what it borrows, if it is a borrow.
    pub(super) fn read_local(&mut self, id: LocalId, span: Span) -> ExprId {
        let ty = self.infer.shallow(&self.local(id).ty);
        let read = self.add(Kind::Local(id), ty.clone(), span);
        match ty.head() {
            Some(Head::Ref { .. }) => self.add(Kind::Deref(read), ty.parts()[0].clone(), span),
            _ => read,
        }
    }

    /// The type of the variable of this name.
    pub(super) fn variable_type(&self, name: &str) -> Option<Ty> {
        match self.scopes.get(name) {
            Some(Binding::Local { id, level }) => {
                (*level == self.draft.level).then(|| self.infer.shallow(&self.local(*id).ty))
            }
            Some(_) => None,
            None => Some((&self.globals?(name)?.ty).into()),
        }
    }

    /// Whether `path` is a name that a variable, a constant of this body or a generic has.
    pub(super) fn is_in_scope(&self, path: &ast::Path) -> bool {
        let is_taken = |name: &str| self.scopes.get(name).is_some() || self.variable_type(name).is_some();
        path.as_bare().is_some_and(|name| is_taken(&name.text))
    }

    pub(super) fn names_constant(&mut self, name: &ast::Name) -> bool {
        match self.scopes.get(&name.text) {
            Some(binding) => !matches!(binding, Binding::Local { .. }),
            None => {
                self.variable_type(&name.text).is_none()
                    && self.lookup(&name.text).iter().any(|(_, def)| def.is_const())
            }
        }
    }

    fn variable(&mut self, name: &ast::Name) -> Option<ExprId> {
        let span = name.span;
        let id = match self.scopes.get(&name.text).cloned() {
            Some(Binding::Local { id, level }) if level == self.draft.level => id,
            Some(Binding::ConstParam { id: Some(id), .. }) if self.draft.level == 0 => id,
            Some(Binding::ConstParam { ty, value, .. } | Binding::Const(ty, value)) => {
                return Some(self.const_value(&ty, &value, span));
            }
            Some(Binding::Generic(ty)) => return Some(self.generic_value(&ty, name)),
            Some(Binding::Local { .. }) => return Some(self.not_constant(name)),
            None => {
                let known =
                    self.imported.iter().copied().find(|id| self.draft.level == 0 && self.local(*id).name == name.text);
                let global = self.globals?(&name.text)?;
                if self.draft.level > 0 {
                    return Some(self.not_constant(name));
                }
                known.unwrap_or_else(|| {
                    let id = self.local_from_outside(name, (&global.ty).into(), global.mutable);
                    self.imported.push(id);
                    id
                })
            }
        };
        let id = self.captured(id, span);
        Some(self.read_local(id, span))
    }

    fn not_constant(&mut self, name: &ast::Name) -> ExprId {
        self.fail(ConstantError::NotConstant { name: name.text.clone() }.at(name.span))
    }

    fn generic_value(&mut self, ty: &Ty, name: &ast::Name) -> ExprId {
        match self.infer.shallow(ty).head() {
            Some(Head::Number(number)) => self.constant(&Constant::untyped(*number), name.span),
            None | Some(Head::Unknown) => self.const_value(&Ty::i64(), &ConstValue::Unknown, name.span),
            Some(Head::Error) => self.poison(name.span),
            Some(_) => self.fail(NameError::TypeAsValue { name: name.text.clone() }.at(name.span)),
        }
    }

    /// Notes that the item being checked must be checked again if the meaning of `name` changes.
    fn depend_on(&mut self, name: &Arc<str>) {
        if let Some(item) = self.item.clone().filter(|_| self.module != ModuleId::LIBRARY) {
            self.program.module_mut(self.module).users.entry(name.clone()).or_default().insert(item);
        }
    }

    pub(super) fn lookup(&mut self, name: &Arc<str>) -> Vec<Candidate> {
        self.depend_on(name);
        self.program.lookup(self.module, name)
    }

    pub(super) fn lookup_path(&mut self, path: &ast::Path) -> Result<Vec<Candidate>, Diagnostic> {
        self.depend_on(&path.first().text);
        self.program.lookup_path(self.module, path)
    }

    /// Advises dropping the prefix of `name`, as in `f64::NAN`, if that would find an item.
    pub(super) fn with_unprefixed(&mut self, error: Diagnostic, name: &ast::Name) -> Diagnostic {
        let is_item = !self.lookup(&name.text).is_empty();
        if is_item { error.with(NameError::Unprefixed { name: name.text.clone() }) } else { error }
    }

    /// The one item that `path` means among those that `wanted` accepts.
    pub(super) fn find_item(
        &mut self,
        path: &ast::Path,
        wanted: fn(&Def) -> bool,
    ) -> Result<Option<Arc<Def>>, Diagnostic> {
        let mut found = self.lookup_path(path)?.into_iter().filter(|(_, def)| wanted(def));
        match (found.next(), found.next()) {
            (Some((Precedence::Imported, first)), Some((Precedence::Imported, second))) => {
                Err(ambiguous(&path.name, &first, &second))
            }
            (first, _) => Ok(first.map(|(_, def)| def)),
        }
    }

    pub(super) fn path(&mut self, path: &ast::Path, span: Span) -> ExprId {
        if let Some(found) = path.as_bare().and_then(|name| self.variable(name)) {
            return found;
        }
        let owner = self.prefix_type(path);
        if let Some(variant) = self.variant_named(path, owner.as_ref()) {
            return self.bare_variant(&variant, span);
        } else if let Some(owner) = owner {
            return self.type_constant(&owner, &path.name, span);
        }
        match self.find_item(path, Def::is_const) {
            Ok(Some(def)) if path.generics.is_empty() => match self.const_item(&def, span) {
                Some(constant) => self.constant(&constant, span),
                None => self.poison(span),
            },
            Ok(_) => {
                let error = self.unknown_value(path);
                self.fail(error)
            }
            Err(error) => self.fail(error),
        }
    }

    fn is_hidden_variable(&self, name: &str) -> bool {
        self.globals.is_none() && self.program.top_level_names.contains(name)
    }

    fn unknown_value(&mut self, path: &ast::Path) -> Diagnostic {
        let name = path.name.text.clone();
        match self.lookup_path(path).into_iter().flatten().next() {
            _ if &*name == "_" => NameError::Underscore,
            _ if self.is_hidden_variable(&name) => NameError::TopLevelVariable { name },
            Some((_, def)) if def.is_type() => NameError::TypeAsValue { name },
            Some((_, def)) if def.is_const() => return TypeError::GenericCount { name, takes: 0 }.at(path.name.span),
            Some(_) => NameError::FunctionAsValue { name },
            None => return self.unknown(Namespace::Value, &path.name),
        }
        .at(path.name.span)
    }

    /// The error for a name that means nothing. It suggests only names of the same namespace.
    pub(super) fn unknown(&mut self, namespace: Namespace, name: &ast::Name) -> Diagnostic {
        if namespace == Namespace::Function && self.is_hidden_variable(&name.text) {
            return NameError::TopLevelVariable { name: name.text.clone() }.at(name.span);
        }
        let built_in: Vec<&str> = match namespace {
            Namespace::Value => vec![],
            Namespace::Function => FORMATTERS.into(),
            Namespace::Type => Type::built_in_names().collect(),
        };
        let in_scope = self.scopes.order.iter().filter(|other| match (namespace, self.scopes.get(other)) {
            (Namespace::Type, _) => self.scopes.generic(other).is_some(),
            // A constant expression cannot use the variables around it.
            (_, Some(Binding::Local { level, .. })) if *level != self.draft.level => false,
            (Namespace::Function, Some(Binding::Local { id, .. })) => self.local(*id).ty.is(&Head::Function),
            _ => namespace == Namespace::Value,
        });
        let mut known: Vec<String> = in_scope.map(|other| &**other).chain(built_in).map(String::from).collect();
        // Telling an item's kind parses its file of the library, so only those that are close are asked.
        let items =
            self.program.visible_names(self.module).into_iter().filter_map(|other| closest(&name.text, [other]));
        for other in items.collect::<Vec<String>>() {
            let fits = |(_, def): &Candidate| match namespace {
                Namespace::Value => !def.is_type(),
                Namespace::Function => !def.is_const(),
                Namespace::Type => def.is_type(),
            };
            known.extend(self.program.lookup(self.module, &other).iter().any(fits).then_some(other));
        }
        let error = NameError::Unknown { namespace, name: name.text.clone(), similar: closest(&name.text, known) };
        let cast = Scalar::from_name(&name.text).filter(|to| namespace == Namespace::Function && *to != Scalar::Bool);
        let variant = self.enum_with_variant(&name.text).map(|ty| NameError::UsePrefix { ty, name: name.text.clone() });
        error.at(name.span).with_all(cast.map(|to| TypeError::UseCast { to: to.to_string() })).with_all(variant)
    }
}

pub(super) fn ambiguous(name: &ast::Name, first: &Def, second: &Def) -> Diagnostic {
    NameError::Ambiguous { name: name.text.clone(), first: first.item.name.span, second: second.item.name.span }
        .at(name.span)
}
