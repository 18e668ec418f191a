//! The memory of a team's regions. All PEs make and free the same regions in the same order, so their heaps agree.
//!
//! Making a window takes many messages, and MPICH allows about 2000 of them, so small regions share one.

use super::errors::TeamError;
use super::handshake::{Call, Collective};
use super::job::{Job, Membership};
use super::library::Mpi;
use super::mpi::{Target, Window};
use super::{Team, machine};
use crate::device::ALLOCATION_ALIGN;
use crate::diagnostic::{OrBug, Result};
use crate::runtime::{Array, DeviceName, ExternalMemory, Layout, Session};
use std::ops::Range;
use std::sync::Arc;

const SHARED_SLAB: usize = 4 << 20;

#[derive(Default)]
pub struct Heap {
    slabs: Vec<Slab>,
    /// How many regions the team has made.
    made: usize,
}

/// One window.
pub struct Slab {
    window: Window,
    /// Where the aligned part starts in each PE's window.
    starts: Arc<[usize]>,
    /// The address of this PE's aligned part.
    address: usize,
    bytes: usize,
    /// How many of them have been written, and so have pages.
    touched: usize,
    /// How many PEs have their parts in the same file of /dev/shm as this one; 0 if it is in none.
    sharers: usize,
    /// In the order of their ranges.
    pub blocks: Vec<Block>,
}

/// The memory of one region.
pub struct Block {
    serial: usize,
    range: Range<usize>,
    external: ExternalMemory,
    /// Whether this PE has held it since the last sweep.
    was_held: bool,
}

/// Where a region is on all PEs. It is valid while an array of the region's own part is held.
#[derive(Clone)]
pub struct Placement {
    pub serial: usize,
    window: Window,
    starts: Arc<[usize]>,
    offset: usize,
}

impl Placement {
    #[inline]
    pub fn target(&self, pe: usize, offset: usize) -> Target {
        Target { window: self.window, pe, offset: self.starts[pe] + self.offset + offset }
    }
}

impl Slab {
    /// The first gap of so many bytes: how many blocks are before it, and where it starts.
    fn gap(&self, bytes: usize) -> Option<(usize, usize)> {
        let starts = std::iter::once(0).chain(self.blocks.iter().map(|block| block.range.end));
        let ends = self.blocks.iter().map(|block| block.range.start).chain([self.bytes]);
        starts.zip(ends).enumerate().find_map(|(index, (start, end))| (end - start >= bytes).then_some((index, start)))
    }

    fn hold(&mut self, index: usize, layout: Layout) -> (Array, Placement) {
        let block = &mut self.blocks[index];
        block.was_held = true;
        // SAFETY: the block lies in this aligned host memory and was zeroed, and a sweep frees it only if it is not held.
        let array = unsafe { block.external.array((self.address + block.range.start) as u64, layout) };
        let (serial, offset) = (block.serial, block.range.start);
        (array, Placement { serial, window: self.window, starts: self.starts.clone(), offset })
    }
}

impl Heap {
    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.slabs.iter().flat_map(|slab| &slab.blocks)
    }

    /// Whether this PE has released a region since the last sweep.
    pub fn has_released(&self) -> bool {
        self.blocks().any(|block| block.was_held && !block.external.is_in_use())
    }

    /// A new hold on a region that some PE has kept.
    pub fn hold(&mut self, serial: usize, layout: Layout) -> (Array, Placement) {
        let position = |slab: &Slab| slab.blocks.iter().position(|block| block.serial == serial);
        let found = self.slabs.iter_mut().find_map(|slab| Some((position(slab)?, slab)));
        let (index, slab) = found.or_bug("a region that a PE holds has been freed");
        slab.hold(index, layout)
    }

    /// # Safety
    /// No memory of a slab that is `chosen` is used again.
    pub unsafe fn free_slabs(&mut self, mpi: &Mpi, mut chosen: impl FnMut(&Slab) -> bool) -> Result<()> {
        for slab in self.slabs.extract_if(.., |slab| chosen(slab)) {
            mpi.unlock_all(slab.window)?;
            // SAFETY: the caller's promise.
            unsafe { mpi.free(slab.window)? };
        }
        Ok(())
    }
}

impl Membership {
    /// Frees the regions that no PE holds. All PEs of the team are in one handshake, so none is passing a handle on.
    pub fn sweep(&mut self, mpi: &Mpi) -> Result<()> {
        let held: Vec<u8> = self.heap.blocks().map(|block| block.external.is_in_use().into()).collect();
        if held.is_empty() {
            return Ok(());
        }
        let mut all = vec![0; held.len() * self.team.size()];
        // SAFETY: `all` is as long as `held` for each PE.
        unsafe { mpi.all_gather(self.communicator, &held, &mut all)? };
        let mut index = 0;
        for slab in &mut self.heap.slabs {
            slab.blocks.retain_mut(|block| {
                block.was_held = held[index] != 0;
                let is_held_anywhere = all[index..].iter().step_by(held.len()).any(|flag| *flag != 0);
                index += 1;
                is_held_anywhere
            });
        }
        let mut has_spare = false;
        let is_surplus = |slab: &Slab| {
            slab.blocks.is_empty() && (slab.bytes > SHARED_SLAB || std::mem::replace(&mut has_spare, true))
        };
        // SAFETY: only slabs with no region in them are chosen.
        unsafe { self.heap.free_slabs(mpi, is_surplus) }
    }
}

impl Job {
    /// A new region of zeros, once the team has agreed on `layout`.
    pub fn allocate(&mut self, session: &mut Session, team: &Team, layout: Layout) -> Result<(Array, Placement)> {
        let (bytes, runtime) = (layout.bytes().max(1).next_multiple_of(ALLOCATION_ALIGN), session.runtime);
        // All PEs fail if one does, so that their heaps still agree.
        let require_all = |job: &mut Job, fits: bool, is_shared: bool| -> Result<()> {
            let entries = job.handshake(team, Call::of(Collective::Region), &[fits.into()], session.cancel())?;
            let Some(short) = entries.iter().position(|entry| entry.data() == Some(&[0])) else { return Ok(()) };
            Err(TeamError::OutOfMemory { pe: team.members()[short], bytes: layout.bytes(), is_shared }.into())
        };
        // MPI maps more than the machine or /dev/shm has without complaint, and the first write then kills the process.
        let fits = bytes.saturating_mul(self.pes_on_this_machine.min(team.size())) <= machine::memory();
        let external = runtime
            .device(DeviceName::Cpu)
            .ok()
            .filter(|_| fits)
            .and_then(|cpu| ExternalMemory::new(runtime, cpu, bytes));
        require_all(self, external.is_some(), false)?;
        let external = external.or_bug("the team overlooked a PE that has no memory");

        let slabs = &self.membership(team.key()).heap.slabs;
        let gap = slabs.iter().enumerate().find_map(|(number, slab)| Some((number, slab.gap(bytes)?)));
        let (number, (index, start)) = gap.unwrap_or((slabs.len(), (0, 0)));
        if gap.is_none() {
            self.add_slab(team, bytes.max(SHARED_SLAB))?;
        }
        let Slab { touched, sharers, .. } = self.membership(team.key()).heap.slabs[number];
        if start + bytes > touched {
            let needed = (start + bytes - touched).saturating_mul(sharers);
            require_all(self, needed <= machine::free_shared_memory(), true)?;
        }
        let heap = &mut self.membership(team.key()).heap;
        let slab = &mut heap.slabs[number];
        (heap.made, slab.touched) = (heap.made + 1, touched.max(start + bytes));
        // SAFETY: the gap lies in this PE's part of the window, and no region is in it.
        unsafe { std::ptr::write_bytes((slab.address + start) as *mut u8, 0, bytes) };
        slab.blocks.insert(index, Block { serial: heap.made, range: start..start + bytes, external, was_held: true });
        let held = slab.hold(index, layout);
        // No PE may write to another's part before that is zero.
        require_all(self, true, false).map(|()| held)
    }

    fn add_slab(&mut self, team: &Team, bytes: usize) -> Result<()> {
        let communicator = self.communicator(team);
        // Some MPICH versions misplace puts unless the size is padded, and none promises an alignment.
        let allocate = || self.mpi.allocate(communicator, bytes + ALLOCATION_ALIGN);
        let (window, base) = match self.window_lock {
            Some(window_lock) if team.pe() == 0 => self.mpi.exclusively(window_lock, allocate)?,
            _ => allocate()?,
        };
        self.mpi.lock_all(window)?;
        let (address, mut starts) = (base.next_multiple_of(ALLOCATION_ALIGN), vec![0; team.size()]);
        // SAFETY: there is a word for each PE.
        unsafe { self.mpi.all_gather(communicator, &[address - base], &mut starts)? };
        let sharers = machine::shared_mapping(address).map_or(0, |len| len / bytes);
        let slab = Slab { window, starts: starts.into(), address, bytes, touched: 0, sharers, blocks: Vec::new() };
        self.membership(team.key()).heap.slabs.push(slab);
        Ok(())
    }
}
