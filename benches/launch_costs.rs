//! What a launch and a loan cost from Rust, beside bare cudarc. It needs a GPU, and prints lines of `name seconds`:
//! `cargo run --release --example launch_costs`.

use cudarc::driver::{CudaContext, CudaSlice, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use std::time::Instant;

type Outcome = Result<(), Box<dyn std::error::Error>>;

const LAUNCHES: usize = 20_000;
const ROUNDS: usize = 15;
const SOURCE: &str = "
    kernel bump(a: &mut [f32; n]) for i in 0..n { a[i] += 1.0; }
    fn bump_often(a: &mut [f32], times: i64) { for _ in 0..times { bump(&mut a); } }
    kernel ends(a: &[f32; n], out: &mut [f32; 1]) for i in 0..1 { out[i] = a[0] + a[n - 1]; }
";

/// A name, and work that takes the number of its round.
type Timed<'w> = (&'w str, &'w mut dyn FnMut(usize) -> Outcome);

/// Prints the median time of one of the `count` things that each does. They take turns, since the driver's speed
/// drifts. The first round only warms up.
fn report(count: usize, rivals: &mut [Timed]) -> Outcome {
    let mut times = vec![Vec::new(); rivals.len()];
    for round in 0..=ROUNDS {
        for ((_, work), times) in rivals.iter_mut().zip(&mut times) {
            let start = Instant::now();
            work(round)?;
            times.push(start.elapsed().as_secs_f64() / count as f64);
        }
    }
    for ((name, _), times) in rivals.iter().zip(&mut times) {
        times[1..].sort_by(f64::total_cmp);
        println!("{name} {:e}", times[1 + ROUNDS / 2]);
    }
    Ok(())
}

fn main() -> Outcome {
    // This comes first: it says what is missing where cudarc would panic, and finds NVRTC in more places.
    let engine = gk::Engine::builder().device("cuda:0").build()?;
    let context = CudaContext::new(0)?;
    // SAFETY: each buffer stays on one stream.
    unsafe { context.disable_event_tracking() };
    let (major, minor) = context.compute_capability()?;
    let load = |constant: u128| -> Result<_, Box<dyn std::error::Error>> {
        let source = format!("extern \"C\" __global__ void bump(float* a) {{ a[threadIdx.x] += {constant}.0f; }}");
        let options = vec![format!("--gpu-architecture=compute_{major}{minor}")];
        let ptx = compile_ptx_with_opts(source, CompileOptions { options, ..Default::default() })?;
        Ok(context.load_module(ptx)?.load_function("bump")?)
    };

    let function = load(1)?;
    let geometry = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (64, 1, 1), shared_mem_bytes: 0 };
    let bare = |buffer: &mut CudaSlice<f32>| -> Outcome {
        let stream = buffer.stream().clone();
        for _ in 0..LAUNCHES {
            // SAFETY: each of the 64 threads touches one of the 64 floats.
            unsafe { stream.launch_builder(&function).arg(&mut *buffer).launch(geometry)? };
        }
        Ok(stream.synchronize()?)
    };
    let (mut on_default, mut on_own) =
        (context.default_stream().alloc_zeros::<f32>(64)?, context.new_stream()?.alloc_zeros::<f32>(64)?);
    let module = engine.compile(SOURCE)?;
    let (bump, mut array, mut looped) = (module.kernel("bump")?, engine.zeros::<f32>(&[64])?, engine.zeros(&[64])?);
    report(
        LAUNCHES,
        &mut [
            ("cudarc_default_stream", &mut |_| bare(&mut on_default)),
            ("cudarc_own_stream", &mut |_| bare(&mut on_own)),
            ("gk_script", &mut |_| Ok(module.call("bump_often", (&mut looped, LAUNCHES as i64))?)),
            ("gk_rust", &mut |_| {
                (0..LAUNCHES).try_for_each(|_| bump.launch((&mut array,)))?;
                Ok(engine.synchronize()?)
            }),
        ],
    )?;
    let download = |buffer: &CudaSlice<f32>| buffer.stream().clone_dtoh(buffer);
    for result in [array.to_vec()?, looped.to_vec()?, download(&on_default)?, download(&on_own)?] {
        assert_eq!(result, [(LAUNCHES * (ROUNDS + 1)) as f32; 64]);
    }

    // The driver keeps compiled code on disk, so the constants differ from run to run too.
    let first = std::time::UNIX_EPOCH.elapsed()?.as_millis() % (1 << 23);
    report(1, &mut [("nvrtc_and_load", &mut |round| load(first + 2 + round as u128).map(drop))])?;

    let (ends, data, mut out) = (module.kernel("ends")?, vec![1f32; 1 << 28], engine.zeros::<f32>(&[1])?);
    report(1, &mut [("gk_lend", &mut |_| Ok(ends.launch((&data[..], &mut out))?))])?;
    assert_eq!(out.to_vec()?, [2.0]);
    Ok(())
}
