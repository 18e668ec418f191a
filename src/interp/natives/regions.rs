//! Teams, regions and collectives, as the host runs them.

use super::array;
use crate::check::native::ClusterOp;
use crate::cluster::{self, Region, Team};
use crate::diagnostic::{OrBug, Result, bug};
use crate::interp::{Machine, Value};
use crate::runtime::{Layout, Session};
use crate::types::Type;
use crate::types::arithmetic::Binary;
use std::sync::Arc;

fn team_of(value: &Value) -> &Team {
    if let Value::Team(team) = value { team } else { bug!("an argument is not a team") }
}

fn region_of(value: &Value) -> &Region {
    if let Value::Region(region) = value { region } else { bug!("an argument is not a region") }
}

pub(super) fn region(region: Region) -> Value {
    Value::Region(Arc::new(region))
}

/// The value of an argument whose type is the library's `Count`.
fn number(value: &Value) -> i128 {
    (value.bits() as i64).into()
}

/// The number of elements of an array or view. A plain value is one element.
fn element_count(data: &Value) -> i128 {
    data.layout().map_or(1, Layout::count) as i128
}

impl Machine<'_> {
    /// `ty` is the type of the result.
    pub(super) fn cluster_op<'t>(
        &mut self,
        op: ClusterOp,
        args: &[Value],
        type_of: &dyn Fn(usize) -> &'t Type,
        ty: &Type,
    ) -> Result<Value> {
        let [first, second, third, data] = [0, 1, 2, 3].map(|number| args.get(number).unwrap_or(&Value::Unit));
        let session = self.session()?;
        let range = |len: i128| region_of(first).remote_range(number(second), number(third), len);
        match op {
            ClusterOp::World => return cluster::world().map(Value::Team),
            ClusterOp::Pe => return Ok(Value::Scalar(team_of(first).pe() as u64)),
            ClusterOp::NumPes => return Ok(Value::Scalar(team_of(first).size() as u64)),
            ClusterOp::Split => return team_of(first).split(session, second.bits() as i64).map(Value::Team),
            ClusterOp::TeamOf => return Ok(Value::Team(region_of(first).team().clone())),
            ClusterOp::Region => {
                return Region::new(session, team_of(first), ty.element(), number(second)).map(region);
            }
            ClusterOp::Len => return Ok(Value::Scalar(region_of(first).len() as u64)),
            ClusterOp::Local => return Ok(array(region_of(first).local().clone())),
            ClusterOp::Get => return range(number(data))?.get_new(session).map(array),
            ClusterOp::FetchAdd => {
                let (region, ty) = (region_of(first), ty.scalar().or_bug("`fetch_add` gives no scalar"));
                return region.fetch_add(session, number(second), number(third), ty, data.bits()).map(Value::Scalar);
            }
            ClusterOp::Reduce(op) => return self.all_reduce(team_of(first), op, second, ty),
            ClusterOp::Gather => return self.all_gather(team_of(first), second, type_of(1)),
            ClusterOp::Broadcast => {
                let team = team_of(first);
                return self.broadcast(team, second, ty, team.checked_pe(number(third))?);
            }
            ClusterOp::Put => match (range(element_count(data))?, data) {
                (range, Value::Array(array)) => range.put_array(session, array)?,
                (range, _) => self.with_packed(data, type_of(3), |session, bytes| range.put(session, bytes))?,
            },
            ClusterOp::PutAll if let Value::Array(array) = third => {
                region_of(first).put_all_array(session, number(second), array)?;
            }
            ClusterOp::PutAll => {
                let (region, index, len) = (region_of(first), number(second), element_count(third));
                self.with_packed(third, type_of(2), |session, bytes| region.put_all(session, index, len, bytes))?;
            }
            ClusterOp::PutAsync => match (range(element_count(data))?, data) {
                (range, Value::Array(array)) => range.start_put(session, array)?,
                (range, _) => {
                    self.with_packed(data, type_of(3), |session, bytes| range.start_put_copy(session, bytes.to_vec()))?
                }
            },
            ClusterOp::GetAsync => match (range(element_count(data))?, data) {
                (range, Value::Array(array)) => range.start_get(session, array)?,
                // Nothing watches the uses of a host variable, so it is filled at once.
                (range, Value::HostView(window)) => {
                    let mut packed = vec![0; window.layout.bytes()];
                    range.get(session, &mut packed)?;
                    self.scatter(window, &Value::Bytes(packed.into()))?;
                }
                _ => bug!("`get_async` is given no array or view"),
            },
            ClusterOp::Wait => session.finish_transfers()?,
            ClusterOp::Barrier => team_of(first).barrier(session)?,
        }
        Ok(Value::Unit)
    }

    /// Lends the bytes of a plain value, or the packed elements of an array or view.
    #[inline]
    pub fn with_packed<T>(
        &mut self,
        data: &Value,
        ty: &Type,
        read: impl FnOnce(&mut Session, &[u8]) -> Result<T>,
    ) -> Result<T> {
        let session = self.session()?;
        match data {
            Value::Array(array) => session.with_bytes(array, |session, bytes| read(session, bytes)),
            Value::HostView(window) => read(session, window.gather().bytes()),
            _ => data.with_bytes(ty, |bytes| read(session, bytes)),
        }
    }

    fn new_array(&mut self, shape: &[usize], element: &Type, packed: &[u8]) -> Result<Value> {
        self.stage(Layout::contiguous(shape, element.size())?, packed).map(array)
    }

    fn all_reduce(&mut self, team: &Team, op: Binary, local: &Value, ty: &Type) -> Result<Value> {
        let shape = local.layout().map_or(&[][..], Layout::extents);
        let all = self.with_packed(local, ty, |session, bytes| team.reduce(session, op, ty, shape, bytes))?;
        if ty.is_plain() { Ok(Value::plain(ty, &all)) } else { self.new_array(shape, ty.element(), &all) }
    }

    fn all_gather(&mut self, team: &Team, local: &Value, ty: &Type) -> Result<Value> {
        let (mut shape, element) =
            local.layout().map_or((vec![1], ty), |layout| (layout.extents().to_vec(), ty.element()));
        let (all, rows) = self.with_packed(local, ty, |session, bytes| team.gather(session, element, &shape, bytes))?;
        shape[0] = rows;
        self.new_array(&shape, element, &all)
    }

    fn broadcast(&mut self, team: &Team, local: &Value, ty: &Type, root: usize) -> Result<Value> {
        let session = self.session()?;
        match local {
            Value::Region(local) => local.broadcast(session, team, ty, root).map(region),
            Value::Str(text) => {
                let text = team.broadcast(session, ty, root, text.as_bytes())?;
                Ok(Value::of_text(String::from_utf8_lossy(&text)))
            }
            Value::Parts(parts) => {
                let parts = parts.iter().zip(ty.parts()).map(|(part, (ty, _))| self.broadcast(team, part, ty, root));
                parts.collect::<Result<_>>().map(Value::Parts)
            }
            Value::Array(local) => team.broadcast_array(session, ty, root, local).map(array),
            _ => Ok(Value::plain(ty, &local.with_bytes(ty, |bytes| team.broadcast(session, ty, root, bytes))?)),
        }
    }
}
