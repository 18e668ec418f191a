//! `gk fmt`: its style, that it keeps every token and comment, and how it treats files.

mod support;

use gk::unstable::{TokenKind, parses, tokens};
use std::fs;
use std::path::{Path, PathBuf};

fn format(text: &str) -> String {
    thread_local!(static ENGINE: gk::Engine = gk::Engine::builder().device("cpu").build().unwrap());
    ENGINE.with(|engine| gk::unstable::format(engine, Path::new("test.gk"), text)).unwrap()
}

/// Every construct, as the formatter leaves it.
const STYLE: &str = r#"#!/usr/bin/env gk
use "shapes.gk" as shapes;

/// A doc comment.
#[allow]
struct Pair<T, const N> { left: [T; N + 1], right: Array<T, { N - 1 }> }
enum Shape {
    Dot, // after a variant
    Disc(f32, f32),
    Box { sides: [f32; 2] },
    // before the end
}
type Visit = fn(&mut [f32; ..], &shared [u8; _]) -> (i64,);

impl<T> Pair<T, 2> {
    const ONE = 1;

    fn get(&mut self, by: i64 = -1) -> Vec<Vec<T>> { self.left[..=by step -1, 1..].0.f::<T>(by = 2) }
}

#[fast]
#[points(4)]
kernel flat(const a: f32, x: &mut [f32; n]) for i in 0..n step (2) { x[i] >>= -a * *b & !c; }

kernel wide(first_operand: &[f32; rows, n], second_operand: &[f32; rows, n], out: &mut [f32; rows, n])
    for row in 0..rows, column in 0..n
{
    shared table: [f32; 4];
}

kernel tiled(
    first_operand: &[f32; rows, n], second_operand: &[f32; rows, n], third_operand: &[f32; rows, n],
    out: &mut [f32; rows, n],
)
    blocks i in 0..rows, j in 0..n
    threads t in 0..32
{}

test "statements" {
    let (mut a, [b, ..], P { x, .. }) = (1, [2; 3], P { x, ..base });
    if a >= b { a } else if let Some(0..=9 | -1) = c { b } else { /* none */ c };
    if a < b {
        return;
    } else {
        on device("cpu") { loop { break 5.factorial(); } }
    }
    #[unroll]
    for i in 0..2 { print(|| 1, |x, (y, z): (u8, u8)| -> u8 { x | y }); }
    match a {
        1.. if b => {}
        _ => (1,),
    }
    let total = tabulate(n, |i| {
        let twice = 2 * i;
        twice
    });
    let rows = array([
        [1, 2],
        [3, 4],
    ]);
    let long_sum = first_term_of_the_sum * its_factor + second_term_of_the_sum * another_factor
        + third_term_of_the_sum * a_last_factor;
    let (the_first_of_two_results, the_second_of_two_results) =
        (compute_the_first(from, these, arguments), compute_the_second(from, these, arguments));
    layers.push(Layer {
        weights: random_weights_of_this_shape([inputs, outputs]),
        biases: random_weights_of_this_shape([outputs]),
    });
    while a_condition_that_is_long_enough_to_matter(here) && another_condition_that_is_about_as_long(there)
        && a_third_condition
    {
        assert(
            the_condition_of_this_assertion, "a message that is long enough for the line to be full: {} and {}", one,
            two,
        );
    }
}
// the end
"#;

/// `text` with other white space between its tokens, which `gap` makes of what was there.
fn respaced(text: &str, gap: impl Fn(&str) -> String) -> String {
    let (mut out, mut done) = (String::new(), 0);
    for (_, range) in tokens(text) {
        let is_glued = done == range.start
            && (done == 0 || out.ends_with('>') || out.ends_with('.') || text[done..].starts_with('.'));
        // Space after a line comment would be a part of it.
        let (kept, rest) = text[done..range.start].split_at(usize::from(text[done..].starts_with('\n')));
        out.extend([kept, &if is_glued { String::new() } else { gap(rest) }, &text[range.clone()]]);
        done = range.end;
    }
    out
}

fn wider(gap: &str) -> String {
    gap.replace(' ', "\t ") + "  "
}

#[test]
fn the_style_does_not_depend_on_spaces() {
    assert_eq!(format(STYLE), STYLE);
    assert_eq!(format(&respaced(STYLE, wider)), STYLE);
    assert_eq!(format(&STYLE.lines().map(|line| format!("{}\n", line.trim_start())).collect::<String>()), STYLE);
}

#[test]
fn lines_are_joined_and_split() {
    for (written, formatted) in [
        ("", ""),
        ("\n\n// alone", "// alone\n"),
        ("a;b;\n\n\n\nc", "a;\nb;\n\nc\n"),
        ("f(\n1,\n2,\n);", "f(1, 2);\n"),
        ("fn f()\n{\n\na;\n\n}", "fn f() {\n    a;\n}\n"),
        ("fn f(){a;b}", "fn f() {\n    a;\n    b\n}\n"),
        (
            &format!("match x {{ {}0 => 1 }}", "1000000000 | ".repeat(10)),
            &format!("match x {{\n    1000000000{}\n        | 1000000000 | 0 => 1,\n}}\n", " | 1000000000".repeat(8)),
        ),
        ("match a{1=>{},2=>b}", "match a {\n    1 => {}\n    2 => b,\n}\n"),
        ("f(a // one\n,b);", "f(\n    a // one\n        ,\n    b,\n);\n"),
        ("f(a, b // two\n);", "f(\n    a, b, // two\n);\n"),
        ("x[1. ..& &a]", "x[1. ..& &a]\n"),
    ] {
        assert_eq!(format(written), formatted);
    }
}

fn scripts(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let found = paths.flat_map(|path| if path.is_dir() { scripts(&path) } else { vec![path] });
    found.filter(|path| path.extension().is_some_and(|extension| extension == "gk")).collect()
}

/// Its tokens and comments in order, but for the commas.
fn words(text: &str) -> Vec<(TokenKind, &str)> {
    tokens(text)
        .map(|(kind, range)| (kind, text[range].trim_end_matches('\r')))
        .filter(|(_, word)| *word != ",")
        .collect()
}

#[test]
fn every_script_of_the_repository_keeps_its_words_and_is_stable() {
    let folders = ["stdlib", "examples", "tests", "benches"].map(support::in_repository);
    let texts = folders.iter().flat_map(|folder| scripts(folder)).filter_map(|path| fs::read_to_string(path).ok());
    let texts: Vec<String> = texts.filter(|text| parses(text) && !text.contains('\r')).collect();
    assert!(texts.len() > 400);
    for text in texts {
        let formatted = format(&text);
        assert_eq!(words(&formatted), words(&text));
        assert_eq!(format(&formatted), formatted);
        assert_eq!(format(&respaced(&text, wider)), formatted);
        assert_eq!(words(&format(&respaced(&text, |_| "\n".into()))), words(&text));
    }
}

#[test]
fn long_chains_take_no_stack() {
    for (link, end) in [("1 + ", "1"), ("if a { b } else ", "{ c }"), ("-", "1"), ("|x| ", "x")] {
        let text = link.repeat(30_000) + end;
        assert_eq!(words(&format(&text)), words(&text));
    }
}

fn gk_fmt(folder: &Path, args: &[&str]) -> (i32, String) {
    let done = support::gk().current_dir(folder).arg("fmt").args(args).output().unwrap();
    (done.status.code().unwrap(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

#[test]
fn files_keep_their_mark_and_line_ends() {
    let folder = tempfile::tempdir().unwrap();
    for (written, formatted) in [
        ("\u{feff}a ;\r\nif b {\r\n\tc // d\r\n}", "\u{feff}a;\r\nif b {\r\n    c // d\r\n}\r\n"),
        ("a ;\r\n", "a;\r\n"),
        ("a ; // b\rc;\r", "a; // b\nc;\n"),
        ("f(\"a\rb\",\n1);\n", "f(\"a\rb\",\n1);\n"),
    ] {
        fs::write(folder.path().join("a.gk"), written).unwrap();
        assert_eq!(gk_fmt(folder.path(), &["a.gk"]), (0, String::new()));
        assert_eq!(fs::read_to_string(folder.path().join("a.gk")).unwrap(), formatted);
    }
}

#[test]
fn check_changes_nothing_and_a_syntax_error_stops_only_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let files = [("a.gk", "let  = 1;"), ("b.gk", "b ;"), ("c.gk", "c;\n")];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let texts = || files.map(|(name, _)| fs::read_to_string(folder.path().join(name)).unwrap());
    assert_eq!(gk_fmt(folder.path(), &["--check", "b.gk", "c.gk"]), (1, "b.gk is not formatted\n".into()));
    assert_eq!(texts(), files.map(|(_, text)| text));
    let (status, said) = gk_fmt(folder.path(), &[]);
    assert!(status == 2 && said.contains("a.gk:1:6"), "{said}");
    assert_eq!(texts(), ["let  = 1;", "b;\n", "c;\n"]);
}

#[cfg(unix)]
#[test]
fn links_and_permissions_stay_and_a_formatted_file_is_not_written() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let [file, link] = ["script", "link.gk"].map(|name| folder.path().join(name));
    fs::write(&file, "a ;").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o750)).unwrap();
    symlink("script", &link).unwrap();
    assert_eq!(gk_fmt(folder.path(), &["."]).0, 0);
    let first = file.metadata().unwrap();
    assert!(link.is_symlink() && fs::read(&file).unwrap() == b"a;\n" && first.mode() & 0o777 == 0o750);
    assert_eq!(gk_fmt(folder.path(), &["."]).0, 0);
    assert_eq!(file.metadata().map(|it| (it.ino(), it.mtime_nsec())).unwrap(), (first.ino(), first.mtime_nsec()));
}
