//! Source text, through the checker and on to each kernel's code. Nothing of it runs but its constants.

use super::{Parser, Trial};
use gk::{ErrorKind, Target};
use std::path::Path;

pub const SOURCE: Parser = Parser { name: "source", corpus, dictionary: DICTIONARY, files: false, run };

const DICTIONARY: &[&str] = &[
    "as",
    "break",
    "const ",
    "continue",
    "else",
    "false",
    "fn",
    "for",
    "if",
    "in",
    "kernel",
    "let",
    "loop {}",
    "mut ",
    "return",
    "shared",
    "struct",
    "type",
    "use",
    "while",
    "step",
    "param",
    "_",
    "..",
    "..=",
    "&",
    "&mut ",
    "*",
    "-",
    "!",
    "::",
    "::<",
    "<",
    ">",
    "->",
    "|",
    "||",
    "|a| a",
    "/*",
    "*/",
    "//",
    "///",
    "#[fast]",
    "#[unroll]",
    "()",
    "[]",
    "{}",
    "\"\"",
    "\"{}\"",
    "[0; 0]",
    "[[]]",
    "(1,)",
    "(1, 2.0)",
    ".0",
    "0x",
    "1e999",
    "1e-999",
    "0.5f16",
    "7u8",
    "1_",
    "bool",
    "u8",
    "i32",
    "u64",
    "f16",
    "f64",
    "str",
    "T",
    "Array<f32, 2>",
    "Array<_>",
    "[f32; 0]",
    "&[u8]",
    "&[T; ..]",
    "fn() -> T",
    "Region<u8>",
    "Stream",
    "i64::MIN",
    "NAN",
    "barrier()",
    "thread()",
    "shared(4)",
    "size_of::<T>()",
    "{ return; }",
];

fn read_all(folder: &Path, texts: &mut Vec<String>) {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    for path in paths {
        if path.is_dir() {
            read_all(&path, texts);
        } else if path.extension().is_some_and(|extension| extension == "gk") {
            let text = std::fs::read_to_string(path).unwrap();
            texts.push(text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect());
        }
    }
}

fn corpus() -> Vec<String> {
    let mut texts = Vec::new();
    for folder in ["tests/cases", "tests/optimisations", "examples"] {
        read_all(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &mut texts);
    }
    texts
}

fn run(trial: &Trial, text: &str) -> Result<(), String> {
    let path = trial.write("gk", text.as_bytes());
    gk::is_incomplete(text);
    let script = trial.engine.check_file(path).map_err(|error| {
        assert!(error.kind() == ErrorKind::Refused && error.line().is_some(), "{error}");
        error.to_string()
    })?;
    for kernel in text.split("kernel ").skip(1).filter_map(|rest| rest.split_once('(')) {
        script.emit(kernel.0, &[], Target::Cuda).map_err(|error| error.to_string())?;
    }
    Ok(())
}
