//! Launches that vary. Each level turns one into derived launches, which it hands to the levels outside it.

use super::arrays::State;
use super::numbers::{Mark, Number};
use super::{Level, Machine};
use crate::derive::{self, DeriveError, Derived, Request, Reverse, Role};
use crate::device::DeviceKind;
use crate::diagnostic::{Diagnostic, ErrorKind, OrBug, Result, bug, with_stack};
use crate::ir::{Kernel, Prologue};
use crate::lower::{self, Operand};
use crate::runtime::{Arguments, Array, Device, Layout};
use crate::types::Type;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

const MAX_PROGRAMS: usize = 256;
/// It starts each key, since no body has it as its serial, and parts the key of a derived kernel from its original's.
const SEPARATOR: u64 = u64::MAX;
/// A GPU ends a launch of fewer points about as soon as the host has made the next.
const BRIEF_POINTS: u64 = 1 << 21;

/// By their keys.
#[derive(Default)]
pub struct Programs(FxHashMap<Vec<u64>, Rc<Program>>);

/// A raw kernel that states the rules of differentiation.
pub struct Program {
    key: Vec<u64>,
    kernel: Kernel,
    pub counts: Prologue,
    /// For each buffer: what its elements are made of, and whether it is written.
    pub buffers: Vec<(Type, bool)>,
    /// What its buffers are, if it is derived.
    pub roles: Vec<Role>,
    /// By what varies.
    derivatives: RefCell<FxHashMap<Vec<u64>, Result<Derivative>>>,
}

#[derive(Clone)]
pub enum Derivative {
    /// With the buffers that it makes vary.
    Forward(Rc<Program>, Vec<usize>),
    Reverse(Rc<Reverse<Rc<Program>>>),
}

#[derive(Clone)]
pub struct Job {
    pub program: Rc<Program>,
    pub device: Arc<Device>,
    pub inputs: Vec<u64>,
    /// The inputs that have links.
    pub numbers: Vec<(usize, Number)>,
    /// No view repeats an element.
    pub views: Vec<Array>,
}

impl Program {
    fn new(key: Vec<u64>, kernel: Kernel, roles: Vec<Role>) -> Rc<Program> {
        let (written, mut buffers) = (kernel.written_memories(), Vec::new());
        for (id, memory) in (0..).map(crate::ir::MemoryId).zip(&kernel.memories) {
            buffers.extend(memory.buffer().map(|buffer| (buffer, (memory.element.clone(), written.contains(&id)))));
        }
        buffers.sort_by_key(|(buffer, _)| *buffer);
        let counts = Prologue::of_counts(&kernel);
        let buffers = buffers.into_iter().map(|(_, buffer)| buffer).collect();
        Rc::new(Program { key, kernel, counts, buffers, roles, derivatives: RefCell::default() })
    }

    /// The type of the elements of a buffer. A borrowed value is one element.
    pub fn element(&self, buffer: usize, layout: &Layout) -> Type {
        let part = &self.buffers[buffer].0;
        match layout.element_size.checked_div(part.size()) {
            None | Some(1) => part.clone(),
            Some(len) => Type::Fixed(Arc::new(part.clone()), len),
        }
    }

    fn derivative(&self, is_reverse: bool, request: Request) -> Result<Derivative> {
        let mut words = SmallVec::<[u64; 32]>::from_slice(&[
            SEPARATOR,
            is_reverse.into(),
            request.is_brief.into(),
            request.outer_levels as u64,
        ]);
        for numbers in [request.buffers, request.inputs, request.stale] {
            words.extend(numbers.iter().map(|it| *it as u64).chain([SEPARATOR]));
        }
        if let Some(known) = self.derivatives.borrow().get(&words[..]) {
            return known.clone();
        }
        let mut count = 0;
        let mut program = |Derived { kernel, roles }| {
            count += 1;
            Program::new([&self.key[..], &words, &[count]].concat(), kernel, roles)
        };
        let sites = &self.kernel.sites;
        let made = with_stack(|| match is_reverse {
            _ if self.kernel.space.threads.is_some() => {
                let in_library = sites.source.as_ref().is_some_and(|body| body.span.in_library());
                Err(DeriveError::BlockKernel { kernel: sites.name.clone(), in_library }.into())
            }
            true => Ok(Derivative::Reverse(Rc::new(derive::reverse(&self.kernel, request)?.map(program)))),
            false => {
                derive::forward(&self.kernel, request).map(|it| Derivative::Forward(program(it.derived), it.outputs))
            }
        });
        if made.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Refused) {
            self.derivatives.borrow_mut().insert(words.to_vec(), made.clone());
        }
        made
    }
}

impl Job {
    fn written(&self) -> impl Iterator<Item = (&Array, &Type)> {
        self.views.iter().zip(&self.program.buffers).filter(|(_, it)| it.1).map(|(view, (element, _))| (view, element))
    }
}

type Lower<'l> = &'l dyn Fn(&[Operand], lower::Context) -> Result<Kernel>;

impl Machine<'_> {
    /// Makes a script's launch if it varies, and else prepares for it and says so with `false`.
    pub fn launch_traced(&mut self, arguments: &mut Arguments, lower: Lower) -> Result<bool> {
        let (device, numbers) = (self.session()?.device()?.clone(), std::mem::take(&mut self.tracer.lent));
        let views = arguments.views.take().or_bug("a launch has not noted its views");
        let mut written = views.iter().filter(|(_, writes)| *writes).map(|(view, _)| view);
        written.clone().try_for_each(|view| self.require_own(view).and_then(|()| view.require_writable()))?;
        let varies = !numbers.is_empty() || views.iter().any(|(view, _)| self.tracer.array_varies(view));
        if arguments.is_empty_space || !(varies && self.tracer.has_levels()) {
            return written.try_for_each(|view| self.save_kept(view)).map(|()| false);
        }
        let job = self.job(device, arguments, views, lower)?;
        self.run_job(Job { numbers, ..job }).and_then(|()| self.charge_tapes()).map(|()| true)
    }

    fn job(
        &mut self,
        device: Arc<Device>,
        arguments: &Arguments,
        views: Vec<(Array, bool)>,
        lower: Lower,
    ) -> Result<Job> {
        let (derivatives, approximate) = (self.tracer.levels.len(), !device.is_host());
        let key = [&[SEPARATOR, derivatives as u64, approximate.into()], arguments.key()].concat();
        let program = match self.caches.programs.0.get(&key) {
            Some(known) => known.clone(),
            None => {
                let host = self.host()?;
                let checker = &mut { host.program };
                let context =
                    lower::Context { derivatives, ..lower::Context::new(approximate, checker, host.session.cancel()) };
                let program = Program::new(key.clone(), with_stack(|| lower(&arguments.operands(), context))?, vec![]);
                if self.caches.programs.0.len() == MAX_PROGRAMS {
                    self.caches.programs.0.clear();
                }
                self.caches.programs.0.entry(key).or_insert(program).clone()
            }
        };
        let views = views.into_iter().map(|(view, _)| view.part(view.layout().unrepeated())).collect();
        Ok(Job { program, device, inputs: arguments.inputs().into(), numbers: vec![], views })
    }

    pub(super) fn copy_job(&mut self, target: &Array, source: &Array, element: &Type) -> Result<Job> {
        let mut layouts = [target, source].map(|array| array.layout().at_least_one_axis());
        Layout::collapse(&mut layouts);
        let (rank, mut arguments) = (layouts[0].extents().len(), Arguments::with_room());
        let scalars = element.scalars().into_iter().map(|(scalar, offset)| (offset as u64) << 8 | scalar as u64);
        arguments.identify(&Vec::from_iter(
            [0, rank as u64, element.size() as u64].into_iter().chain(scalars).chain([SEPARATOR]),
        ));
        let views = vec![(target.part(layouts[0]), true), (source.part(layouts[1]), false)];
        views.iter().for_each(|(view, writes)| arguments.array(view, *writes, false));
        arguments.axes_over(layouts[0].extents());
        self.job(target.device().clone(), &arguments, views, &|views, context| {
            lower::copy(element, rank, views, context)
        })
    }

    /// Copies between arrays of one shape on one device, which share no element.
    pub fn copy_elements(&mut self, target: &Array, source: &Array, element: &Type) -> Result<()> {
        if target.layout().bytes() > 0 && [target, source].iter().any(|array| self.tracer.array_varies(array)) {
            return self.copy_job(target, source, element).and_then(|job| self.run_job(job));
        }
        self.save_kept(target)?;
        self.session()?.copy(target, source)
    }

    /// The same, where a script asks for it.
    pub fn copy_into(&mut self, target: &Array, source: &Array, element: &Type) -> Result<()> {
        self.require_own(target).and_then(|()| self.copy_elements(target, source, element))
    }

    /// A packed copy on the same device.
    pub fn duplicate(&mut self, array: &Array, element: &Type) -> Result<Array> {
        let packed = self.session()?.allocate(array.device(), *array.layout(), false)?;
        self.copy_elements(&packed, array, element).map(|()| packed)
    }

    pub(super) fn derivative(
        &mut self,
        job: &Job,
        is_reverse: bool,
        [buffers, inputs, stale]: [&[usize]; 3],
    ) -> Result<Derivative> {
        let (outer_levels, sites, input_count) =
            (self.tracer.levels.len(), &*job.program.kernel.sites, job.inputs.len());
        let (cancel, mut points) = (self.session()?.cancel(), 1u64);
        job.program.counts.run(&job.inputs, |count| points = points.saturating_mul(count));
        let is_brief = is_reverse && points < BRIEF_POINTS && job.device.kind != DeviceKind::Cpu;
        job.program.derivative(
            is_reverse,
            Request { buffers, inputs, stale, is_brief, input_count, sites, outer_levels, cancel },
        )
    }

    pub(super) fn run_job(&mut self, job: Job) -> Result<()> {
        if self.tracer.has_levels() {
            return self.below(|this, level| this.run_at(level, job)).unwrap_or(Ok(()));
        }
        let Job { program, device, inputs, views, .. } = &job;
        let mut arguments =
            Arguments::derived(&program.key, inputs, views.iter().zip(program.buffers.iter().map(|it| it.1)));
        self.session()?.launch(device, &mut arguments, &mut |_, _| Ok(program.kernel.clone()))
    }

    fn run_at(&mut self, level: &mut Level, mut job: Job) -> Result<()> {
        let mut marks = Vec::new();
        for (input, number) in std::mem::take(&mut job.numbers) {
            let (outer, mark) = number.split(level);
            marks.extend(mark.map(|mark| (input, mark)));
            job.numbers.extend(outer.is_linked().then_some((input, outer)));
        }
        let buffers: Vec<usize> =
            (0..job.views.len()).filter(|it| level.storages.state(&job.views[*it]).is_some()).collect();
        let refused = job.views.iter().find_map(|view| level.storages.refusal(view));
        let refused =
            refused.or(marks.iter().find_map(|it| if let Mark::Refused(error) = &it.1 { Some(error) } else { None }));
        let inputs: Vec<usize> = marks.iter().map(|(input, _)| *input).collect();
        let derivative = match refused.cloned() {
            _ if buffers.is_empty() && inputs.is_empty() => None,
            Some(error) => Some(Err(error)),
            None => Some(self.derivative(&job, level.tape.is_some(), [&buffers, &inputs, &[]])),
        };
        match derivative {
            Some(Ok(Derivative::Forward(program, outputs))) => {
                job = self.with_tangents(level, job, program, &outputs, marks)?
            }
            Some(Ok(Derivative::Reverse(reverse))) if !reverse.outputs.is_empty() => {
                self.record(level, &job, reverse, buffers, marks)?
            }
            Some(Err(error)) if error.kind == ErrorKind::Refused => self.refuse_outputs(level, &job, error),
            Some(Err(error)) => return Err(error),
            Some(Ok(Derivative::Reverse(_))) | None => {}
        }
        job.written().try_for_each(|(view, _)| self.save_kept_by(level, view))?;
        self.run_job(job)
    }

    fn refuse_outputs(&mut self, level: &mut Level, job: &Job, error: Diagnostic) {
        // Integers lose no derivative, unless they hold a float's bits.
        let has_bits = error.facts().any(|it| matches!(it, DeriveError::Bits));
        let error = self.lasting_refusal(error);
        for (view, _) in job.written().filter(|(_, element)| has_bits || element.has_floats()) {
            level.storages.set(view, State::Refused(error.clone()));
        }
    }

    fn with_tangents(
        &mut self,
        level: &mut Level,
        mut job: Job,
        program: Rc<Program>,
        outputs: &[usize],
        marks: Vec<(usize, Mark)>,
    ) -> Result<Job> {
        outputs.iter().try_for_each(|buffer| self.activate(level, &job.views[*buffer]).map(drop))?;
        if let Some(error) = outputs.iter().find_map(|buffer| level.storages.refusal(&job.views[*buffer])).cloned() {
            self.refuse_outputs(level, &job, error);
            return Ok(job);
        }
        for (_, mark) in marks {
            let Mark::Tangent(tangent) = mark else { bug!("a forward level has a node") };
            job.inputs.push(tangent.bits);
            job.numbers.extend(tangent.is_linked().then_some((job.inputs.len() - 1, tangent)));
        }
        let view = |role: &Role| match *role {
            Role::Primal(buffer) => job.views[buffer].clone(),
            Role::Shadow(buffer) if let Some(State::Tangents(shadow)) = level.storages.state(&job.views[buffer]) => {
                shadow.part(*job.views[buffer].layout())
            }
            Role::Shadow(_) | Role::Extra(_) => bug!("a forward kernel lacks a buffer"),
        };
        Ok(Job { views: program.roles.iter().map(view).collect(), program, ..job })
    }
}
