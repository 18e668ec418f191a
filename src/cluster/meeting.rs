//! The exchange that opens every collective. Each PE tells all others what it is calling, so that a difference is a
//! fault where MPI would hang or mix up data. Short data travels along, and then no more is sent.

use super::Team;
use super::job::Job;
use crate::diagnostic::{Diagnostic, Result, counted};
use crate::runtime::Session;
use crate::types::Type;
use parking_lot::MappedMutexGuard;
use std::sync::atomic::{AtomicBool, Ordering, fence};

const CALL_WORDS: usize = 5;
/// The call, whether the PE has let go of a region, and the length of its data.
const HEAD_BYTES: usize = 8 * (CALL_WORDS + 2);
const SHORT_DATA: usize = 72;
const ENTRY_BYTES: usize = HEAD_BYTES + SHORT_DATA;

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

/// What the PEs of a collective must agree on. Each collective leaves at 0 what does not apply to it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Call {
    collective: u64,
    ty: u64,
    root: u64,
    count: u64,
    shape: u64,
}

/// What one PE brings to a meeting.
pub struct Entry([u8; ENTRY_BYTES]);

/// MPI's buffers for a meeting. They belong to the job, since a meeting that is given up still has them.
#[derive(Default)]
pub struct Entries {
    own: Vec<u8>,
    all: Vec<u8>,
}

pub type Meeting = (MappedMutexGuard<'static, Job>, Vec<Entry>);

/// A short stand-in for `bytes`, the same in every process.
pub fn fingerprint(bytes: impl Iterator<Item = u8>) -> u64 {
    const FNV_START: u64 = 0xcbf2_9ce4_8422_2325;
    const FNV_PRIME: u64 = 0x100_0000_01b3;
    bytes.fold(FNV_START, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME))
}

pub fn to_bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The words at the start of `bytes`, and zeros past its end.
pub fn to_words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|at| bytes.as_chunks().0.get(at).map_or(0, |word| u64::from_le_bytes(*word)))
}

/// What a PE is doing, given the number of its [`Collective`].
pub fn activity(collective: u64) -> String {
    let names = ["barrier", "split", "region", "all_sum", "all_min", "all_max", "all_gather", "broadcast"];
    let name = collective.checked_sub(1).and_then(|at| names.get(at as usize));
    name.map_or("has reached its end".into(), |name| format!("calls `{name}`"))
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

    /// The fault of PEs `a` and `b` making these calls, which differ.
    fn mismatch([a, b]: [usize; 2], [first, second]: [Call; 2]) -> Diagnostic {
        let [does, other_does] = [first, second].map(|call| activity(call.collective));
        let details = if first.collective != second.collective {
            format!("PE {a} {does}, but PE {b} {other_does}")
        } else if first.ty != second.ty {
            format!("PE {a} {does} with one type, and PE {b} with another")
        } else if first.root != second.root {
            format!("PE {a} {does} with root {}, but PE {b} with root {}", first.root, second.root)
        } else if first.count != second.count {
            let each = if first.collective == Collective::Gather as u64 { " in each row" } else { "" };
            let elements = counted(first.count as usize, "element");
            format!("PE {a} {does} with {elements}{each}, but PE {b} with {}", second.count)
        } else {
            format!("PE {a} {does} with one shape, and PE {b} with another")
        };
        different_collectives(details)
    }
}

pub fn different_collectives(details: String) -> Diagnostic {
    Diagnostic::fault(format!("the PEs call different collectives: {details}"))
        .help("all PEs of a team must call the same collectives, in the same order")
}

impl Entry {
    fn call(&self) -> Call {
        let [collective, ty, root, count, shape] = to_words(&self.0);
        Call { collective, ty, root, count, shape }
    }

    fn has_released(&self) -> bool {
        to_words(&self.0[8 * CALL_WORDS..]) == [1]
    }

    pub fn len(&self) -> usize {
        to_words::<1>(&self.0[HEAD_BYTES - 8..])[0] as usize
    }

    /// `None` if it was too long to travel along.
    pub fn data(&self) -> Option<&[u8]> {
        self.0[HEAD_BYTES..].get(..self.len())
    }
}

impl Team {
    /// Finishes this PE's launches and transfers, and meets the other PEs if there are any.
    pub(super) fn meet(&self, session: &mut Session, call: Call, data: &[u8]) -> Result<Option<Meeting>> {
        session.synchronise()?;
        if self.size() == 1 {
            return Ok(None);
        }
        let mut job = Job::lock()?;
        let entries = job.meet(self, call, data, &session.runtime.settings.cancel)?;
        Ok(Some((job, entries)))
    }
}

impl Job {
    /// Returns once all PEs of `team` have come with the same call, with what each has brought.
    pub fn meet(&mut self, team: &Team, call: Call, data: &[u8], cancel: &AtomicBool) -> Result<Vec<Entry>> {
        let has_released = self.teams.values().any(|known| known.heap.has_released() && team.includes(&known.team));
        let membership = self.membership(team.key())?;
        membership.meetings += 1;
        let communicator = membership.communicator;
        let Entries { own, all } = &mut self.entries;
        let head =
            [call.collective, call.ty, call.root, call.count, call.shape, has_released.into(), data.len() as u64];
        own.clear();
        head.iter().for_each(|word| own.extend(word.to_le_bytes()));
        own.extend(if data.len() <= SHORT_DATA { data } else { &[] });
        own.resize(ENTRY_BYTES, 0);
        all.resize(ENTRY_BYTES * team.size(), 0);

        // With MPI's unified memory model, these fences order plain accesses to windows around the meeting.
        fence(Ordering::SeqCst);
        // SAFETY: there is room for each PE's entry. If the wait fails, the job stops and never touches them again.
        let request = unsafe { self.mpi.start_all_gather(communicator, own, all)? };
        let mut watch = self.probes.watch(&self.mpi, self.world, &self.teams, team, call.collective);
        self.mpi.wait(request, || {
            if cancel.load(Ordering::Relaxed) { Err(Diagnostic::cancelled()) } else { watch.poll() }
        })?;
        fence(Ordering::SeqCst);

        let entries: Vec<Entry> = all.as_chunks().0.iter().map(|bytes| Entry(*bytes)).collect();
        if let Some(other) = entries.iter().position(|entry| entry.call() != entries[0].call()) {
            let pes = [0, other];
            return Err(Call::mismatch(pes.map(|pe| team.members()[pe]), pes.map(|pe| entries[pe].call())));
        }
        if entries.iter().any(Entry::has_released) {
            let mut present = self.teams.values_mut().filter(|known| team.includes(&known.team));
            present.try_for_each(|known| known.sweep(&self.mpi))?;
        }
        Ok(entries)
    }
}
