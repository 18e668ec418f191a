//! Compiling costs in proportion to a kernel's size and can be cancelled, and a launch depends on no state of its host.
//!
//! Nothing here is timed. The measure of cost is how many bytes are allocated.

use gk::{Engine, ErrorKind, Target};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

struct Counting;

static TOTAL: AtomicUsize = AtomicUsize::new(0);
static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every request is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        TOTAL.fetch_add(layout.size(), Relaxed);
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promise is the one that this asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise is the one that this asks for.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The counts are the whole process's, so the tests take turns.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn engine(device: &str) -> Engine {
    Engine::builder().device(device).build().unwrap()
}

fn each(count: i64, part: impl Fn(i64) -> String) -> String {
    (0..count).map(part).collect()
}

/// A script that runs `body` with `x[i] = i`, and gives `y[7]`.
fn script(body: &str) -> String {
    format!(
        "kernel k(x: &[i64], y: &mut [i64; n]) for i in 0..n {{ {body} }}
         fn run() -> i64 {{ let mut y = zeros::<i64>(16); k(arange::<i64>(5000), &mut y); y[7] }}"
    )
}

/// `kernel` gives a body of some size, and its result.
fn assert_linear(size: i64, kernel: fn(i64) -> (String, i64)) {
    let _turn = take_turn();
    for target in ["cpu", "debug", "cuda"] {
        let [small, large] = [size / 10, size].map(|size| {
            let (body, result) = kernel(size);
            TOTAL.store(0, Relaxed);
            PEAK.store(0, Relaxed);
            if target == "cuda" {
                let file = tempfile::NamedTempFile::new().unwrap();
                std::fs::write(&file, script(&body)).unwrap();
                let script = engine("cpu").check_file(&file).unwrap();
                assert!(script.emit("k", &[], Target::Cuda).unwrap().contains("gk_k_kernel"));
            } else {
                assert_eq!(engine(target).eval::<i64>(&(script(&body) + "run()")).unwrap(), result, "on {target}");
            }
            assert!(PEAK.load(Relaxed) < 1 << 30, "{target} holds {PEAK:?} bytes");
            TOTAL.load(Relaxed)
        });
        assert!(large < 16 * small, "{target} allocates {small} bytes, and {large} at ten times the size");
    }
}

fn unrolled_loads(size: i64) -> (String, i64) {
    (format!("let mut s = 0; #[unroll] for j in 0..{size} {{ s += x[i + j]; }} y[i] = s;"), (7..7 + size).sum())
}

fn early_returns(size: i64) -> (String, i64) {
    (each(size, |k| format!("if x[i] + {k} == {size} {{ y[i] = {k}; return; }}")), size - 7)
}

fn conditional_updates(size: i64) -> (String, i64) {
    let declared = each(size, |k| format!("let mut v{k} = i;"));
    let updated = each(size, |k| format!("if x[j] + i > {k} {{ v{k} += x[j + {k}]; }}"));
    let summed = each(size, |k| format!("y[i] += v{k};"));
    let result = (0..size).map(|k| 7 + (0..16).filter(|j| j + 7 > k).map(|j| j + k).sum::<i64>()).sum();
    (format!("{declared} for j in 0..n {{ {updated} }} {summed}"), result)
}

#[test]
fn unrolled_loads_cost_in_proportion() {
    assert_linear(4000, unrolled_loads);
}

#[test]
fn early_returns_cost_in_proportion() {
    assert_linear(9000, early_returns);
}

#[test]
fn conditional_updates_cost_in_proportion() {
    assert_linear(600, conditional_updates);
}

#[test]
fn a_cancel_at_any_point_of_compiling_ends_it_cleanly() {
    let _turn = take_turn();
    for (body, _) in [unrolled_loads(300), early_returns(50), conditional_updates(30)] {
        let source = script(&body) + "run(); loop {}";
        for step in 1..24 {
            let (engine, start) = (engine("cpu"), TOTAL.load(Relaxed));
            std::thread::scope(|scope| {
                let evaluation = scope.spawn(|| engine.eval::<()>(&source));
                let mut latest = start;
                // The cancel comes once so much has been allocated, or when the script has reached its loop.
                while !evaluation.is_finished() {
                    std::thread::sleep(std::time::Duration::from_millis(2));
                    let earlier = std::mem::replace(&mut latest, TOTAL.load(Relaxed));
                    if latest - start > step << 19 || latest == earlier {
                        engine.cancel();
                    }
                }
                assert_eq!(evaluation.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
            });
        }
    }
}

#[test]
fn the_race_detector_is_small_and_counts_against_the_limit() {
    let _turn = take_turn();
    let source = "let mut a = zeros::<u8>(200000); a += 1; a[5]";
    let run = |limit: usize| Engine::builder().device("debug").memory_limit(limit).build().unwrap().eval::<u8>(source);
    let before = HELD.load(Relaxed);
    PEAK.store(0, Relaxed);
    assert_eq!(run(40 * 200_000).unwrap(), 1);
    assert!(PEAK.load(Relaxed) - before < 50 * 200_000, "it holds {PEAK:?} bytes");
    assert!(run(10 * 200_000).unwrap_err().to_string().contains("memory_limit"));
}

/// Turns flush-to-zero on for this thread, as loading a library built with `-Ofast` does.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn flush_to_zero() {
    // SAFETY: the thread does no arithmetic of its own afterwards, except to see that the mode is still on.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("ldmxcsr [{}]", in(reg) &0x9fc0u32)
    };
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("msr fpcr, {}", in(reg) 1u64 << 24)
    };
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn kernels_keep_subnormals_on_a_thread_that_flushes_them() {
    let _turn = take_turn();
    let halves = |device: &str, count: usize| {
        let source = format!(
            "kernel halve(a: &mut [u32; n]) for i in 0..n {{ a[i] = bitcast::<u32>(bitcast::<f32>(a[i]) * 0.5); }}
             let mut a = full({count}, 64u32); for _ in 0..4 {{ halve(&mut a); }} min(a)"
        );
        engine(device).eval::<u32>(&source).unwrap()
    };
    let on_flushing_thread = || {
        flush_to_zero();
        assert_eq!([halves("cpu", 10), halves("cpu", 1 << 23), halves("debug", 10)], [4; 3]);
        assert_eq!((std::hint::black_box(f32::from_bits(64)) * 0.5).to_bits(), 0, "the thread has lost its mode");
    };
    std::thread::scope(|scope| scope.spawn(on_flushing_thread).join().unwrap());
}
