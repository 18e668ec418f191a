//! What a launch and a loan cost from Rust, beside bare cudarc. It needs a GPU, and prints lines of `name seconds`:
//! `cargo run --release --example launch_costs`.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use std::time::Instant;

type Outcome = Result<(), Box<dyn std::error::Error>>;

const LAUNCHES: usize = 20_000;
const ROUNDS: usize = 9;
const SOURCE: &str = "
    kernel bump(a: &mut [f32; n]) for i in 0..n { a[i] += 1.0; }
    kernel ends(a: &[f32; n], out: &mut [f32; 1]) for i in 0..1 { out[i] = a[0] + a[n - 1]; }
";

/// Prints the median time of one of the `count` things that `work` does. The first round only warms up.
fn report(name: &str, count: usize, mut work: impl FnMut(usize) -> Outcome) -> Outcome {
    let mut times = Vec::new();
    for round in 0..=ROUNDS {
        let start = Instant::now();
        work(round)?;
        times.push(start.elapsed().as_secs_f64() / count as f64);
    }
    times[1..].sort_by(f64::total_cmp);
    println!("{name} {:e}", times[1 + ROUNDS / 2]);
    Ok(())
}

fn main() -> Outcome {
    // This comes first: it says what is missing where cudarc would panic, and finds NVRTC in more places.
    let engine = gk::Engine::builder().device("cuda:0").build()?;
    let context = CudaContext::new(0)?;
    // SAFETY: only one stream is used.
    unsafe { context.disable_event_tracking() };
    let (stream, (major, minor)) = (context.default_stream(), context.compute_capability()?);
    let load = |constant: u128| -> Result<_, Box<dyn std::error::Error>> {
        let source = format!("extern \"C\" __global__ void bump(float* a) {{ a[threadIdx.x] += {constant}.0f; }}");
        let options = vec![format!("--gpu-architecture=compute_{major}{minor}")];
        let ptx = compile_ptx_with_opts(source, CompileOptions { options, ..Default::default() })?;
        Ok(context.load_module(ptx)?.load_function("bump")?)
    };

    let (function, mut buffer) = (load(1)?, stream.alloc_zeros::<f32>(64)?);
    let geometry = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 };
    report("cudarc_launch", LAUNCHES, |_| {
        for _ in 0..LAUNCHES {
            // SAFETY: each of the 64 threads touches one of the 64 floats.
            unsafe { stream.launch_builder(&function).arg(&mut buffer).launch(geometry)? };
        }
        Ok(stream.synchronize()?)
    })?;

    let module = engine.compile(SOURCE)?;
    let (bump, mut array) = (module.kernel("bump")?, engine.zeros::<f32>(&[64])?);
    report("gk_launch", LAUNCHES, |_| {
        (0..LAUNCHES).try_for_each(|_| bump.launch((&mut array,)))?;
        Ok(engine.synchronize()?)
    })?;
    assert_eq!(array.to_vec()?, stream.clone_dtoh(&buffer)?);

    // The driver keeps compiled code on disk, so the constants differ from run to run too.
    let first = std::time::UNIX_EPOCH.elapsed()?.as_millis() % (1 << 23);
    report("nvrtc_and_load", 1, |round| load(first + 2 + round as u128).map(drop))?;

    let (ends, data, mut out) = (module.kernel("ends")?, vec![1f32; 1 << 28], engine.zeros::<f32>(&[1])?);
    report("gk_lend", 1, |_| Ok(ends.launch((&data[..], &mut out))?))?;
    assert_eq!(out.to_vec()?, [2.0]);
    Ok(())
}
