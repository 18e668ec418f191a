//! The script that `gk describe` prints.

use super::binary::{Stored, StoredArray, StoredField};
use super::errors::{contents, printable, quoted};
use super::names::{Names, snake_case};
use crate::diagnostic::FileId;
use crate::syntax;
use crate::types::{MAX_RANK, Scalar, StructName, Type};
use std::collections::HashSet;
use std::path::Path;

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
        self.text += &format!("// {}\n", printable(note));
    }

    /// Adds the `load` of an array, with the structs that it needs.
    pub fn add(&mut self, name: Option<&str>, StoredArray { element, shape, .. }: &StoredArray) {
        let label = quoted(name.unwrap_or(&self.stem));
        match (shape.len() <= MAX_RANK).then(|| self.declare(element, "Row")).flatten() {
            Some(element) => self.add_load(name, &element, shape),
            None => self.note(&format!("{label} cannot be loaded: shape {shape:?} of {}", contents(element))),
        }
    }

    pub fn add_load(&mut self, name: Option<&str>, element: &Type, shape: &[usize]) {
        let variable = self.fresh(identifier(name.unwrap_or(&self.stem)).unwrap_or_else(|| "data".into()));
        let rank = if shape.len() <= 1 && name.is_none() { String::new() } else { format!(", {}", shape.len().max(1)) };
        let arguments: Vec<_> = [Some(&self.path[..]), name].into_iter().flatten().map(string_literal).collect();
        let arguments = arguments.join(", ");
        self.text += &format!("let {variable} = load::<{element}{rank}>({arguments});  // shape {shape:?}\n");
    }

    /// The type that loads `stored`, if gk has one. A record is declared as a struct, with a name like `hint`.
    pub fn declare(&mut self, stored: &Stored, hint: &str) -> Option<Type> {
        match stored {
            Stored::Scalar { scalar, .. } => Some(Type::Scalar(*scalar)),
            // No character is longer in UTF-8 than in UTF-32.
            Stored::Bytes(_) | Stored::Unicode { .. } => Type::fixed(Type::Scalar(Scalar::U8), stored.size()).ok(),
            Stored::Array(element, len) => Type::fixed(self.declare(element, hint)?, *len).ok(),
            Stored::Record { fields, .. } if fields.iter().all(|field| field.name.is_empty()) => {
                Type::tuple(fields.iter().map(|field| self.declare(&field.stored, hint)).collect::<Option<_>>()?).ok()
            }
            Stored::Record { fields, .. } => self.declare_struct(fields, hint),
            Stored::Foreign { .. } => None,
        }
    }

    fn declare_struct(&mut self, stored: &[StoredField], hint: &str) -> Option<Type> {
        let name = self.fresh(hint.to_owned());
        let names = Names::new(stored.iter().map(|field| &field.name));
        let (mut body, mut fields) = (String::new(), Vec::new());
        for (index, field) in stored.iter().enumerate() {
            let mut spellings = identifier(&field.name).into_iter().chain([field.name.clone()]);
            let Some(spelling) = spellings.find(|it| is_identifier(it) && names.matches(it) == [index]) else {
                body += &format!("    // number {}, {}, needs a name of its own\n", index + 1, quoted(&field.name));
                continue;
            };
            match self.declare(&field.stored, &format!("{name}{}", camel_case(&spelling))) {
                Some(ty) => {
                    body += &format!("    {spelling}: {ty},\n");
                    fields.push((spelling.into(), ty));
                }
                None => body += &format!("    // {spelling}: gk has no type for {}\n", contents(&field.stored)),
            }
        }
        let ty = Type::record(Some(StructName { name: name.into(), origin: 0 }), Vec::new(), fields).ok()?;
        self.text += &format!("struct {ty} {{\n{body}}}\n");
        Some(ty)
    }

    fn fresh(&mut self, wanted: String) -> String {
        let (mut name, mut number) = (wanted.clone(), self.taken.len());
        while !self.taken.insert(name.clone()) {
            (name, number) = (format!("{wanted}_{number}"), number + 1);
        }
        name
    }
}

fn is_identifier(name: &str) -> bool {
    let is_word = name != "_" && name.chars().all(unicode_ident::is_xid_continue);
    is_word && syntax::parse(FileId::default(), &format!("type {name} = u8;")).is_ok()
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
    format!("\"{}\"", printable(&text.replace('\\', "\\\\").replace('"', "\\\"")))
}
