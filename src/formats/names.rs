//! Matching a struct's fields to the names in a file.

use super::{FileError, Result};
use std::collections::HashMap;

/// `Unit Price` as `unit_price`.
pub fn snake_case(name: &str) -> String {
    // `_` and characters such as `²`, which no field can have in its name, only break words.
    let words = name.split(|c: char| c == '_' || !unicode_ident::is_xid_continue(c)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// A name as written, in snake case, and with no word breaks at all: from the best match to the loosest.
fn spellings(name: &str) -> [String; 3] {
    let snake = snake_case(name);
    let joined = snake.replace('_', "");
    [name.trim().to_owned(), snake, joined]
}

/// The names of a file's columns or fields.
pub struct Names<'a> {
    names: Vec<&'a str>,
    /// For each kind of spelling, the positions of the names that are spelled so.
    positions: [HashMap<String, Vec<usize>>; 3],
}

impl<'a> Names<'a> {
    pub fn new(names: impl IntoIterator<Item = &'a String>) -> Names<'a> {
        let names: Vec<_> = names.into_iter().map(String::as_str).collect();
        let mut positions: [HashMap<_, Vec<_>>; 3] = Default::default();
        for (index, name) in names.iter().enumerate() {
            for (spelling, positions) in spellings(name).into_iter().zip(&mut positions) {
                if !spelling.is_empty() {
                    positions.entry(spelling).or_default().push(index);
                }
            }
        }
        Names { names, positions }
    }

    /// The positions of the names that match `field` best.
    pub fn matches(&self, field: &str) -> &[usize] {
        let best = spellings(field).iter().zip(&self.positions).find_map(|(wanted, positions)| positions.get(wanted));
        best.map_or(&[], Vec::as_slice)
    }

    /// The position of the name that matches `field` best. A tie is an error.
    pub fn find(&self, field: &str) -> Result<Option<usize>> {
        if let [first, second, ..] = *self.matches(field) {
            let names = [first, second].map(|index| (index, self.names[index].to_owned()));
            return Err(FileError::SameName { field: field.into(), names }.into());
        }
        Ok(self.matches(field).first().copied())
    }
}

/// The position of the array called `wanted` in a file of several. A file's only array needs no name.
pub fn choose_array(names: &[String], wanted: Option<&str>) -> Result<usize> {
    match wanted {
        None if names.len() == 1 => Ok(0),
        None => Err(FileError::NameNeeded { names: names.into() }.into()),
        Some(wanted) => (names.iter().position(|name| name == wanted))
            .ok_or_else(|| FileError::NoSuchArray { name: wanted.into(), names: names.into() }.into()),
    }
}
