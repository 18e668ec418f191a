//! Large programs run, and past a limit, or when the machine fails, there is a short and clear error.
//! Everything here runs on a stack of 2 MiB, in an address space of 4 GiB.

#![cfg(target_os = "linux")]

mod support;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// The binary, after some shell commands.
fn confined(folder: &Path, setup: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .arg("-c")
        .arg(format!("ulimit -s 2048; ulimit -v 4194304; {setup} exec \"$0\" \"$@\""))
        .arg(env!("CARGO_BIN_EXE_gk"));
    command.current_dir(folder).env("GK_DEVICE", "cpu").env("GK_THREADS", "2");
    command
}

fn script(source: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("main.gk"), source).unwrap();
    folder
}

fn prints(source: &str, expected: &str) {
    let folder = script(source);
    for device in ["cpu", "debug"] {
        assert_eq!(
            support::output(confined(folder.path(), "").args(["run", "main.gk", "--device", device])).trim(),
            expected
        );
    }
}

fn fails(command: &mut Command, status: i32, text: &str) {
    let done = command.output().unwrap();
    let errors = String::from_utf8_lossy(&done.stderr);
    assert!(
        done.status.code() == Some(status) && errors.contains(text) && errors.len() < 3000,
        "{}: {errors:.3000}",
        done.status
    );
}

fn stops(source: &str, status: i32, text: &str) {
    fails(confined(script(source).path(), "").args(["run", "main.gk"]), status, text);
}

fn each(count: usize, between: &str, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect::<Vec<_>>().join(between)
}

/// Runs `body` with `x[i] = i`, and prints `y[7]`.
fn kernel(body: &str) -> String {
    format!(
        "kernel k(x: &[i64; n], y: &mut [i64; n]) for i in 0..n {{ {body} }}
         let mut y = zeros::<i64>(20); k(arange::<i64>(20), &mut y); print(y[7]);"
    )
}

#[test]
fn a_sum_of_2000_terms() {
    let sum = |term: &str| each(2000, " + ", |_| term.into());
    prints(&format!("let x = 3; print({});", sum("x")), "6000");
    prints(&format!("let x = arange::<i64>(2); print({});", sum("x")), "[0, 2000]");
    prints(&kernel(&format!("y[i] = {};", sum("x[i]"))), "14000");
}

#[test]
fn a_chain_of_500_else_ifs() {
    prints(&format!("let x = 499; {}", each(500, " else ", |at| format!("if x == {at} {{ print({at}); }}"))), "499");
    prints(&kernel(&each(500, " else ", |at| format!("if x[i] + {at} == 499 {{ y[i] = {at}; }}"))), "492");
}

#[test]
fn a_kernel_of_5000_statements() {
    prints(&kernel(&each(5000, "", |at| format!("y[i] += x[i] ^ {at};"))), "12497500");
    prints(&kernel(&each(3000, "", |at| format!("if x[i] + {at} == 2999 {{ y[i] = {at}; return; }}"))), "2992");
}

#[test]
fn a_file_of_20000_functions() {
    prints(
        &(each(20_000, "\n", |at| format!("fn f{at}(x: i64) -> i64 {{ x + {at} }}")) + "print(f19999(1));"),
        "20000",
    );
}

#[test]
fn recursion_5000_deep() {
    prints("fn depth(n: i64) -> i64 { if n == 0 { 0 } else { 1 + depth(n - 1) } } print(depth(5000));", "5000");
}

#[test]
fn past_the_limits_on_text() {
    stops(&"/".repeat(17 << 20), 2, "16777216 bytes");
    stops(&"{".repeat(100_000), 2, "nest more than 256");
    stops(&format!("print({}1);", "-".repeat(100_000)), 2, "nests more than 10000");
    stops(&format!("print({});", each(100_000, "+", |_| "1".into())), 2, "nests more than 10000");
}

#[test]
fn past_the_limits_on_types_and_constants() {
    stops("fn f<T>(x: T) -> i64 { f((x, x)) } print(f(1));", 2, "too complex");
    stops("fn f<const N>() -> i64 { f::<{N + 1}>() } print(f::<0>());", 2, "nest more than 128");
    stops("fn f() -> i64 { loop {} } const X = f();", 2, "20000000 steps");
    stops("fn f() -> i64 { loop { let a = [1; 1000000]; } } const X = f();", 2, "20000000 steps");
}

#[test]
fn past_the_limits_on_kernels() {
    let doubling = each(40, "\n", |at| format!("fn f{}(x: i64) -> i64 {{ f{at}(x) * f{at}(x + 1) }}", at + 1));
    stops(&format!("fn f0(x: i64) -> i64 {{ x }} {doubling} {}", kernel("y[i] = f40(x[i]);")), 2, "1000000 operations");
    stops(&kernel("#[unroll] for j in 0..100000000 { y[i] += j; }"), 1, "too large to unroll");
    stops(&kernel("let mut a = [0; 1000000]; a[i] = 1; y[i] = a[n - i];"), 2, "local memory");
}

#[test]
fn past_the_limits_on_host_code() {
    stops("fn f(n: i64) -> i64 { 1 + f(n + 1) } print(f(0));", 1, "recursion is too deep");
    stops("fn f(n: i64) -> i64 { let a = [n; 100000]; f(n + 1) + a[n % 7] } print(f(0));", 1, "plain values");
    stops("fn f(mut a: [i64; 100000]) -> i64 { a[0] += 1; f(a) + a[0] } print(f([0; 100000]));", 1, "plain values");
    stops(r#"let mut s = "xx"; loop { s = format("{s}{s}"); }"#, 1, "text is longer");
    stops("let a = zeros::<u8>(1 << 33);", 1, "8589934592 bytes");
}

#[test]
fn standard_output_that_is_full_or_closed() {
    let folder = script("loop { print(1); }");
    fails(
        confined(folder.path(), "").args(["run", "main.gk"]).stdout(File::create("/dev/full").unwrap()),
        1,
        "cannot print",
    );
    let mut child = confined(folder.path(), "")
        .args(["run", "main.gk"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let done = child.wait_with_output().unwrap();
    assert_eq!((done.status.code(), &done.stderr[..]), (Some(141), &b""[..]));
}

/// The REPL's peak memory in KiB, once it has taken these inputs.
fn peak_after(repl: &mut Child, inputs: impl Iterator<Item = String>) -> u64 {
    let stdin = repl.stdin.as_mut().unwrap();
    inputs.chain(["\"done\"".into()]).for_each(|input| writeln!(stdin, "{input}").unwrap());
    let mut line = String::new();
    BufReader::new(repl.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("done"), "{line}");
    let status = fs::read_to_string(format!("/proc/{}/status", repl.id())).unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
}

/// After a fifth of the inputs, the rest add less than 8 MiB.
fn stays_bounded(first: &str, count: usize, input: impl Fn(usize) -> String) {
    let mut repl = confined(Path::new("."), "").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let early = peak_after(&mut repl, [first.into()].into_iter().chain((0..count / 5).map(&input)));
    let late = peak_after(&mut repl, (count / 5..count).map(&input));
    drop(repl.stdin.take());
    assert!(repl.wait().unwrap().success() && late < early + 8192, "{early} KiB became {late} KiB");
}

#[test]
fn memory_stays_bounded_over_100000_inputs() {
    stays_bounded("let mut total = 0;", 100_000, |at| match at % 4 {
        0 => format!("fn f(x: i64) -> i64 {{ x + {at} }}"),
        1 => format!("let a = zeros::<f32>({});", at % 1000),
        _ => "total += f(len(a));".into(),
    });
}

#[test]
fn memory_stays_bounded_over_10000_variants() {
    let first = "kernel add(const c: i64, y: &mut [i64; n]) for i in 0..n { y[i] += c; } let mut y = zeros::<i64>(9);";
    stays_bounded(first, 100, |at| format!("for c in 0..100 {{ add(100 * {at} + c, &mut y); }}"));
}

#[test]
fn memory_stays_flat_over_a_million_allocations() {
    stays_bounded("", 100, |at| format!("for k in 0..10000 {{ let a = zeros::<u8>(1 + (k * 7919 + {at}) % 50000); }}"));
}
