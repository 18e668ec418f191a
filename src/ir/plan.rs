//! From a raw kernel to the optimised ones.
//!
//! A check is proved away if it can be; else made a precondition that the host tests at each launch; else moved out of
//! its loop; else left in place. Where a precondition fails, the check stays, and finds the exact fault if there is one.

use super::passes::{
    FIRST_FLAG, InputRule, find_preconditions, keep_going_after_faults, remove_short_rows, simplify, version_loops,
};
use super::{Kernel, Prologue, SpecialisationKey};
use crate::diagnostic::Result;
use std::sync::atomic::AtomicBool;

/// A kernel that is optimised for one specialisation key, with its preconditions still open.
pub struct Plan {
    kernel: Kernel,
    preconditions: Prologue,
    count: usize,
}

/// Optimises a raw kernel for any arguments at all, with no key and no preconditions.
pub fn optimise_unspecialised(raw: &Kernel, cancel: &AtomicBool) -> Result<Kernel> {
    version_loops(simplify(raw.clone(), &|_| None, true, cancel)?, false, cancel)
}

impl Plan {
    pub fn new(raw: &Kernel, key: &SpecialisationKey, for_gpu: bool, cancel: &AtomicBool) -> Result<Plan> {
        let mut raw = raw.clone();
        let rules = key.apply(&mut raw);
        let raw = if for_gpu { keep_going_after_faults(raw, cancel)? } else { raw };
        let simplified = simplify(raw, &|input| rules.get(&input).copied(), true, cancel)?;
        let (kernel, conditions) = find_preconditions(&simplified, for_gpu, cancel)?;
        Ok(Plan { preconditions: Prologue::new(&kernel.graph, &conditions), count: conditions.len(), kernel })
    }

    /// How many preconditions there are.
    #[cfg(feature = "cli")]
    pub fn preconditions(&self) -> usize {
        self.count
    }

    /// A bit for each precondition, set if it holds for these inputs.
    #[inline]
    pub fn holding(&self, inputs: &[u64]) -> u64 {
        let (mut mask, mut next) = (0, 0);
        self.preconditions.run(inputs, |holds| {
            mask |= holds << next;
            next += 1;
        });
        mask
    }

    /// The kernel for launches at which the preconditions in `mask` hold.
    pub fn optimise(&self, mask: u64, cancel: &AtomicBool) -> Result<Kernel> {
        let flag = |input: usize| input.checked_sub(FIRST_FLAG).map(|bit| InputRule::Is(mask >> bit & 1));
        let kernel = self.kernel.clone();
        let kernel = if self.count == 0 { kernel } else { simplify(kernel, &flag, false, cancel)? };
        remove_short_rows(version_loops(kernel, true, cancel)?, cancel)
    }
}
