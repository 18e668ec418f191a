//! What the test programs share: running the binary, and skipping a test whose tool is missing.
//!
//! `GK_REQUIRE` lists, with commas, the tools whose absence is a failure instead: `cuda`, `nvrtc`, `mpi`, `numpy`, `nvim`.

// Each test program uses only some of this.
#![allow(dead_code)]

pub mod driver;
pub mod manual;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The binary, to be run from the repository's root. `GK_TEST_BINARY` names another, such as one under an emulator.
pub fn gk() -> Command {
    let mut command = Command::new(std::env::var_os("GK_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_gk").into()));
    command.current_dir(in_repository("")).env_remove("GK_DEVICE");
    command
}

/// What a command prints. It must succeed.
pub fn output(command: &mut Command) -> String {
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}: {}\n{}", done.status, String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

pub fn is_required(tool: &str) -> bool {
    std::env::var("GK_REQUIRE").is_ok_and(|tools| tools.split(',').any(|own| own == tool))
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|done| done.status.success())
}

pub fn tries_cuda() -> bool {
    static FOUND: LazyLock<bool> =
        LazyLock::new(|| gk::devices().iter().any(|device| device.usable && device.name.starts_with("cuda")));
    is_required("cuda") || *FOUND
}

pub fn tries_nvrtc() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| {
        let done = gk().args(["emit", "examples/transpose.gk", "flip", "--to", "ptx"]).output().unwrap();
        !String::from_utf8_lossy(&done.stderr).contains("(libnvrtc) was not found")
    });
    is_required("nvrtc") || *FOUND
}

/// Keeps MPICH and Open MPI to shared memory and loopback, unless the user has chosen otherwise.
pub fn on_this_machine(command: &mut Command) -> &mut Command {
    let settings = [
        ("HYDRA_IFACE", "lo"),
        ("UCX_TLS", "self,sm"),
        ("UCX_NET_DEVICES", "lo"),
        ("FI_TCP_IFACE", "lo"),
        ("OMPI_MCA_btl", "self,vader"),
        ("OMPI_MCA_btl_tcp_if_include", "lo"),
        ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ];
    command.envs(settings.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()))
}

pub fn mpiexec() -> Command {
    let mut command = Command::new(std::env::var_os("GK_MPIEXEC").unwrap_or("mpiexec".into()));
    on_this_machine(&mut command).current_dir(in_repository(""));
    command
}

/// Whether jobs can be started. Open MPI, for one, starts none as root.
pub fn tries_mpi() -> bool {
    static FOUND: LazyLock<bool> = LazyLock::new(|| succeeds(mpiexec().args(["-n", "1", "true"])));
    is_required("mpi") || *FOUND
}

pub fn tries_numpy() -> bool {
    static FOUND: LazyLock<bool> =
        LazyLock::new(|| succeeds(Command::new("python3").args(["-c", "import numpy, safetensors"])));
    is_required("numpy") || *FOUND
}

pub fn tries_neovim() -> bool {
    let is_recent = "+if has('nvim-0.11') | quit | else | cquit | endif";
    is_required("nvim") || succeeds(Command::new("nvim").args(["--clean", "--headless", is_recent]))
}

#[cfg(unix)]
pub fn limit_address_space(command: &mut Command, gibibytes: libc::rlim_t) {
    let limit = libc::rlimit { rlim_cur: gibibytes << 30, rlim_max: gibibytes << 30 };
    // SAFETY: `setrlimit` only reads `limit`, and takes no lock, so it may be called between `fork` and `exec`.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, move || match libc::setrlimit(libc::RLIMIT_AS, &limit) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        });
    }
}
