//! Calls, which are all inlined.

use super::value::Val;
use super::{Frame, Lowered, Lowering};
use crate::check::tree::{Body, ExtentRule};
use crate::check::{ConstArg, Instance};
use crate::diagnostic::Span;
use crate::types::Type;
use crate::types::arithmetic::Compare;
use std::sync::Arc;

const MAX_CALL_DEPTH: usize = 1000;

/// The type of the value that a parameter of type `ty` stands for.
pub fn behind_borrow(ty: &Type) -> &Type {
    if let Type::Ref { target, .. } = ty { target } else { ty }
}

impl Lowering<'_> {
    /// Lowers `inner` in a new frame, as something that `return` leaves.
    fn in_frame(&mut self, frame: Frame, span: Span, inner: impl FnOnce(&mut Self) -> Lowered) -> Lowered {
        // A closure may call the function that it was given to: that is no recursion unless it goes on for ever.
        let since_closure =
            std::iter::once(&self.frame).chain(self.callers.iter().rev()).take_while(|caller| !caller.is_closure);
        let name = &frame.body.name;
        if !frame.is_closure && since_closure.into_iter().any(|caller| caller.body.serial == frame.body.serial) {
            let error = self.error(span, format!("`{name}` calls itself, and kernel code may not recurse"));
            return Err(error.note(format!("it runs in the kernel `{}`", self.sites.name)).help("write a loop").into());
        } else if self.callers.len() >= MAX_CALL_DEPTH {
            return Err(self
                .error(
                    span,
                    format!("calls nest more than {MAX_CALL_DEPTH} deep at `{name}`, and kernel code may not recurse"),
                )
                .into());
        }
        self.callers.push(std::mem::replace(&mut self.frame, frame));
        let result = self.with_exit(span, inner);
        if let Some(caller) = self.callers.pop() {
            self.frame = caller;
        }
        result
    }

    /// Writes a value at byte `at` in the form of [`ConstArg::Plain`], if it is constant.
    fn write_constant(&self, value: &Val, ty: &Type, at: usize, bytes: &mut Vec<u8>) -> Option<()> {
        match value {
            Val::Bundle(parts) => parts
                .iter()
                .zip(ty.parts())
                .try_for_each(|(part, (ty, offset))| self.write_constant(part, ty, at + offset, bytes)),
            Val::View(view) => view.dimensions.iter().try_for_each(|dimension| {
                self.builder.graph.constant(dimension.extent).map(|extent| bytes.extend(extent.to_le_bytes()))
            }),
            _ => self.bytes_of(value, ty).map(|own| bytes[at..at + own.len()].copy_from_slice(&own)),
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
            consts.push(value.ok_or_else(|| {
                self.error(
                    span,
                    format!("in a kernel, the `const` argument `{}` of `{}` must be a constant", local.name, body.name),
                )
            })?);
        }
        Ok((self.context.specialise)(instance, consts)?.body()?.clone())
    }

    pub(super) fn call(&mut self, instance: &Arc<Instance>, mut args: Vec<Val>, span: Span) -> Lowered {
        if instance.def.is_kernel() {
            return Err(self
                .error(
                    span,
                    if span.in_library() {
                        "only host code can do this, and here it runs in a kernel"
                    } else {
                        "a kernel cannot launch a kernel"
                    },
                )
                .into());
        }
        for (arg, param) in args.iter_mut().zip(instance.body().iter().flat_map(|body| &body.header.params)) {
            if let (Val::View(view), true) = (&*arg, param.any_rank) {
                *arg = Val::View(self.flattened(view.clone()));
            }
        }
        let body = self.specialised(instance, &args, span)?;
        self.in_frame(Frame::new(&body, self.frame.fast || body.fast, self.user_span(span)), span, |own| {
            body.header
                .params
                .iter()
                .zip(&args)
                .try_for_each(|(param, arg)| own.bind(param.local, arg.clone(), span))?;
            for extent in &body.header.extents {
                let Val::View(view) = &args[extent.param] else { continue };
                let found = view.dimensions[extent.axis].extent;
                match extent.rule {
                    ExtentRule::Binds(local) => own.bind(local, found.into(), span)?,
                    ExtentRule::Equals(expected) => {
                        let expected = own.scalar(expected)?;
                        let holds = own.builder.compare(Compare::Eq, found, expected);
                        let name = &body.local(body.header.params[extent.param].local).name;
                        let text = format!(
                            "the extent of `{name}` along axis {} is {{}}, but `{}` needs {{}}",
                            extent.axis, body.name
                        );
                        own.check(holds, span, &text, &[found, expected])?;
                    }
                }
            }
            own.expr(body.root)
        })
    }

    pub(super) fn call_value(&mut self, function: &Val, args: Vec<Val>, result: &Type, span: Span) -> Lowered {
        let Val::Closure(value) = function else { return self.any_value(result, span) };
        let body = &value.body;
        let (Some(closure), Type::Function(types)) = (body.closure(value.id), &body[value.id].ty) else {
            return self.any_value(result, span);
        };
        let frame = Frame { is_closure: true, ..Frame::new(body, self.frame.fast || body.fast, self.user_span(span)) };
        self.in_frame(frame, span, |own| {
            closure
                .captures
                .iter()
                .zip(&value.captures)
                .try_for_each(|((local, _), capture)| own.bind(*local, capture.clone(), span))?;
            closure
                .params
                .iter()
                .zip(args)
                .zip(types.iter())
                .try_for_each(|((pattern, arg), ty)| own.bind_pattern(pattern, arg, ty, span))?;
            own.expr(closure.body)
        })
    }
}
