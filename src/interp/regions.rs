//! Teams, regions and collectives, as the host runs them.

use super::{Flow, Machine, Value};
use crate::check::native::ClusterOp;
use crate::check::tree::{Body, ExprId};
use crate::cluster::{self, Region, Team};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::runtime::{Layout, Session};
use crate::types::arithmetic::Binary;
use crate::types::{Scalar, Type};
use std::sync::Arc;

fn team_of(value: &Value) -> Result<&Team> {
    if let Value::Team(team) = value { Ok(team) } else { Err(Diagnostic::fault("this team is not known here")) }
}

fn region_of(value: &Value) -> Result<&Region> {
    if let Value::Region(region) = value { Ok(region) } else { Err(Diagnostic::fault("this region is not known here")) }
}

pub(super) fn region(region: Region) -> Value {
    Value::Region(Arc::new(region))
}

/// The library's `Count`.
fn number(value: &Value) -> i128 {
    (value.bits() as i64).into()
}

/// Of an array or view, or else 1.
fn element_count(data: &Value) -> i128 {
    data.layout().map_or(1, Layout::count) as i128
}

impl Machine<'_> {
    pub(super) fn cluster_call(
        &mut self,
        body: &Arc<Body>,
        op: ClusterOp,
        args: &[ExprId],
        ty: &Type,
        span: Span,
    ) -> Flow<Value> {
        let mut values = [Value::UNIT; 4];
        for (value, arg) in values.iter_mut().zip(args) {
            *value = self.value(body, *arg)?;
        }
        let session = self.session()?;
        let outer = session.origin;
        session.origin = if span.in_library() { outer } else { span };
        let outcome = self.cluster_op(op, &values, &|at| &body[args[at]].ty, ty);
        self.session()?.origin = outer;
        Ok(outcome?)
    }

    /// `ty` is the type of the result.
    fn cluster_op<'t>(
        &mut self,
        op: ClusterOp,
        args: &[Value; 4],
        type_of: &dyn Fn(usize) -> &'t Type,
        ty: &Type,
    ) -> Result<Value> {
        let (session, [first, second, third, data]) = (self.session()?, args);
        let stretch = |len: i128| region_of(first)?.stretch(number(second), number(third), len);
        match op {
            ClusterOp::World => return cluster::world().map(Value::Team),
            ClusterOp::Pe => return Ok(Value::Scalar(team_of(first)?.pe() as u64)),
            ClusterOp::NumPes => return Ok(Value::Scalar(team_of(first)?.size() as u64)),
            ClusterOp::Split => return team_of(first)?.split(session, second.bits() as i64).map(Value::Team),
            ClusterOp::TeamOf => return Ok(Value::Team(region_of(first)?.team().clone())),
            ClusterOp::Region => {
                return Region::new(session, team_of(first)?, ty.element(), number(second)).map(region);
            }
            ClusterOp::Len => return Ok(Value::Scalar(region_of(first)?.len() as u64)),
            ClusterOp::Local => return Ok(Value::Array(Arc::new(region_of(first)?.local().clone()))),
            ClusterOp::Get => {
                let array = stretch(number(data))?.get_new(session)?;
                return Ok(Value::Array(Arc::new(array)));
            }
            ClusterOp::FetchAdd => {
                let (region, ty) = (region_of(first)?, ty.scalar().unwrap_or(Scalar::I64));
                return region.fetch_add(session, number(second), number(third), ty, data.bits()).map(Value::Scalar);
            }
            ClusterOp::Reduce(op) => return self.all_reduce(team_of(first)?, op, second, ty),
            ClusterOp::Gather => return self.all_gather(team_of(first)?, second, type_of(1)),
            ClusterOp::Broadcast => {
                let team = team_of(first)?;
                return self.broadcast(team, second, ty, team.checked_pe(number(third))?);
            }
            ClusterOp::Put => match (stretch(element_count(data))?, data) {
                (stretch, Value::Array(array)) => stretch.put_array(session, array)?,
                (stretch, _) => self.with_packed(data, type_of(3), |session, bytes| stretch.put(session, bytes))?,
            },
            ClusterOp::PutAll if let Value::Array(array) = third => {
                region_of(first)?.put_all_array(session, number(second), array)?;
            }
            ClusterOp::PutAll => {
                let (region, index, len) = (region_of(first)?, number(second), element_count(third));
                self.with_packed(third, type_of(2), |session, bytes| region.put_all(session, index, len, bytes))?;
            }
            ClusterOp::PutAsync => match (stretch(element_count(data))?, data) {
                (stretch, Value::Array(array)) => stretch.start_put(session, array)?,
                (stretch, _) => self
                    .with_packed(data, type_of(3), |session, bytes| stretch.start_put_copy(session, bytes.to_vec()))?,
            },
            ClusterOp::GetAsync => match (stretch(element_count(data))?, data) {
                (stretch, Value::Array(array)) => stretch.start_get(session, array)?,
                // Nothing watches the uses of a host variable, so it is filled at once.
                (stretch, Value::Window(window)) => {
                    let mut packed = vec![0; window.layout.bytes()];
                    stretch.get(session, &mut packed)?;
                    window.scatter(&packed);
                }
                _ => {}
            },
            ClusterOp::Wait => session.finish_transfers()?,
            ClusterOp::Barrier => team_of(first)?.barrier(session)?,
        }
        Ok(Value::UNIT)
    }

    /// Lends the bytes of a plain value, or the packed elements of an array or view.
    #[inline]
    fn with_packed<T>(
        &mut self,
        data: &Value,
        ty: &Type,
        read: impl FnOnce(&mut Session, &[u8]) -> Result<T>,
    ) -> Result<T> {
        let session = self.session()?;
        match data {
            Value::Array(array) => session.with_bytes(array, |session, bytes| read(session, bytes)),
            Value::Window(window) => read(session, &window.gather()),
            _ => data.with_bytes(ty, |bytes| read(session, bytes)),
        }
    }

    fn new_array(&mut self, shape: &[usize], element: &Type, packed: &[u8]) -> Result<Value> {
        Ok(Value::Array(Arc::new(self.stage(Layout::contiguous(shape, element.size())?, packed)?)))
    }

    fn all_reduce(&mut self, team: &Team, op: Binary, own: &Value, ty: &Type) -> Result<Value> {
        let shape = own.layout().map_or(&[][..], Layout::extents);
        let all = self.with_packed(own, ty, |session, bytes| team.reduce(session, op, ty, shape, bytes))?;
        if ty.is_plain() { Ok(Value::plain(ty, &all)) } else { self.new_array(shape, ty.element(), &all) }
    }

    fn all_gather(&mut self, team: &Team, own: &Value, ty: &Type) -> Result<Value> {
        let (mut shape, element) =
            own.layout().map_or((vec![1], ty), |layout| (layout.extents().to_vec(), ty.element()));
        let (all, rows) = self.with_packed(own, ty, |session, bytes| team.gather(session, element, &shape, bytes))?;
        shape[0] = rows;
        self.new_array(&shape, element, &all)
    }

    fn broadcast(&mut self, team: &Team, own: &Value, ty: &Type, root: usize) -> Result<Value> {
        let session = self.session()?;
        match own {
            Value::Region(own) => own.broadcast(session, team, ty, root).map(region),
            Value::Str(text) => {
                let text = team.broadcast(session, ty, root, text.as_bytes())?;
                Ok(Value::Str(String::from_utf8_lossy(&text).into()))
            }
            Value::Parts(parts) => {
                let parts = parts.iter().zip(ty.parts()).map(|(part, (ty, _))| self.broadcast(team, part, ty, root));
                parts.collect::<Result<_>>().map(Value::Parts)
            }
            Value::Array(array) => {
                team.broadcast_array(session, ty, root, array).map(|array| Value::Array(Arc::new(array)))
            }
            _ => Ok(Value::plain(ty, &own.with_bytes(ty, |bytes| team.broadcast(session, ty, root, bytes))?)),
        }
    }
}
