//! Regions: making them, their parts, and passing a handle to other PEs.

use super::Team;
use super::errors::TeamError;
use super::handshake::{Call, Collective, from_bytes, to_bytes};
use super::heap::Placement;
use crate::diagnostic::{OrBug, Result};
use crate::runtime::{Array, DeviceName, Layout, Session};
use crate::types::Type;
use std::ops::Range;

/// A run of elements on each PE of a team.
#[derive(Clone)]
pub struct Region {
    team: Team,
    /// This PE's part, contiguous and of rank 1. The region is held for as long as its storage is.
    local: Array,
    /// `None` in a team of one, where the part is an ordinary array.
    pub(super) placement: Option<Placement>,
}

impl Region {
    /// All PEs of the team call this together.
    pub fn new(session: &mut Session, team: &Team, element: &Type, len: i128) -> Result<Region> {
        let len = usize::try_from(len).map_err(|_| TeamError::NegativeLength { len })?;
        let handshake = team.handshake(session, Call::of(Collective::Region).on(element).shaped(&[len]), &[])?;
        let layout = Layout::contiguous(&[len], element.size())?;
        let (local, placement) = match handshake {
            Some((mut job, _)) => job.allocate(session, team, layout).map(|(local, place)| (local, Some(place)))?,
            None => (session.allocate(&session.runtime.device(DeviceName::Cpu)?, layout, true)?, None),
        };
        Ok(Region { team: team.clone(), local, placement })
    }

    #[inline]
    pub fn team(&self) -> &Team {
        &self.team
    }

    #[inline]
    pub fn local(&self) -> &Array {
        &self.local
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.local.layout().extents()[0]
    }

    /// The elements from `index` on, if there are `len` of them.
    #[inline]
    pub fn checked_range(&self, index: i128, len: i128) -> Result<Range<usize>> {
        let end = index + len;
        if len < 0 {
            Err(TeamError::NegativeLength { len }.into())
        } else if index < 0 || end > self.len() as i128 {
            Err(TeamError::OutOfRange { start: index, end, len: self.len() }.into())
        } else {
            Ok(index as usize..end as usize)
        }
    }

    pub fn part(&self, index: i128, len: i128) -> Result<Region> {
        let layout = self.local.layout().narrowed(0, self.checked_range(index, len)?, 1);
        Ok(Region { local: self.local.part(layout), ..self.clone() })
    }

    pub fn reinterpreted(&self, element: &Type) -> Result<Region> {
        Ok(Region { local: self.local.reinterpreted(element.size(), element.align())?, ..self.clone() })
    }

    /// The root's region, whose type is `ty`. It may belong to any team that all of `team` are in.
    pub fn broadcast(&self, session: &mut Session, team: &Team, ty: &Type, root: usize) -> Result<Region> {
        let (serial, layout) = (self.placement.as_ref().map_or(0, |placement| placement.serial), self.local.layout());
        let is_reachable = self.team.includes(team);
        let handle = to_bytes(&[is_reachable.into(), self.team.key() as usize, serial, layout.offset, self.len()]);
        let call = Call::of(Collective::Broadcast).on(ty).rooted(root);
        let Some((mut job, entries)) = team.handshake(session, call, &handle)? else { return Ok(self.clone()) };
        let handle = entries[root].data().and_then(|data| from_bytes(data).try_into().ok());
        let [is_reachable, key, serial, offset, len]: [usize; 5] = handle.or_bug("a handle was not sent inline");
        if is_reachable == 0 {
            return Err(TeamError::OutsideTeam.into());
        }
        let mut layout = Layout::contiguous(&[len], layout.element_size)?;
        layout.offset = offset;
        let owners = job.membership(key as u64);
        let (local, placement) = owners.heap.hold(serial, layout);
        Ok(Region { team: owners.team.clone(), local, placement: Some(placement) })
    }
}
