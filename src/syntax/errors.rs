//! Errors in the text of a source.

use super::MAX_SOURCE_BYTES;
use super::lexer::MAX_OPEN_BRACKETS;
use crate::diagnostic::{Span, bug, errors};
use std::fmt;
use std::sync::Arc;

errors! {
    #[derive(Clone, PartialEq)]
    pub enum LexError: Refused {
        StrayCharacter { text: String } => ("unexpected character {text:?}");
        UnclosedComment => ("this comment is never closed");
        UnclosedString => ("this string is never closed");
        BadEscape { letter: char, is_closed: bool } =>
            ("`\\{letter}` is not a valid escape; write `\\\\` for a backslash")
            .when(!is_closed, |wording| wording.note("the string is never closed either"));
        BadNumber => ("this is not a valid number");
        NumberTooLarge => ("this number does not fit any integer type");
        NoParamType { name: Arc<str> } => ("the parameter `{name}` needs a type").help(format!("write `{name}: TYPE`"));
        StrayAttribute { name: Arc<str> } => ("`#[{name}]` means nothing here").note("a statement may have `#[allow]`");
        AttributeArgument { name: Arc<str> } => ("`#[{name}]` takes no argument").when(&**name == "derive", |wording| {
            wording.help("nothing needs deriving: values can be copied, compared and printed as they are")
        });
        BadPoints => ("`#[points(N)]` takes 1, 2, 4, 8 or 16");
        LongPath => ("this path has too many parts").note("the longest is like `import::Type::<T>::member::<U>`");
        BracketsTooDeep => ("brackets nest more than {MAX_OPEN_BRACKETS} deep");
    }
}

/// logos asks for this, and never calls it, because the lexer gives it a callback instead.
impl Default for LexError {
    fn default() -> Self {
        bug!("the lexer made an error with no facts")
    }
}

errors! {
    pub enum SyntaxError: Refused {
        TooLong { bytes: usize } => ("this source is {bytes} bytes long, and the limit is {MAX_SOURCE_BYTES}");
        UnexpectedEnd { expected: Expected } => ("expected {expected}, found the end of the text");
        UnexpectedToken { expected: Expected, found: String } => ("expected {expected}, found `{found}`");
        UnclosedBrace { outside: Span } => ("this `{{` is never closed")
            .related(*outside, "by its indentation, this line is outside it");
        FormattedTooLong => ("once formatted, this source would be over the limit of {MAX_SOURCE_BYTES} bytes");
        MissingSemicolon => .help("is a `;` missing at the end of the statement before?");
        OnlyInRust { instead: &'static str } => .help(*instead);
        ReservedWord { word: String } => .help(format!("`{word}` is a reserved word"));
    }
}

/// What could have come next.
#[derive(Debug, PartialEq)]
pub enum Expected {
    Statement,
    Expression,
    Pattern,
    Type,
    Name,
    OneOf { tokens: Vec<&'static str>, operator: bool, string: bool },
}

impl fmt::Display for Expected {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let choices: Vec<String> = match self {
            Expected::Statement => return out.write_str("a statement"),
            Expected::Expression => return out.write_str("an expression"),
            Expected::Pattern => return out.write_str("a name or a pattern"),
            Expected::Type => return out.write_str("a type"),
            Expected::Name => return out.write_str("a name"),
            Expected::OneOf { tokens, operator, string } => (tokens.iter().map(|token| format!("`{token}`")))
                .chain(operator.then(|| "an operator".into()))
                .chain(string.then(|| "a string".into()))
                .collect(),
        };
        match choices.split_last() {
            None => out.write_str("something else"),
            Some((only, [])) => out.write_str(only),
            Some((last, others)) => write!(out, "{} or {last}", others.join(", ")),
        }
    }
}
