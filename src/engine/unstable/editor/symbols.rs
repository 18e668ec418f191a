//! The outline of a file.

use super::Analysis;
use crate::diagnostic::Span;
use crate::engine::Error;
use crate::syntax::ast::{Item, ItemKind, Name, Stmt};
use lsp_types::{DocumentSymbol, SymbolKind};

impl Analysis {
    fn symbol(&self, name: &Name, kind: SymbolKind, whole: Span, children: Vec<DocumentSymbol>) -> DocumentSymbol {
        let words: Vec<&str> =
            self.lines.text()[name.span.start as usize..name.span.end as usize].split_whitespace().collect();
        #[expect(deprecated, reason = "the struct has no other constructor")]
        DocumentSymbol {
            // An editor refuses an empty name, which is what the parser supplies for a missing one.
            name: if words.is_empty() { "_".into() } else { words.join(" ") },
            detail: None,
            kind,
            tags: None,
            deprecated: None,
            range: self.range(whole),
            selection_range: self.range(name.span),
            children: Some(children),
        }
    }

    fn item_symbol(&self, item: &Item) -> Option<DocumentSymbol> {
        let part = |name: &Name, kind| self.symbol(name, kind, name.span, vec![]);
        let (kind, children) = match &item.kind {
            ItemKind::Function(_) if item.owner.is_some() => (SymbolKind::METHOD, vec![]),
            ItemKind::Function(_) | ItemKind::Test(_) => (SymbolKind::FUNCTION, vec![]),
            ItemKind::Struct(fields) => {
                (SymbolKind::STRUCT, fields.iter().map(|it| part(&it.0, SymbolKind::FIELD)).collect())
            }
            ItemKind::Enum(variants) => {
                (SymbolKind::ENUM, variants.iter().map(|it| part(&it.name, SymbolKind::ENUM_MEMBER)).collect())
            }
            ItemKind::Impl(members) => {
                (SymbolKind::OBJECT, members.iter().filter_map(|it| self.item_symbol(it)).collect())
            }
            ItemKind::Alias(_) => (SymbolKind::TYPE_PARAMETER, vec![]),
            ItemKind::Const(..) => (SymbolKind::CONSTANT, vec![]),
            ItemKind::Use { .. } => return None,
        };
        Some(self.symbol(&item.name, kind, item.span, children))
    }

    /// Its items, `param`s and top-level variables.
    pub fn symbols(&self) -> Result<Vec<DocumentSymbol>, Error> {
        let symbol = |statement: &Stmt| match statement {
            Stmt::Item(item) => self.item_symbol(item),
            _ => statement.variable().map(|name| self.symbol(name, SymbolKind::VARIABLE, name.span, vec![])),
        };
        self.locked(|_| self.statements.iter().filter_map(symbol).collect())
    }
}
