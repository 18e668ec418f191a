//! Names, inference and generics: syntax to the typed tree.
//!
//! ```text
//! before:  while i < n { v[i] = v[i].halve(); }
//! after:   Loop(If(Compare(Lt, i, n), Assign { target: Index(v, i), value: Call(halve::<f32>, [Index(v, i)]) }, Break))
//! ```
//!
//! Syntactic sugar ends here. Types are inferred by unification within one body. A generic item is checked afresh for
//! each set of arguments, which makes an [`Instance`], and the library is checked only as far as it is used.

mod application;
mod body;
mod cache;
mod coverage;
mod errors;
mod execution_space;
mod given;
mod infer;
mod inputs;
mod instance;
mod modules;
pub mod native;
mod overloads;
pub mod resolve;
mod rules;
pub mod tree;
mod warnings;

pub use application::{RustCall, RustCallee};
#[cfg(feature = "cli")]
pub use body::{Coverage, Notes, OPERATOR_FUNCTIONS};
pub use errors::{RustCallError, Warning};
pub use execution_space::closures_in_kernels;
pub use given::{Given, RustArg};
pub use inputs::Script;
pub use instance::{ConstArg, Instance};
#[cfg(feature = "cli")]
pub use modules::member_key;
pub use modules::{Def, ModuleId};
pub use rules::Rule;

use crate::diagnostic::{Cancellation, Diagnostic, FileId, OrBug, Sources, Span};
use crate::syntax::{self, ast};
use crate::types::Type;
use body::Checker;
use errors::ConstantError;
use modules::Module;
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use tree::Body;

const MAX_ERRORS: usize = 20;

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Runs a body that has no parameters and no access to the host, and gives its plain value.
pub type Evaluator = fn(&Arc<Body>) -> Result<Vec<u8>, Diagnostic>;
/// Reads an imported file: a path that identifies it, and its text.
pub type SourceReader = Box<dyn Fn(&Path) -> Result<(PathBuf, String), Diagnostic> + Send>;

/// Everything that has been declared and checked.
pub struct Program {
    pub sources: Sources,
    evaluate: Evaluator,
    read_source: SourceReader,
    /// Whether the calling thread's work is cancelled. Once true, it must stay so until the checker returns.
    is_cancelled: fn() -> bool,
    modules: FxHashMap<ModuleId, Module>,
    next_module: u32,
    /// The latest version of each imported file, with the hash of its text.
    files: FxHashMap<PathBuf, (blake3::Hash, ModuleId)>,
    cache: cache::Cache,

    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
    /// The serials of the instances, constants and types that are being checked, to catch cycles.
    in_progress: FxHashSet<u64>,
    /// The instances whose callees are being checked. A call of one of these is recursive.
    call_path: FxHashSet<u64>,
    newly_checked: Vec<Arc<Instance>>,
    generic_instances: usize,
    /// The top-level variables of the input being checked, which items cannot see.
    top_level_names: FxHashSet<Arc<str>>,
    /// Where to note what is inferred, while an editor's file is checked.
    #[cfg(feature = "cli")]
    notes: Option<Notes>,
}

/// A top-level variable that an earlier input left.
#[derive(Clone)]
pub struct Global {
    pub ty: Type,
    pub mutable: bool,
}

/// Finds such a variable by its name.
type Globals<'g> = &'g dyn Fn(&str) -> Option<Global>;

impl Program {
    pub fn new(evaluate: Evaluator, read_source: SourceReader, is_cancelled: fn() -> bool) -> Program {
        Program {
            sources: Sources::default(),
            evaluate,
            read_source,
            is_cancelled,
            modules: [ModuleId::LIBRARY, ModuleId::APPLICATION].into_iter().map(|id| (id, Module::default())).collect(),
            next_module: ModuleId::APPLICATION.0 + 1,
            files: FxHashMap::default(),
            cache: cache::Cache::default(),
            errors: Vec::new(),
            warnings: Vec::new(),
            in_progress: FxHashSet::default(),
            call_path: FxHashSet::default(),
            newly_checked: Vec::new(),
            generic_instances: 0,
            top_level_names: FxHashSet::default(),
            #[cfg(feature = "cli")]
            notes: None,
        }
    }

    pub fn text(&self, file: FileId) -> &str {
        &self.sources.get(file).or_bug("a file is checked after its text is freed").text
    }

    fn parse(&self, file: FileId) -> Result<Vec<ast::Stmt>, Vec<Diagnostic>> {
        let (statements, mut errors) = syntax::parse_with_recovery(file, self.text(file));
        errors.truncate(MAX_ERRORS);
        if errors.is_empty() { Ok(statements) } else { Err(errors) }
    }

    /// Ends a run of the checker. It gives the errors in the order of the source, each place once. If there are any,
    /// nothing that the run worked out is kept.
    fn take_errors(&mut self) -> Result<(), Vec<Diagnostic>> {
        self.generic_instances = 0;
        self.newly_checked.clear();
        self.warnings.clear();
        if (self.is_cancelled)() {
            // Any other error may come from what was skipped.
            self.errors = vec![Cancellation::Interrupted.into()];
        } else if self.errors.is_empty() {
            self.cache.commit();
            return Ok(());
        }
        self.cache.roll_back();
        let mut errors = std::mem::take(&mut self.errors);
        if errors.iter().any(syntax::is_syntax_error) {
            // The others may come from what the parser skipped.
            errors.retain(syntax::is_syntax_error);
        }
        errors.sort_by_key(|error| error.span);
        errors.dedup_by_key(|error| error.span);
        errors.truncate(MAX_ERRORS);
        Err(errors)
    }

    /// Checks the one expression that is all of `file`.
    fn expression<T>(
        &mut self,
        module: ModuleId,
        file: FileId,
        ty: &Type,
        check: impl FnOnce(Checker, &ast::Expr, &Type) -> Option<T>,
    ) -> Result<T, Vec<Diagnostic>> {
        let whole = Span::new(file, 0, self.text(file).len());
        let checked = match &self.parse(file)?[..] {
            [ast::Stmt::Expr { expr, ended: false }] => check(Checker::new(self, module, whole), expr, ty),
            _ => None,
        };
        self.take_errors()?;
        checked.ok_or_else(|| vec![ConstantError::NotOneValue { ty: ty.to_string() }.at(whole)])
    }

    /// The value of the constant expression that is all of `file`.
    pub fn constant(&mut self, module: ModuleId, file: FileId, ty: &Type) -> Result<Arc<[u8]>, Vec<Diagnostic>> {
        self.expression(module, file, ty, |mut checker, expr, ty| checker.plain_constant(expr, ty))
    }

    /// Checks the expression that is all of `file`, as a body with no parameters.
    pub fn lone_expression(&mut self, module: ModuleId, file: FileId) -> Result<Arc<Body>, Vec<Diagnostic>> {
        self.expression(module, file, &Type::unit(), |checker, expr, _| checker.lone(expr.span, |it| it.expr(expr)))
    }

    /// Checks `file`, which is a closure or a function's name, as an argument of type `ty`. The body's root is a closure.
    pub fn closure(&mut self, module: ModuleId, file: FileId, ty: &Type) -> Result<Arc<Body>, Vec<Diagnostic>> {
        self.expression(module, file, ty, |checker, expr, ty| checker.lone_closure(expr, ty))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    thread_local!(static POLLS_LEFT: Cell<usize> = const { Cell::new(0) });

    #[test]
    fn a_check_that_is_cancelled_at_any_point_leaves_nothing_behind() {
        let source = "const N = 1; struct P<T> { x: [T; N] }
            fn odd<T>(p: &P<T>, const n: i64, f: fn(T) -> T) -> bool { if is_float::<T>() { even(n) } else { true } }
            fn even(n: i64) -> bool { n == 0 || odd(P([1.0]), 1, |x| abs(x)) }
            kernel k(a: &mut [f32; n], s: &shared [f32; n]) blocks b in 0..1 threads t in 0..N { a[t] = s[t]; }
            k(&mut zeros(2), shared(2));";
        let one: Evaluator = |body| Ok(1u64.to_le_bytes()[..body[body.root].ty.size()].into());
        let is_cancelled = || POLLS_LEFT.replace(POLLS_LEFT.get().saturating_sub(1)) == 0;
        let mut program = Program::new(one, Box::new(|_| unreachable!("nothing is imported")), is_cancelled);
        let module = program.new_module(Path::new(""));
        for polls in 0.. {
            POLLS_LEFT.set(polls);
            let (file, _) = program.sources.add("input", source);
            let Err(errors) = program.check(module, file, &|_| None, |_, _| vec![]) else {
                return assert!(polls > 100);
            };
            assert_eq!(errors, [Cancellation::Interrupted.into()]);
            program.undo_input(module);
            assert!(program.module(module).items.is_empty() && program.cache.all_instances().next().is_none());
        }
    }
}
