//! Reverse mode: the launches that take the adjoints of what a kernel wrote to those of what it read.

use super::copier::{Cell, Copier};
use super::footprint::Footprint;
use super::frames::Frames;
use super::patterns::Pattern;
use super::sites::{Purpose, Routes, Share, Target};
use super::source::Source;
use super::sweep::{Need, State, Sweep, Tape};
use super::{DeriveError, Derived, Request};
use crate::diagnostic::{Result, Span, bug};
use crate::ir::{Kernel, Memory, MemoryKind, Op, Stmt, each_statement};
use crate::types::arithmetic::{Atomic, Binary, Compare};
use crate::types::{Scalar, Type};
use rustc_hash::FxHashSet;

/// A launch's tapes are local memory if they need at most so many bytes.
const MAX_LOCAL_TAPE: usize = 2048;

/// Its extras are the partials, then the tapes, then the tapes' heights.
pub struct Reverse<K = Derived> {
    /// The buffers that the original writes, and that vary afterwards.
    pub outputs: Vec<usize>,
    /// The type of each tape. It needs its height in scalars for each point.
    pub tapes: Vec<Scalar>,
    /// If there are tapes, this raises their heights, which are `i64`s.
    pub measure: Option<K>,
    /// These run in order. One with a count that is not positive is left out.
    pub launches: Vec<K>,
    pub partials: Vec<Partial<K>>,
    /// Those that another request may call stale.
    pub footprints: Vec<Footprint>,
}

/// An array that the launches fill with a scalar for each point, in row-major order.
pub struct Partial<K = Derived> {
    pub ty: Scalar,
    /// Whether it is to be summed along each axis of the space.
    pub is_summed: Vec<bool>,
    pub sum: Sum<K>,
}

/// Where the sums of a [`Partial`] go.
pub enum Sum<K> {
    /// The one sum is the adjoint of the input of this number.
    Input(usize),
    /// This adds them to a shadow. They take the place of the partial.
    Launch(K),
}

impl Reverse {
    /// The same, with each kernel in another form.
    pub fn map<K>(self, mut new: impl FnMut(Derived) -> K) -> Reverse<K> {
        let Reverse { outputs, tapes, measure, launches, partials, footprints } = self;
        let (measure, launches) = (measure.map(&mut new), launches.into_iter().map(&mut new).collect());
        let partial = |Partial { ty, is_summed, sum }| match sum {
            Sum::Input(number) => Partial { ty, is_summed, sum: Sum::Input(number) },
            Sum::Launch(kernel) => Partial { ty, is_summed, sum: Sum::Launch(new(kernel)) },
        };
        Reverse { outputs, tapes, measure, launches, partials: partials.into_iter().map(partial).collect(), footprints }
    }
}

/// What the kernels are built from. Each attempt adds to `needs`.
struct Attempt<'s> {
    source: &'s Source<'s>,
    frames: &'s Frames,
    routes: Routes,
    needs: FxHashSet<Need>,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Measure,
    /// A gather, or its two halves.
    Gather,
    Interior,
    Border,
    /// Each point does all the rest of its own reverse, unless a gather has.
    Own,
}

/// A kernel with no space is for inlining, so its tapes are local.
pub fn reverse(raw: &Kernel, request: Request) -> Result<Reverse> {
    let source = &Source::new(raw, request, true)?;
    source.refuse_captures()?;
    let frames = &Frames::of(source);
    if let Some(span) = frames.open_loop.filter(|_| raw.space.axes.is_empty()) {
        return Err(DeriveError::OpenLoop.at(span));
    }
    let mut attempt = Attempt { source, frames, routes: Routes::of(source, true), needs: FxHashSet::default() };
    let launches = loop {
        let known = attempt.needs.len();
        let gathers = !attempt.routes.shifts.is_empty();
        let mut passes = match gathers {
            false => vec![],
            true if request.is_brief => vec![Pass::Gather],
            true => vec![Pass::Interior, Pass::Border],
        };
        passes.extend((!gathers || attempt.routes.changes_outputs).then_some(Pass::Own));
        let launches = passes.iter().map(|pass| attempt.build(*pass)).collect::<Result<Vec<_>>>()?;
        if attempt.needs.len() == known {
            break launches;
        } else if gathers {
            // A point that runs several times cannot have a tape, or stores.
            attempt.routes = Routes::of(source, false);
        }
    };
    let writes = |derived: &Derived| derived.kernel.memories.iter().any(|it| it.is_global() && it.writable);
    let tapes: Vec<Scalar> = attempt.tapes().iter().filter(|it| it.1.is_none()).map(|(ty, _)| *ty).collect();
    let measure = (!tapes.is_empty()).then(|| attempt.build(Pass::Measure)).transpose()?;
    let partials = attempt.routes.shares_for(Purpose::Partial).enumerate();
    let partials = partials.map(|(extra, (_, share))| partial(source, extra, share)).collect::<Result<_>>()?;
    let launches = launches.into_iter().filter(writes).collect();
    Ok(Reverse { outputs: source.outputs(), tapes, measure, launches, partials, footprints: attempt.routes.footprints })
}

fn partial(source: &Source, extra: usize, share: &Share) -> Result<Partial> {
    let (kernel, axes) = (&source.kernel, 0..source.kernel.space.axes.len());
    let (is_summed, sum) = match &share.target {
        Target::Input(value) => {
            let Op::Input(number) = kernel.graph.op(*value) else { bug!("{value} is taken for an input") };
            (vec![true; axes.len()], Sum::Input(number as usize))
        }
        Target::Scalar(pattern) => {
            let is_summed: Vec<bool> = axes.map(|axis| pattern.along(kernel, axis).is_none()).collect();
            let launch = add_sums(source, extra, pattern, share.ty, &is_summed)?;
            (is_summed, Sum::Launch(launch))
        }
    };
    Ok(Partial { ty: share.ty, is_summed, sum })
}

fn add_sums(source: &Source, extra: usize, pattern: &Pattern, ty: Scalar, is_summed: &[bool]) -> Result<Derived> {
    let mut copier = Copier::new(source);
    let kept = || source.kernel.space.axes.iter().zip(is_summed).filter(|it| !*it.1).map(|(axis, _)| axis);
    for old in kept() {
        let index = copier.axis(old, 0);
        copier.define(old.index, index);
    }
    if copier.space.axes.is_empty() {
        let one = copier.builder.int(1);
        copier.space.axes.push(copier.builder.axis(Scalar::I64, one, one));
    }
    let [point, _] = copier.number_along(kept());
    let address = copier.extra(extra, ty, point);
    let sum = copier.builder.load(address, ty);
    pattern.add_to_shadow(&mut copier, sum, false);
    copier.finish(false)
}

impl Attempt<'_> {
    /// The type of each tape, with its length if it is local.
    fn tapes(&self) -> Vec<(Scalar, Option<usize>)> {
        let mut tapes: Vec<(Scalar, Option<usize>)> = Vec::new();
        for frame in self.frames.of_loop.values() {
            for (_, ty) in frame.cells.iter().filter(|(cell, _)| self.needs.contains(&Need::Taped(*cell))) {
                match tapes.iter_mut().find(|(other, _)| other == ty) {
                    Some((_, len)) => *len = len.zip(frame.most).map(|(a, b)| a.saturating_add(b)),
                    None => tapes.push((*ty, frame.most)),
                }
            }
        }
        tapes.sort_by_key(|(ty, _)| *ty as u8);
        let bytes = tapes.iter().try_fold(0usize, |all, (ty, len)| all.checked_add((*len)?.checked_mul(ty.size())?));
        if bytes.is_none_or(|bytes| bytes > MAX_LOCAL_TAPE) && !self.source.kernel.space.axes.is_empty() {
            tapes.iter_mut().for_each(|(_, len)| *len = None);
        }
        tapes
    }

    fn build(&mut self, pass: Pass) -> Result<Derived> {
        let mut copier = Copier::new(self.source);
        copier.origins = self.frames.origins.clone();
        let first_tape = self.routes.shares_for(Purpose::Partial).count();
        let tape = |(number, (ty, len)): (usize, (Scalar, Option<usize>))| match len {
            _ if pass == Pass::Measure => (ty, Tape::Counted),
            Some(len) => (ty, Tape::Local(copier.local(ty, len.min(u32::MAX as usize)))),
            None => (ty, Tape::Global(first_tape + number)),
        };
        let tapes = self.tapes().into_iter().enumerate().map(tape).collect();
        let kind = MemoryKind::Global { buffer: 0, view: None };
        let probed = copier.builder.memory(Memory::new(&"probe".into(), kind, &Type::Scalar(Scalar::U64), false));
        let (frames, routes, needs, probes) = (self.frames, &self.routes, &self.needs, (probed, vec![]));
        let mut sweep = Sweep { copier, frames, routes, needs, tapes, probes, shift: None, state: State::default() };
        match pass {
            Pass::Gather | Pass::Interior => sweep.gather_box(pass == Pass::Interior),
            Pass::Border => sweep.gather_border(),
            Pass::Measure => sweep.measure(first_tape),
            Pass::Own => {
                sweep.copier.same_space();
                sweep.own();
            }
        }
        let (Sweep { copier, probes: (_, probes), .. }, mut found) = (sweep, Vec::new());
        let mut derived = copier.finish(false)?;
        each_statement(&derived.kernel.body, &mut |statement| match statement {
            Stmt::Load(_, address) if address.memory == probed => found.push(probes[address.offset as usize / 8]),
            _ => {}
        });
        derived.kernel.memories[probed.index()].kind = MemoryKind::Local(0);
        for need in found {
            match need {
                Need::AtomicResult(span) => return Err(DeriveError::AtomicResult.at(span)),
                _ if self.needs.insert(need) && pass == Pass::Measure => {
                    bug!("measuring a tape needs more than filling it")
                }
                _ => {}
            }
        }
        Ok(derived)
    }
}

impl Sweep<'_> {
    /// All but the gathers, for the point whose indices are defined.
    pub fn own(&mut self) {
        self.point();
        for (number, share) in self.routes.shares_for(Purpose::Stale) {
            let Target::Scalar(pattern) = &share.target else { bug!("an input is stale") };
            let sum = self.copier.get(Cell::Share(number), share.ty);
            pattern.add_to_stale_shadow(&mut self.copier, sum);
        }
        let [point, _] = self.copier.point_number();
        for (extra, (number, share)) in self.routes.shares_for(Purpose::Partial).enumerate() {
            let (address, value) =
                (self.copier.extra(extra, share.ty, point), self.copier.get(Cell::Share(number), share.ty));
            self.copier.builder.store(address, value);
        }
    }

    fn measure(&mut self, first_tape: usize) {
        self.copier.same_space();
        self.point();
        let (copier, span) = (&mut self.copier, Span::default());
        for (number, (ty, _)) in self.tapes.iter().enumerate() {
            let (index, height) = (copier.builder.int(number as i64), copier.get(Cell::Height(*ty), Scalar::I64));
            let address = copier.extra(first_tape + self.tapes.len(), Scalar::I64, index);
            let known = copier.builder.atomic(Atomic::Load, address, height, height);
            let is_higher = copier.builder.compare(Compare::Gt, height, known);
            copier.builder.begin_if(is_higher, span);
            copier.builder.atomic(Atomic::Update(Binary::Max), address, height, height);
            copier.builder.end_if();
        }
    }
}
