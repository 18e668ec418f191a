//! For random programs on floats, forward mode, reverse mode and finite differences must agree on every device.
//!
//! ```text
//! GK_FUZZ_FIRST     the first seed (0)
//! GK_FUZZ_COUNT     how many programs (60)
//! GK_FUZZ_DEVICES   (debug, cpu, and cuda if it is usable)
//! GK_FUZZ_THREADS   (one for each core)
//! GK_FUZZ_FOLDER    where failing programs are written (gk-random-derivatives in the temporary folder)
//! ```

#[path = "../support/dice.rs"]
mod dice;
mod generator;
#[path = "../support/settings.rs"]
mod settings;

use gk::Engine;
use settings::setting;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many programs have failed, and in how many runs the first and the second differences were stable.
#[derive(Default)]
struct Tally([AtomicU64; 3]);

fn judge(seed: u64, engines: &[(String, Engine)], tally: &Tally) {
    let program = generator::program(seed);
    for (device, engine) in engines {
        let outcome = engine.compile(&program).and_then(|module| module.function("judge")?.call::<(bool, bool)>(()));
        match outcome {
            Ok(stable) => {
                tally.0[1].fetch_add(stable.0.into(), Relaxed);
                tally.0[2].fetch_add(stable.1.into(), Relaxed);
            }
            Err(error) => {
                let folder = setting("FOLDER", std::env::temp_dir().join("gk-random-derivatives"));
                let path = folder.join(format!("{seed}.gk"));
                std::fs::create_dir_all(&folder)
                    .and_then(|()| std::fs::write(&path, program + "print(judge());\n"))
                    .unwrap();
                println!("seed {seed} on {device}: {}: {}", error.to_string().lines().next().unwrap(), path.display());
                tally.0[0].fetch_add(1, Relaxed);
                return;
            }
        }
    }
}

fn main() -> ExitCode {
    if settings::is_filtered_out("random_derivatives") {
        return ExitCode::SUCCESS;
    }
    let has_gpu = Engine::builder().device("cuda").build().is_ok();
    let devices = setting("DEVICES", format!("debug,cpu{}", if has_gpu { ",cuda" } else { "" }));
    let (first, count, tally) = (setting("FIRST", 0), setting("COUNT", 60), Tally::default());
    let (next, start) = (AtomicU64::new(first), std::time::Instant::now());
    std::thread::scope(|scope| {
        for _ in 0..setting("THREADS", std::thread::available_parallelism().map_or(1, usize::from)) {
            scope.spawn(|| {
                let engine = |name: &str| Engine::builder().device(name).on_warning(|_| {}).build().unwrap();
                let engines: Vec<_> = devices.split(',').map(|name| (name.to_owned(), engine(name))).collect();
                let seeds = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
                seeds.take_while(|seed| *seed < first + count).for_each(|seed| judge(seed, &engines, &tally));
            });
        }
    });
    let ([failures, slopes, curvatures], runs) =
        (tally.0.map(AtomicU64::into_inner), count * devices.split(',').count() as u64);
    println!(
        "{count} programs from seed {first} on {devices} in {:.0?}: {failures} failed; \
         of {runs} runs, {slopes} had stable differences, and {curvatures} stable second ones",
        start.elapsed()
    );
    ExitCode::from(u8::from(failures > 0 || 2 * slopes < runs))
}
