//! Format strings. One that is accepted must print the same in a kernel as on the host.

use super::{Parser, Trial};
use gk::ErrorKind;

pub const FORMAT: Parser = Parser { name: "format", corpus, dictionary: DICTIONARY, files: false, run };

const DICTIONARY: &[&str] = &[
    "{",
    "}",
    "{{",
    "}}",
    "{}",
    ":",
    ".",
    "$",
    "*",
    ".*",
    "<",
    "^",
    ">",
    "+",
    "-",
    "#",
    "0",
    "?",
    "e",
    "E",
    "x",
    "X",
    "b",
    "o",
    " ",
    "w",
    "w$",
    "1$",
    "0$",
    "name",
    "%s",
    "%n",
    "\\n",
    "\\\"",
    "\\u{41}",
    "\\u{d800}",
    "\\x7f",
    ".0",
    ".400",
];

const ITEMS: &str = "struct P { x: f16, k: [u8; 2] }";
const VALUES: &[&str] = &[
    "0",
    "-7",
    "3u8",
    "i64::MIN",
    "u64::MAX",
    "i8::MIN",
    "1.5",
    "-0.0",
    "NAN",
    "-INF",
    "5e-324",
    "f64::MAX",
    "0.1f32",
    "9.9999f16",
    "1e16bf16",
    "true",
    "[1, -2]",
    "(1, 2.5)",
    "P(0.3, [1, 2])",
    "[[0.5; 2]; 2]",
];

fn corpus() -> Vec<String> {
    let texts = [
        "{}",
        "{} of {name}: {:.3}",
        "{:8} {:e}",
        "{:#010x}",
        "{0:*^+12.4E} {0:?}",
        "{:w$.w$}",
        "{:.*}",
        "{{{:>1$}}}",
        "{name:é<#7b} {w:o}",
        "{:+08.2}",
    ];
    texts.map(str::to_owned).to_vec()
}

fn run(trial: &Trial, text: &str) -> Result<(), String> {
    let value = || trial.dice.pick(VALUES);
    let arguments: String = (0..trial.dice.pick(&[0, 1, 1, 2, 2, 3])).map(|_| format!(", {}", value())).collect();
    let width = trial.dice.pick(&["0", "9", "9u8", "-1", "i64::MAX", "u64::MAX"]);
    let body = format!("let (w, name) = ({width}, {}); print(\"{text}\"{arguments});", value());
    let run = |source: &str| {
        trial.write("gk", source.as_bytes());
        trial.input(ITEMS, source).map(|_| trial.printed())
    };
    let refusal = |error: gk::Error| {
        assert_eq!(error.kind(), ErrorKind::Refused, "{error}");
        error.to_string()
    };
    let on_host = run(&format!("{{ {body} }}")).map_err(refusal)?;
    // A quote may have ended the string early, and made the rest into code.
    if !text.contains('"') {
        assert_eq!(run(&format!("kernel k() for i in 0..1 {{ {body} }} k();")).map_err(refusal)?, on_host);
    }
    Ok(())
}
