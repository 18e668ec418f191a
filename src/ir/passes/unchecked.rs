//! Removes index checks, to measure what they cost.
//!
//! ```text
//! if i >= len { fault }; v1 = load m0[i]    →    v1 = load m0[i]
//! ```

use crate::ir::{Kernel, Report, SiteKind, retain_statements};

/// Afterwards nothing keeps the kernel's accesses in range.
pub fn remove_index_checks(raw: &mut Kernel) {
    let is_index = |report: &Report| matches!(raw.sites.sites[report.site.0 as usize].kind, SiteKind::Index { .. });
    retain_statements(&mut raw.body, &mut |statement| {
        !statement.as_check().is_some_and(|(_, report)| is_index(report))
    });
    crate::ir::verify::debug_verify(raw);
}
