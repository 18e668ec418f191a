//! A text as its tokens, each with the comments and the space before it.

use crate::diagnostic::{OrBug, Span};
use crate::syntax::lexer::{Token, lex};

pub struct Comment<'s> {
    pub text: &'s str,
    /// How many line ends come between it and what is before it.
    pub newlines: usize,
}

/// When a line ends before a token. A **group** is a run of tokens that stays on one line if it fits. It is known by
/// the index of its first token.
#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Always,
    /// Only after a comment.
    Never,
    /// If that group is broken.
    With(usize),
    /// If the tokens up to `last` do not fit on the line.
    Overflow {
        last: usize,
    },
    /// The same, but only if they then fit on the next.
    Saving {
        last: usize,
    },
    /// Between the parts of a broken list: like `Overflow`, or if the part from `previous` has taken several lines.
    Fill {
        list: usize,
        previous: usize,
        last: usize,
    },
    /// Before a `{`, if the line is indented further than the anchor's.
    Hanging,
}

#[derive(Clone, Copy)]
pub struct Break {
    pub when: When,
    /// The new line is indented as that of this token is, or one level `deeper`.
    pub anchor: Option<usize>,
    pub deeper: bool,
}

#[derive(Clone, Copy)]
pub struct Group {
    pub last: usize,
    pub is_forced: bool,
    /// It is broken if this token is not on the line of the `{`, so that a body is never lost after a long head.
    pub head: Option<usize>,
    /// If the tokens up to this bracket fit, the group stays on the line and only what that bracket holds is broken.
    pub hug: Option<usize>,
}

pub struct Piece<'s> {
    /// `None` at the end of the text.
    pub token: Option<Token<'s>>,
    /// It is empty for an optional comma, which the next piece writes if it is wanted.
    pub text: &'s str,
    pub comments: Vec<Comment<'s>>,
    /// How many line ends come between it and the token or comment before it.
    pub newlines: usize,
    /// Whether a space comes before it, where no line ends.
    pub is_spaced: bool,
    pub line_break: Option<Break>,
    /// Whether a comma ends the line before it, if that line ends there.
    pub wants_comma: bool,
    /// The group that starts with it.
    pub group: Option<Group>,
    /// The other bracket of its pair.
    pub partner: Option<usize>,
}

/// With where each starts, which is searched often.
pub struct Pieces<'s>(pub Vec<Piece<'s>>, Vec<u32>);

impl Comment<'_> {
    pub fn ends_line(&self) -> bool {
        !self.text.starts_with("/*")
    }
}

impl Piece<'_> {
    pub fn is(&self, token: &Token) -> bool {
        self.token.as_ref() == Some(token)
    }

    /// Whether the comments before it cannot stand inside a line.
    pub fn has_comment_line(&self) -> bool {
        let is_inline = |it: &Comment| it.newlines == 0 && !it.ends_line() && !it.text.contains('\n');
        !self.comments.is_empty() && (self.newlines > 0 || !self.comments.iter().all(is_inline))
    }
}

/// Whether a space parts two tokens. `-`, `*` and `&` count as prefixes, and `<` and `>` as brackets of generics:
/// the layout knows where they are operators.
fn is_spaced(before: &Piece, token: &Token, was_spaced: bool) -> bool {
    use Token::*;
    let Some(previous) = &before.token else { return false };
    let ends_operand = previous.is_closer()
        || matches!(previous, Name(_) | Number(_) | Str(_) | True | False | Greater(_))
        || matches!(previous, Blocks | Threads | Step | Param | Test);
    match (previous, token) {
        // Some of these would be read as other tokens if they touched.
        (Number(_), Dot) | (Dot, Number(_)) => was_spaced,
        (Number(_), Dots | DotsEqual) => before.text.ends_with('.'),
        (And, And) => true,
        (OpenBrace, CloseBrace) => false,
        (_, CloseBrace | FatArrow | Equal) | (Dots, If | In | Bar) => true,
        (OpenParen | OpenSquare | Dot | Colons | Hash | Bang | Dots | DotsEqual | Minus | Star | And | Less, _) => {
            false
        }
        (_, CloseParen | CloseSquare | Comma | Semicolon | Colon | Dot | Colons | Less | Greater(_)) => false,
        (Fn | Shared, OpenParen) => false,
        (_, OpenParen | OpenSquare | Dots | DotsEqual) => !ends_operand,
        _ => true,
    }
}

impl<'s> Pieces<'s> {
    /// The pieces of a text that parses.
    pub fn of(text: &'s str) -> Self {
        let (mut all, mut starts, mut open, mut end) = (Vec::<Piece>::new(), Vec::new(), Vec::new(), 0);
        let (mut comments, mut newlines) = (Vec::new(), 0);
        let tokens = lex(text).map(|(token, range)| (Some(token.ok().or_bug("a text parses with a bad token")), range));
        for (token, range) in tokens.chain([(None, text.len()..text.len())]) {
            let (start, text) = (range.start, &text[range]);
            if token == Some(Token::Space) {
                newlines = text.matches('\n').count();
                continue;
            }
            let newlines = std::mem::take(&mut newlines);
            if token == Some(Token::Comment) {
                comments.push(Comment { text: text.trim_end_matches('\r'), newlines });
                continue;
            }
            let is_spaced =
                all.last().zip(token.as_ref()).is_some_and(|(before, token)| is_spaced(before, token, end < start));
            starts.push(start as u32);
            end = start + text.len();
            let partner = open.pop_if(|_| token.as_ref().is_some_and(Token::is_closer));
            let index = all.len();
            partner.inspect(|opener: &usize| all[*opener].partner = Some(index));
            open.extend(token.as_ref().and_then(Token::closer).map(|_| index));
            let (comments, line_break, group) = (std::mem::take(&mut comments), None, None);
            all.push(Piece {
                token,
                text,
                comments,
                newlines,
                is_spaced,
                line_break,
                wants_comma: false,
                group,
                partner,
            });
        }
        Pieces(all, starts)
    }

    /// The index of the first token of `span`.
    pub fn first(&self, span: Span) -> usize {
        self.1.partition_point(|start| *start < span.start)
    }

    /// The index of its last token.
    pub fn last(&self, span: Span) -> usize {
        self.first(Span { start: span.end, ..span }) - 1
    }

    pub fn partner(&self, bracket: usize) -> usize {
        self[bracket].partner.or_bug("the formatter takes another token for a bracket")
    }

    /// Leaves out the token at `index` if it is a comma, and gives the index of the next that stays.
    pub fn drop_comma(&mut self, index: usize) -> usize {
        if !self[index].is(&Token::Comma) {
            return index;
        }
        let comments = std::mem::take(&mut self[index].comments);
        self[index].text = "";
        self[index + 1].comments.splice(..0, comments);
        index + 1
    }

    /// The tokens that have a meaning.
    pub fn code(&self) -> impl Iterator<Item = &'s str> {
        self.0.iter().map(|piece| piece.text).filter(|text| !text.is_empty())
    }

    pub fn comments(&self) -> impl Iterator<Item = &'s str> {
        self.0.iter().flat_map(|piece| &piece.comments).map(|comment| comment.text)
    }
}

impl<'s> std::ops::Index<usize> for Pieces<'s> {
    type Output = Piece<'s>;
    fn index(&self, index: usize) -> &Piece<'s> {
        &self.0[index]
    }
}

impl<'s> std::ops::IndexMut<usize> for Pieces<'s> {
    fn index_mut(&mut self, index: usize) -> &mut Piece<'s> {
        &mut self.0[index]
    }
}
