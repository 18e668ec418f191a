//! Launches that vary. Each level turns one into derived launches, which it hands to the levels outside it.

use super::arrays::{Kept, Part, State};
use super::numbers::{Mark, Number};
use super::tape::Step;
use super::{Level, Machine};
use crate::derive::{self, DeriveError, Derived, Footprint, Request, Reverse, Role, Sum};
use crate::diagnostic::{Diagnostic, ErrorKind, OrBug, Result, bug, with_stack};
use crate::interp::Value;
use crate::ir::{Kernel, Prologue};
use crate::lower::{self, Operand};
use crate::runtime::{Arguments, Array, Device, Layout};
use crate::types::{Scalar, Type};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

const MAX_PROGRAMS: usize = 256;
/// It starts each key, since no body has it as its serial, and parts the key of a derived kernel from its original's.
const SEPARATOR: u64 = u64::MAX;

/// By their keys.
#[derive(Default)]
pub struct Programs(FxHashMap<Vec<u64>, Rc<Program>>);

/// A raw kernel that states the rules of differentiation.
pub struct Program {
    key: Vec<u64>,
    kernel: Kernel,
    counts: Prologue,
    /// For each buffer: what its elements are made of, and whether it is written.
    buffers: Vec<(Type, bool)>,
    /// What its buffers are, if it is derived.
    roles: Vec<Role>,
    /// By what varies.
    derivatives: RefCell<FxHashMap<Vec<u64>, Result<Derivative>>>,
}

#[derive(Clone)]
enum Derivative {
    /// With the buffers that it makes vary.
    Forward(Rc<Program>, Vec<usize>),
    Reverse(Rc<Reverse<Rc<Program>>>),
}

#[derive(Clone)]
struct Job {
    program: Rc<Program>,
    device: Arc<Device>,
    inputs: Vec<u64>,
    /// The inputs that have links.
    numbers: Vec<(usize, Number)>,
    /// No view repeats an element.
    views: Vec<Array>,
}

/// A launch on a tape.
pub struct Launched {
    /// It has no views.
    job: Job,
    reverse: Rc<Reverse<Rc<Program>>>,
    kept: Vec<Option<Rc<Kept>>>,
    pub parts: Vec<Part>,
    /// The node of each input that varies.
    pub nodes: Vec<(usize, usize)>,
    /// The storages that did not vary before it.
    pub begun: Vec<u64>,
    /// The buffers that did.
    varying: Vec<usize>,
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
    fn element(&self, buffer: usize, layout: &Layout) -> Type {
        let part = &self.buffers[buffer].0;
        match layout.element_size.checked_div(part.size()) {
            None | Some(1) => part.clone(),
            Some(len) => Type::Fixed(Arc::new(part.clone()), len),
        }
    }

    fn derivative(&self, is_reverse: bool, request: Request) -> Result<Derivative> {
        let mut words = SmallVec::<[u64; 32]>::from_slice(&[SEPARATOR, is_reverse.into(), request.outer_levels as u64]);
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

impl Launched {
    fn programs(&self) -> impl Iterator<Item = &Rc<Program>> {
        let sums =
            self.reverse.partials.iter().filter_map(|it| if let Sum::Launch(add) = &it.sum { Some(add) } else { None });
        self.reverse.launches.iter().chain(&self.reverse.measure).chain(sums)
    }

    pub fn uses(&self, role: Role) -> bool {
        self.programs().any(|program| program.roles.contains(&role))
    }

    /// Its footprints that lie inside their views, as parts of those.
    pub fn footprints(&self) -> impl Iterator<Item = (&Footprint, Layout)> {
        self.reverse.footprints.iter().filter_map(|footprint| {
            let (view, bounds) = (self.parts[footprint.buffer].layout, footprint.bounds(&self.job.inputs));
            // A kernel counts along a flipped axis from its other end.
            let is_plain = view.extents().len() == bounds.len() && view.strides().iter().all(|stride| *stride > 0);
            let narrow = |layout: Layout, (axis, [first, count]): (usize, [u64; 2])| {
                let end = first.checked_add(count).filter(|end| *end <= view.extents()[axis] as u64)?;
                Some(layout.narrowed(axis, first as usize..end as usize, 1))
            };
            (is_plain && view.element_size == footprint.ty.size()).then_some(())?;
            Some((footprint, bounds.into_iter().enumerate().try_fold(view, narrow)?))
        })
    }

    pub fn outputs(&self) -> &[usize] {
        &self.reverse.outputs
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

    fn copy_job(&mut self, target: &Array, source: &Array, element: &Type) -> Result<Job> {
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

    /// Adds the floats of `addend` to those of `sum`, which may repeat elements. That is the reverse of a copy.
    pub(super) fn add_elements(&mut self, sum: &Array, addend: &Array, element: &Type) -> Result<()> {
        if sum.layout().bytes() == 0 {
            return Ok(());
        }
        let addend = if addend.layout().turns().repeated != 0 { &self.duplicate(addend, element)? } else { addend };
        let mut job = self.copy_job(addend, sum, element)?;
        let reverse = self.reverse(&job, [&[1], &[], &[]])?;
        let writes_addend =
            |it: &Rc<Program>| it.roles.iter().zip(&it.buffers).any(|(role, it)| *role == Role::Shadow(0) && it.1);
        if reverse.launches.iter().any(writes_addend) {
            job.views[0] = self.copy_like(&job.views[0], element)?;
        }
        job.views[1] = job.views[1].clone().read_only(false);
        let shadows = std::mem::take(&mut job.views).into_iter().map(Some).collect();
        let (kept, parts, nodes, begun, varying) = Default::default();
        self.run_reverse(&Launched { job, reverse, kept, parts, nodes, begun, varying }, shadows).map(drop)
    }

    fn derivative(
        &mut self,
        job: &Job,
        is_reverse: bool,
        [buffers, inputs, stale]: [&[usize]; 3],
    ) -> Result<Derivative> {
        let (outer_levels, sites, input_count) =
            (self.tracer.levels.len(), &*job.program.kernel.sites, job.inputs.len());
        let cancel = self.session()?.cancel();
        job.program.derivative(is_reverse, Request { buffers, inputs, stale, input_count, sites, outer_levels, cancel })
    }

    fn reverse(&mut self, job: &Job, by: [&[usize]; 3]) -> Result<Rc<Reverse<Rc<Program>>>> {
        let Derivative::Reverse(reverse) = self.derivative(job, true, by)? else { bug!("a reverse is forward") };
        Ok(reverse)
    }

    /// Gives a launch the reverse in which the footprints of these buffers are stale.
    pub(super) fn make_stale(&mut self, launched: &mut Launched, buffers: &[usize]) -> Result<()> {
        let inputs: Vec<usize> = launched.nodes.iter().map(|(input, _)| *input).collect();
        launched.reverse = self.reverse(&launched.job, [&launched.varying, &inputs, buffers])?;
        Ok(())
    }

    fn run_job(&mut self, job: Job) -> Result<()> {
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

    fn record(
        &mut self,
        level: &mut Level,
        job: &Job,
        reverse: Rc<Reverse<Rc<Program>>>,
        varying: Vec<usize>,
        marks: Vec<(usize, Mark)>,
    ) -> Result<()> {
        let node = |(input, mark)| if let Mark::Node(node) = mark { Some((input, node)) } else { None };
        let (parts, nodes) = (job.views.iter().map(Part::of).collect(), marks.into_iter().filter_map(node).collect());
        let mut launched = Launched {
            job: Job { views: vec![], ..job.clone() },
            reverse,
            kept: vec![],
            parts,
            nodes,
            begun: vec![],
            varying,
        };
        for (buffer, view) in job.views.iter().enumerate() {
            let element = job.program.element(buffer, view.layout());
            launched.kept.push(launched.uses(Role::Primal(buffer)).then(|| level.keep(view, &element)));
            if launched.outputs().contains(&buffer) && self.activate(level, view)? {
                launched.begun.push(view.serial());
            }
        }
        let bytes = size_of::<Launched>() + size_of_val(&launched.parts[..]) + size_of_val(&job.inputs[..]);
        let step = Step::Launch(self.surroundings()?, Box::new(launched));
        level.tape.as_mut().or_bug("a forward level records").record(step, bytes);
        Ok(())
    }

    /// Runs the reverse of a launch on the shadows of its views, and gives the adjoints of its inputs.
    pub(super) fn run_reverse(
        &mut self,
        launched: &Launched,
        mut shadows: Vec<Option<Array>>,
    ) -> Result<Vec<(usize, Number)>> {
        let Launched { job, reverse, .. } = launched;
        // Views that are only read may overlap, but shadows that are written may not.
        let mut aliases = Vec::new();
        for buffer in 0..shadows.len() {
            let (earlier, [Some(own), ..]) = shadows.split_at_mut(buffer) else { continue };
            if earlier.iter().flatten().any(|other| other.overlaps(own)) {
                let alias = self.new_like(own, true)?;
                aliases.push((buffer, std::mem::replace(own, alias.clone()), alias));
            }
        }
        let mut counts = Vec::new();
        job.program.counts.run(&job.inputs, |count| counts.push(count as usize));
        let (points, first_tape) = (counts.iter().product::<usize>(), reverse.partials.len());
        let new = |this: &mut Self, lens: &[usize], ty: Scalar, zeroed: bool| {
            let layout = Layout::contiguous(lens, ty.size())?.flattened().or_bug("a packed layout has gaps");
            this.session()?.allocate(&job.device, layout, zeroed).map(Some)
        };
        let mut extras =
            reverse.partials.iter().map(|it| new(self, &[points], it.ty, false)).collect::<Result<Vec<_>>>()?;
        if let Some(measure) = &reverse.measure {
            extras.resize(first_tape + reverse.tapes.len(), None);
            extras.push(new(self, &[reverse.tapes.len()], Scalar::I64, true)?);
            self.run_derived(launched, measure, &shadows, &extras)?;
            let heights = self.packed_bytes(&Value::Array(Arc::new(extras.pop().flatten().or_bug("no heights"))))?;
            for ((tape, ty), height) in extras[first_tape..].iter_mut().zip(&reverse.tapes).zip(heights.chunks(8)) {
                *tape = new(self, &[Scalar::U64.read(height) as usize, points], *ty, false)?;
            }
        }
        reverse.launches.iter().try_for_each(|program| self.run_derived(launched, program, &shadows, &extras))?;
        let mut adjoints = Vec::new();
        for (number, partial) in reverse.partials.iter().enumerate() {
            let sums = self.sum_along(
                extras[number].take().or_bug("a partial is summed twice"),
                partial.ty,
                &counts,
                &partial.is_summed,
                job,
            )?;
            match &partial.sum {
                Sum::Input(input) => adjoints.extend(
                    self.read_numbers(&sums, [(0, partial.ty)].into_iter())?.into_values().map(|sum| (*input, sum)),
                ),
                Sum::Launch(program) => {
                    extras[number] = Some(sums);
                    self.run_derived(launched, program, &shadows, &extras)?;
                }
            }
        }
        for (buffer, shadow, alias) in aliases {
            self.add_elements(&shadow, &alias, &job.program.element(buffer, shadow.layout()))?;
        }
        Ok(adjoints)
    }

    fn run_derived(
        &mut self,
        launched: &Launched,
        program: &Rc<Program>,
        shadows: &[Option<Array>],
        extras: &[Option<Array>],
    ) -> Result<()> {
        let (Job { device, inputs, numbers, .. }, reverse) = (&launched.job, &launched.reverse);
        let extra_count = reverse.partials.len() + reverse.tapes.len() + 1;
        let (views, room) =
            (Vec::with_capacity(program.roles.len()), Vec::with_capacity(inputs.len() + 2 * extra_count));
        let mut job =
            Job { program: program.clone(), device: device.clone(), inputs: room, numbers: numbers.clone(), views };
        job.inputs.extend_from_slice(inputs);
        // An outer level takes the number of inputs as a part of the kernel.
        for number in 0..extra_count {
            let layout = extras.get(number).and_then(|extra| Some(*extra.as_ref()?.layout()));
            job.inputs.extend(layout.map_or([0, 0], |it| [it.count() as u64, it.element_size as u64]));
        }
        let mut is_empty = false;
        program.counts.run(&job.inputs, |count| is_empty |= count as i64 <= 0);
        if is_empty {
            return Ok(());
        }
        for (role, (_, is_written)) in program.roles.iter().zip(&program.buffers) {
            let view = match *role {
                Role::Primal(buffer) => match &launched.kept[buffer] {
                    Some(kept) if *is_written => Some(self.copy_like(&kept.view(), kept.element())?),
                    kept => kept.as_ref().map(|kept| kept.view()),
                },
                Role::Shadow(buffer) => shadows[buffer].clone(),
                Role::Extra(number) => extras[number].clone(),
            };
            job.views.push(view.or_bug("a reverse kernel lacks a buffer"));
        }
        self.run_job(job)
    }

    /// Sums a packed array of this shape along some of its axes, as the library's `sum` does.
    fn sum_along(
        &mut self,
        mut all: Array,
        ty: Scalar,
        shape: &[usize],
        is_summed: &[bool],
        job: &Job,
    ) -> Result<Array> {
        let (mut inner, mut end) = (1, shape.len());
        for run in is_summed.chunk_by(bool::eq).rev() {
            let start = end - run.len();
            let [outer, len] = [&shape[..start], &shape[start..end]].map(|axes| axes.iter().product::<usize>());
            if run[0] && len > 1 {
                let (sum, origin) = (
                    self.host()?.program.lock().library_function("_sums_along", vec![Type::Scalar(ty)])?,
                    self.session()?.origin,
                );
                let rows = Value::Array(Arc::new(all.reshaped(&[outer, len, inner])?));
                all = self
                    .on_device_of(&job.device, |this| this.call_instance(&sum, &[rows], origin))?
                    .array()
                    .reshaped(&[outer * inner])?;
            }
            (inner, end) = (inner * if run[0] { 1 } else { len }, start);
        }
        Ok(all)
    }
}
