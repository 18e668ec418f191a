//! From a raw kernel to the optimised ones.
//!
//! A check is proved away if it can be; else made a precondition that the host tests at each launch; else moved out of
//! its loop; else left in place. Where a precondition fails, the check stays, and finds the exact fault if there is one.

use super::passes::{
    FIRST_FLAG, InputRule, find_preconditions, remove_short_rows, simplify, simplify_again, version_loops,
};
use super::{Facts, Kernel, Prologue};
use crate::diagnostic::Result;

/// A kernel optimised for some [`Facts`], but for its preconditions.
pub struct Plan {
    kernel: Kernel,
    preconditions: Prologue,
    count: usize,
}

impl Plan {
    pub fn new(raw: &Kernel, facts: &Facts) -> Result<Plan> {
        let mut raw = raw.clone();
        let rules = facts.apply(&mut raw);
        let (kernel, conditions) = find_preconditions(&simplify(&raw, &|input| rules.get(&input).copied())?);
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
    pub fn optimised(&self, mask: u64) -> Kernel {
        let flag = |input: usize| input.checked_sub(FIRST_FLAG).map(|bit| InputRule::Is(mask >> bit & 1));
        let kernel = if self.count == 0 { self.kernel.clone() } else { simplify_again(&self.kernel, &flag) };
        remove_short_rows(version_loops(kernel))
    }
}
