//! Format strings, in Rust's syntax.

use super::errors::FormatStringError;
use std::iter::repeat_n;

/// The greatest width or precision, as in Rust.
const MAX_COUNT: usize = u16::MAX as usize;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Style {
    #[default]
    Plain,
    Debug,
    LowerExp,
    UpperExp,
    LowerHex,
    UpperHex,
    Binary,
    Octal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Align {
    Left,
    Center,
    Right,
}

/// Names an argument.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    Position(usize),
    Name(String),
}

/// What follows the colon in `{:…}`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spec {
    pub fill: Option<char>,
    pub align: Option<Align>,
    pub plus: bool,
    pub alternate: bool,
    pub zero: bool,
    pub width: usize,
    pub precision: Option<usize>,
    pub style: Style,
}

/// A `{…}`. Its arguments are given by their numbers.
#[derive(Clone, Debug, PartialEq)]
pub struct Hole {
    pub value: usize,
    pub spec: Spec,
    /// The arguments that give the width and the precision, as in `{:w$.p$}`.
    pub width: Option<usize>,
    pub precision: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    /// Each with the text before it.
    pub holes: Vec<(String, Hole)>,
    text_after: String,
}

impl Template {
    /// Fills the holes. `count` reads an integer argument, and `show` appends one.
    pub fn fill<E>(
        &self,
        count: impl Fn(usize) -> i128,
        mut show: impl FnMut(usize, &Spec, &mut String) -> Result<(), E>,
    ) -> Result<String, E> {
        let bounded = |index: usize| count(index).clamp(0, MAX_COUNT as i128) as usize;
        let mut out = String::new();
        for (text, hole) in &self.holes {
            out.push_str(text);
            let width = hole.width.map_or(hole.spec.width, bounded);
            let precision = hole.precision.map(bounded).or(hole.spec.precision);
            show(hole.value, &Spec { width, precision, ..hole.spec }, &mut out)?;
        }
        Ok(out + &self.text_after)
    }
}

impl Spec {
    pub fn needs_integer(&self) -> bool {
        matches!(self.style, Style::LowerHex | Style::UpperHex | Style::Binary | Style::Octal)
    }

    /// Appends `text`, filled out to the width.
    pub fn pad(&self, text: &str, default: Align, out: &mut String) {
        let missing = self.width.saturating_sub(text.chars().count());
        let before = match self.align.unwrap_or(default) {
            Align::Left => 0,
            Align::Center => missing / 2,
            Align::Right => missing,
        };
        let fill = self.fill.unwrap_or(' ');
        out.extend(repeat_n(fill, before));
        out.push_str(text);
        out.extend(repeat_n(fill, missing - before));
    }
}

/// `number` gives the number of each argument that a hole mentions.
pub fn parse(text: &str, mut number: impl FnMut(Argument) -> usize) -> Result<Template, FormatStringError> {
    let mut holes = Vec::new();
    let mut literal = String::new();
    let mut next_position = 0;
    let mut rest = text;
    while let Some(offset) = rest.find(['{', '}']) {
        literal.push_str(&rest[..offset]);
        let (brace, after) = rest[offset..].split_at(1);
        if let Some(after) = after.strip_prefix(brace) {
            literal.push_str(brace);
            rest = after;
            continue;
        }
        if brace == "}" {
            return Err(FormatStringError::Unopened);
        }
        let (inside, after) = after.split_once('}').ok_or(FormatStringError::Unclosed)?;
        let hole = parse_hole(inside, &mut next_position, &mut number)
            .ok_or_else(|| FormatStringError::BadPlaceholder { inside: inside.into() })?;
        holes.push((std::mem::take(&mut literal), hole));
        rest = after;
    }
    Ok(Template { holes, text_after: literal + rest })
}

fn parse_argument(word: &str) -> Option<Argument> {
    if word.starts_with(|c: char| c.is_ascii_digit()) {
        return word.parse().ok().map(Argument::Position);
    }
    let is_name = !word.is_empty() && word.chars().all(|c| c == '_' || !c.is_ascii() || c.is_alphanumeric());
    is_name.then(|| Argument::Name(word.to_owned()))
}

fn eat(rest: &mut &str, prefix: char) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

/// Takes a number, or an argument followed by `$`.
fn take_count(rest: &mut &str) -> Option<(Option<usize>, Option<Argument>)> {
    if let Some((word, after)) = rest.split_once('$')
        && let Some(argument) = parse_argument(word)
    {
        *rest = after;
        return Some((None, Some(argument)));
    }
    let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    *rest = after;
    if digits.is_empty() {
        return Some((None, None));
    }
    digits.parse().ok().filter(|&count| count <= MAX_COUNT).map(|count| (Some(count), None))
}

fn parse_hole(inside: &str, position: &mut usize, mut number: impl FnMut(Argument) -> usize) -> Option<Hole> {
    let mut next = || {
        *position += 1;
        Argument::Position(*position - 1)
    };
    let (name, mut rest) = inside.split_once(':').unwrap_or((inside, ""));
    let alignment = |c: Option<char>| match c? {
        '<' => Some(Align::Left),
        '^' => Some(Align::Center),
        '>' => Some(Align::Right),
        _ => None,
    };
    let mut spec = Spec::default();
    let mut chars = rest.chars();
    let (first, after_first) = (chars.next(), chars.as_str());
    if let Some(align) = alignment(chars.next()) {
        (spec.fill, spec.align, rest) = (first, Some(align), chars.as_str());
    } else if let Some(align) = alignment(first) {
        (spec.align, rest) = (Some(align), after_first);
    }
    spec.plus = eat(&mut rest, '+');
    spec.alternate = eat(&mut rest, '#');
    spec.zero = !rest.starts_with("0$") && eat(&mut rest, '0');
    let (fixed_width, width) = take_count(&mut rest)?;
    spec.width = fixed_width.unwrap_or(0);
    let mut precision = None;
    if eat(&mut rest, '.') {
        (spec.precision, precision) = if eat(&mut rest, '*') { (None, Some(next())) } else { take_count(&mut rest)? };
        if spec.precision.is_none() && precision.is_none() {
            return None;
        }
    }
    spec.style = match rest.trim_end() {
        "" => Style::Plain,
        "?" => Style::Debug,
        "e" => Style::LowerExp,
        "E" => Style::UpperExp,
        "x" | "x?" => Style::LowerHex,
        "X" | "X?" => Style::UpperHex,
        "b" => Style::Binary,
        "o" => Style::Octal,
        _ => return None,
    };
    let value = if name.trim().is_empty() { next() } else { parse_argument(name.trim())? };
    Some(Hole { value: number(value), spec, width: width.map(&mut number), precision: precision.map(number) })
}
