//! The script that `gk describe` prints.

use super::binary::{Stored, StoredArray, StoredField};
use super::names::{Names, printable, quoted, snake_case};
use crate::types::{MAX_RANK, Scalar};
use std::collections::HashSet;
use std::path::Path;

const RESERVED: [&str; 26] = [
    "as", "break", "const", "continue", "else", "enum", "false", "fn", "for", "if", "impl", "in", "kernel", "let",
    "loop", "match", "mut", "on", "pub", "return", "shared", "struct", "true", "type", "use", "while",
];

pub struct Script {
    path: String,
    stem: String,
    /// The names of the structs and variables so far.
    taken: HashSet<String>,
    text: String,
}

impl Script {
    pub fn new(path: &Path) -> Script {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Script { path: path.to_string_lossy().into_owned(), stem, taken: HashSet::new(), text: String::new() }
    }

    pub fn finish(self) -> String {
        if self.text.is_empty() { "// The file holds no arrays.\n".into() } else { self.text }
    }

    pub fn note(&mut self, note: &str) {
        self.text += &format!("// {}\n", printable(note.chars()));
    }

    /// Adds the `load` of an array, with its shape and the structs that it needs.
    pub fn add(&mut self, name: Option<&str>, array: &StoredArray) {
        let label = name.unwrap_or(&self.stem).to_owned();
        let (shape, rank) = (&array.shape, array.shape.len().max(1));
        let element = if rank <= MAX_RANK { self.type_name(&array.element, "Row") } else { None };
        let Some(element) = element else {
            return self.note(&format!("{} cannot be loaded: shape {shape:?} of {}", quoted(&label), array.element));
        };
        let variable = self.fresh(identifier(&label).unwrap_or_else(|| "data".into()));
        let rank = if rank == 1 && name.is_none() { String::new() } else { format!(", {rank}") };
        let arguments: Vec<_> = [Some(&self.path[..]), name].into_iter().flatten().map(string_literal).collect();
        let arguments = arguments.join(", ");
        self.text += &format!("let {variable} = load::<{element}{rank}>({arguments});  // shape {shape:?}\n");
    }

    /// `None` if gk has no such type. A record is declared as a struct, with a name like `hint`.
    fn type_name(&mut self, stored: &Stored, hint: &str) -> Option<String> {
        Some(match stored {
            Stored::Scalar { scalar, .. } => scalar.to_string(),
            // Room for any characters, in UTF-8.
            Stored::Bytes(_) | Stored::Unicode { .. } => format!("[{}; {}]", Scalar::U8, stored.size()),
            Stored::Array(element, len) => format!("[{}; {len}]", self.type_name(element, hint)?),
            Stored::Record { fields, .. } if fields.iter().all(|field| field.name.is_empty()) => {
                let types = fields.iter().map(|field| self.type_name(&field.stored, hint));
                format!("({})", types.collect::<Option<Vec<_>>>()?.join(", "))
            }
            Stored::Record { fields, .. } => self.declare(fields, hint),
            Stored::Foreign { .. } => return None,
        })
    }

    fn declare(&mut self, fields: &[StoredField], hint: &str) -> String {
        let name = self.fresh(hint.to_owned());
        let names = Names::new(fields.iter().map(|field| &field.name));
        let mut body = String::new();
        for (at, field) in fields.iter().enumerate() {
            let as_written = is_identifier(&field.name).then(|| field.name.clone());
            let spelling =
                [identifier(&field.name), as_written].into_iter().flatten().find(|s| names.matches(s) == [at]);
            let Some(spelling) = spelling else {
                body += &format!("    // number {}, {}, needs a name of its own\n", at + 1, quoted(&field.name));
                continue;
            };
            body += &match self.type_name(&field.stored, &format!("{name}{}", camel_case(&spelling))) {
                Some(ty) => format!("    {spelling}: {ty},\n"),
                None => format!("    // {spelling}: gk has no type for {}\n", field.stored),
            };
        }
        self.text += &format!("struct {name} {{\n{body}}}\n");
        name
    }

    fn fresh(&mut self, wanted: String) -> String {
        let mut name = wanted.clone();
        if self.taken.contains(&name) {
            name =
                (self.taken.len()..).map(|n| format!("{wanted}_{n}")).find(|n| !self.taken.contains(n)).unwrap_or(name);
        }
        self.taken.insert(name.clone());
        name
    }
}

fn is_identifier(name: &str) -> bool {
    let is_start = |c: char| c == '_' || unicode_ident::is_xid_start(c);
    name.starts_with(is_start)
        && name.chars().all(unicode_ident::is_xid_continue)
        && name != "_"
        && !RESERVED.contains(&name)
}

/// A name in snake case that matches `name`, if there is one.
fn identifier(name: &str) -> Option<String> {
    let snake = snake_case(name);
    let spellings = [snake.clone(), format!("{snake}_"), format!("_{snake}")];
    spellings.into_iter().find(|spelling| !snake.is_empty() && is_identifier(spelling))
}

fn camel_case(name: &str) -> String {
    let capitalised = |word: &str| {
        let mut chars = word.chars();
        chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect::<String>()
    };
    name.split('_').map(capitalised).collect()
}

fn string_literal(text: &str) -> String {
    format!("\"{}\"", printable(text.replace('\\', "\\\\").replace('"', "\\\"").chars()))
}
