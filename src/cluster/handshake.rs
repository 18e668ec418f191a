//! The exchange that opens every collective. Each PE tells all others what it is calling, so that a difference is a
//! fault where MPI would hang or mix up data. Short data is sent inline, which spares a second exchange.

use super::Team;
use super::errors::TeamError;
use super::job::{Job, JobGuard};
use crate::diagnostic::{Cancellation, Result};
use crate::runtime::Session;
use crate::types::Type;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering, fence};

/// It makes an [`Entry`] 128 bytes long.
const INLINE_BYTES: usize = 72;

#[derive(Clone, Copy)]
pub enum Collective {
    End,
    Barrier,
    Split,
    Region,
    Sum,
    Min,
    Max,
    Gather,
    Broadcast,
}

impl Collective {
    /// The library's function for each variant, in their order.
    pub const FUNCTIONS: [&str; 9] =
        ["", "barrier", "split", "region", "all_sum", "all_min", "all_max", "all_gather", "broadcast"];
}

/// What the PEs of a collective must agree on. Each collective leaves at 0 what does not apply to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Call {
    pub collective: u64,
    pub ty: u64,
    pub root: u64,
    pub count: u64,
    shape: u64,
}

/// What one PE sends in a handshake.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    call: Call,
    /// 1 if the PE has released a region since the last sweep.
    has_released: u64,
    /// The length of its data.
    pub len: usize,
    inline: [u8; INLINE_BYTES],
}

/// The FNV-1a hash of `bytes`, which is the same in every process.
pub fn fingerprint(bytes: impl IntoIterator<Item = u8>) -> u64 {
    const FNV_START: u64 = 0xcbf2_9ce4_8422_2325;
    const FNV_PRIME: u64 = 0x100_0000_01b3;
    bytes.into_iter().fold(FNV_START, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME))
}

pub fn to_bytes(words: &[usize]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn from_bytes(bytes: &[u8]) -> Vec<usize> {
    bytes.as_chunks().0.iter().map(|word| usize::from_le_bytes(*word)).collect()
}

impl Call {
    pub fn of(collective: Collective) -> Call {
        Call { collective: collective as u64, ..Call::default() }
    }

    pub fn on(self, ty: &Type) -> Call {
        let ty = match ty {
            Type::Scalar(scalar) => *scalar as u64,
            _ => fingerprint(ty.to_string().bytes().chain(ty.size().to_le_bytes())),
        };
        Call { ty, ..self }
    }

    pub fn rooted(self, root: usize) -> Call {
        Call { root: root as u64, ..self }
    }

    pub fn shaped(self, extents: &[usize]) -> Call {
        let count = extents.iter().fold(1u64, |count, extent| count.saturating_mul(*extent as u64));
        Call { count, shape: fingerprint(extents.iter().flat_map(|extent| extent.to_le_bytes())), ..self }
    }
}

impl Entry {
    /// `None` if it was too long to be sent inline.
    pub fn data(&self) -> Option<&[u8]> {
        self.inline.get(..self.len)
    }
}

impl Team {
    /// Finishes this PE's launches and transfers, and shakes hands with the other PEs if there are any.
    pub fn handshake(&self, session: &mut Session, call: Call, data: &[u8]) -> Result<Option<(JobGuard, Vec<Entry>)>> {
        session.synchronise()?;
        if self.size() == 1 {
            return Ok(None);
        }
        let mut job = Job::lock()?;
        let entries = job.handshake(self, call, data, session.cancel())?;
        Ok(Some((job, entries)))
    }
}

impl Job {
    /// Returns once all PEs of `team` have made the same call, with each one's entry.
    pub fn handshake(&mut self, team: &Team, call: Call, data: &[u8], cancel: &AtomicBool) -> Result<Vec<Entry>> {
        let has_released = self.teams.values().any(|known| known.heap.has_released() && team.includes(&known.team));
        let membership = self.membership(team.key());
        membership.handshakes += 1;
        let communicator = membership.communicator;
        let mut entry = Entry { call, has_released: has_released.into(), len: data.len(), inline: [0; INLINE_BYTES] };
        entry.inline.iter_mut().zip(data).for_each(|(to, from)| *to = *from);
        // MPI may still use these after a wait is given up, so they are then leaked.
        let mut entries = ManuallyDrop::new(vec![entry; team.size() + 1]);
        let (all, sent) = entries.split_at_mut(team.size());

        // With MPI's unified memory model, these fences order plain accesses to windows around the handshake.
        fence(Ordering::SeqCst);
        // SAFETY: `all` holds an entry for each PE, and the entries are freed only once the request is done.
        let request = unsafe { self.mpi.start_all_gather(communicator, sent, all)? };
        self.probes.get_mut().begin_wait();
        self.mpi.wait(request, || match cancel.load(Ordering::Relaxed) {
            true => Err(Cancellation::Interrupted.into()),
            false => self.detect_deadlock(team, call.collective),
        })?;
        fence(Ordering::SeqCst);

        let mut entries = ManuallyDrop::into_inner(entries);
        entries.pop();
        if let Some(other) = entries.iter().position(|entry| entry.call != entries[0].call) {
            let (pes, calls) = ([0, other].map(|pe| team.members()[pe]), [0, other].map(|pe| entries[pe].call));
            return Err(TeamError::Mismatch { pes, calls }.into());
        }
        if entries.iter().any(|entry| entry.has_released != 0) {
            let mut present = self.teams.values_mut().filter(|known| team.includes(&known.team));
            present.try_for_each(|known| known.sweep(&self.mpi))?;
        }
        Ok(entries)
    }
}
