//! `:explain`, the commands that show code, and the warning about recompiling.

use crate::{answers, assert_has, piped, support};

const SCALE: &str = "kernel scale(const by: f32, a: &mut [f32; n]) for i in 0..n { a[i] *= by * UNIT; } const UNIT = 1;\n\
                     let mut a = zeros::<f32>(64);\n";

#[test]
fn each_remaining_check_has_a_place_and_a_reason() {
    let out = answers(
        "kernel k(at: &[i64; n], x: &[f64], out: &mut [f64; n]) for i in 0..n {\n\
         let mut p = 0;\nfor j in 0..at[i] { out[i] += x[j]; }\nwhile out[i] < 3.0 { out[i] += x[p]; p += 2; }\n\
         out[i] += x[at[i]] + x[i] + x[sqrt(i as f32) as i64];\n}\n:explain k",
    );
    assert_has(
        &out,
        &[
            "<input>:3:31 `x[j]` (index): only in the loop's fallback copy",
            "<input>:4:32 `x[p]` (index): it depends on a variable that a loop changes",
            "<input>:5:11 `x[at[i]]` (index): it depends on a value loaded from `at`",
            "as i64]` (index): it depends on a float",
            "checks: 4 of",
            "the host tests 1 condition",
            "slower than f32",
        ],
    );
}

#[test]
fn a_launched_kernel_is_explained_as_it_ran() {
    let out = answers(
        "kernel k(a: &[f32], b: &mut [f32; m]) for i in 0..m { if a[0] > 0.0 { b[i] = a[i]; } }\n\
         let mut b = zeros::<f32>(9);\n:explain k\nk(zeros::<f32>(3), &mut b);\n:explain k\nk(copy(b), &mut b);\n:explain k",
    );
    let reports: Vec<&str> = out.split("kernel k").skip(1).collect();
    assert_has(reports[0], &["for contiguous", "none compiled", "checks: 0 of 3", "f64 arithmetic       none"]);
    assert_has(reports[1], &["as last launched", "checks: 1 of 3", "`a[i]` (index): the host's test"]);
    assert_has(reports[2], &["2 compiled", "checks: 0 of 3"]);
}

#[test]
fn code_is_that_of_the_latest_launch_unless_values_are_given() {
    let launches = "scale(2.5, &mut a); scale(7.5, &mut a); scale(2.5, &mut a);";
    assert_has(&answers(&format!("{SCALE}{launches}\n:explain scale")), &["by = 2.5", "2 compiled"]);
    assert_has(&answers(&format!("{SCALE}{launches}\n:ir scale")), &["2.5"]);
    assert_has(&answers(&format!("{SCALE}{launches}\n:ir scale by=1.0 + 0.25")), &["1.25"]);
    assert_has(&answers(&format!("{SCALE}{launches}\n:cuda scale\n:asm scale")), &["__global__", "ret"]);
    assert_has(&piped(&format!("{SCALE}{launches}\nconst UNIT = 2;\n:ir scale")).1, &["needs a value for `by`"]);
}

#[test]
fn dozens_of_const_values_earn_one_warning() {
    assert_eq!(answers(&format!("{SCALE}for i in 0..100 {{ scale((i % 8) as f32, &mut a); }}")), "");
    let (_, err) = piped(&format!("{SCALE}for i in 0..70 {{ scale(i as f32, &mut a); }}"));
    assert!(err.lines().count() == 1 && err.contains("`scale`") && err.contains("`const by`"), "{err}");
}

#[test]
fn the_command_line_explains_a_block_kernel_without_a_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("k.gk");
    let kernel = "kernel k(a: &mut [f32; 64]) blocks b in 0..1 threads t in 0..64 \
                  { shared s: [f32; 64]; s[t] = a[t]; barrier(); a[t] = s[63 - t]; }";
    std::fs::write(&script, kernel).unwrap();
    let out = support::output(support::gk().arg("explain").arg(script).arg("k"));
    assert_has(&out, &["blocks of 64 threads", "256 bytes a block", "vector width"]);
    let registers = out.lines().find_map(|line| line.strip_prefix("  registers")?.split_whitespace().next()).unwrap();
    assert_eq!(registers.parse::<u8>().is_ok() && out.contains("spills               0 bytes"), support::tries_nvrtc());
}

#[test]
fn a_precondition_takes_a_short_loops_own_end() {
    let out = answers(
        "kernel k(top: i64, wall: &[i32; _, 256], out: &mut [i32; 256]) blocks b in 0..1 threads t in 0..256 {\n\
         for s in 0..20 { if t > s && t < 255 - s { out[t] += wall[top + s, t]; } barrier(); } }\n\
         k(20, zeros::<i32>([40, 256]), &mut zeros::<i32>(256));\n:explain k",
    );
    assert_has(&out, &["checks: 0 of"]);
}
