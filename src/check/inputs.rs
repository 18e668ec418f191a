//! A module's life: inputs add and replace its items, the latest may be undone, and at last the module is released.
//!
//! Each step costs in proportion to what it changes. An item is checked again only if it uses a name whose meaning
//! has changed, so everything else keeps its instances, and with them its compiled kernels.

use super::body::Checker;
use super::errors::NameError;
use super::modules::{Def, Import, Module, ModuleId};
use super::tree::{Body, LocalId};
use super::{Globals, Instance, Program, execution_space, next_serial};
use crate::diagnostic::{Diagnostic, ErrorKind, FileId, OrBug, Span};
use crate::syntax::ast;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// A checked file or REPL input.
pub struct Script {
    pub body: Arc<Body>,
    /// The locals that stand for earlier inputs' variables.
    pub imported: Vec<LocalId>,
    /// Its top-level variables, in order.
    pub declared: Vec<LocalId>,
    pub params: Vec<(LocalId, Span)>,
    pub tests: Vec<Arc<Instance>>,
    /// The functions and kernels that were checked for it.
    pub checked: Vec<Arc<Instance>>,
    /// In the order of the source.
    pub warnings: Vec<Diagnostic>,
}

/// What a module's latest input did to it.
#[derive(Default)]
pub struct UndoLog {
    /// The items that it added, and the earlier ones that those replaced.
    pub defined: Vec<Arc<Def>>,
    pub replaced: Vec<Arc<Def>>,
    /// The functions that it calls although a later one has superseded them.
    pub revived: Vec<u64>,
    /// Its text.
    pub(super) texts: Vec<FileId>,
    /// The names whose meaning it changed.
    changed: Vec<Arc<str>>,
    /// As they were before it.
    imports: Vec<Import>,
    held_count: usize,
}

impl Module {
    fn start_undo_log(&mut self) {
        self.undo = UndoLog { imports: self.imports.clone(), held_count: self.held.len(), ..UndoLog::default() };
    }
}

impl Program {
    /// Parses `file` and checks it as the next input of `module`, whose items it may redefine.
    /// `validate` adds the errors and warnings of later stages. After an error the caller calls [`Self::undo_input`].
    pub fn check(
        &mut self,
        module: ModuleId,
        file: FileId,
        globals: Globals,
        validate: impl FnOnce(&mut Program, &Script) -> Vec<Diagnostic>,
    ) -> Result<Script, Vec<Diagnostic>> {
        self.start_input(module, file);
        let statements = self.parse(file)?;
        self.check_statements(module, file, &statements, globals, validate)
    }

    pub(super) fn start_input(&mut self, module: ModuleId, file: FileId) {
        let state = self.module_mut(module);
        state.start_undo_log();
        state.undo.texts.push(file);
    }

    pub(super) fn check_statements(
        &mut self,
        module: ModuleId,
        file: FileId,
        statements: &[ast::Stmt],
        globals: Globals,
        validate: impl FnOnce(&mut Program, &Script) -> Vec<Diagnostic>,
    ) -> Result<Script, Vec<Diagnostic>> {
        let has_items = statements.iter().any(|statement| matches!(statement, ast::Stmt::Item(_)));
        self.top_level_names =
            statements.iter().filter_map(ast::Stmt::variable).map(|name| name.text.clone()).collect();
        let defs = if has_items { self.add_items(module, statements) } else { vec![] };

        let roots: Vec<Arc<Instance>> = defs.iter().filter_map(|def| self.check_item(def)).collect();
        let tests = roots.iter().filter(|root| root.def.is_test()).cloned().collect();
        let start = Span::new(file, 0, 0);
        let script = Checker::new(self, module, start).script(statements, globals);
        let called = script.iter().flat_map(|script| script.body.all_callees());
        self.check_reachable(roots.into_iter().chain(called).collect());
        let checked = std::mem::take(&mut self.newly_checked);
        self.errors.extend(script.as_ref().and_then(|script| execution_space::block_operation_on_host(&script.body)));
        let mut warnings = std::mem::take(&mut self.warnings);
        warnings.extend(self.unknown_in_unused_generics(&defs));
        self.take_errors()?;

        let script = Script { tests, checked, ..script.or_bug("a script is refused with no error") };
        let mut errors = validate(self, &script);
        warnings.extend(errors.extract_if(.., |error| error.kind == ErrorKind::Warning));
        if errors.is_empty() {
            return Ok(Script { warnings: self.not_allowed(warnings), ..script });
        }
        // Only what an input has newly checked is validated, so a later use must check these again.
        let is_users = |instance: &&Arc<Instance>| instance.def.module != ModuleId::LIBRARY;
        script.checked.iter().filter(is_users).for_each(|instance| self.cache.forget_instance(instance));
        Err(errors)
    }

    /// Adds an input's items and imports in place of those that they redefine. Gives all the new items.
    pub(super) fn add_items(&mut self, module: ModuleId, statements: &[ast::Stmt]) -> Vec<Arc<Def>> {
        let first_new = next_serial();
        let defs = self.declare(module, statements, 0);
        let defined: Vec<_> = defs.iter().filter(|def| def.module == module && !def.is_test()).cloned().collect();
        let mut changed = self.hold_new_imports(module);
        // A method may take calls from a function of its name.
        let has_rival = |def: &&Arc<Def>| def.item.owner.is_some() || self.lookup(module, &def.key).len() > 1;
        changed.extend(defined.iter().filter(has_rival).map(|def| def.key.clone()));
        self.forget_users(module, &changed);
        let replaced: Vec<_> = defs.iter().flat_map(|def| self.replace_earlier(def, first_new)).collect();
        // Comparing signatures has looked at both the old items and the new.
        self.forget_users(module, &changed);
        let undo = &mut self.module_mut(module).undo;
        (undo.defined, undo.replaced, undo.changed) = (defined, replaced, changed);
        defs
    }

    /// Removes and gives what `def` redefines from earlier inputs. A twin in the same input is an error.
    fn replace_earlier(&mut self, def: &Arc<Def>, first_new: u64) -> Vec<Arc<Def>> {
        let mut earlier = self.module(def.module).items.get(&def.key).cloned().unwrap_or_default();
        earlier.retain(|other| other.serial < def.serial && self.clashes(def, other));
        for twin in earlier.extract_if(.., |other| other.serial > first_new) {
            let (name, first, is_function) = (def.name().clone(), twin.item.name.span, def.function().is_some());
            self.errors.push(NameError::DefinedTwice { name, first, is_function }.at(def.item.name.span));
        }
        earlier.iter().for_each(|other| self.remove_item(other));
        earlier
    }

    /// Whether two items of one name cannot both stand.
    fn clashes(&mut self, new: &Arc<Def>, old: &Arc<Def>) -> bool {
        let are_alike = match new.function() {
            None => new.is_type() && old.is_type() || new.is_const() && old.is_const(),
            Some(_) => old.function().is_some() && self.param_types(new) == self.param_types(old),
        };
        are_alike && self.have_one_owner(new, old)
    }

    fn remove_item(&mut self, def: &Def) {
        self.cache.forget_item(def);
        let items = &mut self.module_mut(def.module).items;
        let namesakes = items.get_mut(&def.key).or_bug("an item is removed twice");
        namesakes.retain(|kept| kept.serial != def.serial);
        if namesakes.is_empty() {
            items.remove(&def.key);
        }
    }

    /// Forgets what was worked out from the items that use these names, directly or not.
    fn forget_users(&mut self, module: ModuleId, names: &[Arc<str>]) {
        let state = self.modules.get_mut(&module).or_bug("a released module is used");
        let mut pending = names.to_vec();
        while let Some(name) = pending.pop() {
            for user in state.users.remove(&name).into_iter().flatten() {
                state.items.get(&user).into_iter().flatten().for_each(|def| self.cache.forget_item(def));
                pending.push(user);
            }
        }
    }

    /// Checks what can be checked of an item that nothing may use, and gives the instance to check of a function.
    pub(super) fn check_item(&mut self, def: &Arc<Def>) -> Option<Arc<Instance>> {
        let span = def.item.name.span;
        Checker::for_item(self, def, span, 0).item(def);
        if def.is_test() {
            return Some(Instance::new(def.clone(), vec![], vec![], span, 0));
        }
        let is_concrete = def.function().is_some() && def.item.generics.is_empty();
        is_concrete.then(|| self.cache.instance(def, Default::default(), span, 0))
    }

    /// Keeps alive every file that the latest input has brought within the module's reach. Gives the names whose
    /// meaning its imports change. Files may import each other, so they do not hold each other.
    fn hold_new_imports(&mut self, module: ModuleId) -> Vec<Arc<str>> {
        let state = self.module(module);
        let (before, now) = (&state.undo.imports, &state.imports);
        let common = before.iter().zip(now).take_while(|(before, now)| before == now).count();
        let names = |(alias, file): &Import| match alias {
            Some(alias) => vec![alias.clone()],
            None => self.module(*file).items.keys().cloned().collect(),
        };
        let changed = before[common..].iter().chain(&now[common..]).flat_map(names).collect();
        let mut pending: Vec<ModuleId> = now[common..].iter().map(|(_, file)| *file).collect();
        let mut held: FxHashSet<ModuleId> = state.held.iter().copied().filter(|_| !pending.is_empty()).collect();
        while let Some(file) = pending.pop() {
            if held.insert(file) {
                self.module_mut(module).held.push(file);
                self.module_mut(file).holders += 1;
                pending.extend(self.module(file).imports.iter().map(|(_, file)| *file));
            }
        }
        changed
    }

    /// Takes back the items, imports and text of a module's latest input.
    pub fn undo_input(&mut self, module: ModuleId) {
        let undo = std::mem::take(&mut self.module_mut(module).undo);
        undo.defined.iter().for_each(|def| self.remove_item(def));
        let names: Vec<_> = undo.defined.iter().map(|def| def.key.clone()).chain(undo.changed).collect();
        self.forget_users(module, &names);
        let state = self.module_mut(module);
        for def in undo.replaced {
            let namesakes = state.items.entry(def.key.clone()).or_default();
            namesakes.insert(namesakes.partition_point(|other| other.serial < def.serial), def);
        }
        let newly_held = state.held.split_off(undo.held_count);
        state.imports = undo.imports;
        state.start_undo_log();
        newly_held.into_iter().for_each(|file| drop(self.release(file)));
        undo.texts.into_iter().for_each(|file| self.sources.remove(file));
    }

    /// Frees the texts that the latest input has left with no item. It can then no longer be undone.
    /// If it has named a closure, its own text stays for that closure's faults.
    pub fn commit_input(&mut self, module: ModuleId, names_closure: bool) {
        let Module { texts, undo, .. } = self.modules.get_mut(&module).or_bug("a released module is used");
        let file_of = |def: &Arc<Def>| def.item.span.file;
        let kept = undo.defined.iter().map(file_of).chain(undo.texts.first().copied().filter(|_| names_closure));
        kept.for_each(|file| *texts.entry(file).or_default() += 1);
        undo.replaced.iter().for_each(|def| *texts.get_mut(&file_of(def)).or_bug("an item outlives its text") -= 1);
        for file in undo.replaced.iter().map(file_of).chain(undo.texts.iter().copied()) {
            if texts.get(&file).is_none_or(|items| *items == 0) {
                texts.remove(&file);
                self.sources.remove(file);
            }
        }
    }

    /// Frees a module that [`Self::new_module`] gave: its items, text and instances, and the files that it alone
    /// imports. Gives the texts that are freed. Nothing that was checked for it may run afterwards.
    pub fn release(&mut self, module: ModuleId) -> Vec<FileId> {
        self.module_mut(module).holders -= 1;
        if self.module(module).holders > 0 {
            return vec![];
        }
        let state = self.modules.remove(&module).or_bug("a module is released twice");
        state.items.values().flatten().for_each(|def| self.cache.forget_item(def));
        let texts: Vec<FileId> =
            state.texts.into_keys().chain(state.undo.texts).chain(state.paths.into_values()).collect();
        texts.iter().for_each(|file| self.sources.remove(*file));
        if let Some(path) = state.path.filter(|path| self.files.get(path).is_some_and(|(_, known)| *known == module)) {
            self.files.remove(&path);
        }
        state.held.into_iter().flat_map(|file| self.release(file)).chain(texts).collect()
    }

    /// Whether `body` is still what its function means: nothing that it uses has been redefined since it was checked.
    #[cfg(feature = "cli")]
    pub fn is_current(&self, body: &Body) -> bool {
        self.cache.all_instances().any(|instance| instance.has_body(body))
    }
}
