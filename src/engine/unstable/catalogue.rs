//! What has a name: variables, items and their documentation, and a script's `param`s.

use super::Workspace;
use super::tokens::KEYWORDS;
use super::workspace::describe;
use crate::check::{Def, Global};
use crate::diagnostic::{Diagnostic, ErrorKind, Sources, Span};
use crate::engine::{Error, Script};
use crate::interp::Value;
use crate::types::{Scalar, Type};
use std::sync::Arc;

const TYPES: [&str; 19] = [
    "bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64", "str", "Array",
    "Device", "Stream", "Team", "Region",
];

/// What takes a format string, and so is no item of the library.
const FORMATTERS: [(&str, &str); 3] = [
    (
        "print",
        "fn print(format, …)\n    Prints a value, or a line with Rust's format strings: `print(\"{} of {total}: {:.3}\", a, b)`.",
    ),
    ("format", "fn format(format, …) -> str\n    The text that `print` would show."),
    (
        "assert",
        "fn assert(condition: bool, format, …)\n    A fault unless the condition holds. The message may be left out.",
    ),
];

pub struct Variable {
    pub name: String,
    pub mutable: bool,
    /// Its type, and its shape or, if that is short, its value.
    pub description: String,
}

pub struct Parameter {
    pub name: String,
    pub ty: String,
    /// As it is written.
    pub default: String,
    pub doc: String,
}

/// A script's `param`s, in order.
pub fn parameters(script: &Script) -> Vec<Parameter> {
    let sources = &script.engine.0.program.lock().sources;
    let parameter = |(id, span): &(_, Span)| {
        let (local, text) = (script.checked.body.local(*id), sources.text(*span));
        let default = text.split_once('=').map_or("", |(_, value)| value).trim_end_matches(';');
        Parameter {
            name: local.name.to_string(),
            ty: local.ty.to_string(),
            default: default.split_whitespace().collect::<Vec<_>>().join(" "),
            doc: sources.doc_comment(*span),
        }
    };
    script.checked.params.iter().map(parameter).collect()
}

/// An item as it is written, less a function's body, and then its doc comment.
fn entry(def: &Def, sources: &Sources) -> String {
    let span = def.item.span;
    let end = def.function().and_then(|function| function.body.as_ref()).map_or(span.end, |body| body.span.start);
    let head = sources.text(Span { end, ..span }).trim_end().trim_end_matches(';');
    let (doc, mut in_example) = (sources.doc_comment(span), false);
    let lines = doc.lines().filter_map(|line| {
        in_example ^= line.starts_with("```");
        let indented = format!("\n{}{line}", if in_example { "        " } else { "    " });
        (!line.starts_with("```")).then(|| if line.is_empty() { "\n".into() } else { indented })
    });
    std::iter::once(head.to_owned()).chain(lines).collect()
}

impl Workspace {
    /// In the order of their names.
    pub fn variables(&self) -> Vec<Variable> {
        let variable = |(name, (global, value)): (&Arc<str>, &(Global, Value))| {
            let (value, ty) = (value.held(), &global.ty);
            let is_short = *ty == Type::Str || ty.is_plain() && ty.scalar_count() <= 8;
            let text = is_short.then(|| self.engine.machine().text_of(&value, ty).ok()).flatten();
            let description = match text {
                Some(text) if *ty == Type::Str => format!("{ty} = {text:?}"),
                Some(text) => format!("{ty} = {text}"),
                None => describe(&value, ty),
            };
            Variable { name: name.to_string(), mutable: global.mutable, description }
        };
        self.variables.0.iter().map(variable).collect()
    }

    /// Every word that an input may use.
    pub fn names(&self) -> Vec<String> {
        let program = self.engine.0.program.lock();
        let aliases = program.module(self.module).imports.iter().filter_map(|(alias, _)| alias.as_deref());
        let built_in = KEYWORDS.into_iter().chain(TYPES).chain(FORMATTERS.map(|(name, _)| name));
        let names = program.visible_names(self.module).into_iter().chain(aliases).chain(built_in);
        names.chain(self.variables.0.keys().map(|name| &**name)).map(String::from).collect()
    }

    /// The functions that an input may call.
    pub fn functions(&self, prefix: &str) -> Vec<String> {
        let names = self.names();
        let mut program = self.engine.0.program.lock();
        let mut is_function = |name| program.lookup(self.module, name).iter().any(|(_, def)| def.function().is_some());
        names.iter().filter(|name| name.starts_with(prefix) && is_function(name)).cloned().collect()
    }

    /// The kernels that inputs have defined or imported.
    pub fn kernels(&self) -> Vec<String> {
        let program = self.engine.0.program.lock();
        let imports = program.module(self.module).imports.iter().filter(|(alias, _)| alias.is_none());
        let defs = imports.map(|(_, id)| *id).chain([self.module]).flat_map(|id| program.module(id).defs());
        defs.filter(|def| def.is_kernel()).map(|def| def.name().to_string()).collect()
    }

    /// What may follow `prefix::`.
    pub fn members(&self, prefix: &str) -> Vec<String> {
        let program = self.engine.0.program.lock();
        let names: Vec<&str> = match (program.aliased(self.module, prefix), Scalar::from_name(prefix)) {
            (Some(module), _) => program.module(module).items.keys().map(|name| &**name).collect(),
            (_, Some(ty)) => ["MIN", "MAX", "EPSILON"].into_iter().filter(|name| ty.constant(name).is_some()).collect(),
            _ => vec![],
        };
        names.into_iter().filter(|name| !name.starts_with('_')).map(String::from).collect()
    }

    /// All that is known of everything with this name.
    pub fn doc(&self, path: &str) -> Result<String, Error> {
        let variables = self.variables().into_iter().filter(|variable| variable.name == path);
        let mut entries: Vec<String> = variables.map(|it| format!("let {}: {}", it.name, it.description)).collect();
        entries.extend(FORMATTERS.iter().filter(|(name, _)| *name == path).map(|(_, doc)| doc.to_string()));
        let mut program = self.engine.0.program.lock();
        let aliased =
            path.split_once("::").and_then(|(alias, name)| Some((program.aliased(self.module, alias)?, name)));
        let (module, name) = aliased.unwrap_or((self.module, path));
        entries.extend(program.lookup(module, name).iter().map(|(_, def)| entry(def, &program.sources)));
        drop(program);
        if entries.is_empty() {
            let error = Diagnostic::new(ErrorKind::Refused, format!("no item or variable is named `{path}`"));
            return Err(self.engine.error(error.suggest(path, self.names().into_iter().filter(|name| name != path))));
        }
        Ok(entries.join("\n\n"))
    }
}
