//! Calls of functions, kernels and closures.

use super::expressions::Outcome;
use crate::check::tree::{Body, CalleeId, ExprId, ExtentRule};
use crate::check::{ConstArg, Instance};
use crate::derive::DeriveError;
use crate::diagnostic::{Diagnostic, ErrorKind, Result, Span, bug};
use crate::interp::errors::{ConstantError, HostError, LaunchError};
use crate::interp::{Flow, Machine, Value};
use crate::ir::Fault;
use crate::lower::extent_of;
use crate::types::Type;
use std::sync::Arc;

const MAX_CALL_DEPTH: usize = 100_000;
const MAX_SLOTS: usize = 1 << 24;

/// An argument of `&[T; ..]` that no one stride covers, and the packed copy that stands in for it.
pub struct Gathered {
    pub param: usize,
    pub original: Value,
    copy: Value,
}

/// What is refused only once the arguments are known is a fault of the call at `span`.
pub fn fault_of_call(mut error: Diagnostic, span: Span) -> Diagnostic {
    if error.kind != ErrorKind::Refused || error.facts::<DeriveError>().next().is_some() {
        return error;
    }
    if let Some(cause) = error.span.replace(span).filter(|cause| *cause != span && !cause.in_library()) {
        error = error.with(LaunchError::ForTheseArguments { cause });
    }
    error.with_kind(ErrorKind::Fault)
}

#[inline(always)]
fn takes_arguments_as_they_are(body: &Body) -> bool {
    !body.dependent && body.header.space.is_none() && body.header.params.iter().all(|param| !param.any_rank)
}

impl Machine<'_> {
    #[inline(never)]
    pub fn call<T: Outcome>(&mut self, body: &Arc<Body>, callee: CalleeId, args: &[ExprId], span: Span) -> Flow<T> {
        let base = self.stack.len();
        let outcome = self.push_all(body, args).and_then(|()| {
            self.in_call(span, |machine| {
                // A recursive call holds its callee weakly, and taking hold of that costs as much as the rest of a call.
                if body.callees[callee.0 as usize].is_caller && takes_arguments_as_they_are(body) {
                    return machine.run_function(body, base, false);
                }
                machine.call_other(body, &body.instance(callee), base, args, span)
            })
        });
        // Scalars need no dropping, which is a call for each value.
        while self.stack.len() > base && matches!(self.stack.last(), Some(Value::Scalar(_))) {
            std::mem::forget(self.stack.pop());
        }
        self.stack.truncate(base);
        outcome.map_err(|stop| stop.at(span))
    }

    #[inline(never)]
    fn call_other<T: Outcome>(
        &mut self,
        body: &Body,
        callee: &Arc<Instance>,
        base: usize,
        args: &[ExprId],
        span: Span,
    ) -> Flow<T> {
        match callee.checked_body() {
            Some(callee) if takes_arguments_as_they_are(callee) && !self.tracer.has_levels() => {
                self.with_origin(span, |machine| machine.run_function(callee, base, true))
            }
            _ => self.invoke(callee, base, &|number| &body[args[number]].ty, span, &mut None).map(T::from_value),
        }
    }

    #[inline(always)]
    fn run_function<T: Outcome>(&mut self, body: &Arc<Body>, base: usize, may_compile: bool) -> Flow<T> {
        self.in_frame(base, body.locals.len(), |machine| {
            if !body.header.extents.is_empty() {
                machine.check_extents(body)?;
            }
            machine.returning(body, body.root, may_compile)
        })
    }

    #[inline(always)]
    fn push_all(&mut self, body: &Arc<Body>, args: &[ExprId]) -> Flow<()> {
        for arg in args {
            if self.is_plain_scalar(&body[*arg].ty) {
                let bits = self.small_scalar(body, *arg)?;
                self.stack.push(Value::Scalar(bits));
            } else {
                let value = self.value(body, *arg)?;
                self.stack.push(value);
            }
        }
        Ok(())
    }

    /// Runs `inside` in a frame of `slots` that starts at `base`.
    #[inline(always)]
    pub fn in_frame<T>(&mut self, base: usize, slots: usize, inside: impl FnOnce(&mut Self) -> Flow<T>) -> Flow<T> {
        if self.depth == MAX_CALL_DEPTH || base + slots > MAX_SLOTS {
            return Err(HostError::TooManyCalls { open: self.depth }.into());
        }
        self.step()?;
        self.depth += 1;
        if self.stack.len() < base + slots {
            self.stack.resize_with(base + slots, Value::default);
        }
        let outer_base = std::mem::replace(&mut self.base, base);
        let outcome = inside(self);
        self.depth -= 1;
        self.base = outer_base;
        outcome
    }

    /// Calls with the arguments that stand on the stack from `base`, which are the callee's first locals.
    /// It leaves in `specialised` what ran in place of a dependent instance.
    #[inline(never)]
    pub fn invoke<'t>(
        &mut self,
        instance: &Arc<Instance>,
        base: usize,
        type_of: &dyn Fn(usize) -> &'t Type,
        span: Span,
        specialised: &mut Option<Arc<Instance>>,
    ) -> Flow<Value> {
        if self.tracer.has_levels()
            && let Some(value) = self.with_origin(span, |machine| machine.call_by_rule(instance, base, span))?
        {
            return Ok(value);
        }
        let mut body = instance.body()?;
        let gathered =
            if body.header.params.iter().any(|param| param.any_rank) { self.flatten(body, base)? } else { vec![] };
        if body.dependent {
            let instance = self.specialise_call(instance, base, type_of).map_err(|error| fault_of_call(error, span))?;
            body = specialised.insert(instance).body()?;
        }
        let value = match &body.header.space {
            Some(space) => {
                self.with_origin(span, |machine| machine.launch(body, space, base, &gathered, span))?;
                Value::Unit
            }
            None => self.with_origin(span, |machine| machine.run_function(body, base, true))?,
        };
        for one in gathered.iter().filter(|one| body.locals[one.param].ty.is_writable()) {
            self.copy_back(&one.original, &one.copy, body.locals[one.param].ty.element())?;
        }
        Ok(value)
    }

    /// Gives each argument of a `&[T; ..]` rank 1.
    fn flatten(&mut self, body: &Body, base: usize) -> Result<Vec<Gathered>> {
        let mut gathered = Vec::new();
        for param in (0..body.header.params.len()).filter(|number| body.header.params[*number].any_rank) {
            if self.stack[base + param].view_layout().extents().len() == 1 {
                continue;
            }
            let mut view = self.stack[base + param].clone();
            if view.view_layout().flattened().is_none() {
                let copy = self.packed_copy(&view, body.locals[param].ty.element())?;
                gathered.push(Gathered { param, original: std::mem::replace(&mut view, copy.clone()), copy });
            }
            if let Some(flat) = view.view_layout().flattened() {
                self.stack[base + param] = view.with_layout(flat);
            }
        }
        Ok(gathered)
    }

    fn const_argument(&mut self, value: Value, ty: &Type) -> Result<ConstArg> {
        let (value, ty) = match (&value, ty) {
            (_, Type::Ref { writable: true, target }) if target.is_plain() => return Ok(ConstArg::Unknown),
            (Value::Ref(place), _) => (self.read(place, ty.element())?, ty.element()),
            _ => (value, ty),
        };
        Ok(match value.layout() {
            Some(layout) => ConstArg::Extents(layout.extents().to_vec()),
            None => {
                let (mut raw, mut bytes) = (vec![0; ty.size()], vec![0; ty.size()]);
                value.write_to(ty, &mut raw);
                ty.each_scalar(0, &mut |scalar, offset| {
                    scalar.write(scalar.read(&raw[offset..]), &mut bytes[offset..])
                });
                value.write_extents(&mut bytes);
                ConstArg::Plain(bytes.into())
            }
        })
    }

    fn specialise_call<'t>(
        &mut self,
        template: &Arc<Instance>,
        base: usize,
        type_of: &dyn Fn(usize) -> &'t Type,
    ) -> Result<Arc<Instance>> {
        let function = || template.def.name().clone();
        let program =
            self.host.as_ref().ok_or_else(|| ConstantError::ConstArgumentVaries { function: function() })?.program;
        let mut consts = Vec::new();
        for (number, _) in template.body()?.header.params.iter().enumerate().filter(|(_, param)| param.is_const) {
            let value = self.stack[base + number].clone();
            if self.tracer.has_levels() && value.layout().is_none() && self.tracer.varies(&value) {
                let param = template.body()?.locals[number].name.clone();
                return Err(self.refusal(DeriveError::ConstArgument { param, function: function() }));
            }
            consts.push(self.const_argument(value, type_of(number))?);
        }
        let instance =
            template.specialised(&consts).map_or_else(|| program.lock().specialised(template, consts), Ok)?;
        let body = instance.body()?;
        if body.dependent {
            return Err(HostError::StillDependent { function: function() }.into());
        }
        for (number, param) in body.header.params.iter().enumerate().filter(|(_, param)| !param.is_shared) {
            let (local, given) = (body.local(param.local), type_of(number));
            let is_borrow = matches!(local.ty, Type::View { .. } | Type::Ref { .. });
            if if is_borrow { local.ty.element() != given.element() } else { local.ty != *given } {
                let (param, wanted, given) = (local.name.clone(), local.ty.clone(), given.clone());
                return Err(HostError::ArgumentType { function: function(), param, wanted, given }.into());
            }
        }
        Ok(instance)
    }

    #[inline]
    pub fn check_extents(&mut self, body: &Arc<Body>) -> Flow<()> {
        for extent in &body.header.extents {
            let local = body.header.params[extent.param].local;
            let found = match self.slot(local) {
                Value::Bytes(shared_size) => crate::types::Scalar::I64.read(&shared_size[8 * extent.axis..]),
                view => view.view_layout().extents()[extent.axis] as u64,
            };
            match extent.rule {
                ExtentRule::Binds(name) => *self.slot(name) = Value::Scalar(found),
                ExtentRule::Equals(declared) => {
                    let (found, wanted) = (i128::from(found as i64), self.integer(body, declared)?);
                    if found != wanted {
                        return Err(Fault::Extent { of: extent_of(body, extent, declared), found, wanted }.into());
                    }
                }
            }
        }
        Ok(())
    }

    pub fn call_closure(&mut self, body: &Arc<Body>, function: ExprId, args: &[ExprId], span: Span) -> Flow<Value> {
        let (function, first) = (self.value(body, function)?, self.stack.len());
        let outcome = self.push_all(body, args).and_then(|()| self.run_closure(&function, first, span));
        self.stack.truncate(first);
        outcome
    }

    pub fn call_value(&mut self, function: &Value, args: &[Value], span: Span) -> Flow<Value> {
        let first = self.stack.len();
        self.stack.extend_from_slice(args);
        let outcome = self.run_closure(function, first, span);
        self.stack.truncate(first);
        outcome
    }

    /// Its arguments stand on the stack from `first`.
    #[inline]
    fn run_closure(&mut self, function: &Value, first: usize, span: Span) -> Flow<Value> {
        let Value::Closure(value) = function else { bug!("what is called is no function") };
        let (closure, Type::Function(types)) = (value.written(), &value.body[value.id].ty) else {
            bug!("a closure has another type")
        };
        self.in_frame(first + closure.params.len(), value.body.locals.len(), |machine| {
            for ((local, _), capture) in closure.captures.iter().zip(&value.captures) {
                *machine.slot(*local) = capture.clone();
            }
            for (number, (pattern, ty)) in closure.params.iter().zip(types.iter()).enumerate() {
                machine.bind(pattern, machine.stack[first + number].clone(), ty);
            }
            let run = |machine: &mut Self| machine.returning(&value.body, closure.body, true);
            machine.in_call(span, |machine| machine.with_origin(span, run))
        })
    }
}
