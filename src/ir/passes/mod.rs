//! The passes, each from a kernel to a better one.

mod halves;
mod jumps;
mod merge_axes;
mod narrow;
mod preconditions;
mod promote;
mod simplify;
mod unchecked;
mod version;

pub use merge_axes::{SHORT_ROW, merge_axes};
pub use narrow::legalise;
pub use preconditions::{FIRST_FLAG, find_preconditions};
pub use promote::promote_locals;
pub use simplify::{InputRule, simplify, simplify_again};
pub use unchecked::remove_index_checks;
pub use version::version_loops;
