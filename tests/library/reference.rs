//! `docs/library.md` is made from the library's doc comments, whose examples must run.

use crate::{devices, in_repository, run};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// The page's sections, and the files or folders under `stdlib/` that each covers.
const SECTIONS: &[(&str, &[&str])] = &[
    ("Math", &["math/basic.gk", "math"]),
    ("Integers", &["integers.gk"]),
    ("Types", &["types.gk"]),
    ("Small vectors", &["vectors.gk"]),
    ("Making arrays", &["arrays/making.gk"]),
    ("Shape", &["arrays/shape.gk"]),
    ("Element by element", &["arrays/elementwise.gk"]),
    ("Reductions", &["reductions/sum.gk", "reductions"]),
    ("Scans and filters", &["scans/scan.gk", "scans"]),
    ("Order", &["order"]),
    ("Counting", &["counting.gk"]),
    ("Matrices", &["matrices"]),
    ("Random numbers", &["random"]),
    ("Files", &["host/files.gk"]),
    ("Devices", &["host/devices.gk"]),
    ("Memory", &["host/memory.gk"]),
    ("Regions", &["regions.gk"]),
    ("Checks", &["checks.gk"]),
    ("Blocks", &["kernels/blocks.gk"]),
    ("Warps", &["kernels/warps.gk"]),
    ("Atomics", &["kernels/atomics.gk"]),
];

const INTRODUCTION: &str = "# The library

<!-- Made from the doc comments under stdlib/ by: GK_BLESS=1 cargo test --test library reference -->

All of these are always in scope. Whatever computes on data gives the same bits on every device and in every run,
and returns a new array unless it says that it shares storage. Reductions take any rank as one row-major run.

| In a signature | Takes |
|---|---|
| `T: Number`, `T: Integer`, `T: Float` | a scalar type of that kind |
| `Count` | any integer |
| `Shape<R>` | an integer, or `[h, w, …]` with `R` extents |
| `Nested<T, R>` | a fixed array with `R` levels |
| `Elements<T, R>` | an array or a view, or one `T` |
| `Owned<X>` | any value; a view counts as an array |
| `fn(Indices<R>) -> T` | a function of `R` indices |
| `Array<T, R>`, `&[T]` | an array or a view |
| `&[T; ..]` | the same, of any rank |
| `const R: OrOne` | a rank, which is 1 if it is left out |
| `#[elementwise]` | fixed arrays and arrays too, element by element |
";

/// A public item, and its doc comment without the slashes.
struct Item {
    name: String,
    signature: String,
    doc: String,
}

impl Item {
    fn example(&self) -> Option<&str> {
        Some(self.doc.split_once("```gk\n")?.1.split_once("```")?.0)
    }
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.to_owned()] };
    let mut files: Vec<PathBuf> = entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect();
    files.sort();
    files
}

fn public_items(file: &Path) -> Vec<Item> {
    let (mut items, mut doc, mut attributes) = (Vec::new(), String::new(), String::new());
    for line in std::fs::read_to_string(file).unwrap().lines() {
        if let Some(text) = line.strip_prefix("///") {
            writeln!(doc, "{}", text.strip_prefix(' ').unwrap_or(text)).unwrap();
            continue;
        } else if line.starts_with("#[") {
            write!(attributes, "{line} ").unwrap();
            continue;
        }
        let (doc, attributes) = (std::mem::take(&mut doc), std::mem::take(&mut attributes));
        let named = ["fn ", "kernel ", "struct ", "type ", "const "].iter().find_map(|word| line.strip_prefix(word));
        if let Some(rest) = named.filter(|rest| !rest.starts_with('_')) {
            let name = rest.chars().take_while(|c| *c == '_' || c.is_alphanumeric()).collect();
            let declaration = if line.starts_with("fn ") { line.split(" {").next().unwrap() } else { line };
            items.push(Item { name, signature: attributes + declaration.trim_end_matches(';'), doc });
        }
    }
    items
}

fn sections() -> Vec<(&'static str, Vec<Item>)> {
    let library = in_repository("stdlib");
    let mut left: BTreeSet<PathBuf> = files_under(&library).into_iter().collect();
    let section = |(title, paths): &(&'static str, &[&str])| {
        let files = paths.iter().flat_map(|path| files_under(&library.join(path)));
        (*title, files.filter(|file| left.remove(file)).flat_map(|file| public_items(&file)).collect())
    };
    let sections = SECTIONS.iter().map(section).collect();
    left.retain(|file| !public_items(file).is_empty());
    assert!(left.is_empty(), "no section covers {left:?}");
    sections
}

fn page() -> String {
    let (mut index, mut body) = (String::from("\n| Section | Names |\n|---|---|\n"), String::new());
    for (title, items) in sections() {
        let mut names: Vec<String> = items.iter().map(|item| format!("`{}`", item.name)).collect();
        names.dedup();
        writeln!(index, "| [{title}](#{}) | {} |", title.to_lowercase().replace(' ', "-"), names.join(" ")).unwrap();
        write!(body, "\n## {title}\n").unwrap();
        for item in items {
            write!(body, "\n### {}\n\n`{}`\n\n{}", item.name, item.signature, item.doc).unwrap();
        }
    }
    format!("{INTRODUCTION}{index}{body}")
}

#[test]
fn reference_page_is_current() {
    let path = in_repository("docs/library.md");
    if std::env::var_os("GK_BLESS").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|text| text == page());
    assert!(is_current, "docs/library.md is stale: run this test again with GK_BLESS=1");
}

#[test]
fn every_public_item_has_an_example_that_runs() {
    let folder = tempfile::tempdir().unwrap();
    let mut failures = Vec::new();
    for item in sections().into_iter().flat_map(|(_, items)| items) {
        let Some(example) = item.example().filter(|example| example.contains(&item.name)) else {
            failures.push(format!("`{}` has no example that uses it", item.signature));
            continue;
        };
        let script = folder.path().join(format!("{}.gk", item.name));
        std::fs::write(&script, example).unwrap();
        failures.extend(devices().iter().filter_map(|device| run(&script, folder.path(), device, &[]).err()));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
