//! What may be written at the cursor. The editor filters it by what has been typed.

use super::hover::{Entry, markdown};
use super::{Analysis, owner_of};
use crate::check::resolve::Meaning;
use crate::check::{Def, ModuleId, Program};
use crate::engine::Error;
use crate::engine::unstable::catalogue::{names_after, words};
use crate::engine::unstable::{TokenKind, tokens};
use crate::syntax::ast::{ItemKind, TypeKind};
use crate::syntax::lexer::KEYWORDS;
use crate::types::Type;
use lsp_types::{CompletionItem, CompletionItemKind as Kind, Documentation, Position};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

fn kind_of(name: &str, meaning: &Meaning) -> Kind {
    match meaning {
        Meaning::Variable(_) => Kind::VARIABLE,
        Meaning::Items(defs) => match defs[0].item.kind {
            ItemKind::Function(_) if defs[0].is_method() => Kind::METHOD,
            ItemKind::Function(_) => Kind::FUNCTION,
            ItemKind::Const(..) => Kind::CONSTANT,
            ItemKind::Enum(_) => Kind::ENUM,
            _ => Kind::STRUCT,
        },
        Meaning::Part(..) => Kind::ENUM_MEMBER,
        Meaning::Import(_) => Kind::MODULE,
        _ if KEYWORDS.contains(&name) => Kind::KEYWORD,
        _ if Type::built_in_names().any(|other| other == name) => Kind::STRUCT,
        _ if name.starts_with(char::is_uppercase) => Kind::CONSTANT,
        _ => Kind::FUNCTION,
    }
}

/// The fields of a value, or of each of its elements, with their types.
fn fields_of(ty: &Type) -> Vec<(String, &Type)> {
    match ty {
        Type::Ref { .. } | Type::Array(..) | Type::View { .. } => fields_of(ty.element()),
        Type::Fixed(element, len) => {
            ["x", "y", "z", "w"].into_iter().take(*len).map(|it| (it.into(), &**element)).collect()
        }
        _ if !ty.variants().is_empty() => vec![],
        _ => {
            let is_library = owner_of(ty).is_some_and(|(_, home)| home == ModuleId::LIBRARY);
            let public = ty.fields().iter().filter(|field| !(is_library && field.name.starts_with('_')));
            public.map(|field| (field.name.to_string(), &field.ty)).collect()
        }
    }
}

/// Where the name starts that these tokens end in, before any `::<…>`.
fn last_name(text: &str, tokens: &[(TokenKind, Range<usize>)]) -> Option<usize> {
    let mut depth = 0;
    let mut is_name = |(kind, range): &&(TokenKind, Range<usize>)| {
        let count = |mark: char| {
            if *kind == TokenKind::Symbol { text[range.clone()].matches(mark).count() as isize } else { 0 }
        };
        depth += count('>') - count('<');
        depth <= 0 && *kind != TokenKind::Symbol
    };
    tokens.iter().rev().find(&mut is_name).map(|(_, range)| range.start)
}

impl Analysis {
    fn offer(&self, program: &Program, name: &str, meaning: &Meaning) -> CompletionItem {
        // Hovering shows the other overloads, and the examples.
        let first = if let Meaning::Items(defs) = meaning { &Meaning::Items(defs[..1].into()) } else { meaning };
        let (detail, doc) = self.entries(program, name, first).pop().map(|Entry { code, doc }| (code, doc)).unzip();
        let summary = doc.as_ref().and_then(|doc| doc.split("\n\n").next()).filter(|summary| !summary.is_empty());
        CompletionItem {
            label: name.into(),
            kind: Some(kind_of(name, meaning)),
            detail: detail.map(|code| code.lines().take(3).map(str::trim).collect::<Vec<_>>().join(" ")),
            documentation: summary.map(|summary| Documentation::MarkupContent(markdown(summary.into()))),
            ..CompletionItem::default()
        }
    }

    /// The items of each name that the file sees, its own first.
    fn visible_items(&self, program: &mut Program) -> Vec<(String, Vec<Arc<Def>>)> {
        let names: BTreeSet<String> = words(program, self.module).into_iter().collect();
        let with_items = |name: String| {
            let defs: Vec<_> = program.lookup(self.module, &name).into_iter().map(|(_, def)| def).collect();
            (name, defs)
        };
        let mut all: Vec<_> = names.into_iter().map(with_items).collect();
        all.sort_by_key(|(_, defs)| defs.first().is_none_or(|def| def.module == ModuleId::LIBRARY));
        all
    }

    fn anywhere(&self, program: &mut Program, at: u32) -> Vec<CompletionItem> {
        let in_item = self.items().any(|item| (item.span.start + 1..item.span.end).contains(&at));
        let mut offers = Vec::new();
        for (index, variable) in self.names().variables.iter().enumerate().rev() {
            // An item sees no top-level variable, and only those are in scope to the end.
            if (variable.scope.start..=variable.scope.end).contains(&at) && !(in_item && variable.scope.end == u32::MAX)
            {
                offers.push(self.offer(program, &variable.name.text, &Meaning::Variable(index)));
            }
        }
        for (name, defs) in self.visible_items(program) {
            let import = program.aliased(self.module, &name).map(Meaning::Import);
            offers.push(self.offer(program, &name, &Meaning::of_items(defs).or(import).unwrap_or(Meaning::Other)));
        }
        offers
    }

    /// Fields, then methods, then the functions that might take the receiver first.
    fn after_dot(&self, program: &mut Program, dot: u32) -> Vec<CompletionItem> {
        let receivers = self.names().mentions.iter().filter_map(|mention| match mention.meaning {
            Meaning::Field { base } | Meaning::Method { receiver: base } => {
                (base.end <= dot && dot < mention.name.span.start).then_some(base)
            }
            _ => None,
        });
        let ty = receivers.max_by_key(|base| base.end).and_then(|base| self.notes.expressions.get(&base));
        let field = |(label, ty): (String, &Type)| CompletionItem {
            label,
            kind: Some(Kind::FIELD),
            detail: Some(ty.to_string()),
            ..CompletionItem::default()
        };
        let mut offers: Vec<_> = ty.into_iter().flat_map(fields_of).map(field).collect();
        let is_array = ty.is_some_and(|ty| ty.rank().is_some());
        let owner = ty.and_then(owner_of).map(|(name, _)| name);
        for def in program.visible_members(self.module).into_iter().filter(|def| def.is_method()) {
            let is_private = def.name().starts_with('_') && def.module != self.module;
            let applies =
                program.owner_name(&def).as_deref() == owner && (!is_array || def.has_attribute("elementwise"));
            if !is_private && (applies || ty.is_none()) {
                offers.push(self.offer(program, def.name(), &Meaning::Items(vec![def.clone()])));
            }
        }
        for (name, mut defs) in self.visible_items(program) {
            defs.retain(|def| {
                let Some(first) = def.function().and_then(|function| function.params.first()) else { return false };
                let first = if let TypeKind::Ref { target, .. } = &first.ty.kind { target } else { &first.ty };
                let named = if let TypeKind::Named(path) = &first.kind { Some(&*path.name.text) } else { None };
                let is_record = |name: &&str| {
                    let is_record = |def: &Def| matches!(def.item.kind, ItemKind::Struct(_) | ItemKind::Enum(_));
                    *name == "Vec" || program.lookup(def.module, name).iter().any(|(_, def)| is_record(def))
                };
                ty.is_none() || named.filter(is_record) == owner.filter(|_| !is_array)
            });
            offers.extend(Meaning::of_items(defs).map(|meaning| self.offer(program, &name, &meaning)));
        }
        offers
    }

    /// `prefix` is where the name before the `::` starts.
    fn after_colons(&self, program: &mut Program, prefix: u32) -> Vec<CompletionItem> {
        let Some(mention) = self.names().mentions.iter().find(|it| it.name.span.start == prefix) else { return vec![] };
        let owner = if let Meaning::Items(defs) = &mention.meaning { defs[0].name() } else { &mention.name.text };
        let mut names = names_after(program, self.module, owner);
        // A type that is reached through an import's name is not visible by its own.
        let variants = mention.meaning.record().into_iter().flat_map(|def| def.variants());
        names.extend(variants.map(|variant| variant.name.text.to_string()));
        let offer = |name: String| {
            let meaning = program.meaning_after(self.module, &mention.name, &mention.meaning, &name);
            self.offer(program, &name, &meaning)
        };
        names.into_iter().map(offer).collect()
    }

    pub fn completions(&self, position: Position) -> Result<Vec<CompletionItem>, Error> {
        let (at, text) = (self.lines.offset(position), self.lines.text());
        let mut before: Vec<_> = tokens(text).take_while(|(_, range)| range.start < at).collect();
        match before.last().filter(|(_, range)| range.end >= at) {
            Some((TokenKind::Name | TokenKind::Keyword | TokenKind::ScalarType, _)) => drop(before.pop()),
            Some((TokenKind::Symbol, _)) | None => {}
            Some(_) => return Ok(vec![]),
        }
        let mut offers = self.ask(|program| match &before[..] {
            [.., (_, dot)] if &text[dot.clone()] == "." => self.after_dot(program, dot.start as u32),
            [path @ .., (_, colons)] if &text[colons.clone()] == "::" => {
                last_name(text, path).map_or(vec![], |prefix| self.after_colons(program, prefix as u32))
            }
            // An editor asks at the first `:` of a `::`, and at the last `.` of a `..`.
            [.., (_, last)] if last.end == at && matches!(&text[last.clone()], ":" | "..") => vec![],
            _ => self.anywhere(program, at as u32),
        })?;
        let mut seen = FxHashSet::default();
        offers.retain(|offer| seen.insert(offer.label.clone()));
        offers.iter_mut().zip(0..).for_each(|(offer, rank)| offer.sort_text = Some(format!("{rank:05}")));
        Ok(offers)
    }
}
