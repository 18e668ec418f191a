//! The types that programs use, by their names in the prelude, and literals of them.

use super::Dice;

pub type Ty = &'static str;

pub const INTEGERS: &[Ty] = &["i8", "i16", "i32", "i32", "i64", "i64", "u8", "u16", "u32", "u64"];
pub const FLOATS: &[Ty] = &["f16", "bf16", "f32", "f32", "f32", "f64", "f64"];
const COMPOUNDS: &[Ty] = &["V3", "V4", "D2", "I4", "B5", "Grid", "Pair", "Pixel", "Mixed"];

pub fn is_integer(ty: &str) -> bool {
    INTEGERS.contains(&ty)
}

pub fn is_float(ty: &str) -> bool {
    FLOATS.contains(&ty)
}

pub fn bits(ty: Ty) -> usize {
    ty.trim_start_matches(char::is_alphabetic).parse().unwrap()
}

pub fn number(dice: &Dice) -> Ty {
    dice.pick(if dice.percent(60) { INTEGERS } else { FLOATS })
}

pub fn scalar(dice: &Dice) -> Ty {
    if dice.percent(8) { "bool" } else { number(dice) }
}

pub fn any(dice: &Dice) -> Ty {
    if dice.percent(20) { dice.pick(COMPOUNDS) } else { scalar(dice) }
}

/// The element and length of a fixed array.
pub fn fixed(ty: &str) -> Option<(Ty, usize)> {
    match ty {
        "V3" => Some(("f32", 3)),
        "V4" => Some(("f32", 4)),
        "D2" => Some(("f64", 2)),
        "I4" => Some(("i32", 4)),
        "B5" => Some(("u8", 5)),
        "Grid" => Some(("I4", 2)),
        _ => None,
    }
}

pub fn fields(ty: &str) -> &'static [(&'static str, Ty)] {
    match ty {
        "Pair" => &[("0", "i64"), ("1", "f32")],
        "Pixel" => &[("r", "u8"), ("g", "u8"), ("b", "u8")],
        "Mixed" => &[("lit", "bool"), ("x", "f32"), ("k", "i16"), ("at", "i64"), ("tint", "Pixel"), ("v", "V3")],
        _ => &[],
    }
}

pub fn contains(whole: Ty, part: Ty) -> bool {
    whole == part
        || fixed(whole).is_some_and(|(element, _)| contains(element, part))
        || fields(whole).iter().any(|(_, field)| contains(field, part))
}

/// A value that is built from its parts. `None` for a scalar.
pub fn built(ty: &str, mut part: impl FnMut(Ty) -> String) -> Option<String> {
    if let Some((element, len)) = fixed(ty) {
        return Some(format!("[{}]", (0..len).map(|_| part(element)).collect::<Vec<_>>().join(", ")));
    }
    let parts: Vec<String> = fields(ty).iter().map(|(_, field)| part(field)).collect();
    (!parts.is_empty()).then(|| format!("{}({})", if ty == "Pair" { "" } else { ty }, parts.join(", ")))
}

/// A value whose scalars are all `digit`, which is 0 or 1.
pub fn simplest(ty: &str, digit: u8) -> String {
    let scalar = || if ty == "bool" { (digit == 1).to_string() } else { format!("{digit}{ty}") };
    built(ty, |part| simplest(part, digit)).unwrap_or_else(scalar)
}

/// `number`, wrapped to an integer type.
pub fn integer(ty: Ty, number: i128) -> String {
    let spare = 128 - bits(ty);
    let number =
        if ty.starts_with('i') { number << spare >> spare } else { ((number << spare) as u128 >> spare) as i128 };
    if number < 0 { format!("({number}{ty})") } else { format!("{number}{ty}") }
}

/// An integer near a place where some width, or the optimiser's idea of small, ends.
pub fn edge(dice: &Dice, ty: Ty) -> String {
    let width = bits(ty);
    let power = dice.pick(&[width - 1, width - 1, width, width - 2, width / 2, width / 2 - 1, 7, 8, 30, 31, 32]);
    integer(ty, (dice.pick(&[1, 1, -1]) << power) + dice.pick(&[0, 0, -1, -1, 1, -2, 2, -3, -5, -9, 4]))
}

pub fn literal(dice: &Dice, ty: Ty) -> String {
    if let Some(built) = built(ty, |part| literal(dice, part)) {
        return built;
    }
    match dice.below(10) {
        _ if ty == "bool" => dice.percent(50).to_string(),
        0..5 if is_integer(ty) => {
            integer(ty, dice.pick(&[0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 10, 16, 31, 32, 100, -1, -1, -2, -7]))
        }
        5..9 if is_integer(ty) => edge(dice, ty),
        _ if is_integer(ty) => integer(ty, dice.bits().into()),
        0..5 => {
            format!("({}{ty})", dice.pick(&["0.0", "-0.0", "1.0", "-1.0", "2.0", "0.5", "-2.5", "3.0", "0.1", "255.5"]))
        }
        5 => format!("{ty}::{}", dice.pick(&["MIN", "MAX", "EPSILON"])),
        6 | 7 => {
            let sizes =
                ["INF", "NAN", "1e-7", "1e-40", "1e-310", "2147483648.0", "4294967296.0", "9223372036854775808.0"];
            format!("({}{} as {ty})", dice.pick(&["", "-"]), dice.pick(&sizes))
        }
        _ => format!("({:?} as {ty})", dice.bits() as i32 as f64 / 1e7),
    }
}
