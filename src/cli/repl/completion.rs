//! What Tab offers: commands, names, fields, members and paths.

use super::commands::{self, COMMANDS, Takes};
use super::highlight::bracket_pairs;
use crate::unstable::{TokenKind, Workspace, tokens};
use rustyline::completion::Pair;
use std::path::Path;

const INDENT: &str = "    ";

type Completion = (usize, Vec<Pair>);

/// Those of `words` that could finish `typed`, with which `before` ends.
fn among(before: &str, typed: &str, mut words: Vec<String>) -> Completion {
    words.retain(|word| word.starts_with(typed));
    words.sort();
    words.dedup();
    let pair = |word: String| Pair { display: word.clone(), replacement: word };
    (before.len() - typed.len(), words.into_iter().map(pair).collect())
}

fn paths(before: &str, typed: &str) -> Completion {
    let (folder, name) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let entries = Path::new(".").join(commands::path(folder)).read_dir().into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| {
        let file = entry.file_name().into_string().ok().filter(|file| !file.starts_with('.') || !name.is_empty())?;
        Some(file + if entry.path().is_dir() { "/" } else { "" })
    });
    among(before, name, names.collect())
}

fn last_word(text: &str) -> &str {
    &text[text.trim_end_matches(unicode_ident::is_xid_continue).len()..]
}

/// The chain of names, fields, indices and calls that `text` ends with.
fn last_operand(text: &str) -> &str {
    let (pairs, mut start) = (bracket_pairs(text), text.len());
    loop {
        let rest = &text[..start];
        start = match pairs.iter().find(|(_, close)| close + 1 == start && !rest.ends_with('}')) {
            Some((open, _)) => *open,
            None if !last_word(rest).is_empty() => start - last_word(rest).len(),
            None if rest.ends_with('.') && !rest.ends_with("..") => start - 1,
            None if rest.ends_with("::") => start - 2,
            None => return &text[start..],
        };
    }
}

fn in_code(workspace: &Workspace, before: &str) -> Completion {
    match tokens(before).last() {
        Some((TokenKind::OpenText, range)) => return paths(before, &before[range.start + 1..]),
        Some((TokenKind::Comment, range)) if range.end == before.len() => return (range.end, vec![]),
        _ => {}
    }
    let typed = last_word(before);
    let rest = &before[..before.len() - typed.len()];
    let words = if let Some(prefix) = rest.strip_suffix("::") {
        workspace.members(last_word(prefix))
    } else if let Some(receiver) = rest.strip_suffix('.').filter(|receiver| !receiver.ends_with('.')) {
        let fields = workspace.fields_of(last_operand(receiver));
        // Any function may follow a dot, and all of them would bury the fields.
        if fields.iter().any(|field| field.starts_with(typed)) { fields } else { workspace.functions(typed) }
    } else {
        workspace.names()
    };
    among(before, typed, words)
}

/// Where the text to replace starts, and what may replace it. `before` is the input up to the cursor.
pub fn complete(workspace: &Workspace, before: &str) -> Completion {
    if before.rsplit('\n').next().is_some_and(|line| line.trim().is_empty()) {
        return among(before, "", vec![INDENT.into()]);
    }
    let Some((name, argument)) = commands::split(before) else { return in_code(workspace, before) };
    if argument.is_empty() {
        return among(before, name, COMMANDS.iter().map(|command| format!("{} ", command.name)).collect());
    }
    let argument = argument.trim_start();
    match commands::find(name).map_or(Takes::Nothing, |command| command.takes) {
        Takes::Nothing => (before.len(), vec![]),
        Takes::Name | Takes::Code(_) => in_code(workspace, before),
        Takes::File => paths(before, argument.trim_start_matches('"')),
        Takes::Kernel => among(before, argument, workspace.kernels()),
        Takes::Device => {
            among(before, argument, crate::devices().into_iter().filter(|it| it.usable).map(|it| it.name).collect())
        }
    }
}
