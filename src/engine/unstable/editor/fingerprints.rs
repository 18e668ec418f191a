//! Tells which kernels an edit cannot have changed, so that they need not be lowered again.
//!
//! A fingerprint is the hash of all the text that a body may depend on. An item counts as used wherever its name stands
//! as a word, which errs on the safe side and sees constants and format strings too.

use crate::check::{Instance, OPERATOR_FUNCTIONS};
use crate::diagnostic::{Sources, Span};
use crate::syntax::ast::{Expr, Item, ItemKind, Stmt};
use crate::types::Type;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::OnceCell;

/// The fingerprints of the bodies in which lowering has found nothing wrong. It outlives the versions of a file.
#[derive(Default)]
pub struct Sound(pub(super) FxHashSet<blake3::Hash>);

struct Part<'a> {
    text: &'a str,
    hash: blake3::Hash,
    /// The items that it names.
    named: OnceCell<Vec<usize>>,
}

pub struct Fingerprints<'a> {
    /// The file's items in order, and then its other statements.
    parts: Vec<Part<'a>>,
    /// The place of each item.
    spans: Vec<Span>,
    by_name: FxHashMap<&'a str, Vec<usize>>,
    /// The items that can be used without their names.
    implicit: Vec<usize>,
    imported: blake3::Hash,
}

fn is_implicit(item: &Item) -> bool {
    matches!(item.kind, ItemKind::Impl(_) | ItemKind::Use { .. }) || OPERATOR_FUNCTIONS.contains(&&*item.name.text)
}

fn span_of(statement: &Stmt) -> Option<Span> {
    match statement {
        Stmt::Let { pattern, value, .. } => Some(pattern.span.to(value.span)),
        Stmt::Param { span, .. } | Stmt::Expr { expr: Expr { span, .. }, .. } => Some(*span),
        Stmt::Shared(name, ty) => Some(name.span.to(ty.span)),
        Stmt::Item(_) | Stmt::Empty => None,
    }
}

impl<'a> Fingerprints<'a> {
    /// `imported` has the texts of all the files that this one imports, directly or not.
    pub fn new(sources: &'a Sources, statements: &'a [Stmt], imported: &[&str]) -> Fingerprints<'a> {
        let items = statements.iter().filter_map(|it| if let Stmt::Item(item) = it { Some(&**item) } else { None });
        let (mut by_name, mut implicit, mut spans) = (FxHashMap::<_, Vec<_>>::default(), Vec::new(), Vec::new());
        for (index, item) in items.enumerate() {
            by_name.entry(&*item.name.text).or_default().push(index);
            implicit.extend(is_implicit(item).then_some(index));
            spans.push(item.span);
        }
        let part = |span: Span| {
            let text = sources.text(span);
            Part { text, hash: blake3::hash(text.as_bytes()), named: OnceCell::new() }
        };
        let parts = spans.iter().copied().chain(statements.iter().filter_map(span_of)).map(part).collect();
        let mut hasher = blake3::Hasher::new();
        imported.iter().for_each(|text| _ = hasher.update(blake3::hash(text.as_bytes()).as_bytes()));
        Fingerprints { parts, spans, by_name, implicit, imported: hasher.finalize() }
    }

    fn named_by(&self, part: usize) -> &[usize] {
        let Part { text, named, .. } = &self.parts[part];
        named.get_or_init(|| {
            let words = text.split(|c| !unicode_ident::is_xid_continue(c));
            // In `{:0N$}` a name follows a digit.
            let names = words.map(|word| word.trim_start_matches(|c: char| c.is_ascii_digit()));
            let names: FxHashSet<&str> = names.filter(|name| self.by_name.contains_key(name)).collect();
            names.into_iter().flat_map(|name| &self.by_name[name]).copied().collect()
        })
    }

    /// That of a function or kernel, or with none, of the statements outside items. `None` if its generic arguments
    /// may have items in them.
    pub fn of(&self, sources: &Sources, instance: Option<&Instance>) -> Option<blake3::Hash> {
        let (mut hasher, mut pending) = (blake3::Hasher::new(), self.implicit.clone());
        hasher.update(self.imported.as_bytes());
        if let Some(Instance { def, generics, consts, .. }) = instance {
            if !generics.iter().all(|ty| matches!(ty, Type::Scalar(_) | Type::Number(_))) {
                return None;
            }
            let (span, file) = (def.item.span, &sources.get(def.item.span.file)?.name);
            let owner = def.item.owner.as_ref().map(|owner| sources.text(owner.head));
            hasher.update(format!("{:?}", (file, owner, sources.text(span), generics, consts)).as_bytes());
            let last_before = self.spans.partition_point(|item| item.start <= span.start).checked_sub(1);
            pending.extend(last_before.filter(|index| self.spans[*index].contains(span)));
        } else {
            pending.extend(self.spans.len()..self.parts.len());
        }
        let mut reached = FxHashSet::default();
        while let Some(part) = pending.pop() {
            if reached.insert(part) {
                pending.extend(self.named_by(part));
            }
        }
        let mut reached = Vec::from_iter(reached);
        reached.sort_unstable();
        let hashes = Vec::from_iter(reached.into_iter().map(|part| *self.parts[part].hash.as_bytes()));
        Some(hasher.update(hashes.as_flattened()).finalize())
    }
}
