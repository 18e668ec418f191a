//! Calls of functions, kernels and closures.

use super::arrays::{layout_of, with_layout};
use super::{Flow, Machine, Value};
use crate::check::tree::{Body, CalleeId, ExprId, ExtentRule};
use crate::check::{ConstArg, Instance};
use crate::diagnostic::{Diagnostic, ErrorKind, Result, Span};
use crate::types::Type;
use std::sync::Arc;

const MAX_CALL_DEPTH: usize = 100_000;
const MAX_SLOTS: usize = 1 << 24;

/// An argument of `&[T; ..]` that no one stride covers, and the packed copy that stands in for it.
pub(super) struct Gathered {
    pub param: usize,
    pub original: Value,
    copy: Value,
}

/// What is refused only once the arguments are known is a fault of the call at `span`.
pub(super) fn fault_of_call(mut error: Diagnostic, span: Span) -> Diagnostic {
    if error.kind != ErrorKind::Refused {
        return error;
    }
    if let Some(cause) = error.span.replace(span).filter(|cause| *cause != span && !cause.in_library()) {
        let label = std::mem::take(&mut error.label);
        error = error.related(cause, label).label("for the arguments of this call");
    }
    error.with_kind(ErrorKind::Fault)
}

pub(super) fn is_writable(ty: &Type) -> bool {
    matches!(ty, Type::View { writable: true, .. } | Type::Ref { writable: true, .. })
}

impl Machine<'_> {
    pub(super) fn call(&mut self, body: &Arc<Body>, callee: CalleeId, args: &[ExprId], span: Span) -> Flow<Value> {
        let base = self.stack.len();
        let outcome = self.push_all(body, args).and_then(|()| {
            self.invoke(body.callee(callee), base, &|at| &body[args[at]].ty, span).map_err(|stop| stop.at(span))
        });
        self.stack.truncate(base);
        outcome
    }

    #[inline]
    fn push_all(&mut self, body: &Arc<Body>, args: &[ExprId]) -> Flow<()> {
        for arg in args {
            let value = self.value(body, *arg)?;
            self.stack.push(value);
        }
        Ok(())
    }

    /// Counts one more open call, with which all frames come to so many `slots`.
    #[inline]
    pub(super) fn open_call(&mut self, slots: usize) -> Flow<()> {
        if self.depth == MAX_CALL_DEPTH || slots > MAX_SLOTS {
            return Err(Diagnostic::fault(format!("recursion is too deep: {} calls are open", self.depth)).into());
        }
        self.step()?;
        self.depth += 1;
        Ok(())
    }

    /// Runs `inside` in a frame of `slots` that starts at `base`.
    #[inline]
    fn in_frame<T>(
        &mut self,
        base: usize,
        slots: usize,
        span: Span,
        inside: impl FnOnce(&mut Self) -> Flow<T>,
    ) -> Flow<T> {
        self.open_call(base + slots)?;
        self.stack.resize_with(base + slots, || Value::UNIT);
        let outer_origin = self.host.as_mut().filter(|_| !span.in_library());
        let outer_origin = outer_origin.map(|host| std::mem::replace(&mut host.session.origin, span));
        let outer_base = std::mem::replace(&mut self.base, base);
        let outcome = inside(self);
        self.depth -= 1;
        self.base = outer_base;
        if let (Some(host), Some(origin)) = (&mut self.host, outer_origin) {
            host.session.origin = origin;
        }
        outcome
    }

    /// Calls with the arguments that stand on the stack from `base`, which are the callee's first locals.
    pub(super) fn invoke<'t>(
        &mut self,
        instance: &Arc<Instance>,
        base: usize,
        type_of: &dyn Fn(usize) -> &'t Type,
        span: Span,
    ) -> Flow<Value> {
        self.invoke_noting(instance, base, type_of, span, &mut None)
    }

    /// The same. It leaves in `specialised` what ran in place of a dependent instance.
    #[inline]
    pub(super) fn invoke_noting<'t>(
        &mut self,
        instance: &Arc<Instance>,
        base: usize,
        type_of: &dyn Fn(usize) -> &'t Type,
        span: Span,
        specialised: &mut Option<Arc<Instance>>,
    ) -> Flow<Value> {
        let mut body = instance.body()?;
        let gathered =
            if body.header.params.iter().any(|param| param.any_rank) { self.flatten(body, base)? } else { vec![] };
        if body.dependent {
            let instance = self.specialise_call(instance, base, type_of).map_err(|error| fault_of_call(error, span))?;
            body = specialised.insert(instance).body()?;
        }
        let value = match &body.header.space {
            // The host needs only the locals of a kernel's header, which come before its indices.
            Some(space) => {
                let slots = space.axes.first().map_or(body.locals.len(), |(first, _)| first.0 as usize);
                self.in_frame(base, slots, span, |machine| {
                    machine.check_extents(body)?;
                    machine.launch(body, space, &gathered, span).map(|()| Value::UNIT)
                })?
            }
            None if let Some(routine) = self.routine_of(body) => {
                self.in_frame(base, body.header.params.len(), span, |machine| machine.enter(body, &routine))?
            }
            None => self.in_frame(base, body.locals.len(), span, |machine| {
                machine.check_extents(body)?;
                machine.returning(body, body.root)
            })?,
        };
        for one in gathered.iter().filter(|one| is_writable(&body.locals[one.param].ty)) {
            self.copy_back(&one.original, &one.copy)?;
        }
        Ok(value)
    }

    /// Gives each argument of a `&[T; ..]` rank 1.
    fn flatten(&mut self, body: &Body, base: usize) -> Result<Vec<Gathered>> {
        let mut gathered = Vec::new();
        for param in (0..body.header.params.len()).filter(|at| body.header.params[*at].any_rank) {
            if layout_of(&self.stack[base + param])?.extents().len() == 1 {
                continue;
            }
            let mut view = self.stack[base + param].clone();
            if layout_of(&view)?.flattened().is_none() {
                let copy = self.packed_copy(&view)?;
                gathered.push(Gathered { param, original: std::mem::replace(&mut view, copy.clone()), copy });
            }
            if let Some(flat) = layout_of(&view)?.flattened() {
                self.stack[base + param] = with_layout(&view, flat)?;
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
                ty.each_scalar(0, &mut |scalar, at| scalar.write(scalar.read(&raw[at..]), &mut bytes[at..]));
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
        let name = template.def.name();
        let Some(program) = self.host.as_ref().map(|host| host.program) else {
            return Err(Diagnostic::fault(format!("here the `const` arguments of `{name}` must be constants")));
        };
        let mut consts = Vec::new();
        for (at, _) in template.body()?.header.params.iter().enumerate().filter(|(_, param)| param.is_const) {
            consts.push(self.const_argument(self.stack[base + at].clone(), type_of(at))?);
        }
        let instance =
            template.specialised(&consts).map_or_else(|| program.lock().specialised(template, consts), Ok)?;
        let body = instance.body()?;
        if body.dependent {
            return Err(Diagnostic::fault(format!("a type in `{name}` depends on a value that is not constant")));
        }
        for (at, param) in body.header.params.iter().enumerate().filter(|(_, param)| !param.is_shared) {
            let (local, given) = (body.local(param.local), type_of(at));
            let is_borrow = matches!(local.ty, Type::View { .. } | Type::Ref { .. });
            if if is_borrow { local.ty.element() != given.element() } else { local.ty != *given } {
                let (param, wanted) = (&local.name, &local.ty);
                let message = format!("for these `const` values `{name}` takes `{param}` as `{wanted}`, not `{given}`");
                return Err(Diagnostic::fault(message));
            }
        }
        Ok(instance)
    }

    #[inline]
    fn check_extents(&mut self, body: &Arc<Body>) -> Flow<()> {
        for extent in &body.header.extents {
            let local = body.header.params[extent.param].local;
            let found = match self.slot(local) {
                Value::Bytes(shared_size) => crate::types::Scalar::I64.read(&shared_size[8 * extent.axis..]),
                view => layout_of(view)?.extents()[extent.axis] as u64,
            };
            match extent.rule {
                ExtentRule::Binds(name) => *self.slot(name) = Value::Scalar(found),
                ExtentRule::Equals(id) => match self.scalar(body, id)? {
                    wanted if wanted == found => {}
                    wanted => {
                        let (name, param, [found, wanted]) =
                            (&body.name, &body.local(local).name, [found, wanted].map(|n| n as i64));
                        let axis = if body.local(local).ty.rank() > Some(1) {
                            format!(" on axis {}", extent.axis)
                        } else {
                            String::new()
                        };
                        let error = Diagnostic::fault(format!(
                            "shape mismatch: `{param}` has extent {found}{axis}, and `{name}` needs {wanted}"
                        ));
                        let declared = body[id].span;
                        return Err(if declared.in_library() {
                            error
                        } else {
                            error.related(declared, format!("this is {wanted}"))
                        }
                        .into());
                    }
                },
            }
        }
        Ok(())
    }

    pub(super) fn call_closure(
        &mut self,
        body: &Arc<Body>,
        function: ExprId,
        args: &[ExprId],
        span: Span,
    ) -> Flow<Value> {
        let Value::Closure(value) = self.value(body, function)? else { return Ok(Value::UNIT) };
        let Some(closure) = value.body.closure(value.id) else { return Ok(Value::UNIT) };
        let first = self.stack.len();
        let outcome = self.push_all(body, args).and_then(|()| {
            self.in_frame(first + args.len(), value.body.locals.len(), span, |machine| {
                for ((local, _), capture) in closure.captures.iter().zip(&value.captures) {
                    *machine.slot(*local) = capture.clone();
                }
                for (at, (pattern, arg)) in closure.params.iter().zip(args).enumerate() {
                    machine.bind(pattern, machine.stack[first + at].clone(), &body[*arg].ty);
                }
                machine.returning(&value.body, closure.body)
            })
        });
        self.stack.truncate(first);
        outcome
    }
}
