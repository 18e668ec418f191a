//! Scopes, and what a name means in an expression.

use super::constants::{Constant, Constness};
use super::{Checker, DraftLocal};
use crate::check::infer::{Head, Ty};
use crate::check::modules::{Def, Nearness};
use crate::check::tree::{ExprId, Kind, LocalId};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast;
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Clone)]
pub(super) enum Binding {
    /// `level` is that of the draft that holds it.
    Local { id: LocalId, level: usize },
    /// A `const` parameter, or an extent of one. In a signature it has no local.
    ConstParam { id: Option<LocalId>, ty: Ty, value: Constness },
    /// A `const` in a body.
    Const(Ty, Constness),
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
        self.bindings
            .get(name)?
            .iter()
            .find_map(|binding| if let Binding::Generic(ty) = binding { Some(ty.clone()) } else { None })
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
        self.draft.locals.push(DraftLocal {
            name: name.text.clone(),
            ty,
            mutable,
            is_from_outside: false,
            span: name.span,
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
        let error = Diagnostic::refusal(name.span, format!("`{}` is not a constant", name.text));
        self.fail(error.help(
            "a constant expression uses literals, `const` items, `const` parameters and the extents of `const` views",
        ))
    }

    fn generic_value(&mut self, ty: &Ty, name: &ast::Name) -> ExprId {
        match self.infer.shallow(ty).head() {
            Some(Head::Number(number)) => self.constant(&Constant::adaptive(*number), name.span),
            None | Some(Head::Unknown) => self.const_value(&Ty::i64(), &Constness::Unknown, name.span),
            Some(Head::Error) => self.poison(name.span),
            Some(_) => self.fail_at(name.span, format!("`{}` is a type, not a value", name.text)),
        }
    }

    /// The one item that `path` means among those that `wanted` accepts.
    pub(super) fn find_item(
        &mut self,
        path: &ast::Path,
        wanted: fn(&Def) -> bool,
    ) -> Result<Option<Arc<Def>>, Diagnostic> {
        let mut found = self.program.lookup_path(self.module, path)?.into_iter().filter(|(_, def)| wanted(def));
        match (found.next(), found.next()) {
            (Some((Nearness::Imported, first)), Some((Nearness::Imported, second))) => {
                Err(ambiguous(&path.name, &first, &second))
            }
            (first, _) => Ok(first.map(|(_, def)| def)),
        }
    }

    pub(super) fn path(&mut self, path: &ast::Path, span: Span) -> ExprId {
        if let Some(found) = path.as_bare().and_then(|name| self.variable(name)) {
            return found;
        }
        if let Some(prefix) =
            path.prefix.as_ref().filter(|prefix| self.program.aliased(self.module, &prefix.text).is_none())
            && matches!(&*path.name.text, "MIN" | "MAX" | "EPSILON")
        {
            return self.type_constant(prefix, &path.name, span);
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

    fn type_constant(&mut self, prefix: &ast::Name, name: &ast::Name, span: Span) -> ExprId {
        let ty = self.named_type(&ast::Path::bare(prefix.clone()), prefix.span);
        let ty = self.infer.shallow(&ty);
        let bits = if let Some(Head::Scalar(scalar)) = ty.head() { scalar.constant(&name.text) } else { None };
        let id = self.add(Kind::Scalar(bits.unwrap_or(0)), ty, span);
        if bits.is_some() { id } else { self.wrong_type(id, &format!("{{}} has no constant `{}`", name.text)) }
    }

    fn unknown_value(&mut self, path: &ast::Path) -> Diagnostic {
        let (name, span) = (&path.name.text, path.name.span);
        match self.program.lookup_path(self.module, path).unwrap_or_default().first() {
            _ if &**name == "_" => Diagnostic::refusal(span, "`_` has no value"),
            _ if self.globals.is_none() && self.program.top_level_names.contains(name) => {
                Diagnostic::refusal(span, format!("an item cannot see the top-level variable `{name}`"))
                    .help("pass it as a parameter, or make it a `const`")
            }
            Some((_, def)) if def.is_type() => Diagnostic::refusal(span, format!("`{name}` is a type, not a value")),
            Some(_) => Diagnostic::refusal(span, format!("`{name}` is a function, not a value"))
                .help(format!("call it: `{name}(…)`")),
            None => self.unknown("value", &path.name),
        }
    }

    pub(super) fn unknown(&self, what: &str, name: &ast::Name) -> Diagnostic {
        let builtin = ["print", "format", "assert", "Array", "bool", "i32", "i64", "u32", "f32", "f64", "str"];
        let known = self.program.visible_names(self.module).into_iter().chain(builtin);
        Diagnostic::refusal(name.span, format!("cannot find the {what} `{}`", name.text))
            .suggest(&name.text, known.chain(self.scopes.order.iter().map(|name| &**name)))
    }
}

pub(super) fn ambiguous(name: &ast::Name, first: &Def, second: &Def) -> Diagnostic {
    Diagnostic::refusal(name.span, format!("`{}` could mean either of two items", name.text))
        .related(first.item.name.span, "this one")
        .related(second.item.name.span, "or this one")
        .help("import one file under a name: `use \"file.gk\" as name;`")
}
