//! Shows, with no timing, that each optimisation applies. Each `.gk` file here holds kernels, and comments:
//!
//! ```text
//! //= cuda saxpy a=2   what `gk emit` gives for this target, kernel and values…
//! //+ text             …contains this text,
//! //- text             …lacks this text,
//! //# 3 text           …or has it exactly so many times.
//! ```

#[path = "../support/mod.rs"]
mod support;

use libtest_mimic::{Arguments, Failed, Trial};
use std::path::Path;

fn check(file: &Path, request: &str, expectations: &[String]) -> Result<(), Failed> {
    let (target, rest) = request.split_once(' ').unwrap();
    let code = support::output(support::gk().arg("emit").arg(file).args(rest.split(' ')).args(["--to", target]));
    assert!(!expectations.is_empty());
    for line in expectations {
        let holds = match line.split_at(4) {
            ("//+ ", text) => code.contains(text),
            ("//- ", text) => !code.contains(text),
            (_, counted) => {
                counted.split_once(' ').is_some_and(|(count, text)| code.matches(text).count().to_string() == count)
            }
        };
        if !holds {
            return Err(format!("`{line}` does not hold of\n{code}").into());
        }
    }
    Ok(())
}

fn main() {
    let mut trials = Vec::new();
    let files = support::in_repository("tests/optimisations").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "gk")) {
        for group in std::fs::read_to_string(&file).unwrap().split("\n//= ").skip(1) {
            let request = group.lines().next().unwrap().to_owned();
            let is_expectation = |line: &&str| ["//+ ", "//- ", "//# "].iter().any(|mark| line.starts_with(mark));
            let expectations: Vec<String> = group.lines().filter(is_expectation).map(String::from).collect();
            let name = format!("{}: {request}", file.file_stem().unwrap().display());
            let (file, lacks_tool) = (file.clone(), request.starts_with("ptx") && !support::tries_nvrtc());
            trials.push(Trial::test(name, move || check(&file, &request, &expectations)).with_ignored_flag(lacks_tool));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
