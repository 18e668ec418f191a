//! Holding launches back, for their code or for a graph, changes nothing that the GPU is asked to do.

use crate::embedded::{count, eventually};
use crate::{gk, run, succeeds};
use gk::{Engine, Error};

const KERNELS: &str = "
    kernel relax(a: &[f32; n], b: &mut [f32; n]) for i in 1..n - 1 { b[i] = a[i - 1] + a[i + 1]; }
    kernel put(k: i64, a: &mut [f32; n]) for i in 0..n { a[i] = k as f32; }
    kernel pick(at: &[i32; n], a: &mut [f32]) for i in 0..n { a[at[i]] = 1.0; }
    let (mut a, mut b, mut c) = (zeros::<f32>(100), zeros::<f32>(100), zeros::<f32>(100));";

/// How many commands ran in graphs, and how many nodes were updated. All the work is as it is with nothing held, which
/// is so with graphs off, on a GPU that has little memory.
#[track_caller]
fn replayed(settings: &str, source: &str) -> (usize, usize) {
    let source = format!("{KERNELS} {source} print((stats().launches, stats().compiles));");
    let traced = |settings: &str, graphs| {
        succeeds(gk(&format!("trace=1 {settings}")).env("GK_GRAPHS", graphs).env("GK_TUNING", "off"), &source)
    };
    let (plain, held) = (traced("memory=512", "off"), traced(settings, "on"));
    let (graphs, work): (Vec<_>, Vec<_>) =
        held.lines().partition(|line| line.starts_with("graph") || *line == "update");
    assert!(work.len() > 10, "{held}");
    work.iter().zip(plain.lines()).for_each(|(held, plain)| assert_eq!(*held, plain));
    assert_eq!(work.len(), plain.lines().count());
    let sizes = graphs.iter().filter_map(|line| line.strip_prefix("graph of ")?.parse::<usize>().ok());
    (sizes.sum(), graphs.iter().filter(|line| **line == "update").count())
}

/// A batch during which the system stalls the host is no graph, so only a part of the commands must be in one.
#[track_caller]
fn in_graphs(step: &str) -> (usize, usize) {
    let (commands, updates) = replayed("", &format!("for t in 0..10000 {{ {step} if t == 0 {{ sync(); }} }}"));
    assert!(commands > 2000, "{commands}");
    (commands, updates)
}

pub fn steps_that_repeat_need_few_updates() {
    for step in [
        "relax(a, &mut b); relax(b, &mut a);",
        "relax(a, &mut b); put(1, &mut c); (a, b, c) = (b, c, a);",
        "let mut next = zeros::<f32>(100); relax(a, &mut next); a = 2.0 * next;",
    ] {
        assert!(in_graphs(step).1 < 1000, "{step}");
    }
}

pub fn graphs_are_updated_where_scalars_and_slices_change() {
    let (commands, updates) = in_graphs("put(t, &mut a); put(0, &mut b[t % 97..]); put(0, &mut c);");
    assert!((commands / 2..commands * 3 / 4).contains(&updates), "{updates} of {commands}");
}

pub fn reads_writes_prints_and_frees_keep_their_places() {
    let source = r#"
        let at = zeros::<i32>(4);
        for token in 0..200 {
            for layer in 0..20 { relax(a, &mut b); put(token, &mut a); pick(at, &mut c); }
            match token % 4 { 0 => a[3] = 1.0, 1 => { let x = b[0]; }, 2 => print(token), _ => { a + b; empty_cache(); } }
        }"#;
    assert!(replayed("", source).0 > 500);
}

pub fn streams_keep_their_order() {
    let source = "
        let (one, two) = (stream(), stream());
        for t in 0..100 { on one { for _ in 0..50 { put(1, &mut a); } } on two { for _ in 0..50 { relax(a, &mut b); } } sync(); }";
    assert!(replayed("", source).0 > 500);
}

pub fn commands_run_singly_where_the_driver_refuses_a_graph() {
    let source = "put(0, &mut a); sync(); for t in 0..5000 { put(t, &mut a); }";
    assert_eq!(replayed("fail=cuGraphInstantiateWithFlags:2", source).0, 0);
    assert!(replayed("fail=cuGraphExecKernelNodeSetParams_v2:1", source).0 < 1000);
    assert_eq!(replayed("fail=cuGraphLaunch:2", source).0, 0);
    assert_eq!(replayed("capturing=1", source).0, 0);
}

pub fn a_graph_that_fails_is_a_fault() {
    let source = format!("{KERNELS} put(0, &mut a); sync(); loop {{ put(1, &mut a); }}");
    let (_, said) = run(&mut gk("fail=cuGraphLaunch:700"), &source);
    assert!(said.contains("failed in `cuGraphLaunch`") && said.contains("^^^^^^^^^^^^^^"), "{said}");
}

pub fn the_host_runs_ahead_of_the_compiler() {
    let source = "relax(a, &mut b); b[0] = 1.0; let mut d = zeros::<f32>(9); put(1, &mut d); for _ in 0..9 { relax(b, &mut a); }";
    assert_eq!(replayed("together=2", source).0, 0);
}

pub fn nothing_is_left_waiting_on_return() -> Result<(), Error> {
    let engine = Engine::builder().device("cuda").build()?;
    let module =
        engine.compile(&format!("{KERNELS} fn steps(a: &mut [f32]) {{ for _ in 0..1001 {{ put(1, &mut a); }} }}"))?;
    let (steps, mut array) = (module.function("steps")?, engine.zeros::<f32>(&[4])?);
    for calls in 1..4 {
        steps.call::<()>((&mut array,))?;
        assert_eq!(count("stand_in_launches"), calls * 1001);
    }
    drop((steps, array, module, engine));
    assert_eq!(count("stand_in_live"), 0);
    Ok(())
}

pub fn the_gpu_does_not_wait_for_a_busy_host() -> Result<(), Error> {
    let engine = Engine::builder().device("cuda").build()?;
    engine.eval::<()>(KERNELS)?;
    for (source, launches) in [("put(1, &mut a); loop {}", 1), ("for _ in 0..1001 { put(1, &mut a); } loop {}", 1002)] {
        std::thread::scope(|scope| {
            let busy = scope.spawn(|| engine.eval::<()>(source));
            let has_run = eventually(|| count("stand_in_launches") == launches);
            engine.cancel();
            assert!(has_run && busy.join().unwrap().is_err());
        });
    }
    Ok(())
}

/// From the second on, compilations last until they are cancelled.
pub fn a_cancel_drops_the_launches_that_wait_and_nothing_else() -> Result<(), Error> {
    let engine = Engine::builder().device("cuda").build()?;
    engine.eval::<()>(&format!(
        "{KERNELS} let mut lists = Vec::<Array<i32>>::new(); {{ let mut used = empty::<i32>(2); used[0] = 7; }}
        kernel roomy(a: &mut [f32; n]) for i in 0..n {{ let mut t = [0f32; 512]; t[i] = 1.0; a[i] = t[a[i] as i64]; }}
        roomy(&mut a);"
    ))?;
    let (live, launches) = (count("stand_in_live"), count("stand_in_launches"));
    std::thread::scope(|scope| {
        let source = "put(1, &mut a); lists.push(zeros::<i32>(2)); c[0] = 5.0; empty::<u8>(9999); roomy(&mut a);";
        let waiting = scope.spawn(|| engine.eval::<()>(source));
        let has_run_ahead = eventually(|| count("stand_in_live") > live);
        engine.cancel();
        assert!(has_run_ahead && waiting.join().unwrap().is_err());
    });
    assert_eq!(count("stand_in_launches"), launches);
    assert_eq!((engine.eval::<i32>("lists[0][0]")?, engine.eval::<f32>("c[0]")?), (0, 5.0));
    Ok(())
}

/// A graph would show as more objects of the driver's.
pub fn threads_that_meet_stop_holding_launches() -> Result<(), Error> {
    let engine = Engine::builder().device("cuda").build()?;
    let module = engine.compile(&format!(
        "{KERNELS} fn steps(a: &mut [f32], count: i64, stays: bool) {{ for _ in 0..count {{ put(1, &mut a); }} while stays {{}} }}"
    ))?;
    let steps = |count: i64, stays: bool| module.call::<()>("steps", (&mut engine.zeros::<f32>(&[4])?, count, stays));
    std::thread::scope(|scope| {
        let busy = scope.spawn(|| steps(1, true));
        let has_met = eventually(|| count("stand_in_launches") == 1) && steps(1, false).is_ok();
        engine.cancel();
        assert!(has_met && busy.join().unwrap().is_err());
    });
    let live = count("stand_in_live");
    steps(5000, false)?;
    assert_eq!(count("stand_in_live"), live);
    Ok(())
}

/// The stand-in refuses an early start that a driver would, and a refused graph would leave no commands in one.
pub fn launches_overlap_only_where_the_gpu_and_its_driver_can() {
    for machine in ["gpus=8.6", "driver=12.2 nvrtc=12.2", "gpus=12.0 driver=12.8 nvrtc=12.8"] {
        let steps = "for t in 0..3000 { relax(a, &mut b); relax(b, &mut a); if t == 0 { sync(); } }";
        assert!(replayed(machine, steps).0 > 1000, "{machine}");
    }
}
