//! Chooses where lines end, from the outermost group inwards as in Oppen's pretty printer, and writes them.

use super::pieces::{Break, Group, Piece, Pieces, When};
use crate::syntax::lexer::Token;

const WIDTH: usize = 120;
const INDENT: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The printer has not come to the group yet.
    Undecided,
    Flat,
    Broken,
}

#[derive(Clone, Copy, Default)]
struct Line {
    number: usize,
    indent: usize,
}

struct Printer<'p, 's> {
    pieces: &'p Pieces<'s>,
    /// For each index, the width of all the pieces before it, were they on one line.
    offsets: Vec<u64>,
    modes: Vec<Mode>,
    /// The line of each token that has been written.
    lines: Vec<Line>,
    line: Line,
    column: usize,
    /// The indentation of the latest line that the layout has started, rather than a comment.
    planned_indent: usize,
    line_end: &'p str,
    out: String,
}

fn first_line_width(text: &str) -> usize {
    text.chars().take_while(|c| !matches!(c, '\r' | '\n')).count()
}

/// The width of a piece within a line. One that must start a line is too wide for any.
fn flat_width(piece: &Piece) -> usize {
    if piece.has_comment_line() || piece.line_break.is_some_and(|it| it.when == When::Always) {
        return WIDTH + 1;
    }
    let comments: usize = piece.comments.iter().map(|comment| 1 + first_line_width(comment.text)).sum();
    let forced = if piece.group.is_some_and(|group| group.is_forced) { WIDTH } else { 0 };
    comments + forced + usize::from(piece.is_spaced) + first_line_width(piece.text)
}

impl Printer<'_, '_> {
    fn may_break(&self, piece: &Piece) -> bool {
        piece.has_comment_line()
            || piece.line_break.is_some_and(|it| match it.when {
                When::Always | When::Overflow { .. } | When::Saving { .. } => true,
                When::Never | When::Hanging => false,
                When::With(list) | When::Fill { list, .. } => self.modes[list] != Mode::Flat,
            })
    }

    fn width(&self, first: usize, last: usize) -> usize {
        (self.offsets[last + 1] - self.offsets[first]).min(WIDTH as u64 + 1) as usize
    }

    /// Whether these tokens fit on the line, with what follows them up to the next place where it may end.
    fn fits(&self, first: usize, last: usize) -> bool {
        self.fits_from(self.column, first, last)
    }

    fn fits_from(&self, start: usize, first: usize, last: usize) -> bool {
        let mut column = start + self.width(first, last);
        for piece in &self.pieces.0[last + 1..] {
            if column > WIDTH || self.may_break(piece) {
                return column + usize::from(piece.wants_comma) <= WIDTH;
            }
            column += flat_width(piece);
        }
        column <= WIDTH
    }

    fn decide(&mut self, first: usize, Group { last, is_forced, head, hug }: Group) {
        let has_long_head = head.is_some_and(|head| self.lines[head].number != self.line.number);
        let hugs = hug.is_some_and(|open| self.column + self.width(first, open) <= WIDTH);
        let is_flat = !is_forced && !has_long_head && (hugs || self.fits(first, last));
        self.modes[first] = if is_flat { Mode::Flat } else { Mode::Broken };
    }

    fn indent_of(&self, Break { anchor, deeper, .. }: Break) -> usize {
        anchor.map_or(0, |anchor| self.lines[anchor].indent) + if deeper { INDENT } else { 0 }
    }

    fn breaks(&self, index: usize, line_break: Break) -> bool {
        match line_break.when {
            When::Always => true,
            When::Never => false,
            When::With(group) => self.modes[group] == Mode::Broken,
            When::Overflow { last } => !self.fits(index, last),
            When::Saving { last } => {
                // The space before the first token goes.
                !self.fits(index, last) && self.fits_from(self.indent_of(line_break) - 1, index, last)
            }
            When::Fill { list, previous, last } => {
                let is_full = self.lines[previous].number != self.line.number || !self.fits(index, last);
                self.modes[list] == Mode::Broken && is_full
            }
            When::Hanging => self.line.indent > self.indent_of(line_break),
        }
    }

    fn write(&mut self, text: &str) {
        self.out.push_str(text);
        self.column = text.chars().fold(self.column, |column, c| if c == '\n' { 0 } else { column + 1 });
    }

    fn new_line(&mut self, indent: usize, after_blank_line: bool) {
        if !self.out.is_empty() {
            self.out.extend(std::iter::repeat_n(self.line_end, 1 + usize::from(after_blank_line)));
        }
        self.out.extend(std::iter::repeat_n(' ', indent));
        (self.line, self.column) = (Line { number: self.line.number + 1, indent }, indent);
    }

    /// Writes the comments before a piece. Gives whether the last has ended its line.
    fn comments(&mut self, index: usize, indent: usize, follows_opener: bool) -> bool {
        let (piece, mut has_ended_line) = (&self.pieces[index], false);
        for (number, comment) in piece.comments.iter().enumerate() {
            let is_first_inside = number == 0 && follows_opener;
            if has_ended_line || comment.newlines > 0 || self.out.is_empty() {
                self.new_line(indent, comment.newlines > 1 && !is_first_inside);
            } else if !is_first_inside || piece.is_spaced || piece.has_comment_line() {
                self.write(" ");
            }
            self.write(comment.text);
            has_ended_line = comment.ends_line();
        }
        has_ended_line || !piece.comments.is_empty() && piece.newlines > 0
    }

    fn piece(&mut self, index: usize) {
        let piece = &self.pieces[index];
        if let Some(group) = piece.group {
            self.decide(index, group);
        }
        let is_closer = piece.token.as_ref().is_some_and(Token::is_closer);
        let follows_opener = index > 0 && self.pieces[index - 1].partner.is_some_and(|partner| partner >= index);
        let is_planned = piece.line_break.is_some_and(|it| self.breaks(index, it));
        let indent = match (piece.line_break, piece.partner) {
            (Some(line_break), _) => self.indent_of(line_break),
            (None, Some(opener)) if is_closer => self.lines[opener].indent,
            (None, _) if index == 0 => 0,
            (None, _) => self.planned_indent + INDENT,
        };
        if is_planned && piece.wants_comma {
            self.write(",");
        }
        let has_ended_line = self.comments(index, indent + if is_closer { INDENT } else { 0 }, follows_opener);
        // A comment that starts a line stays in front of the token that shares that line.
        let is_led =
            !is_closer && piece.token.is_some() && piece.comments.iter().any(|it| it.newlines > 0 || index == 0);
        if has_ended_line || is_planned && !is_led {
            let is_at_edge = is_closer || piece.token.is_none() || follows_opener && piece.comments.is_empty();
            self.new_line(indent, piece.newlines > 1 && !is_at_edge);
        } else if piece.is_spaced || !piece.comments.is_empty() && !is_closer && !matches!(piece.text, "," | ";") {
            self.write(" ");
        }
        if is_planned {
            self.planned_indent = indent;
        }
        self.lines.push(self.line);
        self.write(piece.text);
    }
}

/// `None` if the text would have more than `limit` bytes.
pub fn print(pieces: &Pieces, line_end: &str, limit: usize) -> Option<String> {
    let widths = pieces.0.iter().scan(0, |offset, piece| {
        *offset += flat_width(piece) as u64;
        Some(*offset)
    });
    let (offsets, modes) = ([0].into_iter().chain(widths).collect(), vec![Mode::Undecided; pieces.0.len()]);
    let (lines, line, column, planned_indent, out) = Default::default();
    let mut printer = Printer { pieces, offsets, modes, lines, line, column, planned_indent, line_end, out };
    for index in 0..pieces.0.len() {
        printer.piece(index);
        if printer.out.len() > limit {
            return None;
        }
    }
    Some(printer.out)
}
