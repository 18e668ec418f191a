//! Text to tokens.

use super::ast::Number;
use crate::types::Scalar;
use crate::types::arithmetic::Binary;
use logos::{FilterResult, Lexer, Logos};
use std::ops::Range;
use std::sync::Arc;

const MAX_OPEN_BRACKETS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Flaw {
    #[default]
    StrayCharacter,
    /// More input could mend it.
    Unclosed(&'static str),
    Invalid(String),
}

pub type LexError = (Flaw, Range<usize>);

/// Which operator a `>` starts. Each `>` is a token of its own, so that it can also close generics.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Starts {
    Greater,
    GreaterEqual,
    Shift,
    ShiftAssign,
}

#[rustfmt::skip]
#[derive(Logos, Clone, Debug, PartialEq)]
#[logos(error = Flaw)]
#[logos(skip r"\s+")]
#[logos(skip(r"//[^\n]*", allow_greedy = true))]
pub enum Token<'s> {
    #[regex(r"[\p{XID_Start}_]\p{XID_Continue}*")] Name(&'s str),
    #[regex("[0-9]", number)] Number((Number, Option<Scalar>)),
    #[token("\"", string)] Str(Arc<str>),
    #[token("/*", block_comment)] #[token("enum")] #[token("impl")] #[token("match")] #[token("pub")] Reserved,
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
    #[token(">", greater)] Greater(Starts),
    #[token("+=", |_| Binary::Add)] #[token("-=", |_| Binary::Sub)] #[token("*=", |_| Binary::Mul)]
    #[token("/=", |_| Binary::Div)] #[token("%=", |_| Binary::Rem)] #[token("&=", |_| Binary::And)]
    #[token("|=", |_| Binary::Or)] #[token("^=", |_| Binary::Xor)] #[token("<<=", |_| Binary::Shl)]
    Update(Binary),
    /// Never lexed: these name the modes of the grammar's expression macro.
    #[expect(dead_code)] AnyMode,
    #[expect(dead_code)] ConditionMode,
    #[expect(dead_code)] HeadMode,
}

fn greater<'s>(lexer: &mut Lexer<'s, Token<'s>>) -> Starts {
    match lexer.remainder().as_bytes() {
        [b'>', b'=', ..] => Starts::ShiftAssign,
        [b'>', ..] => Starts::Shift,
        [b'=', ..] => Starts::GreaterEqual,
        _ => Starts::Greater,
    }
}

fn block_comment<'s>(lexer: &mut Lexer<'s, Token<'s>>) -> FilterResult<(), Flaw> {
    let (mut depth, mut at) = (1usize, 0);
    while depth > 0 {
        match lexer.remainder().as_bytes().get(at..at + 2) {
            Some(b"/*") => (depth, at) = (depth + 1, at + 2),
            Some(b"*/") => (depth, at) = (depth - 1, at + 2),
            Some(_) => at += 1,
            None => return FilterResult::Error(Flaw::Unclosed("comment")),
        }
    }
    lexer.bump(at);
    FilterResult::Skip
}

fn string<'s>(lexer: &mut Lexer<'s, Token<'s>>) -> Result<Arc<str>, Flaw> {
    let rest = lexer.remainder();
    let mut chars = rest.chars();
    let mut text = String::new();
    let unclosed = Flaw::Unclosed("string");
    loop {
        match chars.next().ok_or(unclosed.clone())? {
            '"' => break,
            '\r' if chars.as_str().starts_with('\n') => {}
            '\\' if chars.as_str().starts_with(['\r', '\n']) => chars = chars.as_str().trim_start().chars(),
            '\\' => {
                let letter = chars.next().ok_or(unclosed.clone())?;
                let invalid =
                    || Flaw::Invalid(format!("`\\{letter}` is not a valid escape; write `\\\\` for a backslash"));
                text.push(escape(letter, &mut chars).ok_or_else(invalid)?);
            }
            other => text.push(other),
        }
    }
    lexer.bump(rest.len() - chars.as_str().len());
    Ok(text.into())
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

fn number<'s>(lexer: &mut Lexer<'s, Token<'s>>) -> Result<(Number, Option<Scalar>), Flaw> {
    let (before, text) = lexer.source().split_at(lexer.span().start);
    let run = |from: usize, radix: u32| {
        from + text[from..].find(|c: char| c != '_' && !c.is_digit(radix)).unwrap_or(text.len() - from)
    };
    let (radix, start) = match text.as_bytes() {
        [b'0', b'x', ..] => (16, 2),
        [b'0', b'o', ..] => (8, 2),
        [b'0', b'b', next, ..] if *next != b'f' => (2, 2),
        _ => (10, 0),
    };
    let whole = run(start, radix);
    let mut end = whole;
    // In `t.0.1` the digits are field numbers.
    let is_field = before.ends_with('.') && !before.ends_with("..");
    if radix == 10 && !is_field {
        let ends_number = |after: &str| after.starts_with(|c: char| c == '.' || c == '_' || c.is_alphabetic());
        if text[end..].strip_prefix('.').is_some_and(|after| !ends_number(after)) {
            end = run(end + 1, 10);
        }
        if let Some(after) = text[end..].strip_prefix(['e', 'E']) {
            let digits = after.strip_prefix(['+', '-']).unwrap_or(after);
            if digits.starts_with(|c: char| c.is_ascii_digit()) {
                end = run(text.len() - digits.len(), 10);
            }
        }
    }
    let suffix = &text[end..run(end, 36)];
    lexer.bump(end + suffix.len() - 1);
    let ty = Scalar::from_name(suffix).filter(|ty| ty.is_float() || ty.is_int() && end == whole);
    let digits = text[start..end].replace('_', "");
    if digits.is_empty() || !suffix.is_empty() && ty.is_none() {
        return Err(Flaw::Invalid("this is not a valid number".into()));
    }
    match u64::from_str_radix(&digits, radix) {
        Ok(value) if end == whole => Ok((Number::Int(value), ty)),
        _ if end > whole || radix == 10 && ty.is_some_and(Scalar::is_float) => Ok((Number::Float(digits.into()), ty)),
        _ => Err(Flaw::Invalid("this number does not fit any integer type".into())),
    }
}

pub fn tokens(text: &str) -> impl Iterator<Item = Result<(usize, Token<'_>, usize), LexError>> {
    let mut lexer = Token::lexer(text);
    if text.starts_with("#!") {
        lexer.bump(text.find('\n').unwrap_or(text.len()));
    }
    let mut open = 0usize;
    lexer.spanned().map(move |(token, at)| {
        let token = token.map_err(|flaw| (flaw, at.clone()))?;
        match token {
            Token::OpenParen | Token::OpenSquare | Token::OpenBrace => open += 1,
            Token::CloseParen | Token::CloseSquare | Token::CloseBrace => open = open.saturating_sub(1),
            _ => {}
        }
        if open > MAX_OPEN_BRACKETS {
            return Err((Flaw::Invalid(format!("brackets nest more than {MAX_OPEN_BRACKETS} deep")), at));
        }
        Ok((at.start, token, at.end))
    })
}
