//! Changes to a text, by words, bracketed groups, lines and characters.

use super::dice::Dice;

const NUMBERS: &[&str] = &[
    "0",
    "1",
    "2",
    "3",
    "7",
    "31",
    "32",
    "33",
    "64",
    "255",
    "256",
    "1024",
    "1025",
    "65535",
    "65536",
    "2147483647",
    "2147483648",
    "4294967295",
    "4294967296",
    "1099511627776",
    "4611686018427387904",
    "9223372036854775807",
    "9223372036854775808",
    "18446744073709551615",
    "18446744073709551616",
    "-1",
    "340282366920938463463374607431768211456",
];
const CHARACTERS: &[&str] = &[
    "\0", "\r", "\n", "\t", "\\", "\"", "'", "é", "名", "🦀", "\u{301}", "\u{feff}", "\u{202e}", "\u{2028}", "٣",
    "\u{85}",
];

/// Runs of letters and digits, and each other character.
fn words(text: &str) -> Vec<&str> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let len = if is_word(first) { rest.find(|c| !is_word(c)).unwrap_or(rest.len()) } else { first.len_utf8() };
        words.push(&rest[..len]);
        rest = &rest[len..];
    }
    words
}

/// The words from `start` to the end of the list item or statement that it is in.
fn phrase(words: &[&str], start: usize) -> usize {
    let mut depth = 0;
    let ends = |word: &&str| {
        depth += i32::from("([{".contains(word)) - i32::from(")]}".contains(word));
        depth < 0 || depth == 0 && ",;".contains(word)
    };
    words[start..].iter().position(ends).map_or(words.len(), |len| start + len)
}

/// Some word that `wanted` accepts, or else the last.
fn find(dice: &Dice, words: &[&str], wanted: impl Fn(usize) -> bool) -> usize {
    let start = dice.below(words.len());
    (start..words.len()).chain(0..start).find(|at| wanted(*at)).unwrap_or(words.len() - 1)
}

/// Makes one change, which may take words from `other` or from `dictionary`.
pub fn mutate(dice: &Dice, text: &str, other: &str, dictionary: &[&str]) -> String {
    let (own, other) = (words(text), words(other));
    if own.is_empty() || other.is_empty() {
        return format!("{text}{}", dice.pick(dictionary));
    }
    let donor = if dice.percent(60) { &own } else { &other };
    let starts = |words: &[&str], class: fn(char) -> bool| find(dice, words, |at| words[at].starts_with(class));
    let anywhere = dice.below(own.len());
    let (range, new) = match dice.below(16) {
        0 | 1 => Some(starts(&own, char::is_numeric)).map(|at| (at..at + 1, dice.pick(NUMBERS).to_owned())).unwrap(),
        2..5 => {
            let at = starts(&own, char::is_alphabetic);
            (at..at + 1, donor[starts(donor, char::is_alphabetic)].to_owned())
        }
        5 => {
            Some(starts(&own, char::is_alphanumeric)).map(|at| (at..at + 1, dice.pick(dictionary).to_owned())).unwrap()
        }
        6..10 => {
            // Phrases that follow the same mark are often of one kind.
            let at = find(dice, &own, |at| "([{,;=:".contains(own[at]));
            let from = find(dice, donor, |from| donor[from] == own[at]) + 1;
            let new =
                if dice.percent(25) { dice.pick(dictionary).into() } else { donor[from..phrase(donor, from)].concat() };
            (at + 1..phrase(&own, at + 1), new)
        }
        10 => {
            let (at, from) = (find(dice, &own, |at| own[at] == "\n"), find(dice, donor, |at| donor[at] == "\n"));
            (at..at, donor[from..phrase(donor, from)].concat() + ";")
        }
        11 => (anywhere..anywhere, dice.pick(dictionary).to_owned()),
        12 => (anywhere..anywhere + dice.below(2), dice.pick(CHARACTERS).to_owned()),
        13 => (anywhere..dice.pick(&[anywhere + 1, phrase(&own, anywhere), own.len()]), String::new()),
        14 => {
            let end = own.len().min(anywhere + 1 + dice.below(4));
            (anywhere..end, own[anywhere..end].concat().repeat(dice.pick(&[2, 2, 3, 70, 1100])))
        }
        _ => {
            let (end, (open, close)) =
                (phrase(&own, anywhere), dice.pick(&[("(", ")"), ("[", "]"), ("{", "}"), ("(", ",)")]));
            let depth = dice.pick(&[1, 1, 2, 63, 300]);
            (anywhere..end, open.repeat(depth) + &own[anywhere..end].concat() + &close.repeat(depth))
        }
    };
    own[..range.start].concat() + &new + &own[range.end..].concat()
}
