//! Variables, registered structs, host functions and callbacks.

use crate::{Outcome, Particle, Tagged, builder, engine, fails};
use gk::{Array, Descriptor, Engine, ErrorKind, Plain};
use std::sync::{Arc, Mutex, OnceLock};

crate::cases!(
    variables,
    registered_structs,
    host_functions,
    host_functions_that_come_back,
    names_that_the_library_has_added,
    callbacks_that_panic_or_come_back,
);

fn variables(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register::<Particle>()?;
    let mut shared = engine.array(&[1, 2])?;
    engine.set("shared_", &mut shared)?;
    engine.set("seen", &shared)?;
    let numbers = vec![0.5, 1.5];
    engine.set("copied", &numbers)?;
    engine.set("p", Particle { pos: [0.0; 3], mass: 2.0 })?;
    engine.set("pair", ("text", &[7u8][..]))?;
    engine.eval::<()>("fn heavy(p: Particle) -> f32 { p.mass } shared_[0] = 5; copied += 1.0; p.mass += 1.0;")?;
    assert_eq!((shared.to_vec()?, engine.get::<Vec<f64>>("copied")?), (vec![5, 2], vec![1.5, 2.5]));
    assert_eq!(engine.eval::<(f32, i32, String)>("(heavy(p), seen[0], pair.0)")?, (3.0, 5, "text".into()));
    assert_eq!(engine.eval::<Vec<i64>>("let fixed = [1, 2, 3]; let view = &fixed[1..]; view")?, [2, 3]);
    fails(engine.eval::<()>("seen[0] = 1;"), "lent for reading");
    fails(engine.eval::<bool>("p.mass = 0.0; 1"), "expected `bool`");
    assert_eq!(engine.get::<Particle>("p")?.mass, 3.0);
    fails(engine.get::<i64>("1 + 1"), "cannot name a variable");
    fails(engine.get::<i64>("missing"), "missing");
    fails(engine.set("let", 1), "cannot name a variable");
    Ok(())
}

fn names_that_the_library_has_added(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register_function("row_sum", |a: Vec<f32>| -a[0])?;
    assert_eq!(engine.eval::<f32>("row_sum(array([2f32, 3.0]))")?, -2.0);
    let module = engine.compile("fn matmul<B>(a: B, b: &[f32]) -> f32 { b[0] }")?;
    assert_eq!(module.call::<f32>("matmul", (&[2f32][..], &[3f32][..]))?, 3.0);
    assert_eq!(module.call::<f64>("matmul", (&[2f64][..], &[3f64][..]))?, 6.0);
    Ok(())
}

fn registered_structs(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register::<Tagged>()?;
    engine.register::<Particle>()?;
    let layout: [i64; 2] = engine.eval("[size_of::<Tagged>(), offset_of::<Tagged>(\"id\")]")?;
    assert_eq!(layout, [size_of::<Tagged>() as i64, std::mem::offset_of!(Tagged, id) as i64]);
    assert_eq!(engine.eval::<Tagged>("Tagged(true, 1.0, ([0.0; 3], 2.0), 3)")?.inner.mass, 2.0);
    let other = |name| Descriptor::record(name, &[("pos", <[f32; 3]>::descriptor()?), ("charge", f32::descriptor()?)]);
    fails(engine.register_descriptor(&other("Particle")?), "`mass`");
    fails(engine.register_descriptor(&other("f32")?), "built-in");
    fails(engine.register::<f32>(), "only a struct");
    assert_eq!(engine.compile("struct Particle { own: u8 }")?.descriptor("Particle")?.size(), 1);
    Ok(())
}

fn host_functions(device: &str) -> Outcome {
    let (engine, notes) = (engine(device), Arc::new(Mutex::new(Vec::new())));
    let kept = notes.clone();
    engine.register_function("note", move |text: String, n: i64| kept.lock().unwrap().push(format!("{text}{n}")))?;
    engine.register_function("heavier", |p: Particle| Particle { mass: p.mass + 1.0, ..p })?;
    engine.register_function("backwards", |a: Vec<i64>| a.into_iter().rev().collect::<Vec<_>>())?;
    engine.register_function("half", |n: i64| if n % 2 == 0 { Ok(n / 2) } else { Err(format!("{n} is odd")) })?;
    engine.register_function("explode", || -> i64 { std::panic::resume_unwind(Box::new("boom")) })?;
    engine.eval::<()>("for i in 0..2 { note(\"n\", i); }")?;
    assert_eq!(*notes.lock().unwrap(), ["n0", "n1"]);
    assert_eq!(engine.eval::<f32>("Particle([0.0; 3], 1.0).heavier().mass")?, 2.0);
    assert_eq!(engine.eval::<Vec<i64>>("backwards(arange::<i64>(6)[0..6 step 2])")?, [4, 2, 0]);
    assert_eq!(engine.eval::<i64>("let mut s = 0; for i in 0..1000 { s += half(2 * i); } s")?, 499_500);
    let error = fails(engine.eval::<i64>("\nhalf(3)"), "3 is odd");
    assert_eq!((error.kind(), error.line()), (ErrorKind::Fault, Some(2)));
    fails(engine.eval::<i64>("explode()"), "panicked: boom");
    fails(engine.eval::<i64>("half(1.5)"), "expected `i64`");
    fails(engine.compile("kernel k(a: &mut [i64]) for i in 0..1 { a[i] = half(i); }"), "host");
    fails(engine.compile("const N = half(4);"), "constant");
    fails(engine.register_function("half", || ()), "taken");
    fails(engine.register_function("f() {} fn g", || ()), "cannot name");
    Ok(())
}

fn host_functions_that_come_back(device: &str) -> Outcome {
    type Handles = OnceLock<(Engine, gk::Module, Array<i64>)>;
    let (engine, handles) = (engine(device), Arc::new(Handles::new()));
    let weak = Arc::downgrade(&handles);
    engine.register_function("back", move |how: i64| {
        let handles = weak.upgrade().unwrap();
        let (engine, module, array) = handles.get().unwrap();
        match how {
            0 => engine.eval::<i64>("1"),
            1 => array.to_vec().map(|all| all[0]),
            _ => module.call("again", (how - 1,)),
        }
    })?;
    let module = engine.compile("fn again(n: i64) -> i64 { back(n) } fn holding(a: &mut [i64]) -> i64 { back(1) }")?;
    let mut array = engine.array(&[7i64])?;
    handles.set((engine.clone(), module.clone(), array.clone())).unwrap();
    assert_eq!((module.call::<i64>("again", (0,))?, engine.eval::<i64>("back(5)")?), (1, 7));
    fails(engine.eval::<i64>("back(0)"), "may not wait");
    fails(engine.eval::<i64>("back(1000)"), "nest more than 64 deep");
    if device != "cuda" {
        fails(module.call::<i64>("holding", (&mut array,)), "in use");
    }
    Ok(())
}

fn callbacks_that_panic_or_come_back(device: &str) -> Outcome {
    let handle = Arc::new(OnceLock::<Engine>::new());
    let weak = Arc::downgrade(&handle);
    let print = move |line: &str| match line {
        "1" => std::panic::resume_unwind(Box::new(0)),
        _ => weak.upgrade().unwrap().get().unwrap().eval::<()>("1").map_err(std::io::Error::other),
    };
    let engine = builder(device).on_print(print).build()?;
    handle.set(engine.clone()).unwrap();
    let kernel = engine.compile("kernel say(x: i64) for i in 0..1 { print(x); }")?.kernel("say")?;
    fails(kernel.launch((1,)).and_then(|()| engine.synchronize()), "panicked");
    fails(kernel.launch((2,)).and_then(|()| engine.synchronize()), "cannot run gk code");
    assert_eq!(engine.eval::<i64>("1 + 2")?, 3);
    Ok(())
}
