//! Launches. Scripts and Rust lend their arguments in the same way, and run the same plan of the kernel's header.

mod fusion;
mod lending;

pub use lending::Passed;

use super::errors::LaunchError;
use super::eval::calls::{Gathered, fault_of_call};
use super::{Flow, Machine, with_caches};
use crate::check::tree::{Body, Space};
use crate::check::{Instance, Program};
use crate::diagnostic::{Result, Span, with_stack};
use crate::ir::Kernel;
use crate::lower::{self, LaunchPlan, Operand};
use crate::runtime::{Arguments, Session};
use crate::types::trip_count;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_PLANS: usize = 1024;

/// What one launch leaves for the next, so that a warm one allocates nothing.
#[derive(Default)]
pub struct Launcher {
    arguments: Arguments,
    /// The start, end and step of each range of the space.
    bounds: Vec<u64>,
    /// By the key of the arguments. `None` for a header that only the interpreter can evaluate.
    plans: FxHashMap<Box<[u64]>, Option<LaunchPlan>>,
}

impl Launcher {
    /// Checks the extents of the arguments, and evaluates the ranges. False if that takes the interpreter.
    #[inline]
    fn find_bounds(&mut self, body: &Arc<Body>) -> bool {
        let Launcher { arguments, bounds, plans } = self;
        bounds.clear();
        let mut run =
            |plan: &Option<LaunchPlan>| plan.as_ref().is_some_and(|it| it.add_bounds(arguments.inputs(), bounds));
        if let Some(plan) = plans.get(arguments.key()) {
            return run(plan);
        } else if plans.len() == MAX_PLANS {
            plans.clear();
        }
        let plan = with_stack(|| LaunchPlan::new(body, &arguments.operands()));
        run(plans.entry(arguments.key().into()).or_insert(plan))
    }
}

/// Completes the arguments of a kernel, once they have been lent and its bounds have been found.
#[inline]
fn add_space(
    session: &Session,
    Launcher { arguments, bounds, .. }: &mut Launcher,
    body: &Body,
    space: &Space,
) -> Result<()> {
    let (kernel, name_of) = (|| body.name.clone(), |param: usize| body.locals[param].name.clone());
    if let Some((written, other)) = arguments.conflict() {
        let other = (other != written).then(|| name_of(other));
        return Err(LaunchError::Overlap { kernel: kernel(), written: name_of(written), other }.into());
    }
    let (mut points, mut longest) = (1u128, 0);
    for ((index, range), &[start, end, step]) in space.axes.iter().zip(bounds.as_chunks().0) {
        let signed = |bits: u64| i128::from(bits as i64);
        let count = trip_count(signed(start), signed(end), range.inclusive, signed(step));
        let count =
            count.ok_or_else(|| LaunchError::ZeroStep { kernel: kernel(), index: body.local(*index).name.clone() })?;
        (points, longest) = (points.saturating_mul(count), count.max(longest));
        arguments.axis([start, step, count as u64]);
    }
    if points.max(longest) > i64::MAX as u128 {
        return Err(LaunchError::TooManyPoints { kernel: kernel() }.into());
    }
    if session.runtime.profiler.is_on() && !body.span.in_library() {
        arguments.kernel = Some((kernel(), body.span));
    }
    Ok(())
}

/// Launches on the current device. `lower` makes the kernel if this variant is new.
#[inline]
fn submit(
    session: &mut Session,
    program: &Mutex<Program>,
    arguments: &mut Arguments,
    span: Span,
    lower: impl Fn(&[Operand], lower::Context) -> Result<Kernel>,
) -> Result<()> {
    let device = session.device()?.clone();
    let outcome = session.launch(&device, arguments, &mut |arguments, cancel| {
        with_stack(|| lower(&arguments.operands(), lower::Context::new(!device.is_host(), &mut { program }, cancel)))
    });
    outcome.map_err(|error| fault_of_call(error, span))
}

/// Launches from Rust with no [`Machine`], which costs as much to set up as the rest of a warm launch. `passed` gives
/// the argument of each number. `None` if nothing has been done, because this launch does take a machine.
#[inline]
pub fn launch_directly<'a>(
    session: &mut Session,
    program: &Mutex<Program>,
    instance: &Instance,
    passed: impl Fn(usize) -> Option<Passed<'a>>,
) -> Option<Result<()>> {
    let (body, span) = (instance.body().ok().filter(|body| !body.dependent)?, instance.def.item.name.span);
    let space = body.header.space.as_ref()?;
    let mut launch = |launcher: &mut Launcher| {
        launcher.arguments.identify(&[body.serial]);
        (0..body.header.params.len())
            .try_for_each(|number| passed(number)?.lend(&mut launcher.arguments, body, number))?;
        launcher.find_bounds(body).then_some(())?;
        if !span.in_library() {
            session.origin = span;
        }
        let lower = |operands: &[Operand], context: lower::Context| lower::kernel(body, operands, context);
        Some(
            add_space(session, launcher, body, space)
                .and_then(|()| submit(session, program, &mut launcher.arguments, span, lower)),
        )
    };
    let outcome = with_caches(|caches| {
        let launcher = caches.launcher.get_or_insert_default();
        let outcome = launch(launcher);
        launcher.arguments.clear();
        outcome
    });
    outcome.map(|launched| launched.map_err(|error| error.at(span)))
}

impl Machine<'_> {
    #[inline]
    fn with_launcher<T>(&mut self, inside: impl FnOnce(&mut Self, &mut Launcher) -> T) -> T {
        let mut launcher = self.caches.launcher.take().unwrap_or_default();
        let outer = self.tracer.is_on().then(|| std::mem::take(&mut self.tracer.lent));
        launcher.arguments.views = outer.as_ref().map(|_| Vec::new());
        let outcome = inside(self, &mut launcher);
        outer.into_iter().for_each(|outer| self.tracer.lent = outer);
        launcher.arguments.clear();
        self.caches.launcher = Some(launcher);
        outcome
    }

    #[inline]
    fn submit(
        &mut self,
        arguments: &mut Arguments,
        span: Span,
        lower: impl Fn(&[Operand], lower::Context) -> Result<Kernel>,
    ) -> Result<()> {
        if self.tracer.is_on() && self.launch_traced(arguments, &lower).map_err(|error| fault_of_call(error, span))? {
            return Ok(());
        }
        let host = self.host()?;
        submit(&mut host.session, host.program, arguments, span, lower)
    }

    /// Launches a kernel whose arguments stand on the stack from `base`.
    pub fn launch(
        &mut self,
        body: &Arc<Body>,
        space: &Space,
        base: usize,
        gathered: &[Gathered],
        span: Span,
    ) -> Flow<()> {
        let mut write_backs = Vec::new();
        self.with_launcher(|machine, launcher| -> Flow<()> {
            launcher.arguments.identify(&[body.serial]);
            machine.lend_all(&mut launcher.arguments, body, base, gathered, &mut write_backs)?;
            if !launcher.find_bounds(body) {
                launcher.bounds = machine.interpreted_bounds(body, space, base)?;
            }
            for (number, _) in body.header.params.iter().enumerate().filter(|(_, param)| param.is_shared) {
                super::natives::shape_of(&machine.stack[base + number])?;
            }
            add_space(machine.session()?, launcher, body, space)?;
            Ok(machine
                .submit(&mut launcher.arguments, span, |operands, context| lower::kernel(body, operands, context))?)
        })?;
        Ok(write_backs.into_iter().try_for_each(|one| self.write_back(one))?)
    }

    #[cold]
    fn interpreted_bounds(&mut self, body: &Arc<Body>, space: &Space, base: usize) -> Flow<Vec<u64>> {
        self.in_frame(base, body.locals.len(), |machine| {
            machine.check_extents(body)?;
            let mut bounds = Vec::new();
            for (_, range) in &space.axes {
                bounds.extend(machine.bounds(body, range, None)?.map(|bound| bound as u64));
            }
            Ok(bounds)
        })
    }
}
