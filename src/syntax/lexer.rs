//! Text to tokens. The lexer is lossless: each byte of the text is in one token, be that space, a comment or an error.

use super::LexError;
use super::ast::Number;
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use logos::{Lexer, Logos};
use std::ops::Range;
use std::sync::Arc;

pub(super) const MAX_OPEN_BRACKETS: usize = 256;

/// The words that have a meaning, in some places or in all. Those that are only reserved are not among them.
pub const KEYWORDS: [&str; 30] = [
    "as", "blocks", "break", "const", "continue", "else", "enum", "false", "fn", "for", "if", "impl", "in", "kernel",
    "let", "loop", "match", "mut", "on", "param", "return", "shared", "step", "struct", "test", "threads", "true",
    "type", "use", "while",
];

pub(super) type BadToken = (LexError, Range<usize>);

/// Which operator a `>` starts. Each `>` is a token of its own, so that it can also close generics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AngleStarts {
    Greater,
    GreaterEqual,
    Shift,
    ShiftAssign,
}

#[rustfmt::skip]
#[derive(Logos, Clone, Debug, PartialEq)]
#[logos(error(LexError, callback = |lexer| LexError::StrayCharacter { text: lexer.slice().into() }))]
pub enum Token<'s> {
    #[regex(r"\s+")] Space,
    #[regex(r"//[^\n]*", allow_greedy = true)] #[token("/*", block_comment)] Comment,
    #[regex(r"[\p{XID_Start}_]\p{XID_Continue}*")] Name(&'s str),
    #[regex("[0-9]", number)] Number((Number, Option<Scalar>)),
    #[token("\"", string)] Str(Arc<str>),
    #[token("pub")] Reserved,
    #[token("enum")] Enum, #[token("impl")] Impl, #[token("match")] Match, #[token("=>")] FatArrow,
    #[token("as")] As, #[token("break")] Break, #[token("const")] Const, #[token("continue")] Continue,
    #[token("else")] Else, #[token("false")] False, #[token("fn")] Fn, #[token("for")] For, #[token("if")] If,
    #[token("in")] In, #[token("kernel")] Kernel, #[token("let")] Let, #[token("loop")] Loop, #[token("mut")] Mut,
    #[token("on")] On, #[token("return")] Return, #[token("shared")] Shared, #[token("struct")] Struct,
    #[token("true")] True, #[token("type")] Type, #[token("use")] Use, #[token("while")] While,
    #[token("blocks")] Blocks, #[token("threads")] Threads, #[token("step")] Step, #[token("param")] Param,
    #[token("test")] Test,
    #[token("(")] OpenParen, #[token(")")] CloseParen, #[token("[")] OpenSquare, #[token("]")] CloseSquare,
    #[token("{")] OpenBrace, #[token("}")] CloseBrace, #[token(",")] Comma, #[token(";")] Semicolon,
    #[token(":")] Colon, #[token("::")] Colons, #[token(".")] Dot, #[token("..")] Dots, #[token("..=")] DotsEqual,
    #[token("->")] Arrow, #[token("#")] Hash, #[token("=")] Equal, #[token("==")] EqualEqual,
    #[token("!=")] NotEqual, #[token("<")] Less, #[token("<=")] LessEqual, #[token("<<")] ShiftLeft,
    #[token("+")] Plus, #[token("-")] Minus, #[token("*")] Star, #[token("/")] Slash, #[token("%")] Percent,
    #[token("&")] And, #[token("&&")] AndAnd, #[token("|")] Bar, #[token("||")] BarBar, #[token("^")] Caret,
    #[token("!")] Bang,
    #[token(">", greater)] Greater(AngleStarts),
    #[token("+=", |_| Binary::Add)] #[token("-=", |_| Binary::Sub)] #[token("*=", |_| Binary::Mul)]
    #[token("/=", |_| Binary::Div)] #[token("%=", |_| Binary::Rem)] #[token("&=", |_| Binary::And)]
    #[token("|=", |_| Binary::Or)] #[token("^=", |_| Binary::Xor)] #[token("<<=", |_| Binary::Shl)]
    Update(Binary),
    /// Never lexed: these name the modes of the grammar's expression macro.
    #[expect(dead_code)] AnyMode,
    #[expect(dead_code)] ConditionMode,
    #[expect(dead_code)] HeadMode,
}

impl Token<'_> {
    /// The token that closes it, if it is an opening bracket.
    pub fn closer(&self) -> Option<Token<'static>> {
        match self {
            Token::OpenParen => Some(Token::CloseParen),
            Token::OpenSquare => Some(Token::CloseSquare),
            Token::OpenBrace => Some(Token::CloseBrace),
            _ => None,
        }
    }

    pub fn is_closer(&self) -> bool {
        matches!(self, Token::CloseParen | Token::CloseSquare | Token::CloseBrace)
    }
}

fn greater<'s>(lexer: &mut Lexer<'s, Token<'s>>) -> AngleStarts {
    match lexer.remainder().as_bytes() {
        [b'>', b'=', ..] => AngleStarts::ShiftAssign,
        [b'>', ..] => AngleStarts::Shift,
        [b'=', ..] => AngleStarts::GreaterEqual,
        _ => AngleStarts::Greater,
    }
}

fn block_comment<'s>(lexer: &mut Lexer<'s, Token<'s>>) -> Result<(), LexError> {
    let rest = lexer.remainder().as_bytes();
    let (mut depth, mut len) = (1usize, 0);
    while depth > 0 && len < rest.len() {
        (depth, len) = match rest[len..] {
            [b'/', b'*', ..] => (depth + 1, len + 2),
            [b'*', b'/', ..] => (depth - 1, len + 2),
            _ => (depth, len + 1),
        };
    }
    lexer.bump(len);
    if depth == 0 { Ok(()) } else { Err(LexError::UnclosedComment) }
}

fn string<'s>(lexer: &mut Lexer<'s, Token<'s>>) -> Result<Arc<str>, LexError> {
    let rest = lexer.remainder();
    let mut is_escaped = false;
    let end = rest.find(|c| {
        let closes = c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        closes
    });
    lexer.bump(end.map_or(rest.len(), |end| end + 1));
    let (mut chars, mut text) = (rest[..end.unwrap_or(rest.len())].chars(), String::new());
    while let Some(next) = chars.next() {
        match next {
            '\r' if chars.as_str().starts_with('\n') => {}
            '\\' if chars.as_str().starts_with(['\r', '\n']) => chars = chars.as_str().trim_start().chars(),
            '\\' => {
                let letter = chars.next().ok_or(LexError::UnclosedString)?;
                text.push(escape(letter, &mut chars).ok_or(LexError::BadEscape { letter, is_closed: end.is_some() })?);
            }
            other => text.push(other),
        }
    }
    end.map(|_| text.into()).ok_or(LexError::UnclosedString)
}

fn escape(letter: char, chars: &mut std::str::Chars<'_>) -> Option<char> {
    let (digits, after) = match letter {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        '0' => return Some('\0'),
        '\\' | '"' | '\'' => return Some(letter),
        'x' => chars.as_str().split_at_checked(2)?,
        'u' => chars.as_str().strip_prefix('{')?.split_once('}')?,
        _ => return None,
    };
    *chars = after.chars();
    char::from_u32(u32::from_str_radix(digits, 16).ok()?).filter(|c| letter == 'u' || c.is_ascii())
}

fn number<'s>(lexer: &mut Lexer<'s, Token<'s>>) -> Result<(Number, Option<Scalar>), LexError> {
    let (before, text) = lexer.source().split_at(lexer.span().start);
    let digits_end = |from: usize, radix: u32| {
        from + text[from..].find(|c: char| c != '_' && !c.is_digit(radix)).unwrap_or(text.len() - from)
    };
    let (radix, start) = match text.as_bytes() {
        [b'0', b'x', ..] => (16, 2),
        [b'0', b'o', ..] => (8, 2),
        [b'0', b'b', next, ..] if *next != b'f' => (2, 2),
        _ => (10, 0),
    };
    let whole = digits_end(start, radix);
    let mut end = whole;
    // In `t.0.1` the digits are field numbers.
    let is_field = before.ends_with('.') && !before.ends_with("..");
    if radix == 10 && !is_field {
        let ends_number = |after: &str| after.starts_with(|c: char| c == '.' || c == '_' || c.is_alphabetic());
        if text[end..].strip_prefix('.').is_some_and(|after| !ends_number(after)) {
            end = digits_end(end + 1, 10);
        }
        if let Some(after) = text[end..].strip_prefix(['e', 'E']) {
            let digits = after.strip_prefix(['+', '-']).unwrap_or(after);
            if digits.starts_with(|c: char| c.is_ascii_digit()) {
                end = digits_end(text.len() - digits.len(), 10);
            }
        }
    }
    let suffix = &text[end..digits_end(end, 36)];
    lexer.bump(end + suffix.len() - 1);
    let ty = Scalar::from_name(suffix).filter(|ty| ty.is_float() || ty.is_int() && end == whole);
    let digits = text[start..end].replace('_', "");
    if digits.is_empty() || !suffix.is_empty() && ty.is_none() {
        return Err(LexError::BadNumber);
    }
    match u64::from_str_radix(&digits, radix) {
        Ok(value) if end == whole => Ok((Number::Int(value), ty)),
        _ if end > whole || radix == 10 && ty.is_some_and(Scalar::is_float) => Ok((Number::Float(digits.into()), ty)),
        _ => Err(LexError::NumberTooLarge),
    }
}

/// Every token of `text`, with its place. After an error it goes on with what follows the bad token.
pub fn lex(text: &str) -> impl Iterator<Item = (Result<Token<'_>, LexError>, Range<usize>)> {
    let shebang = text.starts_with("#!").then(|| text.find('\n').unwrap_or(text.len()));
    let mut lexer = Token::lexer(text);
    shebang.inspect(|len| lexer.bump(*len));
    shebang.map(|len| (Ok(Token::Comment), 0..len)).into_iter().chain(lexer.spanned())
}

/// The tokens that the grammar sees, as lalrpop takes them.
pub(super) fn parser_input(text: &str) -> impl Iterator<Item = Result<(usize, Token<'_>, usize), BadToken>> {
    let mut open = 0usize;
    lex(text).filter(|(token, _)| !matches!(token, Ok(Token::Space | Token::Comment))).map(move |(token, range)| {
        match &token {
            Ok(token) if token.closer().is_some() => open += 1,
            Ok(token) if token.is_closer() => open = open.saturating_sub(1),
            _ => {}
        }
        let token = if open > MAX_OPEN_BRACKETS { Err(LexError::BracketsTooDeep) } else { token };
        token.map(|token| (range.start, token, range.end)).map_err(|error| (error, range))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tokens_of_any_prefix_make_up_the_text() {
        let text = "#!gk\nlet é = 0x1g + 1.5e3f32; /* a /* b */ */ $ ✓ \"a\\q\\\"é\\u{\" // c\r\n t.0.1 >>= 99999999999999999999";
        for prefix in (0..=text.len()).filter_map(|len| text.get(..len)) {
            assert_eq!(lex(prefix).map(|(_, range)| &prefix[range]).collect::<String>(), prefix);
        }
        let comments: Vec<_> =
            lex(text).filter(|(token, _)| *token == Ok(Token::Comment)).map(|it| &text[it.1]).collect();
        assert_eq!(comments, ["#!gk", "/* a /* b */ */", "// c\r"]);
        assert_eq!(lex(text).filter(|(token, _)| token.is_err()).count(), 5);
    }

    #[test]
    fn no_keyword_is_a_name() {
        assert!(KEYWORDS.iter().flat_map(|word| lex(word)).all(|(token, _)| !matches!(token, Ok(Token::Name(_)))));
    }
}
