//! The declaration, type and documentation of the name under the cursor.

use super::{Analysis, Need};
use crate::check::resolve::{Meaning, Mention, Variable};
use crate::check::{Def, Program};
use crate::diagnostic::Span;
use crate::engine::Error;
use crate::engine::unstable::catalogue::{formatter, heading};
use crate::syntax::ast;
use lsp_types::{Hover, HoverContents, MarkupContent, MarkupKind, Position};

/// A declaration can be a table of any length.
const MAX_LINES: usize = 24;

/// What is shown of one thing that a name may mean.
pub struct Entry {
    pub code: String,
    /// In Markdown.
    pub doc: String,
}

pub fn markdown(value: String) -> MarkupContent {
    MarkupContent { kind: MarkupKind::Markdown, value }
}

/// The text of the field, variant or parameter of `def` whose name stands at `name`.
fn part_text(program: &Program, def: &Def, name: Span) -> Option<String> {
    let mut typed: Vec<(&ast::Name, Span)> = Vec::new();
    match &def.item.kind {
        ast::ItemKind::Struct(fields) => typed.extend(fields.iter().map(|(name, ty)| (name, ty.span))),
        ast::ItemKind::Function(function) => typed.extend(function.params.iter().map(|it| (&it.name, it.ty.span))),
        _ => {}
    }
    for variant in def.variants() {
        if variant.name.span == name {
            let text = |(name, ty): &(Option<ast::Name>, ast::TypeExpr)| {
                program.sources.text(name.as_ref().map_or(ty.span, |name| name.span.to(ty.span)))
            };
            let fields = variant.fields.iter().map(text).collect::<Vec<_>>().join(", ");
            let fields = match variant.fields.first() {
                None => fields,
                Some((None, _)) => format!("({fields})"),
                Some(_) => format!(" {{ {fields} }}"),
            };
            return Some(format!("{}::{}{fields}", def.name(), variant.name.text));
        }
        typed.extend(variant.fields.iter().filter_map(|(name, ty)| Some((name.as_ref()?, ty.span))));
    }
    typed.iter().find(|(own, _)| own.span == name).map(|(_, ty)| program.sources.text(name.to(*ty)).into())
}

impl Analysis {
    fn variable_entry(&self, program: &Program, Variable { name, written, .. }: &Variable) -> Entry {
        let types = self.notes.variables.get(&name.span).map_or(&[][..], |types| types);
        let typed = types.iter().map(|ty| format!("{}: {ty}", name.text)).collect::<Vec<_>>().join("\n");
        let declared = written.map(|span| program.sources.text(span).trim_end_matches(';'));
        let code = match declared {
            // A `param` shows its default, and its type even if that is not written.
            Some(text)
                if let Some((_, value)) =
                    text.split_once('=').filter(|_| written < &Some(name.span) && types.len() == 1) =>
            {
                format!("param {typed} ={value}")
            }
            Some(text) => text.into(),
            None if types.is_empty() => name.text.to_string(),
            None => typed,
        };
        Entry { code, doc: written.map(|span| program.sources.doc_comment(span)).unwrap_or_default() }
    }

    pub(super) fn entries(&self, program: &Program, name: &str, meaning: &Meaning) -> Vec<Entry> {
        let sources = &program.sources;
        match meaning {
            Meaning::Variable(index) => vec![self.variable_entry(program, &self.names().variables[*index])],
            Meaning::Items(defs) => defs
                .iter()
                .map(|def| Entry { code: heading(def, sources), doc: sources.doc_comment(def.item.span) })
                .collect(),
            Meaning::Part(def, span) => Vec::from_iter(
                part_text(program, def, *span).map(|code| Entry { code, doc: sources.doc_comment(*span) }),
            ),
            Meaning::Other => {
                Vec::from_iter(formatter(name).map(|(code, doc)| Entry { code: code.into(), doc: doc.into() }))
            }
            Meaning::Import(_) | Meaning::Unknown(_) => vec![],
            Meaning::Field { .. } | Meaning::Method { .. } | Meaning::Argument(_) => vec![],
        }
    }

    fn hover_text(
        &self,
        program: &Program,
        mention @ Mention { name, whole, .. }: &Mention,
        meaning: &Meaning,
    ) -> Vec<String> {
        let mut entries = self.entries(program, &name.text, meaning);
        // A field's type may be generic, or be declared nowhere, as that of `v.x` is.
        if let (Meaning::Field { .. }, Some(ty)) = (&mention.meaning, self.notes.expressions.get(whole)) {
            let doc = entries.pop().map(|entry| entry.doc).unwrap_or_default();
            entries = vec![Entry { code: format!("{}: {ty}", name.text), doc }];
        }
        let shown = |Entry { code, doc }: Entry| {
            let mut lines: Vec<&str> = code.lines().take(MAX_LINES + 1).collect();
            lines.iter_mut().skip(MAX_LINES).for_each(|line| *line = "    …");
            format!("```gk\n{}\n```\n{doc}", lines.join("\n")).trim_end().to_owned()
        };
        entries.into_iter().map(shown).collect()
    }

    /// The summary of a generic kernel is that of a use, which may be anywhere.
    pub fn need_of_hover(&self, position: Position) -> Result<Need, Error> {
        self.ask(|_| match self.mention_at(position).map(|mention| &mention.meaning) {
            Some(Meaning::Items(defs)) if defs.iter().any(|def| def.is_kernel() && !def.item.generics.is_empty()) => {
                Need::Everything
            }
            _ => Need::TypesAt(position),
        })
    }

    pub fn hover(&self, position: Position) -> Result<Option<Hover>, Error> {
        let Some(mention) = self.ask(|_| self.mention_at(position))? else { return Ok(None) };
        let meaning = self.ask(|program| self.meaning(program, mention))?;
        let mut sections = self.ask(|program| self.hover_text(program, mention, &meaning))?;
        if let Meaning::Items(defs) = &meaning
            && let [only] = &defs[..]
        {
            sections.extend(self.engine().enter(|| Ok(self.summary(only)))?);
        }
        let contents = HoverContents::Markup(markdown(sections.join("\n\n---\n\n")));
        Ok((!sections.is_empty()).then(|| Hover { contents, range: Some(self.range(mention.name.span)) }))
    }
}
