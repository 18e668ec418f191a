//! Launches: host values as a kernel's arguments.

use super::calls::{Gathered, fault_of_call, is_writable};
use super::places::Place;
use super::value::Closure;
use super::{Flow, Machine, Value};
use crate::check::tree::{Body, ExprId, Kind, Operation, Space};
use crate::check::{Instance, Program};
use crate::diagnostic::{Diagnostic, Result, Span, with_stack};
use crate::ir::Kernel;
use crate::lower::{self, MAX_INPUT_SCALARS, Operand};
use crate::runtime::{Arguments, Array, Claim, Layout, Session};
use crate::types::Type;
use parking_lot::Mutex;
use std::sync::Arc;

/// How one argument, and all that is inside it, is lent.
#[derive(Clone, Copy, Default)]
pub(super) struct Lending {
    param: usize,
    is_const: bool,
    writes: bool,
}

/// Host storage that a kernel writes through a copy on the device.
pub(super) enum Staged {
    View(Value, Array),
    Variable(Place, Type, Array),
}

fn claim_view(arguments: &mut Arguments, view: &Value, writes: bool, param: usize) {
    match view {
        Value::Array(array) => arguments.claim(Claim::of(array, writes, param)),
        Value::Window(window) => arguments.claim(window.place.claim(window.layout, writes, param)),
        _ => {}
    }
}

/// What settles a closure's code. Each use of one named function is the same closure, wherever it is written.
fn identity(closure: &Closure) -> [u64; 2] {
    let body = &closure.body;
    match body.closure(closure.id).filter(|written| written.forwards).map(|written| &body[written.body].kind) {
        Some(Kind::Call(callee, _) | Kind::Native(_, callee, _) | Kind::Elementwise(Operation::Call(callee), _)) => {
            [body.callee(*callee).serial, 0]
        }
        _ => [body.serial, closure.id.0.into()],
    }
}

#[cold]
fn sharing_fault(body: &Body, (written, other): (usize, usize)) -> Diagnostic {
    let [name, written_name, other_name] = [&body.name, &body.locals[written].name, &body.locals[other].name];
    let message = if written == other {
        format!("the kernel `{name}` writes to `{written_name}`, and two of its fields overlap")
    } else {
        format!("the kernel `{name}` writes to `{written_name}`, which overlaps `{other_name}`")
    };
    Diagnostic::fault(message).help("a writable argument may share no element with another argument or a capture")
}

/// Launches on the current device. `lower` makes the kernel if this variant is new.
#[inline]
pub(super) fn submit(
    session: &mut Session,
    program: &Mutex<Program>,
    arguments: &mut Arguments,
    span: Span,
    lower: impl Fn(&[Operand], lower::Context) -> Result<Kernel>,
) -> Result<()> {
    let device = session.device()?.clone();
    let outcome = session.launch(&device, arguments, &mut |arguments| {
        let specialise = &mut |template: &Arc<Instance>, consts| program.lock().specialised(template, consts);
        with_stack(|| lower(&arguments.operands(), lower::Context { approximate: !device.is_host(), specialise }))
    });
    outcome.map_err(|error| fault_of_call(error, span))
}

impl Machine<'_> {
    /// Lends the machine's own [`Arguments`], so that a warm launch allocates nothing.
    #[inline]
    pub(super) fn with_arguments<T>(&mut self, inside: impl FnOnce(&mut Self, &mut Arguments) -> T) -> T {
        let mut arguments = self.spare_arguments.take().unwrap_or_default();
        let outcome = inside(self, &mut arguments);
        arguments.clear();
        self.spare_arguments = Some(arguments);
        outcome
    }

    /// Launches a kernel whose header's locals are in the current frame.
    pub(super) fn launch(&mut self, body: &Arc<Body>, space: &Space, gathered: &[Gathered], span: Span) -> Flow<()> {
        let mut staged = Vec::new();
        self.with_arguments(|machine, arguments| -> Flow<()> {
            arguments.identify(&[body.serial]);
            for (at, param) in body.header.params.iter().enumerate() {
                // A range may read a parameter, so it goes back in its slot.
                let (value, ty) =
                    (std::mem::replace(machine.slot(param.local), Value::UNIT), &body.local(param.local).ty);
                if param.is_shared {
                    arguments.shared(&super::natives::shape_of(&value)?);
                } else {
                    let lending = Lending { param: at, is_const: param.is_const, writes: is_writable(ty) };
                    machine.lend(arguments, &value, ty, lending, &mut staged)?;
                }
                *machine.slot(param.local) = value;
            }
            for one in gathered {
                claim_view(arguments, &one.original, is_writable(&body.locals[one.param].ty), one.param);
            }
            if let Some(params) = arguments.conflict() {
                return Err(sharing_fault(body, params).into());
            }
            machine.axes(arguments, body, space)?;
            let lower = |operands: &[Operand], context: lower::Context| lower::kernel(body, operands, context);
            Ok(machine.submit(arguments, span, lower)?)
        })?;
        Ok(staged.into_iter().try_for_each(|one| self.unstage(one))?)
    }

    fn axes(&mut self, arguments: &mut Arguments, body: &Arc<Body>, space: &Space) -> Flow<()> {
        let mut points = 1u128;
        for (index, range) in &space.axes {
            let mut bound = |id: Option<ExprId>, default| id.map_or(Ok(default), |id| self.scalar(body, id));
            let [start, end, step] =
                [bound(range.start, 0)?, bound(range.end, 0)?, bound(range.step, 1)?].map(|n| n as i64);
            let Some(inputs) = lower::axis_inputs(start, end, range.inclusive, step) else {
                let problem = if step == 0 { "has a step of zero" } else { "is too long" };
                let (index, name) = (&body.local(*index).name, &body.name);
                return Err(
                    Diagnostic::fault(format!("the range of `{index}` in the kernel `{name}` {problem}")).into()
                );
            };
            points = points.saturating_mul(inputs[2].into());
            arguments.axis(inputs);
        }
        if points > i64::MAX as u128 {
            return Err(Diagnostic::fault(format!(
                "the kernel `{}` has more points than an `i64` can count",
                body.name
            ))
            .into());
        }
        Ok(())
    }

    pub(super) fn submit(
        &mut self,
        arguments: &mut Arguments,
        span: Span,
        lower: impl Fn(&[Operand], lower::Context) -> Result<Kernel>,
    ) -> Result<()> {
        let host = self.host()?;
        submit(&mut host.session, host.program, arguments, span, lower)
    }

    pub(super) fn lend(
        &mut self,
        arguments: &mut Arguments,
        value: &Value,
        ty: &Type,
        lending: Lending,
        staged: &mut Vec<Staged>,
    ) -> Result<()> {
        let Lending { param, is_const, writes } = lending;
        match value {
            Value::Array(array) => {
                claim_view(arguments, value, writes, param);
                arguments.array(array, writes, is_const);
            }
            Value::Window(window) => {
                claim_view(arguments, value, writes, param);
                let copy = self.stage(window.layout, &window.gather())?;
                arguments.array(&copy, writes, is_const);
                staged.extend(writes.then(|| Staged::View(value.clone(), copy)));
            }
            Value::Ref(place) => return self.lend_place(arguments, place, ty.element(), lending, staged),
            Value::Parts(parts) => {
                arguments.group(Operand::Bundle(vec![]), parts.len());
                for (part, (ty, _)) in parts.iter().zip(ty.parts()) {
                    self.lend(arguments, part, ty, lending, staged)?;
                }
            }
            Value::Closure(closure) => {
                let (body, id) = (&closure.body, closure.id);
                arguments.group(Operand::Closure { body: body.clone(), id, captures: vec![] }, closure.captures.len());
                arguments.identify(&identity(closure));
                let inner = body.closure(id).into_iter().flat_map(|written| &written.captures);
                for (capture, (local, _)) in closure.captures.iter().zip(inner) {
                    let lending = Lending { param, ..Lending::default() };
                    with_stack(|| self.lend(arguments, capture, &body.local(*local).ty, lending, staged))?;
                }
            }
            Value::Str(text) => arguments.text(text),
            Value::Scalar(_) | Value::Bytes(_) if is_const => {
                value.with_bytes(ty, |bytes| arguments.constant(ty, bytes))
            }
            Value::Bytes(bytes) if ty.scalar_count() > MAX_INPUT_SCALARS => {
                arguments.array(&self.stage(Layout::single(0, bytes.len()), bytes)?, false, false);
            }
            Value::Scalar(_) | Value::Bytes(_) => value.with_bytes(ty, |bytes| arguments.scalars(ty, bytes)),
            Value::Cell(_) | Value::Device(_) | Value::Stream(_) | Value::Team(_) | Value::Region(_) => {
                return Err(Diagnostic::fault(format!("a kernel cannot take `{ty}`, which is for host code")));
            }
        }
        Ok(())
    }

    fn lend_place(
        &mut self,
        arguments: &mut Arguments,
        place: &Place,
        ty: &Type,
        lending: Lending,
        staged: &mut Vec<Staged>,
    ) -> Result<()> {
        let Lending { param, is_const, writes } = lending;
        if let Some(element) = place.on_device(ty).transpose()? {
            arguments.claim(Claim::of(&element, writes, param));
            if writes || !is_const {
                arguments.array(&element, writes, false);
                return Ok(());
            }
        } else if ty.is_plain() {
            arguments.claim(place.claim(place.layout(ty), writes, param));
        }
        let value = self.read(place, ty)?;
        if !writes || !ty.is_plain() {
            return self.lend(arguments, &value, ty, lending, staged);
        }
        let copy = value.with_bytes(ty, |bytes| self.stage(Layout::single(0, bytes.len()), bytes))?;
        arguments.array(&copy, true, false);
        staged.push(Staged::Variable(place.clone(), ty.clone(), copy));
        Ok(())
    }

    fn unstage(&mut self, staged: Staged) -> Result<()> {
        match staged {
            Staged::View(view, copy) => self.copy_back(&view, &Value::Array(Arc::new(copy))),
            Staged::Variable(place, ty, copy) => {
                let value = self.session()?.with_bytes(&copy, |_, bytes| Ok(Value::plain(&ty, bytes)))?;
                self.write(place, &ty, value)
            }
        }
    }
}
