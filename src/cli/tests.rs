//! `gk test`.

use super::{FAULT, Failed, REFUSED, complain, fail, say, scripts};
use crate::{Engine, ErrorKind};
use std::path::PathBuf;

/// With a `filter`, it runs only the tests whose titles contain that.
pub fn run(engine: &Engine, paths: &[PathBuf], filter: Option<&str>) -> Result<(), Failed> {
    let (mut passed, mut failed, mut refused, mut skipped) = (0, 0, 0, 0);
    for file in scripts::find(paths)? {
        let Ok(script) = engine.check_file(&file).map_err(complain) else {
            refused += 1;
            continue;
        };
        for test in script.tests() {
            if filter.is_some_and(|text| !test.name().contains(text)) {
                skipped += 1;
                continue;
            }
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
    let skipped = if skipped > 0 { format!(", {skipped} filtered out") } else { String::new() };
    say(format_args!("{passed} passed, {failed} failed{skipped}{refusals}"))?;
    match (refused, failed) {
        // A misspelt filter would otherwise pass.
        (0, 0) if let (0, Some(text)) = (passed, filter) => {
            Err(fail(REFUSED, format_args!("no test has `{text}` in its title")))
        }
        (0, 0) => Ok(()),
        (0, _) => Err(Failed(FAULT)),
        _ => Err(Failed(REFUSED)),
    }
}
