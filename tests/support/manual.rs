//! The code blocks of the README and the manual.

use super::in_repository;
use std::fs;

pub struct Block {
    /// Its page and its place there, as in `tutorial_2`.
    pub name: String,
    pub language: String,
    pub text: String,
}

/// The library's page is left out, since it has a test of its own.
pub fn blocks() -> Vec<Block> {
    let manual = in_repository("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = manual.filter(|page| page.extension().is_some_and(|it| it == "md") && !page.ends_with("library.md"));
    let mut blocks = Vec::new();
    for page in pages.chain([in_repository("README.md")]) {
        let whole = fs::read_to_string(&page).unwrap();
        for (number, fenced) in (1..).zip(whole.split("\n```").skip(1).step_by(2)) {
            let (language, text) = fenced.split_once('\n').unwrap();
            let name = format!("{}_{number}", page.file_stem().unwrap().display());
            blocks.push(Block { name, language: language.into(), text: format!("{text}\n") });
        }
    }
    blocks
}
