//! The library, through the `gk` binary: its reference page, its examples, its accuracy and its primitives.

mod additions;
mod npy;
mod primitives;
mod reference;
#[path = "../support/mod.rs"]
mod support;

use std::path::Path;
use std::process::Command;
use support::in_repository;

/// The devices that `GK_TEST_DEVICES` lists with commas, or else all that can be tried.
fn devices() -> Vec<String> {
    let listed = std::env::var("GK_TEST_DEVICES")
        .unwrap_or_else(|_| if support::tries_cuda() { "debug,cpu,cuda" } else { "debug,cpu" }.into());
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
        assert_eq!(output, "27 functions are within 4 ulp in f32 and f64\n");
    }
}
