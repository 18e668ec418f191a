//! Several processes that work together over MPI.

use super::data::plain;
use super::data::spread::in_place;
use super::{Array, Descriptor, Element, Engine, Error, Plain};
use crate::cluster::{self, ElementError};
use crate::diagnostic::Diagnostic;
use crate::interp;
use crate::runtime::Session;
use crate::types::arithmetic::Binary;
use crate::types::{Scalar, Type};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

/// This process's part in a job that `mpiexec` or `srun` has started. Alone, it is a job of one PE and loads nothing.
///
/// If the program has initialised MPI before it joins, MPI stays the program's: gk uses a communicator of its own,
/// calls MPI only during calls to gk, and never finalises it. Otherwise MPI is gk's, and the program must not call it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Job {}

impl Job {
    /// Joins the job, together with its other PEs. The first use of a team does so too.
    pub fn join() -> Result<Job, Error> {
        cluster::world().map(|_| Job {}).map_err(Error::refusal)
    }

    /// Like [`Job::join`], but under an `srun` that offers no PMI it waits for the first use of a team, and counts as one
    /// PE until then. Such tasks are usually independent, and need no MPI.
    #[doc(hidden)]
    pub fn join_if_offered() -> Result<Job, Error> {
        if cluster::Launcher::of_this_process().is_some_and(|it| it.is_plain_srun) { Ok(Job {}) } else { Job::join() }
    }

    /// How many processes there are.
    pub fn num_pes(&self) -> usize {
        cluster::joined_size()
    }

    /// Waits until all PEs have called this, after which teams of several no longer work. A PE that ends without it
    /// fails the job. A program that finalises MPI itself drops its regions and the arrays in them,
    /// calls this, and only then finalises.
    pub fn finish(&self) -> Result<(), Error> {
        cluster::finish().map_err(|error| Error::bare(cluster::name_the_pe(error)))
    }

    /// Ends this process and all the others at once, with an exit status.
    pub fn abort(&self, status: u8) -> ! {
        cluster::abort(status)
    }
}

/// Some PEs, which this process is one of. Its methods other than [`pe`](Team::pe) and [`num_pes`](Team::num_pes) are
/// collectives: all of them call the same ones in the same order, and a difference is an error.
///
/// ```
/// let job = gk::Job::join()?;
/// let all = gk::Engine::new()?.world()?;
/// let inbox = all.region::<f32>(2)?;
/// inbox.put((all.pe() + 1) % all.num_pes(), 0, &[1.5, 2.5])?;
/// all.barrier()?;
/// let mut received = [0.0; 2];
/// inbox.get(all.pe(), 0, &mut received)?;
/// assert_eq!(received, [1.5, 2.5]);
/// job.finish()?;
/// # Ok::<(), gk::Error>(())
/// ```
#[derive(Clone)]
pub struct Team {
    engine: Engine,
    team: cluster::Team,
}

/// The same number of elements on every PE of a [`Team`], which any of them reads and writes without the owner taking
/// part. A clone is another handle. It is valid while any PE holds one, and is freed at a later collective.
///
/// Handles stay on their thread, so that two threads never race on this PE's own part.
#[derive(Clone)]
pub struct Region<T> {
    engine: Engine,
    region: cluster::Region,
    element: Type,
    of: PhantomData<*mut T>,
}

impl Engine {
    /// The team of all PEs. The first use joins the [`Job`].
    pub fn world(&self) -> Result<Team, Error> {
        self.in_session(|_| cluster::world()).map(|team| Team { engine: self.clone(), team })
    }

    fn in_session<R>(&self, work: impl FnOnce(&mut Session) -> Result<R, Diagnostic>) -> Result<R, Error> {
        self.enter(|| work(self.machine()?.session()?))
    }

    /// `make` takes the type of the elements.
    fn region<T: Plain>(
        &self,
        make: impl FnOnce(&mut Session, &Type) -> Result<cluster::Region, Diagnostic>,
    ) -> Result<Region<T>, Error> {
        let element = in_place::<T>().map_err(Error::bare)?;
        let region = self.in_session(|session| make(session, &element))?;
        Ok(Region { engine: self.clone(), region, element, of: PhantomData })
    }
}

impl Team {
    /// This PE's number, from 0.
    pub fn pe(&self) -> usize {
        self.team.pe()
    }

    /// How many PEs it has.
    pub fn num_pes(&self) -> usize {
        self.team.size()
    }

    /// The team of the PEs that give the same color, in their old order.
    pub fn split(&self, color: i64) -> Result<Team, Error> {
        let team = self.engine.in_session(|session| self.team.split(session, color))?;
        Ok(Team { engine: self.engine.clone(), team })
    }

    /// A new region of `len` zeros on each PE.
    pub fn region<T: Plain>(&self, len: usize) -> Result<Region<T>, Error> {
        self.engine.region(|session, element| cluster::Region::new(session, &self.team, element, len as i128))
    }

    /// Waits for all PEs.
    pub fn barrier(&self) -> Result<(), Error> {
        self.engine.in_session(|session| self.team.barrier(session))
    }

    /// Runs a collective, which takes the type and the bytes of this PE's elements, and gives those of the result.
    fn exchange<T: Plain>(
        &self,
        local: &[T],
        collective: impl FnOnce(&mut Session, &Type, &[u8]) -> Result<Vec<u8>, Diagnostic>,
    ) -> Result<Vec<T>, Error> {
        self.engine.in_session(|session| {
            let all = T::encode(local, |ty, data| collective(session, ty, data))?;
            plain::filled(all.len().checked_div(T::descriptor()?.size()).unwrap_or(0), |bytes| {
                bytes.copy_from_slice(&all[..bytes.len()]);
                Ok(())
            })
        })
    }

    fn reduce<T: Plain>(&self, op: Binary, local: &[T]) -> Result<Vec<T>, Error> {
        let Descriptor(element) = T::descriptor()?;
        if !plain::limited_bytes(&element).is_empty() {
            return Err(self.engine.error(ElementError::NotNumbers { element }));
        }
        let ty = Type::Array(Arc::new(element), 1);
        self.exchange(local, |session, _, data| self.team.reduce(session, op, &ty, &[local.len()], data))
    }

    /// All PEs' elements added up number by number, from left to right in PE order. They may hold no `bool`.
    pub fn all_sum<T: Plain>(&self, local: &[T]) -> Result<Vec<T>, Error> {
        self.reduce(Binary::Add, local)
    }

    /// Like [`Team::all_sum`], with the least.
    pub fn all_min<T: Plain>(&self, local: &[T]) -> Result<Vec<T>, Error> {
        self.reduce(Binary::Min, local)
    }

    /// Like [`Team::all_sum`], with the greatest.
    pub fn all_max<T: Plain>(&self, local: &[T]) -> Result<Vec<T>, Error> {
        self.reduce(Binary::Max, local)
    }

    /// All PEs' elements, joined in PE order. Their numbers may differ.
    pub fn all_gather<T: Plain>(&self, local: &[T]) -> Result<Vec<T>, Error> {
        self.exchange(local, |session, element, data| Ok(self.team.gather(session, element, &[local.len()], data)?.0))
    }

    /// The elements of PE `root`, however many they are.
    pub fn broadcast<T: Plain>(&self, local: &[T], root: usize) -> Result<Vec<T>, Error> {
        self.exchange(local, |session, element, data| {
            let ty = Type::View { element: Arc::new(element.clone()), rank: 1, writable: false };
            self.team.broadcast(session, &ty, self.team.checked_pe(root as i128)?, data)
        })
    }

    /// A handle to the region of PE `root`, whose team must include this one.
    pub fn broadcast_region<T: Plain>(&self, local: &Region<T>, root: usize) -> Result<Region<T>, Error> {
        self.engine.region(|session, element| {
            let ty = Type::Region(Arc::new(element.clone()));
            local.region.broadcast(session, &self.team, &ty, self.team.checked_pe(root as i128)?)
        })
    }
}

impl<T: Plain> Region<T> {
    /// The team that it belongs to.
    pub fn team(&self) -> Team {
        Team { engine: self.engine.clone(), team: self.region.team().clone() }
    }

    /// How many elements each PE has.
    pub fn len(&self) -> usize {
        self.region.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A part that shares the storage, and counts from its own start.
    pub fn slice(&self, range: Range<usize>) -> Result<Region<T>, Error> {
        self.engine.region(|_, _| self.region.part(range.start as i128, range.end as i128 - range.start as i128))
    }

    /// The same storage with another element type, if the size and alignment fit.
    pub fn reinterpret<U: Plain>(&self) -> Result<Region<U>, Error> {
        self.engine.region(|_, element| self.region.reinterpreted(element))
    }

    fn remote_range(&self, pe: usize, index: usize, len: usize) -> Result<cluster::RemoteRange<'_>, Diagnostic> {
        self.region.remote_range(pe as i128, index as i128, len as i128)
    }

    /// Writes to a PE's part from `index` on. It is done on return.
    pub fn put(&self, pe: usize, index: usize, data: &[T]) -> Result<(), Error> {
        self.engine.in_session(|session| {
            let range = self.remote_range(pe, index, data.len())?;
            T::encode(data, |_, bytes| range.put(session, bytes))
        })
    }

    /// Writes to every PE's part, this one's too.
    pub fn put_all(&self, index: usize, data: &[T]) -> Result<(), Error> {
        self.engine.in_session(|session| {
            T::encode(data, |_, bytes| self.region.put_all(session, index as i128, data.len() as i128, bytes))
        })
    }

    /// Fills `into` from a PE's part, from `index` on.
    pub fn get(&self, pe: usize, index: usize, into: &mut [T]) -> Result<(), Error> {
        self.engine.in_session(|session| {
            let range = self.remote_range(pe, index, into.len())?;
            let (len, start) = (size_of_val(into), into.as_mut_ptr().cast());
            // SAFETY: the region's element type is the descriptor of `T`.
            unsafe { plain::overwrite(&self.element, start, len, |bytes| range.get(session, bytes)) }
        })
    }

    /// Like [`Region::put`], with the elements of an array on any device, in row-major order.
    pub fn put_array(&self, pe: usize, index: usize, data: &Array<T>) -> Result<(), Error> {
        let source = &data.read_only;
        data.locked(source, |session| self.remote_range(pe, index, data.len())?.put_array(session, source))
    }

    /// Like [`Region::get`], into the elements of an array on any device, in row-major order.
    pub fn get_array(&self, pe: usize, index: usize, into: &mut Array<T>) -> Result<(), Error> {
        let destination = &into.writable;
        into.locked(destination, |session| self.remote_range(pe, index, into.len())?.get_array(session, destination))
    }

    /// Adds to an integer of a PE's part, atomically, and gives its old value.
    pub fn fetch_add(&self, pe: usize, index: usize, addend: T) -> Result<T, Error>
    where
        T: Into<i128>,
    {
        let Some(ty) = self.element.scalar().filter(|ty| *ty != Scalar::Bool) else {
            return Err(self.engine.error(ElementError::NotInteger { element: self.element.clone() }));
        };
        self.engine.in_session(|session| {
            let old = self.region.fetch_add(session, pe as i128, index as i128, ty, addend.into() as u64)?;
            // SAFETY: the region's element type is the descriptor of `T`.
            unsafe { plain::from_value(&self.element, &interp::Value::Scalar(old)) }
        })
    }
}

debug_as!(Team, |team| "{}", team.team);
debug_as!(Region<T> where T, |region| "Region<{}> of length {}", region.element, region.region.len());
