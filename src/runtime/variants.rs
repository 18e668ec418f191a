//! The bounded cache of compiled kernels.
//!
//! A launch's key finds the raw kernel; its facts find a plan; the preconditions that hold find the code.

use super::{Arguments, Device, Runtime};
use crate::device::{Code, DeviceKind};
use crate::diagnostic::Result;
use crate::ir::{Facts, Kernel, Plan};
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MAX_KERNELS: usize = 1024;
/// The most plans of one kernel, and the most compiled forms of one plan.
const MAX_FORMS: usize = 64;

#[derive(Default)]
pub struct Cache(RwLock<FxHashMap<Box<[u64]>, Arc<Entry>>>);

struct Entry {
    raw: Kernel,
    /// The count of launches when it was last asked for.
    last_used: AtomicU64,
    forms: Mutex<Forms>,
}

#[derive(Default)]
struct Forms {
    /// For `debug`.
    unoptimised: Option<Arc<dyn Code>>,
    plans: Vec<(Facts, (Plan, Compiled))>,
}

/// Code, by the preconditions that it relies on.
type Compiled = Vec<(u64, Arc<dyn Code>)>;

/// The value for `key` in a short list, whose oldest entry gives way.
fn find_or_make<K: PartialEq, V>(list: &mut Vec<(K, V)>, key: K, make: impl FnOnce(&K) -> Result<V>) -> Result<&mut V> {
    if let Some(at) = list.iter().position(|(known, _)| *known == key) {
        return Ok(&mut list[at].1);
    }
    let value = make(&key)?;
    list.truncate(MAX_FORMS - 1);
    list.insert(0, (key, value));
    Ok(&mut list[0].1)
}

impl Cache {
    fn insert(&self, key: &[u64], raw: Kernel, now: u64) -> Arc<Entry> {
        let mut entries = self.0.write();
        if entries.len() >= MAX_KERNELS {
            let mut times: Vec<u64> = entries.values().map(|entry| entry.last_used.load(Relaxed)).collect();
            let (_, &mut oldest_quarter, _) = times.select_nth_unstable(MAX_KERNELS / 4);
            entries.retain(|_, entry| entry.last_used.load(Relaxed) > oldest_quarter);
        }
        let new = || Arc::new(Entry { raw, last_used: AtomicU64::new(now), forms: Mutex::default() });
        entries.entry(key.into()).or_insert_with(new).clone()
    }
}

impl Runtime {
    /// The code for these arguments, whose key names the device too. `lower` is called if the key is new.
    pub(super) fn variant(
        &self,
        device: &Device,
        arguments: &Arguments,
        lower: &mut dyn FnMut(&Arguments) -> Result<Kernel>,
    ) -> Result<Arc<dyn Code>> {
        let now = self.launches.load(Relaxed);
        let known = self.variants.0.read().get(&arguments.key[..]).cloned();
        let entry = match known {
            Some(entry) => entry,
            None => self.variants.insert(&arguments.key, lower(arguments)?, now),
        };
        entry.last_used.store(now, Relaxed);
        let compile = |kernel: &Kernel| {
            self.compiles.fetch_add(1, Relaxed);
            super::cuda_dump::dump(&entry.raw, &arguments.inputs, &arguments.buffers)?;
            device.backend.compile(kernel)
        };
        let mut forms = entry.forms.lock();
        if device.kind == DeviceKind::Debug {
            let code = forms.unoptimised.take().map_or_else(|| compile(&entry.raw), Ok)?;
            return Ok(forms.unoptimised.insert(code).clone());
        }
        let facts = Facts::of(&entry.raw, &arguments.inputs, &arguments.buffers);
        let (plan, compiled) =
            find_or_make(&mut forms.plans, facts, |facts| Ok((Plan::new(&entry.raw, facts)?, vec![])))?;
        find_or_make(compiled, plan.holding(&arguments.inputs), |holding| compile(&plan.optimised(*holding))).cloned()
    }
}
