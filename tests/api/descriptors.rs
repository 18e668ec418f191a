//! Descriptors and their values, and their layouts against NumPy's and NVRTC's.

use crate::{Outcome, Tagged, engine, fails, support, trial};
use gk::{Data, Descriptor, Plain};
use libtest_mimic::Trial;
use std::collections::HashMap;
use std::fmt::Write;

pub fn trials() -> Vec<Trial> {
    vec![
        trial("values_are_built_in_every_way".into(), true, values_are_built_in_every_way),
        trial("numbers_convert_only_exactly".into(), true, numbers_convert_only_exactly),
        trial("bad_types_name_the_field".into(), true, bad_types_name_the_field),
        trial("layouts_agree_with_numpy".into(), support::tries_numpy(), layouts_agree_with_numpy),
        trial(
            "layouts_agree_with_nvrtc".into(),
            support::is_required("nvrtc") || load_nvrtc(),
            layouts_agree_with_nvrtc,
        ),
    ]
}

fn values_are_built_in_every_way() -> Outcome {
    let tagged = Tagged::descriptor()?;
    let inner = || HashMap::from([("mass", Data::from(4)), ("pos", vec![1, 2, 3].into())]);
    let by_position = tagged.value((true, 0.5, ([1, 2, 3], 4), 7))?;
    let fields = || [("id", Data::from(7)), ("lit", true.into()), ("inner", inner().into()), ("weight", 0.5f32.into())];
    assert_eq!(tagged.value(Data::named(fields()))?, by_position);
    assert_eq!(by_position.get::<Tagged>()?.inner.pos, [1.0, 2.0, 3.0]);
    assert_eq!(by_position.field("inner")?.to_string(), "Particle { pos: [1.0, 2.0, 3.0], mass: 4.0 }");
    fails(tagged.value((true, 0.5, inner())), "the field `id` is missing");
    fails(tagged.value((true, 0.5, inner(), 7, 8)), "no field after `id`");
    fails(tagged.value((true, 0.5, ([1, 2], 4), 7)), "`Tagged.inner.pos`: expected 3 elements");
    fails(tagged.value((1, 0.5, inner(), 7)), "`Tagged.lit`");
    fails(tagged.value(Data::named(fields().into_iter().skip(1))), "the field `id` is missing");
    fails(tagged.value(Data::named(fields().into_iter().chain([("di", 1.into())]))), "no field `di`");
    fails(tagged.value(Data::named(fields().into_iter().chain([("id", 1.into())]))), "`id` is given twice");
    Ok(())
}

fn numbers_convert_only_exactly() -> Outcome {
    let holds = |ty: &str, data: Data| Descriptor::scalar(ty).unwrap().value(data).is_ok();
    let exact: [(_, Data); 6] = [
        ("u8", 255.into()),
        ("f32", (1 << 24).into()),
        ("i64", (-3.0).into()),
        ("f16", f64::NAN.into()),
        ("f32", f64::INFINITY.into()),
        ("u64", i64::MAX.into()),
    ];
    let lossy: [(_, Data); 9] = [
        ("u8", 256.into()),
        ("u64", (-1).into()),
        ("f32", ((1 << 24) + 1).into()),
        ("f64", i64::MAX.into()),
        ("i64", 0.5.into()),
        ("i64", 9223372036854775808.0.into()),
        ("i32", f32::NAN.into()),
        ("f32", 1e300.into()),
        ("f16", 70_000.into()),
    ];
    exact.into_iter().for_each(|(ty, data)| assert!(holds(ty, data.clone()), "{ty} {data:?}"));
    lossy.into_iter().for_each(|(ty, data)| assert!(!holds(ty, data.clone()), "{ty} {data:?}"));
    Ok(())
}

fn bad_types_name_the_field() -> Outcome {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Packed {
        a: u8,
        b: u32,
    }
    gk::record!(Packed { a, b });
    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Shuffled {
        a: u32,
        b: u32,
    }
    gk::record!(Shuffled { b, a });
    #[derive(Clone, Copy)]
    #[repr(C, align(16))]
    struct Aligned {
        a: u32,
    }
    gk::record!(Aligned { a });

    fails(Packed::descriptor(), "`Packed.b` is at offset 1");
    fails(engine("cpu").array(&[Shuffled { a: 1, b: 2 }]), "`Shuffled.b` is at offset 4");
    assert_eq!(Aligned::descriptor()?.size(), 4);
    let byte = u8::descriptor()?;
    for name in ["", "two words", "shared", "a: u8, b", "_", "1st"] {
        fails(
            Descriptor::record("S", &[("fine", byte.clone()), (name, byte.clone())]),
            &format!("`{name}` cannot name"),
        );
    }
    fails(Descriptor::record("S", &[("a", byte.clone()), ("a", byte.clone())]), "two fields called `a`");
    fails(Descriptor::from_numpy("S", "[('a', 'u1'), ('b', '<f4')]"), "`S.b` is at offset 1");
    assert_eq!(Descriptor::from_numpy("S", "[('', '<f4')]").unwrap().to_string(), "f32");
    fails(byte.repeated(usize::MAX), "bytes");
    fails((0..100).try_fold(byte, |inner, _| inner.repeated(1)), "nests");
    Ok(())
}

/// A type, as gk, NumPy and C describe it. In C, the suffix follows the field's name.
struct Described {
    descriptor: Descriptor,
    numpy: String,
    c: (String, String),
}

struct Random {
    state: u64,
    /// Each struct so far, and its definition in C.
    structs: Vec<(Descriptor, String, String)>,
}

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % limit
    }

    fn any(&mut self, depth: usize) -> Described {
        const SCALARS: [[&str; 3]; 8] = [
            ["bool", "?", "bool"],
            ["i8", "i1", "char"],
            ["u16", "u2", "unsigned short"],
            ["f16", "f2", "short"],
            ["i32", "i4", "int"],
            ["f32", "f4", "float"],
            ["u64", "u8", "unsigned long long"],
            ["f64", "f8", "double"],
        ];
        match self.below(if depth == 0 { 1 } else { 4 }) {
            2 => self.record(depth - 1),
            3 => {
                let (Described { descriptor, numpy, c }, len) = (self.any(depth - 1), 1 + self.below(4));
                let (descriptor, numpy) = (descriptor.repeated(len).unwrap(), format!("({numpy}, ({len},))"));
                Described { descriptor, numpy, c: (c.0, format!("[{len}]{}", c.1)) }
            }
            _ => {
                let [gk, numpy, c] = SCALARS[self.below(SCALARS.len())];
                Described {
                    descriptor: Descriptor::scalar(gk).unwrap(),
                    numpy: format!("'{numpy}'"),
                    c: (c.into(), String::new()),
                }
            }
        }
    }

    fn record(&mut self, depth: usize) -> Described {
        let fields: Vec<_> =
            ["a", "b", "c", "d", "e"][..=self.below(5)].iter().map(|name| (*name, self.any(depth))).collect();
        let (name, listed) =
            (format!("S{}", self.structs.len()), fields.iter().map(|(name, it)| (*name, it.descriptor.clone())));
        let descriptor = Descriptor::record(&name, &listed.collect::<Vec<_>>()).unwrap();
        let join = |show: &dyn Fn(&str, &Described) -> String| {
            fields.iter().map(|(name, it)| show(name, it)).collect::<String>()
        };
        let numpy = format!("dtype([{}], align=True)", join(&|name, it| format!("('{name}', {}), ", it.numpy)));
        let c = format!("struct {name} {{ {} }};", join(&|name, it| format!("{} {name}{}; ", it.c.0, it.c.1)));
        self.structs.push((descriptor.clone(), numpy.clone(), c));
        Described { descriptor, numpy, c: (name, String::new()) }
    }

    fn structs() -> Vec<(Descriptor, String, String)> {
        let mut random = Random { state: 1, structs: Vec::new() };
        (0..100).for_each(|_| drop(random.record(3)));
        random.structs
    }
}

fn layouts_agree_with_numpy() -> Outcome {
    let (structs, folder) = (Random::structs(), tempfile::tempdir().unwrap());
    let mut script = String::from(
        "from numpy import dtype\nfrom numpy.lib.format import descr_to_dtype\n\
         def offsets(t): return [t.fields[name][1] for name in t.names]\n",
    );
    for (descriptor, numpy, _) in &structs {
        let own = descriptor.numpy_dtype()?;
        writeln!(script, "t = {numpy}; u = descr_to_dtype({own})").unwrap();
        writeln!(script, "assert (u.itemsize, offsets(u)) == (t.itemsize, offsets(t))").unwrap();
        writeln!(script, "print(t.itemsize, t.alignment, offsets(t))").unwrap();
    }
    std::fs::write(folder.path().join("layouts.py"), script).unwrap();
    let printed = support::output(std::process::Command::new("python3").arg(folder.path().join("layouts.py")));
    assert_eq!(printed.lines().count(), structs.len());
    for ((descriptor, numpy, _), line) in structs.iter().zip(printed.lines()) {
        let offsets: Vec<usize> = descriptor.fields().iter().map(|field| field.offset).collect();
        assert_eq!(format!("{} {} {offsets:?}", descriptor.size(), descriptor.align()), line, "{numpy}");
        assert_eq!(Descriptor::from_numpy("S", &descriptor.numpy_dtype()?)?.numpy_dtype()?, descriptor.numpy_dtype()?);
    }
    Ok(())
}

/// gk looks for NVRTC in more places than cudarc does.
fn load_nvrtc() -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, crate::SAXPY).unwrap();
    engine("cpu").check_file(&file).unwrap().emit("saxpy", &[], gk::Target::Ptx).is_ok()
}

fn layouts_agree_with_nvrtc() -> Outcome {
    assert!(load_nvrtc());
    let mut source = String::new();
    for (it, _, c) in Random::structs() {
        writeln!(source, "{c} static_assert(sizeof({it}) == {} && alignof({it}) == {}, \"\");", it.size(), it.align())
            .unwrap();
        for field in it.fields() {
            writeln!(source, "static_assert(__INTADDR__(&(({it}*)0)->{}) == {}, \"\");", field.name, field.offset)
                .unwrap();
        }
    }
    cudarc::nvrtc::compile_ptx(&source).unwrap();
    assert!(cudarc::nvrtc::compile_ptx(source + "static_assert(__INTADDR__(&((S0*)0)->a) == 1, \"\");").is_err());
    Ok(())
}
