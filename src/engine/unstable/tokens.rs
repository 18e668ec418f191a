//! The lexer's tokens, by the kinds that highlighting and completion tell apart.

use crate::syntax::LexError;
use crate::syntax::lexer::{KEYWORDS, Token, lex};
use crate::types::Scalar;
use std::ops::Range;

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

/// Everything in `text` but its white space. The text may be wrong or unfinished.
pub fn tokens(text: &str) -> impl Iterator<Item = (TokenKind, Range<usize>)> {
    lex(text).filter_map(|(token, range)| {
        let kind = match token {
            Ok(Token::Space) => return None,
            Ok(Token::Comment) | Err(LexError::UnclosedComment) => TokenKind::Comment,
            Ok(Token::Number(_)) | Err(LexError::BadNumber | LexError::NumberTooLarge) => TokenKind::Number,
            Ok(Token::Str(_)) | Err(LexError::BadEscape { is_closed: true, .. }) => TokenKind::Text,
            Err(LexError::UnclosedString | LexError::BadEscape { .. }) => TokenKind::OpenText,
            Ok(Token::Name(name)) if Scalar::from_name(name).is_some() => TokenKind::ScalarType,
            Ok(Token::Name(_) | Token::Reserved) => TokenKind::Name,
            _ if KEYWORDS.contains(&&text[range.clone()]) => TokenKind::Keyword,
            _ => TokenKind::Symbol,
        };
        Some((kind, range))
    })
}
