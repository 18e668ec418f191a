//! The tokens of a text that does not parse, with its brackets paired as its author most likely meant them.

use crate::syntax::LexError;
use crate::syntax::lexer::{BadToken, Token, parser_input};

#[derive(Clone)]
pub struct Lexeme<'s> {
    pub token: Result<Token<'s>, LexError>,
    pub start: usize,
    pub end: usize,
    /// How far its line is indented.
    pub indent: usize,
    pub starts_line: bool,
    /// The number that a bracket shares with its partner, if it has one.
    pub pair: Option<usize>,
}

/// A `{` with no `}`, and where one has been supplied.
pub struct Unclosed {
    pub brace: usize,
    pub closed_at: usize,
}

impl<'s> Lexeme<'s> {
    /// A token that is not in the text. It has no width.
    pub fn supplied(token: Token<'s>, at: usize) -> Self {
        Lexeme { token: Ok(token), start: at, end: at, indent: 0, starts_line: false, pair: None }
    }

    pub fn is_supplied(&self) -> bool {
        self.start == self.end
    }

    pub fn is(&self, token: &Token) -> bool {
        self.token.as_ref().is_ok_and(|own| own == token)
    }

    /// The token that closes it, if it is an opening bracket.
    pub fn closer(&self) -> Option<Token<'static>> {
        self.token.as_ref().ok()?.closer()
    }

    pub fn is_closer(&self) -> bool {
        self.token.as_ref().is_ok_and(Token::is_closer)
    }

    /// How many brackets it opens.
    pub fn depth(&self) -> isize {
        isize::from(self.closer().is_some()) - isize::from(self.is_closer())
    }

    pub fn starts_item(&self) -> bool {
        matches!(self.token, Ok(Token::Fn | Token::Kernel | Token::Struct | Token::Enum | Token::Impl))
    }

    pub fn for_parser(&self) -> Result<(usize, Token<'s>, usize), BadToken> {
        self.token.clone().map(|token| (self.start, token, self.end)).map_err(|error| (error, self.start..self.end))
    }
}

/// `unclosed_strings` has the start of each string that is taken to end with its line, in order.
pub fn lexemes<'s>(text: &'s str, unclosed_strings: &[usize]) -> Vec<Lexeme<'s>> {
    let (mut all, mut offset, mut indent) = (Vec::<Lexeme>::new(), 0, 0);
    let mut input = parser_input(text);
    while let Some(next) = input.next() {
        let (mut token, range) = match next {
            Ok((start, token, end)) => (Ok(token), start..end),
            Err((error, range)) => (Err(error), range),
        };
        let (start, mut end) = (offset + range.start, offset + range.end);
        if unclosed_strings.binary_search(&start).is_ok() {
            end = text[start..].find('\n').map_or(text.len(), |len| start + len);
            token = token.and(Err(LexError::UnclosedString));
            (offset, input) = (end, parser_input(&text[end..]));
        }
        let gap = &text[all.last().map_or(0, |last| last.end)..start];
        let line = gap.rsplit_once('\n').map(|(_, line)| line).or(all.is_empty().then_some(gap));
        if let Some(line) = line {
            indent = line.chars().map_while(|c| [(' ', 1), ('\t', 4)].iter().find(|it| it.0 == c)).map(|it| it.1).sum();
        }
        all.push(Lexeme { token, start, end, indent, starts_line: line.is_some(), pair: None });
    }
    all
}

/// Whether `next` lies outside the block that `brace` opens, to judge by indentation. `first` follows the brace.
fn is_outside(brace: &Lexeme, first: &Lexeme, next: &Lexeme) -> bool {
    let is_indented = !first.starts_line || first.indent > brace.indent;
    next.starts_line
        && if next.is(&Token::CloseBrace) {
            next.indent < brace.indent
        } else {
            next.indent < brace.indent || next.indent == brace.indent && (is_indented || next.starts_item())
        }
}

/// Pairs the brackets. Indentation is heeded only while the braces do not add up, and then says which are to blame.
pub fn paired(lexemes: Vec<Lexeme>) -> (Vec<Lexeme>, Vec<Unclosed>) {
    let count = |token: Token| lexemes.iter().filter(|lexeme| lexeme.is(&token)).count() as isize;
    let mut excess_openers = count(Token::OpenBrace) - count(Token::CloseBrace);
    let (mut all, mut unclosed) = (Vec::<Lexeme>::new(), Vec::new());
    // The open braces, and the other brackets that are open.
    let (mut braces, mut others) = (Vec::<usize>::new(), Vec::<usize>::new());
    for next in lexemes {
        while let Some(&brace) = braces.last().filter(|_| excess_openers > 0)
            && is_outside(&all[brace], all.get(brace + 1).unwrap_or(&next), &next)
        {
            unclosed.push(Unclosed { brace: all[brace].start, closed_at: next.start });
            all[brace].pair = Some(brace);
            all.push(Lexeme { pair: Some(brace), ..Lexeme::supplied(Token::CloseBrace, next.start) });
            others.truncate(others.partition_point(|other| *other < brace));
            braces.pop();
            excess_openers -= 1;
        }
        let innermost = others.last().copied().filter(|other| braces.last() < Some(other));
        let mut opener = None;
        match &next.token {
            Ok(Token::OpenBrace) => braces.push(all.len()),
            Ok(Token::OpenParen | Token::OpenSquare) => others.push(all.len()),
            Ok(Token::CloseBrace) => {
                let is_stray = |brace: &usize| excess_openers < 0 && next.indent > all[*brace].indent;
                opener = braces.pop_if(|brace| !is_stray(brace));
                excess_openers += isize::from(opener.is_none());
                opener.inspect(|brace| others.truncate(others.partition_point(|other| other < brace)));
            }
            // A bracket of the wrong kind is more likely a slip than one too many.
            Ok(Token::CloseParen | Token::CloseSquare) => opener = innermost.and_then(|_| others.pop()),
            Ok(Token::Semicolon) => {
                while others.pop_if(|other| braces.last() < Some(other) && all[*other].is(&Token::OpenParen)).is_some()
                {
                }
            }
            _ => {}
        }
        opener.inspect(|opener| all[*opener].pair = Some(*opener));
        all.push(Lexeme { pair: opener, ..next });
    }
    (all, unclosed)
}
