//! Files, their items and imports, and the library, which is parsed a file at a time as names are asked for.

use super::Program;
use super::errors::NameError;
use super::inputs::UndoLog;
use super::native::Native;
use crate::diagnostic::{Diagnostic, FileId, OrBug, Span, bug, closest, with_stack};
use crate::syntax::{self, ast};
use crate::types::StructName;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

mod library {
    include!(concat!(env!("OUT_DIR"), "/library.rs"));
}

pub(super) const MAX_IMPORT_DEPTH: usize = 200;
/// The variants of the library's `Option` need no prefix.
pub(super) const OPTION_VARIANTS: [&str; 2] = ["None", "Some"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u32);

impl ModuleId {
    pub const LIBRARY: ModuleId = ModuleId(0);
    /// What the application has registered.
    pub const APPLICATION: ModuleId = ModuleId(1);
}

/// An item, and where its names resolve.
pub struct Def {
    pub serial: u64,
    pub item: Arc<ast::Item>,
    pub module: ModuleId,
    pub native: Option<Native>,
    /// What it is looked up by: its name, or for a member of an `impl`, [`member_key`].
    pub key: Arc<str>,
}

/// The members of one name share a key, whichever types they belong to.
pub fn member_key(name: &str) -> Arc<str> {
    format!("::{name}").into()
}

impl Def {
    pub fn name(&self) -> &Arc<str> {
        &self.item.name.text
    }

    pub fn function(&self) -> Option<&ast::Function> {
        if let ast::ItemKind::Function(function) = &self.item.kind { Some(function) } else { None }
    }

    pub fn arity(&self) -> Option<usize> {
        self.function().map(|function| function.params.len())
    }

    /// How many arguments a script may give it.
    pub(super) fn argument_counts(&self) -> RangeInclusive<usize> {
        let params = self.function().map_or(&[][..], |function| &function.params);
        params.iter().filter(|param| param.default.is_none()).count()..=params.len()
    }

    pub(super) fn takes(&self, count: usize) -> bool {
        self.argument_counts().contains(&count)
    }

    /// Whether it takes `self`.
    pub fn is_method(&self) -> bool {
        let first = self.function().and_then(|function| function.params.first());
        self.item.owner.is_some() && first.is_some_and(|param| &*param.name.text == "self")
    }

    pub fn is_test(&self) -> bool {
        matches!(self.item.kind, ast::ItemKind::Test(_))
    }

    pub fn is_kernel(&self) -> bool {
        self.function().is_some_and(|function| function.space.is_some())
    }

    pub fn is_type(&self) -> bool {
        matches!(self.item.kind, ast::ItemKind::Struct(_) | ast::ItemKind::Enum(_) | ast::ItemKind::Alias(_))
    }

    /// Those of an enum; none for any other item.
    pub fn variants(&self) -> &[ast::Variant] {
        if let ast::ItemKind::Enum(variants) = &self.item.kind { variants } else { &[] }
    }

    pub fn is_const(&self) -> bool {
        matches!(self.item.kind, ast::ItemKind::Const(..))
    }

    pub fn has_attribute(&self, name: &str) -> bool {
        self.item.attributes.iter().any(|attribute| &*attribute.name.text == name)
    }

    /// Whether it is a function that the library has gained since its first release.
    pub(super) fn is_added(&self) -> bool {
        self.module == ModuleId::LIBRARY && self.has_attribute("added")
    }

    /// Whether it is private to the library, so that its name would mean nothing in a message.
    pub(super) fn is_hidden(&self) -> bool {
        self.module == ModuleId::LIBRARY && self.name().starts_with('_')
    }

    /// Its text, up to the body of a function.
    pub fn signature_span(&self) -> Span {
        let body = self.function().and_then(|function| function.body.as_ref());
        Span { end: body.map_or(self.item.span.end, |body| body.span.start), ..self.item.span }
    }

    pub(super) fn struct_name(&self) -> StructName {
        StructName { name: self.name().clone(), origin: self.module.0 }
    }
}

/// A `use`, with the name after its `as`.
pub(super) type Import = (Option<Arc<str>>, ModuleId);

#[derive(Default)]
pub struct Module {
    /// The folder that its imports are relative to.
    pub folder: PathBuf,
    pub items: FxHashMap<Arc<str>, Vec<Arc<Def>>>,
    pub imports: Vec<Import>,
    /// What the `use` with a path at each place has imported.
    sites: Vec<(Span, ModuleId)>,
    /// For each name, the names of the items that have looked it up.
    pub(super) users: FxHashMap<Arc<str>, FxHashSet<Arc<str>>>,
    pub undo: UndoLog,

    /// The file that it was imported from.
    pub(super) path: Option<PathBuf>,
    /// The files that it imports, directly or not.
    pub(super) held: Vec<ModuleId>,
    /// Its reference count.
    pub(super) holders: usize,
    /// The text of each committed input that has items, with how many of those still stand.
    pub(super) texts: FxHashMap<FileId, usize>,
    /// The texts by which the application has named its functions.
    pub(super) paths: FxHashMap<Arc<str>, FileId>,
}

impl Module {
    /// Its items in the order written.
    pub fn defs(&self) -> Vec<Arc<Def>> {
        let mut all: Vec<Arc<Def>> = self.items.values().flatten().cloned().collect();
        all.sort_by_key(|def| def.serial);
        all
    }
}

/// Where an item comes from, as seen by the code that names it. A later variant hides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Library,
    Registered,
    Imported,
    Local,
}

pub(super) type Candidate = (Precedence, Arc<Def>);

impl Program {
    /// An empty module, which lasts until [`Self::release`].
    pub fn new_module(&mut self, folder: &Path) -> ModuleId {
        self.add_module(Module { folder: folder.to_owned(), holders: 1, ..Module::default() })
    }

    fn add_module(&mut self, module: Module) -> ModuleId {
        let id = ModuleId(self.next_module);
        self.next_module = id.0.checked_add(1).or_bug("there have been 2^32 modules");
        self.modules.insert(id, module);
        id
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        self.modules.get(&id).or_bug("a released module is used")
    }

    /// Makes the imports of a module's next inputs relative to `folder`.
    pub fn set_folder(&mut self, id: ModuleId, folder: &Path) {
        self.module_mut(id).folder = folder.to_owned();
    }

    pub(super) fn module_mut(&mut self, id: ModuleId) -> &mut Module {
        self.modules.get_mut(&id).or_bug("a released module is used")
    }

    fn define(&mut self, module: ModuleId, item: &Arc<ast::Item>) -> Arc<Def> {
        let serial = super::next_serial();
        let native = match (&item.kind, module) {
            (ast::ItemKind::Function(ast::Function { body: None, params, .. }), ModuleId::LIBRARY) => {
                Some(Native::named(&item.name.text, params.len()))
            }
            (ast::ItemKind::Function(_), ModuleId::APPLICATION) => Some(Native::Registered(serial)),
            _ => None,
        };
        let key = if item.owner.is_some() { member_key(&item.name.text) } else { item.name.text.clone() };
        let def = Arc::new(Def { serial, item: item.clone(), module, native, key });
        if !def.is_test() {
            let namesakes = self.module_mut(module).items.entry(def.key.clone()).or_default();
            namesakes.push(def.clone());
            if module == ModuleId::LIBRARY {
                // The first of those that fit alike is called, whatever order the library's files were needed in.
                namesakes.sort_by_key(|def| (def.is_added(), def.item.span));
            }
        }
        def
    }

    /// Adds the items among `statements` to a module. Returns them, after those of the files newly imported.
    pub(super) fn declare(&mut self, module: ModuleId, statements: &[ast::Stmt], depth: usize) -> Vec<Arc<Def>> {
        let (mut imported, mut local) = (Vec::new(), Vec::new());
        for statement in statements {
            let ast::Stmt::Item(item) = statement else { continue };
            match &item.kind {
                ast::ItemKind::Use { alias } => match self.import(module, &item.name, depth, &mut imported) {
                    Ok(other) => {
                        let import = (alias.as_ref().map(|name| name.text.clone()), other);
                        let Module { imports, sites, .. } = self.module_mut(module);
                        if sites.last().is_some_and(|(span, _)| span.file != item.span.file) {
                            sites.clear();
                        }
                        sites.push((item.name.span, other));
                        // A later alias hides an earlier one, but the same file again under no name adds nothing.
                        if alias.is_some() || !imports.contains(&import) {
                            imports.push(import);
                        }
                    }
                    Err(error) => self.errors.push(error),
                },
                ast::ItemKind::Impl(members) => local.extend(members.iter().map(|member| self.define(module, member))),
                ast::ItemKind::Test(_) if depth > 0 => {}
                _ => local.push(self.define(module, item)),
            }
        }
        imported.extend(local);
        imported
    }

    fn import(
        &mut self,
        from: ModuleId,
        path: &ast::Name,
        depth: usize,
        defs: &mut Vec<Arc<Def>>,
    ) -> Result<ModuleId, Diagnostic> {
        let file = self.module(from).folder.join(&*path.text);
        let refuse = |error: Diagnostic| error.with(NameError::Unreadable { path: file.clone() }).at(path.span);
        if depth > MAX_IMPORT_DEPTH {
            return Err(refuse(NameError::ImportsTooDeep.into()));
        }
        let (identity, text) = (self.read_source)(&file).map_err(refuse)?;
        let hash = blake3::hash(text.as_bytes());
        let known = self.files.get(&identity).filter(|(known, _)| *known == hash).map(|(_, module)| *module);
        let mut imports = self.module(from).imports.clone();
        imports.retain(|(_, other)| Some(*other) == known || self.module(*other).path.as_ref() != Some(&identity));
        self.module_mut(from).imports = imports;
        if let Some(module) = known {
            return Ok(module);
        }
        let (id, source) = self.sources.add(&file.display().to_string(), &text);
        let (statements, errors) = syntax::parse_with_recovery(id, &source.text);
        self.errors.extend(errors);
        let folder = file.parent().unwrap_or(Path::new("")).to_owned();
        let module = self.add_module(Module { folder, path: Some(identity.clone()), ..Module::default() });
        self.module_mut(module).undo.texts.push(id);
        self.files.insert(identity, (hash, module));
        defs.extend(with_stack(|| self.declare(module, &statements, depth + 1)));
        Ok(module)
    }

    fn load_library_files(&mut self, name: &str) {
        type Parsed = Result<Vec<ast::Stmt>, Diagnostic>;
        static PARSED: OnceLock<Vec<OnceLock<Parsed>>> = OnceLock::new();
        let parsed = PARSED.get_or_init(|| library::FILES.iter().map(|_| OnceLock::new()).collect());
        let first = library::NAMES.partition_point(|(other, _)| *other < name);
        for &(_, index) in library::NAMES[first..].iter().take_while(|(other, _)| *other == name) {
            let (id, (path, text)) = (FileId::library(index), library::FILES[index]);
            if self.sources.get(id).is_none() {
                self.sources.insert(id, path, text.into());
                match parsed[index].get_or_init(|| syntax::parse(id, text)) {
                    Ok(statements) => drop(self.declare(ModuleId::LIBRARY, statements, 1)),
                    Err(error) => bug!("{path} does not parse: {error}"),
                }
            }
        }
    }

    /// Every item that `name` may mean in `module`, in order of precedence.
    pub fn lookup(&mut self, module: ModuleId, name: &str) -> Vec<Candidate> {
        self.load_library_files(name);
        let mut places: SmallVec<[_; 4]> = smallvec![(Precedence::Local, module)];
        if !name.trim_start_matches("::").starts_with('_') {
            for (_, import) in self.module(module).imports.iter().filter(|(alias, _)| alias.is_none()) {
                if places.iter().all(|(_, seen)| seen != import) {
                    places.push((Precedence::Imported, *import));
                }
            }
            let everywhere =
                [(Precedence::Registered, ModuleId::APPLICATION), (Precedence::Library, ModuleId::LIBRARY)];
            places.extend(everywhere.into_iter().filter(|(_, id)| module != ModuleId::LIBRARY && module != *id));
        }
        let mut found = Vec::new();
        for (precedence, id) in places {
            let defs = self.module(id).items.get(name).map_or(&[][..], |defs| defs);
            found.extend(defs.iter().map(|def| (precedence, def.clone())));
        }
        found
    }

    /// What the `use` whose path stands at `path` has imported into `module`, if it is in the latest input that has any.
    pub fn imported_by(&self, module: ModuleId, path: Span) -> Option<ModuleId> {
        self.module(module).sites.iter().find(|(span, _)| *span == path).map(|(_, other)| *other)
    }

    /// The text of an imported file.
    #[cfg(feature = "cli")]
    pub fn text_of(&self, import: ModuleId) -> Option<FileId> {
        self.module(import).undo.texts.first().copied()
    }

    /// The texts of the files that `module` imports, directly or not.
    #[cfg(feature = "cli")]
    pub fn imported_texts(&self, module: ModuleId) -> Vec<&str> {
        let text = |file: &ModuleId| self.text(self.text_of(*file).or_bug("an imported file has no text"));
        self.module(module).held.iter().map(text).collect()
    }

    /// The name and the text of a file of the library.
    #[cfg(feature = "cli")]
    pub fn library_file(file: FileId) -> Option<(&'static str, &'static str)> {
        library::FILES.iter().enumerate().find(|(index, _)| FileId::library(*index) == file).map(|(_, file)| *file)
    }

    /// The file of the library that has this very text, which is loaded if there is one.
    #[cfg(feature = "cli")]
    pub fn library_file_like(&mut self, text: &str) -> Option<FileId> {
        let (name, index) = library::NAMES.iter().find(|(_, index)| library::FILES[*index].1 == text)?;
        self.load_library_files(name);
        Some(FileId::library(*index))
    }

    pub fn aliased(&self, module: ModuleId, alias: &str) -> Option<ModuleId> {
        self.module(module).imports.iter().rev().find(|(name, _)| name.as_deref() == Some(alias)).map(|(_, id)| *id)
    }

    /// The items that a path may mean in `module`.
    pub(super) fn lookup_path(&mut self, module: ModuleId, path: &ast::Path) -> Result<Vec<Candidate>, Diagnostic> {
        let Some(written) = &path.prefix else { return Ok(self.lookup(module, &path.name.text)) };
        let prefix = &written.name;
        let Some(other) = written.as_bare().and_then(|_| self.aliased(module, &prefix.text)) else {
            let aliases = self.module(module).imports.iter().filter_map(|(alias, _)| alias.as_deref());
            let similar = closest(&prefix.text, aliases);
            return Err(NameError::NoImport { name: prefix.text.clone(), similar }.at(prefix.span));
        };
        let (name, span, items) = (path.name.text.clone(), path.name.span, &self.module(other).items);
        match items.get(&name) {
            Some(_) if name.starts_with('_') => Err(NameError::Private { name }.at(span)),
            Some(defs) => Ok(defs.iter().map(|def| (Precedence::Local, def.clone())).collect()),
            None => {
                let similar = closest(&name, items.keys().filter(|other| !other.starts_with('_')));
                Err(NameError::NoItem { prefix: prefix.text.clone(), name, similar }.at(span))
            }
        }
    }

    /// The names of all items that `module` sees.
    pub fn visible_names(&self, module: ModuleId) -> Vec<&str> {
        let own = self.module(module).items.keys().map(|name| &**name).filter(|name| !name.starts_with("::"));
        self.foreign_names(module).chain(own).collect()
    }

    /// Those of them that it has not defined itself.
    pub fn foreign_names(&self, module: ModuleId) -> impl Iterator<Item = &str> {
        let imports = self.module(module).imports.iter().filter(|(alias, _)| alias.is_none());
        let imported = imports.flat_map(|(_, id)| self.module(*id).items.keys().map(|name| &**name));
        let imported = imported.chain(self.module(ModuleId::APPLICATION).items.keys().map(|name| &**name));
        let public = imported.chain(library::NAMES.iter().map(|(name, _)| *name)).filter(|name| !name.starts_with('_'));
        public.filter(|name| !name.starts_with("::")).chain(OPTION_VARIANTS)
    }

    /// The members of any `impl` that `module` can reach.
    pub fn visible_members(&mut self, module: ModuleId) -> Vec<Arc<Def>> {
        library::NAMES
            .iter()
            .filter(|(name, _)| name.starts_with("::"))
            .for_each(|(name, _)| self.load_library_files(name));
        let files = self.module(module).held.iter().chain([&module, &ModuleId::LIBRARY]);
        files.flat_map(|id| self.module(*id).defs()).filter(|def| def.item.owner.is_some()).collect()
    }
}
