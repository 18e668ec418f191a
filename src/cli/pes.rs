//! Several PEs: starting them through `mpiexec`, and taking part as one.

use super::{FAULT, Failed, REFUSED, fail};
use crate::Job;
use std::env;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Open MPI 4 and 5 would refuse more PEs than cores, and tie each to one core. The user's own settings win.
const OPEN_MPI_DEFAULTS: [(&str, &str); 4] = [
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("PRTE_MCA_hwloc_default_binding_policy", "none"),
];

/// Does `work` as a PE of the job, if there is one. It ends with all the others, and its failure ends them all.
pub fn take_part(work: impl FnOnce(&Job) -> Result<(), Failed>) -> Result<(), Failed> {
    let job = Job::join_if_offered()?;
    match work(&job).and_then(|()| Ok(job.finish()?)) {
        Err(Failed(status)) if job.num_pes() > 1 => job.abort(status),
        outcome => outcome,
    }
}

/// `GK_MPIEXEC`, or the one on the path, or the one installed beside gk.
fn find_launcher(gk: &Path) -> Option<PathBuf> {
    env::var_os("GK_MPIEXEC").filter(|name| !name.is_empty()).map(PathBuf::from).or_else(|| {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain(gk.parent().map(Path::to_owned));
        folders.map(|folder| folder.join("mpiexec")).find(|program| program.is_file())
    })
}

/// Makes the launcher end the job if this process is killed.
#[cfg(target_os = "linux")]
fn tie_to_this_process(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: between fork and exec this makes one system call, and touches no memory.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
            Ok(())
        });
    }
}

/// Runs a script on `count` new processes.
pub fn launch(
    program: Option<Vec<OsString>>,
    count: u32,
    device: Option<&str>,
    file: &Path,
    params: &[(String, String)],
) -> Result<(), Failed> {
    let help = "install MPICH (`pip install mpich`) or Open MPI, and put its `mpiexec` on the PATH or in `GK_MPIEXEC`";
    let refuse = |why: String| fail(REFUSED, format_args!("cannot start {count} PEs: {why}\nhelp: {help}"));
    let gk = program.map_or_else(|| env::current_exe().map(|path| vec![path.into()]), Ok);
    let gk = gk.map_err(|error| refuse(format!("cannot find gk itself: {error}")))?;
    let launcher = find_launcher(Path::new(&gk[0])).ok_or_else(|| refuse("`mpiexec` was not found".into()))?;
    let mut command = Command::new(&launcher);
    command.args(["-n", &count.to_string()]).args(gk).arg("run").args(device.map(|name| format!("--device={name}")));
    command.arg("--").arg(file).args(params.iter().map(|(name, value)| format!("{name}={value}")));
    command.envs(OPEN_MPI_DEFAULTS.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
    #[cfg(target_os = "linux")]
    tie_to_this_process(&mut command);
    let cannot_run = |error: io::Error| refuse(format!("cannot run {}: {error}", launcher.display()));
    match command.stdin(std::process::Stdio::null()).status().map_err(cannot_run)?.code() {
        Some(0) => Ok(()),
        Some(status) if status == i32::from(REFUSED) => Err(Failed(REFUSED)),
        _ => Err(Failed(FAULT)),
    }
}
