//! The sales example, with its table or its script saved in another form.

use crate::support;
use libtest_mimic::{Failed, Trial};
use std::fs;
use std::sync::LazyLock;

type Form = fn(&str) -> Vec<u8>;
/// The cause that a refusal must name, or `None` for the clean files' result.
type Cause = Option<&'static str>;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

fn separated(table: &str, separator: &str) -> String {
    table.replace(',', separator).replace(&format!("{separator} "), ", ")
}

fn with_header(table: &str, change: fn(&str) -> String) -> Vec<u8> {
    table.split_once('\n').map(|(header, rows)| format!("{}\n{rows}", change(header))).unwrap().into()
}

const ANY_TEXT: [(&str, Form); 7] = [
    ("crlf", |text| text.replace('\n', "\r\n").into()),
    ("cr", |text| text.replace('\n', "\r").into()),
    ("cr_then_one_lf", |text| (text.trim_end().replace('\n', "\r") + "\n").into()),
    ("bom", |text| format!("\u{feff}{text}").into()),
    ("no_last_line_end", |text| text.trim_end().into()),
    ("blank_lines", |text| format!("\n{}", text.replace('\n', "\n\n")).into()),
    ("trailing_spaces", |text| text.replace('\n', " \n").into()),
];

const TABLES: [(&str, Form, Cause); 18] = [
    ("tabs", |table| separated(table, "\t").into(), None),
    ("bars", |table| separated(table, "|").into(), None),
    ("semicolons", |table| separated(table, ";").into(), None),
    ("decimal_commas", |table| separated(table, ";").replace('.', ",").into(), None),
    ("named_separator", |table| format!("sep=;\n{}", separated(table, ";")).into(), None),
    ("utf16_le", |table| utf16(&separated(table, "\t"), u16::to_le_bytes), None),
    ("utf16_be", |table| utf16(table, u16::to_be_bytes), None),
    ("windows_1252", |table| encoding_rs::WINDOWS_1252.encode(table).0.into(), None),
    ("upper_case", |table| with_header(table, str::to_uppercase), None),
    ("snake_case", |table| with_header(table, |header| header.to_lowercase().replace(' ', "_")), None),
    ("titles", |table| format!("Sales, March,,,\nExported today,,,,\n,,,,\n{table}").into(), None),
    ("empty_rows", |table| table.replace('\n', "\n,,,,\n").into(), None),
    ("currency", |table| table.replace(",7.5", ",$7.5").into(), Some("currency")),
    ("ambiguous", |table| table.replace(",7.5", ",\"1,234\"").replace('.', "").into(), Some("`1,234` is ambiguous")),
    ("totals", |table| format!("{table}Total,,,716,\n").into(), Some("totals")),
    ("renamed_column", |table| table.replace("Units", "Count").into(), Some("the field `units`")),
    ("cut_short", |table| format!("{table}2025-04-01,No").into(), Some("line 26")),
    ("empty", |_| vec![], Some("empty")),
];

const SCRIPTS: [(&str, Form, Cause); 3] = [
    ("interpreter_line", |script| format!("#!/usr/bin/env gk\n{script}").into(), None),
    ("utf16", |script| utf16(script, u16::to_le_bytes), Some("not UTF-8")),
    ("windows_1252", |script| [b"// caf\xe9\n", script.as_bytes()].concat(), Some("line 1 is not UTF-8")),
];

/// What the example prints and saves, or else its error.
fn run(script: Form, table: Form) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, from, form) in [("s.gk", "examples/sales.gk", script), ("in.csv", "examples/data/sales.csv", table)] {
        fs::write(folder.path().join(name), form(&fs::read_to_string(support::in_repository(from)).unwrap())).unwrap();
    }
    let done = support::gk().args(["s.gk", "input=in.csv", "--device=debug"]).current_dir(&folder).output().unwrap();
    let [out, err] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    fs::read_to_string(folder.path().join("totals.csv")).map(|saved| out + &saved).map_err(|_| err)
}

fn clean(text: &str) -> Vec<u8> {
    text.into()
}

fn check(script: Form, table: Form, cause: Cause) -> Result<(), Failed> {
    static CLEAN: LazyLock<String> = LazyLock::new(|| run(clean, clean).unwrap());
    match (run(script, table), cause) {
        (Ok(result), None) if result == *CLEAN => Ok(()),
        (Err(message), Some(cause)) if message.contains(cause) => Ok(()),
        (other, _) => Err(format!("{other:?}").into()),
    }
}

pub fn trials() -> Vec<Trial> {
    let any_text = ANY_TEXT.map(|(name, form)| (name, form, None));
    let table = |(name, form, cause)| Trial::test(format!("table/{name}"), move || check(clean, form, cause));
    let script = |(name, form, cause)| Trial::test(format!("script/{name}"), move || check(form, clean, cause));
    any_text.into_iter().chain(TABLES).map(table).chain(any_text.into_iter().chain(SCRIPTS).map(script)).collect()
}
