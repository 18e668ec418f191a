//! Teams, and splitting them.

use super::errors::TeamError;
use super::handshake::{Call, Collective, fingerprint, to_bytes};
use super::job::Job;
use super::library::Abi;
use crate::diagnostic::{Result, counted};
use crate::runtime::Session;
use std::fmt;
use std::sync::Arc;

/// A set of PEs, which this one is in. Teams of the same PEs are one team, so splitting again uses up nothing.
#[derive(Clone)]
pub struct Team(Arc<Members>);

struct Members {
    /// Their numbers in the world, rising.
    all: Vec<usize>,
    pe: usize,
    key: u64,
}

impl Team {
    pub(super) fn new(members: Vec<usize>, pe: usize) -> Team {
        Team(Arc::new(Members { key: fingerprint(to_bytes(&members)), all: members, pe }))
    }

    #[inline]
    pub fn pe(&self) -> usize {
        self.0.pe
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.0.all.len()
    }

    pub(super) fn members(&self) -> &[usize] {
        &self.0.all
    }

    /// Identifies the team, with the same value on all PEs.
    pub(super) fn key(&self) -> u64 {
        self.0.key
    }

    pub(super) fn includes(&self, other: &Team) -> bool {
        self.key() == other.key() || other.members().iter().all(|member| self.members().binary_search(member).is_ok())
    }

    #[inline]
    pub fn checked_pe(&self, pe: i128) -> Result<usize> {
        let checked = usize::try_from(pe).ok().filter(|pe| *pe < self.size());
        checked.ok_or_else(|| TeamError::NoSuchPe { pe, size: self.size() }.into())
    }

    /// The team of the PEs that give the same color.
    pub fn split(&self, session: &mut Session, color: i64) -> Result<Team> {
        let color = color.to_le_bytes();
        let Some((mut job, entries)) = self.handshake(session, Call::of(Collective::Split), &color)? else {
            return Ok(self.clone());
        };
        let alike: Vec<usize> = (0..self.size()).filter(|pe| entries[*pe].data() == Some(&color)).collect();
        if alike.len() == self.size() {
            return Ok(self.clone());
        }
        let members = alike.iter().map(|pe| self.members()[*pe]).collect();
        let part = Team::new(members, alike.partition_point(|pe| *pe < self.pe()));
        job.make_window_lock()?;
        let communicator = job.mpi.split(job.communicator(self), alike[0])?;
        if part.size() == 1 || job.teams.contains_key(&part.key()) {
            job.mpi.free_communicator(communicator)?;
        } else {
            job.add_team(&part, communicator);
        }
        Ok(part)
    }
}

impl Job {
    /// Open MPI 4.1 gives the windows that sibling teams make at one time the same file, so they take turns, by the
    /// lock of a window of the world. The first split is always the world's, so all PEs make that together.
    fn make_window_lock(&mut self) -> Result<()> {
        if self.mpi.constants.abi == Abi::OpenMpi && self.window_lock.is_none() {
            self.window_lock = Some(self.mpi.allocate(self.world, 64)?.0);
        }
        Ok(())
    }
}

impl fmt::Display for Team {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "team of {}", counted(self.size(), "PE"))
    }
}
