//! Source text to a syntax tree.

pub mod ast;
mod lexer;

use crate::diagnostic::{Diagnostic, FileId, Result, Span};
use lalrpop_util::ParseError;
use lexer::{Flaw, LexError, Token};

lalrpop_util::lalrpop_mod!(#[allow(clippy::all)] #[rustfmt::skip] grammar, "/gk.rs");

pub const MAX_SOURCE_BYTES: usize = 16 << 20;

type Failure<'s> = ParseError<usize, Token<'s>, LexError>;

fn run(file: FileId, text: &str) -> Result<Vec<ast::Stmt>, Failure<'_>> {
    grammar::FileParser::new().parse(file, lexer::tokens(text))
}

pub fn parse(file: FileId, text: &str) -> Result<Vec<ast::Stmt>> {
    if text.len() > MAX_SOURCE_BYTES {
        let message = format!("this source is {} bytes long, and the limit is {MAX_SOURCE_BYTES}", text.len());
        return Err(Diagnostic::refusal(Span::new(file, 0, 0), message));
    }
    run(file, text).map_err(|failure| explain(file, text, failure))
}

/// Whether `text` is cut short: nothing in it is wrong yet, and it needs more.
pub fn is_incomplete(text: &str) -> bool {
    matches!(
        run(FileId::default(), text),
        Err(ParseError::UnrecognizedEof { .. } | ParseError::User { error: (Flaw::Unclosed(_), _) })
    )
}

/// What could have come next, in a few words.
fn expectation(expected: &[String]) -> String {
    let has = |token: &str| expected.iter().any(|name| name.trim_matches('"') == token);
    if has("let") {
        return "a statement".into();
    } else if has("true") {
        return "an expression".into();
    } else if has("name") {
        return if has("[") { "a type" } else { "a name" }.into();
    }
    let telling = [";", ",", ")", "]", "}", "{", "=", ":", "in", "for", "blocks", "threads", "..", "(", "[", "if"];
    let after_operand = has("+");
    let mut shown: Vec<String> = (telling.into_iter())
        .filter(|token| has(token) && !(after_operand && ["=", "(", "[", "if"].contains(token)))
        .map(|token| format!("`{token}`"))
        .collect();
    shown.extend(has(">").then(|| if after_operand { "an operator" } else { "`>`" }.into()));
    shown.extend(has("string").then(|| "a string".into()));
    match shown.split_last() {
        None => "something else".into(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
    }
}

fn explain(file: FileId, text: &str, failure: Failure<'_>) -> Diagnostic {
    let refuse = |start: usize, end: usize, message: String| Diagnostic::refusal(Span::new(file, start, end), message);
    match failure {
        ParseError::User { error: (flaw, at) } => refuse(
            at.start,
            at.end,
            match flaw {
                Flaw::StrayCharacter => format!("unexpected character {:?}", text.get(at.clone()).unwrap_or("")),
                Flaw::Unclosed(what) => format!("this {what} is never closed"),
                Flaw::Invalid(message) => message,
            },
        ),
        ParseError::UnrecognizedEof { location, expected } => {
            refuse(location, location, format!("expected {}, found the end of the text", expectation(&expected)))
        }
        ParseError::UnrecognizedToken { token: (start, token, end), expected } => {
            let (found, wanted) = (&text[start..end], expectation(&expected));
            let error = refuse(start, end, format!("expected {wanted}, found `{found}`"));
            let previous = text[..start].trim_end().len();
            let is_keyword = found.chars().all(|c| c.is_ascii_lowercase()) && !matches!(token, Token::Name(_));
            if wanted.contains("`;`") && text[previous..start].contains('\n') {
                error.help("is a `;` missing at the end of the statement before?")
            } else if token == Token::Reserved || is_keyword && wanted == "a name" {
                error.help(format!("`{found}` is a reserved word"))
            } else {
                error
            }
        }
        ParseError::ExtraToken { token: (at, ..) } | ParseError::InvalidToken { location: at } => {
            refuse(at, at, "unexpected text".into())
        }
    }
}
