//! The passes, each from a kernel to a better one.

mod halves;
mod jumps;
mod narrow;
mod preconditions;
mod promote;
mod short_rows;
mod simplify;
mod unchecked;
mod version;

pub use narrow::legalise;
pub use preconditions::{FIRST_FLAG, find_preconditions};
pub use promote::promote_locals;
pub use short_rows::{SHORT_ROW, remove_short_rows};
pub use simplify::{InputRule, SHORT_LOOP, simplify, simplify_again};
pub use unchecked::remove_index_checks;
pub use version::version_loops;
