//! What the `debug` device finds.

use crate::diagnostic::{Span, errors};
use std::sync::Arc;

errors! {
    pub enum DebugError: Fault {
        Race { element: String, kernel: Arc<str>, earlier: Box<Racer>, later: Box<Racer> }
            => ("data race on {element} in the kernel `{kernel}`")
            .label(later.describe())
            .related(earlier.span, earlier.describe())
            .help("put a barrier between the two, or make both atomic");
    }
}

/// One of the two accesses of a race.
#[derive(Debug)]
pub struct Racer {
    pub thread: String,
    pub writes: bool,
    pub atomic: bool,
    pub span: Span,
}

impl Racer {
    fn describe(&self) -> String {
        let (verb, manner) =
            (if self.writes { "writes" } else { "reads" }, if self.atomic { " atomically" } else { "" });
        format!("{} {verb} it{manner}", self.thread)
    }
}
