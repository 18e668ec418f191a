//! The errors that any stage can give.

use super::errors;
use std::panic::Location;

errors! {
    pub enum InternalError: Internal {
        Bug { found: String, place: Option<&'static Location<'static>> } => ("internal error: {found}")
            .note("this is a bug in gk, not in your program; please report it, with the program")
            .with(place, |wording, place| wording.note(format!("gk found it at {place}")));
    }
}

errors! {
    pub enum Cancellation: Cancelled {
        Interrupted => ("interrupted");
    }
}

errors! {
    pub enum Exit: Exited {
        Status { status: u8 } => ("the script has called `exit({status})`");
    }
}
