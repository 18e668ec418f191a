//! Source text to a syntax tree.

mod actions;
pub mod ast;
mod errors;
#[cfg(feature = "cli")]
pub mod format;
pub mod lexer;
mod recovery;
pub mod visit;

pub use errors::LexError;

use crate::diagnostic::{Diagnostic, FileId, OrBug, Result, Span, bug};
use errors::{Expected, SyntaxError};
use lalrpop_util::ParseError;
use lexer::{BadToken, Token};

lalrpop_util::lalrpop_mod!(#[allow(clippy::all)] #[rustfmt::skip] grammar, "/gk.rs");

pub const MAX_SOURCE_BYTES: usize = 16 << 20;

type Failure<'s> = ParseError<usize, Token<'s>, BadToken>;

fn run_parser(file: FileId, text: &str) -> Result<Vec<ast::Stmt>, Failure<'_>> {
    grammar::FileParser::new().parse(file, &mut Vec::new(), lexer::parser_input(text))
}

/// The items and statements that have `#[allow]`, in a text that parses.
pub fn allowed(file: FileId, text: &str) -> Vec<Span> {
    let mut spans = Vec::new();
    let parsed = grammar::FileParser::new().parse(file, &mut spans, lexer::parser_input(text));
    parsed.map(|_| spans).ok().or_bug("a checked text does not parse")
}

pub fn parse(file: FileId, text: &str) -> Result<Vec<ast::Stmt>> {
    if text.len() > MAX_SOURCE_BYTES {
        return Err(SyntaxError::TooLong { bytes: text.len() }.at(Span::new(file, 0, 0)));
    }
    run_parser(file, text).map_err(|failure| diagnose(file, text, failure))
}

/// The statements of a text, and all its errors. With any, the statements are as much as could be made of it.
pub fn parse_with_recovery(file: FileId, text: &str) -> (Vec<ast::Stmt>, Vec<Diagnostic>) {
    match parse(file, text) {
        Ok(statements) => (statements, vec![]),
        Err(error) if text.len() > MAX_SOURCE_BYTES => (vec![], vec![error]),
        Err(first) => {
            let (statements, errors) =
                recovery::recover(file, text, first.span.or_bug("a syntax error has no place").start as usize);
            (statements, if errors.is_empty() { vec![first] } else { errors })
        }
    }
}

pub fn is_syntax_error(error: &Diagnostic) -> bool {
    error.facts::<LexError>().next().is_some() || error.facts::<SyntaxError>().next().is_some()
}

/// Whether `source` is cut short: nothing in it is wrong yet, and it needs more lines.
pub fn is_incomplete(source: &str) -> bool {
    matches!(
        run_parser(FileId::default(), source),
        Err(ParseError::UnrecognizedEof { .. }
            | ParseError::User { error: (LexError::UnclosedComment | LexError::UnclosedString, _) })
    )
}

/// Sums up the grammar's terminals that could have come next.
fn summarise(terminals: &[String]) -> Expected {
    let has = |token: &str| terminals.iter().any(|name| name.trim_matches('"') == token);
    if has("let") {
        return Expected::Statement;
    } else if has("true") {
        return if has("!") { Expected::Expression } else { Expected::Pattern };
    } else if has("name") {
        return if has("[") { Expected::Type } else { Expected::Name };
    }
    let worth_naming =
        [";", ",", ")", "]", "}", "{", "=", "=>", ":", "in", "for", "blocks", "threads", "..", "(", "[", "if", ">"];
    let operator = has("+");
    // After an operand, these only continue the expression, which "an operator" covers.
    let is_covered = |token: &str| operator && ["=", "(", "[", "if", ">"].contains(&token);
    let tokens = worth_naming.into_iter().filter(|token| has(token) && !is_covered(token)).collect();
    Expected::OneOf { tokens, operator, string: has("string") }
}

/// What to write, if the token that was `found` is how Rust would go on from `before`.
fn in_place_of_rust(before: &str, found: &str) -> Option<&'static str> {
    let line = before.rsplit('\n').next()?.trim();
    Some(match found {
        "!" if line.ends_with("vec") => "a list is made by `Vec::new()`, or by `to_vec(array([1, 2]))`",
        _ if line == "trait" || found == "for" && line.starts_with("impl") => {
            "there are no traits: `+` calls a function `add`, and `*` one called `mul`"
        }
        _ if line.strip_suffix("step").is_some_and(|range| range.trim_end().ends_with("..")) => {
            "a range with a step needs its end, as in `a[..len(a) step 2]`"
        }
        "else" if line.starts_with("let ") && !line.contains("if ") => "there is no `let … else`: use `match`",
        _ => return None,
    })
}

fn diagnose(file: FileId, text: &str, failure: Failure<'_>) -> Diagnostic {
    match failure {
        ParseError::User { error: (error, range) } => error.at(Span::new(file, range.start, range.end)),
        ParseError::UnrecognizedEof { location, expected } => {
            SyntaxError::UnexpectedEnd { expected: summarise(&expected) }.at(Span::new(file, location, location))
        }
        ParseError::UnrecognizedToken { token: (start, token, end), expected } => {
            let (found, expected) = (&text[start..end], summarise(&expected));
            let starts_line = text[text[..start].trim_end().len()..start].contains('\n');
            let advice = match &expected {
                Expected::OneOf { tokens, .. } if starts_line && tokens.contains(&";") => {
                    Some(SyntaxError::MissingSemicolon)
                }
                _ if token == Token::Reserved
                    || matches!(expected, Expected::Name | Expected::Pattern) && lexer::KEYWORDS.contains(&found) =>
                {
                    Some(SyntaxError::ReservedWord { word: found.into() })
                }
                _ => in_place_of_rust(&text[..start], found).map(|instead| SyntaxError::OnlyInRust { instead }),
            };
            let error = SyntaxError::UnexpectedToken { expected, found: found.into() }.at(Span::new(file, start, end));
            error.with_all(advice)
        }
        ParseError::ExtraToken { .. } | ParseError::InvalidToken { .. } => {
            bug!("the parser gave an error that this grammar and lexer cannot give")
        }
    }
}
