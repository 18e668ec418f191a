//! The bounded cache of compiled kernels.
//!
//! A launch's specialisation key finds the raw kernel; its facts find a plan; the preconditions that hold find the code.

mod inspection;

#[cfg(feature = "cli")]
pub use inspection::LatestLaunch;

use super::{Arguments, Device, Runtime};
use crate::device::{Code, DeviceKind};
use crate::diagnostic::{FileId, Result, Span};
use crate::ir::{Kernel, Plan, SpecialisationKey};
use crate::lower::Operand;
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

const MAX_KERNELS: usize = 1024;
/// The most plans of one kernel, and the most variants of one plan.
const MAX_VARIANTS: usize = 64;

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
    variants: RwLock<Variants>,
}

#[derive(Default)]
struct Variants {
    /// The code for `debug`, which runs the raw kernel.
    unoptimised: Option<Arc<dyn Code>>,
    plans: Vec<(SpecialisationKey, (Plan, Compiled))>,
}

/// Code, by the preconditions that it relies on.
type Compiled = Vec<(u64, Arc<dyn Code>)>;

/// The value for `key` in a short list, which is kept in the order of use. A full list drops its last entry.
fn find_or_make<K: PartialEq, V>(list: &mut Vec<(K, V)>, key: K, make: impl FnOnce(&K) -> Result<V>) -> Result<&mut V> {
    if let Some(index) = list.iter().position(|(known, _)| *known == key) {
        if index > 0 {
            list[..=index].rotate_right(1);
        }
        return Ok(&mut list[0].1);
    }
    let value = make(&key)?;
    list.truncate(MAX_VARIANTS - 1);
    list.insert(0, (key, value));
    Ok(&mut list[0].1)
}

impl Entry {
    /// The code of its latest launch, if that serves these arguments too. It never waits for another thread.
    #[inline]
    fn latest_code(&self, arguments: &Arguments) -> Option<Arc<dyn Code>> {
        let variants = self.variants.try_read()?;
        let (facts, (plan, compiled)) = variants.plans.first()?;
        let (preconditions, code) = compiled.first()?;
        let serves = *facts == SpecialisationKey::of(&self.raw, &arguments.inputs, &arguments.buffers)
            && *preconditions == plan.holding(&arguments.inputs);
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
            || Arc::new(Entry { raw, operands, device, last_used: AtomicU64::new(now), variants: RwLock::default() });
        entries.entry(arguments.key[..].into()).or_insert_with(new).clone()
    }
}

/// Whether it holds a closure that is written in one of `files`.
fn has_closure_in(operand: &Operand, files: &FxHashSet<FileId>) -> bool {
    let Operand::Closure { body, captures, .. } = operand else { return false };
    files.contains(&body.span.file) || captures.iter().any(|capture| has_closure_in(capture, files))
}

impl Runtime {
    /// Frees the kernels that are written in these files, and those that take a closure which is.
    pub fn forget_kernels_in(&self, files: &FxHashSet<FileId>) {
        let is_there = |entry: &Entry| {
            entry.raw.sites.source.iter().any(|body| files.contains(&body.span.file))
                || entry.operands.iter().any(|operand| has_closure_in(operand, files))
        };
        let freed: Vec<_> = self.variants.entries.write().extract_if(|_, entry| is_there(entry)).collect();
        // Unloading code may wait for the GPU, so no lock is held then.
        drop(freed);
        self.variants.warned.lock().retain(|kernel| !files.contains(&kernel.file));
    }

    /// Finishes the code of a launch now, and counts that as time spent on compiling.
    pub(super) fn prepare(&self, code: &dyn Code, inputs: &[u64], cancel: &AtomicBool) -> Result<()> {
        self.variants.timed(|| code.prepare(inputs, cancel))
    }

    /// The code for these arguments, whose key names the device too. `lower` is called if the key is new.
    #[inline]
    pub(super) fn variant(
        &self,
        device: &Device,
        arguments: &Arguments,
        cancel: &AtomicBool,
        lower: &mut dyn FnMut(&Arguments) -> Result<Kernel>,
    ) -> Result<Arc<dyn Code>> {
        if let Some(entry) = self.variants.entries.read().get(&arguments.key[..])
            && let Some(code) = entry.latest_code(arguments)
        {
            entry.last_used.store(self.launches.load(Relaxed), Relaxed);
            return Ok(code);
        }
        self.find_or_compile(device, arguments, cancel, lower)
    }

    fn find_or_compile(
        &self,
        device: &Device,
        arguments: &Arguments,
        cancel: &AtomicBool,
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
            super::cuda_dump::dump(&entry.raw, &arguments.inputs, &arguments.buffers, cancel)?;
            device.backend.compile(kernel, cancel)
        };
        let mut variants = entry.variants.write();
        if device.kind == DeviceKind::Debug {
            let code = variants.unoptimised.take().map_or_else(|| self.variants.timed(|| compile(&entry.raw)), Ok)?;
            return Ok(variants.unoptimised.insert(code).clone());
        }
        let facts = SpecialisationKey::of(&entry.raw, &arguments.inputs, &arguments.buffers);
        let make_plan = |facts: &SpecialisationKey| {
            self.variants.timed(|| Ok((Plan::new(&entry.raw, facts, device.kind == DeviceKind::Cuda, cancel)?, vec![])))
        };
        let (plan, compiled) = find_or_make(&mut variants.plans, facts, make_plan)?;
        let make_code = |preconditions: &u64| self.variants.timed(|| compile(&plan.optimise(*preconditions, cancel)?));
        find_or_make(compiled, plan.holding(&arguments.inputs), make_code).cloned()
    }
}
