//! A program is text with marks around each part that the shrinker may drop or replace.

use std::ops::Range;

/// Ends the items, and each launch.
pub const INPUT_END: char = '¶';
/// Ends the name of an item, and stands for a number that sets it apart from those of earlier programs.
pub const SERIAL: char = '§';
/// Parts the items into the functions, the parameters, the space and the body.
pub const SECTION_END: char = '¤';

pub fn optional(text: &str) -> String {
    format!("‹{text}›")
}

pub fn typed(ty: &str, text: &str) -> String {
    format!("«{ty}¦{text}»")
}

pub fn unmarked(text: &str) -> String {
    let mut in_type = false;
    let is_text = |c: &char| {
        in_type = *c == '«' || in_type && *c != '¦';
        !in_type && !"‹›¦»".contains(*c)
    };
    text.chars().filter(is_text).collect()
}

pub struct Part<'t> {
    /// With its marks.
    pub range: Range<usize>,
    /// `None` if it is optional.
    pub ty: Option<&'t str>,
}

/// In the order of their starts.
pub fn parts(text: &str) -> Vec<Part<'_>> {
    let (mut parts, mut open) = (Vec::new(), Vec::new());
    for (at, c) in text.char_indices() {
        let after = at + c.len_utf8();
        if c == '‹' || c == '«' {
            open.push(parts.len());
            parts.push(Part { range: at..at, ty: text[after..].split('¦').next().filter(|_| c == '«') });
        } else if c == '›' || c == '»' {
            parts[open.pop().unwrap()].range.end = after;
        }
    }
    parts
}
