//! Chooses among the functions of one name. Where the first argument does not decide, each is put to a **trial**: its
//! call is checked, and all that this did is taken back.

use super::Checker;
use super::arguments::Argument;
use super::calls::Call;
use super::named_arguments::arrangement;
use super::names::ambiguous;
use crate::check::Program;
use crate::check::errors::{CallError, TypeError};
use crate::check::infer::{Class, Head, Ty};
use crate::check::modules::{Candidate, Def, ModuleId, Precedence};
use crate::check::overloads::{Fit, ParamKind, Ranked, fit};
use crate::diagnostic::{Diagnostic, Result};
use crate::types::Scalar;
use std::sync::Arc;

/// How well a function that accepts a call suits it. In order: the kinds of its parameters, whether it needs no default,
/// which of them are not generic, and how many of their literals get the type that a literal takes when nothing decides.
type Merit = (Vec<Fit>, bool, Vec<bool>, Vec<usize>);

/// How deep in tuples and structs a literal counts.
const LITERAL_DEPTH: u32 = 3;

fn is_own((.., def): &Ranked) -> bool {
    def.module != ModuleId::LIBRARY
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Accepts,
    /// The arguments have its types, but something else is wrong, such as a closure or a missing `&mut`.
    Misused,
    OtherTypes,
}

impl Checker<'_> {
    pub(super) fn choose(&mut self, mut functions: Vec<Candidate>, call: &Call) -> Result<Arc<Def>> {
        if call.args.first().is_some_and(|first| first.name.is_none() && self.argument_kind(first) == ParamKind::Scalar)
        {
            // Nearly every program calls `max` or `sqrt` of a number, and their forms for other kinds would each cost a trial.
            let mut is_apart = |def: &Arc<Def>| {
                def.is_added() && matches!(self.program.first_kind(def), ParamKind::Array | ParamKind::Struct(_))
            };
            let others: Vec<Candidate> = functions.iter().filter(|(_, def)| !is_apart(def)).cloned().collect();
            functions = if others.is_empty() { functions } else { others };
        }
        let nearest = functions[0].1.clone();
        let mut candidates = Program::with_arity(functions, call.args.len())
            .map_err(|error| error.at(call.span).with_all(self.definition(&nearest)))?;
        if candidates.iter().any(|(_, def)| arrangement(def, call).is_ok()) {
            candidates.retain(|(_, def)| arrangement(def, call).is_ok());
        } else {
            candidates.truncate(1);
        }
        if let [(_, only)] = &candidates[..] {
            return Ok(only.clone());
        }
        let kinds: Vec<ParamKind> = call.args.iter().map(|arg| self.argument_kind(arg)).collect();
        let first = |def: &Def| arrangement(def, call).ok().and_then(|order| *order.first()?);
        let first_kind = |def: &Def| first(def).map_or(ParamKind::Any, |number| kinds[number].clone());
        let mut ranked = self.program.rank_overloads(candidates, first_kind, call.caller);
        let is_tried = ranked.iter().any(|(.., def)| def.is_added())
            || ranked.iter().filter(|one| is_own(one) && one.0 != Fit::None).count() > 1;
        let mut accept = false;
        if is_tried {
            (ranked, accept) = self.narrow_by_trial(ranked, call)?;
        }
        match &ranked[..] {
            [(_, _, only)] => Ok(self.note_revival(only.clone())),
            [(Fit::None, _, def), ..] => {
                let first = first(def).map_or_else(String::new, |number| self.show_argument(&call.args[number]));
                let error = match def.is_hidden() {
                    true => CallError::Unsupported { ty: first },
                    false => CallError::NoOverload { name: call.name.text.clone(), first },
                };
                Err(error.at(call.span))
            }
            [best, ..] if accept && is_own(best) => self.break_tie(&ranked, call).map(|def| self.note_revival(def)),
            _ => {
                self.program.superseded_last(&mut ranked, |(.., def)| def);
                Ok(ranked.swap_remove(0).2)
            }
        }
    }

    /// An argument that has not been checked yet is a closure or the name of a function.
    fn argument_kind(&self, arg: &Argument) -> ParamKind {
        arg.value.map_or(ParamKind::Other(Head::Function), |id| self.kind_of(&self.ty(id)))
    }

    fn show_argument(&self, arg: &Argument) -> String {
        arg.value.map_or("fn".into(), |id| self.infer.show(&self.ty(id)))
    }

    /// What `:save` writes leaves out a superseded function, unless it is still called.
    fn note_revival(&mut self, def: Arc<Def>) -> Arc<Def> {
        let namesakes = self.program.module(def.module).items.get(&def.key).cloned().unwrap_or_default();
        if namesakes.iter().any(|new| self.program.supersedes(new, &def)) {
            self.program.module_mut(def.module).undo.revived.push(def.serial);
        }
        def
    }

    /// The best of some functions that all accept the call. The rivals of the first are those that rank alike, and have
    /// the same kind of first parameter, or no argument for it, or come from another file.
    fn break_tie(&mut self, accepted: &[Ranked], call: &Call) -> Result<Arc<Def>> {
        let (fit, precedence, first) = &accepted[0];
        let kind = self.program.first_kind(first);
        let gives_first = |def: &Def| arrangement(def, call).is_ok_and(|order| matches!(order[..], [Some(_), ..]));
        let mut rivals = Vec::new();
        for (.., def) in accepted.iter().filter(|other| (other.0, other.1) == (*fit, *precedence)) {
            let is_rival = def.module != first.module
                || !gives_first(def)
                || !gives_first(first)
                || self.program.first_kind(def).group() == kind.group();
            if is_rival && !accepted.iter().any(|(.., new)| self.program.supersedes(new, def)) {
                rivals.push((self.merit(def, call), def));
            }
        }
        rivals.sort_by(|a, b| b.0.cmp(&a.0));
        let is_sound = call.args.iter().all(|arg| self.argument_kind(arg) != ParamKind::Any);
        match &rivals[..] {
            [(merit, best), (next, other), ..] if merit == next && is_sound => Err(match precedence {
                Precedence::Imported if best.module != other.module => ambiguous(call.name, best, other),
                _ => {
                    let equals = rivals.iter().filter(|(other, _)| other == merit);
                    let error = CallError::Ambiguous { name: call.name.text.clone() }.at(call.span);
                    error.with_all(equals.filter_map(|(_, def)| self.definition(def)))
                }
            }),
            [(_, best), ..] => Ok(Arc::clone(best)),
            [] => Ok(accepted.iter().map(|(.., def)| def).max_by_key(|def| def.serial).unwrap_or(first).clone()),
        }
    }

    fn merit(&mut self, def: &Arc<Def>, call: &Call) -> Merit {
        let (params, order) = (self.program.param_types(def), arrangement(def, call).unwrap_or_default());
        let mut merit: Merit = (vec![], order.iter().all(Option::is_some), vec![], vec![]);
        for (param, arg) in params.iter().zip(order).filter_map(|(param, given)| Some((param, &call.args[given?]))) {
            merit.0.push(fit(&param.kind, &self.argument_kind(arg), def, call.caller));
            merit.2.push(!param.is_generic);
            merit.3.push(arg.value.map_or(0, |id| self.usual_literals(&param.ty, &self.ty(id), LITERAL_DEPTH)));
        }
        merit
    }

    fn usual_literals(&self, param: &Ty, arg: &Ty, depth: u32) -> usize {
        let (mut param, arg) = (param, self.leaf(&self.infer.shallow(arg)));
        while param.is_array() || param.is(&Head::Fixed) {
            param = &param.parts()[0];
        }
        match self.infer.class(&arg) {
            Some(Class::Float) => (*param == Ty::scalar(Scalar::F64)).into(),
            Some(_) => (*param == Ty::i64()).into(),
            None if depth == 0 => 0,
            None => param
                .parts()
                .iter()
                .zip(arg.parts())
                .map(|(param, arg)| self.usual_literals(param, arg, depth - 1))
                .sum(),
        }
    }

    /// The candidates that stay in the running, and whether they accept the call. The library's `#[added]` ones take only
    /// what the script's own refuse. If none accepts it, these are the ones whose error would be of most use.
    fn narrow_by_trial(&mut self, mut candidates: Vec<Ranked>, call: &Call) -> Result<(Vec<Ranked>, bool)> {
        // Among the library's unmarked functions the first argument alone decides, so only the best of them is tried.
        let mut has_unmarked = false;
        candidates.retain(|(.., def)| {
            def.module != ModuleId::LIBRARY || def.is_added() || !std::mem::replace(&mut has_unmarked, true)
        });
        let verdicts: Vec<Verdict> = candidates.iter().map(|(.., def)| self.try_call(def, call)).collect();
        let best = verdicts.iter().copied().min();
        if best == Some(Verdict::OtherTypes) && candidates.iter().filter(|one| is_own(one)).count() != 1 {
            let args: Vec<String> = call.args.iter().map(|arg| self.show_argument(arg)).collect();
            if let Some(ty) = args.first().filter(|_| candidates[0].2.is_hidden()) {
                return Err(CallError::Unsupported { ty: ty.clone() }.at(call.span));
            }
            let error = CallError::NoForm { name: call.name.text.clone(), args }.at(call.span);
            return Err(error.with_all(candidates.iter().filter_map(|(.., def)| self.definition(def))));
        }
        let mut verdicts = verdicts.into_iter();
        candidates.retain(|_| verdicts.next() == best);
        if candidates.iter().any(is_own) {
            candidates.retain(|(.., def)| !def.is_added());
        }
        Ok((candidates, best == Some(Verdict::Accepts)))
    }

    pub(super) fn accepts(&mut self, def: &Arc<Def>, call: &Call) -> bool {
        self.try_call(def, call) == Verdict::Accepts
    }

    fn try_call(&mut self, def: &Arc<Def>, call @ Call { args, span, .. }: &Call) -> Verdict {
        let (earlier, span) = (self.program.errors.len(), *span);
        self.undone(|checker| _ = checker.call_def(def, call));
        let is_about_a_type = |error: &Diagnostic| {
            let is_mismatch = error.facts().any(|facts| matches!(facts, TypeError::Mismatch { .. }));
            let is_out_of_bound = error.facts().any(|facts| matches!(facts, CallError::OutOfBound { .. }));
            is_mismatch && args.iter().any(|arg| error.span == Some(arg.span))
                || is_out_of_bound && error.span == Some(span)
        };
        let verdict = match &self.program.errors[earlier..] {
            [] => Verdict::Accepts,
            errors if errors.iter().any(is_about_a_type) => Verdict::OtherTypes,
            _ => Verdict::Misused,
        };
        self.retract_errors(earlier, &[span, def.signature_span()]);
        verdict
    }

    /// Runs `check`, and then puts the draft and what has been inferred back as they were.
    pub(super) fn undone(&mut self, check: impl FnOnce(&mut Self)) {
        let draft = &self.draft;
        let (nodes, edits, locals) = (draft.nodes.len(), draft.edits.len(), draft.locals.len());
        let (calls, obligations, imported) = (draft.calls.len(), draft.obligations.len(), self.imported.len());
        let closures = draft.closures.clone();
        let (flags, inferred) = ((draft.block_only, draft.reads_unknown, self.dependent), self.infer.mark());

        self.trials += 1;
        check(self);
        self.trials -= 1;

        let draft = &mut self.draft;
        for (id, node) in draft.edits.drain(edits..).rev() {
            draft.nodes[id.0 as usize] = node;
        }
        draft.nodes.truncate(nodes);
        draft.locals.truncate(locals);
        draft.calls.truncate(calls);
        draft.obligations.truncate(obligations);
        draft.closures = closures;
        (draft.block_only, draft.reads_unknown, self.dependent) = flags;
        self.imported.truncate(imported);
        self.infer.roll_back(inferred);
    }
}
