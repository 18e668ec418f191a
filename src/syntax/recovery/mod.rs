//! Goes on after a syntax error, so that later ones are found too and an editor has a tree to work with.
//!
//! ```text
//! before:  let y = f(x, , 2) + 1; print(y);
//! after:   let y = f(x, );        print(y);
//! ```
//!
//! It is panic mode, on tokens. The rest of the broken statement is skipped. What was read of it is completed with
//! tokens that the parser expects, with `_` for any name, so that it still declares what it did. The grammar has no
//! rules for errors, and a text that parses never comes here.

mod brackets;

use super::errors::SyntaxError;
use super::lexer::Token;
use super::{Failure, LexError, ast, diagnose, grammar};
use crate::diagnostic::{Diagnostic, FileId, OrBug, Span};
use brackets::{Lexeme, Unclosed};
use lalrpop_util::ParseError;
use std::cell::Cell;

/// The text after so many errors is left out.
const MAX_REPAIRS: usize = 100;
/// Each repair reads its item again, so the work is limited to so many passes over the text, and so many tokens more.
const MAX_PASSES: usize = 8;
const SPARE_TOKENS: usize = 1 << 20;
/// What a repair costs besides the tokens that it reads.
const TOKENS_PER_PARSE: usize = 64;
/// The most tokens that are supplied to complete a statement, and the most of its own that are given up to that end.
const MAX_SUPPLIED: usize = 32;
const MAX_GIVEN_UP: usize = 3;

/// What may complete a statement, the most final first.
const SUPPLIES: [(&str, Token<'static>); 12] = [
    (")", Token::CloseParen),
    ("]", Token::CloseSquare),
    ("}", Token::CloseBrace),
    (";", Token::Semicolon),
    (">", Token::Greater(super::lexer::AngleStarts::Greater)),
    ("name", Token::Name("_")),
    ("for", Token::For),
    ("in", Token::In),
    ("=>", Token::FatArrow),
    ("{", Token::OpenBrace),
    ("=", Token::Equal),
    ("(", Token::OpenParen),
];

struct Recovery<'s, 'w> {
    file: FileId,
    text: &'s str,
    lexemes: Vec<Lexeme<'s>>,
    unclosed: Vec<Unclosed>,
    /// The tokens before this one are whole statements that parse.
    done: usize,
    /// An error before this place may come from an earlier one, and is not reported.
    quiet_until: usize,
    errors: Vec<Diagnostic>,
    /// How many more tokens may be parsed.
    work_left: &'w Cell<usize>,
}

fn has(expected: &[String], terminal: &str) -> bool {
    expected.iter().any(|name| name.trim_matches('"') == terminal)
}

impl<'s> Recovery<'s, '_> {
    fn parse<'l>(&self, lexemes: impl IntoIterator<Item = &'l Lexeme<'s>>) -> Result<Vec<ast::Stmt>, Failure<'s>>
    where
        's: 'l,
    {
        let spend = |tokens| self.work_left.set(self.work_left.get().saturating_sub(tokens));
        spend(TOKENS_PER_PARSE);
        let input = lexemes.into_iter().inspect(|_| spend(1)).map(Lexeme::for_parser);
        grammar::FileParser::new().parse(self.file, &mut Vec::new(), input)
    }

    /// The terminals that may follow these tokens. `None` if they are wrong already.
    fn expected_after(&self, lexemes: &[Lexeme<'s>]) -> Option<Vec<String>> {
        // No rule takes this token.
        let end = Lexeme::supplied(Token::Reserved, self.text.len());
        match self.parse(lexemes.iter().chain([&end])) {
            Err(ParseError::UnrecognizedToken { token: (start, Token::Reserved, end), expected }) if start == end => {
                Some(expected)
            }
            _ => None,
        }
    }

    /// The index of the token that the parser has failed at.
    fn place_of(&self, failure: &Failure) -> usize {
        let (start, end) = match failure {
            ParseError::UnrecognizedToken { token: (start, _, end), .. } => (*start, *end),
            ParseError::User { error: (_, range) } => (range.start, range.start + 1),
            _ => return self.lexemes.len(),
        };
        let before =
            |lexeme: &Lexeme| lexeme.start < start || lexeme.start == start && lexeme.is_supplied() && end > start;
        self.lexemes.partition_point(before).max(self.done)
    }

    /// Moves `done` on to the latest statement before the token `at` whose start takes no parsing to tell.
    fn skip_to(&mut self, at: usize) {
        let mut depth = 0;
        for (index, pair) in (self.done + 1..=at).zip(self.lexemes[self.done..].windows(2)) {
            depth += pair[0].depth();
            let is_item =
                index < at && pair[0].is(&Token::CloseBrace) && (pair[1].starts_item() || pair[1].is(&Token::Let));
            if depth == 0 && (is_item || pair[0].is(&Token::Semicolon)) {
                self.done = index;
            }
        }
    }

    /// The start of the innermost statement or member that holds the token `at`, or of the outermost.
    fn statement_start(&self, at: usize, is_outermost: bool) -> usize {
        let (mut open, mut starts) = (Vec::new(), Vec::new());
        for (index, lexeme) in (self.done..).zip(&self.lexemes[self.done..at]) {
            if lexeme.closer().is_some() {
                open.push(starts.len());
            } else if lexeme.is_closer() {
                starts.truncate(open.pop().or_bug("the parser has taken a stray bracket"));
            }
            let is_boundary = matches!(lexeme.token, Ok(Token::Semicolon | Token::OpenBrace | Token::CloseBrace));
            starts.extend((is_boundary && (open.is_empty() || !is_outermost)).then_some(index + 1));
        }
        let is_start = |start: &usize| {
            self.expected_after(&self.lexemes[*start..at]).is_some()
                && self.expected_after(&self.lexemes[self.done..*start]).is_some_and(|next| has(&next, "const"))
        };
        starts.into_iter().rev().take_while(|_| self.work_left.get() > 0).find(is_start).unwrap_or(self.done)
    }

    /// The index after the last token of the statement from `start`, which is wrong at `at`.
    fn statement_end(&self, start: usize, at: usize) -> usize {
        let Some(first) = self.lexemes.get(start) else { return start };
        let is_stray = |lexeme: &Lexeme| lexeme.is_closer() && lexeme.pair.is_none();
        let mut index = start;
        while let Some(lexeme) = self.lexemes.get(index) {
            let may_start = !lexeme.is_closer()
                && !matches!(lexeme.token, Ok(Token::Else | Token::OpenBrace | Token::Blocks | Token::Threads));
            let is_next = lexeme.starts_line && lexeme.indent <= first.indent && may_start && index > start;
            let ends_block = lexeme.is(&Token::CloseBrace) && lexeme.pair.is_some() && start > self.done;
            if index >= at && (is_next || ends_block) {
                break;
            } else if lexeme.closer().is_some() && lexeme.pair.is_some() {
                index +=
                    self.lexemes[index + 1..].iter().position(|it| it.pair == lexeme.pair).map_or(0, |len| len + 1);
            }
            index += 1;
            let goes_on = |next: &Lexeme| match next.starts_line {
                true => next.indent > first.indent || is_stray(next),
                // The `;` may be the slip, or that of `[0; 3]`.
                false => !matches!(next.token, Ok(Token::Let | Token::Fn | Token::Kernel | Token::Struct)),
            };
            if index > at && lexeme.is(&Token::Semicolon) && !self.lexemes.get(index).is_some_and(goes_on) {
                break;
            }
        }
        index.max(at)
    }

    /// `statement` with what it lacks supplied at `place`.
    fn completed(&self, statement: &[Lexeme<'s>], place: usize) -> Option<Vec<Lexeme<'s>>> {
        let mut whole = statement.to_vec();
        for _ in 0..MAX_SUPPLIED {
            let expected = self.expected_after(&whole).filter(|_| self.work_left.get() > 0)?;
            if has(&expected, "use")
                && whole.iter().map(Lexeme::depth).sum::<isize>() == 0
                && self.parse(&whole).is_ok()
            {
                return Some(whole);
            }
            whole.push(Lexeme::supplied(SUPPLIES.iter().find(|(name, _)| has(&expected, name))?.1.clone(), place));
        }
        None
    }

    /// The start of a string that has run on into the next, because its closing quote is missing.
    fn runaway_string(&self, at: usize) -> Option<usize> {
        let (wrong, text) = (self.lexemes.get(at)?, self.text);
        let is_open = |it: &Lexeme| matches!(it.token, Err(LexError::UnclosedString | LexError::BadEscape { .. }));
        let spans_lines =
            |it: &&Lexeme| text[it.start..it.end].starts_with('"') && text[it.start..it.end].contains('\n');
        let on_this_line = self.lexemes[..at].iter().rev().take_while(|it| !text[it.end..wrong.start].contains('\n'));
        let has_odd_quote = self.lexemes.last().is_some_and(is_open);
        let earlier =
            on_this_line.take(MAX_SUPPLIED).find(spans_lines).filter(|it| has_odd_quote || it.end == wrong.start);
        earlier.or(Some(wrong).filter(|it| is_open(it) && spans_lines(it))).map(|string| string.start)
    }

    /// Where the first line that is not indented starts, from the byte `at` on.
    fn item_after(&self, at: usize) -> usize {
        let later = &self.lexemes[self.lexemes.partition_point(|it| it.start < at)..];
        later.iter().find(|it| it.starts_line && it.indent == 0 && !it.is_closer()).map_or(usize::MAX, |it| it.start)
    }

    fn report(&mut self, failure: Failure<'s>, at: usize) {
        let wrong = self.lexemes.get(at);
        let place = wrong.map_or(self.text.len(), |wrong| wrong.start);
        if place >= self.quiet_until && !wrong.is_some_and(Lexeme::is_supplied) {
            // This error may be why a brace around it, or on its line, seems unclosed.
            let line_start = self.text[..place].rfind('\n').unwrap_or(0);
            let line_end = self.text[place..].find('\n').map_or(self.text.len(), |len| place + len);
            let doubtful = self.unclosed.extract_if(.., |it| it.brace <= line_end && line_start <= it.closed_at);
            self.quiet_until =
                doubtful.map(|it| it.closed_at).max().map_or(0, |at| self.item_after(at + 1)).max(line_end + 1);
            self.errors.push(diagnose(self.file, self.text, failure));
        }
    }

    fn repair(&mut self, at: usize) {
        self.skip_to(at);
        self.done = self.statement_start(at, true);
        let start = self.statement_start(at, false);
        let end = self.statement_end(start, at);
        let place = self.lexemes.get(end).map_or(self.text.len(), |next| next.start);
        // Where the brackets of a statement do not pair, its end is a guess, and so is the rest of its item.
        let is_unpaired =
            |it: &Lexeme| (it.pair.is_none() || it.is_supplied()) && (it.is(&Token::OpenBrace) || it.is_closer());
        self.quiet_until = match self.lexemes[start..end].iter().any(is_unpaired) || end == self.lexemes.len() {
            true => self.item_after(place),
            // The next token was the error, and has been reported.
            false => place + usize::from(end == at),
        }
        .max(self.quiet_until);
        let kept = (start..=at).rev().take(MAX_GIVEN_UP + 1);
        let mended = kept.into_iter().find_map(|kept| self.completed(&self.lexemes[start..kept], place));
        let is_same = |mended: &Vec<Lexeme>| {
            mended.iter().map(|it| &it.token).eq(self.lexemes[start..end].iter().map(|it| &it.token))
        };
        match mended.filter(|mended| !is_same(mended)) {
            None if start == end => {
                // Only a block that the text leaves open has nothing to skip.
                self.lexemes.insert(end, Lexeme::supplied(Token::CloseBrace, place));
            }
            mended => drop(self.lexemes.splice(start..end, mended.unwrap_or_default())),
        }
    }

    /// Repairs the tokens until they parse. If it meets a runaway string, it gives its start instead.
    fn run(&mut self) -> Result<Vec<ast::Stmt>, usize> {
        let mut repairs = 0..MAX_REPAIRS;
        loop {
            let failure = match self.parse(&self.lexemes[self.done..]) {
                Ok(statements) if self.done == 0 => return Ok(statements),
                // This may yet fail: an action refuses its statement only when the next token is right.
                Ok(_) => {
                    self.done = 0;
                    continue;
                }
                Err(failure) => failure,
            };
            let at = self.place_of(&failure);
            let is_too_deep = matches!(failure, ParseError::User { error: (LexError::BracketsTooDeep, _) });
            let gives_up = is_too_deep || repairs.next().is_none() || self.work_left.get() == 0;
            if let Some(string) = self.runaway_string(at).filter(|_| !gives_up) {
                return Err(string);
            }
            self.report(failure, at);
            if gives_up {
                self.lexemes.truncate(self.done);
            } else {
                self.repair(at);
            }
        }
    }
}

/// The statements that can be made of a text which does not parse, and its errors in order.
/// The parser has accepted the text before the byte `first_error`.
pub fn recover(file: FileId, text: &str, first_error: usize) -> (Vec<ast::Stmt>, Vec<Diagnostic>) {
    let (mut strings, mut work_left) = (Vec::new(), None);
    loop {
        let (lexemes, unclosed) = brackets::paired(brackets::lexemes(text, &strings));
        let work_left = work_left.get_or_insert_with(|| Cell::new(MAX_PASSES * lexemes.len() + SPARE_TOKENS));
        work_left.set(work_left.get().saturating_sub(lexemes.len()));
        let mut recovery =
            Recovery { file, text, lexemes, unclosed, done: 0, quiet_until: 0, errors: vec![], work_left };
        let is_sound = |it: &&Lexeme| it.end < first_error && it.token.is_ok() && !it.is_supplied();
        recovery.skip_to(recovery.lexemes.iter().take_while(is_sound).count().saturating_sub(1));
        let statements = match recovery.run() {
            Ok(statements) => statements,
            Err(string) => {
                strings.insert(strings.partition_point(|other| *other < string), string);
                continue;
            }
        };
        let Recovery { mut errors, unclosed, .. } = recovery;
        errors.extend(unclosed.iter().map(|&Unclosed { brace, closed_at }| {
            let outside = Span::new(file, closed_at, text.ceil_char_boundary(closed_at + 1));
            SyntaxError::UnclosedBrace { outside }.at(Span::new(file, brace, brace + 1))
        }));
        errors.sort_by_key(|error| error.span);
        return (statements, errors);
    }
}
