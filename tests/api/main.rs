//! The Rust API, on every device. It needs no file, and no cargo once it is built.

mod allocations;
mod arguments;
mod descriptors;
mod hosting;
mod interop;
mod lists;
mod reloading;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod threads;
mod tools;

use gk::{Builder, Engine, Error};
use libtest_mimic::{Arguments, Trial};

type Outcome = Result<(), Error>;
/// A test that takes the name of a device.
type Case = (&'static str, fn(&str) -> Outcome);

#[macro_export]
macro_rules! cases {
    ($($(#[$only:meta])* $name:ident),* $(,)?) => {
        pub const CASES: &[$crate::Case] = &[$($(#[$only])* (stringify!($name), $name)),*];
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Particle {
    pos: [f32; 3],
    mass: f32,
}
gk::record!(Particle { pos, mass });

/// It has padding, and a `bool`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Tagged {
    lit: bool,
    weight: f64,
    inner: Particle,
    id: u16,
}
gk::record!(Tagged { lit, weight, inner, id });

const SAXPY: &str = "kernel saxpy(a: f32, x: &[f32; n], y: &mut [f32; n]) for i in 0..n { y[i] += a * x[i]; }";

fn builder(device: &str) -> Builder {
    Engine::builder().device(device)
}

fn engine(device: &str) -> Engine {
    builder(device).build().unwrap()
}

#[track_caller]
fn fails<T>(outcome: Result<T, Error>, words: &str) -> Error {
    let Err(error) = outcome else { panic!("expected an error with {words:?}") };
    assert!(error.to_string().contains(words), "expected {words:?} in:\n{error}");
    error
}

fn trial(name: String, is_tried: bool, test: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
    Trial::test(name, || Ok(test()?)).with_ignored_flag(!is_tried)
}

fn main() {
    let mut trials = descriptors::trials();
    let everywhere = [
        arguments::CASES,
        hosting::CASES,
        streams::CASES,
        threads::CASES,
        interop::CASES,
        lists::CASES,
        allocations::CASES,
        reloading::CASES,
        tools::CASES,
    ];
    for device in ["cpu", "debug", "cuda"] {
        let is_tried = device != "cuda" || support::tries_cuda();
        let only_here = match device {
            "cuda" => interop::gpu::CASES,
            "cpu" => reloading::HOST_CASES,
            _ => &[],
        };
        for &(name, test) in everywhere.into_iter().flatten().chain(only_here) {
            trials.push(trial(format!("{device}::{name}"), is_tried, move || test(device)));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
