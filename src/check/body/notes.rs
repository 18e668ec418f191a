//! What the checker has inferred, by its place in the source. It is kept only for an editor.

use super::{Checker, Draft};
use crate::check::infer::Head;
use crate::check::tree::Kind;
use crate::check::{Def, Program, Script};
use crate::diagnostic::{Diagnostic, FileId, OrBug, Span};
use crate::syntax::{self, ast};
use crate::types::Type;
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Notes {
    /// The type of each variable, by the place of its name. In a generic item it may have several.
    pub variables: FxHashMap<Span, Vec<String>>,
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
        let written = draft.nodes.iter().filter(|node| !node.span.in_library() && !wraps(&node.kind));
        notes.expressions.extend(written.filter_map(|node| Some((node.span, self.infer.resolve(&node.ty).ok()?))));
        for call in draft.calls.iter().filter(|call| !call.span.in_library()) {
            let defs = notes.calls.entry(call.span).or_default();
            if defs.iter().all(|def| def.serial != call.def.serial) {
                defs.push(call.def.clone());
            }
        }
    }
}

impl Program {
    /// Checks `file` as far as it can be, whatever errors it has, and does not validate its kernels. Its items stay in
    /// the module in any case.
    pub fn check_for_editor(
        &mut self,
        module: crate::check::ModuleId,
        file: FileId,
    ) -> (Vec<ast::Stmt>, Notes, Result<Script, Vec<Diagnostic>>) {
        let (statements, errors) = syntax::parse_with_recovery(file, self.text(file));
        (self.errors, self.notes) = (errors, Some(Notes::default()));
        self.start_input(module, file);
        let checked = self.check_statements(module, file, &statements, &|_| None, |_, _| vec![]);
        (statements, self.notes.take().or_bug("an editor's notes are lost"), checked)
    }
}
