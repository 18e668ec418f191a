//! Several processes that work together over MPI.

use super::{Engine, Error};
use crate::cluster;
use crate::diagnostic::{Diagnostic, Sources};
use crate::runtime::Session;
use crate::types::arithmetic::Binary;
use crate::types::{Scalar, Type};
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

/// This process's part in a job that `mpiexec` or `srun` has started. Alone, it is a job of one PE and loads nothing.
///
/// If the program has initialised MPI before it joins, MPI stays the program's: gk uses a communicator of its own,
/// calls MPI only during calls to gk, and never finalises it. Otherwise MPI is gk's, and the program must not call it.
#[derive(Debug)]
pub struct Job {
    num_pes: usize,
}

impl Job {
    /// Joins the job, together with its other PEs. The first use of a team does so too.
    pub fn join() -> Result<Job, Error> {
        cluster::world().map(|world| Job { num_pes: world.size() }).map_err(|error| Error::refusal(error, false))
    }

    /// How many processes there are.
    pub fn num_pes(&self) -> usize {
        self.num_pes
    }

    /// Waits until all PEs have called this, after which teams of several no longer work. A PE that ends without it
    /// fails the job. A program that finalises MPI itself drops its regions, calls this, and only then finalises.
    pub fn finish(&self) -> Result<(), Error> {
        cluster::finish().map_err(|error| Error::new(&[cluster::name_the_pe(error)], &Sources::default(), false))
    }

    /// Ends this process and all the others at once, with an exit status.
    pub fn abort(&self, status: u8) -> ! {
        cluster::abort(status)
    }
}

mod sealed {
    pub trait Number: Copy + Default {
        const SCALAR: crate::types::Scalar;
    }
}

/// What regions and collectives hold in Rust: the integers, `f32` and `f64`. Any bits that another PE writes are one.
pub trait RegionElement: sealed::Number {}

macro_rules! elements {
    ($($ty:ty: $scalar:ident),*) => {$(
        impl RegionElement for $ty {}
        impl sealed::Number for $ty {
            const SCALAR: Scalar = Scalar::$scalar;
        }
    )*};
}

elements!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64, f32: F32, f64: F64);

fn element_type<T: RegionElement>() -> Type {
    Type::Scalar(T::SCALAR)
}

fn bytes_of<T: RegionElement>(elements: &[T]) -> &[u8] {
    // SAFETY: numbers have no padding.
    unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

fn bytes_of_mut<T: RegionElement>(elements: &mut [T]) -> &mut [u8] {
    // SAFETY: numbers have no padding, and any bits are one.
    unsafe { std::slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) }
}

fn from_bytes<T: RegionElement>(bytes: Vec<u8>) -> Vec<T> {
    let mut elements = vec![T::default(); bytes.len() / size_of::<T>()];
    bytes_of_mut(&mut elements).iter_mut().zip(bytes).for_each(|(own, byte)| *own = byte);
    elements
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
    element: PhantomData<*mut T>,
}

impl Engine {
    /// The team of all PEs. The first use joins the [`Job`].
    pub fn world(&self) -> Result<Team, Error> {
        self.in_session(|_| cluster::world()).map(|team| Team { engine: self.clone(), team })
    }

    fn in_session<R>(&self, work: impl FnOnce(&mut Session) -> Result<R, Diagnostic>) -> Result<R, Error> {
        self.machine().session().and_then(work).map_err(|error| self.error(error))
    }

    fn region<T>(
        &self,
        make: impl FnOnce(&mut Session) -> Result<cluster::Region, Diagnostic>,
    ) -> Result<Region<T>, Error> {
        self.in_session(make).map(|region| Region { engine: self.clone(), region, element: PhantomData })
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
    pub fn region<T: RegionElement>(&self, len: usize) -> Result<Region<T>, Error> {
        self.engine.region(|session| cluster::Region::new(session, &self.team, &element_type::<T>(), len as i128))
    }

    /// Waits for all PEs.
    pub fn barrier(&self) -> Result<(), Error> {
        self.engine.in_session(|session| self.team.barrier(session))
    }

    fn reduce<T: RegionElement>(&self, op: Binary, own: &[T]) -> Result<Vec<T>, Error> {
        let ty = Type::Array(Arc::new(element_type::<T>()), 1);
        self.engine
            .in_session(|session| self.team.reduce(session, op, &ty, &[own.len()], bytes_of(own)))
            .map(from_bytes)
    }

    /// All PEs' elements added up one by one, from left to right in PE order.
    pub fn all_sum<T: RegionElement>(&self, own: &[T]) -> Result<Vec<T>, Error> {
        self.reduce(Binary::Add, own)
    }

    /// The least of all PEs' elements, one by one.
    pub fn all_min<T: RegionElement>(&self, own: &[T]) -> Result<Vec<T>, Error> {
        self.reduce(Binary::Min, own)
    }

    /// The greatest of all PEs' elements, one by one.
    pub fn all_max<T: RegionElement>(&self, own: &[T]) -> Result<Vec<T>, Error> {
        self.reduce(Binary::Max, own)
    }

    /// All PEs' elements, joined in PE order. Their numbers may differ.
    pub fn all_gather<T: RegionElement>(&self, own: &[T]) -> Result<Vec<T>, Error> {
        let gather =
            |session: &mut Session| self.team.gather(session, &element_type::<T>(), &[own.len()], bytes_of(own));
        self.engine.in_session(gather).map(|(all, _)| from_bytes(all))
    }

    /// The elements of PE `root`, however many they are.
    pub fn broadcast<T: RegionElement>(&self, own: &[T], root: usize) -> Result<Vec<T>, Error> {
        let ty = Type::View { element: Arc::new(element_type::<T>()), rank: 1, writable: false };
        let send = |session: &mut Session| {
            self.team.broadcast(session, &ty, self.team.checked_pe(root as i128)?, bytes_of(own))
        };
        self.engine.in_session(send).map(from_bytes)
    }

    /// A handle to the region of PE `root`, whose team must include this one.
    pub fn broadcast_region<T: RegionElement>(&self, own: &Region<T>, root: usize) -> Result<Region<T>, Error> {
        let ty = Type::Region(Arc::new(element_type::<T>()));
        self.engine
            .region(|session| own.region.broadcast(session, &self.team, &ty, self.team.checked_pe(root as i128)?))
    }
}

impl<T: RegionElement> Region<T> {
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
        self.engine.region(|_| self.region.part(range.start as i128, range.end as i128 - range.start as i128))
    }

    /// The same storage with another element type, if the size and alignment fit.
    pub fn reinterpret<U: RegionElement>(&self) -> Result<Region<U>, Error> {
        self.engine.region(|_| self.region.reinterpreted(&element_type::<U>()))
    }

    /// Writes to a PE's part from `index` on. It is done on return.
    pub fn put(&self, pe: usize, index: usize, data: &[T]) -> Result<(), Error> {
        let stretch = self.region.stretch(pe as i128, index as i128, data.len() as i128);
        self.engine.in_session(|session| stretch?.put(session, bytes_of(data)))
    }

    /// Writes to every PE's part, this one's too.
    pub fn put_all(&self, index: usize, data: &[T]) -> Result<(), Error> {
        self.engine
            .in_session(|session| self.region.put_all(session, index as i128, data.len() as i128, bytes_of(data)))
    }

    /// Fills `into` from a PE's part, from `index` on.
    pub fn get(&self, pe: usize, index: usize, into: &mut [T]) -> Result<(), Error> {
        let stretch = self.region.stretch(pe as i128, index as i128, into.len() as i128);
        self.engine.in_session(|session| stretch?.get(session, bytes_of_mut(into)))
    }

    /// Adds to an integer of a PE's part, atomically, and gives its old value.
    pub fn fetch_add(&self, pe: usize, index: usize, addend: T) -> Result<T, Error>
    where
        T: Into<i128>,
    {
        let add = |session: &mut Session| {
            self.region.fetch_add(session, pe as i128, index as i128, T::SCALAR, addend.into() as u64)
        };
        let mut old = [T::default()];
        T::SCALAR.write(self.engine.in_session(add)?, bytes_of_mut(&mut old));
        Ok(old[0])
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.team)
    }
}

impl<T: RegionElement> fmt::Debug for Region<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Region<{}> of length {}", T::SCALAR, self.len())
    }
}
