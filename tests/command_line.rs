//! The commands of the binary.

use std::process::Command;

const SCRIPT: &str = r#"
kernel scale<T>(const by: T, const taps: &[T; k], a: &mut [T; n]) for i in 0..n { a[i] *= by * [taps[0]; k][k - 1]; }
/// Who is greeted.
param name = "nobody";
param size = [1, 2];
print("{name} {size}");
save("size.npy", array(size));
test "holds" { assert_eq(1, 1); }
test "breaks" { assert_eq(1, 2); }
"#;

/// Runs each command line in one folder that holds the script. Gives the last one's status and both its outputs.
fn gk(lines: &[&str]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("s.gk"), SCRIPT).unwrap();
    let run = |line: &&str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gk"));
        command.args(line.split(' ')).env("GK_DEVICE", "cpu").current_dir(&folder).output().unwrap()
    };
    let last = lines.iter().map(run).collect::<Vec<_>>().remove(lines.len() - 1);
    (last.status.code().unwrap(), String::from_utf8(last.stdout).unwrap(), String::from_utf8(last.stderr).unwrap())
}

#[test]
fn params_are_text_or_constant_expressions() {
    assert_eq!(gk(&["s.gk name=Ada size=[3,1<<2]"]), (0, "Ada [3, 4]\n".into(), String::new()));
}

#[test]
fn what_is_wrong_before_the_start_is_refused() {
    for (line, cause) in [
        ("run s.gk size=1", "[i64; 2]"),
        ("run s.gk sise=1", "did you mean `size`"),
        ("run s.gk --device tpu", "tpu"),
        ("run s.gk --device cuda:999", "cuda"),
        ("check s.gk --profile", "for running a script"),
        ("check missing.gk", "missing.gk"),
        ("emit s.gk scale T=f32 k=3", "`by`"),
    ] {
        let (status, out, err) = gk(&[line]);
        assert!(status == 2 && out.is_empty() && err.contains(cause), "{line}: {status} {err}");
    }
}

#[test]
fn check_runs_nothing() {
    assert_eq!(gk(&["check s.gk"]), (0, String::new(), String::new()));
}

#[test]
fn strict_fails_on_a_warning_and_the_examples_have_none() {
    let check = |path: &std::path::Path, flags: &[&str]| {
        let done = Command::new(env!("CARGO_BIN_EXE_gk")).arg("check").args(flags).arg(path).output().unwrap();
        (done.status.code().unwrap(), String::from_utf8(done.stderr).unwrap().starts_with("warning:"))
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "fn f() { let unused = 1; }").unwrap();
    assert_eq!([check(file.path(), &[]), check(file.path(), &["--strict"])], [(0, true), (2, true)]);
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    for path in
        examples.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|end| end == "gk"))
    {
        assert_eq!(check(&path, &["--strict"]), (0, false), "{}", path.display());
    }
}

#[test]
fn test_runs_the_tests_alone_and_goes_on_after_a_failure() {
    let (status, out, err) = gk(&["test s.gk"]);
    assert_eq!((status, &out[..]), (1, "ok     s.gk: holds\nFAILED s.gk: breaks\n1 passed, 1 failed\n"));
    assert!(err.contains("s.gk:9:"), "{err}");
}

#[test]
fn test_filters_by_title() {
    let chosen = (0, "ok     s.gk: holds\n1 passed, 0 failed, 1 filtered out\n".into(), String::new());
    assert_eq!(gk(&["test --filter old"]), chosen);
    let (status, _, err) = gk(&["test --filter nothing"]);
    assert!(status == 2 && err.contains("no test has `nothing`"), "{err}");
}

/// Runs a command in `folder` of a project that has these files.
fn in_project(files: &[(&str, &str)], folder: &str, line: &str) -> (i32, String) {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(root.path().join(name), text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_gk"));
    let done =
        command.args(line.split(' ')).env("GK_DEVICE", "cpu").current_dir(root.path().join(folder)).output().unwrap();
    (done.status.code().unwrap(), String::from_utf8([done.stdout, done.stderr].concat()).unwrap())
}

#[test]
fn check_goes_through_all_files_and_says_each_thing_once() {
    let files = [
        ("a.gk", "use \"lib/b.gk\";"),
        ("c.gk", "print(second);"),
        ("d.gk", "print(1);"),
        ("lib/b.gk", "fn f() { first(); }"),
        (".hidden/e.gk", "third"),
    ];
    for line in ["check", "check a.gk c.gk lib"] {
        let (status, said) = in_project(&files, "", line);
        let errors: Vec<&str> = said.lines().filter(|line| line.starts_with("error")).collect();
        assert!(status == 2 && matches!(errors[..], [a, b] if a.contains("first") && b.contains("second")), "{said}");
    }
    assert_eq!(in_project(&files, "", "check d.gk d.gk"), (0, String::new()));
    assert!(in_project(&[("notes.txt", "")], "", "check").1.contains("no .gk file"));
}

#[test]
fn each_file_finds_what_is_beside_it_from_any_folder() {
    let files = [
        (
            "app/main.gk",
            "use \"../lib/words.gk\"; test \"t\" { assert_eq(read_text(beside(\"a.txt\")) + word(), \"applib\"); }",
        ),
        ("app/a.txt", "app"),
        ("lib/words.gk", "fn word() -> str { read_text(beside(\"a.txt\")) }"),
        ("lib/a.txt", "lib"),
    ];
    for (folder, line) in [("", "test"), ("app", "test main.gk"), ("lib", "test ../app")] {
        let (status, said) = in_project(&files, folder, line);
        assert!(status == 0 && said.ends_with("1 passed, 0 failed\n"), "{folder}: {said}");
    }
    let forbidden = gk::Engine::builder().files(false).build().unwrap().input("beside(\"a.txt\")").unwrap_err();
    assert!(forbidden.to_string().contains("files"), "{forbidden}");
}

#[test]
fn an_unknown_command_is_reported_as_one() {
    for (line, help) in
        [("chekc s.gk", "`gk check`?"), ("--device cpu tset", "`gk test`?"), ("build --all", "`gk --help`")]
    {
        let (status, _, err) = gk(&[line]);
        assert!(status == 2 && err.contains("neither a command nor a file") && err.contains(help), "{line}: {err}");
    }
    assert!(gk(&["missing.gk"]).2.contains("cannot read missing.gk"));
    assert_eq!(in_project(&[("chekc", "print(1);")], "", "chekc"), (0, "1\n".into()));
}

/// The line of each error that `gk check` finds.
fn lines_with_errors(source: &str) -> Vec<usize> {
    let error = gk::Engine::new().unwrap().compile(source).unwrap_err();
    error.reports().iter().map(|report| report.location.as_ref().unwrap().line).collect()
}

#[test]
fn each_syntax_error_is_reported_once() {
    let good = "fn g(a: [i64; 2]) -> i64 {\n    if a[0] > 0 {\n        return 1;\n    }\n    a[1]\n}\n";
    for (slip, line) in [
        ("let a = 1\nlet b = 2;\n", 2),
        ("print(f(1, 2);\n", 1),
        ("print(1));\n", 1),
        ("let a = 0; 3];\n", 1),
        ("print(\"open);\n", 1),
        ("let a = 12abc + $;\n", 1),
        ("fn f(a: i64 {\n    print(a);\n}\n", 1),
        ("fn f(a) {\n    print(a);\n}\n", 1),
        ("fn f()\n    print(1);\n    print(2);\n}\n", 2),
        ("fn f() {\n    if true {\n        print(1);\n    print(2);\n}\n", 2),
        ("fn f() {\n    if true\n        print(1);\n    }\n    print(2);\n}\n", 3),
        ("fn f() {\n    print(1);\n}\n}\n", 4),
        ("struct P {\n    x: f32\n    y: f32,\n}\n", 3),
        ("impl P {\n    fn a(self) -> { 1 }\n    fn b(self) {}\n}\n", 2),
        ("match 1 {\n    1 => a b,\n    _ => {}\n}\n", 2),
        ("kernel k(a: &[f32; n] b)\nblocks b in 0..1 threads t in 0..1 {\n}\n", 1),
    ] {
        let period = slip.lines().count() + good.lines().count();
        assert_eq!(
            lines_with_errors(&format!("{slip}{good}").repeat(3)),
            [line, line + period, line + 2 * period],
            "{slip}"
        );
    }
    assert_eq!(lines_with_errors("fn f() {\n    let a = ;\n    let b = 1;\n    b +;\n}"), [2, 4]);
    assert_eq!(lines_with_errors("#[fast] a;\n);\nlet b = { 1 } let c = 2;"), [2, 3]);
    assert_eq!(lines_with_errors(&"let = 1;\n".repeat(100_000)), Vec::from_iter(1..=20));
}

#[test]
fn only_names_that_no_use_could_supply_are_warned_of_in_generics() {
    let unknown = |source: &str| {
        let warnings = gk::Engine::new().unwrap().compile(source).unwrap().warnings();
        warnings.iter().map(|it| it.message.split('`').nth(1).unwrap().to_owned()).collect::<Vec<_>>()
    };
    let right = "const K = 2; enum E { A, B(i64) } struct P<T> { x: T }
        impl<T> P<T> { const ONE = 1; fn new(x: T) -> Self { Self { x } } fn get(&self) -> T { self.x } }
        fn f<T, const N>(a: &[T; n, K], b: &[T; n + 1], g: fn(&[T; any]) -> T, w: i64 = K) -> [T; N] {
            const M = N + 1;
            let (v, [h, ..]): (&[T; other], [i64; M]) = (b, [n; M]);
            for i in 0..n, j in 0..i { print(\"{i:w$} {j} {{literal}}\"); }
            if let Some(E::B(k) | E::B(k)) = None { assert(k > h, \"{k}\"); }
            while let P { x } = P::<T>::new(g(v)) { x.from_another_file(T::ANYTHING, named = f32::MAX); }
            match w { K => {} z if z > 0 => print(z), _ => _ = map(a, |y: T| sqrt(y) + P::<T>::ONE) }
            zeros::<Array<T, N>>(size_of::<Vec<_>>())
        }";
    assert_eq!(unknown(right), [""; 0]);
    let wrong = "enum E { A } let top = 1;
        fn f<T>(x: T) { { let inner = 1; } print(\"{hole}\"); sqr(inner + top); let _y: Typo = E::B; }
        #[allow] fn g<T>(x: T) { quiet(); }";
    assert_eq!(unknown(wrong), ["hole", "sqr", "inner", "top", "Typo", "B"]);
}

#[test]
fn emit_compiles_const_values_in() {
    let (status, out, err) = gk(&["emit s.gk scale T=f32 by=1234.5 k=3 --to ir"]);
    assert!(status == 0 && out.contains("1234.5"), "{out}{err}");
}

#[test]
fn describe_reads_what_was_saved() {
    assert!(gk(&["run s.gk", "describe size.npy"]).1.contains("load::<i64>"));
}

#[test]
fn devices_lists_all_three_kinds() {
    let out = gk(&["devices"]).1;
    assert!(["cuda", "cpu", "debug"].iter().all(|name| out.lines().any(|line| line.starts_with(name))), "{out}");
}

#[test]
fn a_scripts_help_lists_its_params_and_runs_nothing() {
    let params = "Parameters:\n  name: str = \"nobody\"\n      Who is greeted.\n  size: [i64; 2] = [1, 2]\n";
    for line in ["run s.gk --help", "s.gk -h", "run --help s.gk size=1 --device cpu"] {
        assert_eq!(gk(&[line]), (0, format!("Usage: gk run s.gk [NAME=VALUE]...\n\n{params}"), String::new()));
    }
    assert!(gk(&["run --help"]).1.contains("--device"));
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(gk(&[&format!("completions {shell}")]).1.contains("explain"));
    }
}
