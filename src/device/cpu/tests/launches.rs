//! How launches end, and how they share the threads.

use super::{Call, Data, RUNNING, cpu, devices};
use crate::device::{MemoryError, Observer};
use crate::diagnostic::ErrorKind;
use crate::{codegen, ir};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

fn on_words(rest: &str, len: usize, counts: &[u64]) -> Call {
    Call::new(&format!("kernel k(a: &mut [i64; n]) {rest}"), vec![Data::zeros(8, len)], counts)
}

#[test]
fn a_fault_names_the_lane_that_has_it() {
    let call = on_words("for i in 0..n { if i % 2 == 1 { a[if i == 21 { -4 } else { i }] = 1; } }", 64, &[64]);
    let wanted = call.on_debug().err().unwrap();
    assert!(format!("{wanted:?}").contains("i = 21"));
    devices().iter().for_each(|device| assert_eq!(call.on(device).err().as_ref(), Some(&wanted)));
}

#[test]
fn idle_lanes_neither_trap_nor_fault() {
    let call =
        on_words("for i in 0..n { let d = i % 3 - 1; if d != 0 { a[i] = i64::MIN / d + a[i * d * d]; } }", 50, &[50]);
    let wanted = call.on_debug().unwrap().remove(0).words;
    devices().iter().for_each(|device| assert_eq!(call.on(device).unwrap()[0].words, wanted));
}

#[test]
fn cancelling_ends_every_kind_of_loop() {
    let endless = [
        "for i in 0..n { print(i); while atomic_load(a[0]) == 0 {} }",
        "for i in 0..n { print(i); for k in 0..1 << 60 { a[i] += k; } }",
        "for i in 0..n { print(i); for k in i..1 << 60 step 3 { a[i] += k; } }",
        "for i in 0..n { print(i); for k in a[i]..1 << 60 { a[i] += k; } }",
        "blocks b in 0..n threads t in 0..8 { print(b); for k in 0..1 << 60 { barrier(); atomic_add(&mut a[b], k); } }",
    ];
    for (rest, device) in endless.iter().flat_map(|rest| [1, 8].map(|lanes| (rest, cpu(Some(lanes), false)))) {
        let (call, cancel) = (on_words(rest, 64, &[64]), AtomicBool::new(false));
        let print = |_: &str| {
            cancel.store(true, Ordering::Relaxed);
            Ok(())
        };
        let error = call.observed(&*call.compile(&device), Observer { print: &print, cancel: &cancel }).err();
        assert_eq!(error.map(|error| error.kind), Some(ErrorKind::Cancelled), "{rest}");
    }
}

#[test]
fn a_fault_ends_the_blocks_that_wait_for_it() {
    let rest = "blocks b in 0..n threads t in 0..1 {
        if atomic_add(&mut a[0], 1) == 0 {
            for k in 0..200_000 { atomic_add(&mut a[1], 1); }
            assert(a[3] == 1, \"gave up\");
            atomic_store(&mut a[2], 1);
        }
        while atomic_load(a[2]) == 0 {}
    }";
    let error = on_words(rest, 16, &[16]).on(&cpu(None, false)).err().unwrap();
    assert!(error.to_string().contains("gave up"), "{error}");
}

#[test]
fn a_block_may_wait_for_the_one_before() {
    let rest = "blocks b in 0..n threads t in 0..32 {
        if t == 0 {
            if b > 0 { while atomic_load(a[b - 1]) == 0 {} }
            atomic_store(&mut a[b], b + 1);
        }
    }";
    assert_eq!(on_words(rest, 100, &[100]).on(&cpu(None, false)).unwrap()[0].words, (1..=100).collect::<Vec<u64>>());
}

#[test]
fn each_active_lane_prints_once_and_a_failed_print_stops_the_launch() {
    let call = on_words("for i in 0..n { if i % 9 == 1 { print(\"{} {} {}\", -i, i as f32, i > 10); } }", 20, &[20]);
    let cancel = &AtomicBool::new(false);
    for device in devices() {
        let (code, lines) = (call.compile(&device), Mutex::new(Vec::new()));
        let print = |line: &str| {
            lines.lock().push(line.to_owned());
            Ok(())
        };
        call.observed(&*code, Observer { print: &print, cancel }).unwrap();
        lines.lock().sort();
        assert_eq!(*lines.lock(), ["-1 1.0 false", "-10 10.0 false", "-19 19.0 true"]);
        let refused =
            call.observed(&*code, Observer { print: &|_| Err(MemoryError::HostExhausted { bytes: 7 }.into()), cancel });
        assert_eq!(refused.err(), Some(MemoryError::HostExhausted { bytes: 7 }.into()));
    }
}

#[test]
fn several_host_threads_launch_at_once_and_every_point_runs_once() {
    let call = on_words(
        "for i in 0..7, j in 0..11, l in 0..1003 { a[(i * 11 + j) * 1003 + l] += 1; }",
        77_231,
        &[7, 11, 1003],
    );
    let code = call.compile(&cpu(None, false));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..50).for_each(|_| assert!(call.run(&*code).unwrap()[0].words.iter().all(|word| *word == 1)))
            });
        }
    });
}

#[test]
fn large_local_arrays_need_no_large_stack() {
    let rest = "blocks b in 0..1 threads t in 0..64 {
        let mut own = [t; 15_000];
        own[t * 200 + 100] += 5;
        barrier();
        a[t] = own[t * 200 + 100] + own[t + 1];
    }";
    let call = on_words(rest, 64, &[1]);
    let code = call.compile(&cpu(None, false));
    let thread = std::thread::Builder::new().stack_size(100 << 10).spawn(move || call.run(&*code).unwrap());
    assert_eq!(thread.unwrap().join().unwrap()[0].words, (0..64).map(|t| 2 * t + 5).collect::<Vec<u64>>());
}

#[test]
fn each_stage_of_compiling_polls_for_a_cancel() {
    let (raw, cancel) = (on_words("for i in 0..n { a[i] += 1; }", 1, &[1]).raw, &AtomicBool::new(true));
    let (legal, target) = (ir::legalise(&raw, &RUNNING).unwrap(), cpu(None, false).target);
    let tensor_cores = codegen::cuda::TensorCores::Software;
    let gpu = codegen::cuda::Target { max_parameters: usize::MAX, shared_bytes: 0, starts_early: false, tensor_cores };
    let errors = [
        ir::Plan::new(&raw, &ir::SpecialisationKey::typical(&raw), false, cancel).err(),
        codegen::cuda::generate(&raw, ir::Tiling::arbitrary(&raw), &gpu, cancel).err(),
        codegen::cpu::generate(&legal, &target, cancel).err(),
        super::super::compile_serial(&raw, cancel).err(),
    ];
    assert_eq!(errors.map(|error| error.map(|error| error.kind)), [Some(ErrorKind::Cancelled); 4]);
}
