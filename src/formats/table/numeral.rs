//! The ways that people write a number, and what a column's cells tell about its points and commas.

/// What a number's own text shows about its marks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notation {
    /// As in `12`, `3,5` or `1.234,5`. Any kind of space groups as `b' '`.
    Clear { decimal: Option<u8>, grouping: Option<u8> },
    /// As in `1,234` or `1.234`, where the mark may be either.
    Ambiguous(u8),
}

const MINUS: &[u8] = "\u{2212}".as_bytes();

/// The mark at the start of `text`, and what follows it.
#[inline]
fn take_mark(text: &[u8]) -> Option<(u8, &[u8])> {
    match text {
        [mark @ (b'.' | b',' | b'\'' | b' '), rest @ ..] => Some((*mark, rest)),
        // No-break and thin spaces, then the curly apostrophe, each in UTF-8 and in Windows-1252.
        [0xc2, 0xa0, rest @ ..] | [0xe2, 0x80, 0xaf | 0x89, rest @ ..] | [0xa0, rest @ ..] => Some((b' ', rest)),
        [0xe2, 0x80, 0x99, rest @ ..] | [0x92, rest @ ..] => Some((b'\'', rest)),
        _ => None,
    }
}

#[inline]
fn take_digits(text: &[u8]) -> (usize, &[u8]) {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count, &text[count..])
}

/// Whether there is a minus, and what follows the sign.
#[inline]
fn take_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => text.strip_prefix(MINUS).map_or((false, text), |rest| (true, rest)),
    }
}

/// `None` if `text` is no number in digits.
pub fn notation(text: &[u8]) -> Option<Notation> {
    let (_, unsigned) = take_sign(text);
    let (leading, mut rest) = take_digits(unsigned);
    let may_group = (1..=3).contains(&leading) && !unsigned.starts_with(b"0");
    let (mut decimal, mut grouping, mut groups, mut last_len) = (None, None, 0, leading);
    while let Some((mark, after)) = take_mark(rest) {
        let (len, after) = take_digits(after);
        rest = after;
        // India groups by twos above the thousands: 12,34,567.
        let is_group = len == 3 || len == 2 && mark == b',' && after.starts_with(b",");
        if may_group && is_group && grouping.is_none_or(|earlier| earlier == mark) {
            (grouping, groups, last_len) = (Some(mark), groups + 1, len);
        } else if matches!(mark, b'.' | b',') && grouping != Some(mark) && leading + len > 0 {
            decimal = Some(mark);
            break;
        } else {
            return None;
        }
    }
    if last_len == 0 && decimal.is_none() {
        return None;
    }
    let has_exponent = match rest {
        [] => false,
        [b'e' | b'E', exponent @ ..] if matches!(take_digits(take_sign(exponent).1), (1.., [])) => true,
        _ => return None,
    };
    Some(match (decimal, grouping) {
        (None, Some(b'.' | b',')) if groups == 1 && has_exponent => {
            Notation::Clear { decimal: grouping, grouping: None }
        }
        (None, Some(mark @ (b'.' | b','))) if groups == 1 => Notation::Ambiguous(mark),
        _ => Notation::Clear { decimal, grouping },
    })
}

/// Rewrites a number that has a [`notation`] in Rust's syntax.
pub fn normalise(text: &[u8], decimal: Option<u8>, out: &mut String) {
    out.clear();
    for &byte in text {
        match byte {
            b'0'..=b'9' | b'e' | b'E' | b'-' => out.push(byte.into()),
            _ if Some(byte) == decimal => out.push('.'),
            // This byte is in no other character that a number may have.
            _ if byte == MINUS[1] => out.push('-'),
            _ => {}
        }
    }
}

/// Whether a cell is empty, or says what spreadsheets, R, pandas and databases say for that.
pub fn is_missing(text: &[u8]) -> bool {
    ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether a float field could load this cell.
pub fn is_numeric(text: &[u8]) -> bool {
    let is_word = || str::from_utf8(text).is_ok_and(|word| word.parse::<f64>().is_ok());
    notation(text).is_some() || is_missing(text) || is_word()
}

/// The roles in which some cells use points and commas; each pair is indexed by `mark == b','`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Evidence {
    decimal: [bool; 2],
    grouping: [bool; 2],
    /// Text such as a version or a list says nothing about numbers.
    is_text: bool,
}

/// How to read a mark that is ambiguous in its own cell.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Decimal,
    Grouping,
    Unknown,
}

impl Evidence {
    #[inline]
    pub fn with(mut self, cell: &[u8]) -> Evidence {
        if self.is_text {
            return self;
        }
        match notation(cell) {
            Some(Notation::Clear { decimal, grouping }) => {
                for (mark, seen) in [(decimal, &mut self.decimal), (grouping, &mut self.grouping)] {
                    if let Some(mark @ (b'.' | b',')) = mark {
                        seen[usize::from(mark == b',')] = true;
                    }
                }
            }
            None if !is_numeric(cell) => return Evidence { is_text: true, ..Evidence::default() },
            _ => {}
        }
        self
    }

    pub fn merge(self, other: &Evidence) -> Evidence {
        let either = |a: [bool; 2], b: [bool; 2]| [a[0] | b[0], a[1] | b[1]];
        let (decimal, grouping) = (either(self.decimal, other.decimal), either(self.grouping, other.grouping));
        Evidence { decimal, grouping, is_text: false }
    }

    /// `None` if no cell shows it. A mark is never taken to group unless some cell shows that it does.
    pub fn role(&self, mark: u8) -> Option<Role> {
        let (this, other) = (usize::from(mark == b','), usize::from(mark != b','));
        let is_decimal = self.decimal[this] || self.grouping[other];
        let is_not = self.decimal[other] || self.grouping[this];
        match (is_decimal, is_not) {
            (false, false) => None,
            (true, false) => Some(Role::Decimal),
            (false, true) if self.grouping[this] => Some(Role::Grouping),
            _ => Some(Role::Unknown),
        }
    }
}
