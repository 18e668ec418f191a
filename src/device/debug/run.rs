//! Runs a launch: blocks in order, and in each block every thread as far as its next collective.

use super::program::{Program, Step};
use super::races::{Access, Clock, Detector};
use crate::device::{HOST_SHARED_BYTES, Launch};
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Address, MemoryId, MemoryKind, Report, Scope, Stmt, WARP};
use crate::types::Scalar;
use crate::types::arithmetic::Atomic;
use std::sync::atomic::Ordering;

#[derive(Clone)]
struct Thread {
    /// The step that it runs next, or the collective where it waits.
    at: usize,
    values: Vec<u64>,
    variables: Vec<u64>,
    local: Vec<u8>,
    clock: Clock,
}

struct Run<'r> {
    program: &'r Program,
    launch: &'r Launch<'r>,
    counts: Vec<u64>,
    /// Where each shared memory starts in `shared`, and each local one in a thread's own.
    starts: Vec<usize>,
    shared: Vec<u8>,
    detector: Detector,
}

/// # Safety
/// As for `Code::launch`.
pub unsafe fn run(program: &Program, launch: &Launch) -> Result<()> {
    let kernel = &program.kernel;
    let mut values: Vec<u64> = kernel.graph.values().map(|value| kernel.graph.constant(value).unwrap_or(0)).collect();
    let (mut parameters, mut counts) = (kernel.parameters.iter(), Vec::new());
    program.prologue.run(launch.inputs, |bits| match parameters.next() {
        Some(parameter) => values[parameter.at()] = bits,
        None => counts.push(bits),
    });
    let (mut starts, mut local_bytes, layout) = (vec![0; kernel.memories.len()], 0, kernel.shared_layout());
    for (start, memory) in starts.iter_mut().zip(&kernel.memories) {
        *start = local_bytes;
        local_bytes += if let MemoryKind::Local(bytes) = memory.kind { bytes } else { 0 };
    }
    let mut shared_starts: Vec<usize> = layout.fixed.iter().map(|(_, start)| *start).collect();
    let shared = vec![0; layout.place(launch.inputs, HOST_SHARED_BYTES, |start| shared_starts.push(start))?];
    let shared_ids: Vec<MemoryId> =
        layout.fixed.iter().map(|(id, _)| *id).chain(layout.sized.iter().map(|(id, ..)| *id)).collect();
    shared_ids.iter().zip(shared_starts).for_each(|(id, start)| starts[id.0 as usize] = start);

    let fresh = Clock::default();
    let thread = Thread {
        at: 0,
        values,
        variables: vec![0; kernel.variables.len()],
        local: vec![0; local_bytes],
        clock: fresh.clone(),
    };
    let mut threads = vec![thread; kernel.space.threads.map_or(1, |(_, count)| count)];
    let mut run = Run { program, launch, counts, starts, shared, detector: Detector::default() };
    for group in 0..run.counts.iter().fold(1u64, |all, count| all.saturating_mul(*count)) {
        run.shared.fill(0);
        shared_ids.iter().for_each(|id| run.detector.forget(*id));
        for (number, thread) in threads.iter_mut().enumerate() {
            (thread.at, thread.clock) = (0, Clock::new(group, number as u16, &fresh));
            let mut rest = group;
            for (axis, count) in kernel.space.axes.iter().zip(&run.counts).rev() {
                (thread.values[axis.index.at()], rest) = (rest % count, rest / count);
            }
            kernel.space.threads.iter().for_each(|(index, _)| thread.values[index.at()] = number as u64);
        }
        run.block(&mut threads)?;
    }
    Ok(())
}

impl Run<'_> {
    fn go_on(&self) -> Result<()> {
        if self.launch.observer.cancel.load(Ordering::Relaxed) { Err(Diagnostic::cancelled()) } else { Ok(()) }
    }

    /// The collective where the first of some threads waits. The uniformity check has shown that all wait there.
    fn waiting(&self, threads: &[Thread]) -> Option<&'_ Stmt> {
        if let Some(Step::Do(statement)) = self.program.steps.get(threads[0].at) { Some(statement) } else { None }
    }

    fn block(&mut self, threads: &mut [Thread]) -> Result<()> {
        loop {
            self.go_on()?;
            threads.chunks_mut(WARP).try_for_each(|warp| self.warp(warp))?;
            if self.waiting(threads).is_none() {
                return Ok(());
            }
            Clock::meet(threads.iter_mut().map(|thread| &mut thread.clock));
            for thread in &mut *threads {
                thread.clock.stamp.block_barriers = thread.clock.stamp.block_barriers.wrapping_add(1);
                thread.at += 1;
            }
        }
    }

    /// Runs a warp to its end, or to a block's barrier.
    fn warp(&mut self, lanes: &mut [Thread]) -> Result<()> {
        loop {
            lanes.iter_mut().try_for_each(|lane| self.thread(lane))?;
            match self.waiting(lanes) {
                Some(Stmt::Shuffle { result, value, lane, .. }) => {
                    for at in 0..lanes.len() {
                        let source = lanes.get(lanes[at].values[lane.at()] as usize % WARP);
                        lanes[at].values[result.at()] = source.map_or(0, |source| source.values[value.at()]);
                    }
                }
                Some(Stmt::Ballot { result, test, .. }) => {
                    let votes =
                        lanes.iter().enumerate().fold(0, |votes, (at, lane)| votes | lane.values[test.at()] << at);
                    lanes.iter_mut().for_each(|lane| lane.values[result.at()] = votes);
                }
                Some(Stmt::Barrier(Scope::Warp, _)) => {
                    Clock::meet(lanes.iter_mut().map(|lane| &mut lane.clock));
                    lanes.iter_mut().for_each(|lane| {
                        lane.clock.stamp.warp_barriers = lane.clock.stamp.warp_barriers.wrapping_add(1)
                    });
                }
                _ => return Ok(()),
            }
            lanes.iter_mut().for_each(|lane| lane.at += 1);
        }
    }

    /// Runs a thread to its end, or to a collective.
    fn thread(&mut self, thread: &mut Thread) -> Result<()> {
        while let Some(step) = self.program.steps.get(thread.at) {
            let values = &mut thread.values;
            thread.at += 1;
            match step {
                Step::Compute(value, op, ty, from) => {
                    values[value.at()] = op.evaluate(*ty, *from, |operand| values[operand.at()])
                }
                Step::Jump(target) => {
                    self.go_on()?;
                    thread.at = *target;
                }
                Step::JumpUnless(test, target) if values[test.at()] == 0 => thread.at = *target,
                Step::JumpUnless(..) => {}
                Step::Count { index, from, step, end, inclusive, exit } => {
                    let next = (values[from.at()] as i64).checked_add(step.map_or(0, |step| values[step.at()] as i64));
                    let end = values[end.at()] as i64;
                    match next.filter(|next| *next < end || *inclusive && *next == end) {
                        Some(next) => values[index.at()] = next as u64,
                        None => thread.at = *exit,
                    }
                }
                Step::Do(statement) if statement.is_collective() => {
                    thread.at -= 1;
                    break;
                }
                Step::Do(statement) => self.statement(statement, thread)?,
            }
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Stmt, thread: &mut Thread) -> Result<()> {
        let kernel = &self.program.kernel;
        let shown = |report: &Report| report.args.iter().map(|arg| thread.values[arg.at()]).collect::<Vec<u64>>();
        match *statement {
            Stmt::Get(value, var) => thread.values[value.at()] = thread.variables[var.0 as usize],
            Stmt::Set(var, value) => thread.variables[var.0 as usize] = thread.values[value.at()],
            Stmt::Uniform { result, value, .. } => thread.values[result.at()] = thread.values[value.at()],
            Stmt::Load(value, at) => {
                thread.values[value.at()] = self.access(thread, &at, kernel.graph.ty(value), false, |_| None)?
            }
            Stmt::Store(at, value) => {
                let bits = thread.values[value.at()];
                self.access(thread, &at, kernel.graph.ty(value), false, |_| Some(bits))?;
            }
            Stmt::Atomic { result, op, at, operand, expected } => {
                let (ty, operand, expected) =
                    (kernel.graph.ty(result), thread.values[operand.at()], thread.values[expected.at()]);
                thread.values[result.at()] = self.access(thread, &at, ty, true, |old| {
                    (op != Atomic::Load).then(|| op.apply(ty, old, operand, expected))
                })?;
            }
            Stmt::Fence => thread.clock.fence(),
            Stmt::Fault(ref report) => return Err(kernel.sites.fault(report.site, &shown(report))),
            Stmt::Print(ref report) => (self.launch.observer.print)(&kernel.sites.text(report.site, &shown(report)))?,
            _ => {}
        }
        Ok(())
    }

    /// Reads a scalar, and writes what `change` makes of it, if anything.
    fn access(
        &mut self,
        thread: &mut Thread,
        at: &Address,
        ty: Scalar,
        atomic: bool,
        change: impl FnOnce(u64) -> Option<u64>,
    ) -> Result<u64> {
        let memory = self.program.kernel.memory(at.memory);
        let offset = thread.values[at.index.at()].wrapping_mul(at.scale as u64).wrapping_add(at.offset as u64) as usize;
        let start = self.starts[at.memory.0 as usize].wrapping_add(offset);
        let mut copy = [0; 8];
        let copy = &mut copy[..ty.size()];
        let missing = || Diagnostic::fault("gk has a bug: an access that it checked is out of range").at(at.span);
        let address = match &memory.kind {
            MemoryKind::Constant(bytes) => {
                return bytes
                    .get(offset..offset.saturating_add(ty.size()))
                    .map(|bytes| ty.read(bytes))
                    .ok_or_else(missing);
            }
            MemoryKind::Global { buffer, .. } => self.launch.buffers[*buffer].wrapping_add(offset as u64) as *mut u8,
            MemoryKind::Shared(_) => {
                self.shared.get_mut(start..start.saturating_add(ty.size())).ok_or_else(missing)?.as_mut_ptr()
            }
            MemoryKind::Local(_) => {
                thread.local.get_mut(start..start.saturating_add(ty.size())).ok_or_else(missing)?.as_mut_ptr()
            }
        };
        // SAFETY: the kernel has checked the indices against the view, which the launch's caller promises is valid.
        unsafe { std::ptr::copy_nonoverlapping(address, copy.as_mut_ptr(), copy.len()) };
        let old = ty.read(copy);
        let new = change(old);
        if memory.writable && !matches!(memory.kind, MemoryKind::Local(_)) {
            let access = Access { by: thread.clock.stamp, writes: new.is_some(), atomic, span: at.span };
            if let Some(earlier) = self.detector.access(at.memory, offset, access, &mut thread.clock) {
                return Err(self.race(at.memory, offset, &earlier, &access));
            }
        }
        if let Some(new) = new {
            ty.write(new, copy);
            // SAFETY: as above, and lowering makes no store to a memory that is not writable.
            unsafe { std::ptr::copy_nonoverlapping(copy.as_ptr(), address, copy.len()) };
        }
        Ok(old)
    }

    /// Names the thread that made an access.
    fn author(&self, access: &Access) -> String {
        let kernel = &self.program.kernel;
        let mut known = vec![0; kernel.graph.len()];
        let mut rest = access.by.group;
        for (axis, count) in kernel.space.axes.iter().zip(&self.counts).rev() {
            (known[axis.index.at()], rest) = (rest % count, rest / count);
        }
        kernel.space.threads.iter().for_each(|(index, _)| known[index.at()] = access.by.thread.into());
        for value in kernel.graph.needed_for(&kernel.space.point) {
            known[value.at()] = match kernel.graph.op(value) {
                crate::ir::Op::Input(number) => self.launch.inputs[number as usize],
                crate::ir::Op::Bound => known[value.at()],
                op => {
                    op.evaluate(kernel.graph.ty(value), kernel.graph.operand_type(value), |operand| known[operand.at()])
                }
            };
        }
        kernel.sites.point(&kernel.space.point.iter().map(|index| known[index.at()]).collect::<Vec<u64>>())
    }

    /// Names the element at a byte of a memory.
    fn element(&self, id: MemoryId, mut offset: usize) -> String {
        let memory = self.program.kernel.memory(id);
        let MemoryKind::Global { view: Some(view), .. } = memory.kind else {
            let is_single = matches!(memory.kind, MemoryKind::Shared(crate::ir::SharedSize::Fixed(bytes)) if bytes == memory.element_size);
            return match offset / memory.element_size.max(1) {
                0 if is_single || matches!(memory.kind, MemoryKind::Global { .. }) => format!("`{}`", memory.name),
                number => format!("element {number} of `{}`", memory.name),
            };
        };
        let (extents, strides) = self.launch.inputs[view.first..view.first + 2 * view.rank].split_at(view.rank);
        let index = |(extent, stride): (&u64, &u64)| {
            let index = if *extent > 1 { offset / (*stride as usize).max(1) } else { 0 };
            offset -= index * *stride as usize;
            index.to_string()
        };
        format!("`{}[{}]`", memory.name, extents.iter().zip(strides).map(index).collect::<Vec<_>>().join(", "))
    }

    fn race(&self, memory: MemoryId, offset: usize, earlier: &Access, later: &Access) -> Diagnostic {
        let deed = |access: &Access| {
            format!(
                "{} {} it{}",
                self.author(access),
                if access.writes { "writes" } else { "reads" },
                if access.atomic { " atomically" } else { "" }
            )
        };
        Diagnostic::fault(format!(
            "data race on {} in the kernel `{}`",
            self.element(memory, offset),
            self.program.kernel.sites.name
        ))
        .at(later.span)
        .label(deed(later))
        .related(earlier.span, deed(earlier))
        .help("put a barrier between the two, or make both atomic")
    }
}
