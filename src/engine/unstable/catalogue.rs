//! What has a name: variables, items and their documentation, and a script's `param`s.

use super::Workspace;
use super::errors::ReplError;
use super::workspace::describe;
use crate::check::{Def, ModuleId, Program, member_key};
use crate::diagnostic::{Sources, Span, closest};
use crate::engine::scripts::inputs::Variable;
use crate::engine::{Error, Script};
use crate::syntax::lexer::KEYWORDS;
use crate::types::{Scalar, Type};
use std::sync::Arc;

/// What takes a format string, and so is no item of the library.
const FORMATTERS: [(&str, &str); 5] = [
    (
        "print",
        "fn print(format, …)\n    Prints a value, or a line with Rust's format strings: `print(\"{} of {total}: {:.3}\", a, b)`.",
    ),
    ("eprint", "fn eprint(format, …)\n    The same as `print`, to standard error."),
    ("write", "fn write(format, …)\n    The same as `print`, with no line end."),
    ("format", "fn format(format, …) -> str\n    The text that `print` would show."),
    (
        "assert",
        "fn assert(condition: bool, format, …)\n    A fault unless the condition holds. The message may be left out.",
    ),
];

/// The signature and the documentation of a formatter.
pub(super) fn formatter(name: &str) -> Option<(&'static str, &'static str)> {
    FORMATTERS.iter().find(|(own, _)| *own == name)?.1.split_once("\n    ")
}

/// Every word that code in `module` may use, but for variables.
pub(super) fn words(program: &Program, module: ModuleId) -> Vec<String> {
    let aliases = program.module(module).imports.iter().filter_map(|(alias, _)| alias.as_deref());
    let built_in = KEYWORDS.into_iter().chain(Type::built_in_names()).chain(FORMATTERS.map(|(name, _)| name));
    let names = program.visible_names(module).into_iter().chain(aliases).map(String::from);
    names.chain(built_in.map(String::from)).collect()
}

/// The members of each `impl` for a type of this name.
fn members_of(program: &mut Program, module: ModuleId, ty: &str) -> Vec<Arc<Def>> {
    let mut members = program.visible_members(module);
    members.retain(|def| program.owner_name(def).as_deref() == Some(ty));
    members
}

/// What may follow `prefix::`.
pub(super) fn names_after(program: &mut Program, module: ModuleId, prefix: &str) -> Vec<String> {
    let mut names: Vec<String> = members_of(program, module, prefix).iter().map(|def| def.name().to_string()).collect();
    if let Some(module) = program.aliased(module, prefix) {
        names = program.module(module).items.keys().map(|name| name.to_string()).collect();
    } else if let Some(ty) = Scalar::from_name(prefix) {
        names.extend(Scalar::CONSTANTS.into_iter().filter(|name| ty.constant(name).is_some()).map(String::from));
    } else if let Some((_, def)) = program.lookup(module, prefix).iter().find(|(_, def)| def.is_type()) {
        names.extend(def.variants().iter().map(|variant| variant.name.text.to_string()));
    }
    names.retain(|name| !name.starts_with(['_', ':']));
    names
}

/// A script's `param`s in order, each with its type, its default as written, and its doc comment.
pub fn parameters(script: &Script) -> Vec<String> {
    let sources = &script.module.engine.0.program.lock().sources;
    let parameter = |(id, span): &(_, Span)| {
        let (local, text) = (script.checked.body.local(*id), sources.text(*span));
        let default = text.split_once('=').map_or("", |(_, value)| value).trim_end_matches(';');
        let default = default.split_whitespace().collect::<Vec<_>>().join(" ");
        let doc: String = sources.doc_comment(*span).lines().map(|line| format!("\n      {line}")).collect();
        format!("  {}: {} = {default}{doc}", local.name, local.ty)
    };
    script.checked.params.iter().map(parameter).collect()
}

/// An item as it is written, less a function's body.
pub(super) fn heading(def: &Def, sources: &Sources) -> String {
    let owner = def.item.owner.as_ref().map(|owner| format!("{}: ", sources.text(owner.head)));
    owner.unwrap_or_default() + sources.text(def.signature_span()).trim_end().trim_end_matches(';')
}

/// Its heading, and then its doc comment.
fn entry(def: &Def, sources: &Sources) -> String {
    let (doc, mut in_example) = (sources.doc_comment(def.item.span), false);
    let lines = doc.lines().filter_map(|line| {
        in_example ^= line.starts_with("```");
        let indented = format!("\n{}{line}", if in_example { "        " } else { "    " });
        (!line.starts_with("```")).then(|| if line.is_empty() { "\n".into() } else { indented })
    });
    std::iter::once(heading(def, sources)).chain(lines).collect()
}

impl Workspace {
    /// Its type, and its shape or, if that is short, its value.
    fn description(&self, variable: &Variable) -> String {
        let (value, ty) = (variable.value.held(), &variable.global.ty);
        let is_short = *ty == Type::Str || ty.is_plain() && ty.scalar_count() <= 8;
        match is_short.then(|| self.engine().machine().ok()?.text_of(&value, ty).ok()).flatten() {
            Some(text) if *ty == Type::Str => format!("{ty} = {text:?}"),
            Some(text) => format!("{ty} = {text}"),
            None => describe(&value, ty),
        }
    }

    /// A line for each, in the order of their names.
    pub fn variables(&self) -> Vec<String> {
        let line = |(name, variable): (_, &Variable)| {
            format!("{}{name}: {}", if variable.global.mutable { "mut " } else { "" }, self.description(variable))
        };
        self.inputs.variables.iter().map(line).collect()
    }

    /// Every word that an input may use.
    pub fn names(&self) -> Vec<String> {
        let mut names = words(&self.engine().0.program.lock(), self.module.id);
        names.extend(self.inputs.variables.keys().map(|name| name.to_string()));
        names
    }

    /// The functions that an input may call.
    pub fn functions(&self, prefix: &str) -> Vec<String> {
        let names = self.names();
        let mut program = self.engine().0.program.lock();
        let mut is_function =
            |name| program.lookup(self.module.id, name).iter().any(|(_, def)| def.function().is_some());
        names.iter().filter(|name| name.starts_with(prefix) && is_function(name)).cloned().collect()
    }

    /// The kernels that inputs have defined or imported.
    pub fn kernels(&self) -> Vec<String> {
        let program = self.engine().0.program.lock();
        let imports = program.module(self.module.id).imports.iter().filter(|(alias, _)| alias.is_none());
        let defs = imports.map(|(_, id)| *id).chain([self.module.id]).flat_map(|id| program.module(id).defs());
        defs.filter(|def| def.is_kernel()).map(|def| def.name().to_string()).collect()
    }

    /// The members of each `impl` for a type of this name.
    pub(super) fn members_of(&self, ty: &str) -> Vec<Arc<Def>> {
        members_of(&mut self.engine().0.program.lock(), self.module.id, ty)
    }

    /// What may follow `prefix::`.
    pub fn members(&self, prefix: &str) -> Vec<String> {
        names_after(&mut self.engine().0.program.lock(), self.module.id, prefix)
    }

    /// All that is known of everything with this name.
    pub fn doc(&self, path: &str) -> Result<String, Error> {
        let variable = self.inputs.variables.get(path);
        let mut entries = Vec::from_iter(variable.map(|it| format!("let {path}: {}", self.description(it))));
        entries.extend(FORMATTERS.iter().filter(|(name, _)| *name == path).map(|(_, doc)| doc.to_string()));
        let (prefix, name) = path.rsplit_once("::").unwrap_or(("", path));
        let mut defs = self.members_of(if prefix.is_empty() { path } else { prefix });
        defs.retain(|def| prefix.is_empty() || **def.name() == *name);
        let mut program = self.engine().0.program.lock();
        let (module, name) =
            program.aliased(self.module.id, prefix).map_or((self.module.id, path), |module| (module, name));
        let mut found = program.lookup(module, name);
        found.extend(program.lookup(module, &member_key(name)));
        // A variant is documented with its enum.
        let enums = program.lookup(module, if prefix.is_empty() { "Option" } else { prefix }).into_iter();
        let variant = path.rsplit("::").next();
        found.extend(enums.filter(|(_, def)| def.variants().iter().any(|it| Some(&*it.name.text) == variant)));
        entries.extend(found.iter().map(|(_, def)| def).chain(&defs).map(|def| entry(def, &program.sources)));
        drop(program);
        if entries.is_empty() {
            let similar = closest(path, self.names());
            return Err(self.engine().error(ReplError::NoSuchName { name: path.into(), similar }));
        }
        Ok(entries.join("\n\n"))
    }
}
