//! Each kind of parameter and result.

use crate::{Outcome, Particle, SAXPY, Tagged, engine, fails};
use gk::{Array, Data, Descriptor, ErrorKind, Plain, Shaped, SharedSize, Value, bf16, f16};

crate::cases!(
    plain_values,
    borrowed_values,
    host_slices,
    slices_of_any_rank,
    padding_and_bools,
    large_copies,
    device_arrays,
    a_launch_does_what_a_call_does,
    bundles,
    shared_memory,
    const_parameters,
    generics_and_overloads,
    run_time_types,
    results,
    errors_name_the_parameter,
    what_is_lent_for_reading_is_never_written,
    lent_memory_does_not_escape,
    arrays_of_other_engines_and_bad_shapes,
);

const PARTICLE: Particle = Particle { pos: [1.0, 2.0, 3.0], mass: 4.0 };

fn plain_values(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register::<Particle>()?;
    let module = engine.compile(
        "kernel k(a: i8, b: u64, c: f16, d: bf16, e: bool, v: [i32; 2], p: Particle, t: (u8, f64), out: &mut [f64; 8])
         for i in 0..1 {
             out[0] = a as f64; out[1] = b as f64; out[2] = c as f64; out[3] = d as f64;
             out[4] = e as f64; out[5] = v[1] as f64; out[6] = p.pos[2] as f64; out[7] = t.0 as f64 + t.1;
         }",
    )?;
    let (kernel, mut out, halves) = (module.kernel("k")?, [0f64; 8], (f16::from_f32(0.5), bf16::from_f32(-2.0)));
    kernel.launch((-3i8, 1u64 << 40, halves.0, halves.1, true, [5, 6], PARTICLE, (1u8, 0.25), &mut out))?;
    assert_eq!(out, [-3.0, 1099511627776.0, 0.5, -2.0, 1.0, 6.0, 3.0, 1.25]);
    kernel.launch((7, 8usize, 1.5, 2, &false, &[0, 9], ([0f32; 3], 1), (2, 3), &mut out))?;
    assert_eq!(out, [7.0, 8.0, 1.5, 2.0, 0.0, 9.0, 0.0, 5.0]);
    Ok(())
}

fn borrowed_values(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register::<Particle>()?;
    let module = engine.compile(
        "kernel k(table: &Table, count: &mut i64, p: &mut Particle) for i in 0..1000 {
             atomic_add(&mut count, table[i] as i64);
             if i == 0 { p.mass *= 2.0; }
         }
         type Table = [u16; 1000];
         fn grow(p: &mut Particle) { p.pos[0] += 1.0; }",
    )?;
    let (kernel, table, mut count, mut particle) = (module.kernel("k")?, [3u16; 1000], 5i64, PARTICLE);
    kernel.launch((&table, &mut count, &mut particle))?;
    module.call::<()>("grow", (&mut particle,))?;
    assert_eq!((count, particle), (3005, Particle { pos: [2.0, 2.0, 3.0], mass: 8.0 }));
    let counts = engine.array(&[1i64, 2])?;
    kernel.launch((table, &mut counts.slice(0, 1..)?, &mut particle))?;
    assert_eq!(counts.to_vec()?, [1, 3002]);
    fails(kernel.launch((&table, &mut counts.clone(), &mut particle)), "`count`");
    Ok(())
}

fn host_slices(device: &str) -> Outcome {
    let saxpy = engine(device).compile(SAXPY)?.kernel("saxpy")?;
    let x: Vec<f32> = (0..80).map(|i| i as f32).collect();
    for (start, len) in [(0, 0), (1, 1), (3, 7), (0, 64), (5, 70)] {
        let mut y = vec![1f32; 80];
        saxpy.launch((2f32, &x[..len], &mut y[start..start + len]))?;
        let expected = |i: usize| if (start..start + len).contains(&i) { 1.0 + 2.0 * x[i - start] } else { 1.0 };
        assert_eq!(y, (0..80).map(expected).collect::<Vec<_>>());
    }
    let mut y = vec![0f32; 2];
    saxpy.launch((1f32, &vec![1f32, 2.0], &mut y))?;
    saxpy.launch((1f32, [10f32, 20.0], &mut y))?;
    assert_eq!(y, [11.0, 22.0]);
    Ok(())
}

fn slices_of_any_rank(device: &str) -> Outcome {
    let engine = engine(device);
    let module = engine.compile(
        "kernel flip(a: &[i32; m, n], b: &mut [i32; n, m]) for i in 0..m, j in 0..n { b[j, i] = a[i, j]; }
         kernel number(a: &mut [i32; ..]) for i in 0..len(a) { a[i] = i as i32; }
         fn extents(a: &[u8; _, _, _, _, _, _]) -> [i64; 6] { shape(a) }",
    )?;
    let (flip, rows, mut flat, mut nested) = (module.kernel("flip")?, [[1, 2, 3], [4, 5, 6]], [0; 6], [[0; 2]; 3]);
    flip.launch((&rows[..], Shaped(&mut flat, [3, 2])))?;
    flip.launch((&engine.array(&rows)?, &mut nested))?;
    assert_eq!((flat, nested), ([1, 4, 2, 5, 3, 6], [[1, 4], [2, 5], [3, 6]]));
    module.kernel("number")?.launch((&mut nested,))?;
    assert_eq!(nested, [[0, 1], [2, 3], [4, 5]]);
    assert_eq!(module.call::<[i64; 6]>("extents", (Shaped(&[0u8; 12][..], [1, 2, 1, 3, 2, 1]),))?, [1, 2, 1, 3, 2, 1]);
    Ok(())
}

fn padding_and_bools(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register::<Tagged>()?;
    let module = engine.compile(
        "kernel toggle(a: &mut [Tagged; n]) for i in 0..n { a[i].lit = !a[i].lit; a[i].id += 1; }
         fn junk() -> Array<bool> { full(256, 7u8); empty::<bool>(256) }
         fn spoil(flags: &mut [bool; 256]) { flags[..] = junk(); }",
    )?;
    let one = Tagged { lit: true, weight: 0.5, inner: PARTICLE, id: 1 };
    let (mut host, mut array) = ([one; 3], engine.array(&[one; 3])?);
    module.kernel("toggle")?.launch((&mut host[..],))?;
    module.kernel("toggle")?.launch((&mut array,))?;
    assert_eq!((host, array.to_vec()?), ([Tagged { lit: false, id: 2, ..one }; 3], host.to_vec()));
    let mut flags = vec![false; 256];
    module.call::<()>("spoil", (&mut flags,))?;
    for flags in [flags, module.call("junk", ())?] {
        // SAFETY: a `bool` is one initialised byte.
        assert!(unsafe { std::slice::from_raw_parts(flags.as_ptr().cast::<u8>(), 256) }.iter().all(|byte| *byte <= 1));
    }
    Ok(())
}

/// On a GPU these pass through pinned chunks, and end in part of one.
fn large_copies(device: &str) -> Outcome {
    let (engine, len) = (engine(device), if device == "cuda" { 25_000_003 } else { 10_003 });
    let kernel =
        engine.compile("kernel k(a: &[u32; n], b: &mut [u32; n]) for i in 0..n { b[i] += a[i]; }")?.kernel("k")?;
    let (a, mut b): (Vec<u32>, Vec<u32>) = ((0..len).collect(), (0..len).map(|i| 2 * i + 1).collect());
    kernel.launch((&a, &mut b))?;
    assert!(b.iter().copied().eq((0..len).map(|i| 3 * i + 1)));
    assert!(engine.array(&a)?.to_vec()? == a);
    Ok(())
}

fn device_arrays(device: &str) -> Outcome {
    let engine = engine(device);
    let saxpy = engine.compile(SAXPY)?.kernel("saxpy")?;
    let whole = engine.array(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    saxpy.launch((10f32, &whole.slice(0, ..3)?, &mut whole.slice(0, 3..)?))?;
    assert_eq!(whole.to_vec()?, [1.0, 2.0, 3.0, 14.0, 25.0, 36.0]);
    whole.reshape(&[2, 3])?.slice(1, 1..=1)?.copy_from(&[-1.0, -2.0])?;
    assert_eq!(whole.to_vec()?, [1.0, -1.0, 3.0, 14.0, -2.0, 36.0]);
    fails(saxpy.launch((1f32, &whole.slice(0, ..3)?, &mut whole.slice(0, 2..5)?)), "overlaps `x`");
    drop((engine, saxpy));
    assert_eq!(std::thread::spawn(move || whole.to_vec()).join().unwrap()?.len(), 6);
    Ok(())
}

/// `launch` takes a shorter way than `call` for scalars and arrays.
fn a_launch_does_what_a_call_does(device: &str) -> Outcome {
    let engine = engine(device);
    let headers = [
        "k: i32, a: &[i32; n], b: &mut [i32; n]) for i in 0..n",
        "const k: u8, a: &[i32; n + 1], b: &mut [i32; n]) for i in k as i64..n",
        "k: i64, a: &[i32; 2 * n], b: &mut [i32; n]) for i in 0..=n - 1 step k",
        "k: i64, const a: &[i32; n], b: &mut [i32]) for i in 0..n / k",
        "k: i64, a: &[i32; ..], b: &mut [i32; n]) for i in 0..min(n, len(a) - k)",
        "k: i64, a: &[i32], b: &mut [i32; n]) for i in 0..a[3] as i64",
    ];
    let mut faults = 0;
    for header in headers {
        let module = engine.compile(&format!("kernel own({header} {{ b[i] = a[i] + k as i32; }}"))?;
        let kernel = module.kernel("own")?;
        for (k, read, written) in [0i64, 2, -1].into_iter().flat_map(|k| {
            [(0..4, 8..12), (0..5, 8..12), (0..8, 8..12), (0..4, 3..7), (0..0, 8..8)].map(|(a, b)| (k, a, b))
        }) {
            let run = |is_call: bool| {
                let all = engine.array(&(0..12).collect::<Vec<i32>>())?;
                let (a, mut b) = (all.slice(0, read.clone())?, all.slice(0, written.clone())?);
                match is_call {
                    true => module.call("own", (k, &a, &mut b))?,
                    false => kernel.launch((k, &a, &mut b)).and_then(|()| engine.synchronize())?,
                }
                all.to_vec()
            };
            let [called, launched] = [true, false].map(|is_call| run(is_call).map_err(|error| error.to_string()));
            assert_eq!(launched, called, "{header} with {k}, {read:?} and {written:?}");
            faults += usize::from(called.is_err());
        }
    }
    assert!((20..70).contains(&faults), "{faults} of 90 fail");
    Ok(())
}

fn bundles(device: &str) -> Outcome {
    let engine = engine(device);
    let module = engine.compile(
        "struct Sparse { scale: f32, at: Array<i32>, values: Array<f32> }
         kernel spread(s: &Sparse, out: &mut [f32]) for i in 0..len(s.at) { out[s.at[i]] = s.scale * s.values[i]; }
         kernel clear(s: &mut Sparse) for i in 0..1 { s.values[i] = 0.0; }
         fn bump(a: &mut Array<f32>) { a[0] += 1.0; }
         fn make() -> Sparse { Sparse(2.0, array([2i32, 0]), array([1f32, 3.0])) }",
    )?;
    let (scale, mut at, values): (f32, Array<i32>, Array<f32>) = module.call("make", ())?;
    let (mut out, mut own) = ([0f32; 3], [5f32, 6.0]);
    module.kernel("spread")?.launch(((scale, &at, &values), &mut out))?;
    module.kernel("clear")?.launch(((scale, &mut at, &mut own),))?;
    module.call::<()>("bump", (&mut own,))?;
    module.call::<()>("bump", (&mut values.slice(0, 1..)?,))?;
    assert_eq!((out, own, values.to_vec()?), ([6.0, 0.0, 2.0], [1.0, 6.0], vec![1.0, 4.0]));
    fails(module.kernel("clear")?.launch(((scale, &mut at, &values),)), "the field `values`: it is written to");
    fails(module.kernel("spread")?.launch(((scale, &at), &mut out)), "the field `values` of `Sparse` is missing");
    Ok(())
}

fn shared_memory(device: &str) -> Outcome {
    let source = "kernel reverse(a: &mut [i32; n], s: &shared [i32; n]) blocks b in 0..1 threads t in 0..32 {
        for i in t..n step 32 { s[i] = a[i]; }
        barrier();
        for i in t..n step 32 { a[i] = s[n - 1 - i]; }
    }";
    let (kernel, mut a) = (engine(device).compile(source)?.kernel("reverse")?, (0..100).collect::<Vec<i32>>());
    kernel.launch((&mut a, SharedSize([100])))?;
    assert!(a.iter().copied().eq((0..100).rev()));
    fails(kernel.launch((&mut a, 100)), "`SharedSize`");
    fails(kernel.launch((&mut a, SharedSize([usize::MAX]))), "shape mismatch");
    Ok(())
}

fn const_parameters(device: &str) -> Outcome {
    let module = engine(device).compile(
        "kernel k(const n: i64, w: [f32; n], const a: &[f32; m], out: &mut f32) for i in 0..1 {
             out = sum(w) + m as f32;
         }
         fn ones(const n: i64) -> [u8; n] { [1; n] }",
    )?;
    let (kernel, mut out) = (module.kernel("k")?, 0f32);
    kernel.launch((2, [1f32, 2.0], &[0f32; 10][..], &mut out))?;
    assert_eq!(out, 13.0);
    kernel.launch((3, [1f32, 2.0, 4.0], &[0f32; 20][..], &mut out))?;
    assert_eq!(out, 27.0);
    fails(kernel.launch((4, [1f32, 2.0], &[0f32; 10][..], &mut out)), "takes `w` as `[f32; 4]`");
    assert_eq!(module.call::<[u8; 3]>("ones", (3,))?, [1; 3]);
    fails(module.call::<[u8; 3]>("ones", (2,)), "[u8; 2]");
    Ok(())
}

fn generics_and_overloads(device: &str) -> Outcome {
    let engine = engine(device);
    engine.register::<Particle>()?;
    let module = engine.compile(
        "kernel fill<T>(v: T, a: &mut [T; n]) for i in 0..n { a[i] = v; }
         fn what(x: i64) -> str { \"scalar\" }
         fn what(x: &[i64]) -> str { \"view\" }
         fn what<const N>(x: [i64; N]) -> str { format(\"{} fixed\", N) }
         fn nothing<T>() -> i64 { size_of::<T>() }",
    )?;
    let (fill, mut bytes, mut particles) = (module.kernel("fill")?, [0u8; 2], vec![Particle { mass: 0.0, ..PARTICLE }]);
    fill.launch((7, &mut bytes))?;
    fill.launch((PARTICLE, &mut particles))?;
    assert_eq!((bytes, particles), ([7; 2], vec![PARTICLE]));
    assert_eq!(module.call::<String>("what", (1,))?, "scalar");
    assert_eq!(module.call::<String>("what", (&[1i64][..],))?, "view");
    assert_eq!(module.call::<String>("what", ([1i64, 2],))?, "2 fixed");
    assert_eq!(module.call::<Vec<i32>>("sort", (&vec![3, 1, 2],))?, [1, 2, 3]);
    assert_eq!(module.call::<i32>("sum", (&vec![3, 1, 2],))?, 6);
    fails(module.call::<i64>("nothing", ()), "what `T` of `nothing` is");
    Ok(())
}

fn run_time_types(device: &str) -> Outcome {
    let engine = engine(device);
    let cell = Descriptor::record("Cell", &[("tag", u8::descriptor()?), ("p", Particle::descriptor()?)])?;
    engine.register_descriptor(&cell)?;
    let source = "kernel k(add: Cell, a: &mut [Cell; n], last: &mut Cell) for i in 0..n {
        a[i].p.mass += add.p.mass;
        if i == n - 1 { last = a[i]; }
    }";
    let (module, value) = (engine.compile(source)?, |tag: i32, mass: f64| cell.value((tag, ([1, 2, 3], mass))));
    assert_eq!(module.descriptor("Cell")?.numpy_dtype()?, cell.numpy_dtype()?);
    let (mut cells, mut last) = (engine.array(&[value(1, 1.0)?, value(2, 3.5)?])?, value(0, 0.0)?);
    module.kernel("k")?.launch((value(0, 0.5)?, &mut cells, &mut last))?;
    assert_eq!(cells.to_vec()?, [value(1, 1.5)?, cell.value(Data::from((2, Value::new(PARTICLE)?)))?]);
    assert_eq!(last.field("p")?.get::<Particle>()?, PARTICLE);
    assert_eq!(engine.zeros_of(&Particle::descriptor()?, &[2, 1])?.cast::<Particle>()?.to_vec()?[1].mass, 0.0);
    fails(cells.cast::<Particle>(), "`pos`");
    fails(engine.array(&[last, Value::new(1)?]), "element 1");
    Ok(())
}

fn results(device: &str) -> Outcome {
    let module = engine(device).compile(
        "struct Dot { pos: [f32; 3], mass: f32 }
         fn all(name: str) -> (Dot, str, Array<i64, 2>) {
             (Dot([1.0, 2.0, 3.0], 4.0), name, tabulate([2, 3], |i, j| i + j))
         }
         fn early() -> i64 { return 300; }",
    )?;
    let (dot, name, grid): (Particle, String, Array<i64>) = module.call("all", ("x",))?;
    assert_eq!((dot, &name[..], grid.shape(), grid.to_vec()?), (PARTICLE, "x", &[2, 3][..], vec![0, 1, 2, 1, 2, 3]));
    assert_eq!((module.call::<u16>("early", ())?, module.call::<Value>("early", ())?.to_string()), (300, "300".into()));
    fails(module.call::<u8>("early", ()), "300");
    fails(module.call::<Array<i64>>("early", ()), "expected an array");
    fails(module.call::<((), (), Vec<f64>)>("all", ("x",)), "expected `f64`, found `i64`");
    Ok(())
}

fn errors_name_the_parameter(device: &str) -> Outcome {
    let module = engine(device).compile(&format!(
        "{SAXPY}\nstruct Particle {{ pos: [f32; 3], mass: f64 }}\nfn weigh(p: Particle) {{}} fn apply(f: fn(i64)) {{}}"
    ))?;
    let (saxpy, x, mut y) = (module.kernel("saxpy")?, vec![1f32; 2], vec![0f32; 2]);
    let error = fails(saxpy.launch((2f32, &[1f64, 2.0], &mut y)), "`x` of `saxpy`: expected `f32`, found `f64`");
    assert_eq!((error.kind(), error.file(), error.line()), (ErrorKind::Refused, Some("<source>"), Some(1)));
    fails(saxpy.launch((2f32, &x, &x)), "`y` of `saxpy`: it is written to");
    fails(saxpy.launch((0.1, &x, &mut y)), "`a` of `saxpy`: `f32` cannot hold");
    fails(saxpy.launch((true, &x, &mut y)), "`a` of `saxpy`");
    fails(saxpy.launch((&x, &x, &mut y)), "`a` of `saxpy`");
    fails(saxpy.launch((2f32, 1f32, &mut y)), "`x` of `saxpy`");
    fails(saxpy.launch((2f32, Shaped(&x, [1, 2]), &mut y)), "rank 1");
    fails(saxpy.launch((2f32, &x[..1], &mut y)), "`y` has extent 2");
    fails(saxpy.launch((2f32, &x)), "takes 3 arguments, and this gives 2");
    assert_eq!(y, [0.0; 2]);
    fails(module.call::<()>("weigh", (PARTICLE,)), "the field `mass` is `f32`, and must be `f64`");
    fails(module.call::<()>("apply", (1,)), "cannot pass a function");
    fails(module.kernel("saxpi"), "did you mean `saxpy`");
    fails(module.kernel("weigh"), "no kernel");
    Ok(())
}

fn what_is_lent_for_reading_is_never_written(device: &str) -> Outcome {
    let engine = engine(device);
    let module = engine.compile(
        "fn poke(a: &[i32]) -> i64 { let mut b = flat(a); b[0] = 9; 1 }
         fn each(a: Array<i32>) { let mut b = a; for i in 0..100 { b[i % 2] = 9; } }
         fn fill(a: Array<i32>) { let mut b = reshape(a, [1, 2]); b += 1; }",
    )?;
    let (host, mut array) = (vec![1, 2], engine.array(&[1, 2])?);
    for name in ["poke", "each", "fill"] {
        fails(module.call::<()>(name, (&host,)), "lent for reading");
        fails(module.call::<()>(name, (&array,)), "lent for reading");
    }
    module.call::<()>("fill", (&mut array,))?;
    assert_eq!((host, array.to_vec()?), (vec![1, 2], vec![2, 3]));
    Ok(())
}

fn lent_memory_does_not_escape(device: &str) -> Outcome {
    let module = engine(device).compile("fn keep(a: Array<i32>) -> (Array<i32>, i64) { (a[1..], 0) }")?;
    let mut host = vec![1, 2, 3];
    let (kept, _): (Array<i32>, ()) = module.call("keep", (&mut host,))?;
    host.fill(0);
    drop(host);
    assert_eq!(kept.to_vec()?, [2, 3]);
    Ok(())
}

fn arrays_of_other_engines_and_bad_shapes(device: &str) -> Outcome {
    let (engine, other) = (engine(device), engine(device));
    let (saxpy, array) = (engine.compile(SAXPY)?.kernel("saxpy")?, other.array(&[1f32])?);
    fails(saxpy.launch((1f32, &array, &mut [0f32])), "another engine");
    fails(engine.zeros::<f32>(&[]), "1 to 6 axes");
    fails(engine.zeros::<f32>(&[1; 7]), "1 to 6 axes");
    fails(engine.zeros::<f32>(&[usize::MAX, 2]), "out of memory");
    fails(engine.pinned::<f32>(usize::MAX), "out of memory");
    fails(engine.array(&[[0u8; 0]]), "no bytes");
    fails(array.slice(1, ..), "no axis 1");
    fails(array.slice(0, ..=usize::MAX), "out of range");
    fails(array.reshape(&[2]), "cannot reshape");
    fails(saxpy.launch((1f32, Shaped(&[1f32][..], [usize::MAX, 2]), &mut [0f32])), "cannot give 1 elements");
    Ok(())
}
