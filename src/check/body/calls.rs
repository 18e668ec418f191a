//! Calls: what the name means, and asking for the instance.

use super::Checker;
use super::arguments::Argument;
use super::constants::ConstValue;
use super::finish::{Obligation, PendingCall};
use super::named_arguments::arrangement;
use super::names::Binding;
use super::signature::{Coercion, Signature, bound_class, has_computed_result};
use crate::check::ConstArg;
use crate::check::errors::{CallError, Namespace};
use crate::check::infer::{Head, Ty};
use crate::check::modules::{Candidate, Def};
use crate::check::native::{HostOp, Native};
use crate::check::overloads::Caller;
use crate::check::tree::{CalleeId, ExprId, Kind, Operation};
use crate::diagnostic::{Diagnostic, OrBug, Span};
use crate::syntax::ast;
use std::sync::Arc;

const MAX_CONST_DEPTH: usize = 24;

/// A call whose arguments have been checked, as far as they can be without their parameters.
pub(super) struct Call<'a> {
    pub name: &'a ast::Name,
    pub generics: &'a [ast::TypeExpr],
    /// The `Ray` in `Ray::new()`.
    pub owner: Option<Ty>,
    pub args: Vec<Argument<'a>>,
    pub caller: Caller,
    pub span: Span,
}

impl Checker<'_> {
    pub(super) fn call(&mut self, path: &ast::Path, written: &[ast::Expr], method: bool, span: Span) -> ExprId {
        let (name, owner, args) = (&path.name, self.prefix_type(path), self.arguments(written, method));
        let call = Call { name, generics: &path.generics, owner, args, caller: Caller::Script, span };
        let receiver = call.args.first().and_then(|arg| arg.value).filter(|_| method);
        let mut found = receiver.map_or(vec![], |receiver| self.methods(receiver, &name.text));
        if !found.is_empty() {
            return self.call_one_of(found, &call);
        } else if path
            .as_bare()
            .and_then(|name| self.variable_type(&name.text))
            .is_some_and(|ty| ty.is(&Head::Function))
        {
            return self.call_value(path, &call);
        } else if let Some(variant) = self.variant_named(path, call.owner.as_ref()) {
            return self.positional(&variant, &call.args, span);
        }
        found = match call
            .owner
            .as_ref()
            .map(|owner| Ok(self.members(owner, &name.text)))
            .unwrap_or_else(|| self.lookup_path(path))
        {
            Ok(found) => found,
            Err(error) => return self.fail(error),
        };
        let nearest_struct = found.iter().find(|(_, def)| def.is_type()).map(|(precedence, _)| *precedence);
        found.retain(|(_, def)| def.function().is_some());
        let builds = match call.owner {
            Some(_) => found.is_empty(),
            None => {
                nearest_struct > found.first().map(|(precedence, _)| *precedence)
                    || self.scopes.generic(&name.text).is_some()
            }
        };
        if builds {
            let Some(constructor) = self.constructor(path, span) else { return self.poison(span) };
            self.positional(&constructor, &call.args, span)
        } else if path.as_bare().is_some() && self.calls_formatter(&found, &call) {
            self.message_call(&call)
        } else if found.is_empty() {
            let error = self.unknown_function(name, receiver);
            self.fail(error)
        } else {
            let assigning = self.with_assignments(&found, &call);
            self.call_one_of(found, assigning.as_ref().unwrap_or(&call))
        }
    }

    fn unknown_function(&mut self, name: &ast::Name, receiver: Option<ExprId>) -> Diagnostic {
        match receiver.map(|receiver| self.infer.behind_borrow(&self.ty(receiver))) {
            Some(owner) if !self.members(&owner, &name.text).is_empty() => {
                CallError::NoReceiver { ty: self.infer.show(&owner), name: name.text.clone() }.at(name.span)
            }
            Some(owner @ Ty::Of(Head::Struct(_), _)) if self.similar_member(&owner, name).is_some() => {
                self.no_member(&owner, name)
            }
            _ => self.unknown(Namespace::Function, name),
        }
    }

    fn call_value(&mut self, path: &ast::Path, call: &Call) -> ExprId {
        let function = self.path(path, path.name.span);
        let ty = self.ty(function);
        let Some((result, params)) = ty.parts().split_last() else { return self.poison(call.span) };
        if params.len() != call.args.len() {
            let (name, takes) = (path.name.text.clone(), vec![params.len()]);
            return self.fail(CallError::ArgumentCount { name, takes, found: call.args.len() }.at(call.span));
        }
        // The parameters of a function's type have no names.
        let args: Vec<Argument> = call.args.iter().map(|arg| self.unnamed(arg)).collect();
        let params: Vec<_> = params.iter().map(|ty| (ty.clone(), Coercion::None)).collect();
        let args = self.pass_all(&args, &params);
        self.add(Kind::CallValue(function, args), result.clone(), call.span)
    }

    pub(super) fn call_one_of(&mut self, functions: Vec<Candidate>, call: &Call) -> ExprId {
        match self.choose(functions, call) {
            Ok(def) => self.fused_reduction(&def, call).unwrap_or_else(|| self.call_def(&def, call)),
            Err(error) => self.fail(error),
        }
    }

    /// The context that shows the signature of `def`, unless it is private to the library.
    pub(super) fn definition(&self, def: &Def) -> Option<CallError> {
        let name = &def.item.name;
        if !name.span.in_library() {
            return Some(CallError::DefinedHere { span: name.span });
        } else if def.is_hidden() {
            return None;
        }
        let head = self.program.sources.text(name.span.to(def.signature_span()));
        Some(CallError::DeclaredAs {
            name: name.text.clone(),
            declaration: head
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ")
                .replace("( ", "(")
                .replace(", )", ")")
                .trim_end_matches(';')
                .into(),
        })
    }

    /// Shows the signature of `def` in the latest error, unless that is about a call inside its arguments.
    fn explain_call(&mut self, def: &Def, written: &[Argument]) {
        let mut error = self.program.errors.pop().or_bug("a call fails with no error");
        let has = |test: fn(&CallError) -> bool| error.facts().any(test);
        let is_explained = has(|facts| matches!(facts, CallError::DefinedHere { .. } | CallError::DeclaredAs { .. }));
        // NumPy's `sum(a, 0)` reads here as the overload that writes its result to the second argument.
        let is_axis = has(|facts| matches!(facts, CallError::NeedsMut { .. }))
            && matches!(written, [_, arg] if matches!(arg.kind(), Some(ast::ExprKind::Number(..))))
            && def.item.span.in_library()
            && self.program.lookup(def.module, def.name()).iter().any(|(_, other)| other.arity() == Some(1));
        if is_axis && !is_explained {
            error = error.with(CallError::NoAxis { name: def.name().clone() });
        }
        self.report(if is_explained { error } else { error.with_all(self.definition(def)) });
    }

    /// The values of a function's `const` arguments, where they are constant here.
    fn const_arguments(
        &mut self,
        def: &Def,
        function: &ast::Function,
        generics: &[Ty],
        args: &[Argument],
    ) -> Vec<ConstArg> {
        // Recursion on a `const` parameter may stop on a run-time condition, so deep calls are specialised as they run.
        let has_const = function.params.iter().any(|param| param.is_const);
        if def.is_kernel() || self.generic_depth > MAX_CONST_DEPTH || !has_const {
            return vec![];
        }
        let open = self.inside(def, generics, |checker| checker.signature(def, function, &[]));
        let mut values = Vec::new();
        for ((_, arg), (ty, _)) in
            function.params.iter().zip(args).zip(&open.params).filter(|((param, _), _)| param.is_const)
        {
            let found = arg.value.map_or(Ty::error(), |id| self.ty(id));
            let ty = self.infer.shallow(ty);
            let value = if ty.is_array() {
                self.constant_extents(arg, &found, &ty)
            } else {
                let ty = self.infer.behind_borrow(&ty);
                self.infer.unify(&ty, &found);
                match arg.written.filter(|_| self.infer.resolve(&ty).is_ok()) {
                    Some(written) if arg.is_default => {
                        self.inside(def, generics, |checker| checker.try_evaluate(written, &ty))
                    }
                    Some(written) => self.try_evaluate(written, &ty),
                    None => ConstValue::Unknown,
                }
            };
            values.push(value.to_arg());
        }
        if values.contains(&ConstArg::Unknown) { vec![] } else { values }
    }

    fn constant_extents(&mut self, arg: &Argument, found: &Ty, view: &Ty) -> ConstValue {
        if let Some(Binding::ConstParam { value, .. }) =
            arg.written.and_then(ast::Expr::bare_name).and_then(|name| self.scopes.get(&name.text))
            && found.is_array()
        {
            self.dependent |= matches!(value, ConstValue::Unknown);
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
        extents.map_or(ConstValue::Unknown, ConstValue::Extents)
    }

    pub(super) fn call_def(&mut self, def: &Arc<Def>, call: &Call) -> ExprId {
        let (function, span) = (def.function().or_bug("what is no function is called"), call.span);
        let order = match arrangement(def, call) {
            Ok(order) => order,
            Err(error) => return self.fail(error.with_all(self.definition(def))),
        };
        let errors = self.program.errors.len();
        let generics = self.generic_args(def, call.generics);
        if let Some(owner) = &call.owner {
            let own = self.owner_type(def, &generics);
            self.expect_pattern(&own, owner, call.name.span);
        }
        let argument = |(param, given): (usize, &Option<usize>)| match given {
            Some(number) => call.args[*number].clone(),
            None => self.default_argument(def, &generics, param),
        };
        let args = &Vec::from_iter(order.iter().enumerate().map(argument));
        let consts = self.const_arguments(def, function, &generics, args);
        let Signature { params, result } =
            self.inside(def, &generics, |checker| checker.signature(def, function, &consts));
        let values: Option<Vec<ExprId>> = args.iter().map(|arg| arg.value).collect();
        let values = values.filter(|_| call.caller.lifts(def));
        // An operator lends each element to a function that only reads it.
        let element = |(ty, _): &(Ty, Coercion)| match ty.is(&Head::Ref { writable: false }) {
            true if call.caller == Caller::Operator || def.is_method() => ty.parts()[0].clone(),
            _ => ty.clone(),
        };
        let elements: Vec<Ty> = values.iter().flat_map(|_| &params).map(element).collect();
        let depth = |ty: &Ty| if def.native.is_some() { 0 } else { self.fixed_depth(ty) };
        let param_depths: Vec<usize> = elements.iter().map(depth).collect();
        // A function that takes a whole array or a borrow is called as any other is.
        let values = values.filter(|_| !elements.iter().any(|ty| ty.is_array() || ty.is_borrow()));
        let lifted = values.map(|values| (self.lift(&values, &param_depths), values));
        let (mut values, mut ty, is_lifted) = match lifted.filter(|(lifted, _)| lifted.is_lifted()) {
            Some((lifted, values)) => {
                for ((leaf, param), value) in lifted.leaves.iter().zip(&elements).zip(&values) {
                    if !self.infer.unify(param, leaf) {
                        self.mismatch(self.span(*value), param, leaf, self.conversion(*value, param, leaf));
                    }
                }
                (values, lifted.around(result), true)
            }
            None => (self.pass_all(args, &params), result, false),
        };
        if has_computed_result(def) && self.program.errors.len() == errors {
            ty = self.inside(def, &generics, |checker| checker.signature(def, function, &consts)).result;
        }
        for (generic, ty) in def.item.generics.iter().zip(&generics) {
            if let (Some(bound), Some(class)) = (&generic.bound, bound_class(generic))
                && !self.infer.narrow(ty, class)
            {
                let (name, bound, found) = (def.name().clone(), bound.text.clone(), self.infer.show(ty));
                let name = (!def.is_hidden()).then_some(name);
                self.report(CallError::OutOfBound { name, bound, found }.at(span));
            }
        }
        if self.program.errors.len() > errors {
            self.explain_call(def, args);
            self.infer.unify(&Ty::Of(Head::Tuple, generics.into()), &Ty::error());
            return self.add(Kind::Scalar(0), ty, span);
        }
        if !self.dependent && self.infer.contains(&ty, &Head::Unknown) {
            return self.fail(CallError::ConstArgumentUnknown { name: def.name().clone() }.at(span));
        }
        let callee = CalleeId(self.draft.calls.len() as u32);
        let in_closure = !self.draft.closures.is_empty();
        self.draft.calls.push(PendingCall { def: def.clone(), generics, consts, span, in_closure, param_depths });
        let native = def.native;
        if let Some(Native::Block(_)) = native {
            self.note_block_only(span);
        } else if native == Some(Native::Host(HostOp::Exit)) {
            ty = Ty::never();
        }
        let first_local = self.draft.locals.len();
        let statements = self.in_written_order(call, &order, &mut values);
        let kind = match (native, is_lifted) {
            (Some(native), true) => Kind::Elementwise(Operation::Native(native), values),
            (None, true) => Kind::Elementwise(Operation::Call(callee), values),
            (Some(native), false) => Kind::Native(native, callee, values),
            (None, false) => Kind::Call(callee, values),
        };
        let id = self.add(kind, ty, span);
        self.defer(id, if native.is_some() { Obligation::Native } else { Obligation::Stored });
        if statements.is_empty() { id } else { self.add_block(statements, id, self.locals_since(first_local)) }
    }
}
