//! The errors that only a Rust program can provoke.

use gk::{Argument, Array, Data, Descriptor, Engine, Error, Memory, Plain, Shaped, SharedSize, Value};
use std::sync::{Arc, OnceLock};

#[derive(Clone, Copy)]
#[repr(C)]
struct Swapped {
    first: u8,
    second: u32,
}
gk::record!(Swapped { second, first });

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Aligned {
    only: u32,
}
gk::record!(Aligned { only });

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Packed {
    only: u32,
}
gk::record!(Packed { only });

#[derive(Clone, Copy)]
#[repr(u8)]
enum Numbered {
    Only = 1,
}
gk::enumeration!(Numbered { Only });

/// A `match` that covers every value only because `holes + 1` pigeons cannot have a hole each.
fn pigeonholes(holes: usize) -> String {
    let arm = |cell: &dyn Fn(usize, usize) -> &'static str| {
        let cells = (0..=holes).flat_map(|pigeon| (0..holes).map(move |hole| cell(pigeon, hole)));
        format!("[{}] => 0,\n", cells.collect::<Vec<_>>().join(", "))
    };
    let mut arms = String::new();
    for one in 0..=holes {
        arms += &arm(&|pigeon, _| if pigeon == one { "false" } else { "_" });
        for (other, shared) in (0..one).flat_map(|other| (0..holes).map(move |hole| (other, hole))) {
            arms += &arm(&|pigeon, hole| if hole == shared && [one, other].contains(&pigeon) { "true" } else { "_" });
        }
    }
    format!("print(match [true; {}] {{\n{arms}}});", holes * (holes + 1))
}

fn on_cpu() -> gk::Builder {
    Engine::builder().device("cpu")
}

fn record(name: &str, field: &str) -> Result<Descriptor, Error> {
    Descriptor::record(name, &[(field, f32::descriptor()?)])
}

fn describing(name: &str) -> Option<Result<(), Error>> {
    let (byte, point) = (u8::descriptor().unwrap(), record("Point", "x").unwrap());
    let value = point.value((1.0,)).unwrap();
    Some(match name {
        "bad_name" => record("Point", "for").map(drop),
        "too_large" => byte.repeated(1 << 30).map(drop),
        "no_bytes" => byte.repeated(0).map(drop),
        "too_deep" => (0..100).try_fold(byte, |inner, _| inner.repeated(1)).map(drop),
        "no_such_scalar" => Descriptor::scalar("float").map(drop),
        "two_fields" => Descriptor::record("Point", &[("x", byte.clone()), ("x", byte)]).map(drop),
        "offset" => Swapped::descriptor().map(drop),
        "enum_layout" => Numbered::descriptor().map(drop),
        "size" => Packed::descriptor().map(drop),
        "no_such_variant" => point.value(Data::variant("Round", (1,))).map(drop),
        "byte_count" => point.value_of_bytes(&[0]).map(drop),
        "inexact" => point.value((0.1,)).map(drop),
        "element_count" => byte.repeated(3).unwrap().value([1, 2]).map(drop),
        "missing_field" => point.value(Vec::<Data>::new()).map(drop),
        "field_twice" => point.value(Data::named([("x", 1), ("x", 2)])).map(drop),
        "no_such_field" => value.field("y").map(drop),
        "no_such_part" => value.part(1).map(drop),
        "no_field_after" => value.descriptor().value((1, 2)).map(drop),
        "several" => byte.value((1, 2)).map(drop),
        _ => return None,
    })
}

fn registering(name: &str, engine: &Engine, source: &str) -> Option<Result<(), Error>> {
    let register = |name: &str, field: &str| engine.register_descriptor(&record(name, field)?);
    Some(match name {
        "not_a_struct" => engine.register::<f32>(),
        "generic" => engine.eval::<Value>(source).and_then(|value| engine.register_descriptor(&value.descriptor())),
        "built_in_name" => register("Array", "x"),
        "private_name" => engine.register_function("_hidden", || ()),
        "name_taken" => (0..2).try_for_each(|_| engine.register_function("twice", || ())),
        "unlike_namesake" => register("Point", "x").and_then(|()| register("Point", "y")),
        _ => return None,
    })
}

fn as_a_tool(name: &str, engine: &Engine, source: &str) -> Option<Result<(), Error>> {
    let (element, module) = (f32::descriptor().unwrap(), || engine.compile(source));
    let foreign = |address: usize, strides: &[isize]| {
        let mut memory = Memory::new(address, &element, &[2]);
        memory.strides = Some(strides);
        // SAFETY: each of these is refused.
        unsafe { engine.foreign_array(memory, ()) }.map(drop)
    };
    let call = |arg: Argument| module()?.function("f")?.call((arg,));
    let matrix = engine.zeros::<f32>(&[2, 2]).unwrap();
    Some(match name {
        "stride_count" => foreign(64, &[]),
        "outside_memory" => foreign(0, &[4]),
        "misaligned" => foreign(64, &[5]),
        "over_aligned" => engine.world().and_then(|team| team.region::<Aligned>(1)).map(drop),
        "threads" => on_cpu().threads(0).build().map(drop),
        "forbidden_device" => on_cpu().allowed_devices(&["debug"]).build().map(drop),
        "no_such_constant" => module().and_then(|module| module.constant("f")),
        "not_generics" => module().and_then(|module| module.function("f")?.with_generics(&["u8>() + g::<u8"]).call(())),
        "refused" => call(Argument::refused("the binding cannot take this", None)),
        "list_as_array" => call(Argument::list([])),
        "matrix" => Argument::new(&matrix).and_then(call),
        "columns" => {
            engine.eval::<Array<f32>>("permute(zeros::<f32>([2, 2]), [1, 0])").and_then(|it| call(Argument::new(&it)?))
        }
        "pair_and_number" => call(Argument::tuple([Argument::new(&mut matrix.clone()).ok()?, Argument::integer(1)])),
        "two_devices" => matrix.to("debug").and_then(|other| call(Argument::new((&matrix, &other))?)),
        _ => return None,
    })
}

pub fn provoke(name: &str, source: &str) -> Result<(), Error> {
    let engine = on_cpu().build()?;
    if let Some(outcome) =
        describing(name).or_else(|| registering(name, &engine, source)).or_else(|| as_a_tool(name, &engine, source))
    {
        return outcome;
    }
    let (same, mut array) = (engine.clone(), engine.array(&[1f32, 2.0])?);
    let run = || engine.eval::<()>(source);
    match name {
        "run" => run(),
        "cancel" => engine.register_function("cancel", move || same.cancel()).and_then(|()| run()),
        "host_function" => engine.register_function("seen", || 1i64).and_then(|()| run()),
        "without_files" => on_cpu().files(false).build()?.eval(source),
        "mixed_elements" => engine.array(&[Value::new(1u8)?, Value::new(1f32)?]).map(drop),
        "no_elements" => engine.array::<Value>(&[]).map(drop),
        "rank" => engine.zeros::<f32>(&[]).map(drop),
        "fill" => array.copy_from(&[1.0]),
        "axis" => array.slice(1, ..).map(drop),
        "slice" => array.slice(0, 1..3).map(drop),
        "not_shapeable" => engine.set("x", Shaped(1f32, [1])),
        "shape_count" => engine.set("x", Shaped(&[1f32; 4][..], [3])),
        "other_engine" => on_cpu().build()?.set("x", &array),
        "not_one_value" => engine.compile(source)?.call("f", (&mut array,)),
        "written_list" => engine.compile(source)?.call("f", (vec![1i64],)),
        "pigeonholes" => engine.eval(&pigeonholes(9)),
        "download" => engine.stream(|stream| stream.download::<f32>(1f32, &mut [])?.wait()),
        "set_shared" => engine.set("x", SharedSize([4])),
        "take_array" => engine.eval::<Array<f32>>(source).map(drop),
        "eval_inside" => engine.register_function("inner", move || same.eval::<()>("")).and_then(|()| run()),
        "panic" => engine
            .register_function("inner", || -> i64 { std::panic::resume_unwind(Box::new("lost")) })
            .and_then(|()| run()),
        "fail" => engine.register_function("parse", |text: String| text.parse::<i64>()).and_then(|()| run()),
        "cannot_print" => on_cpu().on_print(|_| Err(std::io::ErrorKind::StorageFull.into())).build()?.eval(source),
        "pin" => engine.pinned::<f64>(usize::MAX).map(drop),
        "run_in_listener" => {
            let print = move |_: &str| same.eval::<()>("").map_err(std::io::Error::other);
            on_cpu().on_print(print).build()?.eval(source)
        }
        "nest" => {
            let (module, innermost) = <(Arc<OnceLock<gk::Module>>, Arc<OnceLock<Error>>)>::default();
            let (callee, first) = (module.clone(), innermost.clone());
            let inner = move || drop(callee.get().unwrap().call::<()>("f", ()).map_err(|error| first.set(error)));
            engine.register_function("inner", inner)?;
            module.get_or_init(|| engine.compile(source).unwrap()).call::<()>("f", ())?;
            innermost.get().cloned().map_or(Ok(()), Err)
        }
        "from_numpy" => Descriptor::from_numpy("Row", source).map(drop),
        "sum_of_bools" => engine.world()?.all_sum(&[true]).map(drop),
        "fetch_add_of_bool" => engine.world()?.region::<bool>(1)?.fetch_add(0, 0, true).map(drop),
        other => super::checker::provoke(&engine, other, source),
    }
}
