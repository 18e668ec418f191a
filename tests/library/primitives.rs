//! Compares each primitive with a plain Rust one, on seeded inputs of sizes around every tile boundary.
//!
//! A script under `scripts/` takes a prefix of the inputs for each size, and saves its results. These must be right,
//! and the same bits on every device.

use crate::npy::{self, Element};
use crate::{devices, in_repository, run};
use std::cmp::Ordering;
use std::collections::HashMap;
use std::path::Path;

/// Inputs beyond the largest size, for scripts that need more than one for each element.
const SPARE: usize = 100_000;

/// Too slow for `debug`, and enough for the most levels, windows and rounds that a primitive has.
const LARGE: usize = 5_000_011;

/// SplitMix64.
fn random_words(mut state: u64, count: usize) -> Vec<u64> {
    let next = |_| {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    };
    (0..count).map(next).collect()
}

fn around(boundaries: &[usize]) -> Vec<usize> {
    [0, 1, 2].into_iter().chain(boundaries.iter().flat_map(|&at| [at - 1, at, at + 1])).chain([LARGE]).collect()
}

/// The inputs and results of one size, on one device.
struct Trial<'a> {
    words: &'a [u64],
    size: usize,
    folder: &'a Path,
    device: &'a str,
}

impl Trial<'_> {
    fn input<T>(&self, from_word: impl Fn(u64) -> T) -> Vec<T> {
        self.words[..self.size].iter().map(|word| from_word(*word)).collect()
    }

    fn fractions(&self) -> Vec<f32> {
        self.input(fraction)
    }

    fn result<T: Element>(&self, name: &str) -> Vec<T> {
        npy::read(&self.folder.join(format!("{name}_{}.npy", self.size)))
    }

    fn compare<T: Element, U: std::fmt::Debug>(&self, name: &str, expected: Vec<U>, agree: impl Fn(T, &U) -> bool) {
        let (found, context) = (self.result::<T>(name), format!("{name} of {} on {}", self.size, self.device));
        assert_eq!(found.len(), expected.len(), "the length of {context}");
        if let Some(at) = (0..found.len()).find(|&at| !agree(found[at], &expected[at])) {
            panic!("{context} has {:?} at {at}, not {:?}", found[at], expected[at]);
        }
    }

    fn expect<T: Element>(&self, name: &str, expected: impl IntoIterator<Item = T>) {
        self.compare(name, expected.into_iter().collect(), |found: T, expected| found == *expected);
    }

    fn expect_close(&self, name: &str, expected: impl IntoIterator<Item = f64>) {
        let is_close = |found: f32, expected: &f64| (f64::from(found) - expected).abs() <= 1e-5 * expected.abs();
        self.compare(name, expected.into_iter().collect(), is_close);
    }
}

fn trials(script: &str, sizes: &[usize], check: impl Fn(&Trial)) {
    let words = random_words(script.bytes().map(u64::from).sum(), sizes.iter().max().unwrap() + SPARE);
    let mut first_seen = HashMap::new();
    for device in devices() {
        let sizes: Vec<usize> = sizes.iter().copied().filter(|&size| size < LARGE || device != "debug").collect();
        let temporary = tempfile::tempdir().unwrap();
        let (inputs, folder) = (temporary.path(), temporary.path().join("results"));
        std::fs::create_dir(&folder).unwrap();
        npy::write(&inputs.join("words.npy"), &words[..sizes.iter().max().unwrap() + SPARE]);
        npy::write(&inputs.join("sizes.npy"), &sizes.iter().map(|&size| size as i64).collect::<Vec<_>>());
        let path = in_repository(&format!("tests/library/scripts/{script}.gk"));
        run(&path, inputs, &device, &[]).unwrap_or_else(|why| panic!("{why}"));
        for size in sizes {
            check(&Trial { words: &words, size, folder: &folder, device: &device });
        }
        for file in folder.read_dir().unwrap().map(Result::unwrap) {
            let digest = blake3::hash(&std::fs::read(file.path()).unwrap());
            let (first, other) = first_seen.entry(file.file_name()).or_insert((digest, device.clone()));
            assert!(digest == *first, "{:?} differs between {other} and {device}", file.file_name());
        }
    }
}

/// Matches `fraction` in the scripts.
fn fraction(word: u64) -> f32 {
    (word >> 40) as f32 / 16_777_216.0
}

/// Matches `then` in the scripts: a word is the map `x -> (upper half | 1) * x + lower half`.
fn then(f: u64, g: u64) -> u64 {
    let scale = |map: u64| (map >> 32) as u32 | 1;
    let shift = (f as u32).wrapping_mul(scale(g)).wrapping_add(g as u32);
    u64::from(scale(f).wrapping_mul(scale(g))) << 32 | u64::from(shift)
}

fn running<T: Copy>(values: impl IntoIterator<Item = T>, op: impl Fn(T, T) -> T) -> Vec<T> {
    let mut total = None;
    values.into_iter().map(|x| *total.insert(total.map_or(x, |total| op(total, x)))).collect()
}

fn widened(values: &[f32]) -> impl Iterator<Item = f64> {
    values.iter().map(|x| f64::from(*x))
}

#[test]
fn sums_counts_and_extremes() {
    trials("folds", &around(&[16, 32, 128, 4096, 12288, 16384, 32768]), |t| {
        let (x, small) = (t.fractions(), t.input(|word| word as i16 >> 6));
        t.expect("sum", [t.input(|word| word).into_iter().fold(0, u64::wrapping_add)]);
        t.expect("count", [small.iter().filter(|x| **x > 100).count() as i64]);
        t.expect_close("float_sum", [widened(&x).sum()]);
        t.expect_close("dot", [widened(&x).map(|x| x * (1.0 - x)).sum()]);
        if let (Some(&least), Some(&most)) = (small.iter().min(), small.iter().max()) {
            let place = |value: i16| small.iter().position(|x| *x == value).unwrap() as i64;
            t.expect("extremes", [least.into(), most.into(), place(least), place(most)]);
        }
    });
}

#[test]
fn ordered_reductions() {
    trials("reductions", &around(&[8, 16, 128, 256, 512, 2048, 4096, 16384, 49152]), |t| {
        let maps = t.input(|word| word);
        let reduced = |maps: &[u64]| maps.iter().copied().fold(7, then);
        t.expect("reduce", [reduced(&maps)]);
        t.expect("large_reduce", [reduced(&maps)]);
        t.expect_close("float_reduce", [1.0 + widened(&t.fractions()).sum::<f64>()]);
        let offsets = [0, 0, 1, 3, 30, 30, 200, 999, 1000].map(|part| t.size * part / 1000);
        t.expect("segments", offsets.windows(2).map(|ends| reduced(&maps[ends[0]..ends[1]])));
        t.expect_close("float_segments", offsets.windows(2).map(|at| widened(&t.fractions()[at[0]..at[1]]).sum()));
    });
}

#[test]
fn scans() {
    trials("scans", &around(&[4, 32, 64, 128, 256, 512, 1024, 4096, 8192, 24576]), |t| {
        let maps = t.input(|word| word);
        t.expect("scan", running(maps.iter().copied(), then));
        t.expect("large_scan", running(maps.iter().copied(), then));
        t.expect("exclusive", running([7].into_iter().chain(maps).take(t.size), then));
        t.expect("byte_cumsum", running(t.input(|word| word as u8), u8::wrapping_add));
        t.expect_close("cumsum", running(widened(&t.fractions()), |x, y| x + y));
    });
}

#[test]
fn filters() {
    trials("filters", &around(&[32, 256, 512, 1024, 4096, 8192, 16384, 32768]), |t| {
        t.expect("half", t.fractions().into_iter().filter(|x| *x < 0.5));
        t.expect("all", t.fractions());
        t.expect("few", t.input(|word| word).into_iter().filter(|word| word % 1000 == 0));
        t.expect("large", t.input(|word| word).into_iter().filter(|word| word % 3 != 0));
    });
}

fn counted(bins: usize, values: impl IntoIterator<Item = i64>) -> Vec<i64> {
    let mut counts = vec![0; bins];
    values.into_iter().filter(|value| (0..bins as i64).contains(value)).for_each(|value| counts[value as usize] += 1);
    counts
}

#[test]
fn counting() {
    trials("counting", &around(&[512, 8192, 32768, 131072]), |t| {
        t.expect("bytes", counted(256, t.input(|word| (word as u8).into())));
        for bins in [1, 257, 8192, 8193, 65537] {
            t.expect(&format!("bins{bins}"), counted(bins, t.input(|word| (word % (bins as u64 + 2)) as i64 - 1)));
        }
        let edges: Vec<f32> = (0..10).map(|bin| (0.25 + f64::from(bin) * 0.05) as f32).collect();
        let inside = t.input(|word| (word % 1000) as f32 / 1000.0).into_iter().filter(|x| *x <= 0.75);
        t.expect("histogram", counted(10, inside.map(|x| edges.partition_point(|edge| *edge <= x) as i64 - 1)));
    });
}

fn stable_order<T>(keys: &[T], order: impl Fn(&T, &T) -> Ordering) -> Vec<usize> {
    let mut places: Vec<usize> = (0..keys.len()).collect();
    places.sort_by(|a, b| order(&keys[*a], &keys[*b]));
    places
}

fn float_order(a: f64, b: f64) -> Ordering {
    if a.is_nan() || b.is_nan() { a.is_nan().cmp(&b.is_nan()) } else { a.total_cmp(&b) }
}

#[test]
fn sorts_of_keys() {
    trials("sorts", &around(&[32, 512, 6144, 12288]), |t| {
        let mut keys = t.input(|word| word as i32);
        keys.sort();
        t.expect("sort", keys.iter().copied());
        t.expect("search", t.input(|word| keys.partition_point(|key| *key < (word as i32 | 1)) as i64));
        let mut small = t.input(|word| word as i16 >> 3);
        small.sort();
        small.dedup();
        t.expect("unique", small);
    });
}

#[test]
fn sorts_of_pairs() {
    trials("pairs", &around(&[2304, 3072, 4608]), |t| {
        let places = |order: Vec<usize>| order.into_iter().map(|at| at as i64);
        let singles = t.input(|word| f32::from_bits(word as u32 & 0xffc0_0001));
        t.expect("singles", places(stable_order(&singles, |a, b| float_order((*a).into(), (*b).into()))));
        let doubles = t.input(|word| f64::from_bits(word & 0xfff8_0000_0000_0001));
        t.expect("doubles", places(stable_order(&doubles, |a, b| float_order(*a, *b))));
        let order = stable_order(&t.input(|word| (word % 1000) as i64), Ord::cmp);
        t.expect("by_key", order.iter().map(|at| t.words[*at]));
        t.expect("large_by_key", order.iter().map(|at| t.words[*at]));
    });
}

#[test]
fn sorts_with_a_comparison() {
    trials("merges", &around(&[16, 32, 48, 64, 1024, 5000]), |t| {
        let mut words = t.input(|word| word);
        words.sort_by_key(|word| std::cmp::Reverse(word % 500));
        t.expect("merged", words);
    });
}

#[test]
fn matrices() {
    // The script makes three extents from each size, in the same way.
    let extents = |size: usize| (size, size * 5 % 67, size * 3 % 256);
    trials("matrices", &[0, 1, 7, 15, 16, 31, 43, 64, 67, 85, 127, 128, 129, 147, 384], |t| {
        let (m, k, n) = extents(t.size);
        let (a, b) = (|i: usize, p: usize| t.words[i * k + p], |p: usize, j: usize| t.words[50_000 + p * n + j]);
        let cells = |rows: usize, columns: usize| (0..rows).flat_map(move |i| (0..columns).map(move |j| (i, j)));
        t.expect("transpose", cells(k, m).map(|(p, i)| a(i, p)));
        t.expect("float_transpose", cells(n, k).map(|(j, p)| fraction(b(p, j))));
        let fused = |(i, j)| (0..k).fold(0.0, |total, p| fraction(a(i, p)).mul_add(fraction(b(p, j)), total));
        t.expect("matmul", cells(m, n).map(fused));
        let wrapped = |(i, j)| (0..k).map(|p| a(i, p).wrapping_mul(b(p, j))).fold(0, u64::wrapping_add);
        t.expect("integer_matmul", cells(m, n).map(wrapped));
    });
}

#[test]
fn random_arrays() {
    trials("random", &[1001, 20_002, 20_003], |t| {
        let moment = |x: &[f64], power: i32| x.iter().map(|x| x.powi(power)).sum::<f64>() / x.len() as f64;
        let margin = 5.0 / (t.size as f64).sqrt();
        for x in [widened(&t.result("uniform_f32")).collect(), t.result::<f64>("uniform_f64")] {
            assert!(x.len() == t.size && x.iter().all(|x| (0.0..1.0).contains(x)));
            assert!((moment(&x, 1) - 0.5).abs() < 0.3 * margin && (moment(&x, 2) - 1.0 / 3.0).abs() < 0.3 * margin);
        }
        for x in [widened(&t.result("normal_f32")).collect(), t.result::<f64>("normal_f64")] {
            assert!(moment(&x, 1).abs() < margin && (moment(&x, 2) - 1.0).abs() < 1.5 * margin);
            assert!((moment(&x, 4) - 3.0).abs() < 10.0 * margin);
        }
    });
}
