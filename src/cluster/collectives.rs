//! Collectives on packed data.

use super::Team;
use super::handshake::{Call, Collective, Entry, from_bytes, to_bytes};
use super::job::Job;
use crate::diagnostic::{Result, bug};
use crate::runtime::{Array, Layout, Session, host_bytes};
use crate::types::arithmetic::{Binary, binary};
use crate::types::{Scalar, Type};

/// A long reduction goes in rounds of about this many bytes, which bounds its buffers.
const ROUND: usize = 4 << 20;

#[inline(always)]
fn combine_scalars(op: Binary, ty: Scalar, left: &mut [u8], right: &[u8]) {
    for (left, right) in left.chunks_exact_mut(ty.size()).zip(right.chunks_exact(ty.size())) {
        ty.write(binary(op, ty, ty.read(left), ty.read(right)), left);
    }
}

/// Combines packed elements, scalar by scalar, into `left`.
fn combine(op: Binary, element: &Type, left: &mut [u8], right: &[u8]) {
    // The commonest cases get loops of their own, with no tests inside.
    match (op, element.innermost()) {
        (Binary::Add, Type::Scalar(Scalar::F32)) => combine_scalars(Binary::Add, Scalar::F32, left, right),
        (Binary::Add, Type::Scalar(Scalar::F64)) => combine_scalars(Binary::Add, Scalar::F64, left, right),
        (Binary::Add, Type::Scalar(Scalar::I64)) => combine_scalars(Binary::Add, Scalar::I64, left, right),
        (_, Type::Scalar(scalar)) => combine_scalars(op, *scalar, left, right),
        (_, record) => {
            for start in (0..left.len()).step_by(record.size().max(1)) {
                record.each_scalar(start, &mut |ty, offset| {
                    combine_scalars(op, ty, &mut left[offset..][..ty.size()], &right[offset..])
                });
            }
        }
    }
}

/// The data of all PEs, if all of it was sent inline.
fn inline_data(entries: &[Entry]) -> Option<Vec<&[u8]>> {
    entries.iter().map(Entry::data).collect()
}

fn owned(data: &[u8]) -> Result<Vec<u8>> {
    let mut copy = host_bytes(data.len())?;
    copy.copy_from_slice(data);
    Ok(copy)
}

impl Job {
    /// A buffer for a collective that is under way. The other PEs cannot go on without this one, so a failure is final.
    fn buffer(&self, bytes: usize) -> Result<Vec<u8>> {
        host_bytes(bytes).map_err(|error| self.mpi.stop(error))
    }
}

impl Team {
    pub fn barrier(&self, session: &mut Session) -> Result<()> {
        self.handshake(session, Call::of(Collective::Barrier), &[]).map(drop)
    }

    /// The data of all PEs, a plain value or an array of type `ty`, combined from left to right with `Add`, `Min` or
    /// `Max`. MPI's own reductions promise no order, and so not the same bits.
    pub fn reduce(
        &self,
        session: &mut Session,
        op: Binary,
        ty: &Type,
        shape: &[usize],
        data: &[u8],
    ) -> Result<Vec<u8>> {
        let collective = match op {
            Binary::Min => Collective::Min,
            Binary::Max => Collective::Max,
            Binary::Add => Collective::Sum,
            _ => bug!("PEs are combined with {op:?}"),
        };
        let Some((job, entries)) = self.handshake(session, Call::of(collective).on(ty).shaped(shape), data)? else {
            return owned(data);
        };
        let (element, pes) = (ty.element().innermost(), self.size());
        if let Some(all) = inline_data(&entries) {
            let mut result = all[0].to_vec();
            all[1..].iter().for_each(|next| combine(op, element, &mut result, next));
            return Ok(result);
        }
        // Each PE combines one block of everyone's data, and they then gather the results.
        let block = data.len().min(ROUND).div_ceil(pes).next_multiple_of(element.size());
        let (mut result, mut blocks) =
            (job.buffer(data.len().next_multiple_of(block * pes))?, job.buffer(block * pes)?);
        let communicator = job.communicator(self);
        for (part, round) in data.chunks(block * pes).zip(result.chunks_mut(block * pes)) {
            round[..part.len()].copy_from_slice(part);
            // SAFETY: both buffers hold a block for each PE.
            unsafe { job.mpi.all_to_all(communicator, block, round, &mut blocks)? };
            let (first, others) = blocks.split_at_mut(block);
            others.chunks(block).for_each(|next| combine(op, element, first, next));
            // SAFETY: as above.
            unsafe { job.mpi.all_gather(communicator, first, round)? };
        }
        result.truncate(data.len());
        Ok(result)
    }

    /// The data of all PEs in their order, and the sum of their first extents. Only the other extents must agree.
    pub fn gather(
        &self,
        session: &mut Session,
        element: &Type,
        shape: &[usize],
        data: &[u8],
    ) -> Result<(Vec<u8>, usize)> {
        let (rows, row) = (shape[0], &shape[1..]);
        let call = Call::of(Collective::Gather).on(element).shaped(row);
        let row_bytes = row.iter().product::<usize>() * element.size();
        // Rows of no bytes cannot be counted from their data, so their number is sent instead.
        let count = rows.to_le_bytes();
        let data = if row_bytes == 0 { &count } else { data };
        let Some((job, entries)) = self.handshake(session, call, data)? else {
            return Ok((owned(&data[..rows * row_bytes])?, rows));
        };
        let all = match inline_data(&entries) {
            Some(all) => all.concat(),
            None => {
                let mut all = job.buffer(entries.iter().map(|entry| entry.len).sum())?;
                let mut rest = &mut all[..];
                let mut parts: Vec<_> = entries.iter().filter_map(|entry| rest.split_off_mut(..entry.len)).collect();
                parts[self.pe()].copy_from_slice(data);
                job.mpi.broadcast(job.communicator(self), parts.into_iter().enumerate())?;
                all
            }
        };
        Ok(match all.len().checked_div(row_bytes) {
            Some(rows) => (all, rows),
            None => (Vec::new(), from_bytes(&all).into_iter().fold(0, usize::saturating_add)),
        })
    }

    /// The root's `data`, of any length, which stands for a value of type `ty`. That of other PEs is not read.
    pub fn broadcast(&self, session: &mut Session, ty: &Type, root: usize, data: &[u8]) -> Result<Vec<u8>> {
        let call = Call::of(Collective::Broadcast).on(ty).rooted(root);
        let data = if root == self.pe() { data } else { &[] };
        let Some((job, entries)) = self.handshake(session, call, data)? else { return owned(data) };
        if let Some(short) = entries[root].data() {
            return Ok(short.to_vec());
        }
        let mut result = job.buffer(entries[root].len)?;
        result[..data.len()].copy_from_slice(data);
        job.mpi.broadcast(job.communicator(self), [(root, &mut result[..])].into_iter())?;
        Ok(result)
    }

    /// A copy of the root's array, whatever its shape, on the current device.
    pub fn broadcast_array(&self, session: &mut Session, ty: &Type, root: usize, array: &Array) -> Result<Array> {
        let shape = from_bytes(&self.broadcast(session, ty, root, &to_bytes(array.layout().extents()))?);
        let data = match root == self.pe() {
            true => session.with_bytes(array, |session, data| self.broadcast(session, ty, root, data))?,
            false => self.broadcast(session, ty, root, &[])?,
        };
        let device = session.device()?.clone();
        session.upload(&device, Layout::contiguous(&shape, array.layout().element_size)?, &data)
    }
}
