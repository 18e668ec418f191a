//! Matrices and records at a terminal.

use crate::answers;
use crate::terminal::*;
use tempfile::{TempDir, tempdir};

fn start() -> (Terminal, TempDir) {
    let home = tempdir().unwrap();
    (Terminal::start(home.path()), home)
}

/// The lines that an input gives on a new screen, whose last is the type.
fn shown(input: &str) -> Vec<String> {
    let (mut terminal, _home) = start();
    let has_answer = |terminal: &Terminal| terminal.text().contains("\n// ") && terminal.text().ends_with("\ngk>");
    let text = terminal.press(&[input, ENTER]).expect("an answer", has_answer).text();
    text.lines().skip(2).filter(|line| *line != "gk>").map(String::from).collect()
}

#[test]
fn a_matrix_stands_in_aligned_rows() {
    let (mut terminal, _home) = start();
    terminal.ask(
        "array([[1.5, -20.25], [100.0, NAN]])",
        &["[[  1.5, -20.25],", " [100.0, NaN   ]]", "// Array<f64, 2>, shape [2, 2], on cpu"],
    );
    terminal.ask("[[1, 20], [300, 4]]", &["[[  1, 20],", " [300,  4]]", "// [[i64; 2]; 2]"]);
    terminal.ask(
        "flip(permute(array([[1, 20], [300, 4]]), [1, 0]), axis = 0)",
        &["[[20,   4],", " [ 1, 300]]", "// Array<i64, 2>, shape [2, 2], on cpu"],
    );
    terminal.ask("full(2, [7, -1])", &["[[7, -1],", " [7, -1]]", "// Array<[i64; 2]>, shape [2], on cpu"]);
    terminal.ask("zeros::<u8>([2, 0])", &["[[], []]  // Array<u8, 2>, shape [2, 0], on cpu"]);
}

#[test]
fn a_matrix_too_large_to_read_is_abridged() {
    let lines = shown("broadcast_to(arange::<i64>(100_000), [10_000_000, 100_000])");
    let row = "[0, 1, 2, 3, 4, 5, 6, 7, 8, ..., 99991, 99992, 99993, 99994, 99995, 99996, 99997, 99998, 99999]";
    assert_eq!(lines.len(), 12, "{lines:#?}");
    assert_eq!([&lines[0], &lines[5], &lines[10]], [&format!("[{row},"), " ...,", &format!(" {row}]")]);
}

#[test]
fn digits_are_given_up_before_columns() {
    assert_eq!(shown("full([1, 2], 1.0 / 3.0)")[0], "[[0.3333333333333333, 0.3333333333333333]]");
    let lines = shown("full([1, 9], 1.0 / 3.0)");
    assert_eq!(lines[0], format!("[[{}]]", ["0.3333"; 9].join(", ")));
    assert!(lines[1].ends_with(", rounded to fit"), "{lines:?}");
}

#[test]
fn records_are_a_table_whose_text_is_readable_and_harmless() {
    let (mut terminal, home) = start();
    let rows =
        "name,units,price\nO'Neil,12,2.5\n東京,140,19.75\ne\u{301}\x1b[2J,7,0.125\n\"a\nb\u{9b}\u{202e}c\",0,1\n";
    std::fs::write(home.path().join("sales.csv"), rows).unwrap();
    terminal.ask("struct Sale { name: [u8; 16], units: i32, price: f64 } let s = load::<Sale>(\"sales.csv\");", &[]);
    terminal.ask(
        "s",
        &[
            "   name                   units   price",
            "0  \"O'Neil\"                  12   2.5",
            "1  \"東京\"                   140  19.75",
            "2  \"e\u{301}\\u{1b}[2J\"               7   0.125",
            "3  \"a\\nb\\u{9b}\\u{202e}c\"      0   1.0",
            "// Array<Sale>, shape [4], on cpu",
        ],
    );
    terminal.ask("s[1]", &["   name    units  price", "0  \"東京\"    140  19.75", "// Sale"]);
    terminal.ask("s[..2].name", &["0  \"O'Neil\"", "1  \"東京\"", "// Array<[u8; 16]>, shape [2], on cpu"]);
    terminal.ask("text(s[2].name)", &["e\u{301}\\u{1b}[2J  // str"]);
}

#[test]
fn nested_fields_have_columns_and_colours_stay_numbers() {
    let lines = shown("struct P { at: (i8, bool), rgb: [u8; 3] } full(1000, P((1, true), [10, 20, 65]))");
    assert_eq!(lines[..2], ["     at.0  at.1  rgb", "  0     1  true  [10, 20, 65]"]);
    assert_eq!(lines[6..8], ["...", "995     1  true  [10, 20, 65]"]);
}

#[test]
fn a_long_text_in_a_list_is_cut_between_wide_characters() {
    let lines = shown("let mut v = Vec::new(); v.push((format(\"a{:語<99}\", \"\"), 5)); v.push((\"b\", 6)); v");
    assert_eq!(lines[1..3], [format!("0  \"a{}…  5", "語".repeat(18)), format!("1  \"b\"{:36}  6", "")]);
}

#[test]
fn print_and_pipes_have_no_tables() {
    let (mut terminal, _home) = start();
    terminal.ask("print(array([[1, 20], [300, 4]]))", &["[[1, 20], [300, 4]]"]);
    let out = answers("array([[1, 20], [300, 4]])\nstruct S { s: [u8; 2] } array([S([104, 105])])");
    assert_eq!(out, "[[1, 20], [300, 4]]\n[S { s: [104, 105] }]\n");
}
