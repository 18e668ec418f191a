//! Matching a struct's fields to the names in a file, and quoting those names in messages.

use super::Result;
use std::collections::HashMap;

const LONGEST_QUOTED: usize = 48;
const LONGEST_LIST: usize = 24;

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
        for (at, name) in names.iter().enumerate() {
            for (spelling, positions) in spellings(name).into_iter().zip(&mut positions) {
                if !spelling.is_empty() {
                    positions.entry(spelling).or_default().push(at);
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
            let [first, second] = [first, second].map(|at| format!("{} (number {})", quoted(self.names[at]), at + 1));
            fail!("both {first} and {second} match the field `{field}`; rename one");
        }
        Ok(self.matches(field).first().copied())
    }

    pub fn list(&self) -> String {
        list(self.names.iter().filter(|name| !name.is_empty()))
    }
}

/// The position of the array called `wanted` in a file of several. A file's only array needs no name.
pub fn choose_array(names: &[String], wanted: Option<&str>) -> Result<usize> {
    match wanted {
        None if names.len() == 1 => Ok(0),
        None => fail!("name one of its arrays, as in `load::<T, R>(path, name)`; it has {}", list(names)),
        Some(wanted) => match names.iter().position(|name| name == wanted) {
            Some(at) => Ok(at),
            None => fail!("it has no array called {}; it has {}", quoted(wanted), list(names)),
        },
    }
}

/// Text from a file, made short and safe for a terminal.
pub fn quoted(text: &str) -> String {
    let ellipsis = if text.chars().nth(LONGEST_QUOTED).is_some() { "..." } else { "" };
    format!("`{}{ellipsis}`", printable(text.chars().take(LONGEST_QUOTED)))
}

pub fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(LONGEST_LIST).map(|name| quoted(name.as_ref())).collect();
    match names.count() {
        _ if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
