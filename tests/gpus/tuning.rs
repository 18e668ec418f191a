//! A hot kernel gets the tiling that the GPU finds fastest. A tiling shows in the number of threads.

use crate::embedded::{count, eventually};
use crate::{gk, succeeds};
use gk::{Engine, Error};

const POINTS: usize = 1 << 20;
const KERNEL: &str = "kernel bump(a: &mut [f32; n]) for i in 0..n { a[i] += 1.0; } let mut a = empty::<f32>(1 << 20);";

/// The stand-in favours two points a thread.
pub fn the_fastest_tiling_stays_and_is_remembered() -> Result<(), Error> {
    let folder = tempfile::tempdir().unwrap();
    let start = || {
        let engine = Engine::builder().device("cuda").code_cache(Some(folder.path().into())).build()?;
        engine.eval::<()>(KERNEL).map(|()| engine)
    };
    let threads = |engine: &Engine| engine.eval::<()>("bump(&mut a);").map(|()| count("stand_in_threads")).unwrap();
    let engine = start()?;
    assert_eq!(threads(&engine), POINTS / 4);
    assert!(eventually(|| (0..100).all(|_| threads(&engine) == POINTS / 2)));
    assert_eq!(engine.eval::<i64>("stats().launches")?, count("stand_in_launches") as i64);
    assert_eq!((engine.eval::<i64>("stats().compiles")?, count("stand_in_compilations")), (1, 3));
    assert_eq!((threads(&start()?), count("stand_in_compilations")), (POINTS / 2, 3));
    drop(engine);
    assert_eq!(count("stand_in_live"), 0);
    Ok(())
}

/// An engine that is compiling a candidate.
fn tuning() -> Result<Engine, Error> {
    let engine = Engine::builder().device("cuda").build()?;
    engine.eval::<()>(KERNEL)?;
    assert!(eventually(|| engine.eval::<()>("bump(&mut a);").is_ok() && count("stand_in_compilations") > 1));
    Ok(engine)
}

pub fn a_process_may_end_while_it_tunes() -> Result<(), Error> {
    let _engine = tuning()?;
    std::process::exit(0)
}

pub fn another_thread_may_end_the_process() -> Result<(), Error> {
    let _engine = tuning()?;
    std::thread::spawn(|| std::process::exit(0)).join().unwrap()
}

/// The grids and blocks of the launches, with no repeats.
fn geometries(tuning: &str, source: &str) -> Vec<String> {
    let trace = succeeds(gk("trace=1 quickest=524288").env("GK_TUNING", tuning), source);
    let geometry = |line: &str| Some(line[line.find('[')?..=line.rfind(']')?].to_owned());
    let mut all: Vec<_> = trace.lines().filter_map(geometry).collect();
    all.dedup();
    all
}

pub fn a_switch_or_an_attribute_fixes_the_tiling() {
    let source = format!("{KERNEL} for _ in 0..20000 {{ bump(&mut a); }}");
    assert_eq!(geometries("off", &source), ["[1024, 1, 1] [256, 1, 1]"]);
    assert_eq!(geometries("on", &format!("#[points(1)] {source}")), ["[4096, 1, 1] [256, 1, 1]"]);
}

pub fn small_launches_and_short_rows_start_with_a_point_a_thread() {
    assert_eq!(geometries("on", &format!("{KERNEL} bump(&mut a[..16384]);")), ["[64, 1, 1] [256, 1, 1]"]);
    let source = "kernel rows(a: &mut [f32; m, n]) for i in 0..m, j in 0..n { a[i, j] = 1.0; } rows(&mut empty::<f32>([7000, 33]));";
    assert_eq!(geometries("on", source), ["[1, 1000, 1] [33, 7, 1]"]);
}

pub fn a_middling_stencil_starts_with_one_row_a_thread() {
    let launch = |n: usize| {
        let source = format!(
            "kernel blur(a: &[f32; n, n], b: &mut [f32; n, n]) for i in 1..n - 1, j in 0..n {{ b[i, j] = a[i - 1, j] + a[i, j]; }}
            blur(empty::<f32>([{n}, {n}]), &mut empty::<f32>([{n}, {n}]));"
        );
        geometries("on", &source)
    };
    assert_eq!([launch(1024), launch(8192)], [["[4, 256, 1] [64, 4, 1]"], ["[32, 512, 1] [64, 4, 1]"]]);
}

/// Each input has kernels of its own.
pub fn equal_code_is_compiled_once() -> Result<(), Error> {
    let engine = Engine::builder().device("cuda").code_cache(None).build()?;
    engine.eval::<()>("let mut a = empty::<f32>(100);")?;
    (0..5).try_for_each(|_| engine.eval::<()>("a += 1.0;"))?;
    assert_eq!((count("stand_in_launches"), count("stand_in_compilations")), (5, 1));
    Ok(())
}
