//! The REPL: its commands through a pipe, and its editor through a pseudo-terminal.

mod commands;
mod editing;
mod explain;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod terminal;

use std::path::Path;

/// Pipes `inputs` into a REPL in `folder`. Gives its standard output and its standard error.
fn piped_in(folder: &Path, inputs: &str) -> (String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, inputs).unwrap();
    let done =
        support::gk().args(["--device", "cpu"]).current_dir(folder).stdin(file.reopen().unwrap()).output().unwrap();
    let [out, err] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(done.status.success(), "{}: {err}", done.status);
    (out, err)
}

fn piped(inputs: &str) -> (String, String) {
    piped_in(tempfile::tempdir().unwrap().path(), inputs)
}

/// The output of inputs that must all succeed.
#[track_caller]
fn answers(inputs: &str) -> String {
    let (out, err) = piped(inputs);
    assert_eq!(err, "");
    out
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in\n{text}"));
}
