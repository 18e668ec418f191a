//! Files as other programs write and read them: NumPy's arrays, and tables and scripts that have been saved again.

mod described;
mod resaved;
#[cfg(target_os = "linux")]
mod stopped;
#[path = "../support/mod.rs"]
mod support;

use libtest_mimic::{Arguments, Trial};
use std::process::Command;

fn main() {
    let mut trials = resaved::trials();
    trials.extend(described::trials());
    #[cfg(target_os = "linux")]
    trials.extend(stopped::trials());
    for test in ["arrays", "records", "archives", "tables"] {
        let run = move || {
            let folder = tempfile::tempdir()?;
            let mut python = Command::new("python3");
            python.arg(support::in_repository("tests/files/with_numpy.py")).args([env!("CARGO_BIN_EXE_gk"), test]);
            support::output(python.current_dir(&folder));
            Ok(())
        };
        trials.push(Trial::test(format!("numpy/{test}"), run).with_ignored_flag(!support::tries_numpy()));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
