//! Finds PEs that wait for each other in collectives of different teams, which no one meeting can see.
//!
//! This is Chandy, Misra and Haas's edge chasing. A PE that has waited for a while sends a probe to its team. A PE that
//! has not come to that meeting, and waits in another, passes the probe on to that one's team. A probe that gets back
//! to its first sender, who is still waiting, has gone round a cycle. A PE that is only slow passes nothing on.

use super::Team;
use super::job::{Job, Membership};
use super::meeting::{activity, different_collectives, to_bytes, to_words};
use super::mpi::{Communicator, Mpi, Request};
use crate::diagnostic::Result;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(500);
const PROBE_WORDS: usize = 6;

/// One wait of one PE: its number in the world, and how many waits it has begun.
type Origin = [u64; 2];

#[derive(Default)]
pub struct Probes {
    waits: u64,
    /// Those that have not been received yet, with their bytes.
    sent: Vec<(Request, Arc<[u8]>)>,
}

/// What a PE does while it waits in one meeting.
pub struct Watch<'j> {
    probes: &'j mut Probes,
    mpi: &'j Mpi,
    world: Communicator,
    teams: &'j BTreeMap<u64, Membership>,
    team: &'j Team,
    collective: u64,
    since: Option<Instant>,
    passed_on: Vec<Origin>,
}

fn receive(mpi: &Mpi, world: Communicator) -> Result<Option<[u64; PROBE_WORDS]>> {
    let mut probe = [0; 8 * PROBE_WORDS];
    mpi.has_message(world)?.then(|| mpi.receive(world, &mut probe).map(|()| to_words(&probe))).transpose()
}

impl Probes {
    pub fn watch<'j>(
        &'j mut self,
        mpi: &'j Mpi,
        world: Communicator,
        teams: &'j BTreeMap<u64, Membership>,
        team: &'j Team,
        collective: u64,
    ) -> Watch<'j> {
        self.waits += 1;
        Watch { probes: self, mpi, world, teams, team, collective, since: None, passed_on: Vec::new() }
    }

    fn forget_received(&mut self, mpi: &Mpi) -> Result<()> {
        self.sent.retain_mut(|(request, _)| mpi.is_done(request) != Ok(true));
        mpi.require_running()
    }
}

impl Watch<'_> {
    fn meetings(&self, team: u64) -> u64 {
        self.teams.get(&team).map_or(0, |membership| membership.meetings)
    }

    fn own_number(&self) -> usize {
        self.team.members()[self.team.pe()]
    }

    pub fn poll(&mut self) -> Result<()> {
        let own = [self.own_number() as u64, self.probes.waits];
        // Each PE on a cycle is awaited in one team while it waits in another.
        if self.teams.len() > 1 && self.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            self.pass_on(own)?;
        }
        while let Some([first_sender, wait, team, meeting, sender, collective]) = receive(self.mpi, self.world)? {
            if self.meetings(team) >= meeting {
                continue;
            } else if [first_sender, wait] == own {
                let (pe, does, sender_does) = (own[0], activity(self.collective), activity(collective));
                let details = format!("PE {pe} {does}, but PE {sender} {sender_does} and waits for it in another team");
                return Err(different_collectives(details));
            }
            self.pass_on([first_sender, wait])?;
        }
        Ok(())
    }

    fn pass_on(&mut self, origin: Origin) -> Result<()> {
        if self.passed_on.contains(&origin) {
            return Ok(());
        }
        self.passed_on.push(origin);
        self.probes.forget_received(self.mpi)?;
        let (key, own) = (self.team.key(), self.own_number());
        let probe: Arc<[u8]> =
            to_bytes(&[origin[0], origin[1], key, self.meetings(key), own as u64, self.collective]).into();
        for member in self.team.members().iter().filter(|member| **member != own) {
            // SAFETY: the bytes are kept with the request until it is done.
            let request = unsafe { self.mpi.start_send(self.world, *member, &probe)? };
            self.probes.sent.push((request, probe.clone()));
        }
        Ok(())
    }
}

impl Job {
    /// Receives the probes that are still under way after the last meeting, as MPI requires before it ends.
    pub fn settle_probes(&mut self, world: &Team) -> Result<()> {
        while !self.probes.sent.is_empty() {
            receive(&self.mpi, self.world)?;
            self.probes.forget_received(&self.mpi)?;
        }
        let mut all = vec![0; world.size()];
        // SAFETY: there is a byte for each PE, and both buffers outlast the wait.
        let all_settled = unsafe { self.mpi.start_all_gather(self.world, &[0], &mut all)? };
        self.mpi.wait(all_settled, || receive(&self.mpi, self.world).map(drop))
    }
}
