//! What a tool or a binding needs: reflection, arguments made at run time, foreign memory and errors as data.

use crate::{Outcome, SAXPY, builder, engine, fails};
use gk::{Argument, DeclarationKind, Descriptor, Dynamic, ErrorKind, Memory, Plain, Shaped, Source};
use std::sync::Arc;

crate::cases![
    a_module_lists_its_items,
    arguments_are_named_defaulted_and_nested,
    functions_and_generics_are_given,
    foreign_memory_lives_as_long_as_its_views,
    errors_and_warnings_are_data,
    devices_and_threads_are_limited,
    an_image_is_pixels,
    over_aligned_structs_are_copied,
    #[cfg(feature = "glam")]
    glam_vectors_are_fixed_arrays,
];

fn a_module_lists_its_items(device: &str) -> Outcome {
    let source = "use \"a/../units.gk\";
        /// A point.
        struct P<T> {
            /// Across.
            x: T, y: T }
        enum E { A, B(u8) }
        fn f(const n: i64, a: &[[f32; 2]; _, _], b: &mut u8) -> (u8, u8) { (b, b) }";
    let imports = |path: &std::path::Path| Ok(format!("const PATH = {path:?}; fn _hidden() {{}}"));
    let module = builder(device).imports(imports).build()?.check(&Source::new("in/main.gk", source))?.module();
    let all = module.declarations();
    let [point, choice, function, constant] = &all[..] else { panic!("{all:?}") };
    assert_eq!((&point.doc[..], &point.generics[..], point.location.line), ("A point.", &["T".into()][..], 3));
    assert_eq!(Vec::from_iter(point.members.iter().map(|field| &field.doc[..])), ["Across.", ""]);
    assert_eq!((&choice.members[1].name[..], &choice.members[1].fields[0].ty[..]), ("B", "u8"));
    let facts = function.members.iter().map(|it| (it.is_const, it.is_mut, it.rank, it.element.clone().unwrap()));
    let expected = [
        (true, false, None, i64::descriptor()?),
        (false, false, Some(2), <[f32; 2]>::descriptor()?),
        (false, true, None, u8::descriptor()?),
    ];
    assert_eq!((facts.collect::<Vec<_>>(), function.result.as_deref()), (expected.into(), Some("(u8, u8)")));
    assert_eq!((constant.kind, module.constant::<String>("PATH")?), (DeclarationKind::Constant, "in/units.gk".into()));
    Ok(())
}

fn arguments_are_named_defaulted_and_nested(device: &str) -> Outcome {
    let engine = engine(device);
    let module = engine.compile(
        "struct Layer { weights: Array<f32>, bias: f32 }
         fn run(layers: Vec<Layer>, by: [f32; 2] = [1.0, 1.0], skip: Option<i64> = None) -> (Array<f32>, Array<f32>) {
             let layer = layers[skip.unwrap_or(0)];
             (layer.weights * by.x, layer.weights + layer.bias)
         }",
    )?;
    let weights = engine.array(&[1f32, 2.0])?;
    let layers = || -> Result<Argument, gk::Error> {
        let first = Argument::tuple([Argument::new(&weights)?, Argument::float(0.5)]);
        Ok(Argument::list([
            first,
            Argument::fields([("bias", Argument::integer(7)), ("weights", Argument::new(&weights)?)]),
        ]))
    };
    assert_eq!(module.call::<(Vec<f32>, Vec<f32>)>("run", (layers()?,))?, (vec![1.0, 2.0], vec![1.5, 2.5]));
    let by = Argument::list([Argument::float(0.1), Argument::integer(0)]);
    let args = vec![Argument::integer(1).named("skip"), by.named("by"), layers()?.named("layers")];
    let Dynamic::Tuple(parts) = module.function("run")?.call(args)? else { panic!() };
    let [Dynamic::Array(scaled), Dynamic::Array(shifted)] = &parts[..] else { panic!() };
    assert_eq!((scaled.cast::<f32>()?.to_vec()?, shifted.cast::<f32>()?.to_vec()?), (vec![0.1, 0.2], vec![8.0, 9.0]));
    let deep = (0..1000).fold(Argument::none(), |inner, _| Argument::tuple([inner]));
    fails(module.call::<()>("run", (deep,)), "`layers` of `run`");
    Ok(())
}

fn functions_and_generics_are_given(device: &str) -> Outcome {
    let engine = engine(device);
    let module = engine.compile("kernel fill<T>(a: &mut [T; n], f: fn(i64) -> T) for i in 0..n { a[i] = f(i); }")?;
    let times = engine.compile("fn times<const N, T>(i: i64) -> T { (N * i) as T }")?.function("times")?;
    let mut data = [0u8; 3];
    for factor in [2, 5] {
        module.kernel("fill")?.launch((&mut data, &times.with_generics(&[&factor.to_string()])))?;
        assert_eq!(data, [0, factor, 2 * factor]);
    }
    assert_eq!(times.with_generics(&["3", "f32"]).call::<f32>((2,))?, 6.0);
    fails(times.with_generics(&["3", "nothing"]).call::<()>((2,)), "`nothing`");
    let other = crate::engine(device).compile("fn one(i: i64) -> u8 { 1 }")?.function("one")?;
    fails(module.call::<()>("fill", (&mut data, &other)), "another engine");
    Ok(())
}

fn foreign_memory_lives_as_long_as_its_views(device: &str) -> Outcome {
    let (engine, owner) = (engine(device), Arc::new(()));
    let module = engine.compile(&format!("{SAXPY} fn tail(a: Array<f32>) -> Array<f32> {{ a[1..] }}"))?;
    let own = engine.array(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    // SAFETY: there is no stream.
    let loan = Arc::new(unsafe { own.lend(None)? });
    let view = |first: usize, strides: &[isize], writable: bool| {
        let mut memory: Memory = loan.memory();
        (memory.shape, memory.strides, memory.writable) = (&[3], Some(strides), writable);
        memory.address += 4 * first;
        // SAFETY: these are elements of the loan, which the array holds.
        unsafe { engine.foreign_array(memory, (loan.clone(), owner.clone())) }
    };
    let saxpy = module.function("saxpy")?;
    saxpy.call::<()>((10, &view(4, &[-8], false)?, &mut view(1, &[8], true)?))?;
    assert_eq!(own.to_vec()?, [1.0, 52.0, 3.0, 34.0, 5.0, 16.0]);
    fails(saxpy.call::<()>((1, &view(0, &[4], false)?, &mut view(2, &[4], true)?)), "overlaps");
    fails(saxpy.call::<()>((1, &own.slice(0, ..3)?, &mut view(2, &[4], true)?)), "overlaps");
    fails(saxpy.call::<()>((1, &view(0, &[4], false)?, &mut view(3, &[4], false)?)), "read-only");
    let tail: gk::Array<f32> = module.call("tail", (&view(0, &[8], false)?,))?;
    assert_eq!((tail.to_vec()?, tail.is_writable(), Arc::strong_count(&owner)), (vec![3.0, 5.0], false, 2));
    drop(tail);
    assert_eq!(Arc::strong_count(&owner), 1);
    let elsewhere = own.to(if device == "cpu" { "debug" } else { "cpu" })?;
    assert_eq!(module.function("tail")?.call::<gk::Array<f32>>((&elsewhere,))?.device(), elsewhere.device());
    fails(saxpy.call::<()>((1, &elsewhere, &mut own.clone())), "`y` of `saxpy`: it is on");
    Ok(())
}

fn errors_and_warnings_are_data(device: &str) -> Outcome {
    let source = "fn at(a: &[u8]) -> u8 { let spare = 1; a[9] }\nfn f(p: P) -> u8 {\n at([p.x]) }";
    let types = [Descriptor::record("P", &[("x", u8::descriptor()?)])?];
    let engine = engine(device);
    let module = engine.check(&Source::new("mine.gk", source).with_types(types))?.module();
    let [warning] = &module.warnings()[..] else { panic!() };
    assert_eq!(
        (warning.kind, warning.location.as_ref().unwrap().to_string()),
        (ErrorKind::Warning, "mine.gk:1:29".into())
    );
    let error = module.call::<u8>("f", ((1,),)).unwrap_err();
    let [fault] = error.reports() else { panic!() };
    assert_eq!((fault.kind, fault.location.as_ref().unwrap().end_column), (ErrorKind::Fault, 44));
    assert_eq!(Vec::from_iter(fault.calls.iter().map(ToString::to_string)), ["mine.gk:3:2"]);
    assert!(!fault.message.contains('\n') && error.to_string().contains(&fault.message));
    fails(engine.compile(source), "cannot find");
    Ok(())
}

fn devices_and_threads_are_limited(device: &str) -> Outcome {
    let only = gk::Engine::builder().device("auto").allowed_devices(&[device]).threads(3).build()?;
    assert!(only.device()?.starts_with(device));
    assert_eq!(only.eval::<f32>("sum(ones::<f32>(1 << 16))")?, 65536.0);
    let other = if device == "cpu" { "debug" } else { "cpu" };
    fails(only.eval::<()>(&format!("on device({other:?}) {{}}")), "not allowed");
    fails(builder(other).allowed_devices(&[device]).build(), "not allowed");
    Ok(())
}

fn an_image_is_pixels(device: &str) -> Outcome {
    let module = engine(device).compile(
        "struct Rgb { r: u8, g: u8, b: u8 }
         kernel green(a: &mut [Rgb; h, w]) for y in 0..h, x in 0..w { a[y, x].g = a[y, x].r + a[y, x].b; }
         fn corner(a: &[[u8; 3]; h, w]) -> Rgb { let p = a[h - 1, w - 1]; Rgb(p.x, p.y, p.z) }",
    )?;
    let mut picture = image::RgbImage::from_fn(4, 2, |x, y| image::Rgb([x as u8, 0, 10 * y as u8]));
    module.call::<()>("green", (Shaped(&mut *picture, [2, 4, 3]),))?;
    assert_eq!(picture[(2, 1)], image::Rgb([2, 12, 10]));
    assert_eq!(module.call::<[u8; 3]>("corner", (Shaped(picture.as_raw(), [2, 4, 3]),))?, [3, 13, 10]);
    fails(module.call::<()>("corner", (Shaped(picture.as_raw(), [2, 3, 4]),)), "3 parts");
    Ok(())
}

fn over_aligned_structs_are_copied(device: &str) -> Outcome {
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(C, align(16))]
    struct Point {
        x: f32,
        y: f32,
        z: f32,
    }
    gk::record!(Point { x, y, z });
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(C)]
    struct Edge {
        lit: bool,
        ends: [Point; 2],
    }
    gk::record!(Edge { lit, ends });

    let engine = engine(device);
    engine.register::<Edge>()?;
    let module = engine.compile(
        "kernel turn(all: &mut [Edge; n]) for i in 0..n { all[i] = Edge(true, [all[i].ends[1], all[i].ends[0]]); }
         fn raise(p: &mut [f32; 3], q: &mut Point) -> [f32; 3] { q.z += p[0]; [q.z; 3] }",
    )?;
    let (mut a, b) = (Point { x: 1.0, y: 2.0, z: 3.0 }, Point { x: 4.0, y: 5.0, z: 6.0 });
    let mut edges = vec![Edge { lit: false, ends: [a, b] }; 3];
    module.call::<()>("turn", (&mut edges[1..],))?;
    assert_eq!((edges[0].lit, edges[2]), (false, Edge { lit: true, ends: [b, a] }));
    assert_eq!(engine.array(&edges)?.to_vec()?, edges);
    assert_eq!(module.call::<Point>("raise", (&mut [4f32; 3], &mut a))?, Point { x: 7.0, y: 7.0, z: 7.0 });
    assert_eq!(a.z, 7.0);
    Ok(())
}

#[cfg(feature = "glam")]
fn glam_vectors_are_fixed_arrays(device: &str) -> Outcome {
    use glam::{Mat3, Vec3, Vec3A, Vec4};
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Body {
        at: Vec3,
        spin: Vec4,
    }
    gk::record!(Body { at, spin });

    let engine = engine(device);
    engine.register::<Body>()?;
    let module = engine.compile(
        "kernel apply(m: [f32; 3, 3], p: &mut [[f32; 3]; n]) for i in 0..n { p[i] = m[0] * p[i].x + m[1] * p[i].y + m[2] * p[i].z; }
         fn spin(all: &[Body]) -> [f32; 4] { all[1].spin * all[1].at.z }",
    )?;
    let matrix = Mat3::from_cols_array(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]);
    let (mut packed, mut padded) = (vec![Vec3::X, Vec3::ONE], vec![Vec3A::X, Vec3A::ONE]);
    module.call::<()>("apply", (matrix, &mut packed))?;
    module.call::<()>("apply", (matrix, &mut padded))?;
    assert_eq!((packed[1], padded[1]), (matrix * Vec3::ONE, matrix * Vec3A::ONE));
    let bodies = vec![Body { at: Vec3::splat(2.0), spin: Vec4::W }; 2];
    assert_eq!(module.call::<Vec4>("spin", (&bodies,))?, 2.0 * Vec4::W);
    Ok(())
}
