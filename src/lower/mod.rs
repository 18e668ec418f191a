//! The typed tree, and what is known of the arguments, to a raw kernel.
//!
//! Every call is inlined, so views, borrows and closures exist only here, as [`Val`]s. A mutable variable gets local
//! memory, which becomes IR variables unless it is indexed at run time.

mod aggregates;
mod arithmetic;
mod calls;
mod control;
mod derivatives;
mod errors;
mod expr;
mod fusion;
mod header;
mod host;
mod join;
mod launch_plan;
mod memory;
mod messages;
mod natives;
mod operand;
mod places;
mod races;
mod tiles;
mod validate;
mod value;

pub use crate::ir::MAX_EXTENT;
pub use calls::extent_of;
pub use errors::KernelError;
pub use fusion::{Fusion, broadcasts, copy, fusion, fusion_leaves};
pub use header::kernel;
pub use host::{Exit, Fragment, Interface, host_code};
pub use launch_plan::LaunchPlan;
pub use operand::{MAX_INPUT_SCALARS, Operand, Turns};
#[cfg(feature = "cli")]
pub use validate::{Suspect, verdict};
pub use validate::{typical, validate};

use crate::check::tree::{Body, LocalId};
use crate::check::{ConstArg, Instance, Program, Rule};
use crate::diagnostic::{CallStack, Diagnostic, Result, Span, bug};
use crate::ir::{self, Builder, Kernel, MemoryId, Sites, Space, Value};
use crate::types::Type;
use errors::KernelName;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use value::{Place, Val};

/// How many values and statements a kernel may have once its calls are inlined.
const MAX_SIZE: usize = 1_000_000;
/// How much memory a thread may have for fixed arrays that are indexed at run time.
const MAX_LOCAL_BYTES: usize = 256 << 10;

/// The checker, for the functions that lowering finds that it needs.
pub trait Checker {
    fn specialised(&mut self, template: &Instance, consts: Vec<ConstArg>) -> Result<Arc<Instance>>;
    fn slopes(&mut self, function: &Instance) -> Result<Option<Arc<Instance>>>;
}

impl Checker for Program {
    fn specialised(&mut self, template: &Instance, consts: Vec<ConstArg>) -> Result<Arc<Instance>> {
        Program::specialised(self, template, consts)
    }

    fn slopes(&mut self, function: &Instance) -> Result<Option<Arc<Instance>>> {
        self.rule(function, Rule::Slopes)
    }
}

impl Checker for &Mutex<Program> {
    fn specialised(&mut self, template: &Instance, consts: Vec<ConstArg>) -> Result<Arc<Instance>> {
        self.lock().specialised(template, consts)
    }

    fn slopes(&mut self, function: &Instance) -> Result<Option<Arc<Instance>>> {
        self.lock().slopes(function)
    }
}

pub struct Context<'a> {
    /// Whether the device has a GPU's own instructions, such as the approximate ones that `#[fast]` allows.
    pub approximate: bool,
    /// With `None`, a call of a dependent function is an error.
    pub checker: Option<&'a mut dyn Checker>,
    /// How often the code may be differentiated. It states the library's rules to that depth.
    pub derivatives: usize,
    /// Once it is set, lowering stops.
    pub cancel: &'a AtomicBool,
}

impl<'a> Context<'a> {
    /// For code that is exact, and calls no dependent function.
    pub fn plain(cancel: &'a AtomicBool) -> Context<'a> {
        Context { approximate: false, checker: None, derivatives: 0, cancel }
    }

    pub fn new(approximate: bool, checker: &'a mut dyn Checker, cancel: &'a AtomicBool) -> Context<'a> {
        Context { approximate, checker: Some(checker), derivatives: 0, cancel }
    }
}

/// What is being lowered.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Kernel,
    /// A kernel that was checked with stand-ins for its `const` values, so that its block's size means nothing.
    StandIn,
    /// A closure, apart from the kernel that it is for.
    Closure,
    /// Host code, which is never `#[fast]` and sees `in_kernel()` as false.
    Host,
    /// A kernel's header, which is host code too. Its checks do not fault, but are gathered in `passes`.
    Header {
        passes: Value,
    },
}

pub fn fixed_len(ty: &Type) -> usize {
    if let Type::Fixed(_, len) = ty { *len } else { bug!("`{ty}` is taken for a fixed array") }
}

/// Why lowering an expression gave no value.
enum Stop {
    /// No thread gets past it.
    Unreachable,
    Error(Diagnostic),
}

impl From<Diagnostic> for Stop {
    fn from(error: Diagnostic) -> Stop {
        Stop::Error(error)
    }
}

type Lowered<T = Val> = std::result::Result<T, Stop>;

/// `None` where no thread arrives.
fn reached<T>(lowered: Lowered<T>) -> Result<Option<T>> {
    match lowered {
        Ok(value) => Ok(Some(value)),
        Err(Stop::Unreachable) => Ok(None),
        Err(Stop::Error(error)) => Err(error),
    }
}

/// A local: its value if that never changes, and its memory if it has any.
#[derive(Clone)]
struct Slot {
    value: Option<Val>,
    place: Option<Place>,
}

/// A function or closure that is being inlined.
struct InlinedCall {
    body: Arc<Body>,
    is_closure: bool,
    slots: FxHashMap<LocalId, Slot>,
    /// Where `return` goes, then where each open loop's `break` and `continue` go.
    exits: Vec<join::JumpTarget>,
    fast: bool,
    /// The latest call in the user's own code.
    user_call: Span,
    /// The user's calls that have led here.
    calls: Arc<CallStack>,
}

struct Lowering<'a> {
    builder: Builder,
    context: Context<'a>,
    frame: InlinedCall,
    callers: Vec<InlinedCall>,
    sites: Sites,
    space: Space,
    inputs: usize,
    buffers: usize,
    /// Local memories that hold a value which the source may not change.
    frozen: FxHashSet<MemoryId>,
    constants: FxHashMap<Arc<[u8]>, MemoryId>,
    /// The latest result of each call of a `#[pure]` function, by its body, how it is lowered, and its arguments.
    pure_results: FxHashMap<(u64, (bool, usize), value::Scalars), value::Scalars>,
    mode: Mode,
    /// Whether this is the inside of a function that the kernel differentiates.
    is_differentiated: bool,
    /// Whether `const` parameters are taken as inputs, since their values are not known yet.
    lacks_constants: bool,
    max_size: usize,
}

impl InlinedCall {
    fn new(body: &Arc<Body>, fast: bool, user_call: Span) -> InlinedCall {
        InlinedCall {
            body: body.clone(),
            is_closure: false,
            slots: FxHashMap::default(),
            exits: vec![],
            fast,
            user_call,
            calls: Arc::default(),
        }
    }
}

impl<'a> Lowering<'a> {
    fn new(body: &Arc<Body>, context: Context<'a>) -> Lowering<'a> {
        Lowering {
            builder: Builder::new(false),
            context,
            frame: InlinedCall::new(body, body.fast, body.span),
            callers: Vec::new(),
            sites: Sites { name: body.name.clone(), source: Some(body.clone()), ..Sites::default() },
            space: Space::default(),
            inputs: 0,
            buffers: 0,
            frozen: FxHashSet::default(),
            constants: FxHashMap::default(),
            pure_results: FxHashMap::default(),
            mode: Mode::Kernel,
            is_differentiated: false,
            lacks_constants: false,
            max_size: MAX_SIZE,
        }
    }

    /// What the user is shown for something at `span`.
    fn user_span(&self, span: Span) -> Span {
        if span.in_library() { self.frame.user_call } else { span }
    }

    fn error(&self, span: Span, error: KernelError) -> Stop {
        error.at(self.user_span(span)).into()
    }

    fn kernel_name(&self) -> KernelName {
        KernelName((self.mode != Mode::Closure).then(|| self.sites.name.clone()))
    }

    fn is_host(&self) -> bool {
        matches!(self.mode, Mode::Host | Mode::Header { .. })
    }

    fn is_fast(&self) -> bool {
        self.frame.fast && !self.is_host()
    }

    /// The raw kernel, with nothing for a launch's facts to ask about.
    fn finish_unwatched(self) -> Result<Kernel> {
        let (span, name) = (self.frame.body.span, self.kernel_name());
        let mut kernel = self.builder.finish(self.space, Arc::new(self.sites));
        ir::promote_locals(&mut kernel);
        ir::check_uniformity(&kernel)?;
        match kernel.memories.iter().map(ir::Memory::local_bytes).sum() {
            ..=MAX_LOCAL_BYTES => Ok(kernel),
            bytes => Err(KernelError::TooMuchLocalMemory { kernel: name, bytes }.at(span)),
        }
    }

    fn finish(self) -> Result<Kernel> {
        let mut kernel = self.finish_unwatched()?;
        ir::watch_inputs(&mut kernel);
        Ok(kernel)
    }
}
