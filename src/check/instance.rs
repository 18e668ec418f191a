//! Functions and kernels with their generic and `const` arguments filled in. Each is checked once.

use super::body::Checker;
use super::modules::Def;
use super::tree::Body;
use super::{Program, next_serial};
use crate::diagnostic::{Diagnostic, Result, Span};
use crate::types::Type;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::{Arc, OnceLock};

const MAX_GENERIC_DEPTH: usize = 128;
const MAX_GENERIC_INSTANCES: usize = 20_000;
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
    /// `None` inside if it has errors.
    body: OnceLock<Option<Arc<Body>>>,
    specialised: Mutex<FxHashMap<Vec<ConstArg>, Arc<Instance>>>,
}

pub(super) type InstanceKey = (u64, Vec<Type>, Vec<ConstArg>);

impl Instance {
    fn new(def: Arc<Def>, generics: Vec<Type>, consts: Vec<ConstArg>, origin: Span, depth: usize) -> Arc<Instance> {
        let (body, specialised) = Default::default();
        Arc::new(Instance { serial: next_serial(), def, generics, consts, origin, depth, body, specialised })
    }

    #[inline]
    pub fn body(&self) -> Result<&Arc<Body>> {
        self.body.get().and_then(Option::as_ref).ok_or_else(|| {
            Diagnostic::fault(format!(
                "`{}` cannot run: it has errors, or a constant in it needs its own result",
                self.def.name()
            ))
        })
    }

    /// A twin that has no body and is never given one.
    pub(super) fn never_checked(&self) -> Arc<Instance> {
        let twin = Instance::new(self.def.clone(), self.generics.clone(), vec![], self.origin, 0);
        twin.body.get_or_init(|| None);
        twin
    }

    /// What [`Program::specialise`] gave earlier for these values.
    pub fn specialised(&self, consts: &[ConstArg]) -> Option<Arc<Instance>> {
        self.specialised.lock().get(consts).cloned()
    }

    /// Says in `error` which use of a generic item it comes from.
    pub fn blame(&self, error: Diagnostic) -> Diagnostic {
        let name = self.def.name();
        if error.span.is_some_and(Span::in_library) {
            return error.at(self.origin).label("").note(format!("inside the library's `{name}`"));
        }
        let names = self.def.item.generics.iter().map(|generic| &generic.name.text);
        let given: Vec<String> = names.zip(&self.generics).map(|(name, ty)| format!("{name} = {ty}")).collect();
        if given.is_empty() {
            error
        } else {
            error.related(self.origin, format!("`{name}` is used here with {}", given.join(", ")))
        }
    }
}

impl Program {
    pub fn instance(
        &mut self,
        def: &Arc<Def>,
        generics: Vec<Type>,
        consts: Vec<ConstArg>,
        origin: Span,
        depth: usize,
    ) -> Arc<Instance> {
        let key = (def.serial, generics, consts);
        let entry = self.instances.entry(key).or_insert_with_key(|(_, generics, consts)| {
            let depth = if generics.is_empty() && consts.is_empty() { 0 } else { depth };
            Instance::new(def.clone(), generics.clone(), consts.clone(), origin, depth)
        });
        entry.clone()
    }

    /// Checks `roots` and all that they call.
    pub(super) fn check_reachable(&mut self, roots: impl IntoIterator<Item = Arc<Instance>>) {
        let mut pending: Vec<Arc<Instance>> = roots.into_iter().collect();
        pending.reverse();
        let mut seen = FxHashSet::default();
        while let Some(instance) = pending.pop() {
            if instance.def.native().is_some()
                || self.closed.contains(&instance.serial)
                || !seen.insert(instance.serial)
            {
                continue;
            }
            if instance.body.get().is_none() && self.in_progress.insert(instance.serial) {
                let body = self.check_instance(&instance).map(Arc::new);
                instance.body.get_or_init(|| body);
                self.in_progress.remove(&instance.serial);
                self.newly_checked.push(instance.clone());
            }
            if let Ok(body) = instance.body() {
                pending.extend(body.callees.iter().rev().map(|callee| callee.instance.clone()));
            }
        }
        if self.in_progress.is_empty() {
            self.closed.extend(seen);
        }
    }

    fn check_instance(&mut self, instance: &Arc<Instance>) -> Option<Body> {
        self.generic_instances += usize::from(instance.depth > 0);
        let limit = if instance.depth > MAX_GENERIC_DEPTH {
            format!("generic instances nest more than {MAX_GENERIC_DEPTH} deep")
        } else if self.generic_instances > MAX_GENERIC_INSTANCES {
            format!("there are more than {MAX_GENERIC_INSTANCES} generic instances")
        } else {
            let earlier = self.errors.len();
            let body = Checker::new(self, instance.def.module, instance.origin, instance.depth).function(instance);
            let own: Vec<Diagnostic> = self.errors.drain(earlier..).map(|error| instance.blame(error)).collect();
            self.errors.extend(own);
            return body;
        };
        self.errors.push(Diagnostic::refusal(instance.origin, limit));
        None
    }

    /// `def` with these generic arguments, checked along with all that it calls.
    pub fn checked(&mut self, def: &Arc<Def>, generics: Vec<Type>) -> Result<Arc<Instance>, Vec<Diagnostic>> {
        let instance = self.instance(def, generics, vec![], def.item.name.span, 1);
        self.check_reachable([instance.clone()]);
        self.newly_checked.clear();
        self.take_errors().map(|()| instance)
    }

    /// What [`Self::specialise`] gives or gave earlier, or its first error.
    pub fn specialised(&mut self, template: &Instance, consts: Vec<ConstArg>) -> Result<Arc<Instance>> {
        match template.specialised(&consts) {
            Some(known) => Ok(known),
            None => self.specialise(template, consts).map_err(|mut errors| errors.swap_remove(0)),
        }
    }

    /// Checks a dependent function or kernel for the values of its `const` parameters.
    pub fn specialise(&mut self, template: &Instance, consts: Vec<ConstArg>) -> Result<Arc<Instance>, Vec<Diagnostic>> {
        let instance =
            Instance::new(template.def.clone(), template.generics.clone(), consts.clone(), template.origin, 0);
        self.check_reachable([instance.clone()]);
        self.closed.remove(&instance.serial);
        self.newly_checked.clear();
        self.take_errors()?;
        let mut known = template.specialised.lock();
        if known.len() >= MAX_SPECIALISED {
            known.clear();
            self.instances.retain(|(_, _, consts), _| consts.is_empty());
            self.closed.clear();
        }
        known.insert(consts, instance.clone());
        Ok(instance)
    }
}
