//! `gk test`.

use super::{FAULT, Failed, REFUSED, complain, fail, say};
use crate::{Engine, ErrorKind};
use std::io;
use std::path::{Path, PathBuf};

/// Adds the .gk files under `folder`, in order. Links to folders and hidden entries are not followed.
fn find_scripts(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        if entry.file_type()?.is_dir() {
            find_scripts(&entry.path(), found)?;
        } else if entry.path().extension().is_some_and(|extension| extension == "gk") {
            found.push(entry.path());
        }
    }
    Ok(())
}

pub fn run(engine: &Engine, paths: &[PathBuf]) -> Result<(), Failed> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
        } else if let Err(error) = find_scripts(path, &mut files) {
            return Err(fail(REFUSED, format_args!("cannot read {}: {error}", path.display())));
        }
    }
    let (mut passed, mut failed, mut refused) = (0, 0, 0);
    for file in files {
        let Ok(script) = engine.check_file(&file).map_err(complain) else {
            refused += 1;
            continue;
        };
        for test in script.tests() {
            let outcome = test.run();
            say(format_args!(
                "{} {}: {}",
                if outcome.is_ok() { "ok    " } else { "FAILED" },
                file.display(),
                test.name()
            ))?;
            match outcome {
                Ok(()) => passed += 1,
                Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error.into()),
                Err(error) => {
                    complain(error);
                    failed += 1;
                }
            }
        }
    }
    let refusals = if refused > 0 { format!("; files refused: {refused}") } else { String::new() };
    say(format_args!("{passed} passed, {failed} failed{refusals}"))?;
    match (refused, failed) {
        (0, 0) => Ok(()),
        (0, _) => Err(Failed(FAULT)),
        _ => Err(Failed(REFUSED)),
    }
}
