//! The engine's settings, and sharing it between threads.

use gk::{Builder, Engine, ErrorKind};
use std::sync::{Arc, Mutex, mpsc};

fn on_cpu() -> Builder {
    Engine::builder().device("cpu")
}

fn value(engine: &Engine, source: &str) -> String {
    engine.input(source).unwrap().unwrap()
}

#[test]
fn printed_lines_go_to_the_callback_in_order() {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let kept = lines.clone();
    let keep = move |line: &str| {
        kept.lock().unwrap().push(line.to_owned());
        Ok(())
    };
    let engine = on_cpu().on_print(keep).build().unwrap();
    engine.input("kernel k() for i in 7..8 { print(i); } print(1); k(); print(2);").unwrap();
    assert_eq!(*lines.lock().unwrap(), ["1", "7", "2"]);
}

#[test]
fn an_error_has_its_kind_and_place() {
    let engine = on_cpu().build().unwrap();
    let error = engine.input("let a = [1];\nlet i = 4;  a[i]").unwrap_err();
    assert_eq!((error.kind(), error.line(), error.column()), (ErrorKind::Fault, Some(2), Some(13)));
    assert_eq!(engine.input("missing").unwrap_err().kind(), ErrorKind::Refused);
}

#[test]
fn cancelling_stops_a_loop_and_loses_nothing_else() {
    let (started, has_started) = mpsc::channel();
    let engine = on_cpu().on_print(move |_| started.send(()).map_err(std::io::Error::other)).build().unwrap();
    engine.input("let mut n = 5;").unwrap();
    std::thread::scope(|scope| {
        let running = scope.spawn(|| engine.input("print(0); loop { n += 1; }"));
        has_started.recv().unwrap();
        engine.cancel();
        assert_eq!(running.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    });
    assert_eq!(value(&engine, "for i in 0..10000 { n += 1; } n"), "10005");
}

#[test]
fn the_cache_gives_way_to_the_memory_limit() {
    let engine = on_cpu().memory_limit(3 << 20).build().unwrap();
    assert_eq!(value(&engine, "zeros::<u8>(2 << 20); len(zeros::<u8>(3 << 20))"), "3145728");
    let error = engine.input("zeros::<u8>(4 << 20);").unwrap_err().to_string();
    assert!(error.contains("out of memory") && error.contains("4194304"), "{error}");
}

#[test]
fn files_can_be_forbidden() {
    let folder = tempfile::tempdir().unwrap();
    let [data, import] = ["a.npy", "items.gk"].map(|name| folder.path().join(name));
    std::fs::write(&import, "const N = 1;").unwrap();
    let inputs =
        [format!("save({data:?}, array([1]));"), format!("load::<i64>({data:?});"), format!("use {import:?};")];
    let (allowed, forbidden) = (on_cpu().build().unwrap(), on_cpu().files(false).build().unwrap());
    for input in inputs {
        assert!(forbidden.input(&input).unwrap_err().to_string().contains("may not touch files"));
        allowed.input(&input).unwrap();
    }
}

#[test]
fn the_seed_is_the_one_that_a_script_would_set() {
    let seeded = value(&on_cpu().seed(9).build().unwrap(), "random_u64()");
    let engine = on_cpu().build().unwrap();
    assert_ne!(value(&engine, "random_u64()"), seeded);
    assert_eq!(value(&engine, "seed(9); random_u64()"), seeded);
}

#[test]
fn old_variants_are_evicted_and_busy_ones_kept() {
    let engine = Engine::builder().device("debug").build().unwrap();
    engine.input("kernel k(const c: i64) for i in 0..1 {} for c in 1..3000 { k(c); k(0); }").unwrap();
    assert_eq!(value(&engine, "stats().compiles"), "3000");
    assert_eq!(value(&engine, "k(1); stats().compiles"), "3001");
}

#[test]
fn threads_run_one_script_at_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source = "param n = 0; for i in 0..200 { assert_eq(sum(arange::<i64>(n) * 2), n * (n - 1)); }";
    std::fs::write(&file, source).unwrap();
    let script = &on_cpu().build().unwrap().check_file(&file).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || script.run(&[("n", &format!("100 + {thread}"))]).unwrap());
        }
    });
}

#[test]
fn long_and_deep_programs_run_on_a_small_stack() {
    let engine = on_cpu().build().unwrap();
    let terms = vec!["i"; 2000].join(" + ");
    assert_eq!(value(&engine, &format!("let i = 1; let mut s = {terms}; for i in 0..3 {{ s += {terms}; }} s")), "8000");
    let arms: String = (0..500).map(|arm| format!("if x == {arm} {{ {arm} }} else ")).collect();
    let source = format!("fn f(x: i64) -> i64 {{ {arms} {{ 0 }} }} s = 0; for x in 0..600 {{ s += f(x); }} s");
    assert_eq!(value(&engine, &source), "124750");
    let source = "fn text(n: i64) -> str { if n == 0 { \"end\" } else { text(n - 1) } } text(5000)";
    assert_eq!(value(&engine, source), "end");
}

#[test]
fn the_memory_limit_covers_text_and_variables() {
    let engine = on_cpu().memory_limit(8 << 20).build().unwrap();
    let is_over = |source: &str| engine.input(source).is_err_and(|error| error.to_string().contains("out of memory"));
    assert!(is_over(r#"let mut text = "ab"; loop { text = format("{text}{text}"); }"#));
    assert!(is_over("fn keep(a: [u8; 1_000_000]) { let mut b = a; b[0] += 1; keep(b); } keep([0; 1_000_000]);"));
    // Variables count from one input to the next, together with arrays, until they are replaced.
    assert_eq!((0..20).position(|number| is_over(&format!("let v{number} = [{number}u8; 1_000_000];"))), Some(8));
    assert!(is_over("let a = zeros::<u8>([1_000_000]);"));
    assert!(engine.set("text", &*"x".repeat(1_000_000)).is_err());
    engine.input("let v0 = 0;").unwrap();
    assert!(!is_over("let a = zeros::<u8>([1_000_000]);"));
}

#[test]
fn emit_shows_the_function_that_is_given() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source = "fn shifted(x: f32) -> f32 { x + 12.5 }
                  kernel apply(f: fn(f32) -> f32, a: &mut [f32; n]) for i in 0..n { a[i] = f(a[i]); }";
    std::fs::write(&file, source).unwrap();
    let script = on_cpu().build().unwrap().check_file(&file).unwrap();
    let emit = |function| script.emit("apply", &[("f", function)], gk::Target::Ir);
    assert!(emit("shifted").unwrap().contains("12.5"));
    assert!(emit("|x| x * 3.25").unwrap().contains("3.25"));
    assert!(emit("missing").unwrap_err().to_string().contains("cannot find the value `missing`"));
}
