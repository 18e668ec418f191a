//! An input in colour, with the bracket that matches the one at the cursor.

use super::commands;
use crate::unstable::{TokenKind, tokens};

const MATCHING: &str = "1;4;34";

fn style(kind: TokenKind) -> Option<&'static str> {
    match kind {
        TokenKind::Keyword => Some("35"),
        TokenKind::ScalarType => Some("36"),
        TokenKind::Number => Some("33"),
        TokenKind::Text | TokenKind::OpenText => Some("32"),
        TokenKind::Comment => Some("2"),
        TokenKind::Name | TokenKind::Symbol => None,
    }
}

/// The places of each pair of brackets, outside strings and comments.
pub fn bracket_pairs(text: &str) -> Vec<(usize, usize)> {
    let (mut open, mut pairs) = (Vec::new(), Vec::new());
    for (_, range) in tokens(text) {
        match &text[range.clone()] {
            "(" => open.push((range.start, ")")),
            "[" => open.push((range.start, "]")),
            "{" => open.push((range.start, "}")),
            other => pairs.extend(open.pop_if(|(_, close)| *close == other).map(|(start, _)| (start, range.start))),
        }
    }
    pairs
}

fn matching_bracket(text: &str, cursor: usize) -> Option<usize> {
    let both_ways: Vec<_> = bracket_pairs(text).into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).collect();
    let partner = |offset: usize| both_ways.iter().find(|(bracket, _)| *bracket == offset).map(|(_, other)| *other);
    partner(cursor).or_else(|| partner(cursor.checked_sub(1)?))
}

pub fn highlight(text: &str, cursor: Option<usize>) -> String {
    let matching = cursor.and_then(|cursor| matching_bracket(text, cursor));
    let command_end = commands::split(text).map_or(0, |(_, rest)| text.len() - rest.len());
    let (mut out, mut done) = (String::new(), 0);
    for (kind, range) in tokens(text) {
        let is_plain = range.start < command_end;
        if let Some(style) =
            if matching == Some(range.start) { Some(MATCHING) } else { style(kind).filter(|_| !is_plain) }
        {
            out.extend([&text[done..range.start], "\x1b[", style, "m", &text[range.clone()], "\x1b[0m"]);
            done = range.end;
        }
    }
    out + &text[done..]
}
