//! What an editor asks of a file. Nothing of the file runs but its constants.
//!
//! The resolver says what each name means by scope, in all the code. The checker's notes add types, and say which
//! overload, method or field is meant, wherever the checker has been.

mod completion;
mod fingerprints;
mod hover;
mod lines;
mod problems;
mod signatures;
mod symbols;

pub use fingerprints::Sound;
pub use lines::edit_between;
pub use problems::Problem;

use crate::check::resolve::{Meaning, Mention, Names};
use crate::check::{self, Coverage, Def, ModuleId, Notes, Program, member_key};
use crate::diagnostic::{Diagnostic, FileId, OrBug, Span};
use crate::engine::scripts::ModuleHandle;
use crate::engine::{Engine, Error};
use crate::syntax::{self, ast};
use crate::types::Type;
use lines::Lines;
use lsp_types::{Position, Range};
use rustc_hash::FxHashMap;
use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file, checked as far as its errors allow.
pub struct Analysis {
    handle: Arc<ModuleHandle>,
    /// Where its names are looked up, which is the library if it is a copy of one of the library's files.
    module: ModuleId,
    file: FileId,
    coverage: Coverage,
    parses: bool,
    lines: Lines,
    statements: Vec<ast::Stmt>,
    /// They are resolved for the first question that is about one.
    names: OnceCell<Names>,
    notes: Notes,
    /// `None` if it has errors, is the library's, or is checked only in part.
    script: Option<check::Script>,
    errors: Vec<Diagnostic>,
    progress: problems::Progress,
    other_files: RefCell<FxHashMap<FileId, (Origin, Lines)>>,
}

/// What a question needs to have checked. One item takes far less time than a large file.
#[derive(Clone, Copy)]
pub enum Need {
    Everything,
    Problems,
    TypesAt(Position),
    Outline,
}

impl Need {
    fn coverage(self, statements: &[ast::Stmt], lines: &Lines, parses: bool) -> Coverage {
        match self {
            // Syntax errors hide all others.
            Need::Problems if !parses => Coverage::Nothing,
            Need::Everything | Need::Problems => Coverage::Whole,
            Need::TypesAt(position) => Coverage::around(statements, lines.offset(position) as u32),
            Need::Outline => Coverage::Nothing,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// By its [`identity`].
    File(PathBuf),
    /// An embedded file, by its name and its text.
    Library(&'static str, &'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub origin: Origin,
    pub range: Range,
}

/// One path for a file, however it is reached.
pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The text of a source on disk. It refuses a pipe, which might never answer.
pub fn read_saved(path: &Path) -> std::io::Result<String> {
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("it is not a plain file"));
    }
    let read = crate::engine::scripts::source::read_source(path);
    read.map(|(_, text)| text).map_err(|error| std::io::Error::other(error.to_string()))
}

/// Tells this version of the library from any other.
pub fn library_hash() -> String {
    let mut hasher = blake3::Hasher::new();
    (0..)
        .map_while(|index| Program::library_file(FileId::library(index)))
        .for_each(|(_, text)| _ = hasher.update(text.as_bytes()));
    hasher.finalize().to_hex()[..16].into()
}

/// The struct, enum or list that a type is, or whose elements it holds: its name, and the module that defines it.
fn owner_of(ty: &Type) -> Option<(&str, ModuleId)> {
    match ty {
        Type::Record(record) => record.name.as_ref().map(|name| (&*name.name, ModuleId(name.origin))),
        Type::List(_) => Some(("Vec", ModuleId::LIBRARY)),
        Type::Ref { .. } | Type::Array(..) | Type::View { .. } => owner_of(ty.element()),
        _ => None,
    }
}

impl Analysis {
    /// The engine must hold no other analysis, or it would take the imports that they share as checked already.
    pub fn new(engine: &Engine, path: &Path, text: &str, need: Need) -> Result<Analysis, Error> {
        let handle = ModuleHandle::new(engine);
        engine.enter(|| {
            let mut program = engine.0.program.lock();
            let in_library = program.library_file_like(text);
            let file = in_library.unwrap_or_else(|| program.sources.add(&path.display().to_string(), text).0);
            let (statements, errors) = syntax::parse_with_recovery(file, program.text(file));
            let parses = errors.is_empty();
            let lines = Lines::new(program.text(file), text.starts_with('\u{feff}'));
            let (module, coverage, (notes, checked)) = if in_library.is_some() {
                (ModuleId::LIBRARY, Coverage::Whole, (Notes::default(), Err(errors)))
            } else {
                let coverage = need.coverage(&statements, &lines, parses);
                program.set_folder(handle.id, path.parent().unwrap_or(Path::new("")));
                (handle.id, coverage, program.check_for_editor((handle.id, file), (&statements, errors), coverage))
            };
            let (script, errors) = checked.map_or_else(|errors| (None, errors), |script| (Some(script), vec![]));
            Ok(Analysis {
                names: OnceCell::new(),
                handle: handle.clone(),
                progress: Default::default(),
                other_files: Default::default(),
                module,
                file,
                coverage,
                parses,
                lines,
                statements,
                notes,
                script,
                errors,
            })
        })
    }

    pub fn meets(&self, need: Need) -> bool {
        let needed = need.coverage(&self.statements, &self.lines, self.parses);
        self.coverage == Coverage::Whole || self.coverage == needed || needed == Coverage::Nothing
    }

    fn engine(&self) -> &Engine {
        &self.handle.engine
    }

    /// Answers a question, with a broken invariant as an error.
    fn locked<T>(&self, answer: impl FnOnce(&mut Program) -> T) -> Result<T, Error> {
        self.engine().enter(|| Ok(answer(&mut self.engine().0.program.lock())))
    }

    /// The same for a question that needs [`Self::names`].
    fn ask<T>(&self, answer: impl FnOnce(&mut Program) -> T) -> Result<T, Error> {
        self.locked(|program| {
            self.names.get_or_init(|| program.resolve(self.module, &self.statements));
            answer(program)
        })
    }

    fn names(&self) -> &Names {
        self.names.get().or_bug("names are used before they are resolved")
    }

    fn items(&self) -> impl Iterator<Item = &ast::Item> {
        self.statements.iter().filter_map(|it| if let ast::Stmt::Item(item) = it { Some(&**item) } else { None })
    }

    fn imports(&self) -> impl Iterator<Item = &ast::Item> {
        self.items().filter(|item| matches!(item.kind, ast::ItemKind::Use { .. }))
    }

    /// Whether a change to another file can change it.
    pub fn has_imports(&self) -> bool {
        self.imports().next().is_some()
    }

    fn range(&self, span: Span) -> Range {
        self.lines.range(span.start, span.end)
    }

    /// `None` for what has no source, such as the application's own types.
    fn place(&self, program: &Program, span: Span) -> Option<Place> {
        let (source, mut files) = (program.sources.get(span.file)?, self.other_files.borrow_mut());
        let (origin, lines) = files.entry(span.file).or_insert_with(|| {
            let library = Program::library_file(span.file).map(|(name, text)| Origin::Library(name, text));
            (
                library.unwrap_or_else(|| Origin::File(identity(Path::new(&source.name)))),
                Lines::new(&source.text, false),
            )
        });
        let lines = if span.file == self.file { &self.lines } else { lines };
        Some(Place { origin: origin.clone(), range: lines.range(span.start, span.end) })
    }

    /// The name at a position, or else the one that ends there.
    fn mention_at(&self, position: Position) -> Option<&Mention> {
        let at = self.lines.offset(position) as u32;
        let written = || self.names().mentions.iter().filter(|it| it.name.span.start < it.name.span.end);
        let within = written().find(|it| (it.name.span.start..it.name.span.end).contains(&at));
        within.or_else(|| written().find(|it| it.name.span.end == at))
    }

    /// All that a name may mean, by the types of what it follows, but whatever the arguments of its call are.
    fn candidates(&self, program: &mut Program, Mention { name, meaning, .. }: &Mention) -> Meaning {
        let owner = |span: &Span| self.notes.expressions.get(span).map(owner_of);
        let mut all = |key: &str| Vec::from_iter(program.lookup(self.module, key).into_iter().map(|(_, def)| def));
        match meaning {
            Meaning::Field { base } => {
                let Some((ty, home)) = owner(base).flatten() else { return Meaning::Other };
                let types = program.lookup(home, ty).into_iter().map(|(_, def)| def).filter(|def| def.is_type());
                Meaning::Items(types.collect()).field(&name.text)
            }
            Meaning::Method { receiver } => {
                let (mut functions, any_members) = (all(&name.text), all(&member_key(&name.text)));
                functions.retain(|def| def.function().is_some());
                let members = match owner(receiver) {
                    Some(owner) => owner.map_or(vec![], |owner| program.members_named(self.module, owner, &name.text)),
                    None => [any_members, std::mem::take(&mut functions)].concat(),
                };
                Meaning::of_items(members).or(Meaning::of_items(functions)).unwrap_or(Meaning::Other)
            }
            other => other.clone(),
        }
    }

    /// The functions that the checker has chosen for the call that a name heads.
    fn chosen(&self, mention: &Mention) -> Vec<Arc<Def>> {
        let called = self.notes.calls.get(&mention.whole).into_iter().flatten();
        called.filter(|def| *def.name() == mention.name.text).cloned().collect()
    }

    /// What a name means, as exactly as is known.
    fn meaning(&self, program: &mut Program, mention: &Mention) -> Meaning {
        if let Meaning::Argument(call) = mention.meaning {
            let callee = self.meaning(program, &self.names().mentions[self.names().calls[call].callee]);
            let Meaning::Items(defs) = callee else { return Meaning::Other };
            let param = |def: &Arc<Def>| {
                let param = def.function()?.params.iter().find(|param| param.name.text == mention.name.text)?;
                Some(Meaning::Part(def.clone(), param.name.span))
            };
            return defs.iter().find_map(param).unwrap_or(Meaning::Other);
        }
        Meaning::of_items(self.chosen(mention)).unwrap_or_else(|| self.candidates(program, mention))
    }

    fn declarations(&self, program: &mut Program, mention: &Mention) -> Vec<Place> {
        let spans = match self.meaning(program, mention) {
            Meaning::Variable(index) => vec![self.names().variables[index].name.span],
            Meaning::Items(defs) => defs.iter().map(|def| def.item.name.span).collect(),
            Meaning::Part(_, span) => vec![span],
            Meaning::Import(module) => Vec::from_iter(program.text_of(module).map(|file| Span::new(file, 0, 0))),
            Meaning::Field { .. } | Meaning::Method { .. } | Meaning::Argument(_) => vec![],
            Meaning::Other | Meaning::Unknown(_) => vec![],
        };
        spans.into_iter().filter_map(|span| self.place(program, span)).collect()
    }

    /// Where the name at a position is declared. It has several places if it may be any of some overloads.
    pub fn definitions(&self, position: Position) -> Result<Vec<Place>, Error> {
        self.ask(|program| self.mention_at(position).map_or(vec![], |mention| self.declarations(program, mention)))
    }

    /// The name at a position, and whether other files can use it.
    pub fn name_at(&self, position: Position) -> Result<Option<(String, bool)>, Error> {
        let named = |it: &Mention| (it.name.text.to_string(), !matches!(it.meaning, Meaning::Variable(_)));
        self.ask(|_| self.mention_at(position).map(named))
    }

    /// The whole file must be checked only if types decide what `name` means somewhere in it.
    pub fn need_of_references(&self, name: &str) -> Result<Need, Error> {
        self.ask(|_| {
            let Names { mentions, calls, .. } = self.names();
            let is_open = |mention: &Mention| match &mention.meaning {
                Meaning::Field { .. } | Meaning::Method { .. } | Meaning::Argument(_) => true,
                Meaning::Items(defs) => defs.len() > 1,
                Meaning::Variable(_)
                | Meaning::Part(..)
                | Meaning::Import(_)
                | Meaning::Other
                | Meaning::Unknown(_) => false,
            };
            // A call passes over a variable of its name that is no closure.
            let callees =
                calls.iter().map(|call| &mentions[call.callee]).filter(|it| !matches!(it.meaning, Meaning::Items(_)));
            let mut undecided = mentions.iter().filter(|it| is_open(it)).chain(callees);
            if undecided.any(|it| *it.name.text == *name) { Need::Everything } else { Need::Outline }
        })
    }

    /// Where this file has `name` with one of these declarations, in order.
    pub fn references(&self, name: &str, declarations: &[Place]) -> Result<Vec<Place>, Error> {
        self.ask(|program| {
            let named = self.names().mentions.iter().filter(|mention| *mention.name.text == *name);
            let meant = named.filter(|it| self.declarations(program, it).iter().any(|own| declarations.contains(own)));
            let spans: std::collections::BTreeSet<Span> = meant.map(|mention| mention.name.span).collect();
            spans.into_iter().filter_map(|span| self.place(program, span)).collect()
        })
    }
}
