//! Matching a struct's fields to the names in a file, and quoting those names in messages.

use super::Result;

const LONGEST_QUOTED: usize = 48;
const LONGEST_LIST: usize = 24;

/// `Unit Price` as `unit_price`.
pub fn snake_case(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// The names of a file's columns or fields.
pub struct Names {
    /// Each name as written, in snake case, and with no word breaks at all: from the best match to the loosest.
    spellings: Vec<[String; 3]>,
}

fn spellings(name: &str) -> [String; 3] {
    let snake = snake_case(name);
    let joined = snake.replace('_', "");
    [name.trim().to_owned(), snake, joined]
}

impl Names {
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Names {
        Names { spellings: names.into_iter().map(|name| spellings(name.as_ref())).collect() }
    }

    /// The position of the name that matches `field` best. A tie is an error.
    pub fn find(&self, field: &str) -> Result<Option<usize>> {
        for (level, wanted) in spellings(field).iter().enumerate().filter(|(_, wanted)| !wanted.is_empty()) {
            let mut matches = self.spellings.iter().enumerate().filter(|(_, name)| name[level] == *wanted);
            match (matches.next(), matches.next()) {
                (Some((at, _)), None) => return Ok(Some(at)),
                (Some((a, [first, ..])), Some((b, [second, ..]))) => fail!(
                    "both {} (number {}) and {} (number {}) match the field `{field}`; rename one",
                    quoted(first),
                    a + 1,
                    quoted(second),
                    b + 1
                ),
                (None, _) => {}
            }
        }
        Ok(None)
    }

    pub fn list(&self) -> String {
        list(self.spellings.iter().map(|[name, ..]| name))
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
