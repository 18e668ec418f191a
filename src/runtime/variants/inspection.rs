//! What the cache can tell a person about their kernels.

use super::{Entry, Runtime};
use crate::check::tree::Body;
use crate::device::{Code, DeviceKind};
use crate::diagnostic::Span;
use crate::ir::SpecialisationKey;
use crate::lower::Operand;
use crate::runtime::errors::RuntimeWarning;
use rustc_hash::{FxHashSet, FxHasher};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A kernel that is compiled for this many values of one `const` parameter gets a warning.
const MANY_VALUES: usize = 32;

/// The variant that a kernel's latest launch used.
pub struct LatestLaunch {
    pub body: Arc<Body>,
    pub operands: Vec<Operand>,
    pub device: DeviceKind,
    /// Its specialisation key, the preconditions that held, and its code. `debug` has none.
    pub variant: Option<(SpecialisationKey, u64, Arc<dyn Code>)>,
    /// How many compiled variants of the kernel the cache holds.
    pub variants: usize,
}

impl Entry {
    fn kernel(&self) -> Option<&Arc<Body>> {
        self.raw.sites.source.as_ref().filter(|body| body.header.space.is_some())
    }
}

fn hash_constants(operand: &Operand, hasher: &mut FxHasher) {
    match operand {
        Operand::Constant(bytes) => bytes.hash(hasher),
        Operand::ConstantView(numbers) => numbers.hash(hasher),
        Operand::Turned(_, view) => hash_constants(view, hasher),
        Operand::Bundle(parts) => parts.iter().for_each(|part| hash_constants(part, hasher)),
        Operand::Scalars
        | Operand::Buffer
        | Operand::View
        | Operand::Shared
        | Operand::Target
        | Operand::AnyFunction
        | Operand::Text(_)
        | Operand::Closure { .. } => {}
    }
}

fn distinct_values(entries: &[Arc<Entry>], param: usize) -> usize {
    let fingerprint = |operand| {
        let mut hasher = FxHasher::default();
        hash_constants(operand, &mut hasher);
        hasher.finish()
    };
    entries.iter().filter_map(|entry| entry.operands.get(param)).map(fingerprint).collect::<FxHashSet<_>>().len()
}

impl Runtime {
    /// The entries of the kernel whose source overlaps `place`.
    fn entries_at(&self, place: Span) -> Vec<Arc<Entry>> {
        let is_there = |span: Span| span.file == place.file && span.start < place.end && place.start < span.end;
        let entries = self.variants.entries.read();
        entries.values().filter(|entry| entry.kernel().is_some_and(|body| is_there(body.span))).cloned().collect()
    }

    pub(super) fn warn_of_recompiling(&self, new: &Entry) {
        let Some(body) = new.kernel().filter(|body| !body.span.in_library()) else { return };
        if self.variants.warned.lock().contains(&body.span) {
            return;
        }
        let entries = self.entries_at(body.span);
        let mut params = body.header.params.iter().enumerate();
        let Some((_, param)) = params.find(|(index, _)| distinct_values(&entries, *index) >= MANY_VALUES) else {
            return;
        };
        if self.variants.warned.lock().insert(body.span) {
            let (kernel, param) = (body.name.to_string(), body.local(param.local).name.to_string());
            self.warn(RuntimeWarning::ManyVariants { kernel, param, count: MANY_VALUES }.into());
        }
    }

    /// The latest launch of the kernel that is written at `place`, if the cache still has it.
    pub fn latest_launch(&self, place: Span) -> Option<LatestLaunch> {
        let entries = self.entries_at(place);
        let count = |entry: &Arc<Entry>| {
            let cached = entry.variants.read();
            cached.plans.iter().map(|(_, (_, compiled))| compiled.len()).sum::<usize>()
                + usize::from(cached.unoptimised.is_some())
        };
        let variants = entries.iter().map(count).sum();
        let latest = entries.iter().max_by_key(|entry| entry.last_used.load(Relaxed))?;
        let variant = latest.variants.read().plans.first().and_then(|(facts, (_, compiled))| {
            compiled.first().map(|(preconditions, code)| (facts.clone(), *preconditions, code.clone()))
        });
        let (body, operands) = (latest.kernel()?.clone(), latest.operands.clone());
        Some(LatestLaunch { body, operands, device: latest.device, variant, variants })
    }

    /// The name of the latest kernel, if it went to a GPU after the first `launches` launches.
    pub fn latest_gpu_kernel(&self, launches: u64) -> Option<Arc<str>> {
        let entries = self.variants.entries.read();
        let recent = entries.values().filter(|entry| entry.last_used.load(Relaxed) >= launches);
        let latest = recent.max_by_key(|entry| entry.last_used.load(Relaxed))?;
        (latest.device == DeviceKind::Cuda).then(|| latest.raw.sites.name.clone())
    }

    /// All the time spent on turning kernels into code.
    pub fn time_compiling(&self) -> Duration {
        Duration::from_nanos(self.variants.nanoseconds_compiling.load(Relaxed))
    }
}
