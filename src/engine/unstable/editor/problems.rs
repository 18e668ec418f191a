//! Errors, warnings, and hints at the checks that remain in kernels.
//!
//! Kernels take longer than all the rest, so they are worked through a step at a time, between an editor's requests.

use super::fingerprints::{Fingerprints, Sound};
use super::{Analysis, Place};
use crate::check::{Def, Instance, Program};
use crate::diagnostic::{Diagnostic, ErrorKind, Result, Span};
use crate::engine::scripts::emit::Variant;
use crate::engine::unstable::explain;
use crate::engine::{CancelHandle, Error};
use crate::lower::{self, Operand, Suspect};
use crate::runtime::CancelScope;
use lsp_types::{DiagnosticSeverity, Range};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Problem {
    pub range: Range,
    pub severity: DiagnosticSeverity,
    pub message: String,
    pub related: Vec<(Place, String)>,
}

#[derive(Default)]
pub struct Progress {
    /// The kernels whose checks are yet to be looked for. `None` until all have been validated.
    kernels: Option<Vec<Arc<Instance>>>,
    /// The refusals and warnings of validation.
    found: Vec<Diagnostic>,
    hints: BTreeMap<Span, String>,
}

/// A kernel for contiguous, aligned views, with no value compiled in. `None` if it has no code without such values.
fn typical(instance: &Instance) -> Option<Variant> {
    let body = instance.checked_body().filter(|body| !body.dependent)?.clone();
    let operands = lower::typical(&body, &[]).ok()?;
    (!operands.iter().any(|it| matches!(it, Operand::AnyFunction))).then_some(Variant { body, operands, launch: None })
}

/// Whether it has a `const` parameter whose value could prove an index to be in range.
fn has_const_integers(Variant { body, .. }: &Variant) -> bool {
    let is_float =
        |param: &&crate::check::tree::Param| body.local(param.local).ty.scalar().is_some_and(|it| it.is_float());
    body.header.params.iter().filter(|param| !is_float(param)).any(|param| param.is_const)
}

impl Analysis {
    fn kernels(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.script.iter().flat_map(|script| &script.checked).filter(|instance| instance.def.is_kernel())
    }

    /// What `gk explain` says of a kernel, but for what takes NVRTC to find out.
    pub(super) fn summary(&self, kernel: &Arc<Def>) -> Option<String> {
        if !kernel.is_kernel() || kernel.item.span.in_library() {
            return None;
        }
        let variant = if kernel.item.generics.is_empty() {
            let instance = self.engine().0.program.lock().checked(kernel, vec![]).ok()?;
            typical(&instance)
        } else {
            self.script.as_ref()?;
            self.kernels().filter(|it| it.def.serial == kernel.serial).find_map(|it| typical(it))
        };
        let Some(variant) = variant else {
            return Some("Its code depends on values that a launch gives. `gk explain` takes them.".into());
        };
        let caveat = if has_const_integers(&variant) { "\nThis is with no `const` value compiled in." } else { "" };
        // What is wrong with the kernel is shown in its own place.
        Some(format!("```text\n{}\n```{caveat}", explain::summary(self.engine(), variant).ok()?))
    }

    /// Lowers what is not known to be `sound`, and leaves there only what this version of the file has.
    fn lower_suspects(
        &self,
        program: &mut Program,
        scope: &CancelScope,
        Sound(sound): &mut Sound,
    ) -> Result<Vec<Diagnostic>> {
        let Some(script) = &self.script else { return Ok(vec![]) };
        let fingerprints = Fingerprints::new(&program.sources, &self.statements, &program.imported_texts(self.module));
        let marked = |suspect: &Suspect| fingerprints.of(&program.sources, suspect.instance.map(|it| &**it));
        let marks = Suspect::all_in(script).map(|suspect| scope.check().map(|()| (marked(&suspect), suspect)));
        let (marks, mut found) = (marks.collect::<Result<Vec<_>>>()?, Vec::new());
        let present: FxHashSet<_> = marks.iter().filter_map(|(mark, _)| *mark).collect();
        sound.retain(|mark| present.contains(mark));
        for (mark, suspect) in marks {
            if !mark.is_some_and(|mark| sound.contains(&mark)) {
                let own = suspect.validate(program, &scope.flag.is_set);
                scope.check()?;
                sound.extend(mark.filter(|_| own.is_empty()));
                found.extend(own);
            }
        }
        Ok(lower::verdict(found))
    }

    fn validate(&mut self, sound: &mut Sound) -> Result<()> {
        let (engine, scope) = (self.handle.engine.clone(), CancelScope::open(&self.handle.engine.0.runtime));
        let mut program = engine.0.program.lock();
        let found = self.lower_suspects(&mut program, &scope, sound)?.into_iter();
        let (warnings, errors): (Vec<_>, Vec<_>) = found.partition(|error| error.kind == ErrorKind::Warning);
        scope.check()?;
        let own = self.kernels().filter(|kernel| errors.is_empty() && kernel.def.item.span.file == self.file);
        self.progress.kernels = Some(own.cloned().collect());
        self.progress.found = [errors, program.not_allowed(warnings)].concat();
        Ok(())
    }

    fn find_checks(&mut self, kernel: &Instance) -> Result<()> {
        let Some(variant) = typical(kernel).filter(|variant| !has_const_integers(variant)) else { return Ok(()) };
        let remaining = match explain::remaining_checks(self.engine(), &variant) {
            Err(error) if matches!(error.kind, ErrorKind::Cancelled | ErrorKind::Internal) => return Err(error),
            // A kernel that is over a limit is refused at its launch.
            Err(_) => return Ok(()),
            Ok(remaining) => remaining,
        };
        for ((span, subject), reason) in remaining {
            if span.file == self.file && matches!(subject, "index" | "slice") {
                self.progress.hints.insert(span, format!("this {subject} is checked in the kernel: {reason}"));
            }
        }
        Ok(())
    }

    /// Whether [`Self::problems`] has them all.
    pub fn is_complete(&self) -> bool {
        self.progress.kernels.as_ref().is_some_and(Vec::is_empty)
    }

    /// Whether the check was cancelled before its end.
    pub fn is_interrupted(&self) -> bool {
        self.errors.iter().any(|error| error.kind == ErrorKind::Cancelled)
    }

    /// Whether it has all but the hints.
    pub fn is_validated(&self) -> bool {
        self.progress.kernels.is_some()
    }

    /// Validates the kernels, or else looks for the checks in one. After a cancel, the next call takes the step again.
    pub fn advance(&mut self, cancel: &CancelHandle, sound: &mut Sound) -> Result<(), Error> {
        let (engine, next) = (self.engine().clone(), self.progress.kernels.as_ref().map(|left| left.last().cloned()));
        let step = || match &next {
            None => self.validate(sound),
            Some(kernel) => kernel.iter().try_for_each(|kernel| self.find_checks(kernel)),
        };
        let outcome = engine.with_cancel(cancel, || engine.enter(step));
        if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled) {
            self.progress.kernels.get_or_insert_default().pop_if(|_| next.is_some());
        }
        outcome
    }

    /// An error in another file is shown at what led there: a use of a generic item, or else an import.
    fn problem(&self, program: &Program, error: &Diagnostic) -> Option<Problem> {
        let (mut message, mut related) = error.in_plain_words();
        let is_warning = error.kind == ErrorKind::Warning;
        let span = match error.span {
            Some(span) if span.file == self.file => span,
            Some(_) if is_warning => return None,
            Some(span) => {
                let (name, line, _) = program.sources.locate(span)?;
                message = format!("{}:{line}: {message}", name.rsplit(['/', '\\']).next().unwrap_or(name));
                related.push((span, "the error is here".into()));
                let paths = || self.imports().map(|import| import.name.span);
                let leads_there = |path: &Span| {
                    program.imported_by(self.module, *path).and_then(|it| program.text_of(it)) == Some(span.file)
                };
                let used = related.iter().map(|(span, _)| *span).find(|span| span.file == self.file);
                used.or_else(|| paths().find(leads_there)).or_else(|| paths().next()).unwrap_or_default()
            }
            None => Span::default(),
        };
        let related = related.into_iter().filter_map(|(span, role)| Some((self.place(program, span)?, role))).collect();
        let severity = if is_warning { DiagnosticSeverity::WARNING } else { DiagnosticSeverity::ERROR };
        Some(Problem { range: self.range(span), severity, message, related })
    }

    /// Those that have been found so far.
    pub fn problems(&self) -> Result<Vec<Problem>, Error> {
        let warnings = self.script.iter().flat_map(|script| &script.warnings);
        let all = self.errors.iter().chain(&self.progress.found).chain(warnings);
        let hints = self.progress.hints.iter().map(|(span, message)| Problem {
            range: self.range(*span),
            severity: DiagnosticSeverity::HINT,
            message: message.clone(),
            related: vec![],
        });
        self.locked(|program| all.filter_map(|error| self.problem(program, error)).chain(hints).collect())
    }
}
