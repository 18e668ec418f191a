//! Shows, with no timing, that each optimisation applies. Each `.gk` file here holds kernels, and comments:
//!
//! ```text
//! //= cuda saxpy a=2   what `gk emit` gives for this target, kernel and values…
//! //+ text             …contains this text,
//! //- text             …lacks this text,
//! //# 3 text           …has it exactly so many times,
//! //> a → b            …has these texts in this order,
//! //~ other            …or has the same operations as this other kernel, as many of each.
//! ```
//!
//! The target `explain` stands for `gk explain`, with each line's words one space apart and a semicolon at its end.

#[path = "../support/mod.rs"]
mod support;

use libtest_mimic::{Arguments, Failed, Trial};
use std::path::Path;

fn generated(file: &Path, target: &str, rest: &str) -> String {
    if target == "explain" {
        let text = support::output(support::gk().arg(target).arg(file).args(rest.split(' ')));
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + ";\n").collect()
    } else {
        support::output(support::gk().arg("emit").arg(file).args(rest.split(' ')).args(["--to", target]))
    }
}

/// The mnemonics of PTX or of assembly, in the order of the alphabet.
fn operations(code: &str) -> Vec<&str> {
    let instructions = code.lines().filter(|line| line.starts_with(char::is_whitespace));
    let mnemonics = instructions.filter_map(|line| line.split_whitespace().find(|word| !word.starts_with('@')));
    let mut all: Vec<&str> = mnemonics.filter(|word| word.starts_with(char::is_alphabetic)).collect();
    assert!(all.len() > 5, "these are no instructions:\n{code}");
    all.sort_unstable();
    all
}

fn check(file: &Path, request: &str, expectations: &[String]) -> Result<(), Failed> {
    let (target, rest) = request.split_once(' ').unwrap();
    let code = generated(file, target, rest);
    assert!(!expectations.is_empty());
    for line in expectations {
        let holds = match line.split_at(4) {
            ("//+ ", text) => code.contains(text),
            ("//- ", text) => !code.contains(text),
            ("//> ", texts) => {
                texts.split(" → ").try_fold(&code[..], |rest, text| Some(rest.split_once(text)?.1)).is_some()
            }
            ("//~ ", other) => operations(&code) == operations(&generated(file, target, other)),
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
            let is_expectation =
                |line: &&str| ["//+ ", "//- ", "//# ", "//> ", "//~ "].iter().any(|mark| line.starts_with(mark));
            let expectations: Vec<String> = group.lines().filter(is_expectation).map(String::from).collect();
            let name = format!("{}: {request}", file.file_stem().unwrap().display());
            let is_foreign = file.ends_with("x86_64.gk") && !cfg!(target_arch = "x86_64");
            let is_of_assembler = |line: &String| line.contains("spills") || line.contains("serialised");
            let needs_nvrtc = request.starts_with("ptx") || expectations.iter().any(is_of_assembler);
            let (file, is_ignored) = (file.clone(), is_foreign || needs_nvrtc && !support::tries_nvrtc());
            trials.push(Trial::test(name, move || check(&file, &request, &expectations)).with_ignored_flag(is_ignored));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
