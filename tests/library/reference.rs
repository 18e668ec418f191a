//! `docs/library.md` and the pages under `docs/library` are made from the library's comments, whose examples must run.

use crate::{devices, in_repository, run};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

/// The page's sections, and the files or folders under `stdlib/` that each covers.
const SECTIONS: &[(&str, &[&str])] = &[
    ("Math", &["math/basic.gk", "math"]),
    ("Integers", &["integers.gk"]),
    ("Types", &["types.gk"]),
    ("Options", &["options.gk"]),
    ("Small vectors", &["vectors.gk"]),
    ("Shape and views", &["arrays/shape.gk", "arrays/views.gk"]),
    ("Element by element", &["arrays/elementwise.gk", "arrays/selecting.gk"]),
    ("Making arrays", &["arrays/making.gk", "arrays"]),
    ("Reductions", &["reductions/sum.gk", "reductions"]),
    ("Scans and filters", &["scans/scan.gk", "scans"]),
    ("Order", &["order"]),
    ("Counting", &["counting.gk"]),
    ("Matrices", &["matrices"]),
    ("Linear algebra", &["linear_algebra"]),
    ("Complex numbers", &["complex.gk"]),
    ("Fourier transforms", &["fourier/transforms.gk", "fourier"]),
    ("Derivatives", &["derivatives.gk"]),
    ("Random numbers", &["random"]),
    ("Lists", &["host/lists.gk"]),
    ("Text", &["host/text.gk"]),
    ("Files", &["host/files.gk"]),
    ("Charts", &["host/plots.gk"]),
    ("Devices", &["host/devices.gk"]),
    ("Memory", &["host/memory.gk"]),
    ("Regions", &["regions.gk"]),
    ("Checks", &["checks.gk"]),
    ("Blocks", &["kernels/blocks.gk"]),
    ("Warps", &["kernels/warps.gk"]),
    ("Atomics", &["kernels/atomics.gk"]),
    ("Tiles", &["kernels/tiles.gk"]),
];

const INTRODUCTION: &str = "# The library

<!-- Made from the doc comments under stdlib/ by: GK_BLESS=1 cargo test --test library reference -->

All of these are always in scope. Whatever computes on data gives the same bits on every device and in every run,
and returns a new array unless it says that it shares storage. Reductions take any rank as one row-major run.
[From NumPy](numpy.md) lists its names beside these.

| In a signature | Takes |
|---|---|
| `T: Number`, `T: Integer`, `T: Float` | a scalar type of that kind |
| `Count` | any integer |
| `Shape<R>` | an integer, or `[h, w, …]` with `R` extents |
| `Nested<T, R>` | a fixed array with `R` levels |
| `Elements<T, R>` | an array or a view, or one `T` |
| `Owned<X>` | any value; a view counts as an array |
| `Ranked<T, { R - 1 }>` | as a result, an array of that rank, or at rank 0 one `T` |
| `Real<T>` | as a result, `f64` for an integer or a `bool`, and else `T` |
| `axis`, `keepdims`, `ddof` | arguments by name only. A negative axis counts from the end |
| `fn(Indices<R>) -> T` | a function of `R` indices |
| `Array<T, R>`, `&[T]` | an array or a view |
| `&[T; ..]` | the same, of any rank |
| `const R: OrOne` | a rank, which is 1 if it is left out |
| `#[elementwise]` | fixed arrays and arrays too, element by element |
| `#[added]` | only the calls that [none of your own functions accepts](language.md#overloads) |
";

/// A public item, and its doc comment without the slashes.
pub struct Item {
    pub name: String,
    pub signature: String,
    doc: String,
}

impl Item {
    pub fn example(&self) -> Option<&str> {
        Some(self.doc.split_once("```gk\n")?.1.split_once("```")?.0)
    }
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.to_owned()] };
    let mut files: Vec<PathBuf> = entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect();
    files.sort();
    files
}

/// The comment at the top of a file, without the slashes.
fn opening_comment(file: &Path) -> String {
    let text = std::fs::read_to_string(file).unwrap();
    let lines = text.lines().map_while(|line| line.strip_prefix("//").filter(|rest| !rest.starts_with('/')));
    lines.flat_map(|line| [line.trim_start(), "\n"]).collect()
}

/// The signature of the function that `text` starts with, on one line. A brace after a comma opens a rank, not the body.
fn head_of(text: &str) -> String {
    let is_end = |(at, c): &(usize, char)| *c == '{' && !text[..*at].ends_with(", ") || text[*at..].starts_with(";\n");
    let head = &text[..text.char_indices().find(is_end).unwrap().0];
    head.split_whitespace().collect::<Vec<_>>().join(" ").replace("( ", "(").replace(", )", ")")
}

fn public_items(file: &Path) -> Vec<Item> {
    let (mut items, mut doc, mut attributes) = (Vec::new(), String::new(), String::new());
    let (text, mut owner) = (std::fs::read_to_string(file).unwrap(), None);
    for mut line in text.lines() {
        let from_here = &text[line.as_ptr() as usize - text.as_ptr() as usize..];
        owner = line.starts_with("impl").then(|| line.trim_end_matches(" {")).or(owner.filter(|_| line != "}"));
        if owner.is_some() {
            line = line.strip_prefix("    ").unwrap_or(line);
        }
        if let Some(text) = line.strip_prefix("///") {
            writeln!(doc, "{}", text.strip_prefix(' ').unwrap_or(text)).unwrap();
            continue;
        } else if line.starts_with("#[") {
            write!(attributes, "{line} ").unwrap();
            continue;
        }
        let (doc, attributes) = (std::mem::take(&mut doc), std::mem::take(&mut attributes));
        let named =
            ["fn ", "kernel ", "struct ", "enum ", "type ", "const "].iter().find_map(|word| line.strip_prefix(word));
        if let Some(rest) = named.filter(|rest| !rest.starts_with('_')) {
            let name = rest.chars().take_while(|c| *c == '_' || c.is_alphanumeric()).collect();
            let declaration = if line.starts_with("fn ") { head_of(from_here) } else { line.into() };
            let signature = attributes + declaration.trim_end_matches(';');
            let signature = owner.map(|head| format!("{head} {{ {signature} }}")).unwrap_or(signature);
            items.push(Item { name, signature, doc });
        }
    }
    items
}

/// Each section's title, and those of its files that have public items.
fn sections() -> Vec<(&'static str, Vec<PathBuf>)> {
    let library = in_repository("stdlib");
    let mut left: BTreeSet<PathBuf> = files_under(&library).into_iter().collect();
    left.retain(|file| !public_items(file).is_empty());
    let section = |(title, paths): &(&'static str, &[&str])| {
        let files = paths.iter().flat_map(|path| files_under(&library.join(path)));
        (*title, files.filter(|file| left.remove(file)).collect())
    };
    let sections = SECTIONS.iter().map(section).collect();
    assert!(left.is_empty(), "no section covers {left:?}");
    sections
}

pub fn all_public_items() -> Vec<Item> {
    files_under(&in_repository("stdlib")).iter().flat_map(|file| public_items(file)).collect()
}

/// Each page's path under `docs`, and its text.
fn pages() -> Vec<(String, String)> {
    let (mut index, mut pages) = (format!("{INTRODUCTION}\n| Topic | Names |\n|---|---|\n"), Vec::new());
    for (title, files) in sections() {
        let mut seen = BTreeSet::new();
        let names = files.iter().flat_map(|file| public_items(file)).map(|item| format!("`{}`", item.name));
        let names: Vec<String> = names.filter(|name| seen.insert(name.clone())).collect();
        let (path, mut body) =
            (format!("library/{}.md", title.to_lowercase().replace(' ', "_")), format!("# {title}\n"));
        writeln!(index, "| [{title}]({path}) | {} |", names.join(" ")).unwrap();
        for file in &files {
            let comment = opening_comment(file);
            assert!(!comment.is_empty(), "{} opens with no comment", file.display());
            let rule = if *file == files[0] { "" } else { "\n---\n" };
            write!(body, "{rule}\n{comment}").unwrap();
            for item in public_items(file) {
                write!(body, "\n## {}\n\n`{}`\n\n{}", item.name, item.signature, item.doc).unwrap();
            }
        }
        pages.push((path, body));
    }
    pages.push(("library.md".into(), index));
    pages
}

#[test]
fn reference_pages_are_current() {
    let (folder, pages) = (in_repository("docs"), pages());
    for (path, text) in &pages {
        if std::env::var_os("GK_BLESS").is_some() {
            std::fs::write(folder.join(path), text).unwrap();
        }
        let is_current = std::fs::read_to_string(folder.join(path)).is_ok_and(|found| found == *text);
        assert!(is_current, "docs/{path} is stale: run this test again with GK_BLESS=1");
    }
    assert_eq!(files_under(&folder.join("library")).len() + 1, pages.len(), "docs/library has a page of no topic");
}

#[test]
fn every_public_item_has_an_example_that_runs() {
    let folder = tempfile::tempdir().unwrap();
    let mut failures = Vec::new();
    for item in all_public_items() {
        let Some(example) = item.example().filter(|example| example.contains(&item.name)) else {
            failures.push(format!("`{}` has no example that uses it", item.signature));
            continue;
        };
        let script = folder.path().join(format!("{}.gk", item.name));
        std::fs::write(&script, example).unwrap();
        let checked = std::process::Command::new(env!("CARGO_BIN_EXE_gk")).arg("check").arg(&script).output().unwrap();
        failures.extend(Some(String::from_utf8(checked.stderr).unwrap()).filter(|warnings| !warnings.is_empty()));
        failures.extend(devices().iter().filter_map(|device| run(&script, folder.path(), device, &[]).err()));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
