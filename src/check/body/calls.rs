//! Calls: choosing among overloads, and asking for the instance.

use super::Checker;
use super::arguments::Argument;
use super::constants::Constness;
use super::finish::{Deferred, PendingCall};
use super::names::{Binding, ambiguous};
use super::signature::{Passing, Signature, bound_class};
use crate::check::ConstArg;
use crate::check::infer::{Head, Ty};
use crate::check::modules::{Def, Nearness, ParamKind};
use crate::check::native::Native;
use crate::check::tree::{CalleeId, ExprId, Kind, Operation};
use crate::diagnostic::{Diagnostic, Span, counted};
use crate::syntax::ast;
use std::sync::Arc;

const MAX_CONST_DEPTH: usize = 24;

/// How well a first parameter takes an argument of kind `given`; 0 if not at all.
fn fit(param: &ParamKind, given: &ParamKind, elementwise: bool) -> u8 {
    use ParamKind::*;
    match (param, given) {
        (Any, _) | (_, Any) | (AnyScalar, Scalar) => 1,
        (Array | View, Array | View) => 3,
        (View, Fixed) => 2,
        (Scalar | AnyScalar, Fixed | Array | View) => elementwise.into(),
        _ if param == given => 3,
        _ => 0,
    }
}

impl Checker<'_> {
    pub(super) fn call(&mut self, path: &ast::Path, written: &[ast::Expr], method: bool, span: Span) -> ExprId {
        if let Some(Binding::Local { id, level }) = path.as_bare().and_then(|name| self.scopes.get(&name.text))
            && *level == self.draft.level
            && self.infer.shallow(&self.local(*id).ty).is(&Head::Function)
        {
            return self.call_value(path, written, method, span);
        }
        let found = match self.program.lookup_path(self.module, path) {
            Ok(found) => found,
            Err(error) => return self.fail(error),
        };
        let nearest_struct = found.iter().find(|(_, def)| def.is_type()).map(|(near, _)| *near);
        let functions: Vec<_> = found.into_iter().filter(|(_, def)| def.function().is_some()).collect();
        if nearest_struct > functions.first().map(|(near, _)| *near) || self.scopes.generic(&path.name.text).is_some() {
            return self.positional_struct(path, written, span);
        }
        let is_builtin = path.as_bare().is_some_and(|name| matches!(&*name.text, "print" | "format" | "assert"));
        let arity_fits = |def: &Def| def.function().is_some_and(|function| function.params.len() == written.len());
        if is_builtin
            && (!functions.iter().any(|(_, def)| arity_fits(def))
                || matches!(written.first().map(|arg| &arg.kind), Some(ast::ExprKind::Str(_))))
        {
            return self.message_call(&path.name.text, written, span);
        }
        let args = self.arguments(written, method);
        match self.choose(path, &functions, &args, span) {
            Ok(def) => self.call_def(&def, path, args, span),
            Err(error) => self.fail(error),
        }
    }

    fn call_value(&mut self, path: &ast::Path, written: &[ast::Expr], method: bool, span: Span) -> ExprId {
        let function = self.path(path, path.name.span);
        let ty = self.ty(function);
        let Some((result, params)) = ty.parts().split_last() else { return self.poison(span) };
        if params.len() != written.len() {
            return self.fail_at(
                span,
                format!(
                    "`{}` takes {}, and this gives {}",
                    path.name.text,
                    counted(params.len(), "argument"),
                    written.len()
                ),
            );
        }
        let args = self.arguments(written, method);
        let params: Vec<_> = params.iter().map(|ty| (ty.clone(), Passing::AsTyped)).collect();
        let args = self.pass_all(args, &params);
        self.add(Kind::CallValue(function, args), result.clone(), span)
    }

    fn choose(
        &mut self,
        path: &ast::Path,
        all: &[(Nearness, Arc<Def>)],
        args: &[Argument],
        span: Span,
    ) -> Result<Arc<Def>, Diagnostic> {
        let name = &path.name;
        let arity = |def: &Def| def.function().map_or(0, |function| function.params.len());
        let candidates: Vec<_> = all.iter().filter(|(_, def)| arity(def) == args.len()).collect();
        match (&candidates[..], all.first()) {
            (_, None) => return Err(self.unknown("function", name)),
            ([(_, only)], _) => return Ok(only.clone()),
            ([], Some((_, nearest))) => {
                let mut counts: Vec<usize> = all.iter().map(|(_, def)| arity(def)).collect();
                counts.sort_unstable();
                counts.dedup();
                let last = counted(counts.pop().unwrap_or(0), "argument");
                let takes = counts.iter().map(|count| format!("{count} or ")).collect::<String>() + &last;
                let error =
                    Diagnostic::refusal(span, format!("`{}` takes {takes}, and this gives {}", name.text, args.len()));
                return Err(self.with_definition(error, nearest));
            }
            _ => {}
        }
        let first = args.first().map(|arg| arg.value.map(|id| self.ty(id)).unwrap_or(Ty::of(Head::Function, [])));
        let given = first.as_ref().map_or(ParamKind::Any, |ty| self.kind_of(ty));
        let rank = |(near, def): &&(Nearness, Arc<Def>)| {
            (fit(&self.program.first_param(def), &given, def.has_attribute("elementwise")), *near, def.clone())
        };
        let mut ranked: Vec<_> = candidates.iter().map(rank).filter(|(fit, ..)| *fit > 0).collect();
        ranked.sort_by_key(|(fit, near, _)| std::cmp::Reverse((*fit, *near)));
        match &ranked[..] {
            [(fit, Nearness::Imported, best), (other_fit, Nearness::Imported, other), ..]
                if fit == other_fit && given != ParamKind::Any =>
            {
                Err(ambiguous(name, best, other))
            }
            [(_, _, best), ..] => Ok(best.clone()),
            [] => {
                let shown = first.map(|ty| self.infer.show(&ty)).unwrap_or_default();
                Err(Diagnostic::refusal(span, format!("no `{}` takes `{shown}` as its first argument", name.text)))
            }
        }
    }

    /// Shows the signature of `def` in `error`.
    fn with_definition(&self, error: Diagnostic, def: &Def) -> Diagnostic {
        if !def.item.span.in_library() {
            return error.related(def.item.name.span, "defined here");
        }
        let text = self.program.sources.text(def.item.name.span.to(def.item.span));
        error.note(format!(
            "it is declared as `{}`",
            text.split(['{', '\n']).next().unwrap_or("").trim_end_matches([' ', ';'])
        ))
    }

    /// The values of a function's `const` arguments, where they are constant here.
    fn const_arguments(
        &mut self,
        def: &Def,
        function: &ast::Function,
        generics: &[Ty],
        args: &[Argument],
    ) -> Vec<ConstArg> {
        // Recursion on a `const` parameter may end only at run time, so from some depth on it is specialised then.
        if def.is_kernel()
            || self.generic_depth > MAX_CONST_DEPTH
            || !function.params.iter().any(|param| param.is_const)
        {
            return vec![];
        }
        let open = self.inside(def, generics, |checker| checker.signature(def, function, |_, _, _| Constness::Unknown));
        let mut values = Vec::new();
        for ((_, arg), (ty, _)) in
            function.params.iter().zip(args).zip(&open.params).filter(|((param, _), _)| param.is_const)
        {
            let found = arg.value.map_or(Ty::error(), |id| self.ty(id));
            let ty = self.infer.shallow(ty);
            let value = if ty.is_array() {
                self.constant_extents(arg, &found, &ty)
            } else {
                let ty = if let Some(Head::Ref { .. }) = ty.head() { ty.parts()[0].clone() } else { ty };
                self.infer.unify(&ty, &found);
                if self.infer.settle(&ty).is_ok() { self.try_evaluate(arg.written, &ty) } else { Constness::Unknown }
            };
            values.push(value.to_arg());
        }
        if values.contains(&ConstArg::Unknown) { vec![] } else { values }
    }

    fn constant_extents(&mut self, arg: &Argument, found: &Ty, view: &Ty) -> Constness {
        if let Some(Binding::ConstParam { value, .. }) =
            arg.written.bare_name().and_then(|name| self.scopes.get(&name.text))
            && found.is_array()
        {
            self.dependent |= matches!(value, Constness::Unknown);
            return value.clone();
        }
        let mut level = found.clone();
        let next_extent = |_| {
            let extent = level.is(&Head::Fixed).then(|| self.infer.number(&level.parts()[1]))??;
            level = self.infer.shallow(&level.parts()[0]);
            Some(extent)
        };
        let extents: Option<Vec<usize>> =
            (0..self.infer.number(&view.parts()[1]).unwrap_or(1)).map(next_extent).collect();
        extents.map_or(Constness::Unknown, Constness::Extents)
    }

    fn call_def(&mut self, def: &Arc<Def>, path: &ast::Path, args: Vec<Argument>, span: Span) -> ExprId {
        let Some(function) = def.function() else { return self.poison(span) };
        let errors = self.program.errors.len();
        let generics = self.generic_args(def, &path.generics);
        let consts = self.const_arguments(def, function, &generics, &args);
        let Signature { params, result } = self.inside(def, &generics, |checker| {
            checker.signature(def, function, |checker, number, ty| checker.given(consts.get(number), ty))
        });
        let values: Option<Vec<ExprId>> = args.iter().map(|arg| arg.value).collect();
        let lifted = values.filter(|_| def.has_attribute("elementwise")).map(|values| (self.lift(&values), values));
        let (args, ty, is_lifted) = match lifted.filter(|(lifted, _)| lifted.is_lifted()) {
            Some((lifted, values)) => {
                for ((leaf, (param, _)), value) in lifted.leaves.iter().zip(&params).zip(&values) {
                    if !self.infer.unify(param, leaf) {
                        self.mismatch(self.span(*value), param, leaf);
                    }
                }
                (values, lifted.around(result), true)
            }
            None => (self.pass_all(args, &params), result, false),
        };
        for (generic, ty) in def.item.generics.iter().zip(&generics) {
            if let (Some(bound), Some(class)) = (&generic.bound, bound_class(generic))
                && !self.infer.narrow(ty, class)
            {
                let wanted = bound.text.to_lowercase();
                self.refuse(span, format!("`{}` takes {wanted}s, not `{}`", def.name(), self.infer.show(ty)));
            }
        }
        if self.program.errors.len() > errors {
            let last = self
                .program
                .errors
                .pop()
                .map(|error| if error.related.is_empty() { self.with_definition(error, def) } else { error });
            self.program.errors.extend(last);
            self.infer.unify(&Ty::Of(Head::Tuple, generics.into()), &Ty::error());
            return self.add(Kind::Scalar(0), ty, span);
        }
        if !self.dependent && self.infer.any(&ty, &|part| part.is(&Head::Unknown)) {
            return self.fail_at(
                span,
                format!(
                    "the type of this depends on `const` arguments of `{}`, which must be constants here",
                    def.name()
                ),
            );
        }
        let callee = CalleeId(self.draft.calls.len() as u32);
        self.draft.calls.push(PendingCall {
            def: def.clone(),
            generics,
            consts,
            span,
            in_closure: !self.draft.closures.is_empty(),
        });
        let native = def.native();
        if let Some(Native::Block(_)) = native {
            self.note_block_only(span);
        }
        let kind = match (native, is_lifted) {
            (Some(native), true) => Kind::Elementwise(Operation::Native(native), args),
            (None, true) => Kind::Elementwise(Operation::Call(callee), args),
            (Some(native), false) => Kind::Native(native, callee, args),
            (None, false) => Kind::Call(callee, args),
        };
        let id = self.add(kind, ty, span);
        self.defer(id, if native.is_some() { Deferred::Native } else { Deferred::Stored });
        id
    }
}
