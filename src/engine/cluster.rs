//! Several processes that work together over MPI.

use super::Error;
use crate::cluster;
use crate::diagnostic::Sources;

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
