//! The accepted inputs as one script.
//!
//! A script has one item of each name, while an input may have used an item that a later one replaced. Such an item,
//! and each that used it, is written again under a numbered name. A member of an `impl` goes by its key, such as `::new`.

use super::Workspace;
use super::errors::ReplError;
use super::tokens::{TokenKind, tokens};
use crate::check::{ModuleId, OPERATOR_FUNCTIONS, Program, member_key};
use crate::diagnostic::{FileId, OrBug, Span};
use crate::engine::Error;
use crate::syntax::{self, ast};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub const MAX_INPUTS: usize = 10_000;
/// A time is the number of an input. This one is after them all.
const END: usize = MAX_INPUTS;

#[derive(Default)]
pub(super) struct History {
    inputs: Vec<Accepted>,
    items: FxHashMap<Arc<str>, Vec<Item>>,
    is_too_long: bool,
}

struct Accepted {
    /// What its imports are relative to.
    folder: PathBuf,
    source: String,
    has_value: bool,
}

struct Item {
    serial: u64,
    /// From the input that defined it to the one that replaced it.
    lifetime: Range<usize>,
    /// Its text in the former.
    range: Range<usize>,
    name: Range<usize>,
    /// The head of its `impl`.
    owner: Option<Range<usize>>,
}

impl History {
    pub fn add(&mut self, path: &Path, source: String, has_value: bool, program: &mut Program, module: ModuleId) {
        let now = self.inputs.len();
        if self.is_too_long || now == MAX_INPUTS {
            return *self = History { is_too_long: true, ..History::default() };
        }
        let undo = &program.module(module).undo;
        let (defined, mut replaced, revived) = (undo.defined.clone(), undo.replaced.clone(), undo.revived.clone());
        for new in &defined {
            let namesakes = program.module(module).items[&new.key].clone();
            replaced.extend(namesakes.into_iter().filter(|old| program.revises(new, old)));
        }
        for def in replaced {
            let mut namesakes = self.items.get_mut(&def.key).into_iter().flatten();
            let end = &mut namesakes
                .rfind(|item| item.serial == def.serial)
                .or_bug("an unknown item is replaced")
                .lifetime
                .end;
            *end = now.min(*end);
        }
        for serial in revived {
            self.items
                .values_mut()
                .flatten()
                .filter(|item| item.serial == serial)
                .for_each(|it| it.lifetime.end = usize::MAX);
        }
        for def in defined {
            let (range, name) = (range_of(def.item.span), range_of(def.item.name.span));
            let owner = def.item.owner.as_ref().map(|owner| range_of(owner.head));
            let item = Item { serial: def.serial, lifetime: now..usize::MAX, range, name, owner };
            self.items.entry(def.key.clone()).or_default().push(item);
        }
        // Only a file's first line may start with `#!`.
        let source = source.strip_prefix("#!").map(|rest| format!("//{rest}")).unwrap_or(source);
        self.inputs.push(Accepted { folder: path.parent().unwrap_or(Path::new("")).into(), source, has_value });
    }

    fn items_named<'h>(&'h self, name: &str, time: usize) -> impl Iterator<Item = &'h Item> + use<'h> {
        self.items.get(name).into_iter().flatten().filter(move |item| item.lifetime.contains(&time))
    }

    fn text_of(&self, item: &Item, range: Range<usize>) -> &str {
        &self.inputs[item.lifetime.start].source[range]
    }

    /// The key of the items that the name at `range` in `text` may mean.
    fn key<'t>(&'t self, text: &'t str, range: Range<usize>) -> &'t str {
        let before = text[..range.start].trim_end();
        let is_method = before.ends_with('.') && text[range.end..].trim_start().starts_with(['(', ':']);
        let owner = before
            .strip_suffix("::")
            .and_then(|path| path.trim_end().rsplit(|c: char| !c.is_alphanumeric() && c != '_').next());
        let is_member = is_method || owner.is_some_and(|owner| owner == "Self" || self.items.contains_key(owner));
        let member = is_member.then(|| self.items.get_key_value(&member_key(&text[range.clone()]))).flatten();
        member.map_or(&text[range], |(key, _)| key)
    }

    fn keys_in<'t>(&'t self, text: &'t str) -> impl Iterator<Item = &'t str> {
        names(text).into_iter().map(|range| self.key(text, range))
    }

    fn is_type(&self, name: &str, time: usize) -> bool {
        let start = |item: &Item| self.text_of(item, item.range.start..item.name.start).trim_end();
        self.items_named(name, time).any(|item| ["struct", "enum"].iter().any(|word| start(item).ends_with(word)))
    }

    /// The names in a function up to its result's type, and in the head of its `impl`.
    fn signature<'h>(&'h self, item: &'h Item) -> impl Iterator<Item = &'h str> {
        let params = self.text_of(item, item.name.end..item.range.end).split("->").take(1);
        item.owner.iter().map(|head| self.text_of(item, head.clone())).chain(params).flat_map(|text| self.keys_in(text))
    }

    fn mentions<'h>(&'h self, item: &'h Item) -> impl Iterator<Item = &'h str> {
        item.owner.iter().chain([&item.range]).flat_map(|range| self.keys_in(self.text_of(item, range.clone())))
    }

    /// The names that were defined after their first mention, and the items that mention those, directly or not.
    fn changing_names<'h>(&'h self, first_mentions: &FxHashMap<String, usize>) -> FxHashSet<&'h str> {
        let (mut users, mut pending) = (FxHashMap::<&str, Vec<&str>>::default(), Vec::new());
        for (name, item) in self.items.iter().flat_map(|(name, items)| items.iter().map(move |item| (&**name, item))) {
            self.mentions(item).for_each(|used| users.entry(used).or_default().push(name));
            pending.extend(first_mentions.get(name).filter(|first| **first < item.lifetime.start).map(|_| name));
        }
        let mut changing = FxHashSet::default();
        while let Some(name) = pending.pop() {
            changing.insert(name);
            pending.extend(users.remove(name).into_iter().flatten());
        }
        changing
    }
}

/// Where `text` has names, those in format strings too.
fn names(text: &str) -> Vec<Range<usize>> {
    let in_token = |(kind, range): (TokenKind, Range<usize>)| match kind {
        TokenKind::Name => vec![range],
        TokenKind::Text => {
            let starts = text[range.clone()].match_indices('{').map(|(found, _)| range.start + found + 1);
            let hole = |start: usize| Some(start..start + text[start..range.end].find(['}', ':'])?);
            starts.filter_map(hole).filter(|hole| !hole.is_empty() && !text[hole.clone()].contains('{')).collect()
        }
        _ => vec![],
    };
    tokens(text).flat_map(in_token).collect()
}

fn range_of(span: Span) -> Range<usize> {
    span.start as usize..span.end as usize
}

fn is_block_like(expression: &ast::Expr) -> bool {
    use ast::ExprKind::*;
    matches!(expression.kind, Block(_) | If(..) | Match(..) | While(..) | Loop(_) | For { .. } | On(..))
}

/// Where the doc comment at the end of `text` starts, or else its end.
fn start_of_doc(text: &str) -> usize {
    let all: Vec<_> = tokens(text).map(|(_, range)| range).collect();
    let docs = all.into_iter().rev().take_while(|range| text[range.clone()].starts_with("///"));
    docs.last().map_or(text.len(), |range| range.start)
}

struct Writer<'w> {
    history: &'w History,
    /// The names that may not mean the same at all times.
    changing: FxHashSet<&'w str>,
    /// The names of the library and of imports that an input used before an item took them.
    shadowed: FxHashSet<&'w str>,
    /// Every name in the inputs with the time of its first mention, and those made up.
    taken: FxHashMap<String, usize>,
    /// The new name for each name and the items that it depends on.
    renamed: FxHashMap<(String, BTreeSet<u64>), String>,
    /// Items that have yet to be written again, each with its new name and the time as of which it is meant.
    pending: Vec<(&'w Item, String, usize)>,
    /// The functions for operators that have been written again, for types that have new names.
    operators: FxHashSet<String>,
}

impl Writer<'_> {
    /// The items that have this name, and all that they mention, as far as those ever change.
    fn version(&self, name: &str, time: usize) -> BTreeSet<u64> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![name]);
        while let Some(name) = pending.pop() {
            let items = self.history.items_named(name, time).filter(|_| self.changing.contains(name));
            pending.extend(items.filter(|item| found.insert(item.serial)).flat_map(|item| self.history.mentions(item)));
        }
        found
    }

    fn name_for(&mut self, key: &str, time: usize) -> String {
        let (name, version, last) = (key.trim_start_matches("::"), self.version(key, time), self.version(key, END));
        // A member that another type gains changes no call.
        let is_last = if name == key { version == last } else { version.is_subset(&last) };
        if version.is_empty() || !self.shadowed.contains(key) && is_last {
            return name.into();
        }
        let Writer { history, renamed, pending, taken, .. } = self;
        let new_name = || {
            let mut numbered = (1..).map(|number| format!("{name}_{number}"));
            let new = numbered.find(|new| taken.insert(new.clone(), time).is_none()).or_bug("all names are taken");
            pending.extend(history.items_named(key, time).map(|item| (item, new.clone(), time)));
            // An operator has no name to change, so a type's new name gets functions of its own.
            for operator in OPERATOR_FUNCTIONS.into_iter().filter(|_| history.is_type(key, time)) {
                let all = history.items_named(operator, time).chain(history.items_named(&member_key(operator), time));
                let for_type = all.filter(|item| history.signature(item).any(|other| other == key));
                pending.extend(for_type.map(|item| (item, operator.into(), time)));
            }
            new
        };
        renamed.entry((key.into(), version)).or_insert_with(new_name).clone()
    }

    /// An item as of `time`, under this name. It is empty if that has been written before.
    fn written_again(&mut self, item: &Item, name: &str, time: usize) -> String {
        let history = self.history;
        let [before, after] = [item.range.start..item.name.start, item.name.end..item.range.end]
            .map(|range| self.translate(history.text_of(item, range), time));
        let text = match item.owner.clone().map(|head| self.translate(history.text_of(item, head), time)) {
            Some(head) => format!("{head} {{ {before}{name}{after} }}"),
            None => format!("{before}{name}{after}"),
        };
        if OPERATOR_FUNCTIONS.contains(&name) && !self.operators.insert(text.clone()) { String::new() } else { text }
    }

    /// `text`, with names that mean in the script what they meant at `time`.
    fn translate(&mut self, text: &str, time: usize) -> String {
        let (history, mut out, mut done) = (self.history, String::new(), 0);
        for range in names(text) {
            out.extend([&text[done..range.start], &self.name_for(history.key(text, range.clone()), time)]);
            done = range.end;
        }
        out + &text[done..]
    }

    /// What stands in the script for an item that the input of this time wrote.
    fn item(&mut self, time: usize, item: &ast::Item, text: &str, folder: &Path) -> String {
        let is_this = |kept: &Item| kept.lifetime.start == time && kept.range == range_of(item.span);
        match &item.kind {
            ast::ItemKind::Use { alias } => {
                let path = self.history.inputs[time].folder.join(&*item.name.text);
                let whole = std::path::absolute(&path).unwrap_or(path);
                let alias = alias.as_ref().map(|alias| format!(" as {}", alias.text)).unwrap_or_default();
                format!("use {:?}{alias};", whole.strip_prefix(folder).unwrap_or(&whole))
            }
            ast::ItemKind::Impl(members) => {
                let source = &self.history.inputs[time].source;
                let (mut kept, mut done) = (String::new(), item.name.span.end as usize);
                done += tokens(&source[done..])
                    .find(|(kind, _)| *kind == TokenKind::Symbol)
                    .map_or(0, |(_, brace)| brace.end);
                let head = &source[item.span.end as usize - text.len()..done];
                for member in members {
                    let is_this = |kept: &Item| kept.lifetime.start == time && kept.range == range_of(member.span);
                    if self.history.items_named(&member_key(&member.name.text), END).any(is_this) {
                        kept += &source[done..member.span.end as usize];
                    }
                    done = member.span.end as usize;
                }
                let whole = [head, &kept, &source[done..item.span.end as usize]].concat();
                if kept.is_empty() { kept } else { self.translate(&whole, END) }
            }
            ast::ItemKind::Test(_) => self.translate(text, time),
            _ if self.shadowed.contains(&*item.name.text) => {
                self.name_for(&item.name.text, END);
                String::new()
            }
            _ if self.history.items_named(&item.name.text, END).any(is_this) => self.translate(text, END),
            _ => String::new(),
        }
    }

    fn input(&mut self, time: usize, folder: &Path) -> String {
        let input = &self.history.inputs[time];
        let (source, mut out, mut done) = (&input.source[..], String::new(), 0);
        let statements = syntax::parse(FileId::default(), source).ok().or_bug("an accepted input does not parse");
        let last = statements.iter().rposition(|statement| !matches!(statement, ast::Stmt::Item(_)));
        for (number, statement) in statements.iter().enumerate() {
            let (range, replacement) = match statement {
                ast::Stmt::Item(item) => {
                    let range = done + start_of_doc(&source[done..item.span.start as usize])..item.span.end as usize;
                    (range.clone(), self.item(time, item, &source[range], folder))
                }
                ast::Stmt::Expr { expr, ended: false } if last == Some(number) => {
                    let range = range_of(expr.span);
                    let text = self.translate(&source[range.clone()], time);
                    let end = if is_block_like(expr) && !text.starts_with('(') { "" } else { ";" };
                    (range, if input.has_value { format!("print(\"{{}}\", {text});") } else { text + end })
                }
                _ => continue,
            };
            out.extend([self.translate(&source[done..range.start], time), replacement]);
            done = range.end;
        }
        out += &self.translate(&source[done..], time);
        let mut parts = Vec::new();
        while let Some((item, name, time)) = self.pending.pop() {
            parts.push(self.written_again(item, &name, time));
        }
        parts.push(out.trim().to_owned());
        parts.into_iter().filter(|part| !part.is_empty()).map(|part| part + "\n").collect()
    }
}

impl Workspace {
    /// A script, to be kept at `path`, that does and prints what the accepted inputs did.
    pub fn script(&self, path: &Path) -> Result<String, Error> {
        let history = &self.history;
        self.engine().enter(|| {
            if history.is_too_long {
                return Err(ReplError::TooMuchToSave.into());
            }
            let mut taken = FxHashMap::default();
            for (time, Accepted { source, .. }) in history.inputs.iter().enumerate().rev() {
                taken.extend(history.keys_in(source).map(|key| (key.to_owned(), time)));
            }
            let program = self.engine().0.program.lock();
            let mut shadowed: FxHashSet<&str> = program.foreign_names(self.module.id).collect();
            shadowed
                .retain(|name| taken.get(*name).is_some_and(|first| history.items_named(name, *first).count() == 0));
            let (changing, (renamed, pending, operators)) = (history.changing_names(&taken), Default::default());
            let mut writer = Writer { history, changing, shadowed, taken, renamed, pending, operators };
            let path = std::path::absolute(path).unwrap_or(path.into());
            Ok((0..history.inputs.len()).map(|time| writer.input(time, path.parent().unwrap_or(&path))).collect())
        })
    }
}
