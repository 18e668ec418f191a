//! Compares the library with NumPy, over random shapes, axes, strides and types. Each topic is a file in `tests/library/numpy`.

mod support;

use libtest_mimic::{Arguments, Trial};
use std::process::Command;

fn main() -> std::process::ExitCode {
    let folder = support::in_repository("tests/library/numpy");
    let scripts = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let topics = scripts.filter_map(|path| Some(path.file_name()?.to_str()?.strip_suffix(".py")?.to_owned()));
    let trial = |topic: String| {
        let mut python = Command::new("python3");
        python.arg("-B").arg(folder.join("compare.py")).args([env!("CARGO_BIN_EXE_gk"), &topic]);
        let run = move || {
            support::output(support::on_this_machine(&mut python));
            Ok(())
        };
        Trial::test(topic, run).with_ignored_flag(!support::tries_numpy())
    };
    libtest_mimic::run(&Arguments::from_args(), topics.filter(|topic| topic != "compare").map(trial).collect())
        .exit_code()
}
