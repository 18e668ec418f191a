//! The commands that take many scripts: `gk check` and `gk fmt`, and the search that `gk test` shares.

use super::{FAULT, Failed, REFUSED, complain, fail, say, warn};
use crate::{Engine, Error, ErrorKind};
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

/// Adds the .gk files under `folder`, in order. Links to folders and hidden entries are not followed.
pub fn find_in(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    let mut entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        if entry.file_type()?.is_dir() {
            find_in(&entry.path(), found)?;
        } else if entry.path().extension().is_some_and(|extension| extension == "gk") {
            found.push(entry.path());
        }
    }
    Ok(())
}

/// The files among `paths`, and the scripts in the folders among them. No path at all means the current folder.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Failed> {
    let mut files = Vec::new();
    if paths.is_empty() {
        files = find(&[".".into()])?.iter().map(|file| file.components().skip(1).collect()).collect();
        if files.is_empty() {
            return Err(fail(REFUSED, "there is no .gk file in this folder, or in those inside it"));
        }
    }
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
        } else if let Err(error) = find_in(path, &mut files) {
            return Err(fail(REFUSED, format_args!("cannot read {}: {error}", path.display())));
        }
    }
    Ok(files)
}

fn status_of(error: &Error) -> u8 {
    if error.kind() == ErrorKind::Refused { REFUSED } else { FAULT }
}

fn ending_with(status: u8) -> Result<(), Failed> {
    if status == 0 { Ok(()) } else { Err(Failed(status)) }
}

pub fn check(engine: &Engine, paths: &[PathBuf], is_strict: bool) -> Result<(), Failed> {
    // What is wrong with a file is found again through each file that imports it.
    let (mut shown, mut status, mut has_warnings) = (HashSet::new(), 0, false);
    for file in find(paths)? {
        let reports = match engine.check_file(file) {
            Ok(script) => script.module().warnings(),
            Err(error) => {
                status = status.max(status_of(&error));
                error.reports().to_vec()
            }
        };
        for report in reports {
            let is_first = shown.is_empty();
            if !shown.insert(report.to_string()) {
                continue;
            } else if report.kind == ErrorKind::Warning {
                has_warnings = true;
                warn(&report.to_string());
            } else {
                complain(format_args!("{}{report}", if is_first { "" } else { "\n" }));
            }
        }
    }
    if is_strict && has_warnings { Err(fail(REFUSED, "`--strict` allows no warning")) } else { ending_with(status) }
}

pub fn format(engine: &Engine, paths: &[PathBuf], only_reports: bool) -> Result<(), Failed> {
    let mut status = 0;
    for file in find(paths)? {
        match crate::unstable::format_file(engine, &file, !only_reports) {
            Ok(true) if only_reports => {
                say(format_args!("{} is not formatted", file.display()))?;
                status = status.max(FAULT);
            }
            Ok(_) => {}
            Err(error) => {
                status = status.max(status_of(&error));
                complain(error);
            }
        }
    }
    ending_with(status)
}
