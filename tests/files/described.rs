//! The script that `gk describe` prints must load every row of a table, and no other.

use crate::support;
use libtest_mimic::{Failed, Trial};
use std::fs;

/// Each table, and its number of rows or the cause of its refusal.
const TABLES: [(&str, &str, Result<usize, &str>); 17] = [
    ("line_break_in_cell", "id,note\n1,\"first\nsecond\"\n2,4\n", Ok(2)),
    ("one_text_column", "place\nOslo; Norway\nRome; Italy\n", Ok(2)),
    ("one_text_column_with_a_number", "place\nOslo\n7\nRome\n", Ok(3)),
    ("one_text_column_with_a_gap", "place\nOslo\nNA\nRome\n", Ok(3)),
    ("one_titled_column", "Depths\nmetres\n1,5\n2,5\n", Ok(2)),
    ("years_as_header", "country,2019,2020\nPeru,1.5,2.5\nChad,3.5,4.5\n", Ok(2)),
    ("years_above_integers", "country;2019;2020\nPeru;1;2\nChad;3;4\n", Ok(2)),
    ("years_as_data", "Peru,2019,2020\nChad,2001,2002\n", Ok(2)),
    ("no_header", "Peru,1,2\nChad,3.5,4.5\n", Ok(2)),
    ("first_row_with_brackets", "1.5,2,(3)\n4,5.25,6\n", Ok(2)),
    ("first_row_with_an_error", "#DIV/0!,2\n4,5.25\n", Ok(2)),
    ("header_above_a_gap", "id,7\n,\nNA,2\n3,4\n", Ok(2)),
    ("title_like_the_header", "Price\nname,price\ntea,1\nmilk,2\n", Ok(2)),
    ("header_alone", "name,price\n", Ok(0)),
    ("header_too_short", ",time,temp\n0,2024-05-01,10:00,18.5\n1,2024-05-01,10:01,18.7\n", Err("has 4 cells")),
    ("totals", "name,count\ntea,1\nmilk,2\nTotal,3\n", Err("totals")),
    ("unknown_encoding", "name,count\n\u{f7}\u{e0}\u{e9}\u{ea}\u{e0},1\n", Err("UTF-8")),
];

fn check(table: &str, expected: Result<usize, &str>) -> Result<(), Failed> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("a.csv"), encoding_rs::WINDOWS_1252.encode(table).0)?;
    let done = support::gk().args(["describe", "a.csv"]).current_dir(&folder).output()?;
    let [script, errors] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    match expected {
        Ok(rows) => {
            assert!(script.contains(&format!("// shape [{rows}")), "{script}{errors}");
            fs::write(folder.path().join("a.gk"), script + "print(shape(a)[0]);")?;
            let printed = support::output(support::gk().args(["a.gk", "--device=cpu"]).current_dir(&folder));
            assert_eq!(printed, format!("{rows}\n"));
        }
        Err(cause) => {
            assert!(!done.status.success() && script.is_empty() && errors.contains(cause), "{script}{errors}")
        }
    }
    Ok(())
}

pub fn trials() -> [Trial; TABLES.len()] {
    TABLES.map(|(name, table, expected)| Trial::test(format!("described/{name}"), move || check(table, expected)))
}
