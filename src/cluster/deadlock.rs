//! Finds PEs that wait for each other in collectives of different teams, which no one handshake can see.
//!
//! This is Chandy, Misra and Haas's edge chasing. A PE that has waited for a while sends a probe to its team. A PE that
//! has not begun that handshake, and waits in another, passes the probe on to that one's team. A probe that gets back
//! to its first sender, who is still waiting, has gone round a cycle. A PE that is only slow passes nothing on.

use super::Team;
use super::errors::TeamError;
use super::job::Job;
use super::library::Mpi;
use super::mpi::Request;
use crate::diagnostic::Result;
use std::sync::Arc;
use std::time::{Duration, Instant};

const PROBE_DELAY: Duration = Duration::from_millis(500);

/// One wait of one PE: its number in the world, and how many waits it has begun.
type Origin = [u64; 2];
/// Its origin, a team's key, the number of the handshake there, and the last sender with the collective that it calls.
type Probe = [u64; 6];

#[derive(Default)]
pub struct Probes {
    waits: u64,
    /// When the present wait was first polled, and whose probes it has passed on.
    since: Option<Instant>,
    forwarded: Vec<Origin>,
    /// Those that have not been received yet.
    sent: Vec<(Request, Arc<Probe>)>,
}

impl Probes {
    pub fn begin_wait(&mut self) {
        (self.waits, self.since, self.forwarded) = (self.waits + 1, None, Vec::new());
    }

    fn forget_received(&mut self, mpi: &Mpi) -> Result<()> {
        self.sent.retain_mut(|(request, _)| mpi.is_done(request) != Ok(true));
        mpi.require_running()
    }
}

impl Job {
    /// Sends and forwards probes. It is polled while this PE waits in a handshake of `team`.
    pub fn detect_deadlock(&self, team: &Team, collective: u64) -> Result<()> {
        let (probes, rank) = (&mut *self.probes.borrow_mut(), team.members()[team.pe()]);
        // A probe's sender may know of a new team before this PE does.
        let handshakes = |key: u64| self.teams.get(&key).map_or(0, |membership| membership.handshakes);
        let forward = |probes: &mut Probes, origin: Origin| {
            if probes.forwarded.contains(&origin) {
                return Ok(());
            }
            probes.forwarded.push(origin);
            let probe = Arc::new([origin[0], origin[1], team.key(), handshakes(team.key()), rank as u64, collective]);
            for member in team.members().iter().filter(|member| **member != rank) {
                // SAFETY: the probe is kept with the request until that is done.
                probes.sent.push((unsafe { self.mpi.start_send(self.world, *member, &*probe)? }, probe.clone()));
            }
            probes.forget_received(&self.mpi)
        };
        let this_wait = [rank as u64, probes.waits];
        // Each PE on a cycle is awaited in one team while it waits in another.
        if self.teams.len() > 1 && probes.since.get_or_insert_with(Instant::now).elapsed() > PROBE_DELAY {
            forward(probes, this_wait)?;
        }
        while let Some([first_sender, wait, key, number, sender, other]) = self.receive_probe()? {
            if handshakes(key) >= number {
                continue;
            } else if [first_sender, wait] == this_wait {
                return Err(
                    TeamError::Deadlock { pes: [rank, sender as usize], collectives: [collective, other] }.into()
                );
            }
            forward(probes, [first_sender, wait])?;
        }
        Ok(())
    }

    fn receive_probe(&self) -> Result<Option<Probe>> {
        self.mpi.has_message(self.world)?.then(|| self.mpi.receive(self.world)).transpose()
    }

    /// Receives the probes that are still under way after the last handshake, as MPI requires before it ends.
    pub fn drain_probes(&mut self, world: &Team) -> Result<()> {
        while !self.probes.get_mut().sent.is_empty() {
            self.receive_probe()?;
            self.probes.get_mut().forget_received(&self.mpi)?;
        }
        let mut all = vec![0u8; world.size()];
        // SAFETY: there is a byte for each PE, and both buffers outlast the wait.
        let all_settled = unsafe { self.mpi.start_all_gather(self.world, &[0], &mut all)? };
        self.mpi.wait(all_settled, || self.receive_probe().map(drop))
    }
}
