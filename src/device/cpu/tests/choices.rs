//! The optimisations that only a chosen number of lanes or a chosen launch shows. `tests/optimisations` has the rest.

use super::{RUNNING, cpu, lowered};
use crate::device::Device;
use crate::ir::{Plan, SpecialisationKey};

const MATRICES: &str = "a: &[f32; h, w], b: &mut [f32; h, w]";

fn finding(source: &str, lanes: usize, topic: &str) -> String {
    let raw = lowered(source).unwrap();
    let plan = Plan::new(&raw, &SpecialisationKey::typical(&raw), false, &RUNNING).unwrap();
    let code = cpu(Some(lanes), false).compile(&plan.optimise(u64::MAX, &RUNNING).unwrap(), &RUNNING).unwrap();
    code.describe().into_iter().find(|(other, _)| *other == topic).unwrap().1
}

#[test]
fn a_large_launch_over_short_rows_runs_as_one_axis() {
    let raw =
        lowered(&format!("kernel k({MATRICES}) for i in 0..h, j in 0..w {{ b[i, j] = sqrt(a[i, j]); }}")).unwrap();
    let axes = |h: u64, w: u64| {
        let inputs = [[h, w, 4 * w, 4].repeat(2), vec![0, 1, h, 0, 1, w]].concat();
        let plan = Plan::new(&raw, &SpecialisationKey::of(&raw, &inputs, &[0, 0]), false, &RUNNING).unwrap();
        plan.optimise(plan.holding(&inputs), &RUNNING).unwrap().space.axes.len()
    };
    assert_eq!([axes(100_000, 3), axes(100, 3), axes(100_000, 16), axes(1 << 29, 3)], [1, 2, 2, 2]);
}

#[test]
fn a_threads_row_is_uniform_and_its_column_linear() {
    let rest = "blocks r in 0..h / 8 threads ti in 0..8, tj in 0..32 {
        if ti < 4 { for j in tj..256 step 32 { b[8 * r + ti, j] = a[8 * r + ti, j] + a[r, ti]; } }
    }";
    let source = format!("kernel k({MATRICES}) {rest}");
    let accesses = finding(&source, 16, "accesses");
    assert!(accesses.contains("contiguous") && !accesses.contains("scattered"), "{accesses}");
    assert_eq!(finding(&source, 16, "masked branches"), "0");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_arm_with_no_vector_form_is_written_once_for_all_lanes() {
    let mix = "h = mul_hi(h, h) >> h;".repeat(20);
    let rest = format!("for i in 0..n {{ let mut h = x[i]; if h > 9 {{ {mix} }} y[i] = h; }}");
    let source = format!("kernel k(x: &[u64; n], y: &mut [u64; n]) {rest}");
    let bytes = |lanes| finding(&source, lanes, "code").trim_end_matches(" bytes").parse::<usize>().unwrap();
    assert!(bytes(16) < 8 * bytes(1), "{} against {}", bytes(16), bytes(1));
}
