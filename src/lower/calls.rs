//! Calls, which are all inlined.

use super::value::{Scalars, Val};
use super::{InlinedCall, KernelError, Lowered, Lowering};
use crate::check::tree::{Body, ExprId, Extent, ExtentRule};
use crate::check::{ConstArg, Instance};
use crate::diagnostic::{CallStack, OrBug, Span, bug};
use crate::ir::{ExtentOf, SiteKind};
use crate::types::Type;
use crate::types::arithmetic::Compare;
use std::sync::Arc;

pub const MAX_CALL_DEPTH: usize = 1000;

/// The type of the value that a parameter of type `ty` stands for.
pub fn behind_borrow(ty: &Type) -> &Type {
    if let Type::Ref { target, .. } = ty { target } else { ty }
}

/// Names an extent of one of the parameters of `body`, which `declared` gives.
pub fn extent_of(body: &Body, extent: &Extent, declared: ExprId) -> ExtentOf {
    let param = body.local(body.header.params[extent.param].local);
    let axis = (param.ty.rank() > Some(1)).then_some(extent.axis);
    ExtentOf { function: body.name.clone(), param: param.name.clone(), axis, declared: body[declared].span }
}

/// `None` if any of the values is more than scalars.
fn scalars_of(values: &[Val]) -> Option<Scalars> {
    values.iter().try_fold(Scalars::new(), |mut all, value| {
        let Val::Scalars(scalars) = value else { return None };
        all.extend_from_slice(scalars);
        Some(all)
    })
}

impl Lowering<'_> {
    /// Lowers `inner` in a new frame, as something that `return` leaves.
    fn in_frame(&mut self, mut frame: InlinedCall, span: Span, inner: impl FnOnce(&mut Self) -> Lowered) -> Lowered {
        // A closure may call the function that it was given to: that is no recursion unless it goes on for ever.
        let since_closure =
            std::iter::once(&self.frame).chain(self.callers.iter().rev()).take_while(|caller| !caller.is_closure);
        let function = frame.body.name.clone();
        if !frame.is_closure && since_closure.into_iter().any(|caller| caller.body.serial == frame.body.serial) {
            return Err(self.error(span, KernelError::Recursion { function, kernel: self.kernel_name() }));
        } else if self.callers.len() >= MAX_CALL_DEPTH {
            return Err(self.error(span, KernelError::CallsTooDeep { function }));
        }
        frame.calls = match span.in_library() {
            true => self.frame.calls.clone(),
            false => Arc::new(CallStack::of(&[span]).within(&self.frame.calls)),
        };
        self.callers.push(std::mem::replace(&mut self.frame, frame));
        let result = self.with_exit(span, inner);
        self.frame = self.callers.pop().or_bug("an inlined call has no caller");
        result
    }

    /// Writes a value at byte `start` in the form of [`ConstArg::Plain`], if it is constant.
    fn write_constant(&self, value: &Val, ty: &Type, start: usize, bytes: &mut Vec<u8>) -> Option<()> {
        match value {
            Val::Bundle(parts) => parts
                .iter()
                .zip(ty.parts())
                .try_for_each(|(part, (ty, offset))| self.write_constant(part, ty, start + offset, bytes)),
            Val::View(view) => view.dimensions.iter().try_for_each(|dimension| {
                self.builder.graph.constant(dimension.extent).map(|extent| bytes.extend(extent.to_le_bytes()))
            }),
            _ => self.bytes_of(value, ty).map(|plain| bytes[start..][..plain.len()].copy_from_slice(&plain)),
        }
    }

    fn specialised(&mut self, instance: &Arc<Instance>, args: &[Val], span: Span) -> Lowered<Arc<Body>> {
        let body = instance.body().map_err(|error| error.at(self.user_span(span)))?;
        if !body.dependent {
            return Ok(body.clone());
        }
        let mut consts = Vec::new();
        for (param, arg) in body.header.params.iter().zip(args).filter(|(param, _)| param.is_const) {
            let local = body.local(param.local);
            let value = match arg {
                Val::View(view) => {
                    let extents = view
                        .dimensions
                        .iter()
                        .map(|dimension| Some(self.builder.graph.constant(dimension.extent)? as usize));
                    extents.collect::<Option<_>>().map(ConstArg::Extents)
                }
                _ => {
                    let mut bytes = vec![0; behind_borrow(&local.ty).size()];
                    self.write_constant(arg, behind_borrow(&local.ty), 0, &mut bytes)
                        .map(|()| ConstArg::Plain(bytes.into()))
                }
            };
            let (param, function) = (local.name.clone(), body.name.clone());
            consts.push(value.ok_or_else(|| self.error(span, KernelError::ConstArgumentVaries { param, function }))?);
        }
        match &mut self.context.checker {
            Some(checker) => Ok(checker.specialised(instance, consts)?.body()?.clone()),
            None => Err(self.error(span, KernelError::HostOnly { call: None })),
        }
    }

    pub(super) fn call(&mut self, instance: &Arc<Instance>, mut args: Vec<Val>, span: Span) -> Lowered {
        if instance.def.is_kernel() {
            // That a function of the library launches a kernel is nothing to its user.
            let error =
                if span.in_library() { KernelError::HostOnly { call: None } } else { KernelError::NestedLaunch };
            return Err(self.error(span, error));
        }
        if let Some(result) = self.call_with_slopes(instance, &args, span)? {
            return Ok(result);
        }
        for (arg, param) in args.iter_mut().zip(instance.body().iter().flat_map(|body| &body.header.params)) {
            if let (Val::View(view), true) = (&*arg, param.any_rank) {
                *arg = Val::View(self.flattened(view.clone()));
            }
        }
        let body = self.specialised(instance, &args, span)?;
        // Value numbering cannot merge branches, so the library marks functions whose calls are worth merging whole.
        let fast = self.frame.fast || body.fast;
        let manner = (fast, self.context.derivatives);
        let key = instance.def.has_attribute("pure").then(|| Some((body.serial, manner, scalars_of(&args)?))).flatten();
        let known = key.as_ref().and_then(|key| self.pure_results.get(key));
        if let Some(known) = known.filter(|known| known.iter().all(|value| self.builder.is_in_scope(*value))) {
            return Ok(Val::Scalars(known.clone()));
        }
        let result = self.in_frame(InlinedCall::new(&body, fast, self.user_span(span)), span, |this| {
            this.bind_parameters(&args, span)?;
            this.expr(body.root)
        })?;
        self.pure_results.extend(key.zip(scalars_of(std::slice::from_ref(&result))));
        Ok(result)
    }

    /// Binds the parameters and named extents of the current frame, and checks the other extents.
    pub(super) fn bind_parameters(&mut self, args: &[Val], span: Span) -> Lowered<()> {
        let body = self.frame.body.clone();
        body.header.params.iter().zip(args).try_for_each(|(param, arg)| self.bind(param.local, arg.clone(), span))?;
        for extent in &body.header.extents {
            let Val::View(view) = &args[extent.param] else { bug!("an argument with extents is no view") };
            let found = view.dimensions[extent.axis].extent;
            match extent.rule {
                ExtentRule::Binds(local) => self.bind(local, found.into(), span)?,
                ExtentRule::Equals(declared) => {
                    let wanted = self.scalar(declared)?;
                    let holds = self.builder.compare(Compare::Eq, found, wanted);
                    self.check(holds, span, SiteKind::Extent(extent_of(&body, extent, declared)), &[found, wanted])?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn call_value(&mut self, function: &Val, args: Vec<Val>, result: &Type, span: Span) -> Lowered {
        let value = match function {
            Val::Closure(value) => value,
            Val::AnyFunction => return self.any_value(result, span),
            _ => bug!("what is called is no function"),
        };
        let body = &value.body;
        let (Some(closure), Type::Function(types)) = (body.closure(value.id), &body[value.id].ty) else {
            bug!("a closure's value does not lead to a closure")
        };
        let frame = InlinedCall {
            is_closure: true,
            ..InlinedCall::new(body, self.frame.fast || body.fast, self.user_span(span))
        };
        self.in_frame(frame, span, |this| {
            closure
                .captures
                .iter()
                .zip(&value.captures)
                .try_for_each(|((local, _), capture)| this.bind(*local, capture.clone(), span))?;
            closure
                .params
                .iter()
                .zip(args)
                .zip(types.iter())
                .try_for_each(|((pattern, arg), ty)| this.bind_pattern(pattern, arg, ty, span))?;
            this.expr(closure.body)
        })
    }
}
