//! Removes index checks, to measure what they cost.

use crate::diagnostic::with_stack;
use crate::ir::{Kernel, Sites, Stmt};

fn remove(list: &mut Vec<Stmt>, sites: &Sites) {
    list.retain(|statement| {
        !statement.as_check().is_some_and(|(_, report)| sites.sites[report.site.0 as usize].is_index)
    });
    list.iter_mut().flat_map(Stmt::lists_mut).for_each(|inner| with_stack(|| remove(inner, sites)));
}

/// Afterwards nothing keeps the kernel's accesses in range.
pub fn remove_index_checks(raw: &mut Kernel) {
    remove(&mut raw.body, &raw.sites);
}
