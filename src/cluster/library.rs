//! Finds and loads `libmpi`, and tells its three binary interfaces apart.

use super::Launcher;
use super::errors::MpiError;
use crate::diagnostic::{Diagnostic, Result};
use libloading::Library;
use std::cell::OnceCell;
use std::env;
use std::ffi::{c_char, c_int, c_void};
use std::path::{Path, PathBuf};

/// An `int` in MPICH and a pointer elsewhere. Either passes as one word, and is stored in a word's first bytes.
pub type Handle = usize;
/// Large enough for any library's `MPI_Status`.
pub type Status = [u64; 8];

const OPEN_MPI_NAMES: [&str; 2] = ["libmpi.so.40", "libmpi.40.dylib"];
const MPICH_NAMES: [&str; 4] = ["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12", "libmpi.12.dylib"];
const OTHER_NAMES: [&str; 4] = ["libmpi_abi.so.1", "libmpi_abi.so.0", "libmpi.so", "libmpi.dylib"];
/// How the libraries that share MPICH's interface name themselves. Cray's and ParaStation's say `MPICH` too.
const MPICH_FAMILY: [&str; 4] = ["MPICH", "MVAPICH", "Intel(R) MPI", "HMPT"];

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
    MPI_Get_library_version(*mut c_char, *mut c_int);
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
    MPI_Issend(*const u64, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    MPI_Iprobe(c_int, c_int, Handle, *mut c_int, *mut Status);
    MPI_Recv(*mut u64, c_int, Handle, c_int, c_int, Handle, *mut Status);
    MPI_Test(*mut Handle, *mut c_int, *mut Status);
    MPI_Win_allocate(isize, c_int, Handle, Handle, *mut usize, *mut Handle);
    MPI_Win_set_errhandler(Handle, Handle);
    MPI_Win_get_attr(Handle, c_int, *mut *const c_int, *mut c_int);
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
#[derive(Clone, Copy)]
pub struct Constants {
    pub abi: Abi,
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
    pub win_model: c_int,
    pub unified: c_int,
}

/// A binary interface.
#[derive(Clone, Copy, PartialEq)]
pub enum Abi {
    Mpich,
    Standard,
    OpenMpi,
}

fn address(library: &Library, name: &str) -> Option<usize> {
    // SAFETY: only the symbol's address is taken, which is valid for a symbol of any type.
    unsafe { library.get::<*const c_void>(name) }.ok().map(|symbol| *symbol as usize)
}

/// The text that an MPI function writes to a buffer, which is longer than any library's limit on such text.
pub fn written_text(write: impl FnOnce(*mut c_char, *mut c_int) -> c_int) -> String {
    let mut text = [0u8; 16 << 10];
    write(text.as_mut_ptr().cast(), &mut 0);
    String::from_utf8_lossy(&text).trim_end_matches('\0').trim().to_owned()
}

impl Constants {
    /// `None` if the library's interface is unknown.
    fn of(library: &Library, version: &str) -> Option<Constants> {
        type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        let (mut standard_version, mut minor) = (-1, -1);
        // SAFETY: the standard gives the function this signature, and lets it be called before `MPI_Init`.
        unsafe {
            library.get::<GetVersion>("MPI_Abi_get_version").map(|ask| ask(&mut standard_version, &mut minor)).ok()
        };
        let open_mpi = |name: &str| address(library, &format!("ompi_mpi_{name}"));
        let abi = match standard_version {
            1 => Abi::Standard,
            -1 if open_mpi("comm_world").is_some() => Abi::OpenMpi,
            -1 if MPICH_FAMILY.iter().any(|name| version.contains(name)) => Abi::Mpich,
            _ => return None,
        };
        // Each row has a column for each `Abi`. Open MPI's handles are the addresses of symbols.
        let handle = |mpich, standard, symbol| [Some(mpich), Some(standard), open_mpi(symbol)][abi as usize];
        Some(Constants {
            abi,
            world: handle(0x4400_0000, 0x101, "comm_world")?,
            no_info: handle(0x1c00_0000, 0x130, "info_null")?,
            errors_return: handle(0x5400_0001, 0x143, "errors_return")?,
            sum: handle(0x5800_0003, 0x21, "op_sum")?,
            byte: handle(0x4c00_010d, 0x247, "byte")?,
            unsigned: [
                handle(0x4c00_013b, 0x241, "uint8_t")?,
                handle(0x4c00_023c, 0x249, "uint16_t")?,
                handle(0x4c00_043d, 0x251, "uint32_t")?,
                handle(0x4c00_083e, 0x259, "uint64_t")?,
            ],
            any_source: [-2, -1, -1][abi as usize],
            no_check: [1024, 1024, 1][abi as usize],
            exclusive: [234, 301, 1][abi as usize],
            serialized: [2, 2048, 2][abi as usize],
            win_model: [0x6600_0009, 605, 11][abi as usize],
            unified: [2, 321, 0][abi as usize],
        })
    }
}

/// A loaded library. Its calls are in [`super::mpi`].
pub struct Mpi {
    pub name: String,
    /// Whether it has the protocol of Open MPI's launcher, which Open MPI 4 itself keeps in a plug-in.
    pub speaks_pmix: bool,
    pub functions: Functions,
    pub constants: Constants,
    /// Why MPI may not be called again.
    pub stopped: OnceCell<Diagnostic>,
}

impl Mpi {
    fn new(library: Library, name: String) -> Result<Mpi> {
        let lacks = |symbol| MpiError::Lacks { library: name.clone(), symbol };
        let functions = Functions::of(&library).map_err(lacks)?;
        // SAFETY: the buffer is long enough, and the call may come before `MPI_Init`.
        let version = written_text(|text, len| unsafe { (functions.MPI_Get_library_version)(text, len) });
        let constants = Constants::of(&library, &version)
            .ok_or_else(|| MpiError::Unknown { library: name.clone(), version: version.lines().take(1).collect() })?;
        let speaks_pmix = constants.abi == Abi::OpenMpi || address(&library, "PMIx_Init").is_some();
        std::mem::forget(library);
        Ok(Mpi { name, speaks_pmix, functions, constants, stopped: OnceCell::new() })
    }
}

/// The library that the program has linked or loaded for itself, if any.
pub fn already_loaded() -> Option<Result<Mpi>> {
    #[cfg(unix)]
    let program = libloading::os::unix::Library::this().into();
    #[cfg(windows)]
    let program = libloading::os::windows::Library::this().ok()?.into();
    address(&program, "MPI_Initialized")?;
    Some(Mpi::new(program, "this program's MPI library".into()))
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
pub fn load(launcher: Launcher) -> Result<Mpi> {
    if let Some(path) = env::var_os("GK_MPI_LIB").filter(|path| !path.is_empty()).map(PathBuf::from) {
        let library = open(&path).map_err(|error| {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            MpiError::CannotLoad { library: path.display().to_string(), cause }
        })?;
        return Mpi::new(library, path.display().to_string());
    }
    let names = match launcher.is_open_mpi {
        true => [&OPEN_MPI_NAMES[..], &OTHER_NAMES, &MPICH_NAMES].concat(),
        false => [&MPICH_NAMES[..], &OPEN_MPI_NAMES, &OTHER_NAMES].concat(),
    };
    // The empty folder leaves the search to the system's loader.
    let folders = [launcher_folders(), vec![PathBuf::new()]].concat();
    let mut paths = names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    let (library, path) = paths.find_map(|path| Some((open(&path).ok()?, path))).ok_or(MpiError::NoLibrary)?;
    Mpi::new(library, path.display().to_string())
}
