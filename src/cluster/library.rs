//! Finds and loads `libmpi`, and tells its three binary interfaces apart.

use super::Launcher;
use crate::diagnostic::{Diagnostic, Result};
use libloading::Library;
use std::env;
use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};

/// An `int` in MPICH and a pointer elsewhere. Either passes as one word, and is stored in a word's first bytes.
pub type Handle = usize;
/// Room for any library's `MPI_Status`.
pub type Status = [u64; 8];

const OPEN_MPI_NAMES: [&str; 2] = ["libmpi.so.40", "libmpi.40.dylib"];
const MPICH_NAMES: [&str; 4] = ["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12", "libmpi.12.dylib"];
const OTHER_NAMES: [&str; 4] = ["libmpi_abi.so.1", "libmpi_abi.so.0", "libmpi.so", "libmpi.dylib"];
pub const HOW_TO_CHOOSE: &str = "set `GK_MPI_LIB` to the `libmpi` that belongs to your `mpiexec` or `srun`";

macro_rules! functions {
    ($($name:ident($($param:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($param),*) -> c_int,)*
        }

        impl Functions {
            /// Fails with the name of one that is missing.
            fn of(library: &Library) -> Result<Functions, &'static str> {
                Ok(Functions {
                    // SAFETY: the MPI standard gives the function this signature, and the library is never closed.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(|_| stringify!($name))?,)*
                })
            }
        }
    };
}

functions! {
    MPI_Initialized(*mut c_int);
    MPI_Finalized(*mut c_int);
    MPI_Init_thread(*mut c_void, *mut c_void, c_int, *mut c_int);
    MPI_Query_thread(*mut c_int);
    MPI_Is_thread_main(*mut c_int);
    MPI_Finalize();
    MPI_Abort(Handle, c_int);
    MPI_Error_string(c_int, *mut c_char, *mut c_int);
    MPI_Comm_dup(Handle, *mut Handle);
    MPI_Comm_split(Handle, c_int, c_int, *mut Handle);
    MPI_Comm_free(*mut Handle);
    MPI_Comm_rank(Handle, *mut c_int);
    MPI_Comm_size(Handle, *mut c_int);
    MPI_Comm_set_errhandler(Handle, Handle);
    MPI_Iallgather(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle, *mut Handle);
    MPI_Ialltoall(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle, *mut Handle);
    MPI_Ibcast(*mut u8, c_int, Handle, c_int, Handle, *mut Handle);
    MPI_Issend(*const u8, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    MPI_Iprobe(c_int, c_int, Handle, *mut c_int, *mut Status);
    MPI_Recv(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Status);
    MPI_Test(*mut Handle, *mut c_int, *mut Status);
    MPI_Win_allocate(isize, c_int, Handle, Handle, *mut usize, *mut Handle);
    MPI_Win_set_errhandler(Handle, Handle);
    MPI_Win_free(*mut Handle);
    MPI_Win_lock(c_int, c_int, c_int, Handle);
    MPI_Win_unlock(c_int, Handle);
    MPI_Win_lock_all(c_int, Handle);
    MPI_Win_unlock_all(Handle);
    MPI_Win_flush(c_int, Handle);
    MPI_Put(*const u8, c_int, Handle, c_int, isize, c_int, Handle, Handle);
    MPI_Get(*mut u8, c_int, Handle, c_int, isize, c_int, Handle, Handle);
    MPI_Fetch_and_op(*const u64, *mut u64, Handle, c_int, isize, Handle, Handle);
}

/// What `mpi.h` would define.
pub struct Constants {
    pub is_open_mpi: bool,
    pub world: Handle,
    pub no_info: Handle,
    pub errors_return: Handle,
    pub sum: Handle,
    pub byte: Handle,
    /// Of 1, 2, 4 and 8 bytes.
    pub unsigned: [Handle; 4],
    pub any_source: c_int,
    pub no_check: c_int,
    pub exclusive: c_int,
    pub serialized: c_int,
}

const MPICH: Constants = Constants {
    is_open_mpi: false,
    world: 0x4400_0000,
    no_info: 0x1c00_0000,
    errors_return: 0x5400_0001,
    sum: 0x5800_0003,
    byte: 0x4c00_010d,
    unsigned: [0x4c00_013b, 0x4c00_023c, 0x4c00_043d, 0x4c00_083e],
    any_source: -2,
    no_check: 1024,
    exclusive: 234,
    serialized: 2,
};

const STANDARD: Constants = Constants {
    is_open_mpi: false,
    world: 0x101,
    no_info: 0x130,
    errors_return: 0x143,
    sum: 0x21,
    byte: 0x247,
    unsigned: [0x241, 0x249, 0x251, 0x259],
    any_source: -1,
    no_check: 1024,
    exclusive: 301,
    serialized: 2048,
};

fn address(library: &Library, name: &str) -> Option<usize> {
    // SAFETY: only the symbol's address is taken, which is valid for a symbol of any type.
    unsafe { library.get::<*const c_void>(name) }.ok().map(|symbol| *symbol as usize)
}

impl Constants {
    fn of(library: &Library) -> Option<Constants> {
        let (mut standard_version, mut minor) = (-1, -1);
        // SAFETY: the standard gives the function this signature, and lets it be called before `MPI_Init`.
        unsafe {
            if let Ok(ask) = library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("MPI_Abi_get_version")
            {
                ask(&mut standard_version, &mut minor);
            }
        }
        let open_mpi = |name: &str| address(library, &format!("ompi_mpi_{name}"));
        match open_mpi("comm_world") {
            _ if standard_version >= 0 => (standard_version == 1).then_some(STANDARD),
            None => Some(MPICH),
            Some(world) => Some(Constants {
                is_open_mpi: true,
                world,
                no_info: open_mpi("info_null")?,
                errors_return: open_mpi("errors_return")?,
                sum: open_mpi("op_sum")?,
                byte: open_mpi("byte")?,
                unsigned: [open_mpi("uint8_t")?, open_mpi("uint16_t")?, open_mpi("uint32_t")?, open_mpi("uint64_t")?],
                any_source: -1,
                no_check: 1,
                exclusive: 1,
                serialized: 2,
            }),
        }
    }
}

pub struct Loaded {
    pub name: String,
    /// Whether it has the protocol of Open MPI's launcher, which Open MPI 4 itself keeps in a plug-in.
    pub speaks_pmix: bool,
    pub functions: Functions,
    pub constants: Constants,
}

impl Loaded {
    fn new(library: Library, name: String) -> Result<Loaded> {
        let unusable = |why: String| Diagnostic::fault(format!("cannot use {name} for MPI: {why}")).help(HOW_TO_CHOOSE);
        let functions = Functions::of(&library).map_err(|missing| unusable(format!("it has no `{missing}`")))?;
        let constants = Constants::of(&library).ok_or_else(|| unusable("its binary interface is unknown".into()))?;
        let speaks_pmix = constants.is_open_mpi || address(&library, "PMIx_Init").is_some();
        std::mem::forget(library);
        Ok(Loaded { name, speaks_pmix, functions, constants })
    }
}

/// The library that the program has linked or loaded for itself, if any.
#[cfg(unix)]
pub fn already_loaded() -> Option<Result<Loaded>> {
    let program = libloading::os::unix::Library::this().into();
    address(&program, "MPI_Initialized")?;
    Some(Loaded::new(program, "this program's MPI library".into()))
}

#[cfg(not(unix))]
pub fn already_loaded() -> Option<Result<Loaded>> {
    None
}

fn open(path: &Path) -> Result<Library, libloading::Error> {
    #[cfg(unix)]
    // SAFETY: loading runs the library's initialisers, and the user has installed it to be run. Its plug-ins need
    // its symbols to be global.
    return unsafe { libloading::os::unix::Library::open(Some(path), libc::RTLD_NOW | libc::RTLD_GLOBAL) }
        .map(Into::into);
    #[cfg(not(unix))]
    // SAFETY: as above.
    return unsafe { Library::new(path) };
}

/// Where the launcher's own library may be: beside the parent process, or beside `mpiexec`.
fn launcher_folders() -> Vec<PathBuf> {
    let mut programs: Vec<PathBuf> = Vec::new();
    #[cfg(unix)]
    programs.push(format!("/proc/{}/exe", std::os::unix::process::parent_id()).into());
    programs.extend(env::var_os("GK_MPIEXEC").map(PathBuf::from));
    let path = env::var_os("PATH").unwrap_or_default();
    programs.extend(env::split_paths(&path).map(|bin| bin.join("mpiexec")).find(|program| program.is_file()));
    let prefixes =
        programs.iter().filter_map(|program| Some(program.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    prefixes.flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")]).collect()
}

/// Loads the library that `GK_MPI_LIB` names, or else the first that suits the launcher.
pub fn load(launcher: Launcher) -> Result<Loaded> {
    if let Some(path) = env::var_os("GK_MPI_LIB").filter(|path| !path.is_empty()).map(PathBuf::from) {
        let library = open(&path).map_err(|error| {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            Diagnostic::fault(format!("cannot load the MPI library {}: {cause}", path.display())).help(HOW_TO_CHOOSE)
        })?;
        return Loaded::new(library, path.display().to_string());
    }
    let names = match launcher.is_open_mpi {
        true => [&OPEN_MPI_NAMES[..], &OTHER_NAMES, &MPICH_NAMES].concat(),
        false => [&MPICH_NAMES[..], &OPEN_MPI_NAMES, &OTHER_NAMES].concat(),
    };
    // The empty folder leaves the search to the system's loader.
    let folders = [launcher_folders(), vec![PathBuf::new()]].concat();
    for path in names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))) {
        if let Ok(library) = open(&path) {
            return Loaded::new(library, path.display().to_string());
        }
    }
    Err(Diagnostic::fault("this process is one of a job, but no MPI library was found")
        .help(format!("install MPICH (`pip install mpich`) or Open MPI, or {HOW_TO_CHOOSE}")))
}
