//! Makes a failing program smaller for as long as it fails.

use super::generator::simplest;
use super::marks::{Part, parts, unmarked};

/// What may stand in place of the first of `parts`.
fn replacements(text: &str, parts: &[Part]) -> Vec<String> {
    let (own, mut end) = (&parts[0], 0);
    let inner = parts[1..].iter().take_while(|part| part.range.start < own.range.end).filter(|part| part.ty == own.ty);
    let outermost = inner.filter(|part| {
        let is_outermost = part.range.start >= end;
        end = end.max(part.range.end);
        is_outermost
    });
    let mut found: Vec<String> = outermost.map(|part| text[part.range.clone()].to_owned()).collect();
    match own.ty {
        None if found.is_empty() => vec![String::new()],
        None => vec![String::new(), found.concat()],
        Some(ty) => {
            found.splice(0..0, [simplest(ty, 0), simplest(ty, 1)]);
            found
        }
    }
}

pub fn shrink(mut text: String, mut fails: impl FnMut(&str) -> bool) -> String {
    loop {
        let before = text.clone();
        for expressions_too in [false, true] {
            let mut at = 0;
            while let parts = parts(&text)
                && let Some(part) = parts.get(at)
            {
                let choices =
                    if expressions_too || part.ty.is_none() { replacements(&text, &parts[at..]) } else { vec![] };
                let (head, tail) = (&text[..part.range.start], &text[part.range.end..]);
                let mut smaller = choices.iter().map(|choice| format!("{head}{choice}{tail}"));
                match smaller.find(|it| unmarked(it) != unmarked(&text) && fails(it)) {
                    Some(smaller) => text = smaller,
                    None => at += 1,
                }
            }
        }
        if text == before {
            return text;
        }
    }
}
