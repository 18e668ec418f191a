//! The application's launches of kernels that take only scalars and views, and whose headers hold only arithmetic.
//!
//! They need no [`Machine`](super::Machine), which costs as much to set up as all the rest of a warm launch. Anything
//! else, and any arguments that do not fit, are left to a machine, which words the error.

use super::application::with_spare_arguments;
use super::calls::is_writable;
use super::expressions::{arithmetic, scalar_type};
use super::launch::submit;
use crate::check::tree::{Body, ExprId, ExtentRule, Kind, LocalId, Space};
use crate::check::{Instance, Program};
use crate::diagnostic::Result;
use crate::lower::{self, Operand};
use crate::runtime::{Arguments, Array, Claim, Session};
use crate::types::{Type, cast};
use parking_lot::Mutex;

/// The most parameters and named extents.
const MAX_LOCALS: usize = 32;
const MAX_DEPTH: u32 = 8;

/// An argument of its parameter's own type.
#[derive(Clone, Copy)]
pub enum Passed<'a> {
    Scalar(u64),
    View(&'a Array),
}

/// The values of a kernel's parameters and named extents.
struct Header<'b> {
    body: &'b Body,
    numbers: [u64; MAX_LOCALS],
    /// A bit for each of `numbers` that has been set.
    known: u32,
}

impl Header<'_> {
    fn set(&mut self, local: LocalId, bits: u64) -> Option<()> {
        *self.numbers.get_mut(local.0 as usize)? = bits;
        self.known |= 1 << local.0;
        Some(())
    }

    #[inline(always)]
    fn number(&self, id: ExprId, depth: u32) -> Option<u64> {
        match self.body[id].kind {
            Kind::Scalar(bits) => Some(bits),
            Kind::Local(LocalId(at)) => self.numbers.get(at as usize).copied().filter(|_| self.known >> at & 1 == 1),
            _ => self.computed(id, depth.checked_sub(1)?),
        }
    }

    #[inline(never)]
    fn computed(&self, id: ExprId, depth: u32) -> Option<u64> {
        let expr = &self.body[id];
        let ty = expr.ty.scalar()?;
        match expr.kind {
            Kind::Cast(from) => Some(cast(scalar_type(&self.body[from].ty), ty, self.number(from, depth)?)),
            Kind::Binary(op, a, b) => {
                arithmetic(op, ty, self.number(a, depth)?, self.number(b, depth)?, expr.span).ok()
            }
            _ => None,
        }
    }
}

#[inline]
fn fill<'a>(
    arguments: &mut Arguments,
    body: &Body,
    space: &Space,
    passed: impl Fn(usize) -> Option<Passed<'a>>,
) -> Option<()> {
    let mut header = Header { body, numbers: [0; MAX_LOCALS], known: 0 };
    arguments.identify(&[body.serial]);
    for (at, param) in body.header.params.iter().enumerate() {
        match (passed(at)?, &body.local(param.local).ty) {
            (Passed::Scalar(bits), ty @ Type::Scalar(_)) => {
                header.set(param.local, bits)?;
                let add = if param.is_const { Arguments::constant } else { Arguments::scalars };
                add(arguments, ty, &bits.to_le_bytes());
            }
            (Passed::View(array), ty @ Type::View { rank, .. }) if array.layout().extents().len() == *rank => {
                arguments.claim(Claim::of(array, is_writable(ty), at));
                arguments.array(array, is_writable(ty), param.is_const);
            }
            _ => return None,
        }
    }
    for extent in &body.header.extents {
        let Passed::View(array) = passed(extent.param)? else { return None };
        let found = *array.layout().extents().get(extent.axis)? as u64;
        match extent.rule {
            ExtentRule::Binds(name) => header.set(name, found)?,
            ExtentRule::Equals(id) => (header.number(id, MAX_DEPTH)? == found).then_some(())?,
        }
    }
    let mut points = 1i64;
    for (_, range) in &space.axes {
        let bound =
            |id: Option<ExprId>, default| Some(id.map_or(Some(default), |id| header.number(id, MAX_DEPTH))? as i64);
        let inputs =
            lower::axis_inputs(bound(range.start, 0)?, bound(range.end, 0)?, range.inclusive, bound(range.step, 1)?)?;
        points = points.checked_mul(inputs[2] as i64)?;
        arguments.axis(inputs);
    }
    arguments.conflict().is_none().then_some(())
}

/// Launches on the session's stream, with what `passed` gives for each parameter's number. `None` if nothing has been
/// done, because this takes a machine.
#[inline]
pub fn launch_directly<'a>(
    session: &mut Session,
    program: &Mutex<Program>,
    instance: &Instance,
    passed: impl Fn(usize) -> Option<Passed<'a>>,
) -> Option<Result<()>> {
    let (body, span) = (instance.body().ok().filter(|body| !body.dependent)?, instance.def.item.name.span);
    let space = body.header.space.as_ref()?;
    with_spare_arguments(|arguments| {
        fill(arguments, body, space, passed)?;
        if !span.in_library() {
            session.origin = span;
        }
        let lower = |operands: &[Operand], context: lower::Context| lower::kernel(body, operands, context);
        Some(submit(session, program, arguments, span, lower).map_err(|error| error.at(span)))
    })
}
