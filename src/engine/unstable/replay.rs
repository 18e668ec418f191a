//! The accepted inputs as one script.
//!
//! A script has one item of each name, while an input may have used an item that a later one replaced. Such an item,
//! and each that used it, is written again under a numbered name.

use super::Workspace;
use super::tokens::{Token, TokenKind, tokens};
use crate::check::{Def, ModuleId, Program};
use crate::diagnostic::{FileId, Span};
use crate::engine::Error;
use crate::syntax::{self, ast};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

type Defs = Arc<[Arc<Def>]>;

const MAX_INPUTS: usize = 10_000;
/// Each input that has items notes all the items that there are.
const MAX_NOTED_ITEMS: usize = 2_000_000;

#[derive(Default)]
pub(super) struct History {
    inputs: Vec<Accepted>,
    noted_items: usize,
}

impl History {
    /// With one more input, which has left `defs`. `None` if that makes it too long to keep.
    pub fn with(mut self, path: &Path, source: &str, has_value: bool, defs: Vec<Arc<Def>>) -> Option<History> {
        let input = Accepted::new(path, source, has_value, defs, self.inputs.last());
        self.noted_items += if Arc::strong_count(&input.defs) == 1 { input.defs.len() } else { 0 };
        self.inputs.push(input);
        (self.inputs.len() <= MAX_INPUTS && self.noted_items <= MAX_NOTED_ITEMS).then_some(self)
    }
}

struct Accepted {
    /// What its imports are relative to.
    folder: PathBuf,
    source: String,
    has_value: bool,
    /// The items as it left them.
    defs: Defs,
    /// The newest item from before it.
    last_serial: u64,
}

impl Accepted {
    fn new(path: &Path, source: &str, has_value: bool, defs: Vec<Arc<Def>>, previous: Option<&Self>) -> Self {
        let newest = |defs: &[Arc<Def>]| defs.last().map_or(0, |def| def.serial);
        let last_serial = previous.map_or(0, |previous| newest(&previous.defs));
        let unchanged = previous.filter(|_| newest(&defs) == last_serial).map(|previous| previous.defs.clone());
        // Only a file's first line may start with `#!`.
        let source = source.strip_prefix("#!").map_or(source.into(), |rest| format!("//{rest}"));
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Accepted { folder, source, has_value, defs: unchanged.unwrap_or_else(|| defs.into()), last_serial }
    }
}

/// Where `text` has names, those in format strings too.
fn names(text: &str) -> Vec<Range<usize>> {
    let in_token = |Token { kind, range }| match kind {
        TokenKind::Name => vec![range],
        TokenKind::Text => {
            let starts = text[range.clone()].match_indices('{').map(|(at, _)| range.start + at + 1);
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
    matches!(expression.kind, Block(_) | If(..) | While(..) | Loop(_) | For { .. } | On(..))
}

/// Where an item starts, with its doc comment.
fn start_with_doc(source: &str, item: Span) -> usize {
    let before: Vec<Token> = tokens(&source[..item.start as usize]).collect();
    let docs = before.iter().rev().take_while(|token| source[token.range.clone()].starts_with("///"));
    docs.last().map_or(item.start as usize, |token| token.range.start)
}

/// An expression's place, with the brackets around it.
fn with_brackets(source: &str, expression: Span) -> Range<usize> {
    let Range { start, end } = range_of(expression);
    let code = |text| tokens(text).filter(|token| token.kind != TokenKind::Comment).map(|token| token.range);
    let before: Vec<_> = code(&source[..start]).collect();
    let open = before.into_iter().rev().take_while(|at| &source[at.clone()] == "(").last();
    let close = code(&source[end..]).take_while(|at| &source[end..][at.clone()] == ")").last();
    open.map_or(start, |at| at.start)..close.map_or(end, |at| end + at.end)
}

struct Writer<'w> {
    program: &'w Program,
    /// The items that the script ends with.
    last: Defs,
    /// The library's names that an input used before an item took them.
    shadowed: FxHashSet<&'w str>,
    /// Every name in the inputs, and those made up.
    taken: FxHashSet<String>,
    /// The new name for each name and the items that it depends on.
    renamed: FxHashMap<(String, BTreeSet<u64>), String>,
    /// Renamed items that have yet to be written.
    pending: Vec<(Arc<Def>, Defs)>,
}

impl<'w> Writer<'w> {
    fn text_of(&self, def: &Def) -> &'w str {
        self.program.sources.text(def.item.span)
    }

    /// The items that have this name, and all that they mention.
    fn version(&self, name: &str, defs: &Defs) -> BTreeSet<u64> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![name]);
        while let Some(name) = pending.pop() {
            for def in defs.iter().filter(|def| **def.name() == *name && found.insert(def.serial)) {
                let text = self.text_of(def);
                pending.extend(names(text).into_iter().map(|at| &text[at]));
            }
        }
        found
    }

    fn name_for(&mut self, name: &str, defs: &Defs) -> String {
        let version = self.version(name, defs);
        if version.is_empty() || !self.shadowed.contains(name) && version == self.version(name, &self.last) {
            return name.into();
        }
        let Writer { renamed, pending, taken, .. } = self;
        let new_name = || {
            pending.extend(defs.iter().filter(|def| **def.name() == *name).map(|def| (def.clone(), defs.clone())));
            (1..).map(|number| format!("{name}_{number}")).find(|new| taken.insert(new.clone())).unwrap_or_default()
        };
        renamed.entry((name.into(), version)).or_insert_with(new_name).clone()
    }

    /// `text`, with names that mean in the script what they meant among `defs`.
    fn translate(&mut self, text: &str, defs: &Defs) -> String {
        let (mut out, mut done) = (String::new(), 0);
        for at in names(text) {
            out.extend([&text[done..at.start], &self.name_for(&text[at.clone()], defs)]);
            done = at.end;
        }
        out + &text[done..]
    }

    /// What stands in the script for an item that `input` wrote.
    fn item(&mut self, input: &Accepted, item: &ast::Item, text: &str, folder: &Path) -> String {
        let is_this = |def: &&Arc<Def>| def.serial > input.last_serial && def.item.span.start == item.span.start;
        let is_last = |def: &Arc<Def>| self.last.iter().any(|last| last.serial == def.serial);
        match &item.kind {
            ast::ItemKind::Use { alias } => {
                let whole = std::path::absolute(input.folder.join(&*item.name.text)).unwrap_or_default();
                let alias = alias.as_ref().map(|alias| format!(" as {}", alias.text)).unwrap_or_default();
                format!("use {:?}{alias};", whole.strip_prefix(folder).unwrap_or(&whole))
            }
            ast::ItemKind::Test(_) => self.translate(text, &input.defs),
            _ if self.shadowed.contains(&*item.name.text) => {
                self.name_for(&item.name.text, &self.last.clone());
                String::new()
            }
            _ if input.defs.iter().find(is_this).is_some_and(is_last) => self.translate(text, &self.last.clone()),
            _ => String::new(),
        }
    }

    fn input(&mut self, input: &Accepted, folder: &Path) -> String {
        let (source, mut out, mut done) = (&input.source[..], String::new(), 0);
        let statements = syntax::parse(FileId::default(), source).unwrap_or_default();
        let last = statements.iter().rposition(|statement| !matches!(statement, ast::Stmt::Item(_)));
        for (number, statement) in statements.iter().enumerate() {
            let (at, replacement) = match statement {
                ast::Stmt::Item(item) => {
                    let at = start_with_doc(source, item.span)..item.span.end as usize;
                    (at.clone(), self.item(input, item, &source[at], folder))
                }
                ast::Stmt::Expr { expr, ended: false } if last == Some(number) => {
                    let at = with_brackets(source, expr.span);
                    let text = self.translate(&source[at.clone()], &input.defs);
                    let end = if is_block_like(expr) && at == range_of(expr.span) { "" } else { ";" };
                    (at, if input.has_value { format!("print(\"{{}}\", {text});") } else { text + end })
                }
                _ => continue,
            };
            out.extend([self.translate(&source[done..at.start], &input.defs), replacement]);
            done = at.end;
        }
        out += &self.translate(&source[done..], &input.defs);
        let mut parts = Vec::new();
        while let Some((def, defs)) = self.pending.pop() {
            parts.push(self.translate(self.text_of(&def), &defs));
        }
        parts.push(out.trim().to_owned());
        parts.into_iter().filter(|part| !part.is_empty()).map(|part| part + "\n").collect()
    }
}

impl Workspace {
    /// A script, to be kept at `path`, that does and prints what the accepted inputs did.
    pub fn script(&self, path: &Path) -> Result<String, Error> {
        let too_long = || {
            self.engine.refusal(format!(
                "there is too much to save: the limit is {MAX_INPUTS} inputs, or about 2000 that define items"
            ))
        };
        let accepted = &self.history.as_ref().ok_or_else(too_long)?.inputs;
        let program = self.engine.0.program.lock();
        let last: Defs = program.module(self.module).defs().into();
        let library: FxHashSet<&str> = program.visible_names(ModuleId::LIBRARY).into_iter().collect();
        let (mut shadowed, mut taken) = (FxHashSet::default(), FxHashSet::default());
        for input in accepted {
            for name in names(&input.source).into_iter().map(|at| &input.source[at]) {
                let is_item = input.defs.iter().any(|def| **def.name() == *name);
                shadowed.extend(library.get(name).filter(|_| !is_item));
                taken.insert(name.to_owned());
            }
        }
        let mut writer =
            Writer { program: &program, last, shadowed, taken, renamed: FxHashMap::default(), pending: vec![] };
        let path = std::path::absolute(path).unwrap_or_default();
        Ok(accepted.iter().map(|input| writer.input(input, path.parent().unwrap_or(&path))).collect())
    }
}
