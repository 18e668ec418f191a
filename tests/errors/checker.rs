//! The errors of the parser and the checker that need a call from Rust, or a source too long to write out.

use gk::{Engine, Error};

#[derive(Clone, Copy)]
#[repr(C)]
struct Point {
    x: f32,
    y: f32,
}
gk::record!(Point { x, y });

pub fn provoke(engine: &Engine, name: &str, source: &str) -> Result<(), Error> {
    match name {
        "call_f_with_a_number" => engine.compile(source)?.call("f", (1f32,)),
        "call_f_with_a_slice" => engine.compile(source)?.call("f", (&[1f32, 2.0][..],)),
        "call_f_with_a_pair" => engine.compile(source)?.call("f", ((1f32, 2f32),)),
        "call_f_with_a_point" => engine.compile(source)?.call("f", (Point { x: 1.0, y: 2.0 },)),
        "call_sqrt" => engine.compile(source)?.call("sqrt", (1f32,)),
        "describe_p" => engine.compile(source)?.descriptor("P").map(drop),
        "with_257_brackets" => engine.eval(&"(\n".repeat(257)),
        "with_10001_terms" => engine.eval(&format!("1{};", "\n+ 1".repeat(10_000))),
        "with_16_mib_of_space" => engine.eval(&format!("{source}{}", " ".repeat(16 << 20))),
        "with_202_imports" => {
            let folder = tempfile::tempdir().unwrap();
            for number in 0..202 {
                std::fs::write(folder.path().join(format!("{number}.gk")), format!("use \"{}.gk\";", number + 1))
                    .unwrap();
            }
            engine.check_file(folder.path().join("0.gk")).map(drop)
        }
        other => panic!("no function is called `{other}`"),
    }
}
