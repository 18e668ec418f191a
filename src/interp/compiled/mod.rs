//! Runs hot loops and functions as machine code.
//!
//! The interpreter counts the expressions that it evaluates in each [`Fragment`]. Once that work has cost about as much
//! as compiling would, the fragment is lowered as a kernel of one point. A loop changes over between two iterations.
//! A fragment that cannot be lowered stays in the interpreter, and the fragments inside it are compiled in its place.

mod arguments;

pub use arguments::HostArguments;

use super::{Flow, Jump, Machine, Value};
use crate::check::tree::Body;
use crate::device::{self, Code};
use crate::diagnostic::Result;
use crate::ir::Stmt;
use crate::lower::{self, Exit, Fragment, Interface, KernelError};
use crate::types::Type;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The work after which a fragment is compiled, unless the engine says otherwise.
pub const DEFAULT_THRESHOLD: u64 = 1 << 16;
/// Entering compiled code costs about as much as this much work, so a fragment that does less is not worth compiling.
const ENTRY_COST: u64 = 32;
/// A fragment may have this many operations, and one more for each so many units of the work that it has cost.
const SIZE_LIMIT: (u64, u64) = (4096, 16);
const MAX_PROFILES: usize = 1024;
/// A fragment has a version for each combination of closures and texts that it is given.
const MAX_VERSIONS: usize = 8;
const NEVER: u64 = u64::MAX;

/// By the serial of the body.
#[derive(Default)]
pub struct Profiles(FxHashMap<(u64, Fragment), Profile>);

struct Profile {
    /// How many expressions the interpreter has evaluated in it, and in how many visits.
    work: u64,
    visits: u64,
    /// The work at which it is next considered for compiling.
    threshold: u64,
    interface: Option<Rc<Interface>>,
    versions: Vec<Rc<Version>>,
}

struct Version {
    key: Vec<u64>,
    code: Arc<dyn Code>,
    /// For each buffer.
    writes: Vec<bool>,
    prints: bool,
}

/// One run of a fragment in the interpreter.
pub struct Visit {
    fragment: Fragment,
    /// The machine's work when the profile was last brought up to date. `None` while there is nothing to add to it.
    since: Option<u64>,
    /// The machine's work at which compiled code is next looked for.
    due: u64,
}

/// What is left of a `for` clause: `count` indices from `first`, or the `items` from `first` up to `count`.
#[derive(Default)]
pub struct Remaining<'v> {
    pub items: Option<(&'v Value, &'v Type)>,
    pub first: u64,
    pub step: u64,
    pub count: u64,
}

impl Machine<'_> {
    /// Runs a fragment by `interpret`, which asks [`Self::compiled`] wherever compiled code could take over.
    #[inline]
    pub fn visit<T>(
        &mut self,
        body: &Body,
        fragment: Fragment,
        interpret: impl FnOnce(&mut Self, &mut Visit) -> T,
    ) -> T {
        let mut visit = Visit { fragment, since: None, due: 0 };
        let outcome = interpret(self, &mut visit);
        if let Some(since) = visit.since
            && let Some(profile) = self.caches.profiles.0.get_mut(&(body.serial, fragment))
        {
            profile.work += self.work - since;
        }
        outcome
    }

    /// Runs the rest of the fragment as compiled code. `None` if the interpreter is to go on.
    #[inline]
    pub fn compiled<'v>(
        &mut self,
        body: &Arc<Body>,
        visit: &mut Visit,
        remaining: impl FnOnce() -> Remaining<'v>,
    ) -> Option<Flow<Value>> {
        if self.work < visit.due || !self.is_hot(body, visit) {
            return None;
        }
        self.run_compiled(body, visit.fragment, remaining())
    }

    /// Brings the profile up to date, and says whether it has compiled code or is due to get some.
    #[inline]
    fn is_hot(&mut self, body: &Body, visit: &mut Visit) -> bool {
        let threshold = self.host.as_ref().and_then(|host| host.session.runtime.settings.compile_after);
        let (profiles, since) = (&mut self.caches.profiles.0, visit.since.take());
        visit.due = NEVER;
        let Some(threshold) = threshold else { return false };
        if profiles.len() > MAX_PROFILES {
            profiles.clear();
        }
        let new = || Profile { work: 0, visits: 0, threshold, interface: None, versions: Vec::new() };
        let profile = profiles.entry((body.serial, visit.fragment)).or_insert_with(new);
        if profile.threshold == NEVER {
            return !profile.versions.is_empty();
        }
        profile.visits += u64::from(since.is_none());
        profile.work += since.map_or(0, |since| self.work - since);
        let wait = profile.threshold.checked_sub(profile.work).filter(|wait| *wait > 0);
        (visit.since, visit.due) = (Some(self.work), self.work + wait.unwrap_or(threshold));
        // A low threshold is for tests, which want everything compiled.
        if wait.is_none() && profile.work / profile.visits.max(1) < ENTRY_COST * threshold / DEFAULT_THRESHOLD {
            profile.threshold = 2 * profile.work;
        }
        profile.work >= profile.threshold || !profile.versions.is_empty()
    }

    #[inline(never)]
    fn run_compiled(&mut self, body: &Arc<Body>, fragment: Fragment, remaining: Remaining) -> Option<Flow<Value>> {
        let profile = self.caches.profiles.0.get_mut(&(body.serial, fragment))?;
        let interface = profile.interface.get_or_insert_with(|| Rc::new(fragment.interface(body))).clone();
        let mut arguments = self.caches.host_arguments.take().unwrap_or_default();
        let outcome = self.gather(&mut arguments, body, &interface, &remaining).and_then(|()| {
            let version = self.version(body, fragment, &interface, &arguments)?;
            self.work += ENTRY_COST;
            self.enter(&version, &mut arguments, &interface)
        });
        arguments.clear();
        self.caches.host_arguments = Some(arguments);
        Some(match outcome? {
            Ok((Exit::Finished, value)) => Ok(value),
            Ok((exit, value)) => {
                self.carried = value;
                Err(self.jump(if let Exit::Break = exit { Jump::Break } else { Jump::Return }))
            }
            Err(error) => Err(error.into()),
        })
    }

    /// The code for these arguments, which is compiled if it is due.
    fn version(
        &mut self,
        body: &Arc<Body>,
        fragment: Fragment,
        interface: &Interface,
        arguments: &HostArguments,
    ) -> Option<Rc<Version>> {
        let (session, profile) =
            (&self.host.as_ref()?.session, self.caches.profiles.0.get_mut(&(body.serial, fragment))?);
        if let Some(known) = profile.versions.iter().find(|version| version.key == arguments.key) {
            return Some(known.clone());
        } else if profile.work < profile.threshold {
            return None;
        }
        // Each attempt waits for as much work again, so that compiling never costs more than a share of the whole.
        profile.threshold = 2 * profile.work + 1;
        let (max_size, cancel) = ((SIZE_LIMIT.0 + profile.work / SIZE_LIMIT.1) as usize, session.cancel());
        let compile = || -> Result<Version> {
            let lowered = lower::host_code(body, fragment, interface, &arguments.operands, max_size, cancel)?;
            let prints = lowered.kernel.contains(|statement| matches!(statement, Stmt::Print(_)));
            let code = device::cpu::compile_serial(&lowered.kernel, cancel)?;
            Ok(Version { key: arguments.key.clone(), code, writes: lowered.writes, prints })
        };
        match compile() {
            Ok(version) => {
                session.runtime.host_compiles.fetch_add(1, Relaxed);
                profile.versions.truncate(MAX_VERSIONS - 1);
                profile.versions.insert(0, Rc::new(version));
                profile.versions.first().cloned()
            }
            Err(error) => {
                let is_final = |error: &KernelError| !matches!(error, KernelError::TooManyOperations { .. });
                if error.facts().any(is_final) {
                    profile.threshold = NEVER;
                }
                None
            }
        }
    }
}
