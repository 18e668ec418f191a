//! What the checker has inferred, by its place in the source. It is kept only for an editor.

use super::{Checker, Draft};
use crate::check::infer::Head;
use crate::check::tree::Kind;
use crate::check::{Def, ModuleId, Program, Script};
use crate::diagnostic::{Diagnostic, ErrorKind, FileId, OrBug, Span};
use crate::syntax::{self, ast};
use crate::types::Type;
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Notes {
    /// The type of each variable, by the place of its name. In a generic item it may have several.
    pub variables: FxHashMap<Span, Vec<String>>,
    /// The types of fields, and of what comes before a dot.
    pub expressions: FxHashMap<Span, Type>,
    /// The functions that each call has chosen.
    pub calls: FxHashMap<Span, Vec<Arc<Def>>>,
}

impl Checker<'_> {
    pub(super) fn take_notes(&mut self, draft: &Draft) {
        let Some(notes) = &mut self.program.notes else { return };
        let is_sound = |ty| !self.infer.contains(ty, &Head::Error);
        for local in draft.locals.iter().filter(|local| !local.span.in_library() && is_sound(&local.ty)) {
            let (types, ty) = (notes.variables.entry(local.span).or_default(), self.infer.show(&local.ty));
            if &*local.name != "_" && !types.contains(&ty) {
                types.push(ty);
            }
        }
        // These stand at the place of the expression that they wrap.
        let wraps = |kind: &Kind| matches!(kind, Kind::ViewOf(_) | Kind::Borrow(_) | Kind::ToArray(_) | Kind::Let(..));
        let is_field = |kind: &Kind| matches!(kind, Kind::Field(..) | Kind::FieldView(..) | Kind::Index(..));
        let is_before_dot = |span: Span| {
            let after = self.program.sources.get(span.file).and_then(|file| file.text.get(span.end as usize..));
            // A comment may come between.
            after.is_some_and(|after| matches!(after.trim_start().as_bytes(), [b'.', ..] | [b'/', b'/' | b'*', ..]))
        };
        let written = draft.nodes.iter().filter(|node| !node.span.in_library() && !wraps(&node.kind));
        let written = written.filter(|node| is_field(&node.kind) || is_before_dot(node.span));
        notes.expressions.extend(written.filter_map(|node| Some((node.span, self.infer.resolve(&node.ty).ok()?))));
        for call in draft.calls.iter().filter(|call| !call.span.in_library()) {
            let defs = notes.calls.entry(call.span).or_default();
            if defs.iter().all(|def| def.serial != call.def.serial) {
                defs.push(call.def.clone());
            }
        }
    }
}

/// How much of a file is checked for an editor.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    Whole,
    /// The body of the item at this place.
    Item(Span),
    /// The statements outside items.
    Script,
    /// Its items are only declared.
    Nothing,
}

impl Coverage {
    /// What must be checked to know the types at a byte of the file.
    pub fn around(statements: &[ast::Stmt], at: u32) -> Coverage {
        let holds = |item: &&Arc<ast::Item>| (item.span.start..=item.span.end).contains(&at);
        let mut items =
            statements.iter().filter_map(|it| if let ast::Stmt::Item(item) = it { Some(item) } else { None });
        let item = items.find(holds).map(|item| match &item.kind {
            ast::ItemKind::Impl(members) => members.iter().find(holds).unwrap_or(item),
            _ => item,
        });
        match item {
            None => Coverage::Script,
            Some(item) if item.generics.is_empty() => Coverage::Item(item.span),
            // Its types come from its uses, wherever those are.
            Some(_) => Coverage::Whole,
        }
    }
}

impl Program {
    /// Checks the statements of `file`, whatever `syntax_errors` it has, and does not validate its kernels. Its items
    /// stay in the module in any case. Only the whole file gives a script, or errors other than those of syntax.
    pub fn check_for_editor(
        &mut self,
        (module, file): (ModuleId, FileId),
        (statements, syntax_errors): (&[ast::Stmt], Vec<Diagnostic>),
        coverage: Coverage,
    ) -> (Notes, Result<Script, Vec<Diagnostic>>) {
        // A cancel may have spoilt what was worked out for the last questions.
        self.cache.roll_back();
        (self.errors, self.notes) = (syntax_errors, Some(Notes::default()));
        self.start_input(module, file);
        let checked = if coverage == Coverage::Whole {
            self.check_statements(module, file, statements, &|_| None, |_, _| vec![])
        } else {
            let defs = self.add_items(module, statements);
            let def = defs.iter().find(|def| coverage == Coverage::Item(def.item.span));
            if let Some(instance) = def.and_then(|def| self.check_item(def)) {
                Checker::for_item(self, &instance.def, instance.origin, 0).function(&instance);
            } else if coverage == Coverage::Script {
                Checker::new(self, module, Span::new(file, 0, 0)).script(statements, &|_| None);
            }
            // What was called has not been checked, so none of this may be kept.
            self.cache.roll_back();
            let mut errors = self.take_errors().err().unwrap_or_default();
            errors.retain(|error| syntax::is_syntax_error(error) || error.kind == ErrorKind::Cancelled);
            Err(errors)
        };
        (self.notes.take().or_bug("an editor's notes are lost"), checked)
    }
}
