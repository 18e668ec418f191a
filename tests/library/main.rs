//! The library, through the `gk` binary: its reference page, its examples, its accuracy and its primitives.

mod npy;
mod primitives;
mod reference;

use std::path::{Path, PathBuf};
use std::process::Command;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The devices that `GK_TEST_DEVICES` lists with commas, or else all: `cuda` if it is usable or `GK_REQUIRE_GPU` is set.
fn devices() -> Vec<String> {
    let listed = std::env::var("GK_TEST_DEVICES").unwrap_or_else(|_| {
        let tries_gpu = std::env::var_os("GK_REQUIRE_GPU").is_some()
            || gk::devices().iter().any(|device| device.usable && device.name.starts_with("cuda"));
        if tries_gpu { "debug,cpu,cuda" } else { "debug,cpu" }.into()
    });
    listed.split(',').map(str::to_owned).collect()
}

/// A script's output, or its errors.
fn run(script: &Path, folder: &Path, device: &str, params: &[String]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gk"));
    command.current_dir(folder).arg("run").arg(script).args(["--device", device]).args(params);
    let output = command.output().expect("gk starts");
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into())
    } else {
        Err(format!("{} on {device}: {}\n{}", script.display(), output.status, String::from_utf8_lossy(&output.stderr)))
    }
}

#[test]
fn math_functions_are_within_4_ulp() {
    let folder = in_repository("tests/math_accuracy");
    for device in devices() {
        let output = run(&folder.join("within_4_ulp.gk"), &folder, &device, &[]).unwrap_or_else(|why| panic!("{why}"));
        assert_eq!(output, "22 functions are within 4 ulp in f32 and f64\n");
    }
}
