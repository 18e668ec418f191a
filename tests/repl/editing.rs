//! What a person at a terminal sees.

use crate::assert_has;
use crate::terminal::*;
use std::fs;
use tempfile::{TempDir, tempdir};
use vt100::Color;

fn start() -> (Terminal, TempDir) {
    let home = tempdir().unwrap();
    (Terminal::start(home.path()), home)
}

#[test]
fn a_line_can_be_edited_and_its_value_has_a_type() {
    let (mut terminal, _home) = start();
    terminal
        .press(&["2 * 49", BACKSPACE, LEFT, "1", CTRL_A, "1 + ", ENTER])
        .expect_end("gk> 1 + 2 * 14\n29  // i64\ngk>");
    terminal.ask("arange::<i32>(2000)", &["[0, 1, 2, ..., 1997, 1998, 1999]  // Array<i32>, shape [2000], on cpu"]);
    assert!(terminal.press(&[CTRL_D]).child.wait().unwrap().success());
}

#[test]
fn an_input_goes_on_until_it_is_complete() {
    let (mut terminal, _home) = start();
    terminal
        .press(&["fn twice(x: i64) -> i64 {", ENTER, "\t2 * x", ENTER, "}", ENTER])
        .expect_end("{\n    2 * x\n}\ngk>");
    terminal.press(&["let y = twice(4)", ENTER, ENTER]).expect_end("twice(4)\n\ngk>");
    terminal.press(&["fn dropped(", ENTER, CTRL_C]).expect_end("dropped(\n\ngk>").ask("y", &["8  // i64"]);
}

#[test]
fn a_pasted_script_is_one_input_and_pasted_inputs_are_several() {
    let (mut terminal, _home) = start();
    terminal.paste("print(later());\n\nfn later() -> i64 {\n\t7\n}\n").press(&[ENTER]).expect_end("\n7\ngk>");
    terminal.paste("1 + 1\n:type later()\ntrue").press(&[ENTER]).expect_end("2  // i64\ni64\ntrue  // bool\ngk>");
    terminal.paste("print(\"ran\");\nlet 5;").press(&[ENTER]);
    terminal.expect("an error", |terminal| terminal.text().contains("error") && terminal.text().ends_with("gk>"));
    assert!(!terminal.text().contains("\nran"));
}

#[test]
fn lines_typed_ahead_are_kept() {
    let (mut terminal, _home) = start();
    terminal.press(&["let a = 2;", ENTER, "let b = 3;", ENTER, "a * b", ENTER]).expect_end("6  // i64\ngk>");
}

#[test]
fn tab_completes_names_fields_members_commands_and_paths() {
    let (mut terminal, home) = start();
    fs::create_dir(home.path().join("my data")).unwrap();
    fs::write(home.path().join("my data/shapes.gk"), "fn area() -> i64 { 1 }").unwrap();
    terminal.ask("struct In { depth: i64 } struct Out { inner: In } let things = array([Out(In(5))]);", &[]);
    terminal.ask("use \"my data/shapes.gk\" as shapes; kernel clear(a: &mut [u8]) for i in 0..1 {}", &[]);
    terminal.ask("enum Side { Left } impl Side { fn flipped(self) -> Side { self } }", &[]);
    for (typed, completed) in [
        ("Side::L\t.fli\t", "Side::Left.flipped"),
        ("linsp\t", "linspace"),
        ("1 + thi\t[0].\t.d\t", "1 + things[0].inner.depth"),
        ("things.in\t.\t.cums\t", "things.inner.depth.cumsum"),
        ("f32::EP\t + shapes::\t", "f32::EPSILON + shapes::area"),
        ("use \"my\ts\t", "use \"my data/shapes.gk"),
        (":lo\t~/m\t\t", ":load ~/my data/shapes.gk"),
        (":exp\tc\t", ":explain clear"),
    ] {
        terminal.press(&[typed]).expect_end(&format!("gk> {completed}")).press(&[CTRL_C]).expect_end("\ngk>");
    }
    terminal.press(&["arg\t"]).expect("a list", |terminal| terminal.text().contains("argmax   argmin   argsort"));
}

#[test]
fn code_has_colours_and_the_matching_bracket_is_marked() {
    let (mut terminal, _home) = start();
    let cell = |terminal: &Terminal, column| terminal.screen().cell(1, column).unwrap().clone();
    terminal.press(&["if f(\"(\", [1])"]).expect("a marked bracket", |terminal| cell(terminal, 8).underline());
    terminal.expect_end("[1])");
    assert_eq!(
        [4, 7, 10, 15].map(|column| cell(&terminal, column).fgcolor()),
        [Color::Idx(5), Color::Default, Color::Idx(2), Color::Idx(3)]
    );
    terminal.press(&[LEFT, LEFT]).expect("the inner bracket", |terminal| cell(terminal, 14).underline());
    assert!(!cell(&terminal, 8).underline());
}

#[test]
fn history_outlives_the_process() {
    let (mut terminal, home) = start();
    terminal.ask("40 + 2", &["42  // i64"]).press(&["(1,", ENTER, "2)", ENTER]).expect_end("(i64, i64)\ngk>");
    drop(terminal);
    let mut terminal = Terminal::start(home.path());
    terminal.press(&[UP, ENTER]).expect_end("gk> (1,\n2)\n(1, 2)  // (i64, i64)\ngk>");
    terminal.press(&[CTRL_R, "40", ENTER]).expect_end("42  // i64\ngk>");
}

#[test]
fn ctrl_c_stops_an_input_and_loses_nothing_else() {
    let (mut terminal, _home) = start();
    terminal.ask("let mut n = 1; let kept = arange::<i64>(4);", &[]);
    terminal.ask("kernel spin(a: &[i64]) for i in 0..1 { print(\"go\"); while a[0] == 0 {} }", &[]);
    for endless in
        ["n = 2; print(\"go\"); loop { n += 1; }", "n = 3; spin(kept);", "on device(\"debug\") { spin([0]); }"]
    {
        terminal.press(&[endless, ENTER]).expect_end("\ngo").press(&[CTRL_C]).expect_end("go\ninterrupted\ngk>");
        terminal.ask("(n, sum(kept))", &["(1, 6)  // (i64, i64)"]);
    }
}

#[test]
fn images_and_matrices_are_drawn_in_colour() {
    let (mut terminal, _home) = start();
    let colors = |terminal: &Terminal, row| [0, 4].map(|column| terminal.screen().cell(row, column).unwrap().fgcolor());
    terminal.press(&[":show array([[[255u8, 0, 0], [0, 9, 255]]])", ENTER]).expect_end("255\ngk>");
    assert_eq!(colors(&terminal, 2), [Color::Rgb(255, 0, 0), Color::Rgb(0, 9, 255)]);
    terminal.press(&[":show array([[-1.5, 8.0]])", ENTER]).expect_end(" 8\ngk>");
    assert_eq!(colors(&terminal, 6), [Color::Rgb(68, 1, 84), Color::Rgb(253, 231, 37)]);
    assert_has(&terminal.text(), &["[1, 2]  -1.500 ▀"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_slow_load_shows_progress_and_can_be_stopped() {
    let (mut terminal, home) = start();
    fs::write(home.path().join("big.csv"), "1\n".repeat(50_000_000)).unwrap();
    terminal.press(&["load::<u8>(\"big.csv\")", ENTER]);
    let pid = terminal.child.id();
    let open_files = || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flat_map(|entry| fs::read_link(entry?.path()));
    let is_loading = |_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        open_files().any(|file| file.ends_with("big.csv"))
    };
    assert!((0..60_000).any(is_loading));
    // A pause makes the load slow on any machine.
    for (signal, pause) in [(libc::SIGSTOP, 1100), (libc::SIGCONT, 0)] {
        // SAFETY: this only signals our own child.
        assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
        std::thread::sleep(std::time::Duration::from_millis(pause));
    }
    terminal.expect("a bar", |terminal| terminal.text().contains("\nloading big.csv ["));
    terminal.press(&[CTRL_C]).expect_end("\ninterrupted\ngk>");
    assert!(!terminal.text().contains("loading"));
}
