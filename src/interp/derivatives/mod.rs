//! Derivatives of host code, which is followed as it runs.
//!
//! Each open `jvp` or `vjp` is a **level**. A float that depends on a level's `x` has a link to it, and an array that
//! does is known to it by its storage. A forward level carries tangents along. A reverse level records steps on a tape,
//! and takes them back afterwards. A level works by asking the levels outside it, so they follow its work too.

mod arrays;
mod launches;
mod numbers;
mod products;
mod reverses;
mod rules;
mod tape;
mod trees;

pub use launches::Programs;
pub use numbers::Traced;
pub use tape::MAX_TAPE_BYTES;

use super::value::{Cell, List};
use super::{Flow, Machine, Value};
use crate::check::Instance;
use crate::check::Rule;
use crate::check::native::DerivativeOp;
use crate::derive::DeriveError;
use crate::diagnostic::{CallStack, Diagnostic, ErrorKind, Result, Span};
use crate::runtime::{self, Array};
use crate::types::Type;
use arrays::Storages;
use numbers::Number;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use tape::Tape;

#[derive(Default)]
pub struct Tracer {
    /// Outermost first. While one works, it and those inside it are taken off.
    levels: Vec<Level>,
    level_count: u64,
    /// One for each open call of a function that may write only what it has made.
    frozen: Vec<Frozen>,
    /// The inputs of the coming launch that have links.
    pub lent: Vec<(usize, Number)>,
    /// The storages whose bytes are seen as scalars of several types.
    punned: FxHashSet<u64>,
    /// The files that have been written under a derivative, and so may not be what they were when a replay reads them.
    written: FxHashSet<std::path::PathBuf>,
    /// By the serial of the function.
    rules: FxHashMap<u64, Option<(Rule, Arc<Instance>)>>,
}

struct Level {
    /// A level inside it has a greater one.
    id: u64,
    storages: Storages,
    /// `None` in forward mode.
    tape: Option<Tape>,
}

struct Frozen {
    /// Arrays with a lesser serial were there before.
    first_serial: u64,
    /// The addresses of the lists and variables that were.
    holders: FxHashSet<usize>,
}

impl Tracer {
    /// Whether writes must be watched.
    #[inline]
    pub fn is_on(&self) -> bool {
        !self.frozen.is_empty()
    }

    /// Whether floats must be followed.
    #[inline]
    pub fn has_levels(&self) -> bool {
        !self.levels.is_empty()
    }

    pub fn array_varies(&self, array: &Array) -> bool {
        self.levels.iter().any(|level| level.storages.state(array).is_some())
    }

    /// Whether anything that can be reached from a value depends on the `x` of any level.
    pub fn varies(&self, value: &Value) -> bool {
        let mut varies = false;
        value.each_reachable(&mut |part| {
            varies |= matches!(part, Value::Traced(_)) || part.held_array().is_some_and(|it| self.array_varies(it));
        });
        varies && self.has_levels()
    }

    fn is_frozen(&self, address: usize) -> bool {
        self.frozen.last().is_some_and(|frozen| frozen.holders.contains(&address))
    }

    pub fn is_frozen_cell(&self, cell: &Cell) -> bool {
        self.is_frozen(Arc::as_ptr(cell).addr())
    }

    pub fn is_frozen_list(&self, list: &List) -> bool {
        self.is_frozen(Arc::as_ptr(list).addr())
    }

    /// An item that has just been borrowed is as frozen as its list.
    pub fn note_borrowed(&mut self, list: &List, item: &Cell) {
        for frozen in self.frozen.iter_mut().filter(|it| it.holders.contains(&Arc::as_ptr(list).addr())) {
            frozen.holders.insert(Arc::as_ptr(item).addr());
        }
    }
}

impl Machine<'_> {
    pub fn derivative_op(
        &mut self,
        op: DerivativeOp,
        args: &[Value],
        types: &[&Type],
        ty: &Type,
        span: Span,
    ) -> Flow<Value> {
        let last = args.len() - 1;
        Ok(match op {
            DerivativeOp::Jvp | DerivativeOp::Vjp => self.product(op == DerivativeOp::Jvp, args, types, ty, span)?,
            DerivativeOp::StopGradient => self.stop_gradient(&args[0], ty)?,
            DerivativeOp::Varies => Value::Scalar(self.tracer.varies(&args[0]).into()),
            _ if !self.tracer.is_on() => {
                let first_own = runtime::next_serial();
                let y = self.call_value(&args[0], &args[last..], span)?;
                self.unshared(y, ty, first_own)?
            }
            _ => self.ruled_step(op, args, types, ty, span)?,
        })
    }

    /// Lets the innermost level work, with only those outside it looking on.
    fn below<T>(&mut self, work: impl FnOnce(&mut Self, &mut Level) -> T) -> Option<T> {
        let mut level = self.tracer.levels.pop()?;
        let outcome = work(self, &mut level);
        self.tracer.levels.push(level);
        Some(outcome)
    }

    /// Calls a function that may write neither to its arguments nor to what it captures.
    fn call_frozen(&mut self, function: &Value, args: &[Value], span: Span) -> Result<Value> {
        let mut holders = FxHashSet::default();
        for value in args.iter().chain([function]) {
            value.each_reachable(&mut |part| match part {
                Value::List(list) => _ = holders.insert(Arc::as_ptr(list).addr()),
                Value::Cell(cell) => _ = holders.insert(Arc::as_ptr(cell).addr()),
                _ => {}
            });
        }
        self.tracer.frozen.push(Frozen { first_serial: runtime::next_serial(), holders });
        let outcome = self.call_value(function, args, span);
        self.tracer.frozen.pop();
        outcome.map_err(super::Stop::into_error)
    }

    /// The refusal of what is being done now, with the calls that have led to it.
    #[cold]
    pub fn refusal(&self, error: impl Into<Diagnostic>) -> Diagnostic {
        let calls = self.host.as_ref().map_or(&[][..], |host| &host.session.calls);
        error.into().with_kind(ErrorKind::Fault).called_from(&CallStack::of(calls)).into_refusal()
    }

    fn require_own(&self, array: &Array) -> Result<()> {
        let is_frozen = self.tracer.frozen.last().is_some_and(|frozen| array.serial() < frozen.first_serial);
        if is_frozen { Err(self.refusal(DeriveError::Frozen)) } else { Ok(()) }
    }

    /// Prepares for code that is not followed, and that may write to the arrays in its arguments.
    pub fn before_leaving(&mut self, args: &[Value], is_writable: impl Fn(usize) -> bool) -> Result<()> {
        for (number, arg) in args.iter().enumerate() {
            let mut arrays = Vec::new();
            arg.each_array(&mut |array| arrays.push(array.clone()));
            if self.tracer.varies(arg) {
                return Err(self.refusal(DeriveError::Leaves));
            }
            for array in arrays {
                if is_writable(number) { self.before_write(&array)? } else { self.save_kept(&array)? }
            }
        }
        Ok(())
    }
}
