//! Names the seeds that are being run when the process crashes or hangs.

use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub const MAX_THREADS: usize = 256;
const PATIENCE_SECONDS: u64 = 300;

/// For each thread, its seed plus one, and the seconds that it has spent on one step.
static SLOTS: [[AtomicU64; 2]; MAX_THREADS] = [const { [const { AtomicU64::new(0) }; 2] }; MAX_THREADS];

/// Says that a thread starts a step of a seed, or has ended.
pub fn running(thread: usize, seed: Option<u64>) {
    SLOTS[thread][0].store(seed.map_or(0, |seed| seed + 1), Relaxed);
    SLOTS[thread][1].store(0, Relaxed);
}

extern "C" fn crashed(signal: libc::c_int) {
    for seed in SLOTS.iter().filter_map(|[seed, _]| seed.load(Relaxed).checked_sub(1)) {
        let mut line = std::io::Cursor::new([0u8; 80]);
        let _ = writeln!(line, "signal {signal} while seed {seed} ran");
        // SAFETY: the buffer holds that many bytes, and `write` may be called in a signal handler.
        unsafe { libc::write(2, line.get_ref().as_ptr().cast(), line.position() as usize) };
    }
    // SAFETY: `_exit` may be called in a signal handler.
    unsafe { libc::_exit(3) }
}

pub fn start() {
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler neither locks nor allocates.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (crashed as *const () as usize, libc::SA_ONSTACK);
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(Duration::from_secs(1));
            for [seed, seconds] in &SLOTS {
                if let Some(seed) = seed.load(Relaxed).checked_sub(1)
                    && seconds.fetch_add(1, Relaxed) > PATIENCE_SECONDS
                {
                    eprintln!("seed {seed} hangs");
                    std::process::exit(3);
                }
            }
        }
    });
}
