//! Between bytes and an editor's positions, which count lines and then UTF-16 code units from 0.

use lsp_types::{Position, Range, TextEdit};

pub struct Lines {
    text: String,
    starts: Vec<usize>,
    /// The place of each character outside ASCII, and how many more bytes than code units the text has up to its end.
    wide: Vec<(usize, usize)>,
    /// Whether the editor's first line starts with a byte order mark, which `text` lacks.
    has_mark: bool,
}

impl Lines {
    pub fn new(text: &str, has_mark: bool) -> Lines {
        let ends = text.match_indices(['\n', '\r']).filter(|(at, _)| !text[*at..].starts_with("\r\n"));
        let wide = text.char_indices().filter(|(_, c)| !c.is_ascii()).scan(0, |excess, (at, c)| {
            *excess += c.len_utf8() - c.len_utf16();
            Some((at, *excess))
        });
        let starts = [0].into_iter().chain(ends.map(|(at, _)| at + 1)).collect();
        Lines { text: text.into(), starts, wide: wide.collect(), has_mark }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// A position past the end of its line, or of the text, means that end.
    pub fn offset(&self, Position { line, character }: Position) -> usize {
        let Some(&start) = self.starts.get(line as usize) else { return self.text.len() };
        let mut units = usize::from(self.has_mark && line == 0);
        let is_reached = |c: char| {
            units += c.len_utf16();
            units > character as usize || matches!(c, '\n' | '\r')
        };
        self.text[start..].find(is_reached).map_or(self.text.len(), |len| start + len)
    }

    /// How many code units come before a byte.
    fn units(&self, offset: usize) -> usize {
        offset - self.wide[..self.wide.partition_point(|(at, _)| *at < offset)].last().map_or(0, |(_, excess)| *excess)
    }

    fn position(&self, offset: usize) -> Position {
        let offset = self.text.floor_char_boundary(offset);
        let line = self.starts.partition_point(|start| *start <= offset) - 1;
        let units = self.units(offset) - self.units(self.starts[line]) + usize::from(self.has_mark && line == 0);
        Position::new(line as u32, units as u32)
    }

    pub fn range(&self, start: u32, end: u32) -> Range {
        Range::new(self.position(start as usize), self.position(end as usize))
    }
}

/// What turns `old` into `new`, if they differ. It leaves the lines at both ends that they share, and the cursor with them.
pub fn edit_between(old: &str, new: &str) -> Option<TextEdit> {
    let len = |(a, b): (&str, &str)| (a == b).then_some(a.len());
    let head: usize = old.split_inclusive('\n').zip(new.split_inclusive('\n')).map_while(len).sum();
    let (old_rest, new_rest) = (old[head..].split_inclusive('\n'), new[head..].split_inclusive('\n'));
    let tail: usize = old_rest.rev().zip(new_rest.rev()).map_while(len).sum();
    let range = Lines::new(old, false).range(head as u32, (old.len() - tail) as u32);
    (old != new).then(|| TextEdit::new(range, new[head..new.len() - tail].into()))
}
