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
