//! What the REPL's commands refuse.

use super::history::MAX_INPUTS;
use crate::diagnostic::{counted, errors};
use crate::types::Type;

errors! {
    pub enum ReplError: Refused {
        NoSuchName { name: String, similar: Option<String> } => ("no item or variable is named `{name}`").suggest(similar);
        NotDrawable { ty: Type } => ("only an array of numbers can be drawn, and this is `{ty}`");
        NotTwoVectors { count: usize } => ("`:show` draws one array, or two as `x, y`, and this gives {count}");
        NotCoordinates { name: &'static str, ty: Type } =>
            ("`:show x, y` takes two vectors of numbers, and `{name}` is `{ty}`");
        LengthsDiffer { x: usize, y: usize } =>
            ("`:show x, y` takes vectors of one length, and `x` has {} while `y` has {y}", counted(*x, "element"));
        TooMuchToSave => ("there is too much to save: the limit is {MAX_INPUTS} inputs");
    }
}
