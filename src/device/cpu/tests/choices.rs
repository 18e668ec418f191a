//! Each optimisation applies where it should. Nothing here is timed.

use super::{cpu, lowered};
use crate::device::Device;
use crate::ir::{Facts, Kernel, Plan};

fn optimised(source: &str) -> Kernel {
    let raw = lowered(source).unwrap();
    Plan::new(&raw, &Facts::typical(&raw)).unwrap().optimised(u64::MAX)
}

/// `rest` is a kernel after its parameters. `wanted` are some of the topics that describe it, with their findings.
#[track_caller]
fn assert_finds(params: &str, rest: &str, wanted: &[(&str, &str)]) {
    let findings = cpu(None, false).compile(&optimised(&format!("kernel k({params}) {rest}"))).unwrap().describe();
    for (topic, finding) in wanted {
        assert!(findings.contains(&(topic, finding.to_string())), "no {topic} of {finding} in {findings:?}");
    }
}

const VECTORS: &str = "x: &[f32; n], y: &mut [f32; n]";
const MATRICES: &str = "a: &[f32; h, w], b: &mut [f32; h, w]";

#[test]
fn light_kernels_move_sixteen_contiguous_lanes_without_checks() {
    let plain = |accesses| [("lanes", "16"), ("checks", "0"), ("masked branches", "0"), ("accesses", accesses)];
    assert_finds(VECTORS, "for i in 0..n { y[i] += 2.0 * x[i]; }", &plain("3 contiguous"));
    let stencil =
        "for i in 1..h - 1, j in 1..w - 1 { b[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]; }";
    assert_finds(MATRICES, stencil, &plain("5 contiguous"));
}

#[test]
fn a_loop_with_one_count_needs_no_mask_and_splats_its_loads() {
    let rest = "for i in 0..n { let mut s = 0f32; for j in 0..n { s += x[j] * x[i]; } y[i] = s; }";
    let wanted = [("accesses", "2 contiguous, 1 uniform"), ("masked branches", "0"), ("blended assignments", "0")];
    assert_finds(VECTORS, rest, &wanted);
}

#[test]
fn a_divergent_loop_blends_only_what_outlives_it() {
    let rest = "for i in 0..n {
        let (c, mut re, mut im, mut count) = (x[i], 0f32, 0f32, 0f32);
        while re * re + im * im < 4.0 { (re, im) = (re * re - im * im + c, 2.0 * re * im + c); count += 1.0; }
        y[i] = count;
    }";
    assert_finds(VECTORS, rest, &[("lanes", "8"), ("blended assignments", "1")]);
}

#[test]
fn short_rows_are_strided_and_clamped_indices_mostly_contiguous() {
    let rows = "for i in 0..n { y[i] = p[i, 0] * p[i, 1] + p[i, 2]; }";
    assert_finds("p: &[f32; n, 3], y: &mut [f32; n]", rows, &[("accesses", "1 contiguous, 3 strided")]);
    let clamped = "for i in 0..n { y[i] = x[max(i - 1, 0)] + x[min(i + 1, n - 1)]; }";
    assert_finds(VECTORS, clamped, &[("accesses", "1 contiguous, 2 mostly contiguous")]);
}

#[test]
fn a_large_launch_over_short_rows_runs_as_one_axis() {
    let raw =
        lowered(&format!("kernel k({MATRICES}) for i in 0..h, j in 0..w {{ b[i, j] = sqrt(a[i, j]); }}")).unwrap();
    let axes = |h: u64, w: u64| {
        let inputs = [[h, w, 4 * w, 4].repeat(2), vec![0, 1, h, 0, 1, w]].concat();
        let plan = Plan::new(&raw, &Facts::of(&raw, &inputs, &[0, 0])).unwrap();
        plan.optimised(plan.holding(&inputs)).space.axes.len()
    };
    assert_eq!([axes(100_000, 3), axes(100, 3), axes(100_000, 16), axes(1 << 29, 3)], [1, 2, 2, 2]);
}

#[test]
fn ragged_gathers_run_in_one_lane() {
    let rest = "for i in 0..n { let mut s = 0f32; for k in rows[i]..rows[i + 1] { s += x[columns[k]]; } y[i] = s; }";
    assert_finds(&format!("rows: &[i32; n + 1], columns: &[i32], {VECTORS}"), rest, &[("lanes", "1")]);
}

#[test]
fn a_threads_row_is_uniform_and_its_column_linear() {
    let rest = "blocks r in 0..h / 8 threads ti in 0..8, tj in 0..32 {
        if ti < 4 { for j in tj..256 step 32 { b[8 * r + ti, j] = a[8 * r + ti, j] + a[r, ti]; } }
    }";
    let findings =
        cpu(Some(16), false).compile(&optimised(&format!("kernel k({MATRICES}) {rest}"))).unwrap().describe();
    let accesses = &findings.iter().find(|(topic, _)| *topic == "accesses").unwrap().1;
    assert!(accesses.contains("contiguous") && !accesses.contains("scattered"), "{accesses}");
    assert!(findings.contains(&("masked branches", "0".into())), "{findings:?}");
}

#[test]
fn a_blocks_own_loop_parks_nobody_and_keeps_nothing_for_each_thread() {
    let rest = "blocks r in 0..n threads t in 0..256 {
        shared all: [f32; 256];
        all[t] = x[r];
        let mut half = 128;
        while half > 0 { barrier(); if t < half { all[t] += all[t + half]; } half /= 2; }
        barrier();
        if t == 0 { y[r] = all[0]; }
    }";
    assert_finds(VECTORS, rest, &[("lanes", "16"), ("regions", "3"), ("kept for each thread", "0")]);
}

#[test]
fn warp_operations_stay_within_a_region() {
    let rest = "blocks r in 0..n / 64 threads t in 0..64 { y[64 * r + t] = warp_sum(x[64 * r + t]); }";
    assert_finds(VECTORS, rest, &[("lanes", "32"), ("regions", "1")]);
}

#[cfg(target_arch = "x86_64")]
mod listings {
    use super::super::super::assembly;
    use super::*;

    fn count(params: &str, rest: &str, instruction: &str) -> usize {
        assembly(&optimised(&format!("kernel k({params}) {rest}"))).unwrap().matches(instruction).count()
    }

    #[test]
    fn atomics_on_shared_memory_take_no_lock_and_a_groups_on_one_counter_take_one() {
        let shared = "blocks r in 0..n threads t in 0..64 {
            shared total: f32; atomic_add(&mut total, x[r]); barrier(); if t == 0 { y[r] = total; }
        }";
        assert_eq!(count(VECTORS, shared, "lock "), 0);
        // The second is for the end of the row.
        assert_eq!(
            count("x: &[i32; n], total: &mut i32", "for i in 0..n { atomic_add(&mut total, x[i]); }", "lock "),
            2
        );
    }

    #[test]
    fn each_stream_is_prefetched_once_a_line_and_a_column_is_not() {
        assert_finds(VECTORS, "for i in 0..n { y[i] += 2.0 * x[i]; }", &[("prefetches", "2")]);
        let columns = "for j in 0..w { for i in 0..h { b[i, j] = a[i, j]; } }";
        assert_finds(MATRICES, columns, &[("prefetches", "0")]);
        let rows =
            "blocks i in 0..h threads t in 0..16 { for j in 0..w / 16 { b[i, 16 * j + t] = a[i, 16 * j + t]; } }";
        assert_finds(MATRICES, rows, &[("prefetches", "2")]);
    }

    #[test]
    fn what_depends_on_the_row_alone_is_computed_once() {
        assert_eq!(count(MATRICES, "for i in 0..h, j in 0..w { b[i, j] = a[i, j] * sqrt(a[i, 0]); }", "sqrt"), 1);
    }

    #[test]
    fn a_long_light_loop_in_one_lane_is_unrolled() {
        let serial = "blocks r in 0..1 threads t in 0..1 { let mut s = 0f32; for i in 0..n { s += x[i]; } y[0] = s; }";
        assert_eq!(count(VECTORS, serial, "addss"), 4 + 1);
    }

    #[test]
    fn an_arm_with_no_vector_form_is_written_once_for_all_lanes() {
        let mix = "h = mul_hi(h, h) >> h;".repeat(20);
        let rest = format!("for i in 0..n {{ let mut h = x[i]; if h > 9 {{ {mix} }} y[i] = h; }}");
        let kernel = optimised(&format!("kernel k(x: &[u64; n], y: &mut [u64; n]) {rest}"));
        let bytes = |lanes: usize| {
            let findings = cpu(Some(lanes), false).compile(&kernel).unwrap().describe();
            findings.last().unwrap().1.trim_end_matches(" bytes").parse::<usize>().unwrap()
        };
        assert!(bytes(16) < 8 * bytes(1), "{} against {}", bytes(16), bytes(1));
    }

    #[test]
    fn a_constant_divisor_needs_no_division() {
        assert_eq!(count("x: &[i32; n], y: &mut [i32; n]", "for i in 0..n { y[i] = x[i] / 7 + x[i] % 10; }", "div"), 0);
    }

    #[test]
    fn a_guard_on_the_index_leaves_whole_groups_unmasked() {
        let guarded = "blocks r in 0..n threads t in 0..64 { let i = 64 * r + t; if i < n { y[i] = x[i]; } }";
        // A copy for full masks has no test of the mask at each access; the one here tells which copy to run.
        assert_eq!(count(VECTORS, guarded, "movmskp"), 1);
    }
}
