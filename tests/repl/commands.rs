//! The commands that start with a colon.

use crate::{answers, assert_has, piped, piped_in, support};
use std::fs;

#[test]
fn every_command_is_in_the_help_and_the_manual() {
    let (help, manual) = (answers(":help"), fs::read_to_string(support::in_repository("docs/cli.md")).unwrap());
    let commands: Vec<&str> = help.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.contains(&":explain"), "{help}");
    commands.iter().for_each(|command| assert_has(&manual, &[&format!("`{command}")]));
}

#[test]
fn a_wrong_command_names_the_right_one() {
    let (out, err) =
        piped(":hlep\n:t\n:type\n:vars x\n:\n:doc summ\n:load none.gk\n:device tpu\n:ir k\n:show 1\n1\n:quit\n2");
    assert_eq!(out, "1\n");
    assert_has(&err, &["`:help`", "`:type` or `:time`", "`:type EXPR`", "`:vars`", "`sum`", "none.gk", "tpu", "`i64`"]);
}

#[test]
fn doc_shows_every_overload_with_its_comment() {
    let out = answers("/// Doubles.\nfn sum(a: i64, b: i64, c: i64) -> i64 { 0 }\n:doc sum\n:doc print");
    assert_has(&out, &["c: i64) -> i64\n    Doubles.\n", "fn sum<T>(a: &[T; ..]) -> T\n    The sum", "fn print("]);
}

#[test]
fn doc_shows_members_and_variants() {
    let items = "/// A side.\nenum Side { Left }\nimpl Side {\n/// The other.\nfn flip(self) -> Side { self } }";
    for (topic, words) in
        [("Side", "The other."), ("Side::flip", "The other."), ("Side::Left", "A side."), ("Some", "Option<T>")]
    {
        assert_has(&answers(&format!("{items}\n:doc {topic}")), &[words]);
    }
}

#[test]
fn type_runs_nothing_and_keeps_nothing() {
    let (out, err) = piped("let mut n = 1;\n:type fn f() {} n = 2; print(n); zeros::<u8>(\n[1, 2])\nn\nf()");
    assert_eq!(out, "Array<u8, 2>\n1\n");
    assert_has(&err, &["`f`"]);
}

#[test]
fn vars_lists_what_reset_forgets() {
    let inputs = "let mut n = 1; fn f(n: &mut i64) { n = 2; } f(&mut n); let s = \"a\"; let a = zeros::<u8>([2, 3]);";
    let (out, err) = piped(&format!("{inputs}\n:vars\n:reset\n:vars\nstats().bytes_live\nf(1)"));
    assert_eq!(out, "a: Array<u8, 2>, shape [2, 3], on cpu\nmut n: i64 = 2\ns: str = \"a\"\n0\n");
    assert_has(&err, &["`f`"]);
}

#[test]
fn a_faulted_input_keeps_only_what_it_wrote_to_arrays() {
    let first = "let mut n = 1; let mut a = array([1]); fn f() -> i64 { 1 }";
    let (out, err) =
        piped(&format!("{first}\nfn f() -> i64 {{ 2 }} n = 2; a[0] = 2; let a = 3; assert(false);\n(n, f(), a)"));
    assert_eq!(out, "(1, 1, [2])\n");
    assert_has(&err, &["assertion failed"]);
}

#[test]
fn device_changes_where_later_inputs_run() {
    let out = answers("let a = array([1]);\n:device\n:device debug\nlet b = to(a, device()) + 1;\n:vars");
    assert_eq!(out, "cpu\ndebug\na: Array<i64>, shape [1], on cpu\nb: Array<i64>, shape [1], on debug\n");
}

#[test]
fn time_parts_compiling_from_running_and_leaves_variables_alone() {
    let out = answers("let mut n = 0; let a = array([1]);\n:time n += 1; print(\"hidden\"); let b = a + n\nn");
    let lines: Vec<&str> = out.lines().collect();
    assert!(lines[0].starts_with("compile") && lines[0].ends_with("s, 1 new variant"), "{out}");
    assert!(lines[1].starts_with("run") && lines[1].contains("median") && lines[2..] == ["0"], "{out}");
}

#[test]
fn profile_has_a_row_for_each_kernel_and_call_even_after_a_fault() {
    let (out, err) = piped(
        "kernel bump(a: &mut [i64; n]) for i in 0..n { a[i] += 1; }\nlet mut a = zeros::<i64>(100000);\n\
         :profile bump(&mut a); bump(&mut a[1..]); print(sum(a)); a[-1]\na[1]",
    );
    assert_eq!(out, "199999\n2\n");
    let launches = |name: &str| {
        let row = err.lines().find(|line| line.starts_with(name)).unwrap_or_else(|| panic!("no {name} in {err}"));
        row.split_whitespace().skip(1).take(2).collect::<Vec<_>>()
    };
    assert_eq!([launches("bump "), launches("sum(a) ")], [["<input>:1", "2"]; 2]);
    assert_has(&err, &["waits for a GPU: 0\nfault: index -1"]);
}

#[test]
fn p_is_still_short_for_ptx() {
    assert_has(&piped(":p").1, &["expected `:ptx KERNEL"]);
}

#[test]
fn show_draws_without_colour_in_a_pipe() {
    assert_eq!(answers(":show [[0, 9]]"), "    @@@@\n    @@@@\n[1, 2]  0  ..::-==++*##%%@ 9\n");
    let plot = answers(":show linspace(-1.0, 2.5, 999)");
    let lines: Vec<&str> = plot.lines().collect();
    assert!(lines[0].starts_with("2.500 ┤⠀") && !lines[0].ends_with('⠀'), "{plot}");
    assert!(lines[11].starts_with("   -1 ┤⣠") && lines[11].ends_with('⠀') && lines[12].ends_with(" 998"), "{plot}");
}

/// How many dots a plot has.
fn dots(plot: &str) -> u32 {
    plot.chars().filter(|c| ('⠀'..='⣿').contains(c)).map(|c| (c as u8).count_ones()).sum()
}

#[test]
fn show_draws_y_against_x() {
    let plot = answers(":show [30, 20, -10], array([0.5f32, 0.5, 2.0]) // falling");
    let lines: Vec<&str> = plot.lines().collect();
    assert!(lines[0].starts_with("     2 ┤⠉") || lines[0].starts_with("     2 ┤⠑"), "{plot}");
    assert!(lines[11].starts_with("0.5000 ┤⠀") && lines[11].ends_with("⣀⣀⣀"), "{plot}");
    assert_eq!(lines[12].split_whitespace().collect::<Vec<_>>(), ["-10", "30"]);
    // Points in no order are not joined, and neither are those around one that is not finite.
    assert_eq!(dots(&answers(":show [1, 3, 2], [1, 2, 3]")), 3);
    assert_eq!(dots(&answers(":show [1, 2, 3], [1.0, NAN, 3.0]")), 2);
    // The same random numbers twice would lie on a diagonal.
    assert!(dots(&answers(":show random::<f32>(2000), random::<f32>(2000)")) > 1000);
    let out =
        answers(":show zeros::<u8>(0), zeros::<u8>(0)\n:show [INF], [1]\n:show [f64::MIN, f64::MAX], [true, true]");
    assert_has(&out, &["there are no points", "no point is finite", "-1.80e308"]);
}

#[test]
fn show_takes_any_numbers() {
    let out = answers(
        ":show zeros::<f32>([0, 3])\n:show array([NAN])\n:show [f64::MAX, f64::MIN, INF]\n:show [true]\n\
         :show array([[NAN, 1.0, INF]])\n:show zeros::<u8>([9000, 1])[0..9000 step 2, ..]\n:show full([1, 1], (1f16, 0f16, 2f16))",
    );
    assert_has(&out, &["empty", "no element is finite", "1.80e308", "????", "[4500, 1]", "[1, 1, 3]"]);
}

#[test]
fn load_runs_a_file_whose_imports_are_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("lib")).unwrap();
    for (name, text) in
        [("a.gk", "use \"b.gk\"; let x = b();"), ("b.gk", "fn b() -> i64 { 4 }"), ("bad.gk", "let x = 0;\n1 / x")]
    {
        fs::write(folder.path().join("lib").join(name), text).unwrap();
    }
    let (out, err) = piped_in(folder.path(), ":load lib/a.gk\n:load \"lib/bad.gk\"\nx + b()\n:save all.gk");
    assert_eq!(out, "8\n");
    assert_has(&err, &["lib/bad.gk:2:"]);
    assert_eq!(support::output(support::gk().arg(folder.path().join("all.gk"))), "8\n");
}

#[test]
fn a_saved_script_prints_what_the_inputs_did() {
    let shadowing = "min(1, 2)\nfn min(a: i64, b: i64) -> i64 { 7 }\n(min(1, 2)) // a note\nfor i in 0..2 { print(i) }\n\
                     print(3)\n/// Old.\nconst K = 1;\nprint(\"{K}\")\nconst K = 2;\n\"K\"\nK\n";
    let case = |name: &str| fs::read_to_string(support::in_repository(&format!("tests/cases/repl/{name}.gk"))).unwrap();
    let cases =
        ["values", "multi_line", "after_a_refusal", "redefine_function", "redefine_constant", "members"].map(case);
    let draws = "random_u64()\nrandom_u64(); assert(false);\nrandom_u64()\n";
    let old_struct = "struct P { x: i64 }\nlet old = P(1);\nstruct P { y: f64 }\n(old.x, P(2.0))\n";
    let in_brackets = "(if true { print(1) })\nprint(2)\n";
    let old_enum = "enum E { A(i64) }\nimpl E { fn get(self) -> i64 { let E::A(n) = self; n } }\n\
                    fn neg(e: E) -> E { E::A(-e.get()) }\nlet old = -E::A(1);\nold.get()\nenum E { A(i64), }\nE::A(2)\n";
    let hidden_import = "use \"seven.gk\";\nseven()\nfn seven() -> i64 { 8 }\nseven()\n";
    let others = [shadowing, draws, old_struct, in_brackets, old_enum, hidden_import];
    for inputs in cases.iter().map(String::as_str).chain(others) {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("seven.gk"), "fn seven() -> i64 { 7 }").unwrap();
        let (out, err) = piped_in(folder.path(), &format!("{inputs}\n:save s.gk\n:save s.gk"));
        assert!(!out.is_empty() && !err.contains("s.gk"), "{err}");
        assert_eq!(support::output(support::gk().arg(folder.path().join("s.gk"))), out);
    }
}

#[test]
fn save_leaves_other_files_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mine.gk"), "1").unwrap();
    assert_has(&piped_in(folder.path(), "2\n:save mine.gk").1, &["cannot save mine.gk"]);
    assert_eq!(fs::read_to_string(folder.path().join("mine.gk")).unwrap(), "1");
}
