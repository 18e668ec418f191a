//! The typed tree, and what is known of the arguments, to a raw kernel.
//!
//! Every call is inlined, so views, borrows and closures exist only here, as [`Val`]s. A mutable variable gets local
//! memory, which becomes IR variables unless it is indexed at run time.

mod arithmetic;
mod calls;
mod control;
mod expr;
mod fusion;
mod header;
mod join;
mod memory;
mod messages;
mod natives;
mod operand;
mod places;
mod value;
mod vet;

pub use fusion::{Fusion, copy, fusion, fusion_leaves};
pub use header::kernel;
pub use operand::{MAX_EXTENT, MAX_INPUT_SCALARS, Operand, axis_inputs};
pub use vet::{typical, vet};

use crate::check::tree::{Body, LocalId};
use crate::check::{ConstArg, Instance};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::ir::{self, Builder, Kernel, MemoryId, MemoryKind, Sites, Space};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use value::{Place, Val};

/// How many values and statements a kernel may have once its calls are inlined.
const MAX_SIZE: usize = 1_000_000;
/// How much memory a thread may have for fixed arrays that are indexed at run time.
const MAX_LOCAL_BYTES: usize = 256 << 10;

/// Checks a dependent function for the values of its `const` parameters.
pub type Specialise<'a> = &'a mut dyn FnMut(&Arc<Instance>, Vec<ConstArg>) -> Result<Arc<Instance>>;

pub struct Context<'a> {
    /// Whether the device has the approximate instructions that `#[fast]` allows.
    pub approximate: bool,
    pub specialise: Specialise<'a>,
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
struct Frame {
    body: Arc<Body>,
    is_closure: bool,
    slots: FxHashMap<LocalId, Slot>,
    /// Where `return` goes, then where each open loop's `break` and `continue` go.
    exits: Vec<join::Exit>,
    fast: bool,
    /// The latest call in the user's own code.
    user_call: Span,
}

struct Lowering<'a> {
    builder: Builder,
    context: Context<'a>,
    frame: Frame,
    callers: Vec<Frame>,
    sites: Sites,
    space: Space,
    inputs: usize,
    buffers: usize,
    /// Local memories that hold a value which the source may not change.
    frozen: FxHashSet<MemoryId>,
    constants: FxHashMap<Arc<[u8]>, MemoryId>,
    /// The body was checked with stand-ins for its `const` values, so the block's size means nothing.
    is_stand_in: bool,
}

impl Frame {
    fn new(body: &Arc<Body>, fast: bool, user_call: Span) -> Frame {
        Frame { body: body.clone(), is_closure: false, slots: FxHashMap::default(), exits: vec![], fast, user_call }
    }
}

impl<'a> Lowering<'a> {
    fn new(body: &Arc<Body>, context: Context<'a>) -> Lowering<'a> {
        Lowering {
            builder: Builder::new(false),
            context,
            frame: Frame::new(body, body.fast, body.span),
            callers: Vec::new(),
            sites: Sites { name: body.name.clone(), source: Some(body.clone()), ..Sites::default() },
            space: Space::default(),
            inputs: 0,
            buffers: 0,
            frozen: FxHashSet::default(),
            constants: FxHashMap::default(),
            is_stand_in: false,
        }
    }

    /// What the user is shown for something at `span`.
    fn user_span(&self, span: Span) -> Span {
        if span.in_library() { self.frame.user_call } else { span }
    }

    fn error(&self, span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::fault(message).at(self.user_span(span))
    }

    fn finish(self) -> Result<Kernel> {
        let span = self.frame.body.span;
        let mut kernel = self.builder.finish(self.space, Arc::new(self.sites));
        ir::promote_locals(&mut kernel);
        ir::check_uniformity(&kernel)?;
        let local = |memory: &ir::Memory| if let MemoryKind::Local(bytes) = memory.kind { bytes } else { 0 };
        let bytes: usize = kernel.memories.iter().map(local).sum();
        if bytes > MAX_LOCAL_BYTES {
            let message = format!(
                "each thread of `{}` needs {bytes} bytes of local memory, and the limit is {MAX_LOCAL_BYTES}",
                kernel.sites.name
            );
            return Err(Diagnostic::fault(message)
                .at(span)
                .help("keep large data in an `Array`, and pass it as a view"));
        }
        ir::watch_inputs(&mut kernel);
        Ok(kernel)
    }
}
