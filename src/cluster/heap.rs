//! The memory of a team's regions. All PEs make and free the same regions in the same order, so their heaps agree.
//!
//! Making a window takes many messages, and MPICH allows about 2000 of them, so small regions share one.

use super::Team;
use super::job::{Job, Membership};
use super::meeting::{Call, Collective, to_words};
use super::mpi::{Mpi, Target, Window};
use crate::device::ALLOCATION_ALIGN;
use crate::diagnostic::{Diagnostic, Result};
use crate::runtime::{Array, DeviceName, Layout, Loan, Session};
use std::ops::Range;
use std::sync::Arc;

const SHARED_SLAB: usize = 4 << 20;

#[derive(Default)]
pub struct Heap {
    slabs: Vec<Slab>,
    /// How many regions the team has made.
    made: u64,
}

/// One window.
pub struct Slab {
    window: Window,
    /// Where the aligned part starts in each PE's window.
    starts: Arc<[usize]>,
    /// The address of this PE's aligned part.
    address: usize,
    bytes: usize,
    /// In the order of their ranges.
    blocks: Vec<Block>,
}

/// The memory of one region.
struct Block {
    serial: u64,
    range: Range<usize>,
    loan: Loan,
    /// Whether this PE has held it since the last sweep.
    was_held: bool,
}

/// Where a region is on all PEs. It is valid while an array of the region's own part is held.
#[derive(Clone)]
pub struct Site {
    pub serial: u64,
    window: Window,
    starts: Arc<[usize]>,
    offset: usize,
}

impl Site {
    #[inline]
    pub fn target(&self, pe: usize, offset: usize) -> Target {
        Target { window: self.window, pe, offset: self.starts[pe] + self.offset + offset }
    }
}

impl Slab {
    pub fn is_unused(&self) -> bool {
        self.blocks.is_empty()
    }

    /// The first gap of so many bytes: how many blocks are before it, and where it starts.
    fn gap(&self, bytes: usize) -> Option<(usize, usize)> {
        let starts = std::iter::once(0).chain(self.blocks.iter().map(|block| block.range.end));
        let ends = self.blocks.iter().map(|block| block.range.start).chain([self.bytes]);
        starts.zip(ends).enumerate().find(|(_, (start, end))| end - start >= bytes).map(|(at, (start, _))| (at, start))
    }

    fn hold(&mut self, at: usize, layout: Layout) -> Result<(Array, Site)> {
        let block = &mut self.blocks[at];
        block.was_held = true;
        // SAFETY: the block lies in this aligned host memory and was zeroed, and a sweep frees it only if it is not held.
        let array = unsafe { block.loan.array((self.address + block.range.start) as u64, layout)? };
        Ok((
            array,
            Site { serial: block.serial, window: self.window, starts: self.starts.clone(), offset: block.range.start },
        ))
    }
}

impl Heap {
    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.slabs.iter().flat_map(|slab| &slab.blocks)
    }

    /// Whether this PE has let go of a region since the last sweep.
    pub fn has_released(&self) -> bool {
        self.blocks().any(|block| block.was_held && !block.loan.is_held())
    }

    /// A new hold on a region that some PE has kept.
    pub fn hold(&mut self, serial: u64, layout: Layout) -> Result<(Array, Site)> {
        for slab in &mut self.slabs {
            if let Some(at) = slab.blocks.iter().position(|block| block.serial == serial) {
                return slab.hold(at, layout);
            }
        }
        Err(Diagnostic::fault("this region has been freed"))
    }

    /// # Safety
    /// No memory of a slab that is `chosen` is used again.
    pub unsafe fn free_slabs(&mut self, mpi: &Mpi, mut chosen: impl FnMut(&Slab) -> bool) -> Result<()> {
        for slab in self.slabs.extract_if(.., |slab| chosen(slab)) {
            mpi.close(slab.window)?;
            // SAFETY: the caller's promise.
            unsafe { mpi.free(slab.window)? };
        }
        Ok(())
    }
}

impl Membership {
    /// Frees the regions that no PE holds. All PEs of the team are in one meeting, so none is passing a handle on.
    pub fn sweep(&mut self, mpi: &Mpi) -> Result<()> {
        let own: Vec<u8> = self.heap.blocks().map(|block| block.loan.is_held().into()).collect();
        if own.is_empty() {
            return Ok(());
        }
        let mut all = vec![0; own.len() * self.team.size()];
        // SAFETY: there is room for each PE's bytes.
        unsafe { mpi.all_gather(self.communicator, &own, &mut all)? };
        let mut at = 0;
        for slab in &mut self.heap.slabs {
            slab.blocks.retain_mut(|block| {
                block.was_held = own[at] != 0;
                let is_held_anywhere = all[at..].iter().step_by(own.len()).any(|held| *held != 0);
                at += 1;
                is_held_anywhere
            });
        }
        let mut has_spare = false;
        let is_surplus =
            |slab: &Slab| slab.is_unused() && (slab.bytes > SHARED_SLAB || std::mem::replace(&mut has_spare, true));
        // SAFETY: only slabs with no region in them are chosen.
        unsafe { self.heap.free_slabs(mpi, is_surplus) }
    }
}

fn machine_memory() -> usize {
    #[cfg(unix)]
    // SAFETY: these only read the system's settings.
    let [pages, page_size] = unsafe { [libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)] };
    #[cfg(not(unix))]
    let [pages, page_size] = [-1isize; 2];
    (pages as usize).saturating_mul(page_size as usize)
}

impl Job {
    /// A new region of zeros, once the team has met and agreed on `layout`.
    pub fn allocate(&mut self, session: &mut Session, team: &Team, layout: Layout) -> Result<(Array, Site)> {
        let (bytes, runtime) = (layout.bytes().max(1).next_multiple_of(ALLOCATION_ALIGN), session.runtime);
        let (call, cancel) = (Call::of(Collective::Region), &runtime.settings.cancel);
        // MPI maps more than the machine has without complaint, and the process is then killed.
        let fits = bytes.saturating_mul(self.pes_on_this_machine.min(team.size())) <= machine_memory();
        let loan = runtime.device(DeviceName::Cpu).ok().filter(|_| fits).and_then(|cpu| Loan::new(runtime, cpu, bytes));
        let entries = self.meet(team, call, &[loan.is_some().into()], cancel)?;
        let short = entries.iter().position(|entry| entry.data() == Some(&[0]));
        let (Some(loan), None) = (loan, short) else {
            let (bytes, pe) = (layout.bytes(), team.members()[short.unwrap_or(team.pe())]);
            return Err(Diagnostic::fault(format!("out of memory: PE {pe} has no room for a region of {bytes} bytes")));
        };

        let slabs = &self.membership(team.key())?.heap.slabs;
        let gap = slabs.iter().enumerate().find_map(|(number, slab)| Some((number, slab.gap(bytes)?)));
        let (number, (at, start)) = gap.unwrap_or((slabs.len(), (0, 0)));
        if gap.is_none() {
            self.add_slab(team, bytes.max(SHARED_SLAB))?;
        }
        let heap = &mut self.membership(team.key())?.heap;
        let slab = &mut heap.slabs[number];
        heap.made += 1;
        // SAFETY: the gap lies in this PE's part of the window, and no region is in it.
        unsafe { std::ptr::write_bytes((slab.address + start) as *mut u8, 0, bytes) };
        slab.blocks.insert(at, Block { serial: heap.made, range: start..start + bytes, loan, was_held: true });
        let held = slab.hold(at, layout)?;
        // No PE may write to another's part before that is zero.
        self.meet(team, call, &[], cancel)?;
        Ok(held)
    }

    fn add_slab(&mut self, team: &Team, bytes: usize) -> Result<()> {
        let communicator = self.membership(team.key())?.communicator;
        // Some MPICH versions misplace puts unless the size is padded, and none promises an alignment.
        let allocate = || self.mpi.allocate(communicator, bytes + ALLOCATION_ALIGN);
        let (window, base) = match self.turns {
            Some(turns) if team.pe() == 0 => self.mpi.exclusively(turns, allocate)?,
            _ => allocate()?,
        };
        self.mpi.open(window)?;
        let (address, mut starts) = (base.next_multiple_of(ALLOCATION_ALIGN), vec![0; 8 * team.size()]);
        // SAFETY: there is a word for each PE.
        unsafe { self.mpi.all_gather(communicator, &((address - base) as u64).to_le_bytes(), &mut starts)? };
        let starts = starts.chunks(8).map(|word| to_words::<1>(word)[0] as usize).collect();
        self.membership(team.key())?.heap.slabs.push(Slab { window, starts, address, bytes, blocks: Vec::new() });
        Ok(())
    }
}
