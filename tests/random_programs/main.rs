//! Random programs must give the same bits, and the same verdict on faults, on the host interpreter and every device.
//!
//! ```text
//! GK_FUZZ_FIRST     the first seed (0)
//! GK_FUZZ_COUNT     how many programs (200)
//! GK_FUZZ_TILES     one program in so many multiplies tiles (25)
//! GK_FUZZ_DEVICES   the first is the oracle (debug, the three hosts, cpu, and cuda if it is usable)
//! GK_FUZZ_THREADS   (one for each core)
//! GK_FUZZ_FOLDER    where failing programs are written (gk-random-programs in the temporary folder)
//! GK_FUZZ_SHRINK    seconds to spend on making each of the first few failures smaller (20)
//! GK_FUZZ_KEEP      `true` writes every program before it runs, for one that crashes or hangs
//! ```

#[path = "../support/dice.rs"]
mod dice;
mod generator;
mod judge;
mod marks;
#[path = "../support/settings.rs"]
mod settings;
mod shrink;
#[path = "../support/watch.rs"]
mod watch;

use judge::{Failure, Judge};
use settings::setting;
use std::cell::Cell;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

const MAX_SHRUNK: usize = 12;

thread_local! {
    static IS_SHRINKING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct Run {
    devices: Vec<String>,
    next: AtomicU64,
    end: u64,
    launches: AtomicUsize,
    faults: AtomicUsize,
    failures: AtomicUsize,
}

fn write(name: &str, program: &str, failure: Option<&Failure>) -> PathBuf {
    let folder = setting("FOLDER", std::env::temp_dir().join("gk-random-programs"));
    let (path, mut text) =
        (folder.join(name), judge::script(program, failure.is_some_and(|it| it.kind.starts_with("host"))));
    text.extend(failure.map(|failure| format!("/* {}\n{} */\n", failure.kind, failure.detail)));
    std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, text)).unwrap();
    path
}

impl Run {
    fn work(&self, thread: usize) {
        let mut judge = Judge::new(&self.devices);
        while let seed = self.next.fetch_add(1, Relaxed)
            && seed < self.end
        {
            watch::running(thread, Some(seed));
            let program = generator::program(seed, setting("TILES", 25));
            if setting("KEEP", false) {
                write(&format!("{seed}.gk"), &program, None);
            }
            match judge.judge(&program) {
                Ok(tally) => {
                    self.launches.fetch_add(tally.launches, Relaxed);
                    self.faults.fetch_add(tally.faults, Relaxed);
                }
                Err(failure) => self.report(seed, program, failure, |program| {
                    watch::running(thread, Some(seed));
                    judge.judge(program).err()
                }),
            }
        }
        watch::running(thread, None);
    }

    fn report(&self, seed: u64, program: String, mut failure: Failure, mut judge: impl FnMut(&str) -> Option<Failure>) {
        println!("seed {seed}: {}: {}", failure.kind, write(&format!("{seed}.gk"), &program, Some(&failure)).display());
        let (start, seconds) = (Instant::now(), setting("SHRINK", 20));
        if self.failures.fetch_add(1, Relaxed) >= MAX_SHRUNK || seconds == 0 {
            return;
        }
        IS_SHRINKING.set(true);
        let small = shrink::shrink(program, |smaller| {
            let again = (start.elapsed().as_secs() < seconds).then(|| judge(smaller)).flatten();
            again.filter(|again| again.kind == failure.kind).map(|again| failure = again).is_some()
        });
        IS_SHRINKING.set(false);
        write(&format!("{seed}-small.gk"), &small, Some(&failure));
    }
}

fn main() -> ExitCode {
    if settings::is_filtered_out("random_programs") {
        return ExitCode::SUCCESS;
    }
    let has_gpu = gk::Engine::builder().device("cuda").build().is_ok();
    let devices =
        setting("DEVICES", format!("debug,host,host-compiled,host-warm,cpu{}", if has_gpu { ",cuda" } else { "" }));
    let (first, count) = (setting("FIRST", 0), setting("COUNT", 200));
    let threads = setting("THREADS", std::thread::available_parallelism().map_or(1, usize::from));
    let run = Run {
        devices: devices.split(',').map(str::to_owned).collect(),
        next: first.into(),
        end: first + count,
        ..Run::default()
    };
    let start = Instant::now();
    let show_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !IS_SHRINKING.get() {
            show_panic(panic);
        }
    }));
    watch::start();
    std::thread::scope(|scope| {
        for thread in 0..threads.min(watch::MAX_THREADS) {
            let run = &run;
            scope.spawn(move || run.work(thread));
        }
    });
    let [launches, faults, failures] = [run.launches, run.faults, run.failures].map(AtomicUsize::into_inner);
    println!(
        "{count} programs from seed {first} on {devices} in {:.0?}: {failures} failed; \
         the others agreed on {launches} launches, of which {faults} fault",
        start.elapsed()
    );
    let tiled = if has_gpu { ("GK_TUNING", "arbitrary", "cuda") } else { ("GK_GPU_PASSES", "1", "cpu") };
    ExitCode::from(u8::from(failures > 0 || !passes_with(("GK_REORDER", "1", "cpu")) || !passes_with(tiled)))
}

/// With no choice of devices, the programs run once more on this one, with this variable set.
fn passes_with((switch, value, device): (&str, &str, &str)) -> bool {
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.env(switch, value).env("GK_FUZZ_DEVICES", format!("debug,{device}"));
    std::env::var_os("GK_FUZZ_DEVICES").is_some() || again.status().unwrap().success()
}
