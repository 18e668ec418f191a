//! Files, their items and imports, and the library, which is parsed a file at a time as names are asked for.

use super::Program;
use super::native::Native;
use crate::diagnostic::{Diagnostic, FileId, Span, with_stack};
use crate::syntax::{self, ast};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

mod library {
    include!(concat!(env!("OUT_DIR"), "/library.rs"));
}

const MAX_MODULES_OPEN: usize = 200;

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
}

/// The kind of a function's first parameter, by which overloads differ.
#[derive(Clone, Debug, PartialEq)]
pub enum ParamKind {
    Scalar,
    Fixed,
    Array,
    View,
    /// A particular struct, a tuple, or one of the host's types.
    Named(String),
    /// A generic with a bound, which takes only scalars.
    AnyScalar,
    Any,
}

impl Def {
    pub fn name(&self) -> &Arc<str> {
        &self.item.name.text
    }

    pub fn function(&self) -> Option<&ast::Function> {
        if let ast::ItemKind::Function(function) = &self.item.kind { Some(function) } else { None }
    }

    pub fn is_kernel(&self) -> bool {
        self.function().is_some_and(|function| function.space.is_some())
    }

    pub fn is_type(&self) -> bool {
        matches!(self.item.kind, ast::ItemKind::Struct(_) | ast::ItemKind::Alias(_))
    }

    pub fn is_const(&self) -> bool {
        matches!(self.item.kind, ast::ItemKind::Const(..))
    }

    pub fn has_attribute(&self, name: &str) -> bool {
        self.item.attributes.iter().any(|own| &*own.text == name)
    }

    pub fn native(&self) -> Option<Native> {
        let function = self.function().filter(|function| function.body.is_none())?;
        match self.module {
            ModuleId::LIBRARY => Native::named(self.name(), function.params.len()),
            ModuleId::APPLICATION => Some(Native::Registered(self.serial)),
            _ => None,
        }
    }
}

#[derive(Clone, Default)]
pub struct Module {
    /// The folder that its imports are relative to.
    pub folder: PathBuf,
    pub items: FxHashMap<Arc<str>, Vec<Arc<Def>>>,
    pub imports: Vec<(Option<Arc<str>>, ModuleId)>,
}

impl Module {
    /// Its items in the order written.
    pub fn defs(&self) -> Vec<Arc<Def>> {
        let mut all: Vec<Arc<Def>> = self.items.values().flatten().cloned().collect();
        all.sort_by_key(|def| def.serial);
        all
    }
}

/// How near a definition stands to the code that names it. The nearer wins a tie.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nearness {
    Library,
    Registered,
    Imported,
    Own,
}

impl Program {
    pub fn new_module(&mut self, folder: &Path) -> ModuleId {
        self.modules.push(Module { folder: folder.to_owned(), ..Module::default() });
        ModuleId(self.modules.len() as u32 - 1)
    }

    pub fn module(&self, id: ModuleId) -> &Module {
        &self.modules[id.0 as usize]
    }

    /// Makes the imports of a module's next inputs relative to `folder`.
    #[cfg(feature = "cli")]
    pub fn set_folder(&mut self, id: ModuleId, folder: &Path) {
        self.module_mut(id).folder = folder.to_owned();
    }

    pub(super) fn module_mut(&mut self, id: ModuleId) -> &mut Module {
        &mut self.modules[id.0 as usize]
    }

    fn define(&mut self, module: ModuleId, item: &Arc<ast::Item>) -> Arc<Def> {
        let def = Arc::new(Def { serial: super::next_serial(), item: item.clone(), module });
        if !matches!(item.kind, ast::ItemKind::Test(_)) {
            self.module_mut(module).items.entry(def.name().clone()).or_default().push(def.clone());
        }
        def
    }

    /// Adds the items among `statements` to a module. Returns them, after those of the files newly imported.
    pub(super) fn declare(&mut self, module: ModuleId, statements: &[ast::Stmt], depth: usize) -> Vec<Arc<Def>> {
        let (mut imported, mut own) = (Vec::new(), Vec::new());
        for statement in statements {
            let ast::Stmt::Item(item) = statement else { continue };
            match &item.kind {
                ast::ItemKind::Use { alias } => match self.import(module, &item.name, depth, &mut imported) {
                    Ok(other) => {
                        let alias = alias.as_ref().map(|name| name.text.clone());
                        self.module_mut(module).imports.push((alias, other));
                    }
                    Err(error) => self.errors.push(error),
                },
                ast::ItemKind::Test(_) if depth > 0 => {}
                _ => own.push(self.define(module, item)),
            }
        }
        imported.extend(own);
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
        let refuse = |why: String| Diagnostic::refusal(path.span, format!("cannot import `{}`: {why}", file.display()));
        if depth > MAX_MODULES_OPEN {
            return Err(refuse(format!("imports nest more than {MAX_MODULES_OPEN} deep")));
        }
        let (identity, text) = (self.read_source)(&file).map_err(refuse)?;
        if let Some((known, module)) = self.files.get(&identity)
            && *known == blake3::hash(text.as_bytes())
        {
            return Ok(*module);
        }
        let (id, source) = self.sources.add(&file.display().to_string(), &text);
        let statements = syntax::parse(id, &source.text)?;
        let module = self.new_module(file.parent().unwrap_or(Path::new("")));
        if let Some((_, outdated)) = self.files.insert(identity, (blake3::hash(text.as_bytes()), module)) {
            self.module_mut(from).imports.retain(|(_, import)| *import != outdated);
        }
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
                    Err(error) => self.errors.push(error.clone()),
                }
            }
        }
    }

    /// Every item that `name` may mean in `module`, nearest first.
    pub fn lookup(&mut self, module: ModuleId, name: &str) -> Vec<(Nearness, Arc<Def>)> {
        self.load_library_files(name);
        let mut places = vec![(Nearness::Own, module)];
        if !name.starts_with('_') {
            for (_, import) in self.module(module).imports.iter().filter(|(alias, _)| alias.is_none()) {
                if places.iter().all(|(_, seen)| seen != import) {
                    places.push((Nearness::Imported, *import));
                }
            }
            let everywhere = [(Nearness::Registered, ModuleId::APPLICATION), (Nearness::Library, ModuleId::LIBRARY)];
            places.extend(everywhere.into_iter().filter(|(_, id)| module != ModuleId::LIBRARY && module != *id));
        }
        let defs = |id: ModuleId| self.module(id).items.get(name).into_iter().flatten();
        places.into_iter().flat_map(|(near, id)| defs(id).map(move |def| (near, def.clone()))).collect()
    }

    pub fn aliased(&self, module: ModuleId, alias: &str) -> Option<ModuleId> {
        self.module(module).imports.iter().rev().find(|(name, _)| name.as_deref() == Some(alias)).map(|(_, id)| *id)
    }

    /// The items that a path may mean in `module`.
    pub(super) fn lookup_path(
        &mut self,
        module: ModuleId,
        path: &ast::Path,
    ) -> Result<Vec<(Nearness, Arc<Def>)>, Diagnostic> {
        let Some(prefix) = &path.prefix else { return Ok(self.lookup(module, &path.name.text)) };
        let refuse = |span: Span, message: String| Diagnostic::refusal(span, message);
        let Some(other) = self.aliased(module, &prefix.text) else {
            let aliases = self.module(module).imports.iter().filter_map(|(alias, _)| alias.as_deref());
            return Err(
                refuse(prefix.span, format!("no import is named `{}`", prefix.text)).suggest(&prefix.text, aliases)
            );
        };
        let name = &path.name;
        match self.module(other).items.get(&name.text) {
            Some(_) if name.text.starts_with('_') => {
                Err(refuse(name.span, format!("`{}` is private to its file", name.text)))
            }
            Some(defs) => Ok(defs.iter().map(|def| (Nearness::Own, def.clone())).collect()),
            None => Err(refuse(name.span, format!("`{}` has no item `{}`", prefix.text, name.text))
                .suggest(&name.text, self.module(other).items.keys())),
        }
    }

    /// The names of all items that `module` sees.
    pub fn visible_names(&self, module: ModuleId) -> Vec<&str> {
        let imports = self.module(module).imports.iter().filter(|(alias, _)| alias.is_none());
        let imported = imports.flat_map(|(_, id)| self.module(*id).items.keys().map(|name| &**name));
        let imported = imported.chain(self.module(ModuleId::APPLICATION).items.keys().map(|name| &**name));
        let public = imported.chain(library::NAMES.iter().map(|(name, _)| *name)).filter(|name| !name.starts_with('_'));
        public.chain(self.module(module).items.keys().map(|name| &**name)).collect()
    }
}
