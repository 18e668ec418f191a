//! Regions: making them, their parts, and passing a handle to other PEs.

use super::Team;
use super::heap::Site;
use super::meeting::{Call, Collective, to_bytes, to_words};
use crate::diagnostic::{Diagnostic, Result};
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
    pub(super) site: Option<Site>,
}

fn negative_length(len: i128) -> Diagnostic {
    Diagnostic::fault(format!("a length cannot be negative, and this is {len}"))
}

impl Region {
    /// All PEs of the team call this together.
    pub fn new(session: &mut Session, team: &Team, element: &Type, len: i128) -> Result<Region> {
        let len = usize::try_from(len).map_err(|_| negative_length(len))?;
        let meeting = team.meet(session, Call::of(Collective::Region).on(element).shaped(&[len]), &[])?;
        let layout = Layout::contiguous(&[len], element.size())?;
        let (local, site) = match meeting {
            Some((mut job, _)) => job.allocate(session, team, layout).map(|(local, site)| (local, Some(site)))?,
            None => (session.allocate(&session.runtime.device(DeviceName::Cpu)?, layout, true)?, None),
        };
        Ok(Region { team: team.clone(), local, site })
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
        let (end, own) = (index + len, self.len());
        if len < 0 {
            Err(negative_length(len))
        } else if index < 0 || end > own as i128 {
            Err(Diagnostic::fault(format!("the elements {index}..{end} are out of range for a region of length {own}")))
        } else {
            Ok(index as usize..end as usize)
        }
    }

    fn with_local(&self, local: Array) -> Region {
        Region { team: self.team.clone(), local, site: self.site.clone() }
    }

    pub fn part(&self, index: i128, len: i128) -> Result<Region> {
        let layout = self.local.layout().narrowed(0, self.checked_range(index, len)?, 1);
        Ok(self.with_local(self.local.part(layout)?))
    }

    pub fn reinterpreted(&self, element: &Type) -> Result<Region> {
        Ok(self.with_local(self.local.reinterpreted(element.size(), element.align())?))
    }

    /// The root's region, whose type is `ty`. It may belong to any team that all of `team` are in.
    pub fn broadcast(&self, session: &mut Session, team: &Team, ty: &Type, root: usize) -> Result<Region> {
        let (serial, layout) = (self.site.as_ref().map_or(0, |site| site.serial), self.local.layout());
        let is_reachable = self.team.includes(team);
        let handle = to_bytes(&[is_reachable.into(), self.team.key(), serial, layout.offset as u64, self.len() as u64]);
        let call = Call::of(Collective::Broadcast).on(ty).rooted(root);
        let Some((mut job, entries)) = team.meet(session, call, &handle)? else { return Ok(self.clone()) };
        let [is_reachable, key, serial, offset, len] = to_words(entries[root].data().unwrap_or_default());
        if is_reachable == 0 {
            return Err(Diagnostic::fault("cannot broadcast a region to PEs that are not in its team"));
        }
        let mut layout = Layout::contiguous(&[len as usize], layout.element_size)?;
        layout.offset = offset as usize;
        let owners = job.membership(key)?;
        let (local, site) = owners.heap.hold(serial, layout)?;
        Ok(Region { team: owners.team.clone(), local, site: Some(site) })
    }
}
