//! This process's part in a job: joining it, keeping MPI going, and leaving it.

use super::deadlock::Probes;
use super::heap::Heap;
use super::library::{self, HOW_TO_CHOOSE};
use super::meeting::{Call, Collective, Entries};
use super::mpi::{Communicator, Mpi, Window};
use super::{Launcher, Team};
use crate::diagnostic::{Diagnostic, ErrorKind, Result};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::thread;
use std::time::Duration;

const BETWEEN_SERVICES: Duration = Duration::from_millis(1);
/// A launcher that is told to abort drops the output that it has not yet passed on.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);

static WORLD: OnceLock<Result<Team>> = OnceLock::new();
static JOB: Mutex<Option<Job>> = Mutex::new(None);

pub struct Job {
    pub mpi: Mpi,
    pub world: Communicator,
    /// This PE's teams of more than one, by their keys: an order that all PEs agree on.
    pub teams: BTreeMap<u64, Membership>,
    pub entries: Entries,
    pub probes: Probes,
    /// See [`Job::prepare_turns`].
    pub turns: Option<Window>,
    pub pes_on_this_machine: usize,
    /// Whether gk initialised MPI, and so finalises it.
    owns_mpi: bool,
    takes_any_thread: bool,
}

pub struct Membership {
    pub team: Team,
    pub communicator: Communicator,
    /// How many of the team's meetings this PE has come to.
    pub meetings: u64,
    pub heap: Heap,
}

/// The team of all PEs. The first call joins the job, if there is one.
pub fn world() -> Result<Team> {
    WORLD.get_or_init(join).clone()
}

fn join() -> Result<Team> {
    let launcher = Launcher::of_this_process();
    let mpi = match (library::already_loaded(), launcher) {
        (Some(Ok(library)), _) => Mpi::new(library),
        (Some(Err(error)), Some(_)) => return Err(error),
        (None, Some(launcher)) => Mpi::new(library::load(launcher)?),
        (_, None) => return Ok(Team::new(vec![0], 0)),
    };
    let owns_mpi = !mpi.is_initialised();
    match owns_mpi {
        true if launcher.is_none() => return Ok(Team::new(vec![0], 0)),
        // It would end the process with a message that does not say what to do.
        true if launcher.is_some_and(|launcher| launcher.is_open_mpi) && !mpi.speaks_pmix() => {
            return Err(mismatch(format!("the launcher is Open MPI's, and {} is not", mpi.name())));
        }
        true => mpi.initialise()?,
        false => require_permission(&mpi, false)?,
    }
    let (world, pe, size) = mpi.private_world()?;
    if let Some(started) = launcher.and_then(|launcher| launcher.size).filter(|started| *started != size) {
        return Err(mismatch(format!("{started} PEs were started, and {} sees {size}", mpi.name())));
    }
    let (team, takes_any_thread) = (Team::new((0..size).collect(), pe), mpi.takes_any_thread());
    let pes_on_this_machine = launcher.map_or(1, |launcher| launcher.local_size);
    let (teams, entries, probes, turns) = Default::default();
    let job = Job { mpi, world, teams, entries, probes, turns, pes_on_this_machine, owns_mpi, takes_any_thread };
    JOB.lock().insert(job).enrol(&team, world);
    if owns_mpi && takes_any_thread {
        let server = thread::Builder::new().name("gk-mpi".into()).spawn(serve);
        server.map_err(|error| Diagnostic::fault(format!("cannot start a thread: {error}")))?;
    }
    Ok(team)
}

fn mismatch(details: String) -> Diagnostic {
    Diagnostic::fault(format!("the MPI library does not match the launcher: {details}")).help(HOW_TO_CHOOSE)
}

/// Respects what a program that controls MPI has decided.
fn require_permission(mpi: &Mpi, takes_any_thread: bool) -> Result<()> {
    if mpi.is_finalised() {
        Err(Diagnostic::fault("this program has already finalised MPI"))
    } else if !takes_any_thread && !mpi.takes_any_thread() && !mpi.is_main_thread() {
        Err(Diagnostic::fault("only the thread that initialised MPI may use it")
            .help("ask `MPI_Init_thread` for `MPI_THREAD_SERIALIZED`"))
    } else {
        Ok(())
    }
}

/// On some networks a one-sided call waits until its target enters MPI, so this does while the script computes.
fn serve() {
    loop {
        thread::sleep(BETWEEN_SERVICES);
        if let Some(job) = JOB.try_lock().as_deref().and_then(Option::as_ref)
            && job.mpi.require_running().and_then(|()| job.mpi.has_message(job.world)).is_err()
        {
            return;
        }
    }
}

impl Job {
    /// The right to call MPI.
    #[inline]
    pub fn lock() -> Result<MappedMutexGuard<'static, Job>> {
        let job = MutexGuard::try_map(JOB.lock(), Option::as_mut).map_err(|_| not_a_member())?;
        job.mpi.require_running()?;
        if !(job.owns_mpi && job.takes_any_thread) {
            require_permission(&job.mpi, job.takes_any_thread)?;
        }
        Ok(job)
    }

    pub fn enrol(&mut self, team: &Team, communicator: Communicator) {
        self.teams
            .insert(team.key(), Membership { team: team.clone(), communicator, meetings: 0, heap: Heap::default() });
    }

    pub fn membership(&mut self, key: u64) -> Result<&mut Membership> {
        self.teams.get_mut(&key).ok_or_else(not_a_member)
    }

    /// Frees the windows that no region is in, or else all of them.
    ///
    /// # Safety
    /// If `all`, no region's memory is used again.
    unsafe fn free_windows(&mut self, all: bool) -> Result<()> {
        for membership in self.teams.values_mut() {
            // SAFETY: the caller's promise.
            unsafe { membership.heap.free_slabs(&self.mpi, |slab| all || slab.is_unused())? };
        }
        // SAFETY: its memory is never used, and its handle is taken.
        self.turns.take().map_or(Ok(()), |window| unsafe { self.mpi.free(window) })
    }
}

fn not_a_member() -> Diagnostic {
    Diagnostic::fault("this PE is not in the team that the region belongs to")
}

/// Waits for all PEs to get here too, after which no team of several works. It does nothing outside a job.
pub fn finish() -> Result<()> {
    let Some(Ok(world)) = WORLD.get().filter(|_| JOB.lock().is_some()) else { return Ok(()) };
    let mut job = Job::lock()?;
    job.meet(world, Call::of(Collective::End), &[], &AtomicBool::new(false))?;
    job.settle_probes(world)?;
    // SAFETY: only unused windows are freed.
    unsafe { job.free_windows(false)? };
    job.mpi.stop(Diagnostic::fault("this PE has finished its part in the job"));
    // SAFETY: the handler is a plain function, which does not unwind.
    if job.owns_mpi && unsafe { libc::atexit(finalise) } != 0 {
        return Err(Diagnostic::fault("cannot arrange to finalise MPI"));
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
        && require_permission(&job.mpi, job.takes_any_thread).is_ok()
    {
        thread::sleep(OUTPUT_GRACE);
        job.mpi.abort(status);
    }
    std::process::exit(status.into())
}

/// Says where a fault is, if it could have been on another PE.
pub fn name_the_pe(error: Diagnostic) -> Diagnostic {
    match WORLD.get() {
        Some(Ok(world)) if world.size() > 1 && error.kind == ErrorKind::Fault => {
            error.note(format!("on PE {} of {}", world.pe(), world.size()))
        }
        _ => error,
    }
}
