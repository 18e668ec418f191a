//! GPUs, drivers and NVRTCs of many kinds, through the stand-in for CUDA's driver.
//!
//! The stand-in runs no kernels, so these tests show that code is made and accepted. The cases show what it computes.

mod embedded;
mod queue;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod tuning;

use libtest_mimic::{Arguments, Trial};
use std::path::{Path, PathBuf};
use std::process::Command;
use support::driver::stand_in;

/// Compute capabilities, with the KiB of shared memory that each gives a block. The first is the oldest that gk supports.
const GPUS: [(&str, usize); 5] = [("5.0", 48), ("7.5", 64), ("8.6", 99), ("8.9", 99), ("12.0", 99)];

const ON_A_GPU: &str = "let a = arange::<i32>(4); print(!is_cpu());";

fn gk(settings: &str) -> Command {
    let mut command = support::gk();
    stand_in(&mut command, settings);
    command
}

/// What a script prints, and what gk says besides.
fn run(command: &mut Command, source: &str) -> (String, String) {
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, source).unwrap();
    let done = command.arg("run").arg(script.path()).output().unwrap();
    assert!(done.status.code().is_some(), "{}", done.status);
    (String::from_utf8(done.stdout).unwrap().trim_end().into(), String::from_utf8(done.stderr).unwrap())
}

#[track_caller]
fn succeeds(command: &mut Command, source: &str) -> String {
    let (printed, said) = run(command, source);
    assert_eq!(said, "");
    printed
}

/// The folder in which pip has put this version of NVRTC, for a Python on the `PATH`.
fn installed_nvrtc(major: u32) -> Option<PathBuf> {
    let package = if major == 12 { "cuda_nvrtc" } else { "cu13" };
    let path = std::env::var_os("PATH")?;
    let pythons = std::env::split_paths(&path).filter_map(|bin| bin.join("../lib").read_dir().ok()).flatten().flatten();
    let mut folders = pythons.map(|python| python.path().join(format!("site-packages/nvidia/{package}/lib")));
    folders.find(|folder| folder.join(format!("libnvrtc.so.{major}")).exists())
}

fn auto_uses_the_cpu_until_the_advised_nvrtc_is_installed() {
    let (new, old) = (installed_nvrtc(13).unwrap(), installed_nvrtc(12).unwrap());
    for machine in ["gpus=6.1", "gpus=7.0", "gpus=8.6 driver=12.4"] {
        let (printed, said) = run(gk(machine).env("GK_NVRTC", &new), ON_A_GPU);
        assert!(printed == "false" && said.contains("`pip install nvidia-cuda-nvrtc-cu12`"), "{printed} {said}");
        let listed = support::output(gk(machine).env("GK_NVRTC", &new).arg("devices"));
        assert!(listed.starts_with("cuda:0  not usable: NVRTC 13."), "{listed}");

        assert_eq!(succeeds(&mut gk(&format!("{machine} nvrtc=installed")), ON_A_GPU), "true");
        let both = std::env::join_paths([&new, &old]).unwrap();
        assert_eq!(succeeds(gk(machine).env("GK_NVRTC", both), ON_A_GPU), "true");
    }
}

fn each_gpu_gets_its_own_nvrtc() {
    let source = r#"on device("cuda:0") { arange::<i32>(4); } on device("cuda:1") { arange::<i32>(4); } print(stats().compiles);"#;
    assert_eq!(succeeds(&mut gk("gpus=12.0,6.1 nvrtc=installed"), source), "2");
}

fn the_library_fits((capability, shared): (&str, usize)) {
    let source = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpus/library.gk")).unwrap();
    let mut command = gk(&format!("gpus={capability} shared={shared} nvrtc=installed"));
    let printed = succeeds(command.env("GK_DEVICE", "cuda"), &source);
    assert!(printed.starts_with("compiled "), "{printed}");
}

/// Three launches of a kernel that takes `64 * arrays` numbers, and uses each in a way that the host cannot.
fn many_arguments(arrays: usize) -> String {
    let list = |item: &dyn Fn(usize) -> String| (0..arrays).map(item).collect::<String>();
    // Each array has a branch of its own, since NVRTC takes minutes over thousands of loads in a row.
    let (params, steps) = (
        list(&|p| format!("p{p}: [i32; 64], ")),
        list(&|p| format!("if i == {p} {{ out[i] = mixed(out[i], p{p}); }}")),
    );
    format!(
        "fn mixed(start: i32, words: [i32; 64]) -> i32 {{
            let mut hash = start;
            #[unroll]
            for k in 0..64 {{ hash = (hash ^ words[k]) * 3 + 1; }}
            hash
        }}
        kernel mix({params} out: &mut [i32; n]) for i in 0..n {{ {steps} }}
        let mut hashes = zeros::<i32>([3, {arrays}]);
        for row in 0..3 {{ mix({} &mut hashes[row]); }}
        print(sum(hashes));",
        list(&|p| format!("[(row + {p}) as i32; 64], "))
    )
}

fn an_old_gpu_takes_more_than_4_kib_of_arguments() {
    assert_eq!(succeeds(&mut gk("gpus=6.1 nvrtc=installed"), &many_arguments(9)), "0");
}

fn a_real_gpu_takes_more_than_32_kib_of_arguments() {
    let hashes = |device| succeeds(support::gk().env("GK_DEVICE", device), &many_arguments(65));
    assert_eq!(hashes("cuda"), hashes("debug"));
}

fn every_type_fits_the_least_shared_memory() {
    let source = "
        fn last<const N>() { let a = zeros::<[u8; N]>(10); reduce(a, a[0], |x, y| y); scan(a, |x, y| y); }
        fn order<K, V>() { sort(zeros::<K>(10)); sort_by_key(zeros::<K>(10), zeros::<V>(10)); }
        order::<f64, f64>();
        order::<f32, f32>();
        order::<i16, i64>();
        sum(zeros::<[f64; 6]>(10));
        sum(zeros::<[f64; 7]>(10));
        sum(zeros::<[f64; 193]>(10));
        last::<1544>();
        print(!is_cpu());";
    assert_eq!(succeeds(&mut gk("shared=48"), source), "true");
}

fn auto_passes_over_a_gpu_that_is_not_usable() {
    assert_eq!(succeeds(&mut gk("gpus=6.1,8.6"), r#"print(device() == device("cuda:1"));"#), "true");
}

fn a_gpu_newer_than_nvrtc_gets_ptx() {
    assert_eq!(succeeds(&mut gk("gpus=12.0 driver=12.8 nvrtc=12.4"), ON_A_GPU), "true");
}

fn the_pool_stays_near_the_most_that_was_live() {
    let source = "
        let mut most = 0;
        for step in 0..100 { empty::<u8>((200 + 4 * step) << 20); most = max(most, stats().bytes_cached); }
        print(most >> 20);";
    let most: usize = succeeds(&mut gk("memory=8192"), source).parse().unwrap();
    // The largest array, and a quarter of the rest of the card.
    assert!((596..=596 + (8192 - 596) / 4).contains(&most), "{most} MiB");
    let most: usize = succeeds(support::gk().env("GK_DEVICE", "cpu"), source).parse().unwrap();
    assert!((596..=596 + 512).contains(&most), "{most} MiB");
}

fn the_pool_is_emptied_wherever_the_driver_runs_out() {
    let source = "
        empty::<u8>(900 << 20);
        kernel count() for i in 0..4 { print(i); }
        on stream() { count(); }
        print(stats().bytes_cached);";
    for call in
        ["cuModuleLoadData", "cuLaunchKernelEx", "cuStreamCreate", "cuEventCreate", "cuMemAlloc_v2", "cuMemHostAlloc"]
    {
        assert_eq!(succeeds(&mut gk(&format!("memory=1024 needs={call}:512")), source), "0", "{call}");
    }
    assert_eq!(succeeds(&mut gk("memory=1024"), source), (900 << 20).to_string());
}

fn some_errors_lose_the_context() {
    for (code, is_lost) in [(226, true), (810, true), (716, true), (701, false), (919, false), (123_456, false)] {
        let (_, said) = run(&mut gk(&format!("fail=cuCtxSynchronize:{code}")), ON_A_GPU);
        assert!(said.contains(&format!("failed in `cuCtxSynchronize`: error {code}")), "{said}");
        assert_eq!(said.contains("the CUDA context is lost"), is_lost, "{said}");
    }
}

fn large_copies_arrive_whole() {
    let source = r#"
        let host = on device("cpu") { arange::<i32>(5_000_001) };
        let back = to(to(host, device("cuda")), device("cpu"));
        on device("cpu") { assert_eq(back, host); }
        print(len(back));"#;
    assert_eq!(succeeds(&mut gk("gpus=9.0"), source), "5000001");
}

fn trial(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

macro_rules! trials {
    ($($test:path),*) => {
        vec![$(trial(stringify!($test), $test)),*]
    };
}

// The stand-in says that everything takes 250 µs.
fn a_profile_has_the_times_that_the_gpu_measured() {
    let source = "kernel bump(a: &mut [f32; n]) for i in 0..n { a[i] += 1.0; }
        let mut a = zeros::<f32>(250); a[0] = 1.0;
        for _ in 0..3000 { bump(&mut a[..125]); bump(&mut a[125..]); }
        let b = 2.0 * a;
        let first = b[0];";
    let (_, said) = run(gk("gpus=9.0").arg("--profile"), source);
    let lines: Vec<String> = said.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert!(lines[1].starts_with("bump ") && lines[1].contains(":1 6000 1.50 s 100.0% 2.00 MB/s"), "{said}");
    assert!(lines[2].starts_with("2.0 * a ") && lines[2].contains(":4 1 250 µs 0.0% 8.00 MB/s"), "{said}");
    assert_eq!(lines[3], "copies to a GPU: 1, of 4.00 B in 250 µs, at 16.0 kB/s");
    assert!(
        lines[4].starts_with("copies from a GPU: 1, of 4.00 B") && lines[5].starts_with("waits for a GPU: 1,"),
        "{said}"
    );
}

fn main() -> std::process::ExitCode {
    if let Ok(name) = std::env::var("GK_EMBEDDED_TEST") {
        embedded::TESTS.iter().find(|(known, ..)| *known == name).unwrap().2().unwrap();
        return std::process::ExitCode::SUCCESS;
    }
    let mut trials = trials![
        auto_uses_the_cpu_until_the_advised_nvrtc_is_installed,
        each_gpu_gets_its_own_nvrtc,
        an_old_gpu_takes_more_than_4_kib_of_arguments
    ];
    trials.extend(GPUS.map(|gpu| trial(&format!("the_library_fits/{}", gpu.0), move || the_library_fits(gpu))));
    let is_tried = support::is_required("nvrtc") || installed_nvrtc(12).and(installed_nvrtc(13)).is_some();
    trials = trials.into_iter().map(|trial| trial.with_ignored_flag(!is_tried)).collect();
    trials.extend(trials![
        every_type_fits_the_least_shared_memory,
        auto_passes_over_a_gpu_that_is_not_usable,
        a_gpu_newer_than_nvrtc_gets_ptx,
        the_pool_stays_near_the_most_that_was_live,
        the_pool_is_emptied_wherever_the_driver_runs_out,
        some_errors_lose_the_context,
        large_copies_arrive_whole,
        a_profile_has_the_times_that_the_gpu_measured,
        queue::steps_that_repeat_need_few_updates,
        queue::graphs_are_updated_where_scalars_and_slices_change,
        queue::reads_writes_prints_and_frees_keep_their_places,
        queue::streams_keep_their_order,
        queue::commands_run_singly_where_the_driver_refuses_a_graph,
        queue::a_graph_that_fails_is_a_fault,
        queue::the_host_runs_ahead_of_the_compiler,
        tuning::a_switch_or_an_attribute_fixes_the_tiling,
        tuning::small_launches_and_short_rows_start_with_a_point_a_thread,
        tuning::a_middling_stencil_starts_with_one_row_a_thread,
        queue::launches_overlap_only_where_the_gpu_and_its_driver_can,
        streams::a_stream_waits_only_for_uses_that_conflict,
        streams::many_small_uses_are_all_remembered,
        streams::reused_memory_waits_for_its_last_owner
    ]);
    let real = trials![a_real_gpu_takes_more_than_32_kib_of_arguments];
    trials.extend(real.into_iter().map(|trial| trial.with_ignored_flag(!support::tries_cuda())));
    // The loader reads its path when a process starts, so each of these runs in a new one.
    trials.extend(embedded::TESTS.iter().map(|(name, settings, _)| {
        Trial::test(*name, move || {
            let mut command = Command::new(std::env::current_exe()?);
            stand_in(command.env("GK_EMBEDDED_TEST", name).env("GK_THREADS", "3"), settings);
            support::output(&mut command);
            Ok(())
        })
    }));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
