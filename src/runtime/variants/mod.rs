//! The bounded cache of compiled kernels.
//!
//! A launch's key finds the raw kernel; its facts find a plan; the preconditions that hold find the code.

mod inspection;

#[cfg(feature = "cli")]
pub use inspection::Launched;

use super::{Arguments, Device, Runtime};
use crate::device::{Code, DeviceKind};
use crate::diagnostic::{Result, Span};
use crate::ir::{Facts, Kernel, Plan};
use crate::lower::Operand;
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

const MAX_KERNELS: usize = 1024;
/// The most plans of one kernel, and the most compiled forms of one plan.
const MAX_FORMS: usize = 64;

#[derive(Default)]
pub struct Cache {
    entries: RwLock<FxHashMap<Box<[u64]>, Arc<Entry>>>,
    /// The kernels that a warning has named.
    warned: Mutex<FxHashSet<Span>>,
    nanoseconds_compiling: AtomicU64,
}

struct Entry {
    raw: Kernel,
    operands: Vec<Operand>,
    device: DeviceKind,
    /// The count of launches when it was last asked for.
    last_used: AtomicU64,
    forms: RwLock<Forms>,
}

#[derive(Default)]
struct Forms {
    /// For `debug`.
    unoptimised: Option<Arc<dyn Code>>,
    plans: Vec<(Facts, (Plan, Compiled))>,
}

/// Code, by the preconditions that it relies on.
type Compiled = Vec<(u64, Arc<dyn Code>)>;

/// The value for `key` in a short list, which is kept in the order of use. The last entry gives way.
fn find_or_make<K: PartialEq, V>(list: &mut Vec<(K, V)>, key: K, make: impl FnOnce(&K) -> Result<V>) -> Result<&mut V> {
    if let Some(at) = list.iter().position(|(known, _)| *known == key) {
        if at > 0 {
            list[..=at].rotate_right(1);
        }
        return Ok(&mut list[0].1);
    }
    let value = make(&key)?;
    list.truncate(MAX_FORMS - 1);
    list.insert(0, (key, value));
    Ok(&mut list[0].1)
}

impl Entry {
    /// The code of its latest launch, if that serves these arguments too. It never waits for another thread.
    #[inline]
    fn code_again(&self, arguments: &Arguments) -> Option<Arc<dyn Code>> {
        let forms = self.forms.try_read()?;
        let (facts, (plan, compiled)) = forms.plans.first()?;
        let (holding, code) = compiled.first()?;
        let serves = *facts == Facts::of(&self.raw, &arguments.inputs, &arguments.buffers)
            && *holding == plan.holding(&arguments.inputs);
        serves.then(|| code.clone())
    }
}

impl Cache {
    fn timed<T>(&self, compile: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let made = compile();
        self.nanoseconds_compiling.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        made
    }

    fn insert(&self, arguments: &Arguments, device: DeviceKind, raw: Kernel, now: u64) -> Arc<Entry> {
        let (operands, mut entries) = (arguments.operands(), self.entries.write());
        if entries.len() >= MAX_KERNELS {
            let mut times: Vec<u64> = entries.values().map(|entry| entry.last_used.load(Relaxed)).collect();
            let (_, &mut oldest_quarter, _) = times.select_nth_unstable(MAX_KERNELS / 4);
            entries.retain(|_, entry| entry.last_used.load(Relaxed) > oldest_quarter);
        }
        let new =
            || Arc::new(Entry { raw, operands, device, last_used: AtomicU64::new(now), forms: RwLock::default() });
        entries.entry(arguments.key[..].into()).or_insert_with(new).clone()
    }
}

impl Runtime {
    /// The code for these arguments, whose key names the device too. `lower` is called if the key is new.
    #[inline]
    pub(super) fn variant(
        &self,
        device: &Device,
        arguments: &Arguments,
        lower: &mut dyn FnMut(&Arguments) -> Result<Kernel>,
    ) -> Result<Arc<dyn Code>> {
        if let Some(entry) = self.variants.entries.read().get(&arguments.key[..])
            && let Some(code) = entry.code_again(arguments)
        {
            entry.last_used.store(self.launches.load(Relaxed), Relaxed);
            return Ok(code);
        }
        self.other_variant(device, arguments, lower)
    }

    fn other_variant(
        &self,
        device: &Device,
        arguments: &Arguments,
        lower: &mut dyn FnMut(&Arguments) -> Result<Kernel>,
    ) -> Result<Arc<dyn Code>> {
        let now = self.launches.load(Relaxed);
        let known = self.variants.entries.read().get(&arguments.key[..]).cloned();
        let entry = match known {
            Some(entry) => entry,
            None => {
                let mut raw = self.variants.timed(|| lower(arguments))?;
                if self.settings.unchecked && device.kind != DeviceKind::Debug {
                    crate::ir::remove_index_checks(&mut raw);
                }
                let entry = self.variants.insert(arguments, device.kind, raw, now);
                self.warn_of_recompiling(&entry);
                entry
            }
        };
        entry.last_used.store(now, Relaxed);
        let compile = |kernel: &Kernel| {
            self.compiles.fetch_add(1, Relaxed);
            super::cuda_dump::dump(&entry.raw, &arguments.inputs, &arguments.buffers)?;
            device.backend.compile(kernel)
        };
        let mut forms = entry.forms.write();
        if device.kind == DeviceKind::Debug {
            let code = forms.unoptimised.take().map_or_else(|| self.variants.timed(|| compile(&entry.raw)), Ok)?;
            return Ok(forms.unoptimised.insert(code).clone());
        }
        let facts = Facts::of(&entry.raw, &arguments.inputs, &arguments.buffers);
        let make_plan = |facts: &Facts| self.variants.timed(|| Ok((Plan::new(&entry.raw, facts)?, vec![])));
        let (plan, compiled) = find_or_make(&mut forms.plans, facts, make_plan)?;
        let make_code = |holding: &u64| self.variants.timed(|| compile(&plan.optimised(*holding)));
        find_or_make(compiled, plan.holding(&arguments.inputs), make_code).cloned()
    }
}
