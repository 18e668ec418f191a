//! Source text, through the formatter. That checks its own tokens and comments, and that it is stable.

use super::{Parser, Trial, source};
use gk::ErrorKind;
use gk::unstable::{format, parses, tokens};

pub const FORMATTER: Parser = Parser { name: "formatter", run, ..source::SOURCE };

const GAPS: &[&str] =
    &["\n", "\n\n\n", "\t", "\r\n", " /* a */ ", " // b\n", "\n// c\n", "\n/* d\n */", "\n\n/* e */ "];

fn run(trial: &Trial, text: &str) -> Result<(), String> {
    let (mut spaced, mut done, percent) = (String::new(), 0, trial.dice.pick(&[0, 1, 10, 60]));
    for (_, range) in tokens(text) {
        // A `>` that starts an operator must touch what follows.
        let may_part = !spaced.ends_with('>') && trial.dice.percent(percent);
        spaced.extend([
            &text[done..range.start],
            if may_part { trial.dice.pick(GAPS) } else { "" },
            &text[range.clone()],
        ]);
        done = range.end;
    }
    let path = trial.write("gk", spaced.as_bytes());
    let formatted = format(&trial.engine, &path, &spaced).map_err(|error| {
        assert!(error.kind() == ErrorKind::Refused && error.line().is_some(), "{error}");
        error.to_string()
    })?;
    assert!(parses(formatted.trim_start_matches('\u{feff}')));
    assert_eq!(format(&trial.engine, &path, &formatted).unwrap(), formatted);
    Ok(())
}
