//! What is dropped or redefined is freed, and nothing else is. Memory is counted by the allocator.

use crate::allocations::{allocated_bytes, live_bytes};
use crate::{Outcome, engine, fails};
use gk::Engine;

crate::cases!(
    a_kernel_outlives_its_module,
    dropping_a_module_frees_its_compiled_kernels,
    redefining_an_item_recompiles_only_its_users,
    a_failed_input_recompiles_nothing,
);

/// These do not depend on the device.
pub const HOST_CASES: &[crate::Case] = &[
    ("twenty_thousand_reloads_leave_memory_flat", twenty_thousand_reloads_leave_memory_flat),
    ("refused_sources_and_imports_are_freed", refused_sources_and_imports_are_freed),
    ("redefined_items_are_freed", redefined_items_are_freed),
    ("recursive_functions_are_freed_with_their_engine", recursive_functions_are_freed_with_their_engine),
    ("an_input_costs_the_same_however_many_items_there_are", an_input_costs_the_same_however_many_items_there_are),
];

const RECURSIVE: &str = "struct Pair { a: i64, b: i64 }
    fn even(n: i64) -> bool { n == 0 || odd(Pair(n, 1)) }
    fn odd<T>(p: T) -> bool { p.a != 0 && even(p.a - p.b) }
    fn size_of_pair() -> i64 { len([Pair(1, 2)]) * size_of::<Pair>() }";

/// How many bytes stay allocated after `count` runs of `work`, once caches have had `warm_up` runs to fill.
fn growth(warm_up: usize, count: usize, mut work: impl FnMut() -> Outcome) -> Result<isize, gk::Error> {
    (0..warm_up).try_for_each(|_| work())?;
    let before = live_bytes();
    (0..count).try_for_each(|_| work())?;
    Ok(live_bytes() - before)
}

fn twenty_thousand_reloads_leave_memory_flat(device: &str) -> Outcome {
    let engine = engine(device);
    let reload = || engine.compile(RECURSIVE)?.call("even", (2,)).map(|is_even: bool| assert!(is_even));
    let grown = growth(2000, 18_000, reload)?;
    assert!(grown < 18_000, "{grown} bytes");
    Ok(())
}

fn refused_sources_and_imports_are_freed(device: &str) -> Outcome {
    let (engine, folder) = (engine(device), tempfile::tempdir().unwrap());
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("a.gk", &format!("use \"b.gk\"; {RECURSIVE}"));
    write("b.gk", "use \"a.gk\"; fn four() -> bool { even(4) }");
    write("broken.gk", "fn (");
    write("good.gk", "use \"b.gk\"; assert(four());");
    write("bad.gk", "use \"b.gk\"; use \"broken.gk\"; five();");
    let grown = growth(1100, 500, || {
        fails(engine.check_file(folder.path().join("bad.gk")), "broken.gk");
        engine.check_file(folder.path().join("good.gk"))?.run(&[])
    })?;
    assert!(grown < 2000, "{grown} bytes");
    Ok(())
}

fn redefined_items_are_freed(device: &str) -> Outcome {
    let engine = engine(device);
    let grown = growth(1100, 500, || engine.eval(&format!("{RECURSIVE} assert(even(2));")))?;
    assert!(grown < 2000, "{grown} bytes");
    Ok(())
}

fn recursive_functions_are_freed_with_their_engine(device: &str) -> Outcome {
    let grown = growth(1100, 500, || engine(device).eval(&format!("{RECURSIVE} assert(even(2));")))?;
    assert!(grown < 2000, "{grown} bytes");
    Ok(())
}

fn an_input_costs_the_same_however_many_items_there_are(device: &str) -> Outcome {
    let cost = |count: usize| {
        let (engine, before) = (engine(device), allocated_bytes());
        let mut workspace = gk::unstable::Workspace::new(&engine);
        for number in 0..count {
            workspace
                .run(&format!("fn f{number}() -> i64 {{ {number} }} fn g() {{}} assert(f{number}() >= 0);"), None)?;
        }
        Ok::<_, gk::Error>(allocated_bytes() - before)
    };
    let (few, many) = (cost(1000)?, cost(4000)?);
    assert!(many < 5 * few, "{few} bytes for 1000 inputs, and {many} for 4000");
    Ok(())
}

fn a_kernel_outlives_its_module(device: &str) -> Outcome {
    let engine = engine(device);
    let source =
        "fn twice<T>(x: T) -> T { x + x } kernel k<T>(a: &mut [T], j: i64) for i in 0..1 { a[j] = twice(a[i]); }";
    let (kernel, mut a) = (engine.compile(source)?.kernel("k")?, [3u8, 0]);
    kernel.launch((&mut a[..], 1))?;
    assert_eq!(a, [3, 6]);
    fails(kernel.launch((&mut [1f32][..], 1)), "a[j] = twice(a[i])");
    Ok(())
}

fn compiles(engine: &Engine) -> Result<i64, gk::Error> {
    engine.eval("stats().compiles")
}

fn dropping_a_module_frees_its_compiled_kernels(device: &str) -> Outcome {
    let engine = engine(device);
    let source = "kernel k(a: &mut [f32; n]) for i in 0..n { a[i] += 1.0; }
        fn third(x: f32) -> f32 { x / 3.0 }
        fn run() -> f32 { let mut a = tabulate(4, |i| 2f32); k(&mut a); map(map(a * a * a, third), sqrt)[0] }";
    let reload = || engine.compile(source)?.call("run", ()).map(|root: f32| assert_eq!(root, 3.0));
    reload()?;
    let before = compiles(&engine)?;
    let grown = growth(0, 40, reload)?;
    // The thread keeps a small plan of each of its last thousand launches.
    assert!(grown < 40 * 4096, "{grown} bytes");
    assert_eq!(compiles(&engine)? - before, 40 * 5);
    Ok(())
}

const CHAIN: &str = "const SCALE = 2; fn scaled(x: i64) -> i64 { SCALE * x } fn unused() {}
    kernel direct(a: &mut [i64]) for i in 0..1 { a[0] = 1; }
    kernel indirect<T>(a: &mut [T]) for i in 0..1 { a[0] = scaled(a[0]); }
    let mut a = zeros::<i64>(1);";
const BOTH: &str = "direct(&mut a); indirect(&mut a); a[0]";

fn redefining_an_item_recompiles_only_its_users(device: &str) -> Outcome {
    let engine = engine(device);
    assert_eq!(engine.eval::<i64>(&format!("{CHAIN} {BOTH}"))?, 2);
    for (input, result, recompiled) in
        [("fn unused() { }", 2, 0), ("const SCALE = 5;", 5, 1), ("fn scaled(x: i64) -> i64 { -x }", -1, 1)]
    {
        let before = compiles(&engine)?;
        engine.eval::<()>(input)?;
        assert_eq!((engine.eval(BOTH)?, compiles(&engine)? - before), (result, recompiled), "after {input}");
    }
    Ok(())
}

fn a_failed_input_recompiles_nothing(device: &str) -> Outcome {
    let engine = engine(device);
    engine.eval::<()>(CHAIN)?;
    fails(engine.eval::<()>(&format!("fn unused() {{ }} {BOTH}; assert(false);")), "assert");
    let before = compiles(&engine)?;
    fails(engine.eval::<()>("fn unused() { missing }"), "missing");
    assert_eq!((engine.eval(BOTH)?, compiles(&engine)? - before), (2, 0));
    Ok(())
}
