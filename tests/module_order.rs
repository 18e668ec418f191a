//! A module imports only from those before it.

use std::fs;
use std::path::{Path, PathBuf};

const ORDER: [&str; 15] = [
    "diagnostic",
    "types",
    "syntax",
    "check",
    "ir",
    "derive",
    "lower",
    "codegen",
    "device",
    "runtime",
    "formats",
    "cluster",
    "interp",
    "engine",
    "cli",
];

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// The top-level modules that what follows a `crate::` names: one, or each of a `{…}` list.
fn modules_named(after: &str) -> Vec<&str> {
    let (mut starts, mut depth) = (vec![after], 0);
    for (at, character) in after.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => starts.push(after[at + 1..].trim_start()),
            _ => {}
        }
    }
    starts.iter().filter_map(|start| start.split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

#[test]
fn no_module_imports_from_a_later_one() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for folder in source.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        let place = ORDER.iter().position(|name| folder.ends_with(name));
        let later = &ORDER[place.unwrap_or_else(|| panic!("{} has no place in the order", folder.display())) + 1..];
        for file in files(&folder) {
            let text = fs::read_to_string(&file).unwrap();
            let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            for module in code.split("crate::").skip(1).flat_map(modules_named) {
                assert!(!later.contains(&module), "{} imports from `{module}`", file.display());
            }
        }
    }
}

#[test]
fn lists_of_imports_are_read() {
    assert_eq!(modules_named("ir::{lower, check};"), ["ir"]);
    assert_eq!(modules_named("{ir::{Op, lower}, check};"), ["", "ir", "check"]);
}
