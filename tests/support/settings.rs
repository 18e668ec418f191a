//! A seeded test's settings come from the environment, since `cargo test` gives its arguments to every test.

use std::fmt::Debug;
use std::str::FromStr;

/// The value of `GK_FUZZ_<name>`.
pub fn setting<T: FromStr<Err: Debug>>(name: &str, default: T) -> T {
    std::env::var(format!("GK_FUZZ_{name}")).map_or(default, |text| text.parse().expect(name))
}

/// Whether the arguments ask for a list of tests, or for tests of other names.
pub fn is_filtered_out(test: &str) -> bool {
    let arguments = libtest_mimic::Arguments::from_args();
    arguments.list || arguments.ignored || arguments.filter.is_some_and(|filter| !test.contains(&filter))
}
