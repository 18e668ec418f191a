//! Functions and kernels with their generic and `const` arguments filled in. Each is checked once.

use super::body::Checker;
use super::errors::{ConstantError, ItemError};
use super::modules::Def;
use super::tree::{Body, CallTarget};
use super::{Program, next_serial};
use crate::diagnostic::{Diagnostic, ErrorKind, Result, Span, with_stack};
use crate::types::Type;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(super) const MAX_GENERIC_DEPTH: usize = 128;
pub(super) const MAX_GENERIC_INSTANCES: usize = 20_000;
/// How many specialisations of one instance are remembered.
const MAX_SPECIALISED: usize = 1024;

/// The value of a `const` parameter, as far as types can depend on it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ConstArg {
    Unknown,
    /// A plain value, with its padding zero. Of a bundle: its plain parts, then its arrays' extents as 64-bit words.
    Plain(Arc<[u8]>),
    Extents(Vec<usize>),
}

pub struct Instance {
    pub serial: u64,
    pub def: Arc<Def>,
    pub generics: Vec<Type>,
    /// One for each `const` parameter, or none at all if they are given when it is called.
    pub consts: Vec<ConstArg>,
    /// The user's call that first asked for it.
    pub origin: Span,
    pub(super) depth: usize,
    /// It is set once the instance is checked, to `None` if that found errors.
    body: OnceLock<Option<Arc<Body>>>,
    /// Whether it and all that it calls have been checked.
    is_closed: AtomicBool,
    specialised: Mutex<FxHashMap<Vec<ConstArg>, Arc<Instance>>>,
}

// A chain of calls may be longer than the stack is deep.
impl Drop for Instance {
    fn drop(&mut self) {
        with_stack(|| drop(self.body.take()));
    }
}

impl Instance {
    pub(super) fn new(
        def: Arc<Def>,
        generics: Vec<Type>,
        consts: Vec<ConstArg>,
        origin: Span,
        depth: usize,
    ) -> Arc<Instance> {
        let (body, is_closed, specialised) = Default::default();
        Arc::new(Instance { serial: next_serial(), def, generics, consts, origin, depth, body, is_closed, specialised })
    }

    #[inline]
    pub fn body(&self) -> Result<&Arc<Body>> {
        let needs_itself =
            || Diagnostic::of(ErrorKind::Fault, ConstantError::NeedsItself { name: self.def.name().clone() });
        self.checked_body().ok_or_else(needs_itself)
    }

    /// `None` if it is a native, has errors, or is not checked yet.
    #[inline]
    pub fn checked_body(&self) -> Option<&Arc<Body>> {
        self.body.get()?.as_ref()
    }

    /// Whether `body` is its own, or that of one of its specialisations.
    #[cfg(feature = "cli")]
    pub(super) fn has_body(&self, body: &Body) -> bool {
        self.checked_body().is_some_and(|other| other.serial == body.serial)
            || self.specialised.lock().values().any(|instance| instance.has_body(body))
    }

    /// The targets of all the recursive calls that it can reach.
    pub(super) fn recursive_callees(self: &Arc<Self>) -> Vec<Arc<Instance>> {
        let (mut pending, mut seen, mut found) = (vec![self.clone()], FxHashSet::default(), Vec::new());
        while let Some(instance) = pending.pop() {
            for callee in
                instance.checked_body().filter(|body| seen.insert(body.serial)).iter().flat_map(|body| &body.callees)
            {
                pending.push(callee.instance().into_owned());
                found.extend(matches!(callee.target, CallTarget::Recursive(_)).then(|| callee.instance().into_owned()));
            }
        }
        found
    }

    pub(super) fn forget_specialisations(&self) {
        self.specialised.lock().clear();
    }

    /// A copy that is never checked, for a call whose generic arguments depend on an unknown `const` parameter.
    pub(super) fn never_checked(&self) -> Arc<Instance> {
        let copy = Instance::new(self.def.clone(), self.generics.clone(), vec![], self.origin, 0);
        copy.body.get_or_init(|| None);
        copy
    }

    /// What [`Program::specialised`] gave earlier for these values.
    pub fn specialised(&self, consts: &[ConstArg]) -> Option<Arc<Instance>> {
        self.specialised.lock().get(consts).cloned()
    }

    /// Adds to an error in its body the call that asked for these generic arguments.
    pub fn blame(&self, error: Diagnostic) -> Diagnostic {
        self.blame_in(error, self.known_as(None))
    }

    /// The function that a user knows it as. A private part of the library goes by the name of its `caller`.
    fn known_as(&self, caller: Option<&Arc<Def>>) -> Option<Arc<Def>> {
        match self.def.is_hidden() {
            true => caller.filter(|caller| caller.module == self.def.module).cloned(),
            false => Some(self.def.clone()),
        }
    }

    fn blame_in(&self, error: Diagnostic, known_as: Option<Arc<Def>>) -> Diagnostic {
        if error.span.is_some_and(Span::in_library) {
            return error.at(self.origin).with(ItemError::InLibrary { name: known_as.map(|def| def.name().clone()) });
        }
        let name = self.def.name().clone();
        let names = self.def.item.generics.iter().map(|generic| generic.name.text.clone());
        let generics: Vec<_> = names.zip(self.generics.iter().map(Type::to_string)).collect();
        if generics.is_empty() {
            error
        } else {
            error.with(ItemError::InInstance { name, generics, used: self.origin })
        }
    }
}

impl Program {
    /// Checks `roots` and all that they call, depth first.
    pub(super) fn check_reachable(&mut self, roots: Vec<Arc<Instance>>) {
        enum Step {
            /// With what its caller is known as.
            Enter(Arc<Instance>, Option<Arc<Def>>),
            Leave(u64),
        }
        let mut pending: Vec<Step> = roots.into_iter().rev().map(|root| Step::Enter(root, None)).collect();
        let mut seen = FxHashMap::default();
        while let Some(step) = pending.pop() {
            let (instance, caller) = match step {
                Step::Enter(instance, caller) => (instance, caller),
                Step::Leave(serial) => {
                    self.call_path.remove(&serial);
                    continue;
                }
            };
            let is_done = instance.def.native.is_some() || instance.is_closed.load(Relaxed) || (self.is_cancelled)();
            if is_done || seen.insert(instance.serial, instance.clone()).is_some() {
                continue;
            }
            pending.extend(self.call_path.insert(instance.serial).then_some(Step::Leave(instance.serial)));
            let known_as = instance.known_as(caller.as_ref());
            if instance.body.get().is_none() && self.in_progress.insert(instance.serial) {
                let mut body = self.check_instance(&instance, &known_as);
                for callee in body.iter_mut().flat_map(|body| &mut body.callees) {
                    callee.is_caller = Arc::ptr_eq(&callee.instance(), &instance);
                }
                instance.body.get_or_init(|| body.map(Arc::new));
                self.in_progress.remove(&instance.serial);
                self.cache.uncommitted_instances.push(instance.clone());
                self.newly_checked.push(instance.clone());
            }
            let callees = instance.checked_body().into_iter().flat_map(|body| body.all_callees().rev());
            pending.extend(callees.map(|callee| Step::Enter(callee, known_as.clone())));
        }
        if self.in_progress.is_empty() && !(self.is_cancelled)() {
            seen.values().for_each(|instance| instance.is_closed.store(true, Relaxed));
        }
    }

    fn check_instance(&mut self, instance: &Arc<Instance>, known_as: &Option<Arc<Def>>) -> Option<Body> {
        self.generic_instances += usize::from(instance.depth > 0);
        let limit = if instance.depth > MAX_GENERIC_DEPTH {
            ItemError::InstancesTooDeep
        } else if self.generic_instances > MAX_GENERIC_INSTANCES {
            ItemError::TooManyInstances
        } else {
            let earlier = self.errors.len();
            let body = Checker::for_item(self, &instance.def, instance.origin, instance.depth).function(instance);
            let blamed: Vec<Diagnostic> =
                self.errors.drain(earlier..).map(|error| instance.blame_in(error, known_as.clone())).collect();
            self.errors.extend(blamed);
            return body;
        };
        self.errors.push(limit.at(instance.origin));
        None
    }

    /// `def` with these generic arguments, checked along with all that it calls.
    pub fn checked(&mut self, def: &Arc<Def>, generics: Vec<Type>) -> Result<Arc<Instance>, Vec<Diagnostic>> {
        let instance = self.cache.instance(def, (generics, vec![]), def.item.name.span, 1);
        self.check_reachable(vec![instance.clone()]);
        self.take_errors().map(|()| instance)
    }

    /// A dependent function or kernel, checked for the values of its `const` parameters. It gives only the first error.
    pub fn specialised(&mut self, template: &Instance, consts: Vec<ConstArg>) -> Result<Arc<Instance>> {
        if let Some(known) = template.specialised(&consts) {
            return Ok(known);
        }
        // It starts a check of its own, but is still generic if its template is.
        let (def, depth) = (template.def.clone(), template.depth.min(1));
        let instance = Instance::new(def, template.generics.clone(), consts.clone(), template.origin, depth);
        self.check_reachable(vec![instance.clone()]);
        self.take_errors().map_err(|mut errors| errors.swap_remove(0))?;
        if template.specialised.lock().len() >= MAX_SPECIALISED {
            template.forget_specialisations();
            // The target of a recursive call stays, since a running caller may hold it only weakly.
            let is_spare = |other: &&Arc<Instance>| !other.consts.is_empty() && Arc::weak_count(other) == 0;
            let spare: Vec<_> = self.cache.all_instances().filter(is_spare).cloned().collect();
            spare.iter().for_each(|other| self.cache.forget_instance(other));
        }
        template.specialised.lock().insert(consts, instance.clone());
        Ok(instance)
    }
}
