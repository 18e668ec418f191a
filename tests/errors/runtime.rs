//! The errors of the runtime that only a Rust program can provoke.

use gk::{Engine, Error};

pub fn provoke(name: &str, source: &str) -> Result<(), Error> {
    let engine = Engine::builder().device("cpu").memory_limit(1 << 20).build()?;
    match name {
        "limited" => engine.eval(source),
        "read_only" => engine.compile(source)?.call("f", (&engine.zeros::<i32>(&[1])?,)),
        "in_use" => {
            let array = engine.zeros::<i32>(&[1])?;
            let mut same = array.clone();
            engine.register_function("peek", move || array.to_vec().map(drop))?;
            engine.compile(source)?.call("f", (&mut same,))
        }
        "pin" => engine.pinned::<u8>(1 << 60).map(drop),
        #[cfg(feature = "cudarc")]
        "cudarc" => {
            if !crate::support::tries_cuda() {
                // SAFETY: the stand-in has no initialisers. Once it is loaded, cudarc finds it by its name.
                std::mem::forget(unsafe {
                    libloading::Library::new(crate::support::driver::folder().join("libcuda.so.1"))
                });
            }
            let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
            let (module, mut flags) = (engine.compile(source)?, stream.alloc_zeros::<bool>(1).unwrap());
            if source.contains("&mut") { module.call("f", (&mut flags,)) } else { module.call("f", (&flags,)) }
        }
        other => panic!("no function is called `{other}`"),
    }
}
