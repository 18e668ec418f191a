//! Runs a launch: blocks in order, and in each block every thread as far as its next collective.

use super::bytecode::{Bytecode, Step};
use super::errors::{DebugError, Racer};
use super::races::{Access, Clock, Detector, Stamp};
use crate::device::tiles::{self, Fragment, Window};
use crate::device::{HOST_SHARED_BYTES, Launch};
use crate::diagnostic::{Cancellation, OrBug, Result, Span, bug};
use crate::ir::{Address, MemoryId, MemoryKind, Op, Report, Scope, SharedSize, Stmt, Tile, TileOp, WARP};
use crate::types::Scalar;
use crate::types::arithmetic::Atomic;
use std::sync::atomic::Ordering;

#[derive(Clone)]
struct Thread {
    /// The step that it runs next, or the collective where it waits.
    next_step: usize,
    values: Vec<u64>,
    variables: Vec<u64>,
    local: Vec<u8>,
    clock: Clock,
}

struct Run<'r> {
    code: &'r Bytecode,
    launch: &'r Launch<'r>,
    counts: Vec<u64>,
    /// Where each shared memory starts in `shared`, and each local one in a thread's own.
    starts: Vec<usize>,
    shared: Vec<u8>,
    detector: Detector,
}

/// # Safety
/// As for `Code::launch`.
pub unsafe fn run(code: &Bytecode, launch: &Launch) -> Result<()> {
    let kernel = &code.kernel;
    let mut values: Vec<u64> = kernel.graph.values().map(|value| kernel.graph.constant(value).unwrap_or(0)).collect();
    let mut counts = Vec::new();
    code.prologue.run(launch.inputs, |bits| counts.push(bits));
    let parameters = counts.split_off(kernel.space.axes.len());
    kernel.parameters.iter().zip(parameters).for_each(|(parameter, bits)| values[parameter.index()] = bits);
    let (mut starts, mut local_bytes, layout) = (vec![0; kernel.memories.len()], 0, kernel.shared_layout());
    for (start, memory) in starts.iter_mut().zip(&kernel.memories) {
        *start = local_bytes;
        local_bytes += memory.local_bytes();
    }
    let mut shared_starts: Vec<usize> = layout.fixed.iter().map(|(_, start)| *start).collect();
    let shared = vec![0; layout.place(launch.inputs, HOST_SHARED_BYTES, |start| shared_starts.push(start))?];
    let shared_ids: Vec<MemoryId> =
        layout.fixed.iter().map(|(id, _)| *id).chain(layout.sized.iter().map(|(id, ..)| *id)).collect();
    shared_ids.iter().zip(shared_starts).for_each(|(id, start)| starts[id.index()] = start);

    let (count, fresh) = (kernel.space.threads.map_or(1, |(_, count)| count), Clock::default());
    let _threads = code.budget.reserve(count * (8 * (values.len() + kernel.variables.len()) + local_bytes))?;
    let (variables, local) = (vec![0; kernel.variables.len()], vec![0; local_bytes]);
    let mut threads = vec![Thread { next_step: 0, values, variables, local, clock: fresh.clone() }; count];
    let detector = Detector::new(kernel.memories.len(), code.budget.reserve(0)?);
    let mut run = Run { code, launch, counts, starts, shared, detector };
    for group in 0..run.counts.iter().fold(1u64, |all, count| all.saturating_mul(*count)) {
        run.shared.fill(0);
        shared_ids.iter().for_each(|id| run.detector.forget(*id));
        for (number, thread) in threads.iter_mut().enumerate() {
            (thread.next_step, thread.clock) = (0, Clock::new(group, number as u16, &fresh));
            run.set_indices(&mut thread.values, &thread.clock.stamp);
        }
        run.block(&mut threads)?;
    }
    Ok(())
}

impl<'r> Run<'r> {
    /// Gives the indices of the space the values that they have in one thread.
    fn set_indices(&self, values: &mut [u64], thread: &Stamp) {
        let (space, mut rest) = (&self.code.kernel.space, thread.group);
        for (axis, count) in space.axes.iter().zip(&self.counts).rev() {
            (values[axis.index.index()], rest) = (rest % count, rest / count);
        }
        space.threads.iter().for_each(|(index, _)| values[index.index()] = thread.thread.into());
    }

    fn poll(&self) -> Result<()> {
        if self.launch.observer.cancel.load(Ordering::Relaxed) { Err(Cancellation::Interrupted.into()) } else { Ok(()) }
    }

    /// The collective where the first of some threads waits. The uniformity check has shown that all wait there.
    fn waiting(&self, threads: &[Thread]) -> Option<&'r Stmt> {
        if let Some(Step::Do(statement)) = self.code.steps.get(threads[0].next_step) { Some(statement) } else { None }
    }

    fn block(&mut self, threads: &mut [Thread]) -> Result<()> {
        loop {
            self.poll()?;
            threads.chunks_mut(WARP).try_for_each(|warp| self.warp(warp))?;
            let Some(collective) = self.waiting(threads) else { return Ok(()) };
            threads.iter_mut().for_each(|thread| thread.next_step += 1);
            // The threads meet at an operation on tiles, but it orders none of their accesses.
            if let Stmt::Tiles(op, span) = collective {
                self.tiles(op, *span, threads)?;
                continue;
            }
            Clock::join(threads.iter_mut().map(|thread| &mut thread.clock));
            for thread in &mut *threads {
                thread.clock.stamp.block_barriers = thread.clock.stamp.block_barriers.wrapping_add(1);
            }
        }
    }

    fn tiles(&mut self, op: &TileOp, span: Span, threads: &mut [Thread]) -> Result<()> {
        let values: Vec<u64> = op.values().map(|value| threads[0].values[value.index()]).collect();
        let mut values = values.into_iter();
        match *op {
            TileOp::Load(_) => {}
            TileOp::Product(ref product) => {
                let locals: Vec<u64> = threads.iter_mut().map(|thread| thread.local.as_mut_ptr() as u64).collect();
                let window = |tile: &Tile| {
                    let buffer = self.code.kernel.memory(tile.memory).buffer().or_bug("a tile is in no argument");
                    Window::of_tile(self.launch.buffers[buffer], &mut values)
                };
                let fragment = |memory: MemoryId, columns: usize, size: usize| {
                    Fragment::new(locals.iter().map(|local| local + self.starts[memory.index()] as u64), size, columns)
                };
                // SAFETY: each thread's local memory holds its fragments, and the launch's caller vouches for the views.
                unsafe { tiles::multiply(product, locals.len(), window, fragment) };
            }
            TileOp::Store { ref tile, fragment } => {
                let (window, ty, [rows, columns]) = (Window::of_tile(0, &mut values), tile.element, tile.shape);
                for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
                    let Some(offset) = window.address(row, column) else { continue };
                    let (thread, scalar) = Fragment::owner(row, column, columns);
                    let bits = ty.read(&threads[thread].local[self.starts[fragment.index()] + scalar * ty.size()..]);
                    let address =
                        Address { memory: tile.memory, index: tile.offset, scale: 0, offset: offset as i64, span };
                    self.access(&mut threads[thread], &address, ty, false, |_| Some(bits))?;
                }
            }
        }
        Ok(())
    }

    /// Runs a warp to its end, or to a collective of the whole block.
    fn warp(&mut self, lanes: &mut [Thread]) -> Result<()> {
        loop {
            lanes.iter_mut().try_for_each(|lane| self.thread(lane))?;
            match self.waiting(lanes) {
                Some(Stmt::Shuffle { result, value, lane, .. }) => {
                    for number in 0..lanes.len() {
                        let source = lanes.get(lanes[number].values[lane.index()] as usize % WARP);
                        lanes[number].values[result.index()] = source.map_or(0, |source| source.values[value.index()]);
                    }
                }
                Some(Stmt::Ballot { result, test, .. }) => {
                    let votes = lanes.iter().rfold(0, |votes, lane| votes << 1 | lane.values[test.index()]);
                    lanes.iter_mut().for_each(|lane| lane.values[result.index()] = votes);
                }
                Some(Stmt::Barrier(Scope::Warp, _)) => {
                    Clock::join(lanes.iter_mut().map(|lane| &mut lane.clock));
                    lanes.iter_mut().for_each(|lane| {
                        lane.clock.stamp.warp_barriers = lane.clock.stamp.warp_barriers.wrapping_add(1)
                    });
                }
                None | Some(Stmt::Barrier(Scope::Block, _) | Stmt::Tiles(..)) => return Ok(()),
                Some(_) => bug!("a thread waits at a statement that is no collective"),
            }
            lanes.iter_mut().for_each(|lane| lane.next_step += 1);
        }
    }

    /// Runs a thread to its end, or to a collective.
    fn thread(&mut self, thread: &mut Thread) -> Result<()> {
        while let Some(step) = self.code.steps.get(thread.next_step) {
            let values = &mut thread.values;
            thread.next_step += 1;
            match step {
                Step::Compute(value, op, ty, from) => {
                    values[value.index()] = op.evaluate(*ty, *from, |operand| values[operand.index()])
                }
                Step::Jump(target) => {
                    self.poll()?;
                    thread.next_step = *target;
                }
                Step::JumpUnless(test, target) if values[test.index()] == 0 => thread.next_step = *target,
                Step::JumpUnless(..) => {}
                Step::Count(counted, steps, exit) => {
                    let (from, step) =
                        if *steps { (counted.index, values[counted.step.index()]) } else { (counted.start, 0) };
                    let (next, end) =
                        ((values[from.index()] as i64).checked_add_unsigned(step), values[counted.end.index()] as i64);
                    match next.filter(|next| *next < end || counted.inclusive && *next == end) {
                        Some(next) => values[counted.index.index()] = next as u64,
                        None => thread.next_step = *exit,
                    }
                }
                Step::Do(statement) if statement.is_collective() => {
                    thread.next_step -= 1;
                    break;
                }
                Step::Do(statement) => self.statement(statement, thread)?,
            }
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Stmt, thread: &mut Thread) -> Result<()> {
        let kernel = &self.code.kernel;
        let shown = |report: &Report| report.args.iter().map(|arg| thread.values[arg.index()]).collect::<Vec<u64>>();
        match *statement {
            Stmt::Get(value, var) => thread.values[value.index()] = thread.variables[var.index()],
            Stmt::Set(var, value) => thread.variables[var.index()] = thread.values[value.index()],
            Stmt::Uniform { result, value, .. } => thread.values[result.index()] = thread.values[value.index()],
            Stmt::Load(value, address) => {
                thread.values[value.index()] = self.access(thread, &address, kernel.graph.ty(value), false, |_| None)?
            }
            Stmt::Store(address, value) => {
                let bits = thread.values[value.index()];
                self.access(thread, &address, kernel.graph.ty(value), false, |_| Some(bits))?;
            }
            Stmt::Atomic { result, op, address, operand, expected } => {
                let (ty, operand, expected) =
                    (kernel.graph.ty(result), thread.values[operand.index()], thread.values[expected.index()]);
                thread.values[result.index()] = self.access(thread, &address, ty, true, |old| {
                    (op != Atomic::Load).then(|| op.apply(ty, old, operand, expected))
                })?;
            }
            Stmt::Fence => thread.clock.fence(),
            Stmt::Fault(ref report) => return Err(kernel.sites.fault(report.site, &shown(report))),
            Stmt::Print(ref report) => (self.launch.observer.print)(&kernel.sites.text(report.site, &shown(report))?)?,
            Stmt::Let(_)
            | Stmt::If { .. }
            | Stmt::Block(..)
            | Stmt::Break(..)
            | Stmt::Loop(_)
            | Stmt::For(_)
            | Stmt::Require(..)
            | Stmt::Barrier(..)
            | Stmt::Shuffle { .. }
            | Stmt::WarpProduct { .. }
            | Stmt::Tiles(..)
            | Stmt::Ballot { .. } => bug!("a statement is run as a plain step"),
        }
        Ok(())
    }

    /// Reads a scalar, and writes what `change` makes of it, if anything.
    fn access(
        &mut self,
        thread: &mut Thread,
        address: &Address,
        ty: Scalar,
        atomic: bool,
        change: impl FnOnce(u64) -> Option<u64>,
    ) -> Result<u64> {
        let memory = self.code.kernel.memory(address.memory);
        let offset = thread.values[address.index.index()]
            .wrapping_mul(address.scale as u64)
            .wrapping_add(address.offset as u64) as usize;
        let start = self.starts[address.memory.index()].wrapping_add(offset);
        let mut copy = [0; 8];
        let copy = &mut copy[..ty.size()];
        let (range, missing) = (start..start.saturating_add(ty.size()), "a checked access is out of range");
        let pointer = match &memory.kind {
            MemoryKind::Constant(bytes) => {
                return Ok(ty.read(bytes.get(offset..offset.saturating_add(ty.size())).or_bug(missing)));
            }
            MemoryKind::Global { buffer, .. } => self.launch.buffers[*buffer].wrapping_add(offset as u64) as *mut u8,
            MemoryKind::Shared(_) => self.shared.get_mut(range).or_bug(missing).as_mut_ptr(),
            MemoryKind::Local(_) => thread.local.get_mut(range).or_bug(missing).as_mut_ptr(),
        };
        // SAFETY: the kernel has checked the indices against the view, which the launch's caller promises is valid.
        unsafe { std::ptr::copy_nonoverlapping(pointer, copy.as_mut_ptr(), copy.len()) };
        let old = ty.read(copy);
        let new = change(old);
        if memory.writable && !memory.is_local() {
            let access =
                Access { by: thread.clock.stamp, writes: new.is_some(), atomic, step: thread.next_step as u32 - 1 };
            if let Some(earlier) = self.detector.access(address.memory, offset, ty.size(), access, &mut thread.clock)? {
                let (element, kernel) = (self.element(address.memory, offset), self.code.kernel.sites.name.clone());
                let (earlier, later) = (self.racer(&earlier), self.racer(&access));
                return Err(DebugError::Race { element, kernel, earlier, later }.at(address.span));
            }
        }
        if let Some(new) = new {
            ty.write(new, copy);
            // SAFETY: as above, and lowering makes no store to a memory that is not writable.
            unsafe { std::ptr::copy_nonoverlapping(copy.as_ptr(), pointer, copy.len()) };
        }
        Ok(old)
    }

    /// Names the thread that made an access.
    fn author(&self, access: &Access) -> String {
        let kernel = &self.code.kernel;
        let mut known = vec![0; kernel.graph.len()];
        self.set_indices(&mut known, &access.by);
        for value in kernel.graph.needed_for(&kernel.space.point) {
            known[value.index()] = match kernel.graph.op(value) {
                Op::Input(number) => self.launch.inputs[number as usize],
                Op::Bound => known[value.index()],
                _ => kernel.graph.evaluate(value, |operand| known[operand.index()]),
            };
        }
        kernel.sites.point(&kernel.space.point.iter().map(|index| known[index.index()]).collect::<Vec<u64>>())
    }

    /// Names the element at a byte of a memory.
    fn element(&self, id: MemoryId, mut offset: usize) -> String {
        let memory = self.code.kernel.memory(id);
        let MemoryKind::Global { view: Some(view), .. } = memory.kind else {
            let is_single =
                matches!(memory.kind, MemoryKind::Shared(SharedSize::Fixed(bytes)) if bytes == memory.element_size);
            return match offset / memory.element_size.max(1) {
                0 if is_single || matches!(memory.kind, MemoryKind::Global { .. }) => format!("`{}`", memory.name),
                number => format!("element {number} of `{}`", memory.name),
            };
        };
        let (extents, strides) = self.launch.inputs[view.first..view.first + 2 * view.rank].split_at(view.rank);
        let (mut axes, mut indices) = (Vec::from_iter(0..view.rank), vec![0; view.rank]);
        axes.retain(|axis| extents[*axis] > 1 && strides[*axis] > 0);
        axes.sort_by_key(|axis| std::cmp::Reverse(strides[*axis]));
        for axis in axes {
            (indices[axis], offset) = (offset / strides[axis] as usize, offset % strides[axis] as usize);
        }
        format!("`{}{indices:?}`", memory.name)
    }

    fn racer(&self, access: &Access) -> Box<Racer> {
        let Step::Do(statement) = &self.code.steps[access.step as usize] else { bug!("a jump accesses memory") };
        let span = match statement {
            Stmt::Tiles(_, span) => *span,
            _ => statement.address().or_bug("an access has no address").span,
        };
        Box::new(Racer { thread: self.author(access), writes: access.writes, atomic: access.atomic, span })
    }
}
