//! What the REPL's commands refuse.

use super::history::MAX_INPUTS;
use crate::diagnostic::errors;
use crate::types::Type;

errors! {
    pub enum ReplError: Refused {
        NoSuchName { name: String, similar: Option<String> } => ("no item or variable is named `{name}`").suggest(similar);
        NotDrawable { ty: Type } => ("only an array of numbers can be drawn, and this is `{ty}`");
        TooMuchToSave => ("there is too much to save: the limit is {MAX_INPUTS} inputs");
    }
}
