//! A `save` that is stopped leaves the earlier file, and no other.

use crate::support;
use libtest_mimic::{Failed, Trial};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

/// Its 16 million cells take long enough to be interrupted.
const LONG_SAVE: &str = r#"save(path, zeros::<f64>([4000, 4000]));"#;

/// A folder with an earlier `a.csv`, and a script that replaces that.
fn folder_and_script() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.csv");
    let script = format!("let path = {path:?}; {LONG_SAVE}");
    fs::write(path, "earlier").unwrap();
    fs::write(folder.path().join("a.gk"), &script).unwrap();
    (folder, script)
}

fn require_untouched(folder: &Path) -> Result<(), Failed> {
    let mut names: Vec<_> = folder.read_dir()?.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["a.csv", "a.gk"]);
    assert_eq!(fs::read_to_string(folder.join("a.csv"))?, "earlier");
    Ok(())
}

/// Whether a process has a file open in `folder`, other than those that were there.
fn is_saving(process: u32, folder: &Path) -> bool {
    let open = fs::read_dir(format!("/proc/{process}/fd")).unwrap().flatten();
    let mut paths = open.flat_map(|descriptor| fs::read_link(descriptor.path()));
    paths.any(|path| path.parent() == Some(folder) && !path.ends_with("a.csv") && !path.ends_with("a.gk"))
}

fn by_signal(signal: i32) -> Result<(), Failed> {
    let (folder, _) = folder_and_script();
    let mut gk = support::gk();
    // SAFETY: between fork and exec this makes one system call. A background job would otherwise ignore Ctrl-C.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut gk, || {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut child = gk.args(["a.gk", "--device=cpu"]).current_dir(&folder).spawn()?;
    while !is_saving(child.id(), folder.path()) {
        assert_eq!(child.try_wait()?, None);
        std::thread::yield_now();
    }
    // SAFETY: this only sends a signal, to the process that was just started.
    unsafe { libc::kill(child.id() as i32, signal) };
    assert_eq!(child.wait()?.signal(), Some(signal));
    require_untouched(folder.path())
}

fn by_cancelling() -> Result<(), Failed> {
    let ((folder, script), engine) = (folder_and_script(), gk::Engine::builder().device("cpu").build()?);
    let outcome = std::thread::scope(|scope| {
        let saving = scope.spawn(|| engine.eval::<()>(&script));
        while !saving.is_finished() && !is_saving(std::process::id(), folder.path()) {
            std::thread::yield_now();
        }
        engine.cancel();
        saving.join().unwrap()
    });
    assert_eq!(outcome.unwrap_err().kind(), gk::ErrorKind::Cancelled);
    require_untouched(folder.path())
}

fn by_a_size_limit() -> Result<(), Failed> {
    let (folder, _) = folder_and_script();
    let shell = ["-c", "ulimit -f 300; exec \"$0\" a.gk --device=cpu", env!("CARGO_BIN_EXE_gk")];
    let done = Command::new("sh").args(shell).current_dir(&folder).output()?;
    let errors = String::from_utf8(done.stderr)?;
    assert!(done.status.code() == Some(1) && errors.contains("a.csv: file too large"), "{}: {errors}", done.status);
    require_untouched(folder.path())
}

pub fn trials() -> [Trial; 4] {
    [
        Trial::test("stopped/by_ctrl_c", || by_signal(libc::SIGINT)),
        Trial::test("stopped/by_a_kill", || by_signal(libc::SIGKILL)),
        Trial::test("stopped/by_cancelling", by_cancelling),
        Trial::test("stopped/by_a_size_limit", by_a_size_limit),
    ]
}
