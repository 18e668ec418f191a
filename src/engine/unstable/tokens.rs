//! A rough scanner for text that is being typed. Unlike the lexer it keeps comments, and refuses nothing.

use crate::types::Scalar;
use std::ops::Range;

pub const KEYWORDS: [&str; 27] = [
    "as", "blocks", "break", "const", "continue", "else", "false", "fn", "for", "if", "in", "kernel", "let", "loop",
    "mut", "on", "param", "return", "shared", "step", "struct", "test", "threads", "true", "type", "use", "while",
];

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum TokenKind {
    Name,
    Keyword,
    ScalarType,
    Number,
    Text,
    /// A string that runs to the end.
    OpenText,
    Comment,
    Symbol,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: TokenKind,
    pub range: Range<usize>,
}

fn word_len(text: &str) -> usize {
    text.find(|c| !unicode_ident::is_xid_continue(c)).unwrap_or(text.len())
}

fn number_len(text: &str) -> usize {
    let whole = word_len(text);
    let fraction = text[whole..].strip_prefix('.').filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    whole + fraction.map_or(0, |rest| 1 + word_len(rest))
}

fn comment_len(text: &str) -> usize {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match text.as_bytes().get(at..at + 2) {
            Some(b"/*") => (depth + 1, at + 2),
            Some(b"*/") => (depth - 1, at + 2),
            Some(_) => (depth, at + 1),
            None => return text.len(),
        };
    }
    at
}

fn string(text: &str) -> (TokenKind, usize) {
    let mut at = 1;
    loop {
        match text.as_bytes().get(at) {
            Some(b'"') => return (TokenKind::Text, at + 1),
            Some(b'\\') => at += 2,
            Some(_) => at += 1,
            None => return (TokenKind::OpenText, text.len()),
        }
    }
}

fn first_token(text: &str, first: char) -> (TokenKind, usize) {
    match first {
        '/' if text.starts_with("//") => (TokenKind::Comment, text.find('\n').unwrap_or(text.len())),
        '/' if text.starts_with("/*") => (TokenKind::Comment, comment_len(text)),
        '"' => string(text),
        '0'..='9' => (TokenKind::Number, number_len(text)),
        _ if unicode_ident::is_xid_continue(first) => match &text[..word_len(text)] {
            word if KEYWORDS.contains(&word) => (TokenKind::Keyword, word.len()),
            word if Scalar::from_name(word).is_some() => (TokenKind::ScalarType, word.len()),
            word => (TokenKind::Name, word.len()),
        },
        _ => (TokenKind::Symbol, first.len_utf8()),
    }
}

/// Everything in `text` but its white space.
pub fn tokens(text: &str) -> impl Iterator<Item = Token> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let (start, (kind, len)) = (text.len() - rest.len(), first_token(rest, rest.chars().next()?));
        rest = &rest[len..];
        Some(Token { kind, range: start..start + len })
    })
}
