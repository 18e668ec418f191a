//! What can go wrong in a job of several PEs.

use super::handshake::{Call, Collective};
use crate::diagnostic::{OrBug, counted, errors};
use crate::types::Type;

const HOW_TO_CHOOSE: &str = "set `GK_MPI_LIB` to the `libmpi` that belongs to your `mpiexec` or `srun`";
const WITHOUT_MPI: &str = "to run independent tasks under Slurm, use `srun --mpi=none` and a script with no `world()`";
const DIFFERENT: &str = "the PEs call different collectives";
const SAME_ORDER: &str = "all PEs of a team must call the same collectives, in the same order";

errors! {
    pub enum MpiError: Fault {
        NoLibrary => ("this process is one of a job, but no MPI library was found").note(WITHOUT_MPI)
            .help(format!("install MPICH (`pip install mpich`) or Open MPI, or {HOW_TO_CHOOSE}"));
        CannotLoad { library: String, cause: String } => ("cannot load the MPI library {library}: {cause}").help(HOW_TO_CHOOSE);
        Lacks { library: String, symbol: &'static str } => ("cannot use {library} for MPI: it has no `{symbol}`").help(HOW_TO_CHOOSE);
        Unknown { library: String, version: String } => ("cannot use {library} for MPI: the binary interface of `{version}` is unknown")
            .note("gk knows those of MPICH and its derivatives, of Open MPI, and of the MPI 5 standard").help(HOW_TO_CHOOSE);
        NotOpenMpi { library: String } => ("the MPI library does not match the launcher: the launcher is Open MPI's, and {library} is not")
            .help(HOW_TO_CHOOSE);
        WrongSize { library: String, started: usize, seen: usize, needs_pmi: bool } =>
            ("the MPI library does not match the launcher: {started} PEs were started, and {library} sees {seen}")
            .when(*needs_pmi, |wording| wording.note("`srun` needs `--mpi=pmi2` or `--mpi=pmix` to make a team; \
                to run as a team of one, unset `SLURM_STEP_NUM_TASKS`"))
            .help(HOW_TO_CHOOSE);
        SeparateModel { library: String } => ("{library} cannot hold regions: its `MPI_WIN_MODEL` is not `MPI_WIN_UNIFIED`")
            .note("with separate copies of a window, `local` would not see the puts of other PEs").help(HOW_TO_CHOOSE);
        NoThread { error: std::io::Error } => ("cannot start a thread: {error}");
        WrongThread => ("only the thread that initialised MPI may use it").help("ask `MPI_Init_thread` for `MPI_THREAD_SERIALIZED`");
        Ended { by_program: bool } => ("{}", if *by_program { "this program has already finalised MPI" } else { "this PE has finished its part in the job" });
        Failed { function: &'static str, text: String } => ("{function} failed: {text}");
    }
}

errors! {
    pub enum TeamError: Fault {
        OnPe { pe: usize, size: usize } => .note(format!("on PE {pe} of {size}"));
        NoSuchPe { pe: i128, size: usize } => ("PE {pe} is out of range for a team of {}", counted(*size, "PE"));
        Mismatch { pes: [usize; 2], calls: [Call; 2] } =>
            ("{DIFFERENT}: PE {} {}{}", pes[0], activity(calls[0].collective), contrast(*calls, pes[1])).help(SAME_ORDER);
        Deadlock { pes: [usize; 2], collectives: [u64; 2] } => ("{DIFFERENT}: PE {} {}, but PE {} {} and waits for it in another team",
            pes[0], activity(collectives[0]), pes[1], activity(collectives[1])).help(SAME_ORDER);
        NegativeLength { len: i128 } => ("a length cannot be negative, and this is {len}");
        OutOfRange { start: i128, end: i128, len: usize } => ("the elements {start}..{end} are out of range for a region of length {len}");
        OutOfMemory { pe: usize, bytes: usize, is_shared: bool } => ("out of memory: PE {pe} cannot allocate a region of {bytes} bytes")
            .when(*is_shared, |wording| wording.note("MPI keeps the parts of all PEs on a machine in /dev/shm, which is too small")
                .help("make /dev/shm larger; in Docker, with `--shm-size`"));
        OutsideTeam => ("cannot broadcast a region to PEs that are not in its team");
    }
}

errors! {
    pub enum ElementError: Refused {
        NotNumbers { element: Type } => ("only numbers can be combined, and `{element}` is not all numbers");
        NotInteger { element: Type } => ("`fetch_add` takes integers, and this is `{element}`");
    }
}

/// `collective` is a [`Collective`] as PEs send it.
fn activity(collective: u64) -> String {
    let function = Collective::FUNCTIONS.get(collective as usize).or_bug("a PE calls an unknown collective");
    if collective == Collective::End as u64 { "has reached its end".into() } else { format!("calls `{function}`") }
}

/// How the call of `pe` differs from the first.
fn contrast([first, other]: [Call; 2], pe: usize) -> String {
    let each = if first.collective == Collective::Gather as u64 { " in each row" } else { "" };
    let elements = counted(first.count as usize, "element");
    match () {
        _ if first.collective != other.collective => format!(", but PE {pe} {}", activity(other.collective)),
        _ if first.ty != other.ty => format!(" with one type, and PE {pe} with another"),
        _ if first.root != other.root => format!(" with root {}, but PE {pe} with root {}", first.root, other.root),
        _ if first.count != other.count => format!(" with {elements}{each}, but PE {pe} with {}", other.count),
        _ => format!(" with one shape, and PE {pe} with another"),
    }
}
