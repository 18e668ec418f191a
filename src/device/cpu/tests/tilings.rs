//! Each tiling that a GPU may try gives the bits of `debug`, and its fault.

use super::{Call, Data, RUNNING, cpu};
use crate::device::Device;
use crate::ir::{Batches, Tiling, reshape_for_gpu};

/// The kernel reads `a`, of this length, and writes `b` and `c`. It gives the tilings.
#[track_caller]
fn check(rest: &str, len: usize, counts: &[u64]) -> Vec<Tiling> {
    let words = |len: usize, seed: u64| Data::new(4, (0..len as u64).map(|at| (at * at * 31 + seed) % 101));
    let source = format!("kernel k(a: &[i32; n], b: &mut [i32; m], c: &mut [i32; m]) {rest}");
    let call = Call::new(&source, vec![words(len, 1), words(100, 2), words(100, 3)], counts);
    let bits = |views: Vec<Data>| Vec::from_iter(views.into_iter().map(|view| view.words));
    let (optimised, wanted, device) = (call.optimised(), call.on_debug().map(bits), cpu(None, false));
    let tilings = Tiling::candidates(&optimised);
    for tiling in &tilings {
        let code = device.compile(&reshape_for_gpu(&optimised, *tiling, &RUNNING).unwrap(), &RUNNING).unwrap();
        assert_eq!(call.run(&*code).map(bits), wanted, "{tiling:?} of {rest}, with {len}");
    }
    tilings
}

#[test]
fn long_batches_hand_over_to_short_ones() {
    for body in [
        "h = 3 * h + a[k];",
        "if k + i < n { h = 3 * h + a[k + i]; } else { h -= a[n - 1 - k]; }",
        "if a[k] < n as i32 { h = 3 * h + a[a[k] & 127]; }",
        "if k % 3 == i % 3 { if h > 0 { h ^= a[(h as i64) % n]; } h += a[k]; }",
        "h ^= a[k]; if i == 77 && k > 64 { h += a[2 * k]; }",
    ] {
        let rest = format!("for i in 0..m {{ let mut h = b[i]; for k in 0..n {{ {body} }} c[i] = h; }}");
        for len in [0, 1, 7, 64, 77, 139] {
            assert!(check(&rest, len, &[100]).iter().any(|tiling| tiling.batches == Batches::Long), "{body}");
        }
    }
}

#[test]
fn loads_pass_barriers() {
    let rest = "blocks g in 0..2 threads t in 0..50 {
        shared row: [i32; 50];
        let mut v = b[50 * g + t];
        for s in 0..6 {
            row[t] = v;
            barrier();
            if t > s && 20 * s + t < n { v = min(v, row[49 - t]) + a[20 * s + t]; }
            barrier();
        }
        c[50 * g + t] = v;
    }";
    assert_eq!(check(rest, 130, &[2]).last().unwrap().batches, Batches::Long);
}

#[test]
fn tiles_divide_short_constant_axes() {
    let rest = "for i in 0..5, j in 0..18 { b[18 * i + j] = a[20 * i + j] - a[20 * i + j + 20] * a[20 * i + j + 1]; }";
    let first = check(rest, 120, &[5, 18])[0];
    assert_eq!((first.rows, first.points), (5, 3));
}

#[test]
fn stores_wait_for_the_loads_of_other_arrays() {
    check("for i in 0..m { let old = b[i]; b[i] = 0; c[i] += old; c[i] *= b[i] + a[i]; }", 100, &[100]);
    check("for i in 0..50 { b[i] = 7; c[i] = 1; b[i + a[i] as i64 % 2 * 50] += c[i + 50]; c[i + 50] = 2; }", 50, &[50]);
}
