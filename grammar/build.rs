//! Generates the parser, and an index of the library so that start-up need not parse it.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};

fn gk_files(folder: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            gk_files(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "gk") {
            found.push(path);
        }
    }
    Ok(())
}

/// The names of the items in a file. The library starts each item in the first column, and indents an `impl`'s members once.
fn item_names(text: &str) -> Vec<String> {
    let name = |line: &str| {
        let words = ["fn ", "kernel ", "struct ", "enum ", "type ", "const "];
        let rest = words.iter().find_map(|word| line.strip_prefix(word))?;
        rest.split(|c: char| c != '_' && !c.is_alphanumeric()).next().map(String::from)
    };
    let mut in_impl = false;
    let on_line = |line: &str| {
        in_impl = line.starts_with("impl") || in_impl && line != "}";
        if in_impl { name(line.strip_prefix("    ")?).map(|name| format!("::{name}")) } else { name(line) }
    };
    text.lines().filter_map(on_line).collect()
}

fn library_index() -> Result<String, Box<dyn Error>> {
    let mut files = Vec::new();
    gk_files(Path::new("stdlib"), &mut files)?;
    files.sort();
    let mut names = Vec::new();
    let mut code = String::from("pub static FILES: &[(&str, &str)] = &[\n");
    for (number, file) in files.iter().enumerate() {
        let name = file.to_string_lossy().replace('\\', "/");
        writeln!(code, "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {name:?}))),")?;
        names.extend(item_names(&std::fs::read_to_string(file)?).into_iter().map(|name| (name, number)));
    }
    names.sort();
    names.dedup();
    writeln!(code, "];\npub static NAMES: &[(&str, usize)] = &{names:?};")?;
    Ok(code)
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=grammar");
    println!("cargo::rerun-if-changed=stdlib");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("library.rs"), library_index()?)?;
    lalrpop::Configuration::new().set_in_dir("grammar").set_out_dir(out).process()
}
