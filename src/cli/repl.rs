//! Runs the inputs that standard input brings.

use super::{FAULT, Failed, complain, say};
use gk::{Engine, ErrorKind};
use std::io::{self, BufRead};

fn answer(engine: &Engine, input: &str) -> Result<(), Failed> {
    match engine.input(input) {
        Ok(value) => value.map_or(Ok(()), say),
        Err(error) if error.kind() == ErrorKind::Cancelled => Err(error.into()),
        Err(error) => {
            complain(error);
            Ok(())
        }
    }
}

pub fn run(engine: &Engine) -> Result<(), Failed> {
    let mut input = String::new();
    for line in io::stdin().lock().split(b'\n') {
        let line = line.map_err(|error| {
            complain(format_args!("error: cannot read standard input: {error}"));
            Failed(FAULT)
        })?;
        let Ok(line) = str::from_utf8(&line) else {
            complain("error: this input is not UTF-8");
            input.clear();
            continue;
        };
        input.extend([line.trim_start_matches('\u{feff}'), "\n"]);
        if !gk::is_incomplete(&input) {
            answer(engine, &std::mem::take(&mut input))?;
        }
    }
    answer(engine, &input)
}
