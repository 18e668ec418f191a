//! The Python literals that NumPy writes in headers and dtype descriptions.

use crate::formats::Result;
use crate::formats::errors::ArrayError;

const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub enum Literal {
    None,
    Bool(bool),
    Number(usize),
    Text(String),
    Tuple(Vec<Literal>),
    List(Vec<Literal>),
    Dict(Vec<(Literal, Literal)>),
}

impl Literal {
    pub fn parse(text: &str) -> Result<Literal> {
        let mut parser = Parser { rest: text };
        let value = parser.value(0).filter(|_| parser.rest.trim().is_empty());
        value.ok_or_else(|| ArrayError::BadLiteral { rest: parser.rest.trim().into() }.into())
    }

    /// The value of a dict's key.
    pub fn get(&self, key: &str) -> Option<&Literal> {
        let Literal::Dict(entries) = self else { return None };
        entries.iter().rfind(|(name, _)| matches!(name, Literal::Text(name) if name == key)).map(|(_, value)| value)
    }

    pub fn items(&self) -> Option<&[Literal]> {
        if let Literal::Tuple(items) | Literal::List(items) = self { Some(items) } else { None }
    }

    pub fn number(&self) -> Option<usize> {
        if let Literal::Number(number) = self { Some(*number) } else { None }
    }

    pub fn numbers(&self) -> Option<Vec<usize>> {
        self.items()?.iter().map(Literal::number).collect()
    }
}

/// A shape as a Python tuple.
pub fn tuple(extents: &[usize]) -> String {
    let items: Vec<_> = extents.iter().map(usize::to_string).collect();
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self, depth: usize) -> Option<Literal> {
        if depth > MAX_DEPTH {
            None
        } else if self.eat("(") {
            self.sequence(")", |parser| parser.value(depth + 1)).map(Literal::Tuple)
        } else if self.eat("[") {
            self.sequence("]", |parser| parser.value(depth + 1)).map(Literal::List)
        } else if self.eat("{") {
            let entry = |parser: &mut Self| {
                let key = parser.value(depth + 1)?;
                parser.eat(":").then_some(())?;
                Some((key, parser.value(depth + 1)?))
            };
            self.sequence("}", entry).map(Literal::Dict)
        } else if self.eat("'") || self.eat("u'") {
            self.text('\'').map(Literal::Text)
        } else if self.eat("\"") || self.eat("u\"") {
            self.text('"').map(Literal::Text)
        } else if self.eat("True") {
            Some(Literal::Bool(true))
        } else if self.eat("False") {
            Some(Literal::Bool(false))
        } else if self.eat("None") {
            Some(Literal::None)
        } else {
            self.number().map(Literal::Number)
        }
    }

    fn sequence<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                return self.eat(close).then_some(items);
            }
        }
        Some(items)
    }

    fn number(&mut self) -> Option<usize> {
        let text = self.rest.trim_start();
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let number = digits.parse().ok()?;
        // Python 2 marked its long integers.
        self.rest = rest.strip_prefix('L').unwrap_or(rest);
        Some(number)
    }

    fn text(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        loop {
            match self.next_char()? {
                '\\' => text.push(self.escape()?),
                c if c == quote => return Some(text),
                c => text.push(c),
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        let digits = match self.next_char()? {
            'n' => return Some('\n'),
            'r' => return Some('\r'),
            't' => return Some('\t'),
            c @ ('\\' | '\'' | '"') => return Some(c),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ => return None,
        };
        let (code, rest) = self.rest.split_at_checked(digits)?;
        self.rest = rest;
        char::from_u32(u32::from_str_radix(code, 16).ok()?)
    }

    fn next_char(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|next| self.rest = &self.rest[next.len_utf8()..])
    }
}
