//! The signature of the call that the cursor is in.

use super::Analysis;
use super::hover::markdown;
use crate::check::resolve::{CallSite, Meaning};
use crate::check::{Def, Program};
use crate::engine::Error;
use crate::engine::unstable::catalogue::formatter;
use crate::syntax::ast;
use lsp_types::{Documentation, ParameterInformation, ParameterLabel, Position, SignatureHelp, SignatureInformation};

#[derive(Default)]
struct Signature {
    /// What comes before the `(`, and after the `)`.
    head: String,
    result: String,
    /// The name and the text of each.
    params: Vec<(String, String)>,
    doc: String,
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn of_function(program: &Program, def: &Def, function: &ast::Function) -> Signature {
    let (sources, name) = (&program.sources, def.item.name.span);
    let param = |param: &ast::Param| {
        let last = param.default.as_ref().map_or(param.ty.span, |default| default.span);
        let text = on_one_line(sources.text(param.name.span.min(param.ty.span).to(last)));
        (param.name.text.to_string(), if param.is_const { format!("const {text}") } else { text })
    };
    let written = sources.text(name.to(def.signature_span()));
    Signature {
        head: on_one_line(written.split('(').next().unwrap_or(written)),
        result: function.result.iter().map(|ty| format!(" -> {}", on_one_line(sources.text(ty.span)))).collect(),
        params: function.params.iter().map(param).collect(),
        doc: sources.doc_comment(def.item.span),
    }
}

fn signatures(program: &Program, name: &str, meaning: &Meaning) -> Vec<Signature> {
    let field = |(name, ty): (Option<&ast::Name>, &ast::TypeExpr)| {
        (String::new(), on_one_line(program.sources.text(name.map_or(ty.span, |name| name.span.to(ty.span)))))
    };
    let (head, fields): (_, Vec<_>) = (name.to_owned(), meaning.fields().into_iter().map(field).collect());
    match (meaning, formatter(name)) {
        _ if !fields.is_empty() => vec![Signature { head, params: fields, ..Signature::default() }],
        (Meaning::Items(defs), _) => {
            defs.iter().filter_map(|def| Some(of_function(program, def, def.function()?))).collect()
        }
        (Meaning::Other, Some((code, doc))) => {
            let listed = code.split(['(', ')']).nth(1).into_iter().flat_map(|params| params.split(", "));
            let params = listed.map(|text| (String::new(), text.into())).collect();
            vec![Signature { head, params, doc: doc.into(), ..Signature::default() }]
        }
        _ => vec![],
    }
}

impl Signature {
    /// The parameter that takes argument number `index`, which may have a name.
    fn taker(&self, index: usize, name: Option<&str>) -> Option<usize> {
        let takes_any = self.params.last().is_some_and(|(_, text)| text == "…");
        match name {
            Some(name) => self.params.iter().position(|(own, _)| own == name),
            None if takes_any => Some(index.min(self.params.len() - 1)),
            None => (index < self.params.len()).then_some(index),
        }
    }

    fn information(self, active: Option<usize>) -> SignatureInformation {
        let (mut label, mut parameters) = (self.head + "(", Vec::new());
        for (number, (_, text)) in self.params.iter().enumerate() {
            label += if number > 0 { ", " } else { "" };
            let start = label.encode_utf16().count() as u32;
            let offsets = [start, start + text.encode_utf16().count() as u32];
            parameters.push(ParameterInformation { label: ParameterLabel::LabelOffsets(offsets), documentation: None });
            label += text;
        }
        SignatureInformation {
            label: label + ")" + &self.result,
            documentation: (!self.doc.is_empty()).then(|| Documentation::MarkupContent(markdown(self.doc))),
            // One past the last marks none, where leaving it out would mark the first.
            active_parameter: Some(active.unwrap_or(parameters.len()) as u32),
            parameters: Some(parameters),
        }
    }
}

impl Analysis {
    pub fn signature_help(&self, position: Position) -> Result<Option<SignatureHelp>, Error> {
        let (at, text) = (self.lines.offset(position), self.lines.text());
        let up_to_cursor = |from: u32| text.get(from as usize..at).unwrap_or_default();
        let is_around = |call: &&CallSite| {
            let callee = &self.names().mentions[call.callee];
            // A `)` that the parser has supplied has no width.
            let end = callee.whole.end as usize;
            (at < end || at == end && !text[..end].ends_with(')')) && up_to_cursor(callee.name.span.end).contains('(')
        };
        let innermost = |call: &&CallSite| self.names().mentions[call.callee].name.span.start;
        let Some(call) = self.ask(|_| self.names().calls.iter().filter(is_around).max_by_key(innermost))? else {
            return Ok(None);
        };
        let callee = &self.names().mentions[call.callee];
        let is_done = |end: u32| end <= callee.name.span.start || up_to_cursor(end).trim_start().starts_with(',');
        let index = call.args.iter().take_while(|(span, _)| is_done(span.end)).count();
        let name = call.args.get(index).and_then(|(_, name)| name.as_deref());
        self.ask(|program| {
            let chosen = self.chosen(callee);
            let meaning = match (self.candidates(program, callee), Meaning::of_items(chosen.clone())) {
                (Meaning::Variable(_), Some(functions)) => functions,
                (meaning, _) => meaning,
            };
            let all = signatures(program, &callee.name.text, &meaning);
            let defs = if let Meaning::Items(defs) = &meaning { &defs[..] } else { &[] };
            let functions = defs.iter().filter(|def| def.function().is_some());
            let is_chosen = |def: &std::sync::Arc<Def>| chosen.iter().any(|other| other.serial == def.serial);
            let takes = |number: &usize| all.get(*number).is_some_and(|it| it.taker(index, name).is_some());
            let active = functions.clone().position(is_chosen).filter(takes).or_else(|| (0..all.len()).find(takes));
            let information = |signature: Signature| {
                let active = signature.taker(index, name);
                signature.information(active)
            };
            let signatures: Vec<_> = all.into_iter().map(information).collect();
            let active_parameter = signatures.get(active.unwrap_or(0))?.active_parameter;
            Some(SignatureHelp { signatures, active_signature: Some(active.unwrap_or(0) as u32), active_parameter })
        })
    }
}
