//! A launch on a tape, and the launches that take it back.

use super::arrays::{Kept, Part};
use super::launches::{Derivative, Job, Program};
use super::numbers::{Mark, Number};
use super::tape::Step;
use super::{Level, Machine};
use crate::derive::{Footprint, Reverse, Role, Sum};
use crate::diagnostic::{OrBug, Result, bug};
use crate::interp::Value;
use crate::runtime::{Array, Layout};
use crate::types::{Scalar, Type};
use std::rc::Rc;
use std::sync::Arc;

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

impl Machine<'_> {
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

    pub(super) fn record(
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
