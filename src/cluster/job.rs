//! This process's part in a job: joining it, keeping MPI going, and leaving it.

use super::deadlock::Probes;
use super::errors::{MpiError, TeamError};
use super::handshake::{Call, Collective};
use super::heap::Heap;
use super::library::{self, Mpi};
use super::mpi::{Communicator, Window};
use super::{Launcher, Team};
use crate::diagnostic::{Diagnostic, ErrorKind, OrBug, Result, bug};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(1);
/// A launcher that is told to abort drops the output that it has not yet passed on.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);

static WORLD: OnceLock<Result<Team>> = OnceLock::new();
static JOB: Mutex<Option<Job>> = Mutex::new(None);

pub type JobGuard = MappedMutexGuard<'static, Job>;

pub struct Job {
    pub mpi: Mpi,
    pub world: Communicator,
    /// This PE's teams of more than one, by their keys: an order that all PEs agree on.
    pub teams: BTreeMap<u64, Membership>,
    pub probes: RefCell<Probes>,
    /// See [`Job::make_window_lock`].
    pub window_lock: Option<Window>,
    pub pes_on_this_machine: usize,
    /// Whether gk initialised MPI, and so finalises it.
    owns_mpi: bool,
    takes_any_thread: bool,
}

pub struct Membership {
    pub team: Team,
    pub communicator: Communicator,
    /// How many of the team's handshakes this PE has begun.
    pub handshakes: u64,
    pub heap: Heap,
}

/// The team of all PEs. The first call joins the job, if there is one.
pub fn world() -> Result<Team> {
    WORLD.get_or_init(|| join().map_err(Diagnostic::into_refusal)).clone()
}

/// The number of PEs, which is 1 until the job has been joined.
pub fn joined_size() -> usize {
    if let Some(Ok(world)) = WORLD.get() { world.size() } else { 1 }
}

fn join() -> Result<Team> {
    let launcher = Launcher::of_this_process();
    let mpi = match (library::already_loaded(), launcher) {
        (Some(Ok(mpi)), _) => mpi,
        (Some(Err(error)), Some(_)) => return Err(error),
        (None, Some(launcher)) => library::load(launcher)?,
        (_, None) => return Ok(Team::new(vec![0], 0)),
    };
    let (owns_mpi, library) = (!mpi.is_initialised(), mpi.name.clone());
    match owns_mpi {
        true if launcher.is_none() => return Ok(Team::new(vec![0], 0)),
        // It would end the process with a message that does not say what to do.
        true if launcher.is_some_and(|launcher| launcher.is_open_mpi) && !mpi.speaks_pmix => {
            return Err(MpiError::NotOpenMpi { library }.into());
        }
        true => mpi.initialise()?,
        false => require_callable(&mpi, false)?,
    }
    let (world, pe, size) = mpi.private_world()?;
    if let Some(Launcher { size: Some(started), is_plain_srun, .. }) = launcher
        && started != size
    {
        return Err(MpiError::WrongSize { library, started, seen: size, needs_pmi: is_plain_srun }.into());
    }
    let (team, takes_any_thread) = (Team::new((0..size).collect(), pe), mpi.takes_any_thread());
    let pes_on_this_machine = launcher.map_or(1, |launcher| launcher.local_size);
    let (teams, probes, window_lock) = Default::default();
    let job = Job { mpi, world, teams, probes, window_lock, pes_on_this_machine, owns_mpi, takes_any_thread };
    JOB.lock().insert(job).add_team(&team, world);
    if owns_mpi && takes_any_thread {
        let thread = thread::Builder::new().name("gk-mpi".into());
        thread.spawn(make_progress).map_err(|error| MpiError::NoThread { error })?;
    }
    Ok(team)
}

/// Checks that a program which controls MPI has not finalised it, and lets this thread call it.
fn require_callable(mpi: &Mpi, takes_any_thread: bool) -> Result<()> {
    if mpi.is_finalised() {
        Err(MpiError::Ended { by_program: true }.into())
    } else if !takes_any_thread && !mpi.takes_any_thread() && !mpi.is_main_thread() {
        Err(MpiError::WrongThread.into())
    } else {
        Ok(())
    }
}

/// On some networks a one-sided call waits until its target enters MPI, so this thread does so while the script computes.
fn make_progress() {
    loop {
        thread::sleep(PROGRESS_INTERVAL);
        if let Some(job) = JOB.try_lock().as_deref().and_then(Option::as_ref)
            && job.mpi.require_running().and_then(|()| job.mpi.has_message(job.world)).is_err()
        {
            return;
        }
    }
}

impl Job {
    /// Locks the job, which must be held for any call to MPI.
    #[inline]
    pub fn lock() -> Result<JobGuard> {
        let job = MutexGuard::map(JOB.lock(), |job| job.as_mut().or_bug("a team of several PEs has no job"));
        job.mpi.require_running()?;
        if !(job.owns_mpi && job.takes_any_thread) {
            require_callable(&job.mpi, job.takes_any_thread)?;
        }
        Ok(job)
    }

    pub fn add_team(&mut self, team: &Team, communicator: Communicator) {
        let membership = Membership { team: team.clone(), communicator, handshakes: 0, heap: Heap::default() };
        self.teams.insert(team.key(), membership);
    }

    pub fn communicator(&self, team: &Team) -> Communicator {
        self.teams[&team.key()].communicator
    }

    pub fn membership(&mut self, key: u64) -> &mut Membership {
        self.teams.get_mut(&key).or_bug("a PE uses a team that it is not in")
    }

    /// Frees the windows that no region is in, or else all of them.
    ///
    /// # Safety
    /// If `all`, no region's memory is used again.
    unsafe fn free_windows(&mut self, all: bool) -> Result<()> {
        for membership in self.teams.values_mut() {
            // SAFETY: the caller's promise.
            unsafe { membership.heap.free_slabs(&self.mpi, |slab| all || slab.blocks.is_empty())? };
        }
        // SAFETY: its memory is never used, and its handle is taken.
        self.window_lock.take().map_or(Ok(()), |window| unsafe { self.mpi.free(window) })
    }
}

/// Waits for all PEs to get here too, after which no team of several works. It does nothing outside a job.
pub fn finish() -> Result<()> {
    let Some(Ok(world)) = WORLD.get().filter(|_| JOB.lock().is_some()) else { return Ok(()) };
    let mut job = Job::lock()?;
    job.handshake(world, Call::of(Collective::End), &[], &AtomicBool::new(false))?;
    job.drain_probes(world)?;
    // SAFETY: only unused windows are freed.
    unsafe { job.free_windows(false)? };
    job.mpi.stop(MpiError::Ended { by_program: false }.into());
    // SAFETY: the handler is a plain function, which does not unwind.
    if job.owns_mpi && unsafe { libc::atexit(finalise) } != 0 {
        bug!("`atexit` takes no handler that would finalise MPI");
    }
    Ok(())
}

/// MPI is finalised only as the process ends, since until then an array may lie in one of its windows.
extern "C" fn finalise() {
    if let Some(job) = JOB.lock().as_mut().filter(|job| !job.mpi.is_finalised()) {
        // SAFETY: the program is over. If this fails, the launcher says that MPI was not finalised.
        let _ = unsafe { job.free_windows(true).and_then(|()| job.mpi.finalise()) };
    }
}

/// Ends this process, and all others of its job.
pub fn abort(status: u8) -> ! {
    if let Some(job) = JOB.try_lock_for(OUTPUT_GRACE).as_deref().and_then(Option::as_ref)
        && require_callable(&job.mpi, job.takes_any_thread).is_ok()
    {
        thread::sleep(OUTPUT_GRACE);
        job.mpi.abort(status);
    }
    std::process::exit(status.into())
}

/// Adds this PE's number to a fault, in a job of several.
pub fn name_the_pe(error: Diagnostic) -> Diagnostic {
    match WORLD.get() {
        Some(Ok(world)) if world.size() > 1 && error.kind == ErrorKind::Fault => {
            error.with(TeamError::OnPe { pe: world.pe(), size: world.size() })
        }
        _ => error,
    }
}
