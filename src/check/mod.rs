//! Names, inference and generics: syntax to the typed tree.
//!
//! A generic item is checked afresh for each set of arguments, and the library only as far as it is used.

mod application;
mod body;
mod infer;
mod instance;
mod modules;
pub mod native;
mod sides;
pub mod tree;

pub use instance::{ConstArg, Instance};
pub use modules::{Def, ModuleId};
pub use sides::closures_in_kernels;

use crate::diagnostic::{Diagnostic, FileId, Sources, Span};
use crate::syntax::{self, ast};
use crate::types::Type;
use body::{Checker, Constant};
use modules::{Module, ParamKind};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tree::{Body, LocalId};

const MAX_ERRORS: usize = 20;

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Runs a body that has no parameters and no access to the host, and gives its plain value.
pub type Evaluator = fn(&Arc<Body>) -> Result<Vec<u8>, Diagnostic>;
/// Reads an imported file: a path that identifies it, and its text.
pub type SourceReader = fn(&Path) -> Result<(PathBuf, String), String>;

/// Everything that has been declared and checked.
pub struct Program {
    pub sources: Sources,
    evaluate: Evaluator,
    read_source: SourceReader,
    modules: Vec<Module>,
    files: FxHashMap<PathBuf, (blake3::Hash, ModuleId)>,
    errors: Vec<Diagnostic>,

    instances: FxHashMap<instance::InstanceKey, Arc<Instance>>,
    /// Instances that are checked along with all that they call.
    closed: FxHashSet<u64>,
    /// Instances, constants and types that are being checked, to catch cycles.
    in_progress: FxHashSet<u64>,
    newly_checked: Vec<Arc<Instance>>,
    generic_instances: usize,
    constants: FxHashMap<u64, Option<Constant>>,
    types: FxHashMap<u64, infer::Ty>,
    first_params: FxHashMap<u64, ParamKind>,
    /// The top-level variables of the input being checked, which items cannot see.
    top_level_names: FxHashSet<Arc<str>>,
    /// The serial at which an accepted input last redefined something.
    redefined_at: u64,
}

/// A top-level variable that an earlier input left.
#[derive(Clone)]
pub struct Global {
    pub ty: Type,
    pub mutable: bool,
}

/// Finds such a variable by its name.
type Globals<'g> = &'g dyn Fn(&str) -> Option<Global>;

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
    /// Whether its text is needed after it has run.
    pub has_items: bool,
}

/// The state to return to if an input is refused.
pub struct Checkpoint {
    id: ModuleId,
    module: Module,
    module_count: usize,
}

impl Program {
    pub fn new(evaluate: Evaluator, read_source: SourceReader) -> Program {
        Program {
            sources: Sources::default(),
            evaluate,
            read_source,
            modules: vec![Module::default(); 2],
            files: FxHashMap::default(),
            errors: Vec::new(),
            instances: FxHashMap::default(),
            closed: FxHashSet::default(),
            in_progress: FxHashSet::default(),
            newly_checked: Vec::new(),
            generic_instances: 0,
            constants: FxHashMap::default(),
            types: FxHashMap::default(),
            first_params: FxHashMap::default(),
            top_level_names: FxHashSet::default(),
            redefined_at: 0,
        }
    }

    pub fn checkpoint(&self, id: ModuleId) -> Checkpoint {
        Checkpoint { id, module: self.module(id).clone(), module_count: self.modules.len() }
    }

    pub fn restore(&mut self, checkpoint: Checkpoint) {
        self.modules.truncate(checkpoint.module_count);
        self.files.retain(|_, (_, module)| (module.0 as usize) < checkpoint.module_count);
        *self.module_mut(checkpoint.id) = checkpoint.module;
        self.forget_results();
    }

    /// Frees the text of those of `inputs` whose items have all been replaced, and takes them off the list.
    pub fn free_replaced(&mut self, module: ModuleId, inputs: &mut Vec<FileId>) {
        let in_use: FxHashSet<FileId> =
            self.module(module).items.values().flatten().map(|def| def.item.span.file).collect();
        inputs.extract_if(.., |file| !in_use.contains(file)).for_each(|file| self.sources.remove(file));
    }

    /// Drops all that was worked out from the definitions.
    fn forget_results(&mut self) {
        self.instances.clear();
        self.closed.clear();
        self.constants.clear();
        self.types.clear();
        self.first_params.clear();
    }

    /// The errors so far, in the order of the source, each place once.
    fn take_errors(&mut self) -> Result<(), Vec<Diagnostic>> {
        self.generic_instances = 0;
        if self.errors.is_empty() {
            return Ok(());
        }
        self.forget_results();
        let mut errors = std::mem::take(&mut self.errors);
        errors.sort_by_key(|error| error.span);
        errors.dedup_by_key(|error| error.span);
        errors.truncate(MAX_ERRORS);
        Err(errors)
    }

    /// Parses `file` and checks it as the next input of `module`, whose items it may redefine.
    /// After an error the caller restores its [`Checkpoint`].
    pub fn check(
        &mut self,
        module: ModuleId,
        file: FileId,
        globals: &dyn Fn(&str) -> Option<Global>,
    ) -> Result<Script, Vec<Diagnostic>> {
        let statements = syntax::parse(file, self.sources.get(file).map_or("", |source| &source.text))
            .map_err(|error| vec![error])?;
        let first_new = next_serial();
        let imports = self.module(module).imports.len();
        let defs = self.declare(module, &statements, 0);
        let has_items = statements.iter().any(|statement| matches!(statement, ast::Stmt::Item(_)));
        let redefines = self.module(module).imports.len() != imports
            || defs.iter().any(|def| self.lookup(module, def.name()).len() > 1);
        if redefines {
            self.forget_results();
        }
        self.top_level_names.clear();
        for statement in &statements {
            if let ast::Stmt::Let { pattern: ast::Pattern::Name { name, .. }, .. } | ast::Stmt::Param { name, .. } =
                statement
            {
                self.top_level_names.insert(name.text.clone());
            }
        }
        defs.iter().for_each(|def| self.replace_earlier(def, first_new));
        if redefines {
            self.forget_results();
        }
        let roots: Vec<Arc<Instance>> = defs.iter().filter_map(|def| self.check_item(def)).collect();
        let tests = roots.iter().filter(|root| root.def.function().is_none()).cloned().collect();
        let start = Span::new(file, 0, 0);
        let script = Checker::new(self, module, start, 0).script(&statements, globals);
        let called = script.iter().flat_map(|script| &script.body.callees).map(|callee| callee.instance.clone());
        self.check_reachable(roots.into_iter().chain(called).collect::<Vec<_>>());
        let checked = std::mem::take(&mut self.newly_checked);
        if let Some(script) = &script {
            self.errors.extend(sides::block_use_on_host(&script.body));
        }
        self.take_errors()?;
        let script =
            script.ok_or_else(|| vec![Diagnostic::refusal(start, "this input uses an item that has errors")])?;
        if redefines {
            self.redefined_at = first_new;
        }
        Ok(Script { tests, checked, has_items, ..script })
    }

    /// Whether nothing has been redefined since `body` was checked.
    #[cfg(feature = "cli")]
    pub fn is_current(&self, body: &Body) -> bool {
        body.serial > self.redefined_at
    }

    /// The value of the constant expression that is all of `file`.
    pub fn constant(&mut self, module: ModuleId, file: FileId, ty: &Type) -> Result<Arc<[u8]>, Vec<Diagnostic>> {
        let text = self.sources.get(file).map_or("", |source| &source.text);
        let whole = Span::new(file, 0, text.len());
        let value = match &syntax::parse(file, text).map_err(|error| vec![error])?[..] {
            [ast::Stmt::Expr { expr, ended: false }] => Checker::new(self, module, whole, 0).plain_constant(expr, ty),
            _ => None,
        };
        self.newly_checked.clear();
        self.take_errors()?;
        value.ok_or_else(|| vec![Diagnostic::refusal(whole, format!("expected a value of type `{ty}`"))])
    }

    /// Removes what `def` redefines from earlier inputs, and refuses a twin in the same input.
    fn replace_earlier(&mut self, def: &Arc<Def>, first_new: u64) {
        let namesakes = self.module(def.module).items.get(def.name()).cloned().unwrap_or_default();
        for other in namesakes.iter().take_while(|other| other.serial < def.serial) {
            let clashes = match (def.function(), other.function()) {
                (Some(new), Some(old)) => {
                    let group = |kind: ParamKind| if kind == ParamKind::View { ParamKind::Array } else { kind };
                    new.params.len() == old.params.len()
                        && group(self.first_param(def)) == group(self.first_param(other))
                }
                _ => def.is_type() && other.is_type() || def.is_const() && other.is_const(),
            };
            if clashes && other.serial > first_new {
                let error = Diagnostic::refusal(def.item.name.span, format!("`{}` is defined twice", def.name()));
                let error = error.related(other.item.name.span, "first defined here");
                self.errors.push(match def.function() {
                    Some(_) => error.help(
                        "functions that share a name differ in their number of parameters or the kind of the first",
                    ),
                    None => error,
                });
            } else if clashes && let Some(defs) = self.module_mut(def.module).items.get_mut(def.name()) {
                defs.retain(|kept| kept.serial != other.serial);
            }
        }
    }

    /// Checks what can be checked of an item that nothing may use, and gives the instance to check of a function.
    fn check_item(&mut self, def: &Arc<Def>) -> Option<Arc<Instance>> {
        Checker::new(self, def.module, def.item.name.span, 0).item(def);
        let has_body = def.function().is_some() || matches!(def.item.kind, ast::ItemKind::Test(_));
        (has_body && def.item.generics.is_empty()).then(|| self.instance(def, vec![], vec![], def.item.name.span, 0))
    }
}
