//! What image and stencil kernels do: arithmetic on narrow numbers, and neighbours at the borders.

use super::expressions::COMPARISONS;
use super::marks::typed;
use super::types::{self, Ty};
use super::{Access, Generator, Theme};

/// Each is an index below `N` near `X`, which is below `N` itself.
pub const NEIGHBOURS: &[&str] = &[
    "max(X - 1, 0)",
    "min(X + 2, N - 1)",
    "clamp(X + q, 0, N - 1)",
    "clamp(2 * X - 3, 0, N - 1)",
    "(X + 1) % N",
    "(X + N - 1) % N",
    "(X + 3 * N + 5) % N",
    "mod_floor(X - 2, N)",
    "mod_floor(X + q, N)",
    "(X + 3) & 31 & (N - 1)",
    "min((X + 5) & 31, N - 1)",
    "N - 1 - max(X - 1, 0)",
    "(if X > 0 { X - 1 } else { X })",
    "(if X < N - 1 && X % 16 != 15 { X + 1 } else { X })",
    "(if X == 0 { N - 1 } else { X - 1 })",
    "(if X >= 2 || q > 99 { X - 2 } else { 0 })",
];

const NARROW: &[Ty] = &["u8", "u8", "i8", "u16", "i16", "bool"];
const HOLDERS: &[Ty] = &["i32", "i32", "i64", "u32", "i16", "u16", "u8", "i8"];

impl Generator {
    /// The type of an array's elements.
    pub fn element_type(&self) -> Ty {
        match self.dice.below(10) {
            0..4 if self.theme == Theme::Stencil => self.dice.pick(NARROW),
            4 if self.theme == Theme::Stencil => self.dice.pick(&["Pixel", "Pixel", "f16", "V4", "I4", "D2"]),
            _ => types::any(&self.dice),
        }
    }

    pub fn narrow_binding(&mut self) -> String {
        let ty = self.dice.pick(HOLDERS);
        let value = self.narrow(ty, 1 + self.dice.below(3));
        self.binding(ty, &value)
    }

    /// An integer whose range is mostly far smaller than that of its type.
    pub fn narrow(&mut self, ty: Ty, depth: usize) -> String {
        let constant = types::integer(ty, self.dice.pick(&[1, 2, 3, 7, 100, 127, 128, 255, 256, 257, -1, -128, 32767]));
        let Some(depth) = depth.checked_sub(1) else {
            let is_held = |part: &&Ty| {
                self.scope.views.iter().any(|it| it.access == Access::Read && types::contains(it.ty, part))
            };
            let part = self.choose(NARROW, |part| is_held(&part));
            let variable = self.choose(&self.scope.variables, |it| HOLDERS.contains(&it.ty));
            return match (self.dice.below(10), part, variable) {
                (0..7, Some(part), _) if let Some(load) = self.load(part, 0) => format!("({load} as {ty})"),
                (0..9, _, Some(variable)) => format!("({} as {ty})", variable.name),
                _ => constant,
            };
        };
        let (a, other) = (self.narrow(ty, depth), self.dice.pick(HOLDERS));
        let b = if self.dice.percent(30) { constant } else { self.narrow(ty, depth) };
        let text = match self.dice.below(12) {
            0..4 => format!("({a} {} {b})", self.dice.pick(&["+", "+", "-", "-", "*", "&", "|", "^"])),
            4 | 5 => format!("{}({a}, {b})", self.dice.pick(&["min", "max"])),
            6 => format!("({a} {} {})", self.dice.pick(&[">>", "<<"]), self.dice.pick(&[1, 2, 7, 8, 9, 15, 16])),
            7 if ty.starts_with('i') => format!("({}({a} - {b}))", self.dice.pick(&["abs", "abs", "-", "!"])),
            7 | 8 => format!("({} as {ty})", self.narrow(other, depth)),
            9 => format!("(({a} {} {b}) as {ty})", self.dice.pick(COMPARISONS)),
            _ => {
                let (c, d) = (self.narrow(other, 0), self.narrow(other, 0));
                let also = if self.dice.percent(30) { format!("& !({a} < {b})") } else { String::new() };
                format!("(if ({c} {} {d}) {also} {{ {a} }} else {{ {b} }})", self.dice.pick(COMPARISONS))
            }
        };
        typed(ty, &text)
    }

    /// A test of whether a thread of a block with a halo is within an extent.
    pub fn halo_test(&mut self) -> String {
        let (pitch, halo) = (self.dice.pick(&[4, 12, 30]), self.dice.below(4));
        let place = format!("b0 * {pitch} + {} - {halo}", self.dice.pick(&["t", "t0", "t % 16"]));
        match self.dice.below(3) {
            0 => format!("({place} {} 0)", self.dice.pick(&[">=", ">", "<"])),
            _ => format!("({place} {} n0 * {})", self.dice.pick(COMPARISONS), self.dice.pick(&[12, 40])),
        }
    }
}
