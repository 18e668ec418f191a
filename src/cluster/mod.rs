//! Teams of processes (PEs), and the regions of memory that they share through MPI's one-sided calls.
//!
//! A team of one never touches MPI. In any other, each collective opens with a [`handshake`], where the PEs find out
//! whether they all mean the same call, and which regions none of them holds any more.

mod collectives;
mod deadlock;
mod errors;
mod handshake;
mod heap;
mod job;
mod launcher;
mod library;
mod machine;
mod mpi;
mod region;
mod team;
mod transfers;

pub use errors::ElementError;
pub use job::{abort, finish, joined_size, name_the_pe, world};
pub use launcher::Launcher;
pub use region::Region;
pub use team::Team;
pub use transfers::RemoteRange;
